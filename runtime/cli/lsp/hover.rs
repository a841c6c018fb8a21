//! Hover: what a string resolves to on this machine, and the policy's verdict on it.
//!
//! The text is plain, so that no path is ever taken for markup.

use lsp_types::{Hover, HoverContents, MarkupContent, MarkupKind};
use sbxc_compiler::explain::{Answer, path_query, variable_query};
use sbxc_compiler::host::Host;
use sbxc_compiler::ir::{Access, CapOrigin, NamePattern, Policy, Rule, Subject, Trust, ValuePart};
use sbxc_compiler::load::Unit;
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::source::{Place, Source};
use sbxc_compiler::text::visible;
use sbxc_grammar::ast::Span;

use super::cursor::Cursor;
use super::definition::declared;
use super::document::Document;
use super::workspace::Workspace;

const MAX_PARAGRAPHS: usize = 8;
const MAX_LINE_LENGTH: usize = 200;

pub(super) fn at(workspace: &Workspace<'_>, document: &Document, offset: usize) -> Option<Hover> {
    let cursor = Cursor::on(document.text(), offset);
    let span = cursor.token?.span;
    let mut paragraphs = Vec::new();
    if let Some(string) = cursor.used_profile() {
        paragraphs.extend(workspace.used_by(document, string.text).first().map(profile));
    } else {
        paragraphs.extend(cursor.name(offset).and_then(|(name, _)| value(workspace, document, name)));
        if cursor.string().is_some() {
            paragraphs.extend(describe_rules(workspace, document, &cursor).unwrap_or_default());
        }
    }
    if paragraphs.is_empty() {
        return None;
    }
    let contents = MarkupContent { kind: MarkupKind::PlainText, value: paragraphs.join("\n\n") };
    Some(Hover { contents: HoverContents::Markup(contents), range: Some(document.range(span)) })
}

fn line_at(source: &Source, offset: usize) -> String {
    let line = source.text.lines().nth(source.line(offset) - 1).unwrap_or_default();
    visible(line.trim().chars().take(MAX_LINE_LENGTH).collect::<String>())
}

/// Where a used profile is, and the comment that it opens with.
fn profile(unit: &Unit) -> String {
    let origin = if unit.spelled.is_some() { "" } else { " (built in)" };
    let about = line_at(&unit.source, 0).strip_prefix('#').map(|comment| format!("\n{}", comment.trim()));
    format!("{}{origin}{}", unit.source.name, about.unwrap_or_default())
}

/// A name's value and declarations. The value is what `env set` would make of it, which keeps an
/// inherited variable by name, so no secret comes on screen.
fn value(workspace: &Workspace<'_>, document: &Document, name: &str) -> Option<String> {
    const PROBE: &str = "SBXC_HOVER";
    let text = format!("{}\nenv set {PROBE} = \"${{{name}}}\"", document.contents);
    let snapshot = workspace.snapshot(document, &text);
    let assignment = snapshot.resolve().and_then(|(mut policy, _)| policy.environment.set.remove(PROBE));
    let part = |part: &ValuePart| match part {
        ValuePart::Text(text) => text.to_string(),
        ValuePart::Scratch => "scratch".into(),
        ValuePart::Dummy(secret) => format!("the dummy of {secret}"),
        ValuePart::Variable(variable) => format!("${variable}"),
    };
    let value = assignment.map(|set| format!("{name} = {}", set.value.iter().map(part).collect::<String>()));
    let units = snapshot.load();
    let declarations = declared(&units, name).into_iter().take(MAX_PARAGRAPHS).map(|(unit, token)| {
        format!("{} ({})", line_at(&unit.source, token.span.start), cite(&Place::new(&unit.source, token.span)))
    });
    let lines: Vec<_> = value.into_iter().chain(declarations).collect();
    (!lines.is_empty()).then(|| lines.join("\n"))
}

fn cite(place: &Place) -> String {
    if place.file() == 0 { format!("line {}", place.line()) } else { place.to_string() }
}

/// What the policy has from the string under the cursor.
fn describe_rules(workspace: &Workspace<'_>, document: &Document, cursor: &Cursor<'_>) -> Option<Vec<String>> {
    let snapshot = workspace.snapshot(document, &document.contents);
    let (policy, is_complete) = snapshot.resolve()?;
    let (host, span) = (snapshot.host(), cursor.token?.span);
    let is_here = |place: &Place| place.file() == 0 && place.span == span;
    let mut paths = match cursor.before.iter().find(|token| token.text == "except") {
        Some(except) => holes(&policy, (cursor.before.first()?.span.start..except.span.start).into()),
        None => paths(&policy, &is_here),
    };
    paths.dedup();
    let mut paragraphs: Vec<_> =
        paths.iter().take(MAX_PARAGRAPHS).map(|(path, remark)| describe(&policy, host, path, remark)).collect();
    let more = paths.len() - paragraphs.len();
    if more > 0 {
        paragraphs.push(format!("and {more} more"));
    }

    let names = variables(&policy, &is_here).into_iter().filter(|name| name.is_literal()).take(MAX_PARAGRAPHS);
    paragraphs.extend(names.map(|name| verdict(&variable_query(&policy, host, name.0.as_bytes()))));
    if paragraphs.is_empty() {
        // A glob that matches nothing today, or a rule that is not about paths.
        let rules = policy
            .rules()
            .map(|(_, rule)| rule)
            .filter(|rule| !matches!(rule, Rule::Grant(..)) && is_here(rule.place()));
        paragraphs.extend(rules.map(|rule| rule.describe(&policy)).take(MAX_PARAGRAPHS));
    }
    let notes = policy.notes.iter().filter(|note| is_here(&note.place)).take(MAX_PARAGRAPHS);
    paragraphs.extend(notes.map(|note| format!("note: {}", note.text)));
    if !is_complete && !paragraphs.is_empty() {
        paragraphs.push("note: the profile has errors, so rules may be missing from this".into());
    }
    Some(paragraphs)
}

/// Each path of the rules and expectations at a place, with a remark on it.
fn paths<'a>(policy: &'a Policy, is_here: &dyn Fn(&Place) -> bool) -> Vec<(&'a AbsPath, String)> {
    let grants = policy.grants.iter().filter(|grant| is_here(&grant.place));
    let mut paths: Vec<_> = grants.map(|grant| (&grant.route.path, String::new())).collect();
    let caps =
        policy.caps.iter().enumerate().filter(|(_, cap)| cap.origin == CapOrigin::Written && is_here(&cap.place));
    for (id, cap) in caps {
        let remark = match cap.search {
            Some(_) => format!(" (matches {})", Rule::Cap(id, cap).describe(policy)),
            None if cap.trust == Trust::Untrusted => " (an alias)".into(),
            None => String::new(),
        };
        paths.extend(cap.roots().iter().map(|root| (root, remark.clone())));
    }
    for expectation in policy.expectations.iter().filter(|expectation| is_here(&expectation.place)) {
        if let Subject::Path { path, .. } = &expectation.subject {
            paths.push((path, String::new()));
        }
    }
    paths
}

/// A hole has no place of its own, so these are all those of the grants written within `span`.
fn holes(policy: &Policy, span: Span) -> Vec<(&AbsPath, String)> {
    let is_within = |place: &Place| place.file() == 0 && (span.start..span.end).contains(&place.span.start);
    let grants = policy.grants.iter().filter(|grant| is_within(&grant.place));
    grants.flat_map(|grant| &grant.holes).map(|hole| (&hole.path, String::new())).collect()
}

fn variables<'a>(policy: &'a Policy, is_here: &dyn Fn(&Place) -> bool) -> Vec<&'a NamePattern> {
    let kept = policy.environment.keep.iter().map(|keep| (&keep.name, &keep.place));
    let dropped = policy.environment.drop.iter().map(|drop| (&drop.name, &drop.place));
    let expected = policy.expectations.iter().filter_map(|expectation| {
        if let Subject::Variable { name } = &expectation.subject { Some((name, &expectation.place)) } else { None }
    });
    kept.chain(dropped).chain(expected).filter(|(_, place)| is_here(place)).map(|(name, _)| name).collect()
}

fn describe(policy: &Policy, host: &dyn Host, path: &AbsPath, remark: &str) -> String {
    let absent = if matches!(host.stat(path), Ok(None)) { " (absent)" } else { "" };
    let ask = |access| path_query(policy, None, host, access, path.bytes()).ok();
    let answers: Vec<_> = [Access::Read, Access::Write].into_iter().filter_map(ask).collect();
    let notes = answers.iter().take(1).flat_map(|answer| &answer.notes).map(|note| format!("note: {note}"));
    let lines = [format!("{path}{absent}{remark}")].into_iter().chain(answers.iter().map(verdict)).chain(notes);
    lines.collect::<Vec<_>>().join("\n")
}

/// The answer, and the rule that decides it.
fn verdict(answer: &Answer) -> String {
    let rule = answer.rules.first().map(|reason| format!("; {} {}", reason.role, cite(&reason.source)));
    format!("{}{}", answer.summary, rule.unwrap_or_default())
}
