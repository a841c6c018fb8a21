//! `sbxc diff`.

use crate::snapshots::with_host;
use crate::support::Ran;

fn diff(old: &str, new: &str, more: &[&str]) -> Ran {
    let f = with_host("debian");
    f.write("old.sbx", old);
    f.write("new.sbx", new);
    f.sbxc(["diff", "old.sbx", "new.sbx", "--host", "host.toml"].iter().chain(more))
}

#[test]
fn every_kind_of_widening_is_found_with_a_witness_and_its_reverse_is_not_one() {
    let glob = "write \".\"\ndeny glob \"**/.env\"";
    let cases = [
        ("", "read \"~/notes\"", "read ~/notes"),
        ("", "read \"~/absent\"", "read ~/absent"),
        ("read \"~/notes\"", "write \"~/notes\"", "write ~/notes"),
        ("read \"~\" except \"~/notes\"", "read \"~\"", "read ~/notes"),
        ("read \"~\"\ndeny \"~/.aws\"", "read \"~\"\ndeny \"~/.aws/credentials\"", "read ~/.aws"),
        ("write \".\"\nprotect \"a\"", "write \".\"", "write ./a"),
        ("git write \".\"", "write \".\"", "write ./.git/hooks"),
        ("git read \".\"", "git read \".\" with worktrees", "every worktree"),
        ("deny \"~/.aws\"", "deny \"~/.aws\" { expose \"config\" or warn }", "read ~/.aws/config"),
        ("deny \"~/.aws\" { expose \"config\" or warn }", "deny \"~/.aws\" { read \"config\" }", "read ~/.aws/config"),
        (
            "use \"std/credentials\"",
            "use \"std/credentials\"\noverride read \"~/.ssh/a\" because \"x\"",
            "read ~/.ssh/a",
        ),
        ("", "scratch \"/tmp\"", "scratch /tmp"),
        ("scratch \"/tmp\"", "write \"/tmp\"", "write /tmp"),
        ("read \"/\"", "read \"/\"\ndevice \"/dev/kvm\"", "device /dev/kvm"),
        (glob, "write \".\"", "write ./.env"),
        (glob, "write \".\"\ndeny glob \"**/.env\" except \"**/node_modules\"", "./node_modules/.env"),
        (glob, "write \".\"\ndeny glob \"*/.env\", \".env\"", "cannot be decided"),
        ("write \".\"\ndeny \"x\"", "write \".\"\ndeny \"x\" existing", "can be created"),
        ("read \"~\"\ndeny \"~/x\" sealed", "read \"~\"\ndeny \"~/x\"", "host replaces"),
        ("env keep \"LC_*\"", "env keep \"L*\"", "env LX"),
        ("env keep \"*\"\nenv drop \"*_token\"", "env keep \"*\"\nenv drop \"GH_TOKEN\"", "env X_token"),
        ("", "env set LD_PRELOAD = \"x\"", "env LD_PRELOAD"),
        ("", "protect \"~/new\" materialise", "create ~/new"),
        ("write \"/\"\nprotect \"/bin\"", "write \"/\"\nprotect \"/usr/bin\"", "write /bin"),
        ("", "override expose \"/etc/resolv.conf\" or warn because \"x\"", "read /run/resolve/resolv.conf"),
        ("env keep \"*\"\nenv drop \"*_TOKEN\"", "env keep \"********************\"", "env X_TOKEN"),
        ("", "connect any", "connect any host"),
        ("connect \"*\"", "connect any", "connect any host"),
        ("connect \"a.test\"", "connect \"a.test\", \"a.test:22\"", "connect a.test:22"),
        ("connect \"x.a.test\"", "connect \"*.a.test\"", "connect *.a.test:443"),
        ("connect \"*\"\ndeny connect \"a.test\"", "connect \"*\"", "connect a.test:443"),
        ("connect \"*\"", "connect \"*\", \"a.test\"", "private network"),
        ("connect \"*\"", "connect \"*\", \"localhost\"", "connect localhost:443"),
        ("connect \"a.test\"\ndeny connect \"10.0.0.1\"", "connect \"a.test\"", "a name may lead there"),
        ("connect \"*\"", "connect \"*\", \"11.0.0.1\"", "this machine's own"),
        ("", "socket \"~/notes\"", "socket ~/notes"),
        ("socket \"~/notes\"\ndeny \"~/notes/bus\"", "socket \"~/notes\"", "socket ~/notes/bus"),
        ("", "listen 3000", "listen 3000"),
        ("write \"~\"", "write \"~\"\nsocket \"~/agent\"", "socket ~/agent"),
        ("", "allow keychain", "allow keychain"),
        ("allow mach \"a.b\"", "allow mach \"a.b\", \"a.c\"", "mach a.c"),
        ("", "allow nesting", "allow nesting"),
        ("", "allow debugging", "allow debugging"),
        ("limit time \"1s\"", "limit time \"1m\"", "limit time"),
        ("limit files 9", "", "limit files"),
    ];
    for (narrow, wide, witness) in cases {
        println!("{narrow:?} to {wide:?}");
        diff(narrow, wide, &[]).exits(1).shows("+ widened").shows(witness);
        // Two globs that differ cannot be compared in either direction.
        if witness != "cannot be decided" && !witness.contains("X_token") {
            diff(wide, narrow, &[]).exits(0).shows("- narrowed");
        }
    }
}

#[test]
fn another_spelling_of_the_same_meaning_is_no_change() {
    let cases = [
        ("read \"/usr\"\nwrite \".\"", "write \"${project}/\"\nread \"/bin\", \"/usr/lib/..\""),
        ("read \"~\" except \"~/notes\"", "deny \"~/notes\"\nread \"~\""),
        ("read \".\"", "read \".\"\ndeny \"~/.ssh\" existing\nprotect \"src\""),
        ("env keep \"A*\"", "env keep \"A*\", \"AB\""),
    ];
    for (old, new) in cases {
        diff(old, new, &[]).prints("the profiles mean the same");
    }
}

#[test]
fn a_change_gives_both_source_lines_as_data() {
    let report = diff("read \"~\"\ndeny \"~/.aws\"", "\n\nread \"~\"", &["--format", "json"]).exits(1).json();
    let change = &report["changes"][0];
    assert!(report["widened"] == true && change["witness"] == "~/.aws", "{report}");
    assert!(change["old"]["source"]["line"] == 2 && change["new"]["source"]["line"] == 3, "{report}");
}

#[test]
fn an_error_is_2_and_a_parameter_may_belong_to_one_side() {
    diff("oops", "", &[]).exits(2).says("old.sbx:1");
    diff("read \"~\"", "param p\nread \"${p}\"", &["--set", "p=/home/dev/notes"]).exits(0);
    diff("", "", &["--set", "p=x"]).exits(2).says("E0105");
}

#[test]
fn the_shipped_profiles_tighten_in_order_and_their_own_files_do_not_count() {
    let f = crate::support::fixture();
    f.sbxc(["diff", "kirocrew-standard", "kirocrew-cc"]).exits(0).shows("~/.aws");
    f.sbxc(["diff", "kirocrew-strict", "kirocrew-cc"]).exits(1).shows("~/.ssh");
    f.host("echo 'write \".\"' | tee a.sbx b.sbx");
    f.sbxc(["diff", "a.sbx", "b.sbx"]).prints("the profiles mean the same");
}
