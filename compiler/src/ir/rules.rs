//! Every rule of a policy, whatever it is about, under one kind of id.
//!
//! The verifier and each target go through [`Policy::rules`] with an exhaustive match. So a new
//! kind of rule does not compile until it is verified and graded.

use super::{
    Assignment, Cap, CapId, DropRule, Environment, Grant, GrantId, HostRule, Journal, KeepRule, Limit, LimitKind,
    Listen, Network, PathRule, Policy, Process, RequestRule, Secret, SecretSource, Service,
};
use crate::source::Place;
use crate::text::{quoted, visible};

/// Names one rule of a policy. A number is a position in the policy's list of that kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RuleId {
    Path(PathRule),
    AskPath(usize),
    Journal(usize),
    EnvKeep(usize),
    EnvDrop(usize),
    EnvSet(usize),
    EnvDefault(usize),
    ConnectAny,
    Connect(usize),
    DenyConnect(usize),
    Request(usize),
    DenyRequest(usize),
    Secret(usize),
    AskConnect(usize),
    Listen(usize),
    Loopback,
    Service(usize),
    Nesting,
    Debugging,
    Keychain,
    Limit(LimitKind),
    OtherSockets,
}

#[derive(Clone, Copy, Debug)]
pub enum Rule<'a> {
    Grant(GrantId, &'a Grant),
    Cap(CapId, &'a Cap),
    AskPath(&'a Grant),
    Journal(&'a Journal),
    EnvKeep(&'a KeepRule),
    EnvDrop(&'a DropRule),
    EnvSet(&'a str, &'a Assignment),
    EnvDefault(&'a str, &'a Assignment),
    ConnectAny(&'a Place),
    Connect(&'a HostRule),
    DenyConnect(&'a HostRule),
    Request(&'a RequestRule),
    DenyRequest(&'a RequestRule),
    Secret(&'a Secret),
    AskConnect(&'a HostRule),
    Listen(&'a Listen),
    /// Servers that the command starts and connects to. Linux's mount targets give them unasked.
    Loopback(Option<&'a Place>),
    Service(&'a Service),
    Nesting(&'a Place),
    Debugging(&'a Place),
    Keychain(&'a Place),
    Limit(LimitKind, &'a Limit),
    /// The host's Unix sockets are closed unless a `socket` names them. No profile writes this
    /// rule, but a target can fail to hold it.
    OtherSockets,
}

impl From<PathRule> for RuleId {
    fn from(rule: PathRule) -> Self {
        Self::Path(rule)
    }
}

impl<'a> Rule<'a> {
    /// Where it is written.
    pub fn place(self) -> &'a Place {
        match self {
            Self::Grant(_, Grant { place, .. })
            | Self::Cap(_, Cap { place, .. })
            | Self::AskPath(Grant { place, .. })
            | Self::Journal(Journal { place, .. })
            | Self::AskConnect(HostRule { place, .. })
            | Self::EnvKeep(KeepRule { place, .. })
            | Self::EnvDrop(DropRule { place, .. })
            | Self::EnvSet(_, Assignment { place, .. })
            | Self::EnvDefault(_, Assignment { place, .. })
            | Self::ConnectAny(place)
            | Self::Connect(HostRule { place, .. })
            | Self::DenyConnect(HostRule { place, .. })
            | Self::Request(RequestRule { host: HostRule { place, .. }, .. })
            | Self::DenyRequest(RequestRule { host: HostRule { place, .. }, .. })
            | Self::Secret(Secret { place, .. })
            | Self::Listen(Listen { place, .. })
            | Self::Loopback(Some(place))
            | Self::Service(Service { place, .. })
            | Self::Nesting(place)
            | Self::Debugging(place)
            | Self::Keychain(place)
            | Self::Limit(_, Limit { place, .. }) => place,
            Self::Loopback(None) | Self::OtherSockets => Place::built_in(),
        }
    }

    /// The rule in the words of the language.
    pub fn describe(self, policy: &Policy) -> String {
        let lead = |is_override| if is_override { "override " } else { "" };
        match self {
            Self::Grant(_, grant) => {
                format!("{}{} {}", lead(grant.is_override()), grant.kind.keyword(), policy.quote(&grant.route.path))
            }
            Self::Cap(_, Cap { kind, route, search: None, .. }) => {
                format!("{} {}", kind.keyword(), policy.quote(&route.path))
            }
            Self::Cap(_, Cap { kind, route, search: Some(search), .. }) => {
                let base = policy.show(&route.path);
                format!("{} glob \"{}{}\"", kind.keyword(), base.trim_end_matches('/'), search.pattern.tail())
            }
            Self::AskPath(ask) => format!("ask {} {}", ask.kind.keyword(), policy.quote(&ask.route.path)),
            Self::Journal(journal) => format!("journal {}", policy.quote(&journal.path)),
            Self::AskConnect(rule) => format!("ask connect \"{}\"", rule.pattern),
            Self::EnvKeep(keep) => {
                format!("{}env keep {}", lead(keep.because.is_some()), quoted(keep.name.0.as_bytes()))
            }
            Self::EnvDrop(drop) => format!("env drop {}", quoted(drop.name.0.as_bytes())),
            Self::EnvSet(name, _) => format!("env set {name}"),
            Self::EnvDefault(name, _) => format!("env default {name}"),
            Self::ConnectAny(_) => "connect any".into(),
            Self::Connect(rule) => format!("connect \"{}\"", rule.pattern),
            Self::DenyConnect(rule) => format!("deny connect \"{}\"", rule.pattern),
            Self::Request(rule) => format!("request {}", rule.set.describe(&rule.host.pattern)),
            Self::DenyRequest(rule) => format!("deny request {}", rule.set.describe(&rule.host.pattern)),
            Self::Secret(secret) => {
                let hosts: Vec<_> = secret.hosts.iter().map(|host| format!("\"{}\"", host.pattern)).collect();
                let only = if secret.only { " only" } else { "" };
                format!("secret {} for {}{only}", secret.title(policy), hosts.join(", "))
            }
            Self::Listen(rule) => format!("listen {}", rule.port),
            Self::Loopback(_) => "allow loopback".into(),
            Self::Service(service) => format!("allow {} \"{}\"", service.kind.keywords(), service.name),
            Self::Nesting(_) | Self::Debugging(_) | Self::Keychain(_) | Self::Limit(..) => visible(self.place().text()),
            Self::OtherSockets => "deny socket *".into(),
        }
    }
}

impl Secret {
    /// Its name and its source, in the words of the language.
    pub fn title(&self, policy: &Policy) -> String {
        let SecretSource::File { route, after } = &self.source else { return self.name.clone() };
        let after = after.as_ref().map(|text| format!(" after {}", quoted(text.as_bytes()))).unwrap_or_default();
        format!("{} from file {}{after}", self.name, policy.quote(&route.path))
    }
}

impl Policy {
    /// Every rule, in the order of the ids.
    pub fn rules(&self) -> impl Iterator<Item = (RuleId, Rule<'_>)> {
        // No `..` here: a new field must be listed, or be named as no rule.
        let Self {
            grants,
            caps,
            asks,
            journals,
            environment: Environment { keep, drop, set, default, given: _, secrets: _, bound: _ },
            network: Network { any, connect, asks: asked_hosts, deny, requests, deny_requests, secrets, listen },
            process: Process { nesting, debugging, keychain, loopback, services, limits },
            os: _,
            home: _,
            project: _,
            workdir: _,
            files: _,
            configuration: _,
            state: _,
            sources: _,
            repositories: _,
            expectations: _,
            notes: _,
            hidden_includes: _,
            nodes: _,
            indexes: _,
        } = self;
        let grants = grants.iter().enumerate().map(|(id, grant)| (PathRule::Grant(id).into(), Rule::Grant(id, grant)));
        let caps = caps.iter().enumerate().map(|(id, cap)| (PathRule::Cap(id).into(), Rule::Cap(id, cap)));
        (grants.chain(caps))
            .chain((0..).map(RuleId::AskPath).zip(asks.iter().map(Rule::AskPath)))
            .chain((0..).map(RuleId::Journal).zip(journals.iter().map(Rule::Journal)))
            .chain((0..).map(RuleId::EnvKeep).zip(keep.iter().map(Rule::EnvKeep)))
            .chain((0..).map(RuleId::EnvDrop).zip(drop.iter().map(Rule::EnvDrop)))
            .chain((0..).map(RuleId::EnvSet).zip(set.iter().map(|(name, value)| Rule::EnvSet(name, value))))
            .chain((0..).map(RuleId::EnvDefault).zip(default.iter().map(|(name, value)| Rule::EnvDefault(name, value))))
            .chain(any.iter().map(|place| (RuleId::ConnectAny, Rule::ConnectAny(place))))
            .chain((0..).map(RuleId::Connect).zip(connect.iter().map(Rule::Connect)))
            .chain((0..).map(RuleId::DenyConnect).zip(deny.iter().map(Rule::DenyConnect)))
            .chain((0..).map(RuleId::Request).zip(requests.iter().map(Rule::Request)))
            .chain((0..).map(RuleId::DenyRequest).zip(deny_requests.iter().map(Rule::DenyRequest)))
            .chain((0..).map(RuleId::Secret).zip(secrets.iter().map(Rule::Secret)))
            .chain((0..).map(RuleId::AskConnect).zip(asked_hosts.iter().map(Rule::AskConnect)))
            .chain((0..).map(RuleId::Listen).zip(listen.iter().map(Rule::Listen)))
            .chain([(RuleId::Loopback, Rule::Loopback(loopback.as_ref()))])
            .chain((0..).map(RuleId::Service).zip(services.iter().map(Rule::Service)))
            .chain(nesting.iter().map(|place| (RuleId::Nesting, Rule::Nesting(place))))
            .chain(debugging.iter().map(|place| (RuleId::Debugging, Rule::Debugging(place))))
            .chain(keychain.iter().map(|place| (RuleId::Keychain, Rule::Keychain(place))))
            .chain(limits.iter().map(|(kind, limit)| (RuleId::Limit(*kind), Rule::Limit(*kind, limit))))
            .chain([(RuleId::OtherSockets, Rule::OtherSockets)])
    }

    pub(super) fn path_rule(&self, rule: PathRule) -> Option<Rule<'_>> {
        match rule {
            PathRule::Grant(id) => self.grants.get(id).map(|grant| Rule::Grant(id, grant)),
            PathRule::Cap(id) => self.caps.get(id).map(|cap| Rule::Cap(id, cap)),
        }
    }

    pub fn place(&self, rule: PathRule) -> Option<&Place> {
        self.path_rule(rule).map(Rule::place)
    }

    /// A rule on paths in the words of the language.
    pub fn describe(&self, rule: PathRule) -> String {
        self.path_rule(rule).map(|rule| rule.describe(self)).unwrap_or_default()
    }
}
