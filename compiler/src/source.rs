//! Profile text, and places in it.

use std::fmt;
use std::sync::{Arc, LazyLock};

use sbxc_grammar::ast::Span;

/// The position of a file in [`Policy::files`](crate::ir::Policy::files).
pub type FileId = usize;

#[derive(Debug)]
pub struct Source {
    pub id: FileId,
    /// Safe to print.
    pub name: String,
    pub text: String,
    line_starts: Vec<usize>,
}

impl Source {
    pub fn new(id: FileId, name: &str, text: String) -> Arc<Self> {
        let breaks = text.match_indices('\n').map(|(at, _)| at + 1);
        let line_starts = std::iter::once(0).chain(breaks).collect();
        Arc::new(Self { id, name: crate::text::visible(name), text, line_starts })
    }

    /// The line of a byte offset, from 1.
    pub fn line(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|start| *start <= offset)
    }

    /// The column of a byte offset, in characters, from 1.
    pub fn column(&self, offset: usize) -> usize {
        let start = self.line_starts.get(self.line(offset) - 1).copied().unwrap_or_default();
        self.text.get(start..offset).map_or(0, |before| before.chars().count()) + 1
    }
}

/// Where a rule was written. It displays as `file:line`.
#[derive(Clone)]
pub struct Place {
    pub source: Arc<Source>,
    pub span: Span,
}

impl Place {
    pub fn new(source: &Arc<Source>, span: Span) -> Self {
        Self { source: Arc::clone(source), span }
    }

    /// The place of a rule that sbxc adds on its own.
    pub fn built_in() -> &'static Self {
        static PLACE: LazyLock<Place> =
            LazyLock::new(|| Place::new(&Source::new(FileId::MAX, "sbxc", String::new()), Span::default()));
        &PLACE
    }

    pub fn is_built_in(&self) -> bool {
        self.file() == FileId::MAX
    }

    /// Whether it is a cap that `std/credentials` gained after profiles could be stored. A profile
    /// that asks for such a file gets a warning and not an error, so that it still opens.
    pub fn is_later_cap(&self) -> bool {
        self.source.name == "std/logins"
    }

    /// Another place in the same file.
    pub fn at(&self, span: Span) -> Self {
        Self::new(&self.source, span)
    }

    pub fn file(&self) -> FileId {
        self.source.id
    }

    pub fn line(&self) -> usize {
        self.source.line(self.span.start)
    }

    pub fn text(&self) -> &str {
        self.source.text.get(self.span.start..self.span.end).unwrap_or_default()
    }
}

impl PartialEq for Place {
    fn eq(&self, other: &Self) -> bool {
        self.file() == other.file() && self.span == other.span
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_built_in() {
            return f.pad("built in");
        }
        f.pad(&format!("{}:{}", self.source.name, self.line()))
    }
}

impl fmt::Debug for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
