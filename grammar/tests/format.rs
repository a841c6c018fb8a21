//! The canonical style by example, and its laws: the same tree, the same comments, and a fixed point.

#![allow(clippy::unwrap_used, clippy::indexing_slicing, reason = "a test fails by panicking")]

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use sbxc_grammar::{format, parse};

/// Each source, and what it becomes.
const STYLE: &[(&str, &str)] = &[
    ("", ""),
    (" \n\t\n", ""),
    ("\n\n\tread\t\"a\" ,\"b\"except\"c\"  required  ", "read \"a\", \"b\" except \"c\" required\n"),
    ("let a=env B or\"c\"\nlisten 1,2", "let a = env B or \"c\"\nlisten 1, 2\n"),
    ("write \" a \t\" materialize", "write \" a \t\" materialize\n"),
    ("#a  \n\n\n\n  #\tb\nconnect any\t# c\n\n\n", "#a\n\n#\tb\nconnect any # c\n"),
    ("read \"#a\\\"\",\"\\\\\"#\"b\" ,{", "read \"#a\\\"\", \"\\\\\" #\"b\" ,{\n"),
    ("read \"a\",\n\"b\", \"c\",\n\n\n        \"d\"", "read \"a\",\n  \"b\", \"c\",\n\n  \"d\"\n"),
    ("read \"a\",# b\n# c\n\"d\"#e\n  # f", "read \"a\", # b\n  # c\n  \"d\" #e\n# f\n"),
    ("when linux{deny\"a\"{read\"b\"}}", "when linux { deny \"a\" { read \"b\" } }\n"),
    ("when linux {\n\n\nconnect any\n\n}", "when linux {\n  connect any\n}\n"),
    ("when linux { read \"a\",\n\"b\" }", "when linux {\n  read \"a\",\n    \"b\"\n}\n"),
    ("when linux { deny \"a\" {\nread \"b\" } } # c", "when linux {\n  deny \"a\" {\n    read \"b\"\n  }\n} # c\n"),
    ("deny \"a\" {\n\n}", "deny \"a\" {}\n"),
    ("deny \"a\" {\n# b\n}", "deny \"a\" {\n  # b\n}\n"),
    ("deny \"a\" # b\n# c\n{ # d\nread \"e\"\n}", "deny \"a\" { # b\n  # c\n  # d\n  read \"e\"\n}\n"),
];

#[test]
fn each_source_takes_the_canonical_style() {
    for (source, expected) in STYLE {
        assert_eq!(format(source).as_deref(), Ok(*expected), "{source:?}");
    }
}

#[test]
fn a_line_is_broken_only_past_120_characters() {
    let list = |length| format!("read \"a\", \"{}\" required\n", "é".repeat(length));
    assert_eq!(list(99).trim_end().chars().count(), 120);
    assert_eq!(format(&list(99)).unwrap(), list(99));
    assert_eq!(format(&list(100)).unwrap(), list(100).replace(", ", ",\n  "));

    let block = |length| format!("deny \"a\" {{ read \"{}\" }}\n", "é".repeat(length));
    assert_eq!(block(100).trim_end().chars().count(), 120);
    assert_eq!(format(&block(100)).unwrap(), block(100));
    assert_eq!(format(&block(101)).unwrap(), block(101).replace("{ ", "{\n  ").replace(" }", "\n}"));
}

#[test]
fn a_text_with_errors_is_not_formatted() {
    for source in ["raed \"a\"", "read \"a\",", "when linux {", "read \"\\q\"", "sbx 2"] {
        assert_eq!(format(source), Err(parse(source).1), "{source}");
    }
}

/// `S` stands for a string, `L` for a list of them, and `_` for space that may be left out.
const STATEMENTS: &[&str] = &[
    "use_S",
    "param a_=_S",
    "let a_=_env B split_S_or_S",
    "read_L",
    "write_L_except_L_materialize required",
    "git write_S_with worktrees",
    "deny glob_L_except_L",
    "protect_L_existing sealed",
    "expose_S_or warn because_S",
    "override env keep_L_because_S",
    "env default A_=_S",
    "connect any",
    "deny connect_L",
    "listen 1_,_02",
    "limit files 1024",
    "expect cannot socket_L",
];
const STRINGS: &[&str] = &["", "a", " b\t", "#", "{ , }", "\\\"", "\\\\", "${a}", "é日本😀", "\\u{e9}\\xff"];

fn pick(choices: &'static [&str]) -> BoxedStrategy<String> {
    select(choices).prop_map(String::from).boxed()
}

fn joined(parts: Vec<BoxedStrategy<String>>) -> BoxedStrategy<String> {
    parts.prop_map(|parts| parts.concat()).boxed()
}

fn several(part: BoxedStrategy<String>, most: usize) -> BoxedStrategy<String> {
    prop::collection::vec(part, 0..=most).prop_map(|parts| parts.concat()).boxed()
}

/// Every comment holds a `§`, which nothing else does.
fn line_end() -> BoxedStrategy<String> {
    let comment = (0..1000, select(&["", " \t", " \"", ", }", " {", " \\"][..]));
    let comment = comment.prop_map(|(number, tail)| format!("#§{number}{tail}\n"));
    joined(vec![pick(&["", " ", "\t "]), prop_oneof![2 => Just("\n".into()), 1 => comment].boxed()])
}

fn filled(template: &str) -> BoxedStrategy<String> {
    let string = || prop_oneof![3 => pick(STRINGS), 1 => "x{20,70}"].prop_map(|text| format!("\"{text}\"")).boxed();
    let gap = || prop_oneof![2 => pick(&["", " "]), 1 => several(line_end(), 3)].boxed();
    let part = |character| match character {
        'S' => string(),
        'L' => joined(vec![string(), several(joined(vec![filled("_,"), string()]), 4)]),
        ',' => joined(vec![pick(&[","]), gap()]),
        'G' => gap(),
        '_' => pick(&["", " ", "  \t"]),
        ' ' => pick(&[" ", "\t", "   "]),
        other => Just(other.to_string()).boxed(),
    };
    joined(template.chars().map(part).collect())
}

fn profile() -> BoxedStrategy<String> {
    let lines = |statement| several(joined(vec![filled("_"), statement, line_end(), several(line_end(), 2)]), 3);
    let simple = prop::strategy::Union::new(STATEMENTS.iter().map(|template| filled(template)));
    let statement = simple.prop_recursive(3, 12, 2, move |inner| {
        let head = prop_oneof![filled("when linuxG{G"), filled("deny_LG{G")].boxed();
        joined(vec![head, prop_oneof![inner.clone(), lines(inner)].boxed(), filled("G}")])
    });
    joined(vec![several(line_end(), 2), lines(statement.clone().boxed()), statement.boxed(), filled("G")])
}

/// The tree's debug form without its spans, so that a new kind of node cannot be missed.
fn meaning(text: &str) -> String {
    let (statements, errors) = parse(text);
    assert_eq!(errors, [], "{text}");
    let tree = format!("{statements:?}");
    tree.split("Span { start: ").map(|rest| rest.trim_start_matches(|c| "0123456789, end:".contains(c))).collect()
}

fn comments(text: &str) -> Vec<&str> {
    text.lines().filter_map(|line| Some(line.split_once("#§")?.1.trim_end())).collect()
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::with_cases(1000) })]

    #[test]
    fn formatting_keeps_the_tree_and_the_comments_and_is_idempotent(source in profile()) {
        let formatted = format(&source).unwrap();
        prop_assert_eq!(meaning(&formatted), meaning(&source));
        prop_assert_eq!(comments(&formatted), comments(&source));
        prop_assert_eq!(&format(&formatted).unwrap(), &formatted);
        prop_assert!(!formatted.contains("\n\n\n") && !formatted.contains(" \n") && formatted.ends_with('\n'));
    }

    #[test]
    fn indentation_makes_no_difference(source in profile(), indent in select(&["", "\t", "     "][..])) {
        let moved: String = source.lines().map(|line| format!("{indent}{}{indent}\n", line.trim())).collect();
        prop_assert_eq!(format(&moved), format(&source));
    }
}
