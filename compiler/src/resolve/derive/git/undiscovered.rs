//! What `git write` would have protected of a repository, had the launch found it.

use super::guard::{Guard, GuardState};
use super::pointers;
use crate::diagnostic::Report;
use crate::host::Host;
use crate::ir::{Absence, Grant, GrantKind, Route, Trust};
use crate::load::Units;
use crate::path::AbsPath;
use crate::resolve::{Inputs, Resolver};
use crate::source::Place;

/// The git directory that the `.git` of `tree` is or names, whether or not it exists.
pub fn git_directory_of(host: &dyn Host, tree: &AbsPath) -> Option<AbsPath> {
    let pointer = tree.join(".git");
    let spelled = pointers::try_read(host, &pointer, "gitdir: ").ok()?.unwrap_or_else(|| pointer.bytes().into());
    Some(crate::locate::Locator::new(host).locate(&spelled).ok()?.route.path)
}

/// The files that settings and hook links name, when git runs in `tree`. `None` if one of those cannot be read.
pub fn named_files(host: &dyn Host, tree: &AbsPath, git_dir: &AbsPath) -> Option<Vec<Route>> {
    let units = Units { list: Vec::new(), complete: true, files: Default::default() };
    let inputs = Inputs { project: Some(b"/".as_slice().into()), ..Inputs::default() };
    let (mut report, place) = (Report::default(), Place::built_in());
    let (mut resolver, _) = Resolver::new(&units, host, &inputs, &mut report)?;
    resolver.policy.grants.push(Grant::new(GrantKind::Write, AbsPath::root().into(), Trust::Trusted, place.clone()));
    resolver.mark_present_grants();
    let mut guarded = GuardState::new(place.clone(), vec![tree.clone()], None);
    let mut guard = Guard::new(&mut resolver, &mut guarded);
    guard.hooks(git_dir.join("hooks").bytes(), Absence::Existing);
    guard.configuration(tree, git_dir, git_dir);
    resolver.protect_named(&guarded.named, &[], place);
    let routes = resolver.policy.caps.into_iter().map(|cap| cap.route).collect();
    (!report.has_errors()).then_some(routes)
}
