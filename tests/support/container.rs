//! A seccomp filter that refuses what Docker's default one does, of the calls that matter to sbxc.

use std::io;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};

const REFUSED: [libc::c_long; 14] = [
    libc::SYS_unshare,
    libc::SYS_setns,
    libc::SYS_mount,
    libc::SYS_umount2,
    libc::SYS_pivot_root,
    libc::SYS_open_tree,
    libc::SYS_move_mount,
    libc::SYS_fsopen,
    libc::SYS_mount_setattr,
    libc::SYS_pidfd_getfd,
    libc::SYS_kcmp,
    libc::SYS_process_madvise,
    libc::SYS_bpf,
    libc::SYS_keyctl,
];
const NEW_NAMESPACES: u32 = 0x7e02_0000;

pub fn filter() -> Vec<sock_filter> {
    let step = |code: u32, jt, jf, k| sock_filter { code: code as u16, jt, jf, k };
    let fail = |errno: i32| step(BPF_RET | BPF_K, 0, 0, libc::SECCOMP_RET_ERRNO | errno as u32);
    let if_call = |number: libc::c_long, skip| step(BPF_JMP | BPF_JEQ | BPF_K, 0, skip, number as u32);
    let load = |offset| step(BPF_LD | BPF_W | BPF_ABS, 0, 0, offset);
    let mut program = vec![load(0)];
    program.extend(REFUSED.into_iter().flat_map(|number| [if_call(number, 1), fail(libc::EPERM)]));
    program.extend([if_call(libc::SYS_clone3, 1), fail(libc::ENOSYS)]);
    program.extend([if_call(libc::SYS_clone, 3), load(16), step(BPF_JMP | BPF_JSET | BPF_K, 0, 1, NEW_NAMESPACES)]);
    program.extend([fail(libc::EPERM), step(BPF_RET | BPF_K, 0, 0, libc::SECCOMP_RET_ALLOW)]);
    program
}

/// It does not allocate.
#[expect(unsafe_code, reason = "no dependency wraps it")]
pub fn enter(filter: &[sock_filter]) -> io::Result<()> {
    rustix::thread::set_no_new_privs(true)?;
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    // SAFETY: the kernel only reads the program, which outlives the call.
    let status = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
