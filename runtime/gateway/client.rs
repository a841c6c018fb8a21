//! Asking the proxy for a tunnel, from inside the sandbox.

use std::ffi::OsStr;
use std::io::{self, Read as _, Write as _};
use std::net::{Ipv4Addr, TcpStream};

use sbxc_compiler::network::{Destination, Hostname};

use super::http;
use super::reader::MessageReader;
use crate::host::cause;

fn port(text: &OsStr) -> io::Result<u16> {
    text.to_str().and_then(|text| text.parse().ok()).ok_or_else(|| io::Error::other("a port is a number"))
}

/// Gives the tunnel, and what has come through it already.
pub(super) fn open(proxy: &OsStr, host: &OsStr, to: &OsStr) -> io::Result<(TcpStream, Vec<u8>)> {
    let host =
        Hostname::parse(&host.to_string_lossy()).map_err(|why| io::Error::other(format!("not a host: {why}")))?;
    let mut stream = &TcpStream::connect((Ipv4Addr::LOCALHOST, port(proxy)?))
        .map_err(|error| io::Error::other(format!("cannot reach the proxy: {}", cause(error))))?;
    stream.set_nodelay(true)?;
    stream.write_all(http::connect(&Destination { host, port: port(to)? }, "").as_bytes())?;
    let mut reader = MessageReader::new(stream, None);
    let status = reader.parse(http::response)?.status;
    let mut rest = reader.into_rest()?;
    if status != 200 {
        stream.take(4096).read_to_end(&mut rest)?;
        return Err(io::Error::other(String::from_utf8_lossy(&rest).trim().trim_start_matches("sbxc: ")));
    }
    Ok((stream.try_clone()?, rest))
}
