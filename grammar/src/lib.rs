//! The syntax of `.sbx` profiles: bytes in, a spanned tree and every syntax error out.
//!
//! This crate is a private part of `sbxc`, which pins its exact version. It has no stable API.

#![doc(hidden)]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod ast;
mod decode;
mod error;
mod expected;
mod format;
mod hint;
mod packed;
mod parse;
mod statement;
mod string;
mod token;

pub use decode::decode;
pub use error::{ErrorKind, SyntaxError};
pub use expected::{keywords, next_keywords};
pub use format::format;
pub use hint::closest;
pub use packed::{pack, unpack};
pub use parse::{LANGUAGE_VERSION, MAX_ERRORS, parse};
pub use string::is_invisible;
pub use token::{Token, TokenKind, is_word_character, tokens};
