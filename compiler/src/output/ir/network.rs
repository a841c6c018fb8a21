//! The IR's hosts, requests and secrets.

use schemars::JsonSchema;
use serde::Serialize;

use super::all;
use crate::ir;
use crate::network::{Methods, Pattern, RequestSet};
use crate::path::AbsPath;
use crate::source::Place;

#[derive(Serialize, JsonSchema)]
pub(super) struct Network<'a> {
    mode: NetworkMode,
    /// That of `connect any`.
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<&'a Place>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    connect: Vec<HostRule<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    deny: Vec<HostRule<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    listen: Vec<Listen<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    request: Vec<RequestRule<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    deny_request: Vec<RequestRule<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    secrets: Vec<Secret<'a>>,
    /// What a person may grant during a run.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    ask: Vec<HostRule<'a>>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum NetworkMode {
    None,
    Hosts,
    Any,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct HostPattern {
    /// A name or an address; `*.NAME` for subdomains; or `*`.
    host: String,
    /// Null is every port.
    port: Option<u16>,
}

impl From<&Pattern> for HostPattern {
    fn from(pattern: &Pattern) -> Self {
        Self { host: pattern.hosts.to_string(), port: pattern.port }
    }
}

#[derive(Serialize, JsonSchema)]
struct HostRule<'a> {
    #[serde(flatten)]
    pattern: HostPattern,
    source: &'a Place,
}

#[derive(Serialize, JsonSchema)]
struct Listen<'a> {
    port: u16,
    source: &'a Place,
}

impl<'a> From<&'a ir::Network> for Network<'a> {
    fn from(
        ir::Network { any, connect, asks, deny, requests, deny_requests, secrets, listen }: &'a ir::Network,
    ) -> Self {
        let host = |rule: &'a ir::HostRule| HostRule { pattern: (&rule.pattern).into(), source: &rule.place };
        Self {
            mode: match (any, connect.is_empty() && requests.is_empty() && asks.is_empty()) {
                (Some(_), _) => NetworkMode::Any,
                (None, false) => NetworkMode::Hosts,
                (None, true) => NetworkMode::None,
            },
            source: any.as_ref(),
            connect: connect.iter().map(host).collect(),
            deny: deny.iter().map(host).collect(),
            listen: listen.iter().map(|rule| Listen { port: rule.port, source: &rule.place }).collect(),
            request: all(requests),
            deny_request: all(deny_requests),
            secrets: all(secrets),
            ask: asks.iter().map(host).collect(),
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Requests<'a> {
    #[serde(flatten)]
    hosts: HostPattern,
    /// Null is any method.
    methods: Option<Vec<&'a str>>,
    /// Percent-encoded, with `*` and `**` as wildcards.
    pattern: String,
}

impl<'a> Requests<'a> {
    pub fn new(hosts: &Pattern, RequestSet { methods, path }: &'a RequestSet) -> Self {
        let methods = (*methods != Methods::Any).then(|| methods.listed().collect());
        Self { hosts: hosts.into(), methods, pattern: path.to_string() }
    }
}

#[derive(Serialize, JsonSchema)]
struct RequestRule<'a> {
    #[serde(flatten)]
    requests: Requests<'a>,
    source: &'a Place,
}

impl<'a> From<&'a ir::RequestRule> for RequestRule<'a> {
    fn from(ir::RequestRule { host, set }: &'a ir::RequestRule) -> Self {
        Self { requests: Requests::new(&host.pattern, set), source: &host.place }
    }
}

/// Its value is never printed.
#[derive(Serialize, JsonSchema)]
struct Secret<'a> {
    name: &'a str,
    /// Null unless it is read from a file.
    file: Option<&'a AbsPath>,
    after: Option<&'a str>,
    hosts: Vec<HostPattern>,
    only: bool,
    /// Whether its source holds a value.
    present: bool,
    source: &'a Place,
}

impl<'a> From<&'a ir::Secret> for Secret<'a> {
    fn from(secret: &'a ir::Secret) -> Self {
        let ir::Secret { name, source, hosts, only, present, place, trust: _ } = secret;
        let after = if let ir::SecretSource::File { after, .. } = source { after.as_deref() } else { None };
        let (file, hosts) = (secret.file().map(|route| &route.path), hosts.iter().map(|it| (&it.pattern).into()));
        Self { name, file, after, hosts: hosts.collect(), only: *only, present: *present, source: place }
    }
}
