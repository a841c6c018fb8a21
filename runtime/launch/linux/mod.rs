//! Launching on Linux.

pub(crate) mod bwrap;
pub(crate) mod command;
mod diagnosis;
mod init;
mod landlock;
mod mounts;
pub(crate) mod native;
mod network;
pub(crate) mod remask;
pub(super) mod supervisor;
mod wire;

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fs::File;
use std::io::{self, Seek as _, Write as _};
use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, Resource, Rlimit, WaitOptions};
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::target::mounts::Input;
use sbxc_compiler::target::{Artifact, LinuxPlan, Options, Target, gateway};
use sbxc_compiler::text::Bytes;
use sbxc_compiler::verify::Verified;

use self::command::Spec;
pub(crate) use self::init::TITLE as INIT_TITLE;
use self::landlock::Layer;
use self::supervisor::{Sandbox, Supervisor, Terminal};
use self::wire::Message;
use super::aftermath::Aftermath;
use super::event::{Listener, note};
use super::{Attempt, Failure, Job, Process, Running, exposure, prepare, session};
use crate::gateway::connector;
use crate::host::{Machine, OS, cause};
use crate::trace::{self, Setting, Tracer, Tracing};

const TRACING_LANDLOCK: &str = "on the landlock target the trace shows what the profile refuses, but not what the target refuses besides, such as scratch paths and kinds of socket; `sbxc explain --target landlock` lists those";

/// What both launchers start from.
pub(crate) struct Launch<'a> {
    machine: &'a Machine,
    policy: &'a Verified,
    plan: &'a LinuxPlan,
    spec: Spec,
    streams: [BorrowedFd<'a>; 3],
    /// The contents of the plan's inputs; `None` for one that is left out.
    inputs: Vec<Option<OwnedFd>>,
}

/// Paths, arguments and variables were all checked for NUL on their way in.
fn c_string(bytes: &[u8]) -> CString {
    CString::new(bytes).unwrap_or_default()
}

fn memory_file(bytes: &[u8]) -> io::Result<File> {
    // Writing past the limit raises `SIGXFSZ`, which would end a program that uses the library.
    if rustix::process::getrlimit(Resource::Fsize).current.is_some_and(|limit| bytes.len() as u64 > limit) {
        return Err(Errno::FBIG.into());
    }
    let mut file = File::from(rustix::fs::memfd_create(c"sbxc", rustix::fs::MemfdFlags::CLOEXEC)?);
    file.write_all(bytes)?;
    file.rewind()?;
    Ok(file)
}

fn reap(child: Pid) -> Result<(), Errno> {
    match rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(child), WaitOptions::empty())) {
        // A program that ignores `SIGCHLD` has its children reaped for it.
        Ok(_) | Err(Errno::CHILD) => Ok(()),
        Err(error) => Err(error),
    }
}

pub(super) fn launch(
    attempt: &mut Attempt<'_>,
    policy: &Verified,
    target: Target,
    listener: Listener<'_>,
) -> Result<Running, Failure> {
    let namespaces = target != Target::Landlock;
    let mut ports = super::network::ports(attempt, policy)?;
    let (mut session, scratch) =
        if namespaces { Default::default() } else { session::open(attempt, policy, ports.as_mut())? };
    if policy.network.proxied().next().is_some() || attempt.job.rehearsal.is_some() {
        session.connector = connector::program();
    }
    let connector =
        session.connector.clone().map(|own| if namespaces { AbsPath::new(gateway::CONNECTOR) } else { own });
    let options = Options { target, standalone: false, session };
    let lowered = attempt.request.lower(policy, attempt.machine, &options, &mut attempt.report);
    let (layer, plan) = match lowered.map(|lowered| lowered.artifact) {
        Some(Artifact::Native(plan) | Artifact::Bwrap(plan, _)) => {
            (Layer::under_mounts(&plan, policy.process.nesting.is_some()), plan)
        }
        Some(Artifact::Landlock(plan, allowances)) => (Layer::alone(&plan, &allowances), plan),
        Some(Artifact::Seatbelt(_)) | None => return Err(attempt.rejection()),
    };
    let job = attempt.job;
    attempt.events.extend(job.tracer.iter().filter(|_| !namespaces).map(|_| note(TRACING_LANDLOCK.into())));
    let soft_files = make_room(&plan, job.transparent)?;
    let inputs = plan.mounts.inputs.iter().map(|input| stage(attempt, input)).collect::<Result<_, _>>()?;
    let terminal = job.transparent.then(Terminal::open).flatten();
    let environment = environment(attempt, policy, &plan, connector.as_ref());
    let spec = Spec { soft_files, namespaces, ..spec(job, policy, &environment, layer, terminal.as_ref()) };
    let launch = Launch { machine: attempt.machine, policy, plan: &plan, spec, streams: job.streams(), inputs };
    attempt.hold_signals()?;
    let prepared = prepare::prepare(&plan.mounts.preparation)?;

    let aftermath = Aftermath::new(policy, attempt.machine.again(OS), &plan.mounts.vacant);
    aftermath.set_redirects_aside(listener);

    let (ours, theirs) = wire::pair().map_err(Failure::of("make a socket pair"))?;
    let go = |control: BorrowedFd<'_>| wire::send(control, Message::Go).map_err(Failure::of("start the command"));
    if let Some(ports) = ports.as_mut().filter(|_| namespaces) {
        network::order_proxy(ports, &plan.gateway, &ours)?;
    }
    let (pid, complaints) = match target {
        Target::Bwrap => bwrap::spawn(&launch, theirs).map(|(pid, stderr)| (pid, Some(stderr)))?,
        _ => (native::spawn(&launch, theirs)?, None),
    };
    let mut sandbox = Sandbox { pid, control: Arc::new(ours), complaints, reaped: false };
    let has_more_ports = namespaces && !(plan.gateway.forwarded.is_empty() && plan.gateway.published.is_empty());
    let mut gateway = super::network::serve(attempt, ports.take_if(|_| !has_more_ports))?;
    // With nothing to do first, the word can wait for the init, which saves two wake-ups. If the
    // init is gone already, it has left its reason.
    let quiet = attempt.is_quiet() && ports.is_none() && go(sandbox.control.as_fd()).is_ok();
    let guards = remask::guards(&plan.mounts.steps);
    // Whoever lets go of the namespace last has to take it down, which is better left to the init.
    let namespace = await_message(&mut sandbox, Message::Ready, &launch)?.filter(|_| !guards.is_empty());
    if let Some(mut ports) = ports {
        network::bind(&mut ports, &plan.gateway, policy, &sandbox.control)?;
        gateway = super::network::serve(attempt, Some(ports))?;
    }
    if !quiet {
        attempt.announce(listener)?;
        go(sandbox.control.as_fd())?;
    }
    let mut tracing = None;
    let mut start = || {
        if let Some(tracer) = &job.tracer {
            tracing = Some(start_tracing(tracer, attempt, &mut sandbox, &launch)?);
        }
        await_message(&mut sandbox, Message::Started, &launch)
    };
    let started = start();

    let time_limit = policy.process.milliseconds.as_ref().map(|limit| Duration::from_millis(limit.value));
    let (own_group, lent) = (launch.spec.own_group, launch.spec.foreground);
    let supervisor =
        Supervisor { sandbox, namespace, guards, time_limit, transparent: job.transparent, terminal, lent, own_group };
    match started {
        Ok(_) => {
            let (process, asides) = (Process::Linux(Box::new(supervisor)), attempt.asides.take());
            Ok(Running { process, prepared, aftermath, scratch, gateway, tracing, asides })
        }
        Err(failure) => {
            supervisor.abandon();
            // Never plan again now: the command may have started.
            Err(if let Failure::Changed(text) | Failure::Unavailable(text) = failure {
                Failure::refused(text)
            } else {
                failure
            })
        }
    }
}

fn start_tracing(
    tracer: &Tracer,
    attempt: &mut Attempt<'_>,
    sandbox: &mut Sandbox,
    launch: &Launch<'_>,
) -> Result<Tracing, Failure> {
    let listener = await_message(sandbox, Message::Tracing, launch)?;
    let setting = Setting {
        policy: (**launch.policy).clone(),
        machine: launch.machine.again(OS),
        voice: attempt.voice(),
        candidates: launch.spec.candidates.iter().map(|path| path.as_bytes().into()).collect(),
        proxy: launch.plan.gateway.proxy,
        has_mounts: launch.spec.namespaces,
        scratch: attempt.scratch.clone(),
    };
    // The kernel drops a descriptor that the receiver has no room for.
    let listener = listener.ok_or(io::Error::from(Errno::MFILE));
    listener.and_then(|listener| tracer.start(listener, setting)).map_err(Failure::of("trace the command"))
}

/// Waits for `expected`, and gives the descriptor that came with it.
fn await_message(sandbox: &mut Sandbox, expected: Message, launch: &Launch<'_>) -> Result<Option<OwnedFd>, Failure> {
    match wire::receive(sandbox.control.as_fd()).map_err(Failure::of("hear from the sandbox"))? {
        Some((message, right)) if message == expected => Ok(right),
        Some((Message::Failed(fault), _)) => Err(diagnosis::fault(fault, launch)),
        _ => {
            sandbox.end().map_err(Failure::of("wait for the sandbox"))?;
            Err(match sandbox.complaints.take() {
                Some(stderr) => diagnosis::bubblewrap(&bwrap::complaint(stderr)),
                None => Failure::refused("the sandbox was killed while it was being built".into()),
            })
        }
    }
}

/// Each placeholder takes a descriptor. Gives the old soft limit if it had to be raised.
fn make_room(plan: &LinuxPlan, owns_process: bool) -> Result<Option<u64>, Failure> {
    static ORIGINAL: std::sync::OnceLock<Option<u64>> = std::sync::OnceLock::new();
    if owns_process && plan.mounts.preparation.len() + plan.mounts.inputs.len() > 100 {
        let limit = rustix::process::getrlimit(Resource::Nofile);
        ORIGINAL.get_or_init(|| limit.current);
        let raised = Rlimit { current: limit.maximum, ..limit };
        rustix::process::setrlimit(Resource::Nofile, raised).map_err(Failure::of("raise the limit on open files"))?;
    }
    Ok(ORIGINAL.get().copied().flatten())
}

fn stage(attempt: &mut Attempt<'_>, input: &Input) -> Result<Option<OwnedFd>, Failure> {
    let mut failed = |cause: String| {
        let named = input.from.as_ref().filter(|_| input.grant.is_none()).unwrap_or(&input.path);
        exposure::failed(named, &cause, input.on_failure).map(|event| attempt.events.push(event))
    };
    let copied = match input.from.as_ref().map(exposure::read).transpose() {
        Ok(copied) => copied.flatten(),
        Err(cause) => failed(cause).map(|()| None)?,
    };
    if copied.is_none() && input.appended.is_empty() {
        return Ok(None);
    }
    match memory_file(&[copied.unwrap_or_default().as_slice(), &input.appended].concat()) {
        Ok(file) => Ok(Some(file.into())),
        Err(error) => failed(format!("the copy cannot be written: {}", cause(error))).map(|()| None),
    }
}

/// `connector` is where the command finds that program.
fn environment(
    attempt: &Attempt<'_>,
    policy: &Verified,
    plan: &LinuxPlan,
    connector: Option<&AbsPath>,
) -> BTreeMap<Bytes, Bytes> {
    let mut environment = attempt.environment(policy);
    if let Some(file) = &plan.mounts.git_excludes {
        add_git_setting(&mut environment, "core.excludesFile", file.bytes());
    }
    if let Some(port) = plan.gateway.proxy {
        let command = connector.and_then(|program| connector::command(program, port));
        gateway::add_variables(&mut environment, &policy.environment, port, command);
    }
    if let Some(program) = connector.filter(|_| attempt.job.rehearsal.is_some()) {
        environment.insert("SBXC_PROBE".into(), program.bytes().into());
        environment.insert("SBXC_PROBE_PORT".into(), plan.gateway.proxy.unwrap_or(0).to_string().into());
    }
    environment
}

fn spec(
    job: &Job,
    policy: &Verified,
    environment: &BTreeMap<Bytes, Bytes>,
    landlock: Layer,
    terminal: Option<&Terminal>,
) -> Spec {
    let process = &policy.process;
    let program = job.argv.first().cloned().unwrap_or_default();
    let candidates = super::candidates(&program, environment.get(&"PATH".into()));

    // Without Landlock's scope, `kill(0, …)` would leave the sandbox and reach the caller's group.
    // And a launcher that is a terminal job by itself loses nothing by giving the command a group
    // whose number exists inside, which shells with job control need.
    let alone = terminal.is_some()
        && nix::unistd::getpgrp() == nix::unistd::getpid()
        && job.streams().into_iter().all(rustix::termios::isatty);
    let own_group = alone || !landlock.scopes_signals();
    Spec {
        argv: job.argv.iter().map(|argument| c_string(argument)).collect(),
        environment: environment
            .iter()
            .map(|(name, value)| c_string(&[name, b"=".as_slice(), value].concat()))
            .collect(),
        candidates: candidates.iter().map(|path| c_string(path)).collect(),
        blocked: job.mask.iter().map(|signal| signal as i32).collect(),
        landlock,
        files: process.files.as_ref().map(|limit| limit.value),
        processes: process.processes.as_ref().map(|limit| limit.value),
        soft_files: None,
        namespaces: true,
        own_group,
        foreground: own_group && terminal.is_some_and(Terminal::is_ours),
        trace: job.tracer.is_some().then(trace::calls::filter),
    }
}

/// Appends to the settings that git takes from its environment.
fn add_git_setting(environment: &mut BTreeMap<Bytes, Bytes>, key: &str, value: &[u8]) {
    let count = environment.get(&"GIT_CONFIG_COUNT".into()).and_then(|count| count.to_string().parse::<u16>().ok());
    let count = u32::from(count.unwrap_or(0));
    environment.insert(format!("GIT_CONFIG_KEY_{count}").into(), key.into());
    environment.insert(format!("GIT_CONFIG_VALUE_{count}").into(), value.into());
    environment.insert("GIT_CONFIG_COUNT".into(), (count + 1).to_string().into());
}
