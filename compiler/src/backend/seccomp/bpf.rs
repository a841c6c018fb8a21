//! Classic BPF, as seccomp runs it. Every filter of sbxc's is assembled here.

use crate::diagnostic::{Code, Diagnostic};

pub(super) const IF_EQUAL: u16 = 0x15;
pub(super) const IF_AT_LEAST: u16 = 0x35;
pub(super) const IF_ANY_BIT: u16 = 0x45;
const LOAD: u16 = 0x20;
const RETURN: u16 = 0x06;

pub(super) const ALLOW: u32 = 0x7fff_0000;
/// The call waits for the listener.
pub(super) const NOTIFY: u32 = 0x7fc0_0000;
pub(super) const KILL: u32 = 0x8000_0000;
/// The call succeeds without being made.
pub(super) const SKIP: u32 = 0x0005_0000;
pub(super) const EPERM: u32 = 0x0005_0001;
/// For calls that programs probe for, and do without when the kernel lacks them.
pub(super) const ENOSYS: u32 = 0x0005_0026;
pub(super) const ENOPROTOOPT: u32 = 0x0005_005c;
pub(super) const EOPNOTSUPP: u32 = 0x0005_005f;

/// Offsets in `struct seccomp_data`.
pub(super) const NUMBER: u32 = 0;
pub(super) const ARCH: u32 = 4;

/// The offset of an argument's low 32 bits.
pub(super) const fn argument(index: u32) -> u32 {
    16 + 8 * index
}

/// Both are little-endian.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arch {
    X86_64,
    Aarch64,
}

impl Arch {
    pub fn named(name: &str) -> Result<Self, Diagnostic> {
        [Self::X86_64, Self::Aarch64].into_iter().find(|arch| arch.name() == name).ok_or_else(|| {
            let message = format!("sbxc has no seccomp program for the architecture `{name}`");
            Diagnostic::new(Code::WrongTarget, message).help("it supports `x86_64` and `aarch64`")
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
        }
    }

    /// The kernel's `AUDIT_ARCH_*` value.
    pub(super) fn audit(self) -> u32 {
        match self {
            Self::X86_64 => 0xc000_003e,
            Self::Aarch64 => 0xc000_00b7,
        }
    }
}

#[derive(Default)]
pub(super) struct Assembler(Vec<u8>);

impl Assembler {
    /// Compares the loaded word with `value`, and skips `yes` or `no` instructions.
    pub fn jump(&mut self, test: u16, yes: u8, no: u8, value: u32) {
        self.0.extend(test.to_le_bytes().into_iter().chain([yes, no]).chain(value.to_le_bytes()));
    }

    pub fn load(&mut self, offset: u32) {
        self.jump(LOAD, 0, 0, offset);
    }

    pub fn exit(&mut self, result: u32) {
        self.jump(RETURN, 0, 0, result);
    }

    /// The tests share one return: the kernel's time to load a program grows with its length.
    pub fn exit_if_any(&mut self, values: &[u32], result: u32) {
        for (after, value) in values.iter().rev().enumerate().rev() {
            self.jump(IF_EQUAL, after as u8, u8::from(after == 0), *value);
        }
        self.exit(result);
    }

    /// Returns `result` for the call `number`, if it passes each test of an argument against a value.
    /// The call's number must be loaded, and stays so.
    pub fn exit_when(&mut self, number: u32, tests: &[(u32, u16, u32)], result: u32) {
        let count = tests.len() as u8;
        self.jump(IF_EQUAL, 0, 2 * count + 1 + u8::from(count > 0), number);
        for (after, (index, test, value)) in (0..count).rev().zip(tests) {
            self.load(argument(*index));
            self.jump(*test, 0, 2 * after + 1, *value);
        }
        self.exit(result);
        if count > 0 {
            self.load(NUMBER);
        }
    }

    /// An array of `struct sock_filter`.
    pub fn finish(self) -> Vec<u8> {
        self.0
    }
}
