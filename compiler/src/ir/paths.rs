//! Grants and caps on paths.

use schemars::JsonSchema;
use serde::Serialize;

use crate::glob::Glob;
use crate::path::AbsPath;
use crate::source::Place;
use crate::text::Bytes;

/// A position in [`Policy::grants`](super::Policy::grants).
pub type GrantId = usize;
/// A position in [`Policy::caps`](super::Policy::caps).
pub type CapId = usize;

/// A rule on paths: a position in the `grants` or the `caps` of the IR.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PathRule {
    Grant(GrantId),
    Cap(CapId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    None,
    Read,
    Write,
}

impl Access {
    pub fn keyword(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Read => "read",
            Self::Write => "write",
        }
    }
}

/// Whether a path is a value's primary one, or an alias that may only take access away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Trust {
    Trusted,
    Untrusted,
}

impl Trust {
    /// Whether the resolver may build a grant from such a value. The verifier does not ask this.
    pub(crate) fn may_widen(self) -> bool {
        self == Self::Trusted
    }
}

/// Where a written path really leads, and the way there.
#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    pub path: AbsPath,
    /// Every symlink that was followed.
    pub links: Vec<Link>,
    /// Directories that were entered and then left by `..`.
    pub detours: Vec<AbsPath>,
}

impl Route {
    /// The symlinks that it follows, and the directories that it leaves by `..`.
    pub fn stops(&self) -> impl Iterator<Item = &AbsPath> {
        self.links.iter().map(|link| &link.at).chain(&self.detours)
    }
}

impl From<AbsPath> for Route {
    fn from(path: AbsPath) -> Self {
        Self { path, links: Vec::new(), detours: Vec::new() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Link {
    pub at: AbsPath,
    pub target: Bytes,
    /// What remained of the path after the link.
    pub rest: Bytes,
}

#[derive(Clone, Debug)]
pub struct Grant {
    pub kind: GrantKind,
    pub route: Route,
    /// From `except`.
    pub holes: Vec<Route>,
    pub origin: GrantOrigin,
    /// The caps that give way to this carve-out or override.
    pub opens: Vec<CapId>,
    pub materialise: bool,
    /// A grant on an absent path is kept for its meaning, but no target lowers it.
    pub present: bool,
    pub trust: Trust,
    pub place: Place,
}

#[derive(Clone, Debug)]
pub enum GrantKind {
    Read,
    Write,
    Scratch,
    Device,
    /// Connecting to a Unix socket of the host's. It gives no access to any file.
    Socket,
    Expose(Exposure),
}

/// A copy of one file, placed at the grant's path.
#[derive(Clone, Debug)]
pub struct Exposure {
    /// The file that is copied.
    pub from: Route,
    pub on_failure: OnFailure,
    pub because: Option<String>,
    /// What the copy has after the file's own contents.
    pub appended: Bytes,
}

/// What to do if an exposed file is there but cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnFailure {
    Warn,
    Refuse,
}

#[derive(Clone, Debug)]
pub enum GrantOrigin {
    Written,
    CarveOut {
        of: CapId,
    },
    Override {
        because: String,
    },
    /// Named by a git pointer file.
    Git {
        vouch: Box<Vouch>,
    },
    /// Named by this setting of the user's or the system's git configuration.
    GitSetting {
        name: String,
    },
    /// A `scratch default` that no grant covers.
    Default,
    BuiltIn,
}

/// The handshake behind a grant that a git pointer led to. All paths are canonical.
#[derive(Clone, Debug)]
pub enum Vouch {
    Worktree {
        /// The tree that the profile names.
        named: AbsPath,
        worktree: AbsPath,
        common: AbsPath,
        registration: AbsPath,
        /// What the registration's `gitdir` names.
        names_pointer: AbsPath,
        /// What the worktree's `.git` file names.
        names_back: AbsPath,
    },
    Submodule {
        named: AbsPath,
        git_dir: AbsPath,
        /// What `core.worktree` names.
        names_back: AbsPath,
    },
}

impl GrantKind {
    /// The most that the grant lets the command do.
    pub fn access(&self) -> Access {
        match self {
            Self::Read | Self::Expose(_) => Access::Read,
            Self::Write | Self::Scratch | Self::Device | Self::Socket => Access::Write,
        }
    }

    pub fn keyword(&self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Scratch => "scratch",
            Self::Device => "device",
            Self::Socket => "socket",
            Self::Expose(_) => "expose",
        }
    }
}

impl Grant {
    pub fn new(kind: GrantKind, route: Route, trust: Trust, place: Place) -> Self {
        Self {
            kind,
            route,
            holes: Vec::new(),
            origin: GrantOrigin::Written,
            opens: Vec::new(),
            materialise: false,
            present: true,
            trust,
            place,
        }
    }

    pub fn is_override(&self) -> bool {
        matches!(self.origin, GrantOrigin::Override { .. })
    }

    pub fn is_live(&self) -> bool {
        matches!(self.kind, GrantKind::Read | GrantKind::Write)
    }

    pub fn exposure(&self) -> Option<&Exposure> {
        if let GrantKind::Expose(exposure) = &self.kind { Some(exposure) } else { None }
    }
}

/// A tree in which the command's changes are recorded.
#[derive(Clone, Debug)]
pub struct Journal {
    pub path: AbsPath,
    pub place: Place,
}

#[derive(Clone, Debug)]
pub struct Cap {
    pub kind: CapKind,
    /// For a glob, the directory where the search starts.
    pub route: Route,
    pub search: Option<Box<Search>>,
    pub origin: CapOrigin,
    pub trust: Trust,
    pub absence: Absence,
    /// The grants in this `deny`'s block. They, and `absence`, follow from `trust`.
    pub carve_outs: Vec<GrantId>,
    pub sealed: bool,
    pub place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CapKind {
    Deny,
    Protect,
}

impl CapKind {
    /// The most that the cap leaves.
    pub fn limit(self) -> Access {
        match self {
            Self::Deny => Access::None,
            Self::Protect => Access::Read,
        }
    }

    pub fn keyword(self) -> &'static str {
        match self {
            Self::Deny => "deny",
            Self::Protect => "protect",
        }
    }
}

/// What to do when a cap's path is absent from a writable directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Absence {
    /// An empty directory stands there while the run lasts.
    Placeholder,
    /// An empty file stands there: git dies on a directory where it expects a config file.
    PlaceholderFile,
    Materialise,
    Existing,
}

#[derive(Clone, Debug, PartialEq)]
pub enum CapOrigin {
    Written,
    /// What git would run or obey.
    Git,
    /// A profile in use, or sbxc's configuration. Nothing opens it.
    Own,
    /// Where a symlink that a glob matches leads.
    MatchedLink {
        of: CapId,
    },
    /// A directory that the search for a glob could not read.
    Unsearchable {
        of: CapId,
    },
    HardLink {
        of: CapId,
    },
    SecondMount {
        of: CapId,
    },
}

#[derive(Clone, Debug)]
pub struct Search {
    pub pattern: Glob,
    pub except: Vec<Glob>,
    /// That of the least trusted exception.
    pub except_trust: Trust,
    /// What matched at launch, where a grant shows it.
    pub matches: Vec<AbsPath>,
    /// False when the walk hit its bound, or could not list the project.
    pub complete: bool,
}

impl Search {
    /// The length of the shortest prefix of `path` that is excepted.
    pub fn excepted_from(&self, path: &AbsPath) -> Option<usize> {
        self.except.iter().filter_map(|except| except.hits(path).next()).min()
    }

    /// The length of the longest prefix of `path` that matches and is not excepted.
    pub fn deepest_hit(&self, path: &AbsPath) -> Option<usize> {
        let mut hits = self.pattern.hits(path).peekable();
        hits.peek()?;
        let end = self.excepted_from(path).unwrap_or(usize::MAX);
        hits.take_while(|length| *length < end).last()
    }
}

impl Cap {
    pub fn new(kind: CapKind, route: Route, origin: CapOrigin, place: Place) -> Self {
        Self {
            kind,
            route,
            search: None,
            origin,
            trust: Trust::Trusted,
            absence: Absence::Existing,
            carve_outs: Vec::new(),
            sealed: false,
            place,
        }
    }

    /// The paths that the cap was known to cover at launch.
    pub fn roots(&self) -> &[AbsPath] {
        match &self.search {
            Some(search) => &search.matches,
            None => std::slice::from_ref(&self.route.path),
        }
    }

    pub fn covers(&self, path: &AbsPath) -> bool {
        match &self.search {
            Some(search) => search.deepest_hit(path).is_some(),
            None => path.is_within(&self.route.path),
        }
    }
}
