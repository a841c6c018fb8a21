//! The format of one index file: versions 2 to 4, with either hash.
//!
//! The command can write the index, so one that git could read in a second way counts as damaged.

use std::ffi::CStr;

use super::{Entry, Hash};
use crate::host::{Contents, HostError};
use crate::limits;
use crate::path::components;

/// The fields of an entry before its object name.
const STAT_BYTES: usize = 40;
const HEADER_BYTES: usize = 12;
/// More than an entry with the longest possible path takes.
const ENTRY_BYTES: usize = limits::PATH_BYTES + 128;
/// Far more than the extensions that are read take in the largest index.
const EXTENSION_BYTES: usize = 16 << 20;
/// An index can have tens of megabytes. Reading it whole would cost a launch more than parsing it.
const WINDOW_BYTES: usize = 128 << 10;

/// Its methods give `None` if it is damaged or cannot be read, and [`Self::error`] then says which.
pub(super) struct IndexFile {
    contents: Box<dyn Contents>,
    hash: Hash,
    /// The part of the file that was last read, and its offset.
    window: Vec<u8>,
    start: usize,
    failure: Option<HostError>,
}

pub(super) fn damaged() -> HostError {
    HostError::Other("it is damaged".into())
}

fn number(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

impl IndexFile {
    pub fn new(contents: Box<dyn Contents>, hash: Hash) -> Self {
        Self { contents, hash, window: Vec::new(), start: 0, failure: None }
    }

    pub fn error(&mut self) -> HostError {
        self.failure.take().unwrap_or_else(damaged)
    }

    /// `length` bytes from `offset`, or fewer where the file ends.
    fn bytes(&mut self, offset: usize, length: usize) -> Option<&[u8]> {
        let left = self.contents.size().checked_sub(offset)?;
        let length = length.min(left);
        if offset < self.start || offset + length > self.start + self.window.len() {
            self.window.resize(left.min(length.max(WINDOW_BYTES)), 0);
            self.start = offset;
            if let Err(error) = self.contents.read_at(offset, &mut self.window) {
                (self.failure, self.window) = (Some(error), Vec::new());
                return None;
            }
        }
        self.window.get(offset - self.start..)?.get(..length)
    }

    /// How many entries it claims to have, if it is large enough for that.
    pub fn count(&mut self) -> Option<usize> {
        Some(number(self.bytes(0, HEADER_BYTES)?, 8)? as usize)
            .filter(|count| *count <= self.contents.size() / STAT_BYTES)
    }

    /// Visits the entries, and gives the `link` extension, which is empty unless the index is split.
    pub fn parse(&mut self, mut visit: impl FnMut(Entry<'_>)) -> Option<Vec<u8>> {
        let (end, hash) = (self.entries(|entry, _| visit(entry))?, self.hash);
        let body = self.contents.size().checked_sub(hash as usize).filter(|body| *body >= end)?;
        let (mut offset, mut link, mut has_blocks) = (end, Vec::new(), false);
        while offset < body {
            let header: [u8; 8] = *self.bytes(offset, 8)?.first_chunk()?;
            let (start, length) = (offset + 8, number(&header, 4)? as usize);
            offset = start.checked_add(length).filter(|next| *next <= body)?;
            match header.first_chunk()? {
                b"link" | b"IEOT" if length > EXTENSION_BYTES => return None,
                b"link" if link.is_empty() && length >= hash as usize => link = self.bytes(start, length)?.to_vec(),
                b"link" => return None,
                // Git writes one, and each costs a pass over the entries.
                b"IEOT" if has_blocks => return None,
                b"IEOT" => {
                    has_blocks = true;
                    let table = self.bytes(start, length)?.to_vec();
                    self.check_blocks(&table)?;
                }
                _ => {}
            }
        }
        // Git finds this extension from the end of the file, and reads the others from where it points.
        for size in [Hash::Sha1, hash].map(|hash| body.min(12 + hash as usize)) {
            let tail = self.bytes(body - size, size)?;
            if tail.starts_with(b"EOIE") && number(tail, 8)? as usize != end {
                return None;
            }
        }
        Some(link)
    }

    /// With several threads git reads blocks of entries from a table of offsets. They must be the same entries.
    fn check_blocks(&mut self, table: &[u8]) -> Option<()> {
        let mut blocks = table.get(4..)?.chunks(8).map(|block| number(block, 0).zip(number(block, 4)));
        let (mut left, mut agrees) = (0, true);
        self.entries(|_, start| {
            if left == 0 {
                let (offset, count) = blocks.next().flatten().unwrap_or_default();
                agrees &= count > 0 && start == Some(offset as usize);
                left = count;
            }
            left = left.saturating_sub(1);
        })?;
        (agrees && left == 0 && blocks.next().is_none()).then_some(())
    }

    /// Gives the offset at which the entries end. `visit` also gets the offset of each entry that can be
    /// read without the one before it.
    fn entries(&mut self, mut visit: impl FnMut(Entry<'_>, Option<usize>)) -> Option<usize> {
        let flags_at = STAT_BYTES + self.hash as usize;
        let header = self.bytes(0, HEADER_BYTES).filter(|header| header.starts_with(b"DIRC"))?;
        let (version, mut left) = (number(header, 4).filter(|version| (2..=4).contains(version))?, number(header, 8)?);
        let (mut offset, mut previous) = (HEADER_BYTES, Vec::new());
        while left > 0 {
            let (start, window) = (offset, self.bytes(offset, WINDOW_BYTES)?);
            // Only an entry that starts before this is sure to end in the window, if it is whole at all.
            let safe = if window.len() < WINDOW_BYTES { usize::MAX } else { start + WINDOW_BYTES - ENTRY_BYTES };
            while left > 0 && offset < safe {
                let rest = window.get(offset - start..)?;
                let flags = u16::from_be_bytes(*rest.get(flags_at..)?.first_chunk()?);
                let mut at = flags_at + if flags & 0x4000 == 0 { 2 } else { 4 };
                let mut shared = 0;
                if version == 4 {
                    let (dropped, length) = varint(rest.get(at..)?)?;
                    (shared, at) = (previous.len().checked_sub(dropped)?, at + length);
                }
                // A path that is too long for these twelve bits is too long for the kernel.
                let length = usize::from(flags & 0xfff).checked_sub(shared)?;
                let name = CStr::from_bytes_with_nul(rest.get(at..=at + length)?).ok()?.to_bytes();
                let (mut path, mut size) = (name, (at + name.len() + 1).next_multiple_of(8));
                if version == 4 {
                    previous.truncate(shared);
                    previous.extend_from_slice(name);
                    (path, size) = (&previous, at + name.len() + 1);
                }
                if path.len() > limits::PATH_DEPTH && components(path).count() > limits::PATH_DEPTH {
                    return None;
                }
                let entry = Entry { path, mode: number(rest, 24)?, object: rest.get(STAT_BYTES..flags_at)? };
                visit(entry, (shared == 0).then_some(offset));
                (offset, left) = (offset + size, left - 1);
            }
        }
        Some(offset)
    }
}

fn varint(bytes: &[u8]) -> Option<(usize, usize)> {
    let mut value = 0;
    for (index, byte) in bytes.iter().take(4).enumerate() {
        value |= usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some((value, index + 1));
        }
        value = (value + 1) << 7;
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{Hash, IndexFile, WINDOW_BYTES};

    fn paths_in(index: Vec<u8>) -> (Vec<Vec<u8>>, bool) {
        let mut paths = Vec::new();
        let is_whole =
            IndexFile::new(Box::new(index), Hash::Sha1).parse(|entry| paths.push(entry.path.to_vec())).is_some();
        (paths, is_whole)
    }

    #[test]
    fn a_name_must_end_where_its_length_says_and_no_sooner() {
        let with = |length: u8, name: &[u8; 10]| {
            paths_in([&b"DIRC\0\0\0\x02\0\0\0\x01"[..], &[0; 61], &[length], name, &[0; 20]].concat()).1
        };
        assert!(with(5, b"ab/cd\0\0\0\0\0"));
        assert!(!with(4, b"ab/cd\0\0\0\0\0") && !with(5, b"ab\0cd\0\0\0\0\0"));
    }

    #[test]
    fn a_second_table_of_offsets_is_damage() {
        let with =
            |count| [&b"DIRC\0\0\0\x02\0\0\0\0"[..], &b"IEOT\0\0\0\x04\0\0\0\x01".repeat(count), &[0; 20]].concat();
        assert_eq!([1, 2].map(|count| paths_in(with(count)).1), [true, false]);
    }

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn no_bytes_give_more_entries_than_they_claim(
            version in 2u8..5,
            count in 0u8..4,
            body in prop::collection::vec(prop_oneof![Just(0u8), any::<u8>()], 0..300),
        ) {
            let index = [b"DIRC".as_slice(), &[0, 0, 0, version, 0, 0, 0, count], &body].concat();
            prop_assert!(paths_in(index).0.len() <= count.into());
        }

        #[test]
        fn no_entry_is_lost_at_the_edge_of_a_window(lengths in prop::collection::vec(3000..4095_u16, 90..100)) {
            let paths: Vec<_> = lengths.iter().map(|length| vec![b'a'; usize::from(*length)]).collect();
            let mut index = [b"DIRC\0\0\0\x02".as_slice(), &(paths.len() as u32).to_be_bytes()].concat();
            for (path, length) in paths.iter().zip(lengths) {
                let padding = vec![0; 8 - (62 + path.len()) % 8];
                index.extend([&[0; 60][..], &length.to_be_bytes(), path, &padding].concat());
            }
            index.extend([0; 20]);
            prop_assert!(index.len() > 2 * WINDOW_BYTES);
            prop_assert!(paths_in(index) == (paths, true));
        }
    }
}
