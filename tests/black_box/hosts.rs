//! Machines that restrict sandboxes, simulated inside namespaces that the tests make.

use crate::support::Requirement::{Landlock, UserNamespaces};
use crate::support::{BWRAP, Fixture, GIT, Launcher, PYTHON3, Ran, fixture, have_all, on};

const NO_NAMESPACES: &str = "echo 0 > /proc/sys/user/max_user_namespaces";

/// Runs sbxc in a user and mount namespace of its own, after `setup`.
fn run_after_setup(f: &Fixture, setup: &str, arguments: &str) -> Ran {
    Ran::of(f.program("unshare").args(["-Urm", "sh", "-ec", &format!("{setup}; exec $ROOT/sbxc {arguments}")]))
}

#[test]
fn on_an_ordinary_host_every_target_works_and_native_is_chosen() {
    if !have_all(&[UserNamespaces, Landlock(3), BWRAP]) {
        return;
    }
    on(&[Launcher::Native], |f| {
        f.sbxc(["doctor"]).succeeds().shows("`sbxc run` uses native").lacks("does not work");
        f.sbxc(["run", "shell", "--format", "json", "--", "true"]).succeeds().says(r#""target":"native""#);
    });
}

#[test]
fn without_user_namespaces_run_falls_back_on_landlock_or_names_the_rules_that_it_cannot_hold() {
    if !have_all(&[UserNamespaces, Landlock(3), GIT]) {
        return;
    }
    let mut f = fixture();
    run_after_setup(&f, NO_NAMESPACES, "doctor").succeeds().shows("user.max_user_namespaces").shows("uses landlock");
    f.host("echo one > file; echo SECRET > ~/key");
    f.repository();
    assert!(run_after_setup(&f, NO_NAMESPACES, "run shell -- cat file ../key").is_denied().shows("one").is_bare);
    let refused = run_after_setup(&f, NO_NAMESPACES, "run shell --broker never -- echo ran")
        .is_refused("user.max_user_namespaces");
    refused.says("cannot enforce `protect \"./.git/hooks\"`").says("--allow-unenforced");
    run_after_setup(f.env("SBXC_LANDLOCK_ABI", "0"), NO_NAMESPACES, "doctor").exits(1).shows("no target works");
}

#[test]
fn apparmor_s_restriction_is_named_with_a_profile_for_this_binary() {
    if !have_all(&[UserNamespaces]) {
        return;
    }
    let f = fixture();
    let setup = format!(
        "{NO_NAMESPACES}; mount -t tmpfs none /proc/sys; mkdir /proc/sys/kernel
         echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns"
    );
    run_after_setup(&f, &setup, "doctor")
        .shows("AppArmor restricts")
        .shows(&format!("profile sbxc \"{}\"", f.binary.display()));
}

#[test]
fn a_container_s_masked_proc_is_named_for_both_mount_targets_and_landlock_runs() {
    if !have_all(&[UserNamespaces, Landlock(2), BWRAP]) {
        return;
    }
    let (f, cover) = (fixture(), "mount --bind /dev/null /proc/version");
    let ran = run_after_setup(&f, cover, "run shell -- touch free sandbox.sbx").is_denied().warns("sandbox.sbx");
    assert!(ran.is_bare && f.project.join("free").exists(), "{ran}");
    let report = run_after_setup(&f, cover, "doctor --format json").json();
    for target in &report["targets"].as_array().unwrap()[..2] {
        assert!(target["works"] == false && target["details"][0].as_str().unwrap().contains("systempaths"), "{target}");
    }
}

#[test]
fn an_old_bubblewrap_is_named() {
    if !have_all(&[UserNamespaces]) {
        return;
    }
    let mut f = fixture();
    f.host("mkdir ~/old; printf '#!/bin/sh\\necho \"bwrap: Unknown option --perms\" >&2; exit 1' > ~/old/bwrap; chmod +x ~/old/bwrap");
    f.env("PATH", format!("{}/old:/usr/bin", f.home.display()));
    f.sbxc(["doctor"]).succeeds().shows("bubblewrap 0.5 or later").shows("uses native");
}

#[test]
fn sbxc_inside_sbxc_names_the_line_that_would_let_it_work() {
    if !have_all(&[UserNamespaces]) {
        return;
    }
    let mut f = fixture();
    let rules = format!("read \"{}\"\nscratch \"/tmp\"", f.binary.display());
    let inner = "echo 'use \"std/system\"' | $ROOT/sbxc run - --target native -- echo inner";
    f.policy(&rules).run(inner).is_refused("allow nesting");
    f.policy(&format!("{rules}\nallow nesting")).run(inner).prints("inner");
}

#[test]
fn a_container_s_seccomp_filter_is_named_although_its_host_has_apparmor_s_restriction() {
    if !have_all(&[UserNamespaces, PYTHON3]) {
        return;
    }
    let f = fixture();
    // As Docker's does, it fails a `clone` with `CLONE_NEWUSER`.
    let (clone, user) = (libc::SYS_clone, libc::CLONE_NEWUSER);
    f.write(
        "filtered.py",
        format!(
            "import ctypes, os, struct, sys
code = [(0x20, 0, 0, 0), (0x15, 0, 3, {clone}), (0x20, 0, 0, 16), (0x45, 0, 1, {user}), (6, 0, 0, 0x50001), (6, 0, 0, 0x7fff0000)]
code = ctypes.create_string_buffer(b''.join(struct.pack('HBBI', *step) for step in code))
assert ctypes.CDLL(None).prctl(22, 2, struct.pack('HP', 6, ctypes.addressof(code))) == 0
os.execv(sys.argv[1], sys.argv[1:])"
        ),
    );
    let setup = "mount -t tmpfs none /proc/sys; mkdir /proc/sys/kernel
                 echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns
                 exec /usr/bin/python3 filtered.py $ROOT/sbxc doctor";
    run_after_setup(&f, setup, "").shows("a seccomp filter is in force").lacks("AppArmor");
}
