//! Turns the tree of points into steps.

use super::points::{Point, Points};
use super::{Abilities, Action, Fact, Input, MountPlan, Preparation, Prepare, Role, Step, excludes};
use crate::backend::letter_case;
use crate::eval::{Backing, View};
use crate::host::{DirEntry, FileKind, Host, HostError};
use crate::ir::{Access, PathRule};
use crate::limits;
use crate::path::AbsPath;
use crate::text::Bytes;
use crate::verify::Verified;

/// What backs a directory of the sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum DirectoryBacking {
    /// Synthetic and read-only: it holds only the directories that lead to grants.
    Skeleton,
    /// The same, and it cannot be listed.
    Mask,
    /// Synthetic and read-only, with the host's entries bound back one by one.
    Shadow,
    Scratch,
    ReadOnlyScratch,
    /// The host's own directory.
    Live(Access),
}

impl DirectoryBacking {
    fn is_live(self) -> bool {
        matches!(self, Self::Live(_))
    }
}

/// The mount that a point's parent directory belongs to.
#[derive(Clone, Copy, Debug)]
pub(super) struct ParentMount {
    pub backing: DirectoryBacking,
    /// The widest live directory above it. The host can swap out what lies in one.
    pub widest_live: Access,
    /// Whether it is a writable mount of the host's in which the broker decides, whatever `backing` says.
    is_brokered: bool,
}

/// Where each point ended up, which decides the grades.
#[derive(Default)]
pub(super) struct Placement {
    /// By point. `None` for one that nothing leads to.
    pub parents: Vec<Option<ParentMount>>,
    pub shadowed: Vec<AbsPath>,
    pub unshadowed: Vec<(AbsPath, ShadowError)>,
    /// Scratch directories that have nowhere to be mounted.
    pub unplaced: Vec<PathRule>,
}

/// Why a directory cannot be shadowed.
#[derive(Debug, thiserror::Error)]
pub(super) enum ShadowError {
    #[error(transparent)]
    MountTable(HostError),
    #[error("it holds automounts")]
    Automounts,
    #[error("it has more than {0} entries")]
    TooLarge(usize),
    #[error("bubblewrap would take too long to mount its entries one by one")]
    TooSlow,
    #[error("it cannot be listed: {0}")]
    Unlistable(HostError),
}

struct Planner<'a> {
    policy: &'a Verified,
    host: &'a dyn Host,
    points: &'a Points,
    abilities: Abilities,
    plan: MountPlan,
    placement: Placement,
    /// The pins of the writable bind that is being planned.
    pins: Vec<Step>,
    shadow_budget: usize,
    /// The masks and mounts that git must be told to ignore.
    masked: Vec<AbsPath>,
}

pub(super) fn plan(
    policy: &Verified,
    host: &dyn Host,
    points: &Points,
    abilities: Abilities,
) -> (MountPlan, Placement) {
    let mut planner = Planner {
        policy,
        host,
        points,
        abilities,
        plan: MountPlan { preparation: super::materialised(policy), ..MountPlan::default() },
        placement: Placement { parents: vec![None; points.list.len()], ..Placement::default() },
        pins: Vec::new(),
        shadow_budget: limits::SHADOW_TOTAL,
        masked: Vec::new(),
    };
    planner
        .visit(0, ParentMount { backing: DirectoryBacking::Skeleton, widest_live: Access::None, is_brokered: false });
    if let Some(input) = excludes::input(policy, &planner.masked) {
        planner.plan.git_excludes = Some(input.path.clone());
        let copy = planner.copy(input, true, None);
        planner.plan.add_to_dev(copy);
    }
    // Unless the host's own root covers it.
    if !planner.plan.steps.first().is_some_and(|first| first.path.is_root()) {
        planner.plan.steps.push(Step { action: Action::ReadOnly, path: AbsPath::root(), create: false, rule: None });
    }
    (planner.plan, planner.placement)
}

impl<'a> Planner<'a> {
    fn step(point: &Point, above: ParentMount, action: Action) -> Step {
        let create = !above.backing.is_live() && !point.path.is_root() && action != Action::ReadOnly;
        Step { action, path: point.path.clone(), create, rule: point.verdict.rule() }
    }

    fn push(&mut self, point: &Point, above: ParentMount, action: Action) {
        self.plan.steps.push(Self::step(point, above, action));
    }

    fn children(&mut self, point: &'a Point, backing: DirectoryBacking, above: ParentMount) {
        let live = if let DirectoryBacking::Live(access) = backing { access } else { Access::None };
        let is_brokered =
            self.abilities.broker.is_some() && (live == Access::Write || (above.is_brokered && backing.is_live()));
        let above = ParentMount { backing, widest_live: above.widest_live.max(live), is_brokered };
        point.children.iter().for_each(|child| self.visit(*child, above));
    }

    fn visit(&mut self, index: usize, above: ParentMount) {
        let Some(point) = self.points.list.get(index) else { return };
        if let Some(slot) = self.placement.parents.get_mut(index) {
            *slot = Some(above);
        }
        match point.path.bytes() {
            b"/proc" => return self.proc(point, above),
            b"/dev" => {
                self.plan.steps.push(Step { rule: None, ..Self::step(point, above, Action::Dev) });
                self.children(point, DirectoryBacking::Skeleton, above);
                return self.plan.steps.push(Step { rule: None, ..Self::step(point, above, Action::ReadOnly) });
            }
            _ => {}
        }
        let Some(kind) = self.prepare_on_host(point, above) else { return };
        if let Some(grant) = point.verdict.socket {
            let identity = point.node.and_then(|node| node.identity);
            let bind = Action::Bind { writable: false, directory: false, role: Role::Socket, identity };
            self.plan.steps.push(Step { rule: Some(PathRule::Grant(grant)), ..Self::step(point, above, bind) });
            return;
        }
        match (point.verdict.view.backing, kind) {
            (Backing::Copy, _) => self.expose(point, above),
            // A copy goes where it was named, so a hidden link on the way to it becomes a directory.
            (Backing::None, Some(FileKind::Symlink))
                if point.must_be_reachable && !point.needs.leads_to_grant && !above.backing.is_live() =>
            {
                self.hide(point, above, None)
            }
            (_, Some(FileKind::Symlink)) => self.link(point, above),
            (Backing::Device, _) => self.push(point, above, Action::Device),
            (Backing::Scratch, _) => self.scratch(point, above),
            (Backing::None | Backing::System, _) => self.hide(point, above, kind),
            (Backing::Host, Some(kind)) => self.show(point, above, kind),
            (Backing::Host, None) => {
                // In a shadow, the way to a scratch directory that the host lacks is synthetic too.
                if point.must_be_reachable {
                    self.ancestor_directory(point, above, 0o755);
                }
                self.children(point, above.backing, above);
            }
        }
    }

    fn proc(&mut self, point: &Point, above: ParentMount) {
        self.push(point, above, Action::Proc);
        // Root owns `/proc/sys` and the like, and needs no capability to write there.
        if self.host.facts().is_root {
            self.push(point, above, Action::ReadOnly);
        }
    }

    fn is_scratch_root(&self, point: &Point) -> bool {
        let grant = point.verdict.grant.and_then(|id| self.policy.grants.get(id));
        point.verdict.view.backing == Backing::Scratch && grant.is_some_and(|grant| grant.route.path == point.path)
    }

    /// What will be at the point on the host once placeholders are made. `None` if there is
    /// nothing more to do at or beneath it.
    fn prepare_on_host(&mut self, point: &'a Point, above: ParentMount) -> Option<Option<FileKind>> {
        let writable = above.backing == DirectoryBacking::Live(Access::Write);
        let shows_host = above.backing.is_live() || above.backing == DirectoryBacking::Shadow;
        let used = shows_host || point.must_be_reachable;
        let placeholder = match point.node {
            Some(node) if node.placeholder && used => Some(node.kind),
            // The broker needs none, but a scratch directory or a copy needs a mount point.
            None if writable && point.restricted && (!above.is_brokered || point.must_be_reachable) => {
                let file = point.needs.placeholder_file && point.children.is_empty();
                Some(if file { FileKind::File } else { FileKind::Directory })
            }
            _ => None,
        };
        if let Some(kind) = placeholder {
            let action = if kind == FileKind::File { Prepare::PlaceholderFile } else { Prepare::PlaceholderDirectory };
            self.plan.preparation.push(Preparation { action, path: point.path.clone() });
            if kind == FileKind::File {
                self.masked.push(point.path.clone());
            }
            // A rule that covers only what exists does not hold the placeholder of another.
            let unheld = self.vacancy(point).filter(|(left, _)| point.verdict.view.on_host() > *left);
            self.plan.vacant.extend(unheld.map(|(_, rule)| (point.path.clone(), rule)));
            return Some(placeholder);
        }
        let fact = match (point.kind(), &point.needs.link) {
            (Some(FileKind::Symlink), Some(target)) => Fact::Link(target.clone()),
            (Some(FileKind::Symlink), None) => return Some(point.kind()),
            (Some(FileKind::Directory), _) if used => Fact::Directory,
            (Some(_), _) if used => Fact::File,
            (None, _) if above.backing.is_live() && point.needs.pinned_by.is_some() => Fact::Absent,
            _ => Fact::NoLink,
        };
        self.plan.facts.push((point.path.clone(), fact));
        if point.node.is_some() || !above.backing.is_live() {
            return Some(point.kind());
        }
        // Nothing is there, and nothing can be mounted there.
        if let Some((left, rule)) = self.vacancy(point)
            && above.widest_live > left
        {
            self.plan.vacant.push((point.path.clone(), rule));
        }
        if self.is_scratch_root(point) {
            self.placement.unplaced.extend(point.verdict.grant.map(PathRule::Grant));
        }
        self.children(point, above.backing, above);
        None
    }

    /// The rule that would not hold a file that appeared at the point, with the access that it leaves.
    fn vacancy(&self, point: &Point) -> Option<(Access, PathRule)> {
        point.needs.vacant.filter(|(left, _)| !self.abilities.brokers(*left))
    }

    fn link(&mut self, point: &Point, above: ParentMount) {
        let target = || point.needs.link.clone().or_else(|| self.host.read_link(&point.path).ok());
        match above.backing {
            _ if above.is_brokered => {}
            DirectoryBacking::Live(Access::Write) if point.pin.is_some() && self.abilities.pins_symlinks => {
                self.pins.push(Step { rule: point.pin, ..Self::step(point, above, Action::PinLink) });
            }
            DirectoryBacking::Live(_) => {}
            backing if backing == DirectoryBacking::Shadow || point.needs.leads_to_grant => {
                self.plan.steps.extend(target().map(|target| symlink(&point.path, target)));
            }
            DirectoryBacking::Skeleton
            | DirectoryBacking::Mask
            | DirectoryBacking::Shadow
            | DirectoryBacking::Scratch
            | DirectoryBacking::ReadOnlyScratch => {}
        }
    }

    fn copy(&mut self, input: Input, create: bool, rule: Option<PathRule>) -> Step {
        let step =
            Step { action: Action::Copy { input: self.plan.inputs.len() }, path: input.path.clone(), create, rule };
        self.plan.inputs.push(input);
        step
    }

    fn expose(&mut self, point: &Point, above: ParentMount) {
        let grant = point.verdict.grant;
        let Some(exposure) = grant.and_then(|id| self.policy.grants.get(id)?.exposure()) else {
            return;
        };
        // The copy may fail with only a warning, and the host's file must stay hidden then.
        if above.backing.is_live() {
            let directory = point.kind() == Some(FileKind::Directory);
            self.push(point, above, if directory { Action::MaskDirectory } else { Action::MaskFile });
        }
        let (from, on_failure) = (Some(exposure.from.path.clone()), exposure.on_failure);
        let input = Input { path: point.path.clone(), from, appended: exposure.appended.clone(), on_failure, grant };
        let step = self.copy(input, !above.backing.is_live(), grant.map(PathRule::Grant));
        self.plan.steps.push(step);
    }

    fn scratch(&mut self, point: &'a Point, above: ParentMount) {
        let backing = if point.verdict.view == View::SCRATCH {
            DirectoryBacking::Scratch
        } else {
            DirectoryBacking::ReadOnlyScratch
        };
        if backing == above.backing && !self.is_scratch_root(point) {
            if point.must_be_reachable || point.capped_scratch {
                self.ancestor_directory(point, above, 0o755);
            }
            return self.children(point, backing, above);
        }
        self.masked.push(point.path.clone());
        self.push(point, above, Action::Tmpfs { mode: 0o755 });
        self.children(point, backing, above);
        if backing == DirectoryBacking::ReadOnlyScratch {
            self.push(point, above, Action::ReadOnly);
        }
    }

    fn ancestor_directory(&mut self, point: &Point, above: ParentMount, mode: u32) {
        if !point.path.is_root() {
            self.plan.steps.push(Step { rule: None, ..Self::step(point, above, Action::Directory { mode }) });
        }
    }

    fn hide(&mut self, point: &'a Point, above: ParentMount, kind: Option<FileKind>) {
        let denied = point.verdict.limit == Access::None;
        let (mode, backing) =
            if denied { (0o111, DirectoryBacking::Mask) } else { (0o755, DirectoryBacking::Skeleton) };
        let visible = match above.backing {
            DirectoryBacking::Skeleton | DirectoryBacking::Mask => false,
            DirectoryBacking::Shadow => kind.is_some(),
            DirectoryBacking::Scratch | DirectoryBacking::ReadOnlyScratch | DirectoryBacking::Live(_) => true,
        };
        if !visible {
            if point.must_be_reachable {
                self.ancestor_directory(point, above, mode);
            }
            return self.children(
                point,
                if above.backing == DirectoryBacking::Shadow { DirectoryBacking::Skeleton } else { backing },
                above,
            );
        }
        self.masked.push(point.path.clone());
        if kind.is_some_and(|kind| kind != FileKind::Directory) {
            self.push(point, above, Action::MaskFile);
            return self.children(point, DirectoryBacking::Mask, above);
        }
        let passable = point.must_be_reachable || point.needs.passable;
        match (above.backing == DirectoryBacking::Shadow, passable) {
            (true, _) => self.push(point, above, Action::Directory { mode: if passable { 0o111 } else { 0 } }),
            (false, false) => self.push(point, above, Action::MaskDirectory),
            (false, true) => self.push(point, above, Action::Tmpfs { mode: 0o111 }),
        }
        self.children(point, DirectoryBacking::Mask, above);
        if passable && above.backing != DirectoryBacking::Shadow {
            self.push(point, above, Action::ReadOnly);
        }
    }

    fn show(&mut self, point: &'a Point, above: ParentMount, kind: FileKind) {
        let access = point.verdict.view.on_host();
        let directory = kind == FileKind::Directory;
        let identity = point.node.filter(|node| !node.placeholder).and_then(|node| node.identity);
        let bind = |role| Action::Bind { writable: access == Access::Write, directory, role, identity };
        // Beneath a file nothing exists, and nothing can be made.
        let inside = if directory { DirectoryBacking::Live(access) } else { DirectoryBacking::Live(Access::Read) };
        if above.is_brokered {
            return self.children(point, inside, above);
        }
        if above.backing == DirectoryBacking::Live(access) {
            if access == Access::Write
                && let Some(rule) = point.pin
            {
                self.pins.push(Step { rule: Some(rule), ..Self::step(point, above, bind(Role::Pin)) });
            }
            return self.children(point, inside, above);
        }
        if directory && access == Access::Read && point.worth_shadowing && above.widest_live == Access::None {
            match self.entries(point) {
                Ok(entries) => return self.shadow(point, above, entries),
                Err(reason) => self.placement.unshadowed.push((point.path.clone(), reason)),
            }
        }
        let step = Self::step(point, above, bind(Role::Rule));
        self.plan.steps.push(step.clone());
        let (outer, start) = (std::mem::take(&mut self.pins), self.plan.steps.len());
        self.children(point, inside, above);
        let mut pins = std::mem::replace(&mut self.pins, outer);
        // A pin that a second bind covers still gives EBUSY, but no EXDEV for a rename across it.
        // A nested namespace could shed covered pins, and the root cannot be covered.
        if !pins.is_empty() && self.policy.process.nesting.is_none() && !point.path.is_root() {
            pins.push(Step { create: false, ..step });
        }
        self.plan.steps.splice(start..start, pins);
    }

    /// The entries of a directory that can be shadowed, or why it cannot.
    fn entries(&mut self, point: &Point) -> Result<Vec<DirEntry>, ShadowError> {
        let mounts = self.host.mounts().map_err(ShadowError::MountTable)?;
        let here = |at: &AbsPath| *at == point.path || at.parent().as_ref() == Some(&point.path);
        if mounts.iter().any(|mount| mount.automount && here(&mount.point)) {
            return Err(ShadowError::Automounts);
        }
        let mut entries = match self.host.list(&point.path, limits::SHADOW_ENTRIES.min(self.shadow_budget)) {
            Ok(entries) => entries,
            Err(HostError::Absent) if point.node.is_some_and(|node| node.identity.is_none()) => Vec::new(),
            Err(HostError::TooLarge(limit)) => return Err(ShadowError::TooLarge(limit)),
            Err(error) => return Err(ShadowError::Unlistable(error)),
        };
        let used = limits::SHADOW_TOTAL - self.shadow_budget + entries.len();
        if !self.abilities.mounts_cheaply && !point.must_seal && used > limits::BUBBLEWRAP_SHADOW_TOTAL {
            return Err(ShadowError::TooSlow);
        }
        self.shadow_budget -= entries.len();
        let children = point.children.iter().filter_map(|child| self.points.list.get(*child));
        letter_case::drop_respelled(&mut entries, self.policy, children.map(|child| &child.path));
        entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    /// Rebuilds a directory from its entries, so that what the host later puts there stays out.
    fn shadow(&mut self, point: &'a Point, above: ParentMount, entries: Vec<DirEntry>) {
        self.placement.shadowed.push(point.path.clone());
        let own_mount = matches!(above.backing, DirectoryBacking::Scratch);
        if own_mount {
            self.push(point, above, Action::Tmpfs { mode: 0o755 });
        } else if !point.path.is_root() {
            self.push(point, above, Action::Directory { mode: 0o755 });
        }
        for entry in entries {
            let path = point.path.join(&*entry.name);
            if self.points.position(&path).is_some() {
                continue;
            }
            match entry.kind {
                FileKind::Directory | FileKind::File => {
                    let directory = entry.kind == FileKind::Directory;
                    let action = Action::Bind { writable: false, directory, role: Role::Sibling, identity: None };
                    self.plan.facts.push((path.clone(), Fact::NoLink));
                    self.plan.steps.push(Step { action, path, create: true, rule: point.verdict.rule() });
                }
                FileKind::Symlink => {
                    self.plan.steps.extend(self.host.read_link(&path).ok().map(|to| symlink(&path, to)))
                }
                FileKind::Device | FileKind::Socket | FileKind::Fifo => {}
            }
        }
        self.children(point, DirectoryBacking::Shadow, above);
        if own_mount {
            self.push(point, above, Action::ReadOnly);
        }
    }
}

fn symlink(path: &AbsPath, target: Bytes) -> Step {
    Step { action: Action::Symlink { target }, path: path.clone(), create: false, rule: None }
}
