//! The `bwrap` target under `sbxc run`: bubblewrap builds the sandbox, and sbxc is its init.
//!
//! bubblewrap starts with an empty environment and gets its arguments through a descriptor. This
//! program, its loader and its libraries are reached through descriptors too, so the init needs
//! nothing from the policy.

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io::{Read as _, Write as _};
use std::os::fd::{AsFd as _, AsRawFd as _, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt as _;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::signal::SigSet;
use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::Pid;
use sbxc_compiler::eval::{Evaluator, Reading};
use sbxc_compiler::host::{FileKind, Host as _, Identity};
use sbxc_compiler::programs;
use sbxc_compiler::target::bwrap::{self, FIRST_INPUT_DESCRIPTOR};
use sbxc_compiler::target::mounts::{Action, Role};
use serde::{Deserialize, Serialize};

use super::command::{Program, Spec};
use super::wire::{Fault, Stage};
use super::{Launch, c_string, init, memory_file};
use crate::host::{cause, os_path};
use crate::launch::Failure;
use crate::sys::{self, ArgumentArea, Detached};

const INIT_FLAG: &str = "--sandbox-init";

/// Whether this program becomes the init when it is started with [`INIT_FLAG`].
static CAN_BE_INIT: AtomicBool = AtomicBool::new(false);

#[derive(Serialize, Deserialize)]
struct Orders {
    spec: Spec,
    control: RawFd,
    streams: [RawFd; 3],
    checks: Vec<Check>,
}

/// bubblewrap mounts by name and follows symlinks, so the init looks at the result.
#[derive(Serialize, Deserialize)]
struct Check {
    step: usize,
    path: CString,
    expected: Expected,
}

#[derive(Serialize, Deserialize)]
enum Expected {
    Same(Identity),
    /// Or gone, if it went before it could be bound.
    Sibling(Option<Identity>),
    Directory {
        mode: u32,
    },
    MaskFile,
}

/// Descriptors that bubblewrap inherits.
#[derive(Default)]
struct Passed(Vec<OwnedFd>);

impl Passed {
    fn add(&mut self, fd: impl Into<OwnedFd>) -> RawFd {
        let fd = fd.into();
        let number = fd.as_raw_fd();
        self.0.push(fd);
        number
    }

    /// A pipe where that will do, since a file counts against the limit on file size.
    fn feed(&mut self, bytes: &[u8]) -> std::io::Result<RawFd> {
        let (reader, mut writer) = std::io::pipe()?;
        if rustix::pipe::fcntl_setpipe_size(&writer, bytes.len().max(1)).is_ok_and(|room| room >= bytes.len()) {
            writer.write_all(bytes)?;
            // A child of another thread may hold the write end, but only until its `exec`.
            return Ok(self.add(reader));
        }
        Ok(self.add(memory_file(bytes)?))
    }

    fn path_to(&mut self, path: &OsStr) -> std::io::Result<String> {
        let file = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        Ok(format!("/proc/self/fd/{}", self.add(file)))
    }

    /// The words that start this program.
    fn own_program(&mut self) -> std::io::Result<Vec<String>> {
        let (mut words, mut libraries) = (Vec::new(), Vec::new());
        for (path, is_loader) in sys::shared_objects() {
            let path = self.path_to(OsStr::from_bytes(path.as_bytes()))?;
            if is_loader { words.push(path) } else { libraries.push(path) }
        }
        if !words.is_empty() && !libraries.is_empty() {
            words.extend(["--preload".into(), libraries.join(":")]);
        }
        words.push(self.path_to("/proc/self/exe".as_ref())?);
        Ok(words)
    }
}

/// bubblewrap's process, and what it prints.
pub(super) fn spawn(launch: &Launch<'_>, control: OwnedFd) -> Result<(Pid, File), Failure> {
    if !CAN_BE_INIT.load(Ordering::Relaxed) {
        return Err(Failure::Unavailable("this program does not call `sbxc::init` at the start of `main`".into()));
    }
    let evaluator = Evaluator::new(launch.policy, Reading::Effective);
    let Some((_, program)) = programs::find(&evaluator, launch.machine, "bwrap").next() else {
        return Err(Failure::Unavailable(
            "there is no `bwrap` outside the directories that the profile makes writable; install bubblewrap".into(),
        ));
    };
    let checks = checks(launch)?;
    let start = || {
        let mut passed = Passed::default();
        let seccomp = passed.feed(&launch.plan.seccomp.program)?;
        let inputs =
            launch.inputs.iter().map(|input| input.as_ref().map(|fd| Ok(passed.add(fd.try_clone()?))).transpose());
        let inputs: Vec<Option<RawFd>> = inputs.collect::<std::io::Result<_>>()?;
        let input = |index: usize| inputs.get(index).copied().flatten();
        let mut groups = bwrap::arguments(launch.plan, |usual| {
            usual.checked_sub(FIRST_INPUT_DESCRIPTOR).and_then(input).unwrap_or(seccomp) as usize
        });
        groups.retain(|group| group.input.is_none_or(|index| input(index).is_some()));
        let words: Vec<u8> = bwrap::flatten(&groups).iter().flat_map(|word| word.iter().copied().chain([0])).collect();
        let arguments = passed.feed(&words)?;

        let [input, output, error] =
            launch.streams.map(|stream| Ok::<_, std::io::Error>(passed.add(stream.try_clone_to_owned()?)));
        let orders = Orders {
            spec: launch.spec.clone(),
            control: passed.add(control),
            streams: [input?, output?, error?],
            checks,
        };
        let orders = passed.feed(&serde_json::to_vec(&orders)?)?;
        let mut command = std::process::Command::new(os_path(&program));
        command.args(["--args", &arguments.to_string(), "--as-pid-1", "--"]).args(passed.own_program()?);
        command.args([INIT_FLAG, &orders.to_string()]).env_clear();
        // bubblewrap makes the terminal on its output `/dev/console`, where `ttyname` finds it.
        let terminal = launch.streams.into_iter().find(|stream| rustix::termios::isatty(stream));
        let terminal = terminal.map(|stream| stream.try_clone_to_owned()).transpose()?;
        let (complaints, stderr) = std::io::pipe()?;
        command.stdin(Stdio::null()).stdout(terminal.map_or_else(Stdio::null, Stdio::from)).stderr(stderr);
        // With every signal blocked, bubblewrap does not die of a Ctrl-C that is for the command.
        sys::isolate(&mut command, passed.0.iter().map(OwnedFd::as_raw_fd).collect(), SigSet::all())?;
        let pid = Pid::from_child(&command.spawn()?);
        Ok::<_, std::io::Error>((pid, OwnedFd::from(complaints).into()))
    };
    start().map_err(|error| Failure::Unavailable(format!("cannot start `{program}`: {}", cause(error))))
}

/// Also looks at the host one last time: bubblewrap would create a mount point that has vanished.
fn checks(launch: &Launch<'_>) -> Result<Vec<Check>, Failure> {
    let steps = &launch.plan.mounts.steps;
    let mut checks = Vec::new();
    for (index, step) in steps.iter().enumerate() {
        let now = || launch.machine.stat(&step.path).ok().flatten();
        let changed = || Failure::Changed(format!("`{}` has changed", step.path));
        let expected = match step.action {
            // A mount point is left alone, as it may be dead, and cannot become a symlink.
            Action::Bind { role: Role::Sibling, .. }
                if launch.machine.mounts().is_ok_and(|all| all.iter().any(|m| m.point == step.path)) =>
            {
                continue;
            }
            Action::Bind { role: Role::Sibling, .. } => Expected::Sibling(now().map(|found| found.identity)),
            Action::Bind { identity, .. } => {
                let found = now().filter(|found| found.kind != FileKind::Symlink).ok_or_else(changed)?;
                Expected::Same(identity.unwrap_or(found.identity))
            }
            Action::MaskDirectory => Expected::Directory { mode: 0 },
            Action::Tmpfs { mode } => Expected::Directory { mode },
            Action::MaskFile => Expected::MaskFile,
            _ => continue,
        };
        if !step.create && now().is_none_or(|found| found.kind == FileKind::Symlink) {
            return Err(changed());
        }
        let covered = steps
            .get(index + 1)
            .is_some_and(|next| next.path == step.path && matches!(next.action, Action::Copy { .. }));
        checks.extend((!covered).then(|| Check { step: index, path: c_string(step.path.bytes()), expected }));
    }
    Ok(checks)
}

impl Check {
    fn run(&self) -> Result<(), Errno> {
        let file = match (super::mounts::open(rustix::fs::CWD, &self.path, OFlags::empty()), &self.expected) {
            (Err(Errno::NOENT), Expected::Sibling(_)) => return Ok(()),
            (file, _) => file?,
        };
        let found = rustix::fs::fstat(file)?;
        let (identity, kind) =
            (Identity { device: found.st_dev, inode: found.st_ino }, FileType::from_raw_mode(found.st_mode));
        let fits = match self.expected {
            Expected::Same(expected) => identity == expected,
            Expected::Sibling(expected) => Some(identity) == expected,
            Expected::Directory { mode } => kind.is_dir() && found.st_mode & 0o777 == mode,
            Expected::MaskFile => kind.is_char_device(),
        };
        if fits { Ok(()) } else { Err(Errno::STALE) }
    }
}

/// What bubblewrap said before it gave up.
pub(super) fn complaint(stderr: File) -> String {
    let mut text = Vec::new();
    // Whatever was read before an error is still the best account that there is.
    let _ = rustix::fs::fcntl_setfl(&stderr, OFlags::NONBLOCK).map(|()| stderr.take(4096).read_to_end(&mut text));
    String::from_utf8_lossy(&text).trim().to_owned()
}

/// Becomes the init, never to return, if that is what this process was started for.
pub(crate) fn become_init_if_asked() {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_none_or(|flag| flag != INIT_FLAG) || !rustix::process::getpid().is_init() {
        return CAN_BE_INIT.store(true, Ordering::Relaxed);
    }
    let mut read = || -> std::io::Result<(Orders, OwnedFd)> {
        let number = arguments
            .next()
            .and_then(|number| number.to_str()?.parse().ok())
            .ok_or(std::io::ErrorKind::InvalidInput)?;
        let orders: Orders = serde_json::from_reader(std::io::BufReader::new(File::from(sys::duplicate(number)?)))?;
        let control = sys::duplicate(orders.control)?;
        Ok((orders, control))
    };
    match read() {
        Ok((orders, control)) => {
            sys::detach(|detached| init::conclude(control.as_fd(), serve(detached, &orders, &control)))
        }
        Err(error) => {
            // This goes to the launcher, as bubblewrap's complaint.
            let _ = writeln!(std::io::stderr(), "the init cannot read its orders: {error}");
            sys::exit(125)
        }
    }
}

fn serve(detached: &Detached, orders: &Orders, control: &OwnedFd) -> Result<(), Fault> {
    SigSet::all().thread_set_mask().map_err(sys::errno).map_err(Stage::Process.failed())?;
    detached.wipe(&ArgumentArea::find().map_err(|_| Stage::Process.failed()(Errno::IO))?, init::TITLE.to_bytes());
    orders.checks.iter().try_for_each(|check| check.run().map_err(Stage::Check.at(check.step)))?;
    let [input, output, error] = orders.streams.map(|number| sys::duplicate(number).map_err(Stage::Streams.failed()));
    init::attach([input?.as_fd(), output?.as_fd(), error?.as_fd()])?;
    init::run(detached, &Program::new(&orders.spec), control.as_fd())
}
