//! Reads each artifact back through a model of its target, and compares it with the evaluator.
//!
//! The models share no logic with the lowerings, so a fault must be made twice to get through.
//! They judge by what the compiler saw of the host: asking again would turn a change on the host
//! into an internal error.

mod gateway;
mod holds;
mod landlock;
mod linux;
mod mounts;
mod native;
mod sbpl;
mod services;
pub(super) mod table;
mod witness;

use std::fmt::Display;

use super::Session;
use super::seatbelt::model::Profile;
use super::{Artifact, Lowered, bwrap};
use crate::diagnostic::{Code, Diagnostic};
use crate::host::Host;
use crate::verify::Verified;

/// How an artifact differs from its policy, in words.
#[derive(Debug)]
pub(super) struct Mismatch(pub String);

impl Mismatch {
    pub fn at(witness: impl Display, wanted: impl Display, found: impl Display) -> Self {
        Self(format!("for {witness} the policy says {wanted}, but the output gives {found}"))
    }

    pub fn unless(holds: bool, fault: &str) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(Self(fault.into())) }
    }
}

pub fn check(policy: &Verified, host: &dyn Host, lowered: &Lowered, session: &Session) -> Result<(), Diagnostic> {
    compare(policy, host, lowered, session).map_err(|Mismatch(fault)| {
        let message = format!("internal error: the {} output fails validation: {fault}", lowered.target.name());
        Diagnostic::new(Code::Mismatch, message)
            .help("this is a bug in sbxc, and nothing was printed or run; please report it with the profile")
    })
}

fn compare(policy: &Verified, host: &dyn Host, lowered: &Lowered, session: &Session) -> Result<(), Mismatch> {
    match &lowered.artifact {
        Artifact::Native(plan) => linux::compare(policy, host, plan, &native::read(plan), session, &lowered.grades),
        Artifact::Bwrap(plan, groups) => {
            let words = bwrap::flatten(groups);
            linux::compare(policy, host, plan, &bwrap::model::read(&words)?, session, &lowered.grades)
        }
        Artifact::Landlock(plan, allowances) => {
            landlock::compare(policy, host, (plan, allowances), session, &lowered.grades)
        }
        Artifact::Seatbelt(plan) => {
            let profile = Profile::read(&plan.profile)?;
            services::compare(policy, session, &profile)?;
            sbpl::compare(policy, session, &profile, &lowered.grades)
        }
    }
}
