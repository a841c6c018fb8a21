//! What one item of a `connect` list stands for.

use std::fmt;

use super::{Destination, Hostname, HostnameError, USUAL_PORT, split_port};

const SCHEMES: [(&str, u16); 6] = [("http", 80), ("https", 443), ("ws", 80), ("wss", 443), ("ssh", 22), ("git", 9418)];
/// Stands for every name that no rule mentions. It is too long for a rule to mention it.
const OTHER_LABEL: &str = "any-other-name-that-no-rule-of-either-profile-can-spell-as-a-label";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HostSet {
    One(Hostname),
    /// The names beneath this one, at any depth, but not the name itself.
    Beneath(String),
    /// `*`: every host but the launcher's loopback.
    All,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pattern {
    pub hosts: HostSet,
    /// `None` is every port.
    pub port: Option<u16>,
}

impl HostSet {
    pub fn covers(&self, host: &Hostname) -> bool {
        match (self, host) {
            (Self::One(own), _) => own == host,
            (Self::Beneath(domain), Hostname::Name(name)) => {
                name.strip_suffix(domain).is_some_and(|it| it.ends_with('.'))
            }
            (Self::Beneath(_), Hostname::Local | Hostname::Address(_)) => false,
            (Self::All, _) => *host != Hostname::Local,
        }
    }

    /// A host that only this set, and the sets that include it, cover.
    pub fn witness(&self) -> Hostname {
        match self {
            Self::One(host) => host.clone(),
            Self::Beneath(domain) => Hostname::Name(format!("{OTHER_LABEL}.{domain}")),
            Self::All => Hostname::Name(OTHER_LABEL.into()),
        }
    }

    pub fn includes(&self, other: &Self) -> bool {
        self.covers(&other.witness())
    }
}

impl Pattern {
    /// `host`, `host:port`, or a URL, of which only the host and the port count.
    pub fn parse(text: &str) -> Result<Self, HostnameError> {
        let (authority, usual) = match text.split_once("://") {
            Some((scheme, rest)) => {
                let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
                if authority.contains('\\') {
                    return Err(HostnameError::Backslash);
                }
                // As in `git+https`.
                let scheme = scheme.rsplit('+').next().unwrap_or_default();
                let usual = SCHEMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(scheme));
                (authority.rsplit('@').next().unwrap_or_default(), Some(usual.map(|(_, port)| *port)))
            }
            None => (text.strip_suffix('/').unwrap_or(text), None),
        };
        if authority.contains('@') {
            return Err(HostnameError::UserName);
        } else if authority.contains('/') {
            return Err(HostnameError::Path);
        }
        let (host, port) = split_port(authority)?;
        let port = match usual {
            Some(usual) => Some(port.or(usual).ok_or(HostnameError::UnknownScheme)?),
            None => port,
        };
        let hosts = match host.strip_prefix("*.") {
            _ if host == "*" => HostSet::All,
            domain if domain.unwrap_or(host).contains('*') => return Err(HostnameError::MisplacedWildcard),
            Some(domain) => match Hostname::parse(domain)? {
                Hostname::Name(domain) => HostSet::Beneath(domain),
                Hostname::Local | Hostname::Address(_) => return Err(HostnameError::WildcardOnAddress),
            },
            None => HostSet::One(Hostname::parse(host)?),
        };
        Ok(Self { hosts, port })
    }

    /// The one host that a question names, on the usual port unless it gives another.
    pub(crate) fn into_destination(self) -> Result<Destination, HostnameError> {
        let HostSet::One(host) = self.hosts else { return Err(HostnameError::Wildcard) };
        Ok(Destination { host, port: self.port.unwrap_or(USUAL_PORT) })
    }

    pub fn covers(&self, destination: &Destination) -> bool {
        self.hosts.covers(&destination.host) && self.port.is_none_or(|port| port == destination.port)
    }

    /// What both cover. Two sets of hosts either nest or are apart.
    pub fn intersect(&self, other: &Self) -> Option<Self> {
        let (_, inner) =
            [(self, other), (other, self)].into_iter().find(|(outer, inner)| outer.hosts.includes(&inner.hosts))?;
        let agree = self.port.zip(other.port).is_none_or(|(ours, theirs)| ours == theirs);
        agree.then(|| Self { hosts: inner.hosts.clone(), port: self.port.or(other.port) })
    }

    /// As [`HostSet::witness`]. No rule can name port 0.
    pub fn witness(&self) -> Destination {
        Destination { host: self.hosts.witness(), port: self.port.unwrap_or(0) }
    }
}

impl fmt::Display for HostSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::One(host) => host.fmt(f),
            Self::Beneath(domain) => write!(f, "*.{domain}"),
            Self::All => f.write_str("*"),
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.hosts.fmt(f)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_means_its_host_and_port() {
        for (text, meaning) in [
            ("https://Example.com/a/b?c@d", "example.com:443"),
            ("HTTP://user:a@b@example.com", "example.com:80"),
            ("sparse+https://example.com:8443/", "example.com:8443"),
            ("ssh://git@example.com/x.git", "example.com:22"),
            ("postgres://[::1]:5432/db", "localhost:5432"),
            ("https://*.example.com", "*.example.com:443"),
            ("example.com/", "example.com"),
        ] {
            assert_eq!(Pattern::parse(text).unwrap().to_string(), meaning);
        }
        for text in
            ["gopher://a.com", "https://a.com\\@b.com", "git@a.com:22", "10.0.0.0/8", "a*.com", "*.*.com", "*.1"]
        {
            assert!(Pattern::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_wildcard_covers_whole_labels_beneath_its_domain() {
        let covers = |host| Pattern::parse("*.example.com").unwrap().hosts.covers(&Hostname::parse(host).unwrap());
        assert!(covers("a.example.com") && covers("a.b.EXAMPLE.com."));
        assert!(!covers("example.com") && !covers("badexample.com") && !covers("a.example.com.evil.test"));
        assert!(Hostname::parse(OTHER_LABEL).is_err());
    }
}
