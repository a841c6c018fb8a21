//! Go to definition: from a `use` to its file, and from a name to its `let` or `param`.

use std::os::unix::fs::PermissionsExt as _;
use std::path::PathBuf;
use std::{fs, io};

use lsp_types::Location;
use sbxc_compiler::load::{Unit, Units};
use sbxc_compiler::source::Source;
use sbxc_grammar::Token;
use sbxc_grammar::ast::Span;
use tempfile::TempDir;

use super::cursor::{Cursor, declarations};
use super::document::{Document, file_location};
use super::error::ResponseError;
use super::workspace::Workspace;
use crate::host::{bytes, cause};

const MAX_DECLARATIONS: usize = 100;

/// Read-only copies of built-in profiles, since editors open nothing but files.
///
/// Their private directory is made when the first is asked for, and removed when the server ends.
#[derive(Default)]
pub(super) struct BuiltInCopies(Option<TempDir>);

impl BuiltInCopies {
    fn of(&mut self, source: &Source) -> io::Result<PathBuf> {
        // A cleaner of temporary files may have removed the directory since.
        let directory = match self.0.take().filter(|directory| directory.path().is_dir()) {
            Some(directory) => directory,
            None => {
                tempfile::Builder::new().prefix("sbxc-").permissions(fs::Permissions::from_mode(0o700)).tempdir()?
            }
        };
        let path = self.0.insert(directory).path().join(format!("{}.sbx", source.name));
        if !path.exists() {
            if let Some(parent) = path.parent() {
                fs::create_dir_all(parent)?;
            }
            fs::write(&path, &source.text)?;
            fs::set_permissions(&path, fs::Permissions::from_mode(0o400))?;
        }
        Ok(path)
    }
}

pub(super) fn at(
    workspace: &Workspace<'_>,
    copies: &mut BuiltInCopies,
    document: &Document,
    offset: usize,
) -> Result<Vec<Location>, ResponseError> {
    let mut locate = |unit: &Unit, span: Span| {
        if unit.source.id == 0 {
            return Ok(document.location(span));
        }
        if let Some(location) = workspace.location(unit, span) {
            return Ok(Some(location));
        }
        let copy = copies
            .of(&unit.source)
            .map_err(|error| ResponseError::CannotCopy { profile: unit.source.name.clone(), cause: cause(error) })?;
        Ok(file_location(&bytes(copy), &unit.source, span))
    };
    let cursor = Cursor::on(document.text(), offset);
    if let Some(string) = cursor.used_profile() {
        let used = workspace.used_by(document, string.text);
        return used.iter().take(1).filter_map(|unit| locate(unit, Span::default()).transpose()).collect();
    }
    let Some((name, _)) = cursor.name(offset) else { return Ok(Vec::new()) };
    let units = workspace.snapshot(document, &document.contents).load();
    declared(&units, name).into_iter().filter_map(|(unit, token)| locate(unit, token.span).transpose()).collect()
}

/// The names that the first file can use, its own first: a `let` is private, and a `param` is shared.
pub(super) fn in_scope(units: &Units) -> impl Iterator<Item = (&Unit, &str, Token<'_>)> {
    let all =
        units.list.iter().flat_map(|unit| declarations(&unit.source.text).map(move |(kind, name)| (unit, kind, name)));
    all.filter(|(unit, keyword, _)| unit.source.id == 0 || *keyword == "param")
}

/// Each `when` may have its own declaration, and several files may declare one parameter.
pub(super) fn declared<'a>(units: &'a Units, name: &str) -> Vec<(&'a Unit, Token<'a>)> {
    let found: Vec<_> = in_scope(units).filter(|(.., token)| token.text == name).take(MAX_DECLARATIONS).collect();
    let is_private = found.iter().any(|(_, keyword, _)| *keyword == "let");
    let binding = found.into_iter().filter(|(unit, ..)| unit.source.id == 0 || !is_private);
    binding.map(|(unit, _, token)| (unit, token)).collect()
}
