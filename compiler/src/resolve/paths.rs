//! From the strings of a statement to paths on the host.

use sbxc_grammar::ast::{Mode, Part, Str};

use super::Resolver;
use super::values::{Anchor, Provenance, Text};
use crate::diagnostic::{Code, Diagnostic};
use crate::ir::{Access, Expectation, Subject, Trust};
use crate::locate::Located;
use crate::path::{AbsPath, components};
use crate::source::Place;
use crate::text::Bytes;

/// One path that a string stands for.
pub(super) struct Named {
    pub found: Located,
    /// Absolute, with symlinks and `..` as written.
    pub spelled: Vec<u8>,
    pub trust: Trust,
    /// Whether it is relative to the project, or starts with `${project}`.
    pub via_project: bool,
    /// Whether the profile alone decides it.
    pub written: bool,
    pub place: Place,
}

pub(super) fn access(mode: Mode) -> Access {
    match mode {
        Mode::Read => Access::Read,
        Mode::Write => Access::Write,
    }
}

impl Resolver<'_> {
    /// The texts of a string that is used as a path, checked for common slips.
    pub(super) fn path_texts(&mut self, string: &Str, place: &Place) -> Vec<Text> {
        self.warn_of_dollar(string, place);
        let Some(mut texts) = self.values.expand(string, place, self.report) else {
            return Vec::new();
        };
        if !texts.iter().any(Text::is_trusted) {
            self.note(place, format!("{} drops out: its variable is not set", place.text()));
        }
        texts.retain(|text| {
            let first = text.pieces.first().filter(|piece| !piece.bytes.is_empty());
            let (message, help) = match first {
                None if text.bytes().is_empty() => ("this path is empty", "the project itself is `\".\"`"),
                None => {
                    ("this path starts with an empty value", "it would name some other place; give the name a value")
                }
                Some(piece) if piece.from == Provenance::Written && piece.bytes.starts_with(b"~") => (
                    "only `~` and `~/…` name a home directory",
                    "write another user's home in full; a name that starts with a tilde is `\"./~name\"`",
                ),
                Some(_) => return true,
            };
            self.report.push(Diagnostic::new(Code::BadPath, message).at(place, "here").help(help));
            false
        });
        texts
    }

    fn warn_of_dollar(&mut self, string: &Str, place: &Place) {
        let Some(Part::Plain(text)) = string.value.first() else { return };
        let name = text.strip_prefix('$').and_then(|rest| rest.split('/').next());
        let is_name = |name: &&str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if let Some(name) = name.filter(is_name) {
            let help = match name {
                "HOME" => "write `~` for the home directory, or `\\$` for a dollar sign".into(),
                _ => format!("write `let value = env {name}` and `${{value}}`, or `\\$` for a dollar sign"),
            };
            let warning =
                Diagnostic::new(Code::LiteralDollar, format!("`${name}` is a file name here, not a variable"));
            self.report.push(warning.at(place, "taken as written").help(help));
        }
    }

    /// `[` is left alone: names such as `[id]` are common.
    fn warn_of_wildcard(&mut self, text: &Text, found: &Located, statement: &Place, place: &Place) {
        let written = text.pieces.iter().filter(|piece| piece.from == Provenance::Written);
        let Some(&wildcard) = written.flat_map(|piece| piece.bytes.iter()).find(|byte| b"*?".contains(byte)) else {
            return;
        };
        let node = self.locator.nodes.get(&found.route.path);
        if node.is_some_and(|node| node.identity.is_some() && !node.placeholder) {
            return;
        }
        let advice = match ["deny", "protect"].into_iter().find(|verb| statement.text().starts_with(verb)) {
            Some(verb) => format!("write `{verb} glob {}`", place.text()),
            None => "only `deny glob` and `protect glob` take patterns, so name each path or their directory".into(),
        };
        let message = format!("`{}` is part of a file name here, not a wildcard", char::from(wildcard));
        let help = format!("{advice}; `\\x{wildcard:02x}` is the character itself");
        self.report.push(Diagnostic::new(Code::LiteralWildcard, message).at(place, "no file has this name").help(help));
    }

    /// Makes `path`, which is all or the start of `text`, absolute.
    pub(super) fn spell(&self, text: &Text, path: &[u8]) -> Vec<u8> {
        match &text.anchor {
            Anchor::Directory(directory) => directory.spell(path),
            _ if path.starts_with(b"/") => path.to_vec(),
            Anchor::Project | Anchor::NamedProject => [&self.project, b"/".as_slice(), path].concat(),
        }
    }

    /// An alias that no file could have is left out; anything else is an error.
    pub(super) fn locate(&mut self, spelled: &[u8], trust: Trust, place: &Place) -> Option<Located> {
        let found = self.locator.locate(spelled);
        if let (Err(cause), Trust::Trusted) = (&found, trust) {
            let error = Diagnostic::new(Code::BadPath, format!("this path cannot be used: {cause}"));
            self.report.push(error.at(place, "here").help("name a directory above it"));
        }
        found.ok()
    }

    /// Every path that the strings stand for, the primary ones of each string first.
    pub(super) fn paths(&mut self, strings: &[Str], statement: &Place) -> Vec<Named> {
        let mut named = Vec::new();
        for string in strings {
            let place = statement.at(string.span);
            let mut texts = self.path_texts(string, &place);
            texts.sort_by_key(|text| text.trust);
            for text in texts {
                let bytes = text.bytes();
                let spelled = self.spell(&text, &bytes);
                let Some(found) = self.locate(&spelled, text.trust, &place) else { continue };
                self.warn_of_wildcard(&text, &found, statement, &place);
                let via_project =
                    text.anchor == Anchor::NamedProject || (text.anchor == Anchor::Project && !bytes.starts_with(b"/"));
                let (trust, written, place) = (text.trust, text.is_written(), place.clone());
                named.push(Named { found, spelled, trust, via_project, written, place });
            }
            if named.len() > crate::limits::RULES || self.report.is_full() {
                break;
            }
        }
        named
    }

    /// Grants use a value's primary path only.
    pub(super) fn primary_paths(&mut self, strings: &[Str], statement: &Place) -> Vec<Named> {
        let mut named = self.paths(strings, statement);
        named.retain(|named| named.trust.may_widen());
        named
    }

    /// The paths that strings inside a `deny` block name beneath its root.
    pub(super) fn paths_beneath(&mut self, root: &AbsPath, strings: &[Str], statement: &Place) -> Vec<Named> {
        let mut named = Vec::new();
        for string in strings {
            let place = statement.at(string.span);
            for text in self.path_texts(string, &place).into_iter().filter(Text::is_trusted) {
                let bytes = Bytes(text.bytes());
                let escapes = bytes.starts_with(b"/") || components(&bytes).any(|part| part == b"..");
                if escapes || components(&bytes).next().is_none() {
                    let message = format!("`{bytes}` is not strictly beneath the denied directory");
                    let help = "inside a `deny` block, write a path relative to that directory, with no `..`";
                    self.report.push(Diagnostic::new(Code::NotContained, message).at(&place, "here").help(help));
                    continue;
                }
                let spelled = root.spell(&bytes);
                let Some(found) = self.locate(&spelled, text.trust, &place) else { continue };
                self.warn_of_wildcard(&text, &found, statement, &place);
                let (trust, written, place) = (text.trust, text.is_written(), place.clone());
                named.push(Named { found, spelled, trust, via_project: false, written, place });
            }
        }
        named
    }

    pub(super) fn expect_paths(&mut self, can: bool, mode: Mode, items: &[Str], place: &Place) {
        for named in self.primary_paths(items, place) {
            let subject = Subject::Path { access: access(mode), path: named.found.route.path };
            self.policy.expectations.push(Expectation { can, subject, place: named.place });
        }
    }

    /// A string that is shown to people, such as a reason. An inherited value stays a name.
    pub(super) fn display_text(&mut self, string: &Str, place: &Place) -> String {
        let texts = self.values.expand(string, place, self.report).unwrap_or_default();
        let pieces = texts.iter().find(|text| text.is_trusted()).into_iter().flat_map(|text| &text.pieces);
        pieces
            .map(|piece| match &piece.from {
                Provenance::Inherited(name) => format!("${name}"),
                _ => crate::text::visible(&piece.bytes),
            })
            .collect()
    }
}
