//! What the command gets in place of a secret.
//!
//! Clients check a key's prefix and length, and some ask to approve each key that they have not seen. So a dummy has
//! those of the value, and otherwise depends only on the profile.

use sbxc_compiler::text::hex;

/// What keys are publicly known to start with. The longest that fits counts.
const PREFIXES: &[&str] = &[
    "sk-",
    "sk-ant-",
    "sk-ant-api03-",
    "sk-ant-oat01-",
    "sk-ant-admin01-",
    "sk-proj-",
    "sk-svcacct-",
    "sk-admin-",
    "sk-or-v1-",
    "sk_live_",
    "sk_test_",
    "rk_live_",
    "rk_test_",
    "AIza",
    "gsk_",
    "xai-",
    "hf_",
    "pplx-",
    "ghp_",
    "gho_",
    "ghu_",
    "ghs_",
    "ghr_",
    "github_pat_",
    "glpat-",
    "gldt-",
    "npm_",
    "pypi-",
    "rubygems_",
    "dckr_pat_",
    "xoxb-",
    "xoxp-",
    "xapp-",
    "lin_api_",
    "ntn_",
    "sntrys_",
    "sntryu_",
    "eyJ",
];
/// Some registries' tokens for cargo are saved with their scheme.
const SCHEMES: &[&str] = &["Bearer ", "Basic ", "token "];
/// A prefix is kept only if this much follows it.
const SHORTEST_REST: usize = 8;
const UUID_DASHES: [usize; 4] = [8, 13, 18, 23];

/// How many bytes at the start of a value are no secret.
pub(super) fn public_length(value: &[u8]) -> usize {
    [SCHEMES, PREFIXES].iter().fold(0, |at, starts| {
        let rest = value.get(at..).unwrap_or_default();
        let fits = |start: &&&str| rest.starts_with(start.as_bytes()) && rest.len() >= start.len() + SHORTEST_REST;
        at + starts.iter().filter(fits).map(|start| start.len()).max().unwrap_or(0)
    })
}

/// Hexadecimal digits, which the alphabet of every kind of key includes. `label` tells one secret from another.
pub(super) fn like(private: &[u8], label: &str) -> Vec<u8> {
    let block = |count: usize| ring::digest::digest(&ring::digest::SHA256, format!("{count} {label}").as_bytes());
    let digits = (0..).flat_map(|count| hex(block(count).as_ref()).into_bytes()).take(private.len());
    let is_uuid = private.len() == 36 && UUID_DASHES.iter().all(|at| private.get(*at) == Some(&b'-'));
    digits.enumerate().map(|(at, digit)| if is_uuid && UUID_DASHES.contains(&at) { b'-' } else { digit }).collect()
}
