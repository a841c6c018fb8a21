//! What is particular to the `landlock` target. The other modules run on it too.

mod alone;
mod files;
mod network;
mod processes;

use crate::support::Requirement::Landlock;
use crate::support::{Fixture, Launcher, PYTHON3, Ran, on, require};

/// With the broker: at Debian 12's ABI, and at this kernel's.
fn at_both_ends(test: impl Fn(&mut Fixture)) {
    for abi in ["2", "99"].into_iter().take(if Landlock(3).is_met() { 2 } else { 1 }) {
        on(&[Launcher::Landlock], |f| test(f.env("SBXC_LANDLOCK_ABI", abi)));
    }
}

/// `error(call)` gives the name of the error that a call fails with, or `ok`.
const PRELUDE: &str = "import ctypes, errno, fcntl, os, signal, socket, struct, sys, threading
libc = ctypes.CDLL(None, use_errno=True)
def error(call):
    try: return errno.errorcode[ctypes.get_errno()] if call() == -1 else 'ok'
    except OSError as failure: return errno.errorcode.get(failure.errno, 'timeout')
def errors(*calls): print(*map(error, calls))
";

fn python(f: &Fixture, code: &str) -> Ran {
    require(&[PYTHON3]);
    f.run_through("", ["/usr/bin/python3", "-c", &format!("{PRELUDE}{code}")])
}

/// The same outside, as a control.
fn python_on_host(f: &Fixture, code: &str) -> Ran {
    Ran::of(f.program("/usr/bin/python3").args(["-c", &format!("{PRELUDE}{code}")]))
}
