//! `request` and `deny request`.

use sbxc_grammar::ast::{self, Part, Str};

use super::network::injects_url_syntax;
use crate::diagnostic::{Code, Diagnostic};
use crate::ir::{Expectation, HostRule, RequestRule, Subject};
use crate::limits;
use crate::network::{
    HostSet, HostnameError, Methods, PathPattern, Pattern, RequestError, RequestSet, USUAL_PORT, path_start,
};
use crate::resolve::Resolver;
use crate::resolve::values::{Provenance, Text};
use crate::source::Place;

/// Whether a name stands for the host by itself, so that its value may be a list of hosts.
pub(crate) fn lists_hosts(string: &Str) -> bool {
    match string.value.as_slice() {
        [Part::Variable(_)] => true,
        [Part::Variable(_), Part::Plain(path), ..] => path.starts_with('/'),
        _ => false,
    }
}

impl Resolver<'_> {
    /// A cap also covers a value's aliases, as far as they name requests.
    fn request_rules(&mut self, written: &ast::Requests, statement: &Place, is_cap: bool) -> Vec<RequestRule> {
        let listed = |names: &Vec<ast::Name>| Methods::Listed(names.iter().map(|name| name.value.clone()).collect());
        let (methods, mut rules) = (written.methods.as_ref().map_or(Methods::Any, listed), Vec::new());
        if methods.listed().count() > limits::METHODS {
            let many = Diagnostic::new(Code::Limit, format!("this names more than {} methods", limits::METHODS));
            self.report.push(many.at(statement, "here").help("write `any`"));
            return rules;
        }
        for string in &written.patterns {
            let (place, before) = (statement.at(string.span), rules.len());
            let Some(texts) = self.values.expand(string, &place, self.report) else { continue };
            for text in texts.iter().filter(|text| is_cap || text.is_trusted()) {
                match patterns(text, lists_hosts(string), is_cap) {
                    Ok((hosts, path)) => rules.extend(hosts.into_iter().map(|pattern| RequestRule {
                        host: HostRule { pattern, trust: text.trust, place: place.clone() },
                        set: RequestSet { methods: methods.clone(), path: path.clone() },
                    })),
                    // The text stays out of the message, as a URL may hold a password.
                    Err(cause) if text.is_trusted() => self.report.push(
                        Diagnostic::new(Code::BadValue, format!("this does not name requests: {cause}"))
                            .at(&place, "here")
                            .help("write a host and a path, like `\"api.example.com/repos/*/issues/**\"`"),
                    ),
                    Err(_) => {}
                }
            }
            if rules.len() == before {
                self.note(&place, format!("{} drops out: it names no host", place.text()));
            } else if rules.len() > limits::NETWORK_RULES {
                break;
            }
        }
        rules
    }

    pub(in crate::resolve) fn request(&mut self, written: &ast::Requests, place: &Place) {
        for RequestRule { host, set } in self.request_rules(written, place, false) {
            let host = self.one_host(host, "`request`");
            self.policy.network.requests.extend(host.map(|host| RequestRule { host, set }));
        }
    }

    /// Like [`Self::granted_host`], for a `statement` that takes no `*`.
    pub(super) fn one_host(&mut self, host: HostRule, statement: &str) -> Option<HostRule> {
        if let HostSet::One(_) = host.pattern.hosts {
            return self.granted_host(host);
        }
        let message = format!("{statement} is for hosts that are spelled out, and `{}` is not", host.pattern.hosts);
        self.report.push(Diagnostic::new(Code::BadValue, message).at(&host.place, "here").help("name each host"));
        None
    }

    pub(in crate::resolve) fn deny_request(&mut self, written: &ast::Requests, place: &Place) {
        let rules = self.request_rules(written, place, true);
        self.policy.network.deny_requests.extend(rules);
    }

    /// Like a cap, `cannot` with no port speaks of every port.
    pub(in crate::resolve) fn expect_requests(&mut self, can: bool, written: &ast::Requests, place: &Place) {
        for RequestRule { host: HostRule { pattern, place, .. }, set } in self.request_rules(written, place, false) {
            let hosts = Pattern { port: pattern.port.or(can.then_some(USUAL_PORT)), ..pattern };
            self.expected_hosts += 1;
            self.policy.expectations.push(Expectation { can, subject: Subject::Request(hosts, set), place });
        }
    }
}

fn patterns(text: &Text, is_list: bool, is_cap: bool) -> Result<(Vec<Pattern>, PathPattern), RequestError> {
    let marked = text.pieces.iter().enumerate().flat_map(|(index, piece)| {
        piece.bytes.iter().map(move |byte| (index, (*byte, is_cap || piece.from == Provenance::Written)))
    });
    let (pieces, marked): (Vec<usize>, Vec<(u8, bool)>) = marked.unzip();
    let bytes = text.bytes();
    // In a list of URLs, the path begins in the last.
    let name = text.pieces.first().filter(|_| is_list).map(|piece| &*piece.bytes).unwrap_or_default();
    let last = name.iter().rposition(|byte| *byte == b',').map_or(0, |comma| comma + 1);
    let start = last + path_start(bytes.get(last..).unwrap_or_default());
    let (hosts, path) = marked.split_at(start);
    if hosts.contains(&(b'*', false)) {
        return Err(HostnameError::ForeignWildcard.into());
    }
    if pieces.iter().take(start).any(|index| injects_url_syntax(text, *index)) {
        return Err(HostnameError::ForeignUrlSyntax.into());
    }
    let hosts = String::from_utf8_lossy(bytes.get(..start).unwrap_or_default());
    let host = |item: &str| match item.get(path_start(item.as_bytes())..) {
        _ if item.contains(['?', '#']) => Err(RequestError::Query),
        Some("" | "/") => Ok(Pattern::parse(item)?),
        _ => Err(HostnameError::Path.into()),
    };
    let hosts = match is_list {
        true => hosts.split(',').map(str::trim).filter(|item| !item.is_empty()).map(host).collect(),
        false if hosts.contains(',') => Err(HostnameError::List.into()),
        false => host(&hosts).map(|host| vec![host]),
    };
    Ok((hosts?, PathPattern::parse(path)?))
}
