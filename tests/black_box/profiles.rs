//! The shipped profiles, in a home that holds secrets.

use crate::support::{Fixture, everywhere, under_run};

fn home(f: &mut Fixture) {
    f.repository().host(
        "cd ~; mkdir -p .ssh .aws .gnupg .config/gh .config/zero/plugins .kiro/crew notes
         echo SECRET | tee .ssh/id_ed25519 .aws/credentials .gnupg/key .config/gh/hosts.yml .config/zero/config.json \
           .netrc .kiro/crew/.vault
         echo region > .aws/config; echo hosts > .ssh/known_hosts; echo plugin > .config/zero/plugins/p
         echo policy > .kiro/crew/security_policy.json; echo one > notes/file",
    );
}

#[test]
fn every_shipped_profile_passes_its_own_expectations_for_real() {
    under_run(|f| {
        home(f);
        for name in ["shell", "kaibo", "zero", "kirocrew-standard", "kirocrew-cc", "kirocrew-strict"] {
            f.profile(name);
            f.ask("test", &["--target", f.target()]).succeeds().shows("ok  ").shows("0 did not");
        }
    });
}

#[test]
fn an_agent_s_profile_holds_every_line() {
    everywhere(|f| {
        home(f);
        f.host(
            "mkdir -p ~/notes/private ~/.config/agent/plugins node_modules; echo two > node_modules/.env
                echo SECRET | tee .env ~/notes/private/diary ~/.config/agent/token",
        );
        f.bare_policy(include_str!("agent.sbx"));
        f.run("cat ~/notes/file node_modules/.env ~/.aws/config; ls ~/.config/agent/plugins; touch new")
            .prints("one\ntwo\nregion");
        f.run("cat .env ~/notes/private/diary ~/.config/agent/token ~/.aws/credentials").is_denied();
        f.run("touch .vscode/tasks.json").is_denied();
    });
}

#[test]
fn each_kirocrew_level_hides_more() {
    everywhere(|f| {
        home(f);
        f.env("SSH_AUTH_SOCK", "SECRET").env("OTHER", "kept");
        f.profile("kirocrew-standard")
            .run("echo $OTHER$SSH_AUTH_SOCK > ~/new; cat ~/new ~/.netrc")
            .prints("kept\nSECRET");
        f.run("cat ~/.gnupg/key ~/.kiro/crew/.vault").is_denied();
        f.run("cd ~/.kiro/crew; cat security_policy.json; touch security_policy.json profiles/new")
            .is_denied()
            .shows("policy");
        f.profile("kirocrew-cc").run("cat ~/.aws/config ~/.ssh/id_ed25519").prints("region\nSECRET");
        f.run("cat ~/.aws/credentials ~/.netrc ~/.gnupg/key").is_denied();
        f.profile("kirocrew-strict")
            .run("cat ~/.ssh/known_hosts; echo $GIT_SSH_COMMAND")
            .shows("hosts\nssh -F /dev/null");
        f.run("cat ~/.ssh/id_ed25519 ~/.config/gh/hosts.yml").is_denied();
        f.host("rm ~/.aws/config; mkdir ~/.aws/config");
        f.run("echo ran").prints("ran").warns(".aws/config");
        f.host("rm ~/.ssh/known_hosts; mkdir ~/.ssh/known_hosts");
        f.run("echo ran").is_refused("known_hosts");
    });
}

#[test]
fn zero_reads_everything_but_its_secrets_and_seals_its_token_store() {
    everywhere(|f| {
        home(f);
        f.profile("zero");
        f.env("ZERO_OAUTH_TOKENS_PATH", f.home.join("notes/tokens"));
        f.host("echo SECRET > ~/notes/tokens");
        f.run("cat ~/notes/file ~/.config/zero/plugins/p; touch new /tmp/new").prints("one\nplugin");
        f.run("touch ~/notes/file .zero/x .agents/x .git/hooks/x").is_denied();
        let run = f.start(
            "cd ~; cat notes/file notes/tokens* notes/tokens.publish/x .config/zero/config.json .aws/credentials",
        );
        f.host("cd ~/notes; echo SECRET | tee tokens.publish/x tokens.secret tokens.tmp; mv tokens.tmp tokens");
        run.finish().is_denied().shows("one");
        f.env("ZERO_OAUTH_TOKENS_PATH", "tokens").without_broker().run("echo ran").is_refused("E0402");
    });
}

#[test]
fn kaibo_reads_a_repository_and_its_worktrees_and_nothing_else() {
    everywhere(|f| {
        home(f);
        f.host("git worktree add -q ~/linked");
        f.profile("kaibo").run("git log --format=%s; cat ../linked/tracked").prints("one\none");
        f.run("cat ../notes/file").is_denied();
        f.run("touch new").is_denied();
        f.run_through("", ["/usr/bin/env"]).prints("");
    });
}
