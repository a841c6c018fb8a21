//! What the broker keeps track of for a bare sandbox: one that has no namespaces.
//!
//! | In place of | It has |
//! | --- | --- |
//! | a mount namespace | [`view`]: what may be read, and the stand-ins for scratch directories; [`terminals`] |
//! | a PID namespace | [`processes`]: which processes are the command's |
//! | a network namespace | [`sockets`]: a copy of each; [`loopback`] and [`unix`]: where they may lead |

mod loopback;
mod processes;
mod sockets;
mod terminals;
mod unix;
mod view;

use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::process::Pid;
use sbxc_compiler::backend::broker;
use sbxc_compiler::backend::gateway::GatewayPlan;
use sbxc_compiler::backend::landlock::Ruleset;
use sbxc_compiler::ir::Policy;
use sbxc_compiler::path::AbsPath;

pub(super) use self::loopback::Loopback;
pub(super) use self::processes::ProcessTree;
use self::sockets::Sockets;
pub(super) use self::sockets::{Address, KeptSocket};
pub(super) use self::terminals::Terminals;
use self::unix::UnixNames;
pub(super) use self::unix::{NAME_BYTES, Name};
use self::view::HostView;
use super::files::Files;
use crate::event::EventSender;
use crate::gateway::BrokeredPorts;

pub(super) struct Bare<'a> {
    pub view: HostView<'a>,
    pub processes: ProcessTree<'a>,
    pub terminals: Terminals,
    pub sockets: Sockets,
    pub unix: UnixNames,
    /// `None` if the command has the host's network.
    pub loopback: Option<Loopback<'a>>,
}

/// The parts of a launch that only a bare sandbox's broker needs.
pub(super) struct Parts<'a> {
    pub plan: &'a broker::Bare,
    pub landlock: &'a Ruleset,
    pub gateway: &'a GatewayPlan,
    pub ports: Option<&'a BrokeredPorts>,
    pub copies: &'a [(AbsPath, OwnedFd)],
    pub reaper: Pid,
    pub events: EventSender,
}

impl<'a> Bare<'a> {
    pub fn new(policy: &'a Policy, files: &'a Files, parts: Parts<'a>) -> Result<Self, Errno> {
        let Parts { plan, landlock, gateway, ports, copies, reaper, events } = parts;
        Ok(Self {
            view: HostView::new(policy, plan, landlock, copies),
            processes: ProcessTree::new(files, reaper),
            terminals: Terminals::default(),
            sockets: Sockets::default(),
            unix: UnixNames::new()?,
            loopback: plan.duties.network.then(|| Loopback::new(gateway, ports, events)).transpose()?,
        })
    }
}

fn random<const N: usize>() -> Result<[u8; N], Errno> {
    let mut bytes = [0; N];
    let length = rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    if length == N { Ok(bytes) } else { Err(Errno::IO) }
}
