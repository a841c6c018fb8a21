//! A command's variables, and what their `PATH` means.

use std::collections::BTreeMap;

use sbxc_compiler::ir::Policy;
use sbxc_compiler::text::Bytes;

pub(super) type Variables = BTreeMap<Bytes, Bytes>;

/// Adds a word to a variable that holds options, unless the profile drops it.
pub(super) fn append(variables: &mut Variables, policy: &Policy, name: &str, word: &[u8]) {
    if policy.environment.dropped_by(name.as_bytes()).is_none() {
        variables.entry(name.into()).and_modify(|own| own.0.push(b' ')).or_default().0.extend(word);
    }
}

/// The paths to try for a program, as a shell would.
pub(super) fn candidates(program: &[u8], search_path: Option<&Bytes>) -> Vec<Vec<u8>> {
    if program.contains(&b'/') || program.is_empty() {
        return vec![program.to_vec()];
    }
    let directories =
        search_path.map_or(b"/usr/local/bin:/usr/bin:/bin".as_slice(), |path| path).split(|byte| *byte == b':');
    directories.map(|directory| [if directory.is_empty() { b"." } else { directory }, b"/", program].concat()).collect()
}
