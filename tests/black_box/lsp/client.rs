//! A small editor: the real binary, and the protocol's frames on its standard streams.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write as _};
use std::os::unix::ffi::OsStrExt as _;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Fixture, Ran};

pub struct Client {
    server: Child,
    messages: Receiver<Value>,
    project: PathBuf,
    /// By URI, as last published.
    diagnostics: HashMap<String, Vec<Value>>,
    requests: u64,
}

/// Escapes more than it must, as VS Code does.
pub fn uri(path: &Path) -> String {
    let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/-.".contains(byte);
    let encode = |byte: &u8| if plain(byte) { char::from(*byte).to_string() } else { format!("%{byte:02X}") };
    format!("file://{}", path.as_os_str().as_bytes().iter().map(encode).collect::<String>())
}

/// The text before a range of the protocol, within it, and after it.
fn split(text: &str, range: &Value) -> [String; 3] {
    let offset = |position: &Value| {
        let lines = text.split_inclusive('\n').take(position["line"].as_u64().unwrap() as usize);
        lines.flat_map(str::encode_utf16).count() + position["character"].as_u64().unwrap() as usize
    };
    let (units, start, end) = (Vec::from_iter(text.encode_utf16()), offset(&range["start"]), offset(&range["end"]));
    [&units[..start], &units[start..end], &units[end..]].map(|part| String::from_utf16(part).unwrap())
}

pub fn covered(text: &str, range: &Value) -> String {
    let [_, within, _] = split(text, range);
    within
}

pub fn edited(text: &str, edit: &Value) -> String {
    let [before, _, after] = split(text, &edit["range"]);
    before + edit["newText"].as_str().unwrap() + &after
}

fn frame(stream: &mut impl BufRead) -> Option<Value> {
    let mut header = String::new();
    while !header.ends_with("\r\n\r\n") {
        stream.read_line(&mut header).ok().filter(|length| *length > 0)?;
    }
    let mut body = vec![0; header.strip_prefix("Content-Length: ").unwrap().trim().parse().unwrap()];
    stream.read_exact(&mut body).unwrap();
    Some(serde_json::from_slice(&body).unwrap())
}

impl Client {
    /// Not yet initialized. `command` ends with the server's own words.
    pub fn spawn(f: &Fixture, command: &mut std::process::Command) -> Self {
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut stdout, (sender, messages)) = (BufReader::new(server.stdout.take().unwrap()), channel());
        std::thread::spawn(move || std::iter::from_fn(|| frame(&mut stdout)).try_for_each(|one| sender.send(one)));
        Self { server, messages, project: f.project.clone(), diagnostics: HashMap::new(), requests: 0 }
    }

    /// The server starts outside the project, so it must take that from the editor.
    pub fn start(f: &Fixture, flags: &[&str]) -> Self {
        Self::spawn(f, f.program(&f.binary).args(["lsp", "--stdio"]).args(flags).current_dir("/")).initialized()
    }

    pub fn initialized(mut self) -> Self {
        let answer = self.request("initialize", json!({ "rootUri": uri(&self.project), "capabilities": {} }));
        assert_eq!(answer["result"]["capabilities"]["textDocumentSync"]["change"], 1);
        self.notify("initialized", json!({}));
        self
    }

    pub fn raw(&mut self, bytes: &[u8]) {
        self.server.stdin.as_mut().unwrap().write_all(bytes).unwrap();
    }

    pub fn send(&mut self, body: impl AsRef<[u8]>) {
        self.raw(&[format!("Content-Length: {}\r\n\r\n", body.as_ref().len()).as_bytes(), body.as_ref()].concat());
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.send(json!({ "jsonrpc": "2.0", "method": method, "params": params }).to_string());
    }

    /// The next message. The bound only stops a hang.
    pub fn receive(&mut self) -> Value {
        let message = self.messages.recv_timeout(Duration::from_secs(60)).unwrap();
        if let (Some(uri), Some(list)) =
            (message["params"]["uri"].as_str(), message["params"]["diagnostics"].as_array())
        {
            self.diagnostics.insert(uri.into(), list.clone());
        }
        message
    }

    pub fn response(&mut self) -> Value {
        std::iter::repeat_with(|| self.receive()).find(|message| message.get("id").is_some()).unwrap()
    }

    pub fn request(&mut self, method: &str, params: Value) -> Value {
        self.requests += 1;
        self.send(json!({ "jsonrpc": "2.0", "id": self.requests, "method": method, "params": params }).to_string());
        let response = self.response();
        assert_eq!(response["id"], self.requests, "{response}");
        response
    }

    /// A name is a URI, or a path in the project.
    pub fn uri(&self, name: &str) -> String {
        if name.contains(':') { name.into() } else { uri(&self.project.join(name)) }
    }

    pub fn open(&mut self, name: &str, text: &str) {
        let document = json!({ "uri": self.uri(name), "languageId": "sbx", "version": 1, "text": text });
        self.notify("textDocument/didOpen", json!({ "textDocument": document }));
    }

    pub fn change(&mut self, name: &str, text: &str) {
        let document = json!({ "uri": self.uri(name), "version": 2 });
        self.notify(
            "textDocument/didChange",
            json!({ "textDocument": document, "contentChanges": [{ "text": text }] }),
        );
    }

    /// Parameters with nothing but the document.
    pub fn about(&self, name: &str) -> Value {
        json!({ "textDocument": { "uri": self.uri(name) } })
    }

    /// The server publishes what is due before it answers any request.
    pub fn diagnostics(&mut self, name: &str) -> Vec<Value> {
        self.request("test/sync", Value::Null);
        self.diagnostics[&self.uri(name)].clone()
    }

    pub fn codes(&mut self, name: &str) -> Vec<String> {
        self.diagnostics(name).iter().map(|diagnostic| diagnostic["code"].as_str().unwrap().into()).collect()
    }

    /// Opens `main.sbx` with this text, and asks at the place that `‸` marks.
    pub fn ask(&mut self, method: &str, marked: &str) -> Value {
        let before = marked.split_once('‸').unwrap().0;
        let character = before.rsplit('\n').next().unwrap().encode_utf16().count();
        self.open("main.sbx", &marked.replace('‸', ""));
        let mut params = self.about("main.sbx");
        params["position"] = json!({ "line": before.matches('\n').count(), "character": character });
        let response = self.request(&format!("textDocument/{method}"), params);
        response.get("result").unwrap_or_else(|| panic!("{response}")).clone()
    }

    /// Closes the server's input, and waits for it.
    pub fn hang_up(self) -> Ran {
        self.server.wait_with_output().unwrap().into()
    }

    /// Ends the session in order. The server must leave with its input still open.
    pub fn finish(mut self) {
        assert_eq!(self.request("shutdown", Value::Null).get("result"), Some(&Value::Null));
        self.notify("exit", Value::Null);
        crate::support::eventually("the server exits", || self.server.try_wait().unwrap().is_some());
        assert_eq!(self.hang_up().succeeds().stderr, "");
    }
}
