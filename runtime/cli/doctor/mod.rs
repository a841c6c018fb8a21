//! `sbxc doctor`: tries each target for real, mounting included, and then each kind of rule.

pub(super) mod attempt;
mod checks;
mod needs;
mod runner;

use sbxc_compiler::backend::Target;
use sbxc_compiler::host::{Host as _, Os};
use sbxc_compiler::load::Entry;
use sbxc_compiler::output::Document;
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::resolve::Inputs;
use serde::Serialize;

use self::runner::{Finding, Outcome, Runner};
use super::REJECTED;
use super::console::Console;
use super::probe::{self, Probe, ProbeResult};
use super::style::Style;
use crate::event::{Event, Refusal, message};
use crate::host::{Machine, OS};
use crate::request::CompileRequest;

/// It needs nothing on the host to be writable. Of the probes below, it grants only the first.
const PROFILE: &str = "use \"std/system\"";

#[derive(Serialize)]
struct DoctorReport {
    default: Option<Target>,
    landlock: u32,
    targets: Vec<TargetStatus>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    checks: Vec<Finding>,
}

#[derive(Serialize)]
struct TargetStatus {
    target: Target,
    works: bool,
    /// The cause and the fix, or the warnings of a target that works.
    details: Vec<String>,
}

pub(super) fn doctor(console: &Console, tries_rules: bool) -> u8 {
    let machine = match Machine::new(OS) {
        Ok(machine) => machine,
        Err(error) => {
            console.report(&[error]);
            return REJECTED;
        }
    };
    let targets: Vec<_> =
        Target::ALL.into_iter().filter(|target| target.os() == OS).map(|target| try_target(&machine, target)).collect();
    let default = targets.iter().find(|status| status.works).map(|status| status.target);
    let landlock = machine.facts().landlock;
    let checks: Vec<_> = match default.filter(|_| tries_rules || OS == Os::Macos).map(Runner::new).transpose() {
        Ok(runner) => {
            runner.iter().flat_map(|runner| checks::all(OS).into_iter().map(|it| runner.try_check(it))).collect()
        }
        Err(error) => {
            console.error(&format!("cannot try the rules: {}", crate::host::cause(error)));
            return REJECTED;
        }
    };
    let has_failed = default.is_none() || count(&checks, Outcome::Failed) > 0;
    if console.json {
        console.print_json(&Document::new(DoctorReport { default, landlock, targets, checks }));
    } else {
        let mut lines = Vec::new();
        for TargetStatus { target, works, details } in &targets {
            let verdict =
                if *works { console.paint(Style::Good, "works") } else { console.paint(Style::Bad, "does not work") };
            lines.push(format!("{:9}{verdict}", target.name()));
            lines.extend(
                details.iter().flat_map(|detail| detail.splitn(2, "; ")).map(|part| format!("         {part}")),
            );
        }
        if landlock > 0 {
            lines.push(format!("Landlock ABI {landlock}"));
        }
        lines
            .push(default.map_or("no target works here".into(), |target| format!("`sbxc run` uses {}", target.name())));
        if !checks.is_empty() {
            lines.extend(report(console, &checks));
        }
        console.print_lines(&lines);
    }
    u8::from(has_failed)
}

fn count(checks: &[Finding], outcome: Outcome) -> usize {
    checks.iter().filter(|finding| finding.outcome == outcome).count()
}

/// Made to be pasted into a bug report.
fn report(console: &Console, checks: &[Finding]) -> Vec<String> {
    let line = |Finding { check, outcome, detail }: &Finding| {
        let (style, word) = match outcome {
            Outcome::Passed => (Style::Good, "ok       "),
            Outcome::NotTried => (Style::Notice, "not tried"),
            Outcome::Failed => (Style::Bad, "FAILED   "),
        };
        format!(
            "{} {check}{}",
            console.paint(style, word),
            detail.iter().map(|it| format!(": {it}")).collect::<String>()
        )
    };
    let system = rustix::system::uname();
    let system = [system.sysname(), system.release(), system.machine()].map(|word| word.to_string_lossy()).join(" ");
    let [passed, untried, failed] = [Outcome::Passed, Outcome::NotTried, Outcome::Failed].map(|it| count(checks, it));
    let total =
        format!("sbxc {} on {system}: {passed} held, {failed} failed, {untried} not tried", env!("CARGO_PKG_VERSION"));
    [String::new()].into_iter().chain(checks.iter().map(line)).chain([total]).collect()
}

fn try_target(machine: &Machine, target: Target) -> TargetStatus {
    let entry = Entry::Text { name: "doctor".into(), bytes: PROFILE.into() };
    let inputs = Inputs { project: Some("/usr".into()), chdir: Some("/usr".into()), ..Inputs::default() };
    let mut details = Vec::new();
    let mut sink = |event| {
        if let Event::Warning(warning) = event {
            // The advice to run this command is no use here.
            details.extend(message(&warning).split("; `sbxc doctor`").next().map(String::from));
        }
    };
    let probes = ["/bin/sh", "/etc/hostname", "/etc/fstab", "/etc/profile"].map(|path| Probe::Read(AbsPath::new(path)));
    let request = CompileRequest { heeds_machine_ceiling: false, ..CompileRequest::new(entry, inputs) };
    let only_first_worked = |results: &[ProbeResult]| matches!(results, [ProbeResult::Worked, others @ ..] if !others.contains(&ProbeResult::Worked));
    let works = match probe::run(&request, machine, Some(target), &probes, &mut sink) {
        Ok(results) if only_first_worked(&results) => true,
        Ok(_) => {
            details.push("the sandbox starts, but does not hold its policy".into());
            false
        }
        Err(error) => {
            details.extend(error.into_refusals().iter().map(|refusal| match refusal {
                Refusal::TargetUnavailable { reason, .. } => message(reason),
                other => message(other),
            }));
            false
        }
    };
    TargetStatus { target, works, details }
}
