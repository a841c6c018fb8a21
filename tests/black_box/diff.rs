//! `sbxc diff`.

use crate::snapshots::with_host;
use crate::support::{Fixture, GIT, Ran, fixture, have_all};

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
        ("", "allow loopback", "allow loopback"),
        ("allow shm read \"a\"", "allow shm read \"a\"\nallow shm \"a\"", "shm a"),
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
        // And `git write` or `env set` both gives and holds back, so its reverse may widen too.
        let both_ways = ["cannot be decided", "env X_token", "write ./.git/hooks", "env LD_PRELOAD"];
        if !both_ways.contains(&witness) {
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
    let f = fixture();
    f.sbxc(["diff", "kirocrew-standard", "kirocrew-cc"]).exits(0).shows("~/.aws");
    f.sbxc(["diff", "kirocrew-strict", "kirocrew-cc"]).exits(1).shows("~/.ssh");
    f.host("echo 'write \".\"' | tee a.sbx b.sbx");
    f.sbxc(["diff", "a.sbx", "b.sbx"]).prints("the profiles mean the same");
}

/// Two profiles that are the same here, in a fixture with `~/data/x`. The new one is wider in some setting.
fn wider_elsewhere(old: &str, new: &str, condition: &str) -> Fixture {
    println!("{old:?} to {new:?}");
    let f = fixture();
    f.host("mkdir ~/data; echo made-up > ~/data/x");
    f.write("old.sbx", old);
    f.write("new.sbx", new);
    f.sbxc(["diff", "old.sbx", "new.sbx"]).exits(1).shows("+ widened").shows(condition);
    for same in ["old.sbx", "new.sbx"] {
        f.sbxc(["diff", same, same]).prints("the profiles mean the same");
    }
    f
}

/// Asks both profiles a question that only the new one allows.
#[track_caller]
fn only_new_allows(f: &Fixture, question: &[&str]) {
    f.sbxc(["explain", "old.sbx"].iter().chain(question)).exits(1);
    f.sbxc(["explain", "new.sbx"].iter().chain(question)).exits(0);
}

#[test]
fn a_widening_that_needs_a_value_is_named_with_its_variable() {
    let x = "../data/x";
    let cases = [
        ("read \".\"", "read \".\"\nread \"${v}\"", "../data"),
        ("read \"~\"\ndeny \"${v}\" existing", "read \"~\"", x),
        ("read \"~\" except \"${v}\"", "read \"~\"", x),
        ("read \"~\"\ndeny glob \"${v}/*\"", "read \"~\"", "../data"),
        ("read \"~\"\ndeny glob \"~/**/x\"", "read \"~\"\ndeny glob \"~/**/x\" except \"${v}\"", "../data"),
        ("read \"~\"\nscratch \"${v}\"", "read \"~\"", "../data"),
        ("read \"${v}\"\ndeny \"~/data/x\"", "read \"${v}\"", "../data"),
        ("read \"${v}\"\nscratch \"~/data\"", "read \"${v}\"", ".."),
        ("read \"~\"\nscratch \"${v}\"", "read \"~\", \"~/data/x\"\nscratch \"${v}\"", "../data"),
        ("deny \"~/data\"", "deny \"~/data\" { read \"${v}\" }", "x"),
    ];
    for (old, new, value) in cases {
        let [old, new] = [old, new].map(|rules| format!("let v = env DATA\n{rules}"));
        let mut f = wider_elsewhere(&old, &new, "when DATA is set");
        f.env("DATA", value);
        for (profile, code) in [("old.sbx", 0), ("new.sbx", 1)] {
            f.sbxc(["check", profile]).succeeds();
            f.sbxc(["check", profile, "--with", "expect cannot read \"~/data/x\""]).exits(code);
        }
    }
}

#[test]
fn a_value_that_happens_to_be_set_here_hides_no_widening() {
    let mut f = wider_elsewhere("let v = env DATA or \"~/data\"\nread \"${v}\"", "read \"~/data\"", "value of DATA");
    only_new_allows(f.env("DATA", "/usr"), &["--read", "../data/x"]);
}

#[test]
fn a_cap_that_loses_an_alias_has_widened() {
    let rules = "read \"~\"\nlet v = env DATA or \"~/other\"\ndeny \"${v}\"";
    let f = wider_elsewhere(rules, "read \"~\"\ndeny \"~/other\"", "value of DATA");
    only_new_allows(&f, &["--env", "DATA=../data", "--read", "../data/x"]);

    let f = wider_elsewhere("read \"~\"\ndeny \"~/x\"", "read \"~\"\ndeny \"../x\"", "gives HOME");
    only_new_allows(&f, &["--env", "HOME=../data", "--read", "../data/x"]);
}

#[test]
fn an_override_that_comes_to_open_a_cap_on_a_variable_has_widened() {
    let (cap, opening) = ("let v = env DATA\ndeny \"${v}\"", "override read \"~/data/x\" because \"a test\"");
    let mut f = fixture();
    f.host("mkdir ~/data; echo made-up > ~/data/x");
    f.write("cap.sbx", cap);
    f.write("opening.sbx", opening);
    f.write("old.sbx", "use \"./cap.sbx\"\nuse \"./opening.sbx\"");
    f.write("new.sbx", format!("use \"./cap.sbx\"\n{opening}"));
    f.sbxc(["diff", "old.sbx", "new.sbx"]).exits(1).shows("when DATA is set").shows("may open that cap at new.sbx:2");
    f.sbxc(["diff", "new.sbx", "old.sbx"]).exits(0);
    only_new_allows(f.env("DATA", "../data"), &["--read", "../data/x"]);
}

#[test]
fn a_grant_that_an_opening_on_a_variable_may_free_has_widened() {
    let mut f = fixture();
    f.host("mkdir -p ~/data/a/b");
    f.write("inner.sbx", "scratch \"~/data/a/b\"");
    f.write("wider.sbx", "scratch \"~/data/a/b\"\nread \"~/data/a/b\"");
    for (name, used) in [("old.sbx", "inner"), ("new.sbx", "wider")] {
        f.write(name, format!("use \"./{used}.sbx\"\nlet v = env DATA\ndeny \"~/data\" {{ read \"${{v}}\" }}"));
    }
    f.sbxc(["diff", "old.sbx", "new.sbx"]).exits(1).shows("when DATA is set").shows("wider.sbx:2");
    f.sbxc(["diff", "new.sbx", "old.sbx"]).exits(0);
    for (profile, code) in [("old.sbx", 0), ("new.sbx", 1)] {
        f.env("DATA", "a").sbxc(["check", profile, "--with", "expect cannot read \"~/data/a/b\""]).exits(code);
    }
}

#[test]
fn hosts_and_names_from_variables_are_compared_too() {
    let (connect, variable) = (["--connect", "a.test:443"], ["--variable", "A"]);
    let cases = [
        ("", "connect \"${v}\"", "a.test", connect),
        ("connect \"*\"\ndeny connect \"${v}\"", "connect \"*\"", "a.test", connect),
        ("connect \"${v}\"\ndeny connect \"*.test:443\"", "connect \"${v}\"", "a.test", connect),
        ("", "env keep \"${v}\"", "A", variable),
        ("env keep \"*\"\nenv drop \"${v}\"", "env keep \"*\"", "A", variable),
        ("", "env set A = \"${v}\"", "1", variable),
    ];
    for (old, new, value, question) in cases {
        let [old, new] = [old, new].map(|rules| format!("let v = env DATA\n{rules}"));
        let mut f = wider_elsewhere(&old, &new, "when DATA is set");
        f.env("DATA", value).env("A", "1");
        // A `connect` that a cap swallows is an error, which also lets nothing through.
        assert!(!f.sbxc(["explain", "old.sbx"].iter().chain(&question)).status.success());
        f.sbxc(["explain", "new.sbx"].iter().chain(&question)).exits(0);
    }
}

#[test]
fn what_only_a_launch_would_show_is_a_widening_and_its_reverse_is_not() {
    let cases = [
        ("deny \"~/a\" { expose \"f\" or refuse }", "deny \"~/a\" { expose \"f\" or warn }", "old: or refuse"),
        ("deny \"${v}\" { expose \"f\" or refuse }", "deny \"${v}\" { expose \"f\" or warn }", "when the copy fails"),
        ("deny \"~/data\" { expose \"x\" or warn required }", "deny \"~/data\" { expose \"x\" or warn }", "is absent"),
        ("write \"~\"\ndeny \"${v}\" sealed", "write \"~\"\ndeny \"${v}\"", "when DATA is set"),
        ("write \"~\"\ndeny \"${v}\"", "write \"~\"\ndeny \"${v}\" existing", "when DATA is set"),
        ("write \"~\"\ndeny \"${v}\"", "write \"~\"\nprotect \"${v}\"", "when DATA is set"),
        ("write \"${v}\"", "write \"${v}\" materialise", "create \"${v}\""),
        ("read \"${v}\"", "write \"${v}\"", "write \"${v}\""),
        ("read \"${v}\"\nexpect cannot read \"~/.ssh\"", "read \"${v}\"", "`expect cannot`"),
        ("", "socket \"${v}\"", "socket \"${v}\""),
        ("", "device \"${v}\"", "device \"${v}\""),
        ("", "allow mach \"${v}\"", "mach \"${v}\""),
        ("limit time \"${v}\"", "", "limit \"${v}\""),
    ];
    for (old, new, condition) in cases {
        let [old, new] = [old, new].map(|rules| format!("let v = env DATA\n{rules}"));
        wider_elsewhere(&old, &new, condition).sbxc(["diff", "new.sbx", "old.sbx"]).exits(0).shows("- narrowed");
    }
}

#[test]
fn a_name_that_env_may_now_give_has_widened() {
    for (old, new) in
        [("env set A = \"safe\"", "env default A = \"safe\""), ("env set A = \"safe\"", ""), ("env drop \"A\"", "")]
    {
        let f = wider_elsewhere(old, new, "when `--env` gives it");
        f.sbxc(["diff", "old.sbx", "new.sbx", "--env", "A=x"]).exits(1).shows("new: given by `--env`");
    }
    diff("env default A = \"safe\"", "env set A = \"safe\"", &[]).exits(0);
    diff("env set A = \"safe\"\nenv drop \"B\"", "env drop \"A\", \"b*\"", &[]).exits(0);
}

#[test]
fn git_is_compared_for_every_repository() {
    if !have_all(&[GIT]) {
        return;
    }
    let opened = "git write \".\"\noverride write \".githooks\" because \"x\"";
    let mut f = wider_elsewhere("git write \".\"", opened, "in some repository");
    f.sbxc(["diff", "new.sbx", "old.sbx"]).exits(0);
    f.repository().host("mkdir .githooks; git config core.hooksPath .githooks");
    only_new_allows(&f, &["--write", ".githooks/x"]);

    let mut f = wider_elsewhere("read \"~/wt\"", "git read \"~/wt\"", "in some repository");
    f.sbxc(["diff", "new.sbx", "old.sbx"]).exits(0);
    f.repository().host("git worktree add -q ~/wt");
    only_new_allows(&f, &["--read", ".git/config"]);

    let mut f = wider_elsewhere("git write \".\"\nwrite \"~/data\"", "git read \".\"\nwrite \"~/data\"", "git obeys");
    f.repository().host("git config core.hooksPath ~/data");
    only_new_allows(&f, &["--write", "../data/x"]);
    diff("git write \".\"", "git read \".\"", &[]).exits(0);
}

#[test]
fn the_other_system_is_compared_unless_a_target_is_named() {
    let (old, new) = ("read \".\"", "read \".\"\nwhen macos { write \"/\" }");
    diff(old, new, &[]).exits(1).shows("+ widened: write /, on macOS").shows("new.sbx:2");
    diff(new, old, &[]).exits(0).shows("- narrowed");
    diff(old, new, &["--target", "native"]).prints("the profiles mean the same");
    let report = diff(old, new, &["--format", "json"]).exits(1).json();
    assert_eq!(report["changes"][0]["condition"], "on macOS");

    diff("read \"~\"\ndeny \"~/a\"", "read \"~\"\nwhen linux { deny \"~/a\" }", &[]).exits(1).shows("~/a, on macOS");
    // Only on this host is `/bin` a link into `/usr`.
    diff("read \"/usr\"", "read \"/usr\"\nwhen macos { read \"/bin\" }", &[]).exits(1).shows("/bin, on macOS");
    diff("read \"/usr\"", "read \"/usr\"\nwhen linux { read \"/bin\" }", &[]).exits(0);
    diff("", "when macos { use \"./absent.sbx\" }", &[]).exits(1).shows("on macOS").shows("absent.sbx");
}

#[test]
fn a_parameter_has_any_value_unless_it_is_pinned() {
    let (old, new) = ("read \"~/notes\"", "param p = \"~/notes\"\nread \"${p}\"");
    diff(old, new, &[]).exits(1).shows("for some value of `--set p`");
    diff(old, new, &["--set", "p=/home/dev/notes"]).prints("the profiles mean the same");
    diff(old, new, &["--set", "p=/home/dev"]).exits(1).shows("read ~");
    // With the parameter gone, no launch can set it.
    diff(new, old, &[]).exits(0);

    let unused = "param p = \"~/notes\"\nread \"~/notes\"";
    let f = wider_elsewhere(unused, new, "`--set p`");
    only_new_allows(&f, &["--set", "p=../data", "--read", "../data/x"]);
}

#[test]
fn a_profile_with_variables_can_be_respelled_and_split() {
    let f = fixture();
    f.write(
        "old.sbx",
        "let c = env CONFIG or \"~/.config\"\nparam p = \"out\"\ngit write \".\"\nwrite \"${c}/tool\", \"${p}\"
         deny \"${c}/tool/key\"\ndeny glob \"**/.env\"\nenv set A = \"${c}\"\nwhen macos { read \"/Library\" }",
    );
    f.write(
        "caps.sbx",
        "let base = env CONFIG or \"${home}/.config\"\nlet tool = \"${base}/tool\"
         deny glob \"./**/.env\"\ndeny \"${tool}//key/\"\nenv set A = \"${base}\"\nwrite \"${tool}/\"",
    );
    f.write(
        "new.sbx",
        "when macos { read \"/Library/\" }\nwrite \"${p}\"\nuse \"./caps.sbx\"\nparam p = \"out\"\ngit write \"${project}\"",
    );
    f.sbxc(["diff", "old.sbx", "new.sbx"]).prints("the profiles mean the same");
    f.host("sed -i.bak s/CONFIG/OTHER/ caps.sbx");
    f.sbxc(["diff", "old.sbx", "new.sbx"]).exits(1).shows("OTHER");
}

#[test]
fn every_built_in_equals_itself_and_can_be_tightened() {
    let f = fixture();
    let list = f.sbxc(["list", "--format", "json"]).succeeds().json();
    let names: Vec<_> = list["profiles"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()).collect();
    assert!(names.contains(&"npm"));
    for name in names {
        let parameter = crate::commands::required_parameter(name);
        let set = parameter.as_ref().map(|parameter| format!("--set={parameter}=packages.test"));
        f.sbxc(["diff", name, name].into_iter().chain(set.as_deref())).prints("the profiles mean the same");
        let base =
            format!("use \"{name}\"\n{}", parameter.map(|it| format!("param {it} = \"a.test\"")).unwrap_or_default());
        f.write("old.sbx", format!("{base}\nlet v = env DATA\nread \"~/notes\", \"${{v}}\""));
        f.write("new.sbx", format!("{base}\nlet v = env KEY\ndeny \"~/secret\", \"${{v}}\"\nenv drop \"X\""));
        f.sbxc(["diff", "old.sbx", "new.sbx"]).exits(0).shows("nothing widened");
        f.sbxc(["diff", "new.sbx", "old.sbx"]).exits(1);
    }
}

#[test]
fn a_value_that_doubles_without_end_is_undecided() {
    let chain = |length: usize| {
        let links: String = (0..length).map(|n| format!("let v{} = \"${{v{n}}}${{v{n}}}\"\n", n + 1)).collect();
        format!("let v0 = env DATA\n{links}read \"${{v{length}}}\"")
    };
    diff(&chain(4), &chain(4), &[]).prints("the profiles mean the same");
    diff(&chain(60), &chain(60), &[]).exits(1).shows("too large to compare");
}

#[test]
fn an_old_profile_from_a_pipe_cannot_use_a_relative_file() {
    let f = fixture();
    let piped = |old: &str, code: i32| {
        f.write("old.sbx", old);
        f.host(&format!("cat old.sbx | $ROOT/sbxc diff - sandbox.sbx || test $? = {code}"))
    };
    f.write("sandbox.sbx", "use \"./team.sbx\"");
    f.write("team.sbx", "read \".\"");
    f.host("mkdir ../base; cp *.sbx ../base; echo 'write \".\"' > team.sbx");
    for old in ["use \"./team.sbx\"", "use \"team.sbx\"", "when macos { use \"./team.sbx\" }"] {
        piped(old, 2).says("comes from a pipe").lacks("mean the same");
    }
    piped("use \"std/system\"\nread \".\"", 1).shows("is wider");
    piped("use \"~/base/team.sbx\"", 1).shows("is wider");
    f.sbxc(["diff", "../base/sandbox.sbx", "sandbox.sbx"]).exits(1).shows("is wider");
}

#[test]
fn a_lost_cap_that_may_lie_in_a_scratch_directory_has_widened() {
    for (grant, cap) in [("read \"/usr\"", "protect"), ("", "deny")] {
        let new = format!("let d = env D\n{grant}\nscratch \"/tmp\"");
        let old = format!("{new}\n{cap} \"${{d}}\"");
        wider_elsewhere(&old, &new, "when D is set").sbxc(["diff", "new.sbx", "old.sbx"]).exits(0);
    }
    diff("let d = env D\nread \"/usr\"\nprotect \"${d}\"", "read \"/usr\"", &[]).exits(0);
    diff("scratch \"/tmp\"\ngit write \".\"", "scratch \"/tmp\"\ngit read \".\"", &[]).exits(0);
}

#[test]
fn a_default_that_is_a_path_can_be_respelled() {
    let variable = |default: &str, path: &str| format!("let d = env D or \"{default}\"\nread \"${{d}}{path}\"");
    let parameter = |default: &str| format!("param d = \"{default}\"\nread \"${{d}}\"");
    for (old, new) in [
        (variable("~/.x", ""), variable("~/.x/", "")),
        (variable("a", "/b"), variable("./a", "/b")),
        (variable("a", "/a"), variable("a", "/\\x61")),
        (parameter("/usr"), parameter("/usr/")),
    ] {
        diff(&old, &new, &[]).prints("the profiles mean the same");
    }
    for (old, new) in [
        (variable("a", "b"), variable("a/", "b")),
        (variable("a", ""), variable("/a", "")),
        (variable("a", ""), variable("../a", "")),
        (variable("./", ""), variable("/.", "")),
    ] {
        // With the variable set, the defaults do not show on this host.
        let mut f = fixture();
        f.write("old.sbx", old);
        f.write("new.sbx", new);
        f.env("D", "/usr").sbxc(["diff", "old.sbx", "new.sbx"]).exits(1).shows("value of D");
    }
}

#[test]
fn a_value_that_moves_into_the_private_directory_is_a_new_value() {
    let f = fixture();
    for value in ["\"a\"", "\"${v}\""] {
        f.write("old.sbx", format!("let v = env DATA\nenv set A = {value}"));
        f.write("new.sbx", format!("let v = env DATA\nenv set A = scratch {value}"));
        f.sbxc(["diff", "old.sbx", "new.sbx"]).exits(1).shows("env A");
        f.sbxc(["diff", "new.sbx", "new.sbx"]).succeeds();
    }
}
