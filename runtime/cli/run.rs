//! `sbxc run`. It adds nothing to standard output, and ends as the command did.

use std::fs::File;
use std::io::Write as _;

use sbxc_compiler::diagnostic::Report;

use super::arguments::{Format, Run, Sandbox, Shared};
use super::console::to_stderr;
use super::supervise::{conclude, context, has_succeeded, job, line, refusal, supervise};
use crate::host::{Machine, cause};
use crate::launch::REFUSED;
use crate::launch::event::{Event, warning};
use crate::request::Request;
use crate::sys;
use crate::trace::fold::Guide;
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
    let mut listener = |event: Event| {
        if let Some(Err(error)) = status_file.as_mut().map(|file| file.write_all(line(&event, true).as_bytes())) {
            status_file = None;
            to_stderr(&line(&warning(format!("cannot write to `--status-fd`: {}", cause(error))), json));
        }
        to_stderr(&line(&event, json));
    };
    let prepare = || {
        let context = context(shared)?;
        Ok((context.request(&run.profile).map_err(refusal)?, job(&run.argv, run.trace.then(Tracer::default))?, context))
    };
    let (request, job, context) = match prepare() {
        Ok(prepared) => prepared,
        Err(failure) => return conclude(Err(failure), &mut listener),
    };
    let ending = supervise(&request, &context.machine, run.target.map(Sandbox::target), &job, &mut listener);
    if let Some(tracer) = &job.tracer {
        summarise(tracer, &request, &context.machine, !has_succeeded(&ending)).into_iter().for_each(&mut listener);
    }
    conclude(ending, &mut listener)
}

fn summarise(tracer: &Tracer, request: &Request, machine: &Machine, has_failed: bool) -> Vec<Event> {
    let record = std::mem::take(&mut *tracer.record());
    let Some(policy) = &record.policy else { return Vec::new() };
    let compiles = |lines: &[&str]| {
        let entry = lines.iter().fold(request.entry.clone(), |entry, line| entry.with(line.as_bytes()));
        Request { entry, ..request.clone() }.compile(machine, machine, &mut Report::for_launch()).is_some()
    };
    summary::notes(&record, &Guide::new(policy, machine), has_failed, compiles)
}
