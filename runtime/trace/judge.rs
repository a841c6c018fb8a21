//! The thread that follows each sighting on the host, and keeps what the policy had a part in.

use rustix::fs::{AtFlags, CWD};
use sbxc_compiler::eval::View;
use sbxc_compiler::host::FileKind;
use sbxc_compiler::ir::{Access, Policy, Rule};
use sbxc_compiler::locate::{End, Locator};
use sbxc_compiler::path::{AbsPath, PathMap};

use super::fold::{Guide, Kind, Need};
use super::gate::{Cause, Gate, Touch};
use super::interpreter::interpreter;
use super::network::Wall;
use super::record::{Finding, MOST_REMEMBERED, Subject};
use super::sighting::{Asked, Operation, Sighting};
use super::{Batches, Tracer, summary};
use crate::host::{Machine, os_path};
use crate::launch::aside::Voice;

/// Refusals past this many are only in the summary.
const MOST_EVENTS: usize = 1000;

/// The sandbox that is traced.
pub(crate) struct Setting {
    pub policy: Policy,
    pub machine: Machine,
    pub voice: Voice,
    /// The paths that were tried for the command itself, before its calls could be read.
    pub candidates: Vec<Vec<u8>>,
    pub proxy: Option<u16>,
    /// False on `landlock`, where every path can be looked at.
    pub has_mounts: bool,
    /// What stands in for `scratch` there.
    pub scratch: Option<AbsPath>,
}

struct Judge<'a> {
    setting: &'a Setting,
    tracer: &'a Tracer,
    gate: Gate<'a>,
    guide: Guide<'a>,
    wall: Wall<'a>,
    /// Sockets and scratch files of the command's own, which are not the host's of the same name.
    made: PathMap<()>,
    /// The programs whose interpreter has been judged.
    opened: PathMap<()>,
}

pub(super) fn run(setting: &Setting, tracer: &Tracer, mut batches: Batches) {
    let Setting { policy, machine, .. } = setting;
    let (gate, guide, wall) = (Gate::new(policy), Guide::new(policy, machine), Wall::new(setting));
    let mut judge = Judge { setting, tracer, gate, guide, wall, made: PathMap::default(), opened: PathMap::default() };
    judge.start(&mut Locator::new(machine));
    for batch in &mut batches {
        // A locator remembers, and the command changes the host.
        let mut locator = Locator::new(machine);
        batch.iter().for_each(|sighting| judge.judge(sighting, &mut locator));
    }
}

impl Judge<'_> {
    fn start(&mut self, locator: &mut Locator<'_>) {
        let (setting, program) = (self.setting, std::sync::Arc::new("sbxc".into()));
        let ask = |operation, path: &[u8]| Sighting {
            program: std::sync::Arc::clone(&program),
            asked: Asked::Path { operation, spelled: setting.policy.workdir.spell(path), follow: true },
        };
        self.judge(&ask(Operation::Look, b"."), locator);
        for path in &setting.candidates {
            self.judge(&ask(Operation::Execute, path), locator);
            if !self.tracer.record().executed.is_empty() {
                break;
            }
        }
    }

    fn judge(&mut self, sighting: &Sighting, locator: &mut Locator<'_>) {
        let (operation, spelled, follow) = match &sighting.asked {
            Asked::Path { operation, spelled, follow } => (*operation, spelled, *follow),
            Asked::Bind { port } => return self.wall.bound(*port),
            Asked::OwnSocket(spelled) => {
                let found = locator.locate(spelled).ok().filter(|_| self.made.len() < MOST_REMEMBERED);
                return self.made.extend(found.map(|found| (found.route.path, ())));
            }
            Asked::Connect(address) => {
                return self.wall.refusal(*address).into_iter().for_each(|finding| self.keep(finding, sighting));
            }
        };
        let Some(touch) = touch(locator, operation, spelled, follow).filter(|touch| !self.is_own(touch)) else {
            return;
        };
        let Need { path, kind, .. } = touch.need.clone();
        // A link that leads nowhere is as absent as a file that is.
        if kind == Kind::Absent && (operation.access() == Access::Read || operation == Operation::Connect) {
            return;
        }
        let refusals = self.gate.refusals(&touch, &self.guide);
        if refusals.is_empty() {
            self.remember(&touch.need);
            self.tracer.record().allowed(touch);
            if operation == Operation::Execute && kind == Kind::File {
                self.judge_interpreter(&path, sighting, locator);
            }
        } else if self.would_work_outside(&touch.need, locator) {
            refusals.into_iter().for_each(|(need, cause)| self.keep(self.finding(need, cause), sighting));
        }
    }

    /// The kernel opens it without a call.
    fn judge_interpreter(&mut self, program: &AbsPath, sighting: &Sighting, locator: &mut Locator<'_>) {
        if self.opened.len() >= MOST_REMEMBERED || self.opened.insert(program.clone(), ()).is_some() {
            return;
        }
        // Scripts can name each other without end, but the kernel gives up after a few.
        let mut next = program.clone();
        for _ in 0..5 {
            let named = interpreter(os_path(&next)).filter(|path| path.starts_with(b"/"));
            let Some(touch) = named.and_then(|path| touch(locator, Operation::Execute, &path, true)) else { return };
            if touch.need.kind != Kind::File {
                return;
            }
            next = touch.need.path.clone();
            let refusals = self.gate.refusals(&touch, &self.guide);
            if !refusals.is_empty() {
                return refusals.into_iter().for_each(|(need, cause)| self.keep(self.finding(need, cause), sighting));
            }
            self.tracer.record().allowed(touch);
        }
    }

    fn is_own(&self, Touch { need, links }: &Touch) -> bool {
        let first = links.first().map_or(&need.path, |(at, _)| at);
        let is_made = match need.operation {
            Operation::Connect => self.made.contains_key(&need.path),
            operation => {
                operation.access() == Access::Read
                    && self.gate.held.view(first) == View::Scratch
                    && self.made.contains_key(first)
            }
        };
        is_made || self.setting.scratch.as_ref().is_some_and(|scratch| need.path.is_within(scratch))
    }

    fn remember(&mut self, Need { operation, path, kind }: &Need) {
        let is_ambiguous =
            *kind == Kind::Socket || (*kind != Kind::Absent && self.gate.held.view(path) == View::Scratch);
        if operation.makes_something() && is_ambiguous && self.made.len() < MOST_REMEMBERED {
            self.made.insert(path.clone(), ());
        }
    }

    /// Whether the sandbox is to blame, and not a missing file or the file's own mode.
    fn would_work_outside(&self, need: &Need, locator: &mut Locator<'_>) -> bool {
        use rustix::fs::Access as Mode;
        let Need { operation, path, kind } = need;
        let mut is_directory = |path: &AbsPath| locator.look(path) == Ok(Some(FileKind::Directory));
        let (place, mode) = match operation {
            Operation::Look => return self.setting.has_mounts,
            Operation::Connect if *kind != Kind::Socket => return false,
            Operation::MakeDirectory if *kind != Kind::Absent => return self.setting.has_mounts,
            // Many programs try the deepest directory first, and the only name that they give is this.
            Operation::MakeDirectory => (path.ancestors().find(&mut is_directory), Mode::WRITE_OK),
            _ if *kind == Kind::Absent && !operation.makes_something() => return false,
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

    fn finding(&self, need: Need, cause: Cause) -> Finding {
        let policy = &self.setting.policy;
        let (rule, verb) = match cause {
            Cause::Closed(rule @ Rule::Cap(_)) => (Some(rule), "covers it"),
            Cause::Closed(rule) => (Some(rule), "excepts it"),
            _ if need.operation == Operation::Connect => (None, "no `socket` names it"),
            Cause::NotGranted => (None, "no grant covers it"),
            Cause::Short(rule) if self.gate.held.view(&need.path) == View::Write => {
                (Some(rule), "does not cover its directory")
            }
            Cause::Short(rule) => (Some(rule), "leaves it read-only"),
            Cause::Scratch(rule) => (Some(rule), "hides the host's"),
        };
        let source = rule.and_then(|rule| policy.place(rule)).cloned();
        let why = match rule.zip(source.as_ref()) {
            Some((rule, place)) => format!("`{}` ({place}) {verb}", policy.describe(rule)),
            None => verb.into(),
        };
        Finding {
            subject: Subject::Path(need),
            program: None,
            why,
            source,
            is_closed: matches!(cause, Cause::Closed(_)),
        }
    }

    fn keep(&self, finding: Finding, sighting: &Sighting) {
        let finding = Finding { program: Some(sighting.program.clone()), ..finding };
        let number = self.tracer.record().add(&finding);
        if number.is_some_and(|number| number <= MOST_EVENTS) {
            self.setting.voice.say(summary::event(&finding, &self.guide));
        }
    }
}

/// `None` where the host has no say, or would itself refuse to look.
fn touch(locator: &mut Locator<'_>, operation: Operation, spelled: &[u8], follow: bool) -> Option<Touch> {
    let found = locator.locate(spelled).ok()?;
    let mut links: Vec<_> = found.route.links.into_iter().map(|link| (link.at, link.rest)).collect();
    let last = links.iter().position(|(_, rest)| rest.is_empty()).filter(|_| !follow && !spelled.ends_with(b"/"));
    let (path, kind) = match (last.and_then(|last| links.split_off(last).into_iter().next()), found.end) {
        (Some((link, _)), _) => (link, Kind::Unfollowed),
        (None, End::System | End::Blocked { .. }) => return None,
        (None, End::Absent) => (found.route.path, Kind::Absent),
        (None, End::Present(kind)) => (found.route.path, kind.into()),
    };
    let operation = if operation == Operation::Read && kind == Kind::Directory { Operation::List } else { operation };
    Some(Touch { need: Need { operation, path, kind }, links })
}
