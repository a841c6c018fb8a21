//! The protocol's life cycle, and which module answers each message.

use std::collections::BTreeSet;
use std::io;

use lsp_types::notification::{
    DidChangeTextDocument, DidChangeWatchedFiles, DidChangeWorkspaceFolders, DidCloseTextDocument, DidOpenTextDocument,
    DidSaveTextDocument, LogMessage, Notification as _,
};
use lsp_types::request::{Completion, Formatting, GotoDefinition, HoverRequest, Initialize, Request as _, Shutdown};
use lsp_types::{
    CompletionItem, CompletionOptions, Hover, InitializeResult, Location, LogMessageParams, MessageType, OneOf,
    PositionEncodingKind, ServerCapabilities, ServerInfo, TextDocumentSyncKind, TextDocumentSyncOptions, TextEdit,
    WorkspaceFoldersServerCapabilities, WorkspaceServerCapabilities,
};
use sbxc_compiler::text::visible;
use serde::Serialize;
use serde_json::Value;

use super::definition::BuiltInCopies;
use super::diagnostics::Publish;
use super::document::Document;
use super::error::ResponseError;
use super::params::{Params, TextDocument};
use super::transport::{notify, respond};
use super::workspace::Workspace;
use super::{completion, definition, diagnostics, hover, uri};
use crate::cli::fmt::canonical;

/// The result of each request that the server supports.
#[derive(Serialize)]
#[serde(untagged)]
enum Response {
    Initialize(Box<InitializeResult>),
    Shutdown,
    Hover(Option<Hover>),
    Completion(Vec<CompletionItem>),
    Definition(Vec<Location>),
    Formatting(Option<Vec<TextEdit>>),
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Starting,
    Serving,
    ShutDown,
}

pub(super) struct Server<'a> {
    stage: Stage,
    workspace: Workspace<'a>,
    copies: BuiltInCopies,
    /// The URIs whose diagnostics are out of date.
    pending: BTreeSet<String>,
    /// The URIs whose last check read another buffer.
    dependent: BTreeSet<String>,
}

impl<'a> Server<'a> {
    pub fn new(workspace: Workspace<'a>) -> Self {
        let (pending, dependent) = Default::default();
        Self { stage: Stage::Starting, workspace, copies: BuiltInCopies::default(), pending, dependent }
    }

    pub fn is_shut_down(&self) -> bool {
        self.stage == Stage::ShutDown
    }

    /// Sends the diagnostics that are due.
    pub fn publish(&mut self) -> io::Result<()> {
        for uri in std::mem::take(&mut self.pending) {
            let mut params = Publish { uri: uri.clone(), version: None, diagnostics: Vec::new() };
            self.dependent.remove(&uri);
            if let Some(document) = self.workspace.documents.get(&uri) {
                let snapshot = self.workspace.snapshot(document, &document.contents);
                let found = snapshot.check();
                if snapshot.overlay.buffers_read() > usize::from(document.path.is_some()) {
                    self.dependent.insert(uri.clone());
                }
                params.version = document.version;
                params.diagnostics = diagnostics::convert(&self.workspace, document, &found);
            }
            notify::<Publish>(params)?;
        }
        Ok(())
    }

    pub fn request(&mut self, id: &Value, method: &str, params: &Params) -> io::Result<()> {
        self.publish()?;
        respond(id, self.answer(method, params))
    }

    pub fn reject(&mut self, id: &Value, error: ResponseError, may_be_change: bool) -> io::Result<()> {
        for document in self.workspace.documents.values_mut() {
            document.may_be_stale |= may_be_change;
        }
        respond(id, Err::<Response, _>(error))
    }

    fn answer(&mut self, method: &str, params: &Params) -> Result<Response, ResponseError> {
        let workspace = &self.workspace;
        let document = || {
            let open = params.text_document.0.as_ref().and_then(|named| workspace.documents.get(&named.uri));
            open.ok_or(ResponseError::NoDocument)
        };
        let offset = || {
            let document = document()?;
            params.position.0.and_then(|position| document.offset(position)).ok_or(ResponseError::NoPosition)
        };
        match (self.stage, method) {
            (Stage::Starting, Initialize::METHOD) => Ok(Response::Initialize(self.initialize(params).into())),
            (Stage::Starting, _) => Err(ResponseError::NotInitialized),
            (Stage::ShutDown, _) => Err(ResponseError::ShutDown),
            (_, Initialize::METHOD) => Err(ResponseError::AlreadyInitialized),
            (_, Shutdown::METHOD) => {
                self.stage = Stage::ShutDown;
                Ok(Response::Shutdown)
            }
            (_, HoverRequest::METHOD) => Ok(Response::Hover(hover::at(workspace, document()?, offset()?))),
            (_, Completion::METHOD) => Ok(Response::Completion(completion::at(workspace, document()?, offset()?))),
            (_, GotoDefinition::METHOD) => {
                definition::at(workspace, &mut self.copies, document()?, offset()?).map(Response::Definition)
            }
            (_, Formatting::METHOD) => self.format(document()?).map(Response::Formatting),
            _ => Err(ResponseError::UnknownMethod(method.into())),
        }
    }

    fn initialize(&mut self, params: &Params) -> InitializeResult {
        self.stage = Stage::Serving;
        self.workspace.roots = params.workspace_folders.paths();
        if self.workspace.roots.is_empty() {
            self.workspace.roots.extend(params.root_uri.0.as_deref().and_then(uri::to_path));
        }
        let server_info = ServerInfo { name: "sbxc".into(), version: Some(env!("CARGO_PKG_VERSION").into()) };
        InitializeResult { server_info: Some(server_info), capabilities: capabilities() }
    }

    /// `None` for a buffer with syntax errors, which its diagnostics show.
    fn format(&self, document: &Document) -> Result<Option<Vec<TextEdit>>, ResponseError> {
        if document.may_be_stale {
            return Err(ResponseError::StaleDocument);
        }
        Ok(match canonical(self.workspace.machine(), &document.uri, document.contents.as_bytes()) {
            Err(_) => None,
            Ok(text) if text == document.text() => Some(Vec::new()),
            Ok(text) => Some(vec![TextEdit::new(document.range((0..document.text().len()).into()), text)]),
        })
    }

    pub fn notification(&mut self, method: &str, params: &Params) -> io::Result<()> {
        let Workspace { documents, roots, .. } = &mut self.workspace;
        match (method, &params.text_document.0) {
            _ if self.stage != Stage::Serving => return Ok(()),
            (DidChangeTextDocument::METHOD, Some(named)) if documents.contains_key(&named.uri) => {
                self.pending.extend(self.dependent.iter().cloned());
                return self.store(named, params.changed_text());
            }
            (DidOpenTextDocument::METHOD, Some(named)) => self.store(named, named.text.0.as_deref())?,
            (DidCloseTextDocument::METHOD, Some(named)) => {
                if let Some(closed) = documents.remove(&named.uri) {
                    self.pending.insert(closed.uri);
                }
            }
            (DidChangeWorkspaceFolders::METHOD, _) => {
                if let Some(change) = &params.event.0 {
                    let removed = change.removed.paths();
                    roots.retain(|root| !removed.contains(root));
                    roots.extend(change.added.paths());
                }
            }
            (DidSaveTextDocument::METHOD | DidChangeWatchedFiles::METHOD, _) => {}
            _ => return Ok(()),
        }
        self.pending.extend(self.workspace.documents.keys().cloned());
        Ok(())
    }

    /// Replaces a buffer's contents. Without `text`, the server's copy is out of date from now on.
    fn store(&mut self, TextDocument { uri, version, .. }: &TextDocument, text: Option<&str>) -> io::Result<()> {
        let Some(text) = text else {
            if let Some(document) = self.workspace.documents.get_mut(uri) {
                document.may_be_stale = true;
            }
            let message = format!("sbxc needs the whole text of `{}` at each change", visible(uri));
            return notify::<LogMessage>(LogMessageParams { typ: MessageType::ERROR, message });
        };
        self.workspace.documents.insert(uri.clone(), Document::new(uri, version.0, text));
        self.pending.insert(uri.clone());
        Ok(())
    }
}

fn capabilities() -> ServerCapabilities {
    let sync = TextDocumentSyncOptions {
        open_close: Some(true),
        change: Some(TextDocumentSyncKind::FULL),
        save: Some(true.into()),
        ..Default::default()
    };
    let trigger_characters = Some(["\"", "{", "/"].map(String::from).into());
    let folders =
        WorkspaceFoldersServerCapabilities { supported: Some(true), change_notifications: Some(OneOf::Left(true)) };
    ServerCapabilities {
        position_encoding: Some(PositionEncodingKind::UTF16),
        text_document_sync: Some(sync.into()),
        hover_provider: Some(true.into()),
        definition_provider: Some(OneOf::Left(true)),
        completion_provider: Some(CompletionOptions { trigger_characters, ..Default::default() }),
        document_formatting_provider: Some(OneOf::Left(true)),
        workspace: Some(WorkspaceServerCapabilities { workspace_folders: Some(folders), file_operations: None }),
        ..Default::default()
    }
}
