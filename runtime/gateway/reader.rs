//! Reading from a peer that may send anything, or nothing: each message has a size and a time limit.

use std::io::{self, Read as _};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use sbxc_compiler::network::HostnameError;

/// The most that the head of a request or a response may hold.
pub(super) const HEAD_BYTES: usize = 64 << 10;
const READ_BYTES: usize = 4096;

/// A parser's answer: a value and how many bytes it took, or `None` if it needs more.
pub(super) type Parsed<T> = Result<Option<(T, usize)>, MessageError>;

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(super) enum MessageError {
    #[error("{0}")]
    Malformed(&'static str),
    #[error(transparent)]
    Host(HostnameError),
    #[error("{0}")]
    Unsupported(&'static str),
    #[error("its head is larger than 64 KiB or 128 fields")]
    TooLarge,
    #[error("it did not arrive in time")]
    TimedOut,
    #[error("the connection ended before it did")]
    Ended,
    #[error("the connection ended before it did")]
    Reset,
}

impl From<MessageError> for io::Error {
    fn from(error: MessageError) -> Self {
        Self::other(error)
    }
}

pub(super) struct MessageReader<'a> {
    stream: &'a TcpStream,
    buffer: Vec<u8>,
    deadline: Option<Instant>,
    late_reads: usize,
}

impl<'a> MessageReader<'a> {
    /// `timeout` is for all that is read until [`Self::clear_deadline`].
    pub fn new(stream: &'a TcpStream, timeout: Option<Duration>) -> Self {
        Self { stream, buffer: Vec::new(), deadline: timeout.map(|timeout| Instant::now() + timeout), late_reads: 0 }
    }

    pub fn parse<T>(&mut self, parser: impl Fn(&[u8]) -> Parsed<T>) -> Result<T, MessageError> {
        loop {
            match parser(&self.buffer)? {
                Some((value, length)) => {
                    self.buffer.drain(..length);
                    return Ok(value);
                }
                None if self.buffer.len() >= HEAD_BYTES => return Err(MessageError::TooLarge),
                None => self.fill(READ_BYTES.min(HEAD_BYTES - self.buffer.len()))?,
            }
        }
    }

    /// At least one byte, and at most `limit`.
    pub fn take(&mut self, limit: u64) -> Result<std::vec::Drain<'_, u8>, MessageError> {
        let limit = limit.min(HEAD_BYTES as u64) as usize;
        if self.buffer.is_empty() {
            self.fill(limit)?;
        }
        Ok(self.buffer.drain(..limit.min(self.buffer.len())))
    }

    fn fill(&mut self, limit: usize) -> Result<(), MessageError> {
        if let Some(deadline) = self.deadline {
            // What has arrived is still read after the deadline, which Ctrl-Z may have used up.
            let left = deadline.saturating_duration_since(Instant::now());
            self.late_reads += usize::from(left.is_zero());
            if self.late_reads > HEAD_BYTES / READ_BYTES {
                return Err(MessageError::TimedOut);
            }
            self.stream.set_read_timeout(Some(left.max(Duration::from_micros(1)))).map_err(|_| MessageError::Ended)?;
        }
        let before = self.buffer.len();
        self.buffer.resize(before + limit, 0);
        let read = self.stream.read(self.buffer.get_mut(before..).unwrap_or_default());
        self.buffer.truncate(before + read.as_ref().map_or(0, |read| *read));
        match read.map_err(|error| error.kind()) {
            Ok(1..) | Err(io::ErrorKind::Interrupted) => Ok(()),
            Err(io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut) => Err(MessageError::TimedOut),
            Ok(0) => Err(MessageError::Ended),
            Err(_) => Err(MessageError::Reset),
        }
    }

    pub fn clear_deadline(&mut self) -> io::Result<()> {
        self.deadline = None;
        self.stream.set_read_timeout(None)
    }

    /// What has been read past the last message.
    pub fn into_rest(mut self) -> io::Result<Vec<u8>> {
        self.clear_deadline()?;
        self.buffer.shrink_to_fit();
        Ok(self.buffer)
    }
}
