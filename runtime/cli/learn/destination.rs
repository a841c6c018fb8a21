//! Where the learned profile goes. Neither it nor a file that is already there is ever lost.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write as _};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt as _;
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::text::Bytes;

use crate::cli::console::Console;
use crate::event::{EventSink, Note, Warning};
use crate::host::bytes;
use crate::launch::LaunchError;

/// `None` is standard output.
pub(super) struct OutputFile(Option<NewFile>);

struct NewFile {
    shown: Bytes,
    /// Opened before the command runs, which could otherwise put a symlink on the way to it.
    directory: OwnedFd,
    place: AbsPath,
    name: OsString,
}

impl OutputFile {
    pub fn open(path: Option<&Path>) -> Result<Self, LaunchError> {
        let open = |path| NewFile::open(path).map_err(LaunchError::cannot(&format!("write `{}`", bytes(path))));
        path.map(open).transpose().map(Self)
    }

    pub fn directory(&self) -> Option<&AbsPath> {
        self.0.as_ref().map(|file| &file.place)
    }

    /// Whether it went where it was meant to.
    pub fn deliver(&self, text: &str, console: &Console, sink: EventSink<'_>) -> bool {
        match self.0.as_ref().map(|file| (&file.shown, file.write(text))) {
            None => console.print(text),
            Some((shown, Ok(()))) => sink(Note::ProfileSaved(shown.clone()).into()),
            Some((shown, Err(error))) => {
                sink(Warning::ProfileNotSaved { file: shown.clone(), cause: error.into() }.into());
                text.lines().for_each(|line| sink(Note::Report(format!("  {line}")).into()));
                return false;
            }
        }
        true
    }
}

impl NewFile {
    fn open(path: &Path) -> io::Result<Self> {
        if path.as_os_str().as_bytes().ends_with(b"/") {
            return Err(Errno::ISDIR.into());
        }
        let name = path.file_name().ok_or(Errno::ISDIR)?;
        let place = path.parent().filter(|up| !up.as_os_str().is_empty()).unwrap_or(Path::new(".")).canonicalize()?;
        let directory = rustix::fs::open(&place, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        match rustix::fs::statat(&directory, name, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(_) => {
                return Err(io::Error::other("it exists; name a new file, and build on the old one with `--from`"));
            }
            Err(Errno::NOENT) => {}
            Err(error) => return Err(error.into()),
        }
        // Only so that a long run is not in vain: writing has its own check.
        rustix::fs::access(&place, rustix::fs::Access::WRITE_OK)?;
        Ok(Self { shown: bytes(path), directory, place: AbsPath::new(&*bytes(place)), name: name.into() })
    }

    fn write(&self, text: &str) -> io::Result<()> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(rustix::fs::openat(&self.directory, &self.name, flags, Mode::from_raw_mode(0o666))?);
        file.write_all(text.as_bytes()).inspect_err(|_| {
            // Half a profile may lack a cap. The write's error is the one to report.
            let _ = rustix::fs::unlinkat(&self.directory, &self.name, AtFlags::empty());
        })
    }
}
