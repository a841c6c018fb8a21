//! `sbxc test`: each expectation, tried for real.

use std::collections::BTreeSet;
use std::ffi::OsStr;

use sbxc_compiler::eval::{Backing, Evaluator, Reading, View};
use sbxc_compiler::host::{FileKind, Host as _};
use sbxc_compiler::ir::{Access, Expectation, Policy, Subject};
use sbxc_compiler::names;
use sbxc_compiler::network::{Destination, HostSet, Hostname, Pattern, USUAL_PORT};
use sbxc_compiler::output::Document;
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::source::Place;
use serde::Serialize;

use super::REJECTED;
use super::arguments::{Shared, TargetName};
use super::console::{Console, to_stderr};
use super::context::{Context, or_report};
use super::probe::{self, Probe, ProbeResult};
use super::style::Style;
use crate::event::{Event, Warning, message};
use crate::host::Machine;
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
struct TestReport<'a> {
    ok: bool,
    target: &'a str,
    expectations: &'a [TestResult],
}

#[derive(Serialize)]
struct TestResult {
    expectation: String,
    source: Place,
    outcome: Outcome,
    detail: Option<String>,
}

pub(super) fn test(console: &Console, shared: &Shared, profile: &OsStr, target: Option<TargetName>) -> u8 {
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
    let mut sink = |event| match event {
        Event::Started { target, .. } => used = target.name(),
        // The probes ask for refused hosts, and create capped files, on purpose.
        Event::Warning(
            Warning::ConnectionRefused(_) | Warning::RequestRefused(_) | Warning::CappedPathCameAndWent { .. },
        ) => {}
        Event::Warning(_) => to_stderr(&super::events::line(&event, false)),
        _ => {}
    };
    let mut results = match probe::run(&request, &machine, target.map(TargetName::target), &plans.concat(), &mut sink) {
        Ok(results) => results.into_iter(),
        Err(error) => {
            error
                .into_refusals()
                .iter()
                .for_each(|refusal| console.error(&format!("cannot run the probes: {}", message(refusal))));
            return REJECTED;
        }
    };
    let assess_next = |(expectation, plan): (&Expectation, &Vec<Probe>)| {
        let tried: Vec<_> = plan.iter().zip(results.by_ref()).collect();
        assess(&evaluator, &machine, expectation, &tried)
    };
    let tests: Vec<_> = policy.expectations.iter().zip(&plans).map(assess_next).collect();
    print(console, &tests, used);
    u8::from(tests.iter().any(|test| test.outcome == Outcome::Failed))
}

fn exists(machine: &Machine, path: &AbsPath) -> bool {
    machine.stat(path).is_ok_and(|found| found.is_some())
}

/// A host of the pattern. One with no port stands for the usual port, and those that are granted.
fn destinations(policy: &Policy, pattern: &Pattern) -> impl Iterator<Item = Destination> {
    let host = match &pattern.hosts {
        HostSet::One(host) => host.clone(),
        HostSet::Beneath(domain) => Hostname::Name(format!("sbxc-test.{domain}")),
        HostSet::All => Hostname::Name("sbxc-test.invalid".into()),
    };
    let granted = policy.network.grants().filter_map(|rule| rule.pattern.port).chain([USUAL_PORT]);
    let ports: BTreeSet<_> = pattern.port.map_or_else(|| granted.collect(), |port| [port].into());
    ports.into_iter().take(probe::SAMPLES).map(move |port| Destination { host: host.clone(), port })
}

fn probes(evaluator: &Evaluator<'_>, machine: &Machine, expectation: &Expectation) -> Vec<Probe> {
    let (access, path) = match &expectation.subject {
        Subject::Variable { name }
            if !expectation.can && evaluator.policy().environment.secrets.contains_key(&name.0) =>
        {
            return vec![Probe::SecretValue(name.0.as_str().into())];
        }
        Subject::Variable { name } => return vec![Probe::Variable(names::example(name).into())],
        Subject::Socket { path } => return probe::sockets(machine, path).into_iter().map(Probe::Socket).collect(),
        // Under `connect any` there is no proxy to ask, so a probe would really connect.
        Subject::Connect(_) | Subject::Request(..) if evaluator.policy().network.any.is_some() => return Vec::new(),
        Subject::Connect(pattern) => return destinations(evaluator.policy(), pattern).map(Probe::Connect).collect(),
        Subject::Request(hosts, set) => {
            let requests = destinations(evaluator.policy(), hosts).flat_map(|destination| set.examples(destination));
            return requests.take(probe::SAMPLES).map(Probe::Request).collect();
        }
        Subject::Path { access, path } => (*access, path),
    };
    let mut samples = probe::samples(machine, path);
    // A scratch directory, or the sandbox's own `/dev` or `/proc`, says nothing about the host's files.
    let is_own = |path: &AbsPath| matches!(evaluator.view(path).backing, Backing::Scratch | Backing::System);
    if expectation.can {
        samples.truncate(1);
        if is_own(path) {
            samples.retain(|(path, _)| evaluator.view(path) == View::SYSTEM);
            let root = evaluator.verdict(path).grant.and_then(|id| evaluator.policy().grants.get(id));
            samples.extend(root.map(|root| (root.route.path.clone(), FileKind::Directory)));
        }
    }
    let attempt = |(path, kind): (AbsPath, FileKind)| match (access, kind) {
        (_, _) if !expectation.can && evaluator.view(&path) == View::SYSTEM => None,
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
                .filter(|holder| evaluator.view(holder) == View::WRITE)
                .map(|holder| Probe::Create(probe::fresh_name(&holder))),
            false => Some(Probe::Create(path.clone())),
        });
    }
    probes
}

fn assess(
    evaluator: &Evaluator<'_>,
    machine: &Machine,
    expectation: &Expectation,
    tried: &[(&Probe, ProbeResult)],
) -> TestResult {
    let policy = evaluator.policy();
    let (can, verb) = (expectation.can, if expectation.can { "can" } else { "cannot" });
    let (text, present) = match &expectation.subject {
        Subject::Path { access, path } => {
            (format!("{verb} {} {}", access.keyword(), policy.show(path)), exists(machine, path))
        }
        Subject::Variable { name } => (format!("{verb} env {}", name.0), true),
        Subject::Socket { path } => (format!("{verb} socket {}", policy.show(path)), exists(machine, path)),
        Subject::Connect(pattern) => (format!("{verb} connect {pattern}"), true),
        Subject::Request(hosts, set) => (format!("{verb} request {} {hosts}{}", set.methods, set.path), true),
    };
    let unexpected = tried
        .iter()
        .find(|(_, result)| if can { *result == ProbeResult::Refused } else { *result == ProbeResult::Worked });
    let (outcome, detail) = match unexpected {
        Some((probe, _)) => {
            let attempt = match probe {
                Probe::Read(path) => format!("opening `{}`", policy.show(path)),
                Probe::Append(path) => format!("opening `{}` for writing", policy.show(path)),
                Probe::Create(path) => format!("creating `{}`", policy.show(path)),
                Probe::Request(request) => format!("sending `{request}`"),
                Probe::Variable(name) | Probe::SecretValue(name) => format!("reading `{name}`"),
                Probe::Socket(path) => format!("connecting to `{}`", policy.show(path)),
                Probe::Connect(destination) => format!("asking for `{destination}`"),
            };
            (Outcome::Failed, Some(format!("{attempt} {}", if can { "failed" } else { "worked" })))
        }
        None if tried.iter().any(|(_, result)| *result == ProbeResult::NotTried) => {
            (Outcome::Absent, Some("not tried, because this target has no probe for it".into()))
        }
        None if !tried.is_empty() => (Outcome::Passed, None),
        None if matches!(expectation.subject, Subject::Connect(_) | Subject::Request(..)) => {
            (Outcome::Absent, Some("not tried, because under `connect any` that would dial it".into()))
        }
        None if present => (Outcome::Absent, Some("there is no file in it to try".into())),
        None if can => (Outcome::Absent, Some("not tried, because it is absent".into())),
        None => (Outcome::Absent, Some("passes only because it is absent".into())),
    };
    TestResult { expectation: text, source: expectation.place.clone(), outcome, detail }
}

fn print(console: &Console, tests: &[TestResult], target: &str) {
    let count = |outcome| tests.iter().filter(|test| test.outcome == outcome).count();
    let (passed, absent, failed) = (count(Outcome::Passed), count(Outcome::Absent), count(Outcome::Failed));
    if console.json {
        return console.print_json(&Document::new(TestReport { ok: failed == 0, target, expectations: tests }));
    }
    let line = |test: &TestResult| {
        let (style, word) = match test.outcome {
            Outcome::Passed => (Style::Good, "ok    "),
            Outcome::Absent => (Style::Notice, "absent"),
            Outcome::Failed => (Style::Bad, "FAILED"),
        };
        let detail = test.detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default();
        format!(
            "{} {}{detail}  {}",
            console.paint(style, word),
            test.expectation,
            console.paint(Style::Dim, &test.source.to_string())
        )
    };
    let mut lines: Vec<_> = tests.iter().map(line).collect();
    lines.push(match tests {
        [] => {
            format!("the sandbox starts on {target}, but the profile has no `expect` lines to try")
        }
        _ => format!("on {target}: {passed} held, {failed} did not, {absent} had nothing to try"),
    });
    console.print_lines(&lines);
}
