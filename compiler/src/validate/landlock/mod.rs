//! Landlock as the kernel applies it: a path has every right that a rule on it, or above it, gives.

mod second_layer;
mod target;

pub(super) use self::second_layer::compare_second_layer;
pub(super) use self::target::compare;
use super::Mismatch;
use crate::backend::landlock::Ruleset;
use crate::eval::Evaluator;
use crate::host::Host;
use crate::ir::Access;

// From the kernel's `landlock.h`.
const READ: u64 = 0b1101;
const WRITE_FILE: u64 = 0b10;
/// The file rights of ABI 2, and of ABI 3.
const FILE_RIGHTS: [u64; 2] = [0x3fff, 0x7fff];
const RESOLVE_UNIX: u64 = 0x1_0000;
const BIND: u64 = 0b01;
const CONNECT: u64 = 0b10;
const BOTH_SCOPES: u64 = 0b11;

/// The most that any of the rights gives.
fn widest(rights: u64) -> Access {
    if rights & !(READ | RESOLVE_UNIX) != 0 {
        Access::Write
    } else if rights & READ != 0 {
        Access::Read
    } else {
        Access::None
    }
}

/// What is not handled is allowed, so the ruleset must handle all that its ABI can.
fn compare_handled(ruleset: &Ruleset, host: &dyn Host, handles_files: bool) -> Result<(), Mismatch> {
    let abi = ruleset.abi;
    let files = match abi {
        _ if !handles_files => 0,
        0 | 1 => 0,
        2 => FILE_RIGHTS[0],
        3..=8 => FILE_RIGHTS[1],
        9.. => FILE_RIGHTS[1] | RESOLVE_UNIX,
    };
    Mismatch::unless(abi <= host.facts().landlock, "the Landlock ABI is newer than the host's")?;
    Mismatch::unless(ruleset.handled_files == files, "Landlock handles the wrong file rights")?;
    Mismatch::unless(ruleset.scopes == if abi >= 6 { BOTH_SCOPES } else { 0 }, "Landlock has the wrong scopes")
}

/// A rule that opens a socket must stand on one that is granted.
fn compare_sockets(evaluator: &Evaluator<'_>, ruleset: &Ruleset) -> Result<(), Mismatch> {
    let opened = || ruleset.paths.iter().filter(|rule| rule.rights & RESOLVE_UNIX != 0).map(|rule| &rule.path);
    if let Some(path) = opened().find(|path| evaluator.verdict(path).socket.is_none()) {
        return Err(Mismatch::at(format!("`{path}`"), "no use of the socket", "an allow"));
    }
    match evaluator.sockets().find(|(_, path)| opened().all(|open| open != *path)) {
        Some((_, path)) => Err(Mismatch::at(format!("the socket `{path}`"), "allow", "no Landlock rule")),
        None => Ok(()),
    }
}
