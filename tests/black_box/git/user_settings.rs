//! `git settings`: what it grants, and what it must not.

use crate::support::{Fixture, fixture, under_run};

fn secrets(f: &mut Fixture) {
    f.repository().host("cd ~; mkdir .ssh keys; echo SECRET | tee document keys/key .ssh/ignore > helper; echo one | tee ignore > keys/key.pub");
}

#[test]
fn it_grants_what_the_user_s_settings_name_on_every_target() {
    under_run(|f| {
        secrets(f);
        f.host("git config --global include.path '~/more'; git config -f ~/more core.excludesFile '~/ignore'; touch one two");
        let status = "git status -s";
        assert_ne!(f.policy("read \".\", \"~/.gitconfig\"").run(status).stdout, "?? two\n");
        f.policy("read \".\"\ngit settings").run(status).prints("?? two");
        f.run("echo >> ~/more").is_denied();
        f.ask("explain", &["--read", "../ignore"]).succeeds().shows("core.excludesfile");
    });
}

#[test]
fn it_grants_no_private_key_no_login_helper_no_whole_home_and_nothing_that_a_cap_covers() {
    under_run(|f| {
        secrets(f);
        f.host(
            "git config --global user.signingKey '~/keys/key'; git config --global credential.helper \"!$HOME/helper\"
             git config --global alias.pr '!. ~/document && true'; git config --global core.hooksPath '~'; git config --global core.excludesFile '~/.ssh/ignore'",
        );
        f.policy("use \"std/credentials\"\ngit settings");
        f.run("cd ~; cat keys/key.pub keys/key helper document .ssh/ignore").is_denied().shows("one");
    });
}

#[test]
fn neither_a_repository_nor_a_run_can_add_to_it() {
    under_run(|f| {
        secrets(f);
        f.host("git config core.excludesFile '~/document'");
        f.policy("git write \".\"\ngit settings").run("cat ~/document").is_denied();

        // A relative path, and a link in the project, are the repository's to choose.
        f.host("ln -s ~/document link; git config --global core.attributesFile link; git config --global commit.template $PWD/link");
        f.run("cat tracked ~/document").is_denied().shows("one");

        f.host("mkdir hooks; ln -s ~/document hooks/post-merge; git config --global core.hooksPath $PWD/hooks");
        f.run("cat tracked ~/document").is_denied().shows("one");
        f.host("git config --global --unset core.hooksPath");

        f.host("git config --global include.path $PWD/local; touch local");
        f.run("echo >> local").is_denied();
        f.policy("write \".\"\ngit settings").run("git config -f local core.excludesFile '~/document'").succeeds();
        f.run("cat ~/document").is_denied();
        f.ask("explain", &[]).shows("the command can change `./local`");
    });
}

#[test]
fn diff_counts_it_and_a_default_scratch_as_widening() {
    let f = fixture();
    f.write("old.sbx", "read \".\"");
    for statement in ["git settings", "scratch default \"/var/empty/a\""] {
        f.write("new.sbx", format!("read \".\"\n{statement}"));
        f.sbxc(["diff", "old.sbx", "new.sbx"]).exits(1);
        f.sbxc(["diff", "new.sbx", "old.sbx"]).exits(0);
        f.sbxc(["diff", "new.sbx", "new.sbx"]).exits(0);
    }
}
