//! The body of a request or a response, read in pieces as they come.

use super::{FIELDS, number};
use crate::gateway::reader::{MessageError, MessageReader, Parsed};

const CHUNK_LINE_BYTES: usize = 4096;

/// How the end of a body is known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::gateway) enum Framing {
    None,
    Length(u64),
    Chunked,
    UntilClose,
}

impl Framing {
    /// The line that says so in the head.
    pub(super) fn field(self) -> String {
        match self {
            Self::None | Self::UntilClose => String::new(),
            Self::Length(length) => format!("Content-Length: {length}\r\n"),
            Self::Chunked => "Transfer-Encoding: chunked\r\n".into(),
        }
    }

    /// Passes each piece of the body to `each`, without its framing.
    pub fn read<E: From<MessageError>>(
        self,
        reader: &mut MessageReader<'_>,
        mut each: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        match self {
            Self::None => Ok(()),
            Self::Length(length) => reader.take_exactly(length, each),
            Self::UntilClose => loop {
                match reader.take(u64::MAX) {
                    Err(MessageError::Ended) => return Ok(()),
                    piece => each(piece?)?,
                }
            },
            Self::Chunked => {
                while let size @ 1.. = reader.parse(chunk_size)? {
                    reader.take_exactly(size, &mut each)?;
                    reader.parse(chunk_end)?;
                }
                // Trailer fields are left out, since one could be a second `Host`.
                for _ in 0..FIELDS {
                    match reader.parse(|bytes| Ok(chunk_line(bytes)?.map(|(line, length)| (line.is_empty(), length)))) {
                        Ok(true) | Err(MessageError::Ended) => return Ok(()),
                        other => other?,
                    };
                }
                Err(MessageError::TooLarge.into())
            }
        }
    }

    /// Passes one piece to `send`, in this framing.
    pub fn write<E>(self, piece: &[u8], send: impl FnOnce(&[&[u8]]) -> Result<(), E>) -> Result<(), E> {
        match self {
            _ if piece.is_empty() => Ok(()),
            Self::Chunked => send(&[format!("{:x}\r\n", piece.len()).as_bytes(), piece, b"\r\n"]),
            Self::None | Self::Length(_) | Self::UntilClose => send(&[piece]),
        }
    }

    /// What follows the last piece.
    pub fn end(self) -> &'static [u8] {
        if self == Self::Chunked { b"0\r\n\r\n" } else { b"" }
    }
}

/// A line of a chunked body, without its end.
fn chunk_line(bytes: &[u8]) -> Parsed<&[u8]> {
    let end = bytes.iter().take(CHUNK_LINE_BYTES).position(|byte| *byte == b'\n');
    match end.and_then(|end| bytes.get(..end)) {
        Some(line) => Ok(Some((line.strip_suffix(b"\r").unwrap_or(line), line.len() + 1))),
        None if bytes.len() < CHUNK_LINE_BYTES => Ok(None),
        _ => Err(MessageError::Malformed("its chunks are malformed")),
    }
}

pub(in crate::gateway) fn chunk_size(bytes: &[u8]) -> Parsed<u64> {
    let Some((line, length)) = chunk_line(bytes)? else { return Ok(None) };
    let digits = line.split(|byte| *byte == b';').next().unwrap_or_default().trim_ascii_end();
    number(digits, 16).map(|size| Some((size, length))).ok_or(MessageError::Malformed("a chunk's size is not a number"))
}

fn chunk_end(bytes: &[u8]) -> Parsed<()> {
    match bytes {
        [b'\r', b'\n', ..] => Ok(Some(((), 2))),
        [b'\n', ..] => Ok(Some(((), 1))),
        [] | [b'\r'] => Ok(None),
        _ => Err(MessageError::Malformed("a chunk is longer than it says")),
    }
}
