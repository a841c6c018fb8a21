//! What `sbxc explain` and `sbxc diff` tell, as values.

use std::ffi::OsString;
use std::path::PathBuf;

use sbxc_compiler::backend::{self, Lowered};
use sbxc_compiler::diagnostic::Report;
use sbxc_compiler::output::Document;
use sbxc_compiler::{diff, explain, ir};

use super::policy::{Policy, Profile, Rule, Target};
use super::{Error, Location};
use crate::host::{Machine, OS, bytes};
use crate::request::{compare, reporting};

/// What to ask [`Policy::explain`]. A relative path is taken from the project.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Question {
    /// Can the command read this path?
    Read(PathBuf),
    /// Can it write this path?
    Write(PathBuf),
    /// Can it connect to this Unix socket?
    Socket(PathBuf),
    /// Can it connect to this `HOST:PORT`?
    Connect(String),
    /// Can it send this `METHOD HOST/PATH`?
    Request(String),
    /// Does it get this variable?
    Variable(OsString),
}

/// The answer to [`Policy::explain`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Explanation {
    /// What the target does, which is not always what the profile says.
    pub allowed: bool,
    /// The answer in a sentence.
    pub summary: String,
    /// The rules that bear on it, the deciding one first.
    pub rules: Vec<Rule>,
    /// What to change in the profile for the other answer.
    pub change: Option<String>,
    /// What `sbxc explain --format json` prints, with each rule's grade.
    pub data: serde_json::Value,
}

/// The answer to [`Profile::diff`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Difference {
    /// Whether the new profile allows anything more, or might.
    pub widened: bool,
    /// In both directions.
    pub changes: Vec<Change>,
}

/// One thing that became reachable or unreachable.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Change {
    /// False if it narrows.
    pub widens: bool,
    /// `read`, `write`, `env`, `connect` and so on.
    pub kind: &'static str,
    /// A path or name at which the two differ.
    pub witness: String,
    /// False when sbxc cannot tell, and so assumes the worst.
    pub certain: bool,
    /// When it applies, if it does not show here and now.
    pub condition: Option<String>,
    /// The line that decides it in the old profile.
    pub old: Option<Location>,
    /// The same in the new one.
    pub new: Option<Location>,
}

impl Profile {
    /// What `new` allows that this does not, and the reverse, on either system and with any values.
    pub fn diff(&self, new: &Self) -> Result<Difference, Error> {
        let machine = Machine::new(OS).map_err(|error| Error::rejected(vec![error]))?;
        let (found, errors) =
            reporting(|report| compare(&machine, &machine, self.0.clone(), new.0.clone(), false, report));
        let diff::Difference { widened, changes } = found.ok_or_else(|| Error::rejected(errors))?;
        let convert = |diff::Change { direction, kind, witness, certain, condition, old, new }| {
            let [old, new] = [old, new].map(|side| side.source.as_ref().and_then(Location::of));
            Change { widens: direction == diff::Direction::Widened, kind, witness, certain, condition, old, new }
        };
        Ok(Difference { widened, changes: changes.into_iter().map(convert).collect() })
    }
}

impl Policy {
    /// What a command would find under `target`, on this host as it is now, and why.
    pub fn explain(&self, target: Target, question: &Question) -> Result<Explanation, Error> {
        self.with_lowered(target, |policy, lowered, machine, report| {
            let spell = |path| policy.project.spell(&bytes(path));
            let question = match question {
                Question::Read(path) => explain::Question::Path(ir::Access::Read, spell(path)),
                Question::Write(path) => explain::Question::Path(ir::Access::Write, spell(path)),
                Question::Socket(path) => explain::Question::Socket(spell(path)),
                Question::Connect(address) => explain::Question::Connect(address),
                Question::Request(text) => explain::Question::Request(text),
                Question::Variable(name) => explain::Question::Variable(bytes(name)),
            };
            let answer = question.answer(policy, lowered, machine).map_err(|error| report.push(error)).ok()?;
            let (data, rules) = (Document::new(&answer).to_value(), answer.rules.iter().map(Rule::of).collect());
            Some(Explanation { allowed: answer.allowed, summary: answer.summary, rules, change: answer.change, data })
        })
    }

    /// Every rule with its grade under `target`: what `sbxc explain --format json` prints with no question.
    pub fn overview(&self, target: Target) -> Result<serde_json::Value, Error> {
        self.with_lowered(target, |policy, lowered, _, _| {
            Some(Document::new(explain::overview(policy, lowered)).to_value())
        })
    }

    /// Compiles and lowers for `target`. A rule that the target cannot enforce is no error here, as its grade is the answer.
    fn with_lowered<T>(
        &self,
        target: Target,
        read: impl FnOnce(&ir::Policy, &Lowered, &Machine, &mut Report) -> Option<T>,
    ) -> Result<T, Error> {
        let (request, machine) = (&self.0.request, self.0.machine.refreshed(target.inner().os()));
        let (result, errors) = reporting(|report| {
            let policy = request.compile(&machine, &machine, report)?;
            read(
                &policy,
                &backend::lower(&policy, &machine, &request.as_run(target.inner()), report)?,
                &machine,
                report,
            )
        });
        result.ok_or_else(|| Error::rejected(errors))
    }
}
