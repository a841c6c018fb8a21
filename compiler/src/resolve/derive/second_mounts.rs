//! A second mount of a directory shows its capped files under other names.

use std::collections::{BTreeSet, HashMap};

use crate::diagnostic::{Code, Diagnostic};
use crate::eval::{Evaluator, Reading};
use crate::glob::Glob;
use crate::host::{Mount, Os};
use crate::ir::{Absence, Access, Cap, CapId, CapOrigin, PathRule, Policy, Search, Trust};
use crate::locate::End;
use crate::path::{AbsPath, PathMap};
use crate::resolve::Resolver;
use crate::resolve::statements::caps::cover;

/// The mounts that can be seen, by mount point.
struct HostMounts<'a> {
    points: PathMap<&'a Mount>,
    /// Only file systems that are mounted more than once.
    shared: HashMap<&'a str, Vec<&'a Mount>>,
}

impl<'a> HostMounts<'a> {
    fn new(mounts: &'a [Mount]) -> Self {
        let points: PathMap<_> = mounts.iter().map(|mount| (mount.point.clone(), mount)).collect();
        let mut shared = HashMap::<_, Vec<_>>::new();
        points.values().for_each(|mount| shared.entry(mount.device.as_str()).or_default().push(*mount));
        shared.retain(|_, mounts| mounts.len() > 1);
        Self { points, shared }
    }

    fn holding(&self, path: &AbsPath) -> Option<&'a Mount> {
        path.prefixes().rev().find_map(|prefix| self.points.get(prefix).copied())
    }

    /// Pairs of a path at or beneath `root`, and another path that shows the same files.
    fn aliases(&self, root: &AbsPath) -> Vec<(AbsPath, AbsPath)> {
        let beneath = self.points.values().filter(|mount| mount.point.is_beneath(root));
        let parts = self.holding(root).map(|mount| (mount, root)).into_iter();
        let mut pairs = Vec::new();
        for (mount, start) in parts.chain(beneath.map(|mount| (*mount, &mount.point))) {
            let Some(others) = self.shared.get(mount.device.as_str()) else { continue };
            let inner = mount.root.join(start.strip(&mount.point).unwrap_or_default());
            for other in others.iter().filter(|other| other.point != mount.point) {
                let pair = match (inner.strip(&other.root), other.root.strip(&inner)) {
                    (Some(rest), _) => (start.clone(), other.point.join(rest)),
                    (None, Some(rest)) => (start.join(rest), other.point.clone()),
                    (None, None) => continue,
                };
                let uncovered = self.holding(&pair.1).is_some_and(|top| top.point == other.point);
                if uncovered && !pair.1.is_within(root) {
                    pairs.push(pair);
                }
            }
        }
        pairs
    }
}

/// Tells whether a grant gives more than `limit` at or beneath a path.
fn shows(policy: &Policy) -> impl Fn(&AbsPath, Access) -> bool {
    let evaluator = Evaluator::new(policy, Reading::Effective);
    let roots: BTreeSet<_> =
        policy.grants.iter().filter(|grant| grant.present).map(|grant| &grant.route.path).collect();
    move |path, limit| {
        let mut beneath = roots.range::<&AbsPath, _>(path..).take_while(|root| root.is_within(path));
        evaluator.view(path).on_host() > limit || beneath.any(|root| evaluator.view(root).on_host() > limit)
    }
}

impl<'a> Resolver<'a> {
    /// `None` where no file system is mounted twice.
    fn mount_table(&mut self) -> Option<HostMounts<'a>> {
        let mounts = (self.policy.os == Os::Linux).then(|| self.host.mounts())?.map_err(|error| {
            let message = format!("cannot read the mount table, so a cap could miss a second mount: {error}");
            self.report.push(Diagnostic::new(Code::BadHost, message).help("see that sbxc can open files in `/proc`"));
        });
        Some(HostMounts::new(mounts.ok()?)).filter(|table| !table.shared.is_empty())
    }

    /// The other paths that show `root`, or a part of it.
    pub(super) fn second_mounts_of(&mut self, root: &AbsPath) -> Vec<AbsPath> {
        self.mount_table().iter().flat_map(|table| table.aliases(root)).map(|(_, alias)| alias).collect()
    }

    /// Repeats each glob where a second mount shows its base, since the walk enters only what is shown.
    pub(in crate::resolve) fn mirror_globs(&mut self) {
        let Some(table) = (self.globs > 0).then(|| self.mount_table()).flatten() else { return };
        let mut mirrors = Vec::new();
        let shown = shows(&self.policy);
        for (of, cap, search) in
            self.policy.caps.iter().enumerate().filter_map(|(id, cap)| Some((id, cap, cap.search.as_ref()?)))
        {
            for (original, alias) in table.aliases(&cap.route.path) {
                if !shown(&alias, cap.kind.limit()) || search.excepted_from(&original).is_some() {
                    continue;
                }
                let moved = |glob: &Glob| {
                    let rebase =
                        |glob: Glob| Glob { base: alias.join(glob.base.strip(&original).unwrap_or_default()), ..glob };
                    glob.beneath(&original).into_iter().map(rebase).collect::<Vec<_>>()
                };
                mirrors.extend(moved(&search.pattern).into_iter().map(|pattern| {
                    let except = search.except.iter().flat_map(moved).collect();
                    (
                        of,
                        Search {
                            pattern,
                            except,
                            except_trust: search.except_trust,
                            matches: Vec::new(),
                            complete: true,
                        },
                    )
                }));
            }
        }
        drop(shown);
        for (of, search) in mirrors {
            let Some(cap) = self.policy.caps.get(of).cloned() else { continue };
            let Some(found) = self.locate(search.pattern.base.bytes(), cap.trust, &cap.place) else { continue };
            let origin = CapOrigin::SecondMount { of };
            self.policy.caps.push(Cap { route: cover(found), search: Some(Box::new(search)), origin, ..cap });
        }
    }

    pub(in crate::resolve) fn cap_second_mounts(&mut self) {
        let Some(table) = self.mount_table() else { return };
        let (evaluator, shown) = (Evaluator::new(&self.policy, Reading::Effective), shows(&self.policy));
        let mut found = Vec::new();
        for (id, cap) in self.policy.caps.iter().enumerate() {
            for (original, alias) in cap.roots().iter().flat_map(|root| table.aliases(root)) {
                if shown(&alias, cap.kind.limit()) && evaluator.verdict(&original).limit <= cap.kind.limit() {
                    found.push((PathRule::Cap(id), alias));
                }
            }
        }
        for (id, grant) in self.policy.grants.iter().enumerate() {
            let aliases = grant.holes.iter().flat_map(|hole| table.aliases(&hole.path));
            found.extend(aliases.map(|(_, alias)| (PathRule::Grant(id), alias)));
        }
        drop(shown);
        for (rule, alias) in found {
            self.cover_alias(rule, &alias, |of| CapOrigin::SecondMount { of });
        }
    }

    /// Extends a cap, or a grant's exceptions, to another name for what they cover.
    pub(in crate::resolve) fn cover_alias(&mut self, rule: PathRule, alias: &AbsPath, origin: fn(CapId) -> CapOrigin) {
        let Some(place) = self.policy.place(rule).cloned() else { return };
        let Some(found) = self.locate(alias.bytes(), Trust::Trusted, &place).filter(|found| found.end != End::System)
        else {
            return;
        };
        let of = match rule {
            PathRule::Cap(of) => of,
            PathRule::Grant(id) => {
                if let Some(grant) = self.policy.grants.get_mut(id).filter(|grant| alias.is_beneath(&grant.route.path))
                {
                    grant.holes.push(cover(found));
                }
                return;
            }
        };
        let Some(cap) = self.policy.caps.get(of) else { return };
        let absence = match (&found.end, cap.absence) {
            (End::Absent, Absence::Materialise) => Absence::Placeholder,
            (End::Absent, absence) => absence,
            _ => Absence::Existing,
        };
        let derived = Cap::new(cap.kind, cover(found), origin(of), place);
        let derived = Cap { trust: cap.trust, sealed: cap.sealed, absence, ..derived };
        if derived.covers(&self.policy.project) {
            self.drop_alias(&derived);
        } else {
            self.policy.caps.push(derived);
        }
    }
}
