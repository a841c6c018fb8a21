//! What interception costs, with curl against a TLS server of this program's, in a network namespace of its own.

#![allow(clippy::unwrap_used, clippy::indexing_slicing, reason = "a benchmark fails by panicking")]

#[cfg(target_os = "linux")]
#[path = "../support/loopback.rs"]
mod loopback;
mod measure;

use std::io::{BufRead as _, BufReader, Write as _};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::Engine as _;
use measure::{Home, median, medians, report};

const HOST: &str = "10.9.0.1:8443";
const BLOCK_BYTES: usize = 64 << 10;
const BLOCKS: usize = 16 << 10;

fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64() * 1000.0
}

fn serve(client: TcpStream, config: Arc<rustls::ServerConfig>) -> std::io::Result<()> {
    client.set_nodelay(true)?;
    let mut client = BufReader::new(rustls::StreamOwned::new(rustls::ServerConnection::new(config).unwrap(), client));
    // Like compressed data, it has every byte.
    let block: Vec<_> =
        (0..BLOCK_BYTES as u32).map(|at| (at.wrapping_mul(at).wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    loop {
        let head: Vec<_> = (&mut client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let (Some(path), client) = (head.first().and_then(|line| line.split([' ', '?']).nth(1)), client.get_mut())
        else {
            return Ok(());
        };
        match path {
            "/large" => {
                write!(client, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", BLOCKS * BLOCK_BYTES)?;
                (0..BLOCKS).try_for_each(|_| client.write_all(&block))?;
            }
            "/events" => {
                client.write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")?;
                for _ in 0..200 {
                    std::thread::sleep(Duration::from_millis(5));
                    let event = format!("{}\n", now());
                    client.write_all(format!("{:x}\r\n{event}\r\n", event.len()).as_bytes())?;
                }
                client.write_all(b"0\r\n\r\n")?;
            }
            _ => client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")?,
        }
    }
}

/// Gives its certificate's authority, in PEM.
fn start_server() -> String {
    let mut params = rcgen::CertificateParams::default();
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    params.distinguished_name.push(rcgen::DnType::CommonName, "authority");
    let issuer = rcgen::CertifiedIssuer::self_signed(params, rcgen::KeyPair::generate().unwrap()).unwrap();
    let key = rcgen::KeyPair::generate().unwrap();
    let leaf = rcgen::CertificateParams::new(["10.9.0.1".into()]).unwrap().signed_by(&key, &issuer).unwrap();
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(key.serialize_der()).into();
    #[expect(deprecated, reason = "sbxc is built with no other provider")]
    let builder = rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = Arc::new(builder.with_single_cert(vec![leaf.into()], key).unwrap());
    let listener = TcpListener::bind(HOST).unwrap();
    std::thread::spawn(move || {
        for (client, config) in listener.incoming().flatten().map(|client| (client, Arc::clone(&config))) {
            std::thread::spawn(|| serve(client, config));
        }
    });
    let text = base64::engine::general_purpose::STANDARD.encode(issuer.der());
    format!("-----BEGIN CERTIFICATE-----\n{text}\n-----END CERTIFICATE-----\n")
}

#[cfg(target_os = "linux")]
fn enter_namespace() {
    use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};
    if std::env::var_os("SBXC_BENCH_INSIDE").is_none() {
        let mut unshare = std::process::Command::new("unshare");
        unshare.args(["--map-current-user", "--keep-caps", "--net"]).arg(std::env::current_exe().unwrap());
        std::process::exit(unshare.env("SBXC_BENCH_INSIDE", "1").status().unwrap().code().unwrap());
    }
    loopback::set_up();
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none }).unwrap();
}

fn main() {
    #[cfg(target_os = "linux")]
    enter_namespace();
    let home = Home::new();
    let authority = home.path().join("authority.pem");
    std::fs::write(&authority, start_server()).unwrap();
    let profile = |name, secret_for: &str| {
        let secret = if secret_for.is_empty() { String::new() } else { format!("secret TOKEN for \"{secret_for}\"") };
        let rules =
            format!("use \"std/system\"\nuse \"std/certificates\"\nconnect \"{HOST}\", \"api.example.com\"\n{secret}");
        home.profile(name, &rules)
    };
    let profiles = [profile("intercepted", HOST), profile("beside", "api.example.com"), profile("tunnel", "")];
    let command = |profile: Option<&String>, program: &str| {
        let mut command =
            profile.map_or_else(|| home.command(program), |profile| home.sbxc(&["run", profile, "--", program]));
        command.env("TOKEN", "sk-ant-api03-0123456789abcdefghijKLMNOPQRSTUVWXYZ").env("SSL_CERT_FILE", &authority);
        command
    };
    let figure = |profile, path: &str| {
        let shown = if path == "events" { "-N" } else { "-o /dev/null -w '%{time_total}\\n'" };
        let script = format!("exec curl -sSf --http1.1 -H \"X-Api-Key: $TOKEN\" {shown} 'https://{HOST}/{path}'");
        let mut child = command(profile, "sh").args(["-c", &script]).stdout(Stdio::piped()).spawn().unwrap();
        let lines =
            BufReader::new(child.stdout.take().unwrap()).lines().map(|line| line.unwrap().parse::<f64>().unwrap());
        let samples = lines.map(|number| if path == "events" { now() - number } else { number * 1000.0 }).collect();
        assert!(child.wait().unwrap().success());
        median(samples)
    };
    let ways = [None, Some(&profiles[0]), Some(&profiles[1]), Some(&profiles[2])];
    for (path, what) in
        [("large", "1 GiB"), ("small?[1-1000]", "a request on a kept connection"), ("events", "an event's delay")]
    {
        let rounds: Vec<_> = (0..7).map(|_| ways.map(|profile| figure(profile, path))).collect();
        let [direct, intercepted, beside, tunnel] =
            [0, 1, 2, 3].map(|way| median(rounds.iter().map(|it| it[way]).collect()));
        report(&format!("{what}, intercepted"), intercepted, "direct", direct);
        report(&format!("{what}, beside a secret"), beside, "a tunnel with no secret", tunnel);
    }
    let [with, without] =
        medians(1000, [&profiles[1], &profiles[2]].map(|profile| command(Some(profile), "/bin/true")));
    report("a launch with a secret", with, "none", without);
}
