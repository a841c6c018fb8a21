//! Carve-outs, trust, and denies that outlast the host's changes.

use crate::support::Requirement::UserNamespaces;
use crate::support::{Fixture, Launcher, everywhere, require, under_run, with_namespaces};

const AGENT: &str = r#"
    let config = env XDG_CONFIG_HOME or "~/.config"
    read "$ROOT"
    write "."
    deny "${config}/agent" materialise { read "plugins" }
"#;

fn agent(f: &mut Fixture) {
    f.host(
        "mkdir -p ~/.config/agent/plugins; cd ~/.config/agent; echo SECRET > tokens.json
         printf '#!/bin/sh\\necho plugin' > plugins/hello; chmod +x plugins/hello",
    );
    let rules = AGENT.replace("$ROOT", f.root.to_str().unwrap());
    f.policy(&rules);
}

#[test]
fn temporary_siblings_and_backups_in_a_denied_directory_are_denied() {
    everywhere(|f| {
        agent(f);
        let run = f.start("cd ~/.config/agent; plugins/hello; cat tokens.json .tmp8341 tokens.json.migrated");
        f.host("cd ~/.config/agent; echo SECRET > .tmp8341; cp .tmp8341 tokens.json.migrated");
        run.finish().is_denied().shows("plugin");
    });
}

#[test]
fn a_plugin_in_a_carve_out_runs_but_the_directory_cannot_be_listed() {
    for grant in ["", "read \"~\"", "write \"~\""] {
        everywhere(|f| {
            agent(f);
            f.policy(&format!("{grant}\ndeny \"~/.config/agent\" {{ read \"plugins\" }}"));
            f.run("~/.config/agent/plugins/hello; ls ~/.config/agent/plugins").prints("plugin\nhello");
            f.run("ls ~/.config/agent").is_denied().lacks("tokens");
            f.run("touch ~/.config/agent/plugins/new").is_denied();
        });
    }
}

#[test]
fn a_carve_out_is_live() {
    everywhere(|f| {
        agent(f);
        let run = f.start("cat ~/.config/agent/plugins/new");
        f.host("echo fresh > ~/.config/agent/plugins/new");
        run.finish().prints("fresh");
    });
}

#[test]
fn a_carve_out_that_is_a_symlink_is_dropped_with_a_warning() {
    everywhere(|f| {
        agent(f);
        f.host("cd ~/.config/agent; ln -s tokens.json link; ln -s . through");
        f.policy(r#"deny "~/.config/agent" { read "plugins", "link", "through/tokens.json" }"#);
        let ran = f.run("cd ~/.config/agent; plugins/hello; cat link through/tokens.json tokens.json");
        ran.is_denied().shows("plugin").warns("`~/.config/agent/link` is a symlink");
    });
}

#[test]
fn a_deny_inside_a_carve_out_still_holds() {
    everywhere(|f| {
        agent(f);
        f.host("echo SECRET > ~/.config/agent/plugins/token");
        f.policy("deny \"~/.config/agent\" { write \"plugins\" }\ndeny \"~/.config/agent/plugins/token\"");
        f.run("cd ~/.config/agent/plugins; touch new && ./hello; cat token").is_denied().shows("plugin");
        f.ask("explain", &["--target", "seatbelt", "--read", "~/.config/agent/plugins/token"]).exits(1).shows("(deny");
    });
}

#[test]
fn denies_in_a_read_only_home_survive_the_host_creating_and_replacing_them() {
    let changes = [
        ("mkdir .aws; echo SECRET > .aws/credentials", ".aws/credentials"),
        ("echo SECRET > .netrc.tmp; mv .netrc.tmp .netrc", ".netrc"),
        ("mv .ssh .ssh.old; mkdir .ssh; echo SECRET > .ssh/id", ".ssh/id .ssh.old/id"),
        ("mv .config .config.old; mkdir -p .config/gh; echo SECRET > .config/gh/hosts", ".config/gh/hosts"),
    ];
    for (change, secret) in changes {
        everywhere(|f| {
            f.host("cd ~; mkdir -p .ssh .config/gh .config/app .local/state/sbxc; echo SECRET | tee .netrc .ssh/id; echo one > .config/app/rc");
            f.policy("read \"~\"\ndeny \"~/.aws\", \"~/.netrc\", \"~/.ssh\", \"~/.config/gh\" sealed");
            let before = f.host("ls -AR ~").stdout;
            // The broker goes by the path, and no rule covers the new one.
            let secret = if f.is_bare() { secret.trim_end_matches(" .ssh.old/id") } else { secret };
            let run = f.start(&format!("cd ~; cat .config*/app/rc {secret}"));
            f.host("ls -AR ~").prints(before.trim_end());
            f.host(&format!("cd ~; {change}"));
            run.finish().is_denied().shows("one");
        });
    }
}

#[test]
fn a_sibling_that_the_host_replaces_stays_readable_and_a_new_one_stays_out() {
    with_namespaces(|f| {
        f.host("cd ~; echo old > notes; ln -s notes link; mkfifo pipe");
        f.policy("read \"~\"\ndeny \"~/.aws\"");
        let run = f.start("cd ~; cat link; ls");
        f.host("cd ~; echo new > fresh; cp fresh tmp; mv tmp notes");
        run.finish().prints("old\nlink\nnotes\nproject");
    });
}

#[test]
fn a_directory_too_large_to_shadow_is_masked_and_graded_launch() {
    with_namespaces(|f| {
        f.host("mkdir ~/big; cd ~/big; touch $(seq 1100); echo SECRET > key");
        f.policy("read \"~/big\"\ndeny \"~/big/key\"").run("ls ~/big/7; cat ~/big/key").is_denied().shows("big/7");
        f.ask("explain", &["--read", "~/big/key"]).shows("launch").shows("more than 1000 entries");
        f.policy("read \"~/big\"\ndeny \"~/big/key\" sealed").run("echo ran").is_refused("cannot be shadowed");
    });
}

#[test]
fn a_sealed_cap_in_a_writable_directory_is_refused_on_linux_and_fine_on_seatbelt() {
    everywhere(|f| {
        f.without_broker();
        f.policy("write \".\"\ndeny \".env\" sealed");
        f.run("echo ran").is_refused("writable tree").says("remove `sealed`");
        f.flags(["--allow-unenforced"]).run("echo ran").is_refused("E0402");
        f.ask("check", &["--target", "seatbelt"]).succeeds();
        f.policy("write \".\"\ndeny \".env\"").run("echo ran").prints("ran");
    });
}

#[test]
fn a_relative_variable_is_denied_from_both_directories() {
    everywhere(|f| {
        f.host("mkdir sub; echo SECRET | tee token sub/token; echo one > sub/file");
        f.policy("let token = env TOKEN_PATH\nwrite \".\"\ndeny \"${token}\"");
        f.env("TOKEN_PATH", "token").flags(["--chdir", "sub"]);
        f.run("cat file token ../token").is_denied().shows("one");
        f.policy("let token = env UNSET or \"token\"\nwrite \".\"\ndeny \"${token}\"");
        f.run("cat file token ../token").is_denied().shows("one");
    });
}

#[test]
fn a_tilde_or_a_glob_in_a_variable_is_only_text() {
    everywhere(|f| {
        f.host("mkdir '~' '*'; echo SECRET | tee './~/x' '*/k.pem'; echo one > ~/x; mkdir b; echo two > b/k.pem");
        f.policy(
            r#"let token = env TOKEN_PATH
               param keys
               read "~"
               deny "${token}"
               deny glob "${keys}/*.pem""#,
        );
        f.env("TOKEN_PATH", "~/x").flags(["--set", "keys=*"]);
        f.run("cat ~/x b/k.pem './~/x' '*/k.pem'").is_denied().shows("one\ntwo");
    });
}

#[test]
fn an_untrusted_directory_is_denied_too_with_nothing_created_or_carved_out() {
    everywhere(|f| {
        agent(f);
        f.host("mkdir -p other/agent/plugins; echo SECRET | tee other/agent/token other/agent/plugins/x");
        f.flags([format!("--env=XDG_CONFIG_HOME={}/other", f.project.display())]);
        f.run("~/.config/agent/plugins/hello; cat ~/.config/agent/tokens.json other/agent/token other/agent/plugins/x")
            .is_denied()
            .shows("plugin");
        f.flags([format!("--env=XDG_CONFIG_HOME={}/missing", f.project.display())]);
        f.run("ls; cat ~/.config/agent/tokens.json").is_denied().lacks("missing");
        f.host("ls").prints("other");
        let ir = f.ask("compile", &["--target", "ir"]).json();
        let alias = ir["caps"].as_array().unwrap().iter().find(|cap| cap["trust"] == "untrusted").unwrap();
        assert!(alias["absence"] == "existing" && alias["carve_outs"].is_null());
    });
}

#[test]
fn an_alias_that_is_the_primary_keeps_its_carve_outs() {
    everywhere(|f| {
        agent(f);
        f.flags([format!("--env=XDG_CONFIG_HOME={}/.config/", f.home.display())]);
        f.run("~/.config/agent/plugins/hello").prints("plugin");
    });
}

#[test]
fn an_overridden_default_stays_denied() {
    everywhere(|f| {
        agent(f);
        f.env("XDG_CONFIG_HOME", f.root.join("config"));
        f.run("test -d $ROOT/config/agent && echo made; cat ~/.config/agent/tokens.json ~/.config/agent/plugins/hello")
            .is_denied()
            .shows("made")
            .lacks("echo plugin");
    });
}

#[test]
fn an_untrusted_home_moves_no_grant_and_adds_caps() {
    everywhere(|f| {
        f.host(
            "mkdir -p ~/notes fake/notes fake/.ssh $ROOT/victim/notes; echo one > ~/notes/a
                echo SECRET | tee fake/.ssh/id $ROOT/victim/notes/a",
        );
        f.policy("read \".\", \"~/notes\"\ndeny \"~/.ssh\"");
        f.flags([format!("--env=HOME={}/victim", f.root.display())])
            .run("cat ../notes/a ~/notes/a")
            .is_denied()
            .shows("one");
        f.flags(["--env=HOME=fake"]).run("cat ../notes/a fake/.ssh/id").is_denied().shows("one");
    });
}

#[test]
fn an_alias_over_the_whole_project_is_dropped_with_a_warning() {
    everywhere(|f| {
        f.host("echo one > file");
        f.policy("let store = env STORE or \"~/store\"\nread \".\"\ndeny \"${store}\"");
        f.flags(["--env", "STORE=/"]).run("cat file").prints("one").warns("whole project");
    });
}

#[test]
fn chdir_grants_nothing() {
    everywhere(|f| {
        f.host("mkdir ~/other sub; echo SECRET > ~/other/file; echo one > sub/file");
        f.policy(r#"read ".""#).flags(["--chdir", "sub"]).run("cat file").prints("one");
        f.flags(["--chdir", "../other"]).run("cat file").is_denied();
    });
}

#[test]
fn a_hard_link_to_a_secret_is_denied_too() {
    everywhere(|f| {
        f.host(
            "mkdir -p ~/.aws/sso/cache deep/er; echo SECRET | tee ~/.aws/credentials ~/.aws/sso/cache/token; echo one > file
             ln ~/.aws/credentials first; ln ~/.aws/sso/cache/token deep/er/second",
        );
        f.policy("write \".\"\ndeny \"~/.aws\"");
        f.run("cat file first deep/er/second").is_denied().shows("one").lacks("warning");
        // With this many, `run` looks for the links while it builds the sandbox.
        f.host("mkdir $(seq 20)");
        f.policy(&format!(
            "write \".\"\ndeny \"~/.aws\"{}",
            (1..=20).map(|n| format!(", \"{n}\"")).collect::<String>()
        ));
        f.run("cat file first deep/er/second").is_denied().shows("one").lacks("warning");
    });
}

#[test]
fn a_hard_link_that_is_not_found_is_a_warning_and_under_sealed_a_refusal() {
    everywhere(|f| {
        f.host("echo SECRET > ~/key; ln ~/key $ROOT/elsewhere");
        f.policy("write \".\"\ndeny \"~/key\"").run("echo ran").prints("ran").warns("1 hard link");
        f.policy("write \".\"\ndeny \"~/key\" sealed").run("echo ran").is_refused("1 hard link");
    });
}

#[test]
fn ordinary_hard_links_cause_no_search_and_no_warning() {
    if !crate::support::have("strace") {
        return;
    }
    under_run(|f| {
        f.host("mkdir -p ~/.ssh ~/store node_modules; echo SECRET > ~/.ssh/id; cd ~/store; touch $(seq 2000); ln * ../project/node_modules");
        f.policy("write \".\"\ndeny \"~/.ssh\"").run("ls node_modules | wc -l").prints("2000").lacks("warning");
        let opened = "strace -e trace=openat $ROOT/sbxc check $ROOT/profile.sbx";
        f.host(opened).says(".ssh").lacks("node_modules");
    });
}

#[test]
fn a_second_mount_of_a_secret_is_denied_too() {
    for rules in ["deny \"~/data/keys\"", "deny glob \"~/data/**/id\"", "deny glob \"~/**/keys\""] {
        under_run(|f| {
            require(&[UserNamespaces]);
            f.host("mkdir -p ~/data/keys mirror; echo SECRET > ~/data/keys/id; echo one > ~/data/file");
            f.policy(&format!("write \".\"\n{rules}"));
            let (words, _) = f.launch_words().ok().unwrap();
            f.in_container = false;
            let mut command = f.program("unshare");
            command.args(["-Urm", "sh", "-c", "mount --bind ~/data mirror && exec \"$@\"", "sh"]).args(words);
            crate::support::Ran::of(command.args(["cat", "mirror/file", "mirror/keys/id"])).is_denied().shows("one");
        });
    }
}

#[test]
fn a_denied_symlink_covers_link_and_target_and_nothing_is_deleted() {
    for grant in ["read", "write"] {
        everywhere(|f| {
            f.host(
                "cd ~; mkdir -p dotfiles/ssh; echo SECRET > dotfiles/ssh/id; echo one > dotfiles/rc
                    ln -s dotfiles/ssh .ssh; ln -s dotfiles/gone .netrc",
            );
            f.policy(&format!("{grant} \"~\"\ndeny \"~/.ssh\", \"~/.netrc\""));
            f.run("cd ~; cat dotfiles/rc .ssh/id dotfiles/ssh/id").is_denied().shows("one");
            f.run("touch ~/.netrc/new").is_denied();
            f.host("readlink ~/.ssh ~/.netrc; cat ~/.ssh/id").prints("dotfiles/ssh\ndotfiles/gone\nSECRET");
        });
    }
}

#[test]
fn a_link_to_a_cap_is_pinned_on_native_and_graded_on_bubblewrap() {
    with_namespaces(|f| {
        f.without_broker();
        f.host("mkdir real; ln -s real link; ln -s real free");
        f.policy("write \".\"\nprotect \"link\"");
        if f.launcher == Launcher::Native {
            f.run("rm free && echo removed; rm link").is_denied().shows("removed");
            return;
        }
        f.run("echo ran").is_refused("--allow-unenforced");
        f.flags(["--allow-unenforced"])
            .run("echo ran; touch real/new")
            .is_denied()
            .shows("ran")
            .warns("leaves unenforced");
        f.flags([""; 0]).policy("write \".\"\ndeny \"link\"").run("ls real").is_denied().warns("cannot pin");
    });
}

#[test]
fn a_run_cannot_rewrite_its_profile_or_shadow_a_built_in_one() {
    everywhere(|f| {
        f.write("team.sbx", "write \"~\"");
        let profile = f.write("own.sbx", "use \"std/system\"\nuse \"./team.sbx\"");
        f.profile(profile).run("mkdir -p ~/.config/other && echo made").prints("made");
        for attempt in ["echo x >> own.sbx", "echo x >> team.sbx", "rm team.sbx", "mv ~/project ~/moved"] {
            f.run(attempt).is_denied();
        }
        f.run("mkdir -p ~/.config/sbxc/profiles").is_denied();
    });
}

#[test]
fn a_grant_through_a_link_that_a_run_could_have_planted_is_refused() {
    everywhere(|f| {
        f.host("mkdir ~/private real; echo SECRET > ~/private/key; ln -s real cache");
        f.policy("write \".\"\nread \"cache\"").run("echo ran").prints("ran");
        f.run("rm cache; ln -s ~/private cache").succeeds();
        f.run("cat cache/key").is_refused("E0308");
    });
}

#[test]
fn an_override_cannot_be_redirected_to_another_secret() {
    everywhere(|f| {
        f.host("mkdir ~/.ssh ~/.aws; echo SECRET | tee ~/.ssh/id ~/.aws/credentials; ln -s ~/.ssh ~/tool; ln -s credentials ~/.aws/config");
        f.policy("use \"std/credentials\"\nwrite \"~\"\noverride read \"~/tool\" because \"x\"");
        f.run("cat ~/.ssh/id").is_refused("E0308");
        f.policy("use \"std/credentials\"\noverride read \"~/.aws/config\" because \"x\"");
        f.run("echo ran; cat ~/.aws/config ~/.aws/credentials").is_denied().shows("ran").warns("override is dropped");
    });
}

#[test]
fn a_cap_beneath_a_scratch_directory_still_applies_to_the_host_s_file() {
    everywhere(|f| {
        f.host("mkdir ~/tmp ~/.aws; echo SECRET > ~/tmp/token; ln ~/tmp/token link; ln -s ../tmp/token ~/.aws/config; echo one > file");
        f.policy("write \".\"\nscratch \"~/tmp\"\ndeny \"~/tmp/token\" existing\ndeny \"~/.aws\" { expose \"config\" or warn }");
        f.run("ls -A ~/tmp; cat file link ~/.aws/config").is_denied().shows("one").warns("which is denied");
        // The profile and the configuration lie in the scratch directory now.
        f.policy(&format!("write \".\"\nscratch \"{}\"", f.root.display()));
        let ran = f.run("ls -A $ROOT ~ | xargs -n1 basename").shows("home\n").succeeds();
        assert!(!ran.stdout.contains("profile"), "{ran}");
    });
}

#[test]
fn a_hard_link_is_denied_whatever_else_the_profile_says_of_its_names() {
    let policies = [
        "protect \"~/c/token\"\ndeny \"~/c/token\"",
        "deny \"~/c/token\"\nprotect \"link\"",
        "deny glob \"~/c/t*\"",
        "deny \"~/c\" { read \"plugins\" }",
        "write \"~\" except \"~/c/token\", \"link\"\ndeny \"link\"",
    ];
    for rules in policies {
        under_run(|f| {
            f.host("mkdir -p ~/c/plugins; echo SECRET > ~/c/token; ln ~/c/token link; ln link ~/c/plugins/x; echo one > file");
            f.policy(&format!("write \".\"\n{rules}")).run("cat file link ~/c/plugins/x").is_denied().shows("one");
        });
    }
    under_run(|f| {
        f.host("echo SECRET > key; ln key link; echo one > file");
        f.policy(r#"write "." except "key""#).run("cat file link").is_denied().shows("one");
    });
}

#[test]
fn a_link_to_dev_null_that_is_protected_stays_a_link() {
    crate::support::on(&[Launcher::Native], |f| {
        f.repository()
            .host("ln -s /dev/null .mcp.json; ln -s /dev/null free; rm -r .git/hooks; ln -s /dev/null .git/hooks");
        f.policy("git write \".\"\nprotect \".mcp.json\"");
        f.run("cat .mcp.json && rm free && echo removed; rm .mcp.json || rm .git/hooks").is_denied().shows("removed");
    });
}

#[test]
fn materialise_does_not_follow_a_planted_link_out_of_the_writable_trees() {
    everywhere(|f| {
        f.policy("write \".\"\ndeny \".state\" materialise").host("ln -s inside .state");
        f.run("true").succeeds();
        f.host("test -d inside; ln -sfn ~/outside .state");
        f.run("echo ran").is_refused("E0308");
        f.host("test ! -e ~/outside");
    });
}
