//! Finds and parses a profile and all that it uses.

use std::sync::Arc;

use sbxc_grammar::ast::{Kind, Part, Statement, Str, System};
use sbxc_grammar::{ErrorKind, SyntaxError, closest};

use crate::diagnostic::{Code, Diagnostic, Report};
use crate::host::{FileKind, Host, HostError, Os};
use crate::locate::{End, Locator};
use crate::path::{AbsPath, components};
use crate::source::{FileId, Place, Source};
use crate::text::{Bytes, visible};
use crate::{limits, shape};

/// The profile to start from.
#[derive(Clone, Debug)]
pub enum Entry {
    /// A file or a name, as on the command line.
    Named(Bytes),
    /// Text that is not in a file.
    Text { name: String, bytes: Vec<u8> },
    /// Statements that form one more file, which uses `base`.
    With { base: Box<Entry>, text: Vec<u8> },
}

impl Entry {
    /// Adds a line to the file `<--with>`, which uses this profile.
    pub fn with(self, statement: &[u8]) -> Self {
        let (base, before) = match self {
            Self::With { base, text } => (base, text),
            Self::Named(_) | Self::Text { .. } => (Box::new(self), Vec::new()),
        };
        Self::With { base, text: [&before, statement, b"\n"].concat() }
    }
}

/// Where profiles come from: always this machine, even when compiling for another.
#[derive(Clone, Copy)]
pub struct Library<'a> {
    pub machine: &'a dyn Host,
    /// Names and texts.
    pub built_in: &'a [(&'a str, &'a str)],
}

/// One parsed file.
pub struct Unit {
    pub source: Arc<Source>,
    /// Its absolute path as spelled, symlinks and all.
    pub spelled: Option<Vec<u8>>,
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

/// A profile's text, and what makes two mentions of it the same file.
pub struct ProfileText {
    pub name: String,
    pub bytes: Vec<u8>,
    key: Vec<u8>,
    spelled: Option<Vec<u8>>,
    /// A profile that it uses without saying so.
    base: Option<Box<ProfileText>>,
}

impl ProfileText {
    fn text(name: &str, bytes: &[u8]) -> Self {
        Self { name: name.into(), bytes: bytes.into(), key: Vec::new(), spelled: None, base: None }
    }
}

pub fn is_file(spec: &[u8]) -> bool {
    spec.ends_with(b".sbx") || spec.starts_with(b".") || spec.starts_with(b"/")
}

impl Library<'_> {
    fn user_directory(&self) -> Option<Vec<u8>> {
        let home = self.machine.facts().config_homes().into_iter().next()?;
        Some([home.as_slice(), b"/sbxc/profiles"].concat())
    }

    /// The names of the user's own profiles, sorted.
    pub fn user_names(&self) -> Vec<String> {
        let directory = self.user_directory().and_then(|path| Locator::new(self.machine).locate(&path).ok());
        let entries = directory.and_then(|found| self.machine.list(&found.route.path, 10_000).ok());
        let name = |entry: crate::host::DirEntry| {
            let stem = entry.name.strip_suffix(b".sbx")?;
            String::from_utf8(stem.to_vec()).ok().filter(|name| !is_file(name.as_bytes()))
        };
        let mut names: Vec<_> =
            entries.into_iter().flatten().filter(|entry| entry.kind != FileKind::Directory).filter_map(name).collect();
        names.sort();
        names
    }

    /// Looks `spec` up as the command line would.
    pub fn find(&self, spec: &[u8]) -> Result<ProfileText, Diagnostic> {
        self.find_from(spec, None)
    }

    fn open(&self, entry: &Entry) -> Result<ProfileText, Diagnostic> {
        match entry {
            Entry::Named(spec) => self.find(spec),
            Entry::Text { name, bytes } => Ok(ProfileText::text(name, bytes)),
            Entry::With { base, text } => {
                Ok(ProfileText { base: Some(Box::new(self.open(base)?)), ..ProfileText::text("<--with>", text) })
            }
        }
    }

    /// `user` is the name and the spelled path of the file whose `use` asks.
    fn find_from(&self, spec: &[u8], user: Option<(&str, &[u8])>) -> Result<ProfileText, Diagnostic> {
        let shown = visible(spec);
        let unreadable = |name: &str, error| {
            let (code, help) = match error {
                HostError::TooLarge(_) => (Code::Limit, "is this the right file? The limit is in bytes"),
                _ => (Code::ProfileUnreadable, "a profile is a readable text file"),
            };
            Diagnostic::new(code, format!("cannot read `{name}`: {error}")).help(help)
        };
        if is_file(spec) {
            let (name, spelled) = match user {
                Some((name, path)) if !spec.starts_with(b"/") => {
                    let folder = name.rsplit_once('/').map_or(String::new(), |(up, _)| format!("{up}/"));
                    let above = path.iter().rposition(|byte| *byte == b'/').unwrap_or_default();
                    let spelled = [path.get(..=above).unwrap_or_default(), spec].concat();
                    (folder + shown.strip_prefix("./").unwrap_or(&shown), spelled)
                }
                _ => (shown, self.machine.facts().cwd.spell(spec)),
            };
            return self.read(name.clone(), spelled).map_err(|error| unreadable(&name, error));
        }
        let plain = !spec.is_empty() && components(spec).all(|part| part != b"..");
        if plain
            && !spec.starts_with(b"std/")
            && let Some(directory) = self.user_directory()
        {
            let spelled = [directory.as_slice(), b"/", spec, b".sbx"].concat();
            let name = visible(&spelled);
            match self.read(name.clone(), spelled) {
                Err(HostError::Absent | HostError::NotAFile(FileKind::Device)) => {}
                Ok(found) => return Ok(found),
                // It may be there and be tighter, so the built-in one is no fallback.
                Err(error) => {
                    return Err(unreadable(&name, error)
                        .help("make it readable, or point `HOME` or `XDG_CONFIG_HOME` at a directory of your own"));
                }
            }
        }
        let found = self.built_in.iter().find(|(name, _)| name.as_bytes() == spec);
        let (name, text) = found.ok_or_else(|| self.unknown(&shown))?;
        Ok(ProfileText { key: spec.into(), ..ProfileText::text(name, text.as_bytes()) })
    }

    fn read(&self, name: String, spelled: Vec<u8>) -> Result<ProfileText, HostError> {
        let located =
            Locator::new(self.machine).locate(&spelled).map_err(|error| HostError::Other(error.to_string()))?;
        if let Some(cause) = located.obstacle() {
            return Err(HostError::Other(cause));
        }
        if located.end == End::Absent {
            return Err(HostError::Absent);
        }
        if located.end == End::System {
            return Err(HostError::NotAFile(FileKind::Device));
        }
        let bytes = self.machine.read(&located.route.path, limits::SOURCE_BYTES)?;
        Ok(ProfileText { name, bytes, key: located.route.path.bytes().into(), spelled: Some(spelled), base: None })
    }

    fn unknown(&self, name: &str) -> Diagnostic {
        let users = self.user_names();
        let known = users.iter().map(String::as_str).chain(self.built_in.iter().map(|(name, _)| *name));
        let standard = format!("std/{name}");
        let meant = closest(name, known.clone()).or_else(|| known.clone().find(|k| *k == standard));
        let help = match meant {
            Some(meant) => format!("did you mean `{meant}`?"),
            None => "`sbxc list` shows the names; a file ends in `.sbx` or starts with `./`".into(),
        };
        Diagnostic::new(Code::ProfileUnreadable, format!("there is no profile named `{name}`")).help(help)
    }
}

pub fn load(entry: &Entry, library: Library<'_>, os: Os, report: &mut Report) -> Units {
    let units = Units { list: Vec::new(), complete: true };
    let mut loader = Loader { library, os, report, units, keys: Vec::new(), open: Vec::new(), bytes: 0 };
    if let Err(error) = library.open(entry).and_then(|found| loader.add(found)) {
        loader.fail(error);
    }
    loader.units
}

struct Loader<'a> {
    library: Library<'a>,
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

    fn add(&mut self, found: ProfileText) -> Result<FileId, Diagnostic> {
        self.bytes += found.bytes.len();
        let id = self.units.list.len();
        let excess = [
            (self.bytes > limits::SOURCE_BYTES, format!("are larger than {} bytes", limits::SOURCE_BYTES)),
            (id >= limits::FILES, format!("are more than {}", limits::FILES)),
            (self.open.len() > limits::USE_DEPTH, format!("are nested more than {} deep", limits::USE_DEPTH)),
        ];
        if let Some((_, what)) = excess.iter().find(|(exceeded, _)| *exceeded) {
            let message = format!("with `{}`, the profiles in use {what}", found.name);
            return Err(Diagnostic::new(Code::Limit, message).help("use fewer or smaller files"));
        }
        let (text, decode_error) = sbxc_grammar::decode(&found.bytes);
        if text.matches('"').count() > 2 * limits::STRINGS {
            let message = format!("`{}` has more than {} strings", found.name, limits::STRINGS);
            return Err(Diagnostic::new(Code::Limit, message)
                .help("a rule covers all beneath its path, so name directories instead of files"));
        }
        let source = Source::new(id, &found.name, text);
        self.units.complete &= decode_error.is_none();
        let (parsed, errors) = match decode_error {
            Some(decode_error) => (Vec::new(), vec![decode_error]),
            None => sbxc_grammar::parse(&source.text),
        };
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
        self.keys.push(found.key);
        let spelled = found.spelled;
        let unit = Unit { source: source.clone(), spelled: spelled.clone(), statements, uses: Vec::new(), broken };
        self.units.list.push(unit);

        let mut uses = std::collections::BTreeSet::new();
        if let Some(base) = found.base {
            let used = self.add(*base)?;
            uses.extend(self.with_all_it_uses(used));
        }
        let mut seen = std::collections::HashSet::new();
        for name in imports {
            let place = Place::new(&source, name.span);
            if self.report.is_full() || !seen.insert(place.text().to_owned()) {
                continue;
            }
            self.open.push((id, place.clone()));
            match self.import(&name, spelled.as_deref().map(|path| (source.name.as_str(), path))) {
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

    fn import(&mut self, name: &Str, user: Option<(&str, &[u8])>) -> Result<FileId, Diagnostic> {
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
        let found = self.library.find_from(&spec, user)?;
        let Some(known) = self.keys.iter().position(|key| *key == found.key) else {
            return self.add(found);
        };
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
