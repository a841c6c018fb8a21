//! `sbxc learn`: runs a command in a generous sandbox, and writes the profile that it turned out to need.

mod destination;
mod draft;
mod generous;
mod lesson;

use std::ffi::OsString;
use std::path::PathBuf;

use self::destination::Destination;
use self::draft::Workshop;
use self::generous::Generous;
use super::arguments::{Format, Sandbox, Shared, With};
use super::console::{Console, to_stderr};
use super::supervise::{conclude, context, has_succeeded, job, line, supervise};
use crate::host::bytes;
use crate::launch::event::{Event, Listener, note, warning};
use crate::launch::{Ending, Failure};
use crate::trace::Tracer;
use crate::trace::record::INTERRUPTED;

#[derive(clap::Args)]
pub(super) struct Learn {
    /// Write to this new file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Start from this profile, and write only what it lacks
    #[arg(long, value_name = "PROFILE")]
    from: Option<OsString>,
    /// What carries out the sandbox [default: the first that works here]
    #[arg(long)]
    target: Option<Sandbox>,
    #[command(flatten)]
    pub with: With,
    /// The program to run, and its arguments
    #[arg(last = true, required = true, value_name = "COMMAND", value_hint = clap::ValueHint::CommandWithArguments)]
    argv: Vec<OsString>,
}

pub(super) fn learn(console: &Console, shared: &Shared, learn: &Learn) -> u8 {
    let json = shared.format == Format::Json;
    let mut listener = |event: Event| to_stderr(&line(&event, json));
    match observe(shared, learn, &mut listener) {
        Ok((ending, text, destination)) => {
            let is_delivered = text.is_some_and(|text| destination.deliver(&text, console, &mut listener));
            if is_delivered { conclude(Ok(ending), &mut listener) } else { super::TROUBLE }
        }
        Err(failure) => conclude(Err(failure), &mut listener),
    }
}

/// Fails only if the command never started.
fn observe(
    shared: &Shared,
    learn: &Learn,
    listener: Listener<'_>,
) -> Result<(Ending, Option<String>, Destination), Failure> {
    if cfg!(not(target_os = "linux")) {
        return Err(Failure::refused(
            "`learn` needs Linux, as macOS does not report a command's calls; start from `sbxc init`".into(),
        ));
    }
    let context = context(shared)?;
    let output = learn.output.as_deref().filter(|path| path.as_os_str() != "-");
    let destination = Destination::open(output)?;
    let workshop = Workshop::new(&context, learn.from.as_deref())?;
    let generous = Generous::new(&workshop)?;
    generous.announcement(&context.machine).into_iter().map(note).for_each(&mut *listener);

    let tracer = Tracer::learning();
    let mut job = job(&learn.argv, Some(tracer.clone()))?;
    if output.is_none() {
        let errors = rustix::stdio::stderr().try_clone_to_owned().map_err(Failure::of("pass standard error on"))?;
        job.stdio = [None, Some(errors), None];
    }
    let room = generous.make_room()?;
    let ending = supervise(&generous.request, &context.machine, learn.target.map(Sandbox::target), &job, listener);
    drop(room);
    let has_succeeded = has_succeeded(&ending);
    let ending = ending?;

    let record = std::mem::take(&mut *tracer.record());
    let (draft, remarks) = match lesson::draw(&workshop, &generous, &record) {
        Ok(drawn) => drawn,
        Err(failure) => {
            listener(warning("no profile is written, as none compiles after what the command did:".into()));
            failure.messages().into_iter().map(Event::Warning).for_each(listener);
            return Ok((ending, None, destination));
        }
    };
    let mut doubts: Vec<_> = record.gaps.iter().map(|gap| gap.describe()).collect();
    doubts.extend((!has_succeeded).then(|| "the command did not succeed, so it may need more than this".into()));
    remarks.iter().cloned().map(note).chain(doubts.iter().cloned().map(warning)).for_each(&mut *listener);
    if !has_succeeded {
        record.was_interrupted.then(|| note(INTERRUPTED.into())).into_iter().for_each(&mut *listener);
        listener(note("to give it more while it is learned from, pass a line as `--with 'LINE'`".into()));
    }
    // Its arguments may hold a secret.
    let program = learn.argv.first().and_then(|program| std::path::Path::new(program).file_name()).map(bytes);
    let title = format!("What `{}` needed in one run.", program.unwrap_or_default());
    let text =
        workshop.publish(&draft, &title, &[remarks, doubts].concat(), &shared.statements, destination.directory());
    Ok((ending, Some(text), destination))
}
