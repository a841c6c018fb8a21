//! Names the cause of a launch that failed, and the narrowest fix.

use rustix::io::Errno;
use sbxc_compiler::backend::mounts::Action;
use sbxc_compiler::backend::native;
use sbxc_compiler::eval::{Evaluator, Reading, View};
use sbxc_compiler::host::Host as _;
use sbxc_compiler::locate::{End, Locator};
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::text::Bytes;

use super::setup::Setup;
use crate::event::{Advice, ExecError, Refusal};
use crate::host::{interpreter, os_path};
use crate::launch::child::control::{SetupError, SetupStep};
use crate::launch::child::init;
use crate::launch::error::LaunchError;

fn setting(path: &str) -> Option<String> {
    Some(std::fs::read_to_string(path).ok()?.trim().to_owned())
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum NamespaceStep {
    Create,
    /// Using the capabilities that a new user namespace gives.
    Use,
}

/// Why this host refuses user namespaces, as far as its settings tell.
fn namespace_advice(step: NamespaceStep, errno: Errno) -> Advice {
    let is = |path, value: &str| setting(path).as_deref() == Some(value);
    let filtered = setting("/proc/self/status").is_some_and(|status| status.contains("\nSeccomp:\t2"));
    let inside_sbxc =
        setting("/proc/1/comm").is_some_and(|name| name.as_bytes() == init::TITLE.to_bytes() || name == "bwrap");
    if is("/proc/sys/user/max_user_namespaces", "0") {
        Advice::NamespacesOff
    } else if inside_sbxc && filtered {
        Advice::InsideSandbox
    } else if is("/proc/sys/kernel/unprivileged_userns_clone", "0") {
        Advice::NamespacesForRoot
    } else if filtered && (step, errno) == (NamespaceStep::Create, Errno::PERM) {
        // A container sees its host's AppArmor setting, but that one lets a namespace be created.
        Advice::SeccompFilter
    } else if let Some(profile) =
        setting("/proc/self/attr/current").as_deref().and_then(|label| label.strip_suffix(" (enforce)"))
        && profile != "unprivileged_userns"
    {
        Advice::AppArmorProfile { profile: profile.into() }
    } else if is("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1") {
        Advice::AppArmor { program: std::env::current_exe().unwrap_or_default() }
    } else if errno == Errno::NOSPC {
        Advice::NamespaceLimit
    } else if errno == Errno::NOSYS {
        Advice::OldKernel
    } else if filtered {
        Advice::SeccompFilter
    } else {
        Advice::NamespacesForbidden
    }
}

pub(super) fn namespaces(step: NamespaceStep, action: &str, errno: Errno) -> LaunchError {
    LaunchError::unavailable(action, errno, Some(namespace_advice(step, errno)))
}

/// bubblewrap ended before the init sent anything.
pub(super) fn bubblewrap(output: String) -> LaunchError {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| output.contains(phrase));
    let advice = if says(&["Too many open files", "temporarily unavailable", "Cannot allocate memory"]) {
        return Refusal::BubblewrapFailed { output }.into();
    } else if says(&["Unknown option"]) {
        Advice::OldBubblewrap
    } else if says(&["mount proc"]) {
        Advice::MaskedProc
    } else if says(&["uid map", "loopback", "make / slave"]) {
        namespace_advice(NamespaceStep::Use, Errno::PERM)
    } else if says(&["namespace"]) {
        namespace_advice(NamespaceStep::Create, Errno::PERM)
    } else if says(&["No such file", "ot a directory", "Is a directory", "symlink", "mount table", "Unable to remount"])
    {
        // The last is a mount that the kernel detached at once, because its mount point was replaced.
        return LaunchError::Changed(Refusal::Bubblewrap { output, advice: None });
    } else {
        return Refusal::BubblewrapFailed { output }.into();
    };
    LaunchError::Unavailable(Refusal::Bubblewrap { output, advice: Some(advice) })
}

pub(super) fn setup_error(SetupError { step, index, errno }: SetupError, setup: &Setup<'_>) -> LaunchError {
    let action = match step {
        SetupStep::Identity => return namespaces(NamespaceStep::Use, "map the user into a namespace", errno),
        SetupStep::Root => return namespaces(NamespaceStep::Use, "mount a new root", errno),
        SetupStep::Network => return namespaces(NamespaceStep::Use, "set up a network namespace", errno),
        SetupStep::Mount => return mount_error("carry out", index, errno, setup),
        SetupStep::Check => return mount_error("check", index, errno, setup),
        SetupStep::Execute => return LaunchError::NotExecuted(exec_error(index, errno, setup)),
        SetupStep::Streams => "attach the standard streams",
        SetupStep::Pivot => "move into the new root",
        SetupStep::Workdir => &format!("start in `{}`", setup.plan.workdir),
        SetupStep::Capabilities => "drop capabilities",
        SetupStep::Seccomp => "install the seccomp filter",
        SetupStep::Landlock => "apply Landlock",
        SetupStep::Trace if errno == Errno::BUSY => return Refusal::AlreadyTraced.into(),
        SetupStep::Trace => "listen to the command's system calls",
        SetupStep::Limits => "set the limits",
        SetupStep::Process => "start the command's process",
    };
    let refusal = Refusal::failed(action, errno, None);
    if matches!(errno, Errno::NOENT | Errno::LOOP | Errno::STALE) {
        LaunchError::Changed(refusal)
    } else {
        refusal.into()
    }
}

fn mount_error(verb: &str, index: usize, errno: Errno, setup: &Setup<'_>) -> LaunchError {
    let Some(step) = setup.plan.mounts.steps.get(index) else {
        return LaunchError::cannot("carry out a mount")(errno);
    };
    let place =
        step.rule.and_then(|rule| setup.policy.place(rule)).map(|place| format!(" ({place})")).unwrap_or_default();
    let refusal =
        |advice| Refusal::failed(format!("{verb} the step `{}`{place}", native::describe(step)), errno, advice);
    match errno {
        Errno::NOENT | Errno::LOOP | Errno::NOTDIR | Errno::ISDIR | Errno::STALE => LaunchError::Changed(refusal(None)),
        Errno::PERM if step.action == Action::Proc => LaunchError::Unavailable(refusal(Some(Advice::MaskedProc))),
        Errno::NOSPC => refusal(Some(Advice::MountLimit)).into(),
        Errno::ACCESS if setup.machine.facts().is_root => refusal(Some(Advice::RootHasNoPrivileges)).into(),
        _ => refusal(None).into(),
    }
}

/// `index` is that of the candidate that failed, or past them all if none exists.
fn exec_error(index: usize, errno: Errno, setup: &Setup<'_>) -> ExecError {
    let mut locator = Locator::new(setup.machine);
    let mut on_host = |path: &[u8]| {
        let found = locator.locate(&setup.plan.workdir.spell(path)).ok()?;
        matches!(found.end, End::Present(_)).then_some(found.route.path)
    };
    let Some(program) = setup.spec.candidates.get(index).map(|path| Bytes::from(path.as_bytes())) else {
        let name = setup.spec.argv.first().map(|name| name.as_bytes().into()).unwrap_or_default();
        return match setup.spec.candidates.iter().find_map(|path| on_host(path.as_bytes())) {
            Some(path) => ExecError::OnlyOnHost { name, quoted: setup.policy.quote(&path), path },
            None => ExecError::NotFound(name),
        };
    };
    // Without mounts, a hidden file is there, and refused.
    let is_hidden = |path: &AbsPath| {
        errno == Errno::ACCESS
            && !setup.plan.has_namespaces()
            && Evaluator::new(setup.policy, Reading::Effective).view(path) == View::HIDDEN
    };
    let found = on_host(&program);
    if let Some(path) = found.clone().filter(is_hidden) {
        let name = setup.spec.argv.first().map_or(program, |name| name.as_bytes().into());
        return ExecError::OnlyOnHost { name, quoted: setup.policy.quote(&path), path };
    }
    let interpreter = found.and_then(|path| interpreter(os_path(&path)));
    if errno != Errno::NOENT && !interpreter.as_ref().and_then(|it| on_host(it)).is_some_and(|it| is_hidden(&it)) {
        return ExecError::Failed { program, cause: errno.into() };
    }
    match interpreter {
        Some(interpreter) if on_host(&interpreter).is_some() => {
            ExecError::InterpreterNotGranted { program, interpreter }
        }
        Some(interpreter) => ExecError::InterpreterAbsent { program, interpreter },
        None => ExecError::InterpreterUnknown(program),
    }
}
