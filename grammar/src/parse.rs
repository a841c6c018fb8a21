//! Splits a source into statements and blocks, and carries on after a bad one.

use pest::Parser as _;

use crate::ast::{CapKind, Kind, Span, Statement};
use crate::error::{ErrorKind, SyntaxError};
use crate::{hint, statement};

/// The newest `sbx N` that this parser reads.
pub const LANGUAGE_VERSION: u64 = 1;
/// Reporting stops after this many errors.
pub const MAX_ERRORS: usize = 100;
const MAX_DEPTH: usize = 32;

#[derive(pest_derive::Parser)]
#[grammar = "sbx.pest"]
pub(crate) struct Grammar;

/// Parses decoded text. Statements with errors are left out of the tree.
pub fn parse(text: &str) -> (Vec<Statement>, Vec<SyntaxError>) {
    let mut parser = Parser { text, at: 0, errors: Vec::new(), stopped: false };
    let statements = parser.block(0, None);
    (statements, parser.errors)
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    errors: Vec<SyntaxError>,
    stopped: bool,
}

impl<'a> Parser<'a> {
    fn rest(&self) -> &'a str {
        self.text.get(self.at..).unwrap_or_default()
    }

    fn syntax(&mut self, span: impl Into<Span>, message: &str, help: &str) {
        self.errors.push(SyntaxError::new(ErrorKind::Syntax, span, message, help));
    }

    fn skip_blanks(&mut self) {
        loop {
            let rest = self.rest().trim_start_matches([' ', '\t', '\n']);
            self.at = self.text.len() - rest.len();
            if !rest.starts_with('#') {
                return;
            }
            self.at += rest.find('\n').unwrap_or(rest.len());
        }
    }

    /// The statements up to the `}` that matches the brace at `open`, or to the end of the file.
    fn block(&mut self, depth: usize, open: Option<usize>) -> Vec<Statement> {
        let mut statements = Vec::new();
        while !self.stopped && self.errors.len() < MAX_ERRORS {
            self.skip_blanks();
            let at = self.at;
            match (self.rest().chars().next(), open) {
                (None, None) => break,
                (None, Some(open)) => {
                    self.syntax(open..open + 1, "this block is never closed", "add a `}`");
                    break;
                }
                (Some('}'), _) => {
                    self.at += 1;
                    if open.is_some() {
                        break;
                    }
                    self.syntax(at..at + 1, "this `}` closes no block", "remove it");
                }
                (Some('{'), _) => {
                    let help = "start the line with `when linux`, `when macos` or `deny \"path\"`";
                    self.syntax(at..at + 1, "this block belongs to no statement", help);
                    self.body(depth);
                }
                (Some(_), _) => {
                    let first = depth == 0 && statements.is_empty() && self.errors.is_empty();
                    statements.extend(self.statement(depth, first));
                }
            }
        }
        statements
    }

    /// The block that opens here, if one does.
    fn body(&mut self, depth: usize) -> Option<Vec<Statement>> {
        let before = self.at;
        self.skip_blanks();
        let open = self.at;
        if !self.rest().starts_with('{') {
            self.at = before;
            return None;
        }
        if depth >= MAX_DEPTH {
            let message = format!("blocks are nested more than {MAX_DEPTH} deep");
            let help = "one `when` around a statement is enough";
            self.errors.push(SyntaxError::new(ErrorKind::Limit, open..open + 1, message, help));
            self.stopped = true;
            return Some(Vec::new());
        }
        self.at += 1;
        let statements = self.block(depth + 1, Some(open));
        let after = self.rest().trim_start_matches([' ', '\t']);
        if !self.stopped && after.starts_with(|c| !matches!(c, '\n' | '#' | '}')) {
            self.at = self.text.len() - after.len();
            let start = self.at;
            self.skip_invalid();
            let help = "start a new line after `}`; modifiers go before the `{`";
            self.syntax(start..self.at, "a block must end its line", help);
        }
        Some(statements)
    }

    fn skip_invalid(&mut self) {
        let skipped = Grammar::parse(Rule::invalid, self.rest()).map(|pairs| pairs.as_str().len());
        self.at += skipped.unwrap_or(1);
    }

    fn statement(&mut self, depth: usize, first: bool) -> Option<Statement> {
        let (start, rest) = (self.at, self.rest());
        let parsed = match Grammar::parse(Rule::statement, rest) {
            Ok(mut pairs) => {
                let pair = pairs.next()?;
                self.at += pair.as_str().len();
                statement::build(pair, start, &mut self.errors)
            }
            Err(failure) => {
                self.errors.push(hint::explain(rest, start, &failure));
                self.skip_invalid();
                None
            }
        };
        let body = self.body(depth);
        self.check_shape(Statement { body, ..parsed? }, first)
    }

    fn check_shape(&mut self, statement: Statement, first: bool) -> Option<Statement> {
        let (message, help) = match (&statement.kind, statement.body.is_some()) {
            (Kind::Version(version), _) if version.value > LANGUAGE_VERSION => {
                // What follows is in a language that this parser does not know.
                self.stopped = true;
                self.errors.push(SyntaxError::new(
                    ErrorKind::NewerVersion,
                    statement.span,
                    "this profile needs a newer sbxc",
                    format!("this one reads version {LANGUAGE_VERSION} of the language; upgrade it"),
                ));
                return None;
            }
            (Kind::Version(version), _) if version.value == 0 => {
                ("there is no version 0 of the language", "write `sbx 1`")
            }
            (Kind::Version(_), _) if !first => {
                ("the version must be the first statement", "move it to the top of the file")
            }
            (Kind::When(_), false) => ("`when` needs a block", "write `when linux { … }`"),
            (Kind::When(_) | Kind::Cap { kind: CapKind::Deny, .. }, true) | (_, false) => {
                return Some(statement);
            }
            (_, true) => (
                "this statement takes no block",
                "only `when` and a `deny` of paths do; a grant makes holes with `except`",
            ),
        };
        self.syntax(statement.span, message, help);
        None
    }
}
