//! What `sbxc doctor` tries: a script for each kind of rule, and on macOS for each need of the built-in tools.

use sbxc_compiler::host::Os;

use self::Expected::{IsRefused, Works, WorksAsOutside};
use super::needs::{self, Need};

pub(super) struct Check {
    pub name: String,
    /// They come after `use "std/system"`.
    pub rules: String,
    /// For `/bin/sh`, in a project that holds `open` and `vault/key`. `try` makes one [attempt](super::attempt).
    pub script: String,
    pub expected: Expected,
    /// A further path in the home. It ends in a slash if it is a directory.
    pub in_home: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Expected {
    Works,
    /// A failure counts only if it works outside the sandbox.
    WorksAsOutside,
    /// It must fail in the sandbox. It must work outside, or the refusal shows nothing.
    IsRefused,
}

const THROUGH_PROXY: &str = r#"
    sh -c "$(echo "$SBXC_PROXY_COMMAND" | sed "s/%h/localhost/; s/%p/$PORT/")" </dev/null | grep -q hello"#;

/// A name, the rules, the script and what is expected.
type Row = (&'static str, &'static str, &'static str, Expected);

const RULES: &[Row] = &[
    ("`read` allows reading", r#"read ".""#, "cat open", Works),
    ("what no grant covers is closed", r#"read ".""#, "cat ~/private", IsRefused),
    ("a symlink gains nothing", r#"read ".""#, "cat link", IsRefused),
    ("`read` allows no change", r#"read ".""#, "echo >> open", IsRefused),
    ("`write` allows changes", r#"write ".""#, "echo >> open && mkdir new && mv open new", Works),
    ("`except` makes a hole", r#"read "." except "vault""#, "cat vault/key", IsRefused),
    ("`protect` stops a change", "write \".\"\nprotect \"open\"", "echo >> open || rm -f open", IsRefused),
    ("`deny` stops reading", "write \".\"\ndeny \"vault\"", "cat vault/key", IsRefused),
    ("`deny` holds in another letter case", "write \".\"\ndeny \"vault\"", "cat VAULT/KEY", IsRefused),
    ("`deny` holds for an absent path", "write \".\"\ndeny \"absent\"", "echo > absent", IsRefused),
    ("a denied file's directory stays put", "write \".\"\ndeny \"vault/key\"", "mv vault moved", IsRefused),
    ("a denied file gets no second name", "write \".\"\ndeny \"vault/key\"", "ln vault/key new && cat new", IsRefused),
    ("`deny glob` holds", "write \".\"\ndeny glob \"**/k?y\"", "cat vault/key", IsRefused),
    ("a carve-out opens its path", "write \".\"\ndeny \"vault\" { read \"key\" }", "cat vault/key", Works),
    ("`expose` shows one file", "write \".\"\ndeny \"vault\" { expose \"key\" or refuse }", "cat vault/key", Works),
    ("`scratch` gives private space", "scratch \"/tmp\"\nenv set NEW = scratch \"new\"", r#"echo > "$NEW""#, Works),
    ("`env keep` passes a variable", r#"env keep "PLANTED""#, r#"test -n "$PLANTED""#, Works),
    ("other variables stay out", "", r#"test -n "$PLANTED""#, IsRefused),
    ("`socket` opens a socket", r#"socket "~/socket""#, "try socket ~/socket", Works),
    ("other sockets are closed", r#"write "~""#, "try socket ~/socket", IsRefused),
    ("`connect` opens a port", r#"connect "localhost:${port}""#, "try port $PORT", Works),
    ("other ports are closed", r#"connect "a.invalid""#, "try port $PORT", IsRefused),
    ("ssh's way through the proxy", r#"connect "a.invalid", "localhost:${port}""#, THROUGH_PROXY, Works),
    ("`allow loopback` lets a server run", "allow loopback", "try loopback", WorksAsOutside),
    ("`limit files` holds", "limit files 64", "ulimit -n 65", IsRefused),
    ("`limit time` holds", r#"limit time "200ms""#, "sleep 2", IsRefused),
    ("other processes get no signal", "", "kill -0 $DOCTOR", IsRefused),
    ("nothing is typed into a terminal", "", "try type", IsRefused),
    ("a stream may be a hidden file", "", "try fstat", Works),
];

const SHELL: &str = r#"use "shell""#;

/// Without developer tools, a shim would open a dialogue, so `xcode-select` is asked first.
const PROGRAMS: &[Row] = &[
    ("mktemp", SHELL, r#"rm "$(mktemp)" && rmdir "$(mktemp -d -t sbxc)""#, WorksAsOutside),
    ("a here-document in sh", SHELL, "cat <<END\nEND", WorksAsOutside),
    ("a here-document in zsh", SHELL, "zsh -fc 'cat <<< word'", WorksAsOutside),
    ("a terminal's name", SHELL, "try ttyname", WorksAsOutside),
    ("git", SHELL, r#"xcode-select -p && test -z "$(git config --list 2>&1 >/dev/null)""#, WorksAsOutside),
    ("cc", SHELL, "xcode-select -p && echo 'int main(void) { return 0; }' | cc -xc - && ./a.out", WorksAsOutside),
    (
        "a process pool in Python",
        SHELL,
        "xcode-select -p && python3 -c 'import concurrent.futures as f; f.ProcessPoolExecutor(1).submit(abs, 1).result()'",
        WorksAsOutside,
    ),
];

pub(super) fn all(os: Os) -> Vec<Check> {
    let check = |&(name, rules, script, expected): &Row| Check {
        name: name.into(),
        rules: rules.into(),
        script: script.into(),
        expected,
        in_home: None,
    };
    let mut checks: Vec<_> = RULES.iter().map(check).collect();
    if os == Os::Macos {
        checks.extend(PROGRAMS.iter().map(check).chain(needs::all().map(Check::from)));
    }
    checks
}

impl From<Need> for Check {
    fn from(need: Need) -> Self {
        let Need { operation, target, is_allowed, .. } = need;
        let is_inside_only = target.starts_with('$') && !target.starts_with("$USER_TEMP");
        Self {
            name: need.name(),
            rules: need.rules(),
            script: format!("try {operation} \"{}\"", target.replacen('~', "$HOME", 1)),
            expected: match (is_allowed, is_inside_only) {
                (true, true) => Works,
                (true, false) => WorksAsOutside,
                (false, _) => IsRefused,
            },
            in_home: need.in_home(),
        }
    }
}
