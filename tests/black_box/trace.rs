//! `sbxc run --trace`.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::support::Requirement::{Program, Tool, UserNamespaces};
use crate::support::{
    Fixture, GIT, Launcher, PATH, Ran, User, fixture, have, have_all, lab, on, require, under_mounts, under_run,
};

const RUST: &str = "/opt/sbxc-ci/rust";

/// The lines that the summary says to add.
fn suggested(ran: &Ran) -> Vec<&str> {
    ran.stderr.lines().filter_map(|line| line.strip_prefix("sbxc: note:   ")).collect()
}

/// Adds the lines that each failing run suggests, until one succeeds. Returns all that were added.
#[track_caller]
fn apply_suggestions(f: &mut Fixture, rules: &str, script: &str) -> Vec<String> {
    let mut added = Vec::<String>::new();
    for _ in 0..6 {
        let ran = f.policy(&format!("{rules}\n{}", added.join("\n"))).flags(["--trace"]).run(script);
        if ran.status.success() {
            f.flags::<&str>([]).run(script).succeeds();
            f.ask("check", &[]).succeeds().lacks("W0017");
            added.sort();
            return added;
        }
        assert!(!suggested(&ran).is_empty(), "nothing to add after {added:?}: {ran}");
        added.extend(suggested(&ran).into_iter().map(String::from));
    }
    panic!("it still fails after {added:?}");
}

/// A crate with a dependency beside the project, and a toolchain in the home.
pub fn rust_project(f: &mut Fixture) -> bool {
    if !(have_all(&[Tool("rust"), GIT, Program("cc")]) && have_all(f.launcher.requirements())) {
        return false;
    }
    f.repository().host(&format!(
        r#"mkdir -p src ~/greeter/src ~/.cargo/bin; ln -s {RUST}/bin/cargo {RUST}/bin/rustc ~/.cargo/bin
           package() {{ printf '[package]\nname = "%s"\nversion = "0.1.0"\nedition = "2021"\n' $1; }}
           package greeter > ~/greeter/Cargo.toml; echo 'pub const WORD: &str = "hello";' > ~/greeter/src/lib.rs
           package app > Cargo.toml; printf '[dependencies]\ngreeter.path = "../greeter"\n' >> Cargo.toml
           echo 'fn main() {{ println!("{{}}", greeter::WORD) }}' > src/main.rs
           echo '# SECRET' > ~/.cargo/credentials.toml"#
    ));
    f.env("PATH", format!("{}/.cargo/bin:{PATH}", f.home.display()));
    true
}

#[test]
fn a_failing_cargo_build_is_fixed_by_pasting_the_lines() {
    for launcher in [Launcher::Native, Launcher::Bwrap] {
        let mut f = Fixture::new(launcher, User::Ordinary);
        if !rust_project(&mut f) {
            return;
        }
        let added = apply_suggestions(&mut f, "read \".\"\nscratch \"/tmp\"", "cargo build --offline");
        assert_eq!(added, [r#"git write ".""#, r#"read "~/greeter""#, r#"use "std/rust""#]);
        f.run("target/debug/app").prints("hello");
        f.run("cat ~/.cargo/credentials.toml").is_denied();
    }
}

#[test]
fn a_hidden_file_is_reported_once_and_an_absent_one_not_at_all() {
    under_run(|f| {
        f.host("mkdir -p ~/data/deep; echo SECRET | tee ~/data/a ~/data/deep/b; echo mine > own");
        let ran = f.policy(r#"read ".""#).flags(["--trace"]).run("cat own ~/data/a ~/data/a ../data/deep/b ~/absent");
        let notes: Vec<_> = ran.stderr.lines().filter_map(|line| line.strip_prefix("sbxc: note: ")).collect();
        let cause = "`cat` could not read `~/data/a` and 1 more (3 times): no grant covers it";
        assert_eq!(notes, [cause, "to allow what the command needs, add to the profile:", r#"  read "~/data""#]);
        assert_eq!(ran.is_denied().stdout, "mine\n");
        f.run("cat own ~/absent; exit 7").exits(7).says("the trace saw nothing that the profile refused");
        f.flags::<&str>([]).run("cat ~/data/a").is_denied().says("`--trace` shows").lacks("could not read");
    });
}

#[test]
fn each_kind_of_denial_gets_the_line_that_allows_it() {
    under_run(|f| {
        f.host(
            r#"cd ~; mkdir -p .config/tool/themes .cache .local/bin out real tools/bin dotfiles
               touch .config/tool/themes/dark real/file dotfiles/rc; ln -s real link; ln -s dotfiles/rc .toolrc
               cp /bin/sh tools/bin/sh; printf '#!%s/tools/bin/sh\ntrue\n' ~ > .local/bin/hi; chmod +x .local/bin/hi"#,
        );
        f.env("PATH", format!("{}/.local/bin:{PATH}", f.home.display()));
        let cases: [(&str, &[&str]); 7] = [
            ("cat ~/.config/tool/themes/dark", &[r#"read "~/.config/tool""#]),
            ("echo > ~/out/new", &[r#"write "~/out""#]),
            ("test -d ~/.cache/tool || mkdir ~/.cache/tool", &[r#"write "~/.cache/tool" materialise"#]),
            ("mktemp", &[r#"scratch "/tmp""#]),
            ("hi", &[r#"read "~/tools""#, r#"use "std/programs""#]),
            ("cat ~/link/file", &[r#"read "~/link""#]),
            ("cat ~/.toolrc", &[r#"read "~/.toolrc""#, r#"read "~/dotfiles""#]),
        ];
        for (script, lines) in cases {
            assert_eq!(apply_suggestions(f, r#"read ".""#, script), lines, "{script}");
        }
    });
}

#[test]
fn what_the_profile_closes_is_named_and_never_opened() {
    under_run(|f| {
        f.repository().host("mkdir ~/vault ~/notes ~/notes/own; echo SECRET | tee ~/vault/key ~/notes/own/diary .env");
        f.policy("git write \".\"\ndeny \"~/vault\"\nread \"~/notes\" except \"~/notes/own\"\ndeny glob \"**/.env\"");
        let script = "ln -s ~/vault/key key; cat key .env ~/notes/own/diary; touch .git/hooks/pre-commit";
        let ran = f.flags(["--trace"]).run(script).is_denied();
        assert_eq!(suggested(&ran), [""; 0]);
        ran.says("`cat` tried to read `~/vault/key`")
            .says("profile.sbx:4) covers it")
            .says("`cat` tried to read `./.env`: `deny glob")
            .says("profile.sbx:5) excepts it")
            .says("`touch` tried to write `./.git/hooks/pre-commit`");
    });
}

#[test]
fn no_line_gives_the_home_a_credential_or_what_runs_later() {
    if !have_all(&[UserNamespaces]) {
        return;
    }
    let mut f = fixture();
    f.host("cd ~; mkdir -p .ssh .config .gem/specs; touch .bashrc .gem/specs/a; ln -s ~ $ROOT/alias");
    f.host("echo SECRET | tee ~/.ssh/id ~/.gem/credentials").succeeds();
    f.policy(r#"read ".""#).flags(["--trace"]);
    for (script, why) in [
        ("cat ~/.ssh/id", "it is among what `std/credentials` hides"),
        ("echo >> ~/.bashrc", "can later run outside the sandbox"),
        ("mkdir ~/.config/autostart", "can later run outside the sandbox"),
        ("echo > ~/new", "its directory holds much else"),
        ("ls ~ /; false", "a grant of it would cover too much"),
        ("ls ~/.config", "a grant of it would cover too much"),
        ("ls $ROOT/alias/", "a grant of it would cover too much"),
    ] {
        assert_eq!(suggested(&f.run(script).says(why)), [""; 0], "{script}");
    }
    assert_eq!(suggested(&f.run("cat ~/.gem/specs/a")), [r#"read "~/.gem/specs""#]);
    f.policy("read \".\"\nuse \"std/credentials\"");
    assert_eq!(suggested(&f.run("cat ~/.gem/specs/a")), [r#"read "~/.gem""#]);
}

#[test]
fn optional_lookups_are_reported_apart_from_the_cause() {
    if !have_all(&[UserNamespaces]) {
        return;
    }
    let mut f = fixture();
    f.host(
        "mkdir ~/bin ~/data ~/locked; cp /bin/cat ~/bin; touch ~/.editorconfig ~/data/x ~/locked/x; chmod 0 ~/locked/x",
    );
    f.env("PATH", format!("{}/bin:{PATH}", f.home.display())).policy(r#"read ".""#).flags(["--trace"]);
    let ran = f.run("test -e ../.editorconfig; test -e ../.nvmrc; cat ~/locked/x ~/data/x");
    assert_eq!(suggested(&ran), [r#"read "~/data""#]);
    ran.says("programs usually do without: `~/.editorconfig`, `~/bin/cat`").lacks("nvmrc").lacks("`~/locked");
    assert_eq!(suggested(&f.run("test -e ../.editorconfig")), [r#"read "~/.editorconfig""#]);
}

#[test]
fn scratch_hides_only_what_the_command_did_not_make() {
    if !have_all(&[UserNamespaces]) {
        return;
    }
    let mut f = fixture();
    f.host("mkdir -p ~/work/old; touch ~/work/old/file ~/work/again");
    f.policy("read \".\"\nscratch \"~/work\"").flags(["--trace"]);
    let ran = f.run("echo > ~/work/again; cat ~/work/again ~/work/old/file").says("hides the host's");
    assert_eq!(suggested(&ran), [r#"read "~/work/old""#]);
}

#[test]
fn sockets_and_ports_of_the_host_are_named_and_the_command_s_own_are_not() {
    if !have("python3") {
        return;
    }
    under_run(|f| {
        let (server, unused) = (TcpListener::bind("127.0.0.1:0").unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        let (port, closed) = (server.local_addr().unwrap().port(), unused.local_addr().unwrap().port());
        drop(unused);
        let _daemon = std::os::unix::net::UnixListener::bind(f.home.join("daemon")).unwrap();
        std::fs::set_permissions(f.home.join("daemon"), std::os::unix::fs::PermissionsExt::from_mode(0o777)).unwrap();
        let python = |code: String| format!("python3 -c 'from socket import *; {code}'");
        let connect = python(format!(r#"socket().connect(("127.0.0.1", {port}))"#));
        assert_eq!(apply_suggestions(f, r#"write ".""#, &connect), [format!(r#"connect "localhost:{port}""#)]);
        assert_eq!(
            apply_suggestions(f, r#"write ".""#, &python(r#"socket(AF_UNIX).connect("../daemon")"#.into())),
            [r#"socket "~/daemon""#]
        );

        // Without a namespace, its ports are taken where the host's are.
        let _server = Some(server).filter(|_| !f.is_bare());
        let own = python(format!(
            r#"s = create_server(("127.0.0.1", {port})); socket().connect(("127.0.0.1", {port}))
u = socket(AF_UNIX); u.bind("own"); u.listen(); socket(AF_UNIX).connect("own"); socket().connect_ex(("127.0.0.1", {closed}))"#
        ));
        f.policy(r#"write ".""#).flags(["--trace"]).run(&own).succeeds().lacks("connect");
    });
}

#[test]
fn hosts_are_named_whether_or_not_the_program_uses_the_proxy() {
    lab::in_lab(&["allowed.test", "other.test"], || {
        let mut f = fixture();
        if !have("curl") {
            return;
        }
        f.policy("read \".\"\nconnect \"allowed.test:80\"\ndeny connect \"barred.test\"").flags(["--trace"]);
        let ran = f.run("curl -sf other.test barred.test; curl -s --noproxy '*' 10.9.0.1");
        assert_eq!(suggested(&ran), [r#"connect "other.test:80""#]);
        ran.says("could not connect to `barred.test:80`").says("`10.9.0.1:80`: only the proxy");
    });
}

#[test]
fn events_are_notes_that_come_as_it_happens() {
    under_run(|f| {
        f.host("mkdir ~/data; touch ~/data/x kept");
        f.policy(r#"read ".""#).flags(["--trace", "--status-fd", "3"]);
        // The command itself waits to see the event.
        let script = "cat ~/data/x; rm -f kept; until grep -q remove events; do sleep 0.01; done";
        f.run_through("exec 3> events", ["timeout", "60", "sh", "-c", script]).succeeds();
        let events: Vec<Value> =
            f.host("cat events").stdout.lines().skip(f.is_bare().into()).map(|line| line.parse().unwrap()).collect();
        let refusal = |operation: &str| {
            &events.iter().find(|event| event["refusal"]["operation"] == operation).unwrap()["refusal"]
        };
        let (path, statement) = (f.home.join("data/x"), r#"read "~/data""#);
        let expected =
            json!({ "operation": "read", "path": path, "program": "cat", "source": null, "statement": statement });
        assert_eq!((refusal("read"), &refusal("remove")["source"]["line"]), (&expected, &json!(3)));
        assert!(events.iter().any(|event| event["suggestion"] == statement));
        let [first, notes @ .., last] = &events[..] else { panic!("{events:?}") };
        assert_eq!([&first["event"], &last["event"]], ["started", "exited"]);
        assert!(notes.iter().all(|note| note["event"] == "note" && note["message"].is_string()));
    });
}

#[test]
fn names_stay_text_and_the_summary_stays_short() {
    if !have_all(&[UserNamespaces]) {
        return;
    }
    let mut f = fixture();
    let odd = r#"~/"$(printf 'a"$b\033[2J\n\377')""#;
    f.host(&format!("mkdir {odd}; touch {odd}/x; for n in $(seq 300); do mkdir ~/d$n; touch ~/d$n/x; done"));
    assert_eq!(
        apply_suggestions(&mut f, r#"read ".""#, &format!("cat {odd}/x")),
        [r#"read "~/a\"\$b\u{1b}[2J\n\xff""#]
    );
    let script = format!("exec 2> /dev/null; cat {odd}/x; for n in $(seq 300); do true < ~/d$n/x; done");
    let ran = f.policy(r#"read ".""#).flags(["--trace"]).run(&script).says("281 more").lacks("\x1b");
    assert!(ran.stderr.lines().count() < 45, "{ran}");
}

#[test]
fn the_command_gets_one_more_filter_and_nothing_else() {
    under_mounts(|f| {
        f.without_broker();
        let script =
            "ls /proc/self/fd; env | sort; grep -E '^(Sig[BI]|Cap|NoNew)' /proc/self/status; unshare -U true 2>&1";
        let filters = |f: &Fixture| {
            f.run("sed -n 's/Seccomp_filters:.//p' /proc/self/status").stdout.trim().parse::<u8>().unwrap()
        };
        let (plain, before) = (f.run(script).shows("not permitted"), filters(f));
        assert_eq!(f.flags(["--trace"]).run(script).stdout, plain.stdout);
        assert_eq!(filters(f), before + 1);
    });
}

#[test]
fn a_command_that_never_starts_is_still_explained() {
    under_run(|f| {
        f.host("mkdir -p ~/tools/bin; cp /bin/true ~/tools/bin/tool");
        f.env("PATH", format!("{}/tools/bin:{PATH}", f.home.display())).flags(["--trace"]);
        assert_eq!(suggested(&f.run_through("", ["tool"]).exits(127)), [r#"read "~/tools""#]);
    });
}

#[test]
fn a_trace_inside_a_trace_is_refused() {
    if !have_all(&[UserNamespaces]) {
        return;
    }
    let mut f = fixture();
    f.policy(&format!("read \".\", {:?}\nallow nesting", f.binary));
    let inner = "$ROOT/sbxc run shell --target native --trace -- true";
    f.run(inner).succeeds();
    f.flags(["--trace"]).run(inner).is_refused("already watches");
}

#[test]
fn landlock_says_what_its_trace_lacks() {
    on(&[Launcher::Landlock], |f| {
        f.host("mkdir ~/data; touch ~/data/x ~/seen");
        f.without_broker().policy("read \".\"\nscratch \"/tmp\"").flags(["--trace"]);
        let ran =
            f.run("test -e ~/seen && touch $TMPDIR/x && cat ~/data/x").says("not what the target refuses besides");
        assert_eq!(suggested(&ran.lacks("~/seen")), [r#"read "~/data""#]);
    });
}

#[test]
fn a_call_that_a_signal_interrupted_is_noted_although_the_command_succeeds() {
    under_run(|f| {
        require(&[Program("dash")]);
        f.policy("read \".\"").flags(["--trace"]).host("touch a");
        let jobs =
            "n=0; while test -f a && [ $n -lt 20000 ]; do true & true & n=$((n+1)); done; wait; test -f a; echo $n";
        // The loop ends early only when a call fails that would not have. The next call shows the gap.
        f.run_through("", ["dash", "-c", jobs]).succeeds().lacks("20000").says("signals interrupted calls");
        f.run("test -f a").succeeds().lacks("interrupted");
    });
}

#[test]
fn a_lock_directory_is_never_suggested_as_one_to_make() {
    under_run(|f| {
        f.policy(r#"read ".""#).flags(["--trace"]);
        f.run("mkdir ~/.tool").is_denied().says("materialise");
        f.run("mkdir ~/.tool.lock").is_denied().says("no line is suggested").lacks("materialise");
    });
}
