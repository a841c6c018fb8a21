//! Whether a network or FUSE file system answers. A call on a dead one never returns.

use std::collections::BTreeMap;
use std::io;
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError, mpsc};
use std::time::Duration;

use sbxc_compiler::host::{Facts, HostError, Mount};
use sbxc_compiler::path::AbsPath;

use super::{cause, os_path};

const PATIENCE: Duration = Duration::from_secs(5);

/// The remote mount points, each with the result of its one check.
pub(super) struct RemoteMounts(BTreeMap<AbsPath, Mutex<Option<Result<(), HostError>>>>);

impl RemoteMounts {
    /// The user could not have started sbxc without those that hold the home and the working directory.
    pub fn new(mounts: &[Mount], facts: &Facts) -> Self {
        let home = facts.home.as_ref().map(|home| AbsPath::new(&**home));
        let is_in_use = |mount: &Mount| home.iter().chain([&facts.cwd]).any(|path| path.is_within(&mount.point));
        let remote = mounts.iter().filter(|mount| mount.remote && !is_in_use(mount));
        Self(remote.map(|mount| (mount.point.clone(), Mutex::default())).collect())
    }

    #[cfg(target_os = "linux")]
    pub fn lie_above(&self, path: &AbsPath) -> bool {
        self.0.keys().any(|point| path.is_within(point))
    }

    /// Fails if `path` is the mount point of one that does not answer. Every lookup passes there first.
    pub fn check(&self, path: &AbsPath) -> Result<(), HostError> {
        let Some(result) = self.0.get(path) else { return Ok(()) };
        let check = || match answers(path) {
            Ok(true) => Ok(()),
            Ok(false) => Err(HostError::Unresponsive(path.clone())),
            Err(error) => Err(HostError::Other(format!("cannot check the file system at `{path}`: {}", cause(error)))),
        };
        result.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert_with(check).clone()
    }
}

/// It takes a process: a thread that waits for a stuck server would keep this one from ending.
fn answers(point: &AbsPath) -> io::Result<bool> {
    let mut command = Command::new("/bin/sh");
    // No cache knows this name.
    command.args(["-c", r#"test -e "$0/.sbxc-$$""#]).arg(os_path(point)).env_clear();
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let ((ended, end), output) = (mpsc::channel(), child.stdout.take());
    std::thread::Builder::new().spawn(move || ended.send(output.map(io::read_to_string)))?;
    if end.recv_timeout(PATIENCE).is_ok() { child.wait().map(|_| true) } else { child.kill().map(|()| false) }
}
