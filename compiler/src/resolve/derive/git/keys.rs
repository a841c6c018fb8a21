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

/// What `init`, `clone`, `sparse-checkout` and `push -u` write, and an identity.
const HARMLESS: &[&str] = &[
    "branch.*.merge",
    "branch.*.rebase",
    "commit.gpgsign",
    "core.autocrlf",
    "core.bare",
    "core.filemode",
    "core.ignorecase",
    "core.logallrefupdates",
    "core.precomposeunicode",
    "core.repositoryformatversion",
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
    "core.symlinks",
    "extensions.objectformat",
    "extensions.refstorage",
    "extensions.relativeworktrees",
    "extensions.worktreeconfig",
    "index.sparse",
    "remote.*.fetch",
    "remote.*.mirror",
    "remote.*.partialclonefilter",
    "remote.*.promisor",
    "remote.*.tagopt",
    "user.email",
    "user.name",
];

pub(super) fn invocation(setting: &Setting) -> Option<Invocation> {
    let is_any = |names: &[&str]| names.iter().any(|name| setting.is(name));
    let marked = setting.value.strip_prefix(b"!").map(Vec::from);
    if is_any(&["alias.*", "alias.*.*"]) {
        marked.map(Invocation::Alias)
    } else if setting.is("submodule.*.update") {
        marked.map(Invocation::Command)
    } else if is_any(&["credential.helper", "credential.*.helper"]) {
        let prefix: &[u8] = if setting.value.starts_with(b"/") { b"" } else { b"git credential-" };
        Some(Invocation::Command(marked.unwrap_or_else(|| [prefix, &setting.value].concat())))
    } else if is_any(PROGRAMS) {
        Some(Invocation::Program(setting.value.clone()))
    } else {
        is_any(COMMANDS).then(|| Invocation::Command(setting.value.clone()))
    }
}

pub(super) fn is_include(setting: &Setting) -> bool {
    setting.is("include.path") || setting.is("includeif.*.path")
}

pub(super) fn is_harmless(setting: &Setting) -> bool {
    // `NAME::` in front of an address selects a helper program.
    let is_address = ["remote.*.url", "branch.*.remote"].iter().any(|name| setting.is(name));
    (is_address && !setting.value.windows(2).any(|pair| pair == b"::")) || HARMLESS.iter().any(|name| setting.is(name))
}
