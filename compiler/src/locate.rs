//! Follows a path as the kernel would, and remembers the way.

use std::borrow::Cow;
use std::collections::BTreeSet;

use smallvec::SmallVec;

use crate::host::{FileKind, Host, HostError, Os};
use crate::ir::{Link, Node, Route, is_always_present};
use crate::limits;
use crate::path::{AbsPath, PathMap, components};
use crate::text::Bytes;

/// Resolves paths, asking the host once about each.
pub struct Locator<'a> {
    host: &'a dyn Host,
    pub nodes: PathMap<Node>,
    absent: PathMap<()>,
    /// The mount points that a lookup has found dead.
    pub unresponsive: BTreeSet<AbsPath>,
}

#[derive(Clone, Debug)]
pub struct Located {
    /// Canonical as far as it exists; the rest is as spelled.
    pub route: Route,
    pub end: End,
}

#[derive(Clone, Debug, PartialEq)]
pub enum End {
    Present(FileKind),
    Absent,
    /// It leads into the sandbox's own `/dev` or `/proc`, where the host has no say.
    System,
    /// The lookup failed inside `at`, a directory, or at `at`, a link that never ends.
    Blocked {
        at: AbsPath,
        cause: String,
    },
}

/// Why no file could have a path.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum PathError {
    #[error("it is longer than {} bytes", limits::PATH_BYTES - 1)]
    TooLong,
    #[error("it has more than {} components", limits::PATH_DEPTH)]
    TooDeep,
    #[error("it holds a NUL byte")]
    Nul,
}

impl Located {
    /// Whether it is the sandbox's own from the start, with nothing of the host's on the way.
    pub fn is_system(&self) -> bool {
        self.end == End::System && self.route.links.is_empty()
    }

    pub fn obstacle(&self) -> Option<String> {
        let End::Blocked { at, cause } = &self.end else { return None };
        Some(format!("cannot look through `{at}`: {cause}"))
    }
}

impl<'a> Locator<'a> {
    pub fn new(host: &'a dyn Host) -> Self {
        let mut nodes = PathMap::default();
        let identity = host.stat(&AbsPath::root()).ok().flatten().map(|meta| meta.identity);
        let root = Node { kind: FileKind::Directory, identity, links: 1, placeholder: false };
        nodes.insert(AbsPath::root(), root);
        Self { host, nodes, absent: PathMap::default(), unresponsive: BTreeSet::new() }
    }

    /// The kind of what is at a path whose parent is canonical.
    pub fn look(&mut self, path: &AbsPath) -> Result<Option<FileKind>, HostError> {
        if let Some(node) = self.nodes.get(path) {
            return Ok(Some(node.kind));
        }
        if self.absent.contains_key(path) {
            return Ok(None);
        }
        let found = self.host.stat(path);
        if let Err(HostError::Unresponsive(point)) = &found {
            self.unresponsive.insert(point.clone());
        }
        let Some(meta) = found? else {
            self.absent.insert(path.clone(), ());
            return Ok(None);
        };
        let (kind, identity) = (meta.kind, Some(meta.identity));
        let node = Node { kind, identity, links: meta.links, placeholder: meta.placeholder };
        self.nodes.insert(path.clone(), node);
        Ok(Some(kind))
    }

    /// Resolves an absolute path.
    pub fn locate(&mut self, spelled: &[u8]) -> Result<Located, PathError> {
        check_size(spelled)?;
        let os = self.host.facts().os;
        // Only canonical paths are known, so a known directory is one that no link leads to.
        let slash = spelled.iter().rposition(|byte| *byte == b'/').unwrap_or_default();
        let (start, rest) = match self.nodes.get_key_value(spelled.get(..slash).unwrap_or_default()) {
            Some((parent, node)) if node.kind == FileKind::Directory => {
                (parent.clone(), spelled.get(slash..).unwrap_or_default())
            }
            _ => (AbsPath::root(), spelled),
        };
        let mut route = Route::from(start);
        let mut pending: SmallVec<[Cow<'_, [u8]>; 8]> = components(rest).rev().map(Cow::from).collect();
        let mut end = End::Present(FileKind::Directory);
        while let Some(name) = pending.pop() {
            let next = route.path.join(&name);
            if os == Os::Macos && next.bytes() == b"/System/Volumes/Data" && !pending.is_empty() {
                // A firmlink: the kernel matches what lies beneath by its short name.
                (route.path, end) = (AbsPath::root(), End::Present(FileKind::Directory));
                continue;
            }
            let within_directory = end == End::Present(FileKind::Directory);
            if *name == *b".." && within_directory {
                route.detours.push(route.path.clone());
            } else if matches!(end, End::Blocked { .. }) {
            } else if is_always_present(os, &next) {
                end = End::System;
            } else if !within_directory && *name != *b".." {
                end = End::Absent;
            } else {
                match self.step(&next, &pending, &mut route) {
                    Ok(Step::Arrived(arrived)) => end = arrived,
                    Ok(Step::Follow(target)) => {
                        pending.extend(components(&target).rev().map(|name| name.to_vec().into()));
                        if target.starts_with(b"/") {
                            route.path = AbsPath::root();
                        }
                        continue;
                    }
                    Err(error) => end = End::Blocked { at: route.path.clone(), cause: error.to_string() },
                }
            }
            route.path = next;
        }
        check_size(route.path.bytes())?;
        Ok(Located { route, end })
    }

    fn step(&mut self, next: &AbsPath, pending: &[Cow<'_, [u8]>], route: &mut Route) -> Result<Step, HostError> {
        Ok(match self.look(next)? {
            Some(FileKind::Symlink) if route.links.len() >= limits::SYMLINK_HOPS => {
                let cause = "too many levels of symbolic links".into();
                Step::Arrived(End::Blocked { at: next.clone(), cause })
            }
            Some(FileKind::Symlink) => {
                let target = self.host.read_link(next)?;
                let rest = Bytes(pending.iter().rev().cloned().collect::<Vec<_>>().join(&b'/'));
                route.links.push(Link { at: next.clone(), target: target.clone(), rest });
                Step::Follow(target.0)
            }
            Some(kind) => Step::Arrived(End::Present(kind)),
            None => Step::Arrived(End::Absent),
        })
    }

    /// Notes that `path` will be a directory by launch. Fails with what stands in the way.
    pub fn materialise(&mut self, path: &AbsPath) -> Result<(), (AbsPath, FileKind)> {
        for prefix in path.prefixes().map(AbsPath::new) {
            let made = Node { kind: FileKind::Directory, identity: None, links: 1, placeholder: false };
            let kind = self.nodes.entry(prefix.clone()).or_insert(made).kind;
            if kind != FileKind::Directory {
                return Err((prefix, kind));
            }
        }
        Ok(())
    }
}

enum Step {
    Arrived(End),
    Follow(Vec<u8>),
}

pub fn check_size(path: &[u8]) -> Result<(), PathError> {
    if path.len() >= limits::PATH_BYTES {
        Err(PathError::TooLong)
    } else if path.len() > limits::PATH_DEPTH && components(path).count() > limits::PATH_DEPTH {
        Err(PathError::TooDeep)
    } else if path.contains(&0) {
        Err(PathError::Nul)
    } else {
        Ok(())
    }
}
