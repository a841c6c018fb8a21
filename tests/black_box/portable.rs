//! What every target with a launcher holds alike, in POSIX's shell and with no trait of Linux.

use crate::support::{Launcher, on, under_run};

#[test]
fn grants_give_what_they_name_and_no_more() {
    under_run(|f| {
        f.host("mkdir ~/data; echo one > ~/data/a; echo SECRET > ~/private; ln -s ~/private link");
        f.policy("write \".\"\nread \"~/data\"");
        f.run("cat ~/data/a > copy; cat copy").prints("one");
        for script in ["cat ~/private", "cat link", "echo two > ~/data/a", "echo two > ~/new"] {
            f.run(script).is_denied();
        }
    });
}

#[test]
fn caps_hold_in_a_writable_tree() {
    under_run(|f| {
        f.host("mkdir -p a/vault; echo SECRET | tee a/vault/key > a/.env; echo one | tee kept > a/vault/public");
        f.policy("write \".\"\nprotect \"kept\"\ndeny glob \"**/.env\"\ndeny \"a/vault\" { read \"public\" }");
        f.run("echo two > a/new; cat kept a/vault/public a/new").prints("one\none\ntwo");
        for script in ["cat a/vault/key", "cat a/.env", "echo > kept", "mv kept moved", "mv a b", "ln a/.env copy"] {
            f.run(script).is_denied();
        }
    });
}

#[test]
fn git_commits_but_plants_no_hook() {
    under_run(|f| {
        f.repository().run("echo two > tracked; git commit -qam two; git log -1 --format=%s").prints("two");
        f.run("echo planted > .git/hooks/pre-commit").is_denied();
    });
}

#[test]
fn git_passes_over_settings_that_the_profile_hides() {
    under_run(|f| {
        f.repository().host("git config -f ~/system own.system one; mkdir -p ~/.config/git; git config -f ~/.config/git/config own.xdg two");
        f.env("GIT_CONFIG_SYSTEM", f.home.join("system"));
        let (rules, script) =
            ("read \".\"\nenv keep \"GIT_CONFIG_SYSTEM\"", "git config --list | grep -E '^(own|user.name)' || true");
        assert_eq!(f.policy(rules).run(script).prints("").stderr.matches("config").count(), 0);
        f.policy(&format!("{rules}\nread \"~/.config/git\"")).run(script).prints("own.xdg=two");
        f.policy(&format!("{rules}\nread \"~\"")).run(script).prints("own.system=one\nown.xdg=two\nuser.name=Test");
    });
}

#[test]
fn a_hidden_include_is_named_where_git_would_die_of_it() {
    on(&[Launcher::Landlock], |f| {
        f.repository().host("touch ~/more; git config --global include.path '~/more'");
        let rules = "git read \".\"\nread \"~/.gitconfig\"";
        f.without_broker().policy(rules).run("git log").exits(128).says("add `read \"~/more\"`");
        f.policy(&format!("{rules}\ngit settings")).run("git log").succeeds().lacks("git will stop");
        f.policy("git read \".\"").run("git log").succeeds().lacks("git will stop");
    });
}

#[test]
fn a_variable_can_name_the_private_temporary_directory() {
    under_run(|f| {
        let rules = "env set OWN = scratch\nenv default FILE = scratch \"file\"";
        f.policy(&format!("scratch \"/tmp\"\n{rules}"))
            .run("echo one > $FILE; cat $OWN/file")
            .prints("one")
            .lacks("`env ");
        f.policy(rules).run("echo one > $FILE").is_denied().warns("`env set OWN`");
    });
}

#[test]
fn the_status_and_the_limits_are_kept() {
    under_run(|f| {
        f.policy("limit files 64\nlimit time \"1h\"").run("ulimit -n; exit 7").exits(7).shows("64");
        f.policy("limit time \"200ms\"").run("sleep 60").exits(124);
    });
}

#[test]
fn the_doctor_tries_each_kind_of_rule() {
    on(&[Launcher::Native], |f| {
        let report = f.sbxc(["doctor", "--rules"]).succeeds().shows(" 0 failed");
        for check in ["`deny` stops reading", "`expose` shows one file", "ssh's way through", "`limit time` holds"] {
            report.clone().shows(&format!("ok        {check}"));
        }
        f.host("ls -A ~").prints("project");
    });
}
