//! What a profile may gain in any *setting*: on either system, with any values of the launcher's
//! variables, `--set` and `--env`, and with any repositories. No value is ever tried.
//!
//! A rule is *fixed* if it holds no variable, and *open* otherwise. What `git` adds to its tree, and
//! what `git write` protects, are open rules. For each system, three things are checked:
//!
//! 1. The fixed rules alone are resolved, and compared exactly, as in [`super::diff`].
//! 2. Each open grant of `after` has a *twin* in `before`: a grant that is as wide, on an equal
//!    [`term`]. Equal terms have equal values in every setting. If an open grant is a carve-out or an
//!    override, each fixed grant of `after` has a twin too, or lies in a fixed grant of `before`.
//! 3. Each cap of `before` that is open, or that an open grant of `after` could meet, has a twin in
//!    `after` that is as tight. Whatever opens that twin has itself a twin that opened the cap.
//!
//! # Why that is enough
//!
//! Take any setting in which both profiles compile, and a path at which `after` gives some access to
//! the host's file. Access is the least of the widest grant and of each cap, so `before` gives it too
//! if some grant of `before` does and no cap of `before` takes it away.
//!
//! - Suppose that an open grant of `after` gives that access there, or opens a cap for the grant that
//!   does. Then a grant of `before` gives it, by 2. Every cap that could take it away has a twin, by
//!   3. That twin lets the access through, so something opens it there, and so something opened the cap.
//! - Otherwise the fixed rules of `after` give it alone. So do the fixed rules of `before`, by 1, and
//!   its open caps yield by 3, as above.
//!
//! A `scratch` stops the grants above it, so one that is open, or could meet an open grant, needs a
//! twin as a cap does. Where one is open, a grant may be stopped although one beneath it is not, so
//! fixed grants need twins too. Hosts and variables have the same form, with no paths. An `env drop`
//! always needs a twin, and so does an `env set`, since `--env` is an open grant of every name.
//!
//! A rule with no twin is reported, whether or not some setting shows a gain. The work is at most the
//! product of the numbers of rules, and past [`STEPS`] the comparison is undecided.
//!
//! # What is taken as it is
//!
//! The profile files, the home, the project, and where the symlinks in fixed paths lead. Also the caps
//! that a search of the host derives: on hard links, second mounts, and the targets of symlinks that a
//! glob matches. Those, and the aliases of `~`, only take away, and [`super::diff`] compares them as
//! they are here. Of those aliases, only one loss is looked for: a cap that no longer starts at `~`.

mod host;
mod items;
mod merge;
mod outline;
mod paths;
mod scope;
mod split;
mod term;
mod variables;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use sbxc_grammar::ast::{Kind, Statement};

use self::host::FixedHost;
use self::outline::Outline;
use self::scope::Scope;
use self::term::Terms;
use super::{Change, Side, gain};
use crate::diagnostic::{Code, Diagnostic, Report};
use crate::host::{Host, Os};
use crate::ir::Policy;
use crate::load::{self, Entry, Library, Units};
use crate::locate::Locator;
use crate::resolve::{self, Inputs};
use crate::source::Place;
use crate::text::{Bytes, visible};

/// How many pairs of rules one comparison may look at.
const STEPS: usize = 50_000_000;

/// The settings that two profiles are compared in.
pub struct Settings<'a> {
    pub library: Library<'a>,
    pub host: &'a dyn Host,
    pub project: Option<&'a Bytes>,
    /// Parameters that have this value in every setting.
    pub pinned: &'a BTreeMap<String, Bytes>,
    /// Whether the host's own system is the only one.
    pub one_system: bool,
}

/// A profile as one system reads it.
struct Profile {
    outline: Outline,
    fixed: Policy,
}

/// Why two profiles cannot be compared at all.
#[derive(Clone)]
struct Undecided(Side);

impl Undecided {
    fn too_large() -> Self {
        Self(Side::new("the profiles are too large to compare", None))
    }

    fn from_error(error: &Diagnostic) -> Self {
        Self(Side::new(&error.message, error.labels.first().map(|label| &label.place)))
    }
}

struct Budget(Cell<Option<usize>>);

impl Budget {
    /// Whether there were that many steps left.
    fn spend(&self, steps: usize) -> bool {
        self.0.set(self.0.get().and_then(|left| left.checked_sub(steps)));
        self.0.get().is_some()
    }
}

/// The rules that have no twin.
#[derive(Default)]
struct Findings(Vec<Change>);

impl Findings {
    /// The witness is the rule's string, as it is written.
    fn add(&mut self, kind: &'static str, rule: &Place, condition: &str, before: Side, after: Side) {
        self.add_named(kind, rule.text(), condition, before, after);
    }

    fn add_named(&mut self, kind: &'static str, name: &str, condition: &str, before: Side, after: Side) {
        let change = gain(kind, visible(name), before, after);
        self.0.push(Change { certain: false, condition: Some(condition.into()), ..change });
    }
}

/// What `after` may gain in some setting, besides the `known` changes.
pub(super) fn gains([before, after]: [&Entry; 2], settings: &Settings<'_>, known: &[Change]) -> Vec<Change> {
    let load = |os| Ok([settings.load(before, os)?, settings.load(after, os)?]);
    let compare = |profiles: &Result<[Units; 2], Undecided>, tree: FixedHost<'_>| {
        let compared = profiles.as_ref().map_err(Undecided::clone).and_then(|both| settings.compare(both, &tree));
        compared.unwrap_or_else(|cause| vec![undecided(cause)])
    };
    let (tree, here) = (|os| FixedHost::new(settings.host, os), settings.host.facts().os);
    let ours = load(here);
    let mut changes = compare(&ours, tree(here));
    if !settings.one_system {
        let there = if here == Os::Linux { Os::Macos } else { Os::Linux };
        let theirs = load(there);
        let mut elsewhere = compare(&theirs, tree(there));
        // This host's symlinks say nothing of the paths that are written for the other system.
        if !statements(&ours).eq(statements(&theirs)) {
            let without_links = |profiles, os| compare(profiles, tree(os).without_links(&settings.project()));
            elsewhere.extend(merge::only_in(without_links(&theirs, there), &without_links(&ours, here)));
        }
        changes = merge::systems((here, changes), (there, elsewhere));
    }
    merge::besides(changes, known)
}

fn statements(profiles: &Result<[Units; 2], Undecided>) -> impl Iterator<Item = &Statement> {
    profiles.iter().flatten().flat_map(|units| &units.list).flat_map(|unit| &unit.statements)
}

fn undecided(Undecided(cause): Undecided) -> Change {
    Change { certain: false, ..gain("profile", "as a whole", Side::new("not compared", None), cause) }
}

impl Settings<'_> {
    fn project(&self) -> Vec<u8> {
        let cwd = &self.host.facts().cwd;
        self.project.map_or_else(|| cwd.bytes().into(), |project| cwd.spell(project))
    }

    /// Profiles with an `ask` are compared twice: before anyone has granted anything, and after they have granted all.
    fn compare(&self, both: &[Units; 2], tree: &FixedHost<'_>) -> Result<Vec<Change>, Undecided> {
        let mut changes = self.compare_once(both, false, tree)?;
        let mut all = both.iter().flat_map(|units| &units.list).flat_map(|unit| &unit.statements);
        if all.any(|statement| matches!(statement.kind, Kind::AskPaths { .. } | Kind::AskConnect(_))) {
            changes.extend(self.compare_once(both, true, tree)?);
        }
        Ok(changes)
    }

    fn compare_once(
        &self,
        [before, after]: &[Units; 2],
        grants_asks: bool,
        tree: &FixedHost<'_>,
    ) -> Result<Vec<Change>, Undecided> {
        // A launch of `after` refuses any other `--set`.
        let settable: BTreeSet<_> = after.parameters().map(String::from).collect();
        let mut terms = Terms::new(tree.facts().home.as_deref().unwrap_or_default(), &self.project());
        let mut read = |units| self.read(units, grants_asks, &settable, &mut terms, tree);
        let (before, after) = (read(before)?, read(after)?);

        let mut findings = Findings(super::gains(&before.fixed, &after.fixed));
        // Here and now, a rule that only one side has may hide a gain of the fixed parts.
        let unshared = before.outline.open.symmetric_difference(&after.outline.open);
        let condition = terms.condition(unshared.copied());
        for change in &mut findings.0 {
            change.certain &= condition.is_none();
            if tree.facts().os == self.host.facts().os {
                change.condition.clone_from(&condition);
            }
        }
        let budget = Budget(Cell::new(Some(STEPS)));
        paths::gains(&before, &after, &budget, &mut findings);
        variables::gains(&before, &after, &budget, &mut findings);
        items::gains(&before, &after, &mut findings);
        if budget.spend(0) { Ok(findings.0) } else { Err(Undecided::too_large()) }
    }

    fn load(&self, entry: &Entry, os: Os) -> Result<Units, Undecided> {
        let mut report = Report::default();
        let units = load::load(entry, self.library, os, &mut report);
        report.iter().find(|error| error.is_error()).map_or(Ok(units), |error| Err(Undecided::from_error(error)))
    }

    fn read(
        &self,
        units: &Units,
        grants_asks: bool,
        settable: &BTreeSet<String>,
        terms: &mut Terms,
        tree: &FixedHost<'_>,
    ) -> Result<Profile, Undecided> {
        let scope = Scope::new(units, self.pinned, settable);
        let (project, set) = (self.project.cloned(), scope.settings());
        let (outline, fixed) = split::split(units, grants_asks, scope, terms, Locator::new(tree))?;
        let inputs = Inputs { project, set, foreign: true, assume_no_hard_links: true, ..Inputs::default() };
        let mut report = Report::for_launch();
        let fixed = resolve::resolve(&fixed, tree, &inputs, &mut report);
        // These errors leave every fixed rule in the policy.
        let harmless = [Code::RequiredAbsent, Code::StrayException, Code::ExposureRefused, Code::UnknownName];
        match (report.iter().find(|error| error.is_error() && !harmless.contains(&error.code)), fixed) {
            (Some(error), _) => Err(Undecided::from_error(error)),
            (None, Some(fixed)) if !report.is_full() => Ok(Profile { outline, fixed }),
            (None, _) => Err(Undecided::too_large()),
        }
    }
}
