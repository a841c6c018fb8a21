//! What `sbxc trust` keeps of a profile: one file, at the profile's own path beneath sbxc's configuration.
//!
//! Every policy protects that directory, so no run can change a record.

use std::io;
use std::sync::Arc;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use sbxc_compiler::host::{Host as _, HostError};
use sbxc_compiler::limits;
use sbxc_compiler::load::Snapshot;
use sbxc_compiler::locate::Locator;
use sbxc_compiler::path::AbsPath;
use serde::{Deserialize, Serialize};

use crate::cli::atomic_file;
use crate::host::{Machine, os_path};
use crate::request::ProjectLinks;

const VERSION: u32 = 1;
const MAX_BYTES: usize = 4 * limits::SOURCE_BYTES;

pub(super) struct Record {
    /// The profile and the files that it uses, but not the built-in ones.
    pub files: Arc<Snapshot>,
    pub links: ProjectLinks,
}

/// Paths and texts are in base64, since a path need not be UTF-8.
#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    #[serde(default)]
    files: Vec<[String; 2]>,
    #[serde(default)]
    spellings: Vec<[String; 2]>,
    #[serde(default)]
    links: Vec<[String; 2]>,
}

/// `None` for a user without a home.
pub(super) fn path(machine: &Machine, profile: &AbsPath) -> Option<AbsPath> {
    let home = machine.facts().config_homes().into_iter().next()?;
    let spelled = [home.as_slice(), b"/sbxc/trusted", profile.bytes(), b".json"].concat();
    Locator::new(machine).locate(&spelled).ok().map(|found| found.route.path)
}

impl Record {
    /// `None` if there is none. An error says why it cannot be used.
    pub fn read(machine: &Machine, path: &AbsPath) -> Result<Option<Self>, String> {
        let bytes = match machine.read(path, MAX_BYTES) {
            Err(HostError::Absent | HostError::NotAFile(_)) => return Ok(None),
            other => other.map_err(|error| error.to_string())?,
        };
        let stored: Stored = serde_json::from_slice(&bytes).map_err(|error| error.to_string())?;
        if stored.version != VERSION {
            return Err(format!("it is of version {}, and this sbxc knows version {VERSION}", stored.version));
        }
        let decode = |text: &String| BASE64_STANDARD.decode(text).map_err(|error| error.to_string());
        let pairs = |list: &[[String; 2]]| -> Result<Vec<_>, String> {
            list.iter().map(|[a, b]| Ok((decode(a)?, decode(b)?))).collect()
        };
        let links = pairs(&stored.links)?.into_iter().map(|(link, target)| (AbsPath::new(link), AbsPath::new(target)));
        let spellings = pairs(&stored.spellings)?.into_iter().collect();
        let files = Snapshot { spellings, contents: pairs(&stored.files)?.into_iter().collect() };
        Ok(Some(Self { files: files.into(), links: links.collect() }))
    }

    pub fn write(&self, path: &AbsPath) -> io::Result<()> {
        let pair = |a: &[u8], b: &[u8]| [a, b].map(|bytes| BASE64_STANDARD.encode(bytes));
        let [files, spellings] =
            [&self.files.contents, &self.files.spellings].map(|map| map.iter().map(|(a, b)| pair(a, b)).collect());
        let links = self.links.iter().map(|(link, target)| pair(link.bytes(), target.bytes())).collect();
        let text = serde_json::to_string(&Stored { version: VERSION, files, spellings, links })? + "\n";
        std::fs::create_dir_all(os_path(&path.parent().unwrap_or_else(AbsPath::root)))?;
        atomic_file::replace(os_path(path), &text, false)
    }
}
