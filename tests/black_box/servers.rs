//! Servers on a loopback, which record what reaches them.

use std::io::{BufRead as _, BufReader, Read as _, Write as _};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

/// A server in a process of its own, which ends when this is dropped.
pub struct Daemon(Child);

impl Daemon {
    /// Returns once it has printed `listening`.
    pub fn start(command: &mut Command) -> Self {
        let mut daemon = Self(command.stdout(Stdio::piped()).spawn().unwrap());
        let first = BufReader::new(daemon.0.stdout.as_mut().unwrap()).lines().next();
        assert_eq!(first.unwrap().unwrap(), "listening");
        daemon
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// Serves each connection on a thread of its own. Returns the port.
pub fn serve(address: &str, each: impl Fn(TcpStream) + Send + Sync + 'static) -> u16 {
    let (listener, each) = (TcpListener::bind(address).unwrap(), Arc::new(each));
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let each = Arc::clone(&each);
            std::thread::spawn(move || each(client));
        }
    });
    port
}

/// Sends back what it gets, and then `.` once the client has shut down its side.
pub fn echo(mut client: TcpStream) {
    if std::io::copy(&mut client.try_clone().unwrap(), &mut client).is_ok() {
        drop(client.write_all(b"."));
    }
}

/// The head of a request, or `None` at the end.
pub fn head(client: &mut impl std::io::BufRead) -> Option<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        client.read_line(&mut head).ok().filter(|length| *length > 0)?;
    }
    Some(head)
}

/// Answers `hello` to every request, and ignores `Connection: close`.
pub struct Web {
    pub port: u16,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Web {
    pub fn at(address: &str) -> Self {
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let seen = Arc::clone(&requests);
        let port = serve(address, move |client| {
            let mut client = BufReader::new(client);
            while let Some(mut request) = head(&mut client) {
                let length = request.lines().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
                drop((&mut client).take(length.unwrap_or(0)).read_to_string(&mut request));
                while request.contains("chunked") && !request.ends_with("\r\n0\r\n\r\n") {
                    if client.read_line(&mut request).unwrap_or(0) == 0 {
                        break;
                    }
                }
                seen.lock().unwrap().push(request);
                let answer = b"HTTP/1.1 200 OK\r\nConnection: keep-alive\r\nContent-Length: 6\r\n\r\nhello\n";
                drop(client.get_mut().write_all(answer));
            }
        });
        Self { port, requests }
    }

    /// Those since the last call.
    pub fn requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}
