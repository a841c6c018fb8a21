//! Puts back masks that the host knocks off.
//!
//! When the host replaces or removes a file, the kernel detaches what is mounted on it in every
//! other namespace. A reader inside can win the race against this, so such caps stay graded `launch`.

use std::collections::HashSet;
use std::ffi::{CString, OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt as _;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::fs::{AtFlags, CWD, FileType, OFlags, StatxAttributes, StatxFlags};
use rustix::io::Errno;

use rustix::thread::LinkNameSpaceType;
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::target::mounts::{Action, Role, Step};

use super::c_string;
use super::mounts::{INERT, READ_ONLY, attach, clone_tree, new_mount, open};
use super::wire::{self, Message, Stage};
use crate::host::{cause, os_path};
use crate::launch::event::{Listener, warning};
use crate::sys::{self, Detached};

/// A mount on a file of the host's.
pub(super) struct Guard {
    path: AbsPath,
    hides: bool,
}

pub(super) fn guards(steps: &[Step]) -> Vec<Guard> {
    let guard = |step: &Step| {
        let hides = match step.action {
            Action::MaskFile | Action::MaskDirectory | Action::Tmpfs { mode: 0o111 } => true,
            Action::Bind { writable: false, role: Role::Rule, .. } if !step.path.is_root() => false,
            _ => return None,
        };
        (!step.create).then(|| Guard { path: step.path.clone(), hides })
    };
    steps.iter().filter_map(guard).collect()
}

pub(super) struct Watcher {
    guards: Vec<Guard>,
    /// The sandbox's mount namespace, if it has guards.
    namespace: Option<OwnedFd>,
    inotify: OwnedFd,
    directories: Vec<AbsPath>,
    /// The names that matter, in whichever directory.
    names: HashSet<OsString>,
}

impl Watcher {
    /// Also wakes for the paths in `others`.
    pub fn new<'a>(
        guards: Vec<Guard>,
        others: impl Iterator<Item = &'a AbsPath>,
        namespace: Option<OwnedFd>,
    ) -> Result<Self, Errno> {
        let paths = guards.iter().map(|guard| guard.path.clone()).chain(others.cloned());
        let ways: HashSet<_> = paths.flat_map(|path| path.ancestors().chain([path])).collect();
        let names = ways.iter().map(|path| OsStr::from_bytes(path.name()).into()).collect();
        let directories = ways.iter().filter_map(AbsPath::parent).collect::<HashSet<_>>().into_iter().collect();
        Ok(Self {
            guards,
            namespace,
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?,
            directories,
            names,
        })
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }

    /// Reads what has happened, and says whether any of it matters.
    pub fn is_stirred(&self) -> Result<bool, Errno> {
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        let mut stirred = false;
        // Bounded, so that a busy directory cannot keep the supervisor from its other work.
        for _ in 0..10_000 {
            let event = match reader.next() {
                Err(Errno::AGAIN) => return Ok(stirred),
                other => other?,
            };
            let named = event.file_name().is_some_and(|name| self.names.contains(OsStr::from_bytes(name.to_bytes())));
            stirred |= named || event.events().contains(ReadFlags::QUEUE_OVERFLOW);
        }
        Ok(true)
    }

    /// Watches the directories as they are now, and then mounts whatever is missing.
    pub fn restore(&self, listener: Listener<'_>) -> Result<(), Errno> {
        for directory in &self.directories {
            let flags = WatchFlags::CREATE | WatchFlags::MOVED_TO | WatchFlags::ONLYDIR | WatchFlags::DONT_FOLLOW;
            match inotify::add_watch(&self.inotify, os_path(directory), flags) {
                // The watch on its parent tells when it is back. One that cannot be listed is not ours.
                Ok(_) | Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => {}
                Err(error) => return Err(error),
            }
        }
        let Some(namespace) = &self.namespace else { return Ok(()) };
        let (listen, report) = wire::pair()?;
        let paths = self.guards.iter().map(|guard| (c_string(guard.path.bytes()), guard.hides)).collect();
        let helper = sys::fork_remask(&Job { paths, namespace: namespace.as_fd(), report: report.as_fd() })?;
        drop(report);
        let mut outcome = Ok(());
        while let Some((message, _)) = wire::receive(listen.as_fd())? {
            let path = |index: usize| self.guards.get(index).map(|guard| guard.path.to_string()).unwrap_or_default();
            match message {
                Message::Restored { index } => listener(warning(format!(
                    "`{}` was replaced on the host, which knocked its mask off; the mask is back, but the file was open for a moment",
                    path(index)
                ))),
                Message::Failed(fault) if fault.stage == Stage::Step => listener(warning(format!(
                    "`{}` was replaced on the host, and its mask cannot be put back: {}",
                    path(fault.index),
                    cause(fault.errno)
                ))),
                Message::Failed(fault) => outcome = Err(fault.errno),
                _ => break,
            }
        }
        super::reap(helper)?;
        outcome
    }
}

/// Runs in a child, since a process with threads cannot enter a user namespace.
pub(crate) struct Job<'a> {
    paths: Vec<(CString, bool)>,
    namespace: BorrowedFd<'a>,
    report: BorrowedFd<'a>,
}

impl Job<'_> {
    /// Does not allocate.
    pub fn run(&self, detached: &Detached) -> i32 {
        let work = || {
            // The launcher's locks on its placeholders must end with the launcher.
            detached.close_from(0, &[self.namespace, self.report])?;
            let owner = sys::owner_of(self.namespace)?;
            rustix::thread::move_into_link_name_space(owner.as_fd(), Some(LinkNameSpaceType::User))?;
            rustix::thread::move_into_link_name_space(self.namespace, Some(LinkNameSpaceType::Mount))?;
            for (index, (path, hides)) in self.paths.iter().enumerate() {
                match restore(path, *hides) {
                    Ok(false) | Err(Errno::NOENT | Errno::NOTDIR) => {}
                    Ok(true) => wire::send(self.report, Message::Restored { index })?,
                    Err(errno) => wire::send(self.report, Message::Failed(Stage::Step.at(index)(errno)))?,
                }
            }
            wire::send(self.report, Message::Ready)
        };
        super::init::conclude(self.report, work().map_err(Stage::Process.failed()))
    }
}

/// Whether anything had to be mounted.
fn restore(path: &std::ffi::CStr, hides: bool) -> Result<bool, Errno> {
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
