//! HTTP requests as the rules see them: a destination, a method and a path. The query takes no part.

use std::collections::BTreeSet;
use std::fmt;

use super::path_pattern::{Case, PathPattern};
use super::{Destination, Pattern, RequestError, RequestPath};
use crate::text::visible;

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

/// The offset at which the path begins in `host/path` or a URL. Without a path, that is the end.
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
