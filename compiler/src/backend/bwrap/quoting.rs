//! Writes text from the profile or the host as words and `case` patterns of the script's shell.

use crate::glob::{self, ComponentPattern, Token};
use crate::ir::NamePattern;
use crate::text::visible;

/// One word that means exactly these bytes. It is also one line of UTF-8 where it can be.
pub(super) fn quote(bytes: &[u8]) -> String {
    let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-+:,@".contains(byte);
    if !bytes.is_empty() && bytes.iter().all(plain) {
        return visible(bytes);
    }
    let mut word = String::from("'");
    let raw = |word: &mut String, bytes: &[u8]| {
        word.extend(["'\"$(printf '", &octal(bytes), "')\"'"]);
    };
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '\'' => word.push_str("'\\''"),
                // Command substitution would strip it.
                '\n' => word.push_str("'\"$sbxc_newline\"'"),
                _ if sbxc_grammar::is_invisible(character) => raw(&mut word, character.to_string().as_bytes()),
                _ => word.push(character),
            }
        }
        if !chunk.invalid().is_empty() {
            raw(&mut word, chunk.invalid());
        }
    }
    word + "'"
}

/// As escapes for `printf`.
pub(super) fn octal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("\\{byte:03o}")).collect()
}

pub(super) fn alternatives(patterns: impl Iterator<Item = String>) -> String {
    patterns.collect::<Vec<_>>().join(" | ")
}

/// A pattern of variable names as a `case` pattern.
pub(super) fn variable_pattern(name: &NamePattern, any_case: bool) -> String {
    let character = |c: char| match c {
        _ if any_case && c.is_ascii_alphabetic() => {
            format!("[{}{}]", c.to_ascii_uppercase(), c.to_ascii_lowercase())
        }
        _ => quote(c.to_string().as_bytes()),
    };
    let literal = |part: &str| match part {
        "" => String::new(),
        _ if any_case => part.chars().map(character).collect(),
        // Bare, it would end the statement.
        "esac" => "'esac'".into(),
        _ => quote(part.as_bytes()),
    };
    name.0.split('*').map(literal).collect::<Vec<_>>().join("*")
}

/// A pattern of file names as a `case` pattern.
pub(super) fn file_pattern(name: &ComponentPattern) -> String {
    let runs = name.tokens.chunk_by(|a, b| matches!((a, b), (Token::Character(_), Token::Character(_))));
    let bytes = |token: &Token| if let Token::Character(c) = token { glob::encode(*c) } else { Default::default() };
    runs.map(|run| match run.iter().flat_map(bytes).collect::<Vec<_>>().as_slice() {
        [] => "*".into(),
        b"esac" => "'esac'".into(),
        literal => quote(literal),
    })
    .collect()
}
