//! The head of a response.

use httparse::EMPTY_HEADER;

use super::body::Framing;
use super::{FIELDS, Field, complete, has_item, items, lines, number};
use crate::gateway::reader::{MessageError, Parsed};

/// Fields that are about one connection, or that the proxy writes itself.
const NOT_PASSED: [&str; 6] =
    ["connection", "keep-alive", "proxy-connection", "trailer", "transfer-encoding", "upgrade"];

pub(in crate::gateway) struct Response {
    pub status: u16,
    pub fields: Vec<Field>,
    version: u8,
    reason: String,
}

pub(in crate::gateway) fn response(bytes: &[u8]) -> Parsed<Response> {
    let mut fields = [EMPTY_HEADER; 8 * FIELDS];
    let mut parsed = httparse::Response::new(&mut fields);
    let mut lenient = httparse::ParserConfig::default();
    lenient.allow_spaces_after_header_name_in_responses(true).allow_obsolete_multiline_headers_in_responses(true);
    let Some(length) = complete(lenient.parse_response(&mut parsed, bytes))? else { return Ok(None) };
    let response = Response {
        status: parsed.code.unwrap_or_default(),
        fields: parsed.headers.iter().map(Field::new).collect(),
        version: parsed.version.unwrap_or_default(),
        reason: parsed.reason.unwrap_or_default().into(),
    };
    Ok(Some((response, length)))
}

impl Response {
    pub fn is_interim(&self) -> bool {
        self.status < 200 && self.status != 101
    }

    pub fn starts_websocket(&self) -> bool {
        self.status == 101 && has_item(&self.fields, "upgrade", "websocket")
    }

    /// Whether the server takes another request on this connection.
    pub fn keeps_alive(&self) -> bool {
        self.version > 0 && !has_item(&self.fields, "connection", "close")
    }

    /// Whether its body, or its WebSocket's messages, are compressed or the like.
    pub fn is_encoded(&self) -> bool {
        let mut codings =
            items(&self.fields, "content-encoding").chain(items(&self.fields, "sec-websocket-extensions"));
        codings.any(|coding| !coding.is_empty() && !coding.eq_ignore_ascii_case(b"identity"))
    }

    /// `method` is the request's.
    pub fn framing(&self, method: &str) -> Result<Framing, MessageError> {
        if method == "HEAD" || matches!(self.status, ..200 | 204 | 304) {
            return Ok(Framing::None);
        }
        let mut lengths: Vec<_> = items(&self.fields, "content-length").map(|length| number(length, 10)).collect();
        lengths.dedup();
        let codings =
            items(&self.fields, "transfer-encoding").filter(|coding| !coding.eq_ignore_ascii_case(b"identity"));
        let mut codings: Vec<_> = codings.collect();
        codings.dedup();
        match (codings.as_slice(), lengths.as_slice()) {
            ([coding], _) if coding.eq_ignore_ascii_case(b"chunked") => Ok(Framing::Chunked),
            ([_, ..], _) => Err(MessageError::Unsupported("the only transfer coding is `chunked`")),
            ([], []) => Ok(Framing::UntilClose),
            ([], [Some(length)]) => Ok(Framing::Length(*length)),
            ([], _) => Err(MessageError::Malformed("its length is not one number")),
        }
    }

    /// The head to send on, for a body of that framing.
    pub fn head(mut self, body: Framing, keeps_alive: bool) -> Vec<u8> {
        let connection = match self.status {
            101 => "Connection: Upgrade\r\nUpgrade: websocket\r\n",
            _ if keeps_alive => "",
            _ => "Connection: close\r\n",
        };
        // Without a body, the length is that of the one that `GET` would give.
        let is_rewritten = |field: &Field| body != Framing::None && field.is("content-length");
        self.fields.retain(|field| !is_rewritten(field) && !NOT_PASSED.iter().any(|name| field.is(name)));
        let start = format!("HTTP/1.{} {:03} {}\r\n", self.version, self.status, self.reason);
        [start.as_bytes(), &lines(&self.fields), body.field().as_bytes(), connection.as_bytes(), b"\r\n"].concat()
    }
}
