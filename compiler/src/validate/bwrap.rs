//! Reads an argument list as bubblewrap would. An option that is not known here is a mismatch.

use std::collections::BTreeMap;

use crate::backend::bwrap::Descriptor;
use crate::path::AbsPath;
use crate::text::{Bytes, visible};
use crate::validate::Mismatch;
use crate::validate::table::{Creation, MountCall, MountOperation, MountSetup};

const REQUIRED: [&str; 7] = [
    "--unshare-user",
    "--unshare-pid",
    "--unshare-ipc",
    "--unshare-uts",
    "--unshare-cgroup-try",
    "--cap-drop",
    "--seccomp",
];

struct Words<'a>(std::slice::Iter<'a, Bytes>);

impl<'a> Words<'a> {
    fn value(&mut self) -> Result<&'a [u8], Mismatch> {
        self.0.next().map(|word| &**word).ok_or_else(|| Mismatch("the last option lacks a value".into()))
    }

    fn path(&mut self) -> Result<AbsPath, Mismatch> {
        let word = self.value()?;
        let path = AbsPath::new(word);
        if path.bytes() == word { Ok(path) } else { Err(Mismatch(format!("`{}` is not canonical", visible(word)))) }
    }

    fn number(&mut self, radix: u32) -> Result<u64, Mismatch> {
        let word = self.value()?;
        let number = str::from_utf8(word).ok().and_then(|text| u64::from_str_radix(text, radix).ok());
        number.ok_or_else(|| Mismatch(format!("`{}` is not a number", visible(word))))
    }

    fn bind(&mut self, option: &[u8]) -> Result<(MountOperation<'a>, AbsPath), Mismatch> {
        let (source, path) = (self.value()?, self.path()?);
        let operation = match option {
            b"--ro-bind" if source == b"/dev/null" => MountOperation::Null,
            b"--ro-bind" if path.bytes() == b"/dev/.sbxc-connect" => MountOperation::Connector { source },
            _ if source != path.bytes() => {
                let found = format!("the host's `{}`", visible(source));
                return Err(Mismatch::at(format!("`{path}`"), "no other path's contents", found));
            }
            b"--dev-bind" => MountOperation::Device,
            _ => MountOperation::Bind {
                writable: option == b"--bind",
                optional: option.ends_with(b"-try"),
                directory: None,
            },
        };
        Ok((operation, path))
    }
}

pub(super) fn read(words: &[Bytes]) -> Result<MountSetup<'_>, Mismatch> {
    let mut words = Words(words.iter());
    let (mut calls, mut missing) = (Vec::new(), REQUIRED.to_vec());
    let (mut host_network, mut workdir, mut permissions) = (true, None, None);
    let (mut size, mut sizes) = (None, BTreeMap::new());
    while let Some(option) = words.0.next() {
        let mut mode = permissions.take();
        let call = match &**option {
            b"--bind" | b"--ro-bind" | b"--ro-bind-try" | b"--dev-bind" => Some(words.bind(option)?),
            b"--tmpfs" => Some((MountOperation::Tmpfs { mode: mode.take().unwrap_or(0o755) }, words.path()?)),
            b"--dir" => Some((MountOperation::Directory { mode: mode.take().unwrap_or(0o755) }, words.path()?)),
            b"--remount-ro" => Some((MountOperation::ReadOnly, words.path()?)),
            b"--symlink" => Some((MountOperation::Symlink { target: words.value()? }, words.path()?)),
            b"--proc" => Some((MountOperation::Proc, words.path()?)),
            b"--dev" => Some((MountOperation::Dev, words.path()?)),
            b"--ro-bind-data" => {
                Mismatch::unless(mode.take().is_none_or(|mode| mode & 0o400 != 0), "a copy is unreadable")?;
                let input = (words.number(10)? as usize).wrapping_sub(Descriptor::Input(0).usual_number());
                Some((MountOperation::Copy { input }, words.path()?))
            }
            other => {
                match other {
                    b"--perms" => permissions = Some(words.number(8)? as u32),
                    b"--size" => size = Some(words.number(10)?).filter(|bytes| *bytes > 0),
                    b"--chdir" => workdir = Some(words.path()?),
                    b"--unshare-net" => host_network = false,
                    // The first process is then sbxc's init, and not bubblewrap's.
                    b"--as-pid-1" => {}
                    b"--cap-drop" => Mismatch::unless(words.value()? == b"ALL", "some capabilities are kept")?,
                    b"--seccomp" => {
                        let right = words.number(10)? as usize == Descriptor::Seccomp.usual_number();
                        Mismatch::unless(right, "`--seccomp` names the wrong descriptor")?;
                    }
                    _ if REQUIRED.iter().any(|known| known.as_bytes() == other) => {}
                    _ => return Err(Mismatch(format!("the option `{option}` is not known"))),
                }
                missing.retain(|required| required.as_bytes() != other);
                None
            }
        };
        Mismatch::unless(mode.is_none(), "`--perms` stands before an option that takes none")?;
        match &call {
            Some((MountOperation::Tmpfs { .. }, path)) => drop(sizes.insert(path.clone(), size.take())),
            Some((MountOperation::ReadOnly, path)) => drop(sizes.remove(path)),
            _ => {}
        }
        calls.extend(call.map(|(operation, path)| MountCall { operation, path, creation: Creation::AsNeeded }));
    }
    match (missing.first(), workdir) {
        (Some(option), _) => Err(Mismatch(format!("`{option}` is missing"))),
        (None, None) => Err(Mismatch("`--chdir` is missing".into())),
        (None, Some(workdir)) => {
            Ok(MountSetup { calls, host_network, workdir, scratch_bytes: sizes.into_values().sum() })
        }
    }
}
