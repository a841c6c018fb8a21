//! The stages of a launch up to the command's start. Each is made only from the one before.

use sbxc_compiler::backend::mounts::Preparation;
use sbxc_compiler::backend::seccomp::Owner;
use sbxc_compiler::backend::{Artifact, LaunchFacts, Lowered, Options, Target};
use sbxc_compiler::host::Host as _;
use sbxc_compiler::ir::PathRule;
use sbxc_compiler::path::AbsPath;

use super::attempt::Attempt;
use super::error::LaunchError;
#[cfg(target_os = "linux")]
use super::linux;
use super::running::{CommandProcess, Running};
use super::sidecar::absent_caps::AbsentCaps;
use super::sidecar::git::GitChecks;
use super::sidecar::{placeholders, scratch};
use super::{exposure, hidden_settings, hints, network, seatbelt, signals};
use crate::event::{EventSink, Warning};
use crate::gateway::{Ports, connector};

/// The plan is validated, and the target holds every rule well enough.
pub(super) struct Planned<'s, 'a> {
    attempt: &'s mut Attempt<'a>,
    facts: LaunchFacts,
    lowered: Lowered,
    ports: Option<Ports>,
}

/// The host has what the plan needs, and all that the sandbox is given has been read.
pub(super) struct Staged<'s, 'a> {
    attempt: &'s mut Attempt<'a>,
    target: Target,
    launcher: Launcher<'a>,
    ports: Option<Ports>,
}

/// The sandbox is built, and the gateway is serving.
pub(super) struct Ready<'s, 'a> {
    attempt: &'s mut Attempt<'a>,
    target: Target,
    sandbox: BuiltSandbox<'a>,
}

enum Launcher<'a> {
    #[cfg(target_os = "linux")]
    Linux(Box<linux::Setup<'a>>),
    Seatbelt(Box<seatbelt::Invocation<'a>>),
}

enum BuiltSandbox<'a> {
    #[cfg(target_os = "linux")]
    Linux(linux::Built<'a>),
    /// `sandbox-exec` builds it and executes the command in one step.
    Seatbelt(Box<seatbelt::Invocation<'a>>),
}

impl<'s, 'a> Planned<'s, 'a> {
    pub fn new(attempt: &'s mut Attempt<'a>, target: Target) -> Result<Self, LaunchError> {
        let Attempt { request, machine, policy, job, .. } = *attempt;
        let router = network::router(attempt)?;
        attempt.events.extend(router.as_ref().and_then(|router| router.upstream_note()).map(Into::into));
        attempt.events.extend(hints::before_start(policy, machine, job).into_iter().map(Into::into));
        let mut ports = router.map(Ports::new);
        let connector = || {
            let is_needed = policy.network.proxied().next().is_some() || job.probes.is_some();
            if is_needed { connector::program() } else { None }
        };
        let facts = match target {
            Target::Native | Target::Bwrap => {
                if let Some(ports) = &mut ports {
                    network::plan_certificates(attempt, AbsPath::new("/dev"));
                    // On `native` they are made while the init mounts.
                    if target == Target::Bwrap {
                        network::make_certificates(attempt, &mut ports.router)?;
                    }
                }
                LaunchFacts { connector: connector(), ..with_mounts(attempt) }
            }
            Target::Landlock => {
                let has_broker = request.offers_broker && machine.broker_obstacle(false).is_none();
                let facts = without_mounts(attempt, ports.as_mut(), has_broker)?;
                LaunchFacts { connector: connector(), offers_broker: request.offers_broker, ..facts }
            }
            Target::Seatbelt => without_mounts(attempt, ports.as_mut(), false)?,
        };
        let launch = LaunchFacts { observes_calls: job.observer.is_some(), ..facts };
        let options = Options { target, standalone: false, launch };
        let Some(lowered) = request.lower(policy, machine, &options, &mut attempt.report) else {
            return Err(LaunchError::rejected(std::mem::take(&mut attempt.report)));
        };
        // Under mounts or the broker, a hidden file seems absent.
        if job.wraps_command && options.launch.owner.is_none() && lowered.artifact.broker().is_none() {
            attempt.events.extend(hidden_settings::note(policy).map(Into::into));
        }
        Ok(Self { attempt, facts: options.launch, lowered, ports })
    }

    pub fn stage(self, sink: EventSink<'_>) -> Result<Staged<'s, 'a>, LaunchError> {
        let Self { attempt, facts, lowered, ports } = self;
        let mut launcher = match lowered.artifact {
            #[cfg(target_os = "linux")]
            Artifact::Native(plan) | Artifact::Landlock(plan) => {
                Launcher::Linux(linux::Setup::new(attempt, facts, plan, linux::SandboxBuilder::Sbxc)?.into())
            }
            #[cfg(target_os = "linux")]
            Artifact::Bwrap(plan, groups) => Launcher::Linux(
                linux::Setup::new(attempt, facts, plan, linux::SandboxBuilder::Bubblewrap(groups))?.into(),
            ),
            #[cfg(not(target_os = "linux"))]
            Artifact::Native(_) | Artifact::Bwrap(..) | Artifact::Landlock(_) => {
                return Err(LaunchError::Unavailable(crate::event::Refusal::OtherSystem));
            }
            Artifact::Seatbelt(plan) => Launcher::Seatbelt(seatbelt::Invocation::new(attempt, &facts, plan)?.into()),
        };
        match &mut launcher {
            #[cfg(target_os = "linux")]
            Launcher::Linux(setup) => {
                let (mounts, broker) = (&setup.plan.mounts, &setup.plan.broker);
                prepare_host(attempt, &mounts.preparation, &mounts.vacant, broker.is_some(), sink)?;
                linux::watch_host(attempt, &setup.plan, &lowered.grades);
                setup.add_cgroup(attempt, &lowered.grades)?;
            }
            Launcher::Seatbelt(invocation) => prepare_host(attempt, &invocation.plan.preparation, &[], false, sink)?,
        }
        // Before the command starts, so that whoever sees it run can reach it.
        let argv = attempt.argv();
        attempt
            .events
            .extend(attempt.granting.open_channel(attempt.policy, attempt.machine, attempt.job, &argv).map(Into::into));
        Ok(Staged { attempt, target: lowered.target, launcher, ports })
    }
}

fn with_mounts(attempt: &mut Attempt<'_>) -> LaunchFacts {
    #[cfg(target_os = "linux")]
    if sbxc_compiler::backend::gateway::GatewayPlan::serves_names(&attempt.policy.network) {
        attempt.name_settings = linux::name_settings::replacements(attempt.policy, attempt.machine);
    }
    let owner = Owner { user: rustix::process::geteuid().as_raw(), group: rustix::process::getegid().as_raw() };
    let supplied = attempt.supplied().map(|(path, _)| path).collect();
    LaunchFacts { owner: Some(owner), supplied, ..attempt.request.launch_facts() }
}

/// Makes what stands in for scratch directories, copies and a loopback.
fn without_mounts(
    attempt: &mut Attempt<'_>,
    mut ports: Option<&mut Ports>,
    has_broker: bool,
) -> Result<LaunchFacts, LaunchError> {
    let streams = attempt.job.streams();
    let terminal = streams.into_iter().find_map(|stream| rustix::termios::ttyname(stream, Vec::new()).ok());
    let stream_files = streams.into_iter().filter_map(crate::host::file_behind).collect();
    let is_needed = attempt.policy.has_scratch() || !network::intercepted(&attempt.policy.network).is_empty();
    let scratch = match (is_needed || has_broker).then(|| scratch::create(&mut attempt.sidecars)) {
        // It was only for `/dev/shm`, which a command can do without.
        Some(Err(error)) if !is_needed => {
            attempt.events.extend(error.into_refusals().into_iter().map(|cause| Warning::NoSharedMemory(cause).into()));
            None
        }
        made => made.transpose()?,
    };
    if let Some((ports, directory)) = ports.as_mut().zip(scratch.clone()) {
        network::plan_certificates(attempt, directory);
        network::make_certificates(attempt, &mut ports.router)?;
        let saved = attempt.certificates.iter().try_for_each(|certificates| certificates.save());
        saved.map_err(LaunchError::cannot("save the proxy's certificate"))?;
    }
    if let Some(ports) = ports.as_mut().filter(|_| !has_broker) {
        network::require_login(attempt, &mut ports.router)?;
    }
    Ok(LaunchFacts {
        stream_files,
        scratch,
        terminal: terminal.map(|name| AbsPath::new(name.as_bytes())),
        withheld: exposure::find_unreadable(attempt, has_broker)?,
        proxy: match ports {
            Some(ports) if attempt.policy.network.proxied().next().is_some() => {
                Some(ports.proxy_on_host().map_err(LaunchError::cannot("start the proxy"))?)
            }
            _ => None,
        },
        ..LaunchFacts::default()
    })
}

fn prepare_host(
    attempt: &mut Attempt<'_>,
    preparation: &[Preparation],
    absent_caps: &[(AbsPath, PathRule)],
    is_brokered: bool,
    sink: EventSink<'_>,
) -> Result<(), LaunchError> {
    // From here on there is something to clear up, so signals wait to be passed on. Until now they
    // end the launcher, as they would have ended the command.
    if attempt.job.wraps_command {
        signals::relayed().thread_block().map_err(LaunchError::cannot("block signals"))?;
    }
    let placeholders = placeholders::prepare(preparation)?;
    let git = GitChecks::new(attempt.policy, attempt.machine);
    git.rename_redirects(sink);
    let git = if is_brokered { git.beside_broker(attempt.policy) } else { git };
    // The placeholders are added last, so that they are gone when the other two look at the host.
    attempt.sidecars.add(Box::new(git));
    attempt.sidecars.add(Box::new(AbsentCaps::new(attempt.policy, absent_caps)));
    attempt.sidecars.add(Box::new(placeholders));
    Ok(())
}

impl<'s, 'a> Staged<'s, 'a> {
    pub fn build(self) -> Result<Ready<'s, 'a>, LaunchError> {
        let Self { attempt, target, launcher, ports } = self;
        let sandbox = match launcher {
            #[cfg(target_os = "linux")]
            Launcher::Linux(setup) => BuiltSandbox::Linux(linux::Built::new(attempt, setup, ports)?),
            Launcher::Seatbelt(invocation) => {
                if let Some(ports) = ports {
                    network::serve(ports, attempt.job, &mut attempt.sidecars)?;
                }
                BuiltSandbox::Seatbelt(invocation)
            }
        };
        Ok(Ready { attempt, target, sandbox })
    }
}

impl Ready<'_, '_> {
    pub fn start(self, sink: EventSink<'_>) -> Result<Running, LaunchError> {
        let Self { attempt, target, sandbox } = self;
        attempt.confirm(target, sink)?;
        let process = match sandbox {
            #[cfg(target_os = "linux")]
            BuiltSandbox::Linux(built) => CommandProcess::Linux(built.start(attempt)?),
            BuiltSandbox::Seatbelt(invocation) => CommandProcess::Seatbelt(invocation.spawn()?),
        };
        let (granting, events) = (std::mem::take(&mut attempt.granting), &mut attempt.sidecars);
        let grant = granting.serve(attempt.request, attempt.policy, attempt.machine, attempt.job, events);
        Ok(Running::new(process, std::mem::take(&mut attempt.sidecars), attempt.job.observer.clone(), target, grant))
    }
}
