//! Looks for what a command could leave in a repository for git to obey, and that no cap can prevent.

use std::collections::HashMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt as _;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use rustix::fs::{AtFlags, Mode, RenameFlags};
use rustix::io::Errno;
use sbxc_compiler::ir::{CapOrigin, Policy};
use sbxc_compiler::path::{AbsPath, components};
use sbxc_compiler::resolve::{Audit, Finding, Run};

use super::Sidecar;
use super::absent_caps::warn_if_appeared;
use crate::event::{EventSink, GitWarning, Warning};
use crate::host::{Machine, open_parent, os_path};
use crate::launch::ending::Ending;

/// The search for repositories after a run grows with the run, so that a short one stays short.
const SEARCH_ENTRIES_PER_MILLISECOND: usize = 20;
const SEARCH_ENTRIES: usize = 50_000;
const SEARCH_TIME: Duration = Duration::from_secs(1);
/// File times come from a clock that lags by up to one tick of the kernel's.
const CLOCK_TICK: Duration = Duration::from_millis(10);

pub(crate) struct GitChecks {
    machine: Machine,
    audit: Audit,
    redirects: Vec<AbsPath>,
    vacant: Vec<AbsPath>,
    /// Each `.git` that is a symlink, with where it led.
    links: Vec<(AbsPath, PathBuf)>,
    indexes: HashMap<AbsPath, Option<Stamp>>,
    started: Instant,
    /// A file whose change time is earlier was not changed during the run.
    since: Duration,
}

/// The inode, size and change time of a file. The command cannot set a change time.
type Stamp = (u64, u64, Duration);

fn change_time(file: &Metadata) -> Duration {
    Duration::new(file.ctime().try_into().unwrap_or_default(), file.ctime_nsec().try_into().unwrap_or_default())
}

fn stamp(path: &AbsPath) -> Option<Stamp> {
    let file = std::fs::symlink_metadata(os_path(path)).ok()?;
    Some((file.ino(), file.len(), change_time(&file)))
}

struct EndedRun<'a> {
    checks: &'a GitChecks,
    ended: Instant,
}

impl Run for EndedRun<'_> {
    fn has_changed(&self, path: &AbsPath) -> bool {
        match (self.checks.indexes.get(path), stamp(path)) {
            (Some(before), now) => *before != now || now.is_none(),
            (None, now) => now.is_none_or(|(.., changed)| changed >= self.checks.since),
        }
    }

    fn was_renamed(&self, directory: &AbsPath) -> bool {
        // If it changed during the run, whether a write to its entries came last.
        let changed = |path: &AbsPath| {
            let file = std::fs::symlink_metadata(os_path(path)).ok()?;
            let by_write = (file.mtime(), file.mtime_nsec()) == (file.ctime(), file.ctime_nsec());
            (change_time(&file) >= self.checks.since).then_some(by_write)
        };
        changed(directory) == Some(false) && directory.parent().and_then(|parent| changed(&parent)) == Some(true)
    }

    fn search_entries(&self) -> usize {
        let milliseconds = usize::try_from((self.ended - self.checks.started).as_millis()).unwrap_or(usize::MAX);
        milliseconds.saturating_mul(SEARCH_ENTRIES_PER_MILLISECOND).min(SEARCH_ENTRIES)
    }

    fn is_out_of_time(&self) -> bool {
        self.ended.elapsed() > SEARCH_TIME
    }
}

impl GitChecks {
    pub fn new(policy: &Policy, machine: &Machine) -> Self {
        let guarded = || policy.repositories.iter().filter(|repository| repository.guarded);
        let link = |pointer: AbsPath| std::fs::read_link(os_path(&pointer)).ok().map(|target| (pointer, target));
        let audit = Audit::new(policy, machine);
        Self {
            machine: machine.later(),
            redirects: guarded().flat_map(|repository| repository.redirects.clone()).collect(),
            vacant: guarded().flat_map(|repository| repository.vacant.clone()).collect(),
            links: guarded().filter_map(|repository| link(repository.tree.join(".git"))).collect(),
            indexes: audit.index_files().map(|file| (file.clone(), stamp(file))).collect(),
            audit,
            started: Instant::now(),
            since: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(CLOCK_TICK),
        }
    }

    /// Leaves out what the broker prevents. A new repository is safe then, unless a setting names a file by a
    /// relative path, which in a new work tree is one that nothing protects.
    pub fn beside_broker(self, policy: &Policy) -> Self {
        let is_in_work_tree = |path: &AbsPath| {
            let mut inner = policy.repositories.iter().filter_map(|repository| path.strip(&repository.tree));
            inner.any(|inner| components(inner).all(|name| name != b".git"))
        };
        let names_files =
            policy.caps.iter().any(|cap| cap.origin == CapOrigin::Git && is_in_work_tree(&cap.route.path));
        let audit = if names_files { self.audit } else { self.audit.beside_broker() };
        Self { audit, redirects: Vec::new(), vacant: Vec::new(), ..self }
    }

    /// Git would obey these files, and a placeholder would break it or be committed. So one that
    /// appears is renamed.
    pub fn rename_redirects(&self, sink: EventSink<'_>) {
        for path in self.watched() {
            match rename_redirect(path) {
                Ok(None) => {}
                Ok(Some(name)) => sink(GitWarning::RedirectRenamed { path: path.clone(), name }.into()),
                Err(error) => sink(GitWarning::RedirectRemains { path: path.clone(), cause: error.into() }.into()),
            }
        }
    }
}

impl Sidecar for GitChecks {
    fn watched(&self) -> Vec<&AbsPath> {
        self.redirects.iter().collect()
    }

    fn on_change(&mut self, sink: EventSink<'_>) -> Result<(), Errno> {
        self.rename_redirects(sink);
        Ok(())
    }

    fn finish(self: Box<Self>, _: Option<Ending>, sink: EventSink<'_>) {
        self.rename_redirects(sink);
        for (path, target) in &self.links {
            if std::fs::read_link(os_path(path)).ok().as_ref() != Some(target) {
                sink(GitWarning::LinkReplaced(path.clone()).into());
            }
        }
        for path in &self.vacant {
            warn_if_appeared(path, Warning::Git(GitWarning::PathAppeared(path.clone())), sink);
        }
        for finding in self.audit.findings(&self.machine, &EndedRun { checks: &self, ended: Instant::now() }) {
            let is_repeat = matches!(&finding, Finding::Module(path) | Finding::Unprotected(path) if self.vacant.iter().any(|vacant| path.is_within(vacant)));
            if !is_repeat {
                sink(GitWarning::from(finding).into());
            }
        }
    }
}

/// The new name, if there was anything to rename.
fn rename_redirect(path: &AbsPath) -> Result<Option<String>, Errno> {
    let parent = match open_parent(path) {
        Err(Errno::NOENT | Errno::NOTDIR) => return Ok(None),
        other => other?,
    };
    let mut unlocked = false;
    let mut suffix = String::new();
    loop {
        // The new name must fit where the old one is as long as a name can be.
        let stem: String = String::from_utf8_lossy(path.name()).chars().take(50).collect();
        let name = format!("{stem}.sbxc-refused{suffix}");
        let renamed = rustix::fs::statat(&parent, path.name(), AtFlags::SYMLINK_NOFOLLOW)
            .and_then(|_| rustix::fs::renameat_with(&parent, path.name(), &parent, &name, RenameFlags::NOREPLACE));
        match renamed {
            Ok(()) => return Ok(Some(name)),
            Err(Errno::NOENT) => return Ok(None),
            // The command can take any name that it can guess.
            Err(Errno::EXIST) if suffix.is_empty() => {
                suffix = format!("-{:x}", std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0));
            }
            // It can also make the directory read-only.
            Err(Errno::ACCESS) if !unlocked => {
                let mode = Mode::from_raw_mode(rustix::fs::fstat(&parent)?.st_mode) | Mode::RWXU;
                rustix::fs::chmod(os_path(&path.join("..")), mode)?;
                unlocked = true;
            }
            Err(error) => return Err(error),
        }
    }
}
