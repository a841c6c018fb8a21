//! What to compile, and the steps that every command and the library share.

use sbxc_compiler::backend::{self, Lowered, Options};
use sbxc_compiler::diagnostic::{Diagnostic, Report};
use sbxc_compiler::host::Host;
use sbxc_compiler::load::{Entry, Library};
use sbxc_compiler::resolve::Inputs;
use sbxc_compiler::verify::Verified;

use crate::host::Machine;
use crate::profiles::BUILT_IN;

#[derive(Clone, Debug)]
pub(crate) struct CompileRequest {
    pub entry: Entry,
    pub inputs: Inputs,
    pub allow_unenforced: bool,
}

pub(crate) fn library(machine: &Machine) -> Library<'_> {
    Library { machine, built_in: BUILT_IN }
}

impl CompileRequest {
    /// Profiles are read from `machine`, and compiled for `host`.
    pub fn compile(&self, machine: &Machine, host: &dyn Host, report: &mut Report) -> Option<Verified> {
        sbxc_compiler::compile(&self.entry, library(machine), host, &self.inputs, report)
    }

    /// Lowers, and refuses what the target cannot hold.
    pub fn lower(&self, policy: &Verified, host: &dyn Host, options: &Options, report: &mut Report) -> Option<Lowered> {
        let lowered = backend::lower(policy, host, options, report)?;
        lowered.grades.check(policy, options.target.name(), self.allow_unenforced, report);
        if report.has_errors() {
            return None;
        }
        backend::expectations::check(policy, &lowered, report);
        Some(lowered)
    }
}

/// Runs a step that reports, and gives its diagnostics with its result.
pub(crate) fn reporting<T>(step: impl FnOnce(&mut Report) -> Option<T>) -> (Option<T>, Vec<Diagnostic>) {
    let mut report = Report::default();
    (step(&mut report), report.finish())
}
