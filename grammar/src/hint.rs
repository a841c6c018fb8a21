//! Turns a parse failure into a message in the user's vocabulary, with what to write instead.

use pest::error::{Error, ErrorVariant, InputLocation};

use crate::error::{ErrorKind, SyntaxError};
use crate::parse::Rule;
use crate::string::is_invisible;

/// Each word that can start a statement, with an example.
const STATEMENTS: &[(&str, &str)] = &[
    ("read", r#"read "path", "other" except "path/private""#),
    ("write", r#"write "path", "other" except "path/private""#),
    ("deny", r#"deny "path", "other""#),
    ("protect", r#"protect "path", "other""#),
    ("use", r#"use "std/system""#),
    ("scratch", r#"scratch "/tmp""#),
    ("git", r#"git write "." with worktrees"#),
    ("env", r#"env keep "PATH"` or `env set NAME = "value""#),
    ("let", r#"let name = "value"` or `let name = env VARIABLE or "default""#),
    ("param", r#"param name = "default""#),
    ("when", "when linux { … }"),
    ("override", r#"override read "path" because "reason""#),
    ("expose", r#"expose "file" or warn` or `expose "file" or refuse"#),
    ("device", r#"device "/dev/kvm""#),
    ("socket", r#"socket "path""#),
    ("connect", r#"connect "host:443"` or `connect any"#),
    ("request", r#"request GET, HEAD "host/path/**""#),
    ("secret", r#"secret API_TOKEN for "host""#),
    ("listen", "listen 3000"),
    ("ask", r#"ask connect "*""#),
    ("journal", r#"journal ".""#),
    ("allow", "allow debugging"),
    ("limit", r#"limit time "30s"` or `limit files 1024"#),
    ("expect", r#"expect cannot read "path""#),
    ("sbx", "sbx 1"),
];

/// What other languages call our statements.
const SYNONYMS: &[(&str, &str)] = &[
    ("include", "use"),
    ("import", "use"),
    ("block", "deny"),
    ("hide", "deny"),
    ("readonly", "read"),
    ("ro", "read"),
    ("rw", "write"),
    ("tmpfs", "scratch"),
    ("if", "when"),
    ("network", "connect"),
];

/// The candidate that `word` is most likely a typo of.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if word.len() > 100 {
        return None;
    }
    let word = word.to_lowercase();
    candidates
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(word.len()) <= 8)
        .map(|candidate| (strsim::damerau_levenshtein(&word, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= (word.len() + 1).max(3) / 3)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}

/// `text` starts with the statement that failed, at `offset` in the source.
pub(crate) fn explain(text: &str, offset: usize, failure: &Error<Rule>) -> SyntaxError {
    let (InputLocation::Pos(at) | InputLocation::Span((at, _))) = failure.location;
    let expected = match &failure.variant {
        ErrorVariant::ParsingError { positives, .. } => positives.as_slice(),
        ErrorVariant::CustomError { .. } => &[],
    };
    let (before, after) = text.split_at_checked(at).unwrap_or((text, ""));
    let found = token(after);
    let mut span = at..at + found.len();
    let wants_string = expected.contains(&Rule::string);
    let (message, help) = if let Some(advice) = bad_character(found, wants_string) {
        advice
    } else if at == 0 {
        unknown_statement(found)
    } else if let Some(comma) = dangling_comma(before, found) {
        span = comma..comma + 1;
        ("this list ends with a comma".into(), "remove it, or add the next item".into())
    } else {
        if found.is_empty() {
            let end = before.trim_end().len();
            span = before.trim_end().char_indices().next_back().map_or(0, |(at, _)| at)..end;
        }
        unexpected(token(text), found, expected)
    };
    SyntaxError::new(ErrorKind::Syntax, offset + span.start..offset + span.end, message, help)
}

/// The word, string or stray character that `text` starts with; empty at the end of a statement.
fn token(text: &str) -> &str {
    let line = text.split('\n').next().unwrap_or_default();
    let mut characters = line.chars();
    let length = match characters.next() {
        None | Some('#') => 0,
        Some('"') => characters.as_str().find('"').map_or(line.len(), |end| end + 2),
        Some(first) if first.is_whitespace() || is_invisible(first) || ",{}=;".contains(first) => first.len_utf8(),
        Some(_) => line.find([' ', '\t', ',', '{', '}', '"', '#', ';', '=']).unwrap_or(line.len()),
    };
    line.get(..length).unwrap_or(line)
}

/// The comma of a list whose next item, if any, would stand on a later line.
fn dangling_comma(before: &str, found: &str) -> Option<usize> {
    let ends_here = found.is_empty() || found == "}" || STATEMENTS.iter().any(|(w, _)| *w == found);
    let code = before.trim_end();
    (ends_here && code.ends_with(',')).then(|| code.len() - 1)
}

fn bad_character(found: &str, wants_string: bool) -> Option<(String, String)> {
    let straight = "strings stand between straight double quotes, as in `\"text\"`";
    let (message, help) = match found.chars().next()? {
        '“' | '”' | '„' | '‘' | '’' | '«' | '»' => ("curly quotes do not make a string", straight),
        '\'' | '`' => ("single quotes do not make a string", straight),
        '"' if wants_string && found.contains(['“', '”']) => ("this string is closed by a curly quote", straight),
        '"' if wants_string => ("this string is not closed on its line", "add a `\"`; a line break inside is `\\n`"),
        ';' => ("statements do not end with `;`", "remove it, and write one statement a line"),
        '/' if !wants_string && (found.starts_with("//") || found.starts_with("/*")) => {
            ("this is not how a comment starts", "a comment starts with `#`")
        }
        '"' => return None,
        _ => {
            let odd = found.chars().find(|c| c.is_whitespace() || is_invisible(*c))?;
            let what = if odd == '\u{a0}' { "a no-break space" } else { "an invisible character" };
            let message = format!("{what} (U+{:04X}) stands here", u32::from(odd));
            return Some((message, "replace it with an ordinary space, or remove it".into()));
        }
    };
    Some((message.into(), help.into()))
}

fn unknown_statement(found: &str) -> (String, String) {
    if found.starts_with(['"', ',']) || found == "except" {
        let help = "to go on with the statement above, end its line with a comma, or join the lines";
        return (format!("a statement cannot start with `{}`", shorten(found)), help.into());
    }
    let keywords = || STATEMENTS.iter().map(|(keyword, _)| *keyword);
    let synonym = SYNONYMS.iter().find(|(other, _)| *other == found).map(|(_, ours)| *ours);
    let help = match synonym.or_else(|| closest(found, keywords())) {
        Some(keyword) => format!("did you mean `{keyword}`?"),
        None => {
            let words: Vec<_> = keywords().map(|keyword| format!("`{keyword}`")).collect();
            format!("a statement starts with {}", one_of(&words))
        }
    };
    (format!("unknown statement `{}`", shorten(found)), help)
}

fn unexpected(keyword: &str, found: &str, expected: &[Rule]) -> (String, String) {
    let mut words: Vec<_> = expected.iter().filter_map(|rule| describe(*rule)).collect();
    if expected.contains(&Rule::end) {
        // Listing every optional clause would bury the likely cause.
        words.retain(|word| word == "`,`");
        words.push("the end of the line".into());
    } else if expected.contains(&Rule::kw_because) {
        words = vec!["`because` and a reason".into()];
    }
    let keywords: Vec<_> = expected.iter().filter_map(|rule| spelling(*rule)).collect();
    let short = shorten(found);
    let help = if let Some(meant) = closest(found, keywords.iter().map(String::as_str)) {
        format!("did you mean `{meant}`?")
    } else if expected.contains(&Rule::method) {
        "name the methods before the path, like `GET, HEAD \"host/path/**\"`".into()
    } else if expected.contains(&Rule::comma) && found.starts_with('"') {
        "separate the items of a list with commas".into()
    } else if expected.contains(&Rule::string) && !found.starts_with(['{', '}', ',', '=']) && !found.is_empty() {
        format!("put it in double quotes: `\"{short}\"`")
    } else if expected.contains(&Rule::end) && STATEMENTS.iter().any(|(word, _)| *word == found) {
        "write one statement a line".into()
    } else {
        let example = STATEMENTS.iter().find(|(word, _)| *word == keyword);
        let example = if expected.contains(&Rule::kw_or) && keyword == "override" {
            r#"override expose "file" or warn because "reason""#
        } else {
            example.map_or("read \"path\"", |(_, example)| example)
        };
        format!("write it like `{example}`")
    };
    let found = if found.is_empty() { "the end of the line".into() } else { format!("`{short}`") };
    (format!("expected {}, found {found}", one_of(&words)), help)
}

fn spelling(rule: Rule) -> Option<String> {
    format!("{rule:?}").strip_prefix("kw_").map(Into::into)
}

fn describe(rule: Rule) -> Option<String> {
    Some(match rule {
        Rule::string => "a string in double quotes".into(),
        Rule::name => "a name".into(),
        Rule::method => "a method in capitals".into(),
        Rule::number => "a number".into(),
        Rule::comma => "`,`".into(),
        Rule::equals => "`=`".into(),
        // Only `override` nests statements.
        Rule::grant => "`read`, `write`".into(),
        _ => format!("`{}`", spelling(rule)?),
    })
}

fn one_of(words: &[String]) -> String {
    match words {
        [] => "something else".into(),
        [only] => only.clone(),
        [most @ .., last] => format!("{} or {last}", most.join(", ")),
    }
}

fn shorten(text: &str) -> String {
    let mut short: String = text.chars().take(60).collect();
    if short.len() < text.len() {
        short.push('…');
    }
    short
}
