//! The paths at which the sandbox's view can change, as a tree.

use super::Abilities;
use crate::diagnostic::{Code, Diagnostic};
use crate::eval::{Evaluator, Reading, Verdict, View};
use crate::host::{FileKind, Host};
use crate::ir::{Absence, Access, CapKind, CapOrigin, GrantKind, Node, Policy, Route, Rule, is_always_present};
use crate::path::{AbsPath, PathMap};
use crate::text::Bytes;

pub(super) struct Point {
    pub path: AbsPath,
    pub children: Vec<usize>,
    /// What the host has there.
    pub node: Option<Node>,
    pub verdict: Verdict,
    pub wants: Wants,
    /// Whether the command must be able to get to it, or to something beneath it.
    pub on_the_way: bool,
    /// Whether shadowing it would seal a cap.
    pub worth_shadowing: bool,
    /// The rule for which it must not be renamed.
    pub pin: Option<Rule>,
    /// Whether it, or something beneath it, must not be writable.
    pub restricted: bool,
    /// Whether a cap takes part of a scratch directory away at or beneath it.
    pub capped_scratch: bool,
}

/// What the rules ask of a path itself.
#[derive(Default)]
pub(super) struct Wants {
    pub link: Option<Bytes>,
    /// A grant leads through it.
    pub way: bool,
    /// It must stay hidden when the host replaces it.
    pub seal: bool,
    /// It must stay where it is.
    pub stay: Option<Rule>,
    /// A cap or hole that is absent, and so gets no mount.
    pub vacant: Option<Rule>,
    pub placeholder_file: bool,
    /// A mask over it must let the command through.
    pub passable: bool,
    /// A socket of the host's, which nothing else keeps the command from.
    pub socket: bool,
    /// An ancestor of such a socket, and so known to be a directory.
    holds_socket: bool,
}

pub(super) struct Points {
    /// Each directly before all that lies beneath it; the root first.
    pub list: Vec<Point>,
    index: PathMap<usize>,
}

impl Points {
    pub fn position(&self, path: &AbsPath) -> Option<usize> {
        self.index.get(path).copied()
    }
}

impl Point {
    pub fn kind(&self) -> Option<FileKind> {
        self.node.map(|node| node.kind)
    }
}

struct Collector<'a> {
    policy: &'a Policy,
    effective: Evaluator<'a>,
    wants: PathMap<Wants>,
}

impl Collector<'_> {
    fn at(&mut self, path: &AbsPath) -> &mut Wants {
        for prefix in path.prefixes().rev().skip(1) {
            if self.wants.contains_key(prefix) {
                break;
            }
            self.wants.insert(AbsPath::new(prefix), Wants::default());
        }
        self.wants.entry(path.clone()).or_default()
    }

    fn grants(&mut self) {
        for (id, grant) in self.policy.grants.iter().enumerate().filter(|(_, grant)| grant.present) {
            let (route, verdict) = (&grant.route, self.effective.verdict(&grant.route.path));
            let shown = verdict.view != View::Hidden || verdict.socket.is_some();
            self.at(&route.path);
            for link in &route.links {
                let wants = self.at(&link.at);
                wants.link = Some(link.target.clone());
                wants.way |= shown;
            }
            route.detours.iter().for_each(|detour| self.at(detour).way |= shown);
            if matches!(grant.kind, GrantKind::Scratch) {
                let absent = !self.policy.exists(&route.path);
                let wants = self.at(&route.path);
                // Only a shadow gives a read-only directory a new mount point.
                wants.seal |= absent;
                wants.stay.get_or_insert(Rule::Grant(id));
            }
            for hole in &grant.holes {
                let left = self.effective.view(&hole.path).on_host();
                self.at(&hole.path);
                if left < grant.kind.access() {
                    self.hold(Rule::Grant(id), hole, std::slice::from_ref(&hole.path), left == Access::None, true);
                }
            }
        }
    }

    fn caps(&mut self) {
        for (id, cap) in self.policy.caps.iter().enumerate() {
            let fixed =
                cap.search.is_none() && matches!(cap.origin, CapOrigin::Written | CapOrigin::SecondMount { .. });
            let verdict = self.effective.verdict(&cap.route.path);
            if cap.search.is_none() {
                let is_directory = self.policy.kind(&cap.route.path) == Some(FileKind::Directory);
                let wants = self.at(&cap.route.path);
                wants.placeholder_file |= cap.absence == Absence::PlaceholderFile;
                wants.passable |= !cap.carve_outs.is_empty();
                // A root with carve-outs always has its mask, even where no grant shows it.
                wants.way |= wants.passable && is_directory && verdict.cap == Some(id);
                if verdict.limit == Access::Write {
                    continue;
                }
            }
            let seal = fixed && cap.kind == CapKind::Deny && verdict.limit == Access::None;
            let may_be_vacant = cap.search.is_none() && cap.absence == Absence::Existing;
            self.hold(Rule::Cap(id), &cap.route, cap.roots(), seal, may_be_vacant);
        }
    }

    /// Keeps `roots`, and the way to them, in place.
    fn hold(&mut self, rule: Rule, route: &Route, roots: &[AbsPath], seal: bool, may_be_vacant: bool) {
        for link in &route.links {
            self.at(&link.at).link = Some(link.target.clone());
        }
        for path in route.links.iter().map(|link| &link.at).chain(&route.detours).chain(roots) {
            let vacant = may_be_vacant && !self.policy.exists(path);
            let wants = self.at(path);
            wants.stay.get_or_insert(rule);
            wants.seal |= seal;
            wants.vacant = wants.vacant.or(vacant.then_some(rule));
        }
    }

    /// A read-only mount does not stop `connect`.
    fn sockets(&mut self, host: &dyn Host) -> Result<(), Diagnostic> {
        let sockets = host.sockets().map_err(|error| {
            let message = format!("cannot list the host's sockets, which must be masked: {error}");
            Diagnostic::new(Code::BadHost, message).help("mount `/proc`")
        })?;
        for socket in sockets {
            let verdict = self.effective.verdict(&socket);
            if matches!(verdict.view, View::Read | View::Write) && verdict.socket.is_none() {
                let wants = self.at(&socket);
                wants.socket = true;
                // The kernel would go on listing the old path, so the next run would miss it.
                wants.stay = wants.stay.or(verdict.grant.map(Rule::Grant));
                socket.ancestors().for_each(|above| self.at(&above).holds_socket = true);
            }
        }
        Ok(())
    }
}

pub(super) fn collect(policy: &Policy, host: &dyn Host, abilities: Abilities) -> Result<Points, Diagnostic> {
    let effective = Evaluator::new(policy, Reading::Effective);
    let mut collector = Collector { policy, effective, wants: PathMap::default() };
    for path in [&AbsPath::new("/dev"), &AbsPath::new("/proc"), &policy.workdir] {
        collector.at(path).way = true;
    }
    collector.grants();
    collector.caps();
    if abilities.must_mask_sockets(policy) {
        collector.sockets(host)?;
    }
    let mut wants = collector.wants;
    wants.retain(|path, _| path.bytes() == b"/proc" || !is_always_present(policy.os, path));
    wants.sort_unstable_keys();

    let launch = Evaluator::new(policy, Reading::Launch);
    let mut points = Points { list: Vec::with_capacity(wants.len()), index: PathMap::default() };
    let mut parents = Vec::with_capacity(wants.len());
    for (path, wants) in wants {
        let mut verdict = launch.verdict(&path);
        let implied = |kind| Node { kind, identity: None, links: 1, placeholder: false };
        let node = policy.nodes.get(&path).copied();
        let node = node.or(wants.socket.then(|| implied(FileKind::Socket)));
        let node = node.or(wants.holds_socket.then(|| implied(FileKind::Directory)));
        if wants.socket {
            verdict.view = View::Hidden;
        }
        parents.push(path.prefixes().rev().nth(1).and_then(|parent| points.index.get(parent).copied()));
        points.index.insert(path.clone(), points.list.len());
        let decider = verdict.grant.and_then(|id| policy.grants.get(id));
        let shown = match verdict.view {
            View::Hidden | View::System => false,
            View::Read | View::Write => node.is_some(),
            View::Copy | View::Device => true,
            View::Scratch | View::FrozenScratch => decider.is_some_and(|grant| grant.route.path == path),
        };
        points.list.push(Point {
            on_the_way: wants.way || shown || verdict.socket.is_some(),
            worth_shadowing: false,
            pin: None,
            restricted: verdict.view != View::Write,
            capped_scratch: matches!(verdict.view, View::Hidden | View::FrozenScratch),
            children: Vec::new(),
            path,
            node,
            verdict,
            wants,
        });
    }
    gather(&mut points.list, &parents);
    Ok(points)
}

/// Passes what each point needs up to its ancestors.
fn gather(list: &mut [Point], parents: &[Option<usize>]) {
    for (index, parent) in parents.iter().enumerate().rev() {
        let Some(point) = list.get_mut(index) else { continue };
        point.children.reverse();
        point.pin = point.wants.stay.or(point.pin);
        let (on_the_way, pin, restricted) = (point.on_the_way, point.pin, point.restricted);
        let capped_scratch = point.capped_scratch;
        // No shadow seals what lies beneath a writable directory.
        let seal = point.wants.seal || (point.worth_shadowing && point.verdict.view != View::Write);
        if let Some(parent) = parent.and_then(|parent| list.get_mut(parent)) {
            parent.children.push(index);
            parent.on_the_way |= on_the_way;
            parent.restricted |= restricted;
            parent.capped_scratch |= capped_scratch;
            parent.worth_shadowing |= seal;
            parent.pin = pin.or(parent.pin);
        }
    }
}
