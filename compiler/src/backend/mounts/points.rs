//! The paths at which the sandbox's view can change, as a tree.

use super::Abilities;
use crate::diagnostic::{Code, Diagnostic};
use crate::eval::{Backing, Evaluator, Reading, Verdict, View};
use crate::host::{FileKind, Host};
use crate::ir::{Absence, Access, CapOrigin, GrantKind, Node, PathRule, Policy, Route, is_always_present};
use crate::path::{AbsPath, PathMap};
use crate::text::Bytes;

pub(super) struct Point {
    pub path: AbsPath,
    pub children: Vec<usize>,
    /// What the host has there.
    pub node: Option<Node>,
    pub verdict: Verdict,
    pub needs: Needs,
    /// Whether the command must be able to get to it, or to something beneath it.
    pub must_be_reachable: bool,
    /// Whether shadowing it would seal a cap.
    pub worth_shadowing: bool,
    /// Whether such a cap is written `sealed`.
    pub must_seal: bool,
    /// The rule for which it must not be renamed.
    pub pin: Option<PathRule>,
    /// Whether it, or something beneath it, must not be writable.
    pub restricted: bool,
    /// Whether a cap takes part of a scratch directory away at or beneath it.
    pub capped_scratch: bool,
}

/// What the rules ask of a path itself.
#[derive(Default)]
pub(super) struct Needs {
    pub link: Option<Bytes>,
    /// A grant leads through it.
    pub leads_to_grant: bool,
    /// What is to happen when the host replaces it.
    seal: Seal,
    /// It must stay where it is.
    pub pinned_by: Option<PathRule>,
    /// The tightest cap or hole that is absent here, with the access that it leaves.
    pub vacant: Option<(Access, PathRule)>,
    pub placeholder_file: bool,
    /// A mask over it must let the command through.
    pub passable: bool,
    /// A socket of the host's, which nothing else keeps the command from.
    pub socket: bool,
    /// An ancestor of such a socket, and so known to be a directory.
    holds_socket: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Seal {
    #[default]
    Unneeded,
    /// The rule should go on holding, if that costs little.
    Wanted,
    /// The rule is written `sealed`.
    Required,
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
    needs: PathMap<Needs>,
}

impl Collector<'_> {
    fn at(&mut self, path: &AbsPath) -> &mut Needs {
        for prefix in path.prefixes().rev().skip(1) {
            if self.needs.contains_key(prefix) {
                break;
            }
            self.needs.insert(AbsPath::new(prefix), Needs::default());
        }
        self.needs.entry(path.clone()).or_default()
    }

    fn grants(&mut self) {
        for (id, grant) in self.policy.grants.iter().enumerate().filter(|(_, grant)| grant.present) {
            let (route, verdict) = (&grant.route, self.effective.verdict(&grant.route.path));
            let shown = verdict.view != View::HIDDEN || verdict.socket.is_some();
            self.at(&route.path);
            for link in &route.links {
                let needs = self.at(&link.at);
                needs.link = Some(link.target.clone());
                needs.leads_to_grant |= shown;
            }
            route.detours.iter().for_each(|detour| self.at(detour).leads_to_grant |= shown);
            if matches!(grant.kind, GrantKind::Scratch) {
                let absent = !self.policy.exists(&route.path);
                let needs = self.at(&route.path);
                // Only a shadow gives a read-only directory a new mount point.
                if absent {
                    needs.seal = needs.seal.max(Seal::Wanted);
                    needs.vacant = Some((Access::None, PathRule::Grant(id)));
                }
                needs.pinned_by.get_or_insert(PathRule::Grant(id));
            }
            for hole in &grant.holes {
                let left = self.effective.view(&hole.path).on_host();
                self.at(&hole.path);
                if left < grant.kind.access() {
                    let seal = if left == Access::None { Seal::Wanted } else { Seal::Unneeded };
                    self.pin_route(PathRule::Grant(id), hole, std::slice::from_ref(&hole.path), left, seal);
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
                let needs = self.at(&cap.route.path);
                needs.placeholder_file |= cap.absence == Absence::PlaceholderFile;
                needs.passable |= !cap.carve_outs.is_empty();
                // A root with carve-outs always has its mask, even where no grant shows it.
                needs.leads_to_grant |= needs.passable && is_directory && verdict.cap == Some(id);
                if verdict.limit == Access::Write {
                    continue;
                }
            }
            let left = if cap.search.is_some() { cap.kind.limit() } else { cap.kind.limit().max(verdict.limit) };
            let seal = match (fixed, cap.sealed) {
                (true, true) => Seal::Required,
                (true, false) if left == Access::None => Seal::Wanted,
                _ => Seal::Unneeded,
            };
            self.pin_route(PathRule::Cap(id), &cap.route, cap.roots(), left, seal);
        }
    }

    /// Keeps `roots`, and the way to them, in place. `left` is the access that the rule leaves.
    fn pin_route(&mut self, rule: PathRule, route: &Route, roots: &[AbsPath], left: Access, seal: Seal) {
        for link in &route.links {
            self.at(&link.at).link = Some(link.target.clone());
        }
        for path in route.stops().chain(roots) {
            let vacant = (!self.policy.exists(path)).then_some((left, rule));
            let needs = self.at(path);
            needs.pinned_by.get_or_insert(rule);
            needs.seal = needs.seal.max(seal);
            needs.vacant = needs.vacant.into_iter().chain(vacant).min();
        }
    }

    /// A read-only mount does not stop `connect`.
    fn sockets(&mut self, host: &dyn Host) -> Result<(), Diagnostic> {
        let sockets = host.sockets().map_err(|error| {
            let message = format!("cannot list the host's sockets, which must be masked: {error}");
            Diagnostic::new(Code::BadHost, message).help("see that sbxc can open files in `/proc`")
        })?;
        for socket in sockets {
            let verdict = self.effective.verdict(&socket);
            if verdict.view.backing == Backing::Host && verdict.socket.is_none() {
                let needs = self.at(&socket);
                needs.socket = true;
                // The kernel would go on listing the old path, so the next run would miss it.
                needs.pinned_by = needs.pinned_by.or(verdict.grant.map(PathRule::Grant));
                socket.ancestors().for_each(|above| self.at(&above).holds_socket = true);
            }
        }
        Ok(())
    }
}

pub(super) fn collect(policy: &Policy, host: &dyn Host, abilities: Abilities) -> Result<Points, Diagnostic> {
    let effective = Evaluator::new(policy, Reading::Effective);
    let mut collector = Collector { policy, effective, needs: PathMap::default() };
    for path in [&AbsPath::new("/dev"), &AbsPath::new("/proc"), &policy.workdir] {
        collector.at(path).leads_to_grant = true;
    }
    collector.grants();
    collector.caps();
    if abilities.must_mask_sockets(policy) {
        collector.sockets(host)?;
    }
    let mut needs = collector.needs;
    needs.retain(|path, _| path.bytes() == b"/proc" || !is_always_present(policy.os, path));
    needs.sort_unstable_keys();

    let launch = Evaluator::new(policy, Reading::Launch);
    let mut points = Points { list: Vec::with_capacity(needs.len()), index: PathMap::default() };
    let mut parents = Vec::with_capacity(needs.len());
    for (path, needs) in needs {
        let mut verdict = launch.verdict(&path);
        let implied = |kind| Node { kind, identity: None, links: 1, placeholder: false };
        let node = policy.nodes.get(&path).copied();
        let node = node.or(needs.socket.then(|| implied(FileKind::Socket)));
        let node = node.or(needs.holds_socket.then(|| implied(FileKind::Directory)));
        if needs.socket {
            verdict.view = View::HIDDEN;
        }
        parents.push(path.prefixes().rev().nth(1).and_then(|parent| points.index.get(parent).copied()));
        points.index.insert(path.clone(), points.list.len());
        let decider = verdict.grant.and_then(|id| policy.grants.get(id));
        let shown = match verdict.view.backing {
            Backing::None | Backing::System => false,
            Backing::Host => node.is_some(),
            Backing::Copy | Backing::Device => true,
            Backing::Scratch => decider.is_some_and(|grant| grant.route.path == path),
        };
        points.list.push(Point {
            must_be_reachable: needs.leads_to_grant || shown || verdict.socket.is_some(),
            worth_shadowing: false,
            must_seal: false,
            pin: None,
            restricted: verdict.view != View::WRITE,
            capped_scratch: matches!(verdict.view.backing, Backing::None | Backing::Scratch)
                && verdict.view != View::SCRATCH,
            children: Vec::new(),
            path,
            node,
            verdict,
            needs,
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
        point.pin = point.needs.pinned_by.or(point.pin);
        let (must_be_reachable, pin, restricted) = (point.must_be_reachable, point.pin, point.restricted);
        let capped_scratch = point.capped_scratch;
        // No shadow seals what lies beneath a writable directory.
        let is_read_only = point.verdict.view != View::WRITE;
        let seal = point.needs.seal > Seal::Unneeded || (point.worth_shadowing && is_read_only);
        let must_seal = point.needs.seal == Seal::Required || (point.must_seal && is_read_only);
        if let Some(parent) = parent.and_then(|parent| list.get_mut(parent)) {
            parent.children.push(index);
            parent.must_be_reachable |= must_be_reachable;
            parent.restricted |= restricted;
            parent.capped_scratch |= capped_scratch;
            parent.worth_shadowing |= seal;
            parent.must_seal |= must_seal;
            parent.pin = pin.or(parent.pin);
        }
    }
}
