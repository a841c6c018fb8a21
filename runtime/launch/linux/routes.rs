//! Routes a listed address to the sandbox's own loopback, where the gateway listens in its place.

use std::io;
use std::net::IpAddr;

use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{RecvFlags, SendFlags};
use socket2::Socket;

const LOOPBACK_INDEX: u32 = 1;
const HEADER_BYTES: usize = size_of::<libc::nlmsghdr>();

/// `ip route replace local ADDRESS dev lo`, through a socket of rtnetlink(7). Unlike an address of the device, a route
/// does not change which families `getaddrinfo` gives.
pub(super) fn add_local(netlink: &Socket, address: IpAddr) -> io::Result<()> {
    let (family, octets) = match address {
        IpAddr::V4(address) => (libc::AF_INET, address.octets().to_vec()),
        IpAddr::V6(address) => (libc::AF_INET6, address.octets().to_vec()),
    };
    let attribute =
        |kind: u16, value: &[u8]| [&(4 + value.len() as u16).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    let (bits, table) = (8 * octets.len() as u8, libc::RT_TABLE_LOCAL);
    let route = [family as u8, bits, 0, 0, table, libc::RTPROT_BOOT, libc::RT_SCOPE_HOST, libc::RTN_LOCAL, 0, 0, 0, 0];
    let body =
        [route.into(), attribute(libc::RTA_DST, &octets), attribute(libc::RTA_OIF, &LOOPBACK_INDEX.to_ne_bytes())]
            .concat();
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK | libc::NLM_F_CREATE | libc::NLM_F_REPLACE) as u16;
    let length = ((HEADER_BYTES + body.len()) as u32).to_ne_bytes();
    let message = [length.as_slice(), &libc::RTM_NEWROUTE.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &body].concat();
    // With the receiver named, the kernel asks for this process's rights alone, and not for those of the socket's maker.
    rustix::net::sendto(netlink, &message, SendFlags::empty(), &SocketAddrNetlink::new(0, 0))?;
    let mut reply = [0; 256];
    rustix::io::retry_on_intr(|| rustix::net::recv(netlink, &mut reply, RecvFlags::empty()))?;
    match reply.get(HEADER_BYTES..).and_then(<[u8]>::first_chunk).map_or(-libc::EPROTO, |it| i32::from_ne_bytes(*it)) {
        0 => Ok(()),
        error => Err(io::Error::from_raw_os_error(-error)),
    }
}
