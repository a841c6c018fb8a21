//! Where the host's Unix sockets lie, for kernels whose Landlock cannot keep the command from them.
//!
//! The kernel lists the name that each was bound to, in this network namespace. That is not always
//! where it is now, nor the only way to it.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt as _;
use std::os::unix::fs::FileTypeExt as _;
use std::path::{Path, PathBuf};

use sbxc_compiler::host::{HostError, Mount};
use sbxc_compiler::path::AbsPath;

use super::{bytes, os_path, tables};

/// How much of a socket's directory is searched for its other names.
const ENTRIES: usize = 100_000;

pub(super) fn find(mounts: &[Mount]) -> Result<Vec<AbsPath>, HostError> {
    let table = tables::table("/proc/net/unix")?;
    let names: BTreeSet<_> = table.split(|byte| *byte == b'\n').skip(1).filter_map(bound_name).collect();
    let (absolute, relative): (Vec<&Path>, Vec<&Path>) = names.into_iter().partition(|name| name.is_absolute());
    let mut found: Vec<PathBuf> = absolute.iter().map(PathBuf::from).collect();
    // ssh and others bind to a temporary name, and then link or rename it.
    for directory in absolute.iter().filter_map(|path| path.parent()).collect::<BTreeSet<_>>() {
        let entries = fs::read_dir(directory).into_iter().flatten().take(ENTRIES).flatten();
        found.extend(entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_socket())).map(|it| it.path()));
    }
    if !relative.is_empty() {
        let places = working_directories();
        found.extend(places.iter().flat_map(|place| relative.iter().map(|name| place.join(name))));
    }
    // One that a container is given, like Docker's, was bound in another namespace.
    let single_files = mounts.iter().filter(|mount| !mount.root.is_root() && !mount.automount);
    found.extend(single_files.map(|mount| os_path(&mount.point).into()));

    let canonical = |path: &PathBuf| Some(AbsPath::new(&*bytes(fs::canonicalize(path).ok()?)));
    let found: BTreeSet<_> = found.iter().filter(|path| is_socket(path)).filter_map(canonical).collect();
    let aliases = found.iter().flat_map(|path| aliases(path, mounts)).filter(|alias| is_socket(os_path(alias)));
    Ok(aliases.chain(found.iter().cloned()).collect::<BTreeSet<_>>().into_iter().collect())
}

/// The eighth field, unless the socket has no name or an abstract one.
fn bound_name(line: &[u8]) -> Option<&Path> {
    let after_field = |rest: &'_ [u8]| rest.trim_ascii_start().iter().position(|byte| *byte == b' ').map(|at| at + 1);
    let name = (0..7).try_fold(line, |rest, _| rest.trim_ascii_start().get(after_field(rest)?..))?;
    (!name.is_empty() && !name.starts_with(b"@")).then(|| Path::new(OsStr::from_bytes(name)))
}

/// A network file system is not asked, since it may be dead.
#[cfg(target_os = "linux")]
fn is_socket(path: &Path) -> bool {
    use rustix::fs::{AtFlags, CWD, FileType, StatxFlags};
    let found = rustix::fs::statx(CWD, path, AtFlags::STATX_DONT_SYNC | AtFlags::NO_AUTOMOUNT, StatxFlags::TYPE);
    found.is_ok_and(|found| FileType::from_raw_mode(found.stx_mode.into()).is_socket())
}

#[cfg(not(target_os = "linux"))]
fn is_socket(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.file_type().is_socket())
}

/// Of the processes that this one may look at.
fn working_directories() -> BTreeSet<PathBuf> {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let processes = processes.filter(|entry| entry.file_name().as_bytes().iter().all(u8::is_ascii_digit));
    processes.filter_map(|entry| fs::read_link(entry.path().join("cwd")).ok()).collect()
}

/// The same file through each other mount of its file system.
fn aliases(path: &AbsPath, mounts: &[Mount]) -> Vec<AbsPath> {
    let holders = mounts.iter().filter(|mount| path.is_within(&mount.point));
    let Some(holder) = holders.max_by_key(|mount| mount.point.bytes().len()) else { return Vec::new() };
    let inner = holder.root.join(path.strip(&holder.point).unwrap_or_default());
    let others = mounts.iter().filter(|mount| mount.device == holder.device && mount.point != holder.point);
    others.filter_map(|mount| Some(mount.point.join(inner.strip(&mount.root)?))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_the_rest_of_its_line() {
        let name = |rest: &str| {
            let line = format!("0000: 00000002 00000000 00010000 0001 01   412{rest}");
            bound_name(line.as_bytes()).map(Path::to_path_buf)
        };
        assert_eq!(name(" /run/a b"), Some("/run/a b".into()));
        assert_eq!(name(" app /x.sock"), Some("app /x.sock".into()));
        assert_eq!((name(""), name(" @/tmp/.X11-unix/X0")), (None, None));
    }
}
