//! The last steps, between the init's `fork` and the command's `exec`.

use std::cell::Cell;
use std::ffi::CString;
use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};

use nix::sys::signal::{SigSet, Signal};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit};
use serde::{Deserialize, Serialize};

use super::control::{self, ControlMessage, SetupError, SetupStep};
use super::landlock::PreparedRuleset;
use crate::sys::{self, Detached, ForkSafe, Strings};

/// All that the init needs to start the command. On `bwrap` it travels through a descriptor.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CommandSpec {
    pub argv: Vec<CString>,
    pub environment: Vec<CString>,
    /// The paths to try for the program.
    pub candidates: Vec<CString>,
    pub blocked: Vec<i32>,
    pub landlock: PreparedRuleset,
    pub milliseconds: Option<u64>,
    pub files: Option<u64>,
    pub processes: Option<u64>,
    /// The launcher's own soft limit on open files, which it may have raised since.
    pub soft_files: Option<u64>,
    /// Whether a cgroup for the command comes with [`ControlMessage::Go`].
    pub has_cgroup: bool,
    /// False on `landlock`, where the init is an ordinary process among the host's.
    pub has_pid_namespace: bool,
    /// Whether the command leaves the launcher's process group, and whether it takes the terminal.
    pub own_group: bool,
    pub foreground: bool,
    /// The seccomp program that reports the command's calls, for the broker or a trace.
    pub notify: Option<Vec<u8>>,
}

/// A [`CommandSpec`] in a form that needs no further allocation.
pub(crate) struct Program<'a> {
    pub spec: &'a CommandSpec,
    argv: Strings,
    environment: Strings,
    /// For a file with no `#!` line, which shells and `execvp` hand to `sh`.
    via_shell: Strings,
    mask: SigSet,
}

impl<'a> Program<'a> {
    pub fn new(spec: &'a CommandSpec) -> Self {
        let shell = [c"sh", c"-c", c"exec \"$0\" \"$@\""].map(CString::from);
        Self {
            spec,
            argv: Strings::new(spec.argv.clone()),
            environment: Strings::new(spec.environment.clone()),
            via_shell: Strings::new(shell.into_iter().chain(spec.argv.iter().cloned()).collect()),
            mask: spec.blocked.iter().filter_map(|number| Signal::try_from(*number).ok()).collect(),
        }
    }
}

/// The command's process, until it executes the program.
pub(super) struct Exec<'a> {
    pub program: &'a Program<'a>,
    pub control: BorrowedFd<'a>,
    pub ruleset: Option<&'a OwnedFd>,
    pub terminal: Option<&'a OwnedFd>,
    /// Its `cgroup.procs`.
    pub cgroup: Option<&'a OwnedFd>,
    /// The child shares the init's memory, and leaves its failure here.
    pub error: Cell<Option<SetupError>>,
}

#[expect(unsafe_code, reason = "it vouches for code that runs after a fork")]
// SAFETY: it only makes system calls on the strings of `Program`, and none is deeply nested.
unsafe impl ForkSafe for Exec<'_> {
    /// Returns only if the command could not be executed.
    fn run(&self, _: &Detached) -> i32 {
        self.error.set(Some(self.confine().err().unwrap_or_else(|| self.try_candidates())));
        127
    }
}

impl Exec<'_> {
    fn confine(&self) -> Result<(), SetupError> {
        let spec = self.program.spec;
        if spec.has_cgroup {
            // The kernel drops a descriptor that the receiver has no room for.
            let joined = self.cgroup.ok_or(Errno::MFILE).and_then(|processes| rustix::io::write(processes, b"0"));
            joined.map_err(SetupStep::Limits.failed())?;
        }
        if spec.own_group {
            rustix::process::setpgid(None, None).map_err(SetupStep::Process.failed())?;
            if spec.foreground
                && let Some(terminal) = self.terminal
            {
                rustix::termios::tcsetpgrp(terminal, rustix::process::getpid()).map_err(SetupStep::Process.failed())?;
            }
        }
        // Here and not in the init, so that the init lies outside the command's scope.
        if let Some(ruleset) = self.ruleset {
            sys::landlock_restrict(ruleset.as_fd()).map_err(SetupStep::Landlock.failed())?;
        }
        // Here, so that the init is not traced. The command never holds the listener: it is closed at once.
        if let Some(filter) = &spec.notify {
            let send =
                |listener: OwnedFd| control::send_with(self.control, ControlMessage::CallListener, &[listener.as_fd()]);
            sys::install_listener(filter).and_then(send).map_err(SetupStep::Trace.failed())?;
        }
        lower_limit(Resource::Nofile, spec.soft_files, spec.files).map_err(SetupStep::Limits.failed())?;
        // The init counts as one of the user's processes in this namespace.
        lower_limit(Resource::Nproc, None, spec.processes.map(|limit| limit + 1))
            .map_err(SetupStep::Limits.failed())?;
        // Rust programs ignore it, and `exec` would keep that.
        sys::default_action(Signal::SIGPIPE).map_err(SetupStep::Process.failed())?;
        self.program.mask.thread_set_mask().map_err(sys::errno).map_err(SetupStep::Process.failed())
    }

    fn try_candidates(&self) -> SetupError {
        let Program { spec, argv, environment, via_shell, .. } = self.program;
        let mut best = SetupStep::Execute.at(usize::MAX >> 33)(Errno::NOENT);
        for (index, path) in spec.candidates.iter().enumerate() {
            let error = SetupStep::Execute.at(index);
            match sys::execute(path, argv, environment) {
                Errno::NOEXEC => {
                    sys::execute(c"/bin/sh", via_shell, environment);
                    return error(Errno::NOEXEC);
                }
                // If the file is there, then what is missing is its loader or interpreter.
                errno @ (Errno::NOENT | Errno::ACCESS) if rustix::fs::stat(path.as_c_str()).is_ok() => {
                    if best.index >= spec.candidates.len() {
                        best = error(errno);
                    }
                }
                Errno::NOENT | Errno::NOTDIR => {}
                Errno::ACCESS | Errno::LOOP | Errno::NAMETOOLONG if spec.candidates.len() > 1 => {}
                errno => return error(errno),
            }
        }
        best
    }
}

fn lower_limit(resource: Resource, soft: Option<u64>, hard: Option<u64>) -> Result<(), Errno> {
    if soft.is_none() && hard.is_none() {
        return Ok(());
    }
    let Rlimit { current, maximum } = rustix::process::getrlimit(resource);
    let least = |limits: [Option<u64>; 3]| limits.into_iter().flatten().min();
    rustix::process::setrlimit(
        resource,
        Rlimit { current: least([current, soft, hard]), maximum: least([maximum, hard, None]) },
    )
}
