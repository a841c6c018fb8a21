//! Harmless attempts at what an expectation speaks of, made by `/bin/sh` inside the real sandbox.
//!
//! A file is only ever opened, never written to. To try a directory, an empty file is made in it,
//! and removed again from outside. A socket is connected to and closed. A host is never dialled:
//! the proxy only says whether it would.

use std::collections::{BTreeSet, VecDeque};
use std::io::Read as _;

use sbxc_compiler::backend::Target;
use sbxc_compiler::host::{FileKind, Host as _};
use sbxc_compiler::network::{Destination, Hostname, HttpRequest};
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::text::Bytes;

use crate::event::{EventSink, Refusal};
use crate::host::{Machine, os_path};
use crate::launch::{self, Job, LaunchError, PLANTED_SECRET, ProbeRun};
use crate::request::CompileRequest;

/// How many of the host's files stand in for all that lies beneath a directory.
pub(super) const SAMPLES: usize = 16;

const SCRIPT: &str = r#"
read -r go
while [ "$#" -gt 0 ]; do
  case $1 in socket | connect | request) [ -n "$SBXC_PROBE" ] || { echo -; shift 2; continue; } ;; esac
  case $1 in
  socket | connect | request) "$SBXC_PROBE" --sandbox-probe "$SBXC_PROBE_PORT" "$1" "$2" ;;
  read) (exec 3<"$2") ;;
  append) [ -e "$2" ] && (exec 3>>"$2") ;;
  create) [ ! -e "$2" ] && { [ -d "${2%/*}/" ] || PATH=/usr/bin:/bin mkdir -p -- "${2%/*}"; } && (set -C && exec 3>"$2") ;;
  variable) case $(export -p) in *"export $2="*) ;; *) false ;; esac ;;
  value) case $(export -p) in *"$2"*) ;; *) false ;; esac ;;
  esac 2>/dev/null && echo y || echo n
  shift 2
done
"#;

#[derive(Clone, Debug)]
pub(super) enum Probe {
    Read(AbsPath),
    Append(AbsPath),
    /// Of a path that does not exist, with the directories that it lacks.
    Create(AbsPath),
    Variable(Bytes),
    /// Of a variable that is a secret's. Its dummy does not count.
    SecretValue(Bytes),
    Socket(AbsPath),
    Connect(Destination),
    Request(HttpRequest),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ProbeResult {
    Refused,
    Worked,
    /// A file was made, but not on the host.
    WorkedPrivately,
    /// This target has no program inside that could try it.
    NotTried,
}

/// Regular files and directories at and beneath `root`, shallowest first. A FIFO would hang.
pub(super) fn samples(machine: &Machine, root: &AbsPath) -> Vec<(AbsPath, FileKind)> {
    let kind = machine.stat(root).ok().flatten().map(|found| found.kind);
    let mut pending: VecDeque<_> = kind.map(|kind| (root.clone(), kind)).into_iter().collect();
    let mut found = Vec::new();
    while found.len() < SAMPLES
        && let Some((path, kind)) = pending.pop_front()
    {
        if kind == FileKind::Directory {
            let mut entries = machine.list(&path, 100_000).unwrap_or_default();
            entries.sort_by(|a, b| (a.kind != FileKind::File, &a.name).cmp(&(b.kind != FileKind::File, &b.name)));
            pending.extend(entries.iter().take(SAMPLES).map(|entry| (path.join(&*entry.name), entry.kind)));
        }
        if matches!(kind, FileKind::File | FileKind::Directory) || (kind == FileKind::Device && path == *root) {
            found.push((path, kind));
        }
    }
    found
}

/// The sockets at `root`, or directly in it.
pub(super) fn sockets(machine: &Machine, root: &AbsPath) -> Vec<AbsPath> {
    let entries = machine.list(root, 100_000).unwrap_or_default();
    let paths = entries.iter().filter(|entry| entry.kind == FileKind::Socket).map(|entry| root.join(&*entry.name));
    let is_socket = machine.stat(root).is_ok_and(|found| found.is_some_and(|found| found.kind == FileKind::Socket));
    paths.chain(is_socket.then(|| root.clone())).take(SAMPLES).collect()
}

/// A name in `directory` that nothing has.
pub(super) fn fresh_name(directory: &AbsPath) -> AbsPath {
    directory.join(format!(".sbxc-test-{:016x}", std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0)))
}

pub(super) fn run(
    request: &CompileRequest,
    machine: &Machine,
    target: Option<Target>,
    probes: &[Probe],
    sink: EventSink<'_>,
) -> Result<Vec<ProbeResult>, LaunchError> {
    let mut argv: Vec<Bytes> = ["/bin/sh", "-c", SCRIPT, "sh"].map(Bytes::from).into();
    let mut variables = Vec::new();
    for probe in probes {
        argv.extend(match probe {
            Probe::Read(path) => ["read".into(), path.bytes().into()],
            Probe::Append(path) => ["append".into(), path.bytes().into()],
            Probe::Create(path) => ["create".into(), path.bytes().into()],
            Probe::Socket(path) => ["socket".into(), path.bytes().into()],
            Probe::Connect(destination) => ["connect".into(), destination.to_string().into()],
            Probe::Request(HttpRequest { destination, method, path }) => {
                let scheme = if destination.host == Hostname::Local { "http" } else { "https" };
                ["request".into(), format!("{method} {scheme}://{destination}{path}").into()]
            }
            Probe::SecretValue(name) => {
                variables.push(name.clone());
                ["value".into(), PLANTED_SECRET.into()]
            }
            Probe::Variable(name) => {
                variables.push(name.clone());
                ["variable".into(), name.clone()]
            }
        });
    }

    let (mut reader, writer) = std::io::pipe().map_err(LaunchError::cannot("make a pipe"))?;
    let (input, go) = std::io::pipe().map_err(LaunchError::cannot("make a pipe"))?;
    let job =
        Job { probes: Some(ProbeRun { variables }), ..Job::new(argv, [Some(input.into()), Some(writer.into()), None]) };
    let running = launch::launch(request, machine, target, &job, sink)?;
    drop(job);
    // The launch has made its placeholders by now, so what is absent here is made by a probe or not at all.
    let is_absent = |path: &AbsPath| matches!(machine.stat(path), Ok(None));
    let created = probes.iter().filter_map(|probe| if let Probe::Create(path) = probe { Some(path) } else { None });
    let directories: BTreeSet<_> = created.flat_map(|path| path.ancestors().filter(is_absent)).collect();
    drop(go);
    let mut answers = String::new();
    let read = reader.read_to_string(&mut answers);
    let interpret = |(probe, answer): (&Probe, &str)| match (probe, answer) {
        (Probe::Create(path), "y") => remove_if_empty(path),
        (_, "y") => Ok(ProbeResult::Worked),
        (_, "-") => Ok(ProbeResult::NotTried),
        _ => Ok(ProbeResult::Refused),
    };
    // Before the run ends, so that nothing made here is reported as having appeared.
    let results: Vec<_> = probes.iter().zip(answers.lines()).map(interpret).collect();
    for directory in directories.iter().rev() {
        // One that is absent was never made, and one that is not empty is no longer the probe's.
        let _ = std::fs::remove_dir(os_path(directory));
    }
    running.wait(sink);
    read.map_err(LaunchError::cannot("read the probes' results"))?;
    if results.len() != probes.len() {
        return Err(Refusal::ProbesIncomplete.into());
    }
    results.into_iter().collect()
}

fn remove_if_empty(path: &AbsPath) -> Result<ProbeResult, LaunchError> {
    match std::fs::symlink_metadata(os_path(path)) {
        Ok(made) if made.is_file() && made.len() == 0 => std::fs::remove_file(os_path(path))
            .map(|()| ProbeResult::Worked)
            .map_err(LaunchError::cannot(&format!("remove `{path}`"))),
        _ => Ok(ProbeResult::WorkedPrivately),
    }
}
