//! The macOS launcher: `sandbox-exec -p PROFILE -- COMMAND`.
//!
//! It uses nothing that only macOS has, so that its tests run on Linux with a stand-in program.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt as _;
use std::os::unix::process::ExitStatusExt as _;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::{Arc, Mutex, PoisonError};

use nix::sys::signal::Signal;
use nix::unistd::Pid;
use rustix::process::{WaitId, WaitIdOptions, WaitOptions};
use sbxc_compiler::eval::{Evaluator, Reading};
use sbxc_compiler::ir::Access;
use sbxc_compiler::locate::{End, Locator};
use sbxc_compiler::target::gateway::add_variables;
use sbxc_compiler::target::{Artifact, Options, Target};
use sbxc_compiler::text::Bytes;
use sbxc_compiler::verify::Verified;

use super::aftermath::Aftermath;
use super::event::{Listener, note};
use super::{Attempt, Ending, Failure, Process, Remote, Running, network, prepare, session};
use crate::host::{OS, cause, os_path};

pub(super) const SANDBOX_EXEC: &str = "/usr/bin/sandbox-exec";
const TRACING: &str = r#"macOS reports refusals only to its log; to see them, run this in another terminal: log stream --style compact --predicate 'sender == "Sandbox"'"#;

pub(super) struct Child {
    /// `None` once the process has been reaped, and its id may be another's.
    pid: Arc<Mutex<Option<Pid>>>,
    transparent: bool,
}

pub(super) fn launch(
    attempt: &mut Attempt<'_>,
    policy: &Verified,
    program: &Path,
    listener: Listener<'_>,
) -> Result<Running, Failure> {
    let evaluator = Evaluator::new(policy, Reading::Effective);
    let mut ports = network::ports(attempt, policy)?;
    let (session, scratch) = session::open(attempt, policy, ports.as_mut())?;
    let mut environment = attempt.environment(policy);
    if let Some(port) = session.proxy {
        let command = format!("/usr/bin/nc -X connect -x 127.0.0.1:{port} %h %p");
        add_variables(&mut environment, &policy.environment, port, Some(command));
    }
    let options = Options { target: Target::Seatbelt, standalone: false, session };
    let lowered = attempt.request.lower(policy, attempt.machine, &options, &mut attempt.report);
    let Some(Artifact::Seatbelt(plan)) = lowered.map(|lowered| lowered.artifact) else {
        return Err(attempt.rejection());
    };
    find_program(attempt, &evaluator, environment.get(&"PATH".into()))?;
    attempt.hold_signals()?;
    let prepared = prepare::prepare(&plan.preparation)?;
    let aftermath = Aftermath::new(policy, attempt.machine.again(OS), &[]);
    attempt.events.extend(attempt.job.tracer.iter().map(|_| note(TRACING.into())));
    attempt.announce(listener)?;
    aftermath.set_redirects_aside(listener);
    let gateway = network::serve(attempt, ports)?;

    let job = attempt.job;
    let mut command = std::process::Command::new(program);
    command.args(["-p", &plan.profile, "--"]).args(job.argv.iter().map(|argument| OsStr::from_bytes(argument)));
    command
        .env_clear()
        .envs(environment.iter().map(|(name, value)| (OsStr::from_bytes(name), OsStr::from_bytes(value))));
    let [input, output, error] =
        job.streams().map(|stream| stream.try_clone_to_owned().map_err(Failure::of("pass a stream on")));
    command.current_dir(os_path(&plan.workdir)).stdin(input?).stdout(output?).stderr(error?);
    let child = crate::sys::isolate(&mut command, Vec::new(), job.mask).and_then(|()| command.spawn());
    let child = child
        .map_err(|error| Failure::Unavailable(format!("cannot start `{}`: {}", program.display(), cause(error))))?;
    let pid = Arc::new(Mutex::new(Some(Pid::from_raw(child.id() as i32))));
    Ok(Running {
        process: Process::Seatbelt(Child { pid, transparent: job.transparent }),
        prepared,
        aftermath,
        scratch,
        gateway,
        tracing: None,
        asides: attempt.asides.take(),
    })
}

/// `sandbox-exec` exits with 71 for a missing program, which the program itself might too.
fn find_program(attempt: &Attempt<'_>, evaluator: &Evaluator<'_>, search_path: Option<&Bytes>) -> Result<(), Failure> {
    let program = attempt.job.argv.first().cloned().unwrap_or_default();
    let mut locator = Locator::new(attempt.machine);
    let found = super::candidates(&program, search_path)
        .into_iter()
        .filter_map(|path| locator.locate(&evaluator.policy().workdir.spell(&path)).ok());
    let present: Vec<_> = found.filter(|found| matches!(found.end, End::Present(_))).collect();
    match present.first() {
        _ if present.iter().any(|found| evaluator.view(&found.route.path).on_host() > Access::None) => Ok(()),
        Some(hidden) => {
            Err(Failure::NotExecuted(126, format!("`{}` is not granted by the profile", hidden.route.path)))
        }
        None => Err(Failure::NotExecuted(127, format!("`{program}`: command not found"))),
    }
}

impl Child {
    pub fn remote(&self) -> Remote {
        let pid = Arc::clone(&self.pid);
        Box::new(move |signal| match *pid.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(pid) => Ok(nix::sys::signal::kill(pid, Signal::try_from(signal)?)?),
            None => Ok(()),
        })
    }

    pub fn wait(&self) -> io::Result<Ending> {
        let known = *self.pid.lock().unwrap_or_else(PoisonError::into_inner);
        let pid = known.and_then(|pid| rustix::process::Pid::from_raw(pid.as_raw())).ok_or(io::ErrorKind::NotFound)?;
        if self.transparent {
            relay_signals(self.remote())?;
        }
        // Only look: the id must stay ours until no signal can be sent to it any more.
        let flags = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        rustix::io::retry_on_intr(|| rustix::process::waitid(WaitId::Pid(pid), flags))?;
        self.pid.lock().unwrap_or_else(PoisonError::into_inner).take();
        let (_, status) = rustix::process::waitpid(Some(pid), WaitOptions::empty())?.ok_or(io::ErrorKind::NotFound)?;

        Ok(Ending::Status(ExitStatus::from_raw(status.as_raw())))
    }
}

/// The command shares this process's group, so what a terminal sends reaches it by itself.
fn relay_signals(remote: Remote) -> io::Result<()> {
    let terminal = std::fs::File::open("/dev/tty").ok();
    let in_foreground =
        move || terminal.as_ref().is_some_and(|tty| rustix::termios::tcgetpgrp(tty) == Ok(rustix::process::getpgrp()));
    let relay = move || -> io::Result<()> {
        loop {
            let signal = super::relayed().wait()?;
            let stops = matches!(signal, Signal::SIGTSTP | Signal::SIGTTIN | Signal::SIGTTOU);
            let typed = stops || matches!(signal, Signal::SIGINT | Signal::SIGQUIT | Signal::SIGWINCH);
            if !(typed && in_foreground()) {
                remote(signal as i32)?;
            }
            if stops {
                super::stop_with(signal)?;
            }
        }
    };
    std::thread::Builder::new().spawn(relay).map(drop)
}

#[cfg(test)]
mod tests;
