//! `connect`, `deny connect` and `listen`.

use sbxc_grammar::ast::{Number, Part, Str};

use crate::diagnostic::{Code, Diagnostic};
use crate::ir::{Expectation, HostRule, Listen, Subject};
use crate::limits;
use crate::network::{HostSet, Hostname, HostnameError, Pattern, Scope, USUAL_PORT};
use crate::resolve::Resolver;
use crate::resolve::values::{Piece, Provenance, Text};
use crate::source::Place;

impl Resolver<'_> {
    /// A cap also covers a value's aliases, as far as they name hosts.
    pub(super) fn host_patterns(&mut self, strings: &[Str], statement: &Place, is_cap: bool) -> Vec<HostRule> {
        let mut patterns = Vec::new();
        for string in strings {
            let place = statement.at(string.span);
            let Some(texts) = self.values.expand(string, &place, self.report) else { continue };
            let (before, is_list) = (patterns.len(), matches!(string.value.as_slice(), [Part::Variable(_)]));
            for text in texts.iter().filter(|text| is_cap || text.is_trusted()) {
                for item in items(text, is_list, is_cap).into_iter().take(limits::NETWORK_RULES + 1) {
                    match item {
                        Ok(pattern) => patterns.push(HostRule { pattern, trust: text.trust, place: place.clone() }),
                        // The text stays out of the message, as a URL may hold a password.
                        Err(cause) if text.is_trusted() => self.report.push(
                            Diagnostic::new(Code::BadValue, format!("this does not name a host: {cause}"))
                                .at(&place, "here")
                                .help(
                                    "write `\"example.com\"`, `\"*.example.com:8443\"`, `\"localhost:5432\"` or a URL",
                                ),
                        ),
                        Err(_) => {}
                    }
                }
            }
            if patterns.len() == before {
                self.note(&place, format!("{} drops out: it names no host", place.text()));
            } else if patterns.len() > limits::NETWORK_RULES {
                break;
            }
        }
        patterns
    }

    pub(in crate::resolve) fn connect(&mut self, strings: &[Str], place: &Place) {
        for rule in self.host_patterns(strings, place, false) {
            let rule = self.granted_host(rule);
            self.policy.network.connect.extend(rule);
        }
    }

    /// With its port, if a grant may name it.
    pub(super) fn granted_host(&mut self, HostRule { pattern, trust, place }: HostRule) -> Option<HostRule> {
        if matches!(pattern.hosts, HostSet::One(Hostname::Address(address)) if Scope::of(address) == Scope::Forbidden) {
            let message = format!("`{}` is a loopback, link-local or metadata address", pattern.hosts);
            let help = "the host's loopback is `\"localhost:PORT\"`; the others take `connect any`";
            self.report.push(Diagnostic::new(Code::BadValue, message).at(&place, "never reached").help(help));
            return None;
        }
        Some(HostRule { pattern: Pattern { port: pattern.port.or(Some(USUAL_PORT)), ..pattern }, trust, place })
    }

    pub(in crate::resolve) fn deny_connect(&mut self, strings: &[Str], place: &Place) {
        let rules = self.host_patterns(strings, place, true);
        self.policy.network.deny.extend(rules);
    }

    /// Like a cap, `cannot` with no port speaks of every port.
    pub(in crate::resolve) fn expect_connect(&mut self, can: bool, strings: &[Str], place: &Place) {
        for HostRule { pattern, place, .. } in self.host_patterns(strings, place, false) {
            let subject = Subject::Connect(Pattern { port: pattern.port.or(can.then_some(USUAL_PORT)), ..pattern });
            self.expected_hosts += 1;
            self.policy.expectations.push(Expectation { can, subject, place });
        }
    }

    pub(in crate::resolve) fn listen(&mut self, ports: &[Number], statement: &Place) {
        for number in ports {
            let place = statement.at(number.span);
            match u16::try_from(number.value) {
                Ok(port @ 1..) => self.policy.network.listen.push(Listen { port, place }),
                _ => self.report.push(
                    Diagnostic::new(Code::BadValue, "this is not a port")
                        .at(&place, "here")
                        .help("write a number from 1 to 65535"),
                ),
            }
        }
    }
}

/// Only a string that is one name and nothing else is a list, so a comma never splits off a part
/// of what the profile wrote.
fn items(text: &Text, is_list: bool, is_cap: bool) -> Vec<Result<Pattern, HostnameError>> {
    let mut foreign = text.pieces.iter().filter(|piece| piece.from != Provenance::Written);
    if !is_cap && foreign.any(|piece| piece.bytes.contains(&b'*')) {
        return vec![Err(HostnameError::ForeignWildcard)];
    }
    if (0..text.pieces.len()).any(|index| injects_url_syntax(text, index)) {
        return vec![Err(HostnameError::ForeignUrlSyntax)];
    }
    let text = String::from_utf8_lossy(&text.bytes()).into_owned();
    match is_list {
        true => text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(Pattern::parse).collect(),
        false if text.contains(',') => vec![Err(HostnameError::List)],
        false => vec![Pattern::parse(&text)],
    }
}

/// Whether a piece from outside has a URL's syntax, and is not the whole of the URL's host and port.
pub(super) fn injects_url_syntax(text: &Text, index: usize) -> bool {
    let Some((before, [piece, after @ ..])) = text.pieces.split_at_checked(index) else { return false };
    if piece.from == Provenance::Written || !piece.bytes.iter().any(|byte| b"/?#@".contains(byte)) {
        return false;
    }
    let join = |pieces: &[Piece]| pieces.iter().flat_map(|piece| piece.bytes.iter().copied()).collect::<Vec<u8>>();
    let (before, after) = (join(before), join(after));
    let is_whole = (before.is_empty() || before.ends_with(b"://")) && (after.is_empty() || after.starts_with(b"/"));
    !is_whole
}
