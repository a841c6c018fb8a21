//! Recorded command lines, run again. They run in order, in a project with the release's files.
//!
//! | Line | Meaning |
//! | --- | --- |
//! | `N $ COMMAND` | `sh -e` runs the command, which must exit with `N`. |
//! | `  /POINTER = JSON` | The command's output has this value. |
//! | `  code CODE` | The command's output has a diagnostic with this code. |
//! | `  .PATH NAME:TYPE…` | The command's output has these [fields](crate::fields). |
//! | `  record` | Fails, and prints the fields to write in its place. |
//! | `define NAME() { … }` | A shell function for the commands below. |
//! | `needs NAME…` | The commands up to the next `needs` run only where these targets and programs work. |
//!
//! `$PORT` is a port of the loopback on which the test listens. No check reads the wording of a message.

use std::net::TcpListener;

use serde_json::Value;

use crate::fields::Fields;
use crate::release::{File, Release};
use crate::support::{Launcher, PATH, Ran, have, have_all};

#[test]
fn profiles_give_the_recorded_verdicts() {
    replay_all("verdicts.txt");
}

#[test]
fn commands_take_the_recorded_flags_and_give_the_recorded_exit_codes() {
    replay_all("commands.txt");
}

#[test]
fn mistakes_get_the_recorded_diagnostic_codes() {
    replay_all("diagnostics.txt");
}

#[test]
fn json_output_has_the_recorded_fields() {
    replay_all("json.txt");
}

fn replay_all(name: &str) {
    let transcripts: Vec<_> =
        Release::all().into_iter().filter_map(|release| Some((release.file(name)?, release))).collect();
    assert!(!transcripts.is_empty(), "no release has a `{name}`");
    let failures: Vec<_> = transcripts.iter().flat_map(|(transcript, release)| replay(release, transcript)).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

fn replay(release: &Release, transcript: &File) -> Vec<String> {
    let mut fixture = release.project(|text| text.into());
    let path = format!("{}:{PATH}", fixture.root.display());
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    fixture.env("PATH", path).env("PORT", server.local_addr().unwrap().port().to_string());
    let (mut functions, mut can_run, mut failures) = (String::new(), true, Vec::new());
    let lines = (1..).zip(transcript.text.lines());
    let mut lines = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')).peekable();
    while let Some((number, line)) = lines.next() {
        let checks = std::iter::from_fn(|| lines.next_if(|(_, line)| line.starts_with("  ")));
        let checks: Vec<_> = checks.map(|(_, check)| check.trim()).collect();
        if let Some(function) = line.strip_prefix("define ") {
            functions += &format!("{function}\n");
        } else if let Some(names) = line.strip_prefix("needs ") {
            can_run = names.split(' ').all(works);
        } else if can_run {
            let line = correction(&format!("{}:{number}", transcript.name)).unwrap_or(line);
            let (exit_code, command) = line.split_once(" $ ").unwrap();
            let ran = Ran::of(fixture.program("sh").args(["-ec", &format!("{functions}{command}")]));
            let problems = if ran.status.code() == Some(exit_code.parse().unwrap()) {
                checks.iter().flat_map(|line| check(line, &ran)).collect()
            } else {
                vec![ran.to_string()]
            };
            if !problems.is_empty() {
                failures.push(format!("{}:{number}: {line}\n{}", transcript.name, problems.join("\n")));
            }
        }
    }
    failures
}

/// The line that runs in place of the one at `place`, if its recorded result was wrong.
fn correction(place: &str) -> Option<&'static str> {
    let mut lines = include_str!("corrections.txt").lines();
    lines.find(|line| place.ends_with(&format!("/releases/{line}"))).and_then(|_| lines.next())
}

/// Whether a target or a program can be used on this host. Says so aloud if it cannot.
pub fn works(name: &str) -> bool {
    match name {
        "native" => have_all(Launcher::Native.requirements()),
        "bwrap" => have_all(Launcher::Bwrap.requirements()),
        "landlock" => have_all(Launcher::Landlock.requirements()),
        program => have(program),
    }
}

/// How the output fails one check.
fn check(line: &str, ran: &Ran) -> Vec<String> {
    let documents = serde_json::Deserializer::from_str(&ran.stdout).into_iter().collect::<Result<Vec<Value>, _>>();
    let documents = documents.unwrap_or_else(|error| panic!("{error}: {ran}"));
    if line == "record" {
        return vec![Fields::of(&documents).to_string()];
    }
    if line.starts_with('.') {
        return Fields::of(&documents).missing(line);
    }
    let holds = match line.strip_prefix("code ") {
        Some(code) => {
            let mut diagnostics = documents.iter().filter_map(|document| document["diagnostics"].as_array()).flatten();
            diagnostics.any(|diagnostic| diagnostic["code"] == code)
        }
        None => {
            let (pointer, expected) = line.split_once(" = ").unwrap();
            let expected: Value = serde_json::from_str(expected).unwrap();
            documents.iter().any(|document| document.pointer(pointer) == Some(&expected))
        }
    };
    if holds { Vec::new() } else { vec![format!("expected `{line}`, but got {ran}")] }
}
