//! The life cycle, and messages that no editor should send.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use super::client::Client;
use crate::support::{Fixture, fixture};

fn uninitialized(f: &Fixture) -> Client {
    Client::spawn(f, f.program(&f.binary).arg("lsp"))
}

#[test]
fn requests_are_served_only_between_initialize_and_shutdown() {
    let f = fixture();
    let mut client = uninitialized(&f);
    assert_eq!(client.request("shutdown", Value::Null)["error"]["code"], -32002);
    let mut client = client.initialized();
    assert_eq!(client.request("initialize", json!({}))["error"]["code"], -32600);
    assert_eq!(client.request("textDocument/rename", json!({}))["error"]["code"], -32601);
    client.request("shutdown", Value::Null);
    assert_eq!(client.request("textDocument/hover", json!({}))["error"]["code"], -32600);
    client.hang_up().succeeds();

    let mut client = Client::start(&f, &[]);
    client.notify("exit", Value::Null);
    client.hang_up().exits(1);
    Client::start(&f, &[]).hang_up().exits(1);
}

#[test]
fn a_malformed_message_is_answered_and_the_session_goes_on() {
    let f = fixture();
    let mut client = Client::start(&f, &[]);
    let (deep, large) = ("[".repeat(100_000), " ".repeat(33 << 20) + r#"{"id":1,"method":"shutdown"}"#);
    let bodies: [(&[u8], i32); 7] = [
        (b"", -32700),
        (b"{\"id\":", -32700),
        (b"\"\xff\"", -32700),
        (deep.as_bytes(), -32700),
        (b"[]", -32600),
        (b"{\"id\":\"a\",\"method\":7}", -32600),
        (large.as_bytes(), -32600),
    ];
    for (body, code) in bodies {
        client.send(body);
        assert_eq!(client.response()["error"]["code"], code);
    }
    client.send(r#"{"id":1,"result":null}"#);
    client.open("a.sbx", "raed");
    let uri = client.uri("a.sbx");
    let positions = [json!(null), json!({ "line": -1, "character": 0 }), json!({ "line": 0, "character": "a" })];
    let bad = positions.map(|position| json!({ "textDocument": { "uri": uri }, "position": position }));
    for params in bad.into_iter().chain([json!(7), json!({ "textDocument": [] }), client.about("closed.sbx")]) {
        for method in ["didOpen", "didChange"] {
            client.notify(&format!("textDocument/{method}"), params.clone());
        }
        for method in ["hover", "definition", "completion"] {
            assert_eq!(client.request(&format!("textDocument/{method}"), params.clone())["error"]["code"], -32602);
        }
    }
    assert_eq!(client.codes("a.sbx"), ["E0003"]);
    client.finish();
}

#[test]
fn a_broken_frame_ends_the_server_with_its_cause() {
    let f = fixture();
    let endless = "a".repeat(9000);
    let frames = [
        ("hello\r\n\r\n", "`Content-Length`"),
        ("Content-Length: -1\r\n\r\n", "`Content-Length`"),
        ("Content-Length: 5", "inside a header"),
        ("Content-Length: 5\r\n\r\n{}", "inside a message"),
        ("Content-Length: 18446744073709551615\r\n\r\n", "inside a message"),
        (&endless, "longer than"),
    ];
    for (frame, cause) in frames {
        let mut client = uninitialized(&f);
        client.raw(frame.as_bytes());
        client.hang_up().exits(2).says(cause);
    }
    let mut client = uninitialized(&f);
    client.raw(
        b"content-length:17\r\nContent-Type: application/vscode-jsonrpc; charset=utf-8\r\n\r\n{\"method\":\"exit\"}",
    );
    assert_eq!(client.hang_up().exits(1).stderr, "");
}

#[test]
fn a_buffer_whose_change_was_lost_is_not_formatted_over() {
    let f = fixture();
    let mut client = Client::start(&f, &[]);
    client.open("a.sbx", "connect  any");
    let mut partial = client.about("a.sbx");
    let start = json!({ "line": 0, "character": 0 });
    partial["contentChanges"] = json!([{ "range": { "start": start, "end": start }, "text": "# new\n" }]);
    let format = |client: &mut Client| client.request("textDocument/formatting", client.about("a.sbx"));

    client.notify("textDocument/didChange", partial);
    assert_eq!(format(&mut client)["error"]["code"], -32803);
    client.change("a.sbx", "allow  nesting");
    assert_eq!(format(&mut client)["result"][0]["newText"], "allow nesting\n");
    client.send(r#"{"method":"textDocument/didChange","params":{"contentChanges":[{"text":"\ud800"}]}}"#);
    client.response();
    assert_eq!(format(&mut client)["error"]["code"], -32803);
}

#[test]
fn a_uri_that_is_no_regular_file_is_checked_from_its_buffer() {
    let f = fixture();
    f.host("mkfifo pipe.sbx; ln -s loop.sbx loop.sbx");
    let mut client = Client::start(&f, &[]);
    let long = "a/".repeat(3000);
    for name in ["untitled:One", "file:///dev/stdin", "file:///%00%zz%", "file://", "pipe.sbx", "loop.sbx", ".", &long]
    {
        client.open(name, "raed");
        assert_eq!(client.codes(name), ["E0003"], "{name}");
    }
    client.open("a.sbx", "use \"./pipe.sbx\"\nuse \"/dev/stdin\"");
    assert_eq!(client.codes("a.sbx"), ["E0001", "E0001"]);
    client.open("a.sbx", &"#".repeat(5 << 20));
    assert_eq!(client.codes("a.sbx"), ["E0005"]);
    client.finish();
}

#[test]
fn any_text_and_position_get_an_answer() {
    const PIECES: &[&str] = &[
        "use ",
        "let ",
        "param a",
        "read ",
        "deny ",
        " except ",
        "when linux",
        "a",
        "=",
        "\"",
        "\".\"",
        "\"${a}\"",
        "${",
        "{",
        "}",
        ",",
        "\\",
        "#",
        "\n",
        "\r\n",
        "\r",
        " ",
        "é",
        "😀",
        "\u{feff}",
        "\0",
    ];
    let f = fixture();
    let client = std::cell::RefCell::new(Client::start(&f, &[]));
    let place = |most| prop_oneof![9 => 0..most, 1 => Just(u64::MAX)];
    let case = (prop::collection::vec(select(PIECES), 0..12), place(2u64), place(20));
    let config =
        Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 0, ..Config::default() };
    let outcome = TestRunner::new(config).run(&case, |(pieces, line, character)| {
        let mut client = client.borrow_mut();
        client.open("a.sbx", &pieces.concat());
        let mut params = client.about("a.sbx");
        params["position"] = json!({ "line": line, "character": character });
        for method in ["hover", "definition", "completion", "formatting"] {
            let response = client.request(&format!("textDocument/{method}"), params.clone());
            prop_assert!(response.get("result").is_some(), "{}", response);
        }
        Ok(())
    });
    outcome.unwrap();
    client.into_inner().finish();
}
