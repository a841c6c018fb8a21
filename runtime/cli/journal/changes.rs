//! `sbxc changes`.

use std::io::IsTerminal as _;

use sbxc_compiler::output::Document;
use sbxc_compiler::path::components;
use sbxc_compiler::text::{Bytes, count};
use serde::Serialize;
use serde_json::json;

use super::generated::is_generated;
use super::runs_later::RunsLater;
use super::summary;
use super::{Project, Trouble, conclude, patch, title};
use crate::cli::arguments::{Changes, Shared};
use crate::cli::console::{Console, to_stderr, visible_line};
use crate::cli::style::Style;
use crate::event::Counts;
use crate::host::cause;
use crate::journal::{self, Change, ChangeKind, Head, Progress, Run};

#[derive(Serialize)]
struct JsonRun<'a> {
    id: &'a str,
    /// Seconds since 1970.
    started: i64,
    command: &'a [Bytes],
    undoes: Option<&'a str>,
    state: &'static str,
    /// Null in a list while it is going on.
    counts: Option<Counts>,
}

impl<'a> JsonRun<'a> {
    fn new((run, head): &'a (Run, Head)) -> Result<Self, Trouble> {
        let (state, counts) = match run.progress()? {
            Progress::Running => ("running", None),
            Progress::Over(summary) => (if summary.was_killed { "killed" } else { "ended" }, Some(summary.counts)),
        };
        Ok(Self {
            id: &run.id,
            started: head.started.0,
            command: &head.command,
            undoes: head.undoes.as_deref(),
            state,
            counts,
        })
    }

    fn when(&self) -> String {
        let now = std::time::SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs() as i64);
        let seconds = usize::try_from(now - self.started).unwrap_or_default();
        let unit = [(86_400, "day"), (3600, "hour"), (60, "minute")].into_iter().find(|(size, _)| seconds >= *size);
        let age = unit.map_or("just now".into(), |(size, unit)| count(seconds / size, unit) + " ago");
        if self.state == "ended" { age } else { format!("{age}, {}", self.state) }
    }
}

pub(in crate::cli) fn changes(console: &Console, shared: &Shared, arguments: &Changes) -> u8 {
    let show =
        |project: Project| if arguments.list { list(console, &project) } else { show(console, &project, arguments) };
    conclude(console, Project::find(shared).and_then(show).map(|()| 0))
}

fn list(console: &Console, project: &Project) -> Result<(), Trouble> {
    let runs =
        project.runs.iter().rev().map(|it| Ok((JsonRun::new(it)?, &it.1))).collect::<Result<Vec<_>, Trouble>>()?;
    if console.json {
        let runs: Vec<_> = runs.iter().map(|(run, _)| run).collect();
        console.print_json(&Document::new(json!({ "project": project.path, "runs": runs })));
        return Ok(());
    }
    let line = |(run, head): &(JsonRun<'_>, &Head)| {
        let counts = run.counts.map(|counts| format!("  ({counts})")).unwrap_or_default();
        format!("{}  {:15} {}{}", run.id, run.when(), title(head), console.paint(Style::Dim, &counts))
    };
    console.print_lines(&runs.iter().map(line).collect::<Vec<_>>());
    Ok(())
}

fn show(console: &Console, project: &Project, arguments: &Changes) -> Result<(), Trouble> {
    let chosen @ (run, head) = project.run(arguments.run.as_deref())?;
    let (described, changes) = (JsonRun::new(chosen)?, run.changes()?);
    let described = JsonRun { counts: Some(journal::count(&changes)), ..described };
    let patch = arguments.patch.then(|| whole_patch(project, &changes, arguments.all));
    match patch {
        _ if console.json => {
            let changes = summary::json(project, &changes);
            console.print_json(&Document::new(
                json!({ "project": project.path, "run": described, "changes": changes, "patch": patch }),
            ));
        }
        // A file can hold text that drives a terminal.
        Some(patch) if std::io::stdout().is_terminal() => {
            console.print(patch.split_terminator('\n').map(visible_line).collect::<String>());
        }
        Some(patch) => console.print(patch),
        None => {
            let heading = format!("run {} ({}): {}", run.id, described.when(), title(head));
            console.print_lines(&[console.paint(Style::Bold, &heading), journal::count(&changes).to_string()]);
            console.print_lines(&summary::lines(console, project, &changes, !arguments.all));
        }
    }
    Ok(())
}

/// Says on standard error what it leaves out.
fn whole_patch(project: &Project, changes: &[Change], has_generated: bool) -> String {
    let later = RunsLater::new(project);
    let is_shown = |change: &&Change| {
        has_generated
            || later.why(change).is_some()
            || !components(&project.spell(&change.path)).rev().skip(1).any(is_generated)
    };
    let (mut shown, left_out): (Vec<_>, Vec<_>) = changes.iter().partition(is_shown);
    shown.sort_by_cached_key(|change| later.why(change).is_none());
    let mut text = String::new();
    for change in shown {
        let path = project.spell(&change.path);
        match (patch::of(project, change), &change.from) {
            (Ok(part), Some(from)) if part.is_empty() && change.kind == ChangeKind::Moved => {
                to_stderr(&format!(
                    "sbxc: note: the patch does not show that `{}` was moved to `{path}`\n",
                    project.spell(from)
                ));
            }
            (Ok(part), _) => text += &part,
            (Err(error), _) => to_stderr(&format!("sbxc: warning: the patch lacks `{path}`: {}\n", cause(error))),
        }
    }
    if !left_out.is_empty() {
        let paths = count(left_out.len(), "path");
        to_stderr(&format!("sbxc: note: the patch lacks {paths} in `.git` and build output; `--all` adds them\n"));
    }
    text
}
