//! What every profile gets, whatever its rules.
//!
//! Nothing here can launch an application, script one, or reach the keychain, the clipboard or
//! the preferences daemon: each of those would be a way out.

use super::LaunchFacts;
use super::writer::{Writer, can_spell};

const SYSCTLS: &[&str] = &[
    "hw.activecpu",
    "hw.busfrequency_compat",
    "hw.byteorder",
    "hw.cacheconfig",
    "hw.cachelinesize",
    "hw.cachelinesize_compat",
    "hw.cpufamily",
    "hw.cpufrequency",
    "hw.cpufrequency_compat",
    "hw.cputype",
    "hw.l1dcachesize_compat",
    "hw.l1icachesize_compat",
    "hw.l2cachesize_compat",
    "hw.l3cachesize_compat",
    "hw.logicalcpu",
    "hw.logicalcpu_max",
    "hw.machine",
    "hw.memsize",
    "hw.model",
    "hw.ncpu",
    "hw.nperflevels",
    "hw.packages",
    "hw.pagesize",
    "hw.pagesize_compat",
    "hw.physicalcpu",
    "hw.physicalcpu_max",
    "hw.tbfrequency_compat",
    "hw.vectorunit",
    "kern.argmax",
    "kern.hostname",
    "kern.hv_vmm_present",
    "kern.maxfiles",
    "kern.maxfilesperproc",
    "kern.maxproc",
    "kern.ngroups",
    "kern.osproductversion",
    "kern.osrelease",
    "kern.ostype",
    "kern.osvariant_status",
    "kern.osversion",
    "kern.secure_kernel",
    "kern.sysv.semmns",
    "kern.usrstack64",
    "kern.version",
    "sysctl.proc_cputype",
    "vm.loadavg",
];
const SYSCTL_PREFIXES: &[&str] =
    &["hw.optional.", "hw.perflevel", "kern.proc.pid.", "kern.proc.pgrp.", "machdep.cpu.", "net.routetable."];

pub(super) fn process(writer: &mut Writer<'_>) {
    writer.fixed(
        r#"(deny default)
; These stay allowed under `default` unless they are named.
(deny process-info* file-map-executable file-link file-clone fs-snapshot-mount nvram*)
; These two commands change a file through a read-only descriptor.
(deny system-fcntl (fcntl-command 80) (fcntl-command 110))

(allow process-fork)
(allow signal process-info* (target self) (target same-sandbox))
(allow ipc-posix-sem)
; A query, which counts as a write since it passes a buffer.
(allow sysctl-write (sysctl-name "kern.grade_cputype"))
(allow iokit-open (iokit-registry-entry-class "RootDomainUserClient"))
(allow mach-lookup
  (global-name "com.apple.system.opendirectoryd.libinfo")
  (global-name "com.apple.system.opendirectoryd.membership")
  (global-name "com.apple.bsd.dirhelper")
)"#,
    );
    let names = SYSCTLS.iter().map(|name| ("sysctl-name", name));
    let prefixes = SYSCTL_PREFIXES.iter().map(|prefix| ("sysctl-name-prefix", prefix));
    let filters: Vec<_> =
        names.chain(prefixes).map(|(kind, name)| writer.filter(kind, name.as_bytes(), None)).collect();
    writer.rule("allow", "sysctl-read", &filters);
}

pub(super) fn devices(launch: &LaunchFacts, writer: &mut Writer<'_>) {
    writer.fixed(
        r#"
; A minimal /dev. Other terminals stay closed: only one that the command opened has the extension.
(allow file-read* (literal "/dev/random") (literal "/dev/urandom"))
(allow file-read* file-write-data file-ioctl
  (literal "/dev/null")
  (literal "/dev/zero")
  (literal "/dev/tty")
  (literal "/dev/ptmx")
  (literal "/dev/dtracehelper")
  (literal "/dev/stdin")
  (literal "/dev/stdout")
  (literal "/dev/stderr")
  (subpath "/dev/fd")
)
; `ttyname` lists it.
(allow file-read-data (literal "/dev"))
(allow pseudo-tty)
(allow file-read* file-write* (require-all (regex "^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
(allow file-ioctl (regex "^/dev/ttys[0-9]+$"))"#,
    );
    let terminal: Vec<_> = launch.terminal.iter().map(|path| writer.filter("literal", path.bytes(), None)).collect();
    writer.rule("allow", "file-read* file-write-data", &terminal);
    // Node.js aborts if it cannot `fstat` a stream.
    let files = launch.stream_files.iter().filter(|path| can_spell(path.bytes()));
    let files: Vec<_> = files.map(|path| writer.filter("literal", path.bytes(), None)).collect();
    writer.rule("allow", "file-read-metadata", &files);
}

/// It must follow every allow of `file-ioctl`. macOS 13 and 14 reject the request's name.
pub(super) fn terminal_input(writer: &mut Writer<'_>) {
    writer.fixed("\n; TIOCSTI, which types into a terminal.\n(deny file-ioctl (ioctl-command 2147578994))");
}
