//! The open buffers, and the compiler's passes over one of them.

use std::collections::BTreeMap;

use lsp_types::Location;
use sbxc_compiler::diagnostic::{Diagnostic, Report};
use sbxc_compiler::host::{FileKind, Host};
use sbxc_compiler::ir::Policy;
use sbxc_compiler::load::{Entry, Library, Unit, Units, load};
use sbxc_compiler::locate::{End, Locator};
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::resolve::{Inputs, resolve};
use sbxc_compiler::text::Bytes;
use sbxc_grammar::ast::Span;

use super::document::{Document, file_location};
use super::overlay::Overlay;
use crate::cli::arguments::Shared;
use crate::cli::context::Context;
use crate::host::{Machine, OS};
use crate::profiles::BUILT_IN;
use crate::request::reporting;

pub(super) struct Workspace<'a> {
    context: Context<'a>,
    inputs: Inputs,
    /// The folders that the editor has open.
    pub roots: Vec<Bytes>,
    /// By URI.
    pub documents: BTreeMap<String, Document>,
}

/// One buffer, ready to be compiled against the machine as it is now.
pub(super) struct Snapshot<'a> {
    pub overlay: Overlay<'a>,
    described: Option<&'a dyn Host>,
    entry: Entry,
    inputs: Inputs,
}

impl<'a> Workspace<'a> {
    pub fn new(shared: &'a Shared) -> Result<Self, Diagnostic> {
        let context = Context::new(shared, None)?;
        // The flags say the same whichever profile is named.
        let inputs = Inputs { assume_no_hard_links: true, ..context.request("".as_ref())?.inputs };
        Ok(Self { context, inputs, roots: Vec::new(), documents: BTreeMap::new() })
    }

    pub fn machine(&self) -> &Machine {
        &self.context.machine
    }

    /// Where a file is, or will be once it is saved.
    fn file(&self, spelled: &[u8]) -> Option<AbsPath> {
        let found = Locator::new(self.machine()).locate(spelled).ok()?;
        matches!(found.end, End::Present(FileKind::File) | End::Absent).then_some(found.route.path)
    }

    fn file_of(&self, document: &Document) -> Option<AbsPath> {
        self.file(document.path.as_ref()?)
    }

    /// `document` as if it held `text`.
    pub fn snapshot<'b>(&'b self, document: &Document, text: &'b str) -> Snapshot<'b> {
        let own = self.file_of(document);
        let entry = match &document.path {
            Some(path) if own.is_some() => Entry::Named(path.clone()),
            _ => Entry::Text { name: document.uri.clone(), bytes: text.into() },
        };
        let others = self.documents.values().filter_map(|other| Some((self.file_of(other)?, other.contents.as_str())));
        let buffers = own.map(|path| (path, text)).into_iter().chain(others).collect();
        let mut snapshot = Snapshot {
            overlay: Overlay::new(self.machine().refreshed(OS), buffers),
            described: self.inputs.foreign.then(|| self.context.host()),
            entry,
            inputs: self.inputs.clone(),
        };
        if !self.inputs.foreign && self.inputs.project.is_none() {
            snapshot.inputs.project = self.root_of(document).cloned();
        }
        // One `--set` serves every file, whether or not it has that parameter.
        if !self.inputs.set.is_empty() {
            let known = sbxc_compiler::parameters(&snapshot.entry, snapshot.library(), snapshot.host().facts().os);
            snapshot.inputs.set.retain(|name, _| known.contains(name));
        }
        snapshot
    }

    /// The deepest folder that holds the document, else the first.
    fn root_of(&self, document: &Document) -> Option<&Bytes> {
        let path = document.path.as_ref().map(|path| AbsPath::new(&**path));
        let holds = |root: &&Bytes| path.as_ref().is_some_and(|path| path.is_within(&AbsPath::new(&***root)));
        self.roots.iter().filter(holds).max_by_key(|root| root.len()).or(self.roots.first())
    }

    /// The file that `use STRING` names in `document`, and then all that it uses.
    ///
    /// The loader is asked about that line alone, so the rules of the look-up stay in one place.
    pub fn used_by(&self, document: &Document, string: &str) -> Vec<Unit> {
        let line = format!("use {string}");
        self.snapshot(document, &line).load().list.into_iter().skip(1).collect()
    }

    /// `None` for a built-in profile, which has no file.
    pub fn location(&self, unit: &Unit, span: Span) -> Option<Location> {
        let path = self.file(unit.spelled.as_ref()?)?;
        match self.documents.values().find(|open| self.file_of(open).as_ref() == Some(&path)) {
            Some(open) => open.location(span),
            None => file_location(path.bytes(), &unit.source, span),
        }
    }
}

impl Snapshot<'_> {
    pub fn library(&self) -> Library<'_> {
        Library { machine: &self.overlay, built_in: BUILT_IN, trees: &[] }
    }

    pub fn host(&self) -> &dyn Host {
        self.described.unwrap_or(&self.overlay)
    }

    /// The buffer is the first unit.
    pub fn load(&self) -> Units {
        load(&self.entry, self.library(), self.host().facts().os, &mut Report::default())
    }

    /// As much of the policy as there is, and whether that is all of it.
    pub fn resolve(&self) -> Option<(Policy, bool)> {
        let mut report = Report::default();
        let units = load(&self.entry, self.library(), self.host().facts().os, &mut report);
        let policy = resolve(&units, self.host(), &self.inputs, &mut report)?;
        Some((policy, !report.has_errors()))
    }

    pub fn check(&self) -> Vec<Diagnostic> {
        reporting(|report| sbxc_compiler::compile(&self.entry, self.library(), self.host(), &self.inputs, report)).1
    }
}
