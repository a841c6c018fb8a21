//! `sbxc undo`.

use sbxc_compiler::host::Host as _;
use sbxc_compiler::locate::Locator;
use sbxc_compiler::output::Document;
use sbxc_compiler::path::AbsPath;
use serde_json::json;

use super::{Project, Trouble, conclude, summary, title};
use crate::cli::REJECTED;
use crate::cli::arguments::{Shared, Undo};
use crate::cli::console::Console;
use crate::cli::style::Style;
use crate::event::message;
use crate::host::bytes;
use crate::journal::{self, Change, Head, Progress, Run, Undone};
use crate::launch::new_run_id;

pub(in crate::cli) fn undo(console: &Console, shared: &Shared, arguments: &Undo) -> u8 {
    conclude(console, Project::find(shared).and_then(|project| put_back(console, &project, arguments)))
}

fn put_back(console: &Console, project: &Project, arguments: &Undo) -> Result<u8, Trouble> {
    let ((run, head), paths) = choose(project, arguments)?;
    let mut own = Head::new(project.path.clone(), Vec::new());
    (own.undoes, own.paths) = (Some(run.id.clone()), paths);
    let undone = journal::undo(&project.store, run, &own, (!arguments.dry_run).then(new_run_id).as_deref())?;
    let Undone { changes, kept, .. } = &undone;
    if console.json {
        let kept: Vec<_> = kept.iter().map(|(path, why)| json!({ "path": path, "reason": message(why) })).collect();
        let (id, changes) = (undone.run.as_ref().map(|it| &it.id), summary::json(project, changes));
        let body = json!({ "ok": kept.is_empty(), "undoes": run.id, "run": id, "changes": changes, "kept": kept });
        console.print_json(&Document::new(body));
    } else {
        console.print_lines(&report(console, project, (run, head), &undone, arguments.dry_run));
    }
    Ok(if kept.is_empty() { 0 } else { REJECTED })
}

/// The run to put back, and the paths to keep to.
fn choose<'a>(project: &'a Project, arguments: &Undo) -> Result<(&'a (Run, Head), Vec<AbsPath>), Trouble> {
    let paths: Vec<_> =
        arguments.paths.iter().map(|path| spellings(project, &bytes(path))).collect::<Result<_, _>>()?;
    let chosen @ (last, head) = project.run(arguments.run.as_deref())?;
    if paths.is_empty() {
        let is_killed = matches!(last.progress()?, Progress::Over(summary) if summary.was_killed);
        return match head.undoes.as_deref().filter(|_| arguments.run.is_none() && is_killed) {
            Some(unfinished) => Ok((project.run(Some(unfinished))?, head.paths.clone())),
            None => Ok((chosen, Vec::new())),
        };
    }
    let touches = |changes: &[Change], spellings: &[AbsPath; 2]| {
        let ends = changes.iter().flat_map(|change| change.from.iter().chain([&change.path]));
        ends.into_iter().any(|end| spellings.iter().any(|path| end.is_within(path)))
    };
    for candidate @ (run, head) in project.runs.iter().rev().filter(|it| arguments.run.is_none() || it.0.id == last.id)
    {
        let is_killed_undo = head.undoes.is_some() && matches!(run.progress()?, Progress::Over(it) if it.was_killed);
        let changes = if is_killed_undo && arguments.run.is_none() { Vec::new() } else { run.changes()? };
        if paths.iter().any(|path| touches(&changes, path)) {
            return match paths.iter().find(|path| !touches(&changes, path)) {
                Some([path, _]) => Err(Trouble::Other(format!(
                    "run {} did not change `{}`; undo each run's paths by themselves",
                    run.id,
                    project.spell(path)
                ))),
                None => Ok((candidate, paths.concat())),
            };
        }
    }
    let who = if arguments.run.is_some() { format!("run {} did not change", last.id) } else { "no run changed".into() };
    Err(Trouble::Other(format!("{who} `{}`", paths.first().map(|[path, _]| project.spell(path)).unwrap_or_default())))
}

/// As it is spelled, and with the symlinks above it followed. The run may have put one in a directory's place.
fn spellings(project: &Project, path: &[u8]) -> Result<[AbsPath; 2], Trouble> {
    if path.is_empty() {
        return Err(Trouble::Other("a path is empty".into()));
    }
    let spelled = AbsPath::new(project.machine.facts().cwd.spell(path));
    let above = spelled.parent().and_then(|above| Locator::new(&project.machine).locate(above.bytes()).ok());
    let real = above.map_or_else(|| spelled.clone(), |above| above.route.path.join(spelled.name()));
    Ok([spelled, real])
}

fn report(
    console: &Console,
    project: &Project,
    (run, head): (&Run, &Head),
    undone: &Undone,
    is_dry_run: bool,
) -> Vec<String> {
    let Undone { changes, kept, run: own } = undone;
    let (name, counts) = (format!("run {} ({})", run.id, title(head)), journal::count(changes));
    let mut lines = vec![match (changes.is_empty(), is_dry_run) {
        (true, _) => format!("there is nothing of {name} to put back"),
        (false, true) => format!("this would take back what {name} did: {counts}"),
        (false, false) => format!("took back what {name} did: {counts}"),
    }];
    if is_dry_run {
        lines.extend(summary::lines(console, project, changes, true));
    }
    if !kept.is_empty() {
        lines.extend([String::new(), console.paint(Style::Notice, "These are not as they were before the run:")]);
        lines.extend(
            kept.iter()
                .map(|(path, why)| format!("  {}  {}", project.spell(path), console.paint(Style::Dim, &message(why)))),
        );
    }
    let has_changes =
        |it: &&(Run, Head)| matches!(it.0.progress(), Ok(Progress::Over(summary)) if !summary.counts.is_empty());
    let earlier =
        project.runs.iter().rev().skip_while(|it| it.0.id != run.id).find(has_changes).filter(|it| it.0.id != run.id);
    lines.extend(
        earlier
            .map(|(it, head)| format!("the last run before it that changed anything is {} ({})", it.id, title(head))),
    );
    lines.extend(own.as_ref().map(|own| format!("to undo this undo, run `sbxc undo {}`", own.id)));
    lines
}
