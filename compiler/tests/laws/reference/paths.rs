//! What a command finds at a path: the widest grant that covers it, under the tightest cap.

use std::path::Path;

use super::machine::Node;
use super::rules::{Access, Cap, Grant, GrantKind, Rules};

/// Which of the rules on absent paths count.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Absent {
    /// All of them, as for `expect`.
    Counts,
    /// "A grant on an absent path is skipped."
    GrantsSkipped,
    /// Also, holes, globs and `existing` caps "cover only what is there at launch".
    AsAtLaunch,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Found {
    Nothing,
    /// The host's own file, with `read` or `write`.
    Host(Access),
    /// A read-only copy, from `expose`.
    Copy,
    /// A part of a scratch directory, with `read` or `write`.
    Private(Access),
}

impl Found {
    /// What the command can do to the host's file.
    pub fn on_host(self) -> Access {
        match self {
            Self::Host(access) => access,
            Self::Copy => Access::Read,
            Self::Nothing | Self::Private(_) => Access::None,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Evaluator<'a> {
    pub rules: &'a Rules,
    pub absent: Absent,
}

impl<'a> Evaluator<'a> {
    /// `path` leads through no symlink.
    pub fn find(self, path: &Path) -> Found {
        let scratch = self.scratch_over(path);
        // "Grants from above stop there; grants beneath it still reach the host's files. A `read` or
        // `write` of the same path wins over it."
        let is_live = |grant: &Grant| {
            grant.kind == GrantKind::Live && scratch.is_none_or(|scratch| grant.at.path.starts_with(scratch))
        };
        let granted = self.grants_over(path, is_live).map(|grant| grant.access).max();
        let access = granted.unwrap_or(Access::None).min(self.limit(path));
        if access > Access::None {
            return Found::Host(access);
        }
        // "An exposure opens caps for its copy alone, and is not needed where the file itself is readable."
        if self.exposure(path).is_some() && self.tightest(path, |_, _| true, |_| true) > Access::None {
            return Found::Copy;
        }
        // "What is denied or excepted beneath such a grant is not private but closed."
        let is_hosts = self.grants().any(|grant| is_live(grant) && path.starts_with(&grant.at.path));
        let Some(scratch) = scratch else { return Found::Nothing };
        // "A cap beneath it always covers the host's file, and the private one too unless it is `existing`
        // and has no block."
        let applies = |cap: &Cap, root: &Path| !cap.existing || cap.has_block || scratch.starts_with(root);
        match self.tightest(path, applies, is_read_or_write) {
            limit if limit > Access::None && !is_hosts => Found::Private(limit),
            _ => Found::Nothing,
        }
    }

    /// The deepest scratch directory at or above `path`.
    pub fn scratch_over(self, path: &Path) -> Option<&'a Path> {
        let scratch = self.grants_over(path, |grant| grant.kind == GrantKind::Scratch);
        scratch.map(|grant| grant.at.path.as_path()).max()
    }

    /// What the caps alone leave of the host's file.
    pub fn limit(self, path: &Path) -> Access {
        self.tightest(path, |_, _| true, is_read_or_write)
    }

    /// The file of which a copy is granted at `path`.
    pub fn exposure(self, path: &Path) -> Option<&'a Path> {
        self.grants_over(path, |_| true).find_map(|grant| match &grant.kind {
            GrantKind::Exposure(source) => Some(source.as_path()),
            _ => None,
        })
    }

    /// The grants that count.
    pub fn grants(self) -> impl Iterator<Item = &'a Grant> {
        self.rules.grants.iter().filter(move |grant| self.counts(grant))
    }

    fn counts(self, grant: &Grant) -> bool {
        match &grant.kind {
            _ if self.absent == Absent::Counts => true,
            GrantKind::Exposure(source) => self.can_copy(source, &grant.at.path),
            GrantKind::Live | GrantKind::Scratch => self.rules.exists(grant),
        }
    }

    /// "It follows a symlink unless a cap denies where that leads." "The copy cannot lie beneath a
    /// symlink that another grant leads through."
    fn can_copy(self, source: &Path, to: &Path) -> bool {
        let Rules { machine, grants, .. } = self.rules;
        let mut followed = grants.iter().filter(|grant| self.rules.exists(grant)).flat_map(|grant| &grant.at.links);
        matches!(machine.nodes.get(source), Some(Node::File(_)))
            && (source == to || Self { absent: Absent::GrantsSkipped, ..self }.limit(source) > Access::None)
            && !followed.any(|link| to.parent().unwrap().starts_with(link))
    }

    /// The grants that count, that `is_wanted` accepts, and that cover `path`.
    fn grants_over(self, path: &Path, is_wanted: impl Fn(&Grant) -> bool) -> impl Iterator<Item = &'a Grant> {
        self.rules.grants.iter().filter(move |grant| {
            // "A hole that leads out of its grant, through a symlink, takes nothing away."
            let mut holes = grant.holes.iter().filter(|hole| hole.path.starts_with(&grant.at.path));
            let in_hole = holes.any(|hole| path.starts_with(&hole.path) && self.holds_existing(&hole.path));
            let covers = match grant.kind {
                GrantKind::Exposure(_) => path == grant.at.path,
                GrantKind::Live | GrantKind::Scratch => path.starts_with(&grant.at.path),
            };
            is_wanted(grant) && covers && !in_hole && self.counts(grant)
        })
    }

    /// Whether a hole or an `existing` cap on `path` counts.
    fn holds_existing(self, path: &Path) -> bool {
        self.absent != Absent::AsAtLaunch || self.rules.machine.has(path)
    }

    /// The least that any cap over `path` leaves. `applies` is given a cap and the path that it names.
    fn tightest(self, path: &Path, applies: impl Fn(&Cap, &Path) -> bool, opens: fn(&Grant) -> bool) -> Access {
        let mut tightest = Access::Write;
        for (id, cap) in self.rules.caps.iter().enumerate() {
            for root in path.ancestors().filter(|root| cap.names(root)) {
                let is_missed = self.absent == Absent::AsAtLaunch && cap.glob.is_some() && !self.rules.finds(cap, root);
                if (cap.existing && !self.holds_existing(root)) || is_missed || !applies(cap, root) {
                    continue;
                }
                // A carve-out is "a hole in this `deny` only". An override "loosens the caps at or above
                // that path in the files that this file uses, for that path and that access only".
                let openings = self.grants_over(path, opens).filter(|grant| {
                    let overrides = grant.is_override && self.rules.source.uses(grant.file, cap.file);
                    grant.block_of == Some(id) || (overrides && grant.at.path.starts_with(root))
                });
                tightest = tightest.min(openings.map(|grant| grant.access).fold(cap.limit, Access::max));
            }
        }
        tightest
    }
}

fn is_read_or_write(grant: &Grant) -> bool {
    grant.kind == GrantKind::Live
}
