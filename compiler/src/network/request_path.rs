//! The path of an HTTP request, decoded. A path that servers could read in two ways is marked as ambiguous.

use std::fmt;

use super::RequestPathError;
use crate::text::visible;

/// Stands for `%2F` in the reading that keeps it inside its segment. No path holds this byte.
const ESCAPED_SLASH: u8 = 0;

/// Decoded, and without a slash at its end.
#[derive(Clone, Debug, PartialEq)]
pub struct RequestPath {
    decoded: Vec<u8>,
    /// The second reading, if the path holds `%2F`: some servers keep that slash inside its segment.
    by_segment: Option<Vec<u8>>,
    /// If set, it could mean any path: no `request` covers it, and every cap does. `decoded` is then as it was written.
    pub ambiguity: Option<RequestPathError>,
}

/// The byte that `%` and these two digits stand for.
pub(super) fn unescape(high: u8, low: u8) -> Option<u8> {
    Some((char::from(high).to_digit(16)? << 4 | char::from(low).to_digit(16)?) as u8)
}

/// Checks a decoded path, and gives it without the slash at its end.
pub(super) fn check_path(path: &[u8]) -> Result<&[u8], RequestPathError> {
    let rest = path.strip_prefix(b"/").ok_or(RequestPathError::Relative)?;
    if rest.is_empty() {
        return Ok(path);
    }
    let mut segments = rest.strip_suffix(b"/").unwrap_or(rest).split(|byte| *byte == b'/');
    let is_escape = |three: &[u8]| matches!(*three, [b'%', high, low] if unescape(high, low).is_some());
    Err(if path.iter().any(|byte| byte.is_ascii_control() || b";\\?#".contains(byte)) {
        RequestPathError::Separator
    } else if path.windows(3).any(is_escape) {
        RequestPathError::DoubleEncoding
    } else if str::from_utf8(path).is_err() {
        RequestPathError::Encoding
    } else if segments.clone().any(<[u8]>::is_empty) {
        RequestPathError::EmptySegment
    } else if segments.any(|name| name.ends_with(b" ") || name.iter().all(|byte| *byte == b'.')) {
        RequestPathError::DotSegment
    } else {
        return Ok(path.strip_suffix(b"/").unwrap_or(path));
    })
}

impl RequestPath {
    /// Reads a request's target, with or without a query.
    pub fn new(target: &str) -> Self {
        let path = target.split('?').next().unwrap_or_default();
        Self::parse(path).unwrap_or_else(|cause| Self { ambiguity: Some(cause), ..Self::from_decoded(path.into()) })
    }

    fn parse(path: &str) -> Result<Self, RequestPathError> {
        let mut rest = path.bytes();
        let (mut decoded, mut by_segment) = (Vec::new(), Vec::new());
        while let Some(written) = rest.next() {
            let mut escaped = || unescape(rest.next()?, rest.next()?);
            let byte = if written == b'%' { escaped().ok_or(RequestPathError::Encoding)? } else { written };
            decoded.push(byte);
            by_segment.push(if (written, byte) == (b'%', b'/') { ESCAPED_SLASH } else { byte });
        }
        if by_segment.first() != Some(&b'/') {
            return Err(RequestPathError::Relative);
        }
        decoded.truncate(check_path(&decoded)?.len());
        by_segment.pop_if(|last| *last == b'/' && decoded.len() > 1);
        Ok(Self { by_segment: (by_segment != decoded).then_some(by_segment), decoded, ambiguity: None })
    }

    pub(crate) fn from_decoded(decoded: Vec<u8>) -> Self {
        Self { decoded, by_segment: None, ambiguity: None }
    }

    /// A cap holds if it covers any of these.
    pub(crate) fn readings(&self) -> impl Iterator<Item = &[u8]> {
        [&self.decoded].into_iter().chain(&self.by_segment).map(Vec::as_slice)
    }

    /// Some grant must cover each of these. Every npm registry takes `@scope%2Fname` for `@scope/name`.
    pub(crate) fn readings_to_grant(&self) -> impl Iterator<Item = &[u8]> {
        let is_plain = |name: &[u8]| {
            name.iter().filter(|byte| **byte == ESCAPED_SLASH).count() <= usize::from(name.starts_with(b"@"))
        };
        let is_ambiguous = |path: &&Vec<u8>| !path.split(|byte| *byte == b'/').all(is_plain);
        [&self.decoded].into_iter().chain(self.by_segment.as_ref().filter(is_ambiguous)).map(Vec::as_slice)
    }
}

/// Writes a byte so that it means only itself, in a request and in a pattern.
pub(super) fn write_escaped(f: &mut fmt::Formatter<'_>, byte: u8) -> fmt::Result {
    match byte {
        ESCAPED_SLASH => f.write_str("%2F"),
        _ if byte.is_ascii_alphanumeric() || b"/-._~@:+=".contains(&byte) => write!(f, "{}", char::from(byte)),
        _ => write!(f, "%{byte:02X}"),
    }
}

impl fmt::Display for RequestPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.ambiguity.is_some() {
            return f.write_str(&visible(&self.decoded));
        }
        self.by_segment.as_ref().unwrap_or(&self.decoded).iter().try_for_each(|byte| write_escaped(f, *byte))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_spelling_of_a_path_reads_the_same() {
        for (target, meaning) in [
            ("/", "/"),
            ("/a/b/?c=/../", "/a/b"),
            ("/%61/%2e%62", "/a/.b"),
            ("/@acme%2fapp", "/@acme%2Fapp"),
            ("/100%25", "/100%25"),
            ("/é", "/%C3%A9"),
        ] {
            assert_eq!(RequestPath::new(target).to_string(), meaning);
        }
    }

    #[test]
    fn a_path_with_two_readings_is_ambiguous() {
        for target in [
            "",
            "a",
            "%2fa",
            "/a/../b",
            "/a/./b",
            "/a/%2e%2E/b",
            "/a/..%2fb",
            "/a/...",
            "/a%20/b",
            "//",
            "//a",
            "/a//b",
            "/a/%2fb",
            "/a;b",
            "/a%3bb",
            "/a\\b",
            "/a%5cb",
            "/a%3fb",
            "/a#b",
            "/a%00",
            "/%252e",
            "/%25%32%65",
            "/%c0%ae",
            "/%zz",
            "/%u002e",
            "/%2",
        ] {
            assert!(RequestPath::new(target).ambiguity.is_some(), "{target}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(20_000))]

        #[test]
        fn what_is_accepted_reads_back_as_itself(target in "/(/|\\.|a|@|%|2|f|5|e|%2f|%25|;|\\?|\\*|é){0,8}") {
            if let Ok(path) = RequestPath::parse(&target) {
                prop_assert_eq!(RequestPath::parse(&path.to_string()), Ok(path));
            }
        }
    }
}
