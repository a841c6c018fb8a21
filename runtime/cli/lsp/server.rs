//! The protocol's life cycle, and which module answers each message.

use std::collections::BTreeSet;
use std::io;

use sbxc_compiler::text::{Bytes, visible};
use serde_json::{Value, json};

use super::definition::Copies;
use super::document::Document;
use super::transport::{Failure, Fault, notify, respond};
use super::workspace::Workspace;
use super::{completion, definition, diagnostics, hover, uri};
use crate::cli::fmt::canonical;

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Starting,
    Serving,
    ShutDown,
}

pub(super) struct Server<'a> {
    stage: Stage,
    workspace: Workspace<'a>,
    copies: Copies,
    /// The URIs whose diagnostics are out of date.
    pending: BTreeSet<String>,
    /// Those whose last check read another buffer.
    dependent: BTreeSet<String>,
}

impl<'a> Server<'a> {
    pub fn new(workspace: Workspace<'a>) -> Self {
        let (pending, dependent) = Default::default();
        Self { stage: Stage::Starting, workspace, copies: Copies::default(), pending, dependent }
    }

    pub fn is_shut_down(&self) -> bool {
        self.stage == Stage::ShutDown
    }

    /// Sends the diagnostics that are due.
    pub fn publish(&mut self) -> io::Result<()> {
        for uri in std::mem::take(&mut self.pending) {
            let mut params = json!({ "uri": uri, "diagnostics": [] });
            self.dependent.remove(&uri);
            if let Some(document) = self.workspace.documents.get(&uri) {
                let snapshot = self.workspace.snapshot(document, &document.contents);
                let found = snapshot.check();
                if snapshot.overlay.buffers_read() > usize::from(document.path.is_some()) {
                    self.dependent.insert(uri.clone());
                }
                let list = diagnostics::convert(&self.workspace, document, &found);
                params = json!({ "uri": uri, "version": document.version, "diagnostics": list });
            }
            notify("textDocument/publishDiagnostics", &params)?;
        }
        Ok(())
    }

    pub fn request(&mut self, id: &Value, method: &str, params: &Value) -> io::Result<()> {
        self.publish()?;
        respond(id, self.answer(method, params))
    }

    pub fn reject(&mut self, id: &Value, failure: Failure, may_be_change: bool) -> io::Result<()> {
        self.workspace.documents.values_mut().for_each(|document| document.may_be_stale |= may_be_change);
        respond(id, Err(failure))
    }

    fn answer(&mut self, method: &str, params: &Value) -> Result<Value, Failure> {
        let workspace = &self.workspace;
        let invalid = |message: &str| Failure(Fault::InvalidParams, message.into());
        let document = || {
            let open = uri_in(params).and_then(|uri| workspace.documents.get(uri));
            open.ok_or_else(|| invalid("this request names no open document"))
        };
        let cursor = || {
            let document = document()?;
            let offset = params.get("position").and_then(|position| document.offset(position));
            Ok((document, offset.ok_or_else(|| invalid("this request has no valid position"))?))
        };
        match (self.stage, method) {
            (Stage::Starting, "initialize") => Ok(self.initialize(params)),
            (Stage::Starting, _) => Err(Failure(Fault::NotInitialized, "`initialize` comes first".into())),
            (Stage::ShutDown, _) => Err(Failure(Fault::InvalidRequest, "only `exit` follows `shutdown`".into())),
            (_, "initialize") => Err(Failure(Fault::InvalidRequest, "`initialize` comes only once".into())),
            (_, "shutdown") => {
                self.stage = Stage::ShutDown;
                Ok(Value::Null)
            }
            (_, "textDocument/hover") => cursor().map(|(document, at)| hover::at(workspace, document, at).into()),
            (_, "textDocument/completion") => {
                cursor().map(|(document, at)| completion::at(workspace, document, at).into())
            }
            (_, "textDocument/definition") => {
                let (document, at) = cursor()?;
                definition::at(workspace, &mut self.copies, document, at).map(Into::into)
            }
            (_, "textDocument/formatting") => self.format(document()?),
            _ => Err(Failure(Fault::UnknownMethod, format!("`{}` is not supported", visible(method)))),
        }
    }

    fn initialize(&mut self, params: &Value) -> Value {
        self.stage = Stage::Serving;
        self.workspace.roots = folders(params.get("workspaceFolders"));
        if self.workspace.roots.is_empty() {
            self.workspace.roots.extend(params.get("rootUri").and_then(Value::as_str).and_then(uri::to_path));
        }
        json!({
            "serverInfo": { "name": "sbxc", "version": env!("CARGO_PKG_VERSION") },
            "capabilities": {
                "positionEncoding": "utf-16",
                // 1 is the whole text at each change.
                "textDocumentSync": { "openClose": true, "change": 1, "save": true },
                "hoverProvider": true,
                "definitionProvider": true,
                "completionProvider": { "triggerCharacters": ["\"", "{", "/"] },
                "documentFormattingProvider": true,
                "workspace": { "workspaceFolders": { "supported": true, "changeNotifications": true } },
            },
        })
    }

    /// Null for a buffer with syntax errors, which its diagnostics show.
    fn format(&self, document: &Document) -> Result<Value, Failure> {
        if document.may_be_stale {
            return Err(Failure(Fault::Failed, "a change to this buffer was lost; edit it again first".into()));
        }
        Ok(match canonical(self.workspace.machine(), &document.uri, document.contents.as_bytes()) {
            Err(_) => Value::Null,
            Ok(text) if text == document.text() => json!([]),
            Ok(text) => json!([{ "range": document.range((0..document.text().len()).into()), "newText": text }]),
        })
    }

    pub fn notice(&mut self, method: &str, params: &Value) -> io::Result<()> {
        let Workspace { documents, roots, .. } = &mut self.workspace;
        match (method, uri_in(params)) {
            _ if self.stage != Stage::Serving => return Ok(()),
            ("textDocument/didChange", Some(uri)) if documents.contains_key(uri) => {
                let last = params.get("contentChanges").and_then(Value::as_array).and_then(|changes| changes.last());
                let whole = last.filter(|change| change.get("range").is_none_or(Value::is_null));
                self.pending.extend(self.dependent.iter().cloned());
                return self.store(uri, params, whole);
            }
            ("textDocument/didOpen", Some(uri)) => self.store(uri, params, params.get("textDocument"))?,
            ("textDocument/didClose", Some(uri)) => self.pending.extend(documents.remove(uri).map(|closed| closed.uri)),
            ("workspace/didChangeWorkspaceFolders", _) => {
                let removed = folders(params.pointer("/event/removed"));
                roots.retain(|root| !removed.contains(root));
                roots.extend(folders(params.pointer("/event/added")));
            }
            ("textDocument/didSave" | "workspace/didChangeWatchedFiles", _) => {}
            _ => return Ok(()),
        }
        self.pending.extend(self.workspace.documents.keys().cloned());
        Ok(())
    }

    /// Takes the `text` of `holder` as the buffer's contents.
    fn store(&mut self, uri: &str, params: &Value, holder: Option<&Value>) -> io::Result<()> {
        let Some(text) = holder.and_then(|holder| holder.get("text")?.as_str()) else {
            self.workspace.documents.get_mut(uri).into_iter().for_each(|document| document.may_be_stale = true);
            let message = format!("sbxc needs the whole text of `{}` at each change", visible(uri));
            return notify("window/logMessage", &json!({ "type": 1, "message": message }));
        };
        let version = params.pointer("/textDocument/version").and_then(Value::as_i64);
        self.workspace.documents.insert(uri.into(), Document::new(uri, version, text));
        self.pending.insert(uri.into());
        Ok(())
    }
}

fn uri_in(params: &Value) -> Option<&str> {
    params.pointer("/textDocument/uri")?.as_str()
}

fn folders(list: Option<&Value>) -> Vec<Bytes> {
    let folders = list.and_then(Value::as_array).into_iter().flatten();
    folders.filter_map(|folder| uri::to_path(folder.get("uri")?.as_str()?)).collect()
}
