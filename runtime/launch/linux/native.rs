//! The targets that need no helper program: `native`, with sbxc's own unprivileged namespaces, and
//! `landlock`, with none.

use std::ffi::{CStr, CString};
use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::Pid;
use rustix::thread::{CapabilitySet, CapabilitySets, LinkNameSpaceType};

use super::command::Program;
use super::mounts::{self, Builder, Operation};
use super::wire::{Fault, Stage};
use super::{Launch, c_string, diagnosis, init};
use crate::launch::Failure;
use crate::launch::aside::without_signals;
use crate::sys::{self, ArgumentArea, Detached};

const NAMESPACES: libc::c_int = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP;

/// All that the new process needs, made beforehand since it must not allocate.
pub(crate) struct Sandbox<'a> {
    launch: &'a Launch<'a>,
    program: Program<'a>,
    operations: Vec<Operation<'a>>,
    control: BorrowedFd<'a>,
    console: Option<CString>,
    workdir: CString,
    uid_map: String,
    gid_map: String,
    arguments: ArgumentArea,
}

pub(super) fn spawn(launch: &Launch<'_>, control: OwnedFd) -> Result<Pid, Failure> {
    let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    let sandbox = Sandbox {
        launch,
        program: Program::new(&launch.spec),
        operations: launch.plan.mounts.steps.iter().map(Operation::new).collect(),
        control: control.as_fd(),
        console: mounts::console(launch.streams),
        workdir: c_string(launch.plan.workdir.bytes()),
        uid_map: format!("{uid} {uid} 1"),
        gid_map: format!("{gid} {gid} 1"),
        arguments: ArgumentArea::find().map_err(Failure::of("hide the launcher's arguments"))?,
    };
    // The child inherits this thread's handlers, and none of them may run there.
    let fork = || Ok(sys::fork_sandbox(if launch.spec.namespaces { NAMESPACES } else { 0 }, &sandbox));
    let child = without_signals(fork).map_err(Failure::of("block signals"))?;
    child.map_err(|errno| match errno {
        Errno::AGAIN | Errno::NOMEM => Failure::of("start a process")(errno),
        _ => Failure::Unavailable(diagnosis::namespaces("create namespaces", errno)),
    })
}

impl Sandbox<'_> {
    /// Runs in the new process. Does not allocate.
    pub fn enter(&self, detached: &Detached) -> i32 {
        init::conclude(
            self.control,
            self.build(detached).and_then(|()| init::run(detached, &self.program, self.control)),
        )
    }

    fn build(&self, detached: &Detached) -> Result<(), Fault> {
        let plan = self.launch.plan;
        // The launcher's arguments and variables would show in this process's `/proc` files.
        detached.wipe(&self.arguments, init::TITLE.to_bytes());
        init::attach(self.launch.streams)?;
        if self.launch.spec.namespaces {
            self.furnish(detached)?;
        }
        drop_privileges().map_err(Stage::Capabilities.failed())?;
        rustix::process::chdir(self.workdir.as_c_str()).map_err(Stage::Workdir.failed())?;
        sys::install_seccomp(&plan.seccomp.program).map_err(Stage::Seccomp.failed())
    }

    fn furnish(&self, detached: &Detached) -> Result<(), Fault> {
        self.map_identity().map_err(Stage::Identity.failed())?;
        let mount = || {
            let umask = rustix::process::umask(Mode::empty());
            Builder::build(&self.operations, &self.launch.inputs, self.console.as_deref())?;
            rustix::process::umask(umask);
            Ok(())
        };
        if self.launch.plan.host_network {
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
        mounted.and(socket.and_then(join).map_err(Stage::Network.failed()))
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
