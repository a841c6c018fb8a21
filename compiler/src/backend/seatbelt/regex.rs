//! Globs as Seatbelt's regular expressions, which have no counts, flags or `(?:`.

use crate::glob::{self, Glob, Segment, Token};

/// Which way to err where it is not known whether Seatbelt counts bytes or characters.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Bias {
    MatchMore,
    MatchLess,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum RegexError {
    #[error("its brackets hold a character outside printable ASCII")]
    NotAscii,
    #[error("its negated brackets hold a backslash, a bracket or a caret")]
    AmbiguousNegation,
}

/// One or more characters outside ASCII, whether they are counted as bytes or not.
const WIDE: &str = "[^ -~]+";

/// Matches what the first `segments` of the glob match, with no anchor at the end.
pub(super) fn open_ended(glob: &Glob, segments: usize, bias: Bias) -> Result<Vec<u8>, RegexError> {
    let mut regex = b"^".to_vec();
    if !glob.base.is_root() {
        escape(glob.base.bytes(), &mut regex);
    }
    for segment in glob.segments.iter().take(segments) {
        let Segment::Name(name) = segment else {
            regex.extend(b"(/[^/]+)*");
            continue;
        };
        regex.push(b'/');
        if name.tokens.iter().all(|token| *token == Token::Star) {
            regex.extend(b"[^/]");
        }
        for token in &name.tokens {
            match token {
                Token::Character(character) => escape(&glob::encode(*character), &mut regex),
                Token::Star => regex.extend(b"[^/]*"),
                Token::One => regex.extend(class(true, &[], bias)?.bytes()),
                Token::Class { negated, ranges } => regex.extend(class(*negated, ranges, bias)?.bytes()),
            }
        }
    }
    Ok(regex)
}

/// Matches what the glob matches, and all beneath it.
pub(super) fn covering(glob: &Glob, bias: Bias) -> Result<Vec<u8>, RegexError> {
    Ok([open_ended(glob, glob.segments.len(), bias)?.as_slice(), b"(/.*)?$"].concat())
}

fn escape(bytes: &[u8], regex: &mut Vec<u8>) {
    for byte in bytes {
        if br"\^$.*+?|()[]{}".contains(byte) {
            regex.push(b'\\');
        }
        regex.push(*byte);
    }
}

fn class(negated: bool, ranges: &[(u32, u32)], bias: Bias) -> Result<String, RegexError> {
    if ranges.iter().any(|(low, high)| *low < 0x20 || *high > 0x7e) {
        return Err(RegexError::NotAscii);
    }
    let holds = |c: &char| *c != '/' && ranges.iter().any(|(low, high)| (*low..=*high).contains(&u32::from(*c)));
    // What a backslash means inside brackets differs between engines, so these stand outside.
    let (ambiguous, plain): (Vec<_>, Vec<_>) = (' '..='~').filter(holds).partition(|c| r"\]^[".contains(*c));
    let mut members: String = plain.iter().filter(|c| **c == '-').collect();
    let others: Vec<_> = plain.into_iter().filter(|c| *c != '-').collect();
    for run in
        others.chunk_by(|a, b| a.is_ascii_alphanumeric() && b.is_ascii_alphanumeric() && *a as u8 + 1 == *b as u8)
    {
        match run {
            [first, _, .., last] => members.extend([*first, '-', *last]),
            _ => members.extend(run),
        }
    }
    let mut options: Vec<_> = ambiguous.iter().map(|c| format!("\\{c}")).collect();
    if negated && !options.is_empty() {
        return Err(RegexError::AmbiguousNegation);
    }
    if negated {
        options.push(format!("[^{members}/]"));
        if bias == Bias::MatchMore {
            options.push(WIDE.into());
        }
    } else if !members.is_empty() {
        options.push(format!("[{members}]"));
    }
    Ok(match options.as_slice() {
        [only] => only.clone(),
        _ => format!("({})", options.join("|")),
    })
}
