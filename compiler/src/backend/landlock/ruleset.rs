//! A Landlock ruleset, in the kernel's own terms.

use crate::backend::broker::holds_host_files;
use crate::backend::gateway::GatewayPlan;
use crate::backend::mounts::{Abilities, Action, Role, Step};
use crate::host::Identity;
use crate::ir::{Access, PathRule, Policy};
use crate::path::AbsPath;
use crate::text::quoted;

/// From this ABI on, Landlock scopes abstract sockets and signals.
pub const SCOPES_ABI: u32 = 6;
/// From this ABI on, Landlock keeps the command from the host's pathname sockets.
pub const SOCKETS_ABI: u32 = 9;

/// The kernel's `LANDLOCK_ACCESS_*` bits.
pub mod rights {
    const EXECUTE: u64 = 1 << 0;
    const WRITE_FILE: u64 = 1 << 1;
    pub const READ_FILE: u64 = 1 << 2;
    const READ_DIR: u64 = 1 << 3;
    pub const TRUNCATE: u64 = 1 << 14;
    /// Connecting to a pathname socket that was bound outside the sandbox.
    pub const RESOLVE_UNIX: u64 = 1 << 16;

    pub const READ: u64 = EXECUTE | READ_FILE | READ_DIR;
    /// Changing the contents of a file that exists.
    pub const REWRITE: u64 = WRITE_FILE | TRUNCATE;
    /// Every right up to `TRUNCATE`.
    pub const WRITE: u64 = 2 * TRUNCATE - 1;
    /// Those that the kernel accepts on what is not a directory.
    pub const ON_FILES: u64 = EXECUTE | READ_FILE | REWRITE | RESOLVE_UNIX;

    pub const BIND_TCP: u64 = 1 << 0;
    pub const CONNECT_TCP: u64 = 1 << 1;
}

/// Abstract sockets and signals.
const SCOPES: u64 = 0b11;

/// The launcher adds one rule for each standard stream, with the rights that it is already open for.
#[derive(Clone, Debug)]
pub struct Ruleset {
    /// 0 if there is no Landlock.
    pub abi: u32,
    /// The file rights that are refused unless a rule allows them.
    pub handled_files: u64,
    /// The same, for TCP.
    pub handled_network: u64,
    pub scopes: u64,
    pub paths: Vec<Allowance>,
    /// TCP ports, each with its rights.
    pub ports: Vec<(u16, u64)>,
}

/// One Landlock rule on a file and all beneath it.
#[derive(Clone, Debug, PartialEq)]
pub struct Allowance {
    pub path: AbsPath,
    pub rights: u64,
    /// What the compiler saw there.
    pub identity: Option<Identity>,
    /// Whether it is skipped when the path is gone.
    pub optional: bool,
    pub rule: Option<PathRule>,
}

impl Allowance {
    /// `Access::None` stands for connecting to the socket there. Without an `identity`, it is optional.
    pub fn new(access: Access, path: AbsPath, identity: Option<Identity>, rule: Option<PathRule>) -> Self {
        let rights = match access {
            Access::None => rights::RESOLVE_UNIX,
            Access::Read => rights::READ,
            Access::Write => rights::WRITE,
        };
        Self { path, rights, identity, optional: identity.is_none(), rule }
    }

    pub fn access(&self) -> Access {
        match self.rights & rights::WRITE {
            0 => Access::None,
            rights::READ => Access::Read,
            _ => Access::Write,
        }
    }

    pub fn is_socket(&self) -> bool {
        self.rights & rights::RESOLVE_UNIX != 0
    }

    pub fn describe(&self) -> String {
        let what = if self.is_socket() { "socket" } else { self.access().keyword() };
        format!("allow {what} {}", quoted(self.path.bytes()))
    }
}

impl Ruleset {
    pub(super) fn new(abi: u32, paths: Vec<Allowance>) -> Self {
        let handled_files = match abi {
            // In ABI 1, file rights forbid every rename across directories.
            0 | 1 => 0,
            2 => rights::WRITE & !rights::TRUNCATE,
            3..SOCKETS_ABI => rights::WRITE,
            SOCKETS_ABI.. => rights::WRITE | rights::RESOLVE_UNIX,
        };
        let scopes = if abi >= SCOPES_ABI { SCOPES } else { 0 };
        Self { abi, handled_files, handled_network: 0, scopes, paths, ports: Vec::new() }
    }

    /// Closes every TCP port but the gateway's.
    pub(super) fn filter_ports(&mut self, GatewayPlan { proxy, forwarded, published }: &GatewayPlan) {
        self.handled_network = rights::BIND_TCP | rights::CONNECT_TCP;
        self.ports.extend(proxy.iter().chain(forwarded).map(|port| (*port, rights::CONNECT_TCP)));
        self.ports.extend(published.iter().map(|port| (*port, self.handled_network)));
    }

    /// The second layer of the mount targets. It keeps the command from files that are reached some
    /// other way than through the sandbox's root, such as `/proc/self/fd`, and from the host's
    /// sockets and processes. With the broker, it also keeps the command from changing any file of the host's.
    pub(in crate::backend) fn under_mounts(abilities: Abilities, steps: &[Step], policy: &Policy) -> Self {
        let allow = |path: &AbsPath, rights| Allowance {
            path: path.clone(),
            rights,
            identity: None,
            optional: false,
            rule: None,
        };
        let mut paths = vec![allow(&AbsPath::root(), rights::READ)];
        for step in steps {
            let rights = match step.action {
                Action::Bind { writable: true, .. } if abilities.broker.is_some() => continue,
                Action::Tmpfs { mode: 0o755 }
                    if abilities.broker.is_some() && holds_host_files(policy, steps, &step.path) =>
                {
                    continue;
                }
                Action::Bind { writable: true, role: Role::Rule, .. } | Action::Tmpfs { mode: 0o755 } => rights::WRITE,
                Action::Device | Action::Dev | Action::Proc => rights::REWRITE,
                Action::Bind { role: Role::Socket, .. } => rights::RESOLVE_UNIX,
                Action::Bind { .. }
                | Action::Connector { .. }
                | Action::Tmpfs { .. }
                | Action::ReadOnly
                | Action::Directory { .. }
                | Action::Symlink { .. }
                | Action::MaskDirectory
                | Action::MaskFile
                | Action::Copy { .. }
                | Action::PinLink => continue,
            };
            paths.push(allow(&step.path, rights));
        }
        paths.dedup();
        let mut ruleset = Self::new(abilities.landlock, paths);
        // File rights forbid mounting.
        if policy.process.nesting.is_some() {
            ruleset.handled_files = 0;
        }
        ruleset
    }

    pub fn scopes_signals(&self) -> bool {
        self.scopes != 0
    }
}
