//! Turns the tree of points into steps.

use super::points::{Point, Points};
use super::{Abilities, Action, Fact, Input, MountPlan, Preparation, Prepare, Role, Step, excludes};
use crate::eval::View;
use crate::host::{Entry, FileKind, Host, HostError};
use crate::ir::{Access, Rule};
use crate::limits;
use crate::path::AbsPath;
use crate::text::Bytes;
use crate::verify::Verified;

/// What backs a directory of the sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ground {
    /// Made up and read-only: it holds only the way to grants.
    Void,
    /// The same, and it cannot be listed.
    Mask,
    /// Made up and read-only, with the host's entries bound back one by one.
    Shadow,
    Scratch,
    FrozenScratch,
    /// The host's own directory.
    Live(Access),
}

impl Ground {
    fn is_live(self) -> bool {
        matches!(self, Self::Live(_))
    }
}

/// Where a point stands.
#[derive(Clone, Copy, Debug)]
pub(super) struct Footing {
    pub parent: Ground,
    /// The widest live directory above it. The host can swap out what lies in one.
    pub exposure: Access,
}

/// What grading needs to know of the walk.
#[derive(Default)]
pub(super) struct Outcome {
    /// By point. `None` for one that nothing leads to.
    pub footings: Vec<Option<Footing>>,
    pub unshadowed: Vec<(AbsPath, String)>,
    /// Scratch directories that have nowhere to be mounted.
    pub unplaced: Vec<Rule>,
}

struct Planner<'a> {
    policy: &'a Verified,
    host: &'a dyn Host,
    points: &'a Points,
    abilities: Abilities,
    plan: MountPlan,
    outcome: Outcome,
    /// The pins of the writable bind that is being planned.
    pins: Vec<Step>,
    shadow_budget: usize,
    /// What git would trip over.
    obstacles: Vec<AbsPath>,
}

pub(super) fn plan(policy: &Verified, host: &dyn Host, points: &Points, abilities: Abilities) -> (MountPlan, Outcome) {
    let mut planner = Planner {
        policy,
        host,
        points,
        abilities,
        plan: MountPlan { preparation: super::materialised(policy), ..MountPlan::default() },
        outcome: Outcome { footings: vec![None; points.list.len()], ..Outcome::default() },
        pins: Vec::new(),
        shadow_budget: limits::SHADOW_TOTAL,
        obstacles: Vec::new(),
    };
    planner.visit(0, Footing { parent: Ground::Void, exposure: Access::None });
    if let Some(input) = excludes::input(policy, &planner.obstacles) {
        planner.plan.git_excludes = Some(input.path.clone());
        let copy = planner.copy(input, true, None);
        planner.plan.add_to_dev(copy);
    }
    // Unless the host's own root covers it.
    if !planner.plan.steps.first().is_some_and(|first| first.path.is_root()) {
        planner.plan.steps.push(Step { action: Action::ReadOnly, path: AbsPath::root(), create: false, rule: None });
    }
    (planner.plan, planner.outcome)
}

impl<'a> Planner<'a> {
    fn step(point: &Point, footing: Footing, action: Action) -> Step {
        let create = !footing.parent.is_live() && !point.path.is_root() && action != Action::ReadOnly;
        Step { action, path: point.path.clone(), create, rule: point.verdict.rule() }
    }

    fn push(&mut self, point: &Point, footing: Footing, action: Action) {
        self.plan.steps.push(Self::step(point, footing, action));
    }

    fn children(&mut self, point: &'a Point, ground: Ground, above: Footing) {
        let live = if let Ground::Live(access) = ground { access } else { Access::None };
        let footing = Footing { parent: ground, exposure: above.exposure.max(live) };
        point.children.iter().for_each(|child| self.visit(*child, footing));
    }

    fn visit(&mut self, index: usize, footing: Footing) {
        let Some(point) = self.points.list.get(index) else { return };
        if let Some(slot) = self.outcome.footings.get_mut(index) {
            *slot = Some(footing);
        }
        match point.path.bytes() {
            b"/proc" => return self.proc(point, footing),
            b"/dev" => {
                self.plan.steps.push(Step { rule: None, ..Self::step(point, footing, Action::Dev) });
                self.children(point, Ground::Void, footing);
                return self.plan.steps.push(Step { rule: None, ..Self::step(point, footing, Action::ReadOnly) });
            }
            _ => {}
        }
        let Some(kind) = self.settle_on_host(point, footing) else { return };
        if let Some(grant) = point.verdict.socket {
            let identity = point.node.and_then(|node| node.identity);
            let bind = Action::Bind { writable: false, directory: false, role: Role::Socket, identity };
            self.plan.steps.push(Step { rule: Some(Rule::Grant(grant)), ..Self::step(point, footing, bind) });
            return;
        }
        match (point.verdict.view, kind) {
            (View::Copy, _) => self.expose(point, footing),
            // A copy goes where it was named, so a hidden link on the way to it becomes a directory.
            (View::Hidden, Some(FileKind::Symlink))
                if point.on_the_way && !point.wants.way && !footing.parent.is_live() =>
            {
                self.hide(point, footing, None)
            }
            (_, Some(FileKind::Symlink)) => self.link(point, footing),
            (View::Device, _) => self.push(point, footing, Action::Device),
            (View::Scratch | View::FrozenScratch, _) => self.scratch(point, footing),
            (View::Hidden | View::System, _) => self.hide(point, footing, kind),
            (View::Read | View::Write, Some(kind)) => self.show(point, footing, kind),
            (View::Read | View::Write, None) => {
                // In a shadow, the way to a scratch directory that the host lacks is made up too.
                if point.on_the_way {
                    self.way(point, footing, 0o755);
                }
                self.children(point, footing.parent, footing);
            }
        }
    }

    fn proc(&mut self, point: &Point, footing: Footing) {
        self.push(point, footing, Action::Proc);
        // Root owns `/proc/sys` and its kin, and needs no capability to write there.
        if self.host.facts().is_root {
            self.push(point, footing, Action::ReadOnly);
        }
    }

    fn is_scratch_root(&self, point: &Point) -> bool {
        let grant = point.verdict.grant.and_then(|id| self.policy.grants.get(id));
        matches!(point.verdict.view, View::Scratch | View::FrozenScratch)
            && grant.is_some_and(|grant| grant.route.path == point.path)
    }

    /// What will be at the point on the host once placeholders are made. `None` if there is
    /// nothing more to do at or beneath it.
    fn settle_on_host(&mut self, point: &'a Point, footing: Footing) -> Option<Option<FileKind>> {
        let writable = footing.parent == Ground::Live(Access::Write);
        let shows_host = footing.parent.is_live() || footing.parent == Ground::Shadow;
        let used = shows_host || point.on_the_way;
        let placeholder = match point.node {
            Some(node) if node.placeholder && used => Some(node.kind),
            None if writable && point.restricted => {
                let file = point.wants.placeholder_file && point.children.is_empty();
                Some(if file { FileKind::File } else { FileKind::Directory })
            }
            _ => None,
        };
        if let Some(kind) = placeholder {
            let action = if kind == FileKind::File { Prepare::PlaceholderFile } else { Prepare::PlaceholderDirectory };
            self.plan.preparation.push(Preparation { action, path: point.path.clone() });
            self.obstacles.extend((kind == FileKind::File).then(|| point.path.clone()));
            return Some(placeholder);
        }
        let fact = match (point.kind(), &point.wants.link) {
            (Some(FileKind::Symlink), Some(target)) => Fact::Link(target.clone()),
            (Some(FileKind::Symlink), None) => return Some(point.kind()),
            (Some(FileKind::Directory), _) if used => Fact::Directory,
            (Some(_), _) if used => Fact::File,
            (None, _) if footing.parent.is_live() && point.wants.stay.is_some() => Fact::Absent,
            _ => Fact::NoLink,
        };
        self.plan.facts.push((point.path.clone(), fact));
        if point.node.is_some() || !footing.parent.is_live() {
            return Some(point.kind());
        }
        // Nothing is there, and nothing can be mounted there.
        self.plan.vacant.extend(point.wants.vacant.filter(|_| writable).map(|rule| (point.path.clone(), rule)));
        if self.is_scratch_root(point) {
            self.outcome.unplaced.extend(point.verdict.grant.map(Rule::Grant));
        }
        self.children(point, footing.parent, footing);
        None
    }

    fn link(&mut self, point: &Point, footing: Footing) {
        let target = || point.wants.link.clone().or_else(|| self.host.read_link(&point.path).ok());
        match footing.parent {
            Ground::Live(Access::Write) if point.pin.is_some() && self.abilities.pins_symlinks => {
                self.pins.push(Step { rule: point.pin, ..Self::step(point, footing, Action::PinLink) });
            }
            Ground::Live(_) => {}
            ground if ground == Ground::Shadow || point.wants.way => {
                self.plan.steps.extend(target().map(|target| symlink(&point.path, target)));
            }
            _ => {}
        }
    }

    fn copy(&mut self, input: Input, create: bool, rule: Option<Rule>) -> Step {
        let step =
            Step { action: Action::Copy { input: self.plan.inputs.len() }, path: input.path.clone(), create, rule };
        self.plan.inputs.push(input);
        step
    }

    fn expose(&mut self, point: &Point, footing: Footing) {
        let grant = point.verdict.grant;
        let Some(exposure) = grant.and_then(|id| self.policy.grants.get(id)?.exposure()) else {
            return;
        };
        // The copy may fail with only a warning, and the host's file must stay hidden then.
        if footing.parent.is_live() {
            let directory = point.kind() == Some(FileKind::Directory);
            self.push(point, footing, if directory { Action::MaskDirectory } else { Action::MaskFile });
        }
        let (from, on_failure) = (Some(exposure.from.path.clone()), exposure.on_failure);
        let input = Input { path: point.path.clone(), from, appended: Bytes::default(), on_failure, grant };
        let step = self.copy(input, !footing.parent.is_live(), grant.map(Rule::Grant));
        self.plan.steps.push(step);
    }

    fn scratch(&mut self, point: &'a Point, footing: Footing) {
        let ground = if point.verdict.view == View::Scratch { Ground::Scratch } else { Ground::FrozenScratch };
        if ground == footing.parent && !self.is_scratch_root(point) {
            if point.on_the_way || point.capped_scratch {
                self.way(point, footing, 0o755);
            }
            return self.children(point, ground, footing);
        }
        self.obstacles.push(point.path.clone());
        self.push(point, footing, Action::Tmpfs { mode: 0o755 });
        self.children(point, ground, footing);
        if ground == Ground::FrozenScratch {
            self.push(point, footing, Action::ReadOnly);
        }
    }

    fn way(&mut self, point: &Point, footing: Footing, mode: u32) {
        if !point.path.is_root() {
            self.plan.steps.push(Step { rule: None, ..Self::step(point, footing, Action::Directory { mode }) });
        }
    }

    fn hide(&mut self, point: &'a Point, footing: Footing, kind: Option<FileKind>) {
        let denied = point.verdict.limit == Access::None;
        let (mode, ground) = if denied { (0o111, Ground::Mask) } else { (0o755, Ground::Void) };
        let visible = match footing.parent {
            Ground::Void | Ground::Mask => false,
            Ground::Shadow => kind.is_some(),
            Ground::Scratch | Ground::FrozenScratch | Ground::Live(_) => true,
        };
        if !visible {
            if point.on_the_way {
                self.way(point, footing, mode);
            }
            return self.children(point, if footing.parent == Ground::Shadow { Ground::Void } else { ground }, footing);
        }
        self.obstacles.push(point.path.clone());
        if kind.is_some_and(|kind| kind != FileKind::Directory) {
            self.push(point, footing, Action::MaskFile);
            return self.children(point, Ground::Mask, footing);
        }
        let passable = point.on_the_way || point.wants.passable;
        match (footing.parent == Ground::Shadow, passable) {
            (true, _) => self.push(point, footing, Action::Directory { mode: if passable { 0o111 } else { 0 } }),
            (false, false) => self.push(point, footing, Action::MaskDirectory),
            (false, true) => self.push(point, footing, Action::Tmpfs { mode: 0o111 }),
        }
        self.children(point, Ground::Mask, footing);
        if passable && footing.parent != Ground::Shadow {
            self.push(point, footing, Action::ReadOnly);
        }
    }

    fn show(&mut self, point: &'a Point, footing: Footing, kind: FileKind) {
        let access = point.verdict.view.on_host();
        let directory = kind == FileKind::Directory;
        let identity = point.node.filter(|node| !node.placeholder).and_then(|node| node.identity);
        let bind = |role| Action::Bind { writable: access == Access::Write, directory, role, identity };
        // Beneath a file nothing exists, and nothing can be made.
        let inside = if directory { Ground::Live(access) } else { Ground::Live(Access::Read) };
        if footing.parent == Ground::Live(access) {
            if let Some(rule) = point.pin.filter(|_| access == Access::Write) {
                self.pins.push(Step { rule: Some(rule), ..Self::step(point, footing, bind(Role::Pin)) });
            }
            return self.children(point, inside, footing);
        }
        if directory && access == Access::Read && point.worth_shadowing && footing.exposure == Access::None {
            match self.entries(point) {
                Ok(entries) => return self.shadow(point, footing, entries),
                Err(reason) => self.outcome.unshadowed.push((point.path.clone(), reason)),
            }
        }
        let step = Self::step(point, footing, bind(Role::Rule));
        self.plan.steps.push(step.clone());
        let (outer, start) = (std::mem::take(&mut self.pins), self.plan.steps.len());
        self.children(point, inside, footing);
        let mut pins = std::mem::replace(&mut self.pins, outer);
        // A pin that a second bind covers still gives EBUSY, but no EXDEV for a rename across it.
        // A nested namespace could shed covered pins, and the root cannot be covered.
        if !pins.is_empty() && self.policy.process.nesting.is_none() && !point.path.is_root() {
            pins.push(Step { create: false, ..step });
        }
        self.plan.steps.splice(start..start, pins);
    }

    /// The entries of a directory that can be shadowed, or why it cannot.
    fn entries(&mut self, point: &Point) -> Result<Vec<Entry>, String> {
        let mounts = self.host.mounts().map_err(|error| error.to_string())?;
        let here = |at: &AbsPath| *at == point.path || at.parent().as_ref() == Some(&point.path);
        if mounts.iter().any(|mount| mount.automount && here(&mount.point)) {
            return Err("it holds automounts".into());
        }
        let mut entries = match self.host.list(&point.path, limits::SHADOW_ENTRIES.min(self.shadow_budget)) {
            Ok(entries) => entries,
            Err(HostError::Absent) if point.node.is_some_and(|node| node.identity.is_none()) => Vec::new(),
            Err(HostError::TooLarge(limit)) => {
                return Err(format!("it has more than {limit} entries"));
            }
            Err(error) => return Err(format!("it cannot be listed: {error}")),
        };
        self.shadow_budget -= entries.len();
        entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    /// Rebuilds a directory from its entries, so that what the host later puts there stays out.
    fn shadow(&mut self, point: &'a Point, footing: Footing, entries: Vec<Entry>) {
        let own_mount = matches!(footing.parent, Ground::Scratch);
        if own_mount {
            self.push(point, footing, Action::Tmpfs { mode: 0o755 });
        } else if !point.path.is_root() {
            self.push(point, footing, Action::Directory { mode: 0o755 });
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
        self.children(point, Ground::Shadow, footing);
        if own_mount {
            self.push(point, footing, Action::ReadOnly);
        }
    }
}

fn symlink(path: &AbsPath, target: Bytes) -> Step {
    Step { action: Action::Symlink { target }, path: path.clone(), create: false, rule: None }
}
