//! A throw-away home and project, and the real binary run in them.

#![allow(dead_code, reason = "each test crate uses a part of it")]

#[cfg(target_os = "linux")]
mod container;
#[cfg(target_os = "linux")]
pub mod lab;
#[cfg(target_os = "linux")]
mod loopback;
mod ran;
mod requirement;
mod watchdog;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{BufRead as _, BufReader, Write as _};
use std::os::unix::fs::PermissionsExt as _;
use std::os::unix::process::CommandExt as _;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{SigHandler, Signal};
pub use ran::Ran;
#[allow(unused_imports, reason = "each test crate uses a part of it")]
pub use requirement::{BROKER, BWRAP, GIT, PYTHON3, Requirement, TOOLS, cannot_run, have, have_all, require, skip};
use watchdog::Watchdog;

/// An ordinary user, for when the tests run as root.
const ORDINARY: u32 = 61234;
pub const PATH: &str = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Launcher {
    Native,
    Bwrap,
    Landlock,
    Seatbelt,
    /// `sbxc compile`, and then `sh`.
    Script,
}

impl Launcher {
    pub fn requirements(self) -> &'static [Requirement<'static>] {
        match self {
            Self::Native => &[Requirement::UserNamespaces],
            Self::Bwrap | Self::Script => &[Requirement::UserNamespaces, BWRAP],
            Self::Landlock => &[Requirement::Landlock(2)],
            Self::Seatbelt => &[],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum User {
    Root,
    Ordinary,
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// `SBXC_LAUNCHER` limits the tests to one, by its name.
pub fn is_picked(launcher: Launcher) -> bool {
    std::env::var("SBXC_LAUNCHER").map_or(true, |name| format!("{launcher:?}").eq_ignore_ascii_case(&name))
}

/// Runs a test once for each launcher, as root and as an ordinary user, as far as this machine allows.
/// On macOS, the one launcher that there is takes their place.
pub fn on(launchers: &[Launcher], test: impl Fn(&mut Fixture)) {
    let launchers = if cfg!(target_os = "macos") { &[Launcher::Seatbelt] } else { launchers };
    let users: &[User] = if have_all(&[Requirement::Root]) { &[User::Ordinary, User::Root] } else { &[User::Ordinary] };
    for &launcher in launchers.iter().filter(|launcher| is_picked(**launcher) && have_all(launcher.requirements())) {
        for &user in users {
            println!("--- {launcher:?}, as {user:?}");
            requirement::catch_skip(|| test(&mut Fixture::new(launcher, user)));
        }
    }
}

/// On every Linux target, and through the compiled script.
pub fn everywhere(test: impl Fn(&mut Fixture)) {
    on(&[Launcher::Native, Launcher::Bwrap, Launcher::Landlock, Launcher::Script], test);
}

/// Under `sbxc run`, on every Linux target.
pub fn under_run(test: impl Fn(&mut Fixture)) {
    on(&[Launcher::Native, Launcher::Bwrap, Launcher::Landlock], test);
}

/// The same, for what only the broker holds.
pub fn under_broker(test: impl Fn(&mut Fixture)) {
    if have_all(&[BROKER]) {
        under_run(test);
    }
}

/// On `native`, on `bwrap`, and through the compiled script.
pub fn with_namespaces(test: impl Fn(&mut Fixture)) {
    on(&[Launcher::Native, Launcher::Bwrap, Launcher::Script], test);
}

/// Under `sbxc run`, on both mount targets.
pub fn under_mounts(test: impl Fn(&mut Fixture)) {
    on(&[Launcher::Native, Launcher::Bwrap], test);
}

/// The same, for what takes both the mounts and the broker.
pub fn under_mounts_with_broker(test: impl Fn(&mut Fixture)) {
    if have_all(&[BROKER]) {
        under_mounts(test);
    }
}

/// The same, without the broker.
pub fn under_mounts_alone(test: impl Fn(&mut Fixture)) {
    under_mounts(|f| test(f.without_broker()));
}

/// For what does not depend on the launcher or the user.
pub fn fixture() -> Fixture {
    Fixture::new(if cfg!(target_os = "macos") { Launcher::Seatbelt } else { Launcher::Native }, User::Ordinary)
}

/// `ROOT/home/project` is the working directory, and the profile is `ROOT/profile.sbx`.
pub struct Fixture {
    pub launcher: Launcher,
    pub user: User,
    pub root: PathBuf,
    pub home: PathBuf,
    pub project: PathBuf,
    /// Where commands start.
    pub cwd: PathBuf,
    pub binary: PathBuf,
    profile: OsString,
    variables: BTreeMap<OsString, OsString>,
    flags: Vec<OsString>,
    /// False for `--broker never`.
    pub offers_broker: bool,
    /// Whether programs start under a seccomp filter like Docker's. So they do on `landlock`, as the ordinary user.
    pub in_container: bool,
    _watchdog: Option<Watchdog>,
}

impl Fixture {
    pub fn new(launcher: Launcher, user: User) -> Self {
        // Not under `/tmp`, which profiles replace with a scratch directory.
        let root = tempfile::Builder::new().prefix("sbxc-test-").tempdir_in("/var/tmp").unwrap().keep();
        let root = root.canonicalize().unwrap();
        std::fs::set_permissions(&root, std::fs::Permissions::from_mode(0o755)).unwrap();
        let (home, binary) = (root.join("home"), root.join("sbxc"));
        let project = home.join("project");
        // The build directory may be out of the ordinary user's reach. A copy made by this process
        // could still be open in another thread's child when it is executed.
        if std::fs::hard_link(env!("CARGO_BIN_EXE_sbxc"), &binary).is_err() {
            assert!(Command::new("cp").arg(env!("CARGO_BIN_EXE_sbxc")).arg(&binary).status().unwrap().success());
        }
        std::fs::create_dir_all(&project).unwrap();
        if is_root() && user == User::Ordinary {
            for directory in [&root, &home, &project] {
                std::os::unix::fs::chown(directory, Some(ORDINARY), Some(ORDINARY)).unwrap();
            }
        }
        let variables = [("PATH", PATH.as_ref()), ("HOME", home.as_os_str()), ("ROOT", root.as_os_str())];
        Self {
            launcher,
            user,
            variables: variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
            profile: "shell".into(),
            flags: Vec::new(),
            offers_broker: true,
            in_container: (launcher, user) == (Launcher::Landlock, User::Ordinary),
            _watchdog: Watchdog::in_ci(&root),
            cwd: project.clone(),
            root,
            home,
            project,
            binary,
        }
    }

    /// Uses `std/system` and these rules.
    pub fn policy(&mut self, rules: &str) -> &mut Self {
        self.bare_policy(format!("use \"std/system\"\nenv keep \"ROOT\"\n{rules}"))
    }

    pub fn bare_policy(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let path = self.write("../../profile.sbx", bytes);
        self.profile(path)
    }

    pub fn profile(&mut self, name: impl Into<OsString>) -> &mut Self {
        self.profile = name.into();
        self
    }

    /// Writes a file, relative to the project, and returns its path.
    pub fn write(&self, path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.project.join(path);
        std::fs::write(&path, bytes).unwrap();
        if is_root() && self.user == User::Ordinary {
            std::os::unix::fs::chown(&path, Some(ORDINARY), Some(ORDINARY)).unwrap();
        }
        path.canonicalize().unwrap()
    }

    /// Sets a variable of the launcher's.
    pub fn env(&mut self, name: &str, value: impl AsRef<OsStr>) -> &mut Self {
        self.variables.insert(name.into(), value.as_ref().into());
        self
    }

    /// Sets the flags that `run`, `compile` and the like are given.
    pub fn flags<T: AsRef<OsStr>>(&mut self, flags: impl IntoIterator<Item = T>) -> &mut Self {
        self.flags = flags.into_iter().map(|flag| flag.as_ref().into()).collect();
        self
    }

    /// Leaves the caps to the mounts alone, as on a host that can have no broker.
    pub fn without_broker(&mut self) -> &mut Self {
        self.offers_broker = false;
        self
    }

    /// Whether the command has no namespaces, and so sees which of the host's files exist.
    pub fn is_bare(&self) -> bool {
        self.launcher == Launcher::Landlock
    }

    fn all_flags(&self) -> impl Iterator<Item = OsString> {
        self.flags.iter().cloned().chain((!self.offers_broker).then(|| "--broker=never".into()))
    }

    /// Any program, outside the sandbox, as this fixture's user.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.variables).current_dir(&self.cwd).stdin(Stdio::null());
        if is_root() && self.user == User::Ordinary {
            command.uid(ORDINARY).gid(ORDINARY);
        }
        #[expect(unsafe_code, reason = "`Command` has no safe way to reset these")]
        // SAFETY: the functions make only async-signal-safe system calls.
        unsafe {
            command.pre_exec(reset_inherited_state);
            #[cfg(target_os = "linux")]
            if self.in_container {
                let filter = container::filter();
                command.pre_exec(move || container::enter(&filter));
            }
        };
        command
    }

    /// Runs a script outside the sandbox, which must succeed.
    #[track_caller]
    pub fn host(&self, script: &str) -> Ran {
        Ran::of(self.program("sh").args(["-ec", script])).succeeds()
    }

    /// Gives git an identity, and makes the project a repository with one commit. It calls [`require`].
    pub fn repository(&mut self) -> &mut Self {
        require(&[GIT]);
        self.host(
            "git config --global user.name Test; git config --global user.email test@example.invalid
             git config --global init.defaultBranch main; git config --global protocol.file.allow always
             git init -q; echo one > tracked; git add tracked; git commit -qm one",
        );
        self
    }

    pub fn sbxc<T: AsRef<OsStr>>(&self, arguments: impl IntoIterator<Item = T>) -> Ran {
        Ran::of(self.program(&self.binary).args(arguments))
    }

    /// `sbxc VERB PROFILE FLAGS… MORE…`.
    pub fn ask(&self, verb: &str, more: &[&str]) -> Ran {
        Ran::of(self.program(&self.binary).arg(verb).arg(&self.profile).args(self.all_flags()).args(more))
    }

    /// The name of the target that the launcher uses.
    pub fn target(&self) -> &'static str {
        match self.launcher {
            Launcher::Native => "native",
            Launcher::Landlock => "landlock",
            Launcher::Seatbelt => "seatbelt",
            Launcher::Bwrap | Launcher::Script => "bwrap",
        }
    }

    /// The words that launch a command. Compiling may already reject the profile.
    pub fn launch_words(&self) -> Result<(Vec<OsString>, String), Ran> {
        if self.launcher != Launcher::Script {
            let mut words = vec![self.binary.clone().into(), "run".into(), self.profile.clone()];
            words.extend(self.all_flags().chain(["--target", self.target(), "--"].map(Into::into)));
            return Ok((words, String::new()));
        }
        let compiled = self.ask("compile", &[]);
        if !compiled.status.success() {
            return Err(Ran { rejected: true, ..compiled });
        }
        Ok((vec!["sh".into(), self.write("../../sandbox.sh", &compiled.stdout).into()], compiled.stderr))
    }

    /// The launcher, ready to be given a command.
    pub fn launcher(&self) -> Command {
        let (words, _) = self.launch_words().unwrap_or_else(|ran| panic!("{ran}"));
        let mut command = self.program(&words[0]);
        command.args(&words[1..]);
        command
    }

    /// Runs a shell script in the sandbox.
    pub fn run(&self, script: &str) -> Ran {
        self.run_through("", ["sh", "-c", script])
    }

    /// Runs a command in the sandbox, from a host shell that first runs `prelude`.
    pub fn run_through<T: AsRef<OsStr>>(&self, prelude: &str, argv: impl IntoIterator<Item = T>) -> Ran {
        let (words, warnings) = match self.launch_words() {
            Ok(found) => found,
            Err(rejected) => return rejected,
        };
        let mut command = self.program("bash");
        let ran = Ran::of(command.args(["-c", &format!("{prelude}\nexec \"$@\""), "bash"]).args(words).args(argv));
        Ran { stderr: warnings + &ran.stderr, ..ran }
    }

    /// Starts a script in the sandbox, and holds it just before its first line.
    pub fn start(&self, script: &str) -> Paused {
        let mut command = self.launcher();
        command.args(["sh", "-c", &format!("echo ready; read go\n{script}")]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::with_capacity(1, child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert!(line == "ready\n", "it did not start: {}", Ran::from(child.wait_with_output().unwrap()));
        Paused(child)
    }
}

/// Keeps from a program what it would inherit from the way in which the tests were started: the
/// signals that `&` and `nohup` ignore, and the capabilities that the lab gives an ordinary user.
fn reset_inherited_state() -> std::io::Result<()> {
    for signal in Signal::iterator().filter(|signal| !matches!(signal, Signal::SIGKILL | Signal::SIGSTOP)) {
        #[expect(unsafe_code, reason = "no dependency wraps it safely")]
        // SAFETY: no handler is installed.
        unsafe { nix::sys::signal::signal(signal, SigHandler::SigDfl) }?;
    }
    // This empties the ambient set too.
    #[cfg(target_os = "linux")]
    {
        use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};
        set_capabilities(None, CapabilitySets { inheritable: CapabilitySet::empty(), ..capabilities(None)? })?;
    }
    Ok(())
}

impl Drop for Fixture {
    fn drop(&mut self) {
        if std::fs::remove_dir_all(&self.root).is_err() {
            Command::new("chmod").args(["-R", "u+rwX"]).arg(&self.root).status().unwrap();
            std::fs::remove_dir_all(&self.root).unwrap();
        }
    }
}

/// A sandbox that is up, with its script not yet begun.
pub struct Paused(pub Child);

impl Paused {
    pub fn resume(&mut self) {
        self.0.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }

    /// Reads standard error up to a line that holds `text`.
    #[track_caller]
    pub fn await_warning(&mut self, text: &str) {
        let mut lines = BufReader::with_capacity(1, self.0.stderr.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().contains(text)), "no warning with {text:?}");
    }

    pub fn finish(mut self) -> Ran {
        self.resume();
        self.0.wait_with_output().unwrap().into()
    }
}

/// Waits for something that another process is about to do. The bound only stops a hang.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    for _ in 0..6000 {
        if holds() {
            return;
        }
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    panic!("this never happened: {what}");
}
