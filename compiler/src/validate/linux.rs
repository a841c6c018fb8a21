//! What the Linux targets must hold, however their plans were read.

use super::seccomp::notify::Listeners;
use super::table::{MountSetup, OnHost, Table};
use super::witness::Witnesses;
use super::{Mismatch, gateway, landlock, mounts, pins, seccomp};
use crate::backend::LaunchFacts;
use crate::backend::grade::Grades;
use crate::backend::landlock::rights;
use crate::backend::linux::LinuxPlan;
use crate::backend::mounts::{Fact, Prepare};
use crate::backend::seccomp::bare::Duties;
use crate::eval::{Evaluator, Reading};
use crate::host::{FileKind, Host};
use crate::ir::{LimitKind, Policy};
use crate::path::AbsPath;

/// For the targets that have mounts.
pub(super) fn compare(
    policy: &Policy,
    host: &dyn Host,
    plan: &LinuxPlan,
    setup: &MountSetup<'_>,
    launch: &LaunchFacts,
    grades: &Grades,
) -> Result<(), Mismatch> {
    let network = |shared| if shared { "the host's" } else { "none" };
    let shared = policy.network.any.is_some();
    if setup.host_network != shared {
        return Err(Mismatch::at("the network", network(shared), network(setup.host_network)));
    }
    gateway::compare(policy, plan, grades)?;
    if let Some(limit) = policy.process.limits.get(&LimitKind::Scratch)
        && setup.scratch_bytes.is_none_or(|bytes| bytes > limit.value)
    {
        return Err(Mismatch::at(format!("`{}`", limit.place.text()), limit.value, "more space"));
    }
    if setup.workdir != policy.workdir {
        return Err(Mismatch::at("the working directory", &policy.workdir, &setup.workdir));
    }
    seccomp::compare(&plan.seccomp.program, &host.facts().arch, &policy.process, None, launch.owner)?;
    compare_process(policy, host, plan, launch)?;

    // A tree that is mounted later gets the rights of the directories above it.
    let mut writable = plan.landlock.paths.iter().filter(|rule| plan.broker.is_some() && rule.rights == rights::WRITE);
    if let Some(rule) = writable.find(|rule| policy.asks.iter().any(|ask| ask.route.path.is_within(&rule.path))) {
        return Err(Mismatch::at(format!("`{}`", rule.path), "ask", "a way around the broker"));
    }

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
    let lookups = table.lookups();
    let inputs = &plan.mounts.inputs;
    mounts::Comparison {
        effective: &effective,
        host,
        table: &table,
        lookups: &lookups,
        inputs,
        sockets: &sockets,
        grades,
        connector: launch.connector.as_ref(),
        supplied: &launch.supplied,
        is_brokered: plan.broker.is_some(),
    }
    .run()?;
    pins::check(&effective, &table, &lookups, grades, plan.broker.as_ref())?;
    landlock::compare_second_layer(&effective, host, plan, &table, &lookups, grades)
}

pub(super) fn compare_limits(policy: &Policy, limits: &crate::backend::linux::Limits) -> Result<(), Mismatch> {
    for (kind, limit) in &policy.process.limits {
        let planned = match kind {
            LimitKind::Time => limits.milliseconds,
            LimitKind::Files => limits.files,
            LimitKind::Processes => limits.processes,
            LimitKind::Memory => limits.memory,
            LimitKind::Cpu => limits.cpu,
            LimitKind::Scratch => limits.scratch,
        };
        if planned != Some(limit.value) {
            let found = planned.map_or("no limit".into(), |value| value.to_string());
            return Err(Mismatch::at(format!("`{}`", limit.place.text()), limit.value, found));
        }
    }
    Ok(())
}

/// The limits, and the filter that reports calls.
pub(super) fn compare_process(
    policy: &Policy,
    host: &dyn Host,
    plan: &LinuxPlan,
    launch: &LaunchFacts,
) -> Result<(), Mismatch> {
    compare_limits(policy, &plan.limits)?;
    let broker = plan.broker.as_ref().map(|broker| broker.level);
    Mismatch::unless(broker.is_none() || launch.offers_broker, "the plan relies on a broker that is not there")?;
    let duties = (broker.is_some() && !plan.has_namespaces())
        .then_some(Duties { network: policy.network.any.is_none(), signals: plan.landlock.abi < 6 });
    let planned = plan.bare().map(|bare| bare.duties);
    Mismatch::unless(planned == duties, "the broker has the wrong duties")?;
    let listeners =
        Listeners { tracer: launch.observes_calls, broker, duties, governs_truncation: plan.landlock.abi >= 3 };
    match (&plan.notify, launch.observes_calls || broker.is_some()) {
        (Some(program), true) => seccomp::notify::compare(program, &host.facts().arch, listeners),
        (Some(_), false) => Err(Mismatch("calls are reported, but nothing listens".into())),
        (None, is_heard) => Mismatch::unless(!is_heard, "no calls are reported"),
    }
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
