//! The policy as an SBPL profile for macOS's `sandbox-exec`.
//!
//! Seatbelt does not simply take the last rule that matches: a specific operation beats its
//! wildcard in either order. So every file rule names the same operations, and among those only
//! position counts, with shallow paths first.

mod baseline;
mod files;
pub mod model;
mod regex;
mod services;
mod writer;

use serde::Serialize;

use self::writer::Writer;
use super::grade::{Grade, Grades, Shortfall};
use super::mounts::{self, Preparation};
use super::{Options, Session, gateway};
use crate::diagnostic::Diagnostic;
use crate::ir::{GrantKind, Rule};
use crate::network::{Host, Hosts};
use crate::path::AbsPath;
use crate::verify::Verified;

#[derive(Clone, Debug, Serialize)]
pub struct SeatbeltPlan {
    pub profile: String,
    pub preparation: Vec<Preparation>,
    pub workdir: AbsPath,
    /// The lines of the profile that each rule gave rise to.
    #[serde(skip)]
    pub lines: Vec<(Rule, String)>,
}

pub fn lower(policy: &Verified, options: &Options, grades: &mut Grades) -> Result<SeatbeltPlan, Vec<Diagnostic>> {
    let session = &options.session;
    let mut writer = Writer::new(policy);
    baseline::process(&mut writer);
    files::rules(policy, session, &mut writer);
    baseline::devices(session, &mut writer);
    services::rules(policy, session, &mut writer);
    grade(policy, session, grades);
    if options.standalone {
        let remote = policy.network.proxied().filter(|rule| rule.pattern.hosts != Hosts::One(Host::Local));
        gateway::leave_closed(remote.map(|rule| &rule.place), "SBPL alone has no proxy, so no host is open", grades);
    }
    let (profile, lines) = writer.finish()?;
    Ok(SeatbeltPlan { profile, preparation: mounts::materialised(policy), workdir: policy.workdir.clone(), lines })
}

fn grade(policy: &Verified, session: &Session, grades: &mut Grades) {
    for (id, grant) in policy.grants.iter().enumerate() {
        if matches!(grant.kind, GrantKind::Scratch) {
            let reason = "Seatbelt cannot put a private directory in place of the host's, so the path is closed";
            let shortfall =
                Shortfall::new(Grade::Narrower, reason, "`sbxc run` gives the command a private `TMPDIR` instead");
            grades.lower(Rule::Grant(id), Shortfall { noticeable: session.scratch.is_none(), ..shortfall });
        }
    }
    for (id, cap) in policy.caps.iter().enumerate() {
        if cap.search.as_ref().is_some_and(|search| !search.except.is_empty()) {
            let reason = "inside a matching directory that appears during the run, the exceptions are open";
            grades.lower(Rule::Cap(id), Shortfall::new(Grade::Launch, reason, "write the glob without `except`"));
        }
    }
    for listen in policy.network.published() {
        let reason = "Seatbelt cannot keep a server to the loopback, so the local network may reach it too";
        grades.lower_statement(
            &listen.place,
            Shortfall::new(Grade::Unenforced, reason, "put the line in `when linux { … }`"),
        );
    }
    let process = &policy.process;
    for place in process.nesting.iter().chain(&process.debugging) {
        let reason = "sbxc does not offer this under Seatbelt";
        grades.lower_statement(place, Shortfall::new(Grade::Narrower, reason, "put the line in `when linux { … }`"));
    }
    for limit in [&process.milliseconds, &process.files, &process.processes].into_iter().flatten() {
        let shortfall =
            Shortfall::new(Grade::Unenforced, "Seatbelt has no limits", "put the line in `when linux { … }`");
        grades.lower_statement(&limit.place, shortfall);
    }
}
