//! Wildcards, matched by trying every possibility.

/// One name against `*`, `?`, `[ab]`, `[a-z]` and `[!a-z]`. Both are ASCII.
pub fn name_matches(pattern: &str, name: &str) -> bool {
    let Some(first) = pattern.chars().next() else { return name.is_empty() };
    if first == '*' {
        return (0..=name.len()).any(|skipped| name_matches(&pattern[1..], &name[skipped..]));
    }
    let Some(character) = name.chars().next() else { return false };
    let (fits, rest) = match first {
        '?' => (true, &pattern[1..]),
        '[' => {
            let (class, rest) = pattern[1..].split_once(']').unwrap();
            (class_matches(class.as_bytes(), character as u8), rest)
        }
        _ => (first == character, &pattern[1..]),
    };
    fits && name_matches(rest, &name[1..])
}

fn class_matches(class: &[u8], character: u8) -> bool {
    match class {
        [] => false,
        [b'!', rest @ ..] => !class_matches(rest, character),
        [low, b'-', high, rest @ ..] => (low..=high).contains(&&character) || class_matches(rest, character),
        [one, rest @ ..] => *one == character || class_matches(rest, character),
    }
}

/// A path against a glob, both as components. `**` stands for any number of them.
pub fn path_matches(glob: &[&str], path: &[&str]) -> bool {
    match (glob, path) {
        (["**", rest @ ..], _) => (0..=path.len()).any(|skipped| path_matches(rest, &path[skipped..])),
        ([pattern, glob @ ..], [name, path @ ..]) => name_matches(pattern, name) && path_matches(glob, path),
        _ => glob.is_empty() && path.is_empty(),
    }
}
