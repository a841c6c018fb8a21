//! Plans whose ports and sockets are not those of the policy.

use sbxc_compiler::backend::mounts::Action;
use sbxc_compiler::backend::{Lowered, Target};
use sbxc_compiler::path::AbsPath;

use crate::support::{HOST, assert_names, compile, linux_plan};

const PROFILE: &str = "read \"/usr\"\nconnect \"a.test\", \"localhost:5432\"\nlisten 3000\n";

#[test]
fn a_port_that_no_rule_names_is_caught_and_so_is_a_lost_one() {
    for target in [Target::Native, Target::Bwrap, Target::Landlock] {
        let compiled = compile(target, HOST, PROFILE);
        assert_names(compiled.after(|lowered| linux_plan(lowered).gateway.forwarded.extend([22])), "localhost:22");
        assert_names(compiled.after(|lowered| linux_plan(lowered).gateway.published.extend([5432])), "port 5432");
        assert!(compiled.after(|lowered| linux_plan(lowered).gateway.forwarded.clear()).is_some());
    }
}

#[test]
fn a_socket_that_is_left_out_or_a_stray_program_is_caught() {
    let compiled = compile(Target::Native, HOST, "socket \"/usr/daemon\"");
    let socket = AbsPath::new("/usr/daemon");
    assert_names(
        compiled.after(|lowered| linux_plan(lowered).mounts.steps.retain(|step| step.path != socket)),
        "/usr/daemon",
    );
    let stray = |lowered: &mut Lowered| {
        let steps = &mut linux_plan(lowered).mounts.steps;
        let dev = steps.iter().position(|step| step.action == Action::Dev).unwrap();
        let mut step = steps[dev].clone();
        step.action = Action::Connector { source: AbsPath::new("/h/token") };
        (step.path, step.create) = (AbsPath::new("/dev/.sbxc-connect"), true);
        steps.insert(dev + 1, step);
    };
    assert_names(compiled.after(stray), "/h/token");
}
