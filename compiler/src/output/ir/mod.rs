//! The document that `sbxc compile --target ir` prints.

mod environment;
mod expectation;
mod network;
mod paths;
mod process;
mod repository;

use schemars::JsonSchema;
use serde::Serialize;

pub(super) use self::environment::Environment;
use self::expectation::Expectation;
use self::network::Network;
use self::paths::{Cap, Grant};
use self::process::Process;
use self::repository::Repository;
use crate::host::Os;
use crate::ir::{self, Policy};
use crate::path::AbsPath;
use crate::source::Place;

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
struct Named<'a> {
    name: &'a str,
    source: &'a Place,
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
