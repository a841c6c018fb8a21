//! The init of `sbxc run` on `native`, forked before the program has read its arguments or its environment.
//!
//! It makes its namespaces while the launcher compiles, and is sent the plan afterwards. No secret has been copied into its
//! memory, so it need not execute the program anew to lose one. The launcher had one thread, so this child may allocate.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read as _;
use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};

use libc::{CLONE_NEWCGROUP, CLONE_NEWIPC, CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWUSER, CLONE_NEWUTS};
use rustix::io::Errno;
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use super::command::CommandSpec;
use super::control::{self, ControlMessage, SetupStep};
use super::init;
use super::native::{self, IdentityMap, Layout, NativeInit};
use crate::sys::{self, ArgumentArea, Detached, ForkSafe as _};

/// Those that it has in the end, apart from the network's.
pub(crate) const NAMESPACES: u32 =
    (CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP) as u32;

#[derive(Serialize, Deserialize)]
pub(crate) struct Blueprint<'a> {
    pub layout: Layout<'a>,
    pub spec: Cow<'a, CommandSpec>,
    /// For each of the plan's inputs, whether it is sent.
    pub inputs: Vec<bool>,
}

/// Dropping it ends the process.
pub(crate) struct EarlyInit(Option<(Pid, OwnedFd)>);

impl EarlyInit {
    /// Call it first thing in `main`. If anything fails, the launch forks an init in the usual way, and reports what stops it.
    pub fn fork_if_launching() -> Option<Self> {
        let area = ArgumentArea::find().ok()?;
        let mut words = area.arguments().skip(1).take_while(|word| *word != b"--");
        let names_another_target = |word: &[u8]| word.ends_with(b"bwrap") || word.ends_with(b"landlock");
        if words.next() != Some(b"run") || words.any(names_another_target) {
            return None;
        }
        let ((ours, theirs), identity) = (control::pair().ok()?, IdentityMap::new());
        let mut ours = Some(ours);
        let child = |detached: &Detached| {
            drop(ours.take());
            detached.wipe(&area, init::TITLE.to_bytes());
            serve(detached, &identity, theirs.as_fd(), area.clone())
        };
        let forked = sys::without_signals(|| Ok(sys::fork_alone((CLONE_NEWUSER | CLONE_NEWPID) as u32, &area, child)));
        Some(Self(Some((forked.ok()?.ok()?, ours?))))
    }

    /// The process and its socket, if it is waiting for a [`Blueprint`].
    pub fn take(mut self) -> Option<(Pid, OwnedFd)> {
        self.0.take_if(|(_, control)| matches!(control::receive(control.as_fd()), Ok(Some((ControlMessage::Ready, _)))))
    }
}

impl Drop for EarlyInit {
    fn drop(&mut self) {
        // It fails only if the process is gone already.
        let _ = self.0.take().map(|(pid, control)| {
            drop(control);
            sys::reap(pid)
        });
    }
}

fn serve(detached: &Detached, identity: &IdentityMap, control: BorrowedFd<'_>, area: ArgumentArea) -> i32 {
    if identity.write().is_err() {
        return 0;
    }
    let prepare = || {
        detached.unshare_others()?;
        // This process keeps the capabilities that it has.
        sys::drop_bounding_set()?;
        control::send(control, ControlMessage::Ready)
    };
    // The mount namespace comes last, so that it has the mounts that the compiler saw.
    let (network, prepared) = sys::with_new_network(detached, prepare);
    if prepared.is_err() {
        return 0;
    }
    let network = network.and_then(native::with_loopback);
    let (Blueprint { layout, spec, .. }, inputs) = match receive(control) {
        Ok(received) => received,
        Err(errno) => return init::report(control, Err(SetupStep::Process.failed()(errno))),
    };
    let streams = [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()];
    let mut init = NativeInit::new(&layout, &spec, &inputs, streams, control, area);
    init.network = Some(network);
    // It closes every descriptor, so their owners must not be dropped.
    sys::exit(init.run(detached))
}

fn receive(control: BorrowedFd<'_>) -> Result<(Blueprint<'static>, Vec<Option<OwnedFd>>), Errno> {
    let next = || match control::receive(control)? {
        // The kernel drops a descriptor that the receiver has no room for.
        Some((ControlMessage::Build, file)) => file.ok_or(Errno::MFILE),
        _ => Err(Errno::PIPE),
    };
    let mut bytes = Vec::new();
    File::from(next()?).read_to_end(&mut bytes).map_err(|_| Errno::IO)?;
    let blueprint: Blueprint<'_> = postcard::from_bytes(&bytes).map_err(|_| Errno::PROTO)?;
    let inputs = blueprint.inputs.iter().map(|is_sent| is_sent.then(next).transpose()).collect::<Result<_, _>>()?;
    Ok((blueprint, inputs))
}
