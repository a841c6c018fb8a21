//! The launcher's controlling terminal, which it may lend to the command's process group.

use std::fs::File;

pub(super) struct Terminal(File);

impl Terminal {
    pub fn open() -> Option<Self> {
        use std::os::unix::fs::OpenOptionsExt as _;
        File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/tty").ok().map(Self)
    }

    pub fn is_ours(&self) -> bool {
        let ours = nix::unistd::getpgrp();
        nix::unistd::tcgetpgrp(&self.0).is_ok_and(|group| group == ours && ours.as_raw() != 0)
    }

    /// Takes the terminal back from a group of the sandbox's, which has stopped or is gone.
    pub fn reclaim(&self, is_gone: bool) {
        let vanished = |group| nix::sys::signal::killpg(group, None) == Err(nix::Error::ESRCH);
        if !is_gone || nix::unistd::tcgetpgrp(&self.0).is_ok_and(|group| group.as_raw() == 0 || vanished(group)) {
            // A terminal that has hung up no longer matters.
            let _ = nix::unistd::tcsetpgrp(&self.0, nix::unistd::getpgrp());
        }
    }
}
