//! Everything that runs in a process that the launcher forked, or inside the sandbox, on Linux.
//!
//! The launcher may have other threads, so after a fork nothing may allocate, lock or unwind. Each
//! entry point is therefore a type whose constructor prepares all the strings beforehand, and whose
//! [`ForkSafe::run`](crate::sys::ForkSafe::run) only makes system calls. `tests/fork_safety.rs` runs
//! them under an allocator that ends any child that calls it.
//!
//! | Entry point | Runs |
//! | --- | --- |
//! | [`native::NativeInit`] | builds the sandbox, and becomes its init |
//! | [`early::EarlyInit`] | the same, forked while the launcher still has one thread, and so free to allocate |
//! | [`executed::become_init_if_asked`] | checks what bubblewrap built, and becomes its init |
//! | `orphans::supervise_init` | on `landlock`, ends what is left when the init has ended |
//! | `command::Exec` | confines the command's process, and executes the program |
//! | [`remask::Remask`] | puts lost masks back in a running sandbox |
//! | [`graft::Graft`] | mounts a tree that was granted during the run |

pub(super) mod command;
pub(super) mod control;
pub(super) mod early;
pub(super) mod errands;
pub(crate) mod executed;
pub(super) mod graft;
pub(super) mod init;
pub(super) mod landlock;
mod mount_calls;
mod mounts;
pub(super) mod native;
mod orphans;
pub(super) mod remask;
pub(super) mod watcher;

use std::ffi::CString;

/// Paths, arguments and variables were all checked for NUL on their way in.
pub(super) fn c_string(bytes: &[u8]) -> CString {
    CString::new(bytes).unwrap_or_default()
}
