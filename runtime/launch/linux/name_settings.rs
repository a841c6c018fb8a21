//! What the sandbox has in place of the host's settings for looking names up, so that each lookup reaches the gateway.

use sbxc_compiler::eval::{Evaluator, Reading, View};
use sbxc_compiler::host::{FileKind, Host as _};
use sbxc_compiler::ir::Policy;
use sbxc_compiler::locate::{End, Locator};
use sbxc_compiler::path::AbsPath;

use crate::host::Machine;

/// Lists that block advertisements are larger. Such a file stays as it is.
const FILE_BYTES: usize = 256 << 10;

/// Gives the text to show in place of the host's, if that will not do.
type Rewrite = fn(&str) -> Option<String>;

/// A file that the sandbox lacks needs nothing: programs then ask the loopback.
pub(in crate::launch) fn replacements(policy: &Policy, machine: &Machine) -> Vec<(AbsPath, Vec<u8>)> {
    let (mut locator, evaluator) = (Locator::new(machine), Evaluator::new(policy, Reading::Effective));
    let replace = |(path, rewrite): (&str, Rewrite)| {
        let found = locator.locate(path.as_bytes()).ok().filter(|found| found.end == End::Present(FileKind::File))?;
        let path = Some(found.route.path).filter(|path| evaluator.view(path) == View::READ)?;
        let text = rewrite(&String::from_utf8_lossy(&machine.read(&path, FILE_BYTES).ok()?))?;
        Some((path, text.into_bytes()))
    };
    let files: [(_, Rewrite); 3] =
        [("/etc/resolv.conf", servers), ("/etc/hosts", hosts), ("/etc/nsswitch.conf", sources)];
    files.into_iter().filter_map(replace).collect()
}

fn servers(_: &str) -> Option<String> {
    Some("nameserver 127.0.0.1\nsearch .\n".into())
}

/// The address that it gives another machine cannot be reached from inside.
fn hosts(text: &str) -> Option<String> {
    let system = rustix::system::uname();
    let own = system.nodename().to_string_lossy();
    let stays = |line: &&str| {
        let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
        let is_local = |address: std::net::IpAddr| address.is_loopback() || address.is_unspecified();
        words.next().and_then(|word| word.parse().ok()).is_none_or(is_local)
            || words.any(|name| name == own || name.starts_with("ip6-"))
    };
    let kept: String = text.split_inclusive('\n').filter(stays).collect();
    (kept != text).then_some(kept)
}

fn sources(text: &str) -> Option<String> {
    let line = text.lines().find(|line| line.trim_start().starts_with("hosts:"))?;
    (!line.split_whitespace().any(|word| word == "dns")).then(|| text.replacen(line, "hosts: files dns", 1))
}
