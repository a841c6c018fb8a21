//! The whole policy as a tree of paths.

use std::collections::BTreeSet;

use serde::Serialize;

use super::paths::origin;
use crate::backend::Lowered;
use crate::backend::grade::{Grade, Grades};
use crate::eval::{Evaluator, Reading, View};
use crate::host::FileKind;
use crate::ir::{
    Absence, Access, Cap, CapOrigin, Grant, GrantKind, KeepRule, OnFailure, PathRule, Policy, RequestRule, Rule,
    RuleId, Trust,
};
use crate::output::ir::Note;
use crate::path::AbsPath;
use crate::source::Place;

#[derive(Debug, Serialize)]
pub struct Overview {
    pub project: AbsPath,
    /// Each row directly before those beneath it.
    pub paths: Vec<Row>,
    /// Variables, the network and the process.
    pub others: Vec<Row>,
    pub notes: Vec<Note>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Row {
    /// How many rows that are in force lie above it.
    pub depth: usize,
    pub verb: String,
    pub subject: String,
    pub source: Place,
    pub grade: Option<Grade>,
    pub standing: Standing,
    pub remarks: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    InForce,
    Override,
    /// A grant on a path that is absent.
    Skipped,
    /// A grant that a cap swallows.
    Beaten,
    /// A cap on what no grant shows.
    Idle,
}

struct Builder<'a> {
    policy: &'a Policy,
    grades: &'a Grades,
    is_brokered: bool,
    evaluator: Evaluator<'a>,
    granted: BTreeSet<&'a AbsPath>,
}

pub fn overview(policy: &Policy, lowered: &Lowered) -> Overview {
    let (grades, is_brokered) = (&lowered.grades, lowered.artifact.broker().is_some());
    let granted = policy.grants.iter().filter(|grant| grant.present).map(|grant| &grant.route.path).collect();
    let builder =
        Builder { policy, grades, is_brokered, evaluator: Evaluator::new(policy, Reading::Effective), granted };
    let grants = policy
        .grants
        .iter()
        .enumerate()
        .map(|(id, grant)| (&grant.route.path, false, builder.grant(PathRule::Grant(id), grant)));
    let caps = policy
        .caps
        .iter()
        .enumerate()
        .map(|(id, cap)| (&cap.route.path, cap.search.is_some(), builder.cap(PathRule::Cap(id), cap)));
    let mut rows: Vec<_> = caps.chain(grants).collect();
    rows.sort_by_key(|(path, is_glob, _)| (*path, *is_glob));
    let mut above: Vec<&AbsPath> = Vec::new();
    let place = |(path, is_glob, row): (_, bool, Row)| {
        let path: &AbsPath = path;
        while above.pop_if(|top| if is_glob { !path.is_within(top) } else { !path.is_beneath(top) }).is_some() {}
        let depth = above.len();
        if !is_glob && matches!(row.standing, Standing::InForce | Standing::Override) {
            above.push(path);
        }
        Row { depth, ..row }
    };
    let paths = rows.into_iter().map(place).collect();
    let others = grades.reported(policy).filter(|(id, _)| !matches!(id, RuleId::Path(_)));
    let others = others.map(|(id, rule)| builder.other(id, rule)).collect();
    Overview { project: policy.project.clone(), paths, others, notes: policy.notes.iter().map(Note::from).collect() }
}

impl Builder<'_> {
    fn row(
        &self,
        rule: PathRule,
        place: &Place,
        verb: String,
        subject: String,
        standing: Standing,
        mut remarks: Vec<String>,
    ) -> Row {
        remarks.splice(0..0, origin(self.policy, rule));
        // The reason for a plain `launch` is always the same, and `explain --read` gives it.
        let shortfall = self.grades.shortfall(rule);
        remarks.extend(shortfall.filter(|shortfall| shortfall.noticeable).map(|shortfall| shortfall.reason.clone()));
        Row {
            depth: 0,
            verb,
            subject,
            source: place.clone(),
            grade: (standing != Standing::Skipped).then(|| self.grades.of(rule)),
            standing,
            remarks,
        }
    }

    /// The row of a rule that is not about paths.
    fn other(&self, id: RuleId, rule: Rule<'_>) -> Row {
        let (standing, remark) = match rule {
            Rule::EnvKeep(KeepRule { because: Some(because), .. }) => {
                (Standing::Override, Some(format!("because {because}")))
            }
            Rule::Connect(host) | Rule::AskConnect(host) | Rule::Request(RequestRule { host, .. }) => {
                match self.policy.network.verdict(&host.pattern.witness()).denied_by {
                    Some(cap) => {
                        (Standing::Beaten, Some(format!("deny connect \"{}\" wins ({})", cap.pattern, cap.place)))
                    }
                    None => (Standing::InForce, None),
                }
            }
            Rule::Secret(secret) if !secret.present => (Standing::Skipped, None),
            Rule::Service(service) if self.policy.os == crate::host::Os::Macos => match service.risk() {
                Some(risk) => (Standing::Override, Some(risk.into())),
                None => (Standing::InForce, None),
            },
            _ => (Standing::InForce, None),
        };
        let text = rule.describe(self.policy);
        let (verb, subject) = match rule {
            Rule::Secret(_) => text.split_once(' ').unwrap_or_default(),
            _ => {
                let (verb, subject) = text.split_at(text.find(" \"").or_else(|| text.rfind(' ')).unwrap_or_default());
                (verb, subject.trim_matches([' ', '"']))
            }
        };
        Row {
            depth: 0,
            verb: verb.into(),
            subject: subject.into(),
            source: rule.place().clone(),
            grade: Some(self.grades.of(id)),
            standing,
            remarks: remark.into_iter().chain(self.grades.shortfall(id).map(|found| found.reason.clone())).collect(),
        }
    }

    fn grant(&self, rule: PathRule, grant: &Grant) -> Row {
        let (policy, path) = (self.policy, &grant.route.path);
        let verdict = self.evaluator.verdict(path);
        let mut remarks = Vec::new();
        let is_socket = matches!(grant.kind, GrantKind::Socket);
        let capped = match is_socket {
            true => verdict.socket.is_none(),
            false => verdict.view != View::COPY && verdict.limit < grant.kind.access(),
        };
        if capped
            && grant.present
            && let Some(cap) = verdict.cap.map(PathRule::Cap)
        {
            let place = policy.place(cap).map(ToString::to_string).unwrap_or_default();
            remarks.push(format!("{} wins ({place})", policy.describe(cap)));
        }
        remarks.extend(grant.holes.iter().map(|hole| format!("except {}", policy.show(&hole.path))));
        remarks.extend(grant.materialise.then(|| "materialised".into()));
        if let Some(exposure) = grant.exposure() {
            remarks.push(if exposure.on_failure == OnFailure::Warn { "or warn" } else { "or refuse" }.into());
            if !grant.is_override() {
                remarks.extend(exposure.because.iter().map(|because| format!("because {because}")));
            }
        }
        let holds_sockets = is_socket && policy.kind(path) == Some(FileKind::Directory);
        remarks.extend(holds_sockets.then(|| "those directly in it at launch".into()));
        let standing = match verdict.view {
            _ if holds_sockets => Standing::InForce,
            _ if !grant.present => Standing::Skipped,
            view if capped && (is_socket || view == View::HIDDEN) => Standing::Beaten,
            _ if grant.is_override() => Standing::Override,
            _ => Standing::InForce,
        };
        let lead = if grant.is_override() { "override " } else { "" };
        // A link into the sandbox's own `/proc` is better known by its name.
        let named = match grant.route.links.first() {
            Some(link) if verdict.view == View::SYSTEM => &link.at,
            _ => path,
        };
        self.row(rule, &grant.place, format!("{lead}{}", grant.kind.keyword()), policy.show(named), standing, remarks)
    }

    fn cap(&self, rule: PathRule, cap: &Cap) -> Row {
        let (policy, path) = (self.policy, &cap.route.path);
        let mut remarks = Vec::new();
        let (mut verb, mut subject) = (cap.kind.keyword().to_owned(), policy.show(path));
        if let Some(search) = &cap.search {
            verb += " glob";
            subject = subject.trim_end_matches('/').to_owned() + &search.pattern.tail();
            remarks.push(format!("{} at launch", crate::text::count(search.matches.len(), "path")));
            remarks.extend(
                search.except.iter().map(|except| format!("except {}{}", policy.show(&except.base), except.tail())),
            );
        }
        let verdict = self.evaluator.verdict(path);
        let absence = match cap.absence {
            Absence::Materialise => Some("materialised"),
            _ if policy.exists(path) || cap.search.is_some() => None,
            _ if self.is_brokered => Some("absent"),
            Absence::Placeholder | Absence::PlaceholderFile if verdict.granted == Access::Write => {
                Some("absent: placeholder")
            }
            Absence::Existing if verdict.granted == Access::Write => Some("absent: can be created"),
            _ => Some("absent"),
        };
        remarks.extend(absence.map(Into::into));
        if !cap.carve_outs.is_empty() {
            remarks.push("passable, not listable".into());
        }
        if cap.trust == Trust::Untrusted {
            remarks.push("alias: nothing is created or opened".into());
        }
        let beneath = self.granted.range::<&AbsPath, _>(path..).next().is_some_and(|grant| grant.is_within(path));
        let in_scratch = verdict
            .grant
            .and_then(|id| policy.grants.get(id))
            .is_some_and(|grant| matches!(grant.kind, GrantKind::Scratch));
        let takes_away = verdict.granted > cap.kind.limit() || (in_scratch && verdict.view != View::SCRATCH);
        let acts = takes_away || cap.absence == Absence::Materialise || (beneath && cap.origin != CapOrigin::Own);
        self.row(rule, &cap.place, verb, subject, if acts { Standing::InForce } else { Standing::Idle }, remarks)
    }
}
