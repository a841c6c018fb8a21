//! `sbxc test`: each expectation, tried for real.

use std::collections::BTreeSet;
use std::ffi::OsStr;

use sbxc_compiler::eval::{Evaluator, Reading, View};
use sbxc_compiler::host::{FileKind, Host as _};
use sbxc_compiler::ir::{Access, Expectation, Policy, Subject};
use sbxc_compiler::names;
use sbxc_compiler::network::{Destination, Host, Hosts, Pattern, USUAL_PORT};
use sbxc_compiler::output::document;
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::source::Place;
use serde::Serialize;
use serde_json::json;

use super::REJECTED;
use super::arguments::{Sandbox, Shared};
use super::console::{Console, Style, to_stderr};
use super::context::{Context, or_report};
use super::probe::{self, Probe};
use crate::host::Machine;
use crate::launch::event::Event;
use crate::request::reporting;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Passed,
    /// The file is not there, so the attempt shows nothing.
    Absent,
    Failed,
}

#[derive(Serialize)]
struct Trial {
    expectation: String,
    source: Place,
    outcome: Outcome,
    detail: Option<String>,
}

pub(super) fn test(console: &Console, shared: &Shared, profile: &OsStr, target: Option<Sandbox>) -> u8 {
    if shared.host.is_some() {
        console.error("`--host` describes another machine, so it is not for `test`");
        return super::TROUBLE;
    }
    let (compiled, diagnostics) = reporting(|report| {
        let context = or_report(Context::new(shared, None), report)?;
        let (request, policy) = context.compile(profile, report)?;
        Some((context.machine, request, policy))
    });
    let Some((machine, request, policy)) = compiled else {
        console.report(&diagnostics);
        return REJECTED;
    };
    let evaluator = Evaluator::new(&policy, Reading::Effective);
    let plans: Vec<_> =
        policy.expectations.iter().map(|expectation| probes(&evaluator, &machine, expectation)).collect();
    let mut used = "";
    let mut listener = |event| match event {
        Event::Started { target } => used = target,
        Event::Warning(text) if text.connection.is_none() => to_stderr(&format!("sbxc: warning: {}\n", text.message)),
        _ => {}
    };
    let mut results = match probe::run(&request, &machine, target.map(Sandbox::target), &plans.concat(), &mut listener)
    {
        Ok(results) => results.into_iter(),
        Err(failure) => {
            failure
                .messages()
                .iter()
                .for_each(|line| console.error(&format!("cannot run the probes: {}", line.message)));
            return REJECTED;
        }
    };
    let trial = |(expectation, plan): (&Expectation, &Vec<Probe>)| {
        let tried: Vec<_> = plan.iter().zip(results.by_ref()).collect();
        judge(&evaluator, &machine, expectation, &tried)
    };
    let trials: Vec<_> = policy.expectations.iter().zip(&plans).map(trial).collect();
    print(console, &trials, used);
    u8::from(trials.iter().any(|trial| trial.outcome == Outcome::Failed))
}

fn exists(machine: &Machine, path: &AbsPath) -> bool {
    machine.stat(path).is_ok_and(|found| found.is_some())
}

/// A host of the pattern. One with no port stands for the usual port, and those that are granted.
fn destinations(policy: &Policy, pattern: &Pattern) -> impl Iterator<Item = Destination> {
    let host = match &pattern.hosts {
        Hosts::One(host) => host.clone(),
        Hosts::Beneath(domain) => Host::Name(format!("sbxc-test.{domain}")),
        Hosts::All => Host::Name("sbxc-test.invalid".into()),
    };
    let granted = policy.network.connect.iter().filter_map(|rule| rule.pattern.port).chain([USUAL_PORT]);
    let ports: BTreeSet<_> = pattern.port.map_or_else(|| granted.collect(), |port| [port].into());
    ports.into_iter().take(probe::SAMPLES).map(move |port| Destination { host: host.clone(), port })
}

fn probes(evaluator: &Evaluator<'_>, machine: &Machine, expectation: &Expectation) -> Vec<Probe> {
    let (access, path) = match &expectation.subject {
        Subject::Variable { name } => return vec![Probe::Variable(names::example(name).into())],
        Subject::Socket { path } => return probe::sockets(machine, path).into_iter().map(Probe::Socket).collect(),
        // With nothing between the command and the network, to try would be to dial.
        Subject::Connect(_) if evaluator.policy().network.any.is_some() => return Vec::new(),
        Subject::Connect(pattern) => return destinations(evaluator.policy(), pattern).map(Probe::Connect).collect(),
        Subject::Path { access, path } => (*access, path),
    };
    let mut samples = probe::samples(machine, path);
    // What is the sandbox's own says nothing of the host's files.
    let is_own = |path: &AbsPath| matches!(evaluator.view(path), View::Scratch | View::FrozenScratch | View::System);
    if expectation.can {
        samples.truncate(1);
        if is_own(path) {
            samples.retain(|(path, _)| evaluator.view(path) == View::System);
            let root = evaluator.verdict(path).grant.and_then(|id| evaluator.policy().grants.get(id));
            samples.extend(root.map(|root| (root.route.path.clone(), FileKind::Directory)));
        }
    }
    let attempt = |(path, kind): (AbsPath, FileKind)| match (access, kind) {
        (_, _) if !expectation.can && evaluator.view(&path) == View::System => None,
        (Access::Write, FileKind::Directory) => Some(Probe::Create(probe::fresh_name(&path))),
        (Access::Write, _) => Some(Probe::Append(path)),
        // A directory that no cap hides may be a made-up one, which holds only the way to a grant.
        (_, FileKind::Directory)
            if !expectation.can && (is_own(&path) || evaluator.verdict(&path).limit > Access::None) =>
        {
            None
        }
        _ => Some(Probe::Read(path)),
    };
    let mut probes: Vec<_> = samples.into_iter().filter_map(attempt).collect();
    if access == Access::Write && probes.is_empty() && !exists(machine, path) {
        let holder = path.ancestors().find(|above| exists(machine, above));
        probes.extend(match expectation.can {
            true => holder
                .filter(|holder| evaluator.view(holder) == View::Write)
                .map(|holder| Probe::Create(probe::fresh_name(&holder))),
            false => (holder == path.parent()).then(|| Probe::Create(path.clone())),
        });
    }
    probes
}

fn judge(
    evaluator: &Evaluator<'_>,
    machine: &Machine,
    expectation: &Expectation,
    tried: &[(&Probe, probe::Result)],
) -> Trial {
    let policy = evaluator.policy();
    let (can, verb) = (expectation.can, if expectation.can { "can" } else { "cannot" });
    let (text, present) = match &expectation.subject {
        Subject::Path { access, path } => {
            (format!("{verb} {} {}", access.keyword(), policy.show(path)), exists(machine, path))
        }
        Subject::Variable { name } => (format!("{verb} env {}", name.0), true),
        Subject::Socket { path } => (format!("{verb} socket {}", policy.show(path)), exists(machine, path)),
        Subject::Connect(pattern) => (format!("{verb} connect {pattern}"), true),
    };
    let wrong = tried
        .iter()
        .find(|(_, result)| if can { *result == probe::Result::Refused } else { *result == probe::Result::Worked });
    let (outcome, detail) = match wrong {
        Some((probe, _)) => {
            let attempt = match probe {
                Probe::Read(path) => format!("opening `{}`", policy.show(path)),
                Probe::Append(path) => format!("opening `{}` for writing", policy.show(path)),
                Probe::Create(path) => format!("creating `{}`", policy.show(path)),
                Probe::Variable(name) => format!("reading `{name}`"),
                Probe::Socket(path) => format!("connecting to `{}`", policy.show(path)),
                Probe::Connect(destination) => format!("asking for `{destination}`"),
            };
            (Outcome::Failed, Some(format!("{attempt} {}", if can { "failed" } else { "worked" })))
        }
        None if tried.iter().any(|(_, result)| *result == probe::Result::NotTried) => {
            (Outcome::Absent, Some("not tried, because this target has no probe for it".into()))
        }
        None if !tried.is_empty() => (Outcome::Passed, None),
        None if matches!(expectation.subject, Subject::Connect(_)) => {
            (Outcome::Absent, Some("not tried, because under `connect any` that would dial it".into()))
        }
        None if present => (Outcome::Absent, Some("there is no file in it to try".into())),
        None if can => (Outcome::Absent, Some("not tried, because it is absent".into())),
        None => (Outcome::Absent, Some("passes only because it is absent".into())),
    };
    Trial { expectation: text, source: expectation.place.clone(), outcome, detail }
}

fn print(console: &Console, trials: &[Trial], target: &str) {
    let count = |outcome| trials.iter().filter(|trial| trial.outcome == outcome).count();
    let (passed, absent, failed) = (count(Outcome::Passed), count(Outcome::Absent), count(Outcome::Failed));
    if console.json {
        return console
            .print_json(&document(json!({ "ok": failed == 0, "target": target, "expectations": trials }), ()));
    }
    let line = |trial: &Trial| {
        let (style, word) = match trial.outcome {
            Outcome::Passed => (Style::Good, "ok    "),
            Outcome::Absent => (Style::Notice, "absent"),
            Outcome::Failed => (Style::Bad, "FAILED"),
        };
        let detail = trial.detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default();
        format!(
            "{} {}{detail}  {}",
            console.paint(style, word),
            trial.expectation,
            console.paint(Style::Dim, &trial.source.to_string())
        )
    };
    let mut lines: Vec<_> = trials.iter().map(line).collect();
    lines.push(match trials {
        [] => {
            format!("the sandbox starts on {target}, but the profile has no `expect` lines to try")
        }
        _ => format!("on {target}: {passed} held, {failed} did not, {absent} had nothing to try"),
    });
    console.print_lines(&lines);
}
