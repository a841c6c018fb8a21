//! Damaged bubblewrap arguments and native plans.

use sbxc_compiler::backend::bwrap::{self, Group, Word};
use sbxc_compiler::backend::mounts::{Action, MountPlan};
use sbxc_compiler::backend::{Artifact, Lowered, Target, native};
use sbxc_compiler::path::AbsPath;

use crate::support::{HOST, PROFILE, assert_names, compile};

fn groups(lowered: &mut Lowered) -> &mut Vec<Group> {
    let Artifact::Bwrap(_, groups) = &mut lowered.artifact else { panic!("not for bubblewrap") };
    groups
}

fn plan(lowered: &mut Lowered) -> &mut MountPlan {
    let Artifact::Native(plan) = &mut lowered.artifact else { panic!("not native") };
    &mut plan.mounts
}

fn text(groups: &[Group]) -> String {
    bwrap::flatten(groups).iter().map(|word| format!("{word} ")).collect()
}

/// The mismatch once the first `old` in the arguments is `new`.
fn replacing(host: &str, old: &str, new: &str) -> Option<String> {
    compile(Target::Bwrap, host, PROFILE).after(|lowered| {
        let before = text(groups(lowered));
        assert!(before.contains(old), "{before}");
        let words = before.replacen(old, new, 1).split_whitespace().map(|word| Word::Text(word.into())).collect();
        *groups(lowered) = vec![Group { words, rule: None }];
    })
}

#[test]
fn regrouping_the_arguments_changes_nothing() {
    assert_eq!(replacing(HOST, "--unshare-net", "--unshare-net"), None);
}

#[test]
fn each_fault_in_the_arguments_is_named() {
    let mask = "--ro-bind /dev/null /p/.env";
    for (old, new, named) in [
        (mask, "", "`/p/.env` the policy says no access, but the output gives the host's file, writable"),
        (mask, "--dev-bind /dev/null /p/.env", "the host's `/dev/null`"),
        (mask, "--ro-bind /dev/null /p/.env --bind /p /p", "`/p/"),
        (mask, "--ro-bind /dev/null /p/.env --ro-bind /dev/null /p/real/new", "`/p/real/new`"),
        ("--ro-bind /usr /usr", "--bind /usr /usr", "`/usr` the policy says read"),
        ("--ro-bind /usr /usr", "--ro-bind /h/.ssh /usr", "the host's `/h/.ssh`"),
        ("--bind /private/tmp", "--ro-bind /private/tmp", "`/private/tmp` the policy says write"),
        ("--bind /p/a/b /p/a/b", "", "`/p/a/b` the policy says pinned"),
        ("--ro-bind /dev/null /usr/daemon", "", "the host's socket"),
        ("0111 --dir /h/agent", "0755 --dir /h/agent", "mode 755"),
        ("0111 --dir /h/agent", "0000 --dir /h/agent", "`/h/agent"),
        ("--remount-ro /p/absent", "", "`/p/absent`"),
        ("--remount-ro / ", "", "`/` the policy says no access"),
        ("--symlink usr/bin", "--symlink h/.ssh", "`/bin`"),
        ("--proc /proc", "--ro-bind /proc /proc", "`/proc`"),
        ("--unshare-net", "", "the network"),
        ("--unshare-pid", "", "`--unshare-pid` is missing"),
        ("--unshare-net", "--unshare-net --share-net", "`--share-net` is not known"),
        ("--cap-drop ALL", "--cap-drop CAP_CHOWN", "capabilities"),
    ] {
        assert_names(replacing(HOST, old, new), named);
    }
}

#[test]
fn root_needs_a_read_only_proc() {
    assert_names(replacing(&format!("root = true{HOST}"), "--remount-ro /proc", ""), "a writable proc");
}

#[test]
fn every_argument_group_matters_unless_listed() {
    let mut compiled = compile(Target::Bwrap, HOST, PROFILE);
    let all = groups(&mut compiled.lowered).clone();
    let spare = (0..all.len()).filter(|index| compiled.after(|lowered| _ = groups(lowered).remove(*index)).is_none());
    let spare: Vec<_> = spare.map(|index| text(&all[index..=index])).collect();
    let harmless = [
        // Bubblewrap makes missing parents itself.
        "--perms 0755 --dir /h ",
        // Left out of a shadow, a denied name still gives an error.
        "--perms 0000 --dir /h/.ssh ",
        "--ro-bind /dev/null /h/token ",
        // The second bind only avoids `EXDEV`.
        "--bind /p /p ",
        "--perms 0755 --dir /private ",
        // Without it sbxc's init is not process 1, and refuses to start the command.
        "--as-pid-1 ",
    ];
    assert_eq!(spare, harmless);
}

#[test]
fn every_native_step_matters_unless_listed() {
    let mut compiled = compile(Target::Native, HOST, PROFILE);
    let all = plan(&mut compiled.lowered).clone();
    let without = |index| compiled.after(|lowered| _ = plan(lowered).steps.remove(index));
    let spare = all.steps.iter().enumerate().filter(|(index, _)| without(*index).is_none());
    // Left out of a shadow, a denied name still gives an error; the second bind only avoids `EXDEV`.
    let harmless = [r#"directory "/h/.ssh" mode 000"#, r#"mask file "/h/token""#, r#"bind "/p" writable"#];
    assert_eq!(spare.map(|(_, step)| native::describe(step)).collect::<Vec<_>>(), harmless);
    assert_eq!(all.preparation.len(), 3);
    for (index, step) in all.preparation.iter().enumerate() {
        let mismatch = compiled.after(|lowered| _ = plan(lowered).preparation.remove(index));
        assert_names(mismatch, &format!("`{}`", step.path));
    }
}

#[test]
fn a_mask_before_the_bind_that_covers_it_is_caught() {
    let compiled = compile(Target::Native, HOST, "write \".\"\ndeny \"hooks\", \"a/b/secret\"");
    let mismatch = compiled.after(|lowered| {
        let steps = &mut plan(lowered).steps;
        let bind = steps.iter().rposition(|step| step.path.bytes() == b"/p").unwrap();
        assert_eq!(steps[bind + 1].action, Action::MaskDirectory);
        steps.swap(bind, bind + 1);
    });
    assert_names(mismatch, "`/p/a/b/secret` the policy says no access");
}

#[test]
fn a_copy_of_another_file_is_caught() {
    let compiled = compile(Target::Native, HOST, PROFILE);
    let mismatch = compiled.after(|lowered| plan(lowered).inputs[0].from = Some(AbsPath::new("/h/token")));
    assert_names(mismatch, "`/h/agent/config` the policy says a copy");
}

#[test]
fn a_copy_that_may_be_missing_needs_a_mask_beneath_it() {
    let profile = "write \".\"\nuse \"std/base\"\noverride expose \".env\" or warn because \"test\"";
    let compiled = crate::support::try_compile(Target::Native, HOST, "deny \".env\"", profile).unwrap();
    let mismatch = compiled.after(|lowered| plan(lowered).steps.retain(|step| step.action != Action::MaskFile));
    assert_names(mismatch, "with the host's file beneath it");
}

#[test]
fn a_grade_that_is_too_good_is_caught() {
    for (target, profile, named) in [
        (Target::Native, "write \".\"\ndeny \"hooks\"", "`/p/hooks` the policy says sealed"),
        (Target::Bwrap, "write \".\"\nprotect \"link/rc\"", "`/p/link` the policy says pinned"),
    ] {
        assert_names(compile(target, HOST, profile).when_all_sealed(), named);
    }
}

#[test]
fn a_scratch_directory_with_no_size_or_too_much_is_caught() {
    let compiled = compile(Target::Bwrap, HOST, "scratch \"/tmp\"\nlimit scratch \"8M\"");
    for size in ["0", "4198400"] {
        let resize = |lowered: &mut Lowered| {
            let is_sized = |group: &&mut Group| group.spell(|_| 0).next().is_some_and(|word| *word == *b"--size");
            groups(lowered).iter_mut().find(is_sized).unwrap().words[1] = Word::Text(size.into());
        };
        assert_names(compiled.after(resize), "limit scratch");
    }
}
