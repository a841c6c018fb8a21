//! Which keywords may come next. The grammar itself is asked, so no list can fall behind it.

use pest::Parser as _;
use pest::error::{ErrorVariant, InputLocation};

use crate::parse::{Grammar, Rule};

/// Every keyword, in its first spelling.
pub fn keywords() -> impl Iterator<Item = &'static str> {
    include_str!("sbx.pest").lines().filter_map(|line| line.strip_prefix("kw_")?.split(' ').next())
}

/// The keywords that can follow the start of a statement, which may be empty.
pub fn next_keywords(start: &str) -> Vec<&'static str> {
    // No rule takes this character, so the parser stops at it if it gets that far.
    let reaches_end = |words: &str| {
        let text = format!("{} \0", format!("{start} {words}").trim());
        Grammar::parse(Rule::statement, &text).is_err_and(|failure| {
            matches!(failure.variant, ErrorVariant::ParsingError { .. })
                && failure.location == InputLocation::Pos(text.len() - 1)
        })
    };
    // Where a name goes, any keyword would pass for one.
    if reaches_end("a_name") { Vec::new() } else { keywords().filter(|keyword| reaches_end(keyword)).collect() }
}
