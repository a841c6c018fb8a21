//! Gives a running sandbox one more tree.
//!
//! The profile is compiled again with the statement, so that its globs, hard links and second mounts are searched for in
//! that tree too. Only the part of the new plan that lies in the tree is carried out.

use std::os::fd::{AsFd as _, OwnedFd};
use std::sync::Arc;

use rustix::io::Errno;
use sbxc_compiler::backend::linux::LinuxPlan;
use sbxc_compiler::backend::mounts::{Input, Step};
use sbxc_compiler::backend::{Artifact, LaunchFacts, Options, Target};
use sbxc_compiler::diagnostic::Report;
use sbxc_compiler::eval::{Evaluator, Reading};
use sbxc_compiler::host::FileKind;
use sbxc_compiler::ir::{Access, Grant, GrantOrigin, PathRule, Policy};
use sbxc_compiler::load::Entry;
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::text::quoted;
use sbxc_compiler::verify::Verified;

use super::error::GrantError;
use crate::broker::Layers;
use crate::control::GrantOutcome;
use crate::event::CitedRule;
use crate::host::Machine;
use crate::launch::child::control::{self, ControlMessage};
use crate::launch::child::graft::Graft;
use crate::request::CompileRequest;
use crate::sys;

/// A sandbox that has mounts.
pub(crate) struct Mounted {
    pub namespace: OwnedFd,
    /// What is mounted in it now.
    pub steps: Vec<Step>,
    /// The contents of each copy, by where it appears.
    pub copies: Vec<(AbsPath, OwnedFd)>,
    pub facts: LaunchFacts,
    /// `None` without the broker.
    pub layers: Option<Arc<Layers>>,
}

pub(super) struct PathGranter {
    sandbox: Mounted,
    /// With every statement that has been granted.
    request: CompileRequest,
    /// As at launch.
    policy: Verified,
    /// As compiled for the last statement that mounted a tree.
    latest: Option<Verified>,
    granted: Vec<(AbsPath, Access)>,
}

impl PathGranter {
    pub fn new(sandbox: Mounted, request: &CompileRequest, policy: &Verified) -> Self {
        let mut entry =
            Entry::Reloaded { base: request.entry.clone().into(), files: policy.sources.clone().unwrap_or_default() };
        // A grant that covers a `scratch default` would replace it, and the command would lose its files there.
        for scratch in policy.grants.iter().filter(|grant| matches!(grant.origin, GrantOrigin::Default)) {
            entry = entry.with(format!("scratch {}", quoted(scratch.route.path.bytes())).as_bytes());
        }
        // The launch checked each `ask` against the ceilings, and a grant lies within an `ask`.
        let mut request = CompileRequest { entry, ceilings: Vec::new(), ..request.clone() };
        request.inputs.assume_no_hard_links = false;
        Self { sandbox, request, policy: policy.clone(), latest: None, granted: Vec::new() }
    }

    pub fn grant(&mut self, statement: &str, machine: &Machine) -> Result<GrantOutcome, GrantError> {
        let request =
            CompileRequest { entry: self.request.entry.clone().with(statement.as_bytes()), ..self.request.clone() };
        let mut report = Report::for_launch();
        let Some(policy) = request.compile(machine, machine, &mut report) else { return Err(report.into()) };
        // The statement is the last line of the first file.
        let is_new = |grant: &&Grant| {
            !grant.place.is_built_in()
                && grant.place.file() == 0
                && grant.place.line() == grant.place.source.text.lines().count()
        };
        let mut grants: Vec<_> = policy.grants.iter().filter(is_new).collect();
        if grants.is_empty() {
            return Err(GrantError::not_asked(statement.into(), &self.policy));
        }
        grants
            .iter()
            .filter(|grant| self.is_granted(grant))
            .try_for_each(|grant| self.check_opens_no_hole(&policy, grant))?;
        grants.retain(|grant| !self.is_granted(grant));
        grants.iter().try_for_each(|grant| self.check_is_asked(&policy, grant))?;
        let options = Options { target: Target::Native, standalone: false, launch: self.sandbox.facts.clone() };
        let Some(Artifact::Native(plan)) = request.lower(&policy, machine, &options, &mut report).map(|it| it.artifact)
        else {
            return Err(report.into());
        };
        grants.iter().try_for_each(|grant| self.check_is_possible(&policy, &plan, grant))?;
        let was_allowed = grants.iter().all(|grant| self.is_open_in_granted_tree(grant));
        for grant in grants {
            let path = &grant.route.path;
            self.mount(&policy, &plan, grant)
                .map_err(|errno| GrantError::Failed { path: policy.show(path), cause: errno.into() })?;
            if let Some((layers, broker)) = self.sandbox.layers.as_ref().zip(plan.broker.clone()) {
                layers.add(path.clone(), policy.clone(), broker);
            }
            self.granted.push((path.clone(), grant.kind.access()));
            self.request = request.clone();
            self.latest = Some(policy.clone());
        }
        Ok(if was_allowed { GrantOutcome::AlreadyAllowed } else { GrantOutcome::Granted })
    }

    /// Whether an earlier grant of a tree above gives this access. It only chooses the wording of the reply.
    fn is_open_in_granted_tree(&self, Grant { route, kind, .. }: &Grant) -> bool {
        let is_open = |policy: &Verified| {
            Evaluator::new(policy, Reading::Effective).view(&route.path).on_host_tree() >= kind.access()
        };
        self.granted.iter().any(|(tree, access)| route.path.is_within(tree) && *access >= kind.access())
            && self.latest.as_ref().is_some_and(is_open)
    }

    /// Whether there is nothing to mount: the profile gives this access, or this very tree has been granted.
    fn is_granted(&self, Grant { route, kind, .. }: &Grant) -> bool {
        let (launch, widest) = (&*self.policy, self.policy.granting_asks());
        let has = |policy: &Policy| {
            Evaluator::new(policy, Reading::Effective).view(&route.path).on_host_tree() >= kind.access()
        };
        has(launch)
            || (has(&widest)
                && self.granted.iter().any(|(tree, access)| *tree == route.path && *access >= kind.access()))
    }

    /// A tree that the command has is not mounted again, so an `except` in it would stay shut.
    fn check_opens_no_hole(&self, policy: &Policy, grant: &Grant) -> Result<(), GrantError> {
        let latest = self.latest.as_ref().unwrap_or(&self.policy);
        let [before, after] = [&**latest, policy].map(|policy| Evaluator::new(policy, Reading::Effective));
        let mut holes = self.policy.grants.iter().flat_map(|other| &other.holes).map(|hole| &hole.path);
        let opened = holes.find(|hole| {
            hole.is_beneath(&grant.route.path) && after.view(hole).on_host() > before.view(hole).on_host()
        });
        opened.map_or(Ok(()), |hole| {
            Err(GrantError::Excepted(format!("{} {}", grant.kind.keyword(), policy.quote(hole))))
        })
    }

    /// It must lie within an `ask`, exist, and be under no cap, both at launch and in the new `policy`.
    fn check_is_asked(&self, policy: &Policy, grant: &Grant) -> Result<(), GrantError> {
        let (path, access, widest) = (&grant.route.path, grant.kind.access(), self.policy.granting_asks());
        let shown = format!("{} {}", access.keyword(), policy.quote(path));
        let covers = |ask: &Grant| path.is_within(&ask.route.path) && ask.kind.access() >= access;
        if !self.policy.asks.iter().any(covers) {
            return Err(GrantError::not_asked(shown, &self.policy));
        }
        for policy in [&*widest, policy] {
            let verdict = Evaluator::new(policy, Reading::Effective).verdict(path);
            if !grant.present {
                return Err(GrantError::Absent(policy.show(path)));
            } else if verdict.view.on_host_tree() < access {
                let rule = verdict.cap_below(access).or(verdict.cap).map(PathRule::Cap).or(verdict.rule());
                let cap = rule.map(|rule| CitedRule::new(policy, rule).to_string());
                return Err(GrantError::Capped {
                    grant: shown,
                    cap: cap.unwrap_or_else(|| "the sandbox's own directory".into()),
                });
            }
        }
        Ok(())
    }

    /// Refuses a tree that mounting into a running sandbox would not enforce as a launch does.
    fn check_is_possible(&self, policy: &Policy, plan: &LinuxPlan, grant: &Grant) -> Result<(), GrantError> {
        let (tree, widest) = (&grant.route.path, self.policy.granting_asks());
        let [before, after] = [&*widest, policy].map(|policy| Evaluator::new(policy, Reading::Written));
        let routes = [&*widest, policy].into_iter().flat_map(|policy| {
            let grants = policy.grants.iter().flat_map(|grant| grant.holes.iter().chain([&grant.route]));
            grants.chain(policy.caps.iter().map(|cap| &cap.route)).map(|route| &route.path)
        });
        let is_wider =
            |path: &AbsPath| path.is_within(tree) && after.view(path).on_host() > before.view(path).on_host();
        let takes_away = |path: &AbsPath| path.is_within(tree) && after.view(path).on_host() < Access::Read;
        let has_caps = || {
            routes.clone().any(takes_away)
                || policy.caps.iter().any(|cap| cap.search.is_some() && cap.route.path.overlaps(tree))
        };
        let is_unmade =
            |path: &AbsPath| path.overlaps(tree) && policy.nodes.get(path).is_none_or(|node| node.identity.is_none());
        let cause = if ["/dev", "/proc"].iter().any(|own| tree.overlaps(&AbsPath::new(own))) {
            "the sandbox has its own `/dev` and `/proc`"
        } else if routes.clone().any(is_wider) {
            "the host has changed since the launch, and the profile would now give more in it"
        } else if plan.mounts.preparation.iter().any(|step| is_unmade(&step.path)) {
            "a rule in it needs a directory that the host lacks"
        } else if plan.broker.is_some() != self.sandbox.layers.is_some() {
            "it needs the broker, which this run does not have"
        } else if self.sandbox.layers.is_none() && (grant.kind.access() == Access::Write || has_caps()) {
            "without the broker only a tree with no cap in it can be granted, and only for reading"
        } else {
            return Ok(());
        };
        Err(GrantError::Impossible { path: policy.show(tree), cause })
    }

    fn mount(&mut self, policy: &Policy, plan: &LinuxPlan, grant: &Grant) -> Result<(), Errno> {
        let tree = &grant.route.path;
        let steps: Vec<_> = plan.mounts.steps.iter().filter(|step| step.path.overlaps(tree)).collect();
        // An exposure stays the copy that was taken at launch.
        let copy = |input: &Input| {
            self.sandbox.copies.iter().find(|(path, _)| *path == input.path).map(|(_, it)| it.try_clone())
        };
        let inputs = plan.mounts.inputs.iter().map(|input| copy(input).transpose()).collect::<Result<Vec<_>, _>>();
        let inputs = inputs.map_err(|_| Errno::MFILE)?;
        let (ours, theirs) = control::pair()?;
        let is_directory = policy.kind(tree) == Some(FileKind::Directory);
        let Mounted { namespace, steps: mounted, .. } = &mut self.sandbox;
        let mut child =
            Graft::new(&grant.route, is_directory, &steps, &inputs, mounted, [namespace.as_fd(), theirs.as_fd()]);
        child.limits_scratch = plan.limits.scratch.is_some();
        let process = sys::fork(0, &child)?;
        drop(child);
        drop(theirs);
        let report = control::receive(ours.as_fd());
        sys::reap(process)?;
        match report? {
            Some((ControlMessage::Ready, _)) => {}
            Some((ControlMessage::Failed(error), _)) => return Err(error.errno),
            _ => return Err(Errno::SRCH),
        }
        mounted.retain(|step| !step.path.is_within(tree));
        mounted.extend(steps.into_iter().filter(|step| step.path.is_within(tree)).cloned());
        Ok(())
    }
}
