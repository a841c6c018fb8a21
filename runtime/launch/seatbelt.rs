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
use sbxc_compiler::backend::LaunchFacts;
use sbxc_compiler::backend::seatbelt::SeatbeltPlan;
use sbxc_compiler::eval::{Evaluator, Reading};
use sbxc_compiler::ir::Access;
use sbxc_compiler::locate::{End, Locator};
use sbxc_compiler::text::Bytes;

use super::attempt::Attempt;
use super::ending::{Ending, SignalSender};
use super::environment::{self, Variables};
use super::error::LaunchError;
use super::job::Job;
use super::signals;
use crate::event::{ExecError, Note};
use crate::host::os_path;

/// All that `sandbox-exec` is started with.
pub(super) struct Invocation<'a> {
    pub plan: SeatbeltPlan,
    program: &'a Path,
    job: &'a Job,
    variables: Variables,
}

/// `sandbox-exec`, which has become the command.
pub(super) struct SandboxExec {
    /// `None` once the process has been reaped, and its id may be another's.
    pid: Arc<Mutex<Option<Pid>>>,
    wraps_command: bool,
}

impl<'a> Invocation<'a> {
    pub fn new(attempt: &mut Attempt<'a>, facts: &LaunchFacts, plan: SeatbeltPlan) -> Result<Self, LaunchError> {
        let mut variables = environment::variables(attempt, facts);
        if let Some(port) = facts.proxy {
            let command = format!("/usr/bin/nc -X connect -x 127.0.0.1:{port} %h %p");
            environment::add_proxy(&mut variables, attempt.policy, port, Some(command));
        }
        find_program(attempt, variables.get(&"PATH".into())).map_err(LaunchError::NotExecuted)?;
        if facts.observes_calls {
            attempt.events.push(Note::TraceOnSeatbelt.into());
        }
        Ok(Self { plan, program: attempt.sandbox_exec, job: attempt.job, variables })
    }

    pub fn spawn(&self) -> Result<SandboxExec, LaunchError> {
        let Self { plan, program, job, variables } = self;
        let mut command = std::process::Command::new(program);
        command.args(["-p", &plan.profile, "--"]).args(job.argv.iter().map(|argument| OsStr::from_bytes(argument)));
        command
            .env_clear()
            .envs(variables.iter().map(|(name, value)| (OsStr::from_bytes(name), OsStr::from_bytes(value))));
        let [input, output, error] =
            job.streams().map(|stream| stream.try_clone_to_owned().map_err(LaunchError::cannot("pass a stream on")));
        command.current_dir(os_path(&plan.workdir)).stdin(input?).stdout(output?).stderr(error?);
        let child = crate::sys::isolate(&mut command, Vec::new(), job.mask).and_then(|()| command.spawn());
        let child =
            child.map_err(|error| LaunchError::unavailable(format!("start `{}`", program.display()), error, None))?;
        let pid = Arc::new(Mutex::new(Some(Pid::from_raw(child.id() as i32))));
        Ok(SandboxExec { pid, wraps_command: job.wraps_command })
    }
}

/// `sandbox-exec` exits with 71 for a missing program, which the program itself might too.
fn find_program(attempt: &Attempt<'_>, search_path: Option<&Bytes>) -> Result<(), ExecError> {
    let evaluator = Evaluator::new(attempt.policy, Reading::Effective);
    let program = attempt.job.argv.first().cloned().unwrap_or_default();
    let mut locator = Locator::new(attempt.machine);
    let found = environment::candidates(&program, search_path)
        .into_iter()
        .filter_map(|path| locator.locate(&evaluator.policy().workdir.spell(&path)).ok());
    let present: Vec<_> = found.filter(|found| matches!(found.end, End::Present(_))).collect();
    match present.first() {
        _ if present.iter().any(|found| evaluator.view(&found.route.path).on_host() > Access::None) => Ok(()),
        Some(hidden) => Err(ExecError::NotGranted(hidden.route.path.clone())),
        None => Err(ExecError::NotFound(program)),
    }
}

impl SandboxExec {
    pub fn signal_sender(&self) -> SignalSender {
        let pid = Arc::clone(&self.pid);
        Box::new(move |signal| match *pid.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(pid) => Ok(nix::sys::signal::kill(pid, Signal::try_from(signal)?)?),
            None => Ok(()),
        })
    }

    pub fn wait(&self) -> io::Result<Ending> {
        let known = *self.pid.lock().unwrap_or_else(PoisonError::into_inner);
        let pid = known.and_then(|pid| rustix::process::Pid::from_raw(pid.as_raw())).ok_or(io::ErrorKind::NotFound)?;
        if self.wraps_command {
            relay_signals(self.signal_sender())?;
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
fn relay_signals(send: SignalSender) -> io::Result<()> {
    let terminal = std::fs::File::open("/dev/tty").ok();
    let in_foreground =
        move || terminal.as_ref().is_some_and(|tty| rustix::termios::tcgetpgrp(tty) == Ok(rustix::process::getpgrp()));
    let relay = move || -> io::Result<()> {
        loop {
            let signal = signals::relayed().wait()?;
            let stops = matches!(signal, Signal::SIGTSTP | Signal::SIGTTIN | Signal::SIGTTOU);
            let typed = stops || matches!(signal, Signal::SIGINT | Signal::SIGQUIT | Signal::SIGWINCH);
            if !(typed && in_foreground()) {
                send(signal as i32)?;
            }
            if stops {
                signals::stop_with(signal)?;
            }
        }
    };
    std::thread::Builder::new().spawn(relay).map(drop)
}
