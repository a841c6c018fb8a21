//! Whether the command can read or write a path.

use super::answer::{Answer, OTHER_TARGET, Reason, TARGET_GIVES_LESS, grantable, line_of};
use super::git;
use super::lookup::{destination, leads_to_grant, missing_stop};
use crate::backend::broker::{Judge, Level};
use crate::backend::landlock::Allowance;
use crate::backend::reach::Reach;
use crate::backend::{Artifact, Lowered, bwrap, native};
use crate::eval::{Backing, Evaluator, Reading, Verdict, View};
use crate::host::Host;
use crate::ir::{Access, CapKind, CapOrigin, Grant, GrantKind, GrantOrigin, PathRule, Policy};
use crate::locate::{End, Located, Locator, PathError};
use crate::path::AbsPath;
use crate::text::{quoted, visible};

/// With a target, the answer is what that target does. Without one, it is what the policy says.
/// `spelled` is absolute.
pub fn path_query(
    policy: &Policy,
    lowered: Option<&Lowered>,
    host: &dyn Host,
    access: Access,
    spelled: &[u8],
) -> Result<Answer, PathError> {
    let answer = path_answer(policy, lowered, access, spelled, &Locator::new(host).locate(spelled)?);
    Ok(match lowered {
        Some(lowered) if access == Access::Write => git::apply_guard(policy, lowered, host, answer),
        _ => answer,
    })
}

/// `found` is where `spelled` leads.
pub(super) fn path_answer(
    policy: &Policy,
    lowered: Option<&Lowered>,
    access: Access,
    spelled: &[u8],
    found: &Located,
) -> Answer {
    let evaluator = Evaluator::new(policy, Reading::Effective);
    let path = destination(&evaluator, lowered, &found.route);
    let verdict = evaluator.verdict(&path);
    let kind = if let End::Present(kind) = found.end { Some(kind) } else { None };
    let view = lowered.map_or(verdict.view, |lowered| Reach::new(policy, lowered).view(&path, kind));
    let is_granted = verdict.view.access >= access;
    // A scratch directory starts empty, apart from the directories that lead to a grant beneath it.
    let is_absent_from_scratch = lowered.is_some()
        && view.backing == Backing::Scratch
        && access == Access::Read
        && !leads_to_grant(policy, &path);
    let checks_the_way = lowered.is_some_and(|lowered| !matches!(lowered.artifact, Artifact::Landlock(_)));
    let missing = if checks_the_way { missing_stop(policy, &found.route, &path) } else { None };
    let obstacle = found.obstacle().filter(|_| view.backing != Backing::Scratch);
    // A cap that leaves an absent name open lets the command create it, but there is nothing to read yet.
    let is_vacant = !is_granted && kind.is_none() && access == Access::Read && view.access >= access;
    let allowed =
        view.access >= access && !is_vacant && !is_absent_from_scratch && missing.is_none() && obstacle.is_none();
    let question = PathQuestion { policy, lowered, access, path: &path, verdict };

    let mut notes = Vec::from_iter(obstacle);
    if path != AbsPath::new(spelled) {
        notes.push(format!("`{}` leads to `{path}`, and access is judged there", AbsPath::new(spelled)));
    }
    notes.extend(backing_note(view).map(String::from));
    if !policy.asks.is_empty() && verdict.view.on_host() < access {
        let widest = policy.granting_asks();
        let asked = Evaluator::new(&widest, Reading::Effective).verdict(&path);
        let ask = asked.grant.and_then(|id| widest.grants.get(id)).filter(|_| asked.view.on_host_tree() >= access);
        notes.extend(ask.map(|ask| grantable(&ask.place, &format!("{} {}", access.keyword(), policy.quote(&path)))));
    }
    let caps = evaluator.caps_over(&path);
    let opens = |grant: &Grant| {
        grant.present
            && !matches!(grant.kind, GrantKind::Socket)
            && path.is_within(&grant.route.path)
            && caps.iter().any(|(id, _)| grant.opens.contains(id))
    };
    let openers = policy.grants.iter().enumerate().filter(|(_, grant)| opens(grant)).map(|(id, _)| PathRule::Grant(id));
    let written = Evaluator::new(policy, Reading::Written).verdict(&path).grant;
    let skipped = written.filter(|id| policy.grants.get(*id).is_some_and(|grant| !grant.present));

    let mut rules: Vec<(PathRule, &str)> = Vec::new();
    if !is_granted {
        rules.extend(verdict.cap_below(access).map(|id| (PathRule::Cap(id), "capped by")));
        rules.extend(verdict.hole.map(|id| (PathRule::Grant(id), "excepted from")));
    }
    rules.extend(openers.map(|rule| (rule, "opened by")));
    rules.extend(verdict.grant.map(|id| (PathRule::Grant(id), "granted by")));
    rules.extend(skipped.map(|id| (PathRule::Grant(id), "skipped")));
    rules.extend(caps.iter().map(|(id, _)| (PathRule::Cap(*id), "also under")));
    let mut seen = std::collections::BTreeSet::new();
    rules.retain(|(rule, _)| seen.insert(*rule));

    let outcome = match (allowed, rules.first()) {
        (true, _) if !is_granted && kind.is_none() => {
            "allowed, as it is absent, and on this target the rule covers only what is there at launch"
        }
        (true, _) if !is_granted => "allowed, as this target does not enforce the rule",
        (true, _) if view.backing == Backing::Scratch => {
            "allowed, but only in a private directory: the host's file is out of reach"
        }
        (true, _) => "allowed",
        (false, _) if is_vacant => "denied while it is absent; on this target, a file that appears there can be read",
        (false, _) if is_granted && missing.is_some() => "denied, as the way there is not in the sandbox",
        (false, _) if is_absent_from_scratch => {
            "denied, as the host's file is out of reach, and the private directory starts empty"
        }
        (false, _) if is_granted && view.access < access => TARGET_GIVES_LESS,
        (false, _) if is_granted => "denied, as the path cannot be looked up",
        (false, Some((_, "capped by" | "excepted from"))) => "denied",
        (false, _) if verdict.view == View::HIDDEN => "denied, as no grant covers it",
        (false, _) => "denied, as it is only readable",
    };
    let change = match missing {
        Some(stop) if is_granted => Some(format!(
            "name it as {}, or grant the directory that holds {}",
            policy.quote(&path),
            policy.quote(stop)
        )),
        _ if allowed && !is_granted && kind.is_none() => {
            Some("create it first, or cap it by name without `existing`".into())
        }
        _ if view.access != verdict.view.access && allowed != is_granted => Some(OTHER_TARGET.into()),
        _ => question.change(allowed),
    };
    Answer {
        allowed,
        summary: format!("{} `{}`: {outcome}", access.keyword(), policy.show(&path)),
        rules: rules.into_iter().filter_map(|(rule, role)| question.reason(rule, role)).collect(),
        change,
        view: Some(view),
        path: Some(path),
        notes,
    }
}

/// What to change in the profile so that the command may write `path`, if anything would do.
pub fn to_allow_writing(policy: &Policy, path: &AbsPath) -> Option<String> {
    let verdict = Evaluator::new(policy, Reading::Effective).verdict(path);
    let is_own = verdict.cap.and_then(|id| policy.caps.get(id)).is_some_and(|cap| cap.origin == CapOrigin::Own);
    PathQuestion { policy, lowered: None, access: Access::Write, path, verdict }.change(false).filter(|_| !is_own)
}

pub(super) fn backing_note(view: View) -> Option<&'static str> {
    match view.backing {
        Backing::Copy => Some("the command gets a read-only copy, taken at launch"),
        Backing::Scratch => Some("this lies in a scratch directory: the host's file is out of reach"),
        Backing::System => Some("every sandbox has its own"),
        Backing::None | Backing::Host | Backing::Device => None,
    }
}

struct PathQuestion<'a> {
    policy: &'a Policy,
    lowered: Option<&'a Lowered>,
    access: Access,
    path: &'a AbsPath,
    verdict: Verdict,
}

impl PathQuestion<'_> {
    fn reason(&self, rule: PathRule, role: &'static str) -> Option<Reason> {
        let source = self.policy.place(rule)?.clone();
        let in_force = if role == "skipped" { None } else { self.lowered };
        let shortfall = in_force.and_then(|lowered| lowered.grades.shortfall(rule));
        let absent = (role == "skipped").then(|| "its path does not exist".to_owned());
        Some(Reason {
            role,
            line: line_of(&source),
            source,
            rule: self.policy.describe(rule)
                + &origin(self.policy, rule).map(|text| format!(" ({text})")).unwrap_or_default(),
            grade: in_force.map(|lowered| lowered.grades.of(rule)),
            reason: shortfall.map(|shortfall| shortfall.reason.clone()).or(absent),
            lowered: in_force.map(|lowered| self.emitted(lowered, rule)).unwrap_or_default(),
        })
    }

    fn emitted(&self, lowered: &Lowered, rule: PathRule) -> Vec<String> {
        let mut lines: Vec<_> = match &lowered.artifact {
            Artifact::Seatbelt(plan) => {
                plan.lines.iter().filter(|(of, _)| *of == rule).map(|(_, line)| visible(line)).collect()
            }
            Artifact::Landlock(plan) => {
                let here = plan
                    .landlock
                    .paths
                    .iter()
                    .filter(|allowance| allowance.rule == Some(rule) && self.path.is_within(&allowance.path));
                here.map(Allowance::describe).collect()
            }
            Artifact::Native(plan) | Artifact::Bwrap(plan, _) => {
                let steps =
                    plan.mounts.steps.iter().filter(|step| step.rule == Some(rule) && self.path.is_within(&step.path));
                let describe =
                    if matches!(lowered.artifact, Artifact::Native(_)) { native::describe } else { bwrap::describe };
                steps.map(describe).collect()
            }
        };
        if let Some(broker) = lowered.artifact.broker()
            && Judge::new(self.policy, broker).restriction(self.path) == Some(rule)
        {
            lines.push(format!(
                "the broker refuses {}",
                if self.verdict.view == View::HIDDEN && broker.level == Level::Opens {
                    "opens and changes"
                } else {
                    "changes"
                }
            ));
        }
        lines.dedup();
        lines.truncate(8);
        lines
    }

    fn change(&self, allowed: bool) -> Option<String> {
        let (policy, verb, path) = (self.policy, self.access.keyword(), self.policy.quote(self.path));
        if self.verdict.view == View::SYSTEM {
            return None;
        }
        if allowed {
            return Some(format!("add `{} {path}`", if self.access == Access::Read { "deny" } else { "protect" }));
        }
        let Some(cap) = self.verdict.cap_below(self.access).and_then(|id| policy.caps.get(id)) else {
            let skipped = !policy.exists(self.path) && self.access == Access::Write;
            let target = if skipped { self.path.parent().map(|up| policy.quote(&up)).unwrap_or(path) } else { path };
            return Some(format!("add `{verb} {target}`"));
        };
        let inner = self.path.strip(&cap.route.path).filter(|inner| !inner.is_empty() && cap.kind == CapKind::Deny);
        Some(match inner {
            _ if (&cap.origin, cap.kind) == (&CapOrigin::Own, CapKind::Deny) => {
                "nothing: no run can reach the journals and the channels of runs".into()
            }
            _ if cap.origin == CapOrigin::Own => "nothing: a run can never rewrite what governs it".into(),
            _ if cap.place.file() != 0
                || cap.origin == CapOrigin::Git
                || policy.files.first().is_some_and(|file| file.is_built_in) =>
            {
                format!("add `override {verb} {path} because \"…\"`")
            }
            _ if cap.search.is_some() => {
                format!("add `except {path}` to the glob at {}", cap.place)
            }
            Some(inner) if cap.origin == CapOrigin::Written => {
                format!(
                    "carve it out at {}: `deny {} {{ {verb} {} }}`",
                    cap.place,
                    policy.quote(&cap.route.path),
                    quoted(inner)
                )
            }
            _ => format!("remove the `{}` at {}", cap.kind.keyword(), cap.place),
        })
    }
}

/// How a rule that was not simply written came to be.
pub(super) fn origin(policy: &Policy, rule: PathRule) -> Option<String> {
    let of = |id: &usize| policy.describe(PathRule::Cap(*id));
    match rule {
        PathRule::Grant(id) => match &policy.grants.get(id)?.origin {
            GrantOrigin::Written | GrantOrigin::BuiltIn => None,
            GrantOrigin::Default => Some("no grant covers it".into()),
            GrantOrigin::GitSetting { name } if name.is_empty() => Some("git's settings".into()),
            GrantOrigin::GitSetting { name } => Some(format!("git's `{}` names it", visible(name))),
            GrantOrigin::CarveOut { .. } => Some("carve-out".into()),
            GrantOrigin::Override { because } => Some(format!("because {because}")),
            GrantOrigin::Git { .. } => Some("vouched for by git".into()),
        },
        PathRule::Cap(id) => match &policy.caps.get(id)?.origin {
            CapOrigin::Written => None,
            CapOrigin::Git => Some("git would run or obey it".into()),
            CapOrigin::Own if policy.caps.get(id)?.kind == CapKind::Deny => Some("it holds the journals".into()),
            CapOrigin::Own => Some("it governs this run".into()),
            CapOrigin::MatchedLink { of: id } => Some(format!("a symlink matches {}", of(id))),
            CapOrigin::Unsearchable { of: id } => Some(format!("cannot be searched for {}", of(id))),
            CapOrigin::HardLink { of: id } => Some(format!("a hard link into {}", of(id))),
            CapOrigin::SecondMount { of: id } => Some(format!("a second mount of {}", of(id))),
        },
    }
}
