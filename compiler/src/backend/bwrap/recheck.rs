//! The part of the script that checks that the host is still the one it was compiled for.

use std::collections::BTreeSet;

use super::quoting::{alternatives, file_pattern, quote};
use crate::backend::mounts::{Fact, MountPlan, Prepare};
use crate::diagnostic::{Code, Diagnostic};
use crate::eval::{Backing, Evaluator};
use crate::host::{FileKind, Host, HostError};
use crate::ir::{CapOrigin, Search};
use crate::limits;
use crate::path::AbsPath;

pub(super) fn lines(evaluator: &Evaluator<'_>, plan: &MountPlan, host: &dyn Host) -> Result<Vec<String>, Diagnostic> {
    let mut lines = vec!["# What the mounts below rely on.".to_owned()];
    let unmade: BTreeSet<_> =
        plan.preparation.iter().filter(|step| step.action == Prepare::Materialise).map(|step| &step.path).collect();
    for (path, fact) in plan.facts.iter().filter(|(path, _)| !path.is_root() && !unmade.contains(path)) {
        let path = quote(path.bytes());
        lines.push(match fact {
            Fact::Directory => format!("sbxc_directory {path}"),
            Fact::File => format!("sbxc_file {path}"),
            Fact::Link(target) => format!("sbxc_link {path} {}", quote(target)),
            Fact::NoLink => format!("sbxc_no_link {path}"),
            Fact::Absent => format!("sbxc_absent {path}"),
        });
    }
    let vacant = evaluator.policy().repositories.iter().flat_map(|repository| &repository.vacant);
    lines.extend(vacant.map(|path| format!("sbxc_absent {}", quote(path.bytes()))));
    let copied = plan.inputs.iter().filter_map(|input| input.from.as_ref()).flat_map(AbsPath::ancestors);
    lines.extend(copied.collect::<BTreeSet<_>>().iter().map(|above| format!("sbxc_no_link {}", quote(above.bytes()))));
    lines.extend(globs(evaluator, host)?);
    Ok(lines)
}

/// A walk that refuses when a name that might match is somewhere new.
///
/// The shell cannot match whole patterns, so it looks at last components alone, and is told every
/// such name that the compiler saw and every directory that the compiler had no need to enter.
fn globs(evaluator: &Evaluator<'_>, host: &dyn Host) -> Result<Vec<String>, Diagnostic> {
    let policy = evaluator.policy();
    let searches: Vec<&Search> = policy.caps.iter().filter_map(|cap| cap.search.as_deref()).collect();
    if searches.is_empty() {
        return Ok(Vec::new());
    }
    // Shells differ on what `?` and brackets mean outside ASCII, so both sides use `*` alone.
    let loose_names: Vec<_> = searches.iter().filter_map(|search| search.pattern.loose_last_name()).collect();
    let granted: BTreeSet<_> =
        policy.grants.iter().filter(|grant| grant.present).map(|grant| &grant.route.path).collect();
    let unsearchable = policy.caps.iter().filter(|cap| matches!(cap.origin, CapOrigin::Unsearchable { .. }));
    let whole: BTreeSet<_> = unsearchable.map(|cap| &cap.route.path).collect();
    let worth_entering = |directory: &AbsPath| {
        let open =
            |search: &&Search| search.pattern.enter(directory).is_some() && search.excepted_from(directory).is_none();
        let leads_to_grant =
            granted.range::<&AbsPath, _>(directory..).next().is_some_and(|grant| grant.is_within(directory));
        searches.iter().any(open)
            && !whole.contains(directory)
            && (leads_to_grant || evaluator.view(directory).backing == Backing::Host)
    };
    let mut roots: Vec<_> = searches.iter().map(|search| search.pattern.base.clone()).filter(worth_entering).collect();
    roots.sort();
    roots.dedup_by(|inner, outer| inner.is_within(outer));
    let (mut known, mut skipped, mut pending) = (BTreeSet::new(), BTreeSet::new(), roots.clone());
    let mut budget = limits::GLOB_ENTRIES;
    while let Some(directory) = pending.pop() {
        let entries = match host.list(&directory, budget) {
            Err(HostError::Absent | HostError::NotAFile(_)) => continue,
            other => other.map_err(|error| {
                Diagnostic::new(Code::TargetLimit, format!("cannot list `{directory}` for the script: {error}"))
            })?,
        };
        budget -= entries.len();
        for entry in entries {
            let path = directory.join(&*entry.name);
            if loose_names.iter().any(|name| name.matches(&entry.name)) {
                known.insert(path.clone());
            }
            match entry.kind {
                FileKind::Directory if worth_entering(&path) => pending.push(path),
                FileKind::Directory => drop(skipped.insert(path)),
                FileKind::File | FileKind::Symlink | FileKind::Device | FileKind::Socket | FileKind::Fifo => {}
            }
        }
    }
    let arms = |paths: &BTreeSet<AbsPath>| -> String {
        paths.iter().map(|path| format!("\n      {}) ;;", quote(path.bytes()))).collect()
    };
    let names = alternatives(loose_names.iter().map(file_pattern));
    let mut lines = vec![format!(
        r#"
# A glob covers what matched when this was compiled, so look for new matches.
sbxc_searchable() {{ [ -r "$1" ] && [ -x "$1" ]; }}
sbxc_search() {{
  # One that has just gone hides nothing, and may be back already.
  sbxc_searchable "$1" || [ ! -d "$1" ] || sbxc_searchable "$1" || [ ! -d "$1" ] || sbxc_stale "$1"
  for sbxc_entry in "${{1%/}}"/* "${{1%/}}"/.[!.]* "${{1%/}}"/..?*; do
    case ${{sbxc_entry##*/}} in {names})
      case $sbxc_entry in{}
      *) sbxc_absent "$sbxc_entry" ;;
      esac ;;
    esac
    if [ -d "$sbxc_entry" ] && [ ! -L "$sbxc_entry" ]; then
      case $sbxc_entry in{}
      *) sbxc_search "$sbxc_entry" ;;
      esac
    fi
  done
}}"#,
        arms(&known),
        arms(&skipped),
    )];
    lines.extend(
        roots
            .iter()
            .map(|root| quote(root.bytes()))
            .map(|root| format!("sbxc_no_link {root}; [ ! -d {root} ] || sbxc_search {root}")),
    );
    Ok(lines)
}
