//! Turns the strings of one profile into [`Term`]s, by writing out its `let`s and `param`s.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use sbxc_grammar::ast::{Binding, Kind, Part, Str};

use super::Undecided;
use super::term::{Atom, Term, Terms};
use crate::limits;
use crate::load::Units;
use crate::resolve::split_string;
use crate::source::FileId;
use crate::text::Bytes;

/// A `let` belongs to a file; a `param` to none.
type Key<'a> = (Option<FileId>, &'a str);

/// The names of one profile.
pub(super) struct Scope<'a> {
    units: &'a Units,
    lets: HashMap<Key<'a>, &'a Binding>,
    /// Each with the defaults that the files give it.
    parameters: BTreeMap<&'a str, Vec<(FileId, &'a Str)>>,
    pinned: &'a BTreeMap<String, Bytes>,
    /// The parameters that a launch may set.
    settable: &'a BTreeSet<String>,
    known: HashMap<(Option<FileId>, String), Term>,
    depth: usize,
}

impl<'a> Scope<'a> {
    pub fn new(units: &'a Units, pinned: &'a BTreeMap<String, Bytes>, settable: &'a BTreeSet<String>) -> Self {
        let (mut lets, mut parameters) = (HashMap::new(), BTreeMap::<_, Vec<_>>::new());
        for (file, unit) in units.list.iter().enumerate() {
            for statement in &unit.statements {
                if let Kind::Let { name, value } = &statement.kind {
                    lets.insert((Some(file), name.value.as_str()), value);
                } else if let Kind::Param { name, default } = &statement.kind {
                    parameters.entry(name.value.as_str()).or_default().extend(default.iter().map(|text| (file, text)));
                }
            }
        }
        Self { units, lets, parameters, pinned, settable, known: HashMap::new(), depth: 0 }
    }

    /// A `--set` for each parameter that is pinned, and an arbitrary value for each that is left open.
    pub fn settings(&self) -> BTreeMap<String, Bytes> {
        let setting = |(name, defaults): (&&str, &Vec<_>)| {
            let arbitrary = (self.settable.contains(*name) || defaults.is_empty()).then(|| "open".into());
            Some(((*name).to_owned(), self.pinned.get(*name).cloned().or(arbitrary)?))
        };
        self.parameters.iter().filter_map(setting).collect()
    }

    pub fn term(&mut self, string: &Str, file: FileId, terms: &mut Terms) -> Result<Term, Undecided> {
        let mut atoms = Vec::new();
        for (index, part) in string.value.iter().enumerate() {
            let more = match part {
                Part::Plain(text) => match text.strip_prefix('~') {
                    Some(rest)
                        if index == 0 && (rest.starts_with('/') || (rest.is_empty() && string.value.len() == 1)) =>
                    {
                        vec![Atom::Home, Atom::text(rest.as_bytes(), true)]
                    }
                    _ => vec![Atom::text(text.as_bytes(), true)],
                },
                // A letter or a digit is never syntax, however it is written.
                Part::Escaped(bytes) => vec![Atom::text(bytes, bytes.iter().all(u8::is_ascii_alphanumeric))],
                Part::Variable(name) => self.lookup(&name.value, file, terms)?,
            };
            more.into_iter().try_for_each(|atom| terms.append(&mut atoms, atom))?;
        }
        Ok(terms.add(atoms))
    }

    fn lookup(&mut self, name: &str, file: FileId, terms: &mut Terms) -> Result<Vec<Atom>, Undecided> {
        let lets: &HashMap<Key<'_>, &'a Binding> = &self.lets;
        let binding = lets.get(&(Some(file), name)).copied();
        let key = match name {
            "home" => return Ok(vec![Atom::Home]),
            "project" => return Ok(vec![Atom::Project]),
            _ => (binding.map(|_| file), name.to_owned()),
        };
        if let Some(term) = self.known.get(&key) {
            return Ok(terms.atoms(*term).to_vec());
        }
        if self.depth >= limits::VALUE_DEPTH {
            return Err(Undecided::too_large());
        }
        self.depth += 1;
        let term = match binding {
            Some(binding) => self.binding(binding, file, terms)?,
            None => self.parameter(name, terms)?,
        };
        self.depth -= 1;
        self.known.insert(key, term);
        Ok(terms.atoms(term).to_vec())
    }

    fn binding(&mut self, binding: &Binding, file: FileId, terms: &mut Terms) -> Result<Term, Undecided> {
        match binding {
            Binding::Text(string) => self.term(string, file, terms),
            Binding::Env { variable, split, default } => {
                // The resolver refuses a separator that is not one byte.
                let separator = split.as_ref().map(|string| self.term(string, file, terms)).transpose()?;
                let separator = separator.and_then(|term| terms.value(term)?.first().copied());
                let items = default.iter().flat_map(|string| split_string(string, separator));
                let defaults = items.map(|item| self.term(&item, file, terms)).collect::<Result<_, _>>()?;
                Ok(terms.add(vec![Atom::Variable { name: variable.value.clone(), separator, defaults }]))
            }
        }
    }

    fn parameter(&mut self, name: &str, terms: &mut Terms) -> Result<Term, Undecided> {
        let Some(given) = self.parameters.get(name).cloned() else {
            return Ok(terms.add(vec![Atom::Undefined(name.into())]));
        };
        if let Some(value) = self.pinned.get(name) {
            return Ok(terms.add(vec![Atom::text(value, false)]));
        }
        let files: BTreeSet<_> = given.iter().map(|(file, _)| *file).collect();
        let mut defaults = BTreeSet::new();
        for (file, string) in given {
            if !files.iter().any(|user| self.units.uses(*user, file)) {
                defaults.insert(self.term(string, file, terms)?);
            }
        }
        // Defaults that remain must agree, so any of them is the value.
        Ok(match defaults.first() {
            Some(default) if !self.settable.contains(name) => *default,
            _ => terms.add(vec![Atom::Parameter { name: name.into(), defaults }]),
        })
    }
}
