//! Landlock as the kernel applies it: a path has every right that a rule on it, or above it, gives.

use super::Mismatch;
use super::witness::Witnesses;
use crate::eval::{Evaluator, Reading, View};
use crate::host::{FileKind, Host};
use crate::ir::{Access, GrantKind, Policy, Process, Rule};
use crate::path::{AbsPath, PathMap, components};
use crate::target::grade::{Grade, Grades};
use crate::target::landlock::Allowance;
use crate::target::seccomp::{self, Protocols, Sharing};
use crate::target::{LinuxPlan, Session};

pub(super) fn compare(
    policy: &Policy,
    host: &dyn Host,
    (plan, allowances): (&LinuxPlan, &[Allowance]),
    session: &Session,
    grades: &Grades,
) -> Result<(), Mismatch> {
    super::gateway::compare(policy, &plan.gateway, grades, false)?;
    let rules = &policy.network;
    let mut listed = rules.proxied().map(|rule| &rule.place).chain(rules.published().map(|rule| &rule.place));
    let admitted = listed.any(|place| grades.of_statement(place).is_some_and(|found| found.grade == Grade::Unenforced));
    let network = match &rules.any {
        Some(_) => Protocols::All,
        None if admitted && host.facts().landlock >= 4 => Protocols::Tcp,
        None => Protocols::None,
    };
    let sharing = Sharing { network, unix_sockets: host.facts().landlock >= 9 };
    let process = Process { nesting: None, ..policy.process.clone() };
    seccomp::model::compare(&plan.seccomp.program, &host.facts().arch, &process, Some(sharing))?;

    let mut witnesses = Witnesses::of(policy);
    let mut rules = PathMap::<Access>::default();
    let evaluator = Evaluator::new(policy, Reading::Effective);
    let is_own = |allowance: &Allowance| {
        let path = Some(&allowance.path);
        path == session.scratch.as_ref() || (path == session.connector.as_ref() && allowance.access == Access::Read)
    };
    for allowance in allowances.iter().filter(|allowance| allowance.rule.is_some() || !is_own(allowance)) {
        if allowance.socket && evaluator.verdict(&allowance.path).socket.is_none() {
            return Err(Mismatch::at(format!("`{}`", allowance.path), "no use of the socket", "an allow"));
        }
        witnesses.add(&allowance.path);
        let rights = rules.entry(allowance.path.clone()).or_insert(Access::None);
        *rights = allowance.access.max(*rights);
    }
    witnesses.add(&AbsPath::new("/proc/1"));
    witnesses.add(&AbsPath::new("/dev/pts"));
    let check = |path: &AbsPath, exists: bool| {
        let found = path.prefixes().filter_map(|prefix| rules.get(prefix).copied()).max().unwrap_or(Access::None);
        let view = evaluator.reach(path).0;
        let wanted = view.on_host();
        let holds = match view {
            View::System => found == Access::None || is_harmless(path, found),
            _ if found > wanted => is_announced(&evaluator, grades, path, exists),
            View::Read | View::Write | View::Device if found < wanted && exists => {
                // Only the grant that shows it may say that it gives less.
                evaluator.verdict(path).grant.is_some_and(|id| grades.of(Rule::Grant(id)) != Grade::Sealed)
            }
            _ => true,
        };
        if holds { Ok(()) } else { Err(Mismatch::at(format!("`{path}`"), wanted.keyword(), found.keyword())) }
    };
    for (_, path) in witnesses.iter() {
        let kind = policy.kind(path);
        // A link has no rights of its own, and nothing lies beneath a file.
        if kind == Some(FileKind::Symlink)
            || path.ancestors().any(|up| policy.kind(&up).is_some_and(|kind| kind != FileKind::Directory))
        {
            continue;
        }
        check(path, kind.is_some() || rules.contains_key(path))?;
        if kind == Some(FileKind::Directory) {
            check(&witnesses.fresh_child(path), false)?;
        }
    }
    Ok(())
}

/// The minimal devices, and files of `/proc` that are about no process.
fn is_harmless(path: &AbsPath, found: Access) -> bool {
    match components(path.bytes()).collect::<Vec<_>>()[..] {
        [b"dev", name] => name != b"pts" && name != b"console",
        [b"proc", name] => found == Access::Read && name.iter().all(u8::is_ascii_lowercase) && name != b"self",
        _ => false,
    }
}

/// Whether a rule that takes something away here is graded for not doing so.
fn is_announced(evaluator: &Evaluator<'_>, grades: &Grades, path: &AbsPath, exists: bool) -> bool {
    let policy = evaluator.policy();
    let caps = evaluator.caps_over(path).into_iter().map(|(id, _)| Rule::Cap(id));
    let hides = |grant: &crate::ir::Grant| {
        (matches!(grant.kind, GrantKind::Scratch) && path.is_within(&grant.route.path))
            || grant.holes.iter().any(|hole| path.is_within(&hole.path))
    };
    let grants = policy.grants.iter().enumerate().filter(|(_, grant)| hides(grant)).map(|(id, _)| Rule::Grant(id));
    caps.chain(grants).any(|rule| grades.of(rule) >= if exists { Grade::Unenforced } else { Grade::Launch })
}
