//! Gathers all that a sandbox is built from, before any process is started.

use std::fs::File;
use std::io::{self, Seek as _, Write as _};
use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::io::Errno;
use rustix::process::{Resource, Rlimit};
use sbxc_compiler::backend::bwrap::Group;
use sbxc_compiler::backend::grade::Grades;
use sbxc_compiler::backend::linux::LinuxPlan;
use sbxc_compiler::backend::mounts::Input;
use sbxc_compiler::backend::proxy_variables::PROXY_COMMAND;
use sbxc_compiler::backend::{LaunchFacts, gateway};
use sbxc_compiler::host::Host as _;
use sbxc_compiler::ir::{CapId, TMP};
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::text::Bytes;
use sbxc_compiler::verify::Verified;

use super::stand_ins;
use super::terminal::Terminal;
use crate::event::{ExposureError, Note, Warning};
use crate::gateway::{Router, connector};
use crate::host::{Machine, OS, cause};
use crate::journal::{Head, Recorder};
use crate::launch::attempt::Attempt;
use crate::launch::certificates::Certificates;
use crate::launch::child::c_string;
use crate::launch::child::command::CommandSpec;
use crate::launch::child::control;
use crate::launch::child::landlock::PreparedRuleset;
use crate::launch::environment;
use crate::launch::error::LaunchError;
use crate::launch::job::Job;
use crate::launch::network::make_certificates;
use crate::launch::sidecar::capped_links::CappedLinks;
use crate::launch::sidecar::cgroup::Cgroup;
use crate::launch::sidecar::journal::Journal;
use crate::launch::sidecar::new_links::NewLinks;
use crate::launch::sidecar::new_matches::NewMatches;
use crate::launch::sidecar::stale_grants::StaleGrants;
use crate::launch::variables::{Variables, candidates};
use crate::launch::{exposure, secrets};

/// With fewer descriptors than this, the command's calls would fail for the launcher's lack of one.
const BROKER_FILES: u64 = 64;

/// What carries out the plan.
pub(crate) enum SandboxBuilder {
    Sbxc,
    /// With its validated arguments.
    Bubblewrap(Vec<Group>),
}

pub(crate) struct Setup<'a> {
    pub plan: LinuxPlan,
    pub(super) builder: SandboxBuilder,
    pub(super) machine: &'a Machine,
    pub(super) policy: &'a Verified,
    pub(super) facts: LaunchFacts,
    pub(super) spec: CommandSpec,
    pub(super) streams: [BorrowedFd<'a>; 3],
    /// The contents of the plan's inputs; `None` for one that is left out.
    pub(super) inputs: Vec<Option<OwnedFd>>,
    /// The inputs that are sockets, each with its other end. The init sends there the file to fill.
    unfilled: Vec<(usize, OwnedFd)>,
    pub(super) recorder: Option<Arc<Recorder>>,
    /// The `cgroup.procs` of the run's cgroup.
    pub(super) cgroup: Option<OwnedFd>,
    /// Only if the launcher wraps the command.
    pub(super) terminal: Option<Terminal>,
}

impl<'a> Setup<'a> {
    pub(in crate::launch) fn new(
        attempt: &mut Attempt<'a>,
        facts: LaunchFacts,
        plan: LinuxPlan,
        builder: SandboxBuilder,
    ) -> Result<Self, LaunchError> {
        let Attempt { machine, policy, job, .. } = *attempt;
        if job.observer.is_some() && !plan.has_namespaces() && plan.broker.is_none() {
            attempt.events.push(Note::TraceOnLandlock.into());
        }
        if plan.broker.is_some()
            && rustix::process::getrlimit(Resource::Nofile).current.is_some_and(|limit| limit < BROKER_FILES)
        {
            return Err(LaunchError::cannot("start the broker")(Errno::MFILE));
        }
        let recorder = begin_journal(attempt, &plan)?;
        let soft_files = raise_file_limit(&plan, job, recorder.is_some())?;
        let (mut inputs, mut unfilled) = (Vec::new(), Vec::new());
        for (index, input) in plan.mounts.inputs.iter().enumerate() {
            let is_unfilled = |(path, contents): (AbsPath, &[u8])| path == input.path && contents.is_empty();
            if attempt.certificates.iter().flat_map(Certificates::files).any(is_unfilled) {
                let (ours, theirs) = control::pair().map_err(LaunchError::cannot("make a socket pair"))?;
                unfilled.push((index, ours));
                inputs.push(Some(theirs));
            } else {
                inputs.push(read_input(attempt, input)?);
            }
        }
        if let Some(bare) = plan.bare() {
            stand_ins::create(bare, &plan.mounts.inputs, &inputs)
                .map_err(LaunchError::cannot("fill the scratch directory"))?;
        }
        let terminal = if job.wraps_command { Terminal::open() } else { None };
        let variables = variables(attempt, &facts, &plan)?;
        let spec = CommandSpec { soft_files, ..spec(attempt, &plan, &variables, terminal.as_ref()) };
        Ok(Self {
            plan,
            builder,
            machine,
            policy,
            facts,
            spec,
            streams: job.streams(),
            inputs,
            unfilled,
            recorder,
            cgroup: None,
            terminal,
        })
    }

    /// Call it once the init has its inputs.
    pub(super) fn fill_certificates(
        &mut self,
        attempt: &mut Attempt<'_>,
        router: &mut Router,
    ) -> Result<(), LaunchError> {
        if !self.unfilled.is_empty() {
            make_certificates(attempt, router)?;
        }
        for (index, socket) in std::mem::take(&mut self.unfilled) {
            drop(self.inputs.get_mut(index).and_then(Option::take));
            let Some(Input { path, .. }) = self.plan.mounts.inputs.get(index) else { continue };
            let contents = attempt.supplied().find(|(supplied, _)| supplied == path).map_or([].as_slice(), |it| it.1);
            let fill = || match control::receive(socket.as_fd())? {
                Some((_, file)) => write_within_limit(&mut File::from(file.ok_or(Errno::MFILE)?), contents),
                // The init has failed, and has left its reason.
                None => Ok(()),
            };
            fill().map_err(LaunchError::cannot(&format!("write the sandbox's `{path}`")))?;
        }
        Ok(())
    }

    pub(in crate::launch) fn add_cgroup(
        &mut self,
        attempt: &mut Attempt<'_>,
        grades: &Grades,
    ) -> Result<(), LaunchError> {
        let made = Cgroup::create(&self.plan.limits, grades, &attempt.job.id);
        if let Some((cgroup, processes)) = made.map_err(LaunchError::cannot("make a cgroup for the limits"))? {
            attempt.sidecars.add(Box::new(cgroup));
            (self.cgroup, self.spec.has_cgroup) = (Some(processes), true);
        }
        Ok(())
    }
}

/// Adds the sidecars that report where a rule graded `launch` stopped holding. The supervisor sees to the masks.
pub(in crate::launch) fn watch_host(attempt: &mut Attempt<'_>, plan: &LinuxPlan, grades: &Grades) {
    let Attempt { machine, policy, .. } = *attempt;
    attempt.sidecars.add(Box::new(StaleGrants::new(plan)));
    attempt.sidecars.add(Box::new(CappedLinks::new(policy, grades)));
    if let Some(broker) = &plan.broker {
        attempt.sidecars.add(Box::new(NewLinks::new(policy, broker)));
    }
    let is_unheld = |id: &CapId| {
        policy.caps.get(*id).is_some_and(|cap| {
            cap.search.is_some() && !plan.broker.as_ref().is_some_and(|broker| broker.level.holds(cap.kind.limit()))
        })
    };
    let globs: Vec<_> = (0..policy.caps.len()).filter(is_unheld).collect();
    if !globs.is_empty() {
        attempt.sidecars.add(Box::new(NewMatches { policy: policy.clone(), globs, machine: machine.refreshed(OS) }));
    }
}

/// It is among the first sidecars, so its line is the last of the run.
fn begin_journal(attempt: &mut Attempt<'_>, plan: &LinuxPlan) -> Result<Option<Arc<Recorder>>, LaunchError> {
    let Attempt { machine, policy, job, .. } = *attempt;
    if policy.journals.is_empty() || plan.broker.is_none() || job.probes.is_some() {
        return Ok(None);
    }
    let journal = Journal::begin(machine.facts(), &job.id, &Head::new(policy.project.clone(), attempt.argv()))?;
    let recorder = Arc::clone(&journal.recorder);
    attempt.sidecars.add(Box::new(journal));
    Ok(Some(recorder))
}

/// Each placeholder takes a descriptor, as does each file that a journal sees being written. Gives the old soft limit if
/// it had to be raised.
fn raise_file_limit(plan: &LinuxPlan, job: &Job, has_journal: bool) -> Result<Option<u64>, LaunchError> {
    static ORIGINAL: std::sync::OnceLock<Option<u64>> = std::sync::OnceLock::new();
    if job.wraps_command && (has_journal || plan.mounts.preparation.len() + plan.mounts.inputs.len() > 100) {
        let limit = rustix::process::getrlimit(Resource::Nofile);
        ORIGINAL.get_or_init(|| limit.current);
        let raised = Rlimit { current: limit.maximum, ..limit };
        rustix::process::setrlimit(Resource::Nofile, raised)
            .map_err(LaunchError::cannot("raise the limit on open files"))?;
    }
    Ok(ORIGINAL.get().copied().flatten())
}

fn write_within_limit(file: &mut File, bytes: &[u8]) -> io::Result<()> {
    // Writing past the limit raises `SIGXFSZ`, which would end a program that uses the library.
    if rustix::process::getrlimit(Resource::Fsize).current.is_some_and(|limit| bytes.len() as u64 > limit) {
        return Err(Errno::FBIG.into());
    }
    file.write_all(bytes)
}

pub(super) fn memory_file(bytes: &[u8]) -> io::Result<File> {
    let mut file = File::from(rustix::fs::memfd_create(c"sbxc", rustix::fs::MemfdFlags::CLOEXEC)?);
    write_within_limit(&mut file, bytes)?;
    file.rewind()?;
    Ok(file)
}

/// `None` if there is nothing to copy, or it failed and the profile says `or warn`.
fn read_input(attempt: &mut Attempt<'_>, input: &Input) -> Result<Option<OwnedFd>, LaunchError> {
    if let Some((_, contents)) = attempt.supplied().find(|(path, _)| *path == input.path && input.from.is_none()) {
        let file =
            memory_file(contents).map_err(LaunchError::cannot(&format!("write the sandbox's `{}`", input.path)))?;
        return Ok(Some(file.into()));
    }
    let (policy, secrets) = (attempt.policy, Arc::clone(&attempt.secrets));
    let read = |path| Ok(exposure::read(path)?.map(|contents| secrets::redact_copy(&secrets, policy, path, contents)));
    let mut failed = |cause: String| {
        // An exposure is named as the profile names it, and sbxc's own copy by its source.
        let path = if let (None, Some(from)) = (input.grant, &input.from) { from } else { &input.path };
        exposure::failed(attempt, ExposureError { path: path.clone(), cause }, input.on_failure)
    };
    let copied = match input.from.as_ref().map(read).transpose() {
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

fn variables(attempt: &mut Attempt<'_>, facts: &LaunchFacts, plan: &LinuxPlan) -> Result<Variables, LaunchError> {
    let temporary = |directory: &AbsPath| if plan.bare().is_some() { directory.join(TMP) } else { directory.clone() };
    let scratch = facts.scratch.as_ref().map(temporary);
    let mut variables = environment::variables(attempt, &LaunchFacts { scratch, ..facts.clone() });
    if let Some(bare) = plan.bare() {
        stand_ins::add_variables(&mut variables, attempt, bare)
            .map_err(LaunchError::cannot("fill the scratch directory"))?;
    }
    // Where the command finds that program.
    let connector =
        facts.connector.clone().map(|own| if plan.has_namespaces() { AbsPath::new(gateway::CONNECTOR) } else { own });
    if let Some(file) = &plan.mounts.git_excludes {
        add_git_setting(&mut variables, "core.excludesFile", file.bytes());
    }
    if let Some(port) = plan.gateway.proxy {
        let command = connector.as_ref().and_then(|program| connector::command(program, port));
        // A program that embeds sbxc need not offer it, unless the profile relies on it.
        let mentions = |value: &Bytes| value.windows(PROXY_COMMAND.len()).any(|part| part == PROXY_COMMAND.as_bytes());
        if command.is_none() && (attempt.job.wraps_command || variables.values().any(mentions)) {
            attempt.events.push(Warning::NoProxyCommand.into());
        }
        environment::add_proxy(&mut variables, attempt, &plan.gateway, command);
    }
    if attempt.job.probes.is_some()
        && let Some(program) = connector
    {
        variables.insert("SBXC_PROBE".into(), program.bytes().into());
        let login = attempt.login.as_ref().map(|login| format!("{}@", login.0)).unwrap_or_default();
        variables.insert("SBXC_PROBE_PORT".into(), format!("{login}{}", plan.gateway.proxy.unwrap_or(0)).into());
    }
    Ok(variables)
}

/// Appends to the settings that git takes from its environment.
fn add_git_setting(variables: &mut Variables, key: &str, value: &[u8]) {
    let count = variables.get(&"GIT_CONFIG_COUNT".into()).and_then(|count| count.to_string().parse::<u16>().ok());
    let count = u32::from(count.unwrap_or(0));
    variables.insert(format!("GIT_CONFIG_KEY_{count}").into(), key.into());
    variables.insert(format!("GIT_CONFIG_VALUE_{count}").into(), value.into());
    variables.insert("GIT_CONFIG_COUNT".into(), (count + 1).to_string().into());
}

fn spec(attempt: &Attempt<'_>, plan: &LinuxPlan, variables: &Variables, terminal: Option<&Terminal>) -> CommandSpec {
    let (job, argv) = (attempt.job, attempt.argv());
    let program = argv.first().cloned().unwrap_or_default();
    let candidates = candidates(&program, variables.get(&"PATH".into()));

    // Without Landlock's scope, `kill(0, …)` would leave the sandbox and reach the caller's group.
    // And a launcher that is a terminal job by itself loses nothing by giving the command a group
    // whose number exists inside, which shells with job control need.
    let is_terminal_job = terminal.is_some()
        && nix::unistd::getpgrp() == nix::unistd::getpid()
        && job.streams().into_iter().all(rustix::termios::isatty);
    let own_group = is_terminal_job || !plan.landlock.scopes_signals();
    CommandSpec {
        argv: argv.iter().map(|argument| c_string(argument)).collect(),
        environment: variables.iter().map(|(name, value)| c_string(&[name, b"=".as_slice(), value].concat())).collect(),
        candidates: candidates.iter().map(|path| c_string(path)).collect(),
        blocked: job.mask.iter().map(|signal| signal as i32).collect(),
        landlock: PreparedRuleset::new(&plan.landlock),
        milliseconds: plan.limits.milliseconds,
        files: plan.limits.files,
        processes: plan.limits.processes,
        soft_files: None,
        has_cgroup: false,
        has_pid_namespace: plan.has_namespaces(),
        own_group,
        foreground: own_group && terminal.is_some_and(Terminal::is_ours),
        notify: plan.notify.clone(),
    }
}
