//! Cases that the generator seldom hits, judged in the same way.

use crate::case::Case;
use crate::oracle::Counts;
use crate::reference::machine::Node;
use crate::tree::Tree;
use crate::{Outcome, quiet, support, try_case};

/// Each entry is `directory/`, `link -> target` or `file`.
fn assert_agrees(entries: &[&str], profile: &str, base: &str) {
    let node = |entry: &&str| match (entry.strip_suffix('/'), entry.split_once(" -> ")) {
        (Some(path), _) => (path.into(), Node::Directory),
        (_, Some((path, target))) => (path.into(), Node::Link(target.into())),
        _ => ((*entry).into(), Node::File(format!("contents of {entry}"))),
    };
    let case =
        Case { tree: Tree(entries.iter().map(node).collect()), files: [vec![profile.into()], vec![base.into()]] };
    let check = |fixture: &mut support::Fixture| match try_case(&case, fixture, |compiled, fixture| {
        quiet::run(&case, compiled, fixture, &mut Counts::default())
    }) {
        Ok(Outcome::Ran) => {}
        Ok(Outcome::Rejected) => panic!("{case}was rejected"),
        Err(mismatches) => panic!("{case}{mismatches}"),
    };
    support::under_mounts_alone(check);
    support::under_broker(check);
}

#[test]
fn an_exposure_of_a_directory_hides_no_grant_beneath_it() {
    assert_agrees(&["a/", "a/b/", "a/b/c"], "deny \"a\" {\n expose \"b\" or warn\n read \"b/c\"\n}", "");
}

#[test]
fn an_exposure_is_there_past_a_denied_symlink() {
    assert_agrees(&["a/", "a/l -> ../b", "b/", "b/c"], r#"deny "a" { expose "l/c" or refuse }"#, "");
}

#[test]
fn a_protected_scratch_directory_with_no_mount_point_is_graded_narrower() {
    assert_agrees(&["a/"], "write \".\"\nprotect \"a\"\nscratch \"a/b\"", "");
}

#[test]
fn a_scratch_directory_is_made_with_its_parents_in_a_shadow() {
    assert_agrees(&["a/"], "read \".\"\nscratch \"a/b/c\"", "");
}

#[test]
fn a_denied_grant_deep_in_a_scratch_directory_is_masked() {
    assert_agrees(&["a/", "a/b/", "a/b/c"], "scratch \"a\"\ndeny \"a/b/c\"", r#"read "a/b/c""#);
}

#[test]
fn a_scratch_directory_inside_another_can_be_written() {
    assert_agrees(&["a/"], "read \".\"\nscratch \"a\", \"a/b\"", "");
}
