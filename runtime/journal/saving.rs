//! The contents that a run keeps: `N.link` is a further name for file `N`, and `N.copy` is what it held.

use std::fs::File;
use std::io::{self, Read as _};
use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt as _;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sbxc_compiler::path::AbsPath;

use super::files::{HANDLE, open_to_read};
use super::log::Number;
use super::state::State;
use crate::host::os_path;

/// What one run may save, and what a project's runs are pruned to.
pub(super) const MAX_BYTES: u64 = 32 << 30;

/// Where one file would be saved.
#[derive(Clone)]
pub(super) struct Saved {
    pub run: Arc<Path>,
    pub file: Number,
}

impl Saved {
    fn link_path(&self) -> PathBuf {
        self.run.join(format!("{}.link", self.file))
    }

    fn copy_path(&self) -> PathBuf {
        self.run.join(format!("{}.copy", self.file))
    }

    /// Says whether it could. The link is made by the host's path, as none can cross from the sandbox's mount.
    pub fn make_link(&self, path: &AbsPath, state: &State) -> bool {
        if std::fs::hard_link(os_path(path), self.link_path()).is_err() {
            return false;
        }
        // On overlayfs the link has copied the file up, which gives it a new birth.
        let is_it = |found: State| found.id.0 == state.id.0 && found.looks_like(state);
        let is_right = self.link().and_then(|link| State::of(link.as_fd()).ok()).is_some_and(is_it);
        if !is_right {
            self.remove_link();
        }
        is_right
    }

    pub fn remove_link(&self) {
        // One that stays only takes up a name until its run is pruned.
        let _ = std::fs::remove_file(self.link_path());
    }

    /// The kernel shares the blocks where the file system can. A copy has its name only once it is whole.
    pub fn make_copy(&self, file: BorrowedFd<'_>, size: u64) -> io::Result<()> {
        let partial = self.run.join("partial");
        let mut copy = File::options().write(true).create(true).truncate(true).mode(0o600).open(&partial)?;
        let mut fill = || io::copy(&mut open_to_read(file)?.take(size), &mut copy);
        fill().and_then(|_| std::fs::rename(&partial, self.copy_path())).inspect_err(|_| {
            // The first failure is the one to report.
            let _ = std::fs::remove_file(&partial);
        })
    }

    pub fn link(&self) -> Option<OwnedFd> {
        handle(&self.link_path())
    }

    pub fn copy(&self) -> Option<OwnedFd> {
        handle(&self.copy_path())
    }

    /// What the file held before the run changed it.
    pub fn contents(&self) -> Option<OwnedFd> {
        self.copy().or_else(|| self.link())
    }
}

fn handle(path: &Path) -> Option<OwnedFd> {
    rustix::fs::open(path, HANDLE, rustix::fs::Mode::empty()).ok()
}
