//! A syntax tree as bytes, so that a profile can be parsed when sbxc is built. The form is private to one build.

use crate::ast::Statement;

/// `None` unless `text` is free of syntax errors, and decoding it would change nothing.
pub fn pack(text: &str) -> Option<Vec<u8>> {
    let (statements, errors) = crate::parse(text);
    let is_clean = errors.is_empty() && crate::decode(text.as_bytes()).0 == text;
    if is_clean { postcard::to_allocvec(&statements).ok() } else { None }
}

pub fn unpack(bytes: &[u8]) -> Option<Vec<Statement>> {
    postcard::from_bytes(bytes).ok()
}
