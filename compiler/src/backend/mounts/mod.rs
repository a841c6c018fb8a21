//! The mount plan that the `bwrap` and `native` targets share.
//!
//! `points` finds the paths where something changes, and `planner` walks them from the root,
//! adding a step wherever the inherited view is not the wanted one.

mod excludes;
mod fifos;
mod grading;
mod planner;
mod points;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::broker::Level;
use super::grade::Grades;
use crate::diagnostic::{Diagnostic, Report};
use crate::host::{Host, Identity};
use crate::ir::{Access, GrantId, OnFailure, PathRule, Policy};
use crate::path::AbsPath;
use crate::text::Bytes;
use crate::verify::Verified;

/// What the program that carries out the plan can do.
#[derive(Clone, Copy, Debug)]
pub struct Abilities {
    pub pins_symlinks: bool,
    /// Whether the scratch directories can lie on one file system, and so share a limit.
    pub pools_scratch: bool,
    /// bubblewrap reads the whole mount table after each mount, so its time grows with the square of their number.
    pub mounts_cheaply: bool,
    /// The Landlock ABI that confines the command besides the mounts, or 0.
    pub landlock: u32,
    /// Whether sbxc stays beside the command, to serve its ports and keep its limits.
    pub has_supervisor: bool,
    /// The broker holds what a mount would have to otherwise.
    pub broker: Option<Level>,
}

impl Abilities {
    /// Under `allow nesting` Landlock gives its scopes only: its file rights forbid mounting.
    fn must_mask_sockets(self, policy: &Policy) -> bool {
        self.landlock < super::landlock::SOCKETS_ABI || policy.process.nesting.is_some()
    }

    /// Whether the broker alone holds a rule that leaves `left`.
    fn brokers(self, left: Access) -> bool {
        self.broker.is_some_and(|level| level.holds(left))
    }

    /// Whether Landlock refuses writes outside the writable mounts too.
    fn has_file_rights(self, policy: &Policy) -> bool {
        self.landlock >= 2 && policy.process.nesting.is_none()
    }
}

#[derive(Clone, Debug, Default)]
pub struct MountPlan {
    /// What to make on the host first, parents before children.
    pub preparation: Vec<Preparation>,
    /// In order. The root starts as an empty tmpfs.
    pub steps: Vec<Step>,
    /// The contents of the `copy` steps.
    pub inputs: Vec<Input>,
    /// The caps and holes that are absent and have no mount, where the sandbox would show what appears.
    pub vacant: Vec<(AbsPath, PathRule)>,
    /// Set in the command's environment if it has masks that git must ignore.
    pub git_excludes: Option<AbsPath>,
    /// What the plan assumes of the host.
    pub facts: Vec<(AbsPath, Fact)>,
}

#[derive(Clone, Debug)]
pub struct Preparation {
    pub action: Prepare,
    pub path: AbsPath,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Prepare {
    /// A directory of mode 0700, which stays.
    Materialise,
    PlaceholderDirectory,
    PlaceholderFile,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    pub action: Action,
    pub path: AbsPath,
    /// Whether the mount point must be made first. It never is in a directory of the host's.
    pub create: bool,
    #[serde(skip)]
    pub rule: Option<PathRule>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    /// The host's file or tree at the same path, without devices or set-user-id.
    Bind {
        writable: bool,
        directory: bool,
        role: Role,
        /// What the compiler saw there.
        identity: Option<Identity>,
    },
    /// The host's device node at the same path.
    Device,
    /// The launcher's own program, read-only.
    Connector {
        source: AbsPath,
    },
    Tmpfs {
        mode: u32,
    },
    /// Makes the mount at the path read-only, but not those beneath it.
    ReadOnly,
    Directory {
        mode: u32,
    },
    Symlink {
        target: Bytes,
    },
    /// An empty, read-only directory of mode 000.
    MaskDirectory,
    /// `/dev/null`, read-only and without device access: opening it fails even for root.
    MaskFile,
    /// A read-only file that holds one of the inputs.
    Copy {
        input: usize,
    },
    /// Mounts a symlink on itself, so that it cannot be replaced.
    PinLink,
    Proc,
    /// A minimal `/dev`.
    Dev,
}

/// Why a `bind` is there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// It carries out a rule.
    Rule,
    /// Only there to make the path a mount point, which cannot be renamed or removed.
    Pin,
    /// An entry of a shadowed directory; skipped if it has vanished.
    Sibling,
    /// A socket that the command may connect to.
    Socket,
}

#[derive(Clone, Debug)]
pub struct Input {
    /// Where it appears.
    pub path: AbsPath,
    /// The host's file that it starts with, read at launch.
    pub from: Option<AbsPath>,
    pub appended: Bytes,
    pub on_failure: OnFailure,
    pub grant: Option<GrantId>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Fact {
    Directory,
    File,
    Link(Bytes),
    /// It may come or go, so long as it leads nowhere else.
    NoLink,
    Absent,
}

impl MountPlan {
    /// Adds a step that puts something into `/dev`, which is still writable just after it is made.
    fn add_to_dev(&mut self, step: Step) {
        let dev = self.steps.iter().position(|step| step.action == Action::Dev);
        self.steps.insert(dev.map_or(0, |at| at + 1), step);
    }

    /// Each path lies in `/dev`, or is a file of the host's that the plan shows read-only.
    pub(super) fn with_supplied(mut self, paths: &[AbsPath]) -> Self {
        for path in paths {
            let (action, appended) = (Action::Copy { input: self.inputs.len() }, Bytes::default());
            self.inputs.push(Input {
                path: path.clone(),
                from: None,
                appended,
                on_failure: OnFailure::Refuse,
                grant: None,
            });
            let step = Step { action, path: path.clone(), create: true, rule: None };
            match self.steps.iter_mut().rfind(|step| step.path == *path) {
                _ if path.bytes().starts_with(b"/dev/") => self.add_to_dev(step),
                Some(bind) => *bind = Step { create: bind.create, ..step },
                None => self.steps.push(Step { create: false, ..step }),
            }
        }
        self
    }

    pub(super) fn with_connector(mut self, source: Option<&AbsPath>) -> Self {
        if let Some(source) = source.cloned() {
            let path = AbsPath::new(super::gateway::CONNECTOR);
            self.add_to_dev(Step { action: Action::Connector { source }, path, create: true, rule: None });
        }
        self
    }
}

pub fn lower(
    policy: &Verified,
    host: &dyn Host,
    abilities: Abilities,
    report: &mut Report,
) -> Result<(MountPlan, Grades), Diagnostic> {
    let points = points::collect(policy, host, abilities)?;
    let (plan, placement) = planner::plan(policy, host, &points, abilities);
    if !abilities.brokers(Access::None) {
        report.extend(grading::lost_seals(policy, &placement));
    }
    let grades = grading::grade(policy, host, &points, &plan.steps, &placement, abilities);
    Ok((plan, grades))
}

/// What `materialise` creates, parents first.
pub fn materialised(policy: &Verified) -> Vec<Preparation> {
    let unmade = policy.nodes.iter().filter(|(path, node)| !path.is_root() && node.identity.is_none());
    let mut paths: Vec<_> = unmade.map(|(path, _)| path.clone()).collect();
    // A placeholder that a profile claims must stay when its run ends.
    let caps =
        policy.caps.iter().filter(|cap| cap.absence == crate::ir::Absence::Materialise).map(|cap| &cap.route.path);
    let grants = policy.grants.iter().filter(|grant| grant.materialise).map(|grant| &grant.route.path);
    let borrowed = |path: &&AbsPath| policy.nodes.get(*path).is_some_and(|node| node.placeholder);
    paths.extend(caps.chain(grants).filter(borrowed).cloned());
    paths.sort();
    paths.dedup();
    paths.into_iter().map(|path| Preparation { action: Prepare::Materialise, path }).collect()
}
