//! Tells the user of each path that the broker kept the command from changing, once.

use std::collections::HashSet;
use std::sync::Mutex;

use sbxc_compiler::explain::to_allow_writing;
use sbxc_compiler::ir::{Access, Policy, Subject};
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::text::Bytes;

use super::access;
use super::outcome::{Reason, Refusal};
use super::request::REMOVE;
use crate::event::{Barrier, ChangeRefusal, CitedRule, EventSender, JournalGap, Record, Warning};
use crate::sys::lock;

/// How many refusals of one run are reported.
const MAX_REPORTED: usize = 100;

/// What gets only one warning in a run.
#[derive(PartialEq, Eq, Hash)]
enum Topic {
    Path(AbsPath),
    /// A setting in a repository's configuration.
    Setting(AbsPath, String),
    /// All the removals beneath one `.git`, of which `rm -r` tries one for each hook.
    RemovalIn(AbsPath),
    /// A statement that a person could grant.
    Offer(String),
}

pub(super) struct Reporter<'a> {
    access: &'a access::Access<'a>,
    events: EventSender,
    reported: Mutex<HashSet<Topic>>,
    unreadable: std::sync::Once,
}

impl<'a> Reporter<'a> {
    pub fn new(access: &'a access::Access<'a>, events: EventSender) -> Self {
        Self { access, events, reported: Mutex::default(), unreadable: std::sync::Once::new() }
    }

    fn is_new(&self, topic: Topic) -> bool {
        let mut reported = lock(&self.reported);
        let is_new = reported.len() <= MAX_REPORTED && reported.insert(topic);
        if is_new && reported.len() > MAX_REPORTED {
            self.events.send(Warning::TooManyChangesRefused { limit: MAX_REPORTED });
        }
        is_new && reported.len() <= MAX_REPORTED
    }

    pub fn unrecorded(&self, path: AbsPath, cause: JournalGap) {
        if self.is_new(Topic::Path(path.clone())) {
            self.events.send(Warning::ChangeNotRecorded { path, cause });
        }
    }

    pub fn offer(&self, warning: Warning) {
        if let Warning::PathNotGranted { offer, .. } = &warning
            && self.is_new(Topic::Offer(offer.statement.clone()))
        {
            self.events.send(warning);
        }
    }

    pub fn refused(&self, program: impl Fn() -> Bytes, verb: &'static str, Refusal { path, reason }: Refusal) {
        self.events.record(|| Record::RefusedChange { program: program(), operation: verb, path: path.clone() });
        let policy = self.access.judge(&path).policy();
        let is_expected = !matches!(reason, Reason::GitSetting(_)) && expects_refusal(policy, &path);
        let topic = match (path.ancestors().find(|above| above.name() == b".git"), &reason) {
            // An expected refusal is not shown, so it cannot stand for others.
            (Some(git_dir), _) if verb == REMOVE && !is_expected => Topic::RemovalIn(git_dir),
            (_, Reason::GitSetting(name)) => Topic::Setting(path.clone(), name.clone()),
            _ => Topic::Path(path.clone()),
        };
        if !self.is_new(topic) {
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

/// Whether the profile says `expect cannot write` of the path, or of its directory if it is a lock file.
fn expects_refusal(policy: &Policy, refused: &AbsPath) -> bool {
    let covers = |named: &AbsPath| {
        named == refused || (refused.name().ends_with(b".lock") && refused.parent().as_ref() == Some(named))
    };
    policy.expectations.iter().any(|expectation| {
        !expectation.can
            && matches!(&expectation.subject, Subject::Path { access: Access::Write, path } if covers(path))
    })
}
