//! How well the `landlock` target holds each rule.

use super::allowances::SplitTrees;
use super::{Allowed, SCOPES_ABI, SOCKETS_ABI};
use crate::backend::broker::Level;
use crate::backend::grade::{Grade, Grades, SEALED, Shortfall, no_later_paths, scratch_value, unrecorded, worst};
use crate::backend::letter_case::Spellings;
use crate::backend::{LaunchFacts, gateway, linux};
use crate::diagnostic::{Code, Diagnostic};
use crate::eval::Evaluator;
use crate::host::Host;
use crate::ir::{
    Absence, Access, Cap, CapId, Grant, GrantId, GrantKind, GrantOrigin, LimitKind, PathRule, Route, Rule, RuleId, TMP,
};
use crate::path::AbsPath;

const USE_MOUNTS: &str = "the `native` target holds it, and `sbxc doctor` says what that needs on this host";

struct Grader<'a> {
    evaluator: &'a Evaluator<'a>,
    host: &'a dyn Host,
    launch: &'a LaunchFacts,
    split: &'a SplitTrees,
    allowed: &'a Allowed,
    broker: Option<Level>,
    served: Vec<RuleId>,
    filters_ports: bool,
    vacant: Vec<(AbsPath, PathRule)>,
}

/// A cap, an `except` or a scratch directory: something that takes access away.
struct Restriction<'a> {
    rule: PathRule,
    route: &'a Route,
    roots: &'a [AbsPath],
    limit: Access,
    /// Whether it covers only what was there at launch.
    is_existing: bool,
}

/// Also gives the `existing` caps that are absent from a writable directory.
pub(super) fn grade(
    evaluator: &Evaluator<'_>,
    host: &dyn Host,
    launch: &LaunchFacts,
    allowed: &Allowed,
    split: &SplitTrees,
    broker: Option<Level>,
) -> (Grades, Vec<(AbsPath, PathRule)>) {
    let policy = evaluator.policy();
    let mut grader = Grader {
        evaluator,
        host,
        launch,
        split,
        allowed,
        broker,
        served: policy.network.served().collect(),
        filters_ports: super::filters_ports(policy, host.facts().landlock),
        vacant: Vec::new(),
    };
    let spellings = Spellings::new(evaluator, host);
    (Grades::assess(policy, |id, rule| worst([grader.rule(id, rule), spellings.grade(rule)])), grader.vacant)
}

/// What is open on this target whatever the profile says.
pub(super) fn gaps(abi: u32, is_brokered: bool) -> Diagnostic {
    if is_brokered {
        let message =
            "without namespaces the command can see which files exist, and should use `$TMPDIR` in place of `/tmp`";
        return Diagnostic::new(Code::NoNamespaces, message).help("`sbxc doctor` says how to get them");
    }
    let signals = if abi < SCOPES_ABI { ", and can signal the user's other processes" } else { "" };
    let sockets = if abi < SOCKETS_ABI { "no sockets of its own" } else { "no loopback of its own" };
    let message = format!(
        "under Landlock alone the command can see which files exist and change the modes and times of the user's files{signals}; it gets {sockets}"
    );
    Diagnostic::new(Code::TargetGap, message).help("`sbxc doctor` says what the `native` target needs on this host")
}

impl Grader<'_> {
    fn rule(&mut self, id: RuleId, rule: Rule<'_>) -> Option<Shortfall> {
        match self.broker {
            Some(level) => self.with_broker(id, rule, level),
            None => self.without_broker(id, rule),
        }
    }

    fn with_broker(&mut self, id: RuleId, rule: Rule<'_>, level: Level) -> Option<Shortfall> {
        let narrower_unwarned =
            |reason, remedy| Some(Shortfall::new(Grade::Narrower, reason, remedy).noticeable(false));
        match rule {
            Rule::Grant(_, grant) if !grant.present => SEALED,
            Rule::Grant(index, grant) => match grant.kind {
                GrantKind::Read | GrantKind::Write if self.split.contains_key(&index) => narrower_unwarned(
                    "it holds something hidden and cannot be listed, so no program in it can be executed",
                    USE_MOUNTS,
                ),
                GrantKind::Read | GrantKind::Write => follows_files(),
                GrantKind::Scratch => narrower_unwarned(
                    "its files can be opened and changed, but `stat`, `chdir` and `exec` do not find them by its path",
                    "use `$TMPDIR`, where all of that works",
                )
                .map(|shortfall| shortfall.noticeable(self.lacks_workaround(grant))),
                GrantKind::Socket | GrantKind::Device | GrantKind::Expose(_) => Some(linux::single_file()),
            },
            Rule::Cap(index, cap) => self.brokered_cap(index, cap, level),
            Rule::Request(_) | Rule::DenyRequest(_) | Rule::Secret(_) | Rule::AskConnect(_) | Rule::Journal(_) => {
                SEALED
            }
            Rule::Connect(_) | Rule::Listen(_) | Rule::DenyConnect(_) | Rule::Limit(LimitKind::Time, _) => SEALED,
            Rule::Loopback(Some(_)) if self.evaluator.policy().network.any.is_none() => {
                narrower_unwarned("its own loopback has TCP alone, and shares port numbers with the host's", USE_MOUNTS)
            }
            Rule::AskPath(_)
            | Rule::EnvKeep(_)
            | Rule::EnvDrop(_)
            | Rule::EnvSet(..)
            | Rule::EnvDefault(..)
            | Rule::ConnectAny(_)
            | Rule::OtherSockets
            | Rule::Loopback(_)
            | Rule::Service(_)
            | Rule::Keychain(_)
            | Rule::Nesting(_)
            | Rule::Debugging(_)
            | Rule::Limit(
                LimitKind::Files | LimitKind::Processes | LimitKind::Memory | LimitKind::Cpu | LimitKind::Scratch,
                _,
            ) => self.without_broker(id, rule),
        }
    }

    /// Whether the user is likely to notice the limits of this scratch directory. For `/tmp` and the usual caches a
    /// variable points programs at the stand-in, and the built-in profiles are written with these limits in mind.
    fn lacks_workaround(&self, scratch: &Grant) -> bool {
        let file = self.evaluator.policy().files.get(scratch.place.file());
        matches!(scratch.origin, GrantOrigin::Written)
            && scratch.route.path != AbsPath::new(TMP)
            && !matches!(scratch.route.path.name(), b".cache" | b"_npx")
            && file.is_some_and(|file| !file.is_built_in)
    }

    fn brokered_cap(&mut self, index: CapId, cap: &Cap, level: Level) -> Option<Shortfall> {
        let (policy, left) = (self.evaluator.policy(), cap.kind.limit());
        let link = (!cap.route.links.is_empty()).then(|| {
            let reason = "it leads through a symlink, which a program outside can replace";
            Shortfall::new(Grade::Launch, reason, "name the path that the link leads to")
        });
        if level.holds(left) {
            return worst([link, (left == Access::None).then(linux::without_mask)]);
        }
        let is_vacant = |root: &&AbsPath| !policy.exists(root) && self.allowed.at(root) > Access::None;
        self.vacant.extend(cap.roots().iter().filter(is_vacant).map(|root| (root.clone(), PathRule::Cap(index))));
        let reason = "the command cannot create or change it, but can read what a program outside puts or moves there";
        worst([link, Some(Shortfall::new(Grade::Launch, reason, "add `sealed`"))])
    }

    fn without_broker(&mut self, id: RuleId, rule: Rule<'_>) -> Option<Shortfall> {
        let narrower = |reason| Some(Shortfall::new(Grade::Narrower, reason, USE_MOUNTS));
        match rule {
            // Nothing is allowed for it.
            Rule::Grant(_, grant) if !grant.present => SEALED,
            Rule::Grant(index, grant) => match grant.kind {
                GrantKind::Read | GrantKind::Write => self.tree(index, grant).or_else(follows_files),
                GrantKind::Scratch => self.scratch(index, grant),
                GrantKind::Socket
                    if self.host.facts().landlock < SOCKETS_ABI
                        && self.evaluator.verdict(&grant.route.path).socket == Some(index) =>
                {
                    narrower("this kernel's Landlock cannot tell one Unix socket from another, so all are closed")
                }
                GrantKind::Socket | GrantKind::Device | GrantKind::Expose(_) => Some(linux::single_file()),
            },
            Rule::Cap(index, cap) => {
                let (rule, is_existing) = (PathRule::Cap(index), cap.absence == Absence::Existing);
                let restriction =
                    Restriction { rule, route: &cap.route, roots: cap.roots(), limit: cap.kind.limit(), is_existing };
                worst([
                    cap.search.is_some().then(linux::glob_at_launch),
                    self.restriction(&restriction),
                    follows_files(),
                ])
            }
            Rule::AskPath(_) => Some(no_later_paths()),
            Rule::Journal(_) => Some(unrecorded()),
            Rule::EnvKeep(_) | Rule::EnvDrop(_) => SEALED,
            Rule::EnvSet(_, value) | Rule::EnvDefault(_, value) => {
                scratch_value(value, || self.evaluator.policy().has_scratch())
            }
            Rule::Connect(_) | Rule::AskConnect(_) | Rule::Request(_) | Rule::Listen(_) if self.filters_ports => {
                self.served.binary_search(&id).is_ok().then(by_port_only)
            }
            Rule::Connect(_) | Rule::AskConnect(_) | Rule::Request(_) | Rule::Listen(_) => gateway::grade_if_closed(
                id,
                &self.served,
                "this kernel's Landlock cannot filter TCP, so all of it is closed",
            ),
            Rule::DenyConnect(_) | Rule::DenyRequest(_) => self.filters_ports.then(by_port_only),
            Rule::Secret(secret) => (secret.only && self.filters_ports).then(by_port_only),
            // Seccomp closes the Unix sockets that Landlock cannot tell apart.
            Rule::ConnectAny(_) | Rule::OtherSockets => SEALED,
            // Its warning W0016 says so to every profile.
            Rule::Loopback(None) => SEALED,
            Rule::Loopback(Some(_)) if self.evaluator.policy().network.any.is_some() => SEALED,
            Rule::Loopback(Some(_)) => narrower("there is no loopback of its own, and the host's stays closed"),
            // Linux has neither.
            Rule::Service(_) | Rule::Keychain(_) => SEALED,
            Rule::Nesting(_) => narrower("Landlock forbids mounting"),
            Rule::Debugging(_) | Rule::Limit(LimitKind::Files, _) => SEALED,
            Rule::Limit(LimitKind::Time, _) => (self.host.facts().landlock < SCOPES_ABI).then(|| {
                let reason = "the command can stop the process that keeps its time";
                Shortfall { tolerated: true, ..Shortfall::new(Grade::Unenforced, reason, USE_MOUNTS) }
            }),
            Rule::Limit(LimitKind::Memory, _) => linux::cgroup_limit(self.evaluator.policy(), self.host, "memory"),
            Rule::Limit(LimitKind::Cpu, _) => linux::cgroup_limit(self.evaluator.policy(), self.host, "cpu"),
            Rule::Limit(LimitKind::Scratch, _) => Some(Shortfall::new(
                Grade::Unenforced,
                "its scratch space is a plain directory of the host's",
                USE_MOUNTS,
            )),
            Rule::Limit(LimitKind::Processes, _) => worst([
                narrower("all of the user's processes count towards it"),
                linux::process_limit_as_root(self.host),
            ]),
        }
    }

    fn tree(&mut self, index: GrantId, grant: &Grant) -> Option<Shortfall> {
        let remedy = "grant the parts of it that are needed";
        let split = self.split.get(&index).map(|reason| Shortfall::new(Grade::Narrower, reason, remedy));
        let holes = grant.holes.iter().map(|route| {
            let (rule, roots) = (PathRule::Grant(index), std::slice::from_ref(&route.path));
            self.restriction(&Restriction { rule, route, roots, limit: Access::None, is_existing: true })
        });
        worst([split].into_iter().chain(holes))
    }

    fn scratch(&mut self, index: GrantId, grant: &Grant) -> Option<Shortfall> {
        let reason = "there is no private directory to put in place of the host's, so the path is closed";
        let closed = Shortfall::new(Grade::Narrower, reason, "`sbxc run` gives the command a private `TMPDIR` instead")
            .noticeable(
                self.launch.scratch.is_none() && !matches!(grant.origin, GrantOrigin::BuiltIn | GrantOrigin::Default),
            );
        let (rule, path) = (PathRule::Grant(index), &grant.route.path);
        let (route, roots) = (&path.clone().into(), std::slice::from_ref(path));
        worst([
            Some(closed),
            self.restriction(&Restriction { rule, route, roots, limit: Access::None, is_existing: false }),
        ])
    }

    fn restriction(
        &mut self,
        &Restriction { rule, route, roots, limit, is_existing }: &Restriction<'_>,
    ) -> Option<Shortfall> {
        let policy = self.evaluator.policy();
        let mut shortfall = SEALED;
        for root in roots {
            if self.allowed.at(root) <= self.evaluator.view(root).on_host().max(limit) {
                continue;
            }
            let (grade, reason) = if is_existing && !policy.exists(root) {
                self.vacant.push((root.clone(), rule));
                (Grade::Launch, "it is absent from a writable tree")
            } else {
                (Grade::Unenforced, "Landlock cannot take anything away inside a writable tree")
            };
            shortfall = worst([shortfall, Some(Shortfall::new(grade, reason, USE_MOUNTS))]);
        }
        let mut stops = route.stops();
        let unpinned = stops.find(|stop| self.allowed.at(stop) == Access::Write).map(|stop| {
            let grade = if limit == Access::None { Grade::Launch } else { Grade::Unenforced };
            let reason = format!("the command could replace `{}`, which Landlock cannot pin", policy.show(stop));
            Shortfall::new(grade, reason, USE_MOUNTS).noticeable(true)
        });
        worst([shortfall, unpinned])
    }
}

fn follows_files() -> Option<Shortfall> {
    let reason = "a Landlock rule stays with its file, so what a program outside moves keeps its access";
    Some(Shortfall::new(Grade::Launch, reason, USE_MOUNTS))
}

fn by_port_only() -> Shortfall {
    let reason = "Landlock filters TCP by port and not by address, so any host can be reached on an open port, and a server can listen on a port that the kernel picks";
    Shortfall::new(Grade::Unenforced, reason, USE_MOUNTS)
}
