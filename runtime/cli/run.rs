//! `sbxc run`. It adds nothing to standard output, and ends as the command did.

use std::fs::File;
use std::io::Write as _;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::termios::{LocalModes, tcgetattr};
use sbxc_compiler::diagnostic::Report;
use sbxc_compiler::text::Bytes;

use super::arguments::{Format, Run, Shared, TargetName};
use super::console::to_stderr;
use super::events::line;
use super::supervise::{conclude, context, has_succeeded, job, supervise};
use super::{failure, trust};
use crate::control::Harness;
use crate::event::{Event, Log, Note, Warning};
use crate::host::{Machine, bytes, cause};
use crate::launch::{Job, LaunchError, REFUSED, new_run_id};
use crate::request::CompileRequest;
use crate::sys;
use crate::trace::advisor::Advisor;
use crate::trace::{Tracer, summary};

const MAX_HELD_BYTES: usize = 1 << 20;

/// `complete` adds to the job what the program made before it read its arguments.
pub(super) fn run(shared: &Shared, run: &Run, complete: impl FnOnce(Job) -> Job) -> u8 {
    let mut status_file = match run.status_fd.map(sys::duplicate).transpose() {
        Ok(fd) => fd.map(File::from),
        Err(error) => {
            to_stderr(&format!("sbxc: refused: cannot use `--status-fd`: {}\n", cause(error)));
            return REFUSED;
        }
    };
    let open_harness = |number| Harness::new(sys::duplicate(number)?).map(Arc::new);
    let harness = match run.control_fd.map(open_harness).transpose() {
        Ok(harness) => harness,
        Err(error) => {
            to_stderr(&format!("sbxc: refused: cannot use `--control-fd`: {}\n", cause(error)));
            return REFUSED;
        }
    };
    let (json, mut terminal) = (shared.format == Format::Json, Terminal::default());
    let is_explained = AtomicBool::new(false);
    let mut show = |event: Event| {
        let is_for_people = is_for_people(&event);
        let file = status_file.as_mut().filter(|_| !is_for_people);
        if let Some(Err(error)) = file.map(|file| file.write_all(line(&event, true).as_bytes())) {
            status_file = None;
            terminal.show(&Warning::StatusNotWritten(error.into()).into(), json);
        }
        is_explained.fetch_or(failure::explains(&event), Ordering::Relaxed);
        if !(run.quiet || (json && is_for_people)) {
            terminal.show(&event, json);
        }
    };
    let id = new_run_id();
    let open_log = |path| Log::open(path, &id).map_err(LaunchError::cannot(&format!("use the log `{}`", bytes(path))));
    let log = match run.log.as_deref().map(open_log).transpose() {
        Ok(log) => log.map(Arc::new),
        Err(error) => return conclude(Err(error), &mut show),
    };
    let mut sink = |event| match log.as_ref().filter(|_| !is_for_people(&event)) {
        Some(log) => log.pass_on(event, &mut show),
        None => show(event),
    };
    let tracer = run.trace.then(Tracer::default);
    let mut prepare = || {
        let mut context = context(shared)?;
        let request = match &run.profile {
            Some(profile) => {
                if let Some(warning) = trust::warn_if_widened(&context, profile) {
                    sink(Warning::Diagnostic(warning).into());
                }
                context.request(profile)?
            }
            None => {
                let (file, mut report) = (context.find_profile()?, Report::for_launch());
                trust::admit(&context, &file, &mut report).ok_or_else(|| LaunchError::rejected(report))?
            }
        };
        let (id, harness, log, is_heard) = (id.clone(), harness.clone(), log.clone(), json || run.status_fd.is_some());
        Ok((request, Job { id, harness, log, is_heard, ..job(&run.argv, tracer.as_ref())? }, context))
    };
    let (request, job, context) = match prepare() {
        Ok((request, job, context)) => (request, complete(job), context),
        Err(error) => return conclude(Err(error), &mut sink),
    };
    // What changed is the run's last line.
    let mut changes = None;
    let mut all_but_changes = |event| match event {
        Event::Note(note @ Note::Journalled { .. }) => changes = Some(note),
        other => sink(other),
    };
    let ending = supervise(&request, &context.machine, run.target.map(TargetName::target), &job, &mut all_but_changes);
    let notes = match &tracer {
        Some(tracer) => summarise(tracer, &request, &context.machine, &job.argv, !has_succeeded(&ending)),
        None if is_explained.load(Ordering::Relaxed) => Vec::new(),
        None => Vec::from_iter(failure::note(&ending, &request, &context.machine, &job.argv)),
    };
    notes.into_iter().chain(changes).map(Event::Note).for_each(&mut sink);
    conclude(ending, &mut sink)
}

/// That the command failed is no news to a program.
fn is_for_people(event: &Event) -> bool {
    matches!(event, Event::Note(Note::TryTrace | Note::TryLoopback))
}

/// Standard error. Lines wait while a full-screen program has the terminal, since they would garble it.
#[derive(Default)]
struct Terminal {
    is_running: bool,
    held: String,
}

impl Terminal {
    fn show(&mut self, event: &Event, json: bool) {
        self.held += &line(event, json);
        self.is_running =
            matches!(event, Event::Started { .. }) || (self.is_running && !matches!(event, Event::Exited { .. }));
        let is_raw = || tcgetattr(std::io::stderr()).is_ok_and(|modes| !modes.local_modes.contains(LocalModes::ICANON));
        if !self.held.is_empty() && (!self.is_running || self.held.len() > MAX_HELD_BYTES || !is_raw()) {
            to_stderr(&std::mem::take(&mut self.held));
        }
    }
}

fn summarise(
    tracer: &Tracer,
    request: &CompileRequest,
    machine: &Machine,
    argv: &[Bytes],
    has_failed: bool,
) -> Vec<Note> {
    let record = std::mem::take(&mut *tracer.record());
    let Some(policy) = &record.policy else { return Vec::new() };
    let compiles = |lines: &[&str]| {
        let entry = lines.iter().fold(request.entry.clone(), |entry, line| entry.with(line.as_bytes()));
        CompileRequest { entry, ..request.clone() }.compile(machine, machine, &mut Report::for_launch()).is_some()
    };
    summary::notes(&record, &Advisor::new(policy, machine), machine, has_failed.then_some(argv), compiles)
}
