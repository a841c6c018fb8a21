//! The program that sends calls to the launcher must send just those that a trace or the broker needs.

use super::bare::Numbers;
use super::{Abi, FilterResult, OPENAT2, SeccompData, UNIMPLEMENTED, X32_BIT, abi, constants, expect, instructions};
use crate::backend::broker::Level;
use crate::backend::seccomp::bare::Duties;
use crate::validate::Mismatch;

const UNSUPPORTED: FilterResult = FilterResult::Fail(95);
/// `landlock_create_ruleset`, `setxattrat`, `removexattrat` and `file_setattr`, which is the last that is known.
const UNBROKERED: [u32; 4] = [444, 463, 466, 469];
const EMPTY_PATH: u32 = 1 << 12;
const MAY_WRITE: u32 = 1 << 1;
const PATH_ONLY: u32 = 1 << 21;
/// `O_WRONLY`, `O_RDWR`, `O_CREAT` and `O_TRUNC`.
const WRITING: [u32; 4] = [1, 1 << 1, 1 << 6, 1 << 9];

/// The direction, the size of the argument, the type and the number of each request that changes a file.
const IOCTLS: [(u32, u32, u8, u32); 16] = [
    (1, 8, b'f', 2),
    (1, 8, b'f', 4),
    (2, 12, b'f', 19),
    (1, 128, b'f', 133),
    (1, 28, b'X', 32),
    (1, 8, b'v', 2),
    (1, 4, b'r', 17),
    (1, 4096, 0x94, 1),
    (1, 4096, 0x94, 14),
    (1, 4096, 0x94, 15),
    (1, 4096, 0x94, 23),
    (1, 4096, 0x94, 24),
    (1, 8, 0x94, 26),
    (1, 4096, 0x94, 63),
    (1, 32, 0xbc, 16),
    (1, 32, 0xbc, 17),
];

fn ioctls() -> impl Iterator<Item = u32> {
    IOCTLS
        .into_iter()
        .map(|(direction, size, kind, number)| direction << 30 | size << 16 | u32::from(kind) << 8 | number)
}

/// Who listens to the command's calls.
#[derive(Clone, Copy)]
pub(in crate::validate) struct Listeners {
    pub tracer: bool,
    pub broker: Option<Level>,
    /// Those of a broker for a command that has no namespaces.
    pub duties: Option<Duties>,
    /// Whether Landlock refuses to truncate a file.
    pub governs_truncation: bool,
}

impl Listeners {
    fn answer(self, abi: &Abi, data: SeccompData) -> FilterResult {
        if let Some(answer) = self.duties.and_then(|duties| Numbers::of(abi).answer(abi, duties, data)) {
            return answer;
        }
        let SeccompData { number, arguments, third, fourth, .. } = data;
        let is_traced = match abi.stat {
            [newfstatat, _] if number == newfstatat => fourth & EMPTY_PATH == 0,
            [_, statx] if number == statx => third & EMPTY_PATH == 0,
            _ => abi.reported.contains(&number),
        };
        let otherwise = if self.tracer && is_traced { FilterResult::Notify } else { FilterResult::Allow };
        let Some(level) = self.broker else { return otherwise };
        let reads_too = level == Level::Opens;
        let argument = |calls: &[(u32, usize)]| {
            calls.iter().find(|call| call.0 == number).map(|call| if call.1 == 1 { arguments[1] } else { third })
        };
        let flags = argument(abi.open).filter(|flags| flags & PATH_ONLY == 0);
        if number > 469
            || UNBROKERED.contains(&number)
            || (number == OPENAT2 && (reads_too || !self.governs_truncation))
        {
            UNIMPLEMENTED
        } else if number == abi.ioctl && ioctls().any(|request| request == arguments[1]) {
            UNSUPPORTED
        } else if abi.changing.contains(&number)
            || argument(abi.access).is_some_and(|mode| mode & MAY_WRITE != 0 || self.duties.is_some())
            || (self.duties.is_some() && number == abi.stat[1] && is_traced)
            || flags
                .is_some_and(|flags| reads_too || self.duties.is_some() || WRITING.iter().any(|bit| flags & bit != 0))
        {
            FilterResult::Notify
        } else {
            otherwise
        }
    }
}

pub(in crate::validate) fn compare(program: &[u8], arch: &str, listeners: Listeners) -> Result<(), Mismatch> {
    let (abi, program) = (abi(arch)?, instructions(program)?);
    let ask_with = |number, [first, second, third, fourth]: [u32; 4]| {
        let data = SeccompData { audit: abi.audit, number, arguments: [first, second], third, fourth, high: 0 };
        expect(program, data, listeners.answer(&abi, data))
    };
    let ask = |number, second, third, fourth| ask_with(number, [0, second, third, fourth]);
    if listeners.duties.is_some() {
        Numbers::of(&abi).witnesses(&abi).try_for_each(|(number, arguments)| ask_with(number, arguments))?;
    }
    let mut values = constants(program);
    values.extend(abi.reported.iter().chain(abi.changing).chain(&UNBROKERED).chain(&[0, 468, 470, X32_BIT]));
    values.extend(ioctls());
    values.sort_unstable();
    values.dedup();
    for value in values {
        ask(value, 0, 0, 0)?;
        ask(abi.ioctl, value, 0, 0)?;
    }
    for number in abi.open.iter().chain(abi.access).map(|call| call.0).chain(abi.stat) {
        for flags in (0..23).map(|bit| 1 << bit).chain([0, !EMPTY_PATH, !PATH_ONLY, u32::MAX]) {
            ask(number, flags, 0, 0)?;
            ask(number, 0, flags, 0)?;
            ask(number, 0, 0, flags)?;
        }
    }
    Ok(())
}
