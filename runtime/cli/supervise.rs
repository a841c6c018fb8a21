//! Wrapping a command, as `run` and `learn` do: its streams, its events and its end.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::process::ExitStatusExt as _;

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use rustix::process::{Resource, Rlimit};
use sbxc_compiler::backend::Target;

use super::arguments::Shared;
use super::context::Context;
use crate::event::{Event, EventSink, Refusal, Warning};
use crate::host::{Machine, bytes};
use crate::launch::{self, Ending, Job, LaunchError};
use crate::request::CompileRequest;
use crate::sys;
use crate::trace::Tracer;

pub(super) fn context(shared: &Shared) -> Result<Context<'_>, LaunchError> {
    if shared.host.is_some() {
        return Err(Refusal::DescribedHost.into());
    }
    Ok(Context::new(shared, None)?)
}

/// A command that this process wraps.
pub(super) fn job(argv: &[OsString], tracer: Option<&Tracer>) -> Result<Job, LaunchError> {
    // An ignored `SIGCHLD` is inherited, and would leave no status to wait for.
    sys::default_action(Signal::SIGCHLD).map_err(LaunchError::cannot("reset SIGCHLD"))?;
    let mask = SigSet::thread_get_mask().map_err(LaunchError::cannot("read the signal mask"))?;
    let argv = argv.iter().map(bytes).collect();
    let observer = tracer.map(|tracer| std::sync::Arc::new(tracer.clone()) as _);
    Ok(Job { mask, wraps_command: true, observer, ..Job::new(argv, [None, None, None]) })
}

/// Runs the command to its end. Afterwards this process has no standard input, and no standard
/// output unless the job has one of its own.
pub(super) fn supervise(
    request: &CompileRequest,
    machine: &Machine,
    target: Option<Target>,
    job: &Job,
    sink: EventSink<'_>,
) -> Result<Ending, LaunchError> {
    let running = launch::launch(request, machine, target, job, sink)?;
    // A reader must see the end of a pipe when the command closes it.
    let release = |null: File| {
        rustix::stdio::dup2_stdin(&null)?;
        if let [_, None, _] = job.stdio { Ok(rustix::stdio::dup2_stdout(&null)?) } else { Ok(()) }
    };
    if let Err(error) = File::options().read(true).write(true).open("/dev/null").and_then(release) {
        sink(Warning::StreamsNotReleased(error.into()).into());
    }
    Ok(running.wait(sink))
}

pub(super) fn has_succeeded(ending: &Result<Ending, LaunchError>) -> bool {
    ending.as_ref().is_ok_and(|ending| ending.is_success())
}

/// Says how the command ended, and gives the status to exit with. A signal ends this process too.
pub(super) fn conclude(ending: Result<Ending, LaunchError>, sink: EventSink<'_>) -> u8 {
    match ending {
        Ok(ending) => {
            ending.report(sink);
            ending.status().signal().map_or(ending.status().code().unwrap_or_default() as u8, raise_own)
        }
        Err(error) => {
            let status = error.status();
            error.into_refusals().into_iter().map(Event::Refused).for_each(sink);
            status
        }
    }
}

/// Ends this process by the signal that ended the command. Gives a shell's status if it survives.
fn raise_own(signal: i32) -> u8 {
    // Each step only makes the imitation closer, and the fallback below stands in for all of them.
    // The command has dumped its own core, which sbxc's must not overwrite.
    let _ = rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    if let Ok(known) = Signal::try_from(signal) {
        let _ = sys::default_action(known);
        let _ = SigSet::from(known).thread_swap_mask(SigmaskHow::SIG_UNBLOCK);
    }
    sys::raise(signal);
    128u8.wrapping_add(signal as u8)
}
