//! What became reachable or unreachable between two policies, by meaning.
//!
//! [`diff`] compares two policies as they resolved, here and now. [`diff_everywhere`] adds what the
//! profiles behind them may gain on the other system, with other values, or in other repositories.
//!
//! Each comparison asks one way only: what does `after` allow that `before` did not? Narrowing is
//! the same question with the policies swapped.

#![deny(clippy::wildcard_enum_match_arm)]

mod network;
mod paths;
mod process;
mod requests;
mod safeguards;
mod symbolic;
mod variables;

use serde::Serialize;

pub use self::symbolic::Settings;
use crate::host::Host;
use crate::ir::Policy;
use crate::load::Entry;
use crate::source::Place;

#[derive(Debug, Serialize)]
pub struct Difference {
    /// Whether `new` allows anything that `old` does not, or might.
    pub widened: bool,
    pub changes: Vec<Change>,
}

#[derive(Debug, Serialize)]
pub struct Change {
    pub direction: Direction,
    /// `read`, `write`, `device`, `scratch`, `env`, `connect` and so on.
    pub kind: &'static str,
    /// A path or name at which the two differ.
    pub witness: String,
    /// False when sbxc cannot tell, and so assumes the worst.
    pub certain: bool,
    /// When the change applies, if it does not show here and now: `on macOS`, `when DATA is set`.
    pub condition: Option<String>,
    pub old: Side,
    pub new: Side,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    Widened,
    Narrowed,
}

/// What one policy says of the witness.
#[derive(Clone, Debug, Serialize)]
pub struct Side {
    pub verdict: String,
    pub source: Option<Place>,
}

impl Side {
    fn new(verdict: impl Into<String>, source: Option<&Place>) -> Self {
        Self { verdict: verdict.into(), source: source.cloned() }
    }
}

/// A certain widening: something that `after` allows and `before` does not.
fn gain(kind: &'static str, witness: impl Into<String>, before: Side, after: Side) -> Change {
    let (direction, witness) = (Direction::Widened, witness.into());
    Change { direction, kind, witness, certain: true, condition: None, old: before, new: after }
}

/// Compares two policies as they resolved.
pub fn diff(old: &Policy, new: &Policy) -> Difference {
    difference(gains(old, new), gains(new, old))
}

/// What a policy allows beyond a ceiling. Private space and a variable's fixed value give the command nothing of the host's.
pub fn excess(ceiling: &Policy, policy: &Policy, host: &dyn Host) -> Vec<Change> {
    let is_harmless = |change: &Change| match change.kind {
        "env" => {
            variables::is_harmless_assignment(&ceiling.environment, &policy.environment, change.witness.as_bytes())
        }
        kind => kind == "scratch",
    };
    gains(ceiling, policy)
        .into_iter()
        .filter(|change| !is_harmless(change))
        .chain(variables::bound_beyond_ceiling(ceiling, policy, host))
        .collect()
}

/// Compares two profiles in every setting. Each comes with the policy that it resolved to here.
pub fn diff_everywhere(old: (&Entry, &Policy), new: (&Entry, &Policy), settings: &Settings<'_>) -> Difference {
    let [gained, lost] = [(old, new), (new, old)].map(|(before, after)| {
        let mut changes = gains(before.1, after.1);
        changes.extend(symbolic::gains([before.0, after.0], settings, &changes));
        changes
    });
    difference(gained, lost)
}

fn difference(mut changes: Vec<Change>, lost: Vec<Change>) -> Difference {
    let widened = !changes.is_empty();
    let reverse =
        |change: Change| Change { direction: Direction::Narrowed, old: change.new, new: change.old, ..change };
    changes.extend(lost.into_iter().map(reverse));
    Difference { widened, changes }
}

/// An `ask` counts as granted. A grant in its place is a gain too, since no person is asked any more.
fn gains(before: &Policy, after: &Policy) -> Vec<Change> {
    let mut changes = granted_gains(before, after);
    if before.has_asks() || after.has_asks() {
        let mut more = granted_gains(&before.granting_asks(), &after.granting_asks());
        more.retain(|new| changes.iter().all(|known| (known.kind, &known.witness) != (new.kind, &new.witness)));
        changes.extend(more);
    }
    changes
}

fn granted_gains(before: &Policy, after: &Policy) -> Vec<Change> {
    // No `..` here or below: a new kind of grant must not compile until it is compared.
    let Policy {
        grants: _,
        caps: _,
        asks: _,
        journals: _,
        repositories: _,
        environment,
        network,
        process,
        os: _,
        home: _,
        project: _,
        workdir: _,
        files: _,
        configuration: _,
        state: _,
        sources: _,
        expectations: _,
        notes: _,
        hidden_includes: _,
        nodes: _,
        indexes: _,
    } = after;
    let mut changes = paths::gains(before, after);
    changes.extend(variables::gains(&before.environment, environment));
    changes.extend(network::gains(&before.network, network));
    changes.extend(requests::gains(&before.network, network));
    changes.extend(requests::secret_gains(before, after));
    changes.extend(process::gains(&before.process, process));
    changes
}
