//! A change to a file that the broker refused.

#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux has the broker"))]

use std::fmt;

use sbxc_compiler::path::{AbsPath, components};
use sbxc_compiler::source::Place;
use sbxc_compiler::text::Bytes;

use super::lapse::CitedRule;
use super::optional;

#[derive(Debug, thiserror::Error)]
pub(crate) struct ChangeRefusal {
    pub program: Bytes,
    pub verb: &'static str,
    pub path: AbsPath,
    pub barrier: Barrier,
    /// Whether the profile says `expect cannot write` of this very path, or of a lock's directory, so that a person need not be told.
    pub is_expected: bool,
}

/// What stands in the way. A place is that of `git write`.
#[derive(Debug)]
pub(crate) enum Barrier {
    Covered { rule: CitedRule, remedy: Option<String> },
    OnTheWay(CitedRule),
    MountPoint,
    Unlistable,
    GitFile(Option<Place>),
    GitSetting { name: String, place: Option<Place> },
}

impl Barrier {
    /// The line of the profile.
    pub fn place(&self) -> Option<&Place> {
        match self {
            Self::Covered { rule, .. } | Self::OnTheWay(rule) => rule.place.as_ref(),
            Self::GitFile(place) | Self::GitSetting { place, .. } => place.as_ref(),
            Self::MountPoint | Self::Unlistable => None,
        }
    }

    pub fn setting(&self) -> Option<&str> {
        if let Self::GitSetting { name, .. } = self { Some(name) } else { None }
    }
}

impl fmt::Display for ChangeRefusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { program, verb, path, barrier, .. } = self;
        let git = format!("`git write`{}", optional(" (", &barrier.place(), ")"));
        if let Some(name) = barrier.setting() {
            return write!(
                f,
                "`{program}` may not change `{name}` in `{path}`: {git} allows only settings that cannot run a program or redirect git; change it outside the sandbox"
            );
        }
        write!(f, "`{program}` may not {verb} `{path}`: ")?;
        match barrier {
            // A checkout goes on past such a file, and still succeeds.
            Barrier::Covered { rule, .. }
                if **program == *b"git" && components(path.bytes()).all(|name| name != b".git") =>
            {
                write!(
                    f,
                    "{rule} covers it, so it is stale: it stays as it was, whichever commit is checked out; review the difference, and run `git restore` on it outside the sandbox"
                )
            }
            Barrier::Covered { rule, remedy } => {
                write!(f, "{rule} covers it{}", optional("; to allow it, ", remedy, ""))
            }
            Barrier::OnTheWay(rule) => write!(f, "{rule} relies on what is at that path"),
            Barrier::MountPoint => write!(f, "the sandbox has a mount there"),
            Barrier::Unlistable => {
                write!(
                    f,
                    "a part of it cannot be listed, so a capped file could move with it; run `chmod -R u+rX` on it"
                )
            }
            Barrier::GitFile(_) | Barrier::GitSetting { .. } => {
                let remedy = if path.name() == b"commondir" { "" } else { "; an `override write` opens it" };
                write!(f, "git would run or obey it outside the sandbox, so {git} protects it{remedy}")
            }
        }
    }
}
