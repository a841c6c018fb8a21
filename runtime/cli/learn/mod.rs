//! `sbxc learn`: runs a command in a permissive sandbox, and writes the profile that it turned out to need.

mod destination;

use self::destination::OutputFile;
use super::arguments::{Format, Learn, Shared, TargetName};
use super::console::{Console, to_stderr};
use super::events::line;
use super::supervise::{conclude, context, has_succeeded, job, supervise};
use crate::event::{self, Event, EventSink, Note, Refusal, Warning};
use crate::host::bytes;
use crate::launch::{Ending, LaunchError};
use crate::learn::{DraftCompiler, LearningPolicy, infer};
use crate::trace::Tracer;

pub(super) fn learn(console: &Console, shared: &Shared, learn: &Learn) -> u8 {
    let json = shared.format == Format::Json;
    let mut sink = |event: Event| to_stderr(&line(&event, json));
    match observe(shared, learn, &mut sink) {
        Ok((ending, text, destination)) => {
            let is_delivered = text.is_some_and(|text| destination.deliver(&text, console, &mut sink));
            if is_delivered { conclude(Ok(ending), &mut sink) } else { super::TROUBLE }
        }
        Err(error) => conclude(Err(error), &mut sink),
    }
}

/// Fails only if the command never started.
fn observe(
    shared: &Shared,
    learn: &Learn,
    sink: EventSink<'_>,
) -> Result<(Ending, Option<String>, OutputFile), LaunchError> {
    if cfg!(not(target_os = "linux")) {
        return Err(Refusal::LearnNeedsLinux.into());
    }
    let context = context(shared)?;
    let output = learn.output.as_deref().filter(|path| path.as_os_str() != "-");
    let destination = OutputFile::open(output)?;
    let request_for = |entry| context.request_for(entry);
    let compiler = DraftCompiler::new(&context.machine, &request_for, learn.from.as_deref())?;
    let learning = LearningPolicy::new(&compiler)?;
    learning.announcement(&context.machine).into_iter().for_each(|line| sink(Note::Report(line).into()));

    let tracer = Tracer::learning();
    let mut job = job(&learn.argv, Some(&tracer))?;
    if output.is_none() {
        let errors =
            rustix::stdio::stderr().try_clone_to_owned().map_err(LaunchError::cannot("pass standard error on"))?;
        job.stdio = [None, Some(errors), None];
    }
    let created = learning.create_directories()?;
    let ending = supervise(&learning.request, &context.machine, learn.target.map(TargetName::target), &job, sink);
    drop(created);
    let has_succeeded = has_succeeded(&ending);
    let ending = ending?;

    let record = std::mem::take(&mut *tracer.record());
    let (draft, remarks) = match infer(&compiler, &learning, &record) {
        Ok(inferred) => inferred,
        Err(error) => {
            sink(Warning::NothingLearned.into());
            error.into_refusals().into_iter().for_each(|refusal| sink(Warning::DraftRejected(refusal).into()));
            return Ok((ending, None, destination));
        }
    };
    let mut caveats: Vec<_> = record.gaps.iter().copied().map(Warning::TraceIncomplete).collect();
    if !has_succeeded {
        caveats.push(Warning::LearnedFromFailure);
    }
    let comments: Vec<_> = remarks.iter().cloned().chain(caveats.iter().map(event::message)).collect();
    remarks.into_iter().for_each(|remark| sink(Note::Report(remark).into()));
    caveats.into_iter().for_each(|caveat| sink(caveat.into()));
    if !has_succeeded {
        if record.was_interrupted {
            sink(Note::TraceInterrupted.into());
        }
        sink(Note::HowToLearnMore.into());
    }
    // The title names only the program, since its arguments may hold a secret.
    let program = learn.argv.first().and_then(|program| std::path::Path::new(program).file_name()).map(bytes);
    let title = format!("What `{}` needed in one run.", program.unwrap_or_default());
    let text = compiler.publish(&draft, &title, &comments, &shared.statements, destination.directory());
    Ok((ending, Some(text), destination))
}
