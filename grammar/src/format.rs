//! The canonical style.
//!
//! Only the space between tokens changes: no word, string or comment is respelled, added, dropped
//! or reordered. Line breaks that group things are the author's, so they stay: a blank line, a
//! break after a comma, and a block on several lines.

use crate::error::SyntaxError;
use crate::parse::parse;
use crate::token::{Token, TokenKind, tokens};

/// Past this many characters, a list goes on after a comma and a block is split over several lines.
const WIDTH: usize = 120;
const INDENT: &str = "  ";

/// Formats decoded text, unless it has syntax errors.
pub fn format(text: &str) -> Result<String, Vec<SyntaxError>> {
    let (_, errors) = parse(text);
    if !errors.is_empty() {
        return Err(errors);
    }
    let tokens = with_braces_pulled_up(text);
    let mut printer = Printer::default();
    let mut rest = tokens.as_slice();
    while let Some((token, after)) = rest.split_first() {
        printer.token(token, rest);
        rest = after;
    }
    if printer.last.is_some() {
        printer.out.push('\n');
    }
    Ok(printer.out)
}

/// Moves each `{` to the end of its statement. Comments that stood between the two follow it.
fn with_braces_pulled_up(text: &str) -> Vec<Token<'_>> {
    let (mut list, mut code_end) = (Vec::new(), 0);
    for token in tokens(text) {
        list.insert(if token.kind == TokenKind::Open { code_end } else { list.len() }, token);
        if !matches!(token.kind, TokenKind::Newline | TokenKind::Comment) {
            code_end = list.len();
        }
    }
    list
}

#[derive(Clone, Copy, PartialEq)]
enum Block {
    OneLine,
    MultiLine,
}

#[derive(Default)]
struct Printer {
    out: String,
    column: usize,
    blocks: Vec<Block>,
    /// The last token that was printed, and the line breaks in the source since.
    last: Option<TokenKind>,
    breaks: usize,
    /// Whether the last token other than a comment was a comma.
    in_list: bool,
}

impl Printer {
    /// `rest` starts with `token`.
    fn token(&mut self, token: &Token<'_>, rest: &[Token<'_>]) {
        let starts_block = self.last == Some(TokenKind::Open);
        match token.kind {
            TokenKind::Newline => return self.breaks += 1,
            _ if self.last.is_none() => {}
            TokenKind::Comma => {}
            TokenKind::Open => {
                self.blocks.push(self.layout(rest));
                self.push(" ");
            }
            TokenKind::Close => match self.blocks.pop() {
                _ if starts_block => {}
                Some(Block::OneLine) => self.push(" "),
                Some(Block::MultiLine) | None => self.new_line(false),
            },
            _ if self.breaks > 0 => self.new_line(self.breaks > 1 && !starts_block),
            TokenKind::Comment => self.push(" "),
            _ if starts_block && self.blocks.last() == Some(&Block::MultiLine) => self.new_line(false),
            _ if self.in_list && self.column + item_width(rest) > WIDTH => self.new_line(false),
            TokenKind::Word | TokenKind::String | TokenKind::Other => self.push(" "),
        }
        self.push(token.text.trim_end_matches([' ', '\t']));
        if token.kind != TokenKind::Comment {
            self.in_list = token.kind == TokenKind::Comma;
        }
        (self.last, self.breaks) = (Some(token.kind), 0);
    }

    /// A block stays on one line if it was written so, and fits.
    fn layout(&self, block: &[Token<'_>]) -> Block {
        let (mut column, mut depth) = (self.column, 0_usize);
        for token in block {
            column += width(token);
            match token.kind {
                _ if column > WIDTH => break,
                TokenKind::Newline => break,
                TokenKind::Open => depth += 1,
                TokenKind::Close if depth == 1 => return Block::OneLine,
                TokenKind::Close => depth -= 1,
                TokenKind::Word | TokenKind::String | TokenKind::Comment | TokenKind::Comma | TokenKind::Other => {}
            }
        }
        Block::MultiLine
    }

    fn new_line(&mut self, after_blank: bool) {
        self.out.push_str(if after_blank { "\n\n" } else { "\n" });
        self.column = 0;
        self.push(&INDENT.repeat(self.blocks.len() + usize::from(self.in_list)));
    }

    fn push(&mut self, text: &str) {
        self.out.push_str(text);
        self.column += text.chars().count();
    }
}

/// With the space before it.
fn width(token: &Token<'_>) -> usize {
    token.text.chars().count() + usize::from(token.kind != TokenKind::Comma)
}

/// The width of a list's item, with all that must stay on its line.
fn item_width(rest: &[Token<'_>]) -> usize {
    let mut total = 0;
    for token in rest {
        match token.kind {
            TokenKind::Newline | TokenKind::Comment | TokenKind::Close => break,
            TokenKind::Comma | TokenKind::Open => return total + width(token),
            TokenKind::Word | TokenKind::String | TokenKind::Other => total += width(token),
        }
    }
    total
}
