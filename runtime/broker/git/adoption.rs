//! A directory becomes a repository only if it holds nothing for git to run, and nothing for git to write through.

use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;
use sbxc_compiler::path::AbsPath;

use super::parts::{self, ADDRESSES, COMMONDIR, MARKERS, WORKTREE_MARKERS, is, is_sample};
use super::rewrite::Contents;
use super::{Git, IncomingEntry, refuse};
use crate::broker::files::{MAX_CHECKED, Object, list};
use crate::broker::outcome::Stop;

impl Git<'_> {
    /// The second of two markers makes a git directory of its directory.
    pub(super) fn admit_marker(&self, path: &AbsPath, incoming: IncomingEntry<'_>) -> Result<(), Stop> {
        let Some(directory) = path.parent().filter(|above| !is(above.name(), ".git")) else { return Ok(()) };
        let makes_repository = parts::completes(self.files, path, MARKERS)?;
        if !makes_repository && !parts::completes(self.files, path, WORKTREE_MARKERS)? {
            return Ok(());
        }
        match incoming {
            IncomingEntry::Symlink(_) => refuse(path),
            IncomingEntry::Directory(now) => self.check_has_no_symlink(now, |_| true),
            IncomingEntry::EmptyDirectory | IncomingEntry::Other => Ok(()),
        }?;
        self.check_has_no_symlink(&directory, parts::is_written_by_git)?;
        if makes_repository { self.adopt(&directory, &directory) } else { Ok(()) }
    }

    /// Checks a directory that is about to become the repository `then`. The command may still have its files
    /// open or linked elsewhere, so each is replaced by a copy.
    pub(super) fn adopt(&self, directory: &AbsPath, then: &AbsPath) -> Result<(), Stop> {
        let find = |name: &str| {
            let path = directory.join(name);
            let found = if self.is_overridden(&then.join(name)) { None } else { self.find(&path)? };
            Ok::<_, Errno>(found.map(|object| (path, object)))
        };
        if let Some((path, _)) = find(COMMONDIR)?.or(find("config.lock")?) {
            return refuse(&path);
        }
        for name in ADDRESSES {
            if let Some((path, addresses)) = find(name)?.filter(|(_, found)| found.kind().is_dir())
                && list(self.files.reopen(&addresses.fd, OFlags::RDONLY)?)?.next().is_some()
            {
                return refuse(&path);
            }
        }
        if let Some((path, hooks)) = find("hooks")?.filter(|(_, hooks)| !hooks.kind().is_file()) {
            self.check_hook(&path, b"", &hooks, true)?;
        }
        match find("config")?.filter(|(_, config)| !config.kind().is_dir()) {
            Some((path, config)) if config.kind().is_file() => {
                let contents = Contents::read(self.files, &config)?;
                self.check_edit(&path, &then.join("config"), b"", &contents.bytes)?;
                self.replace(&path, &contents)
            }
            Some((path, _)) => refuse(&path),
            None => Ok(()),
        }
    }

    /// Refuses a hook, or a directory of them, unless it is a sample or the user's template has the same.
    pub(super) fn check_hook(&self, path: &AbsPath, name: &[u8], hook: &Object, is_copied: bool) -> Result<(), Stop> {
        match hook.kind() {
            _ if is_sample(name) => Ok(()),
            FileType::Directory if name.is_empty() || self.templates.has_directory(name) => {
                let entries = list(self.files.reopen(&hook.fd, OFlags::RDONLY)?)?.collect::<Result<Vec<_>, _>>()?;
                entries.into_iter().try_for_each(|(child, _)| {
                    let (path, name) =
                        (path.join(&child), if name.is_empty() { child } else { [name, b"/", &child].concat() });
                    self.find(&path)?.map_or(Ok(()), |hook| self.check_hook(&path, &name, &hook, is_copied))
                })
            }
            FileType::Symlink
                if self.templates.has_link(name, rustix::fs::readlinkat(&hook.fd, c"", Vec::new())?.as_bytes()) =>
            {
                Ok(())
            }
            FileType::RegularFile => {
                let Some(template) = self.templates.file(name) else { return refuse(path) };
                match Contents::read(self.files, hook)? {
                    contents if contents.bytes != template => refuse(path),
                    contents if is_copied => self.replace(path, &contents),
                    _ => Ok(()),
                }
            }
            _ => refuse(path),
        }
    }

    /// Refuses a directory with a symlink in it, at any depth beneath the entries that `is_searched` accepts.
    pub(super) fn check_has_no_symlink(&self, top: &AbsPath, is_searched: impl Fn(&[u8]) -> bool) -> Result<(), Stop> {
        let (mut pending, mut budget) = (vec![top.clone()], 0..MAX_CHECKED);
        while let Some(directory) = pending.pop() {
            for entry in list(self.files.open(&directory, OFlags::RDONLY | OFlags::DIRECTORY)?)? {
                let (name, kind) = budget.next().ok_or(Errno::XDEV).and(entry)?;
                match kind {
                    FileType::Symlink => return refuse(&directory.join(name)),
                    FileType::Directory if directory != *top || is_searched(&name) => {
                        pending.push(directory.join(name))
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }
}
