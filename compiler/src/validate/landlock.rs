//! Landlock as the kernel applies it: a path has every right that a rule on it, or above it, gives.

use super::table::{Found, Lookup, Table};
use super::witness::Witnesses;
use super::{Mismatch, gateway, seccomp};
use crate::backend::LaunchFacts;
use crate::backend::broker::Level;
use crate::backend::grade::{Grade, Grades};
use crate::backend::landlock::{Allowance, Ruleset};
use crate::backend::linux::LinuxPlan;
use crate::backend::seccomp::{Protocols, Sharing};
use crate::eval::{Backing, Evaluator, Reading};
use crate::host::{FileKind, Host};
use crate::ir::{Access, GrantKind, PathRule, Policy, Process, RuleId};
use crate::path::{AbsPath, PathMap, components};

// From the kernel's `landlock.h`.
const READ: u64 = 0b1101;
const WRITE_FILE: u64 = 0b10;
/// The file rights of ABI 2, and of ABI 3.
const FILE_RIGHTS: [u64; 2] = [0x3fff, 0x7fff];
const RESOLVE_UNIX: u64 = 0x1_0000;
const BIND: u64 = 0b01;
const CONNECT: u64 = 0b10;
const BOTH_SCOPES: u64 = 0b11;

/// The most that any of the rights gives.
fn widest(rights: u64) -> Access {
    if rights & !(READ | RESOLVE_UNIX) != 0 {
        Access::Write
    } else if rights & READ != 0 {
        Access::Read
    } else {
        Access::None
    }
}

/// What is not handled is allowed, so the ruleset must handle all that its ABI can.
fn compare_handled(ruleset: &Ruleset, host: &dyn Host, handles_files: bool) -> Result<(), Mismatch> {
    let abi = ruleset.abi;
    let files = match abi {
        _ if !handles_files => 0,
        0 | 1 => 0,
        2 => FILE_RIGHTS[0],
        3..=8 => FILE_RIGHTS[1],
        9.. => FILE_RIGHTS[1] | RESOLVE_UNIX,
    };
    Mismatch::unless(abi <= host.facts().landlock, "the Landlock ABI is newer than the host's")?;
    Mismatch::unless(ruleset.handled_files == files, "Landlock handles the wrong file rights")?;
    Mismatch::unless(ruleset.scopes == if abi >= 6 { BOTH_SCOPES } else { 0 }, "Landlock has the wrong scopes")
}

/// A rule that opens a socket must stand on one that is granted.
fn compare_sockets(evaluator: &Evaluator<'_>, ruleset: &Ruleset) -> Result<(), Mismatch> {
    let opened = || ruleset.paths.iter().filter(|rule| rule.rights & RESOLVE_UNIX != 0).map(|rule| &rule.path);
    if let Some(path) = opened().find(|path| evaluator.verdict(path).socket.is_none()) {
        return Err(Mismatch::at(format!("`{path}`"), "no use of the socket", "an allow"));
    }
    match evaluator.sockets().find(|(_, path)| opened().all(|open| open != *path)) {
        Some((_, path)) => Err(Mismatch::at(format!("the socket `{path}`"), "allow", "no Landlock rule")),
        None => Ok(()),
    }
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
fn compare_floor(plan: &LinuxPlan, evaluator: &Evaluator<'_>, network: Protocols) -> Result<(), Mismatch> {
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

/// Under mounts, Landlock must give what the grades rely on it for, must allow writing only on
/// mounts that are for writing, and must not refuse a write that the mounts allow. With the broker it
/// must refuse every write to the host, so that the kernel alone stays within the policy.
pub(super) fn compare_second_layer(
    evaluator: &Evaluator<'_>,
    host: &dyn Host,
    plan: &LinuxPlan,
    table: &Table<'_>,
    lookups: &[Lookup<'_>],
    grades: &Grades,
) -> Result<(), Mismatch> {
    let (policy, ruleset) = (evaluator.policy(), &plan.landlock);
    compare_handled(ruleset, host, policy.process.nesting.is_none())?;
    compare_sockets(evaluator, ruleset)?;
    let is_sealed = |id| grades.of(id) == Grade::Sealed;
    if is_sealed(RuleId::OtherSockets) && ruleset.handled_files & RESOLVE_UNIX == 0 {
        return Err(Mismatch::at("the host's sockets", "sealed", "no Landlock right that closes them"));
    }
    if policy.network.any.is_some() && is_sealed(RuleId::ConnectAny) && ruleset.scopes == 0 {
        return Err(Mismatch::at("the host's abstract sockets", "sealed", "no Landlock scope"));
    }
    let writable: Vec<_> = ruleset.paths.iter().filter(|rule| widest(rule.rights) == Access::Write).collect();
    for Allowance { path, .. } in &writable {
        let lookup = table.witnesses.id(path).and_then(|id| lookups.get(id)).filter(|lookup| lookup.is_mount_point);
        let is_for_writing = match lookup.map(|lookup| lookup.found) {
            Some(Found::Host(Access::Write) | Found::Device | Found::Proc { .. }) => true,
            Some(Found::Directory { mode, .. }) => mode == 0o755 && !path.is_root(),
            _ => false,
        };
        if !is_for_writing {
            return Err(Mismatch::at(format!("`{path}`"), "no write", "a Landlock rule that allows it"));
        }
    }
    let mounts = || table.witnesses.iter().zip(lookups).filter(|(_, lookup)| lookup.is_mount_point);
    if plan.broker.is_some() {
        Mismatch::unless(ruleset.handled_files & WRITE_FILE != 0, "Landlock leaves writing to the mounts alone")?;
        let is_open = |path: &AbsPath| writable.iter().any(|rule| path.is_within(&rule.path));
        if let Some(((_, path), _)) =
            mounts().find(|((_, path), at)| at.found == Found::Host(Access::Write) && is_open(path))
        {
            return Err(Mismatch::at(
                format!("`{path}`"),
                "no write but the broker's",
                "a Landlock rule that allows it",
            ));
        }
    }
    // The broker makes the calls that Landlock refuses, except on devices.
    for ((_, path), lookup) in mounts().filter(|(_, at)| plan.broker.is_none() || at.found == Found::Device) {
        let is_writable = matches!(
            lookup.found,
            Found::Host(Access::Write) | Found::Device | Found::Directory { writable: true, .. }
        );
        if is_writable && !writable.iter().any(|rule| rule.rights & WRITE_FILE != 0 && path.is_within(&rule.path)) {
            return Err(Mismatch::at(format!("`{path}`"), "write", "no Landlock rule"));
        }
    }
    let reads_root = ruleset.paths.iter().any(|rule| rule.path.is_root() && rule.rights & READ == READ);
    Mismatch::unless(reads_root, "Landlock does not allow reading what is mounted")
}

/// For the `landlock` target.
pub(super) fn compare(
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
        compare_floor(plan, &evaluator, network)?;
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
