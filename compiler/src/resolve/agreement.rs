//! One value from several files that each give one.

use crate::diagnostic::{Code, Diagnostic, Report};
use crate::load::Units;
use crate::source::Place;

/// A file's value overrides that of the files it uses. Those that remain must agree.
pub(super) fn agree_on<T: PartialEq>(
    candidates: Vec<(T, Place)>,
    what: &str,
    units: &Units,
    report: &mut Report,
) -> Option<(T, Place)> {
    let files: std::collections::BTreeSet<_> = candidates.iter().map(|(_, place)| place.file()).collect();
    let users: Vec<_> = files.iter().filter_map(|file| units.list.get(*file)).collect();
    let outranked = |place: &Place| users.iter().any(|unit| unit.uses.contains(&place.file()));
    let mut remaining = candidates.into_iter().filter(|(_, place)| !outranked(place));
    let (value, place) = remaining.next()?;
    let Some((_, other)) = remaining.find(|(other, _)| *other != value) else {
        return Some((value, place));
    };
    let help = match other.file() == place.file() {
        true => "keep one of them",
        false => "settle it by giving the value again in a file that uses both",
    };
    let conflict = Diagnostic::new(Code::Disagreement, format!("{what} is given two values"));
    report.push(conflict.at(&other, "one here").at(&place, "another here").help(help));
    None
}
