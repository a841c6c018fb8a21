//! `sbxc lsp`: a language server on the standard streams.
//!
//! It only loads and compiles, as `sbxc check` does, so a profile that is opened can make it neither
//! create nor run anything. Only a request to go to a built-in profile writes a file.

mod completion;
mod cursor;
mod definition;
mod diagnostics;
mod document;
mod error;
mod hover;
mod overlay;
mod params;
mod server;
mod transport;
mod uri;
mod workspace;

use std::sync::mpsc;

use lsp_types::notification::{Exit, Notification as _};

use self::server::Server;
use self::transport::Incoming;
use self::workspace::Workspace;
use super::TROUBLE;
use super::arguments::{Lsp, Shared};
use super::console::Console;
use crate::host::cause;

pub(super) fn lsp(console: &Console, shared: &Shared, _: &Lsp) -> u8 {
    let message = match Workspace::new(shared).map(|workspace| serve(Server::new(workspace))) {
        Ok(Ok(exit_code)) => return exit_code,
        Ok(Err(error)) => format!("cannot talk to the editor: {}", cause(error)),
        Err(diagnostic) => diagnostic.summary(),
    };
    console.error(&message);
    TROUBLE
}

fn serve(mut server: Server<'_>) -> std::io::Result<u8> {
    // A thread reads ahead, so that a burst of changes is checked once, at its end.
    let (sender, messages) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        let mut stdin = std::io::stdin().lock();
        while let Some(message) = transport::read(&mut stdin).transpose() {
            let is_last = message.is_err();
            if sender.send(message).is_err() || is_last {
                break;
            }
        }
    })?;
    loop {
        let next = match messages.try_recv() {
            Ok(message) => Some(message),
            Err(_) => {
                server.publish()?;
                messages.recv().ok()
            }
        };
        match next.transpose()? {
            Some(Incoming::Request { id, method, params }) => server.request(&id, &method, &params)?,
            Some(Incoming::Notification { method, params }) if method != Exit::METHOD => {
                server.notification(&method, &params)?
            }
            Some(Incoming::Invalid { id, error, may_be_change }) => server.reject(&id, error, may_be_change)?,
            Some(Incoming::Response) => {}
            Some(Incoming::Notification { .. }) | None => return Ok(u8::from(!server.is_shut_down())),
        }
    }
}
