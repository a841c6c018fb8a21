//! Nothing that runs after a fork allocates: this program's allocator ends any child that calls it.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing, reason = "a test fails by panicking")]
#![expect(unsafe_code, reason = "an allocator cannot be written without it")]

mod support;

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{BufRead as _, Write as _};
use std::os::unix::process::CommandExt as _;
use std::sync::atomic::{AtomicI32, Ordering};

use sbxc::{Error, Policy, Profile, Target};
use tempfile::TempDir;

use crate::support::Requirement::{Landlock, UserNamespaces};
use crate::support::have_all;

const ALLOCATED_IN_CHILD: i32 = 99;

struct OnlyInParent(AtomicI32);

#[global_allocator]
static ALLOCATOR: OnlyInParent = OnlyInParent(AtomicI32::new(0));

impl OnlyInParent {
    /// The first process to allocate is the parent.
    fn check(&self) {
        let caller = rustix::process::getpid().as_raw_pid();
        if self.0.compare_exchange(0, caller, Ordering::Relaxed, Ordering::Relaxed).is_err_and(|first| first != caller)
        {
            // SAFETY: it takes no pointer, and runs no handler.
            unsafe { libc::_exit(ALLOCATED_IN_CHILD) }
        }
    }
}

// SAFETY: every call is passed to the system's allocator unchanged.
unsafe impl GlobalAlloc for OnlyInParent {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.check();
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        self.check();
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn compiled(rules: &str) -> (TempDir, Policy) {
    let project = tempfile::tempdir_in("/var/tmp").unwrap();
    std::fs::create_dir(project.path().join("vault")).unwrap();
    for name in ["secret", "vault/config"] {
        std::fs::write(project.path().join(name), "one").unwrap();
    }
    std::os::unix::fs::symlink("vault", project.path().join("link")).unwrap();
    let text = format!("use \"std/system\"\nwrite \".\"\nscratch \"/tmp\"\nlimit files 200\n{rules}");
    let policy = Profile::text("test", text).project(project.path()).chdir(project.path()).compile().unwrap();
    (project, policy)
}

#[test]
fn the_allocator_ends_a_child_that_allocates() {
    let mut command = std::process::Command::new("true");
    // SAFETY: the allocation never reaches the system's allocator.
    unsafe { command.pre_exec(|| std::hint::black_box(Box::new(Ok(()))).map(drop)) };
    assert_eq!(command.status().unwrap().code(), Some(ALLOCATED_IN_CHILD));
}

#[test]
fn building_a_sandbox_and_starting_the_command_allocate_nothing() {
    let mounts = "deny \"secret\", \"absent\"\ndeny \"link\" { expose \"config\" or refuse }\nconnect \"localhost:1\"";
    for (target, requirement, rules) in [(Target::Native, UserNamespaces, mounts), (Target::Landlock, Landlock(3), "")]
    {
        if !have_all(&[requirement]) {
            continue;
        }
        let (_project, policy) = compiled(rules);
        let output = policy.command("sh").args(["-c", "sleep 9 >/dev/null 2>&1 & exit 7"]).target(target).output();
        assert_eq!(output.unwrap().status.code(), Some(7));
        let missing = policy.command("no-such-program").target(target).output();
        assert!(matches!(missing, Err(Error::NotExecuted(_))), "{missing:?}");
    }
}

#[test]
fn mounting_a_granted_tree_allocates_nothing() {
    if !have_all(&[UserNamespaces, support::BROKER]) {
        return;
    }
    let other = tempfile::tempdir_in("/var/tmp").unwrap();
    let [tree, open, closed] = ["", "open", "closed"].map(|name| other.path().join(name).display().to_string());
    [&open, &closed].into_iter().for_each(|file| std::fs::write(file, "one").unwrap());
    let (project, policy) = compiled(&format!("ask read {tree:?}\ndeny {closed:?}"));
    let (input, mut go) = std::io::pipe().unwrap();
    let child = policy.command("sh").args(["-c", "read go; cat $0 && ! cat $1", &open, &closed]).stdin(input).spawn();
    let mut allow = std::process::Command::new(env!("CARGO_BIN_EXE_sbxc"));
    assert!(allow.args(["allow", &format!("read {tree:?}")]).current_dir(&project).status().unwrap().success());
    go.write_all(b"\n").unwrap();
    assert!(child.unwrap().wait().unwrap().status.success());
}

#[test]
fn putting_a_mask_back_allocates_nothing() {
    if !have_all(&[UserNamespaces]) {
        return;
    }
    let (project, policy) = compiled("deny \"secret\"");
    let ((input, mut go), (started, output)) = (std::io::pipe().unwrap(), std::io::pipe().unwrap());
    let script = "echo; read go; for i in $(seq 1000); do [ -f secret ] || exit 0; sleep 0.01; done; exit 1";
    let child = policy.command("sh").args(["-c", script]).stdin(input).stdout(output).spawn().unwrap();
    std::io::BufReader::new(started).read_line(&mut String::new()).unwrap();
    std::fs::write(project.path().join("new"), "two").unwrap();
    std::fs::rename(project.path().join("new"), project.path().join("secret")).unwrap();
    go.write_all(b"\n").unwrap();
    let outcome = child.wait().unwrap();
    assert!(outcome.status.success() && outcome.warnings[0].contains("the mask is back"), "{outcome:?}");
}
