//! From the bytes that an editor saved to the text that the parser reads.

use crate::error::{ErrorKind, SyntaxError};

/// Decodes UTF-8 or UTF-16, drops a byte-order mark and makes every line end in `\n`.
///
/// Anything else is an error rather than a guess, since a guess would change which file a path
/// names. The text is returned either way, so that the error can be shown in place.
pub fn decode(bytes: &[u8]) -> (String, Option<SyntaxError>) {
    let (text, damage) = match bytes {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => {
            return (String::new(), Some(error(0..0, "this file is UTF-32")));
        }
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [1..=0x7f, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0, 1..=0x7f, ..] => utf16(bytes, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] => utf8(rest),
        _ => utf8(bytes),
    };
    let problem = damage.map(|(offset, message)| {
        let start = unix_lines(text.get(..offset).unwrap_or_default()).len();
        error(start..start + char::REPLACEMENT_CHARACTER.len_utf8(), message)
    });
    (unix_lines(&text), problem)
}

/// The text, and where and why its first replacement character was needed.
type Decoded = (String, Option<(usize, String)>);

fn utf8(bytes: &[u8]) -> Decoded {
    let damage = std::str::from_utf8(bytes).err().map(|error| {
        let byte = bytes.get(error.valid_up_to()).copied().unwrap_or_default();
        let guess = if bytes.contains(&0) { "a binary file" } else { "Latin-1 or Windows-1252" };
        let message = format!("byte 0x{byte:02x} is not UTF-8; this looks like {guess}");
        (error.valid_up_to(), message)
    });
    (String::from_utf8_lossy(bytes).into_owned(), damage)
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Decoded {
    let (pairs, odd) = bytes.as_chunks::<2>();
    let decoded = char::decode_utf16(pairs.iter().copied().map(unit)).map(Result::ok);
    let (mut text, mut damage) = (String::new(), None);
    for character in decoded.chain(odd.iter().map(|_| None)) {
        if character.is_none() && damage.is_none() {
            damage = Some((text.len(), "this file is damaged UTF-16, or is not text".into()));
        }
        text.push(character.unwrap_or(char::REPLACEMENT_CHARACTER));
    }
    (text, damage)
}

fn unix_lines(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

fn error(span: std::ops::Range<usize>, message: impl Into<String>) -> SyntaxError {
    let help = "save the profile as UTF-8; a file name that is not UTF-8 is written with `\\xNN`";
    SyntaxError::new(ErrorKind::Encoding, span, message, help)
}
