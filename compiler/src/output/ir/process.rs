//! The IR's `allow` and `limit` rules.

use schemars::JsonSchema;
use serde::Serialize;

use super::Named;
use crate::ir::{self, LimitKind};
use crate::source::Place;

#[derive(Default, Serialize, JsonSchema)]
pub(super) struct Process<'a> {
    /// Null unless it is allowed.
    nesting: Option<&'a Place>,
    /// Null unless it is allowed.
    debugging: Option<&'a Place>,
    milliseconds: Option<Limit<'a>>,
    files: Option<Limit<'a>>,
    processes: Option<Limit<'a>>,
    /// In bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    memory: Option<Limit<'a>>,
    /// In cores.
    #[serde(skip_serializing_if = "Option::is_none")]
    cpu: Option<Limit<'a>>,
    /// In bytes, for all scratch directories together.
    #[serde(skip_serializing_if = "Option::is_none")]
    scratch: Option<Limit<'a>>,
    /// Absent unless it is allowed.
    #[serde(skip_serializing_if = "Option::is_none")]
    keychain: Option<&'a Place>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    mach: Vec<Named<'a>>,
    /// A name here and in the next two may end in `*`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    mach_register: Vec<Named<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    shm: Vec<Named<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    shm_read: Vec<Named<'a>>,
    /// Absent unless it is allowed.
    #[serde(skip_serializing_if = "Option::is_none")]
    loopback: Option<&'a Place>,
}

#[derive(Serialize, JsonSchema)]
struct Limit<'a> {
    value: u64,
    source: &'a Place,
}

impl<'a> From<&'a ir::Process> for Process<'a> {
    fn from(ir::Process { nesting, debugging, keychain, loopback, services, limits }: &'a ir::Process) -> Self {
        let mut process = Self {
            nesting: nesting.as_ref(),
            debugging: debugging.as_ref(),
            keychain: keychain.as_ref(),
            loopback: loopback.as_ref(),
            ..Self::default()
        };
        for service in services {
            let list = match service.kind {
                ir::ServiceKind::Mach => &mut process.mach,
                ir::ServiceKind::MachRegister => &mut process.mach_register,
                ir::ServiceKind::Shm => &mut process.shm,
                ir::ServiceKind::ShmRead => &mut process.shm_read,
            };
            list.push(Named { name: &service.name, source: &service.place });
        }
        for (kind, limit) in limits {
            let field = match kind {
                LimitKind::Time => &mut process.milliseconds,
                LimitKind::Files => &mut process.files,
                LimitKind::Processes => &mut process.processes,
                LimitKind::Memory => &mut process.memory,
                LimitKind::Cpu => &mut process.cpu,
                LimitKind::Scratch => &mut process.scratch,
            };
            *field = Some(Limit { value: limit.value, source: &limit.place });
        }
        process
    }
}
