//! A private network for one test, where any name and address can stand for a server that the test started.
//!
//! It has only a loopback, and names come only from its hosts file, so nothing leaves the machine.
//!
//! Root builds it directly. An ordinary user needs a user namespace first, which a process with
//! threads cannot enter, so the test binary runs that one test again inside one. There the user
//! keeps the same id and holds capabilities, which [`super::Fixture::program`] does not pass on.

use std::cell::Cell;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt as _;
use std::path::Path;
use std::process::Command;

use rustix::mount::MountPropagationFlags;
use rustix::thread::UnshareFlags;

#[allow(unused_imports, reason = "each test crate uses a part of it")]
pub use super::loopback::{OWN, PRIVATE, PUBLIC};
use super::requirement::{NOTICE, catch_skip, print_once};
use super::{PATH, Ran, Requirement, have_all, is_root, skip};

/// Set for the test binary that runs in a user namespace.
const IN_USER_NAMESPACE: &str = "SBXC_TEST_IN_USER_NAMESPACE";

/// Runs a test on a thread in new network and mount namespaces, which its threads and programs
/// share. Each of `hosts` is `ADDRESS NAME`, or a `NAME` that leads to [`PRIVATE`].
///
/// For an ordinary user `test` runs in another process, so assert on its effects only inside it.
pub fn in_lab(hosts: &[&str], test: impl FnOnce() + Send) {
    if !have_all(&[Requirement::UserNamespaces]) {
        return;
    }
    if !Path::new("/etc/hosts").exists() {
        return skip("/etc/hosts", "apt-get install netbase");
    }
    let name = std::thread::current().name().unwrap().to_owned();
    if !is_root() && std::env::var_os(IN_USER_NAMESPACE).is_none() {
        return rerun_in_user_namespace(&name);
    }
    let files = tempfile::tempdir_in("/var/tmp").unwrap();
    let enter = || {
        #[expect(unsafe_code, reason = "no dependency wraps it safely")]
        // SAFETY: the table of descriptors stays shared.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS | UnshareFlags::NEWNS | UnshareFlags::NEWNET) }
            .unwrap();
        rustix::mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
        set_up_names(files.path(), hosts);
        super::loopback::set_up();
        if TcpListener::bind("[::1]:0").is_err() {
            return skip("IPv6", "boot a kernel with IPv6 enabled");
        }
        catch_skip(test);
    };
    let outcome =
        std::thread::scope(|scope| std::thread::Builder::new().name(name).spawn_scoped(scope, enter).unwrap().join());
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

/// Runs the whole test again, and so only at its first call of [`in_lab`].
fn rerun_in_user_namespace(test: &str) {
    thread_local!(static DONE: Cell<bool> = const { Cell::new(false) });
    if DONE.replace(true) {
        return;
    }
    let mut command = Command::new("unshare");
    command.args(["--map-current-user", "--keep-caps"]).arg(std::env::current_exe().unwrap()).args(["--exact", test]);
    command.args(["--include-ignored", "--color=never"]).env(IN_USER_NAMESPACE, "1").env("PATH", PATH);
    let ran = Ran::of(&mut command).succeeds().shows("ok. 1 passed");
    for line in ran.stderr.lines().filter(|line| line.starts_with(NOTICE)) {
        print_once(line);
    }
}

fn set_up_names(directory: &Path, hosts: &[&str]) {
    let line = |host: &&str| if host.contains(' ') { format!("{host}\n") } else { format!("{PRIVATE} {host}\n") };
    let hosts = format!("127.0.0.1 localhost\n::1 localhost\n{}", hosts.iter().map(line).collect::<String>());
    for (name, text) in [("hosts", hosts.as_str()), ("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n")] {
        let file = directory.join(name);
        std::fs::write(&file, text).unwrap();
        std::fs::set_permissions(&file, std::fs::Permissions::from_mode(0o644)).unwrap();
        let target = Path::new("/etc").join(name);
        if target.exists() {
            rustix::mount::mount_bind(file, target).unwrap();
        }
    }
}
