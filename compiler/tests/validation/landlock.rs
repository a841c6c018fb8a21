//! Damage to the `landlock` target's rules.

use sbxc_compiler::ir::Access;
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::target::grade::Grades;
use sbxc_compiler::target::landlock::Allowance;
use sbxc_compiler::target::{Artifact, Lowered, Target};

use crate::support::{HOST, PROFILE, assert_names, compile};

fn rules(lowered: &mut Lowered) -> &mut Vec<Allowance> {
    let Artifact::Landlock(_, rules) = &mut lowered.artifact else { panic!("not for Landlock") };
    rules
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
        let extra = Allowance { access, path: AbsPath::new(path), socket: false, identity: None, rule: None };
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
    assert_names(compiled.after(|lowered| lowered.grades = Grades::default()), "/p/.env");
}

#[test]
fn the_seccomp_program_of_a_mount_target_would_leave_the_network_open() {
    let Artifact::Native(native) = compile(Target::Native, HOST, "").lowered.artifact else { panic!("not native") };
    let swap = |lowered: &mut Lowered| {
        let Artifact::Landlock(plan, _) = &mut lowered.artifact else { panic!("not for Landlock") };
        plan.seccomp = native.seccomp;
    };
    assert_names(compile(Target::Landlock, HOST, "").after(swap), "system call");
}
