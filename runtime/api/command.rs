//! Running a command under a policy.

use std::ffi::OsStr;
use std::io::{self, Read as _};
use std::os::fd::OwnedFd;
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::thread::JoinHandle;

use sbxc_compiler::text::Bytes;

use super::{Ending, Error, Event, Launch, Policy, Target};
use crate::control::answering;
use crate::event::{self, EventSink, Log};
use crate::host::bytes;
use crate::launch::{self, GrantFunction, Job, LaunchError, SignalSender};
use crate::sys::lock;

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
    log: Option<PathBuf>,
    handlers: AssertUnwindSafe<Handlers>,
}

/// They only ever run on sbxc's own threads, so a panic of the caller's cannot interrupt one.
#[derive(Default)]
#[expect(clippy::type_complexity, reason = "a name for each would say no more")]
struct Handlers {
    warning: Option<Box<dyn Fn(&str) + Send + Sync>>,
    event: Option<Box<dyn Fn(&Event) + Send + Sync>>,
    launch: Option<Box<dyn Fn(&Launch) -> bool + Send + Sync>>,
    question: Option<Box<dyn Fn(&str, u16) -> bool + Send + Sync>>,
}

impl std::fmt::Debug for Handlers {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Handlers")
    }
}

/// A running command. Dropping it leaves the command running until it, or this process, ends.
pub struct Child {
    running: Handle,
    supervisor: JoinHandle<io::Result<Outcome>>,
}

/// What the supervisor's thread hands back at the start.
struct Handle {
    id: String,
    target: Target,
    send_signal: SignalSender,
    /// `None` if the run takes no grants. It cannot be upgraded once the run is over.
    grant: AssertUnwindSafe<Option<Weak<GrantFunction>>>,
}

/// How a command ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// The command's own, or exit code 124 if it ran out of time, and 137 if out of memory.
    pub status: ExitStatus,
    /// Tells a limit's 124 or 137 apart from the same code of the command's own.
    pub ending: Ending,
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
    pub ending: Ending,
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
        Self {
            policy,
            argv: vec![bytes(program)],
            stdio: [None, None, None],
            target: None,
            log: None,
            handlers: Default::default(),
        }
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
        self.handlers.warning = Some(Box::new(handler));
        self
    }

    /// Calls `handler` with each event as it happens, on another thread. A slow one holds up only the events that follow.
    pub fn on_event(mut self, handler: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        self.handlers.event = Some(Box::new(handler));
        self
    }

    /// Calls `handler` once the sandbox is built, on another thread. If it returns false, the command never starts.
    pub fn before_start(mut self, handler: impl Fn(&Launch) -> bool + Send + Sync + 'static) -> Self {
        self.handlers.launch = Some(Box::new(handler));
        self
    }

    /// Calls `handler` with the host and port of a connection that an `ask` covers, each on a thread of its own.
    ///
    /// The connection waits for up to a minute. True grants that host and port for the rest of the run.
    pub fn on_question(mut self, handler: impl Fn(&str, u16) -> bool + Send + Sync + 'static) -> Self {
        self.handlers.question = Some(Box::new(handler));
        self
    }

    /// Appends every event to a file, as `--log` does.
    pub fn log(mut self, file: impl AsRef<Path>) -> Self {
        self.log = Some(file.as_ref().into());
        self
    }

    /// Builds the sandbox, and returns once the program has been executed in it.
    pub fn spawn(self) -> Result<Child, Error> {
        let (started, start) = mpsc::channel();
        // The supervisor has a thread of its own, so the caller's may end before the command does.
        let supervisor = std::thread::Builder::new().name("sbxc".into()).spawn(move || {
            // The caller is waiting in `recv`, so neither send can fail.
            self.supervise(|running| drop(started.send(Ok(running)))).map_err(|error| {
                let _ = started.send(Err(error));
                io::ErrorKind::NotFound.into()
            })
        })?;
        let running = start.recv().map_err(|_| Error::Refused("the launch ended without a result".into()))??;
        Ok(Child { running, supervisor })
    }

    fn supervise(self, on_start: impl FnOnce(Handle)) -> Result<Outcome, Error> {
        let Self { policy, argv, stdio, target, log, handlers: AssertUnwindSafe(handlers) } = self;
        let (mut job, warnings) = (Job::new(argv, stdio), Arc::<Mutex<Vec<String>>>::default());
        let log = log.map(|file| Log::open(&file, &job.id).map(Arc::new)).transpose()?;
        (job.log, job.is_heard) = (log.clone(), handlers.event.is_some());
        job.harness = handlers.question.map(|answer| answering(answer).map(Arc::new)).transpose()?;
        if let Some(consent) = handlers.launch {
            let warnings = Arc::clone(&warnings);
            let launch = move |target| Launch { target: Target::from_inner(target), warnings: lock(&warnings).clone() };
            job.consent = Some(Box::new(move |target| consent(&launch(target))));
        }
        let mut deliver = |event: event::Event| {
            if let Some(handler) = &handlers.event {
                handler(&Event::of(&event));
            }
            if let event::Event::Warning(warning) = event {
                let message = event::message(&warning);
                if let Some(handler) = &handlers.warning {
                    handler(&message);
                }
                lock(&warnings).push(message);
            }
        };
        let mut sink = |event| match &log {
            Some(log) => log.pass_on(event, &mut deliver),
            None => deliver(event),
        };
        let launched = launch::launch(&policy.0.request, &policy.0.machine, target.map(Target::inner), &job, &mut sink);
        let id = std::mem::take(&mut job.id);
        drop(job);
        let running = launched.map_err(|error| refuse(error, &mut sink))?;
        let target = Target::from_inner(running.target);
        let grant = AssertUnwindSafe(running.grant.as_ref().map(Arc::downgrade));
        on_start(Handle { id, target, send_signal: running.signal_sender(), grant });
        let ending = running.wait(&mut sink);
        ending.report(&mut sink);
        let ((ending, status), warnings) = (Ending::of(ending), std::mem::take(&mut *lock(&warnings)));
        Ok(Outcome { status, ending, warnings, target })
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
        let Outcome { status, ending, warnings, target } = child.wait()?;
        Ok(Output { status, ending, warnings, target, stdout, stderr })
    }
}

fn refuse(error: LaunchError, sink: EventSink<'_>) -> Error {
    let kind = if matches!(error, LaunchError::NotExecuted(_)) { Error::NotExecuted } else { Error::Refused };
    let refusals = error.into_refusals();
    let error = kind(refusals.iter().map(event::message).collect::<Vec<_>>().join("\n"));
    refusals.into_iter().map(event::Event::Refused).for_each(sink);
    error
}

fn join<T>(thread: JoinHandle<io::Result<T>>) -> io::Result<T> {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

impl Child {
    /// The target that the command runs on.
    pub fn target(&self) -> Target {
        self.running.target
    }

    /// What names this run in the log, and to `sbxc allow`, `changes` and `undo`.
    pub fn id(&self) -> &str {
        &self.running.id
    }

    /// Grants one `read`, `write` or `connect` that lies within an `ask`. It is read as syntax.
    pub fn allow(&self, statement: &str) -> Result<(), Error> {
        let not_granted = |reason: &str| Error::NotGranted(reason.into());
        let grant = self.running.grant.as_ref().ok_or_else(|| not_granted("the profile has no `ask`"))?;
        let grant = grant.upgrade().ok_or_else(|| not_granted("the run has ended"))?;
        grant(statement).map(drop).map_err(Error::NotGranted)
    }

    /// Sends the command a standard signal. Does nothing once it has ended.
    pub fn signal(&self, signal: i32) -> Result<(), Error> {
        Ok((self.running.send_signal)(signal)?)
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
