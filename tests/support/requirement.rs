//! What a test needs from the machine, and what happens when that is missing.
//!
//! The test is skipped and logged for the summary at the end of `cargo test`. With `CI=true` it
//! fails instead. No probe here uses sbxc, so a bug in sbxc cannot turn a failure into a skip.

use std::collections::BTreeSet;
use std::io::Write as _;
use std::os::unix::process::CommandExt as _;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use super::{ORDINARY, PATH, is_root};

/// Where `.ci/tools` installs.
pub const TOOLS: &str = "/opt/sbxc-ci";

#[derive(Clone, Copy, Debug)]
pub enum Requirement<'a> {
    /// A program in [`PATH`].
    Program(&'a str),
    /// A directory of [`TOOLS`].
    Tool(&'a str),
    Root,
    /// An ordinary user can create a user namespace and mount in it, as `native` and `bwrap` do.
    UserNamespaces,
    /// At least this ABI.
    Landlock(u32),
}

pub const BWRAP: Requirement = Requirement::Program("bwrap");
/// What the broker needs, beyond the mount targets.
pub const BROKER: Requirement = Requirement::Landlock(2);
pub const GIT: Requirement = Requirement::Program("git");
pub const PYTHON3: Requirement = Requirement::Program("python3");

impl Requirement<'_> {
    pub fn is_met(self) -> bool {
        match self {
            // Tests name it by this path, since a sandbox may have no `PATH`.
            Self::Program("python3") => Path::new("/usr/bin/python3").exists(),
            Self::Program(name) => PATH.split(':').any(|directory| Path::new(directory).join(name).exists()),
            Self::Tool(name) => Path::new(TOOLS).join(name).join("complete").exists(),
            Self::Root => is_root(),
            Self::UserNamespaces => *USER_NAMESPACES_WORK,
            Self::Landlock(abi) => landlock_abi() >= abi,
        }
    }

    /// What is missing, and how to get it.
    fn describe(self) -> (String, String) {
        match self {
            Self::Program(name) => (name.into(), format!("apt-get install {}", debian_package(name))),
            Self::Tool(_) => (format!("the tools in {TOOLS}"), "run .ci/tools as root".into()),
            Self::Root => ("root".into(), "run the tests as root, which runs them as both users".into()),
            Self::UserNamespaces => ("user namespaces".into(), user_namespace_fix().into()),
            Self::Landlock(abi) => {
                let kernel = match abi {
                    ..=3 => "6.2",
                    4 => "6.7",
                    5 | 6 => "6.12",
                    _ => "7.1",
                };
                (format!("Landlock ABI {abi}"), format!("boot Linux {kernel} or later, with `landlock` in `lsm=`"))
            }
        }
    }
}

fn debian_package(program: &str) -> &str {
    match program {
        "bwrap" => "bubblewrap",
        "bundle" => "ruby-bundler",
        "cc" => "gcc libc6-dev",
        "chattr" => "e2fsprogs",
        "javac" => "default-jdk-headless",
        "lowntfs-3g" => "ntfs-3g",
        "fc-list" => "fontconfig",
        "man" => "man-db",
        "mvn" => "maven junit5 libmaven-compiler-plugin-java libmaven-resources-plugin-java",
        "ninja" => "ninja-build",
        "xz" => "xz-utils",
        "nvim" => "neovim",
        "ssh" | "ssh-agent" => "openssh-client",
        "sshd" => "openssh-server",
        same => same,
    }
}

/// The mount is part of the probe: AppArmor and containers may allow the namespace and refuse that.
static USER_NAMESPACES_WORK: LazyLock<bool> = LazyLock::new(|| {
    let mut command = Command::new("unshare");
    command.args(["-Urmnpf", "mount", "-t", "proc", "proc", "/proc"]).env("PATH", PATH).current_dir("/");
    if is_root() {
        command.uid(ORDINARY).gid(ORDINARY);
    }
    command
        .output()
        .unwrap_or_else(|error| panic!("the tests need `unshare`, from util-linux: {error}"))
        .status
        .success()
});

fn user_namespace_fix() -> &'static str {
    let is = |setting: &str, value: &str| {
        std::fs::read_to_string(Path::new("/proc/sys").join(setting)).is_ok_and(|text| text.trim() == value)
    };
    if is("kernel/apparmor_restrict_unprivileged_userns", "1") {
        "sysctl kernel.apparmor_restrict_unprivileged_userns=0"
    } else if is("kernel/unprivileged_userns_clone", "0") {
        "sysctl kernel.unprivileged_userns_clone=1"
    } else if is("user/max_user_namespaces", "0") {
        "sysctl user.max_user_namespaces=15000"
    } else {
        "leave the container or chroot, or start the container with --privileged"
    }
}

#[cfg(not(target_os = "linux"))]
fn landlock_abi() -> u32 {
    0
}

/// Zero without Landlock.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "no dependency wraps it")]
fn landlock_abi() -> u32 {
    const VERSION: libc::c_uint = 1;
    // SAFETY: with this flag, the kernel reads no memory and creates no descriptor.
    let abi = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, std::ptr::null::<u8>(), 0usize, VERSION) };
    abi.try_into().unwrap_or(0)
}

/// Records that the current test, or a part of it, cannot run. With `CI=true` it panics instead.
pub fn skip(missing: &str, fix: &str) {
    assert!(std::env::var("CI").as_deref() != Ok("true"), "CI must run every test, but lacks {missing}: {fix}");
    let test = format!("{}::{}", env!("CARGO_CRATE_NAME"), std::thread::current().name().unwrap_or("unnamed"));
    if let Some(log) = sbxc_test_summary::log_path(env!("CARGO_TARGET_TMPDIR").as_ref()) {
        sbxc_test_summary::append(&log, missing, fix, &test).unwrap();
    }
    print_once(&format!("{NOTICE} what needs {missing} ({fix})"));
}

pub(super) const NOTICE: &str = "NOT RUN:";

/// For a run of a single test binary, which has no summary. The harness would capture `eprintln!`.
pub(super) fn print_once(line: &str) {
    static PRINTED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if PRINTED.lock().unwrap().insert(line.into()) {
        std::io::stderr().write_all(format!("{line}\n").as_bytes()).unwrap();
    }
}

/// Like [`skip`], for a reason that says what is missing and implies the fix.
pub fn cannot_run(reason: &str) {
    skip(reason, "see docs/testing.md");
}

/// Whether all are met. It records a [`skip`] for each that is not.
pub fn have_all(requirements: &[Requirement]) -> bool {
    let unmet: Vec<_> = requirements.iter().filter(|requirement| !requirement.is_met()).collect();
    for (missing, fix) in unmet.iter().map(|requirement| requirement.describe()) {
        skip(&missing, &fix);
    }
    unmet.is_empty()
}

/// Whether a program is installed. It records a [`skip`] if not.
pub fn have(program: &str) -> bool {
    have_all(&[Requirement::Program(program)])
}

/// The payload with which [`require`] unwinds.
struct Skipped;

/// Leaves the closure that was given to [`super::on`] unless all are met. Elsewhere, use [`have_all`].
pub fn require(requirements: &[Requirement]) {
    if !have_all(requirements) {
        println!("skipped for lack of {requirements:?}; if the test failed here, it needs a `have_all` guard");
        resume_unwind(Box::new(Skipped));
    }
}

/// Runs a test that may call [`require`].
pub(super) fn catch_skip(test: impl FnOnce()) {
    if let Err(payload) = catch_unwind(AssertUnwindSafe(test))
        && !payload.is::<Skipped>()
    {
        resume_unwind(payload);
    }
}
