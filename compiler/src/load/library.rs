//! Where the text of a profile comes from.

use std::collections::BTreeMap;
use std::sync::Arc;

use sbxc_grammar::ast::Statement;
use sbxc_grammar::closest;

use crate::diagnostic::{Code, Diagnostic};
use crate::host::{FileKind, Host, HostError};
use crate::limits;
use crate::locate::{End, Locator};
use crate::path::{AbsPath, components};
use crate::text::{Bytes, visible};

/// The profile to start from.
#[derive(Clone, Debug)]
pub enum Entry {
    /// A file or a name, as on the command line.
    Named(Bytes),
    /// Text that is not in a file.
    Text { name: String, bytes: Vec<u8> },
    /// Statements that form one more file, which uses `base`.
    With { base: Box<Entry>, text: Vec<u8> },
    /// A file, which is read from `files` with all that it uses, whatever is on disk now.
    Pinned { file: AbsPath, files: Arc<Snapshot> },
    /// A profile that has been loaded before. No file of it is read from disk.
    Reloaded { base: Box<Entry>, files: Arc<Snapshot> },
}

/// Profile files as they were at one moment. A symlink that changes later changes nothing in it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snapshot {
    /// Where each path that was spelled really led.
    pub spellings: BTreeMap<Vec<u8>, Vec<u8>>,
    /// By real path.
    pub contents: BTreeMap<Vec<u8>, Vec<u8>>,
}

impl Snapshot {
    pub(super) fn add(&mut self, found: &ProfileText) {
        if let Some(spelled) = &found.spelled {
            self.spellings.insert(spelled.clone(), found.key.clone());
            self.contents.entry(found.key.clone()).or_insert_with(|| found.bytes.clone());
        }
    }

    fn get(&self, spelled: &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
        let real = self.spellings.get(spelled)?;
        Some((real.clone(), self.contents.get(real)?.clone()))
    }
}

/// What `XDG_CONFIG_HOME` is to a user, for the machine.
pub const SYSTEM_CONFIG_HOME: &[u8] = b"/etc";

impl Entry {
    /// Adds a line to the file `<--with>`, which uses this profile.
    pub fn with(self, statement: &[u8]) -> Self {
        let (base, before) = match self {
            Self::With { base, text } => (base, text),
            Self::Reloaded { base, files } => return Self::Reloaded { base: base.with(statement).into(), files },
            Self::Named(_) | Self::Text { .. } | Self::Pinned { .. } => (Box::new(self), Vec::new()),
        };
        Self::With { base, text: [&before, statement, b"\n"].concat() }
    }

    pub(super) fn snapshot(&self) -> Option<&Snapshot> {
        match self {
            Self::Pinned { files, .. } | Self::Reloaded { files, .. } => Some(files),
            Self::With { base, .. } => base.snapshot(),
            Self::Named(_) | Self::Text { .. } => None,
        }
    }
}

/// Where profiles come from: always this machine, even when compiling for another.
#[derive(Clone, Copy)]
pub struct Library<'a> {
    pub machine: &'a dyn Host,
    /// Names and texts.
    pub built_in: &'a [(&'a str, &'a str)],
    /// What [`sbxc_grammar::pack`] made of those texts, in the same order. One that has none is parsed.
    pub trees: &'a [&'a [u8]],
}

/// A profile's text, and what makes two mentions of it the same file.
pub struct ProfileText {
    pub name: String,
    pub bytes: Vec<u8>,
    pub(super) key: Vec<u8>,
    pub(super) spelled: Option<Vec<u8>>,
    /// A profile that it uses without saying so.
    pub(super) base: Option<Box<ProfileText>>,
}

/// Whose directory a named profile lies in.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    User,
    System,
}

/// The file whose `use` asks for another.
#[derive(Clone, Copy)]
pub(super) struct Importer<'a> {
    pub name: &'a str,
    pub spelled: &'a [u8],
    pub key: &'a [u8],
}

impl ProfileText {
    fn text(name: &str, bytes: &[u8]) -> Self {
        Self { name: name.into(), bytes: bytes.into(), key: Vec::new(), spelled: None, base: None }
    }

    pub(super) fn is_built_in(&self) -> bool {
        self.spelled.is_none() && !self.key.is_empty()
    }
}

pub fn is_file(spec: &[u8]) -> bool {
    spec.ends_with(b".sbx") || spec.starts_with(b".") || spec.starts_with(b"/")
}

impl Library<'_> {
    /// In the order in which a name is looked up.
    fn directories(&self) -> impl Iterator<Item = (Origin, Vec<u8>)> {
        let user = self.machine.facts().config_homes().into_iter().next().map(|home| (Origin::User, home));
        let homes = user.into_iter().chain([(Origin::System, SYSTEM_CONFIG_HOME.to_vec())]);
        homes.map(|(origin, home)| (origin, [home.as_slice(), b"/sbxc/profiles"].concat()))
    }

    /// The names of the profiles that are not built in.
    pub fn installed(&self) -> BTreeMap<String, Origin> {
        let mut names = BTreeMap::new();
        for (origin, directory) in self.directories() {
            let found = Locator::new(self.machine).locate(&directory).ok();
            let entries = found.and_then(|found| self.machine.list(&found.route.path, 10_000).ok());
            for entry in entries.into_iter().flatten().filter(|entry| entry.kind != FileKind::Directory) {
                let stem = entry.name.strip_suffix(b".sbx").filter(|stem| !is_file(stem));
                if let Some(name) = stem.and_then(|stem| str::from_utf8(stem).ok()) {
                    names.entry(name.into()).or_insert(origin);
                }
            }
        }
        names
    }

    /// The text and the statements of a built-in profile that was parsed beforehand.
    pub(super) fn parsed(&self, found: &ProfileText) -> Option<(String, Vec<Statement>)> {
        let mut all = self.built_in.iter().zip(self.trees);
        let ((_, text), tree) = all.find(|((name, _), _)| found.is_built_in() && name.as_bytes() == found.key)?;
        Some(((*text).into(), sbxc_grammar::unpack(tree)?))
    }

    /// Looks `spec` up as the command line would.
    pub fn find(&self, spec: &[u8]) -> Result<ProfileText, Diagnostic> {
        self.find_from(spec, None, None)
    }

    pub(super) fn open(&self, entry: &Entry, pinned: Option<&Snapshot>) -> Result<ProfileText, Diagnostic> {
        match entry {
            Entry::Named(spec) => self.find_from(spec, None, pinned),
            Entry::Reloaded { base, files } => self.open(base, Some(files)),
            Entry::Pinned { file, files } => self.find_from(file.bytes(), None, Some(files)),
            Entry::Text { name, bytes } => Ok(ProfileText::text(name, bytes)),
            Entry::With { base, text } => Ok(ProfileText {
                base: Some(Box::new(self.open(base, pinned)?)),
                ..ProfileText::text("<--with>", text)
            }),
        }
    }

    pub(super) fn find_from(
        &self,
        spec: &[u8],
        importer: Option<Importer<'_>>,
        pinned: Option<&Snapshot>,
    ) -> Result<ProfileText, Diagnostic> {
        let shown = visible(spec);
        let unreadable = |name: &str, error| {
            let (code, help) = match error {
                HostError::TooLarge(_) => (Code::Limit, "is this the right file? The limit is in bytes"),
                _ => (Code::ProfileUnreadable, "a profile is a readable text file"),
            };
            Diagnostic::new(code, format!("cannot read `{name}`: {error}")).help(help)
        };
        if is_file(spec) {
            let (name, spelled) = match importer {
                Some(Importer { name, spelled: path, .. }) if !spec.starts_with(b"/") => {
                    let folder = name.rsplit_once('/').map_or(String::new(), |(up, _)| format!("{up}/"));
                    let above = path.iter().rposition(|byte| *byte == b'/').unwrap_or_default();
                    let spelled = [path.get(..=above).unwrap_or_default(), spec].concat();
                    (folder + shown.strip_prefix("./").unwrap_or(&shown), spelled)
                }
                _ => (shown, self.machine.facts().cwd.spell(spec)),
            };
            return self.read(name.clone(), spelled, pinned).map_err(|error| unreadable(&name, error));
        }
        if !spec.is_empty() && !spec.starts_with(b"std/") && components(spec).all(|part| part != b"..") {
            let read = |(_, directory): (_, Vec<u8>)| {
                let spelled = [directory.as_slice(), b"/", spec, b".sbx"].concat();
                (visible(&spelled), self.read(visible(&spelled), spelled, pinned))
            };
            let mut candidates: Vec<_> = self.directories().map(read).collect();
            // A profile that uses its own name extends the one that it takes the place of.
            let is_importer = |found: &ProfileText| importer.is_some_and(|importer| importer.key == found.key);
            if let Some(own) = candidates.iter().rposition(|(_, found)| found.as_ref().is_ok_and(is_importer)) {
                candidates.drain(..=own);
            }
            for (name, found) in candidates {
                match found {
                    Err(HostError::Absent | HostError::NotAFile(FileKind::Device)) => {}
                    Ok(found) => return Ok(found),
                    // It may be there and be tighter, so the built-in one is no fallback.
                    Err(error) => {
                        return Err(unreadable(&name, error).help(
                            "make it readable, or point `HOME` or `XDG_CONFIG_HOME` at a directory of your own",
                        ));
                    }
                }
            }
        }
        let found = self.built_in.iter().find(|(name, _)| name.as_bytes() == spec);
        let (name, text) = found.ok_or_else(|| self.unknown(&shown))?;
        Ok(ProfileText { key: spec.into(), ..ProfileText::text(name, text.as_bytes()) })
    }

    fn read(&self, name: String, spelled: Vec<u8>, pinned: Option<&Snapshot>) -> Result<ProfileText, HostError> {
        let (key, bytes) = match pinned {
            Some(files) => files.get(&spelled).ok_or(HostError::Absent)?,
            None => self.read_from_disk(&spelled)?,
        };
        Ok(ProfileText { name, bytes, key, spelled: Some(spelled), base: None })
    }

    /// The real path and the contents.
    fn read_from_disk(&self, spelled: &[u8]) -> Result<(Vec<u8>, Vec<u8>), HostError> {
        let located =
            Locator::new(self.machine).locate(spelled).map_err(|error| HostError::Other(error.to_string()))?;
        let path = &located.route.path;
        match (located.obstacle(), &located.end) {
            (Some(cause), _) => Err(HostError::Other(cause)),
            (None, End::Absent) => Err(HostError::Absent),
            (None, End::System) => Err(HostError::NotAFile(FileKind::Device)),
            (None, _) => Ok((path.bytes().into(), self.machine.read(path, limits::SOURCE_BYTES)?)),
        }
    }

    fn unknown(&self, name: &str) -> Diagnostic {
        let installed = self.installed();
        let known = installed.keys().map(String::as_str).chain(self.built_in.iter().map(|(name, _)| *name));
        let standard = format!("std/{name}");
        let meant = closest(name, known.clone()).or_else(|| known.clone().find(|k| *k == standard));
        let help = match meant {
            Some(meant) => format!("did you mean `{meant}`?"),
            None => "`sbxc list` shows the names; a file ends in `.sbx` or starts with `./`".into(),
        };
        Diagnostic::new(Code::ProfileUnreadable, format!("there is no profile named `{name}`")).help(help)
    }
}
