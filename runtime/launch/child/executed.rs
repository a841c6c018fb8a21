//! The init as this program, executed again as process 1: by bubblewrap, and on `native` if the launcher's memory holds
//! a secret or a key.

use std::ffi::CString;
use std::fs::File;
use std::io::Write as _;
use std::os::fd::{AsFd as _, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::signal::SigSet;
use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;
use sbxc_compiler::host::Identity;
use serde::{Deserialize, Serialize};

use super::command::{CommandSpec, Program};
use super::control::{SetupError, SetupStep};
use super::init;
use crate::sys::{self, ArgumentArea, Detached, Strings};

pub(crate) const INIT_FLAG: &str = "--sandbox-init";

/// Whether this program becomes the init when it is started with [`INIT_FLAG`].
static CAN_BE_INIT: AtomicBool = AtomicBool::new(false);

/// What the launcher sends the init, through a descriptor.
#[derive(Serialize, Deserialize)]
pub(crate) struct InitInput {
    pub spec: CommandSpec,
    pub control: RawFd,
    pub streams: [RawFd; 3],
    pub checks: Vec<Check>,
    /// The seccomp program, unless bubblewrap has installed it.
    pub filter: Option<Vec<u8>>,
}

/// bubblewrap mounts by name and follows symlinks, so the init looks at the result.
#[derive(Serialize, Deserialize)]
pub(crate) struct Check {
    pub step: usize,
    pub path: CString,
    pub expected: Expected,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Expected {
    Same(Identity),
    /// Or gone, if it went before it could be bound.
    Sibling(Option<Identity>),
    Directory {
        mode: u32,
    },
    MaskFile,
}

impl Check {
    fn run(&self) -> Result<(), Errno> {
        let file = match (super::mount_calls::open(rustix::fs::CWD, &self.path, OFlags::empty()), &self.expected) {
            (Err(Errno::NOENT), Expected::Sibling(_)) => return Ok(()),
            (file, _) => file?,
        };
        let found = rustix::fs::fstat(file)?;
        let (identity, kind) =
            (Identity { device: found.st_dev, inode: found.st_ino }, FileType::from_raw_mode(found.st_mode));
        let fits = match self.expected {
            Expected::Same(expected) => identity == expected,
            Expected::Sibling(expected) => Some(identity) == expected,
            Expected::Directory { mode } => kind.is_dir() && found.st_mode & 0o777 == mode,
            Expected::MaskFile => kind.is_char_device(),
        };
        if fits { Ok(()) } else { Err(Errno::STALE) }
    }
}

/// How a forked init becomes this program again. Making one allocates.
pub(crate) struct Reexec {
    program: CString,
    arguments: Strings,
    environment: Strings,
    inherited: Vec<OwnedFd>,
}

impl Reexec {
    pub fn new(words: &[String], inherited: Vec<OwnedFd>) -> Self {
        let words: Vec<_> = words.iter().map(|word| super::c_string(word.as_bytes())).collect();
        let program = words.first().cloned().unwrap_or_default();
        Self { program, arguments: Strings::new(words), environment: Strings::new(Vec::new()), inherited }
    }

    /// Returns only if it fails.
    pub(super) fn run(&self) -> Errno {
        let kept = self.inherited.iter().try_for_each(|fd| rustix::io::fcntl_setfd(fd, rustix::io::FdFlags::empty()));
        kept.err().unwrap_or_else(|| sys::execute(&self.program, &self.arguments, &self.environment))
    }
}

/// Whether this program has called [`become_init_if_asked`].
pub(crate) fn can_be_init() -> bool {
    CAN_BE_INIT.load(Ordering::Relaxed)
}

/// Becomes the init, never to return, if that is what this process was started for.
pub(crate) fn become_init_if_asked() {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_none_or(|flag| flag != INIT_FLAG) || !rustix::process::getpid().is_init() {
        return CAN_BE_INIT.store(true, Ordering::Relaxed);
    }
    let mut read = || -> std::io::Result<(InitInput, OwnedFd)> {
        let number = arguments
            .next()
            .and_then(|number| number.to_str()?.parse().ok())
            .ok_or(std::io::ErrorKind::InvalidInput)?;
        let input: InitInput = serde_json::from_reader(std::io::BufReader::new(File::from(sys::duplicate(number)?)))?;
        let control = sys::duplicate(input.control)?;
        Ok((input, control))
    };
    match read() {
        Ok((input, control)) => {
            sys::detach(|detached| init::report(control.as_fd(), serve(detached, &input, &control)))
        }
        Err(error) => {
            // This goes to the launcher, as bubblewrap's error output.
            let _ = writeln!(std::io::stderr(), "the init cannot read its input: {error}");
            sys::exit(125)
        }
    }
}

fn serve(detached: &Detached, input: &InitInput, control: &OwnedFd) -> Result<(), SetupError> {
    SigSet::all().thread_set_mask().map_err(sys::errno).map_err(SetupStep::Process.failed())?;
    detached.wipe(&ArgumentArea::find().map_err(|_| SetupStep::Process.failed()(Errno::IO))?, init::TITLE.to_bytes());
    input.checks.iter().try_for_each(|check| check.run().map_err(SetupStep::Check.at(check.step)))?;
    let [stdin, stdout, stderr] =
        input.streams.map(|number| sys::duplicate(number).map_err(SetupStep::Streams.failed()));
    init::attach([stdin?.as_fd(), stdout?.as_fd(), stderr?.as_fd()])?;
    init::run(detached, &Program::new(&input.spec), control.as_fd(), input.filter.as_deref())
}
