use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::scrub::{Replacement, Scrubber, replace, spellings};
use super::{credentials, dummy};
use crate::gateway::http::{self, ProxyRequest};

const DUMMY: &str = "0123456789abcdef0123456789abcdef";

fn other_credential(target: &str, field: &str) -> Option<String> {
    let head = format!("GET http://a.test{target} HTTP/1.1\r\n{field}\r\n\r\n");
    let Ok(Some((ProxyRequest::Http(request), _))) = http::request(head.as_bytes(), None) else { panic!("{head}") };
    credentials::other(&request, |text| text == DUMMY.as_bytes())
}

#[test]
fn a_credential_is_told_from_a_dummy_and_from_other_fields() {
    let basic = |login: String| format!("Authorization: Basic {}", STANDARD.encode(login));
    let token = "t".repeat(40);
    for field in [
        format!("Authorization: Bearer {DUMMY}"),
        format!("x-api-key: {DUMMY}"),
        format!("Cookie: session={DUMMY}"),
        basic(format!("x-access-token:{DUMMY}")),
        basic(format!("{DUMMY}:x-oauth-basic")),
        "Idempotency-Key: 1\r\nnpm-auth-type: web\r\nSec-WebSocket-Key: a\r\nX-Session-Id: 1".into(),
    ] {
        assert_eq!(other_credential("/?pageToken=1&max_tokens=2", &field), None, "{field}");
    }
    for field in [
        format!("Authorization: Bearer {token}"),
        format!("Authorization: Bearer {DUMMY}, Bearer {token}"),
        format!("Authorization: {token} {DUMMY}"),
        format!("Authorization: Bearer {DUMMY}\r\nX_Api_Key: {token}"),
        format!("PRIVATE-TOKEN: {token}"),
        format!("Cookie: a=b; c={DUMMY}"),
        format!("Cookie: session={token};a=@; {DUMMY}"),
        basic(format!("{token}:{DUMMY}")),
        basic(format!("glpat-12345678901234567890:{DUMMY}")),
        basic(format!("{DUMMY}:{token}")),
    ] {
        assert!(other_credential("/", &field).is_some(), "{field}");
    }
    assert_eq!(other_credential("/?a=b&access%5Ftoken=c", "A: b").as_deref(), Some("access_token"));
}

#[test]
fn what_waits_for_the_next_piece_does_not_depend_on_the_secret() {
    let released =
        |value: &str| Scrubber::new(spellings(value.as_bytes(), b"00000000").iter().collect()).push(b"x: ab").len();
    assert_eq!([released("abcdefgh"), released("zzzzzzzz")], [3, 3]);
}

#[test]
fn what_one_swap_puts_in_is_no_part_of_another() {
    let swaps = [Replacement::new(b"aaaa", b"b123"), Replacement::new(b"bbbb", b"4567")];
    assert_eq!(replace(&swaps, b"bbbaaaa").unwrap(), b"bbbb123");
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_spelling_of_a_value_passes_however_it_is_split(
        value in "[ -~]{12,40}",
        around in "[a-z \n]{0,7}",
        sizes in prop::collection::vec(1..30_usize, 1..9),
    ) {
        let all = spellings(value.as_bytes(), &dummy::like(value.as_bytes(), "label"));
        let plain = format!("{around}{value}{around}");
        let text = [plain.clone(), STANDARD.encode(&plain), URL_SAFE.encode(&plain), serde_json::json!(plain).to_string()].join("\n");
        let (mut scrubber, mut rest, mut passed) = (Scrubber::new(all.iter().collect()), text.as_bytes(), Vec::new());
        for size in sizes.iter().cycle().take(text.len()) {
            let (piece, after) = rest.split_at(rest.len().min(*size));
            passed.extend(scrubber.push(piece));
            rest = after;
        }
        passed.extend(scrubber.finish());
        prop_assert_eq!(passed.len(), text.len());
        let passed = String::from_utf8(passed).unwrap();
        let lines: Vec<_> = passed.split('\n').collect();
        let at = plain.split('\n').count();
        let decoded = [STANDARD.decode(lines[at]), URL_SAFE.decode(lines[at + 1])].map(Result::unwrap_or_default);
        let unquoted: String = serde_json::from_str(lines[at + 2]).unwrap_or_default();
        for reading in decoded.iter().map(|it| String::from_utf8_lossy(it).into_owned()).chain([unquoted, passed.clone()]) {
            prop_assert!(!reading.contains(&value[2..value.len() - 2]), "{}", passed);
        }
    }
}
