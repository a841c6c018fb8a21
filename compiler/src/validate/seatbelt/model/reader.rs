//! Reads the part of SBPL that sbxc writes. Anything else is an error, never a guess.

use std::borrow::Cow;

use super::operation::SbplOperation;
use super::pattern::Regex;
use super::{Kinds, ModelFilter, SbplRule};
use crate::path::AbsPath;

const MAX_NESTING: usize = 16;

#[derive(PartialEq)]
enum Token<'a> {
    Open,
    Close,
    Word(&'a str),
    Text(Cow<'a, str>),
}

struct Reader<'a> {
    rest: &'a str,
}

type Read<T> = Result<T, &'static str>;

/// The rules in order, or what is wrong and on which line.
pub(super) fn read(text: &str) -> Result<Vec<SbplRule<'_>>, (&'static str, usize)> {
    let mut reader = Reader { rest: text };
    reader.profile().map_err(|cause| (cause, text.lines().count() + 1 - reader.rest.lines().count().max(1)))
}

impl<'a> Reader<'a> {
    fn skip_blanks(&mut self) {
        self.rest = self.rest.trim_ascii_start();
        while self.rest.starts_with(';') {
            self.rest = self.rest.split_once('\n').map_or("", |(_, rest)| rest.trim_ascii_start());
        }
    }

    fn token(&mut self) -> Read<Token<'a>> {
        self.skip_blanks();
        let mut characters = self.rest.chars();
        let token = match characters.next().ok_or("it ends early")? {
            '(' => Token::Open,
            ')' => Token::Close,
            '"' => return self.text(characters.as_str()),
            _ => {
                let in_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"-*_".contains(byte);
                let length = self.rest.bytes().take_while(in_word).count();
                let (word, rest) = self
                    .rest
                    .split_at_checked(length)
                    .filter(|(word, _)| !word.is_empty())
                    .ok_or("a stray character")?;
                self.rest = rest;
                return Ok(Token::Word(word));
            }
        };
        self.rest = characters.as_str();
        Ok(token)
    }

    fn text(&mut self, mut rest: &'a str) -> Read<Token<'a>> {
        let mut text = Cow::Borrowed("");
        loop {
            let end = rest.bytes().position(|byte| byte == b'"' || byte == b'\\');
            let (plain, tail) = end.and_then(|end| rest.split_at_checked(end)).ok_or("a string is never closed")?;
            text += plain;
            if let Some(after) = tail.strip_prefix('"') {
                self.rest = after;
                return Ok(Token::Text(text));
            }
            text += tail.get(1..2).filter(|escaped| ["\\", "\""].contains(escaped)).ok_or("an unknown escape")?;
            rest = tail.get(2..).unwrap_or_default();
        }
    }

    fn profile(&mut self) -> Read<Vec<SbplRule<'a>>> {
        let (version, one, begin) = (Token::Word("version"), Token::Word("1"), Token::Word("begin"));
        for wanted in [Token::Open, version, one, Token::Close, Token::Open, begin] {
            if self.token()? != wanted {
                return Err("it does not start with `(version 1) (begin`");
            }
        }
        let mut rules = Vec::new();
        loop {
            match self.token()? {
                Token::Open => rules.push(self.rule()?),
                Token::Close => break,
                Token::Word(_) | Token::Text(_) => return Err("something stands outside any rule"),
            }
        }
        self.skip_blanks();
        if self.rest.is_empty() { Ok(rules) } else { Err("something follows the `begin`") }
    }

    fn rule(&mut self) -> Read<SbplRule<'a>> {
        let allows = match self.token()? {
            Token::Word("allow") => true,
            Token::Word("deny") => false,
            _ => return Err("a rule neither allows nor denies"),
        };
        let mut rule = SbplRule { allows, operations: 0, filters: Vec::new() };
        loop {
            match self.token()? {
                Token::Word(name) => rule.operations |= SbplOperation::named(name).ok_or("an unknown operation")?.bit(),
                Token::Open => rule.filters.push(self.filter(0)?),
                Token::Close if rule.operations != 0 => return Ok(rule),
                Token::Close | Token::Text(_) => return Err("a rule lacks an operation"),
            }
        }
    }

    fn filter(&mut self, depth: usize) -> Read<ModelFilter<'a>> {
        let Token::Word(name) = self.token()? else { return Err("a filter has no name") };
        if name.starts_with("require-") {
            return self.combination(name, depth);
        }
        let filter = match (name, self.token()?) {
            ("literal", Token::Text(text)) => ModelFilter::Literal(path(&text)?),
            ("subpath", Token::Text(text)) => ModelFilter::Subpath(path(&text)?),
            ("regex", Token::Text(text)) => ModelFilter::Regex(Box::new(Regex::new(&text).ok_or("an invalid regex")?)),
            ("vnode-type", Token::Word("REGULAR-FILE")) => ModelFilter::Kind(Kinds::FILE),
            ("vnode-type", Token::Word("DIRECTORY")) => ModelFilter::Kind(Kinds::DIRECTORY),
            ("vnode-type", Token::Word("SYMLINK")) => ModelFilter::Kind(Kinds::SYMLINK),
            ("remote" | "local", Token::Word(protocol)) => match self.token()? {
                Token::Text(address) => ModelFilter::Other(name, format!("{protocol} {address}").into()),
                _ => return Err("a network filter lacks its address"),
            },
            ("target" | "fcntl-command" | "ioctl-command" | "socket-domain", Token::Word(word)) => {
                ModelFilter::Other(name, word.into())
            }
            (
                "global-name"
                | "global-name-prefix"
                | "ipc-posix-name"
                | "ipc-posix-name-prefix"
                | "sysctl-name"
                | "sysctl-name-prefix"
                | "iokit-registry-entry-class"
                | "extension",
                Token::Text(text),
            ) => ModelFilter::Other(name, text),
            _ => return Err("an unknown filter"),
        };
        if self.token()? == Token::Close { Ok(filter) } else { Err("a filter has too many arguments") }
    }

    fn combination(&mut self, name: &str, depth: usize) -> Read<ModelFilter<'a>> {
        let mut parts = Vec::new();
        loop {
            match self.token()? {
                Token::Open if depth < MAX_NESTING => parts.push(self.filter(depth + 1)?),
                Token::Close => break,
                _ => return Err("filters are nested too deeply, or hold something else"),
            }
        }
        match (name, parts.len()) {
            ("require-all", 1..) => Ok(ModelFilter::All(parts)),
            ("require-any", 1..) => Ok(ModelFilter::Any(parts)),
            // On its own, it has been seen to abort `sandbox-exec`.
            ("require-not", 1) if depth > 0 => Ok(ModelFilter::Not(parts)),
            _ => Err("an invalid combination of filters"),
        }
    }
}

/// Rule text is never resolved, so any other spelling would match nothing.
fn path(text: &str) -> Read<AbsPath> {
    Some(AbsPath::new(text)).filter(|path| path.bytes() == text.as_bytes()).ok_or("a path is not canonical")
}
