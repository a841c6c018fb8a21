//! `--within`, and the machine's ceiling.

use crate::support::{Fixture, Launcher, Ran, fixture, under_broker, under_mounts};

const CEILING: &str = "use \"std/system\"\nenv keep \"ROOT\"\nwrite \".\"\nread \"~/shared\"\nconnect \"*.corp.test\"\nask read \"~/src\"\n";

fn ceiling(f: &Fixture, text: &str) -> String {
    f.write(f.root.join("ceiling.sbx"), text).to_str().unwrap().into()
}

fn check(f: &mut Fixture, rules: &str, more: &[&str]) -> Ran {
    let file = f.root.join("ceiling.sbx");
    f.policy(rules).ask("check", &[&["--within", file.to_str().unwrap()], more].concat())
}

#[test]
fn a_refusal_names_each_excess_with_its_line_and_nothing_runs() {
    under_mounts(|f| {
        if f.launcher == Launcher::Script {
            return;
        }
        f.host("mkdir ~/shared ~/notes; echo one | tee ~/shared/file ~/notes/file");
        let within = ["--within".into(), ceiling(f, CEILING)];
        f.policy("write \".\"\nread \"~/shared\"").flags(&within).run("cat ~/shared/file").prints("one");
        let ran = f.policy("write \".\"\nread \"~/notes\"\nconnect \"other.test\"").run("touch ran");
        let lines: Vec<_> = ran.stderr.lines().collect();
        assert!(
            lines[0].contains("read ~/notes goes beyond the ceiling") && lines[0].contains("profile.sbx:4"),
            "{ran}"
        );
        assert!(lines[1].contains("connect other.test:443 goes beyond") && lines[1].contains("profile.sbx:5"), "{ran}");
        ran.is_refused("E0012");
        f.host("test ! -e ran");
    });
}

#[test]
fn a_profile_that_is_wider_only_here_and_now_is_refused() {
    let mut f = fixture();
    f.host("mkdir ~/shared ~/shared/data ~/private; ln -s data ~/shared/link");
    ceiling(&f, &format!("{CEILING}param data = \"~/shared\"\nread \"${{data}}\""));
    let private = f.home.join("private").to_str().unwrap().to_owned();
    let rules = "param data = \"~/shared\"\nlet more = env MORE or \"~/shared\"\nread \"${data}\", \"${more}\", \"~/shared/link\"";
    let is_refused = |ran: Ran| drop(ran.exits(1).says("read ~/private goes beyond"));
    check(&mut f, rules, &[]).succeeds();
    is_refused(check(&mut f, rules, &["--set", &format!("data={private}")]));
    is_refused(check(&mut f, rules, &["--with", "read \"~/private\""]));
    is_refused(check(f.env("MORE", &private), rules, &[]));
    f.env("MORE", "").host("ln -sfn ../private ~/shared/link");
    is_refused(check(&mut f, rules, &[]));
    for verb in ["compile", "query"] {
        is_refused(f.ask(verb, &["--within", f.root.join("ceiling.sbx").to_str().unwrap()]));
    }
    f.ask("check", &[]).succeeds();
}

#[test]
fn it_bounds_asks_caps_limits_and_variables_but_not_private_space() {
    let mut f = fixture();
    f.host("mkdir -p ~/shared ~/src/lib ~/notes");
    ceiling(&f, &format!("{CEILING}protect \"kept\"\nlimit time \"1h\"\nenv keep \"USER\"\nenv set MODE = \"safe\""));
    let base = "write \".\"\nprotect \"kept\"\nlimit time \"5m\"\n";
    for (rules, excess) in [
        ("ask read \"~/src/lib\", \"~/shared\"\nask connect \"a.corp.test\"", None),
        ("scratch \"/tmp\"\nenv set NODE_ENV = \"test\"\nlet user = env USER\nenv default NAME = \"${user}\"", None),
        ("ask read \"~/notes\"", Some("read ~/notes")),
        ("ask connect \"*\"", Some("connect *:443")),
        ("read \"~/src\"", Some("read ~/src")),
        ("env keep \"TOKEN\"\nenv default TOKEN = \"none\"", Some("env TOKEN")),
        ("let token = env TOKEN\nenv set COPY = \"${token}\"", Some("env COPY")),
        ("let token = env TOKEN split \":\"\nenv set PART = \"${token}\"", Some("env TOKEN")),
        ("let token = env TOKEN\nscratch \"/tmp/${token}\"", Some("env TOKEN")),
        ("let root = env ROOT\nlet unset = env UNSET\nlet search = env PATH split \":\"", None),
        ("env set MODE = \"wild\"", Some("env MODE")),
        ("allow debugging", Some("allow debugging")),
    ] {
        let ran = check(f.env("TOKEN", "SECRET").env("USER", "me"), &format!("{base}{rules}"), &[]);
        drop(match excess {
            Some(excess) => ran.exits(1).says(&format!("{excess} goes beyond")),
            None => ran.succeeds(),
        });
    }
    let copy = format!("{base}let search = env PATH\nenv set COPY = \"${{search}}\"");
    ceiling(&f, "read \"/\"\nwrite \".\"\nenv keep \"ROOT\"\ndeny \"~/notes\" sealed");
    check(&mut f, "read \"~\"\nscratch \"~/notes\"", &[]).exits(1).says("if the host replaces it");
    f.bare_policy(copy)
        .ask("check", &["--within", "../../ceiling.sbx", "--env", "PATH=x"])
        .exits(1)
        .says("env COPY goes");
    ceiling(&f, &format!("{CEILING}protect \"kept\"\nlimit time \"1h\""));
    check(&mut f, "write \".\"", &[]).exits(1).says("write ./kept goes beyond").says("limit time goes beyond");
}

#[test]
fn every_built_in_profile_is_within_itself() {
    let mut f = fixture();
    for name in ["shell", "npm", "cargo", "claude-code", "kirocrew-strict", "zero"] {
        f.profile(name).ask("check", &["--within", name]).succeeds();
    }
    f.profile("npm").ask("check", &["--within", "npm", "--within", "shell"]).exits(1).says("the ceiling `shell`");
}

#[test]
fn a_ceiling_that_is_absent_or_broken_refuses() {
    let mut f = fixture();
    check(&mut f, "", &[]).exits(1).says("E0013").says("does not exist");
    ceiling(&f, "oops");
    check(&mut f, "", &[]).exits(1).says("E0013").says("unknown statement");
    ceiling(&f, "\u{feff}use \"std/system\"\r\n\tenv keep \"ROOT\"\r\n");
    check(&mut f, "", &[]).succeeds();
}

#[test]
fn the_command_cannot_change_its_ceiling_and_no_rule_goes_unenforced() {
    under_broker(|f| {
        f.host("mkdir team; ln -s team current");
        f.write("team/base.sbx", CEILING);
        f.write("team/ceiling.sbx", "use \"./base.sbx\"");
        let attempts = ["echo >> team/ceiling.sbx", "echo >> team/base.sbx", "mv team other", "rm current"];
        f.policy("write \".\"").flags(["--within", "current/ceiling.sbx"]);
        attempts.iter().for_each(|attempt| drop(f.run(attempt).is_denied()));
        f.policy("write \".\"\njournal \".\"").flags([
            "--within",
            "team/ceiling.sbx",
            "--allow-unenforced",
            "--broker",
            "never",
        ]);
        f.run("true").is_refused("no rule may go unenforced");
        f.policy("write \".\"").flags([""; 0]).run(&attempts.join(" && ")).succeeds();
    });
}

#[test]
#[cfg(target_os = "linux")]
fn the_machine_s_ceiling_holds_for_every_run_and_no_profile_of_the_user_s_widens_it() {
    use crate::support::{Requirement, User, have_all, lab};
    if !have_all(&[Requirement::Root, Requirement::UserNamespaces]) {
        return;
    }
    lab::in_lab(&[], || {
        let (root, mut f) =
            (Fixture::new(Launcher::Native, User::Root), Fixture::new(Launcher::Native, User::Ordinary));
        f.host("mkdir -p ~/notes ~/.config/sbxc/profiles; echo one > ~/notes/file");
        f.profile("shell").flags(["--with", "read \"~/notes\""]).run("cat ~/notes/file").prints("one");
        root.host(
            "mkdir -p $ROOT/etc/sbxc; echo 'use \"shell\"' > $ROOT/etc/sbxc/ceiling.sbx
             mount -t overlay -o lowerdir=$ROOT/etc:/etc none /etc",
        );
        f.run("true").is_refused("the ceiling `/etc/sbxc/ceiling.sbx`");
        f.flags([""; 0]).run("echo ran").prints("ran");
        f.sbxc(["learn", "--", "true"]).is_refused("E0012");
        f.sbxc(["doctor"]).succeeds();
        f.host("echo 'use \"shell\"\nread \"~/notes\"' > ~/.config/sbxc/profiles/shell.sbx");
        f.run("true").is_refused("read ~/notes goes beyond");
        for breakage in ["chmod 600 ceiling.sbx", "chmod 700 .", "chmod 755 .; ln -sf absent ceiling.sbx"] {
            root.host(&format!(
                "umount -l /etc; cd $ROOT/etc/sbxc; {breakage}; mount -t overlay -o lowerdir=$ROOT/etc:/etc none /etc"
            ));
            f.policy("").run("true").is_refused("E0013");
        }
    });
}
