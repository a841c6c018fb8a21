//! Why some text names no host, or no request.

/// Each message goes on from "this does not name a host:".
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum HostnameError {
    #[error("it is not an IPv6 address")]
    NotIpv6,
    #[error("it has no host")]
    Empty,
    #[error("a name is ASCII; write an international one in its `xn--` form")]
    NotAscii,
    #[error("a name holds only letters, digits, `-`, `_` and dots")]
    BadCharacter,
    #[error("a name has at most 253 characters, and 1 to 63 between two dots")]
    BadLength,
    #[error("a name does not start with `-`")]
    LeadingDash,
    #[error("an IPv4 address is four decimal numbers without leading zeros")]
    NotIpv4,
    #[error("an IPv6 address stands in brackets")]
    NoBrackets,
    #[error("a port is a number from 1 to 65535")]
    BadPort,
    #[error("it holds a user name")]
    UserName,
    #[error("it has no port")]
    NoPort,
    #[error("programs disagree on what a backslash means in a URL")]
    Backslash,
    #[error("it holds a path or a prefix length")]
    Path,
    #[error("this kind of URL needs its port written out")]
    UnknownScheme,
    #[error("`*` stands alone, or as the first label")]
    MisplacedWildcard,
    #[error("`*.` goes before a domain's name")]
    WildcardOnAddress,
    #[error("it holds a `*`")]
    Wildcard,
    #[error("only a profile or `--with` can write `*`, not a value from outside")]
    ForeignWildcard,
    #[error("a value from outside holds `/`, `?`, `#` or `@`, which would cut off what the profile wrote")]
    ForeignUrlSyntax,
    #[error("each host stands in its own quotes")]
    List,
}

/// Why a path can be read in two ways. Each message goes on from "its path".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RequestPathError {
    #[error("does not start with `/`")]
    Relative,
    #[error("has a segment of dots, or one that ends in a space")]
    DotSegment,
    #[error("holds `//`")]
    EmptySegment,
    #[error("holds `;`, a backslash, `?`, `#` or a control character")]
    Separator,
    #[error("is percent-encoded twice")]
    DoubleEncoding,
    #[error("is not percent-encoded UTF-8")]
    Encoding,
}

/// Why some text is no request, or no pattern of requests.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum RequestError {
    #[error(transparent)]
    Host(#[from] HostnameError),
    #[error("its path {0}")]
    Path(#[from] RequestPathError),
    #[error("it starts with a method in capitals, and a space")]
    Method,
    #[error("the query takes no part, so a path holds no `?`")]
    Query,
    #[error("`/` alone could mean the top or every path; write `/*` or `/**`")]
    BareSlash,
    #[error("a path has at most {} bytes", crate::limits::REQUEST_PATTERN_BYTES)]
    TooLong,
}
