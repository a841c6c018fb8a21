//! The syntax tree. It records what was written and where; meaning comes later.

use serde::{Deserialize, Serialize};

/// A range of bytes in the decoded source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spanned<T> {
    pub value: T,
    pub span: Span,
}

pub type Name = Spanned<String>;
pub type Number = Spanned<u64>;
pub type Str = Spanned<Vec<Part>>;

/// A piece of a quoted string.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Part {
    /// Characters as typed: a leading `~` and glob syntax have their meaning.
    Plain(String),
    /// The bytes of an escape, which mean only themselves.
    Escaped(Vec<u8>),
    /// `${name}`.
    Variable(Name),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Statement {
    pub kind: Kind,
    pub modifiers: Vec<Spanned<Modifier>>,
    /// The reason, when the statement starts with `override`.
    pub overriding: Option<Str>,
    /// The block of a `when` or a `deny`.
    pub body: Option<Vec<Statement>>,
    /// The statement without its block.
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Version(Number),
    Use(Str),
    When(System),
    Param { name: Name, default: Option<Str> },
    Let { name: Name, value: Binding },
    Grant { mode: Mode, paths: Vec<Str>, except: Vec<Str> },
    Scratch(Vec<Str>),
    DefaultScratch(Vec<Str>),
    Git { mode: Mode, path: Str, worktrees: bool },
    GitSettings,
    Device(Vec<Str>),
    Socket(Vec<Str>),
    Expose { path: Str, refuse: bool, because: Option<Str> },
    Cap { kind: CapKind, paths: Vec<Str> },
    Glob { kind: CapKind, patterns: Vec<Str>, except: Vec<Str> },
    EnvKeep(Vec<Str>),
    EnvDrop(Vec<Str>),
    EnvSet { name: Name, value: Str, only_default: bool, in_scratch: bool },
    ConnectAny,
    Connect(Vec<Str>),
    DenyConnect(Vec<Str>),
    Request(Requests),
    DenyRequest(Requests),
    Secret(Box<Secret>),
    Listen(Vec<Number>),
    AskPaths { mode: Mode, paths: Vec<Str> },
    AskConnect(Vec<Str>),
    Journal(Vec<Str>),
    AllowNesting,
    AllowDebugging,
    AllowKeychain,
    AllowLoopback,
    AllowService(ServiceKind, Vec<Str>),
    LimitTime(Str),
    LimitFiles(Number),
    LimitProcesses(Number),
    LimitMemory(Str),
    LimitCpu(Number),
    LimitScratch(Str),
    Expect { can: bool, subject: Subject, items: Vec<Str> },
    ExpectRequest { can: bool, requests: Requests },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Requests {
    /// `None` for `any`.
    pub methods: Option<Vec<Name>>,
    pub patterns: Vec<Str>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret {
    pub name: Name,
    pub file: Option<Str>,
    pub after: Option<Str>,
    pub hosts: Vec<Str>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Binding {
    Text(Str),
    Env { variable: Name, split: Option<Str>, default: Option<Str> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum System {
    Linux,
    Macos,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    Read,
    Write,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CapKind {
    Deny,
    Protect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Modifier {
    Required,
    Materialise,
    Existing,
    Sealed,
    Only,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Subject {
    Path(Mode),
    Socket,
    Connect,
    Env,
}

impl Statement {
    pub fn has(&self, modifier: Modifier) -> bool {
        self.modifiers.iter().any(|written| written.value == modifier)
    }
}

impl From<std::ops::Range<usize>> for Span {
    fn from(range: std::ops::Range<usize>) -> Self {
        Self { start: range.start, end: range.end }
    }
}

/// What an `allow` of named things opens on macOS.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ServiceKind {
    Mach,
    MachRegister,
    Shm,
    ShmRead,
}

impl ServiceKind {
    /// The words after `allow`.
    pub fn keywords(self) -> &'static str {
        match self {
            Self::Mach => "mach",
            Self::MachRegister => "mach register",
            Self::Shm => "shm",
            Self::ShmRead => "shm read",
        }
    }
}
