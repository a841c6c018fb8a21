//! Where a request carries a credential, for `only`.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;

use super::dummy;
use crate::gateway::http::{Field, Request};

/// A field or a query's parameter holds a credential if its name ends in one of these, without `-` and `_`.
const ENDINGS: &[&str] = &[
    "authorization",
    "authentication",
    "auth",
    "cookie",
    "apikey",
    "authkey",
    "accesskey",
    "secretkey",
    "privatekey",
    "subscriptionkey",
    "applicationkey",
    "artapi",
    "secret",
    "password",
    "credential",
    "credentials",
    "signature",
    "token",
];
/// These end like one, and only say where to go on or which request is a repeat.
const CURSORS: &[&str] = &["pagetoken", "nexttoken", "continuationtoken", "paginationtoken", "idempotencytoken"];
const PARAMETERS: &[&str] = &["key", "sig", "jwt"];
/// What clients put beside a token that they give as the user's name.
const FILLER_PASSWORDS: &[&[u8]] = &[b"", b"x", b"X", b"x-oauth-basic", b"api_token"];
/// Forges take a token as the user's name too. No token is shorter than this, unless it has a known prefix.
const SHORTEST_TOKEN: usize = 32;

/// The decoded `user:password` of a `Basic` credential.
pub(super) fn basic(value: &[u8]) -> Option<Vec<u8>> {
    let (scheme, token) = value.split_at_checked("Basic ".len())?;
    scheme.eq_ignore_ascii_case(b"Basic ").then(|| STANDARD.decode(token.trim_ascii()).ok())?
}

fn is_credential(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace(['-', '_'], "");
    ENDINGS.iter().any(|end| name.ends_with(end)) && !CURSORS.iter().any(|end| name.ends_with(end))
}

/// Whether a field's value is a dummy, with no more around it than a scheme or a user's name.
fn holds_only_a_dummy(value: &[u8], is_dummy: &impl Fn(&[u8]) -> bool) -> bool {
    let split = |text: &[u8], separator| {
        let (before, after) = text.split_at(text.iter().position(|byte| *byte == separator)?);
        Some((before.to_vec(), after.get(1..)?.trim_ascii().to_vec()))
    };
    let is_name =
        |text: &[u8]| dummy::public_length(text) == 0 && (text.len() < SHORTEST_TOKEN || text.contains(&b'@'));
    let in_basic = basic(value).and_then(|login| split(&login, b':')).is_some_and(|(user, password)| {
        (is_dummy(&password) && (is_name(&user) || is_dummy(&user)))
            || (is_dummy(&user) && FILLER_PASSWORDS.contains(&password.as_slice()))
    });
    let is_word = |text: &[u8]| text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte));
    let after = |separator| {
        split(value, separator).is_some_and(|(word, rest)| is_word(&word) && is_name(&word) && is_dummy(&rest))
    };
    value.is_empty() || is_dummy(value) || in_basic || after(b' ') || after(b'=')
}

/// The name of a field or a parameter that carries some credential other than a dummy.
pub(super) fn other(request: &Request, is_dummy: impl Fn(&[u8]) -> bool) -> Option<String> {
    let is_other = |field: &&Field| is_credential(&field.name) && !holds_only_a_dummy(&field.value, &is_dummy);
    let in_query = request.parameters().find(|(name, value)| {
        (is_credential(name) || PARAMETERS.contains(&name.to_ascii_lowercase().trim_start_matches('$')))
            && !value.is_empty()
            && !is_dummy(value.as_bytes())
    });
    request.fields.iter().find(is_other).map(|field| field.name.clone()).or(in_query.map(|(name, _)| name))
}
