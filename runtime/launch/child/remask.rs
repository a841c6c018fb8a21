//! Mounts lost masks again, inside the namespace of a running sandbox.

use std::ffi::{CStr, CString};
use std::os::fd::{AsFd as _, BorrowedFd};

use rustix::fs::{AtFlags, CWD, FileType, OFlags, StatxAttributes, StatxFlags};
use rustix::io::Errno;
use rustix::thread::LinkNameSpaceType;

use super::control::{self, ControlMessage, SetupStep};
use super::mounts::{INERT, READ_ONLY, attach, clone_tree, new_mount, open};
use crate::sys::{self, Detached, ForkSafe};

/// Runs in a child, since a process with threads cannot enter a user namespace.
pub(crate) struct Remask<'a> {
    /// Each with whether it is hidden, or only read-only.
    pub paths: &'a [(CString, bool)],
    pub namespace: BorrowedFd<'a>,
    pub report: BorrowedFd<'a>,
}

#[expect(unsafe_code, reason = "it vouches for code that runs after a fork")]
// SAFETY: it only makes system calls on `paths`.
unsafe impl ForkSafe for Remask<'_> {
    fn run(&self, detached: &Detached) -> i32 {
        let work = || {
            // The launcher's locks on its placeholders must end with the launcher.
            detached.close_from(0, &[self.namespace, self.report])?;
            let owner = sys::owner_of(self.namespace)?;
            rustix::thread::move_into_link_name_space(owner.as_fd(), Some(LinkNameSpaceType::User))?;
            rustix::thread::move_into_link_name_space(self.namespace, Some(LinkNameSpaceType::Mount))?;
            for (index, (path, hides)) in self.paths.iter().enumerate() {
                match restore(path, *hides) {
                    Ok(false) | Err(Errno::NOENT | Errno::NOTDIR) => {}
                    Ok(true) => control::send(self.report, ControlMessage::Restored { index })?,
                    Err(errno) => {
                        control::send(self.report, ControlMessage::Failed(SetupStep::Mount.at(index)(errno)))?
                    }
                }
            }
            control::send(self.report, ControlMessage::Ready)
        };
        super::init::report(self.report, work().map_err(SetupStep::Process.failed()))
    }
}

/// Whether anything had to be mounted.
fn restore(path: &CStr, hides: bool) -> Result<bool, Errno> {
    let point = open(CWD, path, OFlags::empty())?;
    let found = rustix::fs::statx(&point, c"", AtFlags::EMPTY_PATH, StatxFlags::TYPE)?;
    if found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) {
        return Ok(false);
    }
    let mask = match (hides, FileType::from_raw_mode(found.stx_mode.into()).is_dir()) {
        (false, _) => clone_tree(point.as_fd(), READ_ONLY)?,
        (true, true) => new_mount(c"tmpfs", &[(c"mode", c"0")], INERT | READ_ONLY)?,
        (true, false) => clone_tree(open(CWD, c"/dev/null", OFlags::empty())?.as_fd(), INERT | READ_ONLY)?,
    };
    attach(&mask, &point).map(|()| true)
}
