//! Whatever the bytes, parsing ends, every span lies in the text, and no message speaks of pest.
//!
//! Every run tries the same cases. `PROPTEST_CASES` asks for more.

#![allow(clippy::unwrap_used, clippy::indexing_slicing, reason = "a test fails by panicking")]

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use sbxc_grammar::ast::Span;
use sbxc_grammar::{decode, parse};

const VALID: &str = r#"sbx 1
# Une remarque: é, 日本.
use "std/system"
param name = "x"
let config = env XDG_CONFIG_HOME split ":" or "~/.config"
read "~/notes",
  "é\u{e9}\xff\n" except "~/notes/private" required
git write "." with worktrees
deny glob "**/.env" except "**/node_modules"
when linux {
  deny "${config}/agent" materialise { expose "a" or refuse because "b" }
}
override env keep "A*" because "c"
env set A = "b"
listen 3000, 4000
limit time "30s"
expect cannot read "~/.aws"
"#;
const GRAMMAR: &str = include_str!("../src/sbx.pest");
const PUNCTUATION: &[&str] = &[
    "\n",
    "\n",
    "\r",
    "\t",
    "{",
    "}",
    ",",
    "=",
    "#",
    "\"",
    "\"a\"",
    "\"${a}\"",
    "\"${\"",
    "\"\\é\"",
    "\"\\u{d800}\"",
    "\"\\x4\"",
    "'a'",
    "“a”",
    "\\",
    "/a",
    "~",
    ";",
    "0",
    "1",
    "99999999999999999999999",
    "é",
    "\u{202e}",
    "\u{feff}",
    "\0",
];
/// The names of rules that are not also words of a message or of the language.
const JARGON: &[&str] = &["kw_", "EOI", "SOI", "WHITESPACE", "ASCII_", "Rule::", "env_", "deny_", "from_env"];

fn token() -> impl Strategy<Value = &'static str> {
    let keywords = GRAMMAR.lines().filter_map(|line| line.strip_prefix("kw_")?.split(' ').next());
    prop_oneof![select(keywords.collect::<Vec<_>>()), select(PUNCTUATION)]
}

fn mutated() -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec((any::<Index>(), 0..8usize, prop::option::of(token())), 1..5).prop_map(|edits| {
        let mut bytes = VALID.as_bytes().to_vec();
        for (at, length, token) in edits {
            let start = at.index(bytes.len());
            bytes.splice(start..bytes.len().min(start + length), token.unwrap_or_default().bytes());
        }
        bytes
    })
}

/// Every span of a tree, found in its debug form so that a new kind of node cannot be missed.
fn spans(tree: &impl std::fmt::Debug) -> Vec<Span> {
    let span = |rest: &str| {
        let (start, end) = rest.split_once(" }")?.0.split_once(", end: ")?;
        Some(Span { start: start.parse().ok()?, end: end.parse().ok()? })
    };
    format!("{tree:?}").split("Span { start: ").skip(1).filter_map(span).collect()
}

fn parses_or_explains(bytes: &[u8]) -> Result<(), TestCaseError> {
    let (text, encoding_error) = decode(bytes);
    let (statements, mut errors) = parse(&text);
    errors.extend(encoding_error);
    for span in spans(&statements).into_iter().chain(errors.iter().map(|error| error.span)) {
        prop_assert!(text.get(span.start..span.end).is_some(), "{:?} is not in {:?}", span, text);
    }
    for error in &errors {
        let said = format!("{} {}", error.message, error.help);
        // A message may quote the user.
        let leaked = JARGON.iter().find(|word| said.contains(**word) && !text.contains(**word));
        prop_assert!(leaked.is_none() && !error.message.is_empty() && !error.help.is_empty(), "{:?}", error);
    }
    let is_blank = text.lines().map(str::trim).all(|line| line.is_empty() || line.starts_with('#'));
    prop_assert!(is_blank || !statements.is_empty() || !errors.is_empty(), "{:?} was ignored", text);
    Ok(())
}

#[test]
fn the_profile_that_is_mutated_is_valid() {
    let (statements, errors) = parse(VALID);
    assert_eq!(errors, []);
    assert!(spans(&statements).len() > 2 * statements.len());
}

#[test]
fn a_profile_cut_short_anywhere_parses_or_is_explained() {
    for end in 0..VALID.len() {
        parses_or_explains(&VALID.as_bytes()[..end]).unwrap();
    }
}

#[test]
fn endless_repetition_exhausts_no_stack() {
    for unit in ["{", "}", "when linux {\n", "\"", "\"a\",", "#\n", "\\", "${"] {
        for lead in ["", "read ", "read \""] {
            parses_or_explains((lead.to_owned() + &unit.repeat(20_000)).as_bytes()).unwrap();
        }
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn arbitrary_bytes_parse_or_are_explained(
        mark in select(vec![&b""[..], b"", b"\xff\xfe", b"\xfe\xff", b"\xef\xbb\xbf", b"a\0", b"\r\n\r"]),
        bytes in prop::collection::vec(any::<u8>(), 0..64),
    ) {
        parses_or_explains(&[mark, &bytes].concat())?;
    }

    #[test]
    fn token_soup_parses_or_is_explained(tokens in prop::collection::vec(token(), 0..40), gap in select(&[" ", ""][..])) {
        parses_or_explains(tokens.join(gap).as_bytes())?;
    }

    #[test]
    fn a_mutated_profile_parses_or_is_explained(bytes in mutated()) {
        parses_or_explains(&bytes)?;
    }
}
