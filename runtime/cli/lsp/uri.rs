//! `file:` URIs. A path is bytes, and need not be UTF-8.

use lsp_types::Uri;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use sbxc_compiler::text::Bytes;

const ESCAPED_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const ESCAPED_IN_URIS: &AsciiSet = &ESCAPED_IN_PATHS.remove(b':');

/// `None` for another scheme, or a file on another machine.
pub(super) fn to_path(uri: &str) -> Option<Bytes> {
    let (scheme, rest) = uri.split_once(':')?;
    let path = rest.strip_prefix("//localhost").or(rest.strip_prefix("//")).unwrap_or(rest);
    if !scheme.eq_ignore_ascii_case("file") || !path.starts_with('/') {
        return None;
    }
    Some(Bytes(percent_encoding::percent_decode_str(path).collect()))
}

pub(super) fn from_path(path: &[u8]) -> Option<Uri> {
    format!("file://{}", percent_encode(path, ESCAPED_IN_PATHS)).parse().ok()
}

/// A URI as the editor spelled it, or with the characters escaped that the editor should have escaped.
pub(super) fn from_editor(uri: &str) -> Option<Uri> {
    uri.parse().ok().or_else(|| match to_path(uri) {
        Some(path) => from_path(&path),
        None => percent_encode(uri.as_bytes(), ESCAPED_IN_URIS).to_string().parse().ok(),
    })
}
