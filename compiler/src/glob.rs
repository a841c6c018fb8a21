//! Glob patterns over paths.
//!
//! The walker, the evaluator and the Seatbelt lowering all need a pattern's structure, and part
//! of a pattern may be text that must not be read as syntax, so patterns are parsed here.

use std::fmt;

use smallvec::SmallVec;

use crate::path::{AbsPath, components};
use crate::text;

/// Bytes that are not UTF-8 count as one character each, numbered from here.
const RAW: u32 = 0x11_0000;
const MAX_SEGMENTS: usize = 60;
const MAX_CROSSINGS: usize = 4;

/// A pattern beneath a canonical directory. With no segments it matches that path alone.
#[derive(Clone, Debug, PartialEq)]
pub struct Glob {
    pub base: AbsPath,
    pub segments: Vec<Segment>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Segment {
    /// `**`: any number of components, or none. Never the last segment.
    Deep,
    Name(ComponentPattern),
}

#[derive(Clone, Debug, PartialEq)]
pub struct ComponentPattern {
    pub tokens: Vec<Token>,
    /// What every match starts and ends with, which rules most names out at once.
    prefix: Vec<u8>,
    suffix: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    Character(u32),
    One,
    Star,
    Class { negated: bool, ranges: Vec<(u32, u32)> },
}

/// A parsed pattern whose leading directory has not been resolved yet.
#[derive(Debug)]
pub struct Unrooted {
    pub directory: Vec<u8>,
    pub segments: Vec<Segment>,
}

/// Which segments could match the next component, as a bit set.
#[derive(Clone, Copy)]
pub struct State(u64);

/// Why a pattern is not valid.
#[derive(Debug, thiserror::Error)]
pub enum GlobError {
    #[error("`..` cannot follow a wildcard")]
    DotDot,
    #[error("`**` stands inside a name more than {MAX_CROSSINGS} times")]
    TooManyCrossings,
    #[error("it has more than {MAX_SEGMENTS} components")]
    TooDeep,
    #[error("a `[` is never closed; a bracket itself is `[[]`")]
    UnclosedClass,
    #[error("named classes such as `[:alpha:]` are not supported")]
    NamedClass,
    #[error("a range in `[…]` runs backwards")]
    BackwardRange,
    #[error("`{{a,b}}` is not glob syntax: list each pattern; a brace is `[{{]`")]
    Braces,
}

/// Parses pieces of a pattern; a piece marked `false` is only text.
///
/// `a**b` means `a*b` or `a*/**/*b`, so one pattern may come back as several.
pub fn parse<'a>(pieces: impl Iterator<Item = (&'a [u8], bool)>) -> Result<Vec<Unrooted>, GlobError> {
    let input: Vec<_> = pieces.flat_map(|(bytes, syntax)| characters(bytes).map(move |c| (c, syntax))).collect();
    let mut directory = Vec::new();
    let mut alternatives = vec![Vec::new()];
    let mut parts = input.split(|(character, _)| *character == u32::from('/')).peekable();
    while let Some(part) = parts.next() {
        let tokens = tokenize(part)?;
        let literal = literal_start(&tokens);
        let is_literal = tokens.iter().all(|token| matches!(token, Token::Character(_)));
        if is_literal && alternatives.iter().all(Vec::is_empty) {
            directory.extend(literal);
            directory.extend(parts.peek().map(|_| b'/'));
        } else if is_literal && literal == b".." {
            return Err(GlobError::DotDot);
        } else if !(is_literal && matches!(literal.as_slice(), b"" | b".")) {
            let endings = spellings(&tokens);
            if alternatives.len() * endings.len() > 1 << MAX_CROSSINGS {
                return Err(GlobError::TooManyCrossings);
            }
            let extend =
                |start: &Vec<Segment>| endings.iter().map(|end| [start.as_slice(), end].concat()).collect::<Vec<_>>();
            alternatives = alternatives.iter().flat_map(extend).collect();
            if alternatives.iter().any(|segments| segments.len() > MAX_SEGMENTS) {
                return Err(GlobError::TooDeep);
            }
        }
    }
    let finish = |mut segments: Vec<Segment>| {
        segments.dedup_by(|a, b| *a == Segment::Deep && *b == Segment::Deep);
        // A match covers all beneath it, so a last `**` says no more than `*`.
        if let Some(last @ Segment::Deep) = segments.last_mut() {
            *last = name(vec![Token::Star]);
        }
        Unrooted { directory: directory.clone(), segments }
    };
    Ok(alternatives.into_iter().map(finish).collect())
}

fn tokenize(mut input: &[(u32, bool)]) -> Result<Vec<Token>, GlobError> {
    let syntax = |c: char| (u32::from(c), true);
    let mut tokens = Vec::new();
    while let Some((&first, mut rest)) = input.split_first() {
        tokens.push(if first == syntax('*') {
            Token::Star
        } else if first == syntax('?') {
            Token::One
        } else if first == syntax('[') {
            let negated = rest.first().is_some_and(|c| [syntax('!'), syntax('^')].contains(c));
            let inside = rest.get(usize::from(negated)..).unwrap_or_default();
            let close = inside.iter().skip(1).position(|c| *c == syntax(']'));
            let (mut members, after) = close
                .and_then(|at| Some((inside.get(..=at)?, inside.get(at + 2..)?)))
                .ok_or(GlobError::UnclosedClass)?;
            if members.windows(2).any(|pair| pair == [syntax('['), syntax(':')]) {
                return Err(GlobError::NamedClass);
            }
            let mut ranges = Vec::new();
            loop {
                let range;
                (range, members) = match members {
                    [low, dash, high, more @ ..] if *dash == syntax('-') => ((low.0, high.0), more),
                    [only, more @ ..] => ((only.0, only.0), more),
                    [] => break,
                };
                if range.0 > range.1 {
                    return Err(GlobError::BackwardRange);
                }
                ranges.push(range);
            }
            rest = after;
            Token::Class { negated, ranges }
        } else if first == syntax('{') && rest.contains(&syntax(',')) && rest.contains(&syntax('}')) {
            return Err(GlobError::Braces);
        } else {
            Token::Character(first.0)
        });
        input = rest;
    }
    Ok(tokens)
}

/// The ways to write one component so that `**` only ever stands alone.
fn spellings(tokens: &[Token]) -> Vec<Vec<Segment>> {
    if tokens.len() > 1 && tokens.iter().all(|token| *token == Token::Star) {
        return vec![vec![Segment::Deep]];
    }
    let mut ways = vec![(Vec::new(), Vec::new())];
    for run in tokens.chunk_by(|a, b| *a == Token::Star && *b == Token::Star) {
        ways.iter_mut().for_each(|(_, open)| open.extend(run.first().cloned()));
        if run.len() > 1 && ways.len() <= 1 << MAX_CROSSINGS {
            let cross = |(mut done, open): (Vec<Segment>, Vec<Token>)| {
                done.extend([name(open), Segment::Deep]);
                (done, vec![Token::Star])
            };
            ways.extend(ways.clone().into_iter().map(cross));
        }
    }
    ways.into_iter().map(|(done, open)| [done, vec![name(open)]].concat()).collect()
}

fn name(tokens: Vec<Token>) -> Segment {
    let last_run = tokens.rsplit(|token| !matches!(token, Token::Character(_))).next().unwrap_or_default();
    let (prefix, suffix) = (literal_start(&tokens), literal_start(last_run));
    Segment::Name(ComponentPattern { tokens, prefix, suffix })
}

/// The bytes before the first wildcard.
fn literal_start(tokens: &[Token]) -> Vec<u8> {
    let run = tokens.iter().map_while(|token| if let Token::Character(c) = token { Some(*c) } else { None });
    run.flat_map(encode).collect()
}

/// The bytes of one character of a pattern.
pub fn encode(character: u32) -> SmallVec<[u8; 4]> {
    match char::from_u32(character) {
        Some(character) => character.encode_utf8(&mut [0; 4]).as_bytes().into(),
        None => SmallVec::from_slice(&[(character - RAW) as u8]),
    }
}

fn characters(bytes: &[u8]) -> impl Iterator<Item = u32> {
    bytes.utf8_chunks().flat_map(|chunk| {
        let raw = chunk.invalid().iter().map(|byte| RAW + u32::from(*byte));
        chunk.valid().chars().map(u32::from).chain(raw)
    })
}

impl ComponentPattern {
    pub fn matches(&self, name: &[u8]) -> bool {
        // Names are short: a loop that stops at the first difference beats a call to `memcmp`.
        let starts = self.prefix.iter().zip(name).all(|(a, b)| a == b);
        starts
            && self.suffix.iter().rev().zip(name.iter().rev()).all(|(a, b)| a == b)
            && self.backtrack(&characters(name).collect::<SmallVec<[_; 64]>>())
    }

    fn backtrack(&self, name: &[u32]) -> bool {
        let (mut token, mut at, mut star) = (0, 0, None);
        loop {
            let fits = match (self.tokens.get(token), name.get(at)) {
                (None, None) => return true,
                (Some(Token::Star), _) => {
                    token += 1;
                    star = Some((token, at));
                    continue;
                }
                (Some(Token::One), Some(_)) => true,
                (Some(Token::Character(wanted)), Some(found)) => wanted == found,
                (Some(Token::Class { negated, ranges }), Some(found)) => {
                    ranges.iter().any(|(low, high)| (low..=high).contains(&found)) != *negated
                }
                (_, None) | (None, _) => false,
            };
            (token, at) = match &mut star {
                _ if fits => (token + 1, at + 1),
                Some((after, taken)) if *taken < name.len() => {
                    *taken += 1;
                    (*after, *taken)
                }
                _ => return false,
            };
        }
    }

    /// One name that this is likely to match.
    pub fn example(&self) -> Vec<u8> {
        let sample = |token: &Token| match token {
            Token::Character(character) => encode(*character),
            Token::Class { negated: false, ranges } => ranges.first().map(|(low, _)| encode(*low)).unwrap_or_default(),
            Token::Class { .. } => encode('_'.into()),
            Token::One | Token::Star => encode('x'.into()),
        };
        self.tokens.iter().flat_map(sample).collect()
    }
}

impl Glob {
    fn close(&self, mut bits: u64) -> State {
        for (index, segment) in self.segments.iter().enumerate() {
            if *segment == Segment::Deep && bits & (1 << index) != 0 {
                bits |= 2 << index;
            }
        }
        State(bits)
    }

    fn advance(&self, state: State, name: &[u8]) -> State {
        let live = self.segments.iter().enumerate().filter(|(index, _)| state.0 & (1 << index) != 0);
        self.close(live.fold(0, |bits, (index, segment)| match segment {
            Segment::Deep => bits | (1 << index),
            Segment::Name(pattern) if pattern.matches(name) => bits | (2 << index),
            Segment::Name(_) => bits,
        }))
    }

    /// The state inside `directory`, if anything beneath it could still match.
    pub fn enter(&self, directory: &AbsPath) -> Option<State> {
        let Some(rest) = directory.strip(&self.base) else {
            return self.base.is_beneath(directory).then_some(State(0));
        };
        let state = components(rest).fold(self.close(1), |state, name| self.advance(state, name));
        (state.0 & !(1 << self.segments.len()) != 0).then_some(state)
    }

    /// Patterns that together match what this one matches strictly beneath `directory`.
    pub fn beneath(&self, directory: &AbsPath) -> Vec<Self> {
        if self.base.is_within(directory) {
            return vec![self.clone()];
        }
        let state = self.enter(directory).unwrap_or(State(0));
        let live = (0..self.segments.len()).filter(|index| state.0 & (1 << index) != 0);
        live.filter_map(|index| Some(Self { base: directory.clone(), segments: self.segments.get(index..)?.to_vec() }))
            .collect()
    }

    /// What the name of an entry must look like to match, in a directory with this state.
    pub fn last_name(&self, state: State) -> Option<&ComponentPattern> {
        match self.segments.last()? {
            Segment::Name(last) if state.0 & (1 << (self.segments.len() - 1)) != 0 => Some(last),
            _ => None,
        }
    }

    /// Whether a segment names `directory` on the way to a match. Beside a `**`, a bare `*` names nothing.
    pub fn names_directory(&self, directory: &AbsPath) -> bool {
        let Some(state) = directory.parent().and_then(|parent| self.enter(&parent)) else { return false };
        let leading = self.segments.iter().enumerate().rev().skip(1);
        leading.filter(|(index, _)| state.0 & (1 << index) != 0).any(|(_, segment)| match segment {
            Segment::Name(name) => {
                (!self.segments.contains(&Segment::Deep) || name.tokens != [Token::Star])
                    && name.matches(directory.name())
            }
            Segment::Deep => false,
        })
    }

    /// The last component, with every wildcard loosened to `*`.
    pub fn loose_last_name(&self) -> Option<ComponentPattern> {
        let Segment::Name(last) = self.segments.last()? else { return None };
        let loosen = |token: &Token| {
            if matches!(token, Token::Character(_)) { token.clone() } else { Token::Star }
        };
        Some(ComponentPattern { tokens: last.tokens.iter().map(loosen).collect(), ..last.clone() })
    }

    /// The lengths in bytes of the prefixes of `path` that match, shortest first.
    pub fn hits<'a>(&'a self, path: &'a AbsPath) -> impl Iterator<Item = usize> + 'a {
        let rest = path.strip(&self.base);
        let mut names = components(rest.unwrap_or_default());
        let start = rest.map(|_| (self.close(1), self.base.bytes().len()));
        let prefixes = std::iter::successors(start, move |&(state, length)| {
            let name = names.next().filter(|_| state.0 != 0)?;
            // Only the root has one byte, and it ends in its slash.
            Some((self.advance(state, name), length + usize::from(length > 1) + name.len()))
        });
        prefixes.filter(|(state, _)| state.0 & (1 << self.segments.len()) != 0).map(|(_, length)| length)
    }

    /// A path that this is likely to match, with `deep` in place of each `**`.
    pub fn example(&self, deep: &str) -> AbsPath {
        self.segments.iter().fold(self.base.clone(), |path, segment| match segment {
            Segment::Deep => path.join(deep),
            Segment::Name(pattern) => path.join(pattern.example()),
        })
    }

    /// The pattern beneath its base, as it could be written.
    pub fn tail(&self) -> String {
        let character = |c: u32| text::visible(encode(c));
        let token = |token: &Token| match token {
            Token::Character(c) if "*?[".chars().any(|special| u32::from(special) == *c) => {
                format!("[{}]", character(*c))
            }
            Token::Character(c) => character(*c),
            Token::One => "?".into(),
            Token::Star => "*".into(),
            Token::Class { negated, ranges } => {
                let range = |&(low, high): &(u32, u32)| match low == high {
                    true => character(low),
                    false => format!("{}-{}", character(low), character(high)),
                };
                let members: String = ranges.iter().map(range).collect();
                format!("[{}{members}]", if *negated { "!" } else { "" })
            }
        };
        let segment = |segment: &Segment| match segment {
            Segment::Deep => "/**".to_owned(),
            Segment::Name(pattern) => {
                format!("/{}", pattern.tokens.iter().map(token).collect::<String>())
            }
        };
        self.segments.iter().map(segment).collect()
    }
}

impl fmt::Display for Glob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.base.is_root() && !self.segments.is_empty() {
            true => f.write_str(&self.tail()),
            false => write!(f, "{}{}", self.base, self.tail()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &str, path: &str) -> bool {
        let path = AbsPath::new(path);
        parse([(pattern.as_bytes(), true)].into_iter()).unwrap().into_iter().any(|parsed| {
            let glob = Glob { base: AbsPath::new(parsed.directory), segments: parsed.segments };
            glob.hits(&path).any(|length| length == path.bytes().len())
        })
    }

    #[test]
    fn single_wildcards_stay_within_a_component() {
        assert!(matches("/p/*.pem", "/p/.hidden.pem"));
        assert!(!matches("/p/*.pem", "/p/a/b.pem"));
        assert!(matches("/p/caf?", "/p/café"));
        assert!(matches("/p/[!a-c]x", "/p/dx") && !matches("/p/[!a-c]x", "/p/bx"));
        assert!(matches("/p/[]]", "/p/]"));
    }

    #[test]
    fn a_double_star_crosses_components() {
        assert!(matches("/p/**/.env", "/p/.env") && matches("/p/**/.env", "/p/a/b/.env"));
        assert!(!matches("/p/**/.env", "/p/a.env"));
        assert!(matches("/p/**.key", "/p/a.key") && matches("/p/**.key", "/p/a/b/c.key"));
        assert!(matches("/p/**", "/p/a") && !matches("/p/**", "/p"));
    }

    #[test]
    fn text_is_never_syntax() {
        let parsed = parse([(&b"/a*[b"[..], false), (b"/*", true)].into_iter()).unwrap();
        assert_eq!(parsed[0].directory, b"/a*[b/");
    }
}
