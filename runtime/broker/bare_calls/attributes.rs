//! Reading extended attributes by path, which Landlock would allow for every file of the host's.

use std::os::fd::AsFd as _;

use rustix::io::Errno;

use crate::broker::call::Call;
use crate::broker::files::Files;
use crate::broker::outcome::Made;
use crate::broker::request::{At, XATTR_VALUE_BYTES, attribute_name};

pub(super) fn get(call: &Call<'_>, &[path, name, to, size, ..]: &[u64; 6], follow: bool) -> Result<Made, Errno> {
    let name = attribute_name(call.caller, name)?;
    answer(call, [path, to, size], follow, Err(Errno::NODATA), |file, buffer| {
        rustix::fs::getxattr(file, &*name, buffer)
    })
}

pub(super) fn list(call: &Call<'_>, &[path, to, size, ..]: &[u64; 6], follow: bool) -> Result<Made, Errno> {
    answer(call, [path, to, size], follow, Ok(0), |file, buffer| rustix::fs::listxattr(file, buffer))
}

/// A hidden file seems to have none, so that `ls -l` does not complain of it.
fn answer(
    call: &Call<'_>,
    [path, to, size]: [u64; 3],
    follow: bool,
    if_hidden: Result<i32, Errno>,
    read: impl Fn(&str, &mut [u8]) -> Result<usize, Errno>,
) -> Result<Made, Errno> {
    let file = call.lookup().existing(&At::read(call.caller, path)?, follow)?;
    if !call.shared.access.is_readable(&file, &call.process)? {
        return if_hidden.map(Made::Number);
    }
    // A size of 0 asks only for the length, which `rustix` does not tell for an empty buffer.
    let mut buffer = vec![0; if size == 0 { XATTR_VALUE_BYTES } else { size.min(XATTR_VALUE_BYTES) } as usize];
    let length = read(&Files::alias(file.fd.as_fd()), &mut buffer)?;
    if size > 0 {
        buffer.truncate(length);
        call.write_back(to, &buffer)?;
    }
    Ok(Made::Number(length as i32))
}
