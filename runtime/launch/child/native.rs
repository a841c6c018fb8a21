//! The first process of the targets that need no helper program: `native`, in new unprivileged
//! namespaces, and `landlock`, in none.

use std::borrow::Cow;
use std::ffi::{CStr, CString};
use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::thread::{CapabilitySet, CapabilitySets, LinkNameSpaceType};
use sbxc_compiler::backend::linux::LinuxPlan;
use sbxc_compiler::backend::mounts::Step;
use sbxc_compiler::path::AbsPath;
use serde::{Deserialize, Serialize};

use super::command::{CommandSpec, Program};
use super::control::{SetupError, SetupStep};
use super::executed::Reexec;
use super::mounts::{self, PreparedStep, RootBuilder};
use super::{c_string, init, orphans};
use crate::sys::{self, ArgumentArea, Detached, ForkSafe};

/// The part of a plan that the init carries out.
#[derive(Serialize, Deserialize)]
pub(crate) struct Layout<'a> {
    steps: Cow<'a, [Step]>,
    workdir: AbsPath,
    has_namespaces: bool,
    host_network: bool,
    scratch_bytes: Option<u64>,
    filter: Cow<'a, [u8]>,
}

impl<'a> Layout<'a> {
    pub fn of(plan: &'a LinuxPlan) -> Self {
        Self {
            steps: plan.mounts.steps.as_slice().into(),
            workdir: plan.workdir.clone(),
            has_namespaces: plan.has_namespaces(),
            host_network: plan.host_network,
            scratch_bytes: plan.limits.scratch,
            filter: plan.seccomp.program.as_slice().into(),
        }
    }
}

/// The user stays who they are, and no one else exists. Make it outside the user namespace.
pub(super) struct IdentityMap([String; 2]);

impl IdentityMap {
    pub fn new() -> Self {
        Self(
            [rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw()].map(|id| format!("{id} {id} 1")),
        )
    }

    pub fn write(&self) -> Result<(), Errno> {
        let write = |path: &CStr, text: &str| {
            let file = rustix::fs::open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
            if rustix::io::write(file, text.as_bytes())? == text.len() { Ok(()) } else { Err(Errno::IO) }
        };
        let [users, groups] = &self.0;
        write(c"/proc/self/uid_map", users)?;
        write(c"/proc/self/setgroups", "deny")?;
        write(c"/proc/self/gid_map", groups)
    }
}

/// All that the new process needs, made beforehand since it must not allocate.
pub(crate) struct NativeInit<'a> {
    plan: &'a Layout<'a>,
    program: Program<'a>,
    steps: Vec<PreparedStep<'a>>,
    /// The contents of the plan's inputs; `None` for one that is left out.
    inputs: &'a [Option<OwnedFd>],
    streams: [BorrowedFd<'a>; 3],
    control: BorrowedFd<'a>,
    console: Option<CString>,
    workdir: CString,
    identity: IdentityMap,
    /// In an init that was forked early, the network namespace that it has had made. By then its identity is mapped, and
    /// its bounding set is empty.
    pub(super) network: Option<Result<OwnedFd, Errno>>,
    arguments: ArgumentArea,
    /// Set if the init must not keep its copy of the launcher's memory.
    pub reexec: Option<Reexec>,
}

#[expect(unsafe_code, reason = "it vouches for code that runs after a fork")]
// SAFETY: it only makes system calls on what `new` prepared.
unsafe impl ForkSafe for NativeInit<'_> {
    fn run(&self, detached: &Detached) -> i32 {
        // The launcher's arguments and variables would show in this process's `/proc` files.
        detached.wipe(&self.arguments, init::TITLE.to_bytes());
        if self.plan.has_namespaces {
            return Init(self).run(detached);
        }
        init::report(self.control, orphans::supervise_init(detached, &Init(self)).map_err(SetupStep::Process.failed()))
    }
}

/// The process that builds the sandbox and starts the command.
struct Init<'a>(&'a NativeInit<'a>);

#[expect(unsafe_code, reason = "it vouches for code that runs after a fork")]
// SAFETY: as above.
unsafe impl ForkSafe for Init<'_> {
    fn run(&self, detached: &Detached) -> i32 {
        let NativeInit { program, control, plan, reexec, .. } = self.0;
        let run = |()| match reexec {
            Some(reexec) => Err(SetupStep::Process.failed()(reexec.run())),
            None => init::run(detached, program, *control, Some(&plan.filter)),
        };
        init::report(*control, self.0.build(detached).and_then(run))
    }
}

impl<'a> NativeInit<'a> {
    pub fn new(
        plan: &'a Layout<'a>,
        spec: &'a CommandSpec,
        inputs: &'a [Option<OwnedFd>],
        streams: [BorrowedFd<'a>; 3],
        control: BorrowedFd<'a>,
        arguments: ArgumentArea,
    ) -> Self {
        Self {
            plan,
            program: Program::new(spec),
            steps: plan.steps.iter().map(PreparedStep::new).collect(),
            inputs,
            streams,
            control,
            console: mounts::console(streams),
            workdir: c_string(plan.workdir.bytes()),
            identity: IdentityMap::new(),
            network: None,
            arguments,
            reexec: None,
        }
    }

    fn build(&self, detached: &Detached) -> Result<(), SetupError> {
        let plan = self.plan;
        init::attach(self.streams)?;
        if plan.has_namespaces {
            self.build_root_and_network(detached)?;
        }
        self.drop_privileges().map_err(SetupStep::Capabilities.failed())?;
        rustix::process::chdir(self.workdir.as_c_str()).map_err(SetupStep::Workdir.failed())
    }

    fn build_root_and_network(&self, detached: &Detached) -> Result<(), SetupError> {
        let entered = if self.network.is_some() { detached.unshare_mounts() } else { self.identity.write() };
        entered.map_err(SetupStep::Identity.failed())?;
        let mount = || {
            let umask = rustix::process::umask(Mode::empty());
            RootBuilder::build(&self.steps, self.inputs, self.console.as_deref(), self.plan.scratch_bytes)?;
            rustix::process::umask(umask);
            Ok(())
        };
        if self.plan.host_network {
            return mount();
        }
        let join = |network: &Result<OwnedFd, Errno>| {
            let namespace = network.as_ref().map_err(|errno| *errno)?;
            rustix::thread::move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))
        };
        if let Some(network) = &self.network {
            return mount().and_then(|()| join(network).map_err(SetupStep::Network.failed()));
        }
        let (socket, mounted) = sys::with_new_network(detached, mount);
        mounted.and_then(|()| join(&socket.and_then(with_loopback)).map_err(SetupStep::Network.failed()))
    }

    fn drop_privileges(&self) -> Result<(), Errno> {
        // Without this capability the set cannot be emptied, and there is nothing to regain from it.
        if self.network.is_none() && rustix::thread::capabilities(None)?.effective.contains(CapabilitySet::SETPCAP) {
            sys::drop_bounding_set()?;
        }
        let none = CapabilitySet::empty();
        rustix::thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
        rustix::thread::set_no_new_privs(true)
    }
}

/// The network namespace of a socket, with its loopback up.
pub(super) fn with_loopback(socket: OwnedFd) -> Result<OwnedFd, Errno> {
    sys::raise_loopback(socket.as_fd())?;
    sys::network_of(socket.as_fd())
}
