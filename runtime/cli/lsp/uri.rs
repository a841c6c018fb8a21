//! `file:` URIs. A path is bytes, and need not be UTF-8.

use sbxc_compiler::text::Bytes;

/// `None` for another scheme, or a file on another machine.
pub(super) fn to_path(uri: &str) -> Option<Bytes> {
    let (scheme, rest) = uri.split_once(':')?;
    let path = rest.strip_prefix("//localhost").or(rest.strip_prefix("//")).unwrap_or(rest);
    if !scheme.eq_ignore_ascii_case("file") || !path.starts_with('/') {
        return None;
    }
    Some(Bytes(percent_encoding::percent_decode_str(path).collect()))
}

pub(super) fn from_path(path: &[u8]) -> String {
    let encode = |byte: &u8| {
        let plain = byte.is_ascii_alphanumeric() || b"/-._~".contains(byte);
        if plain { char::from(*byte).into() } else { format!("%{byte:02X}") }
    };
    format!("file://{}", path.iter().map(encode).collect::<String>())
}
