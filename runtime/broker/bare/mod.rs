//! What the broker does besides for a bare sandbox: one that has no namespaces.
//!
//! | In place of | It has |
//! | --- | --- |
//! | a mount namespace | [`view`]: what may be read, and the stand-ins for scratch directories; [`looks`]; [`attributes`]; [`terminals`] |
//! | a PID namespace | [`family`]: which processes are the command's; [`signals`]: the calls that name one |
//! | a network namespace | [`sockets`]: it makes, binds and connects them all; [`loopback`] and [`unix`]: where to |

mod attributes;
mod family;
mod looks;
mod loopback;
mod signals;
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
use sbxc_compiler::backend::seccomp::bare::BareCall;
use sbxc_compiler::ir::Policy;
use sbxc_compiler::path::AbsPath;

use self::family::Family;
use self::loopback::Loopback;
use self::sockets::Sockets;
pub(super) use self::terminals::Terminals;
pub(super) use self::unix::NAME_BYTES;
use self::unix::UnixNames;
use self::view::HostView;
use super::call::Call;
use super::files::Files;
use super::outcome::{Made, Stop};
use crate::event::EventSender;

pub(super) struct Bare<'a> {
    pub view: HostView<'a>,
    pub family: Family<'a>,
    pub terminals: Terminals,
    pub sockets: Sockets,
    pub unix: UnixNames,
    /// `None` if the command has the host's network.
    loopback: Option<Loopback<'a>>,
}

/// The parts of a launch that only a bare sandbox's broker needs.
pub(super) struct Parts<'a> {
    pub plan: &'a broker::Bare,
    pub landlock: &'a Ruleset,
    pub gateway: &'a GatewayPlan,
    pub copies: &'a [(AbsPath, OwnedFd)],
    pub reaper: Pid,
    pub events: EventSender,
}

impl<'a> Bare<'a> {
    pub fn new(policy: &'a Policy, files: &'a Files, parts: Parts<'a>) -> Result<Self, Errno> {
        let Parts { plan, landlock, gateway, copies, reaper, events } = parts;
        Ok(Self {
            view: HostView::new(policy, plan, landlock, copies),
            family: Family::new(files, reaper),
            terminals: Terminals::default(),
            sockets: Sockets::default(),
            unix: UnixNames::new()?,
            loopback: plan.duties.network.then(|| Loopback::new(gateway, events)).transpose()?,
        })
    }

    /// A call on a socket never goes on to the kernel, since its descriptor can be swapped for another. One on a
    /// process has all its arguments in registers, and so can.
    pub fn serve(&self, call: &Call<'_>, kind: BareCall, words: &[u64; 6]) -> Result<Made, Stop> {
        let [first, second, third, ..] = words.map(|word| word as i32);
        let address = || sockets::Address::read(call, words[1], third);
        match kind {
            BareCall::Socket => Ok(self.make_socket(call, first, second, third)?),
            BareCall::Bind => self.bind(call, first, &address()?),
            BareCall::Connect => Ok(self.connect(call, first, &address()?)?),
            BareCall::Listen => Ok(self.listen(call, first, second)?),
            BareCall::Kill if first == -1 => Ok(self.family.signal_all(call, second)?),
            BareCall::Kill => Ok(self.family.admit_process_or_group(first)?),
            BareCall::SetOwner => Ok(self.family.admit_process_or_group(third)?),
            BareCall::Signal | BareCall::Adjust => Ok(self.family.admit_process(first)?),
            BareCall::Prioritise(of_process) if first as u32 == of_process => Ok(self.family.admit_process(second)?),
            BareCall::Prioritise(_) => Err(Errno::PERM.into()),
            BareCall::JoinGroup => Ok(self.family.admit_group(second).map_err(|_| Errno::PERM)?),
            BareCall::SetForeground => Ok(self.family.set_foreground(call, first, words[2])?),
            BareCall::GetAttribute { follow } => Ok(attributes::get(call, words, follow)?),
            BareCall::ListAttributes { follow } => Ok(attributes::list(call, words, follow)?),
        }
    }
}

fn random<const N: usize>() -> Result<[u8; N], Errno> {
    let mut bytes = [0; N];
    let length = rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    if length == N { Ok(bytes) } else { Err(Errno::IO) }
}
