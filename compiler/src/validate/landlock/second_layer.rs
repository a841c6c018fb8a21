//! The ruleset that the mount targets apply on top of their mounts.

use super::{READ, RESOLVE_UNIX, WRITE_FILE, compare_handled, compare_sockets, widest};
use crate::backend::grade::{Grade, Grades};
use crate::backend::landlock::Allowance;
use crate::backend::linux::LinuxPlan;
use crate::eval::Evaluator;
use crate::host::Host;
use crate::ir::{Access, RuleId};
use crate::path::AbsPath;
use crate::validate::Mismatch;
use crate::validate::table::{Found, Lookup, Table};

/// Under mounts, Landlock must give what the grades rely on it for, must allow writing only on
/// mounts that are for writing, and must not refuse a write that the mounts allow. With the broker it
/// must refuse every write to the host, so that the kernel alone stays within the policy.
pub(in crate::validate) fn compare_second_layer(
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
