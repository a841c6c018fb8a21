//! Damaged Seatbelt profiles.

use sbxc_compiler::backend::{Artifact, Lowered, Target};

use crate::support::{HOST, PROFILE, assert_names, compile};

fn text(lowered: &mut Lowered) -> &mut String {
    let Artifact::Seatbelt(plan) = &mut lowered.artifact else { panic!("not for Seatbelt") };
    &mut plan.profile
}

fn replacing(old: &str, new: &str) -> Option<String> {
    compile(Target::Seatbelt, HOST, PROFILE).after(|lowered| {
        assert!(text(lowered).contains(old), "{}", text(lowered));
        *text(lowered) = text(lowered).replace(old, new);
    })
}

/// The mismatch once `rule` stands first, where every later deny seems to beat it.
fn adding(rule: &str) -> Option<String> {
    replacing("(deny default)", &format!("(deny default) {rule}"))
}

#[test]
fn an_allow_that_a_later_deny_beats_changes_nothing() {
    assert_eq!(adding(r#"(allow file-read* (subpath "/h/.ssh"))"#), None);
}

#[test]
fn the_deny_of_typing_into_a_terminal_must_follow_every_allow() {
    let deny = "(deny file-ioctl (ioctl-command 2147578994))";
    for damaged in [format!("{deny} (allow file-ioctl (literal \"/dev/null\"))"), deny.replace("2147578994", "TIOCSTI")]
    {
        assert!(replacing(deny, &damaged).unwrap().contains("type into a terminal"));
    }
}

#[test]
fn each_added_allow_is_named() {
    for (rule, named) in [
        (r#"(allow file-read-data (subpath "/h/.ssh"))"#, "`file-read-data` on `/h/.ssh` the policy says deny"),
        ("(allow file-read-metadata)", "`file-read-metadata`"),
        (r#"(allow file-write* (literal "/unheard/of"))"#, "`/unheard/of`"),
        (r#"(allow file-read* (regex "^/dev/ttys"))"#, "`/dev/ttys999`"),
        (r#"(allow network-outbound (remote ip "*:443"))"#, "`network-outbound`"),
        (r#"(allow mach-lookup (global-name "com.apple.SecurityServer"))"#, "SecurityServer"),
        (r#"(allow mach-lookup (global-name "com.apple.trustd.agent"))"#, "trustd"),
        (r#"(allow mach-lookup (global-name-prefix "com.apple.bsd.dirhelper"))"#, "mach-lookup"),
        (r#"(allow mach-register (global-name "com.apple.bsd.dirhelper"))"#, "mach-register"),
        (r#"(allow ipc-posix-shm-read* (ipc-posix-name-prefix "apple."))"#, "ipc-posix-shm-read*"),
        (r#"(allow sysctl-write (sysctl-name "kern.hostname"))"#, "sysctl-write"),
        (r#"(allow network-outbound (remote ip "localhost:*"))"#, "localhost:*"),
        (r#"(allow sysctl-read (sysctl-name-prefix "kern."))"#, "`sysctl-read`"),
        (r#"(allow network-outbound (remote tcp "localhost:22"))"#, "localhost:22"),
        (r#"(allow network-inbound (local tcp "localhost:3000"))"#, "localhost:3000"),
        (r#"(allow network-outbound (literal "/usr/daemon"))"#, "`network-outbound`"),
        ("(allow lsopen)", "an unknown operation"),
    ] {
        assert_names(adding(rule), named);
    }
}

#[test]
fn each_changed_rule_is_named() {
    for (old, new, named) in [
        ("\"/private/tmp/key\"", "\"/tmp/key\"", "on `/private/tmp/key` the policy says deny"),
        ("(subpath \"/h/.ssh\")", "(literal \"/h/.ssh\")", "`/h/.ssh/any-other-name`"),
        ("(subpath \"/h/.ssh\")", "(subpath \"/h/.ssh/\")", "not canonical"),
        ("(literal \"/h/agent/config\")", "", "`file-read-xattr` on `/` the policy says deny"),
        ("(literal \"/p/a/b\")", "", "on `/p/a/b` the policy says deny"),
        ("(/[^/]+)*", "", "`/p/some/depth/.env`"),
        (" file-link file-clone fs", " file-clone fs", "`file-link`"),
        ("(deny default)", "(allow default)", "`(deny default)` is missing"),
    ] {
        assert_names(replacing(old, new), named);
    }
}

#[test]
fn a_truncated_profile_is_caught() {
    let mut compiled = compile(Target::Seatbelt, HOST, PROFILE);
    for length in (0..text(&mut compiled.lowered).len() - 1).step_by(7) {
        assert_names(compiled.after(|lowered| text(lowered).truncate(length)), "is not SBPL");
    }
}

#[test]
fn every_rule_matters_unless_listed() {
    let mut compiled = compile(Target::Seatbelt, HOST, PROFILE);
    let whole = text(&mut compiled.lowered).clone();
    let starts = whole.match_indices("\n(").map(|(at, _)| at + 1).skip(1);
    let mut spare = Vec::new();
    for start in starts {
        let first_line = whole[start..].lines().next().unwrap();
        let length = if first_line.ends_with(')') { first_line.len() } else { whole[start..].find("\n)").unwrap() + 2 };
        if compiled.after(|lowered| text(lowered).replace_range(start..start + length, "")).is_none() {
            spare.push(first_line);
        }
    }
    // These are baseline allows that no rule of a policy asks for; without them a profile is only narrower.
    let baseline = [
        "(allow ipc-posix-sem)",
        r#"(allow sysctl-write (sysctl-name "kern.grade_cputype"))"#,
        r#"(allow iokit-open (iokit-registry-entry-class "RootDomainUserClient"))"#,
        "(allow mach-lookup",
        "(allow sysctl-read",
        r#"(allow file-read* (literal "/dev/random") (literal "/dev/urandom"))"#,
        "(allow pseudo-tty)",
        r#"(allow file-read* file-write* (require-all (regex "^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))"#,
        r#"(allow file-ioctl (regex "^/dev/ttys[0-9]+$"))"#,
        "(allow system-socket (socket-domain AF_UNIX))",
        "(allow network-bind network-inbound network-outbound",
    ];
    assert_eq!(spare, baseline);
}
