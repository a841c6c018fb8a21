//! How well Seatbelt holds each rule.

use crate::backend::grade::{Grade, Grades, SEALED, Shortfall, no_later_paths, scratch_value, unrecorded};
use crate::backend::{Options, gateway};
use crate::ir::{GrantKind, HostRule, LimitKind, Policy, RequestRule, Rule, RuleId};
use crate::network::{HostSet, Hostname};

const NO_PROXY: &str = "SBPL alone has no proxy, so no host is open";
const LINUX_ONLY: &str = "put the line in `when linux { … }`";

pub(super) fn grade(policy: &Policy, options: &Options) -> Grades {
    let network = &policy.network;
    // SBPL itself can open a port of `localhost`.
    let is_direct = |host: &HostRule| {
        host.pattern.hosts == HostSet::One(Hostname::Local) && network.interceptor(&host.pattern.witness()).is_none()
    };
    let direct: Vec<_> = network.granting_rules().filter(|(_, host)| is_direct(host)).map(|(id, _)| id).collect();
    let needs_proxy = |id: &RuleId| !matches!(id, RuleId::Listen(_)) && direct.binary_search(id).is_err();
    let unserved = if options.standalone { network.served().filter(needs_proxy).collect() } else { Vec::new() };
    let around_the_proxy = |host: &HostRule| {
        let may_be_local = !matches!(host.pattern.hosts, HostSet::Beneath(_) | HostSet::One(Hostname::Name(_)));
        (policy.process.loopback.is_some() && may_be_local).then(|| {
            let reason = "`allow loopback` opens every port on this machine's own addresses";
            Shortfall::new(Grade::Unenforced, reason, "remove one of the two")
        })
    };
    Grades::assess(policy, |id, rule| match rule {
        Rule::Grant(_, grant) => match grant.kind {
            GrantKind::Scratch => {
                let reason = "Seatbelt cannot put a private directory in place of the host's, so the path is closed";
                let remedy = "`sbxc run` gives the command a private `TMPDIR` instead";
                Some(Shortfall::new(Grade::Narrower, reason, remedy).noticeable(options.launch.scratch.is_none()))
            }
            GrantKind::Read | GrantKind::Write | GrantKind::Device | GrantKind::Socket | GrantKind::Expose(_) => SEALED,
        },
        Rule::Cap(_, cap) => cap.search.as_ref().is_some_and(|search| !search.except.is_empty()).then(|| {
            let reason = "inside a matching directory that appears during the run, the exceptions are open";
            Shortfall::new(Grade::Launch, reason, "write the glob without `except`")
        }),
        Rule::AskPath(_) => Some(no_later_paths()),
        Rule::Journal(_) => Some(unrecorded()),
        Rule::EnvKeep(_) | Rule::EnvDrop(_) => SEALED,
        Rule::EnvSet(_, value) | Rule::EnvDefault(_, value) => scratch_value(value, || policy.has_scratch()),
        Rule::Connect(_) | Rule::AskConnect(_) => gateway::grade_if_closed(id, &unserved, NO_PROXY),
        Rule::Request(rule) => {
            around_the_proxy(&rule.host).or_else(|| gateway::grade_if_closed(id, &unserved, NO_PROXY))
        }
        Rule::Listen(_) => network.any.is_none().then(|| {
            let reason = "Seatbelt cannot keep a server to the loopback, so the local network may reach it too";
            Shortfall::new(Grade::Unenforced, reason, LINUX_ONLY)
        }),
        Rule::Loopback(_) if network.any.is_some() => SEALED,
        Rule::Loopback(None) => {
            let reason = "macOS has no private loopback, so a server that the command starts is refused";
            Some(Shortfall::new(Grade::Narrower, reason, "add `allow loopback`").noticeable(false))
        }
        // The statement has no other use, so whoever wrote it has chosen this.
        Rule::Loopback(Some(_)) => {
            let reason = "macOS has no private loopback, so the command reaches every port of this machine, and the local network may reach its servers";
            let remedy = "remove it if the command starts no server";
            Some(Shortfall { tolerated: true, ..Shortfall::new(Grade::Unenforced, reason, remedy) })
        }
        Rule::DenyConnect(host) | Rule::DenyRequest(RequestRule { host, .. }) => around_the_proxy(host),
        Rule::Secret(_) if options.standalone => Some(gateway::secret_without_proxy()),
        // The command could take a port of `localhost` itself, and be sent the value.
        Rule::Secret(secret) => {
            let is_at_risk = |host: &&HostRule| secret.only || host.pattern.hosts == HostSet::One(Hostname::Local);
            secret.hosts.iter().filter(is_at_risk).find_map(around_the_proxy)
        }
        Rule::ConnectAny(_) | Rule::Service(_) | Rule::Keychain(_) | Rule::OtherSockets => SEALED,
        Rule::Nesting(_) | Rule::Debugging(_) => {
            Some(Shortfall::new(Grade::Narrower, "sbxc does not offer this under Seatbelt", LINUX_ONLY))
        }
        Rule::Limit(LimitKind::Time | LimitKind::Files, _) if options.standalone => {
            Some(Shortfall::new(Grade::Unenforced, "only sbxc's own launcher sets limits", "use `sbxc run`"))
        }
        Rule::Limit(LimitKind::Files, _) => SEALED,
        Rule::Limit(LimitKind::Time, _) => {
            let reason = "a process that leaves the command's process group is not ended with it";
            Some(Shortfall { tolerated: true, ..Shortfall::new(Grade::Unenforced, reason, LINUX_ONLY) })
        }
        Rule::Limit(LimitKind::Memory | LimitKind::Cpu | LimitKind::Scratch, _) => {
            Some(Shortfall::new(Grade::Unenforced, "macOS has no such limit for a group of processes", LINUX_ONLY))
        }
        Rule::Limit(LimitKind::Processes, _) => {
            Some(Shortfall::new(Grade::Unenforced, "macOS counts only all of a user's processes together", LINUX_ONLY))
        }
    })
}
