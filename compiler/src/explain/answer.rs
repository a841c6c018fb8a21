//! Whether one thing is allowed, and the chain from the profile's lines to what the target is given.

use serde::Serialize;

use crate::backend::grade::{Grade, Shortfall};
use crate::eval::View;
use crate::path::AbsPath;
use crate::source::Place;
use crate::text::{shell_word, visible};

pub(super) const TARGET_GIVES_LESS: &str = "denied, as this target gives less than the profile";
pub(super) const OTHER_TARGET: &str = "use a target that holds the rule";

#[derive(Debug, Serialize)]
pub struct Answer {
    /// What the target does, which is not always what the profile says.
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

impl Reason {
    /// Cites the rule at `place`. Without a `shortfall` it is graded `sealed`.
    pub(super) fn new(role: &'static str, place: &Place, rule: String, shortfall: Option<&Shortfall>) -> Self {
        Self {
            role,
            source: place.clone(),
            line: line_of(place),
            rule,
            grade: Some(shortfall.map_or(Grade::Sealed, |shortfall| shortfall.grade)),
            reason: shortfall.map(|shortfall| shortfall.reason.clone()),
            lowered: Vec::new(),
        }
    }
}

/// The note for what the `ask` at `place` covers.
pub(super) fn grantable(place: &Place, statement: &str) -> String {
    format!(
        "under the `ask` at {place}, you can grant it during a run: sbxc allow {}",
        shell_word(statement.as_bytes())
    )
}

pub(super) fn line_of(place: &Place) -> String {
    let line = place.source.text.lines().nth(place.line() - 1).unwrap_or_default().trim();
    visible(line.chars().take(200).collect::<String>())
}
