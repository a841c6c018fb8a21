//! No policy on any host gives a mismatch.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use sbxc_compiler::backend::Target;
use sbxc_compiler::diagnostic::Code;

use crate::support::try_compile_for;

/// Few names, so that rules meet.
fn relative(depth: usize) -> impl Strategy<Value = String> {
    prop::collection::vec(select(vec!["a", "a", "b", "c"]), 1..=depth).prop_map(|names| names.join("/"))
}

fn below_top() -> impl Strategy<Value = String> {
    (select(vec!["/p", "/p", "/h", "/a"]), relative(3)).prop_map(|(top, rest)| format!("{top}/{rest}"))
}

fn path() -> impl Strategy<Value = String> {
    prop_oneof![
        12 => below_top(),
        5 => select(vec!["/p", "/h", "/a"]).prop_map(String::from),
        1 => select(vec!["/", "/dev", "/dev/shm", "/dev/kvm", "/dev/null", "/p/a/../b", "/p/é", "/p/.git", "/p/.git/hooks"]).prop_map(String::from),
    ]
}

fn host() -> impl Strategy<Value = String> {
    let kind = select(vec!["dirs", "dirs", "dirs", "dirs", "files", "files", "links", "links", "sockets", "devices"]);
    let entries = prop::collection::vec((below_top(), kind, prop_oneof![path(), relative(2)]), 0..20);
    (entries, any::<bool>(), select(vec![0, 9])).prop_map(|(entries, root, landlock)| {
        let mut tree = BTreeMap::from([("/dev/kvm".to_owned(), ("devices", String::new()))]);
        for file in ["HEAD", "config", "objects/pack", "refs/stash"] {
            tree.insert(format!("/p/.git/{file}"), ("files", String::new()));
        }
        for (path, kind, target) in entries {
            let within = |inner: &str, outer: &str| format!("{inner}/").starts_with(&format!("{outer}/"));
            if !tree.iter().any(|(known, (is, _))| within(known, &path) || (*is != "dirs" && within(&path, known))) {
                tree.insert(path, (kind, target));
            }
        }
        let of = |wanted: &'static str| tree.iter().filter(move |(_, (kind, _))| *kind == wanted);
        let mut text = format!("home = '/h'\ncwd = '/p'\nroot = {root}\nlandlock = {landlock}\n");
        for kind in ["dirs", "files", "sockets", "devices"] {
            text += &format!("{kind} = {:?}\n", of(kind).map(|(path, _)| path).collect::<Vec<_>>());
        }
        text += "[links]\n";
        text.extend(of("links").map(|(path, (_, target))| format!("{path:?} = {target:?}\n")));
        text
    })
}

fn statement() -> impl Strategy<Value = String> {
    let shapes = vec![
        "read 'P'",
        "read 'P'",
        "write 'P'",
        "write 'P'",
        "write '/p'",
        "read '/h'",
        "write 'P' materialise",
        "read 'P' except 'P/R'",
        "write 'P' except 'P/R'",
        "scratch 'P'",
        "device 'P'",
        "deny 'P/R'",
        "deny 'P'",
        "deny 'P' existing",
        "deny 'P' sealed",
        "deny 'P' materialise",
        "protect 'P'",
        "protect 'P' existing",
        "deny 'P' { read 'R' }",
        "deny 'P' {\n write 'R'\n read 'S'\n}",
        "deny 'P' {\n expose 'R' or warn\n read 'S'\n}",
        "deny 'P' { expose 'R' or refuse }",
        "deny glob 'P/G'",
        "protect glob 'P/G'",
        "protect glob 'P/G' except 'P/R'",
        "deny glob 'P/G' except 'P/**/R'",
        "override read 'P' because 'test'",
        "override write 'P' because 'test'",
        "override expose 'P' or warn because 'test'",
        "allow nesting",
        "connect any",
        "socket 'P'",
        "override socket 'P' because 'test'",
        "connect 'a.test', 'localhost:31328'",
        "deny connect 'localhost'",
        "listen 31329",
        "allow keychain",
        "allow loopback",
        r#"allow shm "/a*", "/b""#,
        r#"allow shm read "/c*""#,
        r#"allow mach register "a.*""#,
        "git write '/p'",
        "git read '/p'",
    ];
    let globs = select(vec!["*", "**/b", "*/c", "[ab]", "?/**/a", "**/a/b", "**/.*", "*a**b"]);
    (select(shapes), path(), relative(2), relative(2), globs).prop_map(|(shape, path, first, second, glob)| {
        shape.replace('\'', "\"").replace('P', &path).replace('R', &first).replace('S', &second).replace('G', glob)
    })
}

fn never_mismatches(target: Target, offers_broker: bool) {
    let statements = |most| prop::collection::vec(statement(), 0..most).prop_map(|lines| lines.join("\n"));
    // `PROPTEST_CASES` asks for a longer search.
    let cases = Config::default().cases.max(2000);
    let config = Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let accepted = std::cell::Cell::new(0);
    let outcome = TestRunner::new(config).run(&(host(), statements(4), statements(6)), |(host, base, profile)| {
        match try_compile_for(target, offers_broker, &host, &base, &format!("use \"std/base\"\n{profile}")) {
            Ok(_) => accepted.set(accepted.get() + 1),
            Err(errors) => {
                let mismatch = errors.iter().find(|error| error.code == Code::Mismatch);
                prop_assert_eq!(mismatch.map(|error| &error.message), None);
            }
        }
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    assert!(accepted.get() > cases / 3, "only {} policies compiled", accepted.get());
}

#[test]
fn native_plans_agree_with_the_evaluator() {
    never_mismatches(Target::Native, false);
}

#[test]
fn bubblewrap_arguments_agree_with_the_evaluator() {
    never_mismatches(Target::Bwrap, false);
}

#[test]
fn sbpl_agrees_with_the_evaluator() {
    never_mismatches(Target::Seatbelt, false);
}

#[test]
fn landlock_rules_agree_with_the_evaluator() {
    never_mismatches(Target::Landlock, false);
}

#[test]
fn plans_with_the_broker_agree_with_the_evaluator() {
    never_mismatches(Target::Native, true);
    never_mismatches(Target::Bwrap, true);
}
