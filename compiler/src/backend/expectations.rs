//! The `expect` lines that hold in the policy, but not under one target.

use super::Lowered;
use super::reach::Reach;
use crate::diagnostic::{Code, Diagnostic, Report};
use crate::eval::Backing;
use crate::ir::{Access, Expectation, Policy, Subject};
use crate::network::{Destination, HostSet, Hostname, Pattern};
use crate::path::AbsPath;

const USE_MOUNTS: &str = "use `sbxc run` with the `native` or `bwrap` target";

/// What the command can or cannot do after all, and the help.
type Gap = (String, &'static str);

pub fn check(policy: &Policy, lowered: &Lowered, report: &mut Report) {
    if policy.expectations.is_empty() {
        return;
    }
    let reach = Reach::new(policy, lowered);
    let warn = |Expectation { can, subject, place }: &Expectation| {
        let (what, help) = match subject {
            Subject::Path { access, path } if *can => lost_access(&reach, *access, path),
            Subject::Path { access, path } => extra_access(&reach, *access, path),
            Subject::Socket { path } => {
                let is_lost = *can && reach.effective.verdict(path).socket.is_some() && !reach.connects_to_socket(path);
                is_lost.then(|| (format!("cannot connect to `{}`", policy.show(path)), USE_MOUNTS))
            }
            Subject::Connect(pattern) | Subject::Request(pattern, _) => connection(&reach, *can, pattern),
            Subject::Variable { .. } => None,
        }?;
        let message =
            format!("an expectation does not hold on the {} target: the command {what}", lowered.target.name());
        Some(Diagnostic::new(Code::ExpectationNotHeld, message).at(place, "expected here").help(help))
    };
    report.extend(policy.expectations.iter().filter_map(warn));
}

/// A `scratch` that a target lacks has a warning of its own.
fn lost_access(reach: &Reach<'_>, access: Access, path: &AbsPath) -> Option<Gap> {
    let (policy, wanted) = (reach.effective.policy(), reach.effective.view(path));
    (wanted.backing == Backing::Host && wanted.access >= access && reach.view(path, policy.kind(path)).access < access)
        .then(|| (format!("cannot {} `{}`", access.keyword(), policy.show(path)), USE_MOUNTS))
}

fn extra_access(reach: &Reach<'_>, access: Access, path: &AbsPath) -> Option<Gap> {
    let policy = reach.effective.policy();
    let (kind, shown) = (policy.kind(path), || policy.show(path));
    // An absent file has nothing to read, and a run reports one that appears.
    ((kind.is_some() || access == Access::Write) && reach.view(path, kind).on_host() >= access).then(|| match kind {
        None => (
            format!("can create `{}`", shown()),
            "an `except`, a glob and an `existing` cap cover only what is there at launch; create it first, or cap it by name without `existing`",
        ),
        Some(_) => (format!("can {} `{}`", access.keyword(), shown()), "`sbxc explain` shows the rule that is not enforced"),
    })
}

fn connection(reach: &Reach<'_>, can: bool, pattern: &Pattern) -> Option<Gap> {
    let witness = pattern.witness();
    if can {
        let is_granted = reach.effective.policy().network.verdict(&witness).passes().is_some();
        return (is_granted && !reach.connects(&witness))
            .then(|| (format!("cannot connect to `{pattern}`"), USE_MOUNTS));
    }
    if reach.shares_loopback() && pattern.hosts == HostSet::One(Hostname::Local) {
        return Some((format!("can connect to `{pattern}`"), "remove `allow loopback`"));
    }
    let port = reach.open_ports().find(|port| pattern.port.is_none_or(|wanted| wanted == *port))?;
    Some((format!("can connect to `{}`", Destination { port, ..witness }), USE_MOUNTS))
}
