//! The second program that the kernel needs to run a first.

use std::io::Read as _;
use std::os::unix::fs::OpenOptionsExt as _;

use sbxc_compiler::text::Bytes;

/// What a script's `#!` line, or a 64-bit ELF file's header, says is needed to run it.
pub(crate) fn interpreter(program: &std::path::Path) -> Option<Bytes> {
    let mut head = Vec::new();
    // It may have been swapped for a FIFO since it was looked at.
    std::fs::File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
        .open(program)
        .ok()?
        .take(1 << 16)
        .read_to_end(&mut head)
        .ok()?;
    if let Some(line) = head.strip_prefix(b"#!") {
        return line.split(|byte| b" \t\n".contains(byte)).find(|word| !word.is_empty()).map(Bytes::from);
    }
    let number = |at: usize| Some(u64::from_le_bytes(*head.get(at..)?.first_chunk()?) as usize);
    if !head.starts_with(b"\x7fELF\x02") {
        return None;
    }
    let (table, count) = (number(32)?, number(56)? & 0xffff);
    let header = (0..count)
        .filter_map(|index| table.checked_add(index * 56))
        .find(|at| number(*at).is_some_and(|kind| kind as u32 == 3))?;
    Some(std::ffi::CStr::from_bytes_until_nul(head.get(number(header + 8)?..)?).ok()?.to_bytes().into())
}
