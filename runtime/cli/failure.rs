//! The one note that follows a command which failed without `--trace`.

use sbxc_compiler::diagnostic::{Code, Report};
use sbxc_compiler::eval::{Backing, Evaluator, Reading};
use sbxc_compiler::host::{FileKind, Os};
use sbxc_compiler::ir::{Access, PathRule, Policy};
use sbxc_compiler::locate::{End, Locator};
use sbxc_compiler::text::Bytes;

use crate::event::{CitedRule, Event, Note, Warning};
use crate::host::{Machine, OS};
use crate::launch::{Ending, LaunchError};
use crate::notify::Operation;
use crate::request::CompileRequest;
use crate::trace::advisor::{Advisor, Need};

/// How many of the command's arguments are tried as paths.
const MAX_ARGUMENTS: usize = 200;

/// Whether this event has told the user why the command may fail.
pub(super) fn explains(event: &Event) -> bool {
    match event {
        Event::Warning(
            refusal @ (Warning::ConnectionRefused(_) | Warning::LookupRefused(_) | Warning::RequestRefused(_)),
        ) => !refusal.is_expected(),
        Event::Warning(Warning::PathNotGranted { .. } | Warning::ChangeNotRecorded { .. }) => true,
        Event::Warning(Warning::ForeignProgram | Warning::InterceptionFailed(_) | Warning::Unreachable { .. }) => true,
        Event::Note(Note::Diagnostic(diagnostic)) => diagnostic.code != Code::NoNamespaces,
        Event::Note(Note::ProgramHidden { .. } | Note::DescriptorAsArgument(_) | Note::IncludeHidden { .. }) => true,
        _ => false,
    }
}

pub(super) fn note(
    ending: &Result<Ending, LaunchError>,
    request: &CompileRequest,
    machine: &Machine,
    argv: &[Bytes],
) -> Option<Note> {
    // A shell passes a signal on as 128 and its number, and 128 itself is git's.
    if !matches!(ending, Ok(Ending::Status(status)) if matches!(status.code(), Some(1..=128 | 255))) {
        return None;
    }
    let (machine, mut report) = (machine.refreshed(OS), Report::for_launch());
    let Some(policy) = request.compile(&machine, &machine, &mut report) else { return Some(Note::TryTrace) };
    let words = || argv.iter().flat_map(|argument| argument.split(|byte| !byte.is_ascii_alphabetic() && *byte != b'-'));
    let commits = ["commit", "merge", "rebase", "cherry-pick", "revert", "pull"].map(str::as_bytes);
    let signs = words().any(|word| word == b"git") && words().any(|word| commits.contains(&word));
    let signing = report.finish().into_iter().find(|warning| signs && warning.code == Code::CannotSign);
    Some(signing.map(Note::Diagnostic).or_else(|| hidden_argument(&policy, &machine, argv)).unwrap_or(general(&policy)))
}

fn general(policy: &Policy) -> Note {
    let has_loopback = policy.os == Os::Linux || policy.process.loopback.is_some() || policy.network.any.is_some();
    if has_loopback { Note::TryTrace } else { Note::TryLoopback }
}

/// The first argument that names a file which the host has, and the command does not.
fn hidden_argument(policy: &Policy, machine: &Machine, argv: &[Bytes]) -> Option<Note> {
    let (evaluator, mut locator) = (Evaluator::new(policy, Reading::Effective), Locator::new(machine));
    argv.iter().skip(1).take(MAX_ARGUMENTS).find_map(|argument| {
        let found = locator.locate(&policy.workdir.spell(argument)).ok()?;
        let End::Present(kind @ (FileKind::File | FileKind::Directory)) = found.end else { return None };
        let (path, verdict) = (&found.route.path, evaluator.verdict(&found.route.path));
        let is_hidden =
            verdict.view.backing == Backing::None || (verdict.view.backing, kind) == (Backing::Scratch, FileKind::File);
        let advice = match verdict.cap_below(Access::Read) {
            _ if !is_hidden || policy.project.is_within(path) => return None,
            Some(cap) => format!("{} hides", CitedRule::new(policy, PathRule::Cap(cap))),
            None => {
                let (advisor, need) = (
                    Advisor::new(policy, machine),
                    Need { path: path.clone(), operation: Operation::Read, kind: kind.into() },
                );
                match advisor.fold(&[&need]).pop()? {
                    Ok(line) => format!("no grant covers; to allow it, add `{}`", advisor.statement(&line)),
                    Err(objection) => format!("no grant covers; {}", objection.describe()),
                }
            }
        };
        Some(Note::ArgumentHidden { path: policy.show(path), advice })
    })
}
