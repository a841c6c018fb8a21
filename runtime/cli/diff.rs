//! `sbxc diff`.

use std::ffi::OsString;

use sbxc_compiler::diagnostic::{Code, Diagnostic, Report};
use sbxc_compiler::diff::{Change, Direction, Side};
use sbxc_compiler::host::Os;
use sbxc_compiler::load::{self, Entry, Library};
use sbxc_compiler::output::Document;
use sbxc_compiler::source::Place;
use sbxc_grammar::ast::{Kind, Part, Str};

use super::TROUBLE;
use super::arguments::{Shared, TargetName};
use super::console::Console;
use super::context::{Context, or_report};
use super::style::Style;
use crate::request::{compare, library, reporting};

pub(super) fn diff(console: &Console, shared: &Shared, profiles: [&OsString; 2], target: Option<TargetName>) -> u8 {
    if profiles == ["-", "-"] {
        console.error("only one of the profiles can be standard input");
        return TROUBLE;
    }
    let (difference, diagnostics) = reporting(|report| {
        let context = or_report(Context::new(shared, target.map(TargetName::target)), report)?;
        let [old, new] = profiles.map(|profile| or_report(context.request(profile), report));
        let (old, new) = (old?, new?);
        or_report(check_stands_alone(&old.entry, library(&context.machine)), report)?;
        compare(&context.machine, context.host(), old, new, target.is_some(), report)
    });
    let Some(difference) = difference else {
        console.report(&diagnostics);
        return TROUBLE;
    };
    if console.json {
        console.print_json(&Document::new(&difference));
    } else {
        let mut lines: Vec<_> = difference.changes.iter().flat_map(|change| describe(console, change)).collect();
        lines.push(match (difference.widened, lines.is_empty()) {
            (true, _) => console.paint(Style::Bad, "the new profile is wider"),
            (false, false) => console.paint(Style::Good, "nothing widened"),
            (false, true) => console.paint(Style::Good, "the profiles mean the same"),
        });
        console.print_lines(&lines);
    }
    u8::from(difference.widened)
}

/// An old profile from a pipe would take its relative files from the new profile's checkout.
fn check_stands_alone(old: &Entry, library: Library<'_>) -> Result<(), Diagnostic> {
    match old {
        Entry::Named(_) | Entry::Pinned { .. } => return Ok(()),
        Entry::With { base, .. } | Entry::Reloaded { base, .. } => return check_stands_alone(base, library),
        Entry::Text { .. } => {}
    }
    for os in [Os::Linux, Os::Macos] {
        let units = load::load(old, library, os, &mut Report::default());
        let Some(unit) = units.list.first() else { continue };
        for statement in &unit.statements {
            if matches!(&statement.kind, Kind::Use(name) if is_relative_file(name)) {
                let message =
                    "the old profile comes from a pipe, so the old version of a file that it uses is not known";
                return Err(Diagnostic::new(Code::ProfileUnreadable, message)
                    .at(&Place::new(&unit.source, statement.span), "a relative path")
                    .help(
                        "check the old version out, and name its file: `sbxc diff ../base/sandbox.sbx sandbox.sbx`",
                    ));
            }
        }
    }
    Ok(())
}

fn is_relative_file(name: &Str) -> bool {
    let mut spec = Vec::new();
    for part in &name.value {
        match part {
            Part::Plain(text) if spec.is_empty() && text.starts_with("~/") => return false,
            Part::Plain(text) => spec.extend(text.as_bytes()),
            Part::Escaped(bytes) => spec.extend(bytes),
            Part::Variable(_) => return false,
        }
    }
    load::is_file(&spec) && !spec.starts_with(b"/")
}

pub(super) fn describe(console: &Console, change: &Change) -> [String; 3] {
    let (style, lead) = match change.direction {
        Direction::Widened => (Style::Bad, "+ widened"),
        Direction::Narrowed => (Style::Good, "- narrowed"),
    };
    let doubt = if change.certain { "" } else { " (cannot be decided, so assumed)" };
    let condition = change.condition.as_ref().map(|condition| format!(", {condition}")).unwrap_or_default();
    let side = |name, side: &Side| {
        let place = side.source.as_ref().map(|place| format!(" at {place}")).unwrap_or_default();
        format!("    {name}: {}{}", side.verdict, console.paint(Style::Dim, &place))
    };
    [
        format!("{}: {} {}{condition}{doubt}", console.paint(style, lead), change.kind, change.witness),
        side("old", &change.old),
        side("new", &change.new),
    ]
}
