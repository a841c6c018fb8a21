//! Syntax errors, as data.

use crate::ast::Span;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SyntaxError {
    pub kind: ErrorKind,
    pub span: Span,
    pub message: String,
    pub help: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Encoding,
    Syntax,
    String,
    Limit,
    NewerVersion,
}

impl SyntaxError {
    pub(crate) fn new(
        kind: ErrorKind,
        span: impl Into<Span>,
        message: impl Into<String>,
        help: impl Into<String>,
    ) -> Self {
        Self { kind, span: span.into(), message: message.into(), help: help.into() }
    }
}
