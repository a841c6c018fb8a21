//! TCP for a command whose only network is a part of the host's loopback.
//!
//! Each socket is tied to the loopback device, so nothing leaves the machine. The command's servers and their
//! clients sign each packet with a key that only the broker has (RFC 2385). The kernel drops a packet that is
//! signed where it should not be, or the other way round. So whatever races with a check here, the command reaches
//! the host's servers only on ports that the profile lists, and nothing outside reaches a server on any other.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd as _, AsRawFd as _, OwnedFd};
use std::sync::Once;

use rustix::event::epoll;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use sbxc_compiler::backend::gateway::GatewayPlan;

use super::sockets::{Address, KeptSocket};
use crate::broker::files::Files;
use crate::event::{EventSender, Warning};
use crate::gateway::BrokeredPorts;
use crate::sys;

pub(in crate::broker) struct Loopback<'a> {
    gateway: &'a GatewayPlan,
    /// Only if the gateway has to know which connections are the command's.
    ports: Option<&'a BrokeredPorts>,
    key: [u8; 16],
    /// An epoll set that serves as the list of the command's servers, each with its [`ListenAddress`] as its data.
    /// Unlike a descriptor, it does not keep a socket open, and the kernel removes one that is closed.
    servers: OwnedFd,
    events: EventSender,
    signing_warning: Once,
}

/// The addresses that a server answers on.
#[derive(Clone, Copy)]
struct ListenAddress {
    port: u16,
    /// 0.0.0.0 for all, and the broadcast address for none.
    v4: Ipv4Addr,
    has_v6: bool,
}

impl ListenAddress {
    fn of(server: &OwnedFd) -> Result<Self, Errno> {
        let own = local_address(server)?;
        let (v4, has_v6) = match own.ip().to_canonical() {
            IpAddr::V4(address) => (address, false),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) if !rustix::net::sockopt::ipv6_v6only(server)? => {
                (Ipv4Addr::UNSPECIFIED, true)
            }
            IpAddr::V6(_) => (Ipv4Addr::BROADCAST, true),
        };
        Ok(Self { port: own.port(), v4, has_v6 })
    }

    fn to_bits(self) -> u64 {
        u64::from(self.has_v6) << 48 | u64::from(self.port) << 32 | u64::from(self.v4.to_bits())
    }

    fn from_bits(bits: u64) -> Self {
        Self { port: (bits >> 32) as u16, v4: Ipv4Addr::from_bits(bits as u32), has_v6: bits >> 48 != 0 }
    }

    fn covers(self, address: IpAddr, port: u16) -> bool {
        self.port == port
            && if address.is_ipv6() { self.has_v6 } else { self.v4.is_unspecified() || self.v4 == address }
    }
}

fn local_address(socket: &OwnedFd) -> Result<SocketAddr, Errno> {
    rustix::net::getsockname(socket)?.try_into()
}

/// `bind` is given these very bytes. The kernel reads an address of another family in ways of its own, so none passes.
fn parse(socket: &KeptSocket, address: &Address) -> Result<(IpAddr, u16), Errno> {
    let (port, rest) =
        address.body(socket.family).ok_or(Errno::AFNOSUPPORT)?.split_first_chunk().ok_or(Errno::INVAL)?;
    let host = match socket.family {
        libc::AF_INET => rest.first_chunk::<4>().copied().map(IpAddr::from),
        _ => rest.get(4..).and_then(<[u8]>::first_chunk::<16>).copied().map(IpAddr::from),
    };
    Ok((host.ok_or(Errno::INVAL)?.to_canonical(), u16::from_be_bytes(*port)))
}

fn encode(socket: &KeptSocket, host: IpAddr, port: u16) -> Address {
    let rest = match host {
        IpAddr::V4(host) if socket.family == libc::AF_INET => [host.octets().as_slice(), &[0; 8]].concat(),
        IpAddr::V4(host) => [[0; 4].as_slice(), &host.to_ipv6_mapped().octets(), &[0; 4]].concat(),
        IpAddr::V6(host) => [[0; 4].as_slice(), &host.octets(), &[0; 4]].concat(),
    };
    Address([(socket.family as libc::sa_family_t).to_ne_bytes().as_slice(), &port.to_be_bytes(), &rest].concat())
}

/// The source address of a connection to `127.0.0.1`. It binds the socket if that has no port yet.
fn source(socket: &KeptSocket) -> Result<SocketAddr, Errno> {
    if local_address(&socket.fd)?.port() == 0 {
        sys::bind(socket.fd.as_fd(), &encode(socket, Ipv4Addr::LOCALHOST.into(), 0).0)?;
    }
    let own = local_address(&socket.fd)?;
    let host = Some(own.ip().to_canonical()).filter(|host| !host.is_unspecified());
    Ok((host.unwrap_or(Ipv4Addr::LOCALHOST.into()), own.port()).into())
}

impl<'a> Loopback<'a> {
    pub fn new(gateway: &'a GatewayPlan, ports: Option<&'a BrokeredPorts>, events: EventSender) -> Result<Self, Errno> {
        let servers = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        Ok(Self { gateway, ports, key: super::random()?, servers, events, signing_warning: Once::new() })
    }

    pub fn bind(&self, socket: &KeptSocket, address: &Address) -> Result<(), Errno> {
        let (host, port) = parse(socket, address)?;
        if !host.is_loopback() && !host.is_unspecified() {
            Err(Errno::ADDRNOTAVAIL)
        } else if !socket.is_stream && port != 0 {
            // It could take the datagrams of a server of the host's.
            Err(Errno::ACCESS)
        } else if self.gateway.proxy == Some(port) || self.gateway.forwarded.contains(&port) {
            Err(Errno::ADDRINUSE)
        } else {
            sys::bind(socket.fd.as_fd(), &address.0)
        }
    }

    pub fn listen(&self, socket: &KeptSocket, backlog: i32) -> Result<(), Errno> {
        self.sign_unless_published(socket, local_address(&socket.fd)?.port())?;
        rustix::net::listen(&socket.fd, backlog)?;
        let data = epoll::EventData::new_u64(ListenAddress::of(&socket.fd)?.to_bits());
        epoll::add(&self.servers, &socket.fd, data, epoll::EventFlags::empty())
    }

    /// Whether the socket may be connected there. It is then ready for that, and must be given the address that was
    /// judged: what `0.0.0.0` stands for can change.
    pub fn admit(&self, files: &Files, socket: &KeptSocket, address: &Address) -> Result<Address, Errno> {
        let (host, port) = match parse(socket, address)? {
            (IpAddr::V4(Ipv4Addr::UNSPECIFIED), port) => match local_address(&socket.fd)?.ip().to_canonical() {
                // The kernel takes it for the address that the socket is bound to.
                own if own.is_loopback() => (own, port),
                _ => (Ipv4Addr::LOCALHOST.into(), port),
            },
            (IpAddr::V6(Ipv6Addr::UNSPECIFIED), port) => (Ipv6Addr::LOCALHOST.into(), port),
            (host, _) if !host.is_loopback() => return Err(Errno::NETUNREACH),
            named => named,
        };
        let is_localhost = host == Ipv4Addr::LOCALHOST || host.is_ipv6();
        let is_listed = (is_localhost && self.gateway.forwarded.contains(&port))
            || (host == Ipv4Addr::LOCALHOST && self.gateway.proxy == Some(port));
        if !is_listed {
            let count = |servers: Vec<ListenAddress>| servers.iter().filter(|server| server.covers(host, port)).count();
            let servers = self.servers(files)?;
            // One that has no key must still be listening, or a server of the host's may have its port.
            let ended =
                if self.gateway.published.contains(&port) { self.shut_down(servers.len())? } else { Vec::new() };
            if count(servers) <= count(ended) {
                return Err(Errno::CONNREFUSED);
            }
            self.sign_unless_published(socket, port)?;
        }
        let Some(ports) = self.ports.filter(|_| is_listed) else { return Ok(encode(socket, host, port)) };
        let Some(port) = ports.redirects.get(&port).copied().or(self.gateway.proxy.filter(|proxy| *proxy == port))
        else {
            return Ok(encode(socket, host, port));
        };
        ports.announce(source(socket)?);
        Ok(encode(socket, Ipv4Addr::LOCALHOST.into(), port))
    }

    /// Those of the servers that are open, but no longer listen.
    fn shut_down(&self, most: usize) -> Result<Vec<ListenAddress>, Errno> {
        let mut events = Vec::with_capacity(most + 1);
        epoll::wait(&self.servers, rustix::buffer::spare_capacity(&mut events), Some(&Default::default()))?;
        Ok(events.iter().map(|event| ListenAddress::from_bits(event.data.u64())).collect())
    }

    fn servers(&self, files: &Files) -> Result<Vec<ListenAddress>, Errno> {
        let path = format!("self/fdinfo/{}", self.servers.as_raw_fd());
        let file = rustix::fs::openat(&files.proc, path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
        let text = std::io::read_to_string(std::fs::File::from(file)).map_err(|_| Errno::IO)?;
        let data = |line: &str| u64::from_str_radix(line.split_once("data:")?.1.split_whitespace().next()?, 16).ok();
        Ok(text.lines().filter_map(data).map(ListenAddress::from_bits).collect())
    }

    fn sign_unless_published(&self, socket: &KeptSocket, port: u16) -> Result<(), Errno> {
        if self.gateway.published.contains(&port) {
            return Ok(());
        }
        let peers: &[IpAddr] = match socket.family {
            libc::AF_INET => &[Ipv4Addr::UNSPECIFIED.into()],
            _ => &[Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.to_ipv6_mapped().into()],
        };
        peers.iter().try_for_each(|any| sys::sign_tcp(socket.fd.as_fd(), *any, &self.key)).map_err(|errno| {
            self.signing_warning.call_once(|| self.events.send(Warning::NoOwnServers(errno.into())));
            Errno::ACCESS
        })
    }
}
