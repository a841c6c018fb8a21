//! The invariants. Each is checked from the IR alone, and by no code that the resolver uses to keep it.

#![deny(clippy::wildcard_enum_match_arm)]

mod expectations;
mod network;
mod requests;
mod secrets;
mod widening;

use crate::diagnostic::{Code, Diagnostic, Report};
use crate::eval::{Evaluator, Reading, SharedIndexes};
use crate::host::FileKind;
use crate::ir::{
    Absence, Access, Cap, CapId, CapKind, CapOrigin, Exposure, Grant, GrantId, GrantKind, GrantOrigin, KeepRule,
    OnFailure, Policy, Route, Rule, Trust, Vouch, is_always_present,
};
use crate::source::Place;

/// A policy that passed every check. Only [`verify`] constructs one, and only it can be lowered.
#[derive(Clone, Debug)]
pub struct Verified(std::sync::Arc<Policy>);

impl std::ops::Deref for Verified {
    type Target = Policy;

    fn deref(&self) -> &Policy {
        &self.0
    }
}

pub fn verify(policy: Policy, report: &mut Report) -> Option<Verified> {
    let policy = Policy { indexes: SharedIndexes::on(), ..policy };
    let mut errors = Vec::new();
    let evaluator = Evaluator::new(&policy, Reading::Effective);
    for (_, rule) in policy.rules() {
        errors.extend(check_rule(&evaluator, rule).err());
    }
    errors.extend(widening::check(&evaluator));
    if !policy.asks.is_empty() {
        errors.extend(widening::check(&Evaluator::new(&policy.granting_asks(), Reading::Effective)));
    }
    errors.extend(network::check(&policy));
    errors.extend(secrets::check(&policy));
    errors.extend(expectations::check(&policy));
    let sound = !errors.iter().any(Diagnostic::is_error);
    report.extend(errors);
    sound.then(|| Verified(policy.into()))
}

/// No profile can break these invariants, so a failure is the resolver's.
fn ensure(holds: bool, code: Code, message: &str, place: &Place) -> Result<(), Diagnostic> {
    if holds {
        return Ok(());
    }
    let error = Diagnostic::new(code, format!("internal error: {message}")).at(place, "for this rule");
    Err(error.help("this is a bug in sbxc, unless the path changed during the compile; nothing was run"))
}

fn check_rule(evaluator: &Evaluator<'_>, rule: Rule<'_>) -> Result<(), Diagnostic> {
    let policy = evaluator.policy();
    let trusted = |trust| {
        ensure(trust == Trust::Trusted, Code::UntrustedWidens, "a grant comes from an untrusted value", rule.place())
    };
    match rule {
        Rule::Grant(id, grant) => trusted(grant.trust).and_then(|()| check_grant(evaluator, id, grant)),
        // A glob's exception gives back what the cap took.
        Rule::Cap(id, cap) => {
            cap.search.as_ref().map_or(Ok(()), |search| trusted(search.except_trust))?;
            check_cap(policy, id, cap)
        }
        Rule::EnvKeep(keep) => trusted(keep.trust).and_then(|()| check_keep(policy, keep)),
        Rule::EnvSet(_, assignment) | Rule::EnvDefault(_, assignment) => trusted(assignment.trust),
        Rule::AskPath(ask) => {
            ensure(ask.is_live() && ask.opens.is_empty(), Code::CapLoses, "an `ask` opens a cap", &ask.place)?;
            trusted(ask.trust)
        }
        // It gives nothing.
        Rule::Journal(_) => Ok(()),
        Rule::Connect(host) | Rule::AskConnect(host) => trusted(host.trust),
        Rule::Request(rule) => trusted(rule.host.trust),
        Rule::Secret(secret) => trusted(secret.hosts.iter().map(|host| host.trust).fold(secret.trust, Trust::max)),
        Rule::Service(service) => trusted(service.trust),
        // These only take away.
        Rule::EnvDrop(_) | Rule::DenyConnect(_) | Rule::DenyRequest(_) | Rule::Limit(..) | Rule::OtherSockets => Ok(()),
        // These hold no value from outside the profile.
        Rule::ConnectAny(_)
        | Rule::Listen(_)
        | Rule::Loopback(_)
        | Rule::Nesting(_)
        | Rule::Debugging(_)
        | Rule::Keychain(_) => Ok(()),
    }
}

fn check_keep(policy: &Policy, keep: &KeepRule) -> Result<(), Diagnostic> {
    let is_used = |id: &usize| {
        let drop = policy.environment.drop.get(*id);
        keep.because.is_some() && drop.is_some_and(|drop| policy.uses(keep.place.file(), drop.place.file()))
    };
    let message = "this opens an `env drop` that it has no right to open";
    ensure(keep.opens.iter().all(is_used), Code::CapLoses, message, &keep.place)
}

/// Whether `cap` stands in a file that the override's file uses.
fn yields_to_override(policy: &Policy, cap: &Cap, grant: &Grant) -> bool {
    let is_used = policy.files.get(grant.place.file()).is_some_and(|file| file.uses.contains(&cap.place.file()));
    match cap.origin {
        CapOrigin::Own => false,
        // `git write` adds its caps as if from a file of their own.
        CapOrigin::Git => is_used || cap.place.file() == grant.place.file(),
        CapOrigin::Written
        | CapOrigin::MatchedLink { .. }
        | CapOrigin::Unsearchable { .. }
        | CapOrigin::HardLink { .. }
        | CapOrigin::SecondMount { .. } => is_used,
    }
}

fn check_cap(policy: &Policy, id: CapId, cap: &Cap) -> Result<(), Diagnostic> {
    let ensure = |holds, code, message| ensure(holds, code, message, &cap.place);
    let bare = cap.absence == Absence::Existing && cap.carve_outs.is_empty();
    ensure(cap.trust == Trust::Trusted || bare, Code::Uncoupled, "an untrusted root is created or opened")?;
    let belongs = |grant: &GrantId| matches!(policy.grants.get(*grant), Some(Grant { origin: GrantOrigin::CarveOut { of }, .. }) if *of == id);
    let is_block = (cap.kind, &cap.origin) == (CapKind::Deny, &CapOrigin::Written) && cap.search.is_none();
    ensure(
        cap.carve_outs.iter().all(|grant| is_block && belongs(grant)),
        Code::Uncoupled,
        "a cap lists a carve-out that is not its own",
    )?;
    ensure(is_canonical(policy, &cap.route), Code::Unpinned, "a symlink on the way to a cap is not recorded")?;
    ensure(
        cap.absence != Absence::Materialise || policy.kind(&cap.route.path) == Some(FileKind::Directory),
        Code::SilentDegrade,
        "a cap relies on a directory that nothing creates",
    )
}

/// Pins are derived from the recorded way, so it must be the whole way.
fn is_canonical(policy: &Policy, route: &Route) -> bool {
    let is_link = |path: &[u8]| policy.nodes.get(path).is_some_and(|node| node.kind == FileKind::Symlink);
    let recorded = |path: &[u8]| route.links.iter().any(|link| link.at.bytes() == path);
    // Only a chain of links that never ends is capped at a link.
    let endless = route.links.len() >= crate::limits::SYMLINK_HOPS;
    route.links.iter().all(|link| is_link(link.at.bytes()))
        && (endless || route.path.prefixes().all(|prefix| !is_link(prefix) || recorded(prefix)))
}

fn check_grant(evaluator: &Evaluator<'_>, id: GrantId, grant: &Grant) -> Result<(), Diagnostic> {
    let (policy, path) = (evaluator.policy(), &grant.route.path);
    let ensure = |holds, code, message| ensure(holds, code, message, &grant.place);

    let opened = grant.opens.iter().map(|id| policy.caps.get(*id));
    let may_open = match &grant.origin {
        GrantOrigin::CarveOut { of } => {
            let root = policy.caps.get(*of).filter(|root| root.carve_outs.binary_search(&id).is_ok());
            ensure(root.is_some(), Code::Uncoupled, "a carve-out is not listed by its root")?;
            let through_link = grant.exposure().is_none() && !is_canonical(policy, &path.clone().into());
            let contained = root.is_some_and(|root| path.is_beneath(&root.route.path)) && !through_link;
            ensure(contained, Code::NotContained, "a carve-out is not strictly beneath its root")?;
            grant.opens == [*of]
        }
        GrantOrigin::Override { .. } => opened
            .into_iter()
            .all(|cap| cap.is_some_and(|cap| cap.covers(path) && yields_to_override(policy, cap, grant))),
        GrantOrigin::Git { vouch } => {
            ensure(is_vouched(grant, vouch), Code::Unvouched, "a grant from a git pointer lacks its handshake")?;
            grant.opens.is_empty()
        }
        GrantOrigin::GitSetting { .. } => grant.opens.is_empty() && matches!(grant.kind, GrantKind::Read),
        GrantOrigin::Written | GrantOrigin::Default | GrantOrigin::BuiltIn => grant.opens.is_empty(),
    };
    ensure(may_open, Code::CapLoses, "a grant opens a cap that it has no right to open")?;
    if grant.present
        && let GrantKind::Expose(Exposure { from, .. }) = &grant.kind
    {
        let may_copy = from.path == *path || evaluator.verdict(&from.path).limit >= Access::Read;
        ensure(may_copy, Code::NotContained, "an exposure copies a denied file that it does not name")?;
    }
    let holes_pinned = grant.holes.iter().all(|hole| is_canonical(policy, hole));
    ensure(holes_pinned, Code::Unpinned, "a symlink on the way to an exception is not recorded")?;
    let accounted = match &grant.kind {
        GrantKind::Expose(exposure) => {
            // Only absence lets an `or refuse` exposure go missing without a word.
            grant.present || exposure.on_failure == OnFailure::Warn || !policy.exists(&exposure.from.path)
        }
        GrantKind::Scratch => grant.present,
        GrantKind::Socket => !grant.present || policy.kind(path) == Some(FileKind::Socket),
        GrantKind::Read | GrantKind::Write | GrantKind::Device => {
            !(grant.present || grant.materialise) || policy.exists(path) || is_always_present(policy.os, path)
        }
    };
    ensure(accounted, Code::SilentDegrade, "a grant could fail at launch with no outcome decided")
}

fn is_vouched(grant: &Grant, vouch: &Vouch) -> bool {
    let path = &grant.route.path;
    match vouch {
        Vouch::Submodule { named, git_dir, names_back } => names_back == named && path == git_dir,
        Vouch::Worktree { named, worktree, common, registration, names_pointer, names_back } => {
            let handshake = registration.parent() == Some(common.join("worktrees"))
                && *names_pointer == worktree.join(".git")
                && names_back == registration;
            let own = worktree == named;
            let main = own && common.name() == b".git" && common.parent().as_ref() == Some(path);
            handshake && ((own && path == common) || ((main || path == worktree) && !named.is_beneath(path)))
        }
    }
}
