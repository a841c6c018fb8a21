//! The compiler's diagnostics, each placed in the buffer that was checked.

use std::collections::HashMap;

use lsp_types::notification::{Notification, PublishDiagnostics};
use lsp_types::{DiagnosticRelatedInformation, DiagnosticSeverity, NumberOrString};
use sbxc_compiler::diagnostic::{Code, Diagnostic, Label};
use sbxc_compiler::limits;
use sbxc_compiler::load::Units;
use sbxc_grammar::ast::{Kind, Span};
use serde::{Deserialize, Serialize};

use super::document::Document;
use super::workspace::Workspace;

/// `publishDiagnostics`, with the URI as a string. An editor finds its buffer by the URI that it sent,
/// which `lsp_types::Uri` cannot hold unless it is valid.
#[derive(Serialize, Deserialize)]
pub(super) struct Publish {
    pub uri: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<i64>,
    pub diagnostics: Vec<lsp_types::Diagnostic>,
}

impl Notification for Publish {
    type Params = Self;
    const METHOD: &'static str = PublishDiagnostics::METHOD;
}

pub(super) fn convert(
    workspace: &Workspace<'_>,
    document: &Document,
    diagnostics: &[Diagnostic],
) -> Vec<lsp_types::Diagnostic> {
    let is_own = |label: &Label| label.place.file() == 0;
    let cites_other_files = diagnostics.iter().flat_map(|diagnostic| &diagnostic.labels).any(|label| !is_own(label));
    let units = cites_other_files.then(|| workspace.snapshot(document, &document.contents).load());
    let use_lines = units.as_ref().map(|units| use_lines(workspace, document, units)).unwrap_or_default();
    let location = |Label { place, .. }: &Label| match place.file() {
        0 => document.location(place.span),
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
                Some(location) => related.push(DiagnosticRelatedInformation { location, message: label.text.clone() }),
                None => message += &format!("\n{}: {}", label.place, label.text),
            }
        }
        if let Some(help) = &diagnostic.help {
            message += &format!("\nhelp: {help}");
        }
        lsp_types::Diagnostic {
            range: document.range(span.unwrap_or_default()),
            severity: Some(severity(diagnostic)),
            code: Some(NumberOrString::String(diagnostic.code.as_str().into())),
            source: Some("sbxc".into()),
            message,
            related_information: Some(related),
            ..Default::default()
        }
    };
    diagnostics.iter().map(convert).collect()
}

fn severity(diagnostic: &Diagnostic) -> DiagnosticSeverity {
    match diagnostic.code {
        // These are about how the profile is launched, which an editor cannot know.
        Code::MissingParameter | Code::HomeProject => DiagnosticSeverity::INFORMATION,
        _ if diagnostic.is_error() => DiagnosticSeverity::ERROR,
        _ => DiagnosticSeverity::WARNING,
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
