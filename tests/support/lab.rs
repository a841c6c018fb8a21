//! A private network for one test, where any name and address can stand for a server that the test started.
//!
//! It has only a loopback, and names come only from its hosts file, so nothing leaves the machine.
//!
//! Root builds it directly. An ordinary user needs a user namespace first, which a process with
//! threads cannot enter, so the test binary runs that one test again inside one. There the user
//! keeps the same id and holds capabilities, which [`super::Fixture::program`] does not pass on.

use std::cell::Cell;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::PermissionsExt as _;
use std::path::Path;
use std::process::Command;

use rustix::mount::MountPropagationFlags;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use rustix::thread::UnshareFlags;

use super::requirement::{NOTICE, catch_skip, print_once};
use super::{PATH, Ran, Requirement, have_all, is_root, skip};

/// On a private network. The `hosts` of [`in_lab`] lead here, unless they give an address.
pub const PRIVATE: &str = "10.9.0.1";
/// Outside every reserved range, and not an address of any interface.
pub const PUBLIC: &str = "11.9.0.1";
/// Outside every reserved range, and an address of the lab's own interface.
pub const OWN: &str = "11.9.1.1";

/// Set for the test binary that runs in a user namespace.
const IN_USER_NAMESPACE: &str = "SBXC_TEST_IN_USER_NAMESPACE";
/// The index of `lo` in every network namespace.
const LOOPBACK: u32 = 1;

/// Runs a test on a thread in new network and mount namespaces, which its threads and programs
/// share. Each of `hosts` is `NAME` or `ADDRESS NAME`.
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
        set_up_loopback();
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

/// The messages are those of rtnetlink(7).
fn set_up_loopback() {
    let (inet, up, index) = (libc::AF_INET as u8, (libc::IFF_UP as u32).to_ne_bytes(), LOOPBACK.to_ne_bytes());
    let attribute = |kind: u16, value: [u8; 4]| [&8u16.to_ne_bytes()[..], &kind.to_ne_bytes(), &value].concat();
    let octets = |address: &str| address.parse::<Ipv4Addr>().unwrap().octets();

    // ip link set lo up
    send_netlink(libc::RTM_SETLINK, &[&[0; 4], &index, &up, &up]);
    // ip address add ADDRESS/32 dev lo
    for address in [PRIVATE, OWN] {
        send_netlink(libc::RTM_NEWADDR, &[&[inet, 32, 0, 0], &index, &attribute(libc::IFA_LOCAL, octets(address))]);
    }
    // ip route add local PUBLIC/32 dev lo
    let route = [inet, 32, 0, 0, libc::RT_TABLE_LOCAL, libc::RTPROT_BOOT, libc::RT_SCOPE_HOST, libc::RTN_LOCAL];
    let (destination, device) = (attribute(libc::RTA_DST, octets(PUBLIC)), attribute(libc::RTA_OIF, index));
    send_netlink(libc::RTM_NEWROUTE, &[&route, &[0; 4], &destination, &device]);
}

#[track_caller]
fn send_netlink(kind: u16, body: &[&[u8]]) {
    const HEADER_BYTES: usize = size_of::<libc::nlmsghdr>();
    let body = body.concat();
    let length = (HEADER_BYTES + body.len()) as u32;
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK | libc::NLM_F_CREATE) as u16;
    let message = [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &body].concat();

    let socket = rustix::net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None).unwrap();
    rustix::net::send(&socket, &message, SendFlags::empty()).unwrap();
    let mut reply = [0; 256];
    rustix::net::recv(&socket, &mut reply, RecvFlags::empty()).unwrap();
    let error = i32::from_ne_bytes(reply[HEADER_BYTES..][..4].try_into().unwrap());
    assert!(error == 0, "netlink message {kind}: {}", std::io::Error::from_raw_os_error(-error));
}
