//! The socket on which a run waits for `sbxc allow`: `STATE/runs/ID`. No policy gives a way there.

use std::fs::{DirBuilder, File};
use std::io::{self, BufReader, PipeReader};
use std::os::unix::fs::DirBuilderExt as _;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use sbxc_compiler::host::Facts;
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::text::Bytes;
use serde::{Deserialize, Serialize};

use super::message::{Incoming, Outgoing, receive, send};
use super::{Grant, GrantOutcome};
use crate::host::state_directory;

const VERSION: u32 = 1;
/// How long either side waits for a line that needs no work.
const REPLY_TIMEOUT: Duration = Duration::from_secs(2);
/// A grant may have to search a large tree.
const GRANT_TIMEOUT: Duration = Duration::from_secs(120);
/// How much of the command a run is listed with.
const SHOWN_BYTES: usize = 200;

/// A run's first line.
#[derive(Serialize, Deserialize)]
pub(crate) struct Hello {
    version: u32,
    pub run: String,
    pub project: AbsPath,
    pub command: Bytes,
}

impl Hello {
    pub fn new(run: &str, project: &AbsPath, argv: &[Bytes]) -> Self {
        let words = argv.iter().flat_map(|word| word.iter().chain(b" ")).take(SHOWN_BYTES).copied().collect::<Vec<_>>();
        Self { version: VERSION, run: run.into(), project: project.clone(), command: words.trim_ascii_end().into() }
    }
}

/// Dropping it removes the socket.
pub(crate) struct Channel {
    listener: UnixListener,
    path: PathBuf,
    hello: Hello,
}

fn directory(facts: &Facts) -> io::Result<PathBuf> {
    Ok(state_directory(facts).ok_or_else(|| io::Error::other("there is no home directory"))?.join("runs"))
}

/// A socket's path has to be short, and a home's need not be.
fn by_short_path<T>(directory: &Path, name: &str, call: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    let opened = File::open(directory)?;
    let alias = PathBuf::from(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&opened)));
    call(if cfg!(target_os = "linux") { &alias } else { directory }.join(name))
}

impl Channel {
    pub fn open(facts: &Facts, hello: Hello) -> io::Result<Self> {
        let (directory, unready) = (directory(facts)?, format!(".{}", hello.run));
        DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
        // Under its own name, a socket that refuses a connection is taken for a dead run's.
        let listener = by_short_path(&directory, &unready, UnixListener::bind)?;
        let mut channel = Self { listener, path: directory.join(&unready), hello };
        std::fs::rename(&channel.path, directory.join(&channel.hello.run))?;
        channel.path = directory.join(&channel.hello.run);
        channel.listener.set_nonblocking(true).map(|()| channel)
    }

    /// Returns when `stopped` is readable.
    pub fn serve(&self, stopped: &PipeReader, grant: Grant<'_>) -> io::Result<()> {
        loop {
            let mut fds = [PollFd::new(stopped, PollFlags::IN), PollFd::new(&self.listener, PollFlags::IN)];
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, None))?;
            let [stop, _] = fds;
            if !stop.revents().is_empty() {
                return Ok(());
            }
            match self.listener.accept() {
                // The client reports its own failure.
                Ok((client, _)) => drop(self.converse(&client, grant)),
                Err(_) => std::thread::sleep(Duration::from_millis(10)),
            }
        }
    }

    fn converse(&self, client: &UnixStream, grant: Grant<'_>) -> io::Result<()> {
        client.set_nonblocking(false)?;
        client.set_read_timeout(Some(REPLY_TIMEOUT))?;
        if is_confined(client).unwrap_or(true) {
            let message =
                "it takes no grant from a process that it cannot see, or that is more confined than itself".into();
            return send(client, &Outgoing::Error { message });
        }
        send(client, &self.hello)?;
        let Incoming::Statement { allow } = receive(&mut BufReader::new(client))? else { return Ok(()) };
        send(client, &Outgoing::of_grant(allow, grant))
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // One that stays is removed by the next `sbxc allow`.
        let _ = std::fs::remove_file(&self.path);
    }
}

/// A run with another `XDG_STATE_HOME` does not hide this directory. But each sandbox adds a seccomp filter, and a
/// broker that connects for its command has several threads.
#[cfg(target_os = "linux")]
fn is_confined(client: &UnixStream) -> io::Result<bool> {
    let number = |process: &str, field: &[u8]| {
        let status = std::fs::read(format!("/proc/{process}/status"))?;
        let mut values = status.split(|byte| *byte == b'\n').filter_map(|line| line.strip_prefix(field));
        let number = values.next().and_then(|value| str::from_utf8(value).ok()?.trim().parse::<u32>().ok());
        number.ok_or_else(|| io::Error::other("the kernel does not count seccomp filters"))
    };
    let peer = nix::sys::socket::getsockopt(client, nix::sys::socket::sockopt::PeerCredentials)?.pid().to_string();
    Ok(number(&peer, b"Seccomp_filters:")? > number("self", b"Seccomp_filters:")? || number(&peer, b"Threads:")? > 1)
}

/// Seatbelt lets a command connect only to the sockets that its profile names.
#[cfg(not(target_os = "linux"))]
fn is_confined(_: &UnixStream) -> io::Result<bool> {
    Ok(false)
}

/// The side of `sbxc allow`.
pub(crate) struct Connection {
    reader: BufReader<UnixStream>,
    pub hello: Hello,
}

impl Connection {
    /// The ids of the runs that may be listening.
    pub fn runs(facts: &Facts) -> io::Result<Vec<String>> {
        let entries = match directory(facts)?.read_dir() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?.collect::<io::Result<Vec<_>>>()?,
        };
        let names = entries.into_iter().filter_map(|entry| entry.file_name().into_string().ok());
        Ok(names.filter(|name| !name.starts_with('.')).collect())
    }

    /// `None` if the run is over.
    pub fn open(facts: &Facts, run: &str) -> io::Result<Option<Self>> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum First {
            Hello(Hello),
            Refusal { message: String },
        }
        let directory = directory(facts)?;
        let socket = match by_short_path(&directory, run, UnixStream::connect) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) => {
                let _ = std::fs::remove_file(directory.join(run));
                return Ok(None);
            }
            connected => connected?,
        };
        socket.set_read_timeout(Some(REPLY_TIMEOUT))?;
        let mut reader = BufReader::new(socket);
        match receive(&mut reader).map_err(explain_silence)? {
            First::Hello(hello) if hello.version == VERSION => Ok(Some(Self { reader, hello })),
            First::Hello(_) => Err(io::Error::other("it is of another release of sbxc")),
            First::Refusal { message } => Err(io::Error::other(message)),
        }
    }

    /// The inner error says why the run does not grant it.
    pub fn allow(mut self, statement: &str) -> io::Result<Result<GrantOutcome, String>> {
        self.reader.get_ref().set_read_timeout(Some(GRANT_TIMEOUT))?;
        send(self.reader.get_ref(), &Incoming::Statement { allow: statement.into() })?;
        Ok(match receive(&mut self.reader).map_err(explain_silence)? {
            Outgoing::Granted { already_allowed: true, .. } => Ok(GrantOutcome::AlreadyAllowed),
            Outgoing::Granted { .. } => Ok(GrantOutcome::Granted),
            Outgoing::NotGranted { message, .. } | Outgoing::Error { message } => Err(message),
            Outgoing::Question { .. } => return Err(io::ErrorKind::InvalidData.into()),
        })
    }
}

fn explain_silence(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::WouldBlock => io::Error::other("it does not answer; if it is suspended, continue it first"),
        io::ErrorKind::UnexpectedEof => io::Error::other("it closed the connection"),
        _ => error,
    }
}
