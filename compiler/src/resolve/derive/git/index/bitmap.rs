//! The run-length bitmaps (EWAH) with which a split index marks entries of its shared part.

/// Gives `count` bits, and the bytes after the bitmap. `None` if it is damaged, or sets a later bit.
pub(super) fn decode(bytes: &[u8], count: usize) -> Option<(Vec<bool>, &[u8])> {
    let length = u32::from_be_bytes(*bytes.get(4..)?.first_chunk()?) as usize;
    let (words, rest) = bytes.get(8..)?.split_at_checked(length.checked_mul(8)?)?;
    let mut words = words.as_chunks().0.iter().map(|word| u64::from_be_bytes(*word));
    let (mut bits, mut at) = (vec![false; count], 0usize);
    // A marker holds a bit, the number of words that repeat it, and the number of literal words that follow.
    while let Some(marker) = words.next() {
        let end = at.checked_add(usize::try_from(((marker >> 1) & 0xffff_ffff) * 64).ok()?)?;
        if marker & 1 == 1 && end > at {
            bits.get_mut(at..end)?.fill(true);
        }
        at = end;
        for _ in 0..marker >> 33 {
            let word = words.next()?;
            for bit in (0..64).filter(|bit| (word >> bit) & 1 == 1) {
                *bits.get_mut(at.checked_add(bit)?)? = true;
            }
            at = at.checked_add(64)?;
        }
    }
    Some((bits, rest.get(4..)?))
}
