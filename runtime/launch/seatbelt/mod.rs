//! The macOS launcher: `sandbox-exec -p PROFILE -- COMMAND`.
//!
//! It uses nothing that only macOS has, so that its tests run on Linux with a stand-in program.

mod process;
mod stand_ins;
#[cfg(test)]
mod tests;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt as _;
use std::os::unix::process::CommandExt as _;
use std::path::Path;
use std::time::Duration;

use sbxc_compiler::backend::LaunchFacts;
use sbxc_compiler::backend::gateway::GatewayPlan;
use sbxc_compiler::backend::seatbelt::SeatbeltPlan;
use sbxc_compiler::eval::{Evaluator, Reading};
use sbxc_compiler::ir::Access;
use sbxc_compiler::locate::{End, Locator};
use sbxc_compiler::text::Bytes;

pub(super) use self::process::SandboxExec;
use super::attempt::Attempt;
use super::environment;
use super::error::LaunchError;
use super::job::Job;
use super::variables::{Variables, candidates};
use crate::event::{ExecError, Note};
use crate::host::os_path;

/// All that `sandbox-exec` is started with.
pub(super) struct Invocation<'a> {
    pub plan: SeatbeltPlan,
    program: &'a Path,
    job: &'a Job,
    argv: Vec<Bytes>,
    variables: Variables,
}

impl<'a> Invocation<'a> {
    pub fn new(attempt: &mut Attempt<'a>, facts: &LaunchFacts, plan: SeatbeltPlan) -> Result<Self, LaunchError> {
        let mut variables = environment::variables(attempt, facts);
        if let Some(port) = facts.proxy {
            // With `-X connect`, Apple's `nc` accepts only an HTTP/1.0 answer.
            let command = format!("/usr/bin/nc -X 5 -x 127.0.0.1:{port} %h %p");
            let ports = GatewayPlan::on_host_loopback(&attempt.policy.network, facts.proxy);
            environment::add_proxy(&mut variables, attempt, &ports, Some(command));
        }
        find_program(attempt, variables.get(&"PATH".into())).map_err(LaunchError::NotExecuted)?;
        stand_ins::add(attempt, facts, &mut variables).map_err(LaunchError::cannot("fill the scratch directory"))?;
        attempt.events.extend(own_sandbox(attempt.job).map(Into::into));
        if facts.observes_calls {
            attempt.events.push(Note::TraceOnSeatbelt.into());
        }
        Ok(Self { plan, program: attempt.sandbox_exec, job: attempt.job, argv: attempt.argv(), variables })
    }

    pub fn spawn(&self) -> Result<SandboxExec, LaunchError> {
        let Self { plan, program, job, argv, variables } = self;
        let mut command = std::process::Command::new(program);
        command.args(["-p", &plan.profile, "--"]).args(argv.iter().map(|argument| OsStr::from_bytes(argument)));
        command
            .env_clear()
            .envs(variables.iter().map(|(name, value)| (OsStr::from_bytes(name), OsStr::from_bytes(value))));
        let [input, output, error] =
            job.streams().map(|stream| stream.try_clone_to_owned().map_err(LaunchError::cannot("pass a stream on")));
        command.current_dir(os_path(&plan.workdir)).stdin(input?).stdout(output?).stderr(error?);
        if let Some(files) = plan.limits.files {
            crate::sys::limit_files(&mut command, files);
        }
        let time_limit = plan.limits.milliseconds.map(Duration::from_millis);
        if time_limit.is_some() {
            command.process_group(0);
        }
        let child = crate::sys::isolate(&mut command, Vec::new(), job.mask).and_then(|()| command.spawn());
        let child =
            child.map_err(|error| LaunchError::unavailable(format!("start `{}`", program.display()), error, None))?;
        Ok(SandboxExec::new(&child, job.wraps_command, time_limit))
    }
}

/// Seatbelt does not nest, and Codex would go on with every command failing.
fn own_sandbox(job: &Job) -> Option<Note> {
    let is_codex = job.argv.first()?.rsplit(|byte| *byte == b'/').next()? == b"codex";
    let turns_it_off = |word: &Bytes| {
        word.ends_with(b"danger-full-access") || word.starts_with(b"--dangerously-bypass") || **word == *b"--yolo"
    };
    (is_codex && !job.argv.iter().any(turns_it_off)).then_some(Note::CodexCannotNest)
}

/// `sandbox-exec` exits with 71 for a missing program, which the program itself might too.
fn find_program(attempt: &Attempt<'_>, search_path: Option<&Bytes>) -> Result<(), ExecError> {
    let evaluator = Evaluator::new(attempt.policy, Reading::Effective);
    let program = attempt.job.argv.first().cloned().unwrap_or_default();
    let mut locator = Locator::new(attempt.machine);
    let found = candidates(&program, search_path)
        .into_iter()
        .filter_map(|path| locator.locate(&evaluator.policy().workdir.spell(&path)).ok());
    let present: Vec<_> = found.filter(|found| matches!(found.end, End::Present(_))).collect();
    match present.first() {
        _ if present.iter().any(|found| evaluator.view(&found.route.path).on_host() > Access::None) => Ok(()),
        Some(hidden) => Err(ExecError::NotGranted(hidden.route.path.clone())),
        None => Err(ExecError::NotFound(program)),
    }
}
