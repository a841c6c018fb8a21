//! The first process of the targets that need no helper program: `native`, in new unprivileged
//! namespaces, and `landlock`, in none.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::thread::{CapabilitySet, CapabilitySets, LinkNameSpaceType};
use sbxc_compiler::backend::linux::LinuxPlan;

use super::command::{CommandSpec, Program};
use super::control::{SetupError, SetupStep};
use super::executed::Reexec;
use super::mounts::{self, PreparedStep, RootBuilder};
use super::{c_string, init, orphans};
use crate::sys::{self, ArgumentArea, Detached, ForkSafe};

/// All that the new process needs, made beforehand since it must not allocate.
pub(crate) struct NativeInit<'a> {
    plan: &'a LinuxPlan,
    program: Program<'a>,
    steps: Vec<PreparedStep<'a>>,
    /// The contents of the plan's inputs; `None` for one that is left out.
    inputs: &'a [Option<OwnedFd>],
    streams: [BorrowedFd<'a>; 3],
    control: BorrowedFd<'a>,
    console: Option<CString>,
    workdir: CString,
    uid_map: String,
    gid_map: String,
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
        if self.plan.has_namespaces() {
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
            None => init::run(detached, program, *control, Some(&plan.seccomp.program)),
        };
        init::report(*control, self.0.build(detached).and_then(run))
    }
}

impl<'a> NativeInit<'a> {
    /// Fails only if this process's arguments cannot be found, to be hidden.
    pub fn new(
        plan: &'a LinuxPlan,
        spec: &'a CommandSpec,
        inputs: &'a [Option<OwnedFd>],
        streams: [BorrowedFd<'a>; 3],
        control: BorrowedFd<'a>,
    ) -> io::Result<Self> {
        let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        Ok(Self {
            plan,
            program: Program::new(spec),
            steps: plan.mounts.steps.iter().map(PreparedStep::new).collect(),
            inputs,
            streams,
            control,
            console: mounts::console(streams),
            workdir: c_string(plan.workdir.bytes()),
            uid_map: format!("{uid} {uid} 1"),
            gid_map: format!("{gid} {gid} 1"),
            arguments: ArgumentArea::find()?,
            reexec: None,
        })
    }

    fn build(&self, detached: &Detached) -> Result<(), SetupError> {
        let plan = self.plan;
        init::attach(self.streams)?;
        if plan.has_namespaces() {
            self.build_root_and_network(detached)?;
        }
        drop_privileges().map_err(SetupStep::Capabilities.failed())?;
        rustix::process::chdir(self.workdir.as_c_str()).map_err(SetupStep::Workdir.failed())
    }

    fn build_root_and_network(&self, detached: &Detached) -> Result<(), SetupError> {
        self.map_identity().map_err(SetupStep::Identity.failed())?;
        let mount = || {
            let umask = rustix::process::umask(Mode::empty());
            RootBuilder::build(&self.steps, self.inputs, self.console.as_deref(), self.plan.limits.scratch)?;
            rustix::process::umask(umask);
            Ok(())
        };
        if self.plan.host_network {
            return mount();
        }
        let (socket, mounted) = sys::with_new_network(detached, mount);
        let join = |socket: OwnedFd| {
            rustix::thread::move_into_link_name_space(
                sys::network_of(socket.as_fd())?.as_fd(),
                Some(LinkNameSpaceType::Network),
            )?;
            sys::raise_loopback(socket.as_fd())
        };
        mounted.and(socket.and_then(join).map_err(SetupStep::Network.failed()))
    }

    /// The user stays who they are, and no one else exists.
    fn map_identity(&self) -> Result<(), Errno> {
        let write = |path: &CStr, text: &str| {
            let file = rustix::fs::open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
            if rustix::io::write(file, text.as_bytes())? == text.len() { Ok(()) } else { Err(Errno::IO) }
        };
        write(c"/proc/self/uid_map", &self.uid_map)?;
        write(c"/proc/self/setgroups", "deny")?;
        write(c"/proc/self/gid_map", &self.gid_map)
    }
}

fn drop_privileges() -> Result<(), Errno> {
    // Without this capability the set cannot be emptied, and there is nothing to regain from it.
    if rustix::thread::capabilities(None)?.effective.contains(CapabilitySet::SETPCAP) {
        sys::drop_bounding_set()?;
    }
    let none = CapabilitySet::empty();
    rustix::thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    rustix::thread::set_no_new_privs(true)
}
