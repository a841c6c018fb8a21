//! HTTP/1 messages. A request is taken apart and written anew, so the server cannot read it in
//! another way than the proxy did.

use httparse::{EMPTY_HEADER, Header, Status};
use sbxc_compiler::network::Destination;

use super::reader::{MessageError, Parsed};

const FIELDS: usize = 128;
const CHUNK_LINE_BYTES: usize = 4096;
/// Fields that speak to the proxy, or that it writes itself.
const NOT_PASSED: [&str; 10] = [
    "connection",
    "content-length",
    "host",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

#[derive(Debug)]
pub(super) enum ProxyRequest {
    Tunnel(Destination),
    Plain(Plain),
}

#[derive(Debug)]
pub(super) struct Plain {
    pub destination: Destination,
    pub method: String,
    pub body: Body,
    /// Whether its URL is an `https://` one, for which the proxy is to speak TLS.
    pub is_secure: bool,
    /// Whether a `Host` field names another destination.
    pub is_ambiguous: bool,
    /// As the client spelled it.
    authority: String,
    path: String,
    version: u8,
    fields: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Body {
    None,
    Length(u64),
    Chunked,
}

pub(super) struct HttpResponse {
    pub status: u16,
    /// With `Connection: close` in place of what it said about that, unless it is an interim one.
    pub head: Vec<u8>,
}

fn complete(status: httparse::Result<usize>) -> Result<Option<usize>, MessageError> {
    match status {
        Ok(Status::Complete(length)) => Ok(Some(length)),
        Ok(Status::Partial) => Ok(None),
        Err(httparse::Error::TooManyHeaders) => Err(MessageError::TooLarge),
        Err(_) => Err(MessageError::Malformed("it is not well-formed HTTP/1")),
    }
}

pub(super) fn request(bytes: &[u8]) -> Parsed<ProxyRequest> {
    let mut fields = [EMPTY_HEADER; FIELDS];
    let mut head = httparse::Request::new(&mut fields);
    let Some(length) = complete(head.parse(bytes))? else { return Ok(None) };
    let (method, target) = (head.method.unwrap_or_default(), head.path.unwrap_or_default());
    let request = match method {
        // Its fields go nowhere, so only the target counts.
        "CONNECT" => ProxyRequest::Tunnel(Destination::parse(target, None).map_err(MessageError::Host)?),
        _ => ProxyRequest::Plain(plain(method, target, head.version.unwrap_or_default(), head.headers)?),
    };
    Ok(Some((request, length)))
}

fn values<'a>(fields: &'a [Header<'a>], name: &'a str) -> impl Iterator<Item = &'a [u8]> {
    fields.iter().filter(move |field| field.name.eq_ignore_ascii_case(name)).map(|field| field.value.trim_ascii())
}

fn plain(method: &str, target: &str, version: u8, fields: &[Header<'_>]) -> Result<Plain, MessageError> {
    let (is_secure, rest) = match target.split_once("://") {
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (false, rest),
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (true, rest),
        _ if target.starts_with(['/', '*']) => {
            return Err(MessageError::Malformed("this is a proxy, so it needs a whole URL"));
        }
        _ => return Err(MessageError::Unsupported("only `http://` and `https://` go without CONNECT")),
    };
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let destination =
        Destination::parse(authority, Some(if is_secure { 443 } else { 80 })).map_err(MessageError::Host)?;
    let names_it = |host: &[u8]| {
        let host = str::from_utf8(host).ok().and_then(|host| Destination::parse(host, Some(destination.port)).ok());
        host.as_ref() == Some(&destination)
    };
    let listed = values(fields, "connection").flat_map(|list| list.split(|byte| *byte == b','));
    let dropped: Vec<_> = listed.map(<[u8]>::trim_ascii).chain(NOT_PASSED.map(str::as_bytes)).take(FIELDS).collect();
    if dropped.len() == FIELDS {
        return Err(MessageError::TooLarge);
    }
    let passes = |field: &&Header<'_>| !dropped.iter().any(|name| name.eq_ignore_ascii_case(field.name.as_bytes()));
    let path = path.split('#').next().unwrap_or_default();
    Ok(Plain {
        method: method.into(),
        body: body(fields, version)?,
        is_secure,
        is_ambiguous: !values(fields, "host").all(names_it),
        authority: authority.into(),
        path: if path.starts_with('/') { path.into() } else { format!("/{path}") },
        version,
        fields: fields.iter().filter(passes).flat_map(line).collect(),
        destination,
    })
}

fn line(field: &Header<'_>) -> Vec<u8> {
    [field.name.as_bytes(), b": ", field.value, b"\r\n"].concat()
}

fn number(digits: &[u8], radix: u32) -> Option<u64> {
    let digits = str::from_utf8(digits).ok().filter(|digits| !digits.starts_with('+'))?;
    u64::from_str_radix(digits, radix).ok()
}

fn body(fields: &[Header<'_>], version: u8) -> Result<Body, MessageError> {
    let all = |name| values(fields, name).collect::<Vec<_>>();
    match (all("content-length").as_slice(), all("transfer-encoding").as_slice()) {
        ([], []) => Ok(Body::None),
        ([length], []) => {
            number(length, 10).map(Body::Length).ok_or(MessageError::Malformed("its length is not a number"))
        }
        ([], [coding]) if coding.eq_ignore_ascii_case(b"chunked") && version > 0 => Ok(Body::Chunked),
        ([], [_]) => Err(MessageError::Unsupported("the only transfer coding is `chunked`, in HTTP/1.1")),
        _ => Err(MessageError::Malformed("it states the length of its body more than once")),
    }
}

impl Plain {
    /// The head to send on. `upstream` holds the fields for another proxy, if it goes to one.
    pub fn head(&self, upstream: Option<&str>) -> Vec<u8> {
        let Self { method, destination, authority, path, version, .. } = self;
        let origin = upstream.map(|_| format!("http://{destination}")).unwrap_or_default();
        let framing = match self.body {
            Body::None => String::new(),
            Body::Length(length) => format!("Content-Length: {length}\r\n"),
            Body::Chunked => "Transfer-Encoding: chunked\r\n".into(),
        };
        let start = format!("{method} {origin}{path} HTTP/1.{version}\r\nHost: {authority}\r\n");
        let end = format!("{framing}{}Connection: close\r\n\r\n", upstream.unwrap_or_default());
        [start.as_bytes(), &self.fields, end.as_bytes()].concat()
    }
}

pub(super) fn response(bytes: &[u8]) -> Parsed<HttpResponse> {
    let mut fields = [EMPTY_HEADER; 8 * FIELDS];
    let mut parsed = httparse::Response::new(&mut fields);
    let mut lenient = httparse::ParserConfig::default();
    lenient.allow_spaces_after_header_name_in_responses(true).allow_obsolete_multiline_headers_in_responses(true);
    let Some(length) = complete(lenient.parse_response(&mut parsed, bytes))? else { return Ok(None) };
    let (version, status) = (parsed.version.unwrap_or_default(), parsed.code.unwrap_or_default());
    let mut head = format!("HTTP/1.{version} {status:03} {}\r\n", parsed.reason.unwrap_or_default()).into_bytes();
    let is_about_connection = |name: &str| {
        ["connection", "keep-alive", "proxy-connection"].iter().any(|known| known.eq_ignore_ascii_case(name))
    };
    head.extend(parsed.headers.iter().filter(|field| !is_about_connection(field.name)).flat_map(line));
    head.extend(if status < 200 { b"\r\n".as_slice() } else { b"Connection: close\r\n\r\n" });
    Ok(Some((HttpResponse { status, head }, length)))
}

impl HttpResponse {
    /// The whole response, were its body empty.
    pub fn without_body(&self) -> Vec<u8> {
        let is_about_body = |line: &&[u8]| {
            let line = line.to_ascii_lowercase();
            line.starts_with(b"content-") || line.starts_with(b"transfer-encoding") || line == b"\r\n"
        };
        let kept = self.head.split_inclusive(|byte| *byte == b'\n').filter(|line| !is_about_body(line));
        kept.chain([b"Content-Length: 0\r\n\r\n".as_slice()]).collect::<Vec<_>>().concat()
    }
}

/// A line of a chunked body, without its end.
fn chunk_line(bytes: &[u8]) -> Parsed<&[u8]> {
    let end = bytes.iter().take(CHUNK_LINE_BYTES).position(|byte| *byte == b'\n');
    match end.and_then(|end| bytes.get(..end)).map(|line| line.strip_suffix(b"\r")) {
        Some(Some(line)) => Ok(Some((line, line.len() + 2))),
        None if bytes.len() < CHUNK_LINE_BYTES => Ok(None),
        _ => Err(MessageError::Malformed("its chunks are malformed")),
    }
}

pub(super) fn chunk_size(bytes: &[u8]) -> Parsed<u64> {
    let Some((line, length)) = chunk_line(bytes)? else { return Ok(None) };
    let digits = line.split(|byte| *byte == b';').next().unwrap_or_default().trim_ascii_end();
    number(digits, 16).map(|size| Some((size, length))).ok_or(MessageError::Malformed("a chunk's size is not a number"))
}

pub(super) fn chunk_end(bytes: &[u8]) -> Parsed<()> {
    match bytes {
        [b'\r', b'\n', ..] => Ok(Some(((), 2))),
        [] | [b'\r'] => Ok(None),
        _ => Err(MessageError::Malformed("a chunk is longer than it says")),
    }
}

/// A whole response of the proxy's own.
pub(super) fn answer(status: &str, text: &str) -> Vec<u8> {
    let (body, kind) = (format!("sbxc: {text}\n"), "Content-Type: text/plain; charset=utf-8");
    format!("HTTP/1.1 {status}\r\n{kind}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}", body.len()).into()
}

/// Asks a proxy for a tunnel. `fields` are whole lines.
pub(super) fn connect(destination: &Destination, fields: &str) -> String {
    format!("CONNECT {destination} HTTP/1.1\r\nHost: {destination}\r\n{fields}\r\n")
}
