//! Isolation beyond the mounts: descriptors, capabilities, system calls, signals and helpers.

use std::io::Write as _;
use std::net::TcpListener;
use std::os::unix::process::CommandExt as _;

use crate::support::{
    BWRAP, Fixture, Launcher, PYTHON3, Ran, User, everywhere, have, have_all, on, require, under_mounts, under_run,
    with_namespaces,
};

const PYTHON: &str = "/usr/bin/python3";

fn python(f: &Fixture, code: &str) -> Ran {
    require(&[PYTHON3]);
    f.run_through("", [PYTHON, "-c", code])
}

/// Makes a raw system call, and prints the name of its error, or `ok`.
fn call(arguments: &str) -> String {
    format!(
        "import ctypes as c, errno\nl = c.CDLL(None, use_errno=True)
r = l.syscall(*[c.c_long(a) if type(a) is int else a for a in ({arguments},)])
print('ok' if r >= 0 else errno.errorcode[c.get_errno()])"
    )
}

#[test]
fn no_inherited_descriptor_gets_in() {
    everywhere(|f| {
        f.host("echo SECRET > ~/key");
        let ran = f.run_through(
            "exec 5<~/key 9<~ 30<~/key 200<~",
            ["sh", "-c", "ls /proc/$$/fd; cat /proc/1/fd/30 2>&1 >&2; true"],
        );
        ran.lacks("SECRET").shows("0\n1\n2\n").lacks("\n30").lacks("\n5\n").lacks("\n200").succeeds();
        f.run_through("exec <~", ["cat", "/proc/self/fd/0/key"]).is_refused("directory");
    });
}

#[test]
fn the_command_has_no_capabilities_and_cannot_gain_any() {
    everywhere(|f| {
        f.run("grep -E '^(Cap[^B]|NoNewPrivs|Seccomp:)' /proc/self/status | cut -f2 | tr -s 0 | xargs")
            .prints("0 0 0 0 1 2");
        // Emptying it takes a capability.
        if !(f.is_bare() && f.user == User::Ordinary) {
            f.run("grep CapBnd /proc/self/status | cut -f2 | tr -s 0").prints("0");
        }
    });
}

#[test]
fn not_even_root_can_write_the_kernels_settings() {
    everywhere(|f| {
        f.run("cat /proc/sys/kernel/ostype").prints("Linux");
        // Opening is enough to tell, and changes nothing.
        for setting in ["sys/kernel/core_pattern", "sys/vm/swappiness"] {
            f.run(&format!("exec 3>>/proc/{setting}")).is_denied();
        }
    });
}

#[test]
fn host_processes_are_invisible_and_the_init_is_unreadable() {
    under_mounts(|f| {
        f.flags(["--env", "SOME_TOKEN=SECRET"])
            .run("set -- /proc/[0-9]*; echo $#; tr -d '\\0' < /proc/1/cmdline")
            .prints("2\nsandbox-init");
        for attempt in ["cat /proc/1/environ", "cat /proc/1/mem", "cat /proc/1/fd/0", "cat /proc/1/exe"] {
            f.run(attempt).is_denied();
        }
    });
}

#[test]
fn dangerous_system_calls_are_refused() {
    if !have("python3") {
        return;
    }
    let calls = [
        (format!("{}, 1, 0", libc::SYS_io_uring_setup), "ENOSYS"),
        (format!("{}, 0, -3, 0", libc::SYS_keyctl), "EPERM"),
        (format!("{}, 999, 0, 0", libc::SYS_bpf), "EPERM"),
        (format!("{}, {}", libc::SYS_unshare, libc::CLONE_NEWUSER), "EPERM"),
        (format!("{}, 0, 0", libc::SYS_clone3), "ENOSYS"),
        (format!("{}, {}, {}, 0", libc::SYS_socket, libc::AF_ALG, libc::SOCK_SEQPACKET), "EPERM"),
        (format!("{}, 16, 999999, 0, 0", libc::SYS_ptrace), "EPERM"),
        (format!("{}, 0, 0x5412, b'x'", libc::SYS_ioctl), "EPERM"),
        (format!("{}, 0, 0x100005412, b'x'", libc::SYS_ioctl), "EPERM"),
        (format!("{}, 0, 0x541c, b'x'", libc::SYS_ioctl), "EPERM"),
    ];
    let program = calls.iter().map(|(arguments, _)| call(arguments)).collect::<Vec<_>>();
    on(&[Launcher::Native, Launcher::Bwrap, Launcher::Landlock, Launcher::Script], |f| {
        f.policy("connect any");
        python(f, &program.join("\n")).prints(&calls.iter().map(|(_, error)| *error).collect::<Vec<_>>().join("\n"));
        python(f, &call(&libc::SYS_getpid.to_string())).prints("ok");
    });
    // Outside, the same calls get some other answer, unless this kernel lacks or forbids them.
    let f = crate::support::fixture();
    for (code, (_, error)) in program.iter().zip(&calls).skip(3) {
        Ran::of(f.program(PYTHON).args(["-c", code])).succeeds().lacks(error);
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_foreign_abi_does_not_bypass_the_seccomp_filter() {
    if !have("cc") {
        return;
    }
    everywhere(|f| {
        f.write(
            "old.c",
            "int main(void) { long r = 20; __asm__ volatile(\"int $0x80\" : \"+a\"(r)); return r > 0 ? 0 : 1; }",
        );
        f.host("cc old.c");
        if !Ran::of(&mut f.program(f.project.join("a.out"))).status.success() {
            // A kernel without 32-bit calls has nothing to refuse, and kills the program itself.
            return drop(f.run("echo ran; ./a.out || echo stopped").prints("ran\nstopped"));
        }
        f.run("./a.out; kill -l $?").prints("SYS").lacks("32-bit");
        if f.launcher != Launcher::Script {
            f.run("exec ./a.out").warns("32-bit");
            f.run("./a.out; exit $?").warns("32-bit");
        }
    });
}

#[test]
fn allow_debugging_permits_ptrace_inside() {
    if !have("strace") {
        return;
    }
    everywhere(|f| {
        f.policy("").run("strace -e trace=exit_group true").is_denied();
        f.policy("allow debugging").run("strace -e trace=exit_group true").succeeds().says("exit_group(0)");
    });
}

#[test]
fn allow_nesting_runs_a_real_bubblewrap_that_still_cannot_lift_a_cap() {
    if !have_all(&[BWRAP]) {
        return;
    }
    with_namespaces(|f| {
        f.host("echo SECRET > .env; mkdir -p a/b; echo one > file");
        let nested = "bwrap --unshare-all --ro-bind / / --dev /dev --proc /proc cat file";
        let rules = "write \".\"\nscratch \"/tmp\"\ndeny \".env\"\nprotect \"a/b\"";
        assert!(!f.policy(rules).run(nested).lacks("one").status.success());
        f.policy(&format!("{rules}\nallow nesting"));
        if f.user == User::Root {
            return drop(f.run("true").succeeds().warns("root cannot"));
        }
        f.run(nested).prints("one");
        f.run("unshare -Urm sh -c 'echo in; umount .env; cat .env'").is_denied().shows("in");
        f.run("bwrap --ro-bind /usr /usr --symlink usr/lib /lib --symlink usr/lib64 /lib64 --bind . /p /usr/bin/mv /p/a /p/z").is_denied();
    });
}

#[test]
fn there_is_no_network_but_the_sandbox_s_own_loopback_until_connect_any() {
    if !have("python3") {
        return;
    }
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    std::thread::spawn(move || server.incoming().flatten().for_each(|mut client| client.write_all(b"host").unwrap()));
    let fetch = format!("import socket; print(socket.create_connection(('127.0.0.1', {port})).recv(9).decode())");
    everywhere(|f| {
        python(f.policy("connect any"), &fetch).prints("host");
        python(f.policy(""), &fetch).exits(1).says("refused");
        python(f, "import socket as s; a = s.create_server(('127.0.0.1', 0)); s.create_connection(a.getsockname())")
            .succeeds();
    });
}

#[test]
fn kill_zero_stays_inside() {
    for abi in ["99", "3"] {
        under_run(|f| {
            f.env("SBXC_LANDLOCK_ABI", abi);
            let mut caller = f.program("sh");
            caller
                .args(["-c", "trap 'echo hit' USR2; \"$@\"; echo caller", "sh"])
                .args(f.launch_words().ok().unwrap().0);
            caller.args(["sh", "-c", "trap 'echo inside' USR2; kill -USR2 0"]).process_group(0);
            Ran::of(&mut caller).prints("inside\ncaller");
        });
    }
}

#[test]
fn a_bubblewrap_in_a_writable_directory_is_never_run() {
    on(&[Launcher::Bwrap, Launcher::Script], |f| {
        f.host("mkdir bin; for name in bwrap env mktemp; do printf '#!/bin/sh\\necho planted' > bin/$name; done; chmod +x bin/*");
        f.env("PATH", format!("{}/bin:bin:{}", f.project.display(), crate::support::PATH));
        f.policy(r#"write ".""#).run("echo ran").prints("ran");
        if f.launcher == Launcher::Bwrap {
            f.policy(r#"read ".""#).run("echo ran").is_refused("bubblewrap failed");
        }
    });
}
