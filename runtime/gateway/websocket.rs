//! Passes a server's WebSocket messages (RFC 6455) to the client, without the secrets in them.
//!
//! A secret may be split between the frames of a message, so each message is framed anew.

use std::io;

use super::reader::{MessageError, MessageReader, Parsed};
use super::secrets::Scrubber;
use super::stream::Stream;

const FINAL: u8 = 0x80;
const CONTINUATION: u8 = 0;
/// This bit of an opcode marks a frame that is no part of a message.
const CONTROL: u8 = 0x08;
const CONTROL_BYTES: u64 = 125;

pub(super) struct Frame {
    is_final: bool,
    opcode: u8,
    length: u64,
}

pub(super) fn frame_head(bytes: &[u8]) -> Parsed<Frame> {
    let [first, second, rest @ ..] = bytes else { return Ok(None) };
    let (length, more) = match second {
        _ if first & 0x70 != 0 || second & 0x80 != 0 => return Err(MessageError::Malformed("a frame is encoded")),
        126 => (rest.first_chunk().map(|bytes| u16::from_be_bytes(*bytes).into()), 2),
        127 => (rest.first_chunk().map(|bytes| u64::from_be_bytes(*bytes)), 8),
        short => (Some((*short).into()), 0),
    };
    Ok(length.map(|length| (Frame { is_final: first & FINAL != 0, opcode: first & 0x0f, length }, 2 + more)))
}

fn send(client: &Stream, first: u8, payload: &[u8]) -> io::Result<()> {
    let length = match u16::try_from(payload.len()) {
        Ok(short @ ..126) => vec![short as u8],
        Ok(length) => [&[126], length.to_be_bytes().as_slice()].concat(),
        Err(_) => [&[127], (payload.len() as u64).to_be_bytes().as_slice()].concat(),
    };
    client.send(&[&[first], &length, payload])
}

/// Returns when the server has closed its side.
pub(super) fn relay(server: &mut MessageReader<'_>, client: &Stream, mut scrubber: Scrubber<'_>) -> io::Result<()> {
    if !scrubber.is_active() {
        return super::http::body::Framing::UntilClose.read(server, |piece| client.send(&[piece]));
    }
    // That of the next frame to send: only the first of a message says what kind it is.
    let mut opcode = CONTINUATION;
    while server.peek() != Err(MessageError::Ended) {
        let frame = server.parse(frame_head)?;
        if frame.opcode & CONTROL != 0 {
            let length = Some(frame.length).filter(|length| *length <= CONTROL_BYTES);
            let length = length.ok_or(MessageError::TooLarge)? as usize;
            let mut payload =
                server.parse(|bytes| Ok(bytes.get(..length).map(|payload| (payload.to_vec(), length))))?;
            scrubber.scrub(&mut payload);
            send(client, FINAL | frame.opcode, &payload)?;
            continue;
        } else if frame.opcode != CONTINUATION {
            opcode = frame.opcode;
        }
        let (mut left, mut last) = (frame.length, Vec::new());
        server.take_exactly(frame.length, |piece| {
            left -= piece.len() as u64;
            match scrubber.push(piece) {
                clean if left == 0 && frame.is_final => last = clean.into(),
                [] => {}
                clean => return send(client, std::mem::replace(&mut opcode, CONTINUATION), clean),
            }
            Ok(())
        })?;
        if frame.is_final {
            last.extend(scrubber.finish());
            send(client, FINAL | std::mem::replace(&mut opcode, CONTINUATION), &last)?;
        }
    }
    Ok(())
}
