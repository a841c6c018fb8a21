//! Damage to a Landlock ruleset: the `landlock` target's, or the second layer of the mount targets.

use sbxc_compiler::backend::landlock::{Allowance, rights};
use sbxc_compiler::backend::{Artifact, Lowered, Target};
use sbxc_compiler::ir::Access;
use sbxc_compiler::path::AbsPath;

use crate::support::{HOST, PROFILE, assert_names, compile, linux_plan};

fn rules(lowered: &mut Lowered) -> &mut Vec<Allowance> {
    &mut linux_plan(lowered).landlock.paths
}

#[test]
fn a_rule_that_gives_more_is_caught() {
    let compiled = compile(Target::Landlock, HOST, PROFILE);
    let extras = [
        (Access::Read, "/h"),
        (Access::Read, "/h/token"),
        (Access::Write, "/h/notes"),
        (Access::Write, "/usr"),
        (Access::Read, "/etc"),
        (Access::Read, "/proc"),
        (Access::Write, "/dev/pts"),
    ];
    for (access, path) in extras {
        let extra = Allowance::new(access, AbsPath::new(path), None, None);
        assert_names(compiled.after(|lowered| rules(lowered).push(extra)), path);
    }
}

#[test]
fn a_lost_rule_is_caught() {
    let compiled = compile(Target::Landlock, HOST, PROFILE);
    for path in ["/usr", "/p", "/h/agent/plugins", "/dev/kvm"] {
        assert_names(compiled.after(|lowered| rules(lowered).retain(|rule| rule.path != AbsPath::new(path))), path);
    }
}

#[test]
fn a_cap_that_is_not_held_must_be_graded_so() {
    let compiled = compile(Target::Landlock, HOST, "write \".\"\ndeny \".env\"");
    assert_names(compiled.when_all_sealed(), "/p/.env");
}

#[test]
fn the_seccomp_program_of_a_mount_target_would_leave_the_network_open() {
    let Artifact::Native(native) = compile(Target::Native, HOST, "").lowered.artifact else { panic!("not native") };
    let swap = |lowered: &mut Lowered| linux_plan(lowered).seccomp = native.seccomp;
    assert_names(compile(Target::Landlock, HOST, "").after(swap), "system call");
}

#[test]
fn a_right_that_is_not_handled_or_a_lost_scope_is_caught() {
    for target in [Target::Native, Target::Bwrap, Target::Landlock] {
        let compiled = compile(target, &format!("landlock = 6{HOST}"), PROFILE);
        let unhandled = |lowered: &mut Lowered| linux_plan(lowered).landlock.handled_files &= !rights::TRUNCATE;
        assert_names(compiled.after(unhandled), "file rights");
        assert_names(compiled.after(|lowered| linux_plan(lowered).landlock.scopes = 0), "scopes");
    }
}

#[test]
fn a_port_with_the_wrong_rights_is_caught() {
    let compiled = compile(Target::Landlock, HOST, "connect \"localhost:5432\"");
    let with = |port, rights| compiled.after(|lowered| linux_plan(lowered).landlock.ports.push((port, rights)));
    assert_names(with(22, rights::CONNECT_TCP), "port 22");
    assert_names(with(5432, rights::BIND_TCP), "port 5432");
    assert_names(compiled.after(|lowered| linux_plan(lowered).landlock.handled_network = 0), "TCP rights");
}

#[test]
fn the_second_layer_allows_writing_exactly_where_the_mounts_do() {
    for target in [Target::Native, Target::Bwrap] {
        let compiled = compile(target, &format!("landlock = 6{HOST}"), PROFILE);
        for path in ["/", "/usr", "/h"] {
            let extra = Allowance::new(Access::Write, AbsPath::new(path), None, None);
            assert_names(
                compiled.after(|lowered| rules(lowered).push(extra)),
                &format!("`{path}` the policy says no write"),
            );
        }
        let without =
            |path: &str| compiled.after(|lowered| rules(lowered).retain(|rule| rule.path != AbsPath::new(path)));
        assert_names(without("/scratch"), "`/scratch` the policy says write");
        assert_names(without("/"), "reading");
    }
}

#[test]
fn the_second_layer_opens_only_the_sockets_that_are_granted() {
    let compiled = compile(Target::Native, &format!("landlock = 9{HOST}"), "socket \"/usr/daemon\"");
    let everywhere = Allowance::new(Access::None, AbsPath::root(), None, None);
    assert_names(compiled.after(|lowered| rules(lowered).push(everywhere)), "no use of the socket");
    assert_names(compiled.after(|lowered| rules(lowered).retain(|rule| !rule.is_socket())), "/usr/daemon");
}
