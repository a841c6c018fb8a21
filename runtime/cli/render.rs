//! Diagnostics for people.

use std::collections::HashMap;
use std::fmt::Write as _;

use ariadne::{Cache, Color, Config, IndexType, Report, ReportKind, Source};
use sbxc_compiler::diagnostic::{Diagnostic, Label};
use sbxc_compiler::is_invisible;
use sbxc_compiler::source::Place;
use sbxc_compiler::text::count;

use super::style::{Style, paint};

/// A longer line is cited by its place alone.
const LONGEST_LINE: usize = 400;

/// Each file's text, made safe to print with every byte where it was.
#[derive(Default)]
struct SourceCache(HashMap<String, Source>);

impl Cache<String> for SourceCache {
    type Storage = String;

    fn fetch(&mut self, name: &String) -> Result<&Source, impl std::fmt::Debug> {
        self.0.get(name).ok_or("no such file")
    }

    fn display<'a>(&self, name: &'a String) -> Option<impl std::fmt::Display + 'a> {
        Some(name)
    }
}

impl SourceCache {
    fn add(&mut self, place: &Place) {
        let stand_in = |character: char| match character.len_utf8() {
            _ if !is_invisible(character) || matches!(character, '\n' | '\t') => character,
            1 => '?',
            2 => '¿',
            _ => char::REPLACEMENT_CHARACTER,
        };
        let text = || Source::from(place.source.text.chars().map(stand_in).collect::<String>());
        self.0.entry(place.source.name.clone()).or_insert_with(text);
    }
}

/// The part of a label that stands on its first line, if that line is fit to show.
fn excerpt(place: &Place) -> Option<std::ops::Range<usize>> {
    let (before, after) = place.source.text.split_at_checked(place.span.start)?;
    let near = |bytes: &mut dyn Iterator<Item = u8>| bytes.take(LONGEST_LINE).take_while(|byte| *byte != b'\n').count();
    let (left, right) = (near(&mut before.bytes().rev()), near(&mut after.bytes()));
    (left + right < LONGEST_LINE && right > 0).then(|| place.span.start..place.span.end.min(place.span.start + right))
}

pub(super) fn diagnostics(list: &[Diagnostic], colour: bool) -> String {
    let (mut files, mut out) = (SourceCache::default(), String::new());
    for diagnostic in list {
        let style = if diagnostic.is_error() { Style::Bad } else { Style::Notice };
        let lead = paint(colour, style, &format!("{}[{}]", diagnostic.severity(), diagnostic.code.as_str()));
        let _ = writeln!(out, "{lead}: {}", paint(colour, Style::Bold, &diagnostic.message));
        out += &snippet(diagnostic, &mut files, colour).unwrap_or_else(|| {
            let cite = |Label { place, text }: &Label| {
                format!("  at {place}:{}: {text}\n", place.source.column(place.span.start))
            };
            diagnostic.labels.iter().map(cite).collect()
        });
        if let Some(help) = &diagnostic.help {
            let _ = writeln!(out, "{}: {help}", paint(colour, Style::Good, "help"));
        }
        out.push('\n');
    }
    let errors = list.iter().filter(|diagnostic| diagnostic.is_error()).count();
    if errors > 1 {
        let _ = writeln!(out, "{}", paint(colour, Style::Bad, &count(errors, "error")));
    }
    out
}

fn snippet(diagnostic: &Diagnostic, files: &mut SourceCache, colour: bool) -> Option<String> {
    let span = |label: &Label| Some((label.place.source.name.clone(), excerpt(&label.place)?));
    let primary = diagnostic.labels.first()?;
    let config = Config::default().with_color(colour).with_index_type(IndexType::Byte);
    let mut report = Report::build(ReportKind::Error, span(primary)?).with_config(config);
    // One box for each file, with its lines in order.
    let mut labels: Vec<_> = diagnostic.labels.iter().collect();
    labels
        .sort_by_key(|label| (label.place.file() != primary.place.file(), label.place.file(), label.place.span.start));
    for label in labels {
        let tint = match diagnostic.is_error() {
            _ if label != primary => Color::Blue,
            true => Color::Red,
            false => Color::Yellow,
        };
        report.add_label(ariadne::Label::new(span(label)?).with_message(&label.text).with_color(tint));
        files.add(&label.place);
    }
    let mut bytes = Vec::new();
    report.finish().write(files, &mut bytes).ok()?;
    // The first line is ariadne's own heading.
    Some(String::from_utf8(bytes).ok()?.lines().skip(1).map(|line| format!("{}\n", line.trim_end())).collect())
}
