//! The intermediate representation: a profile resolved against one host.
//!
//! Every path is canonical, and every rule knows its place and its provenance. A [`Policy`] is
//! plain data that anyone can build or damage; only `verify` turns it into something that can be
//! lowered.

mod environment;
mod network;
mod paths;
mod process;
mod repository;
mod rules;

pub use environment::{Assignment, DropRule, Environment, KeepRule, LaunchValues, NamePattern, TMP, ValuePart};
pub use network::{HostRule, Listen, Network, RequestRule, Secret, SecretSource};
pub use paths::{
    Absence, Access, Cap, CapId, CapKind, CapOrigin, Exposure, Grant, GrantId, GrantKind, GrantOrigin, Journal, Link,
    OnFailure, PathRule, Route, Search, Trust, Vouch,
};
pub use process::{Limit, LimitKind, Process, Service, ServiceKind};
pub use repository::Repository;
pub use rules::{Rule, RuleId};

use std::borrow::Cow;
use std::sync::Arc;

use crate::host::{FileKind, Identity, Os};
use crate::load::Snapshot;
use crate::network::{Pattern, RequestSet};
use crate::path::{AbsPath, PathMap};
use crate::source::{FileId, Place};
use crate::text::{Bytes, quoted, visible};

#[derive(Clone, Debug)]
pub struct Policy {
    pub os: Os,
    pub home: Option<AbsPath>,
    pub project: AbsPath,
    /// Where the command starts.
    pub workdir: AbsPath,
    /// The first is the profile that was named.
    pub files: Vec<ProfileFile>,
    /// sbxc's own directories: the named profiles, and the records of `sbxc trust`.
    pub configuration: Vec<AbsPath>,
    /// Where sbxc keeps journals and the channels of runs, as far as a grant could lead there.
    pub state: Vec<AbsPath>,
    /// The files that are not built in, if the profile may have to be compiled again for a grant during the run.
    pub sources: Option<Arc<Snapshot>>,
    pub grants: Vec<Grant>,
    pub caps: Vec<Cap>,
    /// What a person may grant during the run. Each is a plain `read` or `write`.
    pub asks: Vec<Grant>,
    pub journals: Vec<Journal>,
    pub environment: Environment,
    pub network: Network,
    pub process: Process,
    pub repositories: Vec<Repository>,
    pub expectations: Vec<Expectation>,
    /// Files that git's settings include, and that the policy hides.
    pub hidden_includes: Vec<AbsPath>,
    /// Why something that was written is not among the rules.
    pub notes: Vec<Note>,
    /// What the host had at each path that a rule leads through.
    pub nodes: PathMap<Node>,
    pub indexes: crate::eval::SharedIndexes,
}

#[derive(Clone, Debug)]
pub struct ProfileFile {
    pub name: String,
    /// `None` for a file that is not on this host.
    pub path: Option<AbsPath>,
    /// Whether it is one of sbxc's own, which the user cannot edit.
    pub is_built_in: bool,
    /// Directly or not, in ascending order.
    pub uses: Vec<FileId>,
}

#[derive(Clone, Copy, Debug)]
pub struct Node {
    pub kind: FileKind,
    /// `None` for a directory that `materialise` has yet to create.
    pub identity: Option<Identity>,
    pub links: u64,
    pub placeholder: bool,
}

#[derive(Clone, Debug)]
pub struct Expectation {
    pub can: bool,
    pub subject: Subject,
    pub place: Place,
}

#[derive(Clone, Debug)]
pub enum Subject {
    Path { access: Access, path: AbsPath },
    Variable { name: NamePattern },
    Socket { path: AbsPath },
    Connect(Pattern),
    Request(Pattern, RequestSet),
}

#[derive(Clone, Debug)]
pub struct Note {
    pub text: String,
    pub place: Place,
}

const DEVICES: &[&str] = &["null", "zero", "random", "urandom", "tty", "ptmx", "stdin", "stdout", "stderr", "fd"];
const LINUX_DEVICES: &[&str] = &["full", "pts", "console", "core", ".sbxc", ".sbxc-connect"];
/// The files of certificates that a launcher may put into `/dev`.
pub const CERTIFICATE_FILES: [&str; 3] = [".sbxc-roots.pem", ".sbxc-extra-roots.pem", ".sbxc-roots.jks"];

/// Whether every sandbox has its own `path`, whatever the rules say: the minimal `/dev`, and
/// Linux's fresh `/proc`.
pub fn is_always_present(os: Os, path: &AbsPath) -> bool {
    if !path.bytes().starts_with(b"/dev/") && !path.bytes().starts_with(b"/proc") {
        return false;
    }
    let mut parts = crate::path::components(path.bytes());
    let listed = |names: &[&str], name| names.iter().any(|known| known.as_bytes() == name);
    match (os, parts.next(), parts.next()) {
        (Os::Linux, Some(b"proc"), _) => true,
        (_, Some(b"dev"), Some(name)) if listed(DEVICES, name) => true,
        (Os::Linux, Some(b"dev"), Some(name)) => listed(LINUX_DEVICES, name) || listed(&CERTIFICATE_FILES, name),
        (Os::Macos, Some(b"dev"), Some(b"dtracehelper")) => true,
        _ => false,
    }
}

impl Policy {
    pub fn kind(&self, path: &AbsPath) -> Option<FileKind> {
        self.nodes.get(path).map(|node| node.kind)
    }

    pub fn exists(&self, path: &AbsPath) -> bool {
        self.nodes.contains_key(path)
    }

    /// Whether it asks for a private temporary directory, on a target that has no mounts.
    pub fn has_scratch(&self) -> bool {
        self.grants
            .iter()
            .any(|grant| matches!((&grant.kind, &grant.origin), (GrantKind::Scratch, GrantOrigin::Written)))
    }

    pub fn has_asks(&self) -> bool {
        !(self.asks.is_empty() && self.network.asks.is_empty())
    }

    /// As if a person had granted all that they may.
    pub fn granting_asks(&self) -> Cow<'_, Self> {
        if !self.has_asks() {
            return Cow::Borrowed(self);
        }
        let grants = self.grants.iter().chain(&self.asks).cloned().collect();
        Cow::Owned(Self { grants, asks: Vec::new(), network: self.network.granting_asks(), ..self.clone() })
    }

    /// Whether `file` uses `other`, directly or not.
    pub fn uses(&self, file: FileId, other: FileId) -> bool {
        self.files.get(file).is_some_and(|file| file.uses.binary_search(&other).is_ok())
    }

    /// `path` as a profile would spell it: from the project or from `~` where it can be.
    pub fn spelling(&self, path: &AbsPath) -> Bytes {
        let home = self.home.as_ref().filter(|home| !home.is_root());
        let narrow = !self.project.is_root() && !home.is_some_and(|h| h.is_within(&self.project));
        let (start, rest): (&[u8], _) = match path.strip(&self.project) {
            Some(rest) if narrow => (b".", rest),
            _ => match home.and_then(|home| path.strip(home)) {
                Some(rest) => (b"~", rest),
                None => return path.bytes().into(),
            },
        };
        Bytes(if rest.is_empty() { start.to_vec() } else { [start, b"/", rest].concat() })
    }

    /// [`Self::spelling`], for a message.
    pub fn show(&self, path: &AbsPath) -> String {
        visible(&*self.spelling(path))
    }

    /// [`Self::spelling`], as a string to paste into a profile.
    pub fn quote(&self, path: &AbsPath) -> String {
        quoted(&self.spelling(path))
    }
}
