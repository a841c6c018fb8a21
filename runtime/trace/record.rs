//! What a trace has found so far. Every part of it is bounded.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use sbxc_compiler::ir::Policy;
use sbxc_compiler::network::{Destination, Host};
use sbxc_compiler::source::Place;
use sbxc_compiler::text::Bytes;

use super::fold::Need;
use super::gate::Touch;
use super::sighting::Operation;
use crate::launch::event::{Connection, Event, Message};

/// Distinct refusals.
const MOST_FINDINGS: usize = 10_000;
/// Distinct paths, programs or hosts that were allowed.
pub(super) const MOST_REMEMBERED: usize = 500_000;

pub(crate) const INTERRUPTED: &str =
    "signals interrupted calls that were waiting for the tracer; if the command fails only when traced, that is why";

#[derive(Default)]
pub(crate) struct Record {
    pub is_learning: bool,
    /// `None` if the launch never got as far as the command.
    pub policy: Option<Policy>,
    /// Each with how often it happened.
    pub findings: BTreeMap<Subject, (Finding, u64)>,
    /// The names of the programs that could be executed.
    pub executed: HashSet<Bytes>,
    /// What was allowed, when learning.
    pub touches: HashSet<Touch>,
    pub hosts: BTreeSet<Destination>,
    pub gaps: BTreeSet<Gap>,
    /// Whether a signal reached a call that was waiting for the tracer, which may make it fail with `EINTR`.
    pub was_interrupted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Subject {
    Path(Need),
    Host(Destination),
}

/// Something that the policy refused.
#[derive(Clone, Debug)]
pub(crate) struct Finding {
    pub subject: Subject,
    /// The first to ask. The proxy does not know its client.
    pub program: Option<Arc<Bytes>>,
    pub why: String,
    /// The deciding line.
    pub source: Option<Place>,
    /// Whether the profile says no on purpose, or no line could say yes.
    pub is_closed: bool,
}

/// Why a record may lack something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Gap {
    Unreadable,
    Stopped,
    Full,
}

impl Gap {
    pub fn describe(self) -> String {
        let why = match self {
            Self::Unreadable => "the memory of a program could not be read",
            Self::Stopped => "the tracer stopped, and the command went on without it",
            Self::Full => "the command tried more paths than a trace holds",
        };
        format!("the trace is incomplete: {why}")
    }
}

impl Subject {
    pub fn operation(&self) -> Operation {
        match self {
            Self::Path(need) => need.operation,
            Self::Host(_) => Operation::Connect,
        }
    }
}

impl Record {
    /// Gives its number if it is new.
    pub fn add(&mut self, finding: &Finding) -> Option<usize> {
        if let Some((_, times)) = self.findings.get_mut(&finding.subject) {
            *times += 1;
            return None;
        }
        if self.findings.len() == MOST_FINDINGS {
            self.gaps.insert(Gap::Full);
            return None;
        }
        self.findings.insert(finding.subject.clone(), (finding.clone(), 1));
        Some(self.findings.len())
    }

    /// Takes in a refusal of the proxy's, which has told the user why.
    pub fn overhear(&mut self, event: &Event) {
        let Event::Warning(Message { connection: Some(Connection { host, port, statement }), .. }) = event else {
            return;
        };
        let Ok(host) = Host::parse(host) else { return };
        let (subject, why) = (Subject::Host(Destination { host, port: *port }), "the proxy refused it".into());
        self.add(&Finding { subject, program: None, why, source: None, is_closed: statement.is_none() });
    }

    pub fn allowed(&mut self, touch: Touch) {
        if touch.need.operation == Operation::Execute && self.executed.len() < MOST_REMEMBERED {
            let links = touch.links.iter().filter(|(_, rest)| rest.is_empty()).map(|(at, _)| at);
            self.executed.extend(links.chain([&touch.need.path]).map(|path| path.name().into()));
        }
        if self.is_learning && self.has_room() {
            self.touches.insert(touch);
        }
    }

    pub fn reached(&mut self, destination: &Destination) {
        if self.is_learning && self.has_room() {
            self.hosts.insert(destination.clone());
        }
    }

    fn has_room(&mut self) -> bool {
        let has_room = self.touches.len() + self.hosts.len() < MOST_REMEMBERED;
        self.gaps.extend((!has_room).then_some(Gap::Full));
        has_room
    }
}
