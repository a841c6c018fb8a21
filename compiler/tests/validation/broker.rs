//! Damage to a plan that relies on the broker.

use sbxc_compiler::backend::broker::Level;
use sbxc_compiler::backend::landlock::{Allowance, rights};
use sbxc_compiler::backend::{Lowered, Target};
use sbxc_compiler::ir::Access;
use sbxc_compiler::path::AbsPath;

use crate::support::{Compiled, HOST, assert_names, linux_plan, try_compile_for};

fn compile_on(host: &str, profile: &str) -> Compiled {
    let profile = format!("read \"/usr\"\nwrite \".\"\n{profile}");
    try_compile_for(Target::Native, true, &format!("{host}\n{HOST}"), "", &profile).unwrap()
}

fn compile(profile: &str) -> Compiled {
    compile_on("landlock = 6", profile)
}

fn level(profile: &str) -> Option<Level> {
    compile(profile).lowered.artifact.broker().map(|broker| broker.level)
}

#[test]
fn the_level_is_the_lowest_that_holds_the_policy() {
    for profile in
        ["", "read \"~\"\ndeny \"~/.ssh\", \"~/absent\" sealed", "scratch \"a\"", "protect \"a\"\nallow nesting"]
    {
        assert_eq!(level(profile), None, "{profile}");
    }
    for profile in [
        "protect \"absent\" sealed",
        "deny \".env\"",
        "deny \"absent\" existing",
        "deny glob \"**/k\"",
        "git write \".\"",
    ] {
        assert_eq!(level(profile), Some(Level::Changes), "{profile}");
    }
    for profile in ["deny \".env\" sealed", "deny \"absent\"", "deny glob \"**/k\" sealed"] {
        assert_eq!(level(profile), Some(Level::Opens), "{profile}");
    }
}

#[test]
fn a_landlock_rule_that_reaches_a_writable_tree_is_caught() {
    let compiled = compile("protect \"hooks\"\nscratch \"~\"\nwrite \"~/notes\"");
    for path in ["/p", "/h"] {
        let rule = Allowance::new(Access::Write, AbsPath::new(path), None, None);
        assert_names(
            compiled.after(|lowered| linux_plan(lowered).landlock.paths.push(rule)),
            "no write but the broker's",
        );
    }
    assert_names(
        compiled.after(|lowered| linux_plan(lowered).landlock.handled_files &= !rights::TRUNCATE),
        "file rights",
    );
}

#[test]
fn mounts_that_leave_a_cap_to_a_missing_broker_are_caught() {
    let without = |lowered: &mut Lowered| (linux_plan(lowered).broker, linux_plan(lowered).notify) = (None, None);
    assert_names(compile("protect \"hooks\"").after(without), "/p/hooks");
    assert_names(
        compile("protect \"hooks\"").after(|lowered| linux_plan(lowered).notify = None),
        "no calls are reported",
    );
}

#[test]
fn a_sealed_deny_needs_every_open() {
    let mut changes = compile("deny \".env\"");
    let plan = linux_plan(&mut changes.lowered).clone();
    let sealed = compile("deny \".env\" sealed");
    assert_names(sealed.after(|lowered| linux_plan(lowered).notify = plan.notify.clone()), "system call");
    assert_names(sealed.after(|lowered| *linux_plan(lowered) = plan), "a path that the host can replace");
}

#[test]
fn a_way_that_the_broker_does_not_watch_is_caught() {
    let compiled = compile("protect \"a/b/absent/x\" existing\nprotect \"link/rc\"");
    let ways = |lowered: &mut Lowered| std::mem::take(&mut linux_plan(lowered).broker.as_mut().unwrap().ways);
    for path in ["/p/a", "/p/a/b/absent", "/p/link", "/p/real"] {
        let mismatch = compiled.after(|lowered| {
            let mut kept = ways(lowered);
            kept.remove(&AbsPath::new(path)).unwrap();
            linux_plan(lowered).broker.as_mut().unwrap().ways = kept;
        });
        assert_names(mismatch, &format!("`{path}`"));
    }
}

#[test]
fn a_change_to_any_operand_of_the_filter_is_caught() {
    for (arch, abi) in [("x86_64", 6), ("aarch64", 6), ("x86_64", 2)] {
        for profile in ["protect \"hooks\"", "deny \".env\" sealed"] {
            let compile = || compile_on(&format!("arch = '{arch}'\nlandlock = {abi}"), profile);
            for mut compiled in [compile(), compile().observed()] {
                for start in (0..linux_plan(&mut compiled.lowered).notify.as_ref().unwrap().len()).step_by(8) {
                    let mismatch =
                        compiled.after(|lowered| linux_plan(lowered).notify.as_mut().unwrap()[start + 4] ^= 1);
                    assert!(mismatch.is_some(), "{arch}, {profile}: instruction {}", start / 8);
                }
            }
        }
    }
}
