//! Tells the user of each path that the broker kept the command from changing, once.

use std::collections::HashSet;
use std::sync::Mutex;

use sbxc_compiler::explain::to_allow_writing;
use sbxc_compiler::ir::{Access, Subject};
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::text::Bytes;

use super::access;
use super::outcome::{Reason, Refusal};
use crate::event::{Barrier, ChangeRefusal, CitedRule, EventSender, JournalGap, Record, Warning};
use crate::sys::lock;

/// How many refusals of one run are reported.
const MAX_REPORTED: usize = 100;

pub(super) struct Reporter<'a> {
    access: &'a access::Access<'a>,
    events: EventSender,
    /// Each path, with the setting if it is a configuration, or with the statement that is offered.
    reported: Mutex<HashSet<(AbsPath, Option<String>)>>,
    unreadable: std::sync::Once,
}

impl<'a> Reporter<'a> {
    pub fn new(access: &'a access::Access<'a>, events: EventSender) -> Self {
        Self { access, events, reported: Mutex::default(), unreadable: std::sync::Once::new() }
    }

    fn is_new(&self, path: &AbsPath, detail: Option<String>) -> bool {
        let mut reported = lock(&self.reported);
        let is_new = reported.len() <= MAX_REPORTED && reported.insert((path.clone(), detail));
        if is_new && reported.len() > MAX_REPORTED {
            self.events.send(Warning::TooManyChangesRefused { limit: MAX_REPORTED });
        }
        is_new && reported.len() <= MAX_REPORTED
    }

    pub fn unrecorded(&self, path: AbsPath, cause: JournalGap) {
        if self.is_new(&path, None) {
            self.events.send(Warning::ChangeNotRecorded { path, cause });
        }
    }

    pub fn offer(&self, warning: Warning) {
        if matches!(&warning, Warning::PathNotGranted { offer, .. } if self.is_new(&AbsPath::root(), Some(offer.statement.clone())))
        {
            self.events.send(warning);
        }
    }

    pub fn refused(&self, program: impl Fn() -> Bytes, verb: &'static str, Refusal { path, reason }: Refusal) {
        self.events.record(|| Record::RefusedChange { program: program(), operation: verb, path: path.clone() });
        let policy = self.access.judge(&path).policy();
        let setting = if let Reason::GitSetting(name) = &reason { Some(name.clone()) } else { None };
        if !self.is_new(&path, setting) {
            return;
        }
        let git = || policy.repositories.iter().find_map(|repository| repository.baseline.as_ref()?.place.clone());
        let barrier = match reason {
            Reason::Covered(rule) => {
                Barrier::Covered { rule: CitedRule::new(policy, rule), remedy: to_allow_writing(policy, &path) }
            }
            Reason::OnTheWay(Some(rule)) => Barrier::OnTheWay(CitedRule::new(policy, rule)),
            Reason::OnTheWay(None) => Barrier::MountPoint,
            Reason::Unlistable => Barrier::Unlistable,
            Reason::GitFile => Barrier::GitFile(git()),
            Reason::GitSetting(name) => Barrier::GitSetting { name, place: git() },
        };
        let is_foreseen = |named: &AbsPath| {
            *named == path || (path.name().ends_with(b".lock") && path.parent().as_ref() == Some(named))
        };
        let is_expected = !matches!(barrier, Barrier::GitSetting { .. }) && policy.expectations.iter().any(|expectation| {
            !expectation.can && matches!(&expectation.subject, Subject::Path { access: Access::Write, path } if is_foreseen(path))
        });
        self.events.send(Warning::ChangeRefused(ChangeRefusal {
            program: program(),
            verb,
            path,
            barrier,
            is_expected,
        }));
    }

    /// The kernel hides the memory of a program that its user may execute but not read.
    pub fn unreadable(&self) {
        self.unreadable.call_once(|| self.events.send(Warning::CallerUnreadable));
    }
}
