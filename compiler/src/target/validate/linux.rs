//! What both Linux targets must hold, however they were read.

use super::table::{OnHost, Setup, Table};
use super::witness::Witnesses;
use super::{Mismatch, gateway, holds, mounts};
use crate::eval::{Evaluator, Reading};
use crate::host::{FileKind, Host};
use crate::ir::Policy;
use crate::path::AbsPath;
use crate::target::grade::Grades;
use crate::target::mounts::{Fact, Prepare};
use crate::target::{LinuxPlan, Session, seccomp};

pub(super) fn compare(
    policy: &Policy,
    host: &dyn Host,
    plan: &LinuxPlan,
    setup: &Setup<'_>,
    session: &Session,
    grades: &Grades,
) -> Result<(), Mismatch> {
    let network = |shared| if shared { "the host's" } else { "none" };
    let shared = policy.network.any.is_some();
    if setup.host_network != shared {
        return Err(Mismatch::at("the network", network(shared), network(setup.host_network)));
    }
    gateway::compare(policy, &plan.gateway, grades, true)?;
    if setup.workdir != policy.workdir {
        return Err(Mismatch::at("the working directory", &policy.workdir, &setup.workdir));
    }
    seccomp::model::compare(&plan.seccomp.program, &host.facts().arch, &policy.process, None)?;

    let effective = Evaluator::new(policy, Reading::Effective);
    // Sockets come and go, so they are taken from the plan's one look at the host: they are the
    // only files that it assumes without a rule leading there.
    let files = plan.mounts.facts.iter().filter(|(path, fact)| *fact == Fact::File && !policy.exists(path));
    let mut sockets: Vec<_> = files.map(|(path, _)| path.clone()).collect();
    sockets.sort_unstable();
    let mut witnesses = Witnesses::of(policy);
    let points: Vec<_> = setup.calls.iter().map(|call| witnesses.add(&call.path)).collect();
    let prepared = plan.mounts.preparation.iter().map(|step| &step.path);
    let assumed = plan.mounts.facts.iter().map(|(path, _)| path);
    for path in prepared.chain(assumed).chain([&AbsPath::new("/proc")]) {
        witnesses.add(path);
    }
    let on_host = prepared_host(policy, plan, &witnesses, &sockets)?;
    let mut table = Table::new(&witnesses, &on_host);
    points.into_iter().zip(&setup.calls).try_for_each(|(id, call)| table.apply(id, call))?;
    let sights = table.sights();
    let inputs = &plan.mounts.inputs;
    mounts::Comparison {
        effective: &effective,
        host,
        table: &table,
        sights: &sights,
        inputs,
        sockets: &sockets,
        grades,
        connector: session.connector.as_ref(),
    }
    .run()?;
    holds::check(&effective, &table, &sights, grades)
}

/// What the host has at each witness when the mounts begin.
fn prepared_host(
    policy: &Policy,
    plan: &LinuxPlan,
    witnesses: &Witnesses,
    sockets: &[AbsPath],
) -> Result<Vec<OnHost>, Mismatch> {
    let seen = |(id, path): (_, &AbsPath)| match policy.nodes.get(path) {
        Some(node) if node.identity.is_some() || path.is_root() => OnHost::Is(node.kind),
        // The host has these two whether or not a rule leads there.
        None if matches!(path.bytes(), b"/dev" | b"/proc") => OnHost::Is(FileKind::Directory),
        None if !witnesses.is_named(id) => OnHost::Unknown,
        Some(_) | None => OnHost::Absent,
    };
    let mut host: Vec<_> = witnesses.iter().map(seen).collect();
    for socket in sockets {
        for (height, id) in witnesses.lineage(witnesses.id(socket)).enumerate() {
            if let Some(slot @ (OnHost::Unknown | OnHost::Absent)) = host.get_mut(id) {
                *slot = OnHost::Is(if height == 0 { FileKind::Socket } else { FileKind::Directory });
            }
        }
    }
    for step in &plan.mounts.preparation {
        let id = witnesses.id(&step.path).unwrap_or_default();
        let kind = match step.action {
            Prepare::Materialise | Prepare::PlaceholderDirectory => FileKind::Directory,
            Prepare::PlaceholderFile => FileKind::File,
        };
        let parent = witnesses.parent(id).and_then(|parent| host.get(parent));
        let has_room = parent == Some(&OnHost::Is(FileKind::Directory));
        match host.get_mut(id) {
            Some(slot) if has_room && [OnHost::Absent, OnHost::Is(kind)].contains(slot) => *slot = OnHost::Is(kind),
            _ => return Err(Mismatch(format!("`{}` cannot be made on the host", step.path))),
        }
    }
    let unmade = |(id, path): &(_, &AbsPath)| host.get(*id) == Some(&OnHost::Absent) && policy.exists(path);
    if let Some((_, path)) = witnesses.iter().find(unmade) {
        return Err(Mismatch::at(format!("`{path}`"), "materialise", "nothing"));
    }
    Ok(host)
}
