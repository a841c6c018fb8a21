//! What a person should hear before the start: ways in which this command line will not do what it does outside.

use std::io::IsTerminal as _;

use sbxc_compiler::eval::{Backing, Evaluator, Reading};
use sbxc_compiler::host::{FileKind, Host as _};
use sbxc_compiler::ir::{Access, Policy};
use sbxc_compiler::locate::{End, Locator};
use sbxc_compiler::path::AbsPath;

use super::job::Job;
use super::variables::candidates;
use crate::event::Note;
use crate::host::Machine;

const START_UP_FILES: [(&str, &str); 3] =
    [("bash", ".bashrc"), ("zsh", ".zshrc"), ("fish", ".config/fish/config.fish")];

pub(super) fn before_start(policy: &Policy, machine: &Machine, job: &Job) -> Vec<Note> {
    if !job.wraps_command {
        return Vec::new();
    }
    [hidden_program(policy, machine, job), descriptor(job), bare_shell(policy, machine, job)]
        .into_iter()
        .flatten()
        .collect()
}

/// Where the first of `paths` that is a file on the host leads.
fn first_file(machine: &Machine, mut paths: impl Iterator<Item = Vec<u8>>) -> Option<AbsPath> {
    let mut locator = Locator::new(machine);
    let found = paths.find_map(|path| locator.locate(&path).ok().filter(|it| it.end == End::Present(FileKind::File)));
    found.map(|found| found.route.path)
}

fn is_ungranted(policy: &Policy, path: &AbsPath) -> bool {
    let verdict = Evaluator::new(policy, Reading::Effective).verdict(path);
    verdict.view.backing == Backing::None && verdict.limit > Access::None
}

/// A version manager's program, in whose place the system's would run without a word.
fn hidden_program(policy: &Policy, machine: &Machine, job: &Job) -> Option<Note> {
    let name = job.argv.first().filter(|name| !name.contains(&b'/'))?;
    let paths = candidates(name, machine.facts().variable("PATH"));
    let absolute = || paths.iter().filter(|path| path.starts_with(b"/")).cloned();
    let path = first_file(machine, absolute()).filter(|path| !path.is_within(&AbsPath::new("/usr")))?;
    // With no other in reach, the refusal to execute says it.
    first_file(machine, absolute().rev()).filter(|last| *last != path && is_ungranted(policy, &path))?;
    // A program is of little use without the libraries beside it.
    let is_narrow =
        |up: &AbsPath| !policy.home.as_ref().is_some_and(|home| home.is_within(up) || home.join(".local") == *up);
    let directory = path.parent().filter(is_narrow).unwrap_or_else(|| path.clone());
    let directory = directory.parent().filter(|up| directory.name() == b"bin" && is_narrow(up)).unwrap_or(directory);
    Some(Note::ProgramHidden { name: name.clone(), path: policy.show(&path), directory: policy.quote(&directory) })
}

fn descriptor(job: &Job) -> Option<Note> {
    let is_inherited = |word: &[u8]| {
        let path = word.rsplit(|byte| *byte == b'=').next().unwrap_or(word);
        let number = path.strip_prefix(b"/dev/fd/").or_else(|| path.strip_prefix(b"/proc/self/fd/"));
        // Shells take the numbers for `<(…)` from above 9.
        number.and_then(|digits| str::from_utf8(digits).ok()?.parse::<u32>().ok()).is_some_and(|number| number > 9)
    };
    job.argv.iter().find(|word| is_inherited(word)).cloned().map(Note::DescriptorAsArgument)
}

fn bare_shell(policy: &Policy, machine: &Machine, job: &Job) -> Option<Note> {
    let [program] = job.argv.as_slice() else { return None };
    let name = program.rsplit(|byte| *byte == b'/').next()?;
    let (_, file) = START_UP_FILES.iter().find(|(shell, _)| shell.as_bytes() == name)?;
    let file = first_file(machine, std::iter::once(policy.home.as_ref()?.join(file).bytes().into()))?;
    (std::io::stdin().is_terminal() && is_ungranted(policy, &file)).then_some(Note::ShellNotYours)
}
