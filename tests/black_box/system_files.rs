//! What a command finds of the machine: its public settings, its account, and private space.

use std::process::Command;

use rustix::mount::{UnmountFlags, mount_bind, unmount};

use crate::support::Requirement::{Program, Root};
use crate::support::lab::in_lab;
use crate::support::{Fixture, Launcher, PYTHON3, Ran, User, everywhere, have_all, on, require, skip, under_run};

#[test]
fn no_link_under_usr_that_leads_to_a_public_file_dangles() {
    on(&[Launcher::Native], |f| {
        // What an ordinary user can read outside is public.
        let links = Fixture::new(Launcher::Native, User::Ordinary)
            .host("find /usr -type l -readable 2>/dev/null || true")
            .stdout;
        assert!(links.lines().count() > 100);
        f.write("links", links);
        f.run(r#"while IFS= read -r link; do test -r "$link" || echo "$link"; done < links"#).prints("");
    });
}

#[test]
fn root_reads_nothing_in_etc_that_others_cannot() {
    if !have_all(&[Root]) {
        return;
    }
    let private = Ran::of(Command::new("find").args(["/etc", "-type", "f", "!", "-perm", "-o=r"])).succeeds().stdout;
    assert!(private.contains("/etc/shadow"));
    in_lab(&[], || {
        everywhere(|f| {
            require(&[Program("vim")]);
            f.write("private", &private);
            f.host("mkdir -p $ROOT/vim/keys; cd $ROOT/vim; echo one > open; echo SECRET | tee closed > keys/key; chmod go= closed keys");
            mount_bind(f.root.join("vim"), "/etc/vim").unwrap();
            let readable = f.run(r#"while read -r file; do ! test -r "$file" || echo "$file"; done < private"#);
            let planted = (f.user == User::Root).then(|| f.run("cd /etc/vim; cat open closed keys/key"));
            unmount("/etc/vim", UnmountFlags::DETACH).unwrap();
            readable.prints("");
            drop(planted.map(|ran| ran.is_denied().shows("one")));
        });
    });
}

#[test]
fn an_account_that_only_a_directory_service_knows_has_its_name() {
    if !have_all(&[Root]) {
        return;
    }
    if !std::path::Path::new("/var/lib/extrausers").exists() {
        return skip("libnss-extrausers", "apt-get install libnss-extrausers");
    }
    for launcher in [Launcher::Native, Launcher::Bwrap, Launcher::Script] {
        in_lab(&[], || {
            require(launcher.requirements());
            let f = Fixture::new(launcher, User::Ordinary);
            f.run("id -un").exits(1);
            f.host(
                "mkdir $ROOT/users; echo \"remote:x:$(id -u):$(id -g):Remote:$HOME:/bin/sh\" > $ROOT/users/passwd
                 echo \"staffers:x:$(id -g):\" > $ROOT/users/group; printf '%s: files extrausers\\n' passwd group > $ROOT/nss",
            );
            mount_bind(f.root.join("users"), "/var/lib/extrausers").unwrap();
            mount_bind(f.root.join("nss"), "/etc/nsswitch.conf").unwrap();
            f.run("id -un; id -gn; id -un 0; ls /var/lib/extrausers 2>/dev/null; true")
                .prints("remote\nstaffers\nroot");
        });
    }
}

#[test]
fn chown_to_another_owner_is_refused_as_outside_and_does_nothing_for_root() {
    under_run(|f| {
        require(&[PYTHON3]);
        f.host("touch file");
        f.run("chown $(id -u):$(id -g) file; chgrp $(id -g) file").succeeds();
        for attempt in
            ["chown 4321 file", "chgrp 4321 file", "/usr/bin/python3 -c 'import os; os.chown(\"file\", 4321, -1)'"]
        {
            let ran = f.run(attempt).lacks("Invalid argument");
            drop(if f.user == User::Root { ran.succeeds() } else { ran.says("not permitted") });
        }
        f.host("test $(stat -c %u:%g file) = $(id -u):$(id -g)");
    });
}

#[test]
fn a_default_scratch_directory_gives_way_to_any_grant() {
    everywhere(|f| {
        f.host("mkdir ~/.cache; echo one > ~/.cache/file");
        f.policy("scratch default \"~/.cache\"").run("touch ~/.cache/new; ls ~/.cache").prints("new");
        f.host("ls ~/.cache").prints("file");
        f.policy("scratch default \"~/.cache\"\nread \"~\"")
            .run("cat ~/.cache/file; touch ~/.cache/new")
            .is_denied()
            .shows("one");
        f.policy("scratch default \"~\", \"~/.cache/file\"\nread \".\"").run("touch ~/new").is_denied();
    });
}

#[test]
fn var_tmp_is_private_space_unless_it_holds_the_home() {
    under_run(|f| {
        f.run("touch /var/tmp/new").is_denied();
        f.env("HOME", "/nonexistent").run("cd /var/tmp; echo one > sbxc-new; cat sbxc-new").prints("one");
        assert!(!std::path::Path::new("/var/tmp/sbxc-new").exists());
    });
}

#[test]
fn zsh_s_here_documents_work_where_there_is_only_a_tmpdir() {
    on(&[Launcher::Landlock], |f| {
        require(&[Program("zsh")]);
        f.policy("scratch \"/tmp\"").run("zsh -fc 'cat <<< one'").prints("one");
        let insisting = "TMPPREFIX=/tmp/zsh zsh -fc 'cat <<< one'";
        f.run(insisting).prints("one");
        f.without_broker().run("zsh -fc 'cat <<< one'").prints("one");
        f.run(insisting).says("here document");
    });
}
