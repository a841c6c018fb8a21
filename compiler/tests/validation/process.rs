//! Damage to a Linux plan's namespaces, limits and notification filter.

use sbxc_compiler::backend::{Lowered, Target};

use crate::support::{HOST, assert_names, compile, linux_plan};

const TARGETS: [Target; 3] = [Target::Native, Target::Bwrap, Target::Landlock];

#[test]
fn a_missing_namespace_is_caught() {
    let mut compiled = compile(Target::Native, HOST, "");
    let all = linux_plan(&mut compiled.lowered).namespaces;
    assert_eq!(all.count_ones(), 6);
    for flag in (0..32).map(|bit| 1 << bit).filter(|flag| all & flag != 0) {
        assert_names(compiled.after(|lowered| linux_plan(lowered).namespaces &= !flag), "namespaces");
    }
}

#[test]
fn a_limit_that_is_lost_or_raised_is_caught() {
    for target in TARGETS {
        let compiled = compile(target, HOST, "limit time \"5s\"\nlimit files 64");
        assert_names(compiled.after(|lowered| linux_plan(lowered).limits.milliseconds = None), "limit time");
        assert_names(compiled.after(|lowered| linux_plan(lowered).limits.files = Some(65)), "limit files");
    }
    let compiled = compile(Target::Native, HOST, "limit processes 9");
    assert_names(compiled.after(|lowered| linux_plan(lowered).limits.processes = None), "limit processes");
}

#[test]
fn calls_are_reported_exactly_when_something_listens() {
    for target in TARGETS {
        let mut observed = compile(target, HOST, "").observed();
        assert_names(observed.after(|lowered| linux_plan(lowered).notify = None), "no calls are reported");
        let filter = linux_plan(&mut observed.lowered).notify.take();
        assert_names(compile(target, HOST, "").after(|lowered| linux_plan(lowered).notify = filter), "nothing listens");
    }
}

#[test]
fn a_notification_filter_that_refuses_a_call_is_caught() {
    let refusing = |lowered: &mut Lowered| {
        let plan = linux_plan(lowered);
        plan.notify = Some(plan.seccomp.program.clone());
    };
    assert_names(compile(Target::Native, HOST, "").observed().after(refusing), "call");
}
