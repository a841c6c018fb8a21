//! Running a command under a policy.

use std::ffi::OsStr;
use std::io::{self, Read as _};
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt as _;
use std::panic::AssertUnwindSafe;
use std::process::ExitStatus;
use std::sync::mpsc;
use std::thread::JoinHandle;

use sbxc_compiler::text::Bytes;

use super::{Error, Policy, Target};
use crate::event::{self, Event};
use crate::host::bytes;
use crate::launch::{self, Ending, Job, LaunchError, SignalSender};

/// A command that is yet to start. Its streams are inherited unless they are set.
///
/// Each launch reads the profile and the host again, so a secret that has appeared since
/// [`Profile::compile`](crate::Profile::compile) is covered.
#[derive(Debug)]
#[must_use]
pub struct Command {
    policy: Policy,
    argv: Vec<Bytes>,
    stdio: [Option<OwnedFd>; 3],
    target: Option<Target>,
    on_warning: Option<WarningHandler>,
}

/// It only ever runs on sbxc's own threads, so a panic of the caller's cannot interrupt it.
struct WarningHandler(AssertUnwindSafe<Callback>);
type Callback = Box<dyn Fn(&str) + Send + Sync>;

impl std::fmt::Debug for WarningHandler {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("WarningHandler")
    }
}

/// A running command. Dropping it leaves the command running until it, or this process, ends.
pub struct Child {
    target: Target,
    send_signal: SignalSender,
    supervisor: JoinHandle<io::Result<Outcome>>,
}

/// How a command ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// The command's own, or exit code 124 if it ran out of time.
    pub status: ExitStatus,
    /// What `sbxc run` would have printed as warnings, from the launch to the end.
    pub warnings: Vec<String>,
    /// The target that it ran on.
    pub target: Target,
}

/// How a command ended, and what it printed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Output {
    /// As in [`Outcome`].
    pub status: ExitStatus,
    /// As in [`Outcome`].
    pub warnings: Vec<String>,
    /// As in [`Outcome`].
    pub target: Target,
    /// Empty if the stream was set.
    pub stdout: Vec<u8>,
    /// Empty if the stream was set.
    pub stderr: Vec<u8>,
}

impl Command {
    pub(super) fn new(policy: Policy, program: &OsStr) -> Self {
        Self { policy, argv: vec![bytes(program)], stdio: [None, None, None], target: None, on_warning: None }
    }

    /// Adds an argument.
    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    /// Adds arguments.
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.argv.extend(arguments.into_iter().map(bytes));
        self
    }

    /// Sets standard input: a file, a socket, or an end of [`std::io::pipe`].
    pub fn stdin(mut self, stream: impl Into<OwnedFd>) -> Self {
        self.stdio[0] = Some(stream.into());
        self
    }

    /// Sets standard output.
    pub fn stdout(mut self, stream: impl Into<OwnedFd>) -> Self {
        self.stdio[1] = Some(stream.into());
        self
    }

    /// Sets standard error.
    pub fn stderr(mut self, stream: impl Into<OwnedFd>) -> Self {
        self.stdio[2] = Some(stream.into());
        self
    }

    /// Insists on one target. The default is the first that works on this host.
    pub fn target(mut self, target: Target) -> Self {
        self.target = Some(target);
        self
    }

    /// Calls `handler` with each warning as it happens, on another thread. For the warnings of the
    /// launch, the command does not start until it has returned.
    pub fn on_warning(mut self, handler: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.on_warning = Some(WarningHandler(AssertUnwindSafe(Box::new(handler))));
        self
    }

    /// Builds the sandbox, and returns once the program has been executed in it.
    pub fn spawn(self) -> Result<Child, Error> {
        let Self { policy, argv, stdio, target, on_warning } = self;
        let (started, start) = mpsc::channel();
        // The supervisor has a thread of its own, so the caller's may end before the command does.
        let supervisor = std::thread::Builder::new().name("sbxc".into()).spawn(move || {
            let mut warnings = Vec::new();
            let mut sink = |event| {
                if let Event::Warning(warning) = event {
                    let message = event::message(&warning);
                    if let Some(WarningHandler(handler)) = &on_warning {
                        (handler.0)(&message);
                    }
                    warnings.push(message);
                }
            };
            let job = Job::new(argv, stdio);
            let launched =
                launch::launch(&policy.0.request, &policy.0.machine, target.map(Target::inner), &job, &mut sink);
            drop(job);
            // The caller is waiting in `recv`, so these cannot fail.
            let running = launched.map_err(|error| {
                let _ = started.send(Err(error));
                io::ErrorKind::NotFound
            })?;
            let target = Target::from_inner(running.target);
            let _ = started.send(Ok((target, running.signal_sender())));
            let status = match running.wait(&mut sink) {
                Ending::Status(status) => status,
                Ending::OutOfTime => ExitStatus::from_raw(i32::from(launch::OUT_OF_TIME) << 8),
            };
            Ok(Outcome { status, warnings, target })
        })?;
        match start.recv() {
            Ok(Ok((target, send_signal))) => Ok(Child { target, send_signal, supervisor }),
            Ok(Err(LaunchError::NotExecuted(error))) => Err(Error::NotExecuted(event::message(&error))),
            Ok(Err(error)) => {
                Err(Error::Refused(error.into_refusals().iter().map(event::message).collect::<Vec<_>>().join("\n")))
            }
            Err(_) => Err(Error::Refused("the launch ended without a result".into())),
        }
    }

    /// Runs the command to its end and collects what it prints. Unset input is empty.
    pub fn output(mut self) -> Result<Output, Error> {
        let ((stdout, out), (stderr, err)) = (io::pipe()?, io::pipe()?);
        let defaults = [std::fs::File::open("/dev/null")?.into(), out.into(), err.into()];
        for (stream, default) in self.stdio.iter_mut().zip(defaults) {
            stream.get_or_insert(default);
        }
        let child = self.spawn()?;
        let drain = |mut pipe: io::PipeReader| {
            let mut bytes = Vec::new();
            pipe.read_to_end(&mut bytes).map(|_| bytes)
        };
        let errors = std::thread::Builder::new().spawn(move || drain(stderr))?;
        let (stdout, stderr) = (drain(stdout)?, join(errors)?);
        let Outcome { status, warnings, target } = child.wait()?;
        Ok(Output { status, warnings, target, stdout, stderr })
    }
}

fn join<T>(thread: JoinHandle<io::Result<T>>) -> io::Result<T> {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

impl Child {
    /// The target that the command runs on.
    pub fn target(&self) -> Target {
        self.target
    }

    /// Sends the command a standard signal. Does nothing once it has ended.
    pub fn signal(&self, signal: i32) -> Result<(), Error> {
        Ok((self.send_signal)(signal)?)
    }

    /// Ends the command; on Linux, with all that it started.
    pub fn kill(&self) -> Result<(), Error> {
        self.signal(libc::SIGKILL)
    }

    /// Whether [`Self::wait`] would return at once.
    pub fn is_finished(&self) -> bool {
        self.supervisor.is_finished()
    }

    /// Waits until the command has ended and the host has been cleared up.
    pub fn wait(self) -> Result<Outcome, Error> {
        Ok(join(self.supervisor)?)
    }
}

impl std::fmt::Debug for Child {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Child").field("finished", &self.is_finished()).finish_non_exhaustive()
    }
}
