//! The paths that the value of a setting may stand for.

use crate::host::Host;
use crate::locate::{End, Locator};

pub(super) const OPTIONAL: &[u8] = b":(optional)";
/// Entries of `PATH` past this many are not searched for git.
const PATH_ENTRIES: usize = 1000;

/// Why a value names no path that sbxc can find.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum SpellingError {
    #[error("it starts with a home directory that is not known here")]
    Home,
    #[error("it starts with `%(prefix)`, and no `git` is on `PATH`")]
    Prefix,
}

/// The home of a user, or with an empty name the launcher's.
pub(super) fn home(host: &dyn Host, user: &[u8]) -> Option<Vec<u8>> {
    if user.is_empty() {
        host.facts().home.as_ref().map(|home| home.to_vec())
    } else {
        host.home_of(user).map(|home| home.0)
    }
}

/// Every reading of `value`, as an absolute path. A relative one is taken from `directory`.
pub(super) fn paths(host: &dyn Host, value: &[u8], directory: &[u8]) -> Result<Vec<Vec<u8>>, SpellingError> {
    let from = |directory: &[u8], path: &[u8]| {
        if path.starts_with(b"/") { path.to_vec() } else { [directory, b"/", path].concat() }
    };
    let path = value.strip_prefix(OPTIONAL).unwrap_or(value);
    let mut paths = match (path.strip_prefix(b"%(prefix)/"), path.strip_prefix(b"~")) {
        (Some(rest), _) if rest.starts_with(b"/") => vec![rest.to_vec()],
        (Some(rest), _) => prefixes(host)?.iter().map(|prefix| from(prefix, rest)).collect(),
        (None, Some(rest)) => {
            let (user, rest) = rest.split_at(rest.iter().position(|byte| *byte == b'/').unwrap_or(rest.len()));
            vec![from(directory, &[&home(host, user).ok_or(SpellingError::Home)?, rest].concat())]
        }
        (None, None) if path.is_empty() => Vec::new(),
        (None, None) => vec![from(directory, path)],
    };
    // Git before 2.52 takes the marker for part of the name, and so does `include.path`.
    if path != value {
        paths.push(from(directory, value));
    }
    Ok(paths)
}

/// Where each git on `PATH` seems to be installed. Only running it would tell for certain.
fn prefixes(host: &dyn Host) -> Result<Vec<Vec<u8>>, SpellingError> {
    let (facts, mut locator, mut prefixes) = (host.facts(), Locator::new(host), Vec::new());
    for entry in facts.variable("PATH").into_iter().flat_map(|path| path.split(|byte| *byte == b':')).take(PATH_ENTRIES)
    {
        let Ok(git) = locator.locate(&[facts.cwd.spell(entry).as_slice(), b"/git"].concat()) else { continue };
        if matches!(git.end, End::Present(_)) {
            prefixes.push(git.route.path.join("../..").bytes().to_vec());
        }
    }
    prefixes.sort();
    prefixes.dedup();
    if prefixes.is_empty() { Err(SpellingError::Prefix) } else { Ok(prefixes) }
}
