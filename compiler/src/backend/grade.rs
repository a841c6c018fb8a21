//! How well a target holds each rule, and what follows from that.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Serialize;

use crate::diagnostic::{Code, Diagnostic, Report};
use crate::ir::{Assignment, Policy, Rule, RuleId};
use crate::limits;

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Grade {
    /// Holds for the whole run, also when the host creates or replaces the path.
    Sealed,
    /// The target gives less than the grant.
    Narrower,
    /// Holds for what was there at launch. The sandbox cannot undo it; the host can.
    Launch,
    /// The target would give more than the policy.
    Unenforced,
}

impl Grade {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sealed => "sealed",
            Self::Narrower => "narrower",
            Self::Launch => "launch",
            Self::Unenforced => "unenforced",
        }
    }
}

/// Why a rule is not sealed, or what a sealed one leaves open.
#[derive(Clone, Debug)]
pub struct Shortfall {
    pub grade: Grade,
    pub reason: String,
    /// What the user can do about it.
    pub remedy: &'static str,
    /// Whether the user would notice, and so is warned.
    pub noticeable: bool,
    /// Unenforced, but only warned of: `connect any` asks for the host's network as it is.
    pub tolerated: bool,
}

impl Shortfall {
    pub fn new(grade: Grade, reason: impl Into<String>, remedy: &'static str) -> Self {
        Self { grade, reason: reason.into(), remedy, noticeable: grade != Grade::Launch, tolerated: false }
    }

    #[must_use]
    pub fn noticeable(self, noticeable: bool) -> Self {
        Self { noticeable, ..self }
    }
}

/// What a target answers for a rule that it holds in full.
pub const SEALED: Option<Shortfall> = None;

/// The worst of these, and the first among equals.
pub(super) fn worst(shortfalls: impl IntoIterator<Item = Option<Shortfall>>) -> Option<Shortfall> {
    let rank = |shortfall: &Shortfall| (shortfall.grade, shortfall.noticeable);
    shortfalls.into_iter().flatten().reduce(|first, next| if rank(&next) > rank(&first) { next } else { first })
}

/// No target can hold a match that the search for a glob did not get to.
fn incomplete_search(rule: Rule<'_>) -> Option<Shortfall> {
    let Rule::Cap(_, cap) = rule else { return SEALED };
    cap.search.as_ref().is_some_and(|search| !search.complete).then(|| {
        let reason = format!(
            "the project cannot be listed, or the search was cut off at {} entries or {} matches",
            limits::GLOB_ENTRIES,
            limits::RULES
        );
        Shortfall::new(Grade::Unenforced, reason, "make the project readable, or prune the search with `except`")
    })
}

/// For a value that names the private temporary directory, where the launch has none.
pub(super) fn scratch_value(assignment: &Assignment, has_scratch: impl FnOnce() -> bool) -> Option<Shortfall> {
    (assignment.names_scratch() && !has_scratch()).then(|| {
        let reason = "there is no private temporary directory, so the value names `/tmp`";
        Shortfall::new(Grade::Narrower, reason, "add `scratch \"/tmp\"`, and launch with `sbxc run`")
    })
}

pub(super) fn unrecorded() -> Shortfall {
    let reason = "only the broker records changes, and this launch has none";
    Shortfall::new(Grade::Unenforced, reason, "use `sbxc run` on Linux, without `--broker never` or `allow nesting`")
}

pub(super) fn no_later_paths() -> Shortfall {
    let reason = "it cannot be given a path once the command runs";
    Shortfall::new(Grade::Narrower, reason, "use `sbxc run` with the `native` or `bwrap` target")
}

/// One target's answer for every rule of one policy.
#[derive(Clone, Debug)]
pub struct Grades {
    /// The rules for which the target answered anything but [`SEALED`].
    shortfalls: BTreeMap<RuleId, Shortfall>,
}

impl Grades {
    /// Asks `grade` about each rule. There is no other way to make one, so no rule goes ungraded.
    pub fn assess(policy: &Policy, mut grade: impl FnMut(RuleId, Rule<'_>) -> Option<Shortfall>) -> Self {
        let assess = |(id, rule)| Some((id, worst([incomplete_search(rule), grade(id, rule)])?));
        Self { shortfalls: policy.rules().filter_map(assess).collect() }
    }

    pub fn shortfall(&self, rule: impl Into<RuleId>) -> Option<&Shortfall> {
        self.shortfalls.get(&rule.into())
    }

    pub fn of(&self, rule: impl Into<RuleId>) -> Grade {
        self.shortfall(rule).map_or(Grade::Sealed, |shortfall| shortfall.grade)
    }

    /// Refuses what is unenforced, and what was written `sealed` but is not. Rules that are refused
    /// for one reason share one error.
    pub fn check(&self, policy: &Policy, target: &str, allow_unenforced: bool, report: &mut Report) {
        let (mut previous, mut refused) = (None, IndexMap::<_, Vec<_>>::new());
        for (id, rule) in policy.rules() {
            let Some(Shortfall { grade, reason, remedy, noticeable, tolerated }) = self.shortfall(id) else { continue };
            // One string can stand for many hosts, which are reported once.
            let this = Some((rule.place(), reason));
            if std::mem::replace(&mut previous, this) == this && !matches!(id, RuleId::Path(_)) {
                continue;
            }
            let breaks_seal = matches!(rule, Rule::Cap(_, cap) if cap.sealed) && *grade >= Grade::Launch;
            let is_editable = policy.files.get(rule.place().file()).is_some_and(|file| !file.is_built_in);
            let (code, verdict, alternative) = match grade {
                _ if breaks_seal => {
                    (Code::NotSealed, "cannot seal", if is_editable { "; or remove `sealed`" } else { "" })
                }
                _ if !noticeable => continue,
                Grade::Unenforced if *tolerated => (Code::WeakCap, "gives more than", ""),
                Grade::Unenforced if allow_unenforced => (Code::UnenforcedAllowed, "leaves unenforced", ""),
                Grade::Unenforced => (Code::Unenforced, "cannot enforce", "; or pass `--allow-unenforced`"),
                Grade::Narrower => (Code::Narrower, "gives less than", ""),
                Grade::Launch | Grade::Sealed => (Code::WeakCap, "holds only for this launch", ""),
            };
            let cause = Cause { code, verdict, grade: grade.name(), reason, remedy, alternative };
            if code.is_error() {
                refused.entry(cause).or_default().push(rule);
            } else {
                report.push(cause.diagnostic(policy, target, &[rule]));
            }
        }
        report.extend(refused.iter().map(|(cause, rules)| cause.diagnostic(policy, target, rules)));
    }

    /// The rules that reports list: all but the grants on absent paths, and the unwritten rule on
    /// sockets where it is sealed.
    pub fn reported<'a>(&self, policy: &'a Policy) -> impl Iterator<Item = (RuleId, Rule<'a>)> {
        policy.rules().filter(|(id, rule)| {
            !matches!(rule, Rule::Grant(_, grant) if !grant.present)
                && (!matches!(rule, Rule::OtherSockets | Rule::Loopback(None)) || self.shortfall(*id).is_some())
        })
    }
}

/// What a diagnostic says of the rules that fall short in one way.
#[derive(PartialEq, Eq, Hash)]
struct Cause<'a> {
    code: Code,
    verdict: &'static str,
    grade: &'static str,
    reason: &'a str,
    remedy: &'static str,
    alternative: &'static str,
}

impl Cause<'_> {
    /// How many rules it names. `explain` shows them all.
    const MAX_NAMED: usize = 4;

    fn diagnostic(&self, policy: &Policy, target: &str, rules: &[Rule<'_>]) -> Diagnostic {
        let Self { code, verdict, grade, reason, remedy, alternative } = self;
        let (named, rest) = rules.split_at(rules.len().min(Self::MAX_NAMED));
        let names: Vec<_> = named.iter().map(|rule| format!("`{}`", rule.describe(policy))).collect();
        let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
        let message = format!("the {target} target {verdict} {}{more}: {reason}", names.join(", "));
        let mut places: Vec<_> = named.iter().map(|rule| rule.place()).collect();
        places.dedup();
        let diagnostic = Diagnostic::new(*code, message).help(format!("{remedy}{alternative}"));
        places.into_iter().fold(diagnostic, |diagnostic, place| diagnostic.at(place, format!("graded `{grade}`")))
    }
}
