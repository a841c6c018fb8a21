//! The compiler's diagnostics, each placed in the buffer that was checked.

use std::collections::HashMap;

use sbxc_compiler::diagnostic::{Code, Diagnostic, Label};
use sbxc_compiler::limits;
use sbxc_compiler::load::Units;
use sbxc_grammar::ast::{Kind, Span};
use serde_json::{Value, json};

use super::document::Document;
use super::workspace::Workspace;

const ERROR: u8 = 1;
const WARNING: u8 = 2;
const INFORMATION: u8 = 3;

pub(super) fn convert(workspace: &Workspace<'_>, document: &Document, diagnostics: &[Diagnostic]) -> Vec<Value> {
    let is_own = |label: &Label| label.place.file() == 0;
    let leads_away = diagnostics.iter().flat_map(|diagnostic| &diagnostic.labels).any(|label| !is_own(label));
    let units = leads_away.then(|| workspace.snapshot(document, &document.contents).load());
    let use_lines = units.as_ref().map(|units| use_lines(workspace, document, units)).unwrap_or_default();
    let location = |Label { place, .. }: &Label| match place.file() {
        0 => Some(json!({ "uri": document.uri, "range": document.range(place.span) })),
        file => workspace.location(units.as_ref()?.list.get(file)?, place.span),
    };
    let convert = |diagnostic: &Diagnostic| {
        let own = diagnostic.labels.iter().find(|label| is_own(label));
        let (span, mut message) = match (own, diagnostic.labels.first()) {
            (None, Some(Label { place, .. })) => {
                (use_lines.get(&place.source.name).copied(), format!("{place}: {}", diagnostic.message))
            }
            _ => (own.map(|label| label.place.span), diagnostic.message.clone()),
        };
        let mut related = Vec::new();
        for label in diagnostic.labels.iter().filter(|label| Some(*label) != own) {
            match location(label) {
                Some(location) => related.push(json!({ "location": location, "message": label.text })),
                None => message += &format!("\n{}: {}", label.place, label.text),
            }
        }
        message.extend(diagnostic.help.iter().map(|help| format!("\nhelp: {help}")));
        json!({
            "range": document.range(span.unwrap_or_default()),
            "severity": severity(diagnostic),
            "code": diagnostic.code.as_str(),
            "source": "sbxc",
            "message": message,
            "relatedInformation": related,
        })
    };
    diagnostics.iter().map(convert).collect()
}

fn severity(diagnostic: &Diagnostic) -> u8 {
    match diagnostic.code {
        // These are about how the profile is launched, which an editor cannot know.
        Code::MissingParameter | Code::HomeProject => INFORMATION,
        _ if diagnostic.is_error() => ERROR,
        _ => WARNING,
    }
}

/// For the name of each file in use, the first `use` of the buffer that leads to it.
fn use_lines(workspace: &Workspace<'_>, document: &Document, units: &Units) -> HashMap<String, Span> {
    let statements = units.list.first().into_iter().flat_map(|unit| &unit.statements);
    let strings = statements.filter_map(|s| if let Kind::Use(name) = &s.kind { Some(name.span) } else { None });
    let mut lines = HashMap::new();
    for span in strings.take(limits::FILES) {
        if lines.len() + 1 >= units.list.len() {
            break;
        }
        for unit in workspace.used_by(document, document.text().get(span.start..span.end).unwrap_or_default()) {
            lines.entry(unit.source.name.clone()).or_insert(span);
        }
    }
    lines
}
