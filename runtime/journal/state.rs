//! What the journal remembers of a file, apart from its contents.

use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;

use rustix::fs::{AtFlags, FileType, StatxFlags, StatxTimestamp, Timespec};
use rustix::io::Errno;
use rustix::time::ClockId;
use sbxc_compiler::text::Bytes;
use serde::{Deserialize, Serialize};

use super::files::{alias, as_readable};

/// The kernel's limit on a list of attribute names, and on one value.
const XATTR_BYTES: usize = 65_536;
/// Enough for nearly every list and value.
const USUAL_XATTR_BYTES: usize = 256;

/// Seconds and nanoseconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Time(pub i64, pub u32);

impl Time {
    pub fn now() -> Self {
        Self::of(ClockId::Realtime)
    }

    /// No file that is changed from here on gets an earlier time. The kernel stamps files from this clock.
    pub fn coarse_now() -> Self {
        Self::of(ClockId::RealtimeCoarse)
    }

    fn of(clock: ClockId) -> Self {
        let now = rustix::time::clock_gettime(clock);
        Self(now.tv_sec, now.tv_nsec as u32)
    }
}

impl From<StatxTimestamp> for Time {
    fn from(time: StatxTimestamp) -> Self {
        Self(time.tv_sec, time.tv_nsec)
    }
}

impl From<Time> for Timespec {
    fn from(Time(tv_sec, nanoseconds): Time) -> Self {
        Self { tv_sec, tv_nsec: nanoseconds.into() }
    }
}

/// The inode's number and its birth time. Where the file system keeps no birth time, the device's number takes its
/// place; that is second best, as it can change with a reboot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct FileId(pub u64, pub Time);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct State {
    pub id: FileId,
    pub mode: u32,
    pub owner: (u32, u32),
    pub size: u64,
    pub mtime: Time,
    /// No program can set it, so it shows a change that the rest hides.
    pub ctime: Time,
    #[serde(skip)]
    pub atime: Time,
    #[serde(skip)]
    pub links: u32,
    #[serde(skip)]
    pub device: u64,
}

impl State {
    pub fn of(file: BorrowedFd<'_>) -> Result<Self, Errno> {
        let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW;
        let found = rustix::fs::statx(file, c"", flags, StatxFlags::BASIC_STATS | StatxFlags::BTIME)?;
        let has_birth = StatxFlags::from_bits_retain(found.stx_mask).contains(StatxFlags::BTIME);
        let birth =
            if has_birth { found.stx_btime.into() } else { Time(found.stx_dev_major.into(), found.stx_dev_minor) };
        Ok(Self {
            id: FileId(found.stx_ino, birth),
            mode: found.stx_mode.into(),
            owner: (found.stx_uid, found.stx_gid),
            size: found.stx_size,
            mtime: found.stx_mtime.into(),
            ctime: found.stx_ctime.into(),
            atime: found.stx_atime.into(),
            links: found.stx_nlink,
            device: rustix::fs::makedev(found.stx_rdev_major, found.stx_rdev_minor),
        })
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode)
    }

    /// Whether a copy of one could pass for the other.
    pub fn looks_like(&self, other: &Self) -> bool {
        (self.mode, self.owner, self.size, self.mtime) == (other.mode, other.owner, other.size, other.mtime)
    }

    pub fn is_unchanged(&self, later: &Self) -> bool {
        self.looks_like(later) && self.ctime == later.ctime
    }
}

pub(super) type Attributes = BTreeMap<Bytes, Bytes>;

/// What is needed besides its [`State`] to make a file again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Details {
    pub atime: Time,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<Bytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<u64>,
    /// The extended ones, if they could be read.
    pub attributes: Option<Vec<(Bytes, Bytes)>>,
}

impl Details {
    pub fn of(file: BorrowedFd<'_>, state: &State) -> Result<Self, Errno> {
        let mut details = Self { atime: state.atime, ..Self::default() };
        match state.kind() {
            FileType::Symlink => details.target = Some(link_target(file)?),
            FileType::CharacterDevice | FileType::BlockDevice => details.device = Some(state.device),
            _ => details.attributes = as_readable(file, || attributes(file)).ok().map(Vec::from_iter),
        }
        Ok(details)
    }
}

pub(super) fn link_target(link: BorrowedFd<'_>) -> Result<Bytes, Errno> {
    Ok(Bytes(rustix::fs::readlinkat(link, c"", Vec::new())?.into_bytes()))
}

/// The extended attributes that a user can set.
pub(super) fn attributes(file: BorrowedFd<'_>) -> Result<Attributes, Errno> {
    let path = alias(file);
    let names = read_whole(|buffer| rustix::fs::listxattr(&path, buffer))?;
    let is_users = |name: &&[u8]| name.starts_with(b"user.") || name.starts_with(b"system.posix_acl_");
    let read = |name: &[u8]| Ok((name.into(), Bytes(read_whole(|buffer| rustix::fs::getxattr(&path, name, buffer))?)));
    names.split(|byte| *byte == 0).filter(is_users).map(read).collect()
}

/// Tries a small buffer first, as the kernel allocates one of the same size for each call.
fn read_whole(read: impl Fn(&mut [u8]) -> Result<usize, Errno>) -> Result<Vec<u8>, Errno> {
    let attempt = |size| {
        let mut buffer = vec![0; size];
        let length = read(&mut buffer)?;
        buffer.truncate(length);
        Ok(buffer)
    };
    match attempt(USUAL_XATTR_BYTES) {
        Err(Errno::RANGE) => attempt(XATTR_BYTES),
        result => result,
    }
}
