//! The command's variables, and where its program is looked for.

use std::borrow::Cow;
use std::collections::BTreeMap;

use sbxc_compiler::backend::LaunchFacts;
use sbxc_compiler::host::Host as _;
use sbxc_compiler::text::Bytes;

use super::attempt::Attempt;

pub(super) type Variables = BTreeMap<Bytes, Bytes>;

/// What every target gives the command.
pub(super) fn variables(attempt: &Attempt<'_>, facts: &LaunchFacts) -> Variables {
    let (policy, host) = (attempt.policy, attempt.machine.facts());
    let mut inherited = Cow::Borrowed(&host.variables);
    for name in attempt.job.probes.iter().flat_map(|probes| &probes.variables) {
        inherited.to_mut().entry(name.clone()).or_insert_with(|| "planted".into());
    }
    let mut variables = policy.environment.apply(&inherited);
    if let Some(scratch) = &facts.scratch {
        variables.insert("TMPDIR".into(), scratch.bytes().into());
    }
    let has_moved = policy.workdir != host.cwd && !policy.environment.set.contains_key("PWD");
    if has_moved && let Some(pwd) = variables.get_mut(&"PWD".into()) {
        *pwd = policy.workdir.bytes().into();
    }
    variables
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
