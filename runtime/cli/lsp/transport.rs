//! JSON-RPC in the protocol's frames. A bad message is answered; only a bad frame ends the stream.

use std::io::{self, BufRead, Read as _, Write as _};

use lsp_types::notification::Notification;
use sbxc_compiler::limits::SOURCE_BYTES;
use serde::Serialize;
use serde_json::Value;

use super::error::{FrameError, ResponseError};
use super::params::Params;

const HEADER_BYTES: u64 = 8 << 10;
/// Room for the largest profile with every byte escaped.
const MESSAGE_BYTES: u64 = 8 * SOURCE_BYTES as u64;

pub(super) enum Incoming {
    Request { id: Value, method: String, params: Params },
    Notification { method: String, params: Params },
    Response,
    Invalid { id: Value, error: ResponseError, may_be_change: bool },
}

#[derive(Serialize)]
#[serde(untagged)]
enum Outgoing<'a, T> {
    Result { id: &'a Value, result: T },
    Error { id: &'a Value, error: T },
    Notification { method: &'a str, params: T },
}

#[derive(Serialize)]
struct ErrorObject {
    code: i64,
    message: String,
}

#[derive(Serialize)]
struct Envelope<'a, T> {
    jsonrpc: &'a str,
    #[serde(flatten)]
    message: Outgoing<'a, T>,
}

/// `None` at the end of the stream.
pub(super) fn read(stream: &mut impl BufRead) -> io::Result<Option<Incoming>> {
    let Some(length) = header(stream)? else { return Ok(None) };
    let mut body = Vec::new();
    let mut frame = stream.take(length);
    if length > MESSAGE_BYTES {
        io::copy(&mut frame, &mut io::sink())?;
    } else {
        frame.read_to_end(&mut body)?;
    }
    if frame.limit() > 0 {
        return Err(FrameError::TruncatedBody.into());
    }
    if length > MESSAGE_BYTES {
        let error = ResponseError::TooLarge(MESSAGE_BYTES);
        return Ok(Some(Incoming::Invalid { id: Value::Null, error, may_be_change: true }));
    }
    Ok(Some(classify(&body)))
}

/// The length of the body.
fn header(stream: &mut impl BufRead) -> io::Result<Option<u64>> {
    let (mut stream, mut length) = (stream.take(HEADER_BYTES), None);
    loop {
        let mut line = Vec::new();
        stream.read_until(b'\n', &mut line)?;
        match stream.limit() {
            HEADER_BYTES => return Ok(None),
            _ if line.ends_with(b"\n") => {}
            0 => return Err(FrameError::LongHeader(HEADER_BYTES).into()),
            _ => return Err(FrameError::TruncatedHeader.into()),
        }
        let line = String::from_utf8_lossy(&line);
        match line.split_once(':') {
            Some((name, value)) if name.eq_ignore_ascii_case("content-length") => length = value.trim().parse().ok(),
            Some(_) => {}
            None if length.is_some() && line.trim().is_empty() => return Ok(length),
            None => return Err(FrameError::NoLength.into()),
        }
    }
}

fn classify(body: &[u8]) -> Incoming {
    let invalid = |id, error| {
        let may_be_change = String::from_utf8_lossy(body).contains("didChange");
        Incoming::Invalid { id, error, may_be_change }
    };
    let mut fields = match serde_json::from_slice(body) {
        Ok(Value::Object(fields)) => fields,
        Ok(_) => return invalid(Value::Null, ResponseError::NotAnObject),
        Err(error) => return invalid(Value::Null, ResponseError::NotJson(error)),
    };
    let params = fields.remove("params").and_then(|params| serde_json::from_value(params).ok()).unwrap_or_default();
    match (fields.remove("id"), fields.remove("method")) {
        (Some(id), Some(Value::String(method))) => Incoming::Request { id, method, params },
        (None, Some(Value::String(method))) => Incoming::Notification { method, params },
        (_, None) if fields.contains_key("result") || fields.contains_key("error") => Incoming::Response,
        (id, _) => invalid(id.unwrap_or_default(), ResponseError::NoMethod),
    }
}

pub(super) fn respond(id: &Value, outcome: Result<impl Serialize, ResponseError>) -> io::Result<()> {
    match outcome {
        Ok(result) => send(Outgoing::Result { id, result }),
        Err(error) => {
            send(Outgoing::Error { id, error: ErrorObject { code: error.code(), message: error.to_string() } })
        }
    }
}

pub(super) fn notify<N: Notification>(params: N::Params) -> io::Result<()> {
    send(Outgoing::Notification { method: N::METHOD, params })
}

fn send(message: Outgoing<'_, impl Serialize>) -> io::Result<()> {
    let body = serde_json::to_string(&Envelope { jsonrpc: "2.0", message })?;
    let mut stdout = io::stdout().lock();
    write!(stdout, "Content-Length: {}\r\n\r\n{body}", body.len())?;
    stdout.flush()
}
