//! HTTP requests as the rules see them: a destination, a method and a path. The query takes no part.

use std::collections::BTreeSet;
use std::fmt;

use super::path_pattern::{Case, PathPattern};
use super::{Destination, HostnameError, Pattern};
use crate::text::visible;

/// Stands for `%2F` in the reading that keeps it inside its segment. No path holds this byte.
const ESCAPED_SLASH: u8 = 0;

/// Why a path can be read in two ways. Each message goes on from "its path".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RequestPathError {
    #[error("does not start with `/`")]
    Relative,
    #[error("has a segment of dots, or one that ends in a space")]
    DotSegment,
    #[error("holds `//`")]
    EmptySegment,
    #[error("holds `;`, a backslash, `?`, `#` or a control character")]
    Separator,
    #[error("is percent-encoded twice")]
    DoubleEncoding,
    #[error("is not percent-encoded UTF-8")]
    Encoding,
}

/// Why some text is no request, or no pattern of requests.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum RequestError {
    #[error(transparent)]
    Host(#[from] HostnameError),
    #[error("its path {0}")]
    Path(#[from] RequestPathError),
    #[error("it starts with a method in capitals, and a space")]
    Method,
    #[error("the query takes no part, so a path holds no `?`")]
    Query,
    #[error("`/` alone could mean the top or every path; write `/*` or `/**`")]
    BareSlash,
    #[error("a path has at most {} bytes", crate::limits::REQUEST_PATTERN_BYTES)]
    TooLong,
}

/// Decoded, and without a slash at its end.
#[derive(Clone, Debug, PartialEq)]
pub struct RequestPath {
    decoded: Vec<u8>,
    /// How a server reads it that takes `%2F` for a part of a name.
    by_segment: Option<Vec<u8>>,
    /// If set, it could mean any path: no `request` covers it, and every cap does. `decoded` is then as it was written.
    pub ambiguity: Option<RequestPathError>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HttpRequest {
    pub destination: Destination,
    pub method: String,
    pub path: RequestPath,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Methods {
    Any,
    Listed(BTreeSet<String>),
}

/// Some methods on some paths, of whichever host.
#[derive(Clone, Debug, PartialEq)]
pub struct RequestSet {
    pub methods: Methods,
    pub path: PathPattern,
}

pub fn is_method(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'-')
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

/// Splits `host/path` or a URL where its path begins.
pub fn path_start(text: &[u8]) -> usize {
    let first_slash = |from: usize| text.iter().skip(from).position(|byte| *byte == b'/').map(|at| from + at);
    let slash = first_slash(0);
    let is_url = |at: &usize| at.checked_sub(1).and_then(|colon| text.get(colon..colon + 3)) == Some(b"://");
    slash.filter(is_url).map_or(slash, |at| first_slash(at + 2)).unwrap_or(text.len())
}

impl HttpRequest {
    /// `METHOD host/path`, as a person writes it.
    pub fn parse(text: &str) -> Result<Self, RequestError> {
        let (method, rest) =
            text.trim().split_once(' ').filter(|(word, _)| is_method(word)).ok_or(RequestError::Method)?;
        let (host, path) = rest.trim().split_at(path_start(rest.trim().as_bytes()));
        let destination = Pattern::parse(host)?.into_destination()?;
        let path = RequestPath::new(if path.is_empty() { "/" } else { path });
        Ok(Self { destination, method: method.into(), path })
    }
}

impl Methods {
    pub fn contains(&self, method: &str) -> bool {
        match self {
            Self::Any => true,
            Self::Listed(methods) => methods.contains(method),
        }
    }

    pub fn listed(&self) -> impl Iterator<Item = &str> {
        let listed = if let Self::Listed(methods) = self { Some(methods) } else { None };
        listed.into_iter().flatten().map(String::as_str)
    }
}

impl RequestSet {
    pub fn all() -> Self {
        Self { methods: Methods::Any, path: PathPattern::all() }
    }

    /// As a cap reads it: many servers ignore letter case.
    pub fn may_cover(&self, request: &HttpRequest) -> bool {
        self.methods.contains(&request.method)
            && (request.path.ambiguity.is_some()
                || request.path.readings().any(|path| self.path.matches(path, Case::Ignored)))
    }

    /// A few requests of the set.
    pub fn examples(&self, destination: Destination) -> impl Iterator<Item = HttpRequest> {
        let usual = if self.methods == Methods::Any { ["GET", "POST", "PUT", "DELETE"].as_slice() } else { &[] };
        self.methods.listed().chain(usual.iter().copied()).map(move |method| HttpRequest {
            destination: destination.clone(),
            method: method.into(),
            path: RequestPath::from_decoded(self.path.example()),
        })
    }

    /// In the words of the language.
    pub fn describe(&self, hosts: &Pattern) -> String {
        format!("{} \"{hosts}{}\"", self.methods, self.path)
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

impl fmt::Display for HttpRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{}", visible(&self.method), self.destination, self.path)
    }
}

impl fmt::Display for Methods {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("any"),
            Self::Listed(_) => f.write_str(&self.listed().collect::<Vec<_>>().join(", ")),
        }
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
