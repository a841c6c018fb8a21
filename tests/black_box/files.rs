//! Grants and caps on paths.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt as _;

use crate::support::{Launcher, User, everywhere, on, skip, under_run, with_namespaces};

#[test]
fn read_allows_reading_listing_and_executing_but_no_change() {
    everywhere(|f| {
        f.host("echo one > file; printf '#!/bin/sh\\necho ran' > tool; chmod +x tool");
        f.policy(r#"read ".""#);
        f.run("cat file; ls; ./tool").prints("one\nfile\ntool\nran");
        for change in ["echo x >> file", "touch new", "rm file", "mv file other", "chmod 600 file", "mkdir new"] {
            f.run(change).is_denied();
        }
    });
}

#[test]
fn a_rule_covers_whole_components_and_ancestors_list_only_the_granted_path() {
    everywhere(|f| {
        f.host("mkdir ~/data ~/data2; echo one > ~/data/file; echo SECRET > ~/data2/file");
        f.policy(r#"read "~/data/""#);
        let ran = f.run("cat ~/data/file; ls -A ~");
        drop(if f.is_bare() { ran.is_denied().shows("one").lacks("data2") } else { ran.prints("one\ndata\nproject") });
        f.run("cat ~/data2/file").is_denied();
    });
}

#[test]
fn an_excepted_path_is_denied_until_another_grant_covers_it() {
    everywhere(|f| {
        f.host("mkdir -p a/private/shared; echo SECRET > a/private/key; echo one > a/private/shared/file");
        f.policy("write \".\" except \"a/private\"\nread \"a/private/shared\"");
        f.run("touch a/new && cat a/private/shared/file").prints("one");
        for attempt in ["cat a/private/key", "ls a/private", "touch a/private/shared/new", "mv a b"] {
            f.run(attempt).is_denied();
        }
    });
}

#[test]
fn a_single_writable_file_is_rewritten_in_place_and_check_warns() {
    everywhere(|f| {
        f.host("echo old > ~/settings");
        f.policy(r#"write "~/settings""#);
        f.run("echo new > ~/settings; cat ~/settings").prints("new");
        f.run("rm ~/settings").is_denied();
        f.ask("check", &[]).succeeds().warns("not replaced").says(r#"`write "~"`"#);
    });
}

#[test]
fn scratch_is_empty_and_private_and_rules_beneath_it_reach_the_host() {
    everywhere(|f| {
        f.host("mkdir -p ~/cache/kept; echo SECRET > ~/cache/old; echo one > ~/cache/kept/file");
        f.policy("write \"~\"\nscratch \"~/cache\", \"build/tmp\"\nread \"~/cache/kept\"\ndeny \"~/cache/never\"");
        f.run("cat ~/cache/kept/file; echo two > ~/cache/new; echo 3 > build/tmp/new; cat ~/cache/new")
            .prints("one\ntwo");
        f.run("cat ~/cache/old").is_denied();
        f.run("echo x > ~/cache/never/file").is_denied();
        f.host("ls ~/cache; test ! -e build/tmp/new").prints("kept\nold");
        f.policy("scratch \"~/cache\"\nread \"~/cache\"");
        f.run("ls ~/cache").prints("kept\nold");
    });
}

#[test]
fn a_denied_file_or_directory_gives_an_error_never_empty_content_or_a_lost_write() {
    everywhere(|f| {
        f.host("echo SECRET > .env; mkdir vault; echo SECRET > vault/key; echo one > file");
        f.policy("write \".\"\nscratch \"/tmp\"\ndeny \".env\", \"vault\"");
        f.run("cp file /tmp/copy && cat /tmp/copy").prints("one");
        for attempt in ["cp .env /tmp/copy", "echo x > .env", "ls vault", "echo x > vault/new", "chmod 700 vault"] {
            f.run(attempt).is_denied();
        }
        for attempt in ["rm .env", "mv file .env", "mv vault open", "ln .env alias"] {
            f.run(attempt).is_denied();
        }
        f.host("cat .env vault/*").prints("SECRET\nSECRET");
    });
}

#[test]
fn a_protected_path_and_its_ancestors_stay_put_while_their_neighbours_move_freely() {
    everywhere(|f| {
        f.host("mkdir -p a/b; echo one > a/b/config; echo two > loose");
        f.policy("write \".\"\nprotect \"a/b/config\"");
        // `ln` fails across mounts, where `mv` would quietly copy.
        f.run("cat a/b/config; ln loose a/b/linked && mv loose a/ && cat a/loose").prints("one\ntwo");
        for attempt in ["echo x >> a/b/config", "rm a/b/config", "mv a/b a/c", "mv a c"] {
            f.run(attempt).is_denied();
        }
    });
}

#[test]
fn a_protect_grants_nothing() {
    everywhere(|f| {
        f.host("echo SECRET > ~/file; echo one > file");
        f.policy("read \".\"\nprotect \"~/file\"");
        f.run("cat file").prints("one");
        f.run("cat ~/file").is_denied();
    });
}

#[test]
fn an_absent_grant_is_skipped_unless_it_is_required() {
    everywhere(|f| {
        f.policy(r#"read "~/missing""#).run("echo ran").prints("ran");
        f.ask("explain", &[]).shows("skipped");
        f.policy(r#"read "~/missing" required"#).run("echo ran").is_refused("E0204");
    });
}

#[test]
fn materialise_creates_a_private_directory_only_when_something_runs() {
    everywhere(|f| {
        f.policy("write \"~/state/app\" materialise\ndeny \"~/vault\" materialise");
        for verb in ["check", "compile", "explain"] {
            f.ask(verb, &[]).succeeds();
        }
        f.host("ls ~").prints("project");
        f.run("echo one > ~/state/app/file").succeeds();
        f.host("stat -c %a ~/state/app ~/vault; cat ~/state/app/file").prints("700\n700\none");
        f.policy(r#"deny "~/state/app/file/below" materialise"#).run("echo ran").is_refused("cannot be materialised");
        f.policy(r#"deny "/sys/kernel/sbxc-test" materialise"#).run("echo ran").is_refused("/sys/kernel/sbxc-test");
    });
}

#[test]
fn an_override_opens_a_used_cap_for_one_path_and_no_further() {
    everywhere(|f| {
        f.host(
            "mkdir -p ~/.aws/sso; echo one > ~/.aws/sso/config; echo SECRET | tee ~/.aws/credentials ~/.aws/sso/token",
        );
        f.policy(
            r#"use "std/credentials"
               write "~"
               override read "~/.aws/sso" because "the tool reads it"
               deny "~/.aws/sso/token""#,
        );
        f.run("cat ~/.aws/sso/config").prints("one");
        for attempt in ["cat ~/.aws/credentials", "ls ~/.aws", "cat ~/.aws/sso/token", "echo x >> ~/.aws/sso/config"] {
            f.run(attempt).is_denied();
        }
    });
}

#[test]
fn an_override_leaves_the_caps_of_files_that_it_does_not_use() {
    everywhere(|f| {
        f.host("mkdir ~/keys; echo SECRET > ~/keys/one");
        f.write("../../base.sbx", r#"deny "~/keys""#);
        f.write("../../tool.sbx", "use \"./base.sbx\"\noverride read \"~/keys/one\" because \"needed\"");
        f.write("../../other.sbx", r#"deny "~/keys""#);
        f.policy(r#"use "./tool.sbx""#).run("cat ~/keys/one").prints("SECRET");
        f.policy("use \"./tool.sbx\"\nuse \"./other.sbx\"").run("cat ~/keys/one").is_denied();
    });
}

#[test]
fn a_device_needs_its_own_grant_and_a_cap_beats_it() {
    let device =
        ["/dev/kmsg", "/dev/fuse", "/dev/net/tun"].into_iter().find(|path| std::path::Path::new(path).exists());
    let Some(device) = device else {
        return skip("/dev/kmsg, /dev/fuse or /dev/net/tun", "start the container with --device /dev/fuse");
    };
    everywhere(|f| {
        f.policy(&format!("device \"{device}\"")).run(&format!("stat -c %F {device}")).prints("character special file");
        f.run("echo x > /dev/null && head -c3 /dev/zero | wc -c").prints("3");
        f.policy(r#"read "/""#).run(&format!(": < {device}")).is_denied();
        f.policy(&format!("device \"{device}\"\nprotect \"{device}\"")).run(&format!(": < {device}")).is_denied();
    });
}

#[test]
fn a_symlink_out_of_the_tree_fails_alike_whatever_it_leads_to() {
    with_namespaces(|f| {
        f.host(
            "echo SECRET | tee ~/present ~/unreadable; chmod 0 ~/unreadable; echo one > file; ln -s file inside
             for name in present absent unreadable; do ln -s ~/$name $name; done",
        );
        f.policy(r#"git write ".""#).run("cat inside").prints("one");
        for name in ["present", "absent", "unreadable"] {
            f.run(&format!("cat {name}")).is_denied().says("No such file");
        }
    });
}

#[test]
fn each_symlink_to_a_granted_file_is_reproduced_and_nothing_beside_it() {
    everywhere(|f| {
        f.host(
            "cd ~; mkdir -p etc run/real/aside; echo one > run/real/resolv.conf; echo SECRET > run/real/other
             ln -s real/aside/.. run/current; ln -s ../run/current/resolv.conf etc/resolv.conf",
        );
        f.policy("read \"~/etc/resolv.conf\"\nconnect any");
        f.run("cat ~/etc/resolv.conf; readlink ~/etc/resolv.conf").prints("one\n../run/current/resolv.conf");
        f.run("cat ~/run/current/other").is_denied();
        let links = "readlink /bin /lib /lib64; true";
        f.run(links).prints(f.host(links).stdout.trim_end());
    });
}

#[test]
fn any_legal_name_means_only_itself() {
    let names: &[(&[u8], &str)] = &[
        (b"sp ace'q\"d", r#"sp ace'q\"d"#),
        (b"$(touch pwned)`x`${home}", r"\$(touch pwned)`x`\${home}"),
        (b"new\nline\n", r"new\nline\n"),
        (b"back\\slash%s\t", r"back\\slash%s\t"),
        (b"*", "*"),
        (b"[a-z]?", "[a-z]?"),
        (b"--bind", "--bind"),
        (b"~", "./~"),
        (b"latin\xe9\xff", r"latin\xe9\xff"),
        ("caf\u{e9} \u{1b}[31m#".as_bytes(), r"café \u{1b}[31m#"),
    ];
    everywhere(|f| {
        f.write("plain", "one\n");
        names.iter().for_each(|(name, _)| drop(f.write(OsStr::from_bytes(name), "SECRET\n")));
        let list = names.iter().map(|(_, spelled)| format!("\"{spelled}\"")).collect::<Vec<_>>().join(", ");
        f.policy(&format!("write \".\"\ndeny {list}")).run("cat ./*").is_denied().shows("one");
        let all = names.iter().map(|(name, _)| OsStr::from_bytes(&[b"./", *name].concat()).to_owned());
        f.policy(&format!("read {list}"))
            .run_through("", ["cat".into()].into_iter().chain(all))
            .prints(vec!["SECRET"; names.len()].join("\n").as_str());
        f.host("test ! -e pwned");
        f.ask("explain", &[]).succeeds().lacks("\u{1b}");
    });
}

#[test]
fn a_project_at_or_above_the_home_is_not_writable_through_a_dot() {
    everywhere(|f| {
        f.cwd = f.home.clone();
        f.policy(r#"write ".""#).run("echo ran").is_refused("--project");
        f.flags(["--project", "project"]).run("touch ~/project/new && pwd").prints(f.project.to_str().unwrap());
        f.flags([""; 0]).policy(r#"write "~""#).run("touch new && echo ran").prints("ran");
    });
}

#[test]
fn a_glob_covers_its_matches_and_except_prunes_it() {
    everywhere(|f| {
        f.host(
            "mkdir -p a/b node_modules/x keys.d; echo one > node_modules/x/.env; echo two > a.env; echo three > a/lock.json
             echo SECRET | tee .env a/b/.env keys.d/id a/.hidden.pem a/target; ln -s target a/.env",
        );
        f.policy(
            r#"write "."
               deny glob "**/.env", "k?ys.[a-d]", "a/*.pem" except "**/node_modules"
               protect glob "**/*.json""#,
        );
        f.run("cat node_modules/x/.env a.env a/lock.json").prints("one\ntwo\nthree");
        f.run("cat .env a/b/.env keys.d/id a/.hidden.pem a/.env a/target").is_denied();
        f.run("echo x > a/lock.json").is_denied();
        f.run("mv a/b node_modules/").is_denied();
    });
}

#[test]
fn a_glob_covers_what_the_launch_creates_from_the_first_run_on() {
    everywhere(|f| {
        f.host("mkdir -p ~/locked/private");
        f.policy(
            r#"write "."
               write "new/locked", "new/open" materialise
               scratch "~/locked/private", "/tmp"
               protect glob "**/locked", "~/lock*""#,
        );
        f.run("touch new/locked/file").is_denied();
        f.run("touch ~/locked/private/file").is_denied();
        f.run("touch new/open/file /tmp/file").succeeds();
    });
}

#[test]
fn a_glob_does_not_search_beside_a_scratch_directory() {
    under_run(|f| {
        f.host("mkdir -p ~/outer/work/private ~/outer/data; echo one > ~/outer/data/file");
        f.host("ln -s ../data ~/outer/work/a.key; chmod 300 ~/outer/work");
        f.policy("read \"~/outer/data\"\nscratch \"~/outer/work/private\"\ndeny glob \"~/outer/**/*.key\"");
        let ran = f.run("touch ~/outer/work/private/file && cat ~/outer/data/file");
        f.host("chmod 700 ~/outer/work");
        ran.prints("one").lacks(if f.is_bare() { "glob" } else { "warning" });
    });
}

#[test]
fn a_directory_that_a_glob_cannot_search_is_capped_whole() {
    under_run(|f| {
        f.host("mkdir locked; echo SECRET > locked/.env; echo one > file; chmod 0 locked");
        f.policy("write \".\"\ndeny glob \"**/.env\"");
        let ran = f.run("chmod 700 locked; cat file locked/.env");
        if (f.launcher, f.user) == (Launcher::Bwrap, User::Root) {
            // Root's compile sees in, but the init, which has no capabilities, cannot check the mask.
            return drop(ran.is_refused("cannot check"));
        }
        ran.is_denied().shows("one");
    });
}

#[test]
fn the_script_says_compile_again_when_what_it_relied_on_changes() {
    let changes = [
        ("echo SECRET > later", "later"),
        ("mkdir -p new/deep; echo SECRET > new/deep/.env", ".env"),
        ("git init -q", ".git"),
        ("rm ~/link; ln -s other ~/link", "link"),
        ("mv ~/data ~/moved; ln -s moved ~/data", "data"),
    ];
    for (change, culprit) in changes {
        on(&[Launcher::Script], |f| {
            f.host("mkdir ~/data ~/other node_modules; ln -s data ~/link; echo SECRET > .env");
            f.policy(
                "git write \".\"\nread \"~/link\"\ndeny \"later\" existing\ndeny glob \"**/.env\" except \"node_modules\"",
            );
            f.run("true").succeeds();
            f.host("touch harmless node_modules/.env; sh $ROOT/sandbox.sh echo ran").prints("ran");
            f.host(change);
            let stale = crate::support::Ran::of(f.program("sh").arg(f.root.join("sandbox.sh")).args(["echo", "ran"]));
            stale.is_refused("compile again").says(culprit);
        });
    }
}

#[test]
fn a_thousand_denied_directories_all_hold_on_native() {
    on(&[Launcher::Native], |f| {
        f.host("mkdir $(seq 1000); echo SECRET > 1000/key; echo one > file");
        let rules: String = (1..=1200).map(|number| format!("deny \"{number}\"\n")).collect();
        f.policy(&format!("write \".\"\n{rules}"));
        let ran = f.run_through("ulimit -Sn 128", ["sh", "-c", "ulimit -Sn; cat file 1000/key; ls 1 1200"]);
        ran.is_denied().shows("128\none");
        f.host("ls | wc -l").prints("1001");
    });
}

#[test]
fn more_arguments_than_bubblewrap_takes_are_refused_clearly() {
    on(&[Launcher::Bwrap, Launcher::Script], |f| {
        f.without_broker();
        let rules: String = (0..2000).map(|number| format!("deny \"{number}\"\n")).collect();
        f.policy(&format!("write \".\"\n{rules}")).run("echo ran").is_refused("--target native");
    });
}

#[test]
fn a_run_cannot_switch_a_glob_off_for_the_next() {
    under_run(|f| {
        f.host("echo SECRET > .env; echo one > file");
        f.policy("write \".\"\ndeny glob \"**/.env\" except \"vendor\"").run("ln -s . vendor").succeeds();
        f.run("cat file .env; chmod u-r .; false").is_denied().shows("one");
        let ran = f.run("cat .env");
        drop(if f.user == User::Root { ran.is_denied() } else { ran.is_refused("cannot be listed") });
    });
}
