//! Grants that let the command plant something which the user later runs outside the sandbox.

use std::collections::{BTreeMap, BTreeSet};

use crate::diagnostic::{Code, Diagnostic, Report};
use crate::eval::{Evaluator, Reading, View};
use crate::host::{Facts, FileKind, Host, Os};
use crate::ir::{Grant, GrantId, GrantKind, Policy, Route};
use crate::locate::Locator;
use crate::path::AbsPath;

/// Entries of `PATH` past this many are not looked at.
const PATH_ENTRIES: usize = 1000;
/// How many more places a warning names.
const EXAMPLES: usize = 3;

/// What a group of names is relative to.
#[derive(Clone, Copy)]
enum Base {
    Root,
    Home,
    /// A variable, and its default in the home directory. Both places count.
    Variable(&'static str, &'static str),
}

const CONFIG: Base = Base::Variable("XDG_CONFIG_HOME", ".config");
const DATA: Base = Base::Variable("XDG_DATA_HOME", ".local/share");

const SHELL: &str = "a shell runs it at start-up";
const LOGIN: &str = "it is run at login";
const SERVICE: &str = "it defines services";
const SETTINGS: &str = "it can name commands to run";
const ON_PATH: &str = "it is on `PATH`";
const USUALLY_ON_PATH: &str = "a login shell puts it on `PATH`";

/// The system that it holds for, where it is, its names, and why it matters.
const KNOWN: &[(Option<Os>, Base, &[&str], &str)] = &[
    (None, Base::Home, &[".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".bash_aliases"], SHELL),
    (None, Base::Home, &[".profile", ".cshrc", ".tcshrc", ".kshrc", ".oh-my-zsh"], SHELL),
    (None, Base::Variable("ZDOTDIR", ""), &[".zshenv", ".zprofile", ".zshrc", ".zlogin", ".zlogout"], SHELL),
    (None, CONFIG, &["fish/config.fish", "fish/conf.d", "fish/functions", "nushell"], SHELL),
    (None, Base::Variable("CARGO_HOME", ".cargo"), &["env"], SHELL),
    (None, Base::Home, &[".local/bin", "bin"], USUALLY_ON_PATH),
    (Some(Os::Linux), CONFIG, &["autostart", "environment.d"], LOGIN),
    (Some(Os::Linux), Base::Home, &[".xprofile", ".xinitrc", ".xsession", ".xsessionrc"], LOGIN),
    (Some(Os::Linux), CONFIG, &["systemd/user"], SERVICE),
    (Some(Os::Linux), DATA, &["systemd/user", "dbus-1/services"], SERVICE),
    (Some(Os::Linux), DATA, &["applications"], SETTINGS),
    (Some(Os::Macos), Base::Home, &["Library/LaunchAgents"], LOGIN),
    (None, Base::Home, &[".gitconfig", ".ssh/config", ".ssh/rc", ".ssh/authorized_keys", ".tmux.conf"], SETTINGS),
    (None, Base::Home, &[".vimrc", ".emacs", ".emacs.d/init.el", ".vscode/extensions"], SETTINGS),
    (None, CONFIG, &["git/config", "nvim", "direnv/direnvrc"], SETTINGS),
    (None, Base::Variable("CARGO_HOME", ".cargo"), &["config.toml"], SETTINGS),
    (None, Base::Home, &[".npmrc", ".yarnrc", ".yarnrc.yml", ".aider.conf.yml", ".cursor/mcp.json"], SETTINGS),
    (None, CONFIG, &["pnpm/rc", "pnpm/config.yaml", "go/env", "gh/config.yml", "mise/config.toml"], SETTINGS),
    (None, CONFIG, &["opencode/opencode.json", "opencode/opencode.jsonc", "opencode/plugins"], SETTINGS),
    (None, Base::Variable("GEMINI_CLI_HOME", ""), &[".gemini/settings.json", ".gemini/extensions"], SETTINGS),
    (None, Base::Variable("CLAUDE_CONFIG_DIR", ""), &[".claude.json"], SETTINGS),
    (None, Base::Variable("CLAUDE_CONFIG_DIR", ".claude"), &["settings.json", "hooks", "plugins", "skills"], SETTINGS),
    (None, Base::Variable("CODEX_HOME", ".codex"), &["config.toml", "environments.toml", "hooks.json"], SETTINGS),
    (None, Base::Root, &["etc/profile", "etc/profile.d", "etc/bash.bashrc", "etc/zshrc", "etc/zsh"], SHELL),
    (Some(Os::Linux), Base::Root, &["etc/systemd", "etc/xdg/autostart", "etc/cron.d", "var/spool/cron"], SERVICE),
    (Some(Os::Macos), Base::Root, &["Library/LaunchAgents", "Library/LaunchDaemons"], SERVICE),
];

/// Gives one warning for each grant that makes any such place writable, whether it exists or not.
pub(super) fn check(policy: &Policy, host: &dyn Host, report: &mut Report) {
    if !report.wants_advice() {
        return;
    }
    let is_write = |grant: &&Grant| matches!(grant.kind, GrantKind::Write);
    let written: BTreeSet<_> = policy.grants.iter().filter(is_write).map(|grant| &grant.route.path).collect();
    if written.is_empty() {
        return;
    }
    let pinned = policy.caps.iter().flat_map(|cap| &cap.route.links).map(|link| &link.at).collect();
    let writable_paths = WritablePaths { evaluator: Evaluator::new(policy, Reading::Written), written, pinned };

    // A locator of its own, since the policy's nodes are what a compiled script relies on.
    let mut locator = Locator::new(host);
    let mut found = BTreeMap::<GrantId, Vec<_>>::new();
    let mut seen = BTreeSet::new();
    for (spelled, why) in places(host.facts()) {
        let Ok(located) = locator.locate(&spelled) else { continue };
        if why == ON_PATH && is_installed_in_project(policy, &located.route.path, &mut locator) {
            continue;
        }
        for (grant, path) in writable_paths.affecting(&located.route, [ON_PATH, USUALLY_ON_PATH].contains(&why)) {
            if seen.insert(path.clone()) {
                found.entry(grant).or_default().push((path, why));
            }
        }
    }
    report.extend(found.iter().filter_map(|(grant, places)| warning(policy, policy.grants.get(*grant)?, places)));
}

/// Every place whose contents the user later runs, as spelled.
pub fn places_that_run_later(facts: &Facts) -> impl Iterator<Item = Vec<u8>> {
    places(facts).into_iter().map(|(spelled, _)| spelled)
}

/// Every place to look at, as spelled, with why it matters.
fn places(facts: &Facts) -> Vec<(Vec<u8>, &'static str)> {
    let join = |base: &[u8], name: &str| [base, b"/", name.as_bytes()].concat();
    let in_home = |name| facts.home.as_ref().map(|home| join(home, name));
    let mut places = Vec::new();
    for (_, base, names, why) in KNOWN.iter().filter(|(os, ..)| os.is_none_or(|os| os == facts.os)) {
        let bases = match *base {
            Base::Root => [Some(Vec::new()), None],
            Base::Home => [in_home(""), None],
            Base::Variable(name, default) => [facts.variable(name).map(|set| facts.cwd.spell(set)), in_home(default)],
        };
        places.extend(bases.iter().flatten().flat_map(|base| names.iter().map(|name| (join(base, name), *why))));
    }
    // An empty entry means the working directory.
    let entries = facts.variable("PATH").into_iter().flat_map(|path| path.split(|byte| *byte == b':'));
    places.extend(entries.take(PATH_ENTRIES).map(|entry| (facts.cwd.spell(entry), ON_PATH)));
    places
}

/// Whether a directory is where an installer puts the project's own programs. Whoever put it on
/// `PATH` meant to run what the project installs, and no profile for an installer could avoid it.
fn is_installed_in_project(policy: &Policy, directory: &AbsPath, locator: &mut Locator<'_>) -> bool {
    let Some(parent) = directory.parent().filter(|parent| parent.is_within(&policy.project)) else { return false };
    match (parent.name(), directory.name()) {
        (b"node_modules", b".bin") | (b".venv" | b"venv", b"bin") => true,
        (_, b"bin") => locator.look(&parent.join("pyvenv.cfg")) == Ok(Some(FileKind::File)),
        _ => false,
    }
}

struct WritablePaths<'a> {
    evaluator: Evaluator<'a>,
    /// The paths of the `write` grants.
    written: BTreeSet<&'a AbsPath>,
    /// The symlinks that a cap keeps from being replaced.
    pinned: BTreeSet<&'a AbsPath>,
}

impl WritablePaths<'_> {
    /// The writable paths that change what a route leads to, each with the grant that decides: its
    /// end, a symlink on the way, or a part that is granted on its own. With `entries_only`, as for
    /// a directory on `PATH`, the only parts that count are the files directly in it.
    fn affecting(&self, route: &Route, entries_only: bool) -> Vec<(GrantId, AbsPath)> {
        let end = &route.path;
        let writable = |path: &AbsPath| {
            let verdict = self.evaluator.verdict(path);
            if verdict.view == View::WRITE { Some((verdict.grant?, path.clone())) } else { None }
        };
        let mut links = route.links.iter().map(|link| &link.at).filter(|link| !self.pinned.contains(link));
        if let Some(way) = writable(end).or_else(|| links.find_map(writable)) {
            return vec![way];
        }
        let parts = self.written.range::<&AbsPath, _>(end..).take_while(|path| path.is_within(end));
        let is_program = |path: &AbsPath| {
            path.parent().as_ref() == Some(end) && self.evaluator.policy().kind(path) == Some(FileKind::File)
        };
        parts.filter(|path| !entries_only || is_program(path)).filter_map(|path| writable(path)).collect()
    }
}

fn warning(policy: &Policy, grant: &Grant, places: &[(AbsPath, &str)]) -> Option<Diagnostic> {
    let ((path, why), others) = places.split_first()?;
    let message =
        format!("what the command writes to `{}` can later run outside the sandbox: {why}", policy.show(path));
    let mut named: Vec<_> = others.iter().take(EXAMPLES).map(|(path, _)| format!("`{}`", policy.show(path))).collect();
    if others.len() > EXAMPLES {
        named.push(format!("and {} more", others.len() - EXAMPLES));
    }
    let label = match named.is_empty() {
        true => "granted here".into(),
        false => format!("this also covers {}", named.join(", ")),
    };
    let help = match *path == grant.route.path {
        true => "grant `read` instead, unless the command has to change it".into(),
        false => format!("grant less, or add `protect {} existing`", policy.quote(path)),
    };
    Some(Diagnostic::new(Code::RunsLater, message).at(&grant.place, label).help(help))
}
