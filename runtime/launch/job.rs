//! The command to launch.

use std::hash::BuildHasher as _;
use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};
use std::sync::Arc;

use nix::sys::signal::SigSet;
use sbxc_compiler::backend::Target;
use sbxc_compiler::text::Bytes;

use super::error::LaunchError;
use super::observer::Observer;
use crate::control::Harness;
use crate::event::{Log, Refusal};

/// The command, and how it is attached.
pub(crate) struct Job {
    /// Names the run to `sbxc allow`, `changes` and `undo`.
    pub id: String,
    pub argv: Vec<Bytes>,
    /// `None` inherits.
    pub stdio: [Option<OwnedFd>; 3],
    /// The signals that the command starts with blocked.
    pub mask: SigSet,
    /// Whether this process exists only to run the command, and so passes on its signals and its terminal.
    pub wraps_command: bool,
    pub probes: Option<ProbeRun>,
    pub observer: Option<Arc<dyn Observer>>,
    pub harness: Option<Arc<Harness>>,
    pub log: Option<Arc<Log>>,
    /// Whether something reads even the event of the start, and so could hold it up.
    pub is_heard: bool,
    /// Has the last word, once the warnings of the launch are out.
    pub consent: Option<Consent>,
    /// For the first sandbox that is built.
    #[cfg(target_os = "linux")]
    pub early_init: std::sync::Mutex<Option<super::child::early::EarlyInit>>,
}

pub(crate) type Consent = Box<dyn Fn(Target) -> bool + Send + Sync>;

pub(crate) fn new_run_id() -> String {
    format!("{:08x}", std::hash::RandomState::new().hash_one(()) as u32)
}

/// The value that a run of `sbxc test` pretends a variable has.
pub(super) const PLANTED: &str = "planted-by-sbxc-test";
/// The same for a secret's variable. The probe looks for this one in every other variable too.
pub(crate) const PLANTED_SECRET: &str = "secret-of-sbxc-test";

/// A run of `sbxc test`. Its proxy dials nothing, and on Linux its command is given the connector.
pub(crate) struct ProbeRun {
    /// Variables to pretend that the launcher has, to see whether they pass.
    pub variables: Vec<Bytes>,
}

impl Job {
    pub fn new(argv: Vec<Bytes>, stdio: [Option<OwnedFd>; 3]) -> Self {
        let (id, mask) = (new_run_id(), SigSet::empty());
        Self {
            id,
            argv,
            stdio,
            mask,
            wraps_command: false,
            probes: None,
            observer: None,
            harness: None,
            log: None,
            is_heard: false,
            consent: None,
            #[cfg(target_os = "linux")]
            early_init: None.into(),
        }
    }

    pub(super) fn streams(&self) -> [BorrowedFd<'_>; 3] {
        let [input, output, error] = self.stdio.each_ref().map(|stream| stream.as_ref().map(OwnedFd::as_fd));
        [
            input.unwrap_or(rustix::stdio::stdin()),
            output.unwrap_or(rustix::stdio::stdout()),
            error.unwrap_or(rustix::stdio::stderr()),
        ]
    }

    pub(super) fn check(&self) -> Result<(), LaunchError> {
        if self.argv.iter().any(|argument| argument.contains(&0)) {
            return Err(Refusal::NulInArgument.into());
        }
        for (number, stream) in self.streams().into_iter().enumerate() {
            let mode = rustix::fs::fstat(stream).map_err(LaunchError::cannot("look at the standard streams"))?.st_mode;
            if rustix::fs::FileType::from_raw_mode(mode).is_dir() {
                return Err(Refusal::DirectoryAsStream(number).into());
            }
        }
        Ok(())
    }
}
