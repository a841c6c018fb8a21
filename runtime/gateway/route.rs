//! Whether a destination may be reached, and by which way.
//!
//! The rules are asked before the resolver, so a name that is refused never leaves the machine. A
//! name is resolved once, and only the addresses that passed are dialled.

use std::io;
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::sync::Arc;

use sbxc_compiler::host::Facts;
use sbxc_compiler::ir::{HostRule, Network};
use sbxc_compiler::network::{Destination, Host, Hosts, Scope};

use super::dial::{self, loopback, on_host};
use super::incoming::Fault;
use super::links::Link;
use super::refusal::{Reason, Refusals};
use super::resolver::{Resolver, System};
use super::upstream::{Upstream, Upstreams};
use crate::host::cause;
use crate::launch::aside::Voice;
use crate::trace::Tracer;

pub(crate) struct Router {
    network: Network,
    upstreams: Upstreams,
    pub(super) resolver: Box<dyn Resolver>,
    pub(super) refusals: Refusals,
    /// For `sbxc test`: the rules are asked, but nothing is resolved or dialled.
    is_rehearsal: bool,
    /// Is told of each destination that passes.
    pub tracer: Option<Tracer>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Tunnel,
    Plain,
}

#[derive(Debug)]
pub(super) enum Route<'a> {
    Direct(Vec<SocketAddr>),
    Through(&'a Upstream),
    /// Allowed, in a rehearsal.
    Nowhere,
}

/// Why a client does not get its connection.
#[derive(Debug)]
pub(super) enum Setback {
    Request(Fault),
    Denied(String),
    Unreachable(String),
}

impl Router {
    /// The error says why the launcher's own proxy settings cannot be followed.
    pub fn new(network: &Network, facts: &Facts, voice: Voice, is_rehearsal: bool) -> Result<Self, String> {
        let is_remote = network.proxied().any(|rule| rule.pattern.hosts != Hosts::One(Host::Local));
        let variable = |name: &str| facts.variable(name).map(|value| String::from_utf8_lossy(value).into_owned());
        Ok(Self {
            network: network.clone(),
            upstreams: if is_remote { Upstreams::read(variable)? } else { Upstreams::default() },
            resolver: Box::new(System),
            refusals: Refusals::new(voice),
            is_rehearsal,
            tracer: None,
        })
    }

    /// What the user has to know before the command starts.
    pub fn caveat(&self) -> Option<String> {
        let is_address = |hosts: &Hosts| matches!(hosts, Hosts::One(Host::Address(_)));
        let open = self.network.proxied().find(|rule| rule.pattern.hosts == Hosts::All);
        let rule = open.or_else(|| self.network.deny.iter().find(|rule| is_address(&rule.pattern.hosts)))?;
        Some(format!(
            "the proxy that `{}` names resolves hosts itself, so `{}` ({}) holds for addresses only as far as this machine's resolver agrees with it",
            self.upstreams.variable()?,
            rule.pattern,
            rule.place
        ))
    }

    pub(super) fn route(&self, destination: &Destination, purpose: Purpose) -> Result<Route<'_>, Setback> {
        let route = self.choose(destination, purpose)?;
        self.tracer.iter().for_each(|tracer| tracer.record().reached(destination));
        Ok(route)
    }

    /// A search domain would turn a name that the command chose into one that no rule has judged.
    fn spell(&self, name: &str, destination: &Destination) -> String {
        let names_it =
            |rule: &HostRule| matches!(rule.pattern.hosts, Hosts::One(_)) && rule.pattern.covers(destination);
        if self.network.connect.iter().any(names_it) { name.into() } else { format!("{name}.") }
    }

    fn choose(&self, destination: &Destination, purpose: Purpose) -> Result<Route<'_>, Setback> {
        let deny = |reason| Setback::Denied(self.refusals.record(destination, reason));
        let verdict = self.network.verdict(destination);
        let scope = match (verdict.denied_by, verdict.grant, &destination.host) {
            (Some(cap), ..) => return Err(deny(Reason::Capped(cap))),
            (None, Some((_, scope)), _) => scope,
            (None, None, Host::Address(address)) if Scope::of(*address) == Scope::Forbidden => {
                return Err(deny(Reason::Forbidden));
            }
            (None, None, _) => return Err(deny(Reason::NotGranted)),
        };
        let upstream = self.upstreams.choose(destination, purpose);
        let addresses = match &destination.host {
            _ if self.is_rehearsal => return Ok(Route::Nowhere),
            Host::Local => return Ok(Route::Direct(loopback(destination.port).into())),
            Host::Address(address) => vec![*address],
            Host::Name(name) if name.ends_with(".localhost") => return Err(deny(Reason::Forbidden)),
            Host::Name(name) => match self.resolver.resolve(&self.spell(name, destination)) {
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
        let objection =
            |&address: &IpAddr| match (self.network.denies_address(address, destination.port), Scope::of(address)) {
                (Some(cap), _) => Some(Reason::Capped(cap)),
                (None, Scope::Forbidden) => Some(Reason::Forbidden),
                (None, found) => (found > scope || is_own(address)).then_some(Reason::Private),
            };
        let passed = addresses.iter().filter(|address| objection(address).is_none());
        let passed: Vec<_> = passed.map(|address| SocketAddr::new(address.to_canonical(), destination.port)).collect();
        match (addresses.iter().find_map(objection), upstream) {
            // An upstream proxy picks the address itself, so every one has to pass.
            (Some(reason), _) if passed.is_empty() || upstream.is_some() => Err(deny(reason)),
            (_, Some(upstream)) => Ok(Route::Through(upstream)),
            (_, None) => Ok(Route::Direct(passed)),
        }
    }
}

fn unreachable(destination: &Destination, error: io::Error) -> Setback {
    Setback::Unreachable(format!("`{destination}` is allowed, but cannot be reached: {}", cause(error)))
}

impl Route<'_> {
    /// Gives the connection, and what has come through it already.
    pub fn tunnel(&self, destination: &Destination, link: &Link) -> Result<(Arc<TcpStream>, Vec<u8>), Setback> {
        let opened = match self {
            Self::Direct(addresses) => dial::first(&on_host, addresses).and_then(|it| Ok((link.hold(it)?, Vec::new()))),
            Self::Through(upstream) => upstream.tunnel(destination, link),
            Self::Nowhere => Err(io::Error::other("this is only a test")),
        };
        opened.map_err(|error| unreachable(destination, error))
    }

    /// The connection to write a plain request to.
    pub fn plain(&self, destination: &Destination, link: &Link) -> Result<Arc<TcpStream>, Setback> {
        match self {
            Self::Through(upstream) if upstream.fields().is_some() => {
                upstream.connect(link).map_err(|error| unreachable(destination, error))
            }
            _ => self.tunnel(destination, link).map(|(server, _)| server),
        }
    }

    /// The fields for an upstream HTTP proxy, if a plain request goes to one.
    pub fn upstream_fields(&self) -> Option<String> {
        if let Self::Through(upstream) = self { upstream.fields() } else { None }
    }
}
