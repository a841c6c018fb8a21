//! The document that `sbxc compile --target ir` prints.

mod network;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use self::network::{HostPattern, Network, Requests};
use crate::host::Os;
use crate::ir::{self, Absence, Access, CapKind, LimitKind, OnFailure, Policy, Trust};
use crate::path::AbsPath;
use crate::source::Place;
use crate::text::Bytes;

#[derive(Serialize, JsonSchema)]
pub struct Ir<'a> {
    #[schemars(extend("const" = "ir"))]
    target: &'static str,
    os: Os,
    home: Option<&'a AbsPath>,
    project: &'a AbsPath,
    /// Where the command starts.
    workdir: &'a AbsPath,
    /// The first is the profile that was named.
    files: Vec<File<'a>>,
    /// Where users' profiles are looked up.
    configuration: &'a [AbsPath],
    grants: Vec<Grant<'a>>,
    caps: Vec<Cap<'a>>,
    /// What a person may grant during a run.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    asks: Vec<Grant<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    journals: Vec<Journal<'a>>,
    environment: Environment<'a>,
    network: Network<'a>,
    process: Process<'a>,
    repositories: Vec<Repository<'a>>,
    expectations: Vec<Expectation<'a>>,
    notes: Vec<Note>,
}

fn all<'a, T, U: From<&'a T>>(items: &'a [T]) -> Vec<U> {
    items.iter().map(U::from).collect()
}

impl<'a> From<&'a Policy> for Ir<'a> {
    fn from(policy: &'a Policy) -> Self {
        let file = |file: &'a ir::ProfileFile| File { name: &file.name, path: file.path.as_ref(), uses: &file.uses };
        Self {
            target: "ir",
            os: policy.os,
            home: policy.home.as_ref(),
            project: &policy.project,
            workdir: &policy.workdir,
            files: policy.files.iter().map(file).collect(),
            configuration: &policy.configuration,
            grants: all(&policy.grants),
            caps: all(&policy.caps),
            asks: all(&policy.asks),
            journals: policy.journals.iter().map(|it| Journal { path: &it.path, source: &it.place }).collect(),
            environment: (&policy.environment).into(),
            network: (&policy.network).into(),
            process: (&policy.process).into(),
            repositories: all(&policy.repositories),
            expectations: all(&policy.expectations),
            notes: all(&policy.notes),
        }
    }
}

#[derive(Serialize, JsonSchema)]
struct File<'a> {
    name: &'a str,
    /// Null if it is no file of the host.
    path: Option<&'a AbsPath>,
    /// The positions in `files` that it uses, directly or not.
    uses: &'a [usize],
}

/// A tree in which the command's changes are recorded.
#[derive(Serialize, JsonSchema)]
struct Journal<'a> {
    path: &'a AbsPath,
    source: &'a Place,
}

#[derive(Serialize, JsonSchema)]
struct Route<'a> {
    /// For a glob, where the search starts.
    path: &'a AbsPath,
    /// Every symlink that was followed on the way to `path`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    links: Vec<Link<'a>>,
    /// Directories that were entered and then left by `..`.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    detours: &'a [AbsPath],
}

#[derive(Serialize, JsonSchema)]
struct Link<'a> {
    at: &'a AbsPath,
    target: &'a Bytes,
}

impl<'a> From<&'a ir::Route> for Route<'a> {
    fn from(ir::Route { path, links, detours }: &'a ir::Route) -> Self {
        Self { path, links: links.iter().map(|link| Link { at: &link.at, target: &link.target }).collect(), detours }
    }
}

#[derive(Serialize, JsonSchema)]
struct Grant<'a> {
    #[serde(flatten)]
    kind: GrantKind<'a>,
    #[serde(flatten)]
    route: Route<'a>,
    /// From `except`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    holes: Vec<Route<'a>>,
    #[serde(flatten)]
    origin: GrantOrigin<'a>,
    /// The positions in `caps` that give way to it.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    opens: &'a [usize],
    materialise: bool,
    /// No target lowers a grant on an absent path.
    present: bool,
    trust: Trust,
    source: &'a Place,
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum GrantKind<'a> {
    Read,
    Write,
    Scratch,
    Device,
    Socket,
    Expose {
        /// The file that is copied.
        from: Route<'a>,
        on_failure: OnFailure,
        /// Why it matters.
        reason: Option<&'a str>,
    },
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "origin", rename_all = "snake_case")]
enum GrantOrigin<'a> {
    Written,
    /// From `git settings`.
    GitSetting {
        /// The setting that names it. Empty for a file that git reads unasked.
        setting: &'a str,
    },
    /// From `scratch default`.
    Default,
    CarveOut {
        /// The position in `caps` of its `deny`.
        of: usize,
    },
    Override {
        because: &'a str,
    },
    Git {
        vouch: Vouch<'a>,
    },
    BuiltIn,
}

/// The handshake behind a grant that a git pointer led to. `named` is the tree that the profile names.
#[derive(Serialize, JsonSchema)]
#[serde(tag = "shape", rename_all = "snake_case")]
enum Vouch<'a> {
    Worktree {
        named: &'a AbsPath,
        worktree: &'a AbsPath,
        common: &'a AbsPath,
        registration: &'a AbsPath,
        /// What the registration's `gitdir` names.
        names_pointer: &'a AbsPath,
        /// What the worktree's `.git` file names.
        names_back: &'a AbsPath,
    },
    Submodule {
        named: &'a AbsPath,
        git_dir: &'a AbsPath,
        /// What `core.worktree` names.
        names_back: &'a AbsPath,
    },
}

impl<'a> From<&'a ir::Grant> for Grant<'a> {
    fn from(grant: &'a ir::Grant) -> Self {
        let kind = match &grant.kind {
            ir::GrantKind::Read => GrantKind::Read,
            ir::GrantKind::Write => GrantKind::Write,
            ir::GrantKind::Scratch => GrantKind::Scratch,
            ir::GrantKind::Device => GrantKind::Device,
            ir::GrantKind::Socket => GrantKind::Socket,
            ir::GrantKind::Expose(ir::Exposure { from, on_failure, because, appended: _ }) => {
                GrantKind::Expose { from: from.into(), on_failure: *on_failure, reason: because.as_deref() }
            }
        };
        let origin = match &grant.origin {
            ir::GrantOrigin::Written => GrantOrigin::Written,
            ir::GrantOrigin::CarveOut { of } => GrantOrigin::CarveOut { of: *of },
            ir::GrantOrigin::Override { because } => GrantOrigin::Override { because },
            ir::GrantOrigin::Git { vouch } => GrantOrigin::Git { vouch: (&**vouch).into() },
            ir::GrantOrigin::GitSetting { name } => GrantOrigin::GitSetting { setting: name },
            ir::GrantOrigin::Default => GrantOrigin::Default,
            ir::GrantOrigin::BuiltIn => GrantOrigin::BuiltIn,
        };
        let ir::Grant { route, holes, opens, place: source, .. } = grant;
        let ir::Grant { materialise, present, trust, .. } = *grant;
        Self { kind, route: route.into(), holes: all(holes), origin, opens, materialise, present, trust, source }
    }
}

impl<'a> From<&'a ir::Vouch> for Vouch<'a> {
    fn from(vouch: &'a ir::Vouch) -> Self {
        match vouch {
            ir::Vouch::Worktree { named, worktree, common, registration, names_pointer, names_back } => {
                Self::Worktree { named, worktree, common, registration, names_pointer, names_back }
            }
            ir::Vouch::Submodule { named, git_dir, names_back } => Self::Submodule { named, git_dir, names_back },
        }
    }
}

#[derive(Serialize, JsonSchema)]
struct Cap<'a> {
    kind: CapKind,
    #[serde(flatten)]
    route: Route<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    glob: Option<Glob<'a>>,
    #[serde(flatten)]
    origin: CapOrigin,
    trust: Trust,
    absence: Absence,
    /// The positions in `grants` of its block.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    carve_outs: &'a [usize],
    sealed: bool,
    source: &'a Place,
}

#[derive(Serialize, JsonSchema)]
struct Glob<'a> {
    pattern: String,
    except: Vec<String>,
    /// What matched, where a grant shows it.
    matches: &'a [AbsPath],
    /// False if the search was cut short.
    complete: bool,
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "origin", rename_all = "snake_case")]
enum CapOrigin {
    Written,
    Git,
    Own,
    /// `of` is the position in `caps` of the cap that this follows from, here and in the next three.
    MatchedLink {
        of: usize,
    },
    Unsearchable {
        of: usize,
    },
    HardLink {
        of: usize,
    },
    SecondMount {
        of: usize,
    },
}

impl<'a> From<&'a ir::Cap> for Cap<'a> {
    fn from(cap: &'a ir::Cap) -> Self {
        let origin = match cap.origin {
            ir::CapOrigin::Written => CapOrigin::Written,
            ir::CapOrigin::Git => CapOrigin::Git,
            ir::CapOrigin::Own => CapOrigin::Own,
            ir::CapOrigin::MatchedLink { of } => CapOrigin::MatchedLink { of },
            ir::CapOrigin::Unsearchable { of } => CapOrigin::Unsearchable { of },
            ir::CapOrigin::HardLink { of } => CapOrigin::HardLink { of },
            ir::CapOrigin::SecondMount { of } => CapOrigin::SecondMount { of },
        };
        let glob = cap.search.as_deref().map(|search| Glob {
            pattern: search.pattern.to_string(),
            except: search.except.iter().map(ToString::to_string).collect(),
            matches: &search.matches,
            complete: search.complete,
        });
        let ir::Cap { route, carve_outs, place: source, .. } = cap;
        let ir::Cap { kind, trust, absence, sealed, .. } = *cap;
        Self { kind, route: route.into(), glob, origin, trust, absence, carve_outs, sealed, source }
    }
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Environment<'a> {
    /// The `env keep` items. `*` in a name stands for any run of characters.
    keep: Vec<EnvKeep<'a>>,
    /// The `env drop` items, which ignore case, and then the names of secrets.
    drop: Vec<Named<'a>>,
    /// By the name of the variable.
    set: BTreeMap<&'a str, Assignment<'a>>,
    /// By the name of the variable.
    default: BTreeMap<&'a str, Assignment<'a>>,
    /// The names that `--env` gave. Their values are never printed.
    given: Vec<&'a Bytes>,
}

#[derive(Serialize, JsonSchema)]
struct EnvKeep<'a> {
    name: &'a str,
    /// The reason of an `override`.
    #[serde(skip_serializing_if = "Option::is_none")]
    because: Option<&'a str>,
    /// The positions in `drop` that give way to it.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    opens: &'a [usize],
    source: &'a Place,
}

#[derive(Serialize, JsonSchema)]
struct Named<'a> {
    name: &'a str,
    source: &'a Place,
}

#[derive(Serialize, JsonSchema)]
struct Assignment<'a> {
    /// Parts to join: literal text, or the launcher's value of a variable.
    value: Vec<ValuePart<'a>>,
    source: &'a Place,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum ValuePart<'a> {
    Text(&'a Bytes),
    Variable(&'a str),
    /// The dummy of the secret with this name.
    Dummy(&'a str),
}

impl<'a> From<&'a ir::Environment> for Environment<'a> {
    fn from(ir::Environment { keep, drop, set, default, given, secrets, bound: _ }: &'a ir::Environment) -> Self {
        static TMP: std::sync::LazyLock<Bytes> = std::sync::LazyLock::new(|| ir::TMP.into());
        let part = |part: &'a ir::ValuePart| match part {
            ir::ValuePart::Text(text) => ValuePart::Text(text),
            ir::ValuePart::Scratch => ValuePart::Text(&TMP),
            ir::ValuePart::Variable(name) => ValuePart::Variable(name),
            ir::ValuePart::Dummy(name) => ValuePart::Dummy(name),
        };
        let assignment = |(name, ir::Assignment { value, place, .. }): (&'a String, &'a ir::Assignment)| {
            (name.as_str(), Assignment { value: value.iter().map(part).collect(), source: place })
        };
        let kept = |ir::KeepRule { name, because, opens, place, .. }: &'a ir::KeepRule| EnvKeep {
            name: &name.0,
            because: because.as_deref(),
            opens,
            source: place,
        };
        let dropped = drop.iter().map(|rule| (&rule.name.0, &rule.place)).chain(secrets);
        Self {
            keep: keep.iter().map(kept).collect(),
            drop: dropped.map(|(name, source)| Named { name, source }).collect(),
            set: set.iter().map(assignment).collect(),
            default: default.iter().map(assignment).collect(),
            given: given.keys().collect(),
        }
    }
}

#[derive(Default, Serialize, JsonSchema)]
struct Process<'a> {
    /// Null unless it is allowed.
    nesting: Option<&'a Place>,
    /// Null unless it is allowed.
    debugging: Option<&'a Place>,
    milliseconds: Option<Limit<'a>>,
    files: Option<Limit<'a>>,
    processes: Option<Limit<'a>>,
    /// In bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    memory: Option<Limit<'a>>,
    /// In cores.
    #[serde(skip_serializing_if = "Option::is_none")]
    cpu: Option<Limit<'a>>,
    /// In bytes, for all scratch directories together.
    #[serde(skip_serializing_if = "Option::is_none")]
    scratch: Option<Limit<'a>>,
    /// Absent unless it is allowed.
    #[serde(skip_serializing_if = "Option::is_none")]
    keychain: Option<&'a Place>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    mach: Vec<Named<'a>>,
    /// A name here and in the next two may end in `*`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    mach_register: Vec<Named<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    shm: Vec<Named<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    shm_read: Vec<Named<'a>>,
    /// Absent unless it is allowed.
    #[serde(skip_serializing_if = "Option::is_none")]
    loopback: Option<&'a Place>,
}

#[derive(Serialize, JsonSchema)]
struct Limit<'a> {
    value: u64,
    source: &'a Place,
}

impl<'a> From<&'a ir::Process> for Process<'a> {
    fn from(ir::Process { nesting, debugging, keychain, loopback, services, limits }: &'a ir::Process) -> Self {
        let mut process = Self {
            nesting: nesting.as_ref(),
            debugging: debugging.as_ref(),
            keychain: keychain.as_ref(),
            loopback: loopback.as_ref(),
            ..Self::default()
        };
        for service in services {
            let list = match service.kind {
                ir::ServiceKind::Mach => &mut process.mach,
                ir::ServiceKind::MachRegister => &mut process.mach_register,
                ir::ServiceKind::Shm => &mut process.shm,
                ir::ServiceKind::ShmRead => &mut process.shm_read,
            };
            list.push(Named { name: &service.name, source: &service.place });
        }
        for (kind, limit) in limits {
            let field = match kind {
                LimitKind::Time => &mut process.milliseconds,
                LimitKind::Files => &mut process.files,
                LimitKind::Processes => &mut process.processes,
                LimitKind::Memory => &mut process.memory,
                LimitKind::Cpu => &mut process.cpu,
                LimitKind::Scratch => &mut process.scratch,
            };
            *field = Some(Limit { value: limit.value, source: &limit.place });
        }
        process
    }
}

/// A work tree that the sandbox can see.
#[derive(Serialize, JsonSchema)]
struct Repository<'a> {
    tree: &'a AbsPath,
    /// Null if the tree vouches for none.
    git_dir: Option<&'a AbsPath>,
    /// Whether `git write` names it.
    guarded: bool,
    /// What `with worktrees` grants, and where that is written.
    worktrees: Option<&'a (Access, Place)>,
    /// Files that git would obey if they appeared, and that are renamed aside if they do.
    redirects: &'a [AbsPath],
    submodules: &'a [AbsPath],
    /// Absent paths where git would obey a new repository.
    vacant: &'a [AbsPath],
    /// The user's own `core.excludesFile`.
    excludes: Option<&'a AbsPath>,
}

impl<'a> From<&'a ir::Repository> for Repository<'a> {
    fn from(repository: &'a ir::Repository) -> Self {
        let ir::Repository { tree, git_dir, guarded, worktrees, redirects, submodules, vacant, excludes, baseline: _ } =
            repository;
        let (git_dir, worktrees, excludes) = (git_dir.as_ref(), worktrees.as_ref(), excludes.as_ref());
        Self { tree, git_dir, guarded: *guarded, worktrees, redirects, submodules, vacant, excludes }
    }
}

#[derive(Serialize, JsonSchema)]
struct Expectation<'a> {
    can: bool,
    #[serde(flatten)]
    subject: Subject<'a>,
    source: &'a Place,
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "subject", rename_all = "snake_case")]
enum Subject<'a> {
    Path {
        access: Access,
        path: &'a AbsPath,
    },
    Variable {
        name: &'a str,
    },
    Socket {
        path: &'a AbsPath,
    },
    Connect {
        #[serde(flatten)]
        pattern: HostPattern,
    },
    Request {
        #[serde(flatten)]
        requests: Requests<'a>,
    },
}

impl<'a> From<&'a ir::Expectation> for Expectation<'a> {
    fn from(ir::Expectation { can, subject, place }: &'a ir::Expectation) -> Self {
        let subject = match subject {
            ir::Subject::Path { access, path } => Subject::Path { access: *access, path },
            ir::Subject::Variable { name } => Subject::Variable { name: &name.0 },
            ir::Subject::Socket { path } => Subject::Socket { path },
            ir::Subject::Connect(pattern) => Subject::Connect { pattern: pattern.into() },
            ir::Subject::Request(hosts, set) => Subject::Request { requests: Requests::new(hosts, set) },
        };
        Self { can: *can, subject, source: place }
    }
}

/// Why something that was written is not among the rules.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Note {
    pub text: String,
    pub source: Place,
}

impl From<&ir::Note> for Note {
    fn from(note: &ir::Note) -> Self {
        Self { text: note.text.clone(), source: note.place.clone() }
    }
}
