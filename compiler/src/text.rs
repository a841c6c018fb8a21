//! Byte strings, and the ways to show them so that they stay text.

use std::fmt::{self, Write as _};

use sbxc_grammar::is_invisible;

/// A file name, argument or value: bytes that need not be UTF-8.
///
/// It displays with invisible characters escaped. In JSON it is a string, or `{"hex": "…"}` when
/// it is not UTF-8.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bytes(pub Vec<u8>);

impl std::ops::Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl From<&[u8]> for Bytes {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes.to_vec())
    }
}

impl From<&str> for Bytes {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl From<String> for Bytes {
    fn from(text: String) -> Self {
        Self(text.into_bytes())
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&visible(&self.0))
    }
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The bytes as one printable line. Line breaks, control characters and invalid UTF-8 are escaped.
pub fn visible(bytes: impl AsRef<[u8]>) -> String {
    escape(bytes.as_ref(), &[])
}

/// The `.sbx` string, quotes included, that means exactly these bytes.
pub fn quoted(bytes: &[u8]) -> String {
    format!("\"{}\"", escape(bytes, &['\\', '"', '$']))
}

fn escape(bytes: &[u8], special: &[char]) -> String {
    let is_plain = |byte: &u8| matches!(byte, b' '..=b'~') && !special.contains(&char::from(*byte));
    if bytes.iter().all(is_plain) {
        return String::from_utf8_lossy(bytes).into_owned();
    }
    let mut out = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '\n' => out.push_str("\\n"),
                '\t' => out.push_str("\\t"),
                _ if is_invisible(character) => out.extend(character.escape_unicode()),
                _ if special.contains(&character) => out.extend(['\\', character]),
                _ => out.push(character),
            }
        }
        for byte in chunk.invalid() {
            let _ = write!(out, "\\x{byte:02x}");
        }
    }
    out
}

/// One word for a person to paste into a shell.
pub fn shell_word(bytes: &[u8]) -> String {
    let is_plain = !bytes.is_empty() && bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_./".contains(byte));
    if is_plain { visible(bytes) } else { format!("'{}'", visible(bytes).replace('\'', r"'\''")) }
}

/// `1 rule`, `2 rules`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
