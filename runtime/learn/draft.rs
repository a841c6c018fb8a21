//! A draft profile: compiling it to see what it gives, and writing it out.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;

use sbxc_compiler::diagnostic::Report;
use sbxc_compiler::load::{Entry, is_file};
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::text::{Bytes, quoted, visible};
use sbxc_compiler::verify::Verified;

use crate::event::Refusal;
use crate::host::{Machine, bytes};
use crate::launch::LaunchError;
use crate::request::CompileRequest;

/// The name of a draft in messages.
pub(super) const DRAFT: &str = "<learn>";
/// A list goes on in a new statement past this width.
const WIDTH: usize = 100;
/// The order of the statements.
const KEYWORDS: &[&str] =
    &["git read", "git write", "scratch", "read", "write", "protect", "device", "socket", "connect", "env keep"];

/// One item of a statement's list.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Item {
    pub keyword: &'static str,
    /// With its leading space.
    pub modifier: &'static str,
    pub quoted: String,
}

impl Item {
    pub fn new(keyword: &'static str, quoted: String) -> Self {
        Self { keyword, modifier: "", quoted }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Draft {
    /// The `std/` blocks that it uses.
    pub blocks: Vec<&'static str>,
    pub items: BTreeSet<Item>,
}

impl Draft {
    fn statements(&self) -> Vec<String> {
        let mut lists = BTreeMap::<_, Vec<String>>::new();
        for Item { keyword, modifier, quoted } in &self.items {
            let lines = lists.entry((KEYWORDS.iter().position(|known| known == keyword), *modifier)).or_default();
            match lines.last_mut().filter(|line| !keyword.starts_with("git") && line.len() + quoted.len() < WIDTH) {
                Some(line) => line.extend([", ", quoted]),
                None => lines.push(format!("{keyword} {quoted}")),
            }
        }
        lists
            .into_iter()
            .flat_map(|((_, modifier), lines)| lines.into_iter().map(move |line| line + modifier))
            .collect()
    }

    /// `base` is the string that names the profile to build on.
    fn text(&self, base: Option<String>) -> String {
        let used = base.into_iter().chain(self.blocks.iter().map(|name| format!("\"{name}\"")));
        let lines = used.map(|name| format!("use {name}")).chain([String::new()]).chain(self.statements());
        lines.map(|line| line + "\n").collect()
    }
}

/// What every draft of one run is compiled with.
pub(crate) struct DraftCompiler<'a> {
    machine: &'a Machine,
    /// Adds the user's flags to a profile.
    request_for: &'a dyn Fn(Entry) -> CompileRequest,
    /// The profile of `--from`: a name, or an absolute path.
    base: Option<Bytes>,
}

impl<'a> DraftCompiler<'a> {
    pub fn new(
        machine: &'a Machine,
        request_for: &'a dyn Fn(Entry) -> CompileRequest,
        from: Option<&OsStr>,
    ) -> Result<Self, LaunchError> {
        let base = from.map(|from| match bytes(from) {
            name if *name == *b"-" => Err(Refusal::LearnFromStdin.into()),
            name if !is_file(&name) => Ok(name),
            name => std::fs::canonicalize(from).map(bytes).map_err(LaunchError::cannot(&format!("read `{name}`"))),
        });
        Ok(Self { machine, request_for, base: base.transpose()? })
    }

    pub fn machine(&self) -> &'a Machine {
        self.machine
    }

    pub fn has_base(&self) -> bool {
        self.base.is_some()
    }

    pub fn request(&self, draft: &Draft) -> CompileRequest {
        let bytes = draft.text(self.base.as_deref().map(quoted)).into_bytes();
        (self.request_for)(Entry::Text { name: DRAFT.into(), bytes })
    }

    pub fn compile(&self, draft: &Draft) -> Result<Verified, LaunchError> {
        let mut report = Report::for_launch();
        let policy = self.request(draft).compile(self.machine(), self.machine(), &mut report);
        policy.ok_or_else(|| LaunchError::rejected(report))
    }

    /// Adds the items that do not make the draft an error, as one that a cap swallows would.
    pub fn extend(&self, draft: &mut Draft, items: &[Item]) {
        let mut larger = draft.clone();
        larger.items.extend(items.iter().cloned());
        if items.is_empty() || self.compile(&larger).is_ok() {
            *draft = larger;
        } else if items.len() > 1 {
            items.chunks(items.len().div_ceil(2)).for_each(|half| self.extend(draft, half));
        }
    }

    /// The file's text. `given` are the statements of `--with`, and `directory` is where it will lie.
    pub fn publish(
        &self,
        draft: &Draft,
        title: &str,
        remarks: &[String],
        given: &[Bytes],
        directory: Option<&AbsPath>,
    ) -> String {
        let base = self.base.as_ref().map(|base| match AbsPath::new(&**base) {
            path if is_file(base) && path.parent().as_ref() == directory => quoted(&[b"./", path.name()].concat()),
            _ => quoted(base),
        });
        let given = given.iter().map(|statement| format!("{}\n", String::from_utf8_lossy(statement)));
        let remarks = remarks.iter().map(|remark| format!("# {}\n", visible(remark)));
        let rest: String = given.chain(["\n".into()]).chain(remarks).collect();
        let text = format!("# {}\n{}{rest}", visible(title), draft.text(base));
        sbxc_grammar::format(&text).unwrap_or(text)
    }
}
