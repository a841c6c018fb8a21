//! What Landlock alone cannot hold.

use super::{Allowance, SCOPES_ABI, SOCKETS_ABI};
use crate::diagnostic::{Code, Diagnostic, Report};
use crate::eval::Evaluator;
use crate::host::Host;
use crate::ir::{Absence, Access, GrantKind, GrantOrigin, Route, Rule};
use crate::path::{AbsPath, PathMap};
use crate::target::grade::{Grade, Grades, Shortfall};
use crate::target::{Session, gateway};

const OTHER_TARGET: &str = "move it out of the writable tree, or use the `native` or `bwrap` target";

struct Grader<'a> {
    evaluator: &'a Evaluator<'a>,
    given: PathMap<Access>,
    grades: &'a mut Grades,
    vacant: Vec<(AbsPath, Rule)>,
}

/// Also gives the `existing` caps that are absent from a writable directory.
pub(super) fn grade(
    evaluator: &Evaluator<'_>,
    host: &dyn Host,
    session: &Session,
    allowances: &[Allowance],
    grades: &mut Grades,
    report: &mut Report,
) -> Vec<(AbsPath, Rule)> {
    let policy = evaluator.policy();
    let given = allowances.iter().map(|allowance| (allowance.path.clone(), allowance.access)).collect();
    let mut grader = Grader { evaluator, given, grades, vacant: Vec::new() };
    for (id, cap) in policy.caps.iter().enumerate() {
        if cap.search.is_some() {
            let reason = "a glob covers only what matched at launch";
            grader.grades.lower(Rule::Cap(id), Shortfall::new(Grade::Launch, reason, "name the paths without `glob`"));
        }
        grader.hold(Rule::Cap(id), &cap.route, cap.roots(), cap.kind.limit(), cap.absence == Absence::Existing);
    }
    for (id, grant) in policy.grants.iter().enumerate().filter(|(_, grant)| grant.present) {
        let rule = Rule::Grant(id);
        for hole in &grant.holes {
            grader.hold(rule, hole, std::slice::from_ref(&hole.path), Access::None, true);
        }
        if matches!(grant.kind, GrantKind::Scratch) {
            let reason = "there is no private directory to put in place of the host's, so the path is closed";
            let shortfall =
                Shortfall::new(Grade::Narrower, reason, "`sbxc run` gives the command a private `TMPDIR` instead");
            let noticeable = session.scratch.is_none() && !matches!(grant.origin, GrantOrigin::BuiltIn);
            grader.grades.lower(rule, Shortfall { noticeable, ..shortfall });
            grader.hold(
                rule,
                &grant.route.path.clone().into(),
                std::slice::from_ref(&grant.route.path),
                Access::None,
                false,
            );
        }
    }
    let Grader { grades, vacant, .. } = grader;
    let remedy = "use the `native` or `bwrap` target";
    if let Some(place) = &policy.process.nesting {
        grades.lower_statement(place, Shortfall::new(Grade::Narrower, "Landlock forbids mounting", remedy));
    }
    if let Some(limit) = &policy.process.processes {
        grades.lower_statement(
            &limit.place,
            Shortfall::new(Grade::Narrower, "all of the user's processes count towards it", remedy),
        );
    }
    connections(evaluator, host.facts().landlock, grades);
    report.push(gaps(host.facts().landlock));
    vacant
}

fn connections(evaluator: &Evaluator<'_>, abi: u32, grades: &mut Grades) {
    let (policy, remedy) = (evaluator.policy(), "use the `native` or `bwrap` target");
    for (id, _) in evaluator.sockets().filter(|_| abi < SOCKETS_ABI) {
        let reason = "this kernel's Landlock cannot tell one Unix socket from another, so all are closed";
        grades.lower(Rule::Grant(id), Shortfall::new(Grade::Narrower, reason, remedy));
    }
    let places = policy.network.served();
    if !super::filters_ports(policy, abi) {
        return gateway::leave_closed(
            places,
            "this kernel's Landlock cannot filter TCP, so all of it is closed",
            grades,
        );
    }
    let reason = "Landlock filters TCP by port and not by address, so any host can be reached on an open port, and a server can listen on a port that the kernel picks";
    places
        .chain(policy.network.deny.iter().map(|cap| &cap.place))
        .for_each(|place| grades.lower_statement(place, Shortfall::new(Grade::Unenforced, reason, remedy)));
}

/// What is open on this target whatever the profile says.
fn gaps(abi: u32) -> Diagnostic {
    let signals = if abi < SCOPES_ABI { ", and can signal the user's other processes" } else { "" };
    let sockets = if abi < SOCKETS_ABI { "no sockets of its own" } else { "no loopback of its own" };
    let message = format!(
        "under Landlock alone the command can see which files exist and change the modes and times of the user's files{signals}; it gets {sockets}"
    );
    Diagnostic::new(Code::TargetGap, message).help("`sbxc doctor` says what the `native` target needs on this host")
}

impl Grader<'_> {
    fn given(&self, path: &AbsPath) -> Access {
        path.prefixes().filter_map(|prefix| self.given.get(prefix).copied()).max().unwrap_or(Access::None)
    }

    fn hold(&mut self, rule: Rule, route: &Route, roots: &[AbsPath], limit: Access, may_be_vacant: bool) {
        let policy = self.evaluator.policy();
        for root in roots {
            let left = self.evaluator.view(root).on_host().max(limit);
            if self.given(root) <= left {
                continue;
            }
            let vacant = may_be_vacant && !policy.exists(root);
            self.vacant.extend(vacant.then(|| (root.clone(), rule)));
            self.grades.lower(
                rule,
                match vacant {
                    true => Shortfall::new(Grade::Launch, "it is absent from a writable tree", OTHER_TARGET),
                    false => Shortfall::new(
                        Grade::Unenforced,
                        "Landlock cannot take anything away inside a writable tree",
                        OTHER_TARGET,
                    ),
                },
            );
        }
        let replaceable = |at: &&AbsPath| self.given(at) == Access::Write;
        if let Some(link) = route.links.iter().map(|link| &link.at).chain(&route.detours).find(replaceable) {
            let grade = if limit == Access::None { Grade::Launch } else { Grade::Unenforced };
            let reason = format!("the command could replace `{}`, which Landlock cannot pin", policy.show(link));
            self.grades.lower(rule, Shortfall { noticeable: true, ..Shortfall::new(grade, reason, OTHER_TARGET) });
        }
    }
}
