//! Seatbelt's tree of operations. A name that is not here is a mismatch.

/// What an operation falls back on when no rule names it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Start {
    Parent,
    /// Built in: only its own name overrides this, not `default`.
    Allow,
}

macro_rules! operations {
    ($($variant:ident $name:literal < $parent:ident $start:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub(in crate::validate) enum SbplOperation { $($variant,)* }

        impl SbplOperation {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub fn named(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)*
                    "process-exec" => Some(Self::Exec),
                    _ => None,
                }
            }

            pub(super) fn start(self) -> Start {
                match self { $(Self::$variant => Start::$start,)* }
            }

            pub(super) fn parent(self) -> Option<Self> {
                (self != Self::Default).then_some(match self { $(Self::$variant => Self::$parent,)* })
            }
        }
    };
}

operations! {
    Default "default" < Default Parent,
    File "file*" < Default Parent,
    Read "file-read*" < File Parent,
    ReadData "file-read-data" < Read Parent,
    ReadMetadata "file-read-metadata" < Read Parent,
    ReadXattr "file-read-xattr" < Read Parent,
    Write "file-write*" < File Parent,
    WriteData "file-write-data" < Write Parent,
    WriteMode "file-write-mode" < Write Parent,
    Create "file-write-create" < Write Parent,
    Unlink "file-write-unlink" < Write Parent,
    Ioctl "file-ioctl" < File Parent,
    Map "file-map-executable" < File Allow,
    Link "file-link" < File Allow,
    Clone "file-clone" < File Allow,
    Process "process*" < Default Parent,
    Exec "process-exec*" < Process Parent,
    Fork "process-fork" < Process Parent,
    ProcessInfo "process-info*" < Process Allow,
    Signal "signal" < Default Parent,
    Network "network*" < Default Parent,
    Outbound "network-outbound" < Network Parent,
    Inbound "network-inbound" < Network Parent,
    Bind "network-bind" < Inbound Parent,
    Socket "system-socket" < Default Parent,
    Fcntl "system-fcntl" < Default Allow,
    Snapshot "fs-snapshot-mount" < Default Allow,
    Nvram "nvram*" < Default Allow,
    Semaphore "ipc-posix-sem" < Default Parent,
    Iokit "iokit-open" < Default Parent,
    Mach "mach-lookup" < Default Parent,
    Register "mach-register" < Default Parent,
    Shm "ipc-posix-shm*" < Default Parent,
    ShmRead "ipc-posix-shm-read*" < Shm Parent,
    Sysctl "sysctl-read" < Default Parent,
    SysctlWrite "sysctl-write" < Default Parent,
    Terminal "pseudo-tty" < Default Parent,
}

impl SbplOperation {
    pub(super) fn bit(self) -> u64 {
        1 << self as u32
    }
}
