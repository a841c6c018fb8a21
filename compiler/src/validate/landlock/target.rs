//! The plan of the `landlock` target, which has no mounts.

use super::{BIND, CONNECT, compare_handled, compare_sockets, widest};
use crate::backend::LaunchFacts;
use crate::backend::broker::Level;
use crate::backend::grade::{Grade, Grades};
use crate::backend::landlock::Allowance;
use crate::backend::linux::LinuxPlan;
use crate::backend::seccomp::{Protocols, Sharing};
use crate::eval::{Backing, Evaluator, Reading};
use crate::host::{FileKind, Host};
use crate::ir::{Access, GrantKind, PathRule, Policy, Process};
use crate::path::{AbsPath, PathMap, components};
use crate::validate::witness::Witnesses;
use crate::validate::{Mismatch, gateway, seccomp};

pub(in crate::validate) fn compare(
    policy: &Policy,
    host: &dyn Host,
    plan: &LinuxPlan,
    launch: &LaunchFacts,
    grades: &Grades,
) -> Result<(), Mismatch> {
    gateway::compare(policy, plan, grades)?;
    let admitted = policy.network.served().any(|id| grades.of(id) == Grade::Unenforced);
    let network = match &policy.network.any {
        Some(_) => Protocols::All,
        None if admitted && host.facts().landlock >= 4 => Protocols::Tcp,
        None => Protocols::None,
    };
    let level = plan.broker.as_ref().map(|broker| broker.level);
    Mismatch::unless(plan.landlock.abi >= if level.is_some() { 2 } else { 3 }, "Landlock is too old")?;
    let sharing = Sharing { network, unix_sockets: host.facts().landlock >= 9, is_brokered: level.is_some() };
    let process = Process { nesting: None, ..policy.process.clone() };
    seccomp::compare(&plan.seccomp.program, &host.facts().arch, &process, Some(sharing), None)?;

    let evaluator = Evaluator::new(policy, Reading::Effective);
    Mismatch::unless(plan.landlock.abi == host.facts().landlock, "the Landlock ABI is not the host's")?;
    compare_handled(&plan.landlock, host, true)?;
    if level.is_some() {
        compare_with_broker(plan, &evaluator, network)?;
    } else {
        compare_ports(plan, network)?;
    }
    compare_sockets(&evaluator, &plan.landlock)?;

    let mut witnesses = Witnesses::of(policy);
    let mut rules = PathMap::<Access>::default();
    let is_launchers = |Allowance { path, rights, .. }: &Allowance| {
        Some(path) == launch.scratch.as_ref()
            || (Some(path) == launch.connector.as_ref() && widest(*rights) == Access::Read)
    };
    for allowance in plan.landlock.paths.iter().filter(|allowance| allowance.rule.is_some() || !is_launchers(allowance))
    {
        witnesses.add(&allowance.path);
        let access = rules.entry(allowance.path.clone()).or_insert(Access::None);
        *access = widest(allowance.rights).max(*access);
    }
    witnesses.add(&AbsPath::new("/proc/1"));
    witnesses.add(&AbsPath::new("/dev/pts"));
    let check = |path: &AbsPath, exists: bool| {
        let found = path.prefixes().filter_map(|prefix| rules.get(prefix).copied()).max().unwrap_or(Access::None);
        let view = evaluator.view_with_copies(path).0;
        // The broker has the copies.
        let wanted = if level.is_some() && view.backing == Backing::Copy { Access::None } else { view.on_host() };
        let holds = match view.backing {
            Backing::System => found == Access::None || is_harmless(path, found),
            // No open reaches the kernel, and the grades say that a hidden file can be executed.
            _ if level == Some(Level::Opens) => found <= wanted || is_in_writable_tree(&evaluator, path) || !exists,
            _ if found > wanted => is_announced(&evaluator, plan, grades, path, exists),
            Backing::Host if level.is_some() => true,
            Backing::Host | Backing::Device if found < wanted && exists => {
                // Only the grant that shows it may say that it gives less.
                // The grade of one of its holes may be lower still.
                evaluator.verdict(path).grant.is_some_and(|id| match grades.of(PathRule::Grant(id)) {
                    Grade::Sealed => false,
                    Grade::Narrower => true,
                    Grade::Launch | Grade::Unenforced => {
                        policy.grants.get(id).is_some_and(|grant| !grant.holes.is_empty())
                    }
                })
            }
            _ => true,
        };
        if holds { Ok(()) } else { Err(Mismatch::at(format!("`{path}`"), wanted.keyword(), found.keyword())) }
    };
    for (_, path) in witnesses.iter() {
        let kind = policy.kind(path);
        // A link has no rights of its own, and nothing lies beneath a file.
        if kind == Some(FileKind::Symlink)
            || is_beneath_basic_device(path)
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

fn compare_ports(plan: &LinuxPlan, network: Protocols) -> Result<(), Mismatch> {
    let (ruleset, gateway) = (&plan.landlock, &plan.gateway);
    let handled = if network == Protocols::Tcp { BIND | CONNECT } else { 0 };
    Mismatch::unless(ruleset.handled_network == handled, "Landlock handles the wrong TCP rights")?;
    let outward = || gateway.proxy.iter().chain(&gateway.forwarded);
    for &port in ruleset.ports.iter().map(|(port, _)| port).chain(outward()).chain(&gateway.published) {
        let found = ruleset.ports.iter().filter(|rule| rule.0 == port).fold(0, |all, (_, rights)| all | rights);
        let wanted = match (gateway.published.contains(&port), outward().any(|open| *open == port)) {
            (true, _) => BIND | CONNECT,
            (false, true) => CONNECT,
            (false, false) => 0,
        };
        Mismatch::unless(found == wanted, &format!("Landlock gives port {port} the wrong rights"))?;
    }
    Ok(())
}

/// With the broker and without mounts, the kernel alone must let the command change no file and reach no port.
fn compare_with_broker(plan: &LinuxPlan, evaluator: &Evaluator<'_>, network: Protocols) -> Result<(), Mismatch> {
    let ruleset = &plan.landlock;
    let handled = if network != Protocols::All && ruleset.abi >= 4 { BIND | CONNECT } else { 0 };
    Mismatch::unless(ruleset.handled_network == handled && ruleset.ports.is_empty(), "Landlock leaves a port open")?;
    let is_device =
        |path: &AbsPath| is_harmless(path, Access::Write) || evaluator.view(path).backing == Backing::Device;
    match ruleset.paths.iter().find(|rule| widest(rule.rights) == Access::Write && !is_device(&rule.path)) {
        Some(rule) => Err(Mismatch::at(format!("`{}`", rule.path), "no write but the broker's", "a Landlock rule")),
        None => Ok(()),
    }
}

fn is_in_writable_tree(evaluator: &Evaluator<'_>, path: &AbsPath) -> bool {
    path.ancestors().any(|above| evaluator.view(&above).on_host_tree() == Access::Write)
}

/// The compiler never looks at these, so the policy does not record that they are files.
fn is_beneath_basic_device(path: &AbsPath) -> bool {
    matches!(
        components(path.bytes()).collect::<Vec<_>>()[..],
        [b"dev", b"null" | b"zero" | b"full" | b"random" | b"urandom" | b"tty", _, ..]
    )
}

/// The minimal devices, and files of `/proc` that are about no process.
fn is_harmless(path: &AbsPath, found: Access) -> bool {
    match components(path.bytes()).collect::<Vec<_>>()[..] {
        [b"dev", name] => name != b"pts" && name != b"console",
        [b"proc", name] => found == Access::Read && name.iter().all(u8::is_ascii_lowercase) && name != b"self",
        _ => false,
    }
}

/// Whether a rule that takes something away here is graded `unenforced`, or the path is absent and will be looked at.
fn is_announced(evaluator: &Evaluator<'_>, plan: &LinuxPlan, grades: &Grades, path: &AbsPath, exists: bool) -> bool {
    let policy = evaluator.policy();
    let caps = evaluator.caps_over(path).into_iter().map(|(id, _)| PathRule::Cap(id));
    let hides = |grant: &crate::ir::Grant| {
        (matches!(grant.kind, GrantKind::Scratch) && path.is_within(&grant.route.path))
            || grant.holes.iter().any(|hole| path.is_within(&hole.path))
    };
    let grants = policy.grants.iter().enumerate().filter(|(_, grant)| hides(grant)).map(|(id, _)| PathRule::Grant(id));
    let is_watched = || {
        plan.mounts.vacant.iter().any(|(vacant, _)| path.is_within(vacant))
            || evaluator.caps_over(path).iter().any(|(_, cap)| cap.search.is_some())
    };
    caps.chain(grants).any(|rule| grades.of(rule) == Grade::Unenforced) || (!exists && is_watched())
}
