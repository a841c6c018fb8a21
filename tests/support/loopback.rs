//! The addresses of a network namespace that has only a loopback.

use std::net::Ipv4Addr;

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

/// On a private network.
pub const PRIVATE: &str = "10.9.0.1";
/// Outside every reserved range, and not an address of any interface.
pub const PUBLIC: &str = "11.9.0.1";
/// Outside every reserved range, and an address of the lab's own interface.
pub const OWN: &str = "11.9.1.1";

/// The index of `lo` in every network namespace.
const LOOPBACK: u32 = 1;

/// The messages are those of rtnetlink(7).
pub fn set_up() {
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
