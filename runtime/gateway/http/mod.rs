//! HTTP/1 messages. Each is taken apart and written anew, so that its receiver cannot read it in another way than
//! the proxy did.

pub(super) mod body;
mod request;
mod response;

use httparse::{Header, Status};
use sbxc_compiler::network::Destination;

pub(super) use self::request::{Origin, ProxyRequest, Request, request};
pub(super) use self::response::{Response, response};
use super::reader::MessageError;

const FIELDS: usize = 128;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Field {
    pub name: String,
    pub value: Vec<u8>,
}

impl Field {
    fn new(field: &Header<'_>) -> Self {
        // A line break is left where a server folded the field.
        let unfold = |byte: &u8| if matches!(byte, b'\r' | b'\n') { b' ' } else { *byte };
        Self { name: field.name.into(), value: field.value.trim_ascii().iter().map(unfold).collect() }
    }

    pub fn is(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
    }

    /// The name as a server may read it: CGI and similar interfaces take `_` for `-`.
    pub fn folded_name(&self) -> String {
        self.name.to_ascii_lowercase().replace('_', "-")
    }
}

fn lines(fields: &[Field]) -> Vec<u8> {
    let parts = fields.iter().flat_map(|field| [field.name.as_bytes(), b": ", &field.value, b"\r\n"]);
    parts.collect::<Vec<_>>().concat()
}

fn values<'a>(fields: &'a [Field], name: &'a str) -> impl Iterator<Item = &'a [u8]> {
    fields.iter().filter(move |field| field.is(name)).map(|field| field.value.as_slice())
}

/// The items of a field that holds a list.
fn items<'a>(fields: &'a [Field], name: &'a str) -> impl Iterator<Item = &'a [u8]> {
    values(fields, name).flat_map(|list| list.split(|byte| *byte == b',')).map(<[u8]>::trim_ascii)
}

fn has_item(fields: &[Field], name: &str, item: &str) -> bool {
    items(fields, name).any(|found| found.eq_ignore_ascii_case(item.as_bytes()))
}

fn complete(status: httparse::Result<usize>) -> Result<Option<usize>, MessageError> {
    match status {
        Ok(Status::Complete(length)) => Ok(Some(length)),
        Ok(Status::Partial) => Ok(None),
        Err(httparse::Error::TooManyHeaders) => Err(MessageError::TooLarge),
        Err(_) => Err(MessageError::Malformed("it is not well-formed HTTP/1")),
    }
}

fn number(digits: &[u8], radix: u32) -> Option<u64> {
    let digits = str::from_utf8(digits).ok().filter(|digits| !digits.starts_with('+'))?;
    u64::from_str_radix(digits, radix).ok()
}

/// A whole response of the proxy's own. `status` may go on with further lines of the head.
pub(super) fn own_response(status: &str, text: &str) -> Vec<u8> {
    let (body, kind) = (format!("sbxc: {text}\n"), "Content-Type: text/plain; charset=utf-8");
    format!("HTTP/1.1 {status}\r\n{kind}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}", body.len()).into()
}

/// Asks a proxy for a tunnel. `fields` are whole lines.
pub(super) fn connect(destination: &Destination, fields: &str) -> String {
    format!("CONNECT {destination} HTTP/1.1\r\nHost: {destination}\r\n{fields}\r\n")
}

/// Whether these bytes start like an HTTP/1 request. `None` if it takes more to tell.
pub(super) fn is_request(bytes: &[u8]) -> Option<bool> {
    let mut head = httparse::Request::new(&mut []);
    let is_wrong = head.parse(bytes).is_err();
    if head.version.is_some() { Some(true) } else { is_wrong.then_some(false) }
}
