//! How well a target holds each rule, and what follows from that.

use serde::Serialize;

use crate::diagnostic::{Code, Diagnostic, Report};
use crate::ir::{Policy, Rule};
use crate::source::Place;

/// The rule that no profile writes, as it follows from nothing being allowed unless it is granted.
pub const OTHER_SOCKETS: &str = "deny socket *";

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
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

/// Why a rule is not sealed.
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
}

/// A rule that is not listed here is sealed.
#[derive(Clone, Debug, Default)]
pub struct Grades {
    paths: std::collections::BTreeMap<Rule, Shortfall>,
    /// Statements that are not about paths.
    others: Vec<(Place, Shortfall)>,
}

/// One rule's grade, for reports.
#[derive(Debug, Serialize)]
pub struct Graded<'a> {
    pub rule: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<Rule>,
    pub source: &'a Place,
    pub grade: Grade,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<&'a str>,
}

impl Grades {
    /// Records a shortfall, unless the rule already has a worse one.
    pub fn lower(&mut self, rule: Rule, shortfall: Shortfall) {
        let rank = |shortfall: &Shortfall| (shortfall.grade, shortfall.noticeable);
        if self.paths.get(&rule).is_none_or(|known| rank(known) < rank(&shortfall)) {
            self.paths.insert(rule, shortfall);
        }
    }

    pub fn lower_statement(&mut self, place: &Place, shortfall: Shortfall) {
        self.others.push((place.clone(), shortfall));
    }

    pub fn shortfall(&self, rule: Rule) -> Option<&Shortfall> {
        self.paths.get(&rule)
    }

    pub fn of(&self, rule: Rule) -> Grade {
        self.shortfall(rule).map_or(Grade::Sealed, |shortfall| shortfall.grade)
    }

    pub fn of_statement(&self, place: &Place) -> Option<&Shortfall> {
        self.others.iter().filter(|(at, _)| at == place).map(|(_, found)| found).max_by_key(|found| found.grade)
    }

    /// The grade of [`OTHER_SOCKETS`], unless it is sealed.
    pub fn other_sockets(&self) -> Option<&(Place, Shortfall)> {
        self.others.iter().find(|(place, _)| place.is_built_in())
    }

    /// Every rule that is in force, with its grade.
    pub fn list<'a>(&'a self, policy: &'a Policy) -> Vec<Graded<'a>> {
        let graded = |rule, id, source, shortfall: Option<&'a Shortfall>| Graded {
            rule,
            id,
            source,
            grade: shortfall.map_or(Grade::Sealed, |shortfall| shortfall.grade),
            reason: shortfall.map(|shortfall| shortfall.reason.as_str()),
        };
        let grants = policy.grants.iter().enumerate().filter(|(_, grant)| grant.present);
        let grants = grants.map(|(id, grant)| (Rule::Grant(id), &grant.place));
        let caps = policy.caps.iter().enumerate().map(|(id, cap)| (Rule::Cap(id), &cap.place));
        let paths =
            grants.chain(caps).map(|(rule, at)| graded(policy.describe(rule), Some(rule), at, self.shortfall(rule)));
        let sockets = self.other_sockets().map(|(place, _)| (OTHER_SOCKETS.to_owned(), place));
        let others = policy
            .other_rules()
            .into_iter()
            .chain(sockets)
            .map(|(text, at)| graded(text, None, at, self.of_statement(at)));
        paths.chain(others).collect()
    }

    /// Refuses what is unenforced, and what was written `sealed` but is not.
    pub fn judge(&self, policy: &Policy, target: &str, allow_unenforced: bool, report: &mut Report) {
        let must_seal = |rule| matches!(rule, Rule::Cap(id) if policy.caps.get(id).is_some_and(|cap| cap.sealed));
        let paths = self.paths.iter().filter_map(|(rule, shortfall)| {
            let sealed = must_seal(*rule) && shortfall.grade >= Grade::Launch;
            (sealed || shortfall.noticeable).then_some((
                policy.describe(*rule),
                policy.place(*rule)?,
                shortfall,
                sealed,
            ))
        });
        let others = self.others.iter().filter(|(_, shortfall)| shortfall.noticeable);
        let words = |place: &Place| {
            let rule = policy.network.rules().find(|(_, at)| *at == place);
            rule.map_or_else(|| place.text().to_owned(), |(rule, _)| rule)
        };
        let others = others.map(|(place, shortfall)| (words(place), place, shortfall, false));
        for (rule, place, Shortfall { grade, reason, remedy, tolerated, .. }, sealed) in paths.chain(others) {
            let (code, verdict, way_out) = match grade {
                _ if sealed => (Code::NotSealed, "cannot seal", ", or remove `sealed`"),
                Grade::Unenforced if *tolerated => (Code::WeakCap, "gives more than", ""),
                Grade::Unenforced if allow_unenforced => (Code::UnenforcedAllowed, "leaves unenforced", ""),
                Grade::Unenforced => (Code::Unenforced, "cannot enforce", ", or pass `--allow-unenforced`"),
                Grade::Narrower => (Code::Narrower, "gives less than", ""),
                Grade::Launch | Grade::Sealed => (Code::WeakCap, "holds only for this launch", ""),
            };
            let message = format!("the {target} target {verdict} `{rule}`: {reason}");
            let label = format!("graded `{}`", grade.name());
            report.push(Diagnostic::new(code, message).at(place, label).help(format!("{remedy}{way_out}")));
        }
    }
}
