//! `sbxc doctor`: tries each target for real, mounting included.

use sbxc_compiler::host::Host as _;
use sbxc_compiler::load::Entry;
use sbxc_compiler::output::document;
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::resolve::Inputs;
use sbxc_compiler::target::Target;
use serde::Serialize;
use serde_json::json;

use super::REJECTED;
use super::console::{Console, Style};
use super::probe::{self, Probe};
use crate::host::{Machine, OS};
use crate::launch::event::Event;
use crate::request::Request;

/// It needs nothing on the host to be writable. Of the probes below, it grants only the first.
const PROFILE: &str = "use \"std/system\"";

#[derive(Serialize)]
struct Finding {
    target: Target,
    works: bool,
    /// The cause and the fix, or the warnings of a target that works.
    details: Vec<String>,
}

pub(super) fn doctor(console: &Console) -> u8 {
    let machine = match Machine::new(OS) {
        Ok(machine) => machine,
        Err(error) => {
            console.report(&[error]);
            return REJECTED;
        }
    };
    let findings: Vec<_> =
        Target::ALL.into_iter().filter(|target| target.os() == OS).map(|target| examine(&machine, target)).collect();
    let default = findings.iter().find(|finding| finding.works).map(|finding| finding.target);
    let landlock = machine.facts().landlock;
    if console.json {
        console.print_json(&document(json!({ "default": default, "landlock": landlock, "targets": findings }), ()));
    } else {
        let mut lines = Vec::new();
        for Finding { target, works, details } in &findings {
            let verdict =
                if *works { console.paint(Style::Good, "works") } else { console.paint(Style::Bad, "does not work") };
            lines.push(format!("{:9}{verdict}", target.name()));
            lines.extend(
                details.iter().flat_map(|detail| detail.splitn(2, "; ")).map(|part| format!("         {part}")),
            );
        }
        lines.extend((landlock > 0).then(|| format!("Landlock ABI {landlock}")));
        lines
            .push(default.map_or("no target works here".into(), |target| format!("`sbxc run` uses {}", target.name())));
        console.print_lines(&lines);
    }
    u8::from(default.is_none())
}

fn examine(machine: &Machine, target: Target) -> Finding {
    let entry = Entry::Text { name: "doctor".into(), bytes: PROFILE.into() };
    let inputs = Inputs { project: Some("/usr".into()), chdir: Some("/usr".into()), ..Inputs::default() };
    let mut details = Vec::new();
    let mut listener = |event| {
        if let Event::Warning(warning) = event {
            // The advice to run this command is no use here.
            details.extend(warning.message.split("; `sbxc doctor`").next().map(String::from));
        }
    };
    let probes =
        ["/bin/sh", "/etc/hostname", "/etc/shells", "/etc/profile"].map(|path| Probe::Read(AbsPath::new(path)));
    let request = Request { entry, inputs, allow_unenforced: false };
    let works = match probe::run(&request, machine, Some(target), &probes, &mut listener) {
        Ok(results)
            if results.split_first().is_some_and(|(granted, others)| {
                *granted == probe::Result::Worked && !others.contains(&probe::Result::Worked)
            }) =>
        {
            true
        }
        Ok(_) => {
            details.push("the sandbox starts, but does not hold its policy".into());
            false
        }
        Err(failure) => {
            let lead = format!("the {} target does not work here: ", target.name());
            details.extend(failure.messages().into_iter().map(|line| line.message.replacen(&lead, "", 1)));
            false
        }
    };
    Finding { target, works, details }
}
