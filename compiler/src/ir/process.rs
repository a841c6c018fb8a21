//! Rules on what the command's processes may do and use.

use std::collections::BTreeMap;

use super::Trust;
use crate::source::Place;

#[derive(Clone, Debug, Default)]
pub struct Process {
    pub nesting: Option<Place>,
    pub debugging: Option<Place>,
    pub keychain: Option<Place>,
    pub mach: Vec<MachService>,
    /// The tightest of each kind.
    pub limits: BTreeMap<LimitKind, Limit>,
}

/// A Mach service of macOS.
#[derive(Clone, Debug)]
pub struct MachService {
    pub name: String,
    pub trust: Trust,
    pub place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LimitKind {
    /// In milliseconds.
    Time,
    Files,
    Processes,
}

#[derive(Clone, Debug)]
pub struct Limit {
    pub value: u64,
    pub place: Place,
}
