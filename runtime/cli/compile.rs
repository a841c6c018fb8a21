//! `sbxc check` and `sbxc compile`.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::Path;

use sbxc_compiler::backend::{self, Lowered, Options, Target};
use sbxc_compiler::diagnostic::{Code, Diagnostic, Report};
use sbxc_compiler::eval::{Evaluator, Reading, View};
use sbxc_compiler::host::{Host as _, Os};
use sbxc_compiler::locate::Locator;
use sbxc_compiler::output::ir::Ir;
use sbxc_compiler::output::plan::Plan;
use sbxc_compiler::output::{self, Document};

use super::arguments::{Product, Shared};
use super::console::{Console, json_text};
use super::context::{Context, or_report};
use super::{REJECTED, atomic_file};
use crate::host::{bytes, cause};
use crate::request::reporting;

pub(super) fn check<'a>(console: &Console, shared: &'a Shared, profiles: &[OsString], product: Option<Product>) -> u8 {
    let target = product.and_then(Product::target);
    let with_profiles = |mut context: Context<'a>| {
        let profiles = if profiles.is_empty() { vec![context.profile(None)?] } else { profiles.to_vec() };
        Ok((context, profiles))
    };
    let diagnostics = match Context::new(shared, target).and_then(with_profiles) {
        Err(error) => vec![error],
        Ok((context, profiles)) => {
            let check = |profile: &OsString| {
                let (_, diagnostics) = reporting(|report| {
                    let (request, policy) = context.compile_under_ceilings(profile, report)?;
                    let usual = Target::preferred(policy.os);
                    let options = request.as_run(target.unwrap_or(usual));
                    if target.is_some() {
                        request.lower(&policy, context.host(), &options, report)?;
                    } else if !policy.expectations.is_empty() {
                        // What even the best target cannot hold has not passed. Its other diagnostics are for `--target`.
                        let lowered = backend::lower(&policy, context.host(), &options, &mut Report::default())?;
                        backend::expectations::check(&policy, &lowered, report);
                    }
                    Some(())
                });
                diagnostics
            };
            profiles.iter().flat_map(check).collect()
        }
    };
    console.report(&diagnostics);
    if diagnostics.iter().any(Diagnostic::is_error) { REJECTED } else { 0 }
}

enum Printed {
    Text { text: String, executable: bool },
    Plan(Box<Lowered>),
    Ir,
}

pub(super) fn compile(
    console: &Console,
    shared: &Shared,
    profile: &OsStr,
    product: Option<Product>,
    file: Option<&Path>,
) -> u8 {
    let file = file.filter(|file| file.as_os_str() != "-");
    let (compiled, diagnostics) = reporting(|report| {
        let context = or_report(Context::new(shared, product.and_then(Product::target)), report)?;
        let (request, policy) = context.compile_under_ceilings(profile, report)?;
        if let Some(file) = file {
            check_destination(&context, &policy, file, report)?;
        }
        let usual = if policy.os == Os::Macos { Target::Seatbelt } else { Target::Bwrap };
        let Some(target) = product.map_or(Some(usual), Product::target) else {
            return Some((context, policy, Printed::Ir));
        };
        let options = Options { target, standalone: true, launch: Default::default() };
        let lowered = request.lower(&policy, context.host(), &options, report)?;
        if console.json {
            return Some((context, policy, Printed::Plan(lowered.into())));
        }
        let text = or_report(output::text(&policy, &lowered, context.host()), report)?;
        Some((context, policy, Printed::Text { text, executable: target == Target::Bwrap }))
    });
    let Some((context, policy, printed)) = compiled else {
        console.report(&diagnostics);
        return REJECTED;
    };
    let (text, executable) = match printed {
        Printed::Text { text, executable } => (text, executable),
        Printed::Ir if !console.json => (json_text(&Document::new(Ir::from(&*policy))), false),
        Printed::Ir => (json_text(&Document::new(Ir::from(&*policy)).with_diagnostics(&diagnostics)), false),
        Printed::Plan(lowered) => {
            let plan = Plan::new(&policy, &lowered, context.host());
            (json_text(&Document::new(plan).with_diagnostics(&diagnostics)), false)
        }
    };
    if !console.json {
        console.show(&diagnostics);
    }
    match file.map(|file| (file, save(file, &text, executable))) {
        None => console.print(text),
        Some((_, Ok(()))) => {}
        Some((file, Err(error))) => {
            console.error(&format!("cannot write `{}`: {}", bytes(file), cause(error)));
            return REJECTED;
        }
    }
    0
}

fn check_destination(
    context: &Context<'_>,
    policy: &sbxc_compiler::ir::Policy,
    file: &Path,
    report: &mut Report,
) -> Option<()> {
    let machine = &context.machine;
    let Ok(found) = Locator::new(machine).locate(&machine.facts().cwd.spell(&bytes(file))) else {
        return Some(());
    };
    let path = found.route.path;
    if path.name().ends_with(b".sbx") || policy.files.iter().any(|file| file.path.as_ref() == Some(&path)) {
        let error = Diagnostic::new(Code::BadPath, format!("`-o` names `{path}`, which is a profile"));
        return or_report(Err(error.help("choose another name for the output")), report);
    }
    if Evaluator::new(policy, Reading::Effective).view(&path) == View::WRITE {
        let message =
            format!("the command will be able to rewrite `{}`, and so widen its next run", policy.show(&path));
        let help = "keep it outside the trees that the profile makes writable";
        report.push(Diagnostic::new(Code::WritableOutput, message).help(help));
    }
    Some(())
}

/// A half-written sandbox must never have the final name. Only a device or a pipe is written in place.
fn save(file: &Path, text: &str, executable: bool) -> io::Result<()> {
    if file.metadata().is_ok_and(|found| !found.is_file()) {
        return std::fs::write(file, text);
    }
    atomic_file::replace(file, text, executable)
}
