//! The host that the fixed parts are resolved on.

use crate::host::{DirEntry, Facts, FileKind, Host, HostError, Meta, Mount, Os};
use crate::locate::Locator;
use crate::path::AbsPath;
use crate::text::Bytes;

/// A host's tree under either system, with nothing for a search to find: no match, no second mount.
pub(super) struct FixedHost<'a> {
    host: &'a dyn Host,
    facts: Facts,
    /// The only symlinks that it has, if not all of the host's.
    links: Option<Vec<AbsPath>>,
}

impl<'a> FixedHost<'a> {
    pub fn new(host: &'a dyn Host, os: Os) -> Self {
        Self { host, facts: Facts { os, ..host.facts().clone() }, links: None }
    }

    /// Keeps only the symlinks on the way to the home and the project.
    pub fn without_links(self, project: &[u8]) -> Self {
        let mut locator = Locator::new(self.host);
        let ways = self.facts.home.as_deref().into_iter().chain([project]).filter_map(|path| locator.locate(path).ok());
        let links = ways.flat_map(|found| found.route.links).map(|link| link.at).collect();
        Self { links: Some(links), ..self }
    }
}

impl Host for FixedHost<'_> {
    fn facts(&self) -> &Facts {
        &self.facts
    }

    fn stat(&self, path: &AbsPath) -> Result<Option<Meta>, HostError> {
        let is_hidden = self.links.as_ref().is_some_and(|links| !links.contains(path));
        Ok(self.host.stat(path)?.filter(|meta| meta.kind != FileKind::Symlink || !is_hidden))
    }

    fn read_link(&self, path: &AbsPath) -> Result<Bytes, HostError> {
        self.host.read_link(path)
    }

    /// `device` and `socket` take a directory, and need its nodes.
    fn list(&self, path: &AbsPath, limit: usize) -> Result<Vec<DirEntry>, HostError> {
        let mut entries = self.host.list(path, limit)?;
        entries.retain(|entry| matches!(entry.kind, FileKind::Device | FileKind::Socket));
        Ok(entries)
    }

    fn read(&self, path: &AbsPath, limit: usize) -> Result<Vec<u8>, HostError> {
        self.host.read(path, limit)
    }

    fn mounts(&self) -> Result<&[Mount], HostError> {
        Ok(&[])
    }

    fn sockets(&self) -> Result<Vec<AbsPath>, HostError> {
        Ok(Vec::new())
    }
}
