//! `git settings`: the user's and the system's configuration, and the files that it names.

use std::collections::{BTreeSet, HashSet};

use super::config::Setting;
use super::keys::{self, Invocation};
use super::named::is_overridden;
use super::shell::{self, Target};
use super::spelling;
use crate::eval::{Evaluator, Reading, View};
use crate::host::{FileKind, Host};
use crate::ir::{Grant, GrantKind, GrantOrigin, Route, Trust};
use crate::limits;
use crate::locate::{End, Located, Locator};
use crate::path::AbsPath;
use crate::resolve::Resolver;
use crate::source::Place;

const FILES: &[&str] = &[
    "blame.ignorerevsfile",
    "commit.template",
    "core.attributesfile",
    "core.excludesfile",
    "diff.orderfile",
    "format.signaturefile",
    "fsck.skiplist",
    "gpg.ssh.allowedsignersfile",
    "gpg.ssh.revocationfile",
    "http.*.sslcainfo",
    "http.sslcainfo",
    "mailmap.file",
];
const DIRECTORIES: &[&str] = &["core.hookspath", "http.*.sslcapath", "http.sslcapath", "init.templatedir"];
/// The programs that these name fetch a password, or hold one.
const LOGINS: &[&str] =
    &["core.askpass", "credential.*.helper", "credential.helper", "imap.tunnel", "sendemail.*", "sendemail.*.*"];

/// A path as spelled, with what must be there and the setting that names it.
type NamedPath = (Vec<u8>, FileKind, String);

/// Only a path that is the same in every repository: a relative one would be the repository's to choose.
pub(super) fn absolute_paths(host: &dyn Host, value: &[u8]) -> Vec<Vec<u8>> {
    let path = value.strip_prefix(spelling::OPTIONAL).unwrap_or(value);
    let is_absolute = [b"/".as_slice(), b"~", b"%(prefix)/"].iter().any(|start| path.starts_with(start));
    if is_absolute { spelling::paths(host, path, b"").unwrap_or_default() } else { Vec::new() }
}

/// `user.signingKey` may name either half of an ssh key.
pub(super) fn public_key(path: Vec<u8>) -> Vec<u8> {
    if path.ends_with(b".pub") { path } else { [path.as_slice(), b".pub"].concat() }
}

/// Whether a shell command reads a file with `.` or `source`. Such a file often sets tokens, so it is not granted.
fn sources_a_file(command: &[u8]) -> bool {
    let commands = command.split(|byte| b";&|({'\"\n".contains(byte)).map(<[u8]>::trim_ascii_start);
    commands.into_iter().any(|command| command.starts_with(b". ") || command.starts_with(b"source "))
}

fn named_by(host: &dyn Host, setting: &Setting) -> Vec<NamedPath> {
    let paths = || absolute_paths(host, &setting.value);
    let (paths, kind) = match keys::invocation(setting) {
        _ if setting.is_any(FILES) => (paths(), FileKind::File),
        _ if setting.is_any(DIRECTORIES) => (paths(), FileKind::Directory),
        _ if setting.is("user.signingkey") => (paths().into_iter().map(public_key).collect(), FileKind::File),
        _ if setting.is_any(LOGINS) => return Vec::new(),
        Some(Invocation::Program(_)) => (paths(), FileKind::File),
        Some(Invocation::Command(command) | Invocation::Alias(command)) if sources_a_file(&command) => {
            return Vec::new();
        }
        Some(Invocation::Command(command) | Invocation::Alias(command)) => {
            // Nothing is beneath a device, so a relative path comes to nothing.
            let targets = shell::targets(&command, &AbsPath::new("/dev/null"), host).into_iter();
            let program = |target| if let Target::Program(path) = target { Some(path) } else { None };
            (targets.filter_map(program).collect(), FileKind::File)
        }
        None => return Vec::new(),
    };
    paths.into_iter().map(|path| (path, kind, setting.name())).collect()
}

impl Resolver<'_> {
    pub(in crate::resolve) fn git_settings(&mut self, place: &Place) {
        self.git.grants_settings.get_or_insert_with(|| place.clone());
    }

    /// It comes after the caps of `git write`, since what the command can write must not choose what it can read.
    pub(in crate::resolve) fn grant_git_settings(&mut self) {
        let Some(place) = self.git.grants_settings.clone() else { return };
        let settings = self.user_settings();
        let file = |path: Vec<u8>, name: &str| (path, FileKind::File, name.to_owned());
        let homes = self.host.facts().config_homes();
        let lists =
            homes.iter().flat_map(|home| ["/git/ignore", "/git/attributes"].map(|it| [home, it.as_bytes()].concat()));
        let usual = settings.files.iter().cloned().chain(lists).chain([b"/etc/gitattributes".to_vec()]);
        let usual = self.locate_named(usual.map(|path| file(path, "")));
        let included = self.locate_named(settings.included.iter().map(|path| file(path.clone(), "include.path")));
        let named = settings.list.iter().flat_map(|setting| named_by(self.host, setting));
        let named = self.locate_named(named.take(limits::RULES));
        let read = settings.files.iter().chain(&settings.included).filter_map(|path| self.locator.locate(path).ok());
        let read: Vec<_> = read.filter(|found| found.end == End::Present(FileKind::File)).collect();

        let policy = &self.policy;
        let evaluator = Evaluator::new(policy, Reading::Effective);
        let is_writable = |path: &AbsPath| evaluator.view(path) == View::WRITE || is_overridden(policy, path);
        let has_replaceable_link =
            |route: &Route| route.links.iter().any(|link| link.at.parent().is_some_and(|up| is_writable(&up)));
        let writable =
            read.iter().find(|Located { route, .. }| is_writable(&route.path) || has_replaceable_link(route));
        let note = writable.map(|found| {
            format!(
                "the command can change `{}`, so what git's settings name is not granted",
                policy.show(&found.route.path)
            )
        });
        let further = included.into_iter().chain(named).filter(|_| writable.is_none());
        let is_broad = |path: &AbsPath| policy.home.iter().chain([&policy.project]).any(|top| top.is_within(path));
        let mut seen = HashSet::new();
        let is_needed = |(route, _): &(Route, String)| {
            let is_shown = route.links.is_empty()
                && evaluator
                    .verdict(&route.path)
                    .grant
                    .is_some_and(|id| policy.grants.get(id).is_some_and(Grant::is_live));
            // A commit can change a link in the project, even one that a cap holds.
            let leaves_project = !route.path.is_within(&policy.project)
                && route.links.iter().any(|link| link.at.is_within(&policy.project));
            !is_shown
                && !leaves_project
                && !has_replaceable_link(route)
                && !is_broad(&route.path)
                && seen.insert((route.path.clone(), route.links.first().map(|link| link.at.clone())))
        };
        let routes: Vec<_> = usual.into_iter().chain(further).filter(is_needed).collect();
        if let Some(note) = note {
            self.note(&place, note);
        }
        self.policy.grants.extend(routes.into_iter().map(|(route, name)| Grant {
            origin: GrantOrigin::GitSetting { name },
            ..Grant::new(GrantKind::Read, route, Trust::Trusted, place.clone())
        }));
    }

    /// Git reads no include of a file that it cannot read itself.
    pub(in crate::resolve) fn find_hidden_includes(&mut self) {
        let all = self.git.user_settings.iter().chain(self.git.repository_settings.values());
        let all: Vec<_> = all.filter(|settings| !settings.included.is_empty()).collect();
        if all.is_empty() {
            return;
        }
        let (evaluator, mut locator) = (Evaluator::new(&self.policy, Reading::Effective), Locator::new(self.host));
        let mut real = |spelled: &Vec<u8>| {
            locator
                .locate(spelled)
                .ok()
                .filter(|found| found.end == End::Present(FileKind::File))
                .map(|it| it.route.path)
        };
        let is_hidden = |path: &AbsPath| evaluator.view(path) == View::HIDDEN;
        let mut hidden = BTreeSet::new();
        for settings in all {
            if settings.files.iter().rev().find_map(&mut real).is_some_and(|last| !is_hidden(&last)) {
                hidden.extend(settings.included.iter().filter_map(&mut real).filter(is_hidden));
            }
        }
        self.policy.hidden_includes = hidden.into_iter().collect();
    }

    /// Those that exist, and in a directory of hooks also the scripts that its links lead to.
    fn locate_named(&mut self, named: impl Iterator<Item = NamedPath>) -> Vec<(Route, String)> {
        let (mut pending, mut routes): (Vec<_>, _) = (named.collect(), Vec::new());
        pending.reverse();
        while let Some((spelled, kind, name)) = pending.pop() {
            let Ok(Located { route, end }) = self.locator.locate(&spelled) else { continue };
            if end != End::Present(kind) {
                continue;
            }
            if name == "core.hookspath" && kind == FileKind::Directory {
                // `git write` refuses one that cannot be listed.
                let mut links = self.host.list(&route.path, limits::GIT_DIRECTORIES).unwrap_or_default();
                links.retain(|entry| entry.kind == FileKind::Symlink);
                links.sort_by(|a, b| b.name.cmp(&a.name));
                let paths = links.iter().map(|entry| route.path.join(&*entry.name).bytes().to_vec());
                pending.extend(paths.map(|path| (path, FileKind::File, name.clone())));
            }
            routes.push((route, name));
        }
        routes
    }
}
