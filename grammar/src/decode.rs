//! From the bytes that an editor saved to the text that the parser reads.

use encoding_rs::{DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE};

use crate::error::{ErrorKind, SyntaxError};

/// Decodes UTF-8 or UTF-16, drops a byte-order mark and makes every line end in `\n`.
///
/// Anything else is an error rather than a guess, since a guess would change which file a path
/// names. The text is returned either way, so that the error can be shown in place.
pub fn decode(bytes: &[u8]) -> (String, Option<SyntaxError>) {
    // A byte-order mark overrides this choice. Without one, a valid file starts with an ASCII character.
    let default = match bytes {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => {
            return (String::new(), Some(error(0..0, "this file is UTF-32")));
        }
        [1..=0x7f, 0, ..] => UTF_16LE,
        [0, 1..=0x7f, ..] => UTF_16BE,
        _ => UTF_8,
    };
    let (text, encoding, is_malformed) = default.decode(bytes);
    (unix_lines(&text), is_malformed.then(|| explain_malformed(bytes, encoding, text.len())))
}

/// Says where and why `bytes` are not valid in `encoding`. Their decoded text is `length` bytes long.
fn explain_malformed(bytes: &[u8], encoding: &'static Encoding, length: usize) -> SyntaxError {
    // The decoder wants room for one more character than it writes.
    let mut valid = String::with_capacity(length + char::MAX.len_utf8());
    let message = match encoding.new_decoder().decode_to_string_without_replacement(bytes, &mut valid, true) {
        (DecoderResult::Malformed(bad, after), read) if encoding == UTF_8 => {
            let byte = bytes.get(read.saturating_sub(usize::from(bad + after))).copied().unwrap_or_default();
            let guess = if bytes.contains(&0) { "a binary file" } else { "Latin-1 or Windows-1252" };
            format!("byte 0x{byte:02x} is not UTF-8; this looks like {guess}")
        }
        _ => "this file is damaged UTF-16, or is not text".into(),
    };
    let start = unix_lines(&valid).len();
    error(start..start + char::REPLACEMENT_CHARACTER.len_utf8(), message)
}

fn unix_lines(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

fn error(span: std::ops::Range<usize>, message: impl Into<String>) -> SyntaxError {
    let help = "save the profile as UTF-8; a file name that is not UTF-8 is written with `\\xNN`";
    SyntaxError::new(ErrorKind::Encoding, span, message, help)
}
