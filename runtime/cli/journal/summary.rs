//! Changes as lines that a person takes in at a glance, and as JSON.

use rustix::fs::FileType;
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::text::count;
use serde::Serialize;

use super::Project;
use super::generated::is_generated;
use super::runs_later::RunsLater;
use crate::cli::console::Console;
use crate::cli::style::Style;
use crate::journal::{self, Change, ChangeKind};

/// A directory with more lines than this becomes one.
const MAX_LINES: usize = 12;

#[derive(Serialize)]
pub(super) struct JsonChange<'a> {
    change: ChangeKind,
    path: &'a AbsPath,
    from: Option<&'a AbsPath>,
    #[serde(rename = "type")]
    file_type: &'static str,
    runs_later: Option<&'static str>,
}

fn file_type(change: &Change) -> FileType {
    change.after.as_ref().or(change.before.as_ref()).map_or(FileType::Directory, |version| version.kind())
}

/// Those that would run later come first.
pub(super) fn json<'a>(project: &Project, changes: &'a [Change]) -> Vec<JsonChange<'a>> {
    let later = RunsLater::new(project);
    let convert = |change: &'a Change| JsonChange {
        change: change.kind,
        path: &change.path,
        from: change.from.as_ref(),
        file_type: match file_type(change) {
            FileType::RegularFile => "file",
            FileType::Directory => "directory",
            FileType::Symlink => "symlink",
            _ => "other",
        },
        runs_later: later.why(change),
    };
    let mut all: Vec<_> = changes.iter().map(convert).collect();
    all.sort_by_key(|change| change.runs_later.is_none());
    all
}

/// One change, or all those in a directory.
struct Line<'a> {
    path: AbsPath,
    changes: Vec<&'a Change>,
    is_folded: bool,
}

pub(super) fn lines(console: &Console, project: &Project, changes: &[Change], folds: bool) -> Vec<String> {
    let later = RunsLater::new(project);
    let (first, rest): (Vec<_>, Vec<_>) =
        changes.iter().map(|it| (it, later.why(it))).partition(|(_, why)| why.is_some());
    let mut lines = Vec::new();
    if !first.is_empty() {
        lines.extend([
            String::new(),
            console.paint(Style::Notice, "Review these first. They can run later, outside the sandbox:"),
        ]);
        let describe = |(change, why): &(&Change, Option<&str>)| {
            format!("  {}  {}", describe(project, change), console.paint(Style::Dim, why.unwrap_or_default()))
        };
        lines.extend(first.iter().map(describe));
    }
    let rest =
        rest.into_iter().map(|(it, _)| Line { path: it.path.clone(), changes: vec![it], is_folded: false }).collect();
    let rest = if folds { fold(rest, &project.path) } else { rest };
    lines.extend((!rest.is_empty()).then(String::new));
    for Line { path, changes, is_folded } in &rest {
        lines.push(match changes.first() {
            Some(own) if !is_folded => format!("  {}", describe(project, own)),
            own => {
                let kind = own
                    .filter(|it| it.path == *path && changes.iter().all(|other| other.kind == it.kind))
                    .map(|it| it.kind);
                let what = kind.map_or_else(
                    || journal::count(changes.iter().copied()).to_string(),
                    |_| count(changes.len(), "path"),
                );
                format!(
                    "  {:8} {}/  {}",
                    kind.map_or("in", verb),
                    project.spell(path),
                    console.paint(Style::Dim, &what)
                )
            }
        });
    }
    if rest.iter().any(|line| line.is_folded) {
        lines.extend([
            String::new(),
            console.paint(Style::Dim, "Directories are folded; `sbxc changes --all` lists every path."),
        ]);
    }
    lines
}

fn verb(kind: ChangeKind) -> &'static str {
    match kind {
        ChangeKind::Created => "created",
        ChangeKind::Changed => "changed",
        ChangeKind::Moved => "moved",
        ChangeKind::Removed => "removed",
    }
}

fn describe(project: &Project, change: &Change) -> String {
    let slash = if file_type(change).is_dir() { "/" } else { "" };
    let from = change.from.as_ref().map(|from| format!("{}{slash} to ", project.spell(from))).unwrap_or_default();
    let modes =
        change.before.as_ref().zip(change.after.as_ref()).map(|(old, new)| (old.permissions(), new.permissions()));
    let detail = match modes {
        Some((old, new)) if old != new => format!(" (mode {old:o} to {new:o})"),
        _ if change.kind == ChangeKind::Moved && change.has_new_contents => ", and changed".into(),
        _ if file_type(change) == FileType::Symlink => " (symlink)".into(),
        _ => String::new(),
    };
    format!("{:8} {from}{}{slash}{detail}", verb(change.kind), project.spell(&change.path))
}

/// `lines` are in the order of their paths. A directory is judged once all that lies in it has been.
fn fold<'a>(lines: Vec<Line<'a>>, project: &AbsPath) -> Vec<Line<'a>> {
    let (mut done, mut open) = (Vec::<Line<'a>>::new(), Vec::<(AbsPath, usize)>::new());
    for line in lines.into_iter().map(Some).chain([None]) {
        while let Some((path, start)) = open.pop_if(|(top, _)| !line.as_ref().is_some_and(|it| it.path.is_within(top)))
        {
            let is_generated = is_generated(path.name()) && done.iter().skip(start).any(|line| line.path != path);
            if is_generated || done.len() - start > MAX_LINES {
                let changes = done.drain(start..).flat_map(|line| line.changes).collect();
                done.push(Line { path, changes, is_folded: true });
            }
        }
        let Some(line) = line else { break };
        let depth = open.last().map_or(0, |(top, _)| top.bytes().len());
        let below = line.path.prefixes().filter(|prefix| prefix.len() > depth).map(AbsPath::new);
        open.extend(below.filter(|path| !project.is_within(path)).map(|path| (path, done.len())));
        done.push(line);
    }
    done
}
