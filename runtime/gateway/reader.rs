//! Reading from a peer that may send anything, or nothing: each message has a size and a time limit.

use std::io;
use std::time::{Duration, Instant};

use sbxc_compiler::network::HostnameError;

use super::stream::Stream;

/// How long a client has to say where it wants to go.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(if cfg!(test) { 1 } else { 10 });
/// The most that the head of a request or a response may hold.
pub(super) const HEAD_BYTES: usize = 64 << 10;
const READ_BYTES: usize = 4096;
/// The most of a body that is read at once.
const PIECE_BYTES: usize = 128 << 10;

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
    stream: &'a Stream,
    buffer: Vec<u8>,
    /// The part of the buffer that has been read, and not yet taken.
    unread: std::ops::Range<usize>,
    deadline: Option<Instant>,
    late_reads: usize,
}

impl<'a> MessageReader<'a> {
    /// `timeout` is for all that is read until [`Self::set_timeout`].
    pub fn new(stream: &'a Stream, timeout: Option<Duration>) -> Self {
        Self::resume(stream, Vec::new(), timeout)
    }

    /// `early` has been read from the stream already.
    pub fn resume(stream: &'a Stream, early: Vec<u8>, timeout: Option<Duration>) -> Self {
        let deadline = timeout.map(|timeout| Instant::now() + timeout);
        Self { stream, unread: 0..early.len(), buffer: early, deadline, late_reads: 0 }
    }

    fn unread(&self) -> &[u8] {
        self.buffer.get(self.unread.clone()).unwrap_or_default()
    }

    pub fn is_drained(&self) -> bool {
        self.unread.is_empty()
    }

    pub fn parse<T>(&mut self, parser: impl Fn(&[u8]) -> Parsed<T>) -> Result<T, MessageError> {
        loop {
            let unread = self.unread();
            match parser(unread.get(..HEAD_BYTES).unwrap_or(unread))? {
                Some((value, length)) => {
                    self.unread.start += length;
                    return Ok(value);
                }
                None if unread.len() >= HEAD_BYTES => return Err(MessageError::TooLarge),
                None => self.fill(READ_BYTES)?,
            }
        }
    }

    /// Waits for a byte, and leaves it unread.
    pub fn peek(&mut self) -> Result<u8, MessageError> {
        self.parse(|bytes| Ok(bytes.first().map(|first| (*first, 0))))
    }

    /// At least one byte, and at most `limit`.
    pub fn take(&mut self, limit: u64) -> Result<&[u8], MessageError> {
        let limit = limit.min(PIECE_BYTES as u64) as usize;
        while self.is_drained() {
            self.fill(limit.max(READ_BYTES))?;
        }
        let start = self.unread.start;
        self.unread.start += limit.min(self.unread.len());
        Ok(self.buffer.get(start..self.unread.start).unwrap_or_default())
    }

    /// Passes that many bytes to `each`, in pieces as they come.
    pub fn take_exactly<E: From<MessageError>>(
        &mut self,
        mut left: u64,
        mut each: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        while left > 0 {
            let piece = self.take(left)?;
            left -= piece.len() as u64;
            each(piece)?;
        }
        Ok(())
    }

    /// Reads at least `room` more bytes, if the peer has sent that many.
    fn fill(&mut self, room: usize) -> Result<(), MessageError> {
        if let Some(deadline) = self.deadline {
            // What has arrived is still read after the deadline, which Ctrl-Z may have used up.
            let left = deadline.saturating_duration_since(Instant::now());
            self.late_reads += usize::from(left.is_zero());
            if self.late_reads > HEAD_BYTES / READ_BYTES {
                return Err(MessageError::TimedOut);
            }
            let timeout = Some(left.max(Duration::from_micros(1)));
            self.stream.socket.set_read_timeout(timeout).map_err(|_| MessageError::Ended)?;
        }
        self.buffer.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();
        self.buffer.resize(self.buffer.len().max(self.unread.end + room), 0);
        let read = self.stream.receive(self.buffer.get_mut(self.unread.end..).unwrap_or_default());
        self.unread.end += read.as_ref().map_or(0, |read| *read);
        match read.map_err(|error| error.kind()) {
            Ok(1..) | Err(io::ErrorKind::Interrupted) => Ok(()),
            Err(io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut) => Err(MessageError::TimedOut),
            Ok(0) => Err(MessageError::Ended),
            Err(_) => Err(MessageError::Reset),
        }
    }

    pub fn set_timeout(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        (self.deadline, self.late_reads) = (timeout.map(|timeout| Instant::now() + timeout), 0);
        self.stream.socket.set_read_timeout(None)
    }

    /// What has been read past the last message.
    pub fn into_rest(mut self) -> io::Result<Vec<u8>> {
        self.set_timeout(None)?;
        Ok(self.unread().into())
    }
}
