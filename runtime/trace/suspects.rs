//! Likely causes of a failure that a trace cannot see.
//!
//! The seccomp filter refuses a call before the tracer hears of it, and reading a variable takes no
//! call. So these are inferred from the programs that ran and the files that they read.

use sbxc_compiler::host::Host as _;
use sbxc_compiler::ir::Policy;
use sbxc_compiler::text::{Bytes, quoted};

use super::record::{Record, is_sanitizer};
use crate::host::Machine;

const DEBUGGERS: &[&str] = &["gdb", "lldb", "lldb-server", "strace", "ltrace", "rr", "perf", "dlv", "py-spy"];
const SANDBOXES: &[&str] = &["bwrap", "unshare", "sbxc", "podman", "buildah", "firejail", "nsjail", "linux-sandbox"];
const BROWSERS: &[&str] = &["chrome", "chromium", "chrome-headless-shell", "headless_shell", "electron", "firefox"];

/// What a shell sets by itself, or a script takes from the session and does without.
const ROUTINE: &[&str] = &["_", "PWD", "OLDPWD", "SHLVL", "TMPDIR", "HOSTNAME", "DISPLAY", "PS1", "IFS"];
const MAX_VARIABLES: usize = 5;
const MAX_SOURCE_BYTES: usize = 256 << 10;

/// A sentence, and the line that would help.
pub(super) type Suspect = (String, String);

pub(super) fn find(record: &Record, policy: &Policy, machine: &Machine, argv: &[Bytes]) -> Vec<Suspect> {
    let ran = |names: &[&'static str]| names.iter().copied().find(|name| record.executed.contains(&(*name).into()));
    let mut suspects = Vec::new();
    let sanitizer = record.read.iter().any(is_sanitizer).then(|| "a sanitizer's leak check".into());
    if let (Some(who), None) = (ran(DEBUGGERS).map(|name| format!("`{name}`")).or(sanitizer), &policy.process.debugging)
    {
        suspects.push((format!("{who} traces processes, which the sandbox refuses"), "allow debugging".into()));
    }
    let nested =
        ran(BROWSERS).map(|name| (name, "use \"std/browser\"")).or(ran(SANDBOXES).map(|name| (name, "allow nesting")));
    if let (Some((name, line)), None) = (nested, &policy.process.nesting) {
        suspects.push((format!("`{name}` makes namespaces of its own, which the sandbox refuses"), line.into()));
    }
    suspects.extend(variables(record, policy, machine, argv));
    suspects
}

/// The launcher's variables that do not get in, and that the command line or a file that it read names.
fn variables(record: &Record, policy: &Policy, machine: &Machine, argv: &[Bytes]) -> Vec<Suspect> {
    let (launcher, rules) = (&machine.facts().variables, &policy.environment);
    let passed = rules.apply(launcher);
    let is_lost = |name: &&Bytes| {
        !passed.contains_key(name)
            && !ROUTINE.iter().any(|it| it.as_bytes() == &***name)
            && !name.to_ascii_lowercase().ends_with(b"_proxy")
    };
    let mut lost: Vec<_> = launcher.keys().filter(is_lost).collect();
    let files = record
        .read
        .iter()
        .filter_map(|path| Some((format!("`{}`", policy.show(path)), machine.read(path, MAX_SOURCE_BYTES).ok()?)));
    let arguments = argv.iter().map(|argument| ("the command line".to_owned(), argument.to_vec()));
    let mut suspects = Vec::new();
    for (source, text) in arguments.chain(files) {
        let words: std::collections::HashSet<_> =
            text.split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_').collect();
        for name in lost.extract_if(.., |name| words.contains(&***name)) {
            suspects.push(match rules.dropped_by(name) {
                Some(rule) => (
                    format!("{source} names `{name}`, which {} drops", rule.place),
                    format!("override env keep {} because \"the command needs it\"", quoted(name)),
                ),
                None => (
                    format!("{source} names `{name}`, which no `env keep` passes"),
                    format!("env keep {}", quoted(name)),
                ),
            });
        }
    }
    suspects.truncate(MAX_VARIABLES);
    suspects
}
