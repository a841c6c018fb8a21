//! `file:` URIs. A path is bytes, and need not be UTF-8.

use sbxc_compiler::text::Bytes;

/// `None` for another scheme, or a file on another machine.
pub(super) fn to_path(uri: &str) -> Option<Bytes> {
    let (scheme, rest) = uri.split_once(':')?;
    let path = rest.strip_prefix("//localhost").or(rest.strip_prefix("//")).unwrap_or(rest);
    if !scheme.eq_ignore_ascii_case("file") || !path.starts_with('/') {
        return None;
    }
    let (mut decoded, mut rest) = (Vec::new(), path.as_bytes());
    while let Some((first, after)) = rest.split_first() {
        let digit = |at: usize| char::from(*after.get(at)?).to_digit(16);
        let escaped = digit(0).zip(digit(1)).and_then(|(high, low)| u8::try_from(16 * high + low).ok());
        let escaped = escaped.filter(|_| *first == b'%');
        decoded.push(escaped.unwrap_or(*first));
        rest = if escaped.is_some() { after.get(2..)? } else { after };
    }
    Some(Bytes(decoded))
}

pub(super) fn from_path(path: &[u8]) -> String {
    let encode = |byte: &u8| {
        let plain = byte.is_ascii_alphanumeric() || b"/-._~".contains(byte);
        if plain { char::from(*byte).into() } else { format!("%{byte:02X}") }
    };
    format!("file://{}", path.iter().map(encode).collect::<String>())
}
