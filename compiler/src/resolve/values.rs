//! `let`, `param`, `~` and `${…}`: from a string to the texts that it stands for.
//!
//! A string stands for one trusted text, or for several (`split`) or none (an unset variable), and
//! for any number of untrusted aliases. Each piece of a text remembers whether a profile wrote it,
//! since nothing else may ever be read as syntax.

use std::collections::HashMap;
use std::rc::Rc;

use sbxc_grammar::ast::{Binding, Kind, Name, Part, Spanned, Str};
use sbxc_grammar::closest;
use smallvec::{SmallVec, smallvec};

use super::Inputs;
use super::agreement::agree_on;
use crate::diagnostic::{Code, Diagnostic, Report};
use crate::host::Facts;
use crate::ir::Trust;
use crate::limits;
use crate::load::Units;
use crate::path::AbsPath;
use crate::source::{FileId, Place};
use crate::text::Bytes;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Text {
    pub pieces: SmallVec<[Piece; 2]>,
    pub trust: Trust,
    pub anchor: Anchor,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Piece {
    pub bytes: Rc<[u8]>,
    pub from: Provenance,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Provenance {
    /// Typed in a profile, so it may be glob syntax.
    Written,
    /// An escape, or a path that sbxc knows.
    Literal,
    /// From `--set`, `--env`, or a part of a variable.
    Outside,
    /// The whole value of one of the launcher's variables.
    Inherited(String),
    /// Stands for the dummy of this secret, and has no bytes yet.
    Dummy(String),
}

/// What the start of a text is taken from.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Anchor {
    /// A relative path is relative to the project.
    Project,
    /// It starts with `${project}`.
    NamedProject,
    /// A relative path is relative to this directory.
    Directory(AbsPath),
}

impl Text {
    fn new(bytes: &[u8], from: Provenance, trust: Trust, anchor: Anchor) -> Self {
        Self { pieces: smallvec![Piece { bytes: bytes.into(), from }], trust, anchor }
    }

    fn trusted(bytes: &[u8], from: Provenance) -> Self {
        Self::new(bytes, from, Trust::Trusted, Anchor::Project)
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.weight());
        self.pieces.iter().for_each(|piece| bytes.extend_from_slice(&piece.bytes));
        bytes
    }

    pub fn is_trusted(&self) -> bool {
        self.trust.may_widen()
    }

    /// Whether the profile alone decides this text.
    pub fn is_written(&self) -> bool {
        let own = |piece: &Piece| matches!(piece.from, Provenance::Written | Provenance::Literal);
        self.is_trusted() && self.pieces.iter().all(own)
    }

    /// Counts the pieces too, so that a doubling chain of empty strings is caught.
    fn weight(&self) -> usize {
        self.pieces.iter().map(|piece| piece.bytes.len() + 1).sum()
    }

    fn append(&mut self, next: &Self) {
        if self.pieces.is_empty() {
            self.anchor = next.anchor.clone();
        }
        self.pieces.extend(next.pieces.iter().cloned());
        self.trust = self.trust.max(next.trust);
    }

    fn followed_by(&self, next: &Self) -> Self {
        let mut both = self.clone();
        both.append(next);
        both
    }
}

/// A `let` belongs to a file; a `param` to none.
type Key<'a> = (Option<FileId>, &'a str);

enum Definition<'a> {
    Let(&'a Binding),
    /// The default of each declaration.
    Param(Vec<(Place, &'a Str)>),
}

pub(super) struct Values<'a> {
    facts: &'a Facts,
    inputs: &'a Inputs,
    units: &'a Units,
    project: Vec<u8>,
    /// Where the command may start, and so take a relative value from.
    command_directory: AbsPath,
    definitions: indexmap::IndexMap<Key<'a>, (Place, Definition<'a>)>,
    /// `None` once an error has been reported.
    known: HashMap<Key<'a>, Option<Rc<[Text]>>>,
    active: Vec<Key<'a>>,
    spent: usize,
    secrets: Vec<&'a str>,
    takes_dummies: bool,
}

impl<'a> Values<'a> {
    pub fn new(
        facts: &'a Facts,
        inputs: &'a Inputs,
        units: &'a Units,
        project: Vec<u8>,
        command_directory: AbsPath,
        report: &mut Report,
    ) -> Self {
        let mut values = Self {
            facts,
            inputs,
            units,
            project,
            command_directory,
            definitions: indexmap::IndexMap::new(),
            known: HashMap::new(),
            active: Vec::new(),
            spent: 0,
            secrets: Vec::new(),
            takes_dummies: false,
        };
        for unit in &units.list {
            for statement in &unit.statements {
                let declared = values.declare(&statement.kind, &Place::new(&unit.source, statement.span));
                report.extend(declared.err());
            }
        }
        values.check_settings(report);
        // A name that nothing uses is checked too.
        let names: Vec<_> = values.definitions.iter().map(|(key, (at, _))| (*key, at.clone())).collect();
        for (key, place) in names {
            if key.0.is_some() && values.definitions.contains_key(&(None, key.1)) {
                report.extend(values.duplicate(&(None, key.1), &place));
            }
            if !report.is_full() {
                values.value(key, &place, report);
            }
        }
        values
    }

    fn declare(&mut self, kind: &'a Kind, statement: &Place) -> Result<(), Diagnostic> {
        let (name, file, definition) = match kind {
            Kind::Let { name, value } => (name, Some(statement.file()), Definition::Let(value)),
            Kind::Param { name, default } => {
                let defaults = default.iter().map(|text| (statement.at(text.span), text));
                (name, None, Definition::Param(defaults.collect()))
            }
            Kind::Secret(secret) => {
                self.secrets.push(&secret.name.value);
                return Ok(());
            }
            _ => return Ok(()),
        };
        let (key, place) = ((file, name.value.as_str()), statement.at(name.span));
        if matches!(key.1, "home" | "project") {
            return Err(Diagnostic::new(Code::DuplicateName, format!("`{}` is a built-in name", key.1))
                .at(&place, "defined again here")
                .help("choose another name"));
        }
        match (self.definitions.get_mut(&key), definition) {
            (None, definition) => drop(self.definitions.insert(key, (place, definition))),
            (Some((_, Definition::Param(all))), Definition::Param(more)) => all.extend(more),
            (Some(_), _) => return self.duplicate(&key, &place).map_or(Ok(()), Err),
        }
        Ok(())
    }

    fn duplicate(&self, first: &Key<'a>, again: &Place) -> Option<Diagnostic> {
        let (place, _) = self.definitions.get(first)?;
        // A `let` is private, so it may share its name with another file's parameter.
        (place.file() == again.file()).then(|| {
            Diagnostic::new(Code::DuplicateName, format!("`{}` is defined twice", first.1))
                .at(again, "defined here")
                .at(place, "and here")
                .help("rename one of them")
        })
    }

    fn check_settings(&self, report: &mut Report) {
        let parameters = || self.definitions.keys().filter(|key| key.0.is_none()).map(|key| key.1);
        for name in self.inputs.set.keys() {
            if parameters().any(|known| known == name) || self.may_be_declared("param", name) {
                continue;
            }
            let help = match closest(name, parameters()) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None if parameters().next().is_none() => "this profile has no `param`".into(),
                None => {
                    format!("its parameters are: {}", parameters().collect::<Vec<_>>().join(", "))
                }
            };
            let message = format!("`--set {name}=…` names no parameter of this profile");
            report.push(Diagnostic::new(Code::UnknownParameter, message).help(help));
        }
    }

    /// Whether a declaration of `name` may have been lost to an error that is already reported.
    fn may_be_declared(&self, keyword: &str, name: &str) -> bool {
        let declares = |line: &str| {
            let mut words = line.split([' ', '\t', '=']).filter(|word| !word.is_empty());
            words.next() == Some(keyword) && words.next() == Some(name)
        };
        let mut broken = self.units.list.iter().filter(|unit| unit.broken);
        !self.units.complete || broken.any(|unit| unit.source.text.lines().any(declares))
    }

    /// The texts that a string in the file of `place` stands for; `None` after an error.
    pub fn expand(&mut self, string: &Str, place: &Place, report: &mut Report) -> Option<Vec<Text>> {
        let place = place.at(string.span);
        let mut factors = SmallVec::<[_; 4]>::new();
        for (index, part) in string.value.iter().enumerate() {
            match part {
                Part::Plain(text) => {
                    let is_home = index == 0 && (text.starts_with("~/") || (text == "~" && string.value.len() == 1));
                    if is_home {
                        factors.push(self.home(&place, report));
                    }
                    let rest = text.as_bytes().get(usize::from(is_home)..).unwrap_or_default();
                    factors.push(Some(Rc::from([Text::trusted(rest, Provenance::Written)])));
                }
                Part::Escaped(bytes) => factors.push(Some(Rc::from([Text::trusted(bytes, Provenance::Literal)]))),
                Part::Variable(name) => factors.push(self.lookup(name, &place, report)),
            }
            if factors.len() > limits::ALTERNATIVES * 4 {
                report.push(too_large(&place));
                return None;
            }
        }
        let mut texts = vec![Text { pieces: SmallVec::new(), trust: Trust::Trusted, anchor: Anchor::Project }];
        for factor in factors {
            let factor = factor?;
            let heaviest = |texts: &[Text]| texts.iter().map(Text::weight).max().unwrap_or_default();
            let (count, weight) = (texts.len() * factor.len(), heaviest(&texts) + heaviest(&factor));
            let pieces = |texts: &[Text]| texts.iter().map(|text| text.pieces.len()).max().unwrap_or_default();
            let already_refused = self.spent > limits::EXPANSION_BYTES;
            self.spent += count * (weight + size_of::<Piece>() * (pieces(&texts) + pieces(&factor)));
            if count > limits::ALTERNATIVES || weight > limits::VALUE_BYTES || self.spent > limits::EXPANSION_BYTES {
                if !already_refused {
                    report.push(too_large(&place));
                }
                return None;
            }
            match &*factor {
                [only] => texts.iter_mut().for_each(|text| text.append(only)),
                many => texts = texts.iter().flat_map(|text| many.iter().map(|next| text.followed_by(next))).collect(),
            }
        }
        Some(texts)
    }

    /// For the value of a variable, where a secret's name stands for its dummy. Every `let` has its value by now.
    pub fn expand_with_dummies(&mut self, string: &Str, place: &Place, report: &mut Report) -> Option<Vec<Text>> {
        self.takes_dummies = true;
        let texts = self.expand(string, place, report);
        self.takes_dummies = false;
        texts
    }

    fn home(&self, place: &Place, report: &mut Report) -> Option<Rc<[Text]>> {
        let Some(home) = &self.facts.home else {
            report.push(
                Diagnostic::new(Code::BadPath, "the home directory is not known")
                    .at(place, "needed here")
                    .help("set `HOME` to an absolute path"),
            );
            return None;
        };
        let mut texts = vec![Text::trusted(home, Provenance::Literal)];
        texts.extend(self.given("HOME").into_iter().flat_map(|value| self.aliases(value)));
        Some(texts.into())
    }

    fn given(&self, variable: &str) -> Option<&'a Bytes> {
        self.inputs.env.get(&variable.into()).filter(|value| !value.is_empty())
    }

    /// Every place that the command could take `value` to mean.
    fn aliases(&self, value: &[u8]) -> Vec<Text> {
        let directories = [&self.facts.cwd, &self.command_directory].into_iter();
        let alias =
            |from: &AbsPath| Text::new(value, Provenance::Outside, Trust::Untrusted, Anchor::Directory(from.clone()));
        directories.take(if value.starts_with(b"/") { 1 } else { usize::MAX }).map(alias).collect()
    }

    fn lookup(&mut self, name: &Name, string: &Place, report: &mut Report) -> Option<Rc<[Text]>> {
        let (place, text) = (string.at(name.span), name.value.as_str());
        match text {
            "home" => return self.home(&place, report),
            "project" => {
                let project = Text::new(&self.project, Provenance::Literal, Trust::Trusted, Anchor::NamedProject);
                return Some(Rc::from([project]));
            }
            _ => {}
        }
        let index = [Some(place.file()), None].into_iter().find_map(|file| {
            let definitions: &indexmap::IndexMap<Key<'_>, _> = &self.definitions;
            definitions.get_index_of(&(file, text))
        });
        if let Some((key, _)) = index.and_then(|index| self.definitions.get_index(index)) {
            return self.value(*key, &place, report);
        }
        let is_secret = self.secrets.contains(&text);
        if is_secret && self.takes_dummies {
            return Some(Rc::from([Text::trusted(b"", Provenance::Dummy(text.into()))]));
        }
        if report.is_full() || self.may_be_declared("let", text) || self.may_be_declared("param", text) {
            return None;
        }
        let visible = self.definitions.keys().filter(|key| key.0.is_none_or(|file| file == place.file()));
        let help = match closest(text, visible.map(|key| key.1).chain(["home", "project"]).take(1000)) {
            _ if is_secret => "a secret's name stands for its dummy only in `env set` and `env default`".into(),
            Some(meant) => format!("did you mean `${{{meant}}}`?"),
            None if self.definitions.keys().any(|key| key.1 == text) => {
                "a `let` is private to its file; share a value with `param`".into()
            }
            None => format!("define it with `let {text} = \"…\"`, or `let {text} = env {}`", text.to_uppercase()),
        };
        let unknown = Diagnostic::new(Code::UnknownName, format!("there is no `let` or `param` named `{text}`"));
        report.push(unknown.at(&place, "not defined").help(help));
        None
    }

    fn value(&mut self, key: Key<'a>, mention: &Place, report: &mut Report) -> Option<Rc<[Text]>> {
        if let Some(known) = self.known.get(&key) {
            return known.clone();
        }
        let (place, definition) = self.definitions.get(&key)?;
        let place = place.clone();
        if self.active.contains(&key) {
            report.push(
                Diagnostic::new(Code::ValueCycle, format!("`{}` is defined in terms of itself", key.1))
                    .at(mention, "used here")
                    .at(&place, "while this is being defined")
                    .help("write one of the values out"),
            );
            return None;
        }
        if self.active.len() >= limits::VALUE_DEPTH {
            let message = format!("names refer to names more than {} deep", limits::VALUE_DEPTH);
            report.push(Diagnostic::new(Code::Limit, message).at(mention, "here").help("write some values out"));
            return None;
        }
        self.active.push(key);
        let value = match definition {
            Definition::Let(Binding::Text(string)) => self.expand(string, &place, report),
            Definition::Let(Binding::Env { variable, split, default }) => {
                self.variable(&variable.value, split.as_ref(), default.as_ref(), &place, report)
            }
            Definition::Param(defaults) => self.parameter(key.1, defaults.clone(), &place, report),
        };
        self.active.pop();
        let value = value.map(Rc::from);
        self.known.insert(key, value.clone());
        value
    }

    fn parameter(
        &mut self,
        name: &str,
        defaults: Vec<(Place, &Str)>,
        place: &Place,
        report: &mut Report,
    ) -> Option<Vec<Text>> {
        if let Some(value) = self.inputs.set.get(name) {
            return Some(vec![Text::trusted(value, Provenance::Outside)]);
        }
        if defaults.is_empty() {
            report.push(
                Diagnostic::new(Code::MissingParameter, format!("the parameter `{name}` has no value"))
                    .at(place, "declared here")
                    .help(format!("pass `--set {name}=VALUE`, or write `param {name} = \"default\"`")),
            );
            return None;
        }
        let expand = |(place, string): (Place, &Str)| Some((self.expand(string, &place, report)?, place));
        let candidates = defaults.into_iter().map(expand).collect::<Option<Vec<_>>>()?;
        agree_on(candidates, &format!("the default of `{name}`"), self.units, report).map(|(texts, _)| texts)
    }

    fn variable(
        &mut self,
        name: &str,
        split: Option<&Str>,
        default: Option<&Str>,
        place: &Place,
        report: &mut Report,
    ) -> Option<Vec<Text>> {
        let separator = match split.map(|string| (string.value.as_slice(), string.span)) {
            None => None,
            Some(([Part::Plain(text)], _)) if text.len() == 1 => text.bytes().next(),
            Some(([Part::Escaped(bytes)], _)) if bytes.len() == 1 => bytes.first().copied(),
            Some((_, span)) => {
                report.push(
                    Diagnostic::new(Code::BadValue, "`split` takes one ASCII character")
                        .at(&place.at(span), "here")
                        .help("write `split \":\"`"),
                );
                return None;
            }
        };
        let items = |value: Option<&'a Bytes>| {
            let parts = value.into_iter().flat_map(|value| value.split(|byte| Some(*byte) == separator));
            parts.filter(|item| !item.is_empty()).collect::<Vec<_>>()
        };
        let mut texts = Vec::new();
        let inherited = items(self.facts.variable(name));
        for item in &inherited {
            let from = if separator.is_some() { Provenance::Outside } else { Provenance::Inherited(name.into()) };
            texts.push(Text::new(item, from, Trust::Trusted, Anchor::Directory(self.facts.cwd.clone())));
            texts.extend(self.aliases(item).into_iter().skip(1));
        }
        for string in default.into_iter().flat_map(|string| split_string(string, separator)) {
            let demote = |text: Text| Text { trust: Trust::Untrusted, ..text };
            for text in self.expand(&string, place, report)? {
                // The command takes a relative default from wherever it starts.
                let relative =
                    text.anchor == Anchor::Project && text.bytes().first().is_some_and(|first| *first != b'/');
                let moved = (relative && self.inputs.chdir.is_some()).then(|| Text {
                    anchor: Anchor::Directory(self.command_directory.clone()),
                    ..demote(text.clone())
                });
                texts.push(if inherited.is_empty() { text } else { demote(text) });
                texts.extend(moved);
            }
        }
        texts.extend(items(self.given(name)).into_iter().flat_map(|item| self.aliases(item)));
        Some(texts)
    }
}

/// Splits a default where the profile wrote the separator, before anything is expanded.
pub(crate) fn split_string(string: &Str, separator: Option<u8>) -> Vec<Str> {
    let (mut items, mut open) = (Vec::new(), Vec::new());
    for part in &string.value {
        let Part::Plain(text) = part else {
            open.push(part.clone());
            continue;
        };
        for (index, run) in text.split(|c| separator.map(char::from) == Some(c)).enumerate() {
            if index > 0 {
                items.push(std::mem::take(&mut open));
            }
            if !run.is_empty() {
                open.push(Part::Plain(run.into()));
            }
        }
    }
    items.push(open);
    items.retain(|parts| separator.is_none() || !parts.is_empty());
    items.into_iter().map(|value| Spanned { value, span: string.span }).collect()
}

fn too_large(place: &Place) -> Diagnostic {
    Diagnostic::new(Code::Limit, "this value grows too large").at(place, "here").help(format!(
        "a value holds at most {} bytes and stands for at most {} items, and all values together at most {} bytes",
        limits::VALUE_BYTES,
        limits::ALTERNATIVES,
        limits::EXPANSION_BYTES
    ))
}
