//! Strings with their variables left open.
//!
//! A term is a string in which every `let` is written out. It holds all that `resolve::values` looks
//! at, so two equal terms stand for the same primary values and aliases in every setting.

use std::collections::{BTreeSet, HashMap};

use indexmap::IndexSet;

use super::Undecided;
use crate::limits;
use crate::text::visible;

/// A position in [`Terms`]. Equal terms have one position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Term(usize);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Atom {
    /// Only what is `written` can be a wildcard.
    Text {
        bytes: Vec<u8>,
        written: bool,
    },
    Home,
    Project,
    Variable {
        name: String,
        separator: Option<u8>,
        defaults: Vec<Term>,
    },
    Parameter {
        name: String,
        defaults: BTreeSet<Term>,
    },
    /// A name that is defined for the other system only.
    Undefined(String),
}

impl Atom {
    pub fn text(bytes: &[u8], written: bool) -> Self {
        Self::Text { bytes: bytes.into(), written }
    }

    fn weight(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Text { bytes, .. } => bytes.len(),
                Self::Variable { name, defaults, .. } => name.len() + size_of::<Term>() * defaults.len(),
                Self::Parameter { name, defaults } => name.len() + size_of::<Term>() * defaults.len(),
                Self::Undefined(name) => name.len(),
                Self::Home | Self::Project => 0,
            }
    }
}

/// The terms of both profiles.
pub(super) struct Terms {
    table: IndexSet<Vec<Atom>>,
    /// What [`Self::as_default`] has given.
    defaults: HashMap<Term, Term>,
    home: Vec<u8>,
    project: Vec<u8>,
    spent: usize,
}

impl Terms {
    pub fn new(home: &[u8], project: &[u8]) -> Self {
        Self { table: IndexSet::new(), defaults: HashMap::new(), home: home.into(), project: project.into(), spent: 0 }
    }

    pub fn atoms(&self, term: Term) -> &[Atom] {
        self.table.get_index(term.0).map_or(&[], Vec::as_slice)
    }

    /// Counts bytes of memory against the limit on all that is built from the two profiles.
    pub fn spend(&mut self, bytes: usize) -> Result<(), Undecided> {
        self.spent = self.spent.saturating_add(bytes);
        if self.spent > 4 * limits::EXPANSION_BYTES { Err(Undecided::too_large()) } else { Ok(()) }
    }

    pub fn append(&mut self, atoms: &mut Vec<Atom>, atom: Atom) -> Result<(), Undecided> {
        self.spend(atom.weight())?;
        match (atoms.last_mut(), atom) {
            (_, Atom::Text { bytes, .. }) if bytes.is_empty() => {}
            (Some(Atom::Text { bytes, written }), Atom::Text { bytes: more, written: same }) if *written == same => {
                bytes.extend(more);
            }
            (_, atom) => atoms.push(atom),
        }
        Ok(())
    }

    pub fn add(&mut self, atoms: Vec<Atom>) -> Term {
        Term(self.table.insert_full(atoms).0)
    }

    /// One spelling for the terms that name the same path or glob in every setting.
    pub fn as_path(&mut self, term: Term) -> Term {
        let mut atoms = self.atoms(term).to_vec();
        if let Some(Atom::Text { bytes, written: true }) = atoms.first_mut()
            && !bytes.starts_with(b"/")
        {
            bytes.insert(0, b'/');
            atoms.insert(0, Atom::Project);
        }
        tidy(&mut atoms);
        // A default that starts the path and ends at a slash is a path of its own.
        let is_whole =
            atoms.get(1).is_none_or(|next| matches!(next, Atom::Text { bytes, .. } if bytes.starts_with(b"/")));
        match atoms.first_mut().filter(|_| is_whole) {
            Some(Atom::Variable { defaults, .. }) => defaults.iter_mut().for_each(|it| *it = self.as_default(*it)),
            Some(Atom::Parameter { defaults, .. }) => {
                *defaults = defaults.iter().map(|it| self.as_default(*it)).collect();
            }
            _ => {}
        }
        self.add(atoms)
    }

    /// A relative default stays relative, since the command may take it from another directory.
    fn as_default(&mut self, term: Term) -> Term {
        if let Some(known) = self.defaults.get(&term) {
            return *known;
        }
        let mut atoms = self.atoms(term).to_vec();
        tidy(&mut atoms);
        if let Some(Atom::Text { bytes, .. }) = atoms.first_mut()
            && matches!(bytes.as_slice(), [b'.', b'/', next, ..] if *next != b'~')
        {
            bytes.drain(..2);
        }
        let tidied = self.add(atoms);
        self.defaults.insert(term, tidied);
        tidied
    }

    pub fn starts_at_home(&self, term: Term) -> bool {
        self.atoms(term).first() == Some(&Atom::Home)
    }

    /// The one text of a term that holds no variable.
    pub fn value(&self, term: Term) -> Option<Vec<u8>> {
        let pieces = self.atoms(term).iter().map(|atom| match atom {
            Atom::Text { bytes, .. } => Some(bytes.as_slice()),
            Atom::Home => Some(self.home.as_slice()),
            Atom::Project => Some(self.project.as_slice()),
            Atom::Variable { .. } | Atom::Parameter { .. } | Atom::Undefined(_) => None,
        });
        Some(pieces.collect::<Option<Vec<_>>>()?.concat())
    }

    /// The path that a fixed term names, with symlinks and `..` as written.
    pub fn absolute(&self, term: Term) -> Option<Vec<u8>> {
        let path = self.value(term)?;
        Some(if path.starts_with(b"/") { path } else { [&self.project, b"/".as_slice(), &path].concat() })
    }

    /// What the terms depend on, in words. `None` if they hold no variable.
    pub fn condition(&self, terms: impl IntoIterator<Item = Term>) -> Option<String> {
        let (mut names, mut is_optional) = (BTreeSet::new(), true);
        for atom in terms.into_iter().flat_map(|term| self.atoms(term)) {
            let (name, has_no_default) = match atom {
                Atom::Variable { name, defaults, .. } => (visible(name), defaults.is_empty()),
                Atom::Parameter { name, .. } | Atom::Undefined(name) => (format!("`--set {}`", visible(name)), false),
                Atom::Text { .. } | Atom::Home | Atom::Project => continue,
            };
            names.insert(name);
            is_optional &= has_no_default;
        }
        let mut names: Vec<_> = names.into_iter().collect();
        if names.len() > 4 {
            names.splice(3.., ["another".into()]);
        }
        match names.as_slice() {
            [] => None,
            [name] if is_optional => Some(format!("when {name} is set")),
            _ => Some(format!("for some value of {}", names.join(" or "))),
        }
    }
}

/// Drops the empty and `.` components of a path, but not its first.
fn tidy(atoms: &mut Vec<Atom>) {
    let last = atoms.len().saturating_sub(1);
    for (index, atom) in atoms.iter_mut().enumerate() {
        let Atom::Text { bytes, .. } = atom else { continue };
        // The first piece and the last may be parts of names that go on in the atom beside them.
        let pieces: Vec<_> = bytes.split(|byte| *byte == b'/').collect();
        let is_whole = |at: usize| at > 0 && (at + 1 < pieces.len() || index == last);
        let kept = pieces.iter().enumerate().filter(|(at, piece)| !(is_whole(*at) && matches!(**piece, b"" | b".")));
        let text = kept.map(|(_, piece)| *piece).collect::<Vec<_>>().join(&b'/');
        let is_root = last == 0 && text.is_empty() && !bytes.is_empty();
        *bytes = if is_root { b"/".into() } else { text };
    }
    atoms.retain(|atom| !matches!(atom, Atom::Text { bytes, .. } if bytes.is_empty()));
}
