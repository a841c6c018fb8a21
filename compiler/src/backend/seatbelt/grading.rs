//! How well Seatbelt holds each rule.

use crate::backend::grade::{Grade, Grades, SEALED, Shortfall};
use crate::backend::{Options, gateway};
use crate::ir::{GrantKind, LimitKind, Policy, Rule, RuleId};
use crate::network::{HostSet, Hostname};

const LINUX_ONLY: &str = "put the line in `when linux { … }`";

pub(super) fn grade(policy: &Policy, options: &Options) -> Grades {
    let network = &policy.network;
    // SBPL itself can open a port of `localhost`.
    let needs_proxy = |id: &RuleId| {
        let RuleId::Connect(index) = id else { return false };
        network.connect.get(*index).is_some_and(|rule| rule.pattern.hosts != HostSet::One(Hostname::Local))
    };
    let unserved = if options.standalone { network.served().filter(needs_proxy).collect() } else { Vec::new() };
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
        Rule::EnvKeep(_) | Rule::EnvDrop(_) | Rule::EnvSet(..) | Rule::EnvDefault(..) => SEALED,
        Rule::Connect(_) => gateway::grade_if_closed(id, &unserved, "SBPL alone has no proxy, so no host is open"),
        Rule::Listen(_) => network.any.is_none().then(|| {
            let reason = "Seatbelt cannot keep a server to the loopback, so the local network may reach it too";
            Shortfall::new(Grade::Unenforced, reason, LINUX_ONLY)
        }),
        Rule::ConnectAny(_) | Rule::DenyConnect(_) | Rule::Mach(_) | Rule::Keychain(_) | Rule::OtherSockets => SEALED,
        Rule::Nesting(_) | Rule::Debugging(_) => {
            Some(Shortfall::new(Grade::Narrower, "sbxc does not offer this under Seatbelt", LINUX_ONLY))
        }
        Rule::Limit(LimitKind::Time | LimitKind::Files | LimitKind::Processes, _) => {
            Some(Shortfall::new(Grade::Unenforced, "Seatbelt has no limits", LINUX_ONLY))
        }
    })
}
