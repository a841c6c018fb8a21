//! A connection, plain or in TLS, that one thread may write while another reads.

use std::io::{self, IoSlice, Read as _, Write as _};
use std::net::{Shutdown, TcpStream};
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::net::RecvFlags;

use crate::sys::lock;

const RECORD_BUFFER_BYTES: usize = 128 << 10;

pub(super) struct Stream {
    pub socket: Arc<TcpStream>,
    tls: Option<Box<Tls>>,
}

/// No one holds the lock on the session while waiting for the socket.
struct Tls {
    session: Mutex<rustls::Connection>,
    inbound: Mutex<Inbound>,
    outbound: Mutex<Vec<u8>>,
}

/// Records that have been read from the socket.
struct Inbound {
    buffer: Vec<u8>,
    /// The part that the session has not had.
    unread: Range<usize>,
}

impl From<Arc<TcpStream>> for Stream {
    fn from(socket: Arc<TcpStream>) -> Self {
        Self { socket, tls: None }
    }
}

impl Stream {
    /// Makes the handshake. `early` has been read from the socket already. An error of TLS holds a `rustls::Error`.
    pub fn secure(
        socket: Arc<TcpStream>,
        mut session: rustls::Connection,
        early: Vec<u8>,
        timeout: Duration,
    ) -> io::Result<Self> {
        session.set_buffer_limit(None);
        let inbound = Inbound { unread: 0..early.len(), buffer: early }.into();
        let tls = Box::new(Tls { session: session.into(), inbound, outbound: Mutex::default() });
        tls.handshake(&socket, Instant::now() + timeout)?;
        Ok(Self { socket, tls: Some(tls) })
    }

    /// The name that a TLS client asked for.
    pub fn server_name(&self) -> Option<String> {
        let rustls::Connection::Server(session) = &*lock(&self.tls.as_ref()?.session) else { return None };
        session.server_name().map(Into::into)
    }

    /// Waits for the socket at most once, and fails with `Interrupted` if that gave nothing to read yet.
    pub fn receive(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = &self.tls else { return (&*self.socket).read(buffer) };
        let mut inbound = lock(&tls.inbound);
        if let Some(length) = tls.decrypt(&mut inbound, buffer)? {
            return Ok(length);
        }
        // Many peers close without `close_notify`. HTTP's framing still shows whether a message is complete.
        if inbound.fill(&self.socket)? == 0 {
            return Ok(0);
        }
        tls.decrypt(&mut inbound, buffer)?.ok_or(io::ErrorKind::Interrupted.into())
    }

    pub fn send(&self, parts: &[&[u8]]) -> io::Result<()> {
        match (&self.tls, parts) {
            (None, [bytes]) => (&*self.socket).write_all(bytes),
            (None, _) => (&*self.socket).write_all(&parts.concat()),
            (Some(tls), _) => tls.flush(&self.socket, |session| {
                // It has no limit on its buffer, so it takes all.
                let parts: Vec<_> = parts.iter().map(|part| IoSlice::new(part)).collect();
                session.writer().write_vectored(&parts).map(drop)
            }),
        }
    }

    /// Whether a TLS peer has closed without `close_notify`, which is also how a truncated connection looks.
    pub fn was_truncated(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| !matches!(lock(&tls.session).reader().read(&mut [0]), Ok(0)))
    }

    /// Closes the sending side.
    pub fn finish(&self) -> io::Result<()> {
        if let Some(tls) = &self.tls {
            tls.flush(&self.socket, |session| {
                session.send_close_notify();
                Ok(())
            })?;
        }
        self.socket.shutdown(Shutdown::Write)
    }

    /// Whether it is open, and the peer has sent nothing that is yet to be read.
    pub fn is_idle(&self) -> bool {
        let is_decrypted = |tls: &Tls| matches!(tls.decrypt(&mut lock(&tls.inbound), &mut [0]), Ok(None));
        self.tls.as_deref().is_none_or(is_decrypted)
            && rustix::net::recv(&self.socket, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT)
                == Err(rustix::io::Errno::WOULDBLOCK)
    }
}

impl Inbound {
    /// It stays small for a connection that carries little.
    fn fill(&mut self, mut socket: &TcpStream) -> io::Result<usize> {
        if self.unread.end == self.buffer.len() {
            self.buffer.resize((4 * self.buffer.len()).clamp(8 << 10, RECORD_BUFFER_BYTES), 0);
        }
        self.unread = 0..0;
        self.unread.end = socket.read(&mut self.buffer)?;
        Ok(self.unread.end)
    }

    fn feed(&mut self, session: &mut rustls::Connection) -> io::Result<()> {
        match session.read_tls(&mut self.buffer.get(self.unread.clone()).unwrap_or_default())? {
            // The peer has sent `close_notify`, and nothing after that counts.
            0 => self.unread.start = self.unread.end,
            taken => self.unread.start += taken,
        }
        session.process_new_packets().map(drop).map_err(io::Error::other)
    }
}

impl Tls {
    fn handshake(&self, socket: &TcpStream, deadline: Instant) -> io::Result<()> {
        let mut inbound = lock(&self.inbound);
        self.flush(socket, |_| Ok(()))?;
        while lock(&self.session).is_handshaking() {
            if inbound.unread.is_empty() {
                let left = deadline.checked_duration_since(Instant::now()).filter(|left| !left.is_zero());
                socket.set_read_timeout(Some(left.ok_or(io::ErrorKind::TimedOut)?))?;
                match inbound.fill(socket) {
                    Ok(0) => return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it ended the TLS handshake")),
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => Err(io::ErrorKind::TimedOut.into()),
                    read => read,
                }?;
            }
            let fed = inbound.feed(&mut lock(&self.session));
            // After an error, this sends the alert.
            fed.and(self.flush(socket, |_| Ok(())))?;
        }
        socket.set_read_timeout(None)
    }

    /// `None` if it takes more records, and 0 after the peer's `close_notify`.
    fn decrypt(&self, inbound: &mut Inbound, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        let (mut session, mut length) = (lock(&self.session), 0);
        while let Some(room @ [_, ..]) = buffer.get_mut(length..) {
            match session.reader().read(room) {
                Ok(0) => return Ok(Some(length)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock && inbound.unread.is_empty() => break,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => inbound.feed(&mut session)?,
                read => length += read?,
            }
        }
        Ok((length > 0).then_some(length))
    }

    /// Sends what the session has to send after `write`.
    fn flush(
        &self,
        mut socket: &TcpStream,
        write: impl FnOnce(&mut rustls::Connection) -> io::Result<()>,
    ) -> io::Result<()> {
        let (mut records, mut session) = (lock(&self.outbound), lock(&self.session));
        write(&mut session)?;
        records.clear();
        while session.wants_write() {
            session.write_tls(&mut *records)?;
        }
        drop(session);
        socket.write_all(&records)
    }
}
