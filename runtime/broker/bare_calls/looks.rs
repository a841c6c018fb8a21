//! `statx` and `access`. They guard nothing, as `stat` shows the host all the same. But a program that finds a file
//! and then cannot open it gives up, and so does one that cannot find what it has just made.

use std::os::fd::AsFd as _;

use rustix::fs::{Access, FileType};
use rustix::io::Errno;

use crate::broker::bare::Bare;
use crate::broker::call::Call;
use crate::broker::files::Files;
use crate::broker::outcome::{Made, Stop};
use crate::broker::request::{At, Question};
use crate::sys;

impl Bare<'_> {
    pub fn look(&self, call: &Call<'_>, at: &At, follow: bool, question: &Question) -> Result<Made, Stop> {
        let lookup = call.lookup();
        if lookup.spelled(at.directory, &at.path).ok().flatten().is_none_or(|path| self.view.looks_as_on_host(&path)) {
            return Ok(Made::ByKernel);
        }
        let file = lookup.existing(at, follow)?;
        let Some(path) = call.shared.files.path_of(file.fd.as_fd())? else { return Ok(Made::ByKernel) };
        if self.view.original(&path).is_some() {
            match *question {
                Question::Access(mode) => {
                    rustix::fs::access(Files::alias(file.fd.as_fd()), Access::from_bits_retain(mode as _))?
                }
                Question::Status { mask, answer } => {
                    call.write_back(answer, &sys::status_bytes(file.fd.as_fd(), mask)?)?
                }
            }
            return Ok(Made::Change);
        }
        let is_copied = self.view.copy_of(&path).is_some();
        if file.kind() == FileType::Symlink || is_copied || call.shared.access.is_readable(&file, &call.process)? {
            return Ok(Made::ByKernel);
        }
        match (self.view.error_for_hidden(&path), question) {
            (Errno::NOENT, _) => Err(Errno::NOENT.into()),
            (errno, Question::Access(mode)) if mode & libc::R_OK != 0 && !file.kind().is_dir() => Err(errno.into()),
            _ => Ok(Made::ByKernel),
        }
    }
}
