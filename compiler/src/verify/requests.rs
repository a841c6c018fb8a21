//! `expect can request` and `expect cannot request`.

use super::expectations::Counterexample;
use crate::eval::{Example, RequestSearch};
use crate::ir::Network;
use crate::network::{Pattern, RequestSet};

pub(super) fn counterexample<'a>(
    search: &mut RequestSearch<'_>,
    network: &'a Network,
    can: bool,
    (hosts, set): (&Pattern, &RequestSet),
) -> Option<Counterexample<'a>> {
    let example = match search.find(hosts, set, |request| network.request_verdict(request).passes().is_some() != can) {
        Ok(example) => example?,
        Err(cause) => return Some((cause.to_string(), None, "write fewer wildcards, or fewer rules".into())),
    };
    let Example { hosts, request } = &example;
    let (verdict, rule) = (network.request_verdict(request), format!("{} \"{hosts}{}\"", request.method, request.path));
    let (cause, help) = match (verdict.cap(), verdict.grant) {
        (Some(cap), _) => (Some((cap, "denied here")), "narrow the cap, or change the expectation".into()),
        (None, None) => (None, format!("add `request {rule}`")),
        (None, Some((place, _))) if network.any.is_some() => {
            (Some((place, "granted here")), "list the hosts that are needed, in place of `connect any`".into())
        }
        (None, Some((place, _))) => {
            (Some((place, "granted here")), format!("narrow the grant, or add `deny request {rule}`"))
        }
    };
    Some((format!("the command {} send `{example}`", if can { "cannot" } else { "can" }), cause, help))
}
