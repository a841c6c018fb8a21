//! A network of the test's own, where any name and address can stand for a server of the test's.
//!
//! It has only a loopback, and names come only from its hosts file, so nothing leaves the machine.

use std::process::Command;

use rustix::thread::UnshareFlags;

use super::{Ran, cannot_run, have, is_root};

/// On a private network. The `hosts` of [`in_lab`] lead here, unless they give an address.
pub const PRIVATE: &str = "10.9.0.1";
/// Outside every reserved range, and not an address of any interface.
pub const PUBLIC: &str = "11.9.0.1";
/// Outside every reserved range, and an address of the lab's own interface.
pub const OWN: &str = "11.9.1.1";

/// Runs a test on a thread in new network and mount namespaces, which its threads and programs
/// share. Each of `hosts` is `NAME` or `ADDRESS NAME`.
pub fn in_lab(hosts: &[&str], test: impl FnOnce() + Send) {
    if !is_root() {
        return cannot_run("a network of the test's own needs root");
    } else if !have("ip") {
        return;
    }
    let line = |host: &&str| if host.contains(' ') { format!("{host}\n") } else { format!("{PRIVATE} {host}\n") };
    let (files, hosts) = (tempfile::tempdir_in("/var/tmp").unwrap(), hosts.iter().map(line).collect::<String>());
    let script = format!(
        r#"mount --make-rprivate /; umask 022
           printf '127.0.0.1 localhost\n::1 localhost\n%s' "$0" > hosts; mount --bind hosts /etc/hosts
           printf 'passwd: files\ngroup: files\nhosts: files\n' > switch; mount --bind switch /etc/nsswitch.conf
           ip link set lo up; ip address add {PRIVATE}/32 dev lo; ip address add {OWN}/32 dev lo
           ip route add local {PUBLIC}/32 dev lo"#
    );
    let enter = || {
        #[expect(unsafe_code, reason = "no dependency wraps it safely")]
        // SAFETY: the table of descriptors stays shared.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS | UnshareFlags::NEWNS | UnshareFlags::NEWNET) }
            .unwrap();
        Ran::of(Command::new("sh").args(["-ec", &script, &hosts]).env("PATH", super::PATH).current_dir(&files))
            .succeeds();
        test();
    };
    let name = std::thread::current().name().unwrap_or_default().to_owned();
    let outcome =
        std::thread::scope(|scope| std::thread::Builder::new().name(name).spawn_scoped(scope, enter).unwrap().join());
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}
