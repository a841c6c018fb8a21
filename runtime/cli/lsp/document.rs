//! An editor's buffer, and the protocol's positions: lines, and UTF-16 units within them.

use std::sync::Arc;

use lsp_types::{Location, Position, Range};
use sbxc_compiler::source::Source;
use sbxc_compiler::text::Bytes;
use sbxc_grammar::ast::Span;

use super::{params, uri};

pub(super) struct Document {
    pub uri: String,
    /// As the editor spells it; `None` for a buffer that is no file of this machine.
    pub path: Option<Bytes>,
    pub version: Option<i64>,
    /// As the editor sent it.
    pub contents: String,
    /// As the loader decodes it, which every span refers to. Only a byte-order mark moves a position.
    source: Arc<Source>,
    /// Whether a change to it may have been lost, so that edits would undo the user's typing.
    pub may_be_stale: bool,
}

impl Document {
    pub fn new(uri: &str, version: Option<i64>, contents: &str) -> Self {
        let source = Source::new(0, uri, sbxc_grammar::decode(contents.as_bytes()).0);
        Self {
            uri: uri.into(),
            path: uri::to_path(uri),
            version,
            contents: contents.into(),
            source,
            may_be_stale: false,
        }
    }

    pub fn text(&self) -> &str {
        &self.source.text
    }

    /// In UTF-16 units.
    fn bom_length(&self) -> usize {
        usize::from(self.contents.starts_with('\u{feff}'))
    }

    pub fn range(&self, span: Span) -> Range {
        range(&self.source, self.bom_length(), span)
    }

    pub fn location(&self, span: Span) -> Option<Location> {
        Some(Location::new(uri::from_editor(&self.uri)?, self.range(span)))
    }

    /// A position past the end of its line, or of the text, means that end.
    pub fn offset(&self, params::Position { line, character }: params::Position) -> Option<usize> {
        let start: usize = self.text().split_inclusive('\n').take(line).map(str::len).sum();
        let mut units = if line == 0 { self.bom_length() } else { 0 };
        let before = self.text().get(start..)?.chars().take_while(|next| {
            units += next.len_utf16();
            *next != '\n' && units <= character
        });
        Some(start + before.map(char::len_utf8).sum::<usize>())
    }
}

/// A place in a file that the editor does not have open.
pub(super) fn file_location(path: &[u8], source: &Source, span: Span) -> Option<Location> {
    Some(Location::new(uri::from_path(path)?, range(source, 0, span)))
}

/// The editor has `bom_length` UTF-16 units before the first character of the source.
fn range(source: &Source, bom_length: usize, span: Span) -> Range {
    let position = |offset: usize| {
        let line = source.line(offset) - 1;
        let before = source.text.get(..offset).and_then(|before| before.rsplit('\n').next()).unwrap_or_default();
        let character = before.encode_utf16().count() + if line == 0 { bom_length } else { 0 };
        let [line, character] = [line, character].map(|number| u32::try_from(number).unwrap_or(u32::MAX));
        Position { line, character }
    };
    Range { start: position(span.start), end: position(span.end) }
}
