//! Protects the programs and other files that git's settings name, where the command could write them.

use std::collections::HashSet;

use super::config::Setting;
use super::keys::{self, Invocation};
use super::shell::{self, Target};
use super::spelling;
use crate::diagnostic::{Code, Diagnostic};
use crate::eval::{Evaluator, Reading, View};
use crate::host::{FileKind, Host};
use crate::ir::{Access, Cap, CapKind, CapOrigin, Link, Policy, Route};
use crate::locate::End;
use crate::path::AbsPath;
use crate::resolve::Resolver;
use crate::resolve::statements::caps::cover;
use crate::source::Place;

/// A file or a program that a setting names.
pub(super) struct Named {
    setting: String,
    /// Where git runs it.
    tree: AbsPath,
    target: Target,
}

/// What a setting makes git run in `tree`.
pub(super) fn programs(host: &dyn Host, setting: &Setting, tree: &AbsPath) -> Vec<Named> {
    let whole = |value: &[u8]| match spelling::paths(host, value, tree.bytes()) {
        _ if !value.contains(&b'/') => Vec::new(),
        Ok(paths) => paths.into_iter().map(Target::Program).collect(),
        Err(_) => vec![Target::Computed],
    };
    let targets = match keys::invocation(setting) {
        None => return Vec::new(),
        Some(Invocation::Program(path)) => whole(&path),
        // Git expands these in `core.fsmonitor` before a shell sees it.
        Some(Invocation::Command(command))
            if command.starts_with(b"%(prefix)/") || command.starts_with(spelling::OPTIONAL) =>
        {
            let first = command.split(|byte| *byte == b' ').next().unwrap_or_default();
            whole(first)
        }
        Some(Invocation::Command(command)) => shell::targets(&command, tree, host),
        // An alias is there to work on the project's files, and the user chooses when to run it.
        Some(Invocation::Alias(command)) => {
            let mut targets = shell::targets(&command, tree, host);
            targets.retain(|target| matches!(target, Target::Program(_) | Target::Pattern));
            targets
        }
    };
    targets.into_iter().map(|target| Named { setting: setting.name(), tree: tree.clone(), target }).collect()
}

/// Whether an `override write` says that the path is meant to be writable.
pub(super) fn is_overridden(policy: &Policy, path: &AbsPath) -> bool {
    let mut overrides =
        policy.grants.iter().filter(|grant| grant.is_override() && grant.kind.access() == Access::Write);
    overrides.any(|grant| path.is_within(&grant.route.path) || grant.route.links.iter().any(|link| link.at == *path))
}

impl Resolver<'_> {
    /// `configs` are the user's own configuration files, as spelled.
    pub(super) fn protect_named(&mut self, named: &[Named], configs: &[Vec<u8>], place: &Place) {
        let policy = &self.policy;
        let evaluator = Evaluator::new(policy, Reading::Effective);
        let is_granted = |path: &AbsPath| evaluator.verdict(path).granted == Access::Write;
        let is_writable = |path: &AbsPath| evaluator.view(path) == View::WRITE && !is_overridden(policy, path);
        let is_replaceable = |link: &&Link| {
            is_writable(&link.at)
                && !policy.caps.iter().flat_map(|cap| &cap.route.links).any(|pinned| pinned.at == link.at)
        };
        let mut routes: Vec<Route> = Vec::new();
        for found in configs.iter().filter_map(|spelled| self.locator.locate(spelled).ok()) {
            // Granting one of these files by its name is a choice, which W0017 already questions.
            let is_granted_with_directory = |path: &AbsPath| path.parent().is_some_and(|above| is_granted(&above));
            let in_a_tree =
                |path: &AbsPath| policy.repositories.iter().any(|it| it.guarded && path.is_within(&it.tree));
            let is_exposed = |path: &AbsPath| in_a_tree(path) && is_granted_with_directory(path);
            if is_exposed(&found.route.path) || found.route.links.iter().any(|link| is_exposed(&link.at)) {
                routes.push(cover(found));
            }
        }
        for Named { setting, tree, target } in named {
            let mut warn = |problem: String, help: &str| {
                let warning = Diagnostic::new(Code::GitUnprotected, format!("git's setting `{setting}` {problem}"));
                self.report.push(warning.at(place, "here").help(help));
            };
            let spelled = match target {
                Target::Program(spelled) | Target::Argument(spelled) => spelled,
                Target::Computed | Target::Pattern => {
                    let help = "write the program's path in full in that setting";
                    warn("runs a program whose path sbxc cannot work out, so it is not protected".into(), help);
                    continue;
                }
                Target::ProjectRunner(name) => {
                    if is_granted(tree) {
                        let help = "make that setting run a program outside the tree, or review the changes before you run git";
                        warn(
                            format!(
                                "runs `{name}`, which loads code from `{}`, where the command can write",
                                policy.show(tree)
                            ),
                            help,
                        );
                    }
                    continue;
                }
            };
            let Ok(found) = self.locator.locate(spelled) else { continue };
            if matches!(target, Target::Argument(_)) && found.end != End::Present(FileKind::File) {
                continue;
            }
            // A cap with the link would refuse the run on a target that cannot pin one.
            if let Some(link) = found.route.links.iter().find(is_replaceable) {
                let help = format!("add `protect {}`, or name the file itself in that setting", policy.quote(&link.at));
                warn(
                    format!("leads through the symlink `{}`, which the command can replace", policy.show(&link.at)),
                    &help,
                );
            }
            if found.end == End::Present(FileKind::Directory) {
                if is_writable(&found.route.path) {
                    let help = format!("add `protect {}`", policy.quote(&found.route.path));
                    warn(
                        format!("runs the directory `{}`, where the command can write", policy.show(&found.route.path)),
                        &help,
                    );
                }
            } else if found.end != End::System && is_granted(&found.route.path) {
                routes.push(Route { links: Vec::new(), ..cover(found) });
            }
        }
        let mut capped = HashSet::new();
        routes.retain(|route| capped.insert(route.path.clone()));
        let caps = routes.into_iter().map(|route| Cap::new(CapKind::Protect, route, CapOrigin::Git, place.clone()));
        self.policy.caps.extend(caps);
    }
}
