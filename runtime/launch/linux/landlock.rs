//! Landlock: alone on the `landlock` target, and a second layer under the mounts of the others.
//!
//! There it keeps the command from files that are reached some other way than through the sandbox's
//! root, such as `/proc/self/fd`, and from the host's sockets and processes.

use std::ffi::CString;
use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};

use rustix::fs::{CWD, FileType, OFlags};
use rustix::io::Errno;
use sbxc_compiler::host::Identity;
use sbxc_compiler::ir::Access;
use sbxc_compiler::target::LinuxPlan;
use sbxc_compiler::target::gateway::Gateway;
use sbxc_compiler::target::landlock::{Allowance, SCOPES_ABI, SOCKETS_ABI};
use sbxc_compiler::target::mounts::{Action, Role};
use serde::{Deserialize, Serialize};

use super::c_string;
use super::mounts::{expect, open};
use super::wire::{Fault, Stage};
use crate::sys;

const EXECUTE: u64 = 1 << 0;
const WRITE_FILE: u64 = 1 << 1;
const READ_FILE: u64 = 1 << 2;
const READ_DIR: u64 = 1 << 3;
const TRUNCATE: u64 = 1 << 14;
/// Connecting to a pathname socket that was bound outside the sandbox.
const RESOLVE_UNIX: u64 = 1 << 16;
const ON_FILES: u64 = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE | RESOLVE_UNIX;
const BIND_TCP: u64 = 1 << 0;
const CONNECT_TCP: u64 = 1 << 1;
/// Abstract sockets and signals.
const SCOPES: u64 = 0b11;

const READ: u64 = EXECUTE | READ_FILE | READ_DIR;
const WRITE: u64 = !RESOLVE_UNIX;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Layer {
    handled: u64,
    scopes: u64,
    rules: Vec<Rule>,
    /// The TCP ports that are open, with their rights. If there is none, seccomp decides alone.
    ports: Vec<(u16, u64)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Rule {
    path: CString,
    rights: u64,
    /// What the compiler saw there.
    identity: Option<Identity>,
    /// Whether it is skipped when the path is gone.
    optional: bool,
}

impl Layer {
    fn new(abi: u32, rules: Vec<Rule>) -> Self {
        let handled = match abi {
            // In ABI 1, file rights forbid every rename across directories.
            0 | 1 => 0,
            2 => TRUNCATE - 1,
            3..SOCKETS_ABI => 2 * TRUNCATE - 1,
            SOCKETS_ABI.. => (2 * TRUNCATE - 1) | RESOLVE_UNIX,
        };
        Self { handled, scopes: if abi >= SCOPES_ABI { SCOPES } else { 0 }, rules, ports: Vec::new() }
    }

    pub fn under_mounts(plan: &LinuxPlan, nesting: bool) -> Self {
        let rule = |path, rights| Rule { path: c_string(path), rights, identity: None, optional: false };
        let mut rules = vec![rule(b"/", READ)];
        for step in &plan.mounts.steps {
            let rights = match step.action {
                Action::Bind { writable: true, role: Role::Rule, .. } | Action::Tmpfs { mode: 0o755 } => WRITE,
                Action::Device | Action::Dev | Action::Proc => WRITE_FILE | TRUNCATE,
                Action::Bind { role: Role::Socket, .. } => RESOLVE_UNIX,
                _ => continue,
            };
            rules.push(rule(step.path.bytes(), rights));
        }
        rules.dedup();
        let layer = Self::new(plan.landlock, rules);
        // File rights forbid mounting.
        Self { handled: if nesting { 0 } else { layer.handled }, ..layer }
    }

    pub fn alone(plan: &LinuxPlan, allowances: &[Allowance]) -> Self {
        let rule = |Allowance { access, path, socket, identity, .. }: &Allowance| Rule {
            path: c_string(path.bytes()),
            rights: match access {
                _ if *socket => RESOLVE_UNIX,
                Access::Write => WRITE,
                Access::Read | Access::None => READ,
            },
            identity: *identity,
            optional: identity.is_none(),
        };
        let Gateway { proxy, forwarded, published } = &plan.gateway;
        let outward = proxy.iter().chain(forwarded).map(|port| (*port, CONNECT_TCP));
        let ports = outward.chain(published.iter().map(|port| (*port, BIND_TCP | CONNECT_TCP))).collect();
        Self { ports, ..Self::new(plan.landlock, allowances.iter().map(rule).collect()) }
    }

    pub fn scopes_signals(&self) -> bool {
        self.scopes != 0
    }

    /// Call it inside the finished sandbox. Does not allocate.
    pub fn build(&self) -> Result<Option<OwnedFd>, Fault> {
        if self.handled | self.scopes == 0 {
            return Ok(None);
        }
        let network = if self.ports.is_empty() { 0 } else { BIND_TCP | CONNECT_TCP };
        let ruleset = sys::landlock_ruleset([self.handled, network, self.scopes]).map_err(Stage::Landlock.failed())?;
        for (port, rights) in &self.ports {
            sys::landlock_allow_port(ruleset.as_fd(), *port, *rights).map_err(Stage::Landlock.failed())?;
        }
        if self.handled != 0 {
            // The kernel refuses a rule that allows nothing.
            for rule in self.rules.iter().filter(|rule| rule.rights & self.handled != 0) {
                let allowed = open(CWD, &rule.path, OFlags::empty()).and_then(|file| {
                    if rule.identity.is_some() {
                        expect(&file, |_| true, rule.identity)?;
                    }
                    self.allow(&ruleset, file.as_fd(), rule.rights)
                });
                match allowed {
                    // A rule only adds, so leaving one out is safe.
                    Err(Errno::NOENT | Errno::ACCESS | Errno::NOTCONN) if rule.optional => {}
                    other => other.map_err(Stage::Landlock.failed())?,
                }
            }
            for stream in [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()] {
                self.allow_stream(&ruleset, stream).map_err(Stage::Landlock.failed())?;
            }
        }
        Ok(Some(ruleset))
    }

    fn allow(&self, ruleset: &OwnedFd, file: BorrowedFd<'_>, rights: u64) -> Result<(), Errno> {
        let is_directory = FileType::from_raw_mode(rustix::fs::fstat(file)?.st_mode).is_dir();
        sys::landlock_allow(
            ruleset.as_fd(),
            file,
            rights & self.handled & if is_directory { u64::MAX } else { ON_FILES },
        )
    }

    /// `/dev/stdout` and its kin open the file again, but only in the way that it is open already.
    fn allow_stream(&self, ruleset: &OwnedFd, stream: BorrowedFd<'_>) -> Result<(), Errno> {
        let mode = rustix::fs::fcntl_getfl(stream)? & OFlags::ACCMODE;
        let read = if mode == OFlags::WRONLY { 0 } else { READ_FILE };
        let write = if mode == OFlags::RDONLY { 0 } else { WRITE_FILE | TRUNCATE };
        match self.allow(ruleset, stream, read | write) {
            // A pipe or a socket, which Landlock does not govern.
            Err(Errno::BADFD) => Ok(()),
            other => other,
        }
    }
}
