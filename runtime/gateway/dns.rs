//! DNS messages (RFC 1035), as far as one question and one address need them.

use std::net::Ipv4Addr;

const HEADER_BYTES: usize = 12;
const NAME_BYTES: usize = 255;
const ADDRESS_RECORD: [u8; 4] = [0, 1, 0, 1];

pub(super) struct Question<'a> {
    /// As it was spelled. A byte that no host's name holds stands as `?`.
    pub name: String,
    pub wants_ipv4: bool,
    /// The query, up to the end of its question.
    message: &'a [u8],
}

#[derive(Clone, Copy)]
pub(super) enum DnsAnswer {
    Address(Ipv4Addr),
    /// The name exists, with no record of that type.
    NoRecord,
    NoName,
    Failure,
}

/// `None` for anything but a standard query with one question.
pub(super) fn question(packet: &[u8]) -> Option<Question<'_>> {
    let (&[_, _, 0..=7, _, 0, 1, ..], mut rest) = packet.split_first_chunk::<HEADER_BYTES>()? else { return None };
    let mut labels = Vec::new();
    loop {
        let (&length @ 0..64, after) = rest.split_first()? else { return None };
        let (label, after) = after.split_at_checked(length.into())?;
        rest = after;
        if length == 0 {
            break;
        }
        let letter = |byte: &u8| if byte.is_ascii_alphanumeric() || b"-_".contains(byte) { *byte as char } else { '?' };
        labels.push(label.iter().map(letter).collect::<String>());
    }
    let (kind, after) = rest.split_first_chunk()?;
    let (name, message) = (labels.join("."), packet.get(..packet.len() - after.len())?);
    (name.len() < NAME_BYTES).then_some(Question { name, wants_ipv4: *kind == ADDRESS_RECORD, message })
}

impl Question<'_> {
    /// An answer may not be cached, since its port listens only from the lookup on.
    pub fn answer(&self, answer: DnsAnswer) -> Vec<u8> {
        const NAME_OF_QUESTION: [u8; 2] = [0xc0, HEADER_BYTES as u8];
        let (code, record) = match answer {
            DnsAnswer::Address(address) => {
                (0, [NAME_OF_QUESTION.as_slice(), &ADDRESS_RECORD, &[0, 0, 0, 0, 0, 4], &address.octets()].concat())
            }
            DnsAnswer::NoRecord => (0, Vec::new()),
            DnsAnswer::Failure => (2, Vec::new()),
            DnsAnswer::NoName => (3, Vec::new()),
        };
        let Some((&[high, low, flags, ..], question)) = self.message.split_first_chunk::<HEADER_BYTES>() else {
            return Vec::new();
        };
        // An authoritative response, which repeats whether recursion was asked for, and offers it.
        let header = [high, low, 0x84 | (flags & 1), 0x80 | code, 0, 1, 0, u8::from(!record.is_empty()), 0, 0, 0, 0];
        [&header, question, &record].concat()
    }
}
