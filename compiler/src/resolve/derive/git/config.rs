//! The syntax of git's configuration files.

use std::iter::Peekable;
use std::rc::Rc;
use std::vec;

/// One assignment. A key without `=` has the value `true`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Setting {
    /// The section in lower case, and then a dot and the subsection if there is one.
    header: Rc<[u8]>,
    /// In lower case.
    key: Vec<u8>,
    pub value: Vec<u8>,
}

impl Setting {
    /// From a whole name, such as `diff.pdf.textconv`.
    pub fn named(name: &[u8], value: &[u8]) -> Option<Self> {
        let (mut header, key) = name
            .iter()
            .rposition(|byte| *byte == b'.')
            .and_then(|dot| Some((name.get(..dot)?.to_vec(), name.get(dot + 1..)?.to_ascii_lowercase())))?;
        header.iter_mut().take_while(|byte| **byte != b'.').for_each(u8::make_ascii_lowercase);
        Some(Self { header: header.into(), key, value: value.into() })
    }

    /// Whether it has this name, in which `*` stands for any subsection or any key.
    pub fn is(&self, pattern: &str) -> bool {
        let Some((header, key)) = pattern.rsplit_once('.') else { return false };
        let in_section = match header.strip_suffix('*') {
            Some(section) => self.header.starts_with(section.as_bytes()),
            None => *self.header == *header.as_bytes(),
        };
        in_section && (key == "*" || self.key == key.as_bytes())
    }

    pub fn is_any(&self, patterns: &[&str]) -> bool {
        patterns.iter().any(|pattern| self.is(pattern))
    }

    pub fn subsection(&self) -> Option<&[u8]> {
        self.header.splitn(2, |byte| *byte == b'.').nth(1)
    }

    /// For a message. A subsection is left out: it may be a URL with a password in it.
    pub fn name(&self) -> String {
        let section = self.header.iter().take(100).take_while(|byte| **byte != b'.');
        let middle: &[u8] = if self.header.contains(&b'.') { b".*." } else { b"." };
        crate::text::visible(section.chain(middle).chain(self.key.iter().take(100)).copied().collect::<Vec<_>>())
    }

    /// What git would reject as a boolean counts as true.
    pub fn is_true(&self) -> bool {
        !["", "0", "false", "no", "off"].iter().any(|word| self.value.eq_ignore_ascii_case(word.as_bytes()))
    }
}

type Input = Peekable<vec::IntoIter<u8>>;

/// Git's blanks. A form feed is not one.
fn is_blank(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r')
}

/// Git stops at a mistake. This reads on, since the rest counts as soon as the mistake is mended.
pub(super) fn parse(text: &[u8]) -> Vec<Setting> {
    let text = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text);
    let kept = text.iter().enumerate().filter(|(at, byte)| **byte != b'\r' || text.get(at + 1) != Some(&b'\n'));
    let mut input = kept.map(|(_, byte)| *byte).collect::<Vec<_>>().into_iter().peekable();
    let (mut settings, mut header) = (Vec::new(), Rc::<[u8]>::from([]));
    // Git keeps names as C strings, so a NUL in a subsection ends the name of every key under it.
    let mut cut_short = None;
    while let Some(&byte) = input.peek() {
        if !byte.is_ascii_alphabetic() {
            input.next();
            if byte == b'[' {
                header = read_header(&mut input).into();
                cut_short = header.contains(&0).then(|| Setting::named(until_nul(&header), b"")).flatten();
            } else if matches!(byte, b'#' | b';') {
                input.find(|byte| *byte == b'\n');
            }
            continue;
        }
        let key = read_word(&mut input);
        while input.next_if(is_blank).is_some() {}
        let values = if input.next_if_eq(&b'=').is_some() { read_value(&mut input) } else { vec![b"true".to_vec()] };
        for value in values {
            let (header, key) = cut_short.as_ref().map_or((&header, &key), |cut: &Setting| (&cut.header, &cut.key));
            let key = key.iter().take(LONGEST_KEY).copied().collect();
            settings.push(Setting { header: Rc::clone(header), key, value: until_nul(&value).into() });
        }
    }
    settings
}

/// No key that matters is as long, so one that is cut here is not mistaken for another.
const LONGEST_KEY: usize = 100;

pub(super) fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|byte| *byte == 0).next().unwrap_or_default()
}

fn read_word(input: &mut Input) -> Vec<u8> {
    let bytes = std::iter::from_fn(|| input.next_if(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(byte)));
    bytes.map(|byte| byte.to_ascii_lowercase()).collect()
}

/// Reads what follows `[`.
fn read_header(input: &mut Input) -> Vec<u8> {
    let mut header = read_word(input);
    while input.next_if(is_blank).is_some() {}
    if input.next_if_eq(&b'"').is_some() {
        header.push(b'.');
        while let Some(byte) = input.next().filter(|byte| !matches!(byte, b'"' | b'\n')) {
            header.extend(if byte == b'\\' { input.next() } else { Some(byte) });
        }
    }
    header
}

/// Older versions of git read an unquoted tab inside a value as a space. Where that makes a
/// difference, their reading comes first and today's second.
fn read_value(input: &mut Input) -> Vec<Vec<u8>> {
    let (mut older, mut value, mut blanks, mut quoted) = (Vec::new(), Vec::new(), Vec::new(), false);
    while let Some(byte) = input.next().filter(|byte| *byte != b'\n') {
        if !quoted && is_blank(&byte) {
            if !value.is_empty() {
                blanks.push(byte);
            }
            continue;
        }
        if !quoted && matches!(byte, b'#' | b';') {
            input.find(|byte| *byte == b'\n');
            break;
        }
        older.extend(blanks.iter().map(|_| b' '));
        value.append(&mut blanks);
        quoted ^= byte == b'"';
        let meant = match byte {
            b'"' => None,
            b'\\' => match input.next() {
                Some(b'\n') | None => None,
                Some(b'n') => Some(b'\n'),
                Some(b't') => Some(b'\t'),
                Some(b'b') => Some(8),
                other => other,
            },
            _ => Some(byte),
        };
        older.extend(meant);
        value.extend(meant);
    }
    if older == value { vec![value] } else { vec![older, value] }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn pairs(text: &str) -> Vec<(String, String)> {
        parse(text.as_bytes()).into_iter().map(|s| (s.name(), String::from_utf8(s.value).unwrap())).collect()
    }

    #[test]
    fn reads_quotes_comments_continuations_and_any_case() {
        let text = "[Core] HooksPath = \"a b\"/c ; no\r\n[includeIf \"gitdir:]\"]\n\tpath = x\\\n y # z\n";
        let expected = [("core.hookspath", "a b/c"), ("includeif.*.path", "x y")];
        assert_eq!(pairs(text), expected.map(|(name, value)| (name.into(), value.into())));
    }

    #[test]
    fn a_subsection_of_core_is_not_core() {
        assert!(parse(b"[core]\nworktree = /a")[0].is("core.worktree"));
        assert!(!parse(b"[core \"x\"]\nworktree = /a")[0].is("core.worktree"));
    }

    #[test]
    fn an_unquoted_tab_has_two_readings() {
        assert_eq!(pairs("[a]b = c\td"), [("a.b".into(), "c d".into()), ("a.b".into(), "c\td".into())]);
    }

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn no_text_gives_much_more_than_it_holds(text in r#"([\[\]"\\=#;\n \r]|core|path|[a-z]|.){0,80}"#) {
            let size: usize = parse(text.as_bytes()).iter().map(|setting| setting.value.len()).sum();
            prop_assert!(size <= text.len() * "true".len());
        }
    }
}
