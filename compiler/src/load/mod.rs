//! Finds and parses a profile and all that it uses.

mod library;

use std::sync::Arc;

use sbxc_grammar::ast::{Kind, Part, Statement, Str, System};
use sbxc_grammar::{ErrorKind, SyntaxError};

use self::library::Importer;
pub use self::library::{Entry, Library, Origin, ProfileText, SYSTEM_CONFIG_HOME, Snapshot, is_file};
use crate::diagnostic::{Code, Diagnostic, Report};
use crate::host::Os;
use crate::path::AbsPath;
use crate::source::{FileId, Place, Source};
use crate::{limits, shape};

/// One parsed file.
pub struct Unit {
    pub source: Arc<Source>,
    /// Its absolute path as spelled, symlinks and all.
    pub spelled: Option<Vec<u8>>,
    pub is_built_in: bool,
    /// Those that apply on the target system, with each `when` dissolved.
    pub statements: Vec<Statement>,
    /// Directly or not, in ascending order.
    pub uses: Vec<FileId>,
    /// Whether statements were lost to syntax errors.
    pub broken: bool,
}

pub struct Units {
    pub list: Vec<Unit>,
    /// False when some file could not be read, so that a missing name proves nothing.
    pub complete: bool,
    /// The files that are not built in.
    pub files: Snapshot,
}

impl Units {
    /// Whether `file` uses `other`, directly or not.
    pub fn uses(&self, file: FileId, other: FileId) -> bool {
        self.list.get(file).is_some_and(|unit| unit.uses.binary_search(&other).is_ok())
    }

    /// The name in each `param` statement.
    pub fn parameters(&self) -> impl Iterator<Item = &str> {
        let statements = self.list.iter().flat_map(|unit| &unit.statements);
        statements.filter_map(|s| if let Kind::Param { name, .. } = &s.kind { Some(name.value.as_str()) } else { None })
    }
}

pub fn load(entry: &Entry, library: Library<'_>, os: Os, report: &mut Report) -> Units {
    let units = Units { list: Vec::new(), complete: true, files: Snapshot::default() };
    let (pinned, is_reloading) = (entry.snapshot(), matches!(entry, Entry::Reloaded { .. }));
    let mut loader =
        Loader { library, pinned, is_reloading, os, report, units, keys: Vec::new(), open: Vec::new(), bytes: 0 };
    if let Err(error) = library.open(entry, None).and_then(|found| loader.add(found)) {
        loader.fail(error);
    }
    loader.units
}

type Parsed = (Vec<Statement>, Vec<SyntaxError>);

struct Loader<'a> {
    library: Library<'a>,
    pinned: Option<&'a Snapshot>,
    is_reloading: bool,
    os: Os,
    report: &'a mut Report,
    units: Units,
    keys: Vec<Vec<u8>>,
    /// The chain of files being loaded, each with the `use` that it is at.
    open: Vec<(FileId, Place)>,
    bytes: usize,
}

impl Loader<'_> {
    fn fail(&mut self, error: Diagnostic) {
        self.units.complete = false;
        self.report.push(error);
    }

    fn check_limits(&self, found: &ProfileText) -> Result<(), Diagnostic> {
        let excess = if self.bytes > limits::SOURCE_BYTES {
            format!("larger than {} bytes", limits::SOURCE_BYTES)
        } else if self.units.list.len() >= limits::FILES {
            format!("more than {}", limits::FILES)
        } else if self.open.len() > limits::USE_DEPTH {
            format!("nested more than {} deep", limits::USE_DEPTH)
        } else {
            return Ok(());
        };
        let message = format!("with `{}`, the profiles in use are {excess}", found.name);
        Err(Diagnostic::new(Code::Limit, message).help("use fewer or smaller files"))
    }

    /// With the decoded text.
    fn parse(&mut self, found: &ProfileText) -> Result<(String, Parsed), Diagnostic> {
        let (text, decode_error) = sbxc_grammar::decode(&found.bytes);
        if text.matches('"').count() > 2 * limits::STRINGS {
            let message = format!("`{}` has more than {} strings", found.name, limits::STRINGS);
            return Err(Diagnostic::new(Code::Limit, message)
                .help("a rule covers all beneath its path, so name directories instead of files"));
        }
        self.units.complete &= decode_error.is_none();
        let parsed = decode_error.map_or_else(|| sbxc_grammar::parse(&text), |error| (Vec::new(), vec![error]));
        Ok((text, parsed))
    }

    fn add(&mut self, found: ProfileText) -> Result<FileId, Diagnostic> {
        self.units.files.add(&found);
        self.bytes += found.bytes.len();
        let id = self.units.list.len();
        self.check_limits(&found)?;
        let (text, (parsed, errors)) = match self.library.parsed(&found) {
            Some((text, statements)) => (text, (statements, Vec::new())),
            None => self.parse(&found)?,
        };
        let source = Source::new(id, &found.name, text);
        let broken = !errors.is_empty();
        self.report.extend(errors.into_iter().map(|error| syntax(error, &source)));
        let system = match self.os {
            Os::Linux => System::Linux,
            Os::Macos => System::Macos,
        };
        let statements = shape::select(parsed, system, &source, self.report);
        let imports: Vec<_> = (statements.iter())
            .filter_map(|s| if let Kind::Use(name) = &s.kind { Some(name.clone()) } else { None })
            .collect();
        let is_built_in = found.is_built_in();
        let ProfileText { key, spelled, .. } = found;
        self.keys.push(key.clone());
        let unit = Unit {
            source: source.clone(),
            spelled: spelled.clone(),
            is_built_in,
            statements,
            uses: Vec::new(),
            broken,
        };
        self.units.list.push(unit);

        let mut uses = std::collections::BTreeSet::new();
        if let Some(base) = found.base {
            let used = self.add(*base)?;
            uses.extend(self.with_all_it_uses(used));
            // What `--with` uses is the user's own choice, and is read from disk.
            if !self.is_reloading {
                self.pinned = None;
            }
        }
        let mut seen = std::collections::HashSet::new();
        for name in imports {
            let place = Place::new(&source, name.span);
            if self.report.is_full() || !seen.insert(place.text().to_owned()) {
                continue;
            }
            self.open.push((id, place.clone()));
            match self
                .import(&name, spelled.as_deref().map(|spelled| Importer { name: &source.name, spelled, key: &key }))
            {
                Ok(used) => uses.extend(self.with_all_it_uses(used)),
                Err(error) if error.labels.is_empty() => self.fail(error.at(&place, "used here")),
                Err(error) => self.fail(error),
            }
            self.open.pop();
        }
        if let Some(unit) = self.units.list.get_mut(id) {
            unit.uses = uses.into_iter().collect();
        }
        Ok(id)
    }

    fn with_all_it_uses(&self, file: FileId) -> impl Iterator<Item = FileId> {
        self.units.list.get(file).into_iter().flat_map(|unit| &unit.uses).copied().chain([file])
    }

    fn import(&mut self, name: &Str, importer: Option<Importer<'_>>) -> Result<FileId, Diagnostic> {
        let mut spec = Vec::new();
        for part in &name.value {
            match (part, &self.library.machine.facts().home) {
                (Part::Plain(text), Some(home)) if spec.is_empty() && text.starts_with("~/") => {
                    spec.extend(AbsPath::new(&**home).spell(text.trim_start_matches(['~', '/']).as_bytes()));
                }
                (Part::Plain(text), _) => spec.extend(text.as_bytes()),
                (Part::Escaped(bytes), _) => spec.extend(bytes),
                (Part::Variable(_), _) => {
                    let message = "`use` takes no `${…}`: files are read before names have values";
                    return Err(Diagnostic::new(Code::Misplaced, message).help("write the name out"));
                }
            }
        }
        let found = self.library.find_from(&spec, importer, self.pinned)?;
        let Some(known) = self.keys.iter().position(|key| *key == found.key) else {
            return self.add(found);
        };
        self.units.files.add(&found);
        let Some(start) = self.open.iter().position(|(file, _)| *file == known) else {
            return Ok(known);
        };
        let cycle = Diagnostic::new(Code::UseCycle, format!("`{}` uses itself", found.name))
            .help("break the cycle: move what the files share into one that uses none of them");
        let links = self.open.iter().skip(start).rev();
        Err(links.fold(cycle, |cycle, (_, place)| cycle.at(place, "part of the cycle")))
    }
}

fn syntax(error: SyntaxError, source: &Arc<Source>) -> Diagnostic {
    let code = match error.kind {
        ErrorKind::Encoding => Code::Encoding,
        ErrorKind::Syntax => Code::Syntax,
        ErrorKind::String => Code::BadString,
        ErrorKind::Limit => Code::Limit,
        ErrorKind::NewerVersion => Code::NewerVersion,
    };
    Diagnostic::new(code, error.message).at(&Place::new(source, error.span), "here").help(error.help)
}
