//! The values of a run's secrets. They go into the header fields of requests to their hosts, and nowhere else.

mod credentials;
mod dummy;
mod scrub;
#[cfg(test)]
mod tests;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use sbxc_compiler::ir::{Policy, Secret};
use sbxc_compiler::network::Destination;
use sbxc_compiler::text::Bytes;

use self::scrub::replace;
pub(super) use self::scrub::{Replacement, Scrubber};
use super::http::{Field, Request};

/// Servers keep these fields, or quote them in part, and none carries a credential. So they keep the dummy.
const UNSWAPPED_STARTS: [&str; 7] =
    ["accept", "access-control-", "content-", "if-", "trace", "x-forwarded-", "x-amzn-trace"];
const UNSWAPPED_ENDS: [&str; 10] = [
    "agent",
    "origin",
    "referer",
    "range",
    "expect",
    "from",
    "request-id",
    "correlation-id",
    "idempotency-key",
    "baggage",
];

/// It has no `Debug`, so that no message can hold a value.
#[derive(Default)]
pub(crate) struct Secrets(Vec<Loaded>);

struct Loaded {
    rule: Secret,
    dummy: Bytes,
    /// From the dummy to the value.
    swap: Replacement,
    /// The other way, in each spelling.
    spellings: Vec<Replacement>,
}

impl Secrets {
    pub fn add(&mut self, policy: &Policy, rule: &Secret, value: &[u8]) {
        let (public, private) = value.split_at(dummy::public_length(value));
        // One source has one dummy, or a copy could hold the dummy of a secret that is for other hosts.
        let first = policy.network.secrets.iter().find(|other| other.has_source_of(rule)).unwrap_or(rule);
        let made_up = dummy::like(private, &first.title(policy));
        self.0.push(Loaded {
            rule: rule.clone(),
            dummy: Bytes([public, &made_up].concat()),
            swap: Replacement::new(&made_up, private),
            spellings: scrub::spellings(private, &made_up),
        });
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn dummies(&self) -> impl Iterator<Item = (&Secret, &Bytes)> {
        self.0.iter().map(|secret| (&secret.rule, &secret.dummy))
    }

    /// `text` with the dummy in place of each value. `None` if it holds none.
    pub fn redact(&self, text: &[u8]) -> Option<Vec<u8>> {
        replace(self.0.iter().flat_map(|secret| &secret.spellings), text)
    }

    fn sent_to<'a>(&'a self, destination: &Destination) -> Vec<&'a Loaded> {
        self.0.iter().filter(|secret| secret.rule.is_for(destination)).collect()
    }

    /// The first whose value may be sent there.
    pub(super) fn first_for(&self, destination: &Destination) -> Option<&Secret> {
        self.sent_to(destination).first().map(|secret| &secret.rule)
    }

    /// The name of a field or a parameter that carries a credential other than the dummies for the request's host.
    pub(super) fn other_credential(&self, request: &Request) -> Option<String> {
        let own = self.sent_to(&request.origin.destination);
        credentials::other(request, |text| own.iter().any(|secret| *secret.dummy == *text))
    }

    /// Puts the values in. For each `Basic` field that it had to encode again, gives the replacement that undoes that.
    pub(super) fn swap(&self, request: &mut Request) -> Vec<Replacement> {
        let own = self.sent_to(&request.origin.destination);
        let swap = |text: &[u8]| replace(own.iter().map(|secret| &secret.swap), text);
        let mut encoded = Vec::new();
        for field in request.fields.iter_mut().filter(|field| may_carry_a_secret(field)) {
            if let Some(swapped) = swap(&field.value) {
                field.value = swapped;
            } else if let Some(login) = credentials::basic(&field.value)
                && let Some(swapped) = swap(&login).map(|swapped| STANDARD.encode(swapped))
            {
                encoded.push(Replacement::new(swapped.as_bytes(), STANDARD.encode(login).as_bytes()));
                field.value = format!("Basic {swapped}").into();
            }
        }
        encoded
    }

    /// For the answer to one request. It does nothing for a host that is sent no value.
    pub(super) fn scrubber<'a>(&'a self, destination: &Destination, more: &'a [Replacement]) -> Scrubber<'a> {
        Scrubber::new(self.sent_to(destination).into_iter().flat_map(|it| &it.spellings).chain(more).collect())
    }
}

fn may_carry_a_secret(field: &Field) -> bool {
    let name = field.folded_name();
    !(UNSWAPPED_STARTS.iter().any(|start| name.starts_with(start))
        || UNSWAPPED_ENDS.iter().any(|end| name.ends_with(end))
        || name.contains("-meta-"))
}
