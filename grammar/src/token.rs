//! The words, strings and comments of any text, valid or not.
//!
//! The tree has no comments and leaves out a statement that is half typed. The formatter and the
//! language server need both, so they read these.

use crate::ast::Span;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    /// A keyword, a name or a number.
    Word,
    /// A string that is not closed ends with its line.
    String,
    Comment,
    Comma,
    Open,
    Close,
    Newline,
    /// `=`, or a character that has no place in the language.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token<'a> {
    pub kind: TokenKind,
    pub text: &'a str,
    pub span: Span,
}

/// Splits decoded text. Only spaces and tabs fall between the tokens.
pub fn tokens(text: &str) -> impl Iterator<Item = Token<'_>> {
    let mut rest = text;
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches([' ', '\t']);
        let until = |stop: fn(char) -> bool| rest.find(stop).unwrap_or(rest.len());
        let (kind, length) = match rest.chars().next()? {
            '\n' => (TokenKind::Newline, 1),
            ',' => (TokenKind::Comma, 1),
            '{' => (TokenKind::Open, 1),
            '}' => (TokenKind::Close, 1),
            '#' => (TokenKind::Comment, until(|c| c == '\n')),
            '"' => (TokenKind::String, string_length(rest)),
            first if is_word_character(first) => (TokenKind::Word, until(|c| !is_word_character(c))),
            first => (TokenKind::Other, first.len_utf8()),
        };
        let start = text.len() - rest.len();
        let (found, after) = rest.split_at_checked(length)?;
        rest = after;
        Some(Token { kind, text: found, span: (start..start + length).into() })
    })
}

/// Whether a character can be part of a word.
pub fn is_word_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

fn string_length(text: &str) -> usize {
    let mut escaped = false;
    for (at, byte) in text.bytes().enumerate().skip(1) {
        match byte {
            b'\n' => return at,
            b'"' if !escaped => return at + 1,
            _ => escaped = byte == b'\\' && !escaped,
        }
    }
    text.len()
}
