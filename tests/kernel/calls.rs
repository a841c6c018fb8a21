//! What runs inside the sandbox for [`crate::transparency`]: seeded sequences of file calls, and the trees that they leave.

use std::fmt::Debug;
use std::os::fd::{AsFd as _, AsRawFd as _, BorrowedFd, OwnedFd};
use std::os::unix::fs::{MetadataExt as _, PermissionsExt as _};
use std::path::{Path, PathBuf};

use rustix::fs::{
    self, AtFlags, CWD, FileType, Mode, OFlags, RenameFlags, ResolveFlags, Timespec, Timestamps, XattrFlags,
};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketType};

use crate::rng::Rng;

/// With this variable set, the test binary makes the calls. It holds the first seed, their number, and a new directory.
pub const VARIABLE: &str = "SBXC_CALLS";
pub const PREFIX: &str = "call: ";
const CALLS: usize = 150;
/// The times that calls set are earlier than this.
const LONG_AGO: i64 = 1000;

pub fn serve() -> bool {
    let Ok(order) = std::env::var(VARIABLE) else { return false };
    let [first, count, top] = order.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!("{order}") };
    let first: u64 = first.parse().unwrap();
    let top = top.replace(IN_TMPDIR, std::env::temp_dir().to_str().unwrap());
    for seed in first..first + count.parse::<u64>().unwrap() {
        let top = Path::new(&top).join(seed.to_string());
        // Deep enough for `..` to stay inside.
        let base = top.join("x/x/x/x/x/x/x/x");
        rustix::process::umask(Mode::from_raw_mode(0o022));
        std::fs::create_dir_all(base.join("a")).unwrap();
        std::env::set_current_dir(&base).unwrap();
        let mut caller = Caller { rng: Rng(seed), base, open: Vec::new(), lines: Vec::new() };
        (0..CALLS).for_each(|_| caller.call());
        describe(&top, &mut caller.lines);
        caller
            .lines
            .iter()
            .for_each(|line| println!("\n{PREFIX}{seed}: {}", line.replace(top.to_str().unwrap(), "TOP")));
    }
    true
}

fn describe(path: &Path, lines: &mut Vec<String>) {
    let found = path.symlink_metadata().unwrap();
    if !found.is_symlink() {
        std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o700)).unwrap();
    }
    let mut value = [0; 16];
    let attribute = fs::lgetxattr(path, "user.a", &mut value).map(|length| value[..length].to_vec());
    let contents = found.is_file().then(|| std::fs::read(path).unwrap());
    let time = Some((found.mtime(), found.mtime_nsec())).filter(|(seconds, _)| *seconds < LONG_AGO);
    let (mode, links, target) = (found.mode(), found.nlink(), path.read_link().ok());
    lines.push(format!("{path:?} has mode {mode:o}, {links} links, {time:?}, {target:?}, {attribute:?}, {contents:?}"));
    if found.is_dir() {
        let mut children: Vec<_> = path.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
        children.sort();
        children.iter().for_each(|child| describe(child, lines));
    }
}

/// Whether each directory at or beneath a path can be read and searched.
fn is_listable(at: BorrowedFd<'_>, path: &str) -> bool {
    let path = path.trim_end_matches('/');
    if !fs::statat(at, path, AtFlags::SYMLINK_NOFOLLOW).is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_dir()) {
        return true;
    }
    let Ok(directory) = fs::openat(at, format!("{path}/."), OFlags::RDONLY, Mode::empty()) else { return false };
    let names = fs::Dir::read_from(&directory).unwrap().map(|it| it.unwrap().file_name().to_str().unwrap().to_owned());
    names.filter(|name| name != "." && name != "..").all(|name| is_listable(directory.as_fd(), &name))
}

struct Caller {
    rng: Rng,
    base: PathBuf,
    open: Vec<OwnedFd>,
    lines: Vec<String>,
}

impl Caller {
    fn log(&mut self, call: String, result: Result<impl Debug, Errno>) {
        self.lines.push(format!("{call} = {result:?}"));
    }

    fn descriptor(&mut self) -> Option<usize> {
        (!self.open.is_empty()).then(|| self.rng.below(self.open.len()))
    }

    fn path(&mut self) -> String {
        let mut names: Vec<_> =
            (0..=self.rng.below(5) / 2).map(|_| self.rng.pick(&["a", "a", "a", "b", "c", "d"])).collect();
        if self.rng.one_in(8) {
            names.insert(self.rng.below(names.len() + 1), self.rng.pick(&[".", "..", ""]));
        }
        let relative = names.join("/").trim_start_matches('/').to_owned() + if self.rng.one_in(12) { "/" } else { "" };
        match (self.rng.below(40), self.descriptor()) {
            (0..=3, _) => format!("{}/{relative}", self.base.display()),
            (4, _) => format!("/proc/self/cwd/{relative}"),
            (5 | 6, Some(index)) => format!("/proc/self/fd/{}", self.open[index].as_raw_fd()),
            (7, Some(index)) => format!("/dev/fd/{}/{relative}", self.open[index].as_raw_fd()),
            (8, _) if self.rng.one_in(3) => self.rng.pick(&[String::new(), "n".repeat(300), "a/".repeat(3000)]),
            _ => relative,
        }
    }

    fn mode(&mut self) -> Mode {
        let mode = self.rng.pick(&[0o777, 0o777, 0o755, 0o755, 0o700, 0o666, 0o644, 0o4711, 0o500, 0]);
        Mode::from_raw_mode(if std::env::var_os(HAS_GIT).is_some() { mode | 0o100 } else { mode })
    }

    fn some<T: Clone + FromIterator<T>>(&mut self, odds: usize, flags: &[T]) -> T {
        flags.iter().filter(|_| self.rng.one_in(odds)).cloned().collect()
    }

    fn call(&mut self) {
        let (index, path, other, mode) = (self.descriptor(), self.path(), self.path(), self.mode());
        let held = index.map(|index| self.open[index].try_clone().unwrap());
        let file = held.as_ref().map(OwnedFd::as_fd);
        let at = file.filter(|_| self.rng.one_in(6)).unwrap_or(CWD);
        let on = format!("{:?} {path:?}", index.filter(|_| at.as_raw_fd() != CWD.as_raw_fd()));
        let names_link = [&path, &other].iter().any(|path| path.starts_with("/proc/self/fd/"));
        let is_hosts_link = names_link && std::env::var_os(NO_NAMESPACES).is_some();
        let follow = if is_hosts_link { AtFlags::empty() } else { self.some(2, &[AtFlags::SYMLINK_NOFOLLOW]) };
        let time =
            Timespec { tv_sec: self.rng.below(LONG_AGO as usize) as i64, tv_nsec: self.rng.pick(&[0, 7, 1 << 40]) };
        let times = Timestamps { last_access: time, last_modification: time };
        let (call, result) = match (self.rng.below(34), file) {
            (0..=7, _) => return self.open(at, &path, &on, mode),
            (8..=10, _) => (format!("mkdir {on} {mode:?}"), fs::mkdirat(at, &path, mode)),
            (11, _) => (format!("mkfifo {on} {mode:?}"), fs::mknodat(at, &path, FileType::Fifo, mode, 0)),
            (12 | 13, _) => (format!("symlink {on} to {other:?}"), fs::symlinkat(&other, at, &path)),
            (14..=18 | 28, _) if is_hosts_link => return,
            (14 | 15, _) => {
                let flags = self.some(2, &[AtFlags::SYMLINK_FOLLOW]);
                (format!("link {on} {other:?} {flags:?}"), fs::linkat(at, &path, CWD, &other, flags))
            }
            (16..=18, _)
                if std::env::var_os(HAS_GLOB).is_some() && !(is_listable(at, &path) && is_listable(CWD, &other)) =>
            {
                return;
            }
            (16..=18, _) => {
                let flags = self.some(5, &[RenameFlags::NOREPLACE, RenameFlags::EXCHANGE]);
                (format!("rename {on} {other:?} {flags:?}"), fs::renameat_with(at, &path, CWD, &other, flags))
            }
            (19, _) => (format!("unlink {on}"), fs::unlinkat(at, &path, AtFlags::empty())),
            (20, _) => (format!("rmdir {on}"), fs::unlinkat(at, &path, AtFlags::REMOVEDIR)),
            (21, _) => {
                let result =
                    nix::unistd::truncate(path.as_str(), 3).map_err(|errno| Errno::from_raw_os_error(errno as i32));
                (format!("truncate {path:?}"), result)
            }
            (22, _) => (format!("chmod {on} {mode:?}"), fs::chmodat(at, &path, mode, AtFlags::empty())),
            (23, Some(file)) => (format!("fchmod {index:?} {mode:?}"), fs::fchmod(file, mode)),
            (24, _) => (format!("chown {on}"), fs::chownat(at, &path, None, Some(rustix::process::getgid()), follow)),
            (25, _) => (format!("utimensat {on} {time:?} {follow:?}"), fs::utimensat(at, &path, &times, follow)),
            (26, Some(file)) => (format!("futimens {index:?} {time:?}"), fs::futimens(file, &times)),
            (27, Some(file)) if self.rng.one_in(2) => {
                (format!("fsetxattr {index:?}"), fs::fsetxattr(file, "user.a", b"f", XattrFlags::CREATE))
            }
            (27, _) => (format!("setxattr {path:?}"), fs::setxattr(&path, "user.a", b"v", XattrFlags::empty())),
            (28, _) => (format!("lremovexattr {path:?}"), fs::lremovexattr(&path, "user.a")),
            (29, _) => return self.bind(&path),
            (30, _) => {
                rustix::process::umask(Mode::from_raw_mode(self.rng.pick(&[0, 0o022, 0o027, 0o077])));
                return;
            }
            (31, Some(file)) => {
                (format!("flock {index:?}"), fs::flock(file, fs::FlockOperation::NonBlockingLockExclusive))
            }
            (32, Some(_)) => return drop(self.open.swap_remove(index.unwrap())),
            _ => {
                let directory = self.base.join(self.rng.pick(&["", "", "a"]));
                (format!("chdir {directory:?}"), rustix::process::chdir(&directory))
            }
        };
        self.log(call, result);
    }

    fn open(&mut self, at: BorrowedFd<'_>, path: &str, on: &str, mode: Mode) {
        let rare = [OFlags::DIRECTORY, OFlags::NOFOLLOW, OFlags::TMPFILE, OFlags::PATH, OFlags::NONBLOCK, OFlags::SYNC];
        let mut flags = self.rng.pick(&[OFlags::RDONLY, OFlags::WRONLY, OFlags::RDWR])
            | self.some(2, &[OFlags::CREATE, OFlags::CLOEXEC])
            | self.some(4, &[OFlags::EXCL, OFlags::TRUNC, OFlags::APPEND])
            | self.some(12, &rare);
        if fs::statat(at, path, AtFlags::empty()).is_ok_and(|found| FileType::from_raw_mode(found.st_mode).is_fifo()) {
            flags |= OFlags::NONBLOCK;
        }
        let restrictions = [
            ResolveFlags::BENEATH,
            ResolveFlags::IN_ROOT,
            ResolveFlags::NO_SYMLINKS,
            ResolveFlags::NO_MAGICLINKS,
            ResolveFlags::NO_XDEV,
        ];
        let resolve =
            self.rng.one_in(5).then(|| self.some(4, &restrictions)).filter(|_| std::env::var_os(NO_OPENAT2).is_none());
        if path.starts_with("/proc/self/fd/") && std::env::var_os(NO_NAMESPACES).is_some() {
            flags -= OFlags::NOFOLLOW;
        }
        let opened = match resolve {
            Some(resolve) => {
                fs::openat2(at, path, flags, if flags.contains(OFlags::CREATE) { mode } else { Mode::empty() }, resolve)
            }
            None => fs::openat(at, path, flags, mode),
        };
        let state = opened.map(|file| {
            // The broker has found the file already, so it opens it without these.
            let kept = fs::fcntl_getfl(&file).unwrap() - OFlags::NOFOLLOW;
            let (read, written) = (rustix::io::read(&file, &mut [0; 2]), rustix::io::write(&file, b"text"));
            let state = (file.as_raw_fd(), kept, rustix::io::fcntl_getfd(&file), read, written);
            self.open.push(file);
            state
        });
        self.log(format!("open {on} {flags:?} {mode:?} {resolve:?}"), state);
    }

    fn bind(&mut self, path: &str) {
        let Some(address) = SocketAddrUnix::new(path).ok().filter(|_| !path.is_empty()) else { return };
        let socket = rustix::net::socket(AddressFamily::UNIX, SocketType::STREAM, None).unwrap();
        // Only a path that leads straight down keeps its spelling.
        let is_straight = !path.contains("..")
            && !path.starts_with("/proc")
            && !path.starts_with("/dev")
            && !Path::new(path).ancestors().any(Path::is_symlink);
        let name = || SocketAddrUnix::try_from(rustix::net::getsockname(&socket).unwrap()).unwrap();
        let result = rustix::net::bind(&socket, &address).map(|()| is_straight.then(|| name() == address));
        self.log(format!("bind {path:?}"), result);
    }
}

/// Set where the broker makes the kernel seem to lack that call.
pub const NO_OPENAT2: &str = "SBXC_CALLS_NO_OPENAT2";
/// Set where the broker refuses to move a directory that it cannot search.
pub const HAS_GLOB: &str = "SBXC_CALLS_HAS_GLOB";
/// Set where it refuses a change beneath a directory that it cannot search.
pub const HAS_GIT: &str = "SBXC_CALLS_HAS_GIT";
/// Set where the links in `/proc` are the host's. A change to one fails in any case, but with another error.
pub const NO_NAMESPACES: &str = "SBXC_CALLS_NO_NAMESPACES";
/// Stands for the value of that variable in the directory's path.
pub const IN_TMPDIR: &str = "$TMPDIR";
