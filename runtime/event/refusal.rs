//! Why a command did not start.

#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "most of these happen only on Linux"))]

use std::io::ErrorKind;
use std::path::PathBuf;

use sbxc_compiler::backend::Target;
use sbxc_compiler::diagnostic::{Code, Diagnostic};
use sbxc_compiler::network::HostnameError;
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::secret::SecretError;
use sbxc_compiler::source::Place;
use sbxc_compiler::text::Bytes;
use thiserror::Error;

use super::optional;
use super::outcome::Outcome;
use crate::sys::OsError;

#[derive(Debug, Error)]
pub(crate) enum Refusal {
    #[error("{}", .0.summary())]
    Diagnostic(Diagnostic),
    /// A system call failed. `action` completes "cannot".
    #[error("cannot {action}: {cause}{}", optional("; ", .advice, ""))]
    Failed { action: String, cause: OsError, advice: Option<Advice> },
    #[error(transparent)]
    Exposure(ExposureError),
    #[error(transparent)]
    NotExecuted(ExecError),

    #[error("sbxc's state directory keeps being removed")]
    StateDirectoryMade,
    #[error("{0}")]
    Journal(String),

    #[error("the {} target does not work here: {reason}", .target.name())]
    TargetUnavailable { target: Target, reason: Box<Self> },
    #[error("it is for another system; `sbxc compile` can still print it")]
    OtherSystem,
    #[error("this program does not call `sbxc::init` at the start of `main`")]
    InitNotCalled,
    #[error("there is no `bwrap` outside the directories that the profile makes writable; install bubblewrap")]
    NoBubblewrap,
    /// bubblewrap failed for a reason that sbxc knows.
    #[error("{output}{}", optional("; ", .advice, ""))]
    Bubblewrap { output: String, advice: Option<Advice> },
    #[error("bubblewrap failed: {}", if .output.is_empty() { "it gave no reason" } else { .output })]
    BubblewrapFailed { output: String },
    #[error("the sandbox was killed while it was being built")]
    Killed,

    #[error("the host changed under each of {attempts} plans; the last time: {last}")]
    HostKeptChanging { attempts: usize, last: Box<Self> },
    #[error("a capped file has a hard link")]
    HardLink,
    #[error("`{0}` has changed")]
    PathChanged(AbsPath),

    #[error("the source of the secret `{name}` ({place}) has gone")]
    SecretGone { name: String, place: Place },

    #[error("the secret `{name}` ({place}) cannot be used: {cause}")]
    Secret { name: String, place: Place, cause: SecretError },
    #[error(
        "a `secret` or a rule on requests needs this program to call `sbxc::init` at the start of `main`, or the sandbox's first process would have a copy of its memory"
    )]
    InitNeededForSecrets,
    #[error("the caller declined the start")]
    Declined,
    #[error("an argument holds a NUL byte")]
    NulInArgument,
    #[error("descriptor {0} is a directory, which would be a way out of the sandbox")]
    DirectoryAsStream(usize),
    #[error("the launcher's `{variable}` cannot be followed: {cause}; correct it, or unset it")]
    UpstreamProxy { variable: String, cause: ProxyUrlError },
    #[error("`listen {port}`{} cannot have port {port} of the host's loopback: {}", optional(" (", .place, ")"), port_cause(*.port, .cause))]
    PortUnavailable { port: u16, place: Option<Place>, cause: OsError },
    #[error("cannot trace the command: another program already watches this one's system calls")]
    AlreadyTraced,

    #[error("`--host` describes another machine, so it is not for `run` or `learn`")]
    DescribedHost,
    #[error("`learn` needs Linux, as macOS does not report a command's calls; start from `sbxc init`")]
    LearnNeedsLinux,
    #[error("the result has to name the profile of `--from`, so it cannot be `-`")]
    LearnFromStdin,
    #[error("`/bin/sh` ended before it had tried everything")]
    ProbesIncomplete,
}

impl Refusal {
    pub fn failed(action: impl Into<String>, cause: impl Into<OsError>, advice: Option<Advice>) -> Self {
        let cause = cause.into();
        // Wherever it happens, this one has only one explanation.
        let advice = if cause.0.raw_os_error() == Some(libc::EMFILE) { Some(Advice::FileLimit) } else { advice };
        Self::Failed { action: action.into(), cause, advice }
    }

    pub fn outcome(&self) -> Outcome {
        match self {
            Self::NotExecuted(ExecError::NotFound(_) | ExecError::OnlyOnHost { .. }) => Outcome::NoSuchProgram,
            Self::NotExecuted(_) => Outcome::NotExecutable,
            Self::Diagnostic(_) | Self::Exposure(_) | Self::Declined => Outcome::RefusedByPolicy,
            _ => Outcome::CannotStart,
        }
    }

    pub fn code(&self) -> Option<Code> {
        match self {
            Self::Diagnostic(diagnostic) => Some(diagnostic.code),
            Self::Exposure(_) => Some(Code::ExposureRefused),
            _ => None,
        }
    }
}

fn port_cause(port: u16, cause: &OsError) -> String {
    match cause.0.kind() {
        ErrorKind::AddrInUse => "another program listens there; stop it, or choose another port".into(),
        ErrorKind::PermissionDenied if port < 1024 => "it is for root; choose one above 1023".into(),
        _ => cause.to_string(),
    }
}

/// The likely cause of a failure, and the narrowest fix.
#[derive(Debug, Error)]
pub(crate) enum Advice {
    #[error("user namespaces are off; set the sysctl `user.max_user_namespaces` above 0")]
    NamespacesOff,
    #[error("this is inside another sandbox; its profile needs `allow nesting`, and an ordinary user")]
    InsideSandbox,
    #[error("user namespaces are for root only; set the sysctl `kernel.unprivileged_userns_clone` to 1")]
    NamespacesForRoot,
    #[error("AppArmor restricts user namespaces; to allow them for this binary alone, put `abi <abi/4.0>, profile sbxc \"{}\" flags=(unconfined) {{ userns, }}` in `/etc/apparmor.d/sbxc` and run `apparmor_parser -r /etc/apparmor.d/sbxc`", .program.display())]
    AppArmor { program: PathBuf },
    #[error(
        "the AppArmor profile `{profile}` confines this process, as in a container; it must allow user namespaces and mounts"
    )]
    AppArmorProfile { profile: String },
    #[error("a limit in `/proc/sys/user` is reached, or namespaces are nested too deep")]
    NamespaceLimit,
    #[error("sbxc needs Linux 5.12 or later")]
    OldKernel,
    #[error("a seccomp filter is in force, as in a container; it must allow user namespaces and mounts")]
    SeccompFilter,
    #[error("this kernel or its security module does not allow them")]
    NamespacesForbidden,
    #[error(
        "a container covers parts of `/proc`, so the kernel refuses a fresh one; start the container with `--security-opt systempaths=unconfined` (Docker) or `--security-opt unmask=/proc/*` (Podman)"
    )]
    MaskedProc,
    #[error("sbxc needs bubblewrap 0.5 or later")]
    OldBubblewrap,
    #[error("the sysctl `fs.mount-max` limits the number of mounts")]
    MountLimit,
    #[error("in the sandbox, root is bound by file modes like any user")]
    RootHasNoPrivileges,
    #[error("create it, or write the cap `existing`")]
    CreateCappedPath,
    #[error("the umask takes permissions from the owner; use one such as 077")]
    Umask,
    #[error("raise the limit on open files, which `ulimit -n` shows")]
    FileLimit,
    #[error("a limit on processes is reached: see `ulimit -u`, or the container's own")]
    ProcessLimit,
}

#[derive(Debug, Error)]
pub(crate) enum ProxyUrlError {
    #[error("sbxc speaks to `http://` and `socks5://` proxies")]
    Scheme,
    #[error("SOCKS5 takes a name and a password of at most 255 bytes")]
    LongLogin,
    #[error(transparent)]
    Host(#[from] HostnameError),
}

#[derive(Debug, Error)]
#[error("cannot expose `{path}`: {cause}")]
pub(crate) struct ExposureError {
    pub path: AbsPath,
    pub cause: String,
}

/// The sandbox was ready, but the program could not be executed in it.
#[derive(Debug, Error)]
pub(crate) enum ExecError {
    #[error("`{0}`: command not found")]
    NotFound(Bytes),
    /// `quoted` is `path` as a profile would write it.
    #[error("`{name}`: command not found in the sandbox; the host has `{path}`, so add `read {quoted}`")]
    OnlyOnHost { name: Bytes, path: AbsPath, quoted: String },
    #[error("`{0}` is not granted by the profile")]
    NotGranted(AbsPath),
    #[error("cannot execute `{program}`: {cause}")]
    Failed { program: Bytes, cause: OsError },
    #[error(
        "cannot execute `{program}`: it needs `{interpreter}`, which the sandbox lacks or cannot run; add `use \"std/system\"`, or grant it"
    )]
    InterpreterNotGranted { program: Bytes, interpreter: Bytes },
    #[error("cannot execute `{program}`: it needs `{interpreter}`, which does not exist")]
    InterpreterAbsent { program: Bytes, interpreter: Bytes },
    #[error("cannot execute `{0}`: its loader or interpreter is not in the sandbox")]
    InterpreterUnknown(Bytes),
}

impl ExecError {
    /// The exit code that a shell would give.
    pub fn status(&self) -> u8 {
        match self {
            Self::NotGranted(_) | Self::Failed { .. } => 126,
            Self::NotFound(_)
            | Self::OnlyOnHost { .. }
            | Self::InterpreterNotGranted { .. }
            | Self::InterpreterAbsent { .. }
            | Self::InterpreterUnknown(_) => 127,
        }
    }
}
