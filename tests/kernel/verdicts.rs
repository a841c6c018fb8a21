//! `explain`'s answer at each path, against what the probe could do there.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use sbxc_compiler::eval::{Evaluator, Reading};
use sbxc_compiler::explain::path_query;
use sbxc_compiler::ir::Access;
use sbxc_compiler::path::AbsPath;

use crate::case::Compiled;
use crate::oracle::Counts;
use crate::probe::{Identity, Observation};

/// `identities` are those of the host's files.
pub fn mismatches(
    compiled: &Compiled,
    observations: &BTreeMap<PathBuf, Observation>,
    identities: &BTreeMap<PathBuf, Identity>,
    counts: &mut Counts,
) -> Vec<String> {
    let mut mismatches = Vec::new();
    for (path, observed) in observations {
        let leads_to = path.canonicalize().ok();
        let is_direct = path.parent().unwrap().canonicalize().is_ok_and(|parent| path.parent() == Some(&parent));
        let has_parent = observations.get(path.parent().unwrap()).is_some_and(|parent| parent.is_directory);
        let read = match &leads_to {
            _ if observed.read.is_some() => Some(true),
            // A directory that only leads to a grant can be listed, and is not the host's.
            Some(end) if observed.list.is_some() => {
                let is_hosts = observations.get(end).is_some_and(|end_| end_.identity.as_ref() == identities.get(end));
                is_hosts.then_some(true)
            }
            Some(_) => Some(false),
            None => None,
        };
        let write = match observed.identity {
            _ if observed.write || observed.create => Some(true),
            _ if !is_direct => leads_to.as_ref().filter(|end| end.is_file() && observed.read.is_some()).map(|_| false),
            // A glob can cover each entry of a directory that is itself writable.
            Some(_) if observed.is_directory => {
                let (fresh, evaluator) = (path.join("fresh"), Evaluator::new(&compiled.policy, Reading::Effective));
                let is_capped = |path: &Path| evaluator.verdict(&AbsPath::new(path.to_str().unwrap())).cap.is_some();
                let created = observations.get(&fresh).map(|child| child.create);
                created.filter(|created| *created || is_capped(path) || !is_capped(&fresh))
            }
            Some(_) if observed.link.is_some() => observed.read.as_ref().map(|_| false),
            Some(_) => Some(false),
            None => (has_parent && !path.is_symlink()).then_some(false),
        };
        for (access, worked) in [(Access::Read, read), (Access::Write, write)] {
            let Some(worked) = worked else { continue };
            let Compiled { host, policy, lowered } = compiled;
            let answer = path_query(policy, Some(lowered), host, access, path.to_str().unwrap().as_bytes()).unwrap();
            counts.explained += 1;
            if answer.allowed != worked {
                let outcome = if worked { "worked" } else { "failed" };
                mismatches.push(format!("{path:?}: it {outcome}, but `explain` says: {}", answer.summary));
            }
        }
    }
    mismatches
}
