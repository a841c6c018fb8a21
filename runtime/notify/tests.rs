//! The listener against the real kernel, with a thread of the test's own as the command.

use std::os::unix::ffi::OsStrExt as _;
use std::path::Path;
use std::sync::mpsc;

use sbxc_compiler::backend::seccomp::notify;

use super::decode::ARCH;
use super::{Intent, Missed, ObservedCall, Operation, Subscriber, listen};

/// Runs `command` on a thread whose calls go to `subscriber`.
pub(crate) fn observe(subscriber: Box<dyn Subscriber>, command: impl FnOnce() + Send) {
    let (sender, listener) = mpsc::channel();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            rustix::thread::set_no_new_privs(true).unwrap();
            sender
                .send(crate::sys::install_listener(&notify::lower(ARCH, true, None, None, 0).unwrap()).unwrap())
                .unwrap();
            command();
        });
        listen(listener.recv().unwrap(), super::Tap::new(c"no such thread", subscriber)).unwrap();
    });
}

impl Subscriber for mpsc::Sender<Intent> {
    fn is_active(&self) -> bool {
        true
    }

    fn observed(&mut self, call: ObservedCall) {
        self.send(call.intent).unwrap();
    }

    fn missed(&mut self, _: Missed) {}
}

fn intents_of(command: impl FnOnce() + Send) -> Vec<Intent> {
    let (sender, seen) = mpsc::channel::<Intent>();
    observe(Box::new(sender), command);
    seen.iter().collect()
}

fn path(operation: Operation, path: &Path, follow: bool) -> Intent {
    Intent::Path { operation, spelled: path.as_os_str().as_bytes().into(), follow }
}

#[test]
fn each_call_is_read_as_what_it_is_meant_to_do() {
    let directory = tempfile::tempdir().unwrap();
    let [a, b, c] = ["a", "b", "c"].map(|name| directory.path().canonicalize().unwrap().join(name));
    let (handle, long) = (std::fs::File::open(&directory).unwrap(), a.join("x/".repeat(1500)));
    let intents = intents_of(|| {
        std::fs::write(&a, "").unwrap();
        std::fs::File::open(&a).unwrap().metadata().unwrap();
        rustix::fs::renameat(&handle, "a", &handle, "b").unwrap();
        std::os::unix::fs::symlink("b", &c).unwrap();
        std::fs::remove_file(&c).unwrap();
        std::fs::metadata(&long).unwrap_err();
        std::fs::metadata(long.join("y/".repeat(1500))).unwrap_err();
        std::os::unix::net::UnixStream::connect(&b).unwrap_err();
    });
    let expected = [
        path(Operation::Save, &a, true),
        path(Operation::Read, &a, true),
        path(Operation::Remove, &a, false),
        path(Operation::Create, &b, false),
        path(Operation::Create, &c, false),
        path(Operation::Stat, &b, true),
        path(Operation::Remove, &c, false),
        path(Operation::Stat, &long, true),
        path(Operation::Connect, &b, true),
    ];
    assert_eq!(intents, expected);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_numbers_of_the_calls_are_the_c_library_s() {
    use libc::*;
    let numbers: Vec<_> = notify::PathCall::ALL.iter().map(|call| c_long::from(call.number(ARCH).unwrap())).collect();
    assert_eq!(
        numbers,
        [
            SYS_openat,
            SYS_openat2,
            SYS_newfstatat,
            SYS_statx,
            SYS_faccessat,
            SYS_faccessat2,
            SYS_readlinkat,
            SYS_chdir,
            SYS_execve,
            SYS_execveat,
            SYS_mkdirat,
            SYS_mknodat,
            SYS_unlinkat,
            SYS_renameat,
            SYS_renameat2,
            SYS_linkat,
            SYS_symlinkat,
            SYS_truncate,
            SYS_fchmodat,
            SYS_fchmodat2,
            SYS_fchownat,
            SYS_utimensat,
            SYS_connect,
            SYS_bind,
            SYS_open,
            SYS_creat,
            SYS_stat,
            SYS_lstat,
            SYS_access,
            SYS_readlink,
            SYS_mkdir,
            SYS_mknod,
            SYS_rmdir,
            SYS_unlink,
            SYS_rename,
            SYS_link,
            SYS_symlink,
            SYS_chmod,
            SYS_chown,
            SYS_lchown,
            SYS_fchmod,
            SYS_fchown,
            SYS_setxattr,
            SYS_lsetxattr,
            SYS_fsetxattr,
            SYS_removexattr,
            SYS_lremovexattr,
            SYS_fremovexattr,
            SYS_utime,
            SYS_utimes,
            SYS_futimesat
        ]
    );
}
