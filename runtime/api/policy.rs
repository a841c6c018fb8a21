//! From a profile to a policy, and what can be asked of one.

use std::ffi::OsStr;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sbxc_compiler::backend::{self, Options};
use sbxc_compiler::load::Entry;
use sbxc_compiler::resolve::Inputs;
use sbxc_compiler::verify::Verified;
use sbxc_compiler::{explain, ir, output};

use super::error::convert;
use super::{Command, Diagnostic, Error, Location};
use crate::host::{Machine, OS, bytes, os_path};
use crate::request::{CompileRequest, reporting};

/// A profile, and the values to compile it with.
#[derive(Clone, Debug)]
#[must_use]
pub struct Profile(pub(super) CompileRequest);

impl Profile {
    fn new(entry: Entry) -> Self {
        Self(CompileRequest::new(entry, Inputs::default()))
    }

    /// A user's or built-in profile, or a file: whatever `name` would mean on the command line.
    pub fn named(name: &str) -> Self {
        Self::new(Entry::Named(name.into()))
    }

    /// The profile in a file, whatever it is called.
    pub fn file(path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        let path = if sbxc_compiler::load::is_file(&bytes(path)) { path.into() } else { Path::new(".").join(path) };
        Self::new(Entry::Named(bytes(path)))
    }

    /// A profile held in memory. `name` stands for it in messages.
    pub fn text(name: &str, text: impl Into<Vec<u8>>) -> Self {
        Self::new(Entry::Text { name: name.into(), bytes: text.into() })
    }

    /// Adds a statement, as `--with` does. Together they form one file, which uses the profile.
    ///
    /// Trusted, and read as syntax: pass a path that came from elsewhere through [`set`](Self::set).
    pub fn with(mut self, statement: &str) -> Self {
        self.0.entry = self.0.entry.with(statement.as_bytes());
        self
    }

    /// Refuses this profile wherever it allows more than `ceiling`, as `--within` does: at the compile, and at each launch.
    ///
    /// Only the statements of `ceiling` count. It is resolved for this profile's project, and without its parameters.
    pub fn within(mut self, ceiling: Self) -> Self {
        self.0.within.extend(ceiling.0.within.into_iter().chain([ceiling.0.entry]));
        self
    }

    /// What relative paths are relative to; by default the working directory. Trusted.
    pub fn project(mut self, directory: impl AsRef<Path>) -> Self {
        self.0.inputs.project = Some(bytes(directory.as_ref()));
        self
    }

    /// Sets a `param`. Trusted, but only ever text.
    pub fn set(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.0.inputs.set.insert(name.into(), bytes(value));
        self
    }

    /// Gives the command a variable. Untrusted: it can only take access away.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.0.inputs.env.insert(bytes(name), bytes(value));
        self
    }

    /// Where the command starts. Untrusted: it can only take access away.
    pub fn chdir(mut self, directory: impl AsRef<Path>) -> Self {
        self.0.inputs.chdir = Some(bytes(directory.as_ref()));
        self
    }

    /// Turns the refusal of a rule that a target cannot enforce into a warning.
    pub fn allow_unenforced(mut self, allow: bool) -> Self {
        self.0.allow_unenforced = allow;
        self
    }

    /// Whether a run may have the broker, which holds caps in writable trees on Linux. It may unless this is false,
    /// as with `--broker never`. Its threads run in this process.
    pub fn broker(mut self, allow: bool) -> Self {
        self.0.offers_broker = allow;
        self
    }

    /// Resolves and verifies the profile for this machine, without changing anything on it.
    ///
    /// The process's environment and working directory are read now, and kept.
    pub fn compile(&self) -> Result<Policy, Error> {
        let machine = Machine::new(OS).map_err(|error| Error::rejected(vec![error]))?;
        match reporting(|report| self.0.under_ceilings(&machine, &machine, report)?.compile(&machine, &machine, report))
        {
            (Some(verified), warnings) => Ok(Policy(Arc::new(Compiled {
                request: self.0.clone(),
                machine,
                verified,
                warnings: convert(warnings),
            }))),
            (None, errors) => Err(Error::rejected(errors)),
        }
    }
}

/// A verified profile. It is cheap to clone, and can be shared between threads.
#[derive(Clone)]
pub struct Policy(pub(super) Arc<Compiled>);

pub(super) struct Compiled {
    pub request: CompileRequest,
    pub machine: Machine,
    verified: Verified,
    warnings: Vec<Diagnostic>,
}

/// What to do with a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// Read, list or execute it.
    Read,
    /// Change, create or remove it.
    Write,
}

/// What carries out a policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// sbxc's own namespaces, on Linux.
    Native,
    /// bubblewrap, on Linux. To spawn under it, a program must call [`init`](crate::init).
    Bwrap,
    /// Landlock and seccomp alone, for Linux hosts that forbid namespaces.
    Landlock,
    /// `sandbox-exec`, on macOS.
    Seatbelt,
}

/// The answer to [`Policy::query`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Decision {
    /// Whether the policy allows this access to the host's file.
    pub allowed: bool,
    /// Where the path led when it was asked about.
    pub path: PathBuf,
    /// The answer in a sentence.
    pub summary: String,
    /// The rules that bear on it, the deciding one first.
    pub rules: Vec<Rule>,
    /// What to change in the profile for the other answer.
    pub change: Option<String>,
}

/// A rule that bears on a [`Decision`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Rule {
    /// In the words of the language.
    pub text: String,
    /// `None` for a rule that sbxc adds on its own.
    pub location: Option<Location>,
}

impl Rule {
    pub(super) fn of(reason: &explain::Reason) -> Self {
        Self { text: reason.rule.clone(), location: Location::of(&reason.source) }
    }
}

/// What one target would be given.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Plan {
    /// What `sbxc compile --format json` prints: steps or arguments, preparation and grades.
    pub data: serde_json::Value,
    /// About this target, such as a grant of which it gives less.
    pub warnings: Vec<Diagnostic>,
}

impl Target {
    pub(super) fn from_inner(target: backend::Target) -> Self {
        match target {
            backend::Target::Native => Self::Native,
            backend::Target::Bwrap => Self::Bwrap,
            backend::Target::Landlock => Self::Landlock,
            backend::Target::Seatbelt => Self::Seatbelt,
        }
    }

    pub(super) fn inner(self) -> backend::Target {
        match self {
            Self::Native => backend::Target::Native,
            Self::Bwrap => backend::Target::Bwrap,
            Self::Landlock => backend::Target::Landlock,
            Self::Seatbelt => backend::Target::Seatbelt,
        }
    }
}

impl Policy {
    /// What the compile had to say that did not stop it.
    pub fn warnings(&self) -> &[Diagnostic] {
        &self.0.warnings
    }

    /// Whether the host's file at `path` may be read or written, judged where the path leads now.
    ///
    /// A relative path is taken from the project. A scratch directory and the sandbox's own `/dev`
    /// and `/proc` are not the host's, so the answer there is no. The path can change after the
    /// answer: open [`Decision::path`], and follow no symlink when you do.
    pub fn query(&self, access: Access, path: impl AsRef<Path>) -> Result<Decision, Error> {
        let Compiled { machine, verified, .. } = &*self.0;
        let access = match access {
            Access::Read => ir::Access::Read,
            Access::Write => ir::Access::Write,
        };
        let spelled = verified.project.spell(&bytes(path.as_ref()));
        let found = machine.locate(&spelled).map_err(|error| Error::BadPath(error.to_string()))?;
        let explain::Answer { allowed, path, summary, rules, change, .. } =
            explain::host_file_query(verified, access, &spelled, &found);
        let path = path.as_ref().map(|path| os_path(path).into()).unwrap_or_default();
        Ok(Decision { allowed, path, summary, rules: rules.iter().map(Rule::of).collect(), change })
    }

    /// Lowers the profile for a target and validates the result, for a launcher of your own.
    pub fn plan(&self, target: Target) -> Result<Plan, Error> {
        let Compiled { request, machine, .. } = &*self.0;
        let machine = machine.refreshed(if target == Target::Seatbelt { sbxc_compiler::host::Os::Macos } else { OS });
        let options = Options { target: target.inner(), standalone: true, launch: Default::default() };
        let (data, diagnostics) = reporting(|report| {
            let request = request.under_ceilings(&machine, &machine, report)?;
            let policy = request.compile(&machine, &machine, report)?;
            let lowered = request.lower(&policy, &machine, &options, report)?;
            Some(output::Document::new(output::plan::Plan::new(&policy, &lowered, &machine)).to_value())
        });
        match data {
            Some(data) => Ok(Plan { data, warnings: convert(diagnostics) }),
            None => Err(Error::rejected(diagnostics)),
        }
    }

    /// A command to run under this policy. A name without a slash is looked up in the sandbox's `PATH`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        Command::new(self.clone(), program.as_ref())
    }
}

impl fmt::Debug for Policy {
    /// Leaves out the launcher's environment, which may hold secrets.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Policy").field("project", &self.0.verified.project).finish_non_exhaustive()
    }
}
