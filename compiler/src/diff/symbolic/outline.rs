//! The rules of a profile, with its variables left open.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use sbxc_grammar::ast::{Mode, Subject};

use super::term::Term;
use crate::ir::{Access, NamePattern};
use crate::path::AbsPath;
use crate::source::Place;

/// What a rule depends on, in words. A rule that has none is *fixed*.
pub(super) type Condition = Option<Rc<str>>;

#[derive(Default)]
pub(super) struct Outline {
    pub grants: Vec<Grant>,
    pub caps: Vec<Cap>,
    pub keeps: Vec<Name>,
    pub drops: Vec<Name>,
    /// By name, and whether only as a default.
    pub assignments: BTreeMap<(String, bool), Assignment>,
    pub items: Vec<Item>,
    /// The terms that hold a variable.
    pub open: BTreeSet<Term>,
}

/// Equal locations are the same paths in every setting.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Location {
    /// Where a path with no variable leads on the host.
    Path(AbsPath),
    Term(Term),
    Glob(Term),
    /// A path in the block of a `deny`.
    Beneath(Box<Location>, Term),
    /// What git obeys in a tree, which may lie anywhere.
    Guards(Box<Location>),
    /// What the user's git configuration names.
    GitSettings,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Site {
    pub location: Location,
    /// The symlinks on the way to a [`Location::Path`].
    pub links: BTreeSet<AbsPath>,
}

impl Site {
    pub fn path(&self) -> Option<&AbsPath> {
        if let Location::Path(path) = &self.location { Some(path) } else { None }
    }
}

impl From<Location> for Site {
    fn from(location: Location) -> Self {
        Self { location, links: BTreeSet::new() }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum GrantKind {
    Live(Access),
    /// The directories that a tree's `.git` may name.
    Git {
        access: Access,
        worktrees: bool,
    },
    Expose {
        refuses: bool,
        required: bool,
    },
    Scratch,
    /// It stops no grant, since it is there only where none is.
    DefaultScratch,
    Device,
    Socket,
}

impl GrantKind {
    /// A cap that leaves less than this takes something from the grant.
    pub fn on_host(self) -> Access {
        match self {
            Self::Live(access) | Self::Git { access, .. } => access,
            Self::Expose { .. } => Access::Read,
            Self::Device | Self::Socket => Access::Write,
            Self::Scratch | Self::DefaultScratch => Access::None,
        }
    }

    pub fn keyword(self) -> &'static str {
        match self {
            Self::Live(_) | Self::Git { .. } | Self::Expose { .. } => self.on_host().keyword(),
            Self::Scratch | Self::DefaultScratch => "scratch",
            Self::Device => "device",
            Self::Socket => "socket",
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Opening {
    None,
    Override,
    /// Of the cap at this position.
    CarveOut(usize),
}

pub(super) struct Grant {
    pub kind: GrantKind,
    pub site: Site,
    pub holes: Rc<BTreeSet<Site>>,
    pub opening: Opening,
    pub materialise: bool,
    pub condition: Condition,
    pub place: Place,
}

pub(super) struct Cap {
    pub limit: Access,
    pub site: Site,
    pub except: Rc<BTreeSet<Term>>,
    /// Whether it guards the other worktrees too.
    pub worktrees: bool,
    /// Whether it is a path that starts at `~`, and so follows `--env HOME`.
    pub from_home: bool,
    pub existing: bool,
    pub sealed: bool,
    pub materialise: bool,
    /// The positions of the grants in its block.
    pub carve_outs: std::ops::Range<usize>,
    pub condition: Condition,
    pub place: Place,
}

/// An item of `env keep` or `env drop`.
pub(super) struct Name {
    pub term: Term,
    /// `None` if it holds a variable.
    pub pattern: Option<NamePattern>,
    pub is_override: bool,
    pub condition: Condition,
    pub place: Place,
}

/// All the `env set`, or all the `env default`, of one name.
pub(super) struct Assignment {
    /// Each value that can win, with the values that beat it unless they drop out.
    /// The flag says that it lies in the private temporary directory.
    pub values: BTreeSet<(Term, bool, BTreeSet<Term>)>,
    pub condition: Condition,
    pub place: Place,
}

/// An item of a statement that nothing opens and that has no exceptions.
pub(super) struct Item {
    pub kind: ItemKind,
    pub location: Location,
    pub condition: Condition,
    pub place: Place,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ItemKind {
    /// Only a string that is one name and nothing else is split at commas.
    Connect {
        is_list: bool,
    },
    DenyConnect {
        is_list: bool,
    },
    /// The term also holds the methods.
    Request {
        is_list: bool,
    },
    DenyRequest {
        is_list: bool,
    },
    /// One host of a secret. The term also holds its name and its source.
    Secret {
        is_list: bool,
    },
    /// One host of a secret that is `only`.
    Only {
        is_list: bool,
    },
    Service(crate::ir::ServiceKind),
    /// With what it limits.
    Limit(&'static str),
    Journal,
    /// An `expect cannot`, with the kind of change that it rules out.
    Cannot(&'static str),
}

impl ItemKind {
    pub fn cannot(subject: Subject) -> Self {
        Self::Cannot(match subject {
            Subject::Path(mode) => access(mode).keyword(),
            Subject::Socket => "socket",
            Subject::Connect => "connect",
            Subject::Env => "env",
        })
    }
}

pub(super) fn access(mode: Mode) -> Access {
    match mode {
        Mode::Read => Access::Read,
        Mode::Write => Access::Write,
    }
}
