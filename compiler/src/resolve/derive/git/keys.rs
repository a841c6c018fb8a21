//! Which of git's settings name a program, and which cannot make git run anything.

use super::config::Setting;

/// How git runs the value of a setting.
pub(super) enum Invocation {
    /// The whole value is one path.
    Program(Vec<u8>),
    /// A shell command that git runs in the course of its own commands.
    Command(Vec<u8>),
    /// A shell command that runs only when the user types its name.
    Alias(Vec<u8>),
}

const PROGRAMS: &[&str] = &[
    "browser.*.path",
    "core.askpass",
    "difftool.*.path",
    "gpg.*.program",
    "gpg.program",
    "man.*.path",
    "mergetool.*.path",
    "sendemail.*.smtpserver",
    "sendemail.smtpserver",
];

const COMMANDS: &[&str] = &[
    "browser.*.cmd",
    "core.alternaterefscommand",
    "core.editor",
    "core.fsmonitor",
    "core.gitproxy",
    "core.pager",
    "core.sshcommand",
    "diff.*.command",
    "diff.*.textconv",
    "diff.external",
    "difftool.*.cmd",
    "filter.*.clean",
    "filter.*.process",
    "filter.*.smudge",
    "gc.recentobjectshook",
    "gpg.ssh.defaultkeycommand",
    "guitool.*.cmd",
    "hook.*.command",
    "imap.tunnel",
    "instaweb.httpd",
    "interactive.difffilter",
    "man.*.cmd",
    "merge.*.driver",
    "mergetool.*.cmd",
    "pager.*",
    "remote.*.receivepack",
    "remote.*.uploadpack",
    "sendemail.*.cccmd",
    "sendemail.*.headercmd",
    "sendemail.*.sendmailcmd",
    "sendemail.*.tocmd",
    "sendemail.cccmd",
    "sendemail.headercmd",
    "sendemail.sendmailcmd",
    "sendemail.tocmd",
    "sequence.editor",
    "tar.*.command",
    "trailer.*.cmd",
    "trailer.*.command",
    "uploadpack.packobjectshook",
];

/// What `init`, `clone`, `sparse-checkout`, `push -u`, `remote` and `submodule` write, an identity, and
/// common preferences. Whatever their values, they name no program and no file.
const HARMLESS: &[&str] = &[
    "advice.*",
    "branch.*.description",
    "branch.*.gh-merge-base",
    "branch.*.merge",
    "branch.*.rebase",
    "branch.*.vscode-merge-base",
    "branch.autosetupmerge",
    "branch.autosetuprebase",
    "color.*",
    "commit.gpgsign",
    "core.autocrlf",
    "core.bare",
    "core.eol",
    "core.filemode",
    "core.ignorecase",
    "core.logallrefupdates",
    "core.longpaths",
    "core.precomposeunicode",
    "core.quotepath",
    "core.repositoryformatversion",
    "core.safecrlf",
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
    "core.symlinks",
    "core.untrackedcache",
    "extensions.objectformat",
    "extensions.relativeworktrees",
    "extensions.worktreeconfig",
    "fetch.prune",
    "gc.auto",
    "index.sparse",
    "index.version",
    "init.defaultbranch",
    "lfs.repositoryformatversion",
    "maintenance.auto",
    "merge.conflictstyle",
    "pull.ff",
    "pull.rebase",
    "push.autosetupremote",
    "push.default",
    "remote.*.fetch",
    "remote.*.followremotehead",
    "remote.*.gh-resolved",
    "remote.*.mirror",
    "remote.*.partialclonefilter",
    "remote.*.promisor",
    "remote.*.prune",
    "remote.*.tagopt",
    "rerere.enabled",
    "submodule.*.active",
    "submodule.*.branch",
    "submodule.active",
    "tag.gpgsign",
    "user.email",
    "user.name",
];

/// Each names a repository, by its address or as a remote.
const ADDRESSES: &[&str] = &[
    "branch.*.pushremote",
    "branch.*.remote",
    "remote.*.pushurl",
    "remote.*.url",
    "remote.pushdefault",
    "submodule.*.url",
];

pub(super) fn invocation(setting: &Setting) -> Option<Invocation> {
    let marked = setting.value.strip_prefix(b"!").map(Vec::from);
    if setting.is_any(&["alias.*", "alias.*.*"]) {
        marked.map(Invocation::Alias)
    } else if setting.is("submodule.*.update") {
        marked.map(Invocation::Command)
    } else if setting.is_any(&["credential.helper", "credential.*.helper"]) {
        let prefix: &[u8] = if setting.value.starts_with(b"/") { b"" } else { b"git credential-" };
        Some(Invocation::Command(marked.unwrap_or_else(|| [prefix, &setting.value].concat())))
    } else if setting.is_any(PROGRAMS) {
        Some(Invocation::Program(setting.value.clone()))
    } else {
        setting.is_any(COMMANDS).then(|| Invocation::Command(setting.value.clone()))
    }
}

pub(super) fn is_include(setting: &Setting) -> bool {
    setting.is("include.path") || setting.is("includeif.*.path")
}

pub(super) fn is_harmless(setting: &Setting) -> bool {
    let is_one_of = |values: &[&str]| values.iter().any(|value| value.as_bytes() == setting.value);
    setting.is_any(HARMLESS)
        || (setting.is_any(ADDRESSES) && is_ordinary_address(&setting.value))
        || (setting.is("submodule.*.update") && is_one_of(&["checkout", "merge", "none", "rebase"]))
        || (setting.is("extensions.refstorage") && is_one_of(&["files", "reftable"]))
}

/// `NAME::` or an unknown scheme in front of an address selects a helper program, and ssh would take a
/// leading dash for an option.
fn is_ordinary_address(address: &[u8]) -> bool {
    let is_in_scheme = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
    let (scheme, rest) = address.split_at(address.iter().take_while(is_in_scheme).count());
    let is_known = [&b"file"[..], b"git", b"git+ssh", b"http", b"https", b"ssh"].contains(&scheme);
    let names_helper = rest.starts_with(b"::") || (rest.starts_with(b"://") && !is_known);
    !names_helper && !address.starts_with(b"-") && !address.iter().any(u8::is_ascii_control)
}
