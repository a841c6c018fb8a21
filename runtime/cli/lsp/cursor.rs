//! The token at a position in a buffer, and its context. It reads tokens, since the line being typed seldom parses.

use sbxc_grammar::ast::Span;
use sbxc_grammar::{Token, TokenKind, is_word_character, tokens};

pub(super) struct Cursor<'a> {
    /// The word, string or comment.
    pub token: Option<Token<'a>>,
    /// What comes before it in its statement.
    pub before: Vec<Token<'a>>,
    /// The first word of each block that it stands in.
    pub blocks: Vec<&'a str>,
    /// Whether no statement comes before its own.
    pub is_first: bool,
}

impl<'a> Cursor<'a> {
    /// On the character that starts at `offset`.
    pub fn on(text: &'a str, offset: usize) -> Self {
        Self::after(text, offset + 1)
    }

    /// On the character that ends at `offset`.
    pub fn after(text: &'a str, offset: usize) -> Self {
        let mut cursor = Self { token: None, before: Vec::new(), blocks: Vec::new(), is_first: true };
        let mut head = "";
        for token in tokens(text).take_while(|token| token.span.start < offset) {
            match token.kind {
                TokenKind::Word | TokenKind::String | TokenKind::Comment if offset <= token.span.end => {
                    cursor.token = Some(token);
                }
                TokenKind::Comment => {}
                TokenKind::Newline if cursor.before.last().is_none_or(|last| last.kind == TokenKind::Comma) => {}
                TokenKind::Newline | TokenKind::Open | TokenKind::Close => {
                    head = cursor.before.first().map_or(head, |first| first.text);
                    match token.kind {
                        TokenKind::Open => cursor.blocks.push(head),
                        TokenKind::Close => drop(cursor.blocks.pop()),
                        _ => {}
                    }
                    cursor.before.clear();
                    cursor.is_first = false;
                }
                TokenKind::Word | TokenKind::String | TokenKind::Comma | TokenKind::Other => cursor.before.push(token),
            }
        }
        cursor
    }

    /// Whether its statement so far is this one keyword.
    pub fn follows(&self, keyword: &str) -> bool {
        matches!(self.before.as_slice(), [only] if only.text == keyword)
    }

    pub fn string(&self) -> Option<Token<'a>> {
        self.token.filter(|token| token.kind == TokenKind::String)
    }

    /// The string, if it is that of a `use`.
    pub fn used_profile(&self) -> Option<Token<'a>> {
        if self.follows("use") { self.string() } else { None }
    }

    /// The name that is declared here, or that stands in the `${…}` around `offset`. It may be empty.
    pub fn name(&self, offset: usize) -> Option<(&'a str, Span)> {
        let token = self.token?;
        if token.kind == TokenKind::Word {
            return (self.follows("let") || self.follows("param")).then_some((token.text, token.span));
        }
        let mut characters = self.string()?.text.char_indices();
        while let Some((at, character)) = characters.next() {
            if character == '\\' {
                characters.next();
            } else if let Some(rest) = token.text.get(at..)?.strip_prefix("${") {
                let name = rest.split(|c| !is_word_character(c)).next()?;
                let start = token.span.start + at + "${".len();
                if (token.span.start + at..=start + name.len()).contains(&offset) {
                    return Some((name, (start..start + name.len()).into()));
                }
            }
        }
        None
    }
}

/// The keyword and the name of each `let` and `param`, in every `when`.
pub(super) fn declarations(text: &str) -> impl Iterator<Item = (&str, Token<'_>)> {
    let (mut at_start, mut keyword) = (true, None);
    tokens(text).filter_map(move |token| {
        let declared = keyword.take().zip((token.kind == TokenKind::Word).then_some(token));
        keyword = (at_start && matches!(token.text, "let" | "param")).then_some(token.text);
        at_start = matches!(token.kind, TokenKind::Newline | TokenKind::Open);
        declared
    })
}
