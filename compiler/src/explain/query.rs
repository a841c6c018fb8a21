//! Whether one thing is allowed, and the chain from the profile's lines to what the target is given.

use serde::Serialize;

use crate::backend::grade::Grade;
use crate::backend::landlock::Allowance;
use crate::backend::{Artifact, Lowered, bwrap, gateway, native};
use crate::eval::{Backing, Evaluator, Reading, Supply, Verdict, View};
use crate::host::Host;
use crate::ir::{Absence, Access, CapKind, CapOrigin, GrantKind, GrantOrigin, PathRule, Policy};
use crate::locate::{Located, Locator, PathError};
use crate::path::AbsPath;
use crate::source::Place;
use crate::text::{quoted, visible};

#[derive(Debug, Serialize)]
pub struct Answer {
    pub allowed: bool,
    /// The question and its answer, in a sentence.
    pub summary: String,
    /// Where the path really leads.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<AbsPath>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub view: Option<View>,
    /// The deciding rule first.
    pub rules: Vec<Reason>,
    pub notes: Vec<String>,
    /// What would give the other verdict.
    pub change: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Reason {
    /// What the rule does here.
    pub role: &'static str,
    pub source: Place,
    /// The profile's line.
    pub line: String,
    /// The rule of the IR.
    pub rule: String,
    pub grade: Option<Grade>,
    /// Why the grade is not `sealed`.
    pub reason: Option<String>,
    /// The arguments, steps or SBPL that hold it at this path.
    pub lowered: Vec<String>,
}

pub(super) fn line_of(place: &Place) -> String {
    let line = place.source.text.lines().nth(place.line() - 1).unwrap_or_default().trim();
    visible(line.chars().take(200).collect::<String>())
}

/// `spelled` is absolute.
pub fn path_query(
    policy: &Policy,
    lowered: Option<&Lowered>,
    host: &dyn Host,
    access: Access,
    spelled: &[u8],
) -> Result<Answer, PathError> {
    let found = Locator::new(host).locate(spelled)?;
    let evaluator = Evaluator::new(policy, Reading::Effective);
    let path = destination(&evaluator, &found);
    let verdict = evaluator.verdict(&path);
    let allowed = verdict.view.access >= access && found.obstacle().is_none();
    let question = PathQuestion { policy, lowered, access, path: &path, verdict };

    let mut notes = Vec::from_iter(found.obstacle());
    if path != AbsPath::new(spelled) {
        notes.push(format!("`{}` leads to `{path}`, and access is judged there", AbsPath::new(spelled)));
    }
    notes.extend(question.notes());
    let caps = evaluator.caps_over(&path);
    let opens = |grant: &crate::ir::Grant| {
        grant.present
            && !matches!(grant.kind, GrantKind::Socket)
            && path.is_within(&grant.route.path)
            && caps.iter().any(|(id, _)| grant.opens.contains(id))
    };
    let openers = policy.grants.iter().enumerate().filter(|(_, grant)| opens(grant)).map(|(id, _)| PathRule::Grant(id));
    let written = Evaluator::new(policy, Reading::Written).verdict(&path).grant;
    let skipped = written.filter(|id| policy.grants.get(*id).is_some_and(|grant| !grant.present));

    let mut rules: Vec<(PathRule, &str)> = Vec::new();
    if !allowed {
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
        (true, _) => "allowed",
        (false, Some((_, "capped by" | "excepted from"))) => "denied",
        (false, _) if verdict.view == View::HIDDEN => "denied, as no grant covers it",
        (false, _) => "denied, as it is only readable",
    };
    Ok(Answer {
        allowed,
        summary: format!("{} `{}`: {outcome}", access.keyword(), policy.show(&path)),
        rules: rules.into_iter().filter_map(|(rule, role)| question.reason(rule, role)).collect(),
        change: question.change(allowed),
        view: Some(verdict.view),
        path: Some(path),
        notes,
    })
}

/// Where a lookup ends inside the sandbox: at a copy, at a link that is denied, or as on the host.
fn destination(evaluator: &Evaluator<'_>, found: &Located) -> AbsPath {
    let grants = || evaluator.policy().grants.iter().filter(|grant| grant.present);
    for link in &found.route.links {
        let named = link.at.join(&*link.rest);
        let reproduced = || grants().any(|grant| grant.route.links.iter().any(|own| own.at == link.at));
        let inside_deny = || link.at.parent().is_some_and(|up| evaluator.verdict(&up).limit == Access::None);
        if evaluator.view(&named) == View::COPY
            || (inside_deny() && evaluator.view(&link.at) == View::HIDDEN && !reproduced())
        {
            return named;
        }
    }
    found.route.path.clone()
}

struct PathQuestion<'a> {
    policy: &'a Policy,
    lowered: Option<&'a Lowered>,
    access: Access,
    path: &'a AbsPath,
    verdict: Verdict,
}

impl PathQuestion<'_> {
    fn notes(&self) -> Vec<String> {
        let view = match self.verdict.view.backing {
            Backing::Copy => Some("the command gets a read-only copy, taken at launch"),
            Backing::Scratch => Some("this lies in a scratch directory: the host's file is out of reach"),
            Backing::System => Some("every sandbox has its own"),
            Backing::None | Backing::Host | Backing::Device => None,
        };
        let cap = self.verdict.cap.and_then(|id| self.policy.caps.get(id));
        let covered =
            |cap: &crate::ir::Cap| cap.roots().iter().any(|root| self.path.is_within(root) && self.policy.exists(root));
        let on_mounts = self.lowered.is_some_and(|lowered| !matches!(lowered.artifact, Artifact::Seatbelt(_)));
        let vacant = cap.is_some_and(|cap| cap.absence == Absence::Existing && !covered(cap))
            && self.verdict.granted == Access::Write;
        let vacant = (vacant && on_mounts)
            .then_some("it is absent, and this cap covers only what is there at launch: the command could create it");
        view.into_iter().chain(vacant).map(Into::into).collect()
    }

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
            _ if cap.origin == CapOrigin::Own => "nothing: a run can never rewrite what governs it".into(),
            _ if cap.place.file() != 0 || cap.origin == CapOrigin::Git => {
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
            GrantOrigin::CarveOut { .. } => Some("carve-out".into()),
            GrantOrigin::Override { because } => Some(format!("because {because}")),
            GrantOrigin::Git { .. } => Some("vouched for by git".into()),
        },
        PathRule::Cap(id) => match &policy.caps.get(id)?.origin {
            CapOrigin::Written => None,
            CapOrigin::Git => Some("git would run or obey it".into()),
            CapOrigin::Own => Some("it governs this run".into()),
            CapOrigin::MatchedLink { of: id } => Some(format!("a symlink matches {}", of(id))),
            CapOrigin::Unsearchable { of: id } => Some(format!("cannot be searched for {}", of(id))),
            CapOrigin::HardLink { of: id } => Some(format!("a hard link into {}", of(id))),
            CapOrigin::SecondMount { of: id } => Some(format!("a second mount of {}", of(id))),
        },
    }
}

pub fn variable_query(policy: &Policy, host: &dyn Host, name: &[u8]) -> Answer {
    let verdict = policy.environment.verdict(name, true);
    let (shown, text) = (visible(name), quoted(name));
    let reason = |role, place: &Place| {
        let rule = policy.rules().map(|(_, rule)| rule).find(|rule| rule.place() == place);
        let rule = rule.map(|rule| rule.describe(policy)).unwrap_or_default();
        Reason {
            role,
            source: place.clone(),
            line: line_of(place),
            rule,
            grade: Some(Grade::Sealed),
            reason: None,
            lowered: Vec::new(),
        }
    };
    let mut rules = Vec::from_iter(verdict.dropped_by.map(|drop| reason("dropped by", &drop.place)));
    let mut notes = Vec::new();
    match verdict.supply {
        Some(Supply::Set(assignment) | Supply::Default(assignment)) => rules.push(reason("set by", &assignment.place)),
        Some(Supply::Given(_)) => notes.push("`--env` gives it".into()),
        Some(Supply::Kept(keep)) => {
            rules.push(reason("kept by", &keep.place));
            notes.extend(
                (!host.facts().variables.contains_key(&name.into()))
                    .then(|| "the launcher does not have it now".into()),
            );
        }
        None => {}
    }
    let is_set_for_proxy = gateway::sets_variable(&policy.network, &policy.environment, name);
    notes.extend(is_set_for_proxy.then(|| "`sbxc run` sets it, to point programs at its proxy".into()));
    let allowed = is_set_for_proxy || verdict.passes().is_some();
    let (outcome, change) = match verdict.dropped_by {
        _ if allowed => ("allowed", format!("add `env drop {text}`")),
        Some(drop) if drop.place.file() == 0 => ("denied", format!("remove the `env drop` at {}", drop.place)),
        Some(_) => ("denied", format!("add `override env keep {text} because \"…\"`")),
        None => ("denied, as nothing keeps or sets it", format!("add `env keep {text}`")),
    };
    Answer {
        allowed,
        summary: format!("variable `{shown}`: {outcome}"),
        path: None,
        view: None,
        rules,
        notes,
        change: Some(change),
    }
}
