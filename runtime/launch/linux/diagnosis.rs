//! Names the cause of a launch that failed, and the narrowest fix.

use rustix::io::Errno;
use sbxc_compiler::host::Host as _;
use sbxc_compiler::locate::{End, Locator};
use sbxc_compiler::target::mounts::Action;
use sbxc_compiler::target::native;
use sbxc_compiler::text::visible;

use super::Launch;
use super::wire::{Fault, Stage};
use crate::host::{cause, os_path};
use crate::launch::Failure;
use crate::trace::interpreter;

const MASKED_PROC: &str = "a container covers parts of `/proc`, so the kernel refuses a fresh one; start the container with `--security-opt systempaths=unconfined` (Docker) or `--security-opt unmask=/proc/*` (Podman)";

fn setting(path: &str) -> Option<String> {
    Some(std::fs::read_to_string(path).ok()?.trim().to_owned())
}

/// Why this host refuses user namespaces, as far as its settings tell.
fn namespace_cause(errno: Errno) -> String {
    let is = |path, value: &str| setting(path).as_deref() == Some(value);
    let filtered = setting("/proc/self/status").is_some_and(|status| status.contains("\nSeccomp:\t2"));
    let inside_sbxc =
        setting("/proc/1/comm").is_some_and(|name| name.as_bytes() == super::init::TITLE.to_bytes() || name == "bwrap");
    if is("/proc/sys/user/max_user_namespaces", "0") {
        "user namespaces are off; set the sysctl `user.max_user_namespaces` above 0".into()
    } else if inside_sbxc && filtered {
        "this is inside another sandbox; its profile needs `allow nesting`, and an ordinary user".into()
    } else if is("/proc/sys/kernel/unprivileged_userns_clone", "0") {
        "user namespaces are for root only; set the sysctl `kernel.unprivileged_userns_clone` to 1".into()
    } else if is("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1") {
        let program = std::env::current_exe().map(|path| path.display().to_string()).unwrap_or_default();
        format!(
            "AppArmor restricts user namespaces; to allow them for this binary alone, put `abi <abi/4.0>, profile sbxc \"{program}\" flags=(unconfined) {{ userns, }}` in `/etc/apparmor.d/sbxc` and run `apparmor_parser -r /etc/apparmor.d/sbxc`"
        )
    } else if errno == Errno::NOSPC {
        "a limit in `/proc/sys/user` is reached, or namespaces are nested too deep".into()
    } else if errno == Errno::NOSYS {
        "sbxc needs Linux 5.12 or later".into()
    } else if filtered {
        "a seccomp filter is in force, as in a container; it must allow user namespaces and mounts".into()
    } else {
        "this kernel or its security module does not allow them".into()
    }
}

pub(super) fn namespaces(what: &str, errno: Errno) -> String {
    format!("cannot {what}: {}; {}", cause(errno), namespace_cause(errno))
}

/// bubblewrap ended before the init said anything.
pub(super) fn bubblewrap(complaint: &str) -> Failure {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| complaint.contains(phrase));
    if says(&["Unknown option"]) {
        Failure::Unavailable(format!("{complaint}; sbxc needs bubblewrap 0.5 or later"))
    } else if says(&["mount proc"]) {
        Failure::Unavailable(format!("{complaint}; {MASKED_PROC}"))
    } else if says(&["namespace", "uid map", "loopback", "make / slave"]) {
        Failure::Unavailable(format!("{complaint}; {}", namespace_cause(Errno::PERM)))
    } else if says(&["No such file", "ot a directory", "Is a directory", "symlink", "mount table"]) {
        Failure::Changed(complaint.into())
    } else {
        Failure::refused(format!(
            "bubblewrap failed: {}",
            if complaint.is_empty() { "it gave no reason" } else { complaint }
        ))
    }
}

pub(super) fn fault(Fault { stage, index, errno }: Fault, launch: &Launch<'_>) -> Failure {
    let what = match stage {
        Stage::Identity => {
            return Failure::Unavailable(namespaces("map the user into a namespace", errno));
        }
        Stage::Root => return Failure::Unavailable(namespaces("mount a new root", errno)),
        Stage::Network => {
            return Failure::Unavailable(namespaces("set up a network namespace", errno));
        }
        Stage::Step => return step("carry out", index, errno, launch),
        Stage::Check => return step("check", index, errno, launch),
        Stage::Execute => return execution(index, errno, launch),
        Stage::Streams => "attach the standard streams".into(),
        Stage::Pivot => "move into the new root".into(),
        Stage::Workdir => format!("start in `{}`", launch.plan.workdir),
        Stage::Capabilities => "drop capabilities".into(),
        Stage::Seccomp => "install the seccomp filter".into(),
        Stage::Landlock => "apply Landlock".into(),
        Stage::Trace if errno == Errno::BUSY => {
            return Failure::refused(
                "cannot trace the command: another program already watches this one's system calls".into(),
            );
        }
        Stage::Trace => "trace the command".into(),
        Stage::Limits => "set the limits".into(),
        Stage::Process => "start the command's process".into(),
    };
    let message = format!("cannot {what}: {}", cause(errno));
    if matches!(errno, Errno::NOENT | Errno::LOOP | Errno::STALE) {
        Failure::Changed(message)
    } else {
        Failure::refused(message)
    }
}

fn step(verb: &str, index: usize, errno: Errno, launch: &Launch<'_>) -> Failure {
    let Some(step) = launch.plan.mounts.steps.get(index) else {
        return Failure::refused(format!("a mount failed: {}", cause(errno)));
    };
    let place =
        step.rule.and_then(|rule| launch.policy.place(rule)).map(|place| format!(" ({place})")).unwrap_or_default();
    let message = format!("cannot {verb} the step `{}`{place}: {}", native::describe(step), cause(errno));
    match errno {
        Errno::NOENT | Errno::LOOP | Errno::NOTDIR | Errno::ISDIR | Errno::STALE => Failure::Changed(message),
        Errno::PERM if step.action == Action::Proc => Failure::Unavailable(format!("{message}; {MASKED_PROC}")),
        Errno::NOSPC => Failure::refused(format!("{message}; the sysctl `fs.mount-max` limits the number of mounts")),
        Errno::ACCESS if launch.machine.facts().is_root => {
            Failure::refused(format!("{message}; in the sandbox, root is bound by file modes like any user"))
        }
        _ => Failure::refused(message),
    }
}

fn execution(index: usize, errno: Errno, launch: &Launch<'_>) -> Failure {
    let mut locator = Locator::new(launch.machine);
    let mut on_host = |path: &[u8]| {
        let found = locator.locate(&launch.plan.workdir.spell(path)).ok()?;
        matches!(found.end, End::Present(_)).then_some(found.route.path)
    };
    let grant = |path: &sbxc_compiler::path::AbsPath| format!("add `read {}`", launch.policy.quote(path));
    let Some(program) = launch.spec.candidates.get(index) else {
        let name = launch.spec.argv.first().map(|name| visible(name.as_bytes())).unwrap_or_default();
        let hidden = launch.spec.candidates.iter().find_map(|path| on_host(path.as_bytes()));
        let hint = hidden.map(|path| format!(" in the sandbox; the host has `{path}`, so {}", grant(&path)));
        return Failure::NotExecuted(127, format!("`{name}`: command not found{}", hint.unwrap_or_default()));
    };
    let shown = visible(program.as_bytes());
    if errno != Errno::NOENT {
        return Failure::NotExecuted(126, format!("cannot execute `{shown}`: {}", cause(errno)));
    }
    let needed = on_host(program.as_bytes()).and_then(|path| interpreter(os_path(&path)));
    let advice = match needed.as_ref().map(|path| (path, on_host(path))) {
        Some((path, Some(_))) => {
            format!("it needs `{path}`, which the sandbox lacks or cannot run; add `use \"std/system\"`, or grant it")
        }
        Some((path, None)) => format!("it needs `{path}`, which does not exist"),
        None => "its loader or interpreter is not in the sandbox".into(),
    };
    Failure::NotExecuted(127, format!("cannot execute `{shown}`: {advice}"))
}
