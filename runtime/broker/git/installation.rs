//! Puts the staged files in place.

use std::os::fd::AsFd as _;
use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::parts::Part;
use super::rewrite::Contents;
use super::staged::Staged;
use super::{Git, refuse};
use crate::broker::claims::Wanted;
use crate::broker::files::{Object, kind_in};
use crate::broker::outcome::{Reason, Refusal, Stop};
use crate::sys::lock;

/// How long an installation waits for its turn among the runs in the project.
const TURN_TIMEOUT: Duration = Duration::from_secs(1);

impl Git<'_> {
    /// Checks and installs the staged files that the command has closed, or all of them.
    pub fn install_staged(&self, all: bool) {
        // No other thread answers a call in between, which could find the file still empty.
        let _alone = lock(&self.installing);
        for staged in self.staging.take(all) {
            let installed = self.install(&staged);
            if !all && matches!(installed, Err(Stop::Failed(Errno::AGAIN))) {
                self.staging.put_back(staged);
            } else if let Err(stop) = installed {
                let path = self.files.path_of(staged.empty.fd.as_fd()).ok().flatten();
                let refusal = match (stop, path) {
                    (Stop::Refused(refusal), _) => *refusal,
                    (_, Some(path)) => Refusal { path, reason: Reason::GitFile },
                    (_, None) => continue,
                };
                self.reporter.refused(|| staged.program.clone(), "write", refusal);
            }
        }
    }

    fn install(&self, Staged { directory, name, empty, stand_in, .. }: &Staged) -> Result<(), Stop> {
        let locate = || Ok([self.files.path_of(directory.as_fd())?.ok_or(Stop::NotOurs)?]);
        let until = Instant::now() + TURN_TIMEOUT;
        let is_in_time = || if Instant::now() < until { Ok(()) } else { Err(Errno::AGAIN) };
        let (_claim, [above]) =
            self.claims.take(locate, |path| Wanted { path: path.clone(), is_exclusive: true }, is_in_time)?;
        let path = above.join(name);
        // The command has removed or replaced it since.
        if kind_in(directory, name)?.is_none()
            || self.find(&path)?.is_none_or(|now| now.stat.st_ino != empty.stat.st_ino)
        {
            return Ok(());
        }
        let contents = Contents::read(self.files, &Object::new(rustix::io::fcntl_dupfd_cloexec(stand_in, 0)?)?)?;
        let checked = match self.part(&path)? {
            Some(Part::Configuration)
                if **name == *b"config.worktree" && self.baseline.is_worktree_copy(&contents.bytes) =>
            {
                Ok(())
            }
            Some(Part::Configuration) => self.check_edit(&path, &path, b"", &contents.bytes),
            Some(Part::Hook(name)) if self.templates.file(name).as_ref() == Some(&contents.bytes) => Ok(()),
            Some(_) => refuse(&path),
            None => Ok(()),
        };
        if checked.is_err() {
            self.recording.remove(directory, name, rustix::fs::AtFlags::empty())?;
        }
        checked.and_then(|()| self.replace(&path, &contents))
    }
}
