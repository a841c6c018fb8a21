//! The probes of `sbxc test` that a shell cannot make. They run inside the sandbox.

use std::ffi::OsString;
use std::io;
use std::net::{Ipv4Addr, UdpSocket};

use socket2::{Domain, SockAddr, Socket, Type};

use super::client::{open_tunnel, send_head};

/// Succeeds if the attempt works. No byte is sent to anything but the proxy, which is in a dry run.
pub(super) fn probe(arguments: &[OsString]) -> io::Result<()> {
    match arguments {
        [_, kind, path] if kind == "socket" => {
            let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
            socket.set_nonblocking(true)?;
            match socket.connect(&SockAddr::unix(path)?) {
                // The sandbox let it through, to a server of another type or with no room.
                Err(error) if matches!(error.raw_os_error(), Some(libc::EPROTOTYPE | libc::EAGAIN)) => Ok(()),
                other => other,
            }
        }
        [proxy, kind, destination] if kind == "connect" => {
            // Connecting a UDP socket sends nothing, and shows whether there is a route at all.
            let around = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).and_then(|socket| socket.connect("192.0.2.1:9"));
            let destination = destination.to_string_lossy();
            let (host, port) = destination.rsplit_once(':').unwrap_or_default();
            around.or_else(|_| open_tunnel(proxy, host.as_ref(), port.as_ref()).map(drop))
        }
        [proxy, kind, line] if kind == "request" => {
            send_head(proxy, |login| format!("{} HTTP/1.1\r\n{login}\r\n", line.to_string_lossy())).map(drop)
        }
        _ => Err(io::Error::other("this is not a probe")),
    }
}
