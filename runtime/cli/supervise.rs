//! Standing in for a command, as `run` and `learn` do: its streams, its events and its end.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::process::ExitStatusExt as _;

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use rustix::process::{Resource, Rlimit};
use sbxc_compiler::diagnostic::Diagnostic;
use sbxc_compiler::target::Target;

use super::arguments::Shared;
use super::context::Context;
use crate::host::{Machine, bytes, cause};
use crate::launch::event::{Event, Listener, Message, Traced, note, warning};
use crate::launch::{self, Ending, Failure, Job, OUT_OF_TIME};
use crate::request::Request;
use crate::sys;
use crate::trace::Tracer;

pub(super) fn line(event: &Event, json: bool) -> String {
    match event {
        _ if json => format!("{}\n", serde_json::json!(event)),
        Event::Warning(text) => format!("sbxc: warning: {}\n", text.message),
        Event::Refused(text) => format!("sbxc: refused: {}\n", text.message),
        Event::Note(Message { traced: Some(Traced::Refusal(_)), .. }) => String::new(),
        Event::Note(text) => format!("sbxc: note: {}\n", text.message),
        Event::Started { .. } | Event::Exited { .. } => String::new(),
    }
}

pub(super) fn refusal(error: Diagnostic) -> Failure {
    Failure::Refused(vec![(&error).into()])
}

pub(super) fn context(shared: &Shared) -> Result<Context<'_>, Failure> {
    if shared.host.is_some() {
        return Err(Failure::refused("`--host` describes another machine, so it is not for `run` or `learn`".into()));
    }
    Context::new(shared, None).map_err(refusal)
}

/// A command that this process stands in for.
pub(super) fn job(argv: &[OsString], tracer: Option<Tracer>) -> Result<Job, Failure> {
    // An ignored `SIGCHLD` is inherited, and would leave no status to wait for.
    sys::default_action(Signal::SIGCHLD).map_err(Failure::of("reset SIGCHLD"))?;
    let mask = SigSet::thread_get_mask().map_err(Failure::of("read the signal mask"))?;
    let argv = argv.iter().map(bytes).collect();
    Ok(Job { argv, stdio: [None, None, None], mask, transparent: true, rehearsal: None, tracer })
}

/// Runs the command to its end. Afterwards this process has no standard input, and no standard
/// output unless the job has one of its own.
pub(super) fn supervise(
    request: &Request,
    machine: &Machine,
    target: Option<Target>,
    job: &Job,
    listener: Listener<'_>,
) -> Result<Ending, Failure> {
    let running = launch::launch(request, machine, target, job, listener)?;
    // A reader must see the end of a pipe when the command closes it.
    let let_go = |null: File| {
        rustix::stdio::dup2_stdin(&null)?;
        if let [_, None, _] = job.stdio { Ok(rustix::stdio::dup2_stdout(&null)?) } else { Ok(()) }
    };
    if let Err(error) = File::options().read(true).write(true).open("/dev/null").and_then(let_go) {
        listener(warning(format!("cannot let go of the standard streams: {}", cause(error))));
    }
    let mut listener = |event: Event| {
        job.tracer.iter().for_each(|tracer| tracer.record().overhear(&event));
        listener(event);
    };
    running.wait(&mut listener).map_err(Failure::of("supervise the command"))
}

pub(super) fn has_succeeded(ending: &Result<Ending, Failure>) -> bool {
    matches!(ending, Ok(Ending::Status(status)) if status.success())
}

/// Says how the command ended, and gives the status to exit with. A signal ends this process too.
pub(super) fn conclude(ending: Result<Ending, Failure>, listener: Listener<'_>) -> u8 {
    let (code, signal) = match ending {
        Ok(Ending::Status(status)) => (status.code(), status.signal()),
        Ok(Ending::OutOfTime) => {
            listener(note("the command ran out of time, and was ended".into()));
            (Some(OUT_OF_TIME.into()), None)
        }
        Err(failure) => {
            let status = failure.status();
            failure.messages().into_iter().map(Event::Refused).for_each(listener);
            return status;
        }
    };
    listener(Event::Exited { code, signal });
    signal.map_or(code.unwrap_or_default() as u8, die_of)
}

/// Ends this process by the signal that ended the command. Gives a shell's status if it survives.
fn die_of(signal: i32) -> u8 {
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
