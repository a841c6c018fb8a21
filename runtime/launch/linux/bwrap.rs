//! The `bwrap` target under `sbxc run`: bubblewrap builds the sandbox, and sbxc is its init.
//!
//! bubblewrap starts with an empty environment and gets its arguments through a descriptor.

use std::fs::File;
use std::io::{self, Read as _};
use std::os::fd::{AsRawFd as _, OwnedFd, RawFd};
use std::process::Stdio;

use nix::sys::signal::SigSet;
use rustix::fs::OFlags;
use rustix::process::Pid;
use sbxc_compiler::backend::bwrap::{Descriptor, Group};
use sbxc_compiler::backend::mounts::{Action, Role};
use sbxc_compiler::eval::{Evaluator, Reading};
use sbxc_compiler::host::{FileKind, Host as _};
use sbxc_compiler::programs;

use super::inherited::Inherited;
use super::setup::Setup;
use crate::event::Refusal;
use crate::host::os_path;
use crate::launch::child::c_string;
use crate::launch::child::executed::{Check, Expected, InitInput, can_be_init};
use crate::launch::error::LaunchError;
use crate::sys;

/// Passes the validated arguments and what they read. Gives the descriptor for `--args`.
fn pass_arguments(passed: &mut Inherited, setup: &Setup<'_>, groups: &[Group]) -> io::Result<RawFd> {
    let seccomp = passed.feed(&setup.plan.seccomp.program)?;
    let inputs = setup.inputs.iter().map(|input| input.as_ref().map(|fd| Ok(passed.add(fd.try_clone()?))).transpose());
    let inputs: Vec<Option<RawFd>> = inputs.collect::<io::Result<_>>()?;
    let number = |descriptor| match descriptor {
        Descriptor::Seccomp => Some(seccomp),
        Descriptor::Input(index) => inputs.get(index).copied().flatten(),
    };
    // Validation has shown that a copy can be left out: a mask lies beneath it.
    let is_usable = |group: &&Group| group.input().is_none_or(|index| number(Descriptor::Input(index)).is_some());
    let words = groups.iter().filter(is_usable).flat_map(|group| group.spell(|it| number(it).unwrap_or(-1)));
    passed.feed(&words.flat_map(|word| word.0.into_iter().chain([0])).collect::<Vec<_>>())
}

/// bubblewrap's process, and its standard error.
pub(super) fn spawn(setup: &Setup<'_>, groups: &[Group], control: OwnedFd) -> Result<(Pid, File), LaunchError> {
    if !can_be_init() {
        return Err(LaunchError::Unavailable(Refusal::InitNotCalled));
    }
    let evaluator = Evaluator::new(setup.policy, Reading::Effective);
    let Some((_, program)) = programs::find(&evaluator, setup.machine, "bwrap").next() else {
        return Err(LaunchError::Unavailable(Refusal::NoBubblewrap));
    };
    let checks = checks(setup)?;
    let start = || {
        let mut passed = Inherited::default();
        let arguments = pass_arguments(&mut passed, setup, groups)?;
        let [stdin, stdout, stderr] =
            setup.streams.map(|stream| Ok::<_, io::Error>(passed.add(stream.try_clone_to_owned()?)));
        let streams = [stdin?, stdout?, stderr?];
        let input = InitInput { spec: setup.spec.clone(), control: passed.add(control), streams, checks, filter: None };
        let mut command = std::process::Command::new(os_path(&program));
        command.args(["--args", &arguments.to_string(), "--"]).args(passed.init_words(&input)?).env_clear();
        // bubblewrap makes the terminal on its output `/dev/console`, where `ttyname` finds it.
        let terminal = setup.streams.into_iter().find(|stream| rustix::termios::isatty(stream));
        let terminal = terminal.map(|stream| stream.try_clone_to_owned()).transpose()?;
        let (errors, stderr) = io::pipe()?;
        command.stdin(Stdio::null()).stdout(terminal.map_or_else(Stdio::null, Stdio::from)).stderr(stderr);
        // With every signal blocked, bubblewrap does not die of a Ctrl-C that is for the command.
        sys::isolate(&mut command, passed.0.iter().map(OwnedFd::as_raw_fd).collect(), SigSet::all())?;
        let pid = Pid::from_child(&command.spawn()?);
        Ok::<_, io::Error>((pid, OwnedFd::from(errors).into()))
    };
    start().map_err(|error| LaunchError::unavailable(format!("start `{program}`"), error, None))
}

/// Also looks at the host one last time: bubblewrap would create a mount point that has vanished.
fn checks(setup: &Setup<'_>) -> Result<Vec<Check>, LaunchError> {
    let steps = &setup.plan.mounts.steps;
    let mut checks = Vec::new();
    for (index, step) in steps.iter().enumerate() {
        let now = || setup.machine.stat(&step.path).ok().flatten();
        let changed = || LaunchError::Changed(Refusal::PathChanged(step.path.clone()));
        let expected = match step.action {
            // A mount point is left alone, as it may be dead, and cannot become a symlink.
            Action::Bind { role: Role::Sibling, .. }
                if setup.machine.mounts().is_ok_and(|all| all.iter().any(|m| m.point == step.path)) =>
            {
                continue;
            }
            Action::Bind { role: Role::Sibling, .. } => Expected::Sibling(now().map(|found| found.identity)),
            Action::Bind { identity, .. } => {
                let found = now().filter(|found| found.kind != FileKind::Symlink).ok_or_else(changed)?;
                Expected::Same(identity.unwrap_or(found.identity))
            }
            Action::MaskDirectory => Expected::Directory { mode: 0 },
            Action::Tmpfs { mode } => Expected::Directory { mode },
            Action::MaskFile => Expected::MaskFile,
            _ => continue,
        };
        if !step.create && now().is_none_or(|found| found.kind == FileKind::Symlink) {
            return Err(changed());
        }
        let covered = steps
            .get(index + 1)
            .is_some_and(|next| next.path == step.path && matches!(next.action, Action::Copy { .. }));
        if !covered {
            checks.push(Check { step: index, path: c_string(step.path.bytes()), expected });
        }
    }
    Ok(checks)
}

/// What bubblewrap printed before it failed.
pub(super) fn error_output(stderr: File) -> String {
    let mut text = Vec::new();
    // Whatever was read before an error is still the best account that there is.
    let _ = rustix::fs::fcntl_setfl(&stderr, OFlags::NONBLOCK).map(|()| stderr.take(4096).read_to_end(&mut text));
    String::from_utf8_lossy(&text).trim().to_owned()
}
