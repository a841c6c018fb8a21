//! What a command without mounts finds among the host's files.

use std::os::fd::OwnedFd;

use rustix::io::Errno;
use sbxc_compiler::backend::broker;
use sbxc_compiler::backend::landlock::{DEVICES, PROC_FILES, Ruleset};
use sbxc_compiler::eval::{Backing, Evaluator, Reading, View};
use sbxc_compiler::host::FileKind;
use sbxc_compiler::ir::{Access, Policy, TMP};
use sbxc_compiler::path::{AbsPath, PathMap, components};

use super::Bare;
use crate::broker::files::{Files, HANDLE, Object};
use crate::broker::process::Process;

/// What else in `/proc` says nothing of a process or a connection.
const MORE_PROC_FILES: [&str; 6] = ["cgroups", "diskstats", "pressure", "swaps", "sys", "vmstat"];

pub(in crate::broker) struct HostView<'a> {
    plan: &'a broker::Bare,
    evaluator: Evaluator<'a>,
    /// The directories that Landlock lets the command read whole.
    readable: PathMap<()>,
    /// What the mount targets would have a file or a directory for: the grants, and the ways to them.
    ways: PathMap<()>,
    /// The launcher's own program, and the like.
    own_files: Vec<&'a AbsPath>,
    copies: &'a [(AbsPath, OwnedFd)],
}

fn is_among(names: &[&str], name: &[u8]) -> bool {
    names.iter().any(|known| known.as_bytes() == name)
}

impl<'a> HostView<'a> {
    pub(super) fn new(
        policy: &'a Policy,
        plan: &'a broker::Bare,
        landlock: &'a Ruleset,
        copies: &'a [(AbsPath, OwnedFd)],
    ) -> Self {
        let (evaluator, rules) = (Evaluator::new(policy, Reading::Effective), || landlock.paths.iter());
        let trees = rules().map(|rule| &rule.path).filter(|path| policy.kind(path) == Some(FileKind::Directory));
        let readable = trees.chain(&plan.directory).map(|path| (path.clone(), ())).collect();
        let routes = || policy.grants.iter().filter(|grant| grant.present).map(|grant| &grant.route);
        let own_files: Vec<_> = rules().filter(|rule| rule.rule.is_none()).map(|rule| &rule.path).collect();
        let stops = routes().flat_map(|route| route.stops().chain([&route.path]));
        let ends = stops.chain(own_files.iter().copied()).chain([&policy.workdir]);
        let ways = ends.flat_map(|end| end.ancestors().chain([end.clone()])).map(|way| (way, ())).collect();
        Self { plan, evaluator, readable, ways, own_files, copies }
    }

    /// Whether Landlock would let the command read a path, if it has no symlink in it.
    pub fn is_plainly_readable(&self, path: &AbsPath) -> bool {
        path.prefixes().any(|prefix| self.readable.contains_key(prefix))
    }

    /// Whether the kernel can answer `statx` or `access` for a path from the host's own files, going by its spelling.
    pub fn looks_as_on_host(&self, path: &AbsPath) -> bool {
        let view = self.evaluator.view(path);
        (view.backing == Backing::System || view.on_host_tree() > Access::None || self.original(path).is_some())
            && !self.plan.absent_ancestors.contains(path)
    }

    /// Where the command's file for a canonical path lies, if that is not the path itself.
    pub fn stand_in(&self, path: &AbsPath) -> Option<AbsPath> {
        self.plan.stand_in(&self.evaluator, path)
    }

    /// Whether `real` stands in for a scratch directory, or one above it, that the host lacks. `stat` does not find
    /// such a directory, so a program tries to make it.
    pub fn seems_absent(&self, files: &Files, real: &AbsPath) -> bool {
        self.original(real).is_some_and(|path| {
            (self.plan.replaced.contains(&path) || self.plan.absent_ancestors.contains(&path))
                && matches!(files.open(&path, HANDLE), Err(Errno::NOENT))
        })
    }

    /// The copy of an exposed file.
    pub fn copy_of(&self, path: &AbsPath) -> Option<&OwnedFd> {
        self.copies.iter().find(|(of, _)| of == path).map(|(_, copy)| copy)
    }

    /// For a real path in the run's private directory, the path that it stands in for.
    pub fn original(&self, path: &AbsPath) -> Option<AbsPath> {
        path.strip(self.plan.directory.as_ref()?).map(AbsPath::new)
    }

    /// Whether the stand-in for `original` may be changed. `TMPDIR` names the one for `/tmp` in any case.
    pub fn is_changeable(&self, original: &AbsPath) -> bool {
        if self.plan.replaced.iter().any(|replaced| original.is_within(replaced)) {
            let view = self.evaluator.view(original);
            view == View::SCRATCH || view.on_host_tree() > Access::None
        } else {
            original.is_within(&AbsPath::new(TMP))
        }
    }

    /// What opening a hidden file fails with. It is what the mount targets give, which programs take best.
    pub fn error_for_hidden(&self, path: &AbsPath) -> Errno {
        let is_shown = |above: AbsPath| self.evaluator.view(&above).access > Access::None;
        if self.ways.contains_key(path) || is_shown(path.clone()) || path.ancestors().any(is_shown) {
            Errno::ACCESS
        } else {
            Errno::NOENT
        }
    }
}

impl Bare<'_> {
    /// Whether a file that no grant shows under this path may be read all the same.
    pub fn shows(&self, path: &AbsPath, file: &Object) -> bool {
        let view = &self.view;
        view.original(path).is_some() || view.own_files.contains(&path) || self.terminals.contains(file)
    }

    pub fn is_basic_device(path: &AbsPath) -> bool {
        path.bytes().strip_prefix(b"/dev/").is_some_and(|name| is_among(&DEVICES, name))
    }

    /// Whether `reader` may read this file of the host's `/proc`.
    pub fn shows_in_proc(&self, path: &AbsPath, file: &Object, reader: &Process<'_>) -> Result<bool, Errno> {
        let mut names = components(path.bytes());
        let (Some(b"proc"), top) = (names.next(), names.next()) else { return Ok(false) };
        let Some(top) = top else { return Ok(true) };
        Ok(match self.processes.has_directory(top) {
            None => (is_among(&PROC_FILES, top) || is_among(&MORE_PROC_FILES, top)) && file.stat.st_mode & 0o4 != 0,
            Some(false) => false,
            // The host's connections.
            Some(true) if names.any(|name| name == b"net") => self.loopback.is_none(),
            Some(true) if path.name() == b"mem" && self.view.evaluator.policy().process.debugging.is_none() => {
                top == reader.status()?.number("Tgid", 10)?.to_string().as_bytes()
            }
            Some(true) => true,
        })
    }
}
