//! Patterns over the paths of requests.
//!
//! A pattern is run as an automaton, one byte at a time. So no path makes it backtrack, and several patterns can be
//! run side by side to find a path that tells them apart.

use std::fmt;

use smallvec::SmallVec;

use super::request_path::{check_path, unescape, write_escaped};
use super::{RequestError, RequestPathError};
use crate::limits;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Token {
    Byte(u8),
    /// `*`: any run of bytes but `/`.
    Star,
    /// `**`: any run of bytes.
    Deep,
    /// The slash before a `**` that is a whole segment. The two together also match nothing.
    SlashBeforeDeep,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Case {
    Exact,
    Ignored,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PathPattern(Vec<Token>);

/// The positions in a pattern that the bytes so far can lead to, in ascending order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Progress(SmallVec<[usize; 4]>);

impl PathPattern {
    pub fn all() -> Self {
        Self(vec![Token::SlashBeforeDeep, Token::Deep])
    }

    /// A `*` that is marked `false` is only text. No path at all means every path.
    pub fn parse(text: &[(u8, bool)]) -> Result<Self, RequestError> {
        match text {
            [] => return Ok(Self::all()),
            [(b'/', _)] => return Err(RequestError::BareSlash),
            _ if text.len() > limits::REQUEST_PATTERN_BYTES => return Err(RequestError::TooLong),
            _ => {}
        }
        let (mut tokens, mut rest) = (Vec::new(), text.iter());
        while let Some(&(byte, is_syntax)) = rest.next() {
            let token = match byte {
                b'?' => return Err(RequestError::Query),
                b'*' if is_syntax => {
                    tokens.pop_if(|last| matches!(last, Token::Star | Token::Deep)).map_or(Token::Star, |_| Token::Deep)
                }
                b'%' => {
                    let mut escaped = || unescape(rest.next()?.0, rest.next()?.0);
                    Token::Byte(escaped().ok_or(RequestPathError::Encoding)?)
                }
                _ => Token::Byte(byte),
            };
            // A value that ends in a slash is often followed by one.
            if token != Token::Byte(b'/') || tokens.last() != Some(&token) {
                tokens.push(token);
            }
        }
        tokens.truncate(check_path(&Self(tokens.clone()).example())?.len());
        for index in 0..tokens.len() {
            if let Some([slash @ Token::Byte(b'/'), Token::Deep, after @ ..]) = tokens.get_mut(index..)
                && matches!(after.first(), None | Some(Token::Byte(b'/')))
            {
                *slash = Token::SlashBeforeDeep;
            }
        }
        Ok(Self(tokens))
    }

    /// A decoded path that it matches, with one byte for each token.
    pub(crate) fn example(&self) -> Vec<u8> {
        let byte = |token: &Token| match token {
            Token::Byte(byte) => *byte,
            Token::Star | Token::Deep => b'x',
            Token::SlashBeforeDeep => b'/',
        };
        self.0.iter().map(byte).collect()
    }

    pub fn matches(&self, path: &[u8], case: Case) -> bool {
        let step = |progress, byte: &u8| Some(self.step(&progress, *byte, case)).filter(Progress::is_alive);
        path.iter().try_fold(self.start(), step).is_some_and(|progress| self.accepts(&progress))
    }

    pub(crate) fn start(&self) -> Progress {
        self.close([0])
    }

    pub(crate) fn step(&self, progress: &Progress, byte: u8, case: Case) -> Progress {
        self.close(progress.0.iter().filter_map(|&at| match *self.0.get(at)? {
            Token::Byte(own) => {
                (own == byte || (case == Case::Ignored && own.eq_ignore_ascii_case(&byte))).then_some(at + 1)
            }
            Token::SlashBeforeDeep => (byte == b'/').then_some(at + 1),
            Token::Star => (byte != b'/').then_some(at),
            Token::Deep => Some(at),
        }))
    }

    pub(crate) fn accepts(&self, progress: &Progress) -> bool {
        progress.0.last() == Some(&self.0.len())
    }

    /// The place in its last `**`, if `progress` has got there, and so accepts whatever follows.
    pub(crate) fn open_end(&self, progress: &Progress) -> Option<Progress> {
        let last = self.0.len().checked_sub(1)?;
        (self.0.last() == Some(&Token::Deep) && progress.0.contains(&last)).then(|| self.close([last]))
    }

    /// The bytes that it names next. It treats all others alike, but for `/` and another letter case.
    pub(crate) fn next_bytes(&self, progress: &Progress) -> impl Iterator<Item = u8> {
        progress.0.iter().filter_map(|&at| if let Token::Byte(byte) = self.0.get(at)? { Some(*byte) } else { None })
    }

    /// Adds the positions that follow where a wildcard matches nothing. `positions` are in ascending order.
    fn close(&self, positions: impl IntoIterator<Item = usize>) -> Progress {
        let mut all = SmallVec::<[usize; 4]>::new();
        for mut at in positions {
            while let Err(slot) = all.binary_search(&at) {
                all.insert(slot, at);
                at += match self.0.get(at) {
                    Some(Token::Star | Token::Deep) => 1,
                    Some(Token::SlashBeforeDeep) => 2,
                    Some(Token::Byte(_)) | None => break,
                };
            }
        }
        Progress(all)
    }
}

impl Progress {
    pub fn is_alive(&self) -> bool {
        !self.0.is_empty()
    }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|token| match token {
            Token::Byte(byte) => write_escaped(f, *byte),
            Token::Star => f.write_str("*"),
            Token::Deep => f.write_str("**"),
            Token::SlashBeforeDeep => f.write_str("/"),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(text: &str) -> Result<PathPattern, RequestError> {
        PathPattern::parse(&text.bytes().map(|byte| (byte, true)).collect::<Vec<_>>())
    }

    /// From the manual's words, by trying every split.
    fn naive(pattern: &str, path: &str) -> bool {
        let tails = || (0..=path.len()).map(|at| path.split_at(at));
        let after_segment = pattern.strip_prefix("/**").filter(|rest| rest.is_empty() || rest.starts_with('/'));
        if after_segment.is_some_and(|rest| naive(rest, path)) {
            true
        } else if let Some(rest) = pattern.strip_prefix("**") {
            tails().any(|(_, tail)| naive(rest, tail))
        } else if let Some(rest) = pattern.strip_prefix('*') {
            tails().any(|(head, tail)| !head.contains('/') && naive(rest, tail))
        } else if pattern.is_empty() || path.is_empty() {
            pattern == path
        } else {
            pattern[..1] == path[..1] && naive(&pattern[1..], &path[1..])
        }
    }

    #[test]
    fn one_star_stays_in_a_segment_and_two_cross_them() {
        let matches = |pattern, path: &str| parse(pattern).unwrap().matches(path.as_bytes(), Case::Exact);
        assert!(matches("/a/*/c", "/a/b/c") && !matches("/a/*/c", "/a/b/b/c"));
        assert!(matches("/a/**/c", "/a/c") && matches("/a/**/c", "/a/b/b/c") && !matches("/a/**/c", "/a/bc"));
        assert!(matches("/a/**", "/a") && matches("/a/**/", "/a/b") && !matches("/a/**", "/ab"));
        assert!(matches("/%2A", "/*") && !matches("/%2A", "/a") && matches("", "/"));
    }

    proptest! {
        #![proptest_config(crate::seeded(20_000))]

        #[test]
        fn it_agrees_with_trying_every_split(text in "(/[ab*]{1,3}){1,4}", path in "(/[ab]{1,2}){1,5}") {
            let pattern = parse(&text).unwrap();
            prop_assert_eq!(pattern.matches(path.as_bytes(), Case::Exact), naive(&pattern.to_string(), &path));
            prop_assert_eq!(parse(&pattern.to_string()), Ok(pattern));
        }
    }
}
