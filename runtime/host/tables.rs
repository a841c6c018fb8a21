//! The kernel's tables of mounts and of Unix sockets. Only Linux's targets ask for them.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt as _;
use std::os::unix::fs::FileTypeExt as _;

use sbxc_compiler::host::{HostError, Mount};
use sbxc_compiler::path::AbsPath;

use super::{bytes, cause, read_bounded};

const TABLE_BYTES: usize = 256 << 20;

fn table(path: &str) -> Result<Vec<u8>, HostError> {
    let file = fs::File::open(path).map_err(|error| HostError::Other(format!("`{path}`: {}", cause(error))))?;
    read_bounded(file, TABLE_BYTES)
}

pub(super) fn mounts() -> Result<Vec<Mount>, HostError> {
    Ok(table("/proc/self/mountinfo")?.split(|byte| *byte == b'\n').filter_map(mount).collect())
}

fn mount(line: &[u8]) -> Option<Mount> {
    let mut fields = line.split(|byte| *byte == b' ').skip(2);
    let (device, root, point) = (fields.next()?, fields.next()?, fields.next()?);
    let kind = fields.skip_while(|field| *field != b"-").nth(1)?;
    let device = String::from_utf8_lossy(device).into_owned();
    Some(Mount { point: unescape(point), device, root: unescape(root), automount: kind == b"autofs" })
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

pub(super) fn sockets() -> Result<Vec<AbsPath>, HostError> {
    let table = table("/proc/net/unix")?;
    let start = |line: &[u8]| line.windows(2).position(|pair| pair == b" /");
    let names = table.split(|byte| *byte == b'\n').filter_map(|line| line.get(start(line)? + 1..));
    let canonical = |name: &[u8]| {
        let path = fs::canonicalize(OsStr::from_bytes(name)).ok()?;
        fs::metadata(&path).ok()?.file_type().is_socket().then(|| AbsPath::new(&*bytes(path)))
    };
    Ok(names.collect::<std::collections::BTreeSet<_>>().into_iter().filter_map(canonical).collect())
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
