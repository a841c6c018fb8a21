//! Go to definition: from a `use` to its file, and from a name to its `let` or `param`.

use std::os::unix::fs::PermissionsExt as _;
use std::path::PathBuf;
use std::{fs, io};

use sbxc_compiler::load::{Unit, Units};
use sbxc_compiler::source::Source;
use sbxc_grammar::Token;
use sbxc_grammar::ast::Span;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::cursor::{Cursor, declarations};
use super::document::{Document, range};
use super::transport::{Failure, Fault};
use super::uri;
use super::workspace::Workspace;
use crate::host::{bytes, cause};

const MOST_DECLARATIONS: usize = 100;

/// Read-only copies of built-in profiles, since editors open nothing but files.
///
/// Their private directory is made when the first is asked for, and removed when the server ends.
#[derive(Default)]
pub(super) struct Copies(Option<TempDir>);

impl Copies {
    fn of(&mut self, source: &Source) -> io::Result<PathBuf> {
        // The system may have cleared it away in a long session.
        let directory = match self.0.take().filter(|directory| directory.path().is_dir()) {
            Some(directory) => directory,
            None => {
                tempfile::Builder::new().prefix("sbxc-").permissions(fs::Permissions::from_mode(0o700)).tempdir()?
            }
        };
        let path = self.0.insert(directory).path().join(format!("{}.sbx", source.name));
        if !path.exists() {
            path.parent().map(fs::create_dir_all).transpose()?;
            fs::write(&path, &source.text)?;
            fs::set_permissions(&path, fs::Permissions::from_mode(0o400))?;
        }
        Ok(path)
    }
}

pub(super) fn at(
    workspace: &Workspace<'_>,
    copies: &mut Copies,
    document: &Document,
    offset: usize,
) -> Result<Vec<Value>, Failure> {
    let mut locate = |unit: &Unit, span: Span| {
        if unit.source.id == 0 {
            return Ok(json!({ "uri": document.uri, "range": document.range(span) }));
        }
        if let Some(location) = workspace.location(unit, span) {
            return Ok(location);
        }
        let copy = copies.of(&unit.source).map_err(|error| {
            Failure(Fault::Failed, format!("cannot make a copy of `{}` to show: {}", unit.source.name, cause(error)))
        })?;
        Ok(json!({ "uri": uri::from_path(&bytes(copy)), "range": range(&unit.source, 0, span) }))
    };
    let cursor = Cursor::on(document.text(), offset);
    if let Some(string) = cursor.string().filter(|_| cursor.follows("use")) {
        let used = workspace.used_by(document, string.text);
        return used.iter().take(1).map(|unit| locate(unit, Span::default())).collect();
    }
    let Some((name, _)) = cursor.name(offset) else { return Ok(Vec::new()) };
    let units = workspace.snapshot(document, &document.contents).load();
    declared(&units, name).into_iter().map(|(unit, token)| locate(unit, token.span)).collect()
}

/// The names that the first file can use, its own first: a `let` is private, and a `param` is shared.
pub(super) fn in_scope(units: &Units) -> impl Iterator<Item = (&Unit, &str, Token<'_>)> {
    let all =
        units.list.iter().flat_map(|unit| declarations(&unit.source.text).map(move |(kind, name)| (unit, kind, name)));
    all.filter(|(unit, keyword, _)| unit.source.id == 0 || *keyword == "param")
}

/// Each `when` may have its own declaration, and several files may declare one parameter.
pub(super) fn declared<'a>(units: &'a Units, name: &str) -> Vec<(&'a Unit, Token<'a>)> {
    let found: Vec<_> = in_scope(units).filter(|(.., token)| token.text == name).take(MOST_DECLARATIONS).collect();
    let is_private = found.iter().any(|(_, keyword, _)| *keyword == "let");
    let binding = found.into_iter().filter(|(unit, ..)| unit.source.id == 0 || !is_private);
    binding.map(|(unit, _, token)| (unit, token)).collect()
}
