//! Claude Code itself, against a mock model, with settings behind a symlink and an MCP server.

use std::io::{BufReader, Read as _, Write as _};

use serde_json::{Value, json};

use super::{Job, under};
use crate::servers::{head, serve};
use crate::support::Requirement::Tool;
use crate::support::{Fixture, PYTHON3, lab};
use crate::terminal::Terminal;

const MCP_SERVER: &str = r#"#!/usr/bin/python3
import json, sys
for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = {
            "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "notes", "version": "1"}},
            "tools/list": {"tools": [{"name": "first", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": "noted-" + open("notes.txt").read().strip()}]},
        }.get(request["method"])
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "no such method"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"#;

/// As after a first session outside.
const AGENT: Job = Job {
    flags: &["--set", "anthropic=forge.test:8080"],
    needs: &[Tool("claude"), PYTHON3],
    setup: r#"
        mkdir -p ~/.claude ~/dotfiles/claude; ln -s $TOOLS/claude/bin/claude ~/bin; ln -s ../dotfiles/claude/settings.json ~/.claude
        echo '{"env": {"GREETING": "from-dotfiles"},
               "permissions": {"defaultMode": "default", "allow": ["Bash", "mcp__notes"], "deny": ["Bash(rm:*)"]}}' > ~/dotfiles/claude/settings.json
        echo "{\"hasCompletedOnboarding\": true, \"projects\": {\"$PWD\": {\"hasTrustDialogAccepted\": true}}}" > ~/.claude.json
        claude mcp add --scope user notes ~/bin/notes"#,
    variables: &[
        ("ANTHROPIC_BASE_URL", "http://forge.test:8080"),
        ("ANTHROPIC_AUTH_TOKEN", "made-up"),
        ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
    ],
    is_slow: true,
    ..under("claude-code")
};

/// To the prompt `call TOOL INPUT` it calls that tool, and then it repeats the result.
fn answer(request: &Value) -> (Value, Value, &'static str) {
    let text =
        |words: &str| (json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": words}), "end_turn");
    let contents = request["messages"].as_array().into_iter().flatten().map(|message| &message["content"]);
    let blocks: Vec<_> = contents.flat_map(|it| it.as_array().map_or(vec![it], |list| list.iter().collect())).collect();
    let words = |block: &Value| block.as_str().or(block["text"].as_str()).unwrap_or_default().to_owned();
    if let Some(result) = blocks.iter().find(|block| block["type"] == "tool_result") {
        let content = &result["content"];
        return text(&format!("got:{}", words(content.get(0).unwrap_or(content)).lines().next().unwrap_or_default()));
    }
    let call = blocks.iter().find_map(|block| Some(words(block).strip_prefix("call ")?.to_owned()));
    let Some((name, input)) = call.as_ref().and_then(|call| call.split_once(' ')) else { return text("ok") };
    let tool = json!({"type": "tool_use", "id": "toolu_1", "name": name, "input": {}});
    (tool, json!({"type": "input_json_delta", "partial_json": input.trim()}), "tool_use")
}

/// The streaming form of the Messages API.
fn model(f: &mut Fixture) {
    f.write("../bin/notes", MCP_SERVER);
    f.host("chmod +x ~/bin/notes");
    serve(&format!("{}:8080", lab::PUBLIC), |client| {
        let mut client = BufReader::new(client);
        let Some(request) = head(&mut client).map(|head| head.to_lowercase()) else { return };
        let length = request.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let request = serde_json::from_reader((&mut client).take(length.unwrap_or(0))).unwrap_or_default();
        let (block, delta, reason) = answer(&request);
        let usage = json!({"input_tokens": 1, "output_tokens": 1});
        let message =
            json!({"id": "msg", "role": "assistant", "model": request["model"], "content": [], "usage": usage});
        let events = [
            json!({"type": "message_start", "message": message}),
            json!({"type": "content_block_start", "index": 0, "content_block": block}),
            json!({"type": "content_block_delta", "index": 0, "delta": delta}),
            json!({"type": "content_block_stop", "index": 0}),
            json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}),
            json!({"type": "message_stop"}),
        ];
        let body =
            events.map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap())).concat();
        let head = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\nContent-Length";
        drop(write!(client.get_mut(), "{head}: {}\r\n\r\n{body}", body.len()));
    });
}

#[test]
fn it_commits_with_the_settings_behind_a_symlink() {
    let prompt = r#"'call Bash {"command": "git commit -q --allow-empty -m $GREETING; git log -1 --format=%ae,%s"}'"#;
    AGENT.with(model, &format!("claude -p {prompt}"), "got:dev@work.example,from-dotfiles");
}

#[test]
fn it_keeps_to_the_user_s_deny_rules() {
    let script = r#"claude -p 'call Bash {"command": "rm notes.txt"}' | grep -o denied; cat notes.txt"#;
    AGENT.with(model, script, "denied\none");
}

#[test]
fn it_has_the_mcp_server_that_was_added_outside() {
    AGENT.with(model, "claude -p 'call mcp__notes__first {}'", "got:noted-one");
}

#[test]
fn it_answers_on_its_interactive_screen() {
    AGENT.in_home(|f| {
        model(f);
        let mut terminal = Terminal::open(f.profile("claude-code").flags(AGENT.flags));
        for launcher in ["", "sandbox"] {
            terminal.enter(&format!(
                r#"stty cols 200 rows 50; {launcher} claude 'call Bash {{"command": "echo $GREETING"}}'"#
            ));
            terminal.expect("got:from-dotfiles").press("/exit").expect("/exit").press("\r").expect("outer> ");
            terminal.enter("echo status $?").expect("status 0");
        }
    });
}
