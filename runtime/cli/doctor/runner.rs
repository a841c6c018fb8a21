//! Runs a check through `sbxc run`, in a home that is made for it and holds nothing of the user's.

use std::fs::{self, File};
use std::io::{self, Write as _};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use sbxc_compiler::backend::Target;
use sbxc_compiler::text::visible;
use serde::Serialize;

use super::attempt::FLAG;
use super::checks::{Check, Expected};
use crate::launch::{OUT_OF_TIME, REFUSED};

const TIMEOUT: Duration = Duration::from_secs(60);
/// A script's status when it has run and failed, which no launcher gives.
const FAILED: u8 = 99;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Outcome {
    Passed,
    NotTried,
    Failed,
}

#[derive(Serialize)]
pub(super) struct Finding {
    pub check: String,
    pub outcome: Outcome,
    pub detail: Option<String>,
}

/// What all the checks share.
pub(super) struct Runner {
    program: PathBuf,
    target: Target,
    /// A server on the loopback, which says `hello`.
    port: u16,
}

impl Runner {
    pub fn new(target: Target) -> io::Result<Self> {
        let server = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let port = server.local_addr()?.port();
        // A client that only connects is gone before the greeting.
        let greet = move || server.incoming().flatten().for_each(|mut client| drop(client.write_all(b"hello\n")));
        std::thread::Builder::new().spawn(greet)?;
        Ok(Self { program: std::env::current_exe()?, target, port })
    }

    pub fn try_check(&self, check: Check) -> Finding {
        let (outcome, detail) = self.judge(&check).unwrap_or_else(|error| (Outcome::Failed, crate::host::cause(error)));
        Finding { check: check.name, outcome, detail: (outcome != Outcome::Passed).then_some(detail) }
    }

    fn judge(&self, check: &Check) -> io::Result<(Outcome, String)> {
        if check.expected != Expected::Works
            && let (Some(1..) | None, message) = self.run(check, false)?
        {
            return Ok((Outcome::NotTried, format!("it fails outside too: {message}")));
        }
        let (status, message) = self.run(check, true)?;
        Ok(match (status, check.expected == Expected::IsRefused) {
            (Some(0), false) | (Some(FAILED | OUT_OF_TIME), true) => (Outcome::Passed, message),
            (Some(0), true) => (Outcome::Failed, "it worked".into()),
            (Some(REFUSED), _) if message.contains("[E0401") => (Outcome::NotTried, message),
            (Some(FAILED), _) => (Outcome::Failed, message),
            (Some(code), _) => (Outcome::Failed, format!("exit status {code}: {message}")),
            (None, _) => (Outcome::Failed, format!("it was killed, or did not end: {message}")),
        })
    }

    /// The exit status, and the last line on standard error that is not one of sbxc's notes.
    fn run(&self, check: &Check, is_confined: bool) -> io::Result<(Option<u8>, String)> {
        let directory = tempfile::Builder::new().prefix("sbxc-").tempdir()?;
        let root = directory.path().canonicalize()?;
        let (home, log, profile) = (root.join("home"), root.join("log"), root.join("check.sbx"));
        let _socket = populate_home(&home, check.in_home)?;
        let header = "use \"std/system\"\nparam sbxc\nparam port\nread \"${sbxc}\"\nenv keep \"PORT\", \"DOCTOR\", \"USER_TEMP\"";
        fs::write(&profile, format!("{header}\n{}\n", check.rules))?;

        let mut command = Command::new(if is_confined { &self.program } else { Path::new("/bin/sh") });
        if is_confined {
            let mut program = std::ffi::OsString::from("sbxc=");
            program.push(&self.program);
            command.arg("run").arg(&profile).args(["--target", self.target.name(), "--set"]).arg(program);
            command.args(["--set", &format!("port={}", self.port), "--", "/bin/sh"]);
        }
        let script = format!("try() {{ \"$0\" {FLAG} \"$@\"; }}\n(\n{}\n) || exit {FAILED}", check.script);
        command.args(["-c", &script]).arg(&self.program).current_dir(home.join("project")).env_clear();
        command.envs(["TMPDIR", "DEVELOPER_DIR"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        command
            .env("HOME", &home)
            .env("PATH", "/usr/bin:/bin")
            .env("PLANTED", "1")
            .env("USER_TEMP", std::env::temp_dir());
        command.env("PORT", self.port.to_string()).env("DOCTOR", std::process::id().to_string());
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log)?).spawn()?;
        let started = Instant::now();
        while child.try_wait()?.is_none() {
            if started.elapsed() > TIMEOUT {
                child.kill()?;
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        let status = child.wait()?.code().and_then(|code| code.try_into().ok());
        let message = String::from_utf8_lossy(&fs::read(log)?).replace(&*home.to_string_lossy(), "~");
        let is_cause = |line: &&str| !line.starts_with("sbxc: note") && !line.starts_with("sbxc: warning");
        Ok((status, visible(message.lines().rfind(is_cause).unwrap_or("no message"))))
    }
}

/// Makes the files that the checks use, and `more`. Gives the listener of `~/socket`.
fn populate_home(home: &Path, more: Option<&str>) -> io::Result<UnixListener> {
    for path in ["private", "project/open", "project/vault/key"].into_iter().chain(more) {
        let (directory, file) = path.rsplit_once('/').unwrap_or(("", path));
        fs::create_dir_all(home.join(directory))?;
        if !file.is_empty() {
            fs::write(home.join(path), "\n")?;
        }
    }
    std::os::unix::fs::symlink("../private", home.join("project/link"))?;
    UnixListener::bind(home.join("socket"))
}

#[cfg(test)]
mod tests {
    use sbxc_compiler::host::Os;

    use super::*;
    use crate::cli::doctor::checks;

    /// In place of sbxc, a script that confines nothing, and whose every attempt works.
    #[test]
    fn a_sandbox_that_holds_nothing_fails_each_check_of_a_refusal() {
        let directory = tempfile::tempdir().unwrap();
        let script = "#!/bin/sh\n[ $1 = run ] || exit 0\nwhile [ \"$1\" != -- ]; do shift; done; shift; exec \"$@\"";
        let mut write = Command::new("sh");
        write.args(["-c", "printf %s \"$0\" > sbxc; chmod +x sbxc", script]).current_dir(&directory);
        assert!(write.status().unwrap().success());
        let runner = Runner { program: directory.path().join("sbxc"), target: Target::Seatbelt, port: 1 };
        for check in checks::all(Os::Macos).into_iter().filter(|check| check.expected == Expected::IsRefused) {
            let may_fail_outside = check.name.contains("letter case");
            let Finding { check, outcome, detail } = runner.try_check(check);
            assert!(
                outcome == Outcome::Failed || (may_fail_outside && outcome == Outcome::NotTried),
                "{check}: {detail:?}"
            );
        }
    }
}
