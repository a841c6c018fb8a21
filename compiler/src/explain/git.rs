//! The writes that `git write` refuses although no cap covers their paths.

use super::answer::{Answer, Reason};
use crate::backend::{Artifact, Lowered};
use crate::eval::View;
use crate::host::Host;
use crate::ir::{Access, CapOrigin, Grant, Policy};
use crate::path::{AbsPath, components};

pub(super) const GUARDED: &str = "denied: `git write` guards it, as git would run or obey it outside the sandbox";

/// Some file systems ignore case.
fn is_among(name: &[u8], known: &str) -> bool {
    known.split(' ').any(|it| name.eq_ignore_ascii_case(it.as_bytes()))
}

fn write_overrides(policy: &Policy) -> impl Iterator<Item = &Grant> {
    policy.grants.iter().filter(|grant| grant.is_override() && grant.kind.access() == Access::Write)
}

/// Whether a program that writes files itself must leave a path alone. It has no broker to check each change, so
/// this also covers what a run may write under the broker's checks: a new `.git`, a lock, a worktree's registration.
pub(super) fn is_closed_to_tools(policy: &Policy, access: Access, path: &AbsPath) -> bool {
    if access != Access::Write || !policy.repositories.iter().any(|repository| repository.guarded) {
        return false;
    }
    let inside: Vec<_> = components(path.bytes()).skip_while(|name| !is_among(name, ".git")).collect();
    let is_part = |name: &&[u8]| {
        is_among(name, "hooks remotes branches commondir config config.lock config.worktree config.worktree.lock")
    };
    // A branch can have any name.
    let is_data = inside.get(1).is_some_and(|name| is_among(name, "refs logs objects"));
    (is_among(path.name(), ".git") || (!is_data && inside.iter().any(is_part)))
        && (is_among(path.name(), "commondir")
            || !write_overrides(policy).any(|grant| path.is_within(&grant.route.path)))
}

/// Turns the answer about a write into a denial, if the target refuses that write for `git write`.
pub(super) fn apply_guard(policy: &Policy, lowered: &Lowered, host: &dyn Host, answer: Answer) -> Answer {
    let is_writable = answer.allowed && answer.view == Some(View::WRITE);
    let Some(path) = answer.path.clone().filter(|_| is_writable) else { return answer };
    let mut guarded = policy.repositories.iter().filter(|repository| repository.guarded);
    let refused_by = match &lowered.artifact {
        Artifact::Seatbelt(_) => guarded.find(|repository| repository.redirects.contains(&path)),
        // The broker guards every repository. The nearest statement is the one to cite.
        artifact if artifact.broker().is_some() && is_refused_by_broker(policy, host, &path) => {
            guarded.clone().rfind(|repository| path.is_within(&repository.tree)).or_else(|| guarded.next())
        }
        _ => None,
    };
    let Some(repository) = refused_by else { return answer };
    let place = repository.baseline.as_ref().and_then(|baseline| baseline.place.as_ref());
    let rule = format!("git write {}", policy.quote(&repository.tree));
    let reason = place.map(|place| Reason::new("capped by", place, rule, None));
    let change = format!("add `override write {} because \"…\"`", policy.quote(&path));
    Answer {
        allowed: false,
        summary: format!("write `{}`: {GUARDED}", policy.show(&path)),
        view: Some(View::READ),
        rules: reason.into_iter().chain(answer.rules).collect(),
        change: names_hooks_or_configuration(&path).then_some(change),
        ..answer
    }
}

/// INVARIANT: this follows the runtime's `broker::git`, for a file that the command opens to write what it likes.
fn is_refused_by_broker(policy: &Policy, host: &dyn Host, path: &AbsPath) -> bool {
    let is_repository = |directory: &AbsPath| {
        let has = |name: &str| matches!(host.stat(&directory.join(name)), Ok(Some(_)));
        is_among(directory.name(), ".git") || (has("objects") && has("refs"))
    };
    let is_part_of = |directory: AbsPath| {
        let inside: Vec<_> = components(path.strip(&directory).unwrap_or_default()).collect();
        let is_part = match inside.as_slice() {
            [name] => is_among(name, "hooks remotes branches commondir config config.worktree"),
            [first, name] if is_among(first, "hooks") => !name.ends_with(b".sample"),
            [first, _] => is_among(first, "remotes branches"),
            [first, ..] => is_among(first, "hooks"),
            [] => false,
        };
        is_part && is_repository(&directory)
    };
    let opens_git_cap = |id: &usize| policy.caps.get(*id).is_some_and(|cap| cap.origin == CapOrigin::Git);
    let lifts_guard = |grant: &Grant| {
        path.is_within(&grant.route.path)
            && (names_hooks_or_configuration(&grant.route.path) || grant.opens.iter().any(opens_git_cap))
    };
    path.ancestors().any(is_part_of) && !write_overrides(policy).any(lifts_guard)
}

/// Whether the broker honours an `override write` of this path even if it opens no cap.
fn names_hooks_or_configuration(path: &AbsPath) -> bool {
    let mut inside = components(path.bytes()).skip_while(|name| !name.ends_with(b".git"));
    inside.any(|name| name == b"hooks" || is_among(name, "config config.worktree"))
}
