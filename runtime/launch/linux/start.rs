//! Starts the init, waits for it to build the sandbox, and has it start the command.

use std::borrow::Cow;
use std::io;
use std::os::fd::{AsFd as _, OwnedFd};
use std::sync::Arc;

use rustix::io::Errno;
use rustix::process::Pid;
use sbxc_compiler::backend::gateway::GatewayPlan;

use super::inherited::Inherited;
use super::masks::Masks;
use super::network::NameServerPort;
use super::setup::{SandboxBuilder, Setup, memory_file};
use super::supervisor::{InitProcess, Supervisor};
use super::{bwrap, diagnosis, network, stand_ins};
use crate::broker::{self, Broker, Layers};
use crate::event::{Refusal, Warning};
use crate::gateway::{BrokeredPorts, Ports};
use crate::host::OS;
use crate::launch::attempt::Attempt;
use crate::launch::child::control::{self, ControlMessage, Rights};
use crate::launch::child::early::{self, Blueprint, EarlyInit};
use crate::launch::child::errands::InitErrands;
use crate::launch::child::executed::{InitInput, Reexec, can_be_init};
use crate::launch::child::init;
use crate::launch::child::native::{Layout, NativeInit};
use crate::launch::error::LaunchError;
use crate::launch::granting::Mounted;
use crate::launch::job::Job;
use crate::launch::network::serve;
use crate::launch::observer::{ObservedSandbox, Observer};
use crate::notify::{self, Tap};
use crate::sys;

/// An init that was forked early still has the limit on open files that the launcher started with.
const EARLY_INPUTS: usize = 32;

/// A sandbox whose init has reported [`ControlMessage::Ready`].
pub(crate) struct Built<'a> {
    init: InitProcess,
    setup: Box<Setup<'a>>,
    masks: Masks,
    /// The sandbox's mount namespace and its root, for the broker.
    mounts: Rights,
    brokered: Option<Arc<BrokeredPorts>>,
    layers: Arc<Layers>,
    /// Whether [`ControlMessage::Go`] has been sent already.
    has_go: bool,
}

impl<'a> Built<'a> {
    pub(in crate::launch) fn new(
        attempt: &mut Attempt<'_>,
        mut setup: Box<Setup<'a>>,
        mut ports: Option<Ports>,
    ) -> Result<Self, LaunchError> {
        let (start, ours) = begin(&setup, attempt.job)?;
        let (plan, job, network) = (&setup.plan, attempt.job, &setup.policy.network);
        let (mut name_server, mut brokered) = (None, None);
        match &mut ports {
            Some(ports) if plan.has_namespaces() => {
                network::request_proxy(ports, &plan.gateway, &ours)?;
                name_server =
                    GatewayPlan::serves_names(network).then(|| NameServerPort::request(ports, &ours)).transpose()?;
            }
            Some(ports) if plan.bare().is_some() && network::needs_callers(attempt) => {
                brokered = Some(ports.behind_broker().map_err(LaunchError::cannot("start the proxy"))?);
            }
            _ => {}
        }
        if plan.bare().is_some() {
            network::check_published(&plan.gateway, setup.policy)?;
        }
        let holds_secrets = !attempt.secrets.is_empty() || attempt.certificates.is_some();
        let mut init = match (start, &setup.builder) {
            (InitStart::Early(init), _) => init,
            (InitStart::Later(theirs), SandboxBuilder::Sbxc) => {
                InitProcess::new(fork(&setup, theirs, holds_secrets)?, &ours, None)
            }
            (InitStart::Later(theirs), SandboxBuilder::Bubblewrap(groups)) => {
                bwrap::spawn(&setup, groups, theirs).map(|(pid, stderr)| InitProcess::new(pid, &ours, Some(stderr)))?
            }
        };
        if let Some(ports) = &mut ports {
            setup.fill_certificates(attempt, &mut ports.router)?;
        }
        let plan = &setup.plan;
        // Ports of the sandbox's loopback can be bound only once it exists.
        let binds_inside = plan.has_namespaces() && network::has_ports(&plan.gateway, network);
        if !binds_inside && let Some(ports) = ports.take() {
            serve(ports, job, &mut attempt.sidecars)?;
        }
        // With nothing to do first, `Go` can be queued for the init now, which saves two wake-ups.
        // If the init is gone already, it has left its reason.
        let has_go = attempt.is_confirmed() && ports.is_none() && name_server.is_none() && go(&init, &setup).is_ok();
        let Some(rights) = await_message(&init, ControlMessage::Ready, &setup)? else {
            return Err(early_end(&mut init));
        };
        // The command may have started, so this is too late to refuse.
        let for_broker = |right: &Option<OwnedFd>| right.as_ref().filter(|_| plan.broker.is_some())?.try_clone().ok();
        let mounts = rights.each_ref().map(for_broker);
        let layers = Arc::<Layers>::default();
        if let ([Some(namespace), _], true) = (&rights, plan.has_namespaces() && !setup.policy.asks.is_empty()) {
            match mounted(&setup, namespace, &layers) {
                Ok(mounted) => attempt.granting.mounted = Some(mounted),
                Err(error) => attempt.events.push(Warning::NoPathGrants(error.into()).into()),
            }
        }
        let masks = Masks::new(plan, rights).unwrap_or_else(|error| {
            attempt.events.push(Warning::MasksNotChecked(error.into()).into());
            Masks::default()
        });
        name_server.map_or(Ok(()), NameServerPort::bind)?;
        if let Some(mut ports) = ports {
            network::bind(&mut ports, &plan.gateway, setup.policy, &init.control)?;
            serve(ports, job, &mut attempt.sidecars)?;
        }
        Ok(Self { init, setup, masks, mounts, brokered, layers, has_go })
    }

    pub(in crate::launch) fn start(mut self, attempt: &mut Attempt<'_>) -> Result<Supervisor, LaunchError> {
        if !self.has_go {
            go(&self.init, &self.setup)?;
        }
        let started = self.await_command(attempt);
        let Setup { plan, spec, terminal, .. } = *self.setup;
        let supervisor = Supervisor {
            init: self.init,
            masks: self.masks,
            has_time_limit: plan.limits.milliseconds.is_some(),
            wraps_command: attempt.job.wraps_command,
            terminal,
            is_foreground: spec.foreground,
            own_group: spec.own_group,
            resumes: 0,
        };
        match started {
            Ok(()) => Ok(supervisor),
            Err(error) => {
                // The command's own failure is the one to report.
                let _ = supervisor.close();
                // Never plan again now: the command may have started.
                Err(error.without_retry())
            }
        }
    }

    fn await_command(&mut self, attempt: &mut Attempt<'_>) -> Result<(), LaunchError> {
        if self.setup.plan.notify.is_some() {
            let Some([listener, _]) = await_message(&self.init, ControlMessage::CallListener, &self.setup)? else {
                return Err(early_end(&mut self.init));
            };
            self.listen(listener, attempt).map_err(LaunchError::cannot("listen to the command's system calls"))?;
        }
        // An init that is gone may have started the command first. The supervisor reports that as its end.
        await_message(&self.init, ControlMessage::Started, &self.setup).map(drop)
    }

    fn listen(&mut self, listener: Option<OwnedFd>, attempt: &mut Attempt<'_>) -> io::Result<()> {
        // The kernel drops a descriptor that the receiver has no room for.
        let listener = listener.ok_or(Errno::MFILE)?;
        let tap = attempt.job.observer.as_deref().map(|observer| self.attach(observer, attempt)).transpose()?;
        let Setup { plan, policy, streams, machine, inputs, recorder, .. } = &mut *self.setup;
        let Some(broker) = plan.broker.clone() else { return tap.map_or(Ok(()), |tap| notify::listen(listener, tap)) };
        let [Some(namespace), Some(root)] = std::mem::take(&mut self.mounts) else { return Err(Errno::MFILE.into()) };
        let sandbox = broker::Sandbox {
            policy: (*policy).clone(),
            plan: broker,
            landlock: plan.landlock.clone(),
            gateway: plan.gateway.clone(),
            ports: self.brokered.take(),
            copies: if plan.has_namespaces() {
                Vec::new()
            } else {
                stand_ins::copies(&plan.mounts.inputs, std::mem::take(inputs))
            },
            first_process: self.init.pid,
            listener,
            _namespace: namespace,
            root,
            machine: machine.refreshed(OS),
            insider: Box::new(InitErrands(Arc::clone(&self.init.control))),
            tap,
            events: attempt.sidecars.sender(),
            run: attempt.job.id.clone(),
            recorder: recorder.take(),
            layers: Arc::clone(&self.layers),
        };
        attempt.sidecars.add(Box::new(Broker::start(sandbox, *streams)?));
        Ok(())
    }

    fn attach(&self, observer: &dyn Observer, attempt: &mut Attempt<'_>) -> io::Result<Tap> {
        let Setup { plan, machine, policy, facts, spec, .. } = &*self.setup;
        let (subscriber, sidecar) = observer.attach(ObservedSandbox {
            policy: (***policy).clone(),
            machine: machine.refreshed(OS),
            events: attempt.sidecars.sender(),
            candidates: spec.candidates.iter().map(|path| path.as_bytes().into()).collect(),
            proxy: plan.gateway.proxy,
            broker: plan.broker.clone(),
            has_mounts: plan.has_namespaces(),
            scratch: facts.scratch.clone(),
        })?;
        attempt.sidecars.add(sidecar);
        Ok(Tap::new(init::TITLE, subscriber))
    }
}

fn mounted(
    Setup { plan, facts, inputs, .. }: &Setup<'_>,
    namespace: &OwnedFd,
    layers: &Arc<Layers>,
) -> io::Result<Mounted> {
    let copies = plan.mounts.inputs.iter().zip(inputs).filter_map(|(input, file)| Some((&input.path, file.as_ref()?)));
    Ok(Mounted {
        namespace: namespace.try_clone()?,
        steps: plan.mounts.steps.clone(),
        copies: copies.map(|(path, file)| Ok((path.clone(), file.try_clone()?))).collect::<io::Result<_>>()?,
        facts: facts.clone(),
        layers: plan.broker.as_ref().map(|_| Arc::clone(layers)),
    })
}

enum InitStart {
    /// It was forked early, and has been sent its plan.
    Early(InitProcess),
    /// It is still to be started, with this end of its socket.
    Later(OwnedFd),
}

/// With the launcher's end of the init's socket.
fn begin(setup: &Setup<'_>, job: &Job) -> Result<(InitStart, Arc<OwnedFd>), LaunchError> {
    let suits = matches!(setup.builder, SandboxBuilder::Sbxc)
        && setup.plan.namespaces == early::NAMESPACES
        && job.stdio.iter().all(Option::is_none)
        && setup.inputs.len() <= EARLY_INPUTS;
    let describe = |init: EarlyInit| {
        let (layout, spec) = (Layout::of(&setup.plan), Cow::Borrowed(&setup.spec));
        let blueprint = Blueprint { layout, spec, inputs: setup.inputs.iter().map(Option::is_some).collect() };
        Some((memory_file(&postcard::to_allocvec(&blueprint).ok()?).ok()?, init.take()?))
    };
    let Some((blueprint, (pid, ours))) = sys::lock(&job.early_init).take().filter(|_| suits).and_then(describe) else {
        let (ours, theirs) = control::pair().map_err(LaunchError::cannot("make a socket pair"))?;
        return Ok((InitStart::Later(theirs), ours.into()));
    };
    let ours = Arc::new(ours);
    let init = InitProcess::new(pid, &ours, None);
    for file in [blueprint.as_fd()].into_iter().chain(setup.inputs.iter().flatten().map(OwnedFd::as_fd)) {
        control::send_with(ours.as_fd(), ControlMessage::Build, &[file])
            .map_err(LaunchError::cannot("send the init its plan"))?;
    }
    Ok((InitStart::Early(init), ours))
}

/// With `holds_secrets`, this process's memory has a secret or a key in it.
fn fork(setup: &Setup<'_>, control: OwnedFd, holds_secrets: bool) -> Result<Pid, LaunchError> {
    let arguments = sys::ArgumentArea::find().map_err(LaunchError::cannot("hide the launcher's arguments"))?;
    let layout = Layout::of(&setup.plan);
    let mut child = NativeInit::new(&layout, &setup.spec, &setup.inputs, setup.streams, control.as_fd(), arguments);
    // Without namespaces the init stands outside the sandbox, as this process does.
    if holds_secrets && setup.plan.has_namespaces() {
        if !can_be_init() {
            return Err(Refusal::InitNeededForSecrets.into());
        }
        child.reexec = Some(reexec(setup, &control).map_err(LaunchError::cannot("prepare the sandbox's init"))?);
    }
    // The child inherits this thread's handlers, and none of them may run there.
    let forked = sys::without_signals(|| Ok(sys::fork(setup.plan.namespaces, &child)));
    forked.map_err(LaunchError::cannot("block signals"))?.map_err(|errno| {
        let action = if matches!(errno, Errno::AGAIN | Errno::NOMEM) { "start a process" } else { "create namespaces" };
        diagnosis::namespaces(diagnosis::NamespaceStep::Create, action, errno)
    })
}

fn reexec(setup: &Setup<'_>, control: &OwnedFd) -> io::Result<Reexec> {
    let (mut passed, filter) = (Inherited::default(), Some(setup.plan.seccomp.program.clone()));
    let control = passed.add(control.try_clone()?);
    let words = passed.init_words(&InitInput {
        spec: setup.spec.clone(),
        control,
        streams: [0, 1, 2],
        checks: Vec::new(),
        filter,
    })?;
    Ok(Reexec::new(&words, passed.0))
}

fn go(init: &InitProcess, setup: &Setup<'_>) -> Result<(), LaunchError> {
    let cgroup = setup.cgroup.as_ref().map(OwnedFd::as_fd);
    control::send_with(init.control.as_fd(), ControlMessage::Go, cgroup.as_slice())
        .map_err(LaunchError::cannot("start the command"))
}

/// Waits for `expected`, and gives the descriptors that came with it. `None` if the init is gone.
fn await_message(
    init: &InitProcess,
    expected: ControlMessage,
    setup: &Setup<'_>,
) -> Result<Option<Rights>, LaunchError> {
    match control::receive_all(init.control.as_fd()).map_err(LaunchError::cannot("read from the sandbox's init"))? {
        Some((message, rights)) if message == expected => Ok(Some(rights)),
        Some((ControlMessage::Failed(error), _)) => Err(diagnosis::setup_error(error, setup)),
        _ => Ok(None),
    }
}

/// Why the init is gone, with the command not yet started.
fn early_end(init: &mut InitProcess) -> LaunchError {
    match (init.end(), init.error_output.take()) {
        (Err(error), _) => LaunchError::cannot("wait for the sandbox")(error),
        (Ok(()), Some(stderr)) => diagnosis::bubblewrap(bwrap::error_output(stderr)),
        (Ok(()), None) => Refusal::Killed.into(),
    }
}
