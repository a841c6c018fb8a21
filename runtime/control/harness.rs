//! The socket of `--control-fd`: questions go out, and answers and statements come in.

use std::collections::HashMap;
use std::io::{self, BufReader};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use rustix::net::SocketType;
use sbxc_compiler::network::Destination;

use super::Grant;
use super::message::{Incoming, Outgoing, receive_line, send};
use crate::sys::lock;

/// Silence for this long means no.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(if cfg!(test) { 1 } else { 60 });
/// Past this many open questions, a further destination is refused without one.
const MAX_OPEN: usize = 64;

pub(crate) struct Harness {
    socket: UnixStream,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    asked: u64,
    /// Connections to one destination share a question.
    open: HashMap<Destination, Arc<Question>>,
    is_closed: bool,
}

struct Question {
    id: u64,
    deadline: Instant,
    answer: OnceLock<bool>,
}

impl Harness {
    /// The command must not have the socket, or it could answer for the user.
    pub fn new(socket: OwnedFd) -> io::Result<Self> {
        if rustix::net::sockopt::socket_type(&socket)? != SocketType::STREAM {
            return Err(io::Error::other("it is not a stream socket"));
        }
        let identity = |fd| rustix::fs::fstat(fd).map(|stat| (stat.st_dev, stat.st_ino));
        let streams = [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()];
        if streams.map(identity).contains(&Ok(identity(std::os::fd::AsFd::as_fd(&socket))?)) {
            return Err(io::Error::other("it is also a standard stream, which the command gets"));
        }
        let socket = UnixStream::from(socket);
        socket.set_nonblocking(false)?;
        Ok(Self { socket, state: Mutex::default(), changed: Condvar::new() })
    }

    /// Whether the answer is yes. It stops waiting once `is_granted`.
    pub fn ask(&self, destination: &Destination, is_granted: &dyn Fn() -> bool) -> bool {
        let mut state = lock(&self.state);
        let question = match state.open.get(destination) {
            Some(question) => Arc::clone(question),
            None if state.is_closed || state.open.len() >= MAX_OPEN || is_granted() => return false,
            None => {
                state.asked += 1;
                let (id, host, port) = (state.asked, destination.host.bare(), destination.port);
                state.is_closed = send(&self.socket, &Outgoing::Question { id, host, port }).is_err();
                let question =
                    Arc::new(Question { id, deadline: Instant::now() + ANSWER_TIMEOUT, answer: OnceLock::new() });
                state.open.insert(destination.clone(), Arc::clone(&question));
                question
            }
        };
        let is_open = |state: &mut State| question.answer.get().is_none() && !state.is_closed && !is_granted();
        let left = question.deadline.saturating_duration_since(Instant::now());
        let (mut state, _) =
            self.changed.wait_timeout_while(state, left, is_open).unwrap_or_else(PoisonError::into_inner);
        state.open.retain(|_, open| open.id != question.id);
        *question.answer.get_or_init(|| false)
    }

    /// Call it after a grant, which may have settled a question.
    pub fn reconsider(&self) {
        let _state = lock(&self.state);
        self.changed.notify_all();
    }

    /// Returns when the harness has closed its side, or after [`Self::close`].
    pub fn serve(&self, grant: Grant<'_>) {
        let mut reader = BufReader::new(&self.socket);
        loop {
            let line = match receive_line(&mut reader) {
                Ok(Some(line)) if line.trim_ascii().is_empty() => continue,
                Ok(Some(line)) => line,
                Ok(None) => break,
                Err(error) => break self.reply(&Outgoing::Error { message: crate::host::cause(error) }),
            };
            match serde_json::from_slice(&line) {
                Ok(Incoming::Answer { id, allow }) => self.answer(id, allow),
                Ok(Incoming::Statement { allow }) => self.reply(&Outgoing::of_grant(allow, grant)),
                Err(_) => {
                    let message =
                        r#"a line is `{"id":N,"allow":true}`, the same with `false`, or `{"allow":"STATEMENT"}`"#;
                    self.reply(&Outgoing::Error { message: message.into() });
                }
            }
        }
        self.close();
        // It must not wait for a reply that will never come.
        let _ = self.socket.shutdown(Shutdown::Write);
    }

    fn answer(&self, id: u64, allow: bool) {
        let question = lock(&self.state).open.values().find(|question| question.id == id).cloned();
        if question.is_none_or(|question| question.answer.set(allow).is_err()) {
            self.reply(&Outgoing::Error { message: format!("question {id} is not open") });
        }
        self.reconsider();
    }

    /// A harness need not read the replies.
    fn reply(&self, message: &Outgoing) {
        let _state = lock(&self.state);
        drop(send(&self.socket, message));
    }

    /// From here on, every answer is no.
    pub fn close(&self) {
        lock(&self.state).is_closed = true;
        self.changed.notify_all();
        // It fails only if the harness has gone.
        let _ = self.socket.shutdown(Shutdown::Read);
    }
}

#[cfg(test)]
mod tests {
    use std::io::BufRead as _;

    use super::*;

    #[test]
    fn silence_means_no() {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let harness = Harness::new(ours.into()).unwrap();
        assert!(!harness.ask(&Destination::parse("a.test", Some(443)).unwrap(), &|| false));
        let question = BufReader::new(theirs).lines().next().unwrap().unwrap();
        assert_eq!(question, r#"{"event":"question","id":1,"host":"a.test","port":443}"#);
    }
}
