//! From a request and a command to a running sandbox.
//!
//! ```text
//! Attempt ─plan─▶ Planned ─stage─▶ Staged ─build─▶ Ready ─start─▶ Running ─supervise─▶ Finished
//! ```
//!
//! This module chooses the target and plans again if the host changes. [`stages`] and [`running`]
//! hold the stages, and `linux` and [`seatbelt`] their parts for each system.

mod attempt;
mod certificates;
#[cfg(target_os = "linux")]
mod child;
mod ending;
mod environment;
mod error;
mod exposure;
mod granting;
mod hidden_settings;
mod hints;
mod job;
#[cfg(target_os = "linux")]
mod linux;
mod network;
mod observer;
mod running;
mod seatbelt;
mod secrets;
mod sidecar;
mod signals;
mod stages;
mod variables;

use std::os::unix::fs::DirBuilderExt as _;

use sbxc_compiler::backend::Target;
use sbxc_compiler::diagnostic::Report;
use sbxc_compiler::ir::Policy;

use self::attempt::Attempt;
#[cfg(target_os = "linux")]
pub(crate) use self::child::early::EarlyInit;
#[cfg(target_os = "linux")]
pub(crate) use self::child::executed::become_init_if_asked;
pub(crate) use self::ending::{Ending, OUT_OF_TIME, SignalSender};
pub(crate) use self::error::{LaunchError, REFUSED};
pub(crate) use self::granting::GrantFunction;
pub(crate) use self::job::{Job, PLANTED_SECRET, ProbeRun, new_run_id};
pub(crate) use self::observer::{ObservedSandbox, Observer};
pub(crate) use self::running::Running;
pub(crate) use self::sidecar::Sidecar;
use self::stages::Planned;
use crate::event::{Event, EventSink, Refusal};
use crate::host::{Machine, OS, os_path};
use crate::request::CompileRequest;

/// How often to plan again when the host changes between planning and mounting.
const ATTEMPTS: usize = 20;

/// Starts the command under `target`, or under the first target that works here.
pub(crate) fn launch(
    request: &CompileRequest,
    machine: &Machine,
    target: Option<Target>,
    job: &Job,
    sink: EventSink<'_>,
) -> Result<Running, LaunchError> {
    job.check()?;
    let mut request = std::borrow::Cow::Borrowed(request);
    if let Some(log) = &job.log {
        request.to_mut().inputs.protected.push(log.path.clone());
    }
    let request = &*request;
    let usual = Target::ALL.into_iter().filter(|target| target.os() == OS);
    let mut refusals = Vec::new();
    for target in target.map_or_else(|| usual.collect(), |target| vec![target]) {
        match launch_on(request, machine, target, job, sink) {
            Err(LaunchError::Unavailable(reason)) => {
                refusals.push(Refusal::TargetUnavailable { target, reason: Box::new(reason) });
            }
            // The last resort cannot hold this policy, so say why the better targets are out too.
            Err(LaunchError::Refused(more)) => {
                refusals.extend(more);
                break;
            }
            other => return other,
        }
    }
    Err(LaunchError::Refused(refusals))
}

fn launch_on(
    request: &CompileRequest,
    machine: &Machine,
    target: Target,
    job: &Job,
    sink: EventSink<'_>,
) -> Result<Running, LaunchError> {
    if target.os() != OS {
        return Err(LaunchError::Unavailable(Refusal::OtherSystem));
    }
    // Secrets rarely have hard links, so the first plan assumes none, and is checked meanwhile.
    let mut optimistic = request.clone();
    optimistic.inputs.assume_no_hard_links = true;
    let mut result = attempt(&optimistic, machine, target, job, sink);
    for _ in 0..ATTEMPTS {
        if let Err(LaunchError::Changed(_)) = result {
            result = attempt(request, machine, target, job, sink);
        }
    }
    match result {
        Ok(running) => {
            if !job.is_heard {
                sink(Event::Started { target, run: job.id.clone() });
            }
            Ok(running)
        }
        Err(LaunchError::Changed(last)) => {
            Err(Refusal::HostKeptChanging { attempts: ATTEMPTS, last: Box::new(last) }.into())
        }
        Err(error) => Err(error),
    }
}

/// Compiles for the host as it is now, and goes through the stages.
fn attempt(
    request: &CompileRequest,
    machine: &Machine,
    target: Target,
    job: &Job,
    sink: EventSink<'_>,
) -> Result<Running, LaunchError> {
    let (machine, mut report) = (machine.refreshed_for_launch(), Report::for_launch());
    let request = request.under_ceilings(&machine, &machine, &mut report);
    let policy = request.as_ref().and_then(|request| request.compile(&machine, &machine, &mut report));
    let (Some(request), Some(policy)) = (request.as_deref(), policy) else { return Err(LaunchError::rejected(report)) };
    if make_state_directory(&policy) {
        return Err(LaunchError::Changed(Refusal::StateDirectoryMade));
    }
    std::thread::scope(|scope| {
        let mut attempt = Attempt::new(request, &machine, &policy, job, report);
        if job.is_heard {
            // It is delivered first, and only if the command starts.
            attempt.sidecars.sender().send(Event::Started { target, run: job.id.clone() });
        }
        attempt.secrets = secrets::load(&policy, &machine, job)?.into();
        if request.inputs.assume_no_hard_links {
            attempt.look_for_hard_links(scope)?;
        }
        Planned::new(&mut attempt, target)?.stage(sink)?.build()?.start(sink)
    })
}

/// A mask needs something to stand on, and a later run may keep its journal there. Says whether it made the directory.
fn make_state_directory(policy: &Policy) -> bool {
    // Where this run cannot make it, no other run of this user's can.
    let make = |path| std::fs::DirBuilder::new().recursive(true).mode(0o700).create(os_path(path)).is_ok();
    policy.state.first().filter(|path| !policy.exists(path) && !os_path(path).exists()).is_some_and(make)
}
