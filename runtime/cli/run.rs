//! `sbxc run`. It adds nothing to standard output, and ends as the command did.

use std::fs::File;
use std::io::Write as _;

use sbxc_compiler::diagnostic::Report;

use super::arguments::{Format, Run, Shared, TargetName};
use super::console::to_stderr;
use super::events::line;
use super::supervise::{conclude, context, has_succeeded, job, supervise};
use crate::event::{Event, Note, Warning};
use crate::host::{Machine, cause};
use crate::launch::REFUSED;
use crate::request::CompileRequest;
use crate::sys;
use crate::trace::advisor::Advisor;
use crate::trace::{Tracer, summary};

pub(super) fn run(shared: &Shared, run: &Run) -> u8 {
    let mut status_file = match run.status_fd.map(sys::duplicate).transpose() {
        Ok(fd) => fd.map(File::from),
        Err(error) => {
            to_stderr(&format!("sbxc: refused: cannot use `--status-fd`: {}\n", cause(error)));
            return REFUSED;
        }
    };
    let json = shared.format == Format::Json;
    let mut sink = |event: Event| {
        if let Some(Err(error)) = status_file.as_mut().map(|file| file.write_all(line(&event, true).as_bytes())) {
            status_file = None;
            to_stderr(&line(&Warning::StatusNotWritten(error.into()).into(), json));
        }
        to_stderr(&line(&event, json));
    };
    let tracer = run.trace.then(Tracer::default);
    let prepare = || {
        let context = context(shared)?;
        Ok((context.request(&run.profile)?, job(&run.argv, tracer.as_ref())?, context))
    };
    let (request, job, context) = match prepare() {
        Ok(prepared) => prepared,
        Err(error) => return conclude(Err(error), &mut sink),
    };
    let ending = supervise(&request, &context.machine, run.target.map(TargetName::target), &job, &mut sink);
    if let Some(tracer) = &tracer {
        summarise(tracer, &request, &context.machine, !has_succeeded(&ending))
            .into_iter()
            .map(Event::Note)
            .for_each(&mut sink);
    }
    conclude(ending, &mut sink)
}

fn summarise(tracer: &Tracer, request: &CompileRequest, machine: &Machine, has_failed: bool) -> Vec<Note> {
    let record = std::mem::take(&mut *tracer.record());
    let Some(policy) = &record.policy else { return Vec::new() };
    let compiles = |lines: &[&str]| {
        let entry = lines.iter().fold(request.entry.clone(), |entry, line| entry.with(line.as_bytes()));
        CompileRequest { entry, ..request.clone() }.compile(machine, machine, &mut Report::for_launch()).is_some()
    };
    summary::notes(&record, &Advisor::new(policy, machine), has_failed, compiles)
}
