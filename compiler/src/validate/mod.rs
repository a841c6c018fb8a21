//! Reads each artifact back through a model of its target, and compares it with the evaluator.
//!
//! The models share no logic with the lowerings, so a mistake must be made twice to get through.
//! They judge by what the compiler saw of the host: asking again would turn a change on the host
//! into an internal error.

mod bwrap;
mod gateway;
mod landlock;
mod linux;
mod mounts;
mod native;
mod pins;
mod seatbelt;
mod seccomp;
mod table;
mod witness;

use std::fmt::Display;

pub use self::seatbelt::allows as sbpl_allows;
use crate::backend::grade::Grade;
use crate::backend::{self, Artifact, LaunchFacts, Lowered};
use crate::diagnostic::{Code, Diagnostic};
use crate::host::Host;
use crate::ir::RuleId;
use crate::verify::Verified;

/// How an artifact differs from its policy, in words.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Mismatch(String);

impl Mismatch {
    pub fn at(witness: impl Display, wanted: impl Display, found: impl Display) -> Self {
        Self(format!("for {witness} the policy says {wanted}, but the output gives {found}"))
    }

    pub fn unless(holds: bool, mismatch: &str) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(Self(mismatch.into())) }
    }
}

pub fn check(policy: &Verified, host: &dyn Host, lowered: &Lowered, launch: &LaunchFacts) -> Result<(), Diagnostic> {
    compare(policy, host, lowered, launch).map_err(|mismatch| {
        let message = format!("internal error: the {} output fails validation: {mismatch}", lowered.target.name());
        Diagnostic::new(Code::Mismatch, message)
            .help("this is a bug in sbxc, and nothing was printed or run; please report it with the profile")
    })
}

fn compare(policy: &Verified, host: &dyn Host, lowered: &Lowered, launch: &LaunchFacts) -> Result<(), Mismatch> {
    let grades = &lowered.grades;
    let is_promised = (0..policy.journals.len()).any(|id| grades.of(RuleId::Journal(id)) != Grade::Unenforced);
    Mismatch::unless(!is_promised || lowered.artifact.broker().is_some(), "nothing records the journal")?;
    match &lowered.artifact {
        Artifact::Native(plan) => linux::compare(policy, host, plan, &native::read(plan)?, launch, grades),
        Artifact::Bwrap(plan, groups) => {
            linux::compare(policy, host, plan, &bwrap::read(&backend::bwrap::flatten(groups))?, launch, grades)
        }
        Artifact::Landlock(plan) => {
            linux::compare_process(policy, host, plan, launch)?;
            landlock::compare(policy, host, plan, launch, grades)
        }
        Artifact::Seatbelt(plan) => {
            linux::compare_limits(policy, &plan.limits)?;
            seatbelt::compare(policy, launch, &plan.profile, grades)
        }
    }
}
