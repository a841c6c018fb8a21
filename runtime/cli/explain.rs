//! `sbxc explain`.

use std::ffi::OsStr;

use sbxc_compiler::backend::grade::Grade;
use sbxc_compiler::backend::{self, Lowered, Target};
use sbxc_compiler::diagnostic::Diagnostic;
use sbxc_compiler::explain::{self, Answer, Overview, Question, Row, Standing};
use sbxc_compiler::host::Host;
use sbxc_compiler::ir::{Access, Policy};
use sbxc_compiler::output::Document;
use sbxc_compiler::text::count;
use serde::Serialize;

use super::arguments::{Explain, Shared, TargetName};
use super::console::Console;
use super::context::{Context, or_report};
use super::style::Style;
use super::{REJECTED, TROUBLE};
use crate::host::bytes;
use crate::request::reporting;

/// Rules from one line share a row until it is this wide.
const MERGED_WIDTH: usize = 56;

#[derive(Serialize)]
#[serde(untagged)]
enum Explained {
    Answer(Answer),
    Overview {
        #[serde(flatten)]
        overview: Overview,
        #[serde(skip)]
        heading: String,
    },
}

#[derive(Serialize)]
struct Explanation<'a> {
    #[serde(flatten)]
    explained: &'a Explained,
    target: Target,
}

pub(super) fn explain(console: &Console, shared: &Shared, arguments: &Explain) -> u8 {
    let chosen = arguments.target.map(TargetName::target);
    let (explained, diagnostics) = reporting(|report| {
        let mut context = or_report(Context::new(shared, chosen), report)?;
        let profile = or_report(context.profile(arguments.profile.as_deref()), report)?;
        let (request, policy) = context.compile(&profile, report)?;
        let target = chosen.unwrap_or(Target::preferred(policy.os));
        // Grades are shown, but do not refuse: a rule that cannot be held is what one comes here to see.
        let lowered = backend::lower(&policy, context.host(), &request.as_run(target), report)?;
        let explained = match ask(arguments, &policy, &lowered, context.host()) {
            Some(answer) => Explained::Answer(or_report(answer, report)?),
            None => Explained::Overview {
                overview: explain::overview(&policy, &lowered),
                heading: heading(&policy, target),
            },
        };
        Some((explained, target))
    });
    let Some((explained, target)) = explained else {
        console.report(&diagnostics);
        let asked = [&arguments.read, &arguments.write, &arguments.socket, &arguments.variable]
            .iter()
            .any(|flag| flag.is_some());
        return if asked || arguments.connect.is_some() || arguments.request.is_some() { TROUBLE } else { REJECTED };
    };
    if console.json {
        console
            .print_json(&Document::new(Explanation { explained: &explained, target }).with_diagnostics(&diagnostics));
    } else {
        console.show(&diagnostics);
        console.print_lines(&match &explained {
            Explained::Answer(answer) => answer_lines(console, answer, target),
            Explained::Overview { overview, heading } => overview_lines(console, overview, heading, arguments.all),
        });
    }
    u8::from(matches!(explained, Explained::Answer(Answer { allowed: false, .. })))
}

/// The lines that `sbxc explain` prints when it is asked no question.
pub(super) fn overview(console: &Console, policy: &Policy, lowered: &Lowered) -> Vec<String> {
    overview_lines(console, &explain::overview(policy, lowered), &heading(policy, lowered.target), false)
}

fn ask(arguments: &Explain, policy: &Policy, lowered: &Lowered, host: &dyn Host) -> Option<Result<Answer, Diagnostic>> {
    let spell = |path: &OsStr| {
        let path = bytes(path);
        match (path.strip_prefix(b"~").filter(|rest| rest.first().is_none_or(|byte| *byte == b'/')), &host.facts().home)
        {
            (Some(rest), Some(home)) => [home, rest].concat(),
            // With a profile that was found, the user names a path from where they are.
            _ if arguments.profile.is_none() => policy.workdir.spell(&path),
            _ => policy.project.spell(&path),
        }
    };
    let question = (arguments.read.as_ref().map(|path| Question::Path(Access::Read, spell(path))))
        .or_else(|| arguments.write.as_ref().map(|path| Question::Path(Access::Write, spell(path))))
        .or_else(|| arguments.variable.as_ref().map(|name| Question::Variable(bytes(name))))
        .or_else(|| arguments.socket.as_ref().map(|path| Question::Socket(spell(path))))
        .or_else(|| arguments.connect.as_deref().map(Question::Connect))
        .or_else(|| arguments.request.as_deref().map(Question::Request));
    Some(question?.answer(policy, lowered, host))
}

fn heading(policy: &Policy, target: Target) -> String {
    let network = match (&policy.network.any, policy.network.proxied().next()) {
        (Some(_), _) => "the host's network",
        (None, Some(_)) => "listed hosts only",
        (None, None) => "no network",
    };
    let name = policy.files.first().map_or("", |file| file.name.as_str());
    format!("{name} on {}, in the project {}, with {network}", target.name(), policy.project)
}

fn grade_style(grade: Grade) -> Style {
    match grade {
        Grade::Sealed => Style::Dim,
        Grade::Narrower | Grade::Launch => Style::Notice,
        Grade::Unenforced => Style::Bad,
    }
}

fn answer_lines(console: &Console, answer: &Answer, target: Target) -> Vec<String> {
    let mut lines = vec![console.paint(if answer.allowed { Style::Good } else { Style::Bad }, &answer.summary)];
    let field = |name: &str, text: &str| format!("    {} {text}", console.paint(Style::Dim, &format!("{name:8}")));
    for reason in &answer.rules {
        lines.push(format!("  {} {}", reason.role, console.paint(Style::Bold, &reason.source.to_string())));
        if !reason.line.is_empty() {
            lines.push(field("line", &reason.line));
        }
        lines.push(field("rule", &reason.rule));
        lines.extend(reason.lowered.iter().map(|emitted| field(target.name(), emitted)));
        let grade = reason.grade.map(|grade| console.paint(grade_style(grade), grade.name()));
        let words: Vec<_> = grade.into_iter().chain(reason.reason.clone()).collect();
        lines.push(field(if reason.grade.is_some() { "grade" } else { "because" }, &words.join(": ")));
    }
    lines.extend(answer.notes.iter().map(|note| format!("  note: {note}")));
    lines.extend(
        answer
            .change
            .iter()
            .map(|change| format!("  to {} it: {change}", if answer.allowed { "deny" } else { "allow" })),
    );
    lines
}

/// Joins neighbours that differ only in their subject and have nothing beneath them.
fn merge_rows(rows: Vec<&Row>) -> Vec<Row> {
    let mut merged: Vec<Row> = Vec::new();
    for (index, row) in rows.iter().enumerate() {
        let key = |row: &Row| {
            (row.depth, row.verb.clone(), row.source.to_string(), row.grade, row.standing, row.remarks.clone())
        };
        let is_leaf = rows.get(index + 1).is_none_or(|next| next.depth <= row.depth);
        match merged.last_mut().filter(|last| is_leaf && key(last) == key(row)) {
            Some(last) if last.subject.rsplit(", ").next() == Some(&row.subject) => {}
            Some(last) if last.subject.len() + row.subject.len() < MERGED_WIDTH => {
                last.subject += &format!(", {}", row.subject)
            }
            _ => merged.push((*row).clone()),
        }
    }
    merged
}

fn overview_lines(console: &Console, overview: &Overview, heading: &str, all: bool) -> Vec<String> {
    // The standard profiles name paths for every system, so most of theirs are absent on any one.
    let standard = |source: &sbxc_compiler::source::Place| source.source.name.starts_with("std/");
    let folded = |row: &Row| {
        !all && (row.standing == Standing::Idle || (row.standing == Standing::Skipped && standard(&row.source)))
    };
    let sections = [("files", &overview.paths), ("variables, network and process", &overview.others)];
    let sections = sections.map(|(title, rows)| (title, merge_rows(rows.iter().filter(|row| !folded(row)).collect())));
    let label = |row: &Row| {
        format!(
            "{}{} {}",
            if row.depth == 0 { String::new() } else { format!("{}└ ", "  ".repeat(row.depth - 1)) },
            row.verb,
            row.subject
        )
    };
    let rows = || sections.iter().flat_map(|(_, rows)| rows);
    let width = rows().map(|row| label(row).chars().count()).max().unwrap_or_default().min(MERGED_WIDTH + 12);
    let source_width = rows().map(|row| row.source.to_string().chars().count()).max().unwrap_or_default();
    let mut lines = vec![console.paint(Style::Bold, heading)];
    for (title, rows) in sections.iter().filter(|(_, rows)| !rows.is_empty()) {
        lines.extend([String::new(), console.paint(Style::Bold, title)]);
        for row in rows {
            let grade = row.grade.unwrap_or(Grade::Sealed);
            let (mark, style, status) = match row.standing {
                Standing::Skipped => ("?", Style::Notice, "skipped"),
                Standing::Beaten => ("?", Style::Notice, "beaten"),
                Standing::Override => ("!", Style::Notice, grade.name()),
                Standing::InForce | Standing::Idle if grade != Grade::Sealed => ("~", Style::Plain, grade.name()),
                Standing::InForce | Standing::Idle => (" ", Style::Plain, grade.name()),
            };
            let status_style = if mark == "?" { Style::Notice } else { grade_style(grade) };
            let absent = (row.standing == Standing::Skipped).then(|| "absent".to_owned());
            lines.push(format!(
                "{}  {}  {}  {}",
                console.paint(style, &format!("{mark} {:width$}", label(row))),
                console.paint(Style::Dim, &format!("{:source_width$}", row.source)),
                console.paint(status_style, &format!("{status:8}")),
                absent.into_iter().chain(row.remarks.iter().cloned()).collect::<Vec<_>>().join("; "),
            ));
        }
    }
    let notes = overview.notes.iter().filter(|note| all || !standard(&note.source));
    let notes: Vec<_> = notes.map(|note| format!("? {}: {}", note.source, note.text)).collect();
    if !notes.is_empty() {
        lines.extend([String::new(), console.paint(Style::Bold, "notes")].into_iter().chain(notes));
    }
    let hidden = |standing| overview.paths.iter().filter(|row| folded(row) && row.standing == standing).count();
    let (idle, skipped) = (hidden(Standing::Idle), hidden(Standing::Skipped));
    if idle + skipped > 0 {
        let summary = format!(
            "folded: {} on what no grant shows, {} skipped as absent; `--all` lists them",
            count(idle, "cap"),
            count(skipped, "standard grant")
        );
        lines.extend([String::new(), console.paint(Style::Dim, &summary)]);
    }
    lines
}
