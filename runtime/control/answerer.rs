//! The other end of a [`Harness`], for a program that embeds sbxc and answers with a function.

use std::io::{self, BufReader};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use super::harness::Harness;
use super::message::{Incoming, Outgoing, receive, send};

/// Each question gets a thread, so one that is left open holds up no other.
pub(crate) fn answering(answer: impl Fn(&str, u16) -> bool + Send + Sync + 'static) -> io::Result<Harness> {
    let (ours, theirs) = UnixStream::pair()?;
    let shared = Arc::new((theirs, answer));
    std::thread::Builder::new().spawn(move || {
        let mut reader = BufReader::new(&shared.0);
        while let Ok(message) = receive(&mut reader) {
            let Outgoing::Question { id, host, port } = message else { continue };
            let shared = Arc::clone(&shared);
            // If no answer gets through, the silence means no.
            let _ = std::thread::Builder::new()
                .spawn(move || send(&shared.0, &Incoming::Answer { id, allow: shared.1(&host, port) }));
        }
    })?;
    Harness::new(ours.into())
}
