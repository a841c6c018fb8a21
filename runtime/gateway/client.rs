//! Asking the proxy for a tunnel, from inside the sandbox.

use std::ffi::OsStr;
use std::io::{self, Read as _};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::Arc;

use sbxc_compiler::network::{Destination, Hostname};

use super::callers::Login;
use super::http;
use super::reader::MessageReader;
use super::stream::Stream;
use crate::host::cause;

fn port(text: &OsStr) -> io::Result<u16> {
    text.to_str().and_then(|text| text.parse().ok()).ok_or_else(|| io::Error::other("a port is a number"))
}

/// Sends the head of a request. Gives the connection, and what came after the head of the answer, if that is a 200.
pub(super) fn send_head(proxy: &OsStr, head: impl FnOnce(&str) -> String) -> io::Result<(TcpStream, Vec<u8>)> {
    let proxy = proxy.to_string_lossy();
    let (login, number) = proxy.rsplit_once('@').map_or((None, &*proxy), |(login, number)| (Some(login), number));
    let login = login.map(|login| format!("Proxy-Authorization: {}\r\n", Login(login.into()).field()));
    let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port(number.as_ref())?))
        .map_err(|error| io::Error::other(format!("cannot reach the proxy: {}", cause(error))))?;
    socket.set_nodelay(true)?;
    let stream = Stream::from(Arc::new(socket.try_clone()?));
    stream.send(&[head(&login.unwrap_or_default()).as_bytes()])?;
    let mut reader = MessageReader::new(&stream, None);
    let status = reader.parse(http::response)?.status;
    let mut rest = reader.into_rest()?;
    if status != 200 {
        (&socket).take(4096).read_to_end(&mut rest)?;
        return Err(io::Error::other(String::from_utf8_lossy(&rest).trim().trim_start_matches("sbxc: ")));
    }
    Ok((socket, rest))
}

/// Gives the tunnel, and what has come through it already. `proxy` is a port, or `user:password@port`.
pub(super) fn open_tunnel(proxy: &OsStr, host: &OsStr, to: &OsStr) -> io::Result<(TcpStream, Vec<u8>)> {
    let host =
        Hostname::parse(&host.to_string_lossy()).map_err(|why| io::Error::other(format!("not a host: {why}")))?;
    let destination = Destination { host, port: port(to)? };
    send_head(proxy, |login| http::connect(&destination, login))
}
