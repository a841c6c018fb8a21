//! A machine described by a TOML file, for `--host`.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{DirEntry, Facts, FileKind, Host, HostError, Identity, Meta, Mount, Os};
use crate::diagnostic::{Code, Diagnostic};
use crate::path::AbsPath;
use crate::source::{Place, Source};
use crate::text::Bytes;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Description {
    os: Os,
    arch: Option<String>,
    home: Absolute,
    cwd: Option<Absolute>,
    #[serde(default)]
    root: bool,
    #[serde(default)]
    landlock: u32,
    #[serde(default)]
    dirs: Vec<Absolute>,
    #[serde(default)]
    files: Vec<Absolute>,
    #[serde(default)]
    devices: Vec<Absolute>,
    #[serde(default)]
    sockets: Vec<Absolute>,
    #[serde(default)]
    links: BTreeMap<Absolute, String>,
    #[serde(default)]
    contents: BTreeMap<Absolute, String>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    #[serde(default)]
    mounts: Vec<DescribedMount>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DescribedMount {
    point: Absolute,
    device: String,
    root: Option<Absolute>,
    #[serde(default)]
    automount: bool,
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(try_from = "String")]
struct Absolute(AbsPath);

impl TryFrom<String> for Absolute {
    type Error = String;

    fn try_from(path: String) -> Result<Self, String> {
        if path.len() >= crate::limits::PATH_BYTES {
            return Err(format!("this path is longer than {} bytes", crate::limits::PATH_BYTES));
        }
        if !path.starts_with('/') || path.contains('\0') {
            return Err(format!("`{path}` is not an absolute path"));
        }
        Ok(Self(AbsPath::new(path)))
    }
}

/// A [`Host`] on which exactly the listed paths, and their ancestors, exist.
pub struct DescribedHost {
    facts: Facts,
    /// Each path's kind and inode number, and its contents or link target.
    tree: BTreeMap<AbsPath, (FileKind, u64, Bytes)>,
    mounts: Vec<Mount>,
}

impl DescribedHost {
    pub fn parse(name: &str, bytes: &[u8]) -> Result<Self, Diagnostic> {
        let (text, decode_error) = sbxc_grammar::decode(bytes);
        let source = Source::new(0, name, text);
        let invalid = |message: &str, span: Option<sbxc_grammar::ast::Span>| {
            let message = format!("`{name}` is not a valid host file: {}", message.trim_end());
            let help = "a host file is UTF-8 TOML with `os`, `home`, and lists of absolute paths";
            let diagnostic = Diagnostic::new(Code::BadHost, message).help(help);
            span.into_iter().fold(diagnostic, |d, span| d.at(&Place::new(&source, span), "here"))
        };
        if let Some(error) = decode_error {
            return Err(invalid(&error.message, Some(error.span)));
        }
        let description = toml::from_str(&source.text).map_err(|error| {
            let culprit = error.span().and_then(|span| source.text.get(span.start..)?.chars().next());
            let unseen = culprit.filter(|c| !c.is_ascii() && (c.is_whitespace() || crate::is_invisible(*c)));
            let cause = unseen.map(|c| format!("an invisible character (U+{:04X}) stands here", u32::from(c)));
            invalid(cause.as_deref().unwrap_or(error.message()), error.span().map(Into::into))
        })?;
        Self::build(description).map_err(|message| invalid(&message, None))
    }

    fn build(host: Description) -> Result<Self, String> {
        let home = host.home.0;
        let cwd = host.cwd.map_or_else(|| home.join("project"), |cwd| cwd.0);
        let texts = host.env.iter().flat_map(|(name, value)| [name, value]);
        if texts.chain(host.links.values()).any(|text| text.contains('\0')) {
            return Err("a variable or link holds a NUL byte".into());
        }
        let mut variables: BTreeMap<Bytes, Bytes> =
            host.env.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        variables.entry("HOME".into()).or_insert_with(|| home.bytes().into());
        let mount = |mount: DescribedMount| Mount {
            point: mount.point.0,
            device: mount.device,
            root: mount.root.map_or_else(AbsPath::root, |root| root.0),
            automount: mount.automount,
            remote: false,
            may_fold_case: false,
        };
        let mut described = Self {
            facts: Facts {
                os: host.os,
                arch: host.arch.unwrap_or_else(|| "x86_64".into()),
                home: Some(home.bytes().into()),
                cwd: cwd.clone(),
                is_root: host.root,
                landlock: host.landlock,
                variables,
            },
            tree: BTreeMap::new(),
            mounts: host.mounts.into_iter().map(mount).collect(),
        };
        for (kind, entries) in [(FileKind::Symlink, host.links), (FileKind::File, host.contents)] {
            for (path, text) in entries {
                described.add(path.0, kind, text.into())?;
            }
        }
        let listed = [
            (FileKind::Directory, host.dirs),
            (FileKind::File, host.files),
            (FileKind::Device, host.devices),
            (FileKind::Socket, host.sockets),
        ];
        for (kind, paths) in listed {
            for path in paths {
                described.add(path.0, kind, Bytes::default())?;
            }
        }
        described.add(cwd, FileKind::Directory, Bytes::default())?;
        // The home may be reached through a link, and is then listed where it really is.
        let linked = |prefix: &[u8]| described.read_link(&AbsPath::new(prefix)).is_ok();
        if !home.prefixes().any(linked) {
            described.add(home, FileKind::Directory, Bytes::default())?;
        }
        Ok(described)
    }

    fn add(&mut self, path: AbsPath, kind: FileKind, data: Bytes) -> Result<(), String> {
        let parents = path.ancestors().map(|up| (up, FileKind::Directory, Bytes::default()));
        for (path, kind, data) in std::iter::once((path, kind, data)).chain(parents) {
            let inode = self.tree.len() as u64 + 1;
            match self.tree.get(&path) {
                None => drop(self.tree.insert(path, (kind, inode, data))),
                Some((known, ..)) if *known == kind => break,
                Some((known, ..)) => return Err(format!("`{path}` is both {known} and {kind}")),
            }
        }
        Ok(())
    }

    fn data(&self, path: &AbsPath, wanted: FileKind) -> Result<&Bytes, HostError> {
        match self.tree.get(path) {
            Some((kind, _, data)) if *kind == wanted => Ok(data),
            Some((kind, ..)) => Err(HostError::NotAFile(*kind)),
            None => Err(HostError::Absent),
        }
    }
}

impl Host for DescribedHost {
    fn facts(&self) -> &Facts {
        &self.facts
    }

    fn stat(&self, path: &AbsPath) -> Result<Option<Meta>, HostError> {
        Ok(self.tree.get(path).map(|&(kind, inode, _)| Meta {
            kind,
            identity: Identity { device: 1, inode },
            links: 1,
            placeholder: false,
        }))
    }

    fn read_link(&self, path: &AbsPath) -> Result<Bytes, HostError> {
        self.data(path, FileKind::Symlink).cloned()
    }

    fn list(&self, path: &AbsPath, limit: usize) -> Result<Vec<DirEntry>, HostError> {
        self.data(path, FileKind::Directory)?;
        let beneath = self.tree.range(path.clone()..).skip(1);
        let entries: Vec<_> = beneath
            .map_while(|(child, node)| Some((child.strip(path)?, node)))
            .filter(|(rest, _)| !rest.contains(&b'/'))
            .map(|(name, &(kind, inode, _))| DirEntry { name: name.into(), kind, inode })
            .collect();
        if entries.len() > limit { Err(HostError::TooLarge(limit)) } else { Ok(entries) }
    }

    fn read(&self, path: &AbsPath, limit: usize) -> Result<Vec<u8>, HostError> {
        let data = self.data(path, FileKind::File)?;
        if data.len() > limit { Err(HostError::TooLarge(limit)) } else { Ok(data.to_vec()) }
    }

    fn mounts(&self) -> Result<&[Mount], HostError> {
        Ok(&self.mounts)
    }

    fn sockets(&self) -> Result<Vec<AbsPath>, HostError> {
        let sockets = self.tree.iter().filter(|(_, (kind, ..))| *kind == FileKind::Socket);
        Ok(sockets.map(|(path, _)| path.clone()).collect())
    }
}
