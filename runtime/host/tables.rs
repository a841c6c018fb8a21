//! The kernel's tables in `/proc`. Only Linux's targets ask for them.

use std::fs;

use rustix::event::{PollFd, PollFlags, Timespec};
use sbxc_compiler::host::{HostError, Mount};
use sbxc_compiler::path::AbsPath;

use super::{cause, read_bounded};

const TABLE_BYTES: usize = 256 << 20;
/// How the names of those types of file system begin.
const REMOTE: [&str; 11] = ["fuse", "virtiofs", "9p", "drvfs", "nfs", "cifs", "smb", "ceph", "afs", "vboxsf", "prl_fs"];
const FOLDING: [&str; 6] = ["vfat", "msdos", "exfat", "ntfs", "hfs", "zfs"];

pub(super) fn table(path: &str) -> Result<Vec<u8>, HostError> {
    let file = fs::File::open(path).map_err(|error| HostError::Other(format!("`{path}`: {}", cause(error))))?;
    read_bounded(file, TABLE_BYTES)
}

pub(super) fn mounts() -> Result<Vec<Mount>, HostError> {
    Ok(table("/proc/self/mountinfo")?.split(|byte| *byte == b'\n').filter_map(mount).collect())
}

/// Notices a mount or an unmount.
pub(super) struct TableWatch(fs::File);

impl TableWatch {
    pub fn start() -> Option<Self> {
        fs::File::open("/proc/self/mountinfo").ok().map(Self)
    }

    /// The kernel tells of a change only once, so ask only once.
    pub fn is_unchanged(&self) -> bool {
        rustix::event::poll(&mut [PollFd::new(&self.0, PollFlags::PRI)], Some(&Timespec::default())) == Ok(0)
    }
}

/// The mounts of cgroup v2, and this process's cgroup.
#[cfg(target_os = "linux")]
pub(super) fn cgroups() -> Option<(Vec<Mount>, AbsPath)> {
    let [mounts, own] = ["/proc/self/mountinfo", "/proc/self/cgroup"].map(|path| table(path).unwrap_or_default());
    let own = own.split(|byte| *byte == b'\n').find_map(|line| line.strip_prefix(b"0::"))?;
    let lines = mounts.split(|byte| *byte == b'\n').filter(|line| memchr::memmem::find(line, b" - cgroup2 ").is_some());
    // One outside this cgroup namespace cannot be named.
    (!own.starts_with(b"/..")).then(|| (lines.filter_map(mount).collect(), AbsPath::new(own)))
}

fn mount(line: &[u8]) -> Option<Mount> {
    let mut fields = line.split(|byte| *byte == b' ').skip(2);
    let (device, root, point) = (fields.next()?, fields.next()?, fields.next()?);
    let kind = fields.skip_while(|field| *field != b"-").nth(1)?;
    let device = String::from_utf8_lossy(device).into_owned();
    let is_among = |kinds: &[&str]| kinds.iter().any(|known| kind.starts_with(known.as_bytes()));
    // `fusectl` is the kernel's own.
    let remote = is_among(&REMOTE) && kind != b"fusectl";
    let (automount, may_fold_case) = (kind == b"autofs", remote || is_among(&FOLDING));
    Some(Mount { point: unescape(point), device, root: unescape(root), automount, remote, may_fold_case })
}

/// The kernel writes blanks and backslashes as three octal digits.
fn unescape(field: &[u8]) -> AbsPath {
    let mut runs = field.split(|byte| *byte == b'\\');
    let mut path = runs.next().unwrap_or_default().to_vec();
    for run in runs {
        let (digits, rest) = run.split_at_checked(3).unwrap_or((run, &[]));
        path.push(digits.iter().fold(0u8, |value, digit| value.wrapping_mul(8) | (digit & 7)));
        path.extend(rest);
    }
    AbsPath::new(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_line_gives_unescaped_paths_and_the_kind() {
        let found = mount(br"40 1 0:5 /a\134b /mnt/my\040disk rw shared:1 master:2 - autofs x rw").unwrap();
        assert_eq!((found.point.bytes(), found.root.bytes()), (&b"/mnt/my disk"[..], &br"/a\b"[..]));
        assert!(found.automount && found.device == "0:5");
    }
}
