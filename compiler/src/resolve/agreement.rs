//! One value from several files that each give one.

use crate::diagnostic::{Code, Diagnostic, Report};
use crate::load::Units;
use crate::source::Place;

/// A file's word beats that of the files it uses. Those that remain must agree.
pub(super) fn settle<T: PartialEq>(
    offers: Vec<(T, Place)>,
    what: &str,
    units: &Units,
    report: &mut Report,
) -> Option<(T, Place)> {
    let files: std::collections::BTreeSet<_> = offers.iter().map(|(_, place)| place.file()).collect();
    let users: Vec<_> = files.iter().filter_map(|file| units.list.get(*file)).collect();
    let outranked = |place: &Place| users.iter().any(|unit| unit.uses.contains(&place.file()));
    let mut standing = offers.into_iter().filter(|(_, place)| !outranked(place));
    let (value, place) = standing.next()?;
    let Some((_, other)) = standing.find(|(other, _)| *other != value) else {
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
