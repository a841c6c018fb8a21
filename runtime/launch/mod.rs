//! From a request and a command to a running sandbox.

mod aftermath;
pub(crate) mod aside;
pub(crate) mod event;
mod exposure;
#[cfg(target_os = "linux")]
pub(crate) mod linux;
mod network;
pub(crate) mod prepare;
mod seatbelt;
mod session;

use std::collections::BTreeMap;
use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};
use std::process::ExitStatus;
use std::thread::{Scope, ScopedJoinHandle};

use nix::sys::signal::SigSet;
use sbxc_compiler::diagnostic::{Diagnostic, Report};
use sbxc_compiler::host::{FileKind, Host as _};
use sbxc_compiler::ir::{Cap, CapKind, Policy};
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::resolve::has_hard_links;
use sbxc_compiler::target::Target;
use sbxc_compiler::text::Bytes;

use self::aftermath::Aftermath;
use self::aside::{Asides, Voice};
use self::event::{Event, Listener, Message};
use self::prepare::Prepared;
use crate::gateway::Gateway;
use crate::host::{Machine, OS, cause};
use crate::request::Request;
use crate::trace::{Tracer, Tracing};

/// How often to plan again when the host changes between planning and mounting.
const ATTEMPTS: usize = 20;
/// From this many denied directories on, a second thread looks into them.
const WORTH_A_THREAD: usize = 8;
const HAS_HARD_LINKS: &str = "a capped file has a hard link";

/// The exit code of a command that hit `limit time`, as with `timeout`.
pub(crate) const OUT_OF_TIME: u8 = 124;
/// The exit code when the command never started.
pub(crate) const REFUSED: u8 = 125;

/// The command, and how it is attached.
pub(crate) struct Job {
    pub argv: Vec<Bytes>,
    /// `None` inherits.
    pub stdio: [Option<OwnedFd>; 3],
    /// The signals that the command starts with blocked.
    pub mask: SigSet,
    /// Whether the launcher stands in for the command, passing on its signals and its terminal.
    pub transparent: bool,
    pub rehearsal: Option<Rehearsal>,
    /// Only Linux has calls to give it.
    pub tracer: Option<Tracer>,
}

/// A run of `sbxc test`. Its proxy dials nothing, and on Linux its command is given the connector.
pub(crate) struct Rehearsal {
    /// Variables to pretend that the launcher has, to see whether they pass.
    pub planted: Vec<Bytes>,
}

/// Why the command did not start.
#[derive(Debug)]
pub(crate) enum Failure {
    /// The host is no longer as it was planned for.
    Changed(String),
    /// The target does not work on this host; another may.
    Unavailable(String),
    Refused(Vec<Message>),
    /// The sandbox was ready, but the program was not: 126 or 127, and why.
    NotExecuted(u8, String),
}

impl Failure {
    pub fn refused(text: String) -> Self {
        Self::Refused(vec![text.into()])
    }

    pub fn rejected(diagnostics: &[Diagnostic]) -> Self {
        Self::Refused(diagnostics.iter().filter(|diagnostic| diagnostic.is_error()).map(Message::from).collect())
    }

    /// For `map_err`: a step of the launcher's own that failed.
    pub fn of<E: Into<std::io::Error>>(what: &str) -> impl FnOnce(E) -> Self {
        move |error| Self::refused(format!("cannot {what}: {}", cause(error)))
    }

    pub fn status(&self) -> u8 {
        if let Self::NotExecuted(status, _) = self { *status } else { REFUSED }
    }

    pub fn messages(self) -> Vec<Message> {
        match self {
            Self::Refused(messages) => messages,
            Self::Changed(text) | Self::Unavailable(text) | Self::NotExecuted(_, text) => {
                vec![text.into()]
            }
        }
    }
}

/// How the command ended.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Ending {
    Status(ExitStatus),
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux keeps time"))]
    OutOfTime,
}

/// A command that has started.
pub(crate) struct Running {
    process: Process,
    prepared: Prepared,
    aftermath: Aftermath,
    scratch: Option<tempfile::TempDir>,
    gateway: Option<Gateway>,
    tracing: Option<Tracing>,
    asides: Option<Asides>,
}

enum Process {
    #[cfg(target_os = "linux")]
    Linux(Box<linux::supervisor::Supervisor>),
    Seatbelt(seatbelt::Child),
}

/// Sends signals to a running command from any thread.
pub(crate) type Remote = Box<dyn Fn(i32) -> std::io::Result<()> + Send + Sync>;

/// One try at one target.
struct Attempt<'a> {
    request: &'a Request,
    machine: &'a Machine,
    job: &'a Job,
    report: Report,
    /// Held back until the sandbox is ready, so that planning again does not repeat them.
    events: Vec<Event>,
    /// What stands in for `scratch` on a target that has no mounts.
    scratch: Option<AbsPath>,
    /// Gives true if the plan was wrong to assume that no capped file has a hard link.
    hard_links: Option<ScopedJoinHandle<'a, bool>>,
    asides: Option<Asides>,
}

impl<'a> Attempt<'a> {
    fn new(request: &'a Request, machine: &'a Machine, job: &'a Job) -> Self {
        let (report, events, scratch, hard_links, asides) = Default::default();
        Self { request, machine, job, report, events, scratch, hard_links, asides }
    }

    /// For a thread that reports while the command runs.
    fn voice(&mut self) -> Voice {
        self.asides.get_or_insert_default().voice()
    }

    fn look_for_hard_links(&mut self, scope: &'a Scope<'a, '_>, policy: &'a Policy) -> Result<(), Failure> {
        let machine = self.machine;
        let look = move || has_hard_links(policy, machine);
        let is_directory =
            |cap: &&Cap| cap.kind == CapKind::Deny && policy.kind(&cap.route.path) == Some(FileKind::Directory);
        if policy.caps.iter().filter(is_directory).count() < WORTH_A_THREAD {
            return if look() { Err(Failure::Changed(HAS_HARD_LINKS.into())) } else { Ok(()) };
        }
        let thread = aside::without_signals(|| std::thread::Builder::new().spawn_scoped(scope, look));
        self.hard_links = Some(thread.map_err(Failure::of("start a thread"))?);
        Ok(())
    }

    fn rejection(&mut self) -> Failure {
        Failure::rejected(&std::mem::take(&mut self.report).finish())
    }

    /// From here on there is something to clear up, so signals wait to be passed on. Until now
    /// they end the launcher, as they would have ended the command.
    fn hold_signals(&self) -> Result<(), Failure> {
        if self.job.transparent { relayed().thread_block().map_err(Failure::of("block signals")) } else { Ok(()) }
    }

    /// Whether [`Self::announce`] would do nothing.
    #[cfg(target_os = "linux")]
    fn is_quiet(&self) -> bool {
        self.hard_links.is_none()
            && self.events.is_empty()
            && self.report.iter().all(|warning| warning.code.is_advice())
    }

    /// The last step before the command starts: confirms the plan, and says all there is to say.
    fn announce(&mut self, listener: Listener<'_>) -> Result<(), Failure> {
        if self.hard_links.take().is_some_and(|thread| thread.join().unwrap_or(true)) {
            return Err(Failure::Changed(HAS_HARD_LINKS.into()));
        }
        let warnings = std::mem::take(&mut self.report).finish();
        let warnings = warnings.iter().filter(|warning| !warning.code.is_advice());
        warnings.map(|warning| Event::Warning(warning.into())).chain(self.events.drain(..)).for_each(listener);
        Ok(())
    }

    /// The command's environment.
    fn environment(&self, policy: &Policy) -> BTreeMap<Bytes, Bytes> {
        let mut inherited = std::borrow::Cow::Borrowed(&self.machine.facts().variables);
        for name in self.job.rehearsal.iter().flat_map(|rehearsal| &rehearsal.planted) {
            inherited.to_mut().entry(name.clone()).or_insert_with(|| "planted".into());
        }
        let mut environment = policy.environment.apply(&inherited);
        environment.extend(self.scratch.iter().map(|path| ("TMPDIR".into(), path.bytes().into())));
        let moved = policy.workdir != self.machine.facts().cwd && !policy.environment.set.contains_key("PWD");
        if let Some(pwd) = environment.get_mut(&"PWD".into()).filter(|_| moved) {
            *pwd = policy.workdir.bytes().into();
        }
        environment
    }
}

impl Job {
    fn streams(&self) -> [BorrowedFd<'_>; 3] {
        let [input, output, error] = self.stdio.each_ref().map(|stream| stream.as_ref().map(OwnedFd::as_fd));
        [
            input.unwrap_or(rustix::stdio::stdin()),
            output.unwrap_or(rustix::stdio::stdout()),
            error.unwrap_or(rustix::stdio::stderr()),
        ]
    }

    fn check(&self) -> Result<(), Failure> {
        if self.argv.iter().any(|argument| argument.contains(&0)) {
            return Err(Failure::refused("an argument holds a NUL byte".into()));
        }
        for (number, stream) in self.streams().into_iter().enumerate() {
            let mode = rustix::fs::fstat(stream).map_err(Failure::of("look at the standard streams"))?.st_mode;
            if rustix::fs::FileType::from_raw_mode(mode).is_dir() {
                return Err(Failure::refused(format!(
                    "descriptor {number} is a directory, which would be a way out of the sandbox"
                )));
            }
        }
        Ok(())
    }
}

/// Starts the command under `target`, or under the first target that works here.
pub(crate) fn launch(
    request: &Request,
    machine: &Machine,
    target: Option<Target>,
    job: &Job,
    listener: Listener<'_>,
) -> Result<Running, Failure> {
    job.check()?;
    let usual = Target::ALL.into_iter().filter(|target| target.os() == OS);
    let mut reasons = Vec::new();
    for target in target.map_or_else(|| usual.collect(), |target| vec![target]) {
        match launch_on(request, machine, target, job, listener) {
            Err(Failure::Unavailable(reason)) => {
                reasons.push(format!("the {} target does not work here: {reason}", target.name()).into())
            }
            // The last resort cannot hold this policy, so say why the better targets are out too.
            Err(Failure::Refused(messages)) => return Err(Failure::Refused([reasons, messages].concat())),
            other => return other,
        }
    }
    Err(Failure::Refused(reasons))
}

fn launch_on(
    request: &Request,
    machine: &Machine,
    target: Target,
    job: &Job,
    listener: Listener<'_>,
) -> Result<Running, Failure> {
    if target.os() != OS {
        return Err(Failure::Unavailable("it is for another system; `sbxc compile` can still print it".into()));
    }
    let mut change = String::new();
    // Secrets rarely have hard links, so the first plan assumes none, and is checked meanwhile.
    let mut hopeful = request.clone();
    hopeful.inputs.assume_no_hard_links = true;
    for request in std::iter::once(&hopeful).chain(std::iter::repeat_n(request, ATTEMPTS)) {
        let machine = machine.again(OS);
        let mut report = Report::for_launch();
        let Some(policy) = request.compile(&machine, &machine, &mut report) else {
            return Err(Failure::rejected(&report.finish()));
        };
        let started = std::thread::scope(|scope| {
            let mut attempt = Attempt { report, ..Attempt::new(request, &machine, job) };
            if request.inputs.assume_no_hard_links {
                attempt.look_for_hard_links(scope, &policy)?;
            }
            match target {
                #[cfg(target_os = "linux")]
                Target::Native | Target::Bwrap | Target::Landlock => {
                    linux::launch(&mut attempt, &policy, target, listener)
                }
                _ => seatbelt::launch(&mut attempt, &policy, seatbelt::SANDBOX_EXEC.as_ref(), listener),
            }
        });
        match started {
            Err(Failure::Changed(what)) => change = what,
            Ok(running) => {
                listener(Event::Started { target: target.name() });
                return Ok(running);
            }
            Err(failure) => return Err(failure),
        }
    }
    Err(Failure::refused(format!("the host changed under each of {ATTEMPTS} plans; the last time: {change}")))
}

impl Running {
    pub fn remote(&self) -> Remote {
        match &self.process {
            #[cfg(target_os = "linux")]
            Process::Linux(supervisor) => supervisor.remote(),
            Process::Seatbelt(child) => child.remote(),
        }
    }

    /// Waits for the command, clears up, and reports what it left behind.
    pub fn wait(mut self, listener: Listener<'_>) -> std::io::Result<Ending> {
        #[cfg_attr(not(target_os = "linux"), expect(unused_variables, reason = "only Linux watches meanwhile"))]
        let mut wait = |listener: Listener<'_>| match &mut self.process {
            #[cfg(target_os = "linux")]
            Process::Linux(supervisor) => supervisor.supervise(&self.aftermath, listener),
            Process::Seatbelt(child) => child.wait(),
        };
        let ending = match &mut self.asides {
            Some(asides) => asides.during(listener, wait),
            None => wait(listener),
        };
        // Threads end while the kernel takes the sandbox down, which costs the run no time.
        self.gateway.iter_mut().for_each(Gateway::pause);
        let ending = match self.process {
            #[cfg(target_os = "linux")]
            Process::Linux(supervisor) => supervisor.close().map_err(Into::into).and(ending),
            Process::Seatbelt(_) => ending,
        };
        if let Some(gateway) = self.gateway {
            gateway.close(matches!(ending, Ok(Ending::Status(status)) if status.success()));
        }
        drop(self.tracing);
        self.asides.into_iter().for_each(|asides| asides.finish(listener));
        if let Some(Err(error)) = self.scratch.map(tempfile::TempDir::close) {
            listener(event::warning(format!("cannot remove the scratch directory: {}", cause(error))));
        }
        self.prepared.release(listener);
        self.aftermath.report(listener);
        ending
    }
}

/// The signals that a transparent launcher blocks and passes on. Faults and `SIGPIPE` are its own.
pub(crate) fn relayed() -> SigSet {
    use nix::sys::signal::Signal::*;
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT]
        .into_iter()
        .collect()
}

/// Stops this process as the command was stopped, so that the caller's job control sees it.
fn stop_with(signal: nix::sys::signal::Signal) -> nix::Result<()> {
    nix::sys::signal::raise(signal)?;
    SigSet::from(signal).thread_unblock()?;
    SigSet::from(signal).thread_block()
}

/// The paths to try for a program, as a shell would.
fn candidates(program: &[u8], search_path: Option<&Bytes>) -> Vec<Vec<u8>> {
    if program.contains(&b'/') || program.is_empty() {
        return vec![program.to_vec()];
    }
    let directories =
        search_path.map_or(b"/usr/local/bin:/usr/bin:/bin".as_slice(), |path| path).split(|byte| *byte == b':');
    directories.map(|directory| [if directory.is_empty() { b"." } else { directory }, b"/", program].concat()).collect()
}
