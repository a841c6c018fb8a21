//! What a trace has found so far. Every part of it is bounded.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use sbxc_compiler::ir::Policy;
use sbxc_compiler::network::Destination;
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::source::Place;
use sbxc_compiler::text::Bytes;

use super::access::PathUse;
use super::advisor::{Need, PathKind};
use crate::event::{ConnectionRefusal, TraceGap};
use crate::notify::Operation;

/// Distinct refusals.
const MAX_FINDINGS: usize = 10_000;
/// Distinct paths, programs or hosts that were allowed.
pub(super) const MAX_REMEMBERED: usize = 500_000;

/// How many of the project's files are kept, to be searched for the names of variables.
const MAX_READ: usize = 200;

/// Whether it is the library of a sanitizer that looks for leaks, by tracing its own threads.
pub(super) fn is_sanitizer(path: &AbsPath) -> bool {
    ["libasan.", "liblsan.", "libclang_rt.asan"].iter().any(|name| path.name().starts_with(name.as_bytes()))
}

/// Asks for a launch to be traced, and holds what was found.
#[derive(Clone, Default)]
pub(crate) struct Tracer(Arc<Mutex<Record>>);

impl Tracer {
    /// One that also keeps what was allowed.
    pub fn learning() -> Self {
        Self(Arc::new(Mutex::new(Record { is_learning: true, ..Record::default() })))
    }

    /// Never hold it while asking the host anything: the command may be waiting for it.
    pub fn record(&self) -> MutexGuard<'_, Record> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
pub(crate) struct Record {
    pub is_learning: bool,
    /// `None` if the launch never got as far as the command.
    pub policy: Option<Policy>,
    /// Each with how often it happened.
    pub findings: BTreeMap<Resource, (Finding, u64)>,
    /// The names of the programs that could be executed.
    pub executed: HashSet<Bytes>,
    /// The first files that were read, in the project and among the sanitizers' libraries.
    pub read: BTreeSet<AbsPath>,
    /// What was allowed, when learning.
    pub path_uses: HashSet<PathUse>,
    pub hosts: BTreeSet<Destination>,
    pub gaps: BTreeSet<TraceGap>,
    /// Whether a signal reached a call that was waiting for the tracer, which may make it fail with `EINTR`.
    pub was_interrupted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Resource {
    Path(Need),
    Host(Destination),
}

/// Something that the policy refused.
#[derive(Clone, Debug)]
pub(crate) struct Finding {
    pub resource: Resource,
    /// The first to ask. The proxy does not know its client.
    pub program: Option<Arc<Bytes>>,
    pub why: String,
    /// The deciding line.
    pub source: Option<Place>,
    /// Whether the profile says no on purpose, or no line could say yes.
    pub is_closed: bool,
}

impl Resource {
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
        if let Some((_, times)) = self.findings.get_mut(&finding.resource) {
            *times += 1;
            return None;
        }
        if self.findings.len() == MAX_FINDINGS {
            self.gaps.insert(TraceGap::Full);
            return None;
        }
        self.findings.insert(finding.resource.clone(), (finding.clone(), 1));
        Some(self.findings.len())
    }

    /// The proxy has already told the user why.
    pub fn add_proxy_refusal(&mut self, refusal: &ConnectionRefusal) {
        let (resource, why) = (Resource::Host(refusal.destination.clone()), "the proxy refused it".into());
        self.add(&Finding { resource, program: None, why, source: None, is_closed: refusal.statement().is_none() });
    }

    pub fn allowed(&mut self, path_use: PathUse) {
        if path_use.need.operation == Operation::Execute && self.executed.len() < MAX_REMEMBERED {
            let links = path_use.links.iter().filter(|(_, rest)| rest.is_empty()).map(|(at, _)| at);
            self.executed.extend(links.chain([&path_use.need.path]).map(|path| path.name().into()));
        }
        if let Need { path, operation: Operation::Read | Operation::Execute, kind: PathKind::File } = &path_use.need {
            let is_own = self.policy.as_ref().is_some_and(|policy| path.is_within(&policy.project));
            if (is_own && self.read.len() < MAX_READ) || (is_sanitizer(path) && self.read.len() < 2 * MAX_READ) {
                self.read.insert(path.clone());
            }
        }
        if self.is_learning && self.has_room() {
            self.path_uses.insert(path_use);
        }
    }

    pub fn reached(&mut self, destination: &Destination) {
        if self.is_learning && self.has_room() {
            self.hosts.insert(destination.clone());
        }
    }

    fn has_room(&mut self) -> bool {
        let has_room = self.path_uses.len() + self.hosts.len() < MAX_REMEMBERED;
        if !has_room {
            self.gaps.insert(TraceGap::Full);
        }
        has_room
    }
}
