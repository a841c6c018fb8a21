//! Takes a secret out of text, in each spelling that a server may echo it in.

use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use memchr::memmem::Finder;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};

/// Text to find, and what takes its place.
#[derive(Clone)]
pub(in crate::gateway) struct Replacement {
    finder: Finder<'static>,
    by: Vec<u8>,
}

impl Replacement {
    pub fn new(text: &[u8], by: &[u8]) -> Self {
        Self { finder: Finder::new(text).into_owned(), by: by.into() }
    }

    fn length(&self) -> usize {
        self.finder.needle().len()
    }

    /// Keeps the length, since a body's has been announced.
    fn overwrite(&self, mut text: &mut [u8]) {
        while let Some(at) = self.finder.find(text) {
            let (start, rest) = text.split_at_mut(at + self.length());
            start.iter_mut().skip(at).zip(self.by.iter().cycle()).for_each(|(byte, by)| *byte = *by);
            text = rest;
        }
    }
}

/// Replaces in one pass, so that what one puts in is never part of another's match. `None` if nothing matches.
pub(super) fn replace<'a>(replacements: impl IntoIterator<Item = &'a Replacement>, text: &[u8]) -> Option<Vec<u8>> {
    let mut found: Vec<_> =
        replacements.into_iter().flat_map(|it| it.finder.find_iter(text).map(move |at| (at, it))).collect();
    found.sort_by_key(|(at, replacement)| (*at, std::cmp::Reverse(replacement.length())));
    let (mut replaced, mut from) = (Vec::new(), 0);
    for (at, replacement) in found {
        if let Some(between) = text.get(from..at) {
            replaced.extend([between, &replacement.by].concat());
            from = at + replacement.length();
        }
    }
    (from > 0).then(|| [replaced.as_slice(), text.get(from..).unwrap_or_default()].concat())
}

/// `value` as it is, in either letter case, percent-encoded, in JSON, in HTML, and at each of the three offsets in base64.
pub(super) fn spellings(value: &[u8], dummy: &[u8]) -> Vec<Replacement> {
    let mut pairs: Vec<_> = escaped(value).into_iter().map(|text| (text, dummy.to_vec())).collect();
    pairs.extend(in_base64(value).into_iter().zip(in_base64(dummy)));
    pairs.sort();
    pairs.dedup_by(|a, b| a.0 == b.0);
    pairs.iter().map(|(text, by)| Replacement::new(text, by)).collect()
}

fn escaped(value: &[u8]) -> Vec<Vec<u8>> {
    let text = String::from_utf8_lossy(value);
    let unreserved = const { &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~') };
    let in_url = percent_encode(value, unreserved);
    let lower = |part: &str| if part.starts_with('%') { part.to_lowercase() } else { part.into() };
    let json = text.replace('\\', "\\\\").replace('"', "\\\"");
    let html = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;");
    let all = [in_url.to_string(), in_url.clone().map(lower).collect(), in_url.to_string().replace("%2F", "/")];
    all.into_iter()
        .chain([json.replace('/', "\\/"), json, html, text.to_uppercase(), text.to_lowercase(), text.into()])
        .map(String::into_bytes)
        .collect()
}

/// The characters that depend on `value` alone, whatever stands around it.
fn in_base64(value: &[u8]) -> Vec<Vec<u8>> {
    let spell = |offset: usize| {
        let shifted = [&vec![0; offset], value].concat();
        let whole = (offset * 8).div_ceil(6)..shifted.len() * 8 / 6;
        [STANDARD_NO_PAD, URL_SAFE_NO_PAD].map(|it| it.encode(&shifted).get(whole.clone()).unwrap_or_default().into())
    };
    (0..3).flat_map(spell).collect()
}

/// Scrubs a stream that comes in pieces.
///
/// An unfinished word at the end of a piece waits for the next. Which bytes wait must not depend on whether they
/// begin the secret, or the command could guess it byte by byte from where an answer is cut.
pub(in crate::gateway) struct Scrubber<'a> {
    replacements: Vec<&'a Replacement>,
    buffer: Vec<u8>,
    /// How much of the buffer has been handed out.
    released: usize,
    is_in_word: [bool; 256],
}

impl<'a> Scrubber<'a> {
    pub fn new(mut replacements: Vec<&'a Replacement>) -> Self {
        // One secret may be a part of another.
        replacements.sort_by_key(|replacement| std::cmp::Reverse(replacement.length()));
        let mut is_in_word = std::array::from_fn(|byte| (byte as u8).is_ascii_alphanumeric());
        for &byte in replacements.iter().flat_map(|it| it.finder.needle()).chain(b"-_.~+/=%") {
            if let Some(slot) = is_in_word.get_mut(usize::from(byte)) {
                *slot = true;
            }
        }
        Self { replacements, buffer: Vec::new(), released: 0, is_in_word }
    }

    pub fn is_active(&self) -> bool {
        !self.replacements.is_empty()
    }

    /// For text that is whole.
    pub fn scrub(&self, text: &mut [u8]) {
        self.replacements.iter().for_each(|replacement| replacement.overwrite(text));
    }

    /// Gives what may be passed on now.
    pub fn push<'b>(&'b mut self, piece: &'b [u8]) -> &'b [u8] {
        let Some(longest) = self.replacements.first().map(|replacement| replacement.length()) else { return piece };
        self.buffer.drain(..self.released);
        self.buffer.extend_from_slice(piece);
        self.replacements.iter().for_each(|replacement| replacement.overwrite(&mut self.buffer));
        let is_in_word = |byte: &&u8| self.is_in_word.get(usize::from(**byte)) == Some(&true);
        self.released = self.buffer.len() - self.buffer.iter().rev().take(longest - 1).take_while(is_in_word).count();
        self.buffer.get(..self.released).unwrap_or_default()
    }

    /// Gives what was waiting, at the end of a body or a message.
    pub fn finish(&mut self) -> &[u8] {
        let released = std::mem::replace(&mut self.released, self.buffer.len());
        self.buffer.get(released..).unwrap_or_default()
    }
}
