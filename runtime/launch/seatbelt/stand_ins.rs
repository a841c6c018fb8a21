//! What keeps the programs of macOS in the private temporary directory, and away from what is closed.

use std::fs;
use std::io::{self, Write as _};
use std::os::unix::fs::OpenOptionsExt as _;

use sbxc_compiler::backend::LaunchFacts;
use sbxc_compiler::eval::{Evaluator, Reading};
use sbxc_compiler::host::{FileKind, Host as _};
use sbxc_compiler::ir::{Access, Policy};
use sbxc_compiler::locate::{End, Locator};
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::text::Bytes;

use crate::host::{Machine, os_path};
use crate::launch::attempt::Attempt;
use crate::launch::variables::{Variables, append, candidates};

const XCRUN_CACHE_BYTES: usize = 4 << 20;

/// Without a template, Apple's `mktemp` takes the user's shared directory whatever `TMPDIR` says.
const MKTEMP: &str = r#"#!/bin/sh
flags= prefix=
while getopts :dqut: flag; do
  case $flag in
  t) prefix=$OPTARG ;;
  d | q | u) flags="$flags -$flag" ;;
  *) exec /usr/bin/mktemp "$@" ;;
  esac
done
[ -n "$TMPDIR" ] && { [ -n "$prefix" ] || [ "$OPTIND" -gt $# ]; } || exec /usr/bin/mktemp "$@"
shift $((OPTIND - 1))
exec /usr/bin/mktemp $flags -- "${TMPDIR%/}/${prefix:-tmp}.XXXXXXXXXX" "$@"
"#;

pub(super) fn add(attempt: &Attempt<'_>, facts: &LaunchFacts, variables: &mut Variables) -> io::Result<()> {
    let Attempt { policy, machine, .. } = *attempt;
    if let Some(search_path) = variables.get_mut(&"PATH".into()) {
        *search_path = without_closed_directories(search_path, policy, machine);
    }
    // The JVM reaches 127.0.0.1 through an IPv6 address, which Seatbelt does not count as `localhost`.
    let uses_loopback = policy.process.loopback.is_some() || policy.network.offered().next().is_some();
    if uses_loopback && policy.network.any.is_none() {
        append(variables, policy, "JAVA_TOOL_OPTIONS", b"-Djava.net.preferIPv4Stack=true");
    }
    let Some(scratch) = facts.scratch.as_ref().filter(|_| policy.has_scratch()) else { return Ok(()) };
    append(variables, policy, "JAVA_TOOL_OPTIONS", &[b"\"-Djava.io.tmpdir=", scratch.bytes(), b"\""].concat());

    let cache = xcrun_cache(scratch, machine)?;
    if policy.environment.dropped_by(b"xcrun_db").is_none() {
        variables.entry("xcrun_db".into()).or_insert_with(|| cache.bytes().into());
    }
    variables.get_mut(&"PATH".into()).map_or(Ok(()), |search_path| wrap_mktemp(search_path, scratch, machine))
}

/// A copy of the host's, which lies beside `scratch`. That one names the programs that later run
/// outside, and an empty one costs seconds.
pub(super) fn xcrun_cache(scratch: &AbsPath, machine: &Machine) -> io::Result<AbsPath> {
    let cache = scratch.join("xcrun_db");
    if let Some(Ok(contents)) = scratch.parent().map(|up| machine.read(&up.join("xcrun_db"), XCRUN_CACHE_BYTES)) {
        fs::write(os_path(&cache), contents)?;
    }
    Ok(cache)
}

/// A closed directory answers `EPERM`, at which `execvp` and Node.js give up the search.
fn without_closed_directories(search_path: &[u8], policy: &Policy, machine: &Machine) -> Bytes {
    let (evaluator, mut locator) = (Evaluator::new(policy, Reading::Effective), Locator::new(machine));
    let is_closed = |path: &AbsPath| {
        evaluator.view(path).on_host() == Access::None
            && !policy.grants.iter().any(|grant| {
                let mut stops = grant.route.links.iter().map(|link| &link.at).chain([&grant.route.path]);
                grant.present && stops.any(|stop| stop.parent().as_ref() == Some(path))
            })
    };
    let entries = search_path.split(|byte| *byte == b':').filter(|entry| {
        let found = locator.locate(&policy.workdir.spell(entry));
        !found.is_ok_and(|found| found.end == End::Present(FileKind::Directory) && is_closed(&found.route.path))
    });
    let open: Vec<_> = entries.collect();
    // An empty `PATH` would mean the working directory.
    if open.is_empty() { search_path.into() } else { Bytes(open.join(&b':')) }
}

/// Unless the user has a `mktemp` of their own.
fn wrap_mktemp(search_path: &mut Bytes, scratch: &AbsPath, machine: &Machine) -> io::Result<()> {
    let mut locator = Locator::new(machine);
    let programs = candidates(b"mktemp", Some(search_path)).into_iter().filter(|path| path.starts_with(b"/"));
    let first =
        programs.filter_map(|path| locator.locate(&path).ok()).find(|it| it.end == End::Present(FileKind::File));
    let directory = scratch.join(".bin");
    if first.is_some_and(|found| found.route.path.bytes() == b"/usr/bin/mktemp") && !directory.bytes().contains(&b':') {
        fs::create_dir(os_path(&directory))?;
        let mut file =
            fs::File::options().write(true).create_new(true).mode(0o700).open(os_path(&directory.join("mktemp")))?;
        file.write_all(MKTEMP.as_bytes())?;
        *search_path = Bytes([directory.bytes(), b":", search_path].concat());
    }
    Ok(())
}
