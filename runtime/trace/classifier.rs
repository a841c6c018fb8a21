//! The thread that follows each observed call on the host, and keeps what the policy had a part in.

use rustix::fs::{AtFlags, CWD};
use sbxc_compiler::eval::View;
use sbxc_compiler::host::FileKind;
use sbxc_compiler::ir::{Access, PathRule};
use sbxc_compiler::locate::{End, Locator};
use sbxc_compiler::path::{AbsPath, PathMap};

use super::access::{AccessCheck, PathUse, RefusalCause};
use super::advisor::{Advisor, Need, PathKind};
use super::network::NetworkCheck;
use super::queue::Batches;
use super::record::{Finding, MAX_REMEMBERED, Resource, Tracer};
use super::summary;
use crate::host::{interpreter, os_path};
use crate::launch::ObservedSandbox;
use crate::notify::{Intent, ObservedCall, Operation};

/// Refusals past this many are only in the summary.
const MAX_EVENTS: usize = 1000;

struct Classifier<'a> {
    sandbox: &'a ObservedSandbox,
    tracer: &'a Tracer,
    access: AccessCheck<'a>,
    advisor: Advisor<'a>,
    network: NetworkCheck<'a>,
    /// Sockets and scratch files of the command's own, which are not the host's of the same name.
    made: PathMap<()>,
    /// The programs whose interpreter has been classified.
    opened: PathMap<()>,
}

pub(super) fn run(sandbox: &ObservedSandbox, tracer: &Tracer, mut batches: Batches) {
    let ObservedSandbox { policy, machine, .. } = sandbox;
    let (access, advisor, network) = (
        AccessCheck::under(policy, sandbox.broker.as_ref()),
        Advisor::new(policy, machine),
        NetworkCheck::new(sandbox),
    );
    let mut classifier =
        Classifier { sandbox, tracer, access, advisor, network, made: PathMap::default(), opened: PathMap::default() };
    classifier.start(&mut Locator::new(machine));
    for batch in &mut batches {
        // A locator remembers, and the command changes the host.
        let mut locator = Locator::new(machine);
        batch.iter().for_each(|call| classifier.classify(call, &mut locator));
    }
}

impl Classifier<'_> {
    fn start(&mut self, locator: &mut Locator<'_>) {
        let (sandbox, program) = (self.sandbox, std::sync::Arc::new("sbxc".into()));
        let ask = |operation, path: &[u8]| ObservedCall {
            program: std::sync::Arc::clone(&program),
            intent: Intent::Path { operation, spelled: sandbox.policy.workdir.spell(path), follow: true },
        };
        self.classify(&ask(Operation::Stat, b"."), locator);
        for path in &sandbox.candidates {
            self.classify(&ask(Operation::Execute, path), locator);
            if !self.tracer.record().executed.is_empty() {
                break;
            }
        }
    }

    fn classify(&mut self, call: &ObservedCall, locator: &mut Locator<'_>) {
        let (operation, spelled, follow) = match &call.intent {
            Intent::Path { operation, spelled, follow } => (*operation, spelled, *follow),
            Intent::Bind { port } => return self.network.bound(*port),
            Intent::OwnSocket(spelled) => {
                if self.made.len() < MAX_REMEMBERED
                    && let Ok(found) = locator.locate(spelled)
                {
                    self.made.insert(found.route.path, ());
                }
                return;
            }
            Intent::Connect(address) => {
                if let Some(finding) = self.network.refusal(*address) {
                    self.keep(finding, call);
                }
                return;
            }
        };
        let Some(path_use) = locate_use(locator, operation, spelled, follow).filter(|path_use| !self.is_own(path_use))
        else {
            return;
        };
        let Need { path, kind, .. } = path_use.need.clone();
        // A link that leads nowhere is as absent as a file that is.
        if kind == PathKind::Absent && (operation.access() == Access::Read || operation == Operation::Connect) {
            return;
        }
        let refusals = self.access.refusals(&path_use, &self.advisor);
        if refusals.is_empty() {
            self.remember(&path_use.need);
            self.tracer.record().allowed(path_use);
            if operation == Operation::Execute && kind == PathKind::File {
                self.classify_interpreter(&path, call, locator);
            }
        } else if self.would_work_outside(&path_use.need, locator) {
            refusals.into_iter().for_each(|(need, cause)| self.keep(self.finding(need, cause), call));
        }
    }

    /// The kernel opens it without a call.
    fn classify_interpreter(&mut self, program: &AbsPath, call: &ObservedCall, locator: &mut Locator<'_>) {
        if self.opened.len() >= MAX_REMEMBERED || self.opened.insert(program.clone(), ()).is_some() {
            return;
        }
        // Scripts can name each other without end, but the kernel gives up after a few.
        let mut next = program.clone();
        for _ in 0..5 {
            let named = interpreter(os_path(&next)).filter(|path| path.starts_with(b"/"));
            let Some(path_use) = named.and_then(|path| locate_use(locator, Operation::Execute, &path, true)) else {
                return;
            };
            if path_use.need.kind != PathKind::File {
                return;
            }
            next = path_use.need.path.clone();
            let refusals = self.access.refusals(&path_use, &self.advisor);
            if !refusals.is_empty() {
                return refusals.into_iter().for_each(|(need, cause)| self.keep(self.finding(need, cause), call));
            }
            self.tracer.record().allowed(path_use);
        }
    }

    fn is_own(&self, PathUse { need, links }: &PathUse) -> bool {
        let first = links.first().map_or(&need.path, |(at, _)| at);
        let is_made = match need.operation {
            Operation::Connect => self.made.contains_key(&need.path),
            operation => {
                operation.access() == Access::Read
                    && self.access.enforced.view(first) == View::SCRATCH
                    && self.made.contains_key(first)
            }
        };
        is_made || self.sandbox.scratch.as_ref().is_some_and(|scratch| need.path.is_within(scratch))
    }

    fn remember(&mut self, Need { operation, path, kind }: &Need) {
        let is_ambiguous = *kind == PathKind::Socket
            || (*kind != PathKind::Absent && self.access.enforced.view(path) == View::SCRATCH);
        if operation.makes_something() && is_ambiguous && self.made.len() < MAX_REMEMBERED {
            self.made.insert(path.clone(), ());
        }
    }

    /// Whether the sandbox is to blame, and not a missing file or the file's own mode.
    fn would_work_outside(&self, need: &Need, locator: &mut Locator<'_>) -> bool {
        use rustix::fs::Access as Mode;
        let Need { operation, path, kind } = need;
        let mut is_directory = |path: &AbsPath| locator.look(path) == Ok(Some(FileKind::Directory));
        let (place, mode) = match operation {
            Operation::Stat => return self.sandbox.has_mounts,
            Operation::Connect if *kind != PathKind::Socket => return false,
            Operation::MakeDirectory if *kind != PathKind::Absent => return self.sandbox.has_mounts,
            // Many programs try the deepest directory first, and the only name that they give is this.
            Operation::MakeDirectory => (path.ancestors().find(&mut is_directory), Mode::WRITE_OK),
            _ if *kind == PathKind::Absent && !operation.makes_something() => return false,
            _ if need.changes_parent() => (path.parent().filter(&mut is_directory), Mode::WRITE_OK),
            Operation::Read | Operation::List => (Some(path.clone()), Mode::READ_OK),
            Operation::Execute => (Some(path.clone()), Mode::EXEC_OK),
            _ => (Some(path.clone()), Mode::WRITE_OK),
        };
        // Python tries to keep what it compiled beside each source, and does as well without.
        let is_bytecode =
            operation.access() == Access::Write && path.prefixes().any(|up| up.ends_with(b"/__pycache__"));
        !is_bytecode
            && place.is_some_and(|place| rustix::fs::accessat(CWD, os_path(&place), mode, AtFlags::EACCESS).is_ok())
    }

    fn finding(&self, need: Need, cause: RefusalCause) -> Finding {
        let policy = &self.sandbox.policy;
        let (rule, verb) = match cause {
            RefusalCause::Closed(rule @ PathRule::Cap(_)) => (Some(rule), "covers it"),
            RefusalCause::Closed(rule) => (Some(rule), "excepts it"),
            _ if need.operation == Operation::Connect => (None, "no `socket` names it"),
            RefusalCause::NotGranted => (None, "no grant covers it"),
            RefusalCause::Insufficient(rule) if self.access.enforced.view(&need.path) == View::WRITE => {
                (Some(rule), "does not cover its directory")
            }
            RefusalCause::Insufficient(rule) => (Some(rule), "leaves it read-only"),
            RefusalCause::Scratch(rule) => (Some(rule), "hides the host's"),
        };
        let source = rule.and_then(|rule| policy.place(rule)).cloned();
        let why = match rule.zip(source.as_ref()) {
            Some((rule, place)) => format!("`{}` ({place}) {verb}", policy.describe(rule)),
            None => verb.into(),
        };
        Finding {
            resource: Resource::Path(need),
            program: None,
            why,
            source,
            is_closed: matches!(cause, RefusalCause::Closed(_)),
        }
    }

    fn keep(&self, finding: Finding, call: &ObservedCall) {
        let finding = Finding { program: Some(call.program.clone()), ..finding };
        let number = self.tracer.record().add(&finding);
        if number.is_some_and(|number| number <= MAX_EVENTS) {
            self.sandbox.events.send(summary::note(&finding, &self.advisor));
        }
    }
}

/// `None` for a path that is not the host's, or that the host would itself refuse to look up.
fn locate_use(locator: &mut Locator<'_>, operation: Operation, spelled: &[u8], follow: bool) -> Option<PathUse> {
    let found = locator.locate(spelled).ok()?;
    let mut links: Vec<_> = found.route.links.into_iter().map(|link| (link.at, link.rest)).collect();
    let follows_last = follow || spelled.ends_with(b"/");
    let last = if follows_last { None } else { links.iter().position(|(_, rest)| rest.is_empty()) };
    let (path, kind) = match (last.and_then(|last| links.split_off(last).into_iter().next()), found.end) {
        (Some((link, _)), _) => (link, PathKind::Unfollowed),
        (None, End::System | End::Blocked { .. }) => return None,
        (None, End::Absent) => (found.route.path, PathKind::Absent),
        (None, End::Present(kind)) => (found.route.path, kind.into()),
    };
    let operation =
        if operation == Operation::Read && kind == PathKind::Directory { Operation::List } else { operation };
    Some(PathUse { need: Need { operation, path, kind }, links })
}
