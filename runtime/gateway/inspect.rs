//! Judges one HTTP request, and puts the secrets for its host into it.

use sbxc_compiler::ir::RequestRule;
use sbxc_compiler::network::{Hostname, HttpRequest, RequestPath, Scope, is_method};
use sbxc_compiler::source::Place;

use super::http::{Field, Request};
use super::reader::MessageError;
use super::route::{ProxyError, Router};
use super::secrets::Replacement;
use crate::event::{self, RequestDenial, RequestRefusal};

/// With one of these, a server may act on another method or path than the one that was judged.
const OVERRIDES: [&str; 9] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-original-method",
    "x-original-url",
    "x-original-uri",
    "x-rewrite-url",
    "x-forwarded-uri",
    "x-forwarded-prefix",
];
/// With one of these, a server in front may hand the request to another host.
const HOST_OVERRIDES: [&str; 4] = ["x-forwarded-host", "x-host", "x-http-host-override", "forwarded"];
/// How much of a method or a path a message shows.
const SHOWN_CHARACTERS: usize = 200;

/// A request that may be sent.
pub(super) struct Permit {
    /// The widest scope of addresses that it may be sent to.
    pub scope: Scope,
    /// What to take out of the answer, besides the secrets themselves.
    pub encoded: Vec<Replacement>,
    /// Under `only`, the client could not send a cookie back.
    pub drops_cookies: bool,
}

/// A server answers these with the request itself.
pub(super) fn is_echo(method: &str) -> bool {
    ["TRACE", "TRACK"].iter().any(|echo| echo.eq_ignore_ascii_case(method))
}

/// What a query has in place of the first few [`OVERRIDES`].
fn is_method_parameter(name: &str) -> bool {
    ["_method", "$httpmethod", "x-http-method-override"].iter().any(|known| known.eq_ignore_ascii_case(name))
}

fn find_field<'a>(request: &'a Request, names: &[&str]) -> Option<&'a Field> {
    request.fields.iter().find(|field| names.contains(&field.folded_name().as_str()))
}

impl Router {
    pub(super) fn inspect(&self, request: &mut Request) -> Result<Permit, ProxyError> {
        let destination = request.origin.destination.clone();
        let mut permit = Permit { scope: self.admit(&destination)?, encoded: Vec::new(), drops_cookies: false };
        let network = self.rules_for(&destination);
        match network.interceptor(&destination) {
            Some(rule) if request.names_other_host => return Err(self.refuse(request, RequestDenial::OtherHost, rule)),
            None if request.names_other_host => {
                return Err(MessageError::Malformed("its `Host` field names another host than its URL").into());
            }
            Some(_) => {}
            None => return Ok(permit),
        }
        if let Some(rule) = network.request_rule_on(&destination) {
            permit.scope = self.judge(request, rule)?;
        }
        if let Some(secret) = self.network.secrets.iter().find(|secret| secret.only && secret.is_for(&destination)) {
            if let Some(name) = self.secrets.other_credential(request) {
                return Err(self.refuse(request, RequestDenial::OtherCredential(shorten(&name)), &secret.place));
            }
            permit.drops_cookies = true;
        }
        if let Some(secret) = self.secrets.first_for(&destination) {
            if let Some(reason) = danger_to_secrets(request) {
                return Err(self.refuse(request, reason, &secret.place));
            }
            // The answer is searched for the value, so it must not be compressed.
            let encodings = ["accept-encoding", "accept-charset", "sec-websocket-extensions"];
            request.fields.retain(|field| !encodings.contains(&field.folded_name().as_str()));
            request.fields.push(Field { name: "Accept-Encoding".into(), value: b"identity".into() });
            permit.encoded = self.secrets.swap(request);
        }
        Ok(permit)
    }

    /// `rule` is one for which the method and the path count.
    fn judge(&self, request: &Request, rule: &RequestRule) -> Result<Scope, ProxyError> {
        let refuse = |reason| self.refuse(request, reason, &rule.host.place);
        if !is_method(&request.method) {
            return Err(refuse(RequestDenial::Method));
        } else if let Some(field) = find_field(request, &OVERRIDES) {
            return Err(refuse(RequestDenial::Override(field.name.clone())));
        } else if let Some((name, _)) = request.parameters().find(|(name, _)| is_method_parameter(name)) {
            return Err(refuse(RequestDenial::Override(name)));
        }
        let judged = as_judged(request);
        let verdict = self.rules_for(&judged.destination).request_verdict(&judged);
        match (verdict.denied_by, verdict.passes(), judged.path.ambiguity) {
            (_, Some((_, scope)), _) => Ok(scope),
            (cap, None, Some(cause)) => {
                Err(self.refuse(request, RequestDenial::Path(cause), &cap.unwrap_or(rule).host.place))
            }
            (Some(cap), ..) => {
                let reason = RequestDenial::Capped(cap.set.describe(&cap.host.pattern));
                Err(self.refuse(request, reason, &cap.host.place))
            }
            (None, None, None) => {
                let mut grants = self.network.requests.iter().map(|grant| &grant.host);
                let grant = grants.find(|host| host.pattern.covers(&judged.destination)).unwrap_or(&rule.host);
                let statement = format!("request {} \"{}{}\"", judged.method, judged.destination, judged.path);
                let statement = (statement.len() < 2 * SHOWN_CHARACTERS).then_some(statement);
                Err(self.refuse(request, RequestDenial::NotGranted { statement }, &grant.place))
            }
        }
    }

    fn refuse(&self, request: &Request, reason: RequestDenial, rule: &Place) -> ProxyError {
        let (judged, mut expected) = (as_judged(request), self.expected_request_refusals.iter());
        let is_expected = judged.path.ambiguity.is_none()
            && expected.any(|(hosts, set)| hosts.covers(&judged.destination) && set.may_cover(&judged));
        let refusal = RequestRefusal {
            destination: request.origin.destination.clone(),
            method: shorten(&request.method),
            path: shorten(request.target.split('?').next().unwrap_or_default()),
            reason,
            rule: rule.clone(),
            is_expected,
        };
        let error = ProxyError::Denied(event::message(&refusal));
        self.reporter.request_refused(refusal);
        error
    }
}

fn danger_to_secrets(request: &Request) -> Option<RequestDenial> {
    if !request.origin.is_secure && request.origin.destination.host != Hostname::Local {
        Some(RequestDenial::Cleartext)
    } else if is_echo(&request.method) {
        Some(RequestDenial::Echo)
    } else {
        find_field(request, &HOST_OVERRIDES).map(|field| RequestDenial::Override(field.name.clone()))
    }
}

fn as_judged(request: &Request) -> HttpRequest {
    let (destination, method) = (request.origin.destination.clone(), request.method.clone());
    HttpRequest { destination, method, path: RequestPath::new(&request.target) }
}

fn shorten(text: &str) -> String {
    text.chars().take(SHOWN_CHARACTERS).collect()
}
