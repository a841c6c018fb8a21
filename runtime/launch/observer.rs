//! How something that follows a run, such as a trace, is attached to a launch.

use std::io;

use sbxc_compiler::backend::broker::BrokerPlan;
use sbxc_compiler::ir::Policy;
use sbxc_compiler::network::Destination;
use sbxc_compiler::path::AbsPath;

use super::sidecar::Sidecar;
use crate::event::{Event, EventSender};
use crate::host::Machine;
use crate::notify::Subscriber;

/// It can only look: nothing that it does changes what the command may do.
pub(crate) trait Observer: Send + Sync {
    /// Called just before the command is executed. Gives what receives the command's system calls,
    /// and what waits for that work to end.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux reports a command's calls"))]
    fn attach(&self, sandbox: ObservedSandbox) -> io::Result<(Box<dyn Subscriber>, Box<dyn Sidecar>)>;

    /// Called on one of the gateway's threads.
    fn connection_allowed(&self, destination: &Destination);

    /// Called with each event after the command has started.
    fn event(&self, event: &Event);
}

pub(crate) struct ObservedSandbox {
    pub policy: Policy,
    pub machine: Machine,
    pub events: EventSender,
    /// The paths that were tried for the command itself, before its calls could be read.
    pub candidates: Vec<Vec<u8>>,
    pub proxy: Option<u16>,
    pub broker: Option<BrokerPlan>,
    /// False on `landlock`, where every path can be looked up.
    pub has_mounts: bool,
    /// What stands in for `scratch` there.
    pub scratch: Option<AbsPath>,
}
