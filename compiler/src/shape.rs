//! Checks that need no host: which statements may stand where, and with which modifiers.
//!
//! They run in every `when` block, so a profile's author learns of a mistake in the macOS half on
//! Linux too.

use std::sync::Arc;

use sbxc_grammar::ast::{Kind, Mode, Modifier, Statement, System};

use crate::diagnostic::{Code, Diagnostic, Report};
use crate::source::{Place, Source};

/// The well-formed statements that apply on `system`, with each `when` dissolved.
pub fn select(statements: Vec<Statement>, system: System, source: &Arc<Source>, report: &mut Report) -> Vec<Statement> {
    Selector { system, source, report }.block(statements, false)
}

struct Selector<'a> {
    system: System,
    source: &'a Arc<Source>,
    report: &'a mut Report,
}

impl Selector<'_> {
    fn block(&mut self, statements: Vec<Statement>, in_deny: bool) -> Vec<Statement> {
        let mut selected = Vec::with_capacity(statements.len());
        for mut statement in statements {
            if let Kind::When(system) = statement.kind {
                let body = self.block(statement.body.unwrap_or_default(), in_deny);
                if system == self.system {
                    selected.extend(body);
                }
                continue;
            }
            statement.body = statement.body.take().map(|body| self.block(body, true));
            match check(&statement, in_deny, &Place::new(self.source, statement.span)) {
                Ok(()) => selected.push(statement),
                Err(error) => self.report.push(error),
            }
        }
        selected
    }
}

fn check(statement: &Statement, in_deny: bool, place: &Place) -> Result<(), Diagnostic> {
    let misplaced = |message: &str| Diagnostic::new(Code::Misplaced, message).at(place, "here");
    let opening = matches!(statement.kind, Kind::Grant { .. } | Kind::Expose { .. });
    let overriding = statement.overriding.is_some();
    if in_deny && (!opening || overriding) {
        return Err(misplaced("a `deny` block holds only `read`, `write` and `expose`")
            .help("move this statement out of the block"));
    }
    if !in_deny && !overriding && matches!(statement.kind, Kind::Expose { .. }) {
        return Err(misplaced("`expose` stands in a `deny` block, or after `override`").help(
            "write `deny \"dir\" { expose \"file\" or warn }`, or `override expose \"dir/file\" or warn because \"…\"`",
        ));
    }
    if let Some(reason) = statement.overriding.as_ref().filter(|reason| reason.value.is_empty()) {
        return Err(Diagnostic::new(Code::BadValue, "an `override` needs a reason")
            .at(&place.at(reason.span), "this is empty")
            .help("say why the cap must give way; reviewers see it in `sbxc explain`"));
    }
    check_modifiers(statement, place)
}

fn check_modifiers(statement: &Statement, place: &Place) -> Result<(), Diagnostic> {
    let kind = &statement.kind;
    let cap = matches!(kind, Kind::Cap { .. } | Kind::Glob { .. });
    for modifier in &statement.modifiers {
        let (fits, help) = match modifier.value {
            Modifier::Required => (
                !cap && !matches!(kind, Kind::EnvKeep(_) | Kind::Scratch(_) | Kind::DefaultScratch(_)),
                "`required` goes on a grant of the host's paths",
            ),
            Modifier::Materialise if statement.has(Modifier::Existing) => {
                (false, "`materialise` creates the path and `existing` never does; keep one")
            }
            Modifier::Materialise => (
                matches!(kind, Kind::Cap { .. } | Kind::Grant { mode: Mode::Write, .. }),
                "`materialise` goes on `write`, or on a `deny` or `protect` of paths",
            ),
            Modifier::Existing => (cap, "`existing` goes on `deny` and `protect`; an absent grant is skipped anyway"),
            Modifier::Only => (matches!(kind, Kind::Secret(_)), "`only` goes on `secret`"),
            Modifier::Sealed => (cap, "`sealed` goes on `deny` and `protect`"),
        };
        if !fits {
            let place = place.at(modifier.span);
            let message = format!("`{}` does not apply to this statement", place.text());
            return Err(Diagnostic::new(Code::Misplaced, message).at(&place, "here").help(help));
        }
    }
    Ok(())
}
