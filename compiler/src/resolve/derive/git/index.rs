//! Reads the paths out of git's index, versions 2 to 4.

const GITLINK: u32 = 0o160_000;
/// The fields of an entry before its object name.
const STAT_BYTES: usize = 40;

/// Calls `visit` with each path, and whether it is a submodule. `None` if the index is damaged.
pub(super) fn scan(index: &[u8], mut visit: impl FnMut(&[u8], bool)) -> Option<()> {
    // The index does not say which hash it uses, but only one size makes sense of it.
    let hash = [20, 32].into_iter().find(|hash| entries(index, *hash, |_, _| {}).is_some())?;
    entries(index, hash, &mut visit)
}

fn number(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn entries(index: &[u8], hash: usize, mut visit: impl FnMut(&[u8], bool)) -> Option<()> {
    let version = number(index, 4).filter(|v| index.starts_with(b"DIRC") && (2..=4).contains(v))?;
    let mut rest = index.get(12..)?;
    let mut path = Vec::new();
    for _ in 0..number(index, 8)? {
        let flags = u16::from_be_bytes(*rest.get(STAT_BYTES + hash..)?.first_chunk()?);
        let mut at = STAT_BYTES + hash + if flags & 0x4000 == 0 { 2 } else { 4 };
        let mut shared = 0;
        if version == 4 {
            let (dropped, length) = varint(rest.get(at..)?)?;
            (shared, at) = (path.len().checked_sub(dropped)?, at + length);
        }
        let name = std::ffi::CStr::from_bytes_until_nul(rest.get(at..)?).ok()?.to_bytes();
        path.truncate(shared);
        path.extend_from_slice(name);
        if usize::from(flags & 0xfff) != path.len().min(0xfff) || path.len() > 1 << 16 {
            return None;
        }
        visit(&path, number(rest, 24)? == GITLINK);
        let end = at + name.len() + 1;
        rest = rest.get(if version == 4 { end } else { end.next_multiple_of(8) }..)?;
    }
    // Extensions follow, and then exactly one checksum.
    while rest.len() > hash {
        rest = rest.get(8usize.checked_add(number(rest, 4)? as usize)?..)?;
    }
    (rest.len() == hash).then_some(())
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

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn no_bytes_give_more_entries_than_they_claim(
            version in 2u8..5,
            count in 0u8..4,
            body in prop::collection::vec(prop_oneof![Just(0u8), any::<u8>()], 0..300),
        ) {
            let index = [b"DIRC".as_slice(), &[0, 0, 0, version, 0, 0, 0, count], &body].concat();
            let mut seen = 0;
            super::scan(&index, |_, _| seen += 1);
            prop_assert!(seen <= count);
        }
    }
}
