//! Warnings about files that the user expects the command to have, and that no grant covers. Each says what to add.

use std::collections::BTreeMap;

use crate::diagnostic::{Code, Diagnostic};
use crate::eval::{Backing, Evaluator};
use crate::host::Host;
use crate::ir::{Access, CapKind, CapOrigin, Link};
use crate::limits;
use crate::locate::{End, Locator};
use crate::path::AbsPath;
use crate::text::shell_word;

/// How many paths one line suggests.
const MAX_NAMED: usize = 8;

/// Whether the host's file is hidden for want of a grant, and not because a `deny` covers it.
fn is_ungranted(evaluator: &Evaluator<'_>, path: &AbsPath) -> bool {
    let verdict = evaluator.verdict(path);
    matches!(verdict.view.backing, Backing::None | Backing::Scratch) && verdict.limit > Access::None
}

/// For a project that is only the working directory, and lies inside a repository.
pub(super) fn repository(evaluator: &Evaluator<'_>, host: &dyn Host) -> Option<Diagnostic> {
    let policy = evaluator.policy();
    policy.repositories.iter().find(|named| named.tree == policy.project && named.git_dir.is_none())?;
    let is_shared = |directory: &AbsPath| policy.home.as_ref().is_some_and(|home| home.is_within(directory));
    let mut candidates =
        std::iter::once(policy.project.clone()).chain(policy.project.ancestors()).take_while(|up| !is_shared(up));
    let top = candidates.find(|up| host.stat(&up.join(".git")).is_ok_and(|found| found.is_some()))?;
    is_ungranted(evaluator, &top.join(".git")).then(|| {
        let message = format!(
            "the project is only this directory, so the rest of the repository `{}` is hidden",
            policy.show(&top)
        );
        Diagnostic::new(Code::OutOfReach, message).help(format!("pass `--project {}`", shell_word(top.bytes())))
    })
}

/// The object directories in `info/alternates`, as `git clone --shared` or `--reference` writes it. An earlier run can
/// have written that file, so sbxc only warns, and does not grant them.
pub(super) fn borrowed_objects(evaluator: &Evaluator<'_>, host: &dyn Host) -> Option<Diagnostic> {
    let policy = evaluator.policy();
    let git_dir = policy.repositories.iter().find(|named| named.tree == policy.project)?.git_dir.as_ref()?;
    let common = git_dir.parent().filter(|up| up.name() == b"worktrees").and_then(|up| up.parent());
    let objects = common.as_ref().unwrap_or(git_dir).join("objects");
    let list = host.read(&objects.join("info/alternates"), limits::GIT_POINTER_BYTES).ok()?;
    let mut locator = Locator::new(host);
    let alternates = list.split(|byte| *byte == b'\n').filter_map(|line| locator.locate(&objects.spell(line)).ok());
    let alternates = alternates.filter(|found| matches!(found.end, End::Present(_))).map(|found| found.route.path);
    let hidden: Vec<_> = alternates.filter(|path| path.name() == b"objects" && is_ungranted(evaluator, path)).collect();
    let message =
        format!("the repository borrows objects from `{}`, which no grant covers", policy.show(hidden.first()?));
    (!is_ungranted(evaluator, &objects)).then(|| {
        Diagnostic::new(Code::OutOfReach, message)
            .help(format!("if you cloned it that way, add `{}`", read_line(evaluator, hidden.iter())))
    })
}

/// Protected settings that are symlinks into the user's dotfiles. An earlier run can have planted one.
pub(super) fn linked_settings(evaluator: &Evaluator<'_>) -> Option<Diagnostic> {
    let policy = evaluator.policy();
    let is_shown = |link: &&Link| {
        link.rest.is_empty() && !link.at.is_within(&policy.project) && evaluator.view(&link.at).backing == Backing::Host
    };
    let caps = policy.caps.iter().filter(|cap| {
        cap.kind == CapKind::Protect && matches!(cap.origin, CapOrigin::Written | CapOrigin::MatchedLink { .. })
    });
    let links = caps.filter_map(|cap| Some((&cap.route.path, &cap.route.links.iter().find(is_shown)?.at)));
    let hidden: BTreeMap<_, _> =
        links.filter(|(target, _)| policy.exists(target) && is_ungranted(evaluator, target)).collect();
    let (target, link) = hidden.first_key_value()?;
    let more = if hidden.len() > 1 { format!(" and {} more", hidden.len() - 1) } else { String::new() };
    let message = format!(
        "the command runs without `{}`{more}: it is a symlink to `{}`, which no grant covers",
        policy.show(link),
        policy.show(target)
    );
    let help = format!("if the link is yours, add `{}`", read_line(evaluator, hidden.keys().copied()));
    Some(Diagnostic::new(Code::OutOfReach, message).help(help))
}

fn read_line<'a>(evaluator: &Evaluator<'_>, paths: impl Iterator<Item = &'a AbsPath>) -> String {
    format!("read {}", paths.take(MAX_NAMED).map(|path| evaluator.policy().quote(path)).collect::<Vec<_>>().join(", "))
}
