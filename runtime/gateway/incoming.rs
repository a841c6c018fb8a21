//! Reading from a peer that may send anything, or nothing: each message has a size and a time limit.

use std::io::{self, Read as _};
use std::net::TcpStream;
use std::time::{Duration, Instant};

/// The most that the head of a request or a response may hold.
pub(super) const HEAD_BYTES: usize = 64 << 10;
const READ_BYTES: usize = 4096;

/// A parser's answer: a value and how many bytes it took, or `None` if it needs more.
pub(super) type Parsed<T> = Result<Option<(T, usize)>, Fault>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    Malformed(&'static str),
    Unsupported(&'static str),
    TooLarge,
    Stalled,
    Ended,
    Reset,
}

impl Fault {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Malformed(why) | Self::Unsupported(why) => why,
            Self::TooLarge => "its head is larger than 64 KiB or 128 fields",
            Self::Stalled => "it did not arrive in time",
            Self::Ended | Self::Reset => "the connection ended before it did",
        }
    }
}

impl From<Fault> for io::Error {
    fn from(fault: Fault) -> Self {
        Self::other(fault.describe())
    }
}

pub(super) struct Incoming<'a> {
    stream: &'a TcpStream,
    buffer: Vec<u8>,
    deadline: Option<Instant>,
    late_reads: usize,
}

impl<'a> Incoming<'a> {
    /// `patience` is for all that is read until [`Self::relax`].
    pub fn new(stream: &'a TcpStream, patience: Option<Duration>) -> Self {
        Self { stream, buffer: Vec::new(), deadline: patience.map(|patience| Instant::now() + patience), late_reads: 0 }
    }

    pub fn parse<T>(&mut self, parser: impl Fn(&[u8]) -> Parsed<T>) -> Result<T, Fault> {
        loop {
            match parser(&self.buffer)? {
                Some((value, length)) => {
                    self.buffer.drain(..length);
                    return Ok(value);
                }
                None if self.buffer.len() >= HEAD_BYTES => return Err(Fault::TooLarge),
                None => self.fill(READ_BYTES.min(HEAD_BYTES - self.buffer.len()))?,
            }
        }
    }

    /// At least one byte, and at most `most`.
    pub fn take(&mut self, most: u64) -> Result<std::vec::Drain<'_, u8>, Fault> {
        let most = most.min(HEAD_BYTES as u64) as usize;
        if self.buffer.is_empty() {
            self.fill(most)?;
        }
        Ok(self.buffer.drain(..most.min(self.buffer.len())))
    }

    fn fill(&mut self, most: usize) -> Result<(), Fault> {
        if let Some(deadline) = self.deadline {
            // What has arrived is still read after the deadline, which Ctrl-Z may have used up.
            let left = deadline.saturating_duration_since(Instant::now());
            self.late_reads += usize::from(left.is_zero());
            if self.late_reads > HEAD_BYTES / READ_BYTES {
                return Err(Fault::Stalled);
            }
            self.stream.set_read_timeout(Some(left.max(Duration::from_micros(1)))).map_err(|_| Fault::Ended)?;
        }
        let before = self.buffer.len();
        self.buffer.resize(before + most, 0);
        let read = self.stream.read(self.buffer.get_mut(before..).unwrap_or_default());
        self.buffer.truncate(before + read.as_ref().map_or(0, |read| *read));
        match read.map_err(|error| error.kind()) {
            Ok(1..) | Err(io::ErrorKind::Interrupted) => Ok(()),
            Err(io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut) => Err(Fault::Stalled),
            Ok(0) => Err(Fault::Ended),
            Err(_) => Err(Fault::Reset),
        }
    }

    pub fn relax(&mut self) -> io::Result<()> {
        self.deadline = None;
        self.stream.set_read_timeout(None)
    }

    /// What has been read past the last message.
    pub fn into_rest(mut self) -> io::Result<Vec<u8>> {
        self.relax()?;
        self.buffer.shrink_to_fit();
        Ok(self.buffer)
    }
}
