//! The head of a request.

use httparse::EMPTY_HEADER;
use sbxc_compiler::network::Destination;

use super::body::Framing;
use super::{FIELDS, Field, complete, has_item, items, lines, number, values};
use crate::gateway::reader::{MessageError, Parsed};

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
pub(in crate::gateway) enum ProxyRequest {
    Tunnel { destination: Destination, login: Option<Vec<u8>> },
    Http(Request),
}

#[derive(Clone, Debug, PartialEq)]
pub(in crate::gateway) struct Origin {
    pub destination: Destination,
    /// Whether the server is spoken to in TLS.
    pub is_secure: bool,
}

#[derive(Debug)]
pub(in crate::gateway) struct Request {
    pub origin: Origin,
    pub method: String,
    /// The path and the query.
    pub target: String,
    /// Those that are passed on.
    pub fields: Vec<Field>,
    pub body: Framing,
    /// Whether a `Host` field or the URL names another origin.
    pub names_other_host: bool,
    pub keeps_alive: bool,
    /// No other upgrade is passed on: HTTP/2 would carry requests that the proxy cannot read.
    pub is_websocket: bool,
    /// Its `Proxy-Authorization`.
    pub login: Option<Vec<u8>>,
    /// As the client spelled it.
    authority: String,
    version: u8,
}

/// `tunnel` is where the connection leads, if it is not the proxy's own.
pub(in crate::gateway) fn request(bytes: &[u8], tunnel: Option<&Origin>) -> Parsed<ProxyRequest> {
    let mut fields = [EMPTY_HEADER; FIELDS];
    let mut head = httparse::Request::new(&mut fields);
    let Some(length) = complete(head.parse(bytes))? else { return Ok(None) };
    let (method, target) = (head.method.unwrap_or_default(), head.path.unwrap_or_default());
    let fields: Vec<_> = head.headers.iter().map(Field::new).collect();
    let request = match (method.eq_ignore_ascii_case("CONNECT"), tunnel) {
        (true, Some(_)) => return Err(MessageError::Unsupported("CONNECT does not go through a tunnel")),
        // Its other fields go nowhere.
        (true, None) => {
            let destination = Destination::parse(target, None).map_err(MessageError::Host)?;
            ProxyRequest::Tunnel { destination, login: login(&fields) }
        }
        (false, _) => ProxyRequest::Http(Request::new(method, target, head.version.unwrap_or(0), fields, tunnel)?),
    };
    Ok(Some((request, length)))
}

fn login(fields: &[Field]) -> Option<Vec<u8>> {
    values(fields, "proxy-authorization").next().map(Vec::from)
}

/// Gives the origin, the authority as it is spelled, and the rest.
fn split_url(url: &str) -> Result<(Origin, &str, &str), MessageError> {
    let (is_secure, rest) = match url.split_once("://") {
        _ if url.starts_with(['/', '*']) => {
            return Err(MessageError::Malformed("this is a proxy, so it needs a whole URL"));
        }
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (false, rest),
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (true, rest),
        _ => return Err(MessageError::Unsupported("only `http://` and `https://` go without CONNECT")),
    };
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let destination =
        Destination::parse(authority, Some(if is_secure { 443 } else { 80 })).map_err(MessageError::Host)?;
    Ok((Origin { destination, is_secure }, authority, path))
}

fn framing(fields: &[Field], version: u8) -> Result<Framing, MessageError> {
    let all = |name| values(fields, name).collect::<Vec<_>>();
    match (all("content-length").as_slice(), all("transfer-encoding").as_slice()) {
        ([], []) => Ok(Framing::None),
        ([length], []) => {
            number(length, 10).map(Framing::Length).ok_or(MessageError::Malformed("its length is not a number"))
        }
        ([], [coding]) if coding.eq_ignore_ascii_case(b"chunked") && version > 0 => Ok(Framing::Chunked),
        ([], [_]) => Err(MessageError::Unsupported("the only transfer coding is `chunked`, in HTTP/1.1")),
        _ => Err(MessageError::Malformed("it states the length of its body more than once")),
    }
}

impl Request {
    fn new(
        method: &str,
        target: &str,
        version: u8,
        fields: Vec<Field>,
        tunnel: Option<&Origin>,
    ) -> Result<Self, MessageError> {
        let (named, authority, path) = match tunnel {
            Some(tunnel) if target.starts_with('/') => {
                let host = values(&fields, "host").next().map(String::from_utf8_lossy);
                (tunnel.clone(), host.map_or_else(|| tunnel.destination.to_string(), String::from), target)
            }
            _ => split_url(target).map(|(origin, authority, path)| (origin, authority.into(), path))?,
        };
        let origin = tunnel.unwrap_or(&named).clone();
        let names_it = |host: &[u8]| {
            let host = Destination::parse(&String::from_utf8_lossy(host), Some(origin.destination.port));
            host.as_ref() == Ok(&origin.destination)
        };
        let dropped: Vec<_> = items(&fields, "connection").chain(NOT_PASSED.map(str::as_bytes)).take(FIELDS).collect();
        if dropped.len() == FIELDS {
            return Err(MessageError::TooLarge);
        }
        let passes = |field: &&Field| !dropped.iter().any(|name| name.eq_ignore_ascii_case(field.name.as_bytes()));
        let (path, body) = (path.split('#').next().unwrap_or_default(), framing(&fields, version)?);
        let closes = ["connection", "proxy-connection"].iter().any(|name| has_item(&fields, name, "close"));
        Ok(Self {
            method: method.into(),
            target: if path.starts_with('/') { path.into() } else { format!("/{path}") },
            fields: fields.iter().filter(passes).cloned().collect(),
            body,
            names_other_host: named != origin || !values(&fields, "host").all(names_it),
            keeps_alive: version > 0 && !closes,
            is_websocket: method == "GET" && body == Framing::None && has_item(&fields, "upgrade", "websocket"),
            login: login(&fields),
            authority,
            version,
            origin,
        })
    }

    /// The names and values in its query, decoded.
    pub fn parameters(&self) -> impl Iterator<Item = (String, String)> {
        let query = self.target.split_once('?').map_or("", |(_, query)| query);
        let decode = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        query
            .split(['&', ';'])
            .filter_map(|pair| pair.split_once('='))
            .map(move |(name, value)| (decode(name), decode(value)))
    }

    /// Whether a server that ignores the body could take it for the next request, which no one has judged.
    /// `first` waits for the body's first byte.
    pub fn could_hide_a_request(&self, first: impl FnOnce() -> Option<u8>) -> bool {
        let could_start_one = |byte: u8| byte.is_ascii_alphabetic() || byte.is_ascii_whitespace();
        match self.body {
            Framing::None | Framing::Length(0) => false,
            _ if !matches!(self.method.as_str(), "POST" | "PUT" | "PATCH") => true,
            // It starts with a line that holds only a number.
            Framing::Chunked => false,
            Framing::Length(_) | Framing::UntilClose => self.expects_continue() || first().is_none_or(could_start_one),
        }
    }

    /// Whether the client waits for an interim answer before it sends the body.
    pub fn expects_continue(&self) -> bool {
        self.fields.iter().any(|field| field.is("expect"))
    }

    /// The head to send on. `upstream` holds the fields for another proxy, if it goes to one.
    pub fn head(&self, upstream: Option<&str>) -> Vec<u8> {
        let Self { method, origin, authority, target, version, .. } = self;
        let origin = upstream.map(|_| format!("http://{}", origin.destination)).unwrap_or_default();
        let connection = match (self.is_websocket, self.keeps_alive) {
            (true, _) => "Connection: Upgrade\r\nUpgrade: websocket\r\n",
            (false, true) => "",
            (false, false) => "Connection: close\r\n",
        };
        let start = format!("{method} {origin}{target} HTTP/1.{version}\r\nHost: {authority}\r\n");
        let end = format!("{}{}{connection}\r\n", self.body.field(), upstream.unwrap_or_default());
        [start.as_bytes(), &lines(&self.fields), end.as_bytes()].concat()
    }
}
