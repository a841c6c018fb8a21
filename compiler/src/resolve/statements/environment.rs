//! The `env` statements.

use std::collections::BTreeMap;

use sbxc_grammar::ast::{Name, Statement, Str};

use crate::diagnostic::{Code, Diagnostic};
use crate::ir::{Assignment, DropRule, Expectation, KeepRule, NamePattern, Subject, Trust, ValuePart};
use crate::resolve::Resolver;
use crate::resolve::agreement::agree_on;
use crate::resolve::values::{Piece, Provenance, Text};
use crate::source::Place;
use crate::text::Bytes;

/// What each file offers for a name, and whether only as a default.
pub(in crate::resolve) type Assignments = BTreeMap<(String, bool), Vec<((Vec<ValuePart>, Trust), Place)>>;

impl Resolver<'_> {
    fn names(&mut self, strings: &[Str], statement: &Place) -> Vec<(NamePattern, Trust, Place)> {
        let mut names = Vec::new();
        for string in strings.iter().take(crate::limits::VARIABLE_RULES + 1) {
            let place = statement.at(string.span);
            let texts = self.values.expand(string, &place, self.report).unwrap_or_default();
            for text in texts.iter().filter(|text| text.is_trusted()) {
                let foreign_star = |piece: &Piece| piece.from != Provenance::Written && piece.bytes.contains(&b'*');
                let odd = |c: char| matches!(c, '=' | ',' | '$') || c.is_whitespace() || c.is_control();
                let name = String::from_utf8(text.bytes()).ok().filter(|name| {
                    (1..=256).contains(&name.len()) && !name.contains(odd) && !text.pieces.iter().any(foreign_star)
                });
                match name {
                    Some(name) => {
                        let mut characters: Vec<_> = name.chars().collect();
                        characters.dedup_by(|a, b| (*a, *b) == ('*', '*'));
                        self.name_patterns += usize::from(name.contains('*'));
                        names.push((NamePattern(characters.into_iter().collect()), text.trust, place.clone()));
                    }
                    None => self.report.push(
                        Diagnostic::new(Code::BadValue, "this is not the name of a variable").at(&place, "here").help(
                            "write each name in its own quotes, like `\"PATH\", \"LC_*\"`; `env set` gives a value",
                        ),
                    ),
                }
            }
        }
        names
    }

    pub(in crate::resolve) fn keep(&mut self, names: &[Str], statement: &Statement, place: &Place) {
        let because = statement.overriding.as_ref().map(|reason| self.display_text(reason, place));
        for (name, trust, place) in self.names(names, place) {
            let rule = KeepRule { name, because: because.clone(), opens: Vec::new(), trust, place };
            self.policy.environment.keep.push(rule);
        }
    }

    pub(in crate::resolve) fn drop_variables(&mut self, names: &[Str], place: &Place) {
        let rules = self.names(names, place).into_iter().map(|(name, _, place)| DropRule { name, place });
        self.policy.environment.drop.extend(rules);
    }

    pub(in crate::resolve) fn expect_variables(&mut self, can: bool, names: &[Str], place: &Place) {
        for (name, _, place) in self.names(names, place) {
            self.policy.expectations.push(Expectation { can, subject: Subject::Variable { name }, place });
        }
    }

    pub(in crate::resolve) fn assign(
        &mut self,
        name: &Name,
        value: &Str,
        only_default: bool,
        in_scratch: bool,
        place: &Place,
    ) {
        let Some(mut texts) = self.values.expand_with_dummies(value, place, self.report) else { return };
        texts.retain(Text::is_trusted);
        match texts.as_slice() {
            [] => self.note(place, format!("`{}` is not set: its value names an unset variable", name.value)),
            [text] => {
                let candidates = self.assignments.entry((name.value.clone(), only_default)).or_default();
                let mut value = Vec::from_iter(in_scratch.then_some(ValuePart::Scratch));
                value.extend((in_scratch && !text.bytes().is_empty()).then(|| ValuePart::Text("/".into())));
                value.extend(parts(text));
                candidates.push(((value, text.trust), place.clone()));
            }
            _ => self.report.push(
                Diagnostic::new(Code::BadValue, "a variable has one value, but this is a list")
                    .at(&place.at(value.span), "it uses a `split`")
                    .help("bind the variable again without `split`"),
            ),
        }
    }

    pub(in crate::resolve) fn finish_environment(&mut self) {
        for ((name, only_default), candidates) in std::mem::take(&mut self.assignments) {
            if let Some(((value, trust), place)) = agree_on(candidates, &format!("`{name}`"), self.units, self.report) {
                let environment = &mut self.policy.environment;
                let table = if only_default { &mut environment.default } else { &mut environment.set };
                table.insert(name, Assignment { value, trust, place });
            }
        }
        let mut keeps = std::mem::take(&mut self.policy.environment.keep);
        for keep in keeps.iter_mut().filter(|keep| keep.because.is_some()) {
            let drops = self.policy.environment.drop.iter().enumerate();
            let applies =
                |drop: &DropRule| !keep.name.is_literal() || drop.name.matches_any_case(keep.name.0.as_bytes());
            let used =
                drops.filter(|(_, drop)| self.policy.uses(keep.place.file(), drop.place.file()) && applies(drop));
            keep.opens = used.map(|(id, _)| id).collect();
        }
        self.policy.environment.keep = keeps;
        for (name, value) in &self.policy.environment.given {
            if name.is_empty() || name.contains(&b'=') || name.contains(&0) || value.contains(&0) {
                let message = format!("`{name}` cannot be given to the command as a variable");
                let help = "a name is not empty and holds no `=`; neither it nor its value holds a NUL";
                self.report.push(Diagnostic::new(Code::BadValue, message).help(help));
            }
        }
    }
}

fn parts(text: &Text) -> Vec<ValuePart> {
    let mut parts = Vec::new();
    for piece in &text.pieces {
        match (&piece.from, parts.last_mut()) {
            (Provenance::Inherited(name), _) => parts.push(ValuePart::Variable(name.clone())),
            (Provenance::Dummy(name), _) => parts.push(ValuePart::Dummy(name.clone())),
            (_, Some(ValuePart::Text(open))) => open.0.extend_from_slice(&piece.bytes),
            (_, _) => parts.push(ValuePart::Text(Bytes::from(&*piece.bytes))),
        }
    }
    parts
}
