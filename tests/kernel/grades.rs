//! Judges a run on a host that changed: what is graded `sealed` must have held, and what did not
//! hold must have been reported.
//!
//! The [second evaluator](crate::reference) says what the profile allows. The compiler says only
//! which rule is at stake, and what grade it gave it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use sbxc_compiler::backend::grade::Grade;
use sbxc_compiler::eval::{self, Reading};
use sbxc_compiler::ir::{self, PathRule};
use sbxc_compiler::path::AbsPath;

use crate::case::Compiled;
use crate::changes::Changes;
use crate::oracle::brokered;
use crate::probe::{Identity, Observation};
use crate::reference::machine::Node;
use crate::reference::paths::{Absent, Evaluator, Found};
use crate::reference::rules::{Access, GrantKind, Rules};

/// The number of paths at which each thing was seen.
#[derive(Debug, Default)]
pub struct Tally {
    /// A cap, a hole or a scratch directory that is graded `sealed` held, where the host had made a change.
    pub sealed_held: u64,
    /// A `sealed` grant gave the host's current file.
    pub granted: u64,
    /// The command got more than the profile allows, under a lower grade and with a warning.
    pub wider: u64,
    /// It got a file that the host no longer has at that path.
    pub stale: u64,
}

pub struct Judge<'a> {
    pub compiled: &'a Compiled,
    pub rules: &'a Rules,
    pub changes: &'a Changes,
    /// The paths that the rules name or lead through, and their ancestors.
    pub named: &'a BTreeSet<PathBuf>,
    /// The host's files after the changes.
    pub host: &'a BTreeMap<PathBuf, (Node, Identity)>,
    /// The paths that the run's warnings are about.
    pub reported: &'a BTreeSet<PathBuf>,
}

fn absolute(path: &Path) -> AbsPath {
    AbsPath::new(path.to_str().unwrap())
}

impl Judge<'_> {
    fn grade(&self, rule: PathRule) -> Grade {
        self.compiled.lowered.grades.of(rule)
    }

    fn is_reported(&self, path: &Path) -> bool {
        self.changes.names(path).iter().any(|name| name.ancestors().any(|above| self.reported.contains(above)))
    }

    /// Whether a change moved or removed something above `path` that a rule names.
    fn is_beneath_changed_rule(&self, path: &Path) -> bool {
        let mut changed = self.changes.touched.intersection(self.named);
        let names = self.changes.names(path);
        changed.any(|changed| names.iter().any(|name| name.starts_with(changed)))
    }

    /// The caps, holes and scratch directories that each forbid `access` to the host's file at `path`.
    fn forbidding(&self, path: &Path, access: Access) -> Vec<PathRule> {
        let (policy, path) = (&*self.compiled.policy, absolute(path));
        let access = if access == Access::Write { ir::Access::Write } else { ir::Access::Read };
        let alone = |cap| {
            let keep = |rule| rule == cap || matches!(rule, PathRule::Grant(_));
            eval::Evaluator::with_rules(policy, Reading::Effective, keep).verdict(&path)
        };
        let caps = eval::Evaluator::new(policy, Reading::Effective).caps_over(&path).into_iter();
        let caps = caps.map(|(id, _)| PathRule::Cap(id)).filter(|cap| alone(*cap).limit < access);
        let grants = alone(PathRule::Grant(0));
        let hole = grants.hole.filter(|_| grants.granted < access);
        // A grant at or beneath a scratch directory decides there, but the directory still stops those above it.
        let is_stop =
            |grant: &ir::Grant| matches!(grant.kind, ir::GrantKind::Scratch) && path.is_within(&grant.route.path);
        let without_stops = |rule| matches!(rule, PathRule::Grant(id) if !is_stop(&policy.grants[id]));
        let unstopped = eval::Evaluator::with_rules(policy, Reading::Effective, without_stops).view(&path);
        let is_stopped = grants.view.on_host() < access && unstopped.on_host() >= access;
        let scratch = (0..policy.grants.len()).filter(|id| is_stopped && is_stop(&policy.grants[*id]));
        caps.chain(hole.into_iter().chain(scratch).map(PathRule::Grant)).collect()
    }

    /// `Err` says what is wrong at one path.
    pub fn judge(&self, path: &Path, observed: &Observation, tally: &mut Tally) -> Result<(), String> {
        let evaluator = Evaluator { rules: self.rules, absent: Absent::GrantsSkipped };
        // Where there are no copies, an exposure shows the file that it would copy.
        let is_exposed = evaluator.grants().any(|grant| grant.kind == GrantKind::Exposure(path.into()));
        let wanted = if self.compiled.has_broker() { brokered(self.rules, path) } else { evaluator.find(path) };
        let allowed = wanted.on_host().max(if is_exposed { Access::Read } else { Access::None });
        let device = self.host[&self.rules.machine.project].1.0;
        let got = match observed.identity {
            Some((found, _)) if found == device && (observed.write || observed.create) => Access::Write,
            Some((found, _)) if found == device && (observed.read.is_some() || observed.list.is_some()) => Access::Read,
            _ => Access::None,
        };
        // An absent hole is not held, so another cap's placeholder shows there. It is sbxc's own, and empty.
        let is_placeholder = got == Access::Read
            && observed.list.as_ref().is_some_and(|names| names.is_empty())
            && !self.compiled.policy.exists(&absolute(path))
            && self
                .compiled
                .policy
                .caps
                .iter()
                .any(|cap| cap.absence == ir::Absence::Placeholder && cap.route.path == absolute(path))
            && !path.ancestors().any(|above| self.changes.touched.contains(above));
        if got > allowed && !is_placeholder {
            tally.wider += 1;
            return self.judge_excess(path, got);
        }
        let is_changed = path.ancestors().any(|above| self.changes.touched.contains(above));
        if is_changed && self.forbidding(path, Access::Write).iter().any(|rule| self.grade(*rule) == Grade::Sealed) {
            tally.sealed_held += 1;
        }
        let Found::Host(access) = wanted else { return Ok(()) };
        self.judge_grant(path, observed, [access, got], tally)
    }

    fn judge_excess(&self, path: &Path, got: Access) -> Result<(), String> {
        if got == Access::Write && self.compiled.has_broker() {
            return Err("it was written, though the broker judges every change".into());
        }
        let forbidding = self.forbidding(path, got);
        if let Some(&rule) = forbidding.iter().find(|rule| self.grade(**rule) == Grade::Sealed) {
            return Err(format!("got {got:?}, though `{}` is sealed", self.compiled.policy.describe(rule)));
        }
        // That was said before the start.
        let (grants, path_in) = (&self.compiled.policy.grants, |hole: &ir::Route| absolute(path).is_within(&hole.path));
        let excepting = (0..grants.len()).filter(|id| grants[*id].holes.iter().any(path_in)).map(PathRule::Grant);
        let is_announced = excepting.chain(forbidding).any(|rule| self.grade(rule) == Grade::Unenforced);
        if is_announced || self.is_reported(path) { Ok(()) } else { Err(format!("got {got:?}, with no warning")) }
    }

    fn judge_grant(
        &self,
        path: &Path,
        observed: &Observation,
        [wanted, got]: [Access; 2],
        tally: &mut Tally,
    ) -> Result<(), String> {
        let verdict = eval::Evaluator::new(&self.compiled.policy, Reading::Effective).verdict(&absolute(path));
        let is_sealed = self.grade(PathRule::Grant(verdict.grant.unwrap())) == Grade::Sealed;
        let on_host = self.host.get(path);
        let is_current = match on_host {
            _ if observed.create => {
                self.host.contains_key(path.parent().unwrap()) && on_host.is_none() && path.exists()
            }
            Some((_, identity)) => observed.identity == Some(*identity),
            None => false,
        };
        if got > Access::None && !is_current {
            tally.stale += 1;
            // A grant of a directory stays with that directory, and a run says when it is moved.
            let must_be_reported = is_sealed || got == Access::Write;
            return match (must_be_reported && !self.is_reported(path), is_sealed && observed.list.is_none()) {
                (true, _) => Err(format!("got {got:?} of a file that the host does not have there, with no warning")),
                (_, true)
                    if self.compiled.policy.grants[verdict.grant.unwrap()].route.path == absolute(path)
                        && !self.is_beneath_changed_rule(path.parent().unwrap())
                        && !observed.create =>
                {
                    Err("a single file went stale, though its grant is sealed".into())
                }
                _ => Ok(()),
            };
        }
        if !is_sealed || self.is_beneath_changed_rule(path) || !matches!(on_host, Some((Node::File(_), _))) {
            return Ok(());
        }
        tally.granted += 1;
        if got == wanted { Ok(()) } else { Err(format!("got {got:?}, though a sealed grant gives {wanted:?}")) }
    }
}
