//! `ask`: what a person grants while the command runs, with `sbxc allow` or through `--control-fd`.

mod channel;
mod harness;
mod hosts;
mod paths;
mod statements;

use std::io::{BufRead as _, BufReader, Write as _};
use std::process::{Child, ChildStdout, Command, Stdio};

use crate::support::{Fixture, Ran};

/// A shell in the sandbox, which takes one script after another.
struct Session {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Session {
    fn start(f: &Fixture) -> Self {
        Self::of(f.launcher())
    }

    fn of(mut launcher: Command) -> Self {
        launcher.arg("sh").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = launcher.spawn().unwrap();
        let mut session = Self { output: BufReader::new(child.stdout.take().unwrap()), child };
        session.expect("echo ready", "ready");
        session
    }

    fn begin(&mut self, script: &str) {
        // If it has not started, the wait for its answer says why.
        let _ = writeln!(self.child.stdin.as_mut().unwrap(), "{{ {script}\n}} 2>&1 < /dev/null; echo; echo END");
    }

    /// Both streams of the script that was begun.
    fn answer(&mut self) -> String {
        let mut text = String::new();
        while !text.ends_with("\nEND\n") {
            if self.output.read_line(&mut text).unwrap() == 0 {
                panic!("the run ended: {}", std::io::read_to_string(self.child.stderr.take().unwrap()).unwrap());
            }
        }
        text.trim_end_matches("END\n").trim_end().into()
    }

    #[track_caller]
    fn expect(&mut self, script: &str, wanted: &str) {
        self.begin(script);
        assert_eq!(self.answer(), wanted, "from `{script}`");
    }

    #[track_caller]
    fn is_denied(&mut self, script: &str) {
        self.expect(&format!("({script}) 2> /dev/null || echo denied"), "denied");
    }

    fn finish(mut self) -> Ran {
        drop(self.child.stdin.take());
        self.child.wait_with_output().unwrap().into()
    }
}

fn allow(f: &Fixture, statement: &str) -> Ran {
    f.sbxc(["allow", statement])
}

/// A script that prints what an HTTP server answers, or `refused`.
fn fetch(url: &str) -> String {
    format!("curl -sf {url} || echo refused")
}

fn serve_page(address: &str) -> u16 {
    crate::servers::serve(address, |mut client| {
        BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).for_each(drop);
        drop(client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\nConnection: close\r\n\r\npage"));
    })
}
