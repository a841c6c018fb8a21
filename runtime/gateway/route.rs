//! Whether a destination may be reached, and by which way.
//!
//! The rules are asked before the resolver, so a name that is refused never leaves the machine. A
//! name is resolved once, and only the addresses that passed are dialled.

use std::io;
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::sync::Arc;

use sbxc_compiler::backend::proxy_variables::PROXY_COMMAND;
use sbxc_compiler::host::Facts;
use sbxc_compiler::ir::{HostRule, Network};
use sbxc_compiler::network::{Destination, HostSet, Hostname, Pattern, RequestSet, Scope};

use super::asks::Asks;
use super::callers::Login;
use super::connections::Connection;
use super::dial::{self, loopback, on_host};
use super::name_range::stands_for_a_name;
use super::reader::MessageError;
use super::reporter::Reporter;
use super::resolver::{DnsResolver, SystemResolver};
use super::secrets::Secrets;
use super::tls::{Authority, Roots};
use super::upstream::{RequestKind, Upstream, Upstreams};
use crate::event::{self, ConnectionRefusal, DenialReason, EventSender, Note, Refusal};
use crate::sys::OsError;

/// Is called with each destination that the rules allow.
pub(crate) type OnAllowed = Box<dyn Fn(&Destination) + Send + Sync>;

pub(crate) struct Router {
    /// As at launch.
    pub(super) network: Network,
    pub asks: Option<Arc<Asks>>,
    upstreams: Upstreams,
    pub(super) resolver: Box<dyn DnsResolver>,
    pub(super) reporter: Reporter,
    /// For `sbxc test`: the rules are asked, but nothing is resolved or dialled.
    is_dry_run: bool,
    /// Whether this launcher runs in another sandbox of sbxc's.
    is_nested: bool,
    pub on_allowed: Option<OnAllowed>,
    /// From `expect cannot connect`.
    pub expected_refusals: Vec<Pattern>,
    /// From `expect cannot request`.
    pub expected_request_refusals: Vec<(Pattern, RequestSet)>,
    pub secrets: Arc<Secrets>,
    /// `None` if no host is intercepted over TLS.
    pub authority: Option<Authority>,
    pub roots: Roots,
    /// What a client must show to reach a host that has a secret.
    pub login: Option<Login>,
}

#[derive(Debug)]
pub(super) enum ProxyRoute<'a> {
    Direct(Vec<SocketAddr>),
    Through(&'a Upstream),
    /// Allowed, in a dry run.
    DryRun,
}

/// Why a client does not get its connection.
#[derive(Debug, thiserror::Error)]
pub(super) enum ProxyError {
    #[error("the proxy refuses this request: {0}")]
    Request(#[from] MessageError),
    /// With the words of its warning.
    #[error("{0}")]
    Denied(String),
    #[error("`{destination}` is allowed, but cannot be reached: {cause}")]
    Unreachable { destination: Destination, cause: OsError },
    #[error("this host has a secret, so it takes the login in the URL that `HTTPS_PROXY` holds")]
    NoLogin,
    #[error("the server's answer cannot be passed on: {0}")]
    BadResponse(String),
    #[error("the client has gone, or the server has closed a kept connection")]
    PeerLeft,
    #[error("it is allowed, but this is only a test")]
    DryRun,
}

impl Router {
    /// The error says why the launcher's own proxy settings cannot be followed.
    pub fn new(network: &Network, facts: &Facts, events: EventSender, is_dry_run: bool) -> Result<Self, Refusal> {
        let is_remote = network.proxied().any(|rule| rule.pattern.hosts != HostSet::One(Hostname::Local));
        let variable = |name: &str| facts.variable(name).map(|value| String::from_utf8_lossy(value).into_owned());
        Ok(Self {
            network: network.clone(),
            asks: None,
            upstreams: if is_remote { Upstreams::read(variable)? } else { Upstreams::default() },
            resolver: Box::new(SystemResolver),
            reporter: Reporter::new(events),
            is_dry_run,
            is_nested: facts.variable(PROXY_COMMAND).is_some(),
            on_allowed: None,
            expected_refusals: Vec::new(),
            expected_request_refusals: Vec::new(),
            secrets: Arc::default(),
            authority: None,
            roots: Roots::default(),
            login: None,
        })
    }

    /// What the user has to know about an upstream proxy before the command starts.
    pub fn upstream_note(&self) -> Option<Note> {
        let is_address = |hosts: &HostSet| matches!(hosts, HostSet::One(Hostname::Address(_)));
        let open = self.network.proxied().find(|rule| rule.pattern.hosts == HostSet::All);
        let rule = open.or_else(|| self.network.deny.iter().find(|rule| is_address(&rule.pattern.hosts)))?;
        Some(Note::UpstreamResolves { variable: self.upstreams.variable()?.into(), rule: rule.clone() })
    }

    pub(super) fn check_login(&self, destination: &Destination, field: Option<&[u8]>) -> Result<(), ProxyError> {
        let login = self.login.as_ref().filter(|_| self.secrets.first_for(destination).is_some());
        if login.is_none_or(|login| field.is_some_and(|field| login.is_in(field))) {
            Ok(())
        } else {
            Err(ProxyError::NoLogin)
        }
    }

    /// The rules that hold for a destination now.
    pub(super) fn rules_for(&self, destination: &Destination) -> &Network {
        self.asks.as_ref().filter(|asks| asks.is_granted(destination)).map_or(&self.network, |asks| &asks.widest)
    }

    /// The rules once a person has granted all that they may.
    pub(super) fn widest_rules(&self) -> &Network {
        self.asks.as_ref().map_or(&self.network, |asks| &asks.widest)
    }

    /// Holds the connection while a harness asks its user.
    fn ask_harness(&self, destination: &Destination) {
        let is_open =
            |network: &Network| network.verdict(destination).grant.is_none() && network.ask_for(destination).is_some();
        if let Some(asks @ Asks { question: Some(question), .. }) = self.asks.as_deref()
            && is_open(self.rules_for(destination))
            && question(destination, &|| asks.is_granted(destination))
        {
            asks.grant(Pattern { hosts: HostSet::One(destination.host.clone()), port: Some(destination.port) });
        }
    }

    /// Checks the rules. Gives the widest scope of addresses that a grant lets it resolve to: public, or private too.
    pub(super) fn admit(&self, destination: &Destination) -> Result<Scope, ProxyError> {
        self.ask_harness(destination);
        let verdict = self.rules_for(destination).verdict(destination);
        let reason = match (verdict.denied_by, verdict.grant, &destination.host) {
            (Some(cap), ..) => DenialReason::Capped(cap.clone()),
            (None, Some((_, scope)), _) => return Ok(scope),
            (None, None, Hostname::Address(address)) if Scope::of(*address) == Scope::Forbidden => {
                DenialReason::Forbidden
            }
            (None, None, _) => DenialReason::NotGranted,
        };
        Err(self.deny(destination, reason))
    }

    /// For a destination that has been admitted, as far as `scope`.
    pub(super) fn route(
        &self,
        destination: &Destination,
        scope: Scope,
        kind: RequestKind,
    ) -> Result<ProxyRoute<'_>, ProxyError> {
        let route = self.choose(destination, scope, kind)?;
        self.reporter.connection(destination, true);
        if let Some(on_allowed) = &self.on_allowed {
            on_allowed(destination);
        }
        Ok(route)
    }

    fn deny(&self, destination: &Destination, reason: DenialReason) -> ProxyError {
        let is_expected = self.expected_refusals.iter().any(|pattern| pattern.covers(destination));
        let asks = self.asks.as_ref().filter(|_| self.rules_for(destination).ask_for(destination).is_some());
        let askable_in = asks.map(|asks| asks.run.clone());
        let refusal = ConnectionRefusal { destination: destination.clone(), reason, askable_in, is_expected };
        let error = ProxyError::Denied(event::message(&refusal));
        self.reporter.refused(refusal);
        error
    }

    /// A name that no rule spells out gets a final dot. Otherwise a search domain could turn a name that the command
    /// chose into one that no rule has judged.
    fn name_to_resolve(&self, name: &str, destination: &Destination) -> String {
        let names_it =
            |rule: &HostRule| matches!(rule.pattern.hosts, HostSet::One(_)) && rule.pattern.covers(destination);
        if self.rules_for(destination).grants().any(names_it) { name.into() } else { format!("{name}.") }
    }

    fn choose(&self, destination: &Destination, scope: Scope, kind: RequestKind) -> Result<ProxyRoute<'_>, ProxyError> {
        let deny = |reason| self.deny(destination, reason);
        let upstream = self.upstreams.choose(destination, kind);
        let addresses = match &destination.host {
            _ if self.is_dry_run => return Ok(ProxyRoute::DryRun),
            Hostname::Local => return Ok(ProxyRoute::Direct(loopback(destination.port).into())),
            Hostname::Address(address) => vec![*address],
            Hostname::Name(name) if name.ends_with(".localhost") => return Err(deny(DenialReason::Forbidden)),
            Hostname::Name(name) => match self.resolver.resolve(&self.name_to_resolve(name, destination)) {
                // Inside another sandbox, that one's gateway has answered, and the upstream proxy is its own.
                Ok(addresses)
                    if self.is_nested && upstream.is_some() && addresses.iter().all(|it| stands_for_a_name(*it)) =>
                {
                    Vec::new()
                }
                Ok(addresses) => addresses,
                // Behind a proxy, a machine often cannot resolve the outside's names.
                Err(_) if upstream.is_some() => Vec::new(),
                Err(error) => return Err(unreachable(destination, error)),
            },
        };
        // A public address of this very machine reaches servers that a firewall hides from others.
        let own = if scope == Scope::Public { self.resolver.own_addresses() } else { Ok(Vec::new()) };
        let own = own.map_err(|error| unreachable(destination, error))?;
        let is_own = |address: IpAddr| own.contains(&address) || own.contains(&Scope::carried(address));
        let denial =
            |&address: &IpAddr| match (self.network.denies_address(address, destination.port), Scope::of(address)) {
                (Some(cap), _) => Some(DenialReason::Capped(cap.clone())),
                (None, Scope::Forbidden) => Some(DenialReason::Forbidden),
                (None, found) => (found > scope || is_own(address)).then_some(DenialReason::Private),
            };
        let passed = addresses.iter().filter(|address| denial(address).is_none());
        let passed: Vec<_> = passed.map(|address| SocketAddr::new(address.to_canonical(), destination.port)).collect();
        match (addresses.iter().find_map(denial), upstream) {
            // An upstream proxy picks the address itself, so every one has to pass.
            (Some(reason), _) if passed.is_empty() || upstream.is_some() => Err(deny(reason)),
            (_, Some(upstream)) => Ok(ProxyRoute::Through(upstream)),
            (_, None) => Ok(ProxyRoute::Direct(passed)),
        }
    }
}

fn unreachable(destination: &Destination, error: io::Error) -> ProxyError {
    ProxyError::Unreachable { destination: destination.clone(), cause: error.into() }
}

impl ProxyRoute<'_> {
    /// Gives the connection, and what has come through it already.
    pub fn tunnel(
        &self,
        destination: &Destination,
        connection: &Connection,
    ) -> Result<(Arc<TcpStream>, Vec<u8>), ProxyError> {
        let opened = match self {
            Self::Direct(addresses) => {
                dial::first(&on_host, addresses).and_then(|it| Ok((connection.add_socket(it)?, Vec::new())))
            }
            Self::Through(upstream) => upstream.tunnel(destination, connection),
            Self::DryRun => Err(io::Error::other("this is only a test")),
        };
        opened.map_err(|error| unreachable(destination, error))
    }

    /// The connection to write a plain request to.
    pub fn plain(&self, destination: &Destination, connection: &Connection) -> Result<Arc<TcpStream>, ProxyError> {
        match self {
            Self::Through(upstream) if upstream.fields().is_some() => {
                upstream.connect(connection).map_err(|error| unreachable(destination, error))
            }
            _ => self.tunnel(destination, connection).map(|(server, _)| server),
        }
    }

    /// The fields for an upstream HTTP proxy, if a plain request goes to one.
    pub fn upstream_fields(&self) -> Option<String> {
        if let Self::Through(upstream) = self { upstream.fields() } else { None }
    }
}
