//! JSON-RPC in the protocol's frames. A bad message is answered; only a bad frame ends the stream.

use std::io::{self, BufRead, Read as _, Write as _};

use sbxc_compiler::limits::SOURCE_BYTES;
use serde_json::{Value, json};

const HEADER_BYTES: u64 = 8 << 10;
/// Room for the largest profile with every byte escaped.
const MESSAGE_BYTES: u64 = 8 * SOURCE_BYTES as u64;

pub(super) enum Incoming {
    Request { id: Value, method: String, params: Value },
    Notification { method: String, params: Value },
    Response,
    Invalid { id: Value, failure: Failure, may_be_change: bool },
}

#[derive(Clone, Copy)]
pub(super) enum Fault {
    Parse = -32700,
    InvalidRequest = -32600,
    UnknownMethod = -32601,
    InvalidParams = -32602,
    NotInitialized = -32002,
    Failed = -32803,
}

pub(super) struct Failure(pub Fault, pub String);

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
        return Err(io::Error::other("the input ends inside a message"));
    }
    if length > MESSAGE_BYTES {
        let failure = Failure(Fault::InvalidRequest, format!("a message is at most {MESSAGE_BYTES} bytes"));
        return Ok(Some(Incoming::Invalid { id: Value::Null, failure, may_be_change: true }));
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
            0 => return Err(io::Error::other(format!("a header is longer than {HEADER_BYTES} bytes"))),
            _ => return Err(io::Error::other("the input ends inside a header")),
        }
        let line = String::from_utf8_lossy(&line);
        match line.split_once(':') {
            Some((name, value)) if name.eq_ignore_ascii_case("content-length") => length = value.trim().parse().ok(),
            Some(_) => {}
            None => {
                let length = length.filter(|_| line.trim().is_empty());
                return length
                    .map(Some)
                    .ok_or_else(|| io::Error::other("a message has no valid `Content-Length` header"));
            }
        }
    }
}

fn classify(body: &[u8]) -> Incoming {
    let invalid = |id, fault, message| {
        let may_be_change = String::from_utf8_lossy(body).contains("didChange");
        Incoming::Invalid { id, failure: Failure(fault, message), may_be_change }
    };
    let mut fields = match serde_json::from_slice(body) {
        Ok(Value::Object(fields)) => fields,
        Ok(_) => return invalid(Value::Null, Fault::InvalidRequest, "a message is a JSON object".into()),
        Err(error) => return invalid(Value::Null, Fault::Parse, format!("this is not JSON: {error}")),
    };
    let params = fields.remove("params").unwrap_or_default();
    match (fields.remove("id"), fields.remove("method")) {
        (Some(id), Some(Value::String(method))) => Incoming::Request { id, method, params },
        (None, Some(Value::String(method))) => Incoming::Notification { method, params },
        (_, None) if fields.contains_key("result") || fields.contains_key("error") => Incoming::Response,
        (id, _) => invalid(id.unwrap_or_default(), Fault::InvalidRequest, "this message names no method".into()),
    }
}

pub(super) fn respond(id: &Value, outcome: Result<Value, Failure>) -> io::Result<()> {
    send(&match outcome {
        Ok(result) => json!({ "jsonrpc": "2.0", "id": id, "result": result }),
        Err(Failure(fault, message)) => {
            json!({ "jsonrpc": "2.0", "id": id, "error": { "code": fault as i32, "message": message } })
        }
    })
}

pub(super) fn notify(method: &str, params: &Value) -> io::Result<()> {
    send(&json!({ "jsonrpc": "2.0", "method": method, "params": params }))
}

fn send(message: &Value) -> io::Result<()> {
    let (body, mut stdout) = (message.to_string(), io::stdout().lock());
    write!(stdout, "Content-Length: {}\r\n\r\n{body}", body.len())?;
    stdout.flush()
}
