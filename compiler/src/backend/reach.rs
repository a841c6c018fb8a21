//! What the command can do under one target, where that is not what the policy says.
//!
//! It speaks of a host that stays as it is. What a program outside can change is a matter for the grades.

use super::broker::Judge;
use super::grade::Grade;
use super::landlock::Allowed;
use super::landlock::rights::CONNECT_TCP;
use super::{Artifact, Lowered};
use crate::eval::{Backing, Evaluator, Reading, View};
use crate::host::FileKind;
use crate::ir::{Access, HostRule, PathRule, Policy, RuleId};
use crate::network::{Destination, Hostname, HttpRequest};
use crate::path::AbsPath;

pub struct Reach<'a> {
    pub effective: Evaluator<'a>,
    launch: Evaluator<'a>,
    lowered: &'a Lowered,
    broker: Option<Judge<'a>>,
    /// The rules of the `landlock` target.
    allowed: Allowed,
}

impl<'a> Reach<'a> {
    pub fn new(policy: &'a Policy, lowered: &'a Lowered) -> Self {
        let allowed =
            Allowed::of(if let Artifact::Landlock(plan) = &lowered.artifact { &plan.landlock.paths } else { &[] });
        let [effective, launch] = [Reading::Effective, Reading::Launch].map(|reading| Evaluator::new(policy, reading));
        let broker = lowered.artifact.broker().map(|plan| Judge::new(policy, plan));
        Self { effective, launch, lowered, broker, allowed }
    }

    fn is_graded(&self, rule: Option<impl Into<RuleId>>, grade: Grade) -> bool {
        rule.is_some_and(|rule| self.lowered.grades.of(rule) == grade)
    }

    /// What the command finds at a canonical path, or can create there. `kind` is what the host has there.
    pub fn view(&self, path: &AbsPath, kind: Option<FileKind>) -> View {
        let verdict = self.effective.verdict(path);
        match (&self.lowered.artifact, verdict.view.backing) {
            (Artifact::Native(_) | Artifact::Bwrap(..), _) => {
                let mounted = self.launch.verdict(path);
                let is_unplaced = self.is_graded(mounted.grant.map(PathRule::Grant), Grade::Narrower);
                if let (Backing::Host, Some(judge)) = (mounted.view.backing, &self.broker) {
                    return judge.view(path, Access::Write);
                }
                match mounted.view {
                    View { backing: Backing::Scratch, .. } if is_unplaced => View::HIDDEN,
                    // Nothing is there, and the command cannot put anything there.
                    View::READ if kind.is_none() => verdict.view,
                    View::READ if kind == Some(FileKind::Fifo) && self.is_graded(verdict.rule(), Grade::Unenforced) => {
                        View::WRITE
                    }
                    view => view,
                }
            }
            (Artifact::Landlock(_), Backing::System) if path.bytes().starts_with(b"/dev/") => verdict.view,
            (Artifact::Landlock(_), backing) => {
                if let Some(judge) = &self.broker {
                    let copied = self.effective.view_with_copies(path).0;
                    return if copied == View::COPY { copied } else { judge.view(path, Access::Write) };
                }
                let access = self.allowed.at(path);
                let is_as_written = matches!(backing, Backing::Copy | Backing::Device) && access <= verdict.view.access;
                if is_as_written { verdict.view } else { View::new(Backing::Host, access) }
            }
            (Artifact::Seatbelt(_), Backing::Scratch) => View::HIDDEN,
            (Artifact::Seatbelt(_), _) => verdict.view,
        }
    }

    pub fn connects_to_socket(&self, path: &AbsPath) -> bool {
        let grant = self.effective.verdict(path).socket.map(PathRule::Grant);
        grant.is_some() && !self.is_graded(grant, Grade::Narrower)
    }

    /// The ports on which any host can be reached: Landlock knows no addresses.
    pub fn open_ports(&self) -> impl Iterator<Item = u16> {
        let ports = if let Artifact::Landlock(plan) = &self.lowered.artifact { &plan.landlock.ports[..] } else { &[] };
        ports.iter().filter(|(_, rights)| rights & CONNECT_TCP != 0).map(|(port, _)| *port)
    }

    /// Whether every port of the host's loopback is open, though the policy means only the command's own.
    pub fn shares_loopback(&self) -> bool {
        self.lowered.grades.of(RuleId::Loopback) == Grade::Unenforced
    }

    pub fn connects(&self, destination: &Destination) -> bool {
        let policy = self.effective.policy();
        let is_served = |(id, host): (RuleId, &HostRule)| {
            host.pattern.covers(destination) && self.lowered.grades.of(id) != Grade::Narrower
        };
        self.bypasses_proxy(destination)
            || (policy.network.verdict(destination).passes().is_some()
                && (policy.network.any.is_some() || policy.network.granting_rules().any(is_served)))
    }

    pub fn sends(&self, request: &HttpRequest) -> bool {
        let is_allowed = self.effective.policy().network.request_verdict(request).passes().is_some();
        self.bypasses_proxy(&request.destination) || (is_allowed && self.connects(&request.destination))
    }

    fn bypasses_proxy(&self, destination: &Destination) -> bool {
        self.open_ports().any(|port| port == destination.port)
            || (self.shares_loopback() && destination.host == Hostname::Local)
    }
}
