//! From the paths that a command wanted to the lines that a careful person would write.
//!
//! No line names a directory that many things share, such as the home or `~/.config`. None opens a
//! credential, and none makes writable what later runs outside the sandbox.

use std::collections::{BTreeMap, BTreeSet};

use sbxc_compiler::eval::{Evaluator, Reading};
use sbxc_compiler::host::{FileKind, Host as _};
use sbxc_compiler::ir::{Access, Cap, Policy};
use sbxc_compiler::lint::places_that_run_later;
use sbxc_compiler::locate::Locator;
use sbxc_compiler::path::{AbsPath, components};

use super::blocks::compile_block;
use crate::host::{Machine, os_path};
use crate::notify::Operation;

/// Directories that many programs share. So are the root and all directly in it, and all above the home or the project.
const SHARED: &[&str] = &[
    "/usr/lib",
    "/usr/local",
    "/usr/share",
    "/var/cache",
    "/var/lib",
    "/var/log",
    "/var/tmp",
    "/run/user",
    "/sys/class",
    "/sys/devices",
    "/sys/devices/system",
    "/sys/fs",
    "/sys/kernel",
];
/// Each directory directly in these is someone's own.
const OF_USERS: &[&str] = &["/home", "/media", "/run/user"];
const SHARED_IN_HOME: &[&str] =
    &[".cache", ".config", ".local", ".local/share", ".local/state", "Desktop", "Documents", "Downloads"];
const SHARED_VARIABLES: &[&str] =
    &["XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_RUNTIME_DIR", "TMPDIR"];
/// What lies in one directory of these belongs to one program.
const OF_PROGRAMS: &[&str] = &["/opt", "/sys", "/usr"];

/// An operation at a path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Need {
    pub path: AbsPath,
    pub operation: Operation,
    pub kind: PathKind,
}

/// What the host has at a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum PathKind {
    Absent,
    File,
    Directory,
    Device,
    Socket,
    /// It is or passes through a symlink, and a grant has to spell it just so.
    Link,
    /// A symlink itself. A grant of it would give where it leads.
    Unfollowed,
}

impl From<FileKind> for PathKind {
    fn from(kind: FileKind) -> Self {
        match kind {
            FileKind::File | FileKind::Fifo => Self::File,
            FileKind::Directory => Self::Directory,
            FileKind::Device => Self::Device,
            FileKind::Socket => Self::Socket,
            FileKind::Symlink => Self::Unfollowed,
        }
    }
}

impl Need {
    pub fn changes_parent(&self) -> bool {
        match self.operation {
            Operation::Create | Operation::Remove => true,
            operation => operation.makes_something() && self.kind == PathKind::Absent,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum GrantVerb {
    Read,
    Write,
    Scratch,
    Device,
    Socket,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct GrantLine {
    pub verb: GrantVerb,
    pub path: AbsPath,
}

/// Why no line is suggested.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Objection {
    Credential,
    RunsLater,
    Broad,
    /// It is a file to be made or removed in a shared directory.
    LooseFile,
}

impl Objection {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Credential => "it is among what `std/credentials` hides",
            Self::RunsLater => "what is written there can later run outside the sandbox",
            Self::Broad => "a grant of it would cover too much",
            Self::LooseFile => {
                "its directory holds much else; give it one of its own, or create the file and grant that"
            }
        }
    }
}

pub(crate) struct Advisor<'a> {
    pub policy: &'a Policy,
    shared: BTreeSet<AbsPath>,
    temporary: Vec<AbsPath>,
    credentials: Vec<AbsPath>,
    /// The credentials that are there, and that the policy would not keep from a grant above them.
    exposed: Vec<AbsPath>,
    runs_later: Vec<AbsPath>,
    pub search_path: Vec<AbsPath>,
}

impl<'a> Advisor<'a> {
    pub fn new(policy: &'a Policy, machine: &Machine) -> Self {
        let (facts, mut locator) = (machine.facts(), Locator::new(machine));
        let mut real = |spelled: &[u8]| locator.locate(&facts.cwd.spell(spelled)).ok().map(|found| found.route.path);
        let in_home = policy.home.iter().flat_map(|home| SHARED_IN_HOME.iter().map(|name| home.join(name)));
        let named = SHARED_VARIABLES.iter().filter_map(|name| facts.variable(name)).map(|value| value.to_vec());
        let spelled = in_home.chain(SHARED.iter().map(AbsPath::new)).map(|path| path.bytes().to_vec()).chain(named);
        let mut shared: BTreeSet<_> = spelled.filter_map(|path| real(&path)).collect();
        shared.extend(policy.home.iter().flat_map(|home| home.ancestors().chain([home.clone()])));
        shared.extend(policy.project.ancestors());

        let hiding = compile_block("std/credentials", machine);
        let credentials: Vec<_> = hiding
            .iter()
            .flat_map(|it| &it.caps)
            .filter(|cap| cap.kind.limit() == Access::None)
            .flat_map(Cap::roots)
            .cloned()
            .collect();
        let evaluator = Evaluator::new(policy, Reading::Written);
        let is_exposed = |path: &&AbsPath| evaluator.verdict(path).limit > Access::None && os_path(path).exists();
        let temporary = [b"/tmp".as_slice(), b"/var/tmp"].into_iter().chain(facts.variable("TMPDIR").map(|it| &**it));
        let search_path = facts.variable("PATH").into_iter().flat_map(|path| path.split(|byte| *byte == b':'));
        Self {
            policy,
            shared,
            temporary: temporary.filter_map(&mut real).collect(),
            exposed: credentials.iter().filter(is_exposed).cloned().collect(),
            credentials,
            runs_later: places_that_run_later(facts).filter_map(|path| real(&path)).collect(),
            search_path: search_path.filter_map(&mut real).collect(),
        }
    }

    pub fn is_shared(&self, path: &AbsPath) -> bool {
        let of_users = |up: AbsPath| OF_USERS.iter().any(|name| name.as_bytes() == up.bytes());
        let is_top = |up: AbsPath| up.is_root() && !is_system_software(path) && *path != self.policy.project;
        path.is_root()
            || self.shared.contains(path)
            || path.parent().is_some_and(|up| of_users(up.clone()) || is_top(up))
    }

    /// Whether `read` on it is fit to suggest.
    pub fn is_narrow(&self, path: &AbsPath) -> bool {
        !self.is_credential(path) && self.fits(path, GrantVerb::Read)
    }

    fn is_credential(&self, path: &AbsPath) -> bool {
        self.credentials.iter().any(|credential| path.is_within(credential))
    }

    fn runs_later(&self, path: &AbsPath) -> bool {
        // Of a directory on `PATH`, only what lies directly in it is run.
        let runs = |place: &AbsPath, rest: &[u8]| !rest.contains(&b'/') || !self.search_path.contains(place);
        self.runs_later.iter().any(|place| path.strip(place).is_some_and(|rest| runs(place, rest)))
    }

    /// Whether a grant of it stays clear of shared directories and of what they must not reach.
    pub fn fits(&self, path: &AbsPath, verb: GrantVerb) -> bool {
        let holds = |places: &[AbsPath]| places.iter().any(|place| place.is_within(path));
        !(self.is_shared(path) || holds(&self.exposed) || (verb == GrantVerb::Write && holds(&self.runs_later)))
    }

    /// The widest line that is fit for a need, and the narrowest that is worth writing.
    fn bounds(&self, need: &Need) -> Result<(GrantLine, AbsPath), Objection> {
        let Need { path, operation, kind } = need;
        let exactly = |verb, path: &AbsPath| Ok((GrantLine { verb, path: path.clone() }, path.clone()));
        let verb = if operation.access() == Access::Write { GrantVerb::Write } else { GrantVerb::Read };
        let (project, parent) = (&self.policy.project, path.parent().ok_or(Objection::Broad)?);
        let is_new =
            *kind == PathKind::Absent || (*operation == Operation::MakeDirectory && self.temporary.contains(path));
        let temporary = self.temporary.iter().find(|up| **up == parent || *up == path);
        match (kind, temporary) {
            _ if self.is_credential(path) => return Err(Objection::Credential),
            _ if *operation == Operation::Connect => return exactly(GrantVerb::Socket, path),
            (PathKind::Device, _) => return exactly(GrantVerb::Device, path),
            (PathKind::Link, _) => return exactly(GrantVerb::Read, path),
            (_, Some(directory)) if is_new || (directory == path && *operation != Operation::List) => {
                return exactly(GrantVerb::Scratch, directory);
            }
            _ if path.is_within(project) && self.fits(project, GrantVerb::Read) => return exactly(verb, project),
            _ if verb == GrantVerb::Write && self.runs_later(path) => {
                return Err(Objection::RunsLater);
            }
            _ => {}
        }
        let is_directory = *kind == PathKind::Directory || *operation == Operation::MakeDirectory;
        // A lock that `materialise` made would stay taken, also for the program outside.
        let is_kept = *operation == Operation::MakeDirectory && !path.name().ends_with(b".lock");
        let by_parent = *kind == PathKind::Unfollowed || (need.changes_parent() && !is_kept);
        // `git write` keeps the hooks safe, and it names the tree.
        let tree = path.ancestors().find(|up| up.name() == b".git").and_then(|git| git.parent());
        let least = tree.as_ref().unwrap_or(if by_parent { &parent } else { path });
        let mut fitting = least.prefixes().map(AbsPath::new).skip_while(|up| !self.fits(up, verb));
        let widest = if self.fits(least, verb) { fitting.next() } else { None };
        let widest = widest.ok_or(if by_parent && verb == GrantVerb::Write {
            Objection::LooseFile
        } else {
            Objection::Broad
        })?;

        let in_home = self.policy.home.as_ref().and_then(|home| widest.strip(home));
        let is_hidden = in_home.is_some_and(|rest| rest.starts_with(b"."));
        let directory = if is_directory || least != path { least.clone() } else { parent.clone() };
        let narrowest = match verb {
            // A program's own directory holds its settings beside what it writes.
            GrantVerb::Write if is_hidden && tree.is_none() && in_home.is_some_and(|rest| !rest.contains(&b'/')) => {
                let part = fitting.next().filter(|part| directory.is_within(part));
                return exactly(verb, part.as_ref().unwrap_or(&widest));
            }
            _ if is_hidden && tree.is_none() => widest.clone(),
            GrantVerb::Read if OF_PROGRAMS.iter().any(|up| widest.is_within(&AbsPath::new(up))) => widest.clone(),
            // Keys lie beside settings there.
            _ if ["/etc", "/run"].iter().any(|up| widest.is_within(&AbsPath::new(up))) => least.clone(),
            // A program is of little use without the libraries beside it.
            GrantVerb::Read if directory.name() == b"bin" => directory.parent().unwrap_or(directory),
            _ => directory,
        };
        let narrowest = if narrowest.is_within(&widest) { narrowest } else { widest.clone() };
        Ok((GrantLine { verb, path: widest }, narrowest))
    }

    /// The line for each need. Needs that lie together share one, and no line covers another.
    pub fn fold(&self, needs: &[&Need]) -> Vec<Result<GrantLine, Objection>> {
        let bounds: Vec<_> = needs.iter().map(|need| self.bounds(need)).collect();
        let mut common = BTreeMap::<&GrantLine, AbsPath>::new();
        for (widest, narrowest) in bounds.iter().flatten() {
            let path = common.entry(widest).or_insert_with(|| narrowest.clone());
            if !narrowest.is_within(path) {
                *path = path.ancestors().find(|up| narrowest.is_within(up)).unwrap_or_else(|| widest.path.clone());
            }
        }
        let lines: BTreeSet<_> =
            common.iter().map(|(widest, path)| GrantLine { verb: widest.verb, path: path.clone() }).collect();
        let outermost = |widest: &GrantLine| {
            let own = GrantLine { verb: widest.verb, path: common.get(widest).unwrap_or(&widest.path).clone() };
            let verbs: &[GrantVerb] = match own.verb {
                GrantVerb::Read => &[GrantVerb::Write, GrantVerb::Read],
                GrantVerb::Write => &[GrantVerb::Write],
                GrantVerb::Scratch | GrantVerb::Device | GrantVerb::Socket => &[],
            };
            let over = |up| verbs.iter().map(move |verb| GrantLine { verb: *verb, path: AbsPath::new(up) });
            let covering = own.path.prefixes().flat_map(over).find(|line| lines.contains(line));
            covering.unwrap_or(own)
        };
        // A directory above a link would show the link, but not where it leads.
        let line = |need: &Need, widest: &GrantLine| {
            if need.kind == PathKind::Link { widest.clone() } else { outermost(widest) }
        };
        needs
            .iter()
            .zip(&bounds)
            .map(|(need, bound)| bound.as_ref().map(|(widest, _)| line(need, widest)).map_err(|it| *it))
            .collect()
    }

    /// The words before and after a line's path.
    pub fn words(&self, GrantLine { verb, path }: &GrantLine) -> (&'static str, &'static str) {
        let is_repository = || os_path(&path.join(".git")).exists();
        match verb {
            GrantVerb::Read if *path == self.policy.project && is_repository() => ("git read", ""),
            GrantVerb::Read => ("read", ""),
            GrantVerb::Write if is_repository() => ("git write", ""),
            GrantVerb::Write if os_path(path).exists() => ("write", ""),
            GrantVerb::Write => ("write", " materialise"),
            GrantVerb::Scratch => ("scratch", ""),
            GrantVerb::Device => ("device", ""),
            GrantVerb::Socket => ("socket", ""),
        }
    }

    pub fn statement(&self, line: &GrantLine) -> String {
        let (before, after) = self.words(line);
        format!("{before} {}{after}", self.policy.quote(&line.path))
    }
}

/// `/bin`, `/lib64` and the like, where they are not links into `/usr`.
fn is_system_software(path: &AbsPath) -> bool {
    components(path.bytes()).next().is_some_and(|top| top.ends_with(b"bin") || top.starts_with(b"lib"))
}
