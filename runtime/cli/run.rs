//! `sbxc run`. It adds nothing to standard output, and ends as the command did.

use std::fs::File;
use std::io::Write as _;
use std::os::unix::process::ExitStatusExt as _;

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use rustix::process::{Resource, Rlimit};

use super::arguments::{Format, Run, Sandbox, Shared};
use super::console::to_stderr;
use super::context::Context;
use crate::host::{bytes, cause};
use crate::launch::event::{Event, Listener, warning};
use crate::launch::{self, Ending, Failure, Job, OUT_OF_TIME, REFUSED};
use crate::sys;

pub(super) fn run(shared: &Shared, run: &Run) -> u8 {
    let mut status_file = match run.status_fd.map(sys::duplicate).transpose() {
        Ok(fd) => fd.map(File::from),
        Err(error) => {
            to_stderr(&format!("sbxc: refused: cannot use `--status-fd`: {}\n", cause(error)));
            return REFUSED;
        }
    };
    let json = shared.format == Format::Json;
    let mut listener = |event: Event| {
        if let Some(Err(error)) = status_file.as_mut().map(|file| file.write_all(line(&event, true).as_bytes())) {
            status_file = None;
            to_stderr(&line(&warning(format!("cannot write to `--status-fd`: {}", cause(error))), json));
        }
        to_stderr(&line(&event, json));
    };
    let ending = start(shared, run, &mut listener)
        .and_then(|running| running.wait(&mut listener).map_err(Failure::of("supervise the command")));
    let (code, signal) = match ending {
        Ok(Ending::Status(status)) => (status.code(), status.signal()),
        Ok(Ending::OutOfTime) => {
            listener(Event::Note(String::from("the command ran out of time, and was ended").into()));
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

fn line(event: &Event, json: bool) -> String {
    match event {
        _ if json => format!("{}\n", serde_json::json!(event)),
        Event::Warning(text) => format!("sbxc: warning: {}\n", text.message),
        Event::Refused(text) => format!("sbxc: refused: {}\n", text.message),
        Event::Note(text) => format!("sbxc: note: {}\n", text.message),
        Event::Started { .. } | Event::Exited { .. } => String::new(),
    }
}

fn start(shared: &Shared, run: &Run, listener: Listener<'_>) -> Result<launch::Running, Failure> {
    if shared.host.is_some() {
        return Err(Failure::refused("`--host` describes another machine, so it is not for `run`".into()));
    }
    let refusal = |error: sbxc_compiler::diagnostic::Diagnostic| Failure::Refused(vec![(&error).into()]);
    let context = Context::new(shared, None).map_err(refusal)?;
    let request = context.request(&run.profile).map_err(refusal)?;
    // An ignored `SIGCHLD` is inherited, and would leave no status to wait for.
    sys::default_action(Signal::SIGCHLD).map_err(Failure::of("reset SIGCHLD"))?;
    let mask = SigSet::thread_get_mask().map_err(Failure::of("read the signal mask"))?;
    let job = Job {
        argv: run.argv.iter().map(bytes).collect(),
        stdio: [None, None, None],
        mask,
        transparent: true,
        rehearsal: None,
    };
    let running = launch::launch(&request, &context.machine, run.target.map(Sandbox::target), &job, listener)?;
    // A reader must see the end of a pipe when the command closes it.
    let null = File::options().read(true).write(true).open("/dev/null");
    if let Err(error) =
        null.and_then(|null| Ok(rustix::stdio::dup2_stdin(&null).and_then(|()| rustix::stdio::dup2_stdout(&null))?))
    {
        listener(warning(format!("cannot let go of the standard streams: {}", cause(error))));
    }
    Ok(running)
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
