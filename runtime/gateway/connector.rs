//! This program as it runs inside the sandbox: the command behind `SBXC_PROXY_COMMAND`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd as _;
use std::os::unix::fs::MetadataExt as _;
use std::sync::atomic::{AtomicBool, Ordering};

use sbxc_compiler::path::AbsPath;

use super::client::open_tunnel;
use super::probe::probe;
use crate::host::{bytes, cause};

const CONNECT_FLAG: &str = "--sandbox-connect";
const PROBE_FLAG: &str = "--sandbox-probe";

/// Whether this program handles the two flags. One that embeds sbxc does only if it has called `sbxc::init`.
static HANDLES_FLAGS: AtomicBool = AtomicBool::new(false);

/// This program's file, if it can be the connector and a mount target can reach it.
pub(crate) fn program() -> Option<AbsPath> {
    let path = std::env::current_exe().ok().filter(|path| HANDLES_FLAGS.load(Ordering::Relaxed) && path.is_file())?;
    // In the sandbox's namespace, root is bound by the modes of other users' directories.
    let is_root = rustix::process::geteuid().is_root();
    let is_open = |found: std::fs::Metadata| !is_root || found.uid() == 0 || found.mode() & 1 != 0;
    path.ancestors().all(|above| above.metadata().is_ok_and(is_open)).then(|| AbsPath::new(&*bytes(&path)))
}

/// A value for ssh's `ProxyCommand`, which a shell reads after `%` has been expanded.
#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "macOS has `nc`"))]
pub(crate) fn command(program: &AbsPath, proxy: u16) -> Option<String> {
    let path = str::from_utf8(program.bytes()).ok()?;
    let is_plain = |letter: char| letter.is_alphanumeric() || "/._-+@".contains(letter);
    // Users put it between quotes of their own, so it must do without any.
    path.chars().all(is_plain).then(|| format!("{path} {CONNECT_FLAG} {proxy} %h %p"))
}

/// Never returns if that is what this process was started for.
pub(crate) fn become_connector_if_asked() {
    let mut arguments = std::env::args_os().skip(1);
    let job: fn(&[OsString]) -> io::Result<()> = match arguments.next() {
        Some(flag) if flag == CONNECT_FLAG => connect,
        Some(flag) if flag == PROBE_FLAG => probe,
        _ => return HANDLES_FLAGS.store(true, Ordering::Relaxed),
    };
    let outcome = job(&arguments.collect::<Vec<_>>());
    let status = outcome.is_err().into();
    if let Some(error) = outcome.err().filter(|error| error.kind() != io::ErrorKind::BrokenPipe) {
        // One write, or the supervisor's warning could land inside the line.
        let line = format!("sbxc: {}\n", sbxc_compiler::text::visible(cause(error)));
        // There is nowhere left to report this failing.
        let _ = io::stderr().write_all(line.as_bytes());
    }
    std::process::exit(status)
}

/// The host and the port come last, so it does no harm to add `%h %p` to the command again.
fn connect(arguments: &[OsString]) -> io::Result<()> {
    let [proxy, .., host, port] = arguments else { return Err(io::Error::other("it takes a host and a port")) };
    let (tunnel, early) = open_tunnel(proxy, host, port)?;
    let (input, mut output) = (io::stdin(), File::from(io::stdout().as_fd().try_clone_to_owned()?));
    let outward = tunnel.try_clone()?;
    std::thread::Builder::new().spawn(move || pass(input, &outward).and(outward.shutdown(Shutdown::Write)))?;
    output.write_all(&early)?;
    pass(&tunnel, output)
}

/// Not `io::copy`, whose `splice` keeps a pipe locked against its reader while it waits.
fn pass(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        match from.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            read => to.write_all(buffer.get(..read?).unwrap_or_default())?,
        }
    }
}
