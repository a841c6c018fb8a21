//! Which Unix sockets the command may connect to: its own, and those that the profile names.

use std::os::fd::{AsFd as _, OwnedFd};

use rustix::fs::FileType;
use rustix::io::Errno;
use sbxc_compiler::path::AbsPath;

use crate::broker::bare::{Address, Bare, KeptSocket, Name};
use crate::broker::call::Call;
use crate::broker::files::Files;
use crate::broker::outcome::{Made, Stop};
use crate::broker::request::NewEntry;
use crate::sys;

pub(super) fn bind(
    bare: &Bare<'_>,
    call: &Call<'_>,
    number: i32,
    socket: &KeptSocket,
    to: &Address,
) -> Result<Made, Stop> {
    let name = match to.unix_name()? {
        Name::Path(at) if at.last_name().is_none() => {
            return Err(call.lookup().existing(&at, true).err().unwrap_or(Errno::ADDRINUSE).into());
        }
        Name::Path(at) => return call.make(&at, &NewEntry::Socket { socket: number }),
        Name::Abstract(name) => bare.unix.own_name(name),
        Name::None => bare.unix.fresh_name(),
    };
    Ok(sys::bind(socket.fd.as_fd(), &name.0).map(|()| Made::Change)?)
}

/// The address to connect to in place of `to`. It holds while the handle is open.
pub(super) fn destination(bare: &Bare<'_>, call: &Call<'_>, to: &Address) -> Result<(Address, Option<OwnedFd>), Errno> {
    let file = match to.unix_name()? {
        Name::None => return Err(Errno::INVAL),
        Name::Abstract(name) => return Ok((bare.unix.own_name(name), None)),
        Name::Path(at) => call.lookup().existing(&at, true)?,
    };
    let path = call.shared.files.path_of(file.fd.as_fd())?.ok_or(Errno::ACCESS)?;
    let judge = call.shared.access.judge(&AbsPath::root());
    // Not another of the host's, which the command has moved there.
    let is_granted = || {
        let seen = judge.policy().nodes.get(&path).and_then(|node| node.identity);
        judge.evaluator().verdict(&path).socket.is_some()
            && seen.is_some_and(|it| (it.device, it.inode) == file.identity())
    };
    if bare.view.original(&path).is_some() || bare.unix.contains(&file) || is_granted() {
        Ok((Address::unix(Files::alias(file.fd.as_fd()).as_bytes()), Some(file.fd)))
    } else if judge.evaluator().shows(&path) {
        Err(if file.kind() == FileType::Socket { Errno::ACCESS } else { Errno::CONNREFUSED })
    } else {
        Err(bare.view.error_for_hidden(&path))
    }
}
