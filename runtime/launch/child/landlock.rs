//! Hands the plan's Landlock ruleset to the kernel.

use std::ffi::CString;
use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};

use rustix::fs::{CWD, FileType, OFlags};
use rustix::io::Errno;
use sbxc_compiler::backend::landlock::rights::{ON_FILES, READ_FILE, REWRITE};
use sbxc_compiler::backend::landlock::{Allowance, Ruleset};
use sbxc_compiler::host::Identity;
use serde::{Deserialize, Serialize};

use super::c_string;
use super::control::{SetupError, SetupStep};
use super::mount_calls::{expect, open};
use crate::sys;

/// A [`Ruleset`], field for field, with its paths ready for the kernel.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PreparedRuleset {
    handled_files: u64,
    handled_network: u64,
    scopes: u64,
    paths: Vec<PreparedAllowance>,
    ports: Vec<(u16, u64)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct PreparedAllowance {
    path: CString,
    rights: u64,
    identity: Option<Identity>,
    optional: bool,
}

impl PreparedRuleset {
    pub fn new(ruleset: &Ruleset) -> Self {
        let &Ruleset { abi: _, handled_files, handled_network, scopes, ref paths, ref ports } = ruleset;
        let prepare = |&Allowance { ref path, rights, identity, optional, rule: _ }| PreparedAllowance {
            path: c_string(path.bytes()),
            rights,
            identity,
            optional,
        };
        Self {
            handled_files,
            handled_network,
            scopes,
            paths: paths.iter().map(prepare).collect(),
            ports: ports.clone(),
        }
    }

    /// Call it inside the finished sandbox. Does not allocate.
    pub fn build(&self) -> Result<Option<OwnedFd>, SetupError> {
        if self.handled_files | self.scopes == 0 {
            return Ok(None);
        }

        let ruleset = sys::landlock_ruleset([self.handled_files, self.handled_network, self.scopes])
            .map_err(SetupStep::Landlock.failed())?;
        for (port, rights) in &self.ports {
            sys::landlock_allow_port(ruleset.as_fd(), *port, *rights).map_err(SetupStep::Landlock.failed())?;
        }
        if self.handled_files != 0 {
            // The kernel refuses a rule that allows nothing.
            for rule in self.paths.iter().filter(|rule| rule.rights & self.handled_files != 0) {
                let allowed = open(CWD, &rule.path, OFlags::empty()).and_then(|file| {
                    if rule.identity.is_some() {
                        expect(&file, |_| true, rule.identity)?;
                    }
                    self.allow(&ruleset, file.as_fd(), rule.rights)
                });
                match allowed {
                    // A rule only adds, so leaving one out is safe.
                    Err(Errno::NOENT | Errno::ACCESS | Errno::NOTCONN) if rule.optional => {}
                    other => other.map_err(SetupStep::Landlock.failed())?,
                }
            }
            for stream in [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()] {
                self.allow_stream(&ruleset, stream).map_err(SetupStep::Landlock.failed())?;
            }
        }
        Ok(Some(ruleset))
    }

    fn allow(&self, ruleset: &OwnedFd, file: BorrowedFd<'_>, rights: u64) -> Result<(), Errno> {
        let is_directory = FileType::from_raw_mode(rustix::fs::fstat(file)?.st_mode).is_dir();
        sys::landlock_allow(
            ruleset.as_fd(),
            file,
            rights & self.handled_files & if is_directory { u64::MAX } else { ON_FILES },
        )
    }

    /// `/dev/stdout` and the like open the file again, but only in the way that it is open already.
    fn allow_stream(&self, ruleset: &OwnedFd, stream: BorrowedFd<'_>) -> Result<(), Errno> {
        let mode = rustix::fs::fcntl_getfl(stream)? & OFlags::ACCMODE;
        let read = if mode == OFlags::WRONLY { 0 } else { READ_FILE };
        let write = if mode == OFlags::RDONLY { 0 } else { REWRITE };
        match self.allow(ruleset, stream, read | write) {
            // A pipe or a socket, which Landlock does not govern.
            Err(Errno::BADFD) => Ok(()),
            other => other,
        }
    }
}
