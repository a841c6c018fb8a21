//! The IR's grants and caps.

use schemars::JsonSchema;
use serde::Serialize;

use super::all;
use crate::ir::{self, Absence, CapKind, OnFailure, Trust};
use crate::path::AbsPath;
use crate::source::Place;
use crate::text::Bytes;

#[derive(Serialize, JsonSchema)]
struct Route<'a> {
    /// For a glob, where the search starts.
    path: &'a AbsPath,
    /// Every symlink that was followed on the way to `path`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    links: Vec<Link<'a>>,
    /// Directories that were entered and then left by `..`.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    detours: &'a [AbsPath],
}

#[derive(Serialize, JsonSchema)]
struct Link<'a> {
    at: &'a AbsPath,
    target: &'a Bytes,
}

impl<'a> From<&'a ir::Route> for Route<'a> {
    fn from(ir::Route { path, links, detours }: &'a ir::Route) -> Self {
        Self { path, links: links.iter().map(|link| Link { at: &link.at, target: &link.target }).collect(), detours }
    }
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Grant<'a> {
    #[serde(flatten)]
    kind: GrantKind<'a>,
    #[serde(flatten)]
    route: Route<'a>,
    /// From `except`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    holes: Vec<Route<'a>>,
    #[serde(flatten)]
    origin: GrantOrigin<'a>,
    /// The positions in `caps` that give way to it.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    opens: &'a [usize],
    materialise: bool,
    /// No target lowers a grant on an absent path.
    present: bool,
    trust: Trust,
    source: &'a Place,
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum GrantKind<'a> {
    Read,
    Write,
    Scratch,
    Device,
    Socket,
    Expose {
        /// The file that is copied.
        from: Route<'a>,
        on_failure: OnFailure,
        /// Why it matters.
        reason: Option<&'a str>,
    },
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "origin", rename_all = "snake_case")]
enum GrantOrigin<'a> {
    Written,
    /// From `git settings`.
    GitSetting {
        /// The setting that names it. Empty for a file that git reads unasked.
        setting: &'a str,
    },
    /// From `scratch default`.
    Default,
    CarveOut {
        /// The position in `caps` of its `deny`.
        of: usize,
    },
    Override {
        because: &'a str,
    },
    Git {
        vouch: Vouch<'a>,
    },
    BuiltIn,
}

/// The handshake behind a grant that a git pointer led to. `named` is the tree that the profile names.
#[derive(Serialize, JsonSchema)]
#[serde(tag = "shape", rename_all = "snake_case")]
enum Vouch<'a> {
    Worktree {
        named: &'a AbsPath,
        worktree: &'a AbsPath,
        common: &'a AbsPath,
        registration: &'a AbsPath,
        /// What the registration's `gitdir` names.
        names_pointer: &'a AbsPath,
        /// What the worktree's `.git` file names.
        names_back: &'a AbsPath,
    },
    Submodule {
        named: &'a AbsPath,
        git_dir: &'a AbsPath,
        /// What `core.worktree` names.
        names_back: &'a AbsPath,
    },
}

impl<'a> From<&'a ir::Grant> for Grant<'a> {
    fn from(grant: &'a ir::Grant) -> Self {
        let kind = match &grant.kind {
            ir::GrantKind::Read => GrantKind::Read,
            ir::GrantKind::Write => GrantKind::Write,
            ir::GrantKind::Scratch => GrantKind::Scratch,
            ir::GrantKind::Device => GrantKind::Device,
            ir::GrantKind::Socket => GrantKind::Socket,
            ir::GrantKind::Expose(ir::Exposure { from, on_failure, because, appended: _ }) => {
                GrantKind::Expose { from: from.into(), on_failure: *on_failure, reason: because.as_deref() }
            }
        };
        let origin = match &grant.origin {
            ir::GrantOrigin::Written => GrantOrigin::Written,
            ir::GrantOrigin::CarveOut { of } => GrantOrigin::CarveOut { of: *of },
            ir::GrantOrigin::Override { because } => GrantOrigin::Override { because },
            ir::GrantOrigin::Git { vouch } => GrantOrigin::Git { vouch: (&**vouch).into() },
            ir::GrantOrigin::GitSetting { name } => GrantOrigin::GitSetting { setting: name },
            ir::GrantOrigin::Default => GrantOrigin::Default,
            ir::GrantOrigin::BuiltIn => GrantOrigin::BuiltIn,
        };
        let ir::Grant { route, holes, opens, place: source, .. } = grant;
        let ir::Grant { materialise, present, trust, .. } = *grant;
        Self { kind, route: route.into(), holes: all(holes), origin, opens, materialise, present, trust, source }
    }
}

impl<'a> From<&'a ir::Vouch> for Vouch<'a> {
    fn from(vouch: &'a ir::Vouch) -> Self {
        match vouch {
            ir::Vouch::Worktree { named, worktree, common, registration, names_pointer, names_back } => {
                Self::Worktree { named, worktree, common, registration, names_pointer, names_back }
            }
            ir::Vouch::Submodule { named, git_dir, names_back } => Self::Submodule { named, git_dir, names_back },
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Cap<'a> {
    kind: CapKind,
    #[serde(flatten)]
    route: Route<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    glob: Option<Glob<'a>>,
    #[serde(flatten)]
    origin: CapOrigin,
    trust: Trust,
    absence: Absence,
    /// The positions in `grants` of its block.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    carve_outs: &'a [usize],
    sealed: bool,
    source: &'a Place,
}

#[derive(Serialize, JsonSchema)]
struct Glob<'a> {
    pattern: String,
    except: Vec<String>,
    /// What matched, where a grant shows it.
    matches: &'a [AbsPath],
    /// False if the search was cut short.
    complete: bool,
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "origin", rename_all = "snake_case")]
enum CapOrigin {
    Written,
    Git,
    Own,
    /// `of` is the position in `caps` of the cap that this follows from, here and in the next three.
    MatchedLink {
        of: usize,
    },
    Unsearchable {
        of: usize,
    },
    HardLink {
        of: usize,
    },
    SecondMount {
        of: usize,
    },
}

impl<'a> From<&'a ir::Cap> for Cap<'a> {
    fn from(cap: &'a ir::Cap) -> Self {
        let origin = match cap.origin {
            ir::CapOrigin::Written => CapOrigin::Written,
            ir::CapOrigin::Git => CapOrigin::Git,
            ir::CapOrigin::Own => CapOrigin::Own,
            ir::CapOrigin::MatchedLink { of } => CapOrigin::MatchedLink { of },
            ir::CapOrigin::Unsearchable { of } => CapOrigin::Unsearchable { of },
            ir::CapOrigin::HardLink { of } => CapOrigin::HardLink { of },
            ir::CapOrigin::SecondMount { of } => CapOrigin::SecondMount { of },
        };
        let glob = cap.search.as_deref().map(|search| Glob {
            pattern: search.pattern.to_string(),
            except: search.except.iter().map(ToString::to_string).collect(),
            matches: &search.matches,
            complete: search.complete,
        });
        let ir::Cap { route, carve_outs, place: source, .. } = cap;
        let ir::Cap { kind, trust, absence, sealed, .. } = *cap;
        Self { kind, route: route.into(), glob, origin, trust, absence, carve_outs, sealed, source }
    }
}
