//! What the proxy costs on a loopback, against the same client outside the sandbox.
//!
//! This program is both the server and, started again with `client`, the client.

#![allow(clippy::unwrap_used, clippy::indexing_slicing, reason = "a benchmark fails by panicking")]

mod measure;

use std::io::{Read as _, Write as _};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::time::Instant;

use measure::{Home, median, medians, report};

const STREAM_BYTES: u64 = 2 << 30;
const BUFFER_BYTES: usize = 256 << 10;

/// Answers each eight bytes, which are a number, with that many.
fn serve(mut client: TcpStream) {
    let (block, mut request) = (vec![0; BUFFER_BYTES], [0; 8]);
    while client.read_exact(&mut request).is_ok() {
        let mut left = u64::from_le_bytes(request) as usize;
        while left > 0 {
            left -= client.write(&block[..left.min(BUFFER_BYTES)]).unwrap();
        }
    }
}

fn fetch(mut server: &TcpStream, bytes: u64, buffer: &mut [u8]) {
    server.write_all(&bytes.to_le_bytes()).unwrap();
    let mut left = bytes;
    while left > 0 {
        let length = left.min(buffer.len() as u64);
        server.read_exact(&mut buffer[..length as usize]).unwrap();
        left -= length;
    }
}

/// Prints the milliseconds that the job took.
fn client(job: &str, way: &str, port: &str) {
    let proxy = if way == "proxy" { std::env::var("HTTP_PROXY").ok() } else { None };
    let connect = || {
        let Some(proxy) = &proxy else { return TcpStream::connect(format!("127.0.0.1:{port}")).unwrap() };
        let (mut stream, mut head) = (TcpStream::connect(proxy.trim_start_matches("http://")).unwrap(), [0; 99]);
        stream.write_all(format!("CONNECT localhost:{port} HTTP/1.1\r\n\r\n").as_bytes()).unwrap();
        let length = stream.read(&mut head).unwrap();
        assert!(head.starts_with(b"HTTP/1.1 200") && head[..length].ends_with(b"\r\n\r\n"));
        stream
    };
    let mut buffer = vec![0; BUFFER_BYTES];
    let mut timed = |bytes| {
        let (start, stream) = (Instant::now(), connect());
        fetch(&stream, bytes, &mut buffer);
        (start.elapsed().as_secs_f64() * 1000.0, stream)
    };
    match job {
        "stream" => println!("{}", timed(STREAM_BYTES).0),
        "connect" => println!("{}", median((0..1000).map(|_| timed(1).0).collect())),
        _ => {
            let _open: Vec<_> = (0..1000).map(|_| timed(1 << 20).1).collect();
            println!();
            std::io::stdin().read_line(&mut String::new()).unwrap();
        }
    }
}

fn main() {
    if let [_, role, job, way, port] = &std::env::args().collect::<Vec<_>>()[..] {
        assert_eq!(role, "client");
        return client(job, way, port);
    }
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: Some(4096), ..limit },
    )
    .unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    std::thread::spawn(move || listener.incoming().flatten().for_each(|it| drop(std::thread::spawn(|| serve(it)))));

    let (home, own) = (Home::new(), std::env::current_exe().unwrap().display().to_string());
    let profile = home.profile("client", &format!("use \"std/system\"\nread \"{own}\"\nconnect \"localhost:{port}\""));
    let start = |job: &str, way: &str| {
        let mut command = if way == "direct" { home.command(&own) } else { home.sbxc(&["run", &profile, "--", &own]) };
        command.args(["client", job, way, &port]).stdout(Stdio::piped());
        command
    };
    let figure =
        |mut command: Command| String::from_utf8(command.output().unwrap().stdout).unwrap().trim().parse().unwrap();
    for (job, what) in [("stream", "2 GiB"), ("connect", "a connection and one exchange")] {
        let rounds: Vec<[f64; 3]> =
            (0..9).map(|_| ["direct", "proxy", "port"].map(|way| figure(start(job, way)))).collect();
        let [direct, proxy, forwarded] = [0, 1, 2].map(|way| median(rounds.iter().map(|round| round[way]).collect()));
        report(&format!("{what}, proxy"), proxy, "direct", direct);
        report(&format!("{what}, listed port"), forwarded, "direct", direct);
    }

    let mut child = start("hold", "proxy").stdin(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    println!("the launcher's peak memory with 1000 open connections: {}", measure::peak_memory(&child));
    child.wait().unwrap();

    let hosts: String = (0..20).map(|number| format!("connect \"host{number}.example.com\"\n")).collect();
    let launch = |name, rules: &str| {
        home.sbxc(&[
            "run",
            &home.profile(name, &format!("use \"std/system\"\nwrite \".\"\n{rules}")),
            "--",
            "/bin/true",
        ])
    };
    let [listed, none] = medians(500, [launch("listed", &hosts), launch("none", "")]);
    report("a launch with 20 hosts", listed, "no network", none);
}
