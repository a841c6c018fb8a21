//! `allow` of named services, and the `limit` statements, of which the tightest wins.

use sbxc_grammar::ast::{Number, Str};

use crate::diagnostic::{Code, Diagnostic};
use crate::ir::{Limit, LimitKind, Service, ServiceKind};
use crate::resolve::Resolver;
use crate::resolve::values::{Piece, Provenance};
use crate::source::Place;

const UNITS: &[(&str, u64)] = &[("ms", 1), ("s", 1000), ("m", 60_000), ("h", 3_600_000), ("d", 86_400_000)];
const MAX: u64 = u32::MAX as u64;

impl Resolver<'_> {
    pub(in crate::resolve) fn allow_services(&mut self, kind: ServiceKind, names: &[Str], statement: &Place) {
        let (what, help, more): (_, _, &[u8]) = match kind {
            ServiceKind::Mach => ("a Mach service", "write it in full, like `\"com.apple.FSEvents\"`", b""),
            ServiceKind::MachRegister => ("a Mach service", "write it like `\"org.example.Server.*\"`", b""),
            ServiceKind::Shm | ServiceKind::ShmRead => ("shared memory", "write it like `\"/psm_*\"`", b"/"),
        };
        for string in names {
            let place = statement.at(string.span);
            let texts = self.values.expand(string, &place, self.report).unwrap_or_default();
            for text in texts.iter().filter(|text| text.is_trusted()) {
                let name = text.bytes();
                let is_written_star = |piece: &Piece| piece.from == Provenance::Written && piece.bytes.ends_with(b"*");
                let is_prefix = kind != ServiceKind::Mach && text.pieces.last().is_some_and(is_written_star);
                let stem = name.strip_suffix(b"*").filter(|_| is_prefix).unwrap_or(&name);
                let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte) || more.contains(byte);
                if (1..128).contains(&stem.len()) && stem.iter().all(plain) {
                    let name = String::from_utf8_lossy(&name).into_owned();
                    self.policy.process.services.push(Service { kind, name, trust: text.trust, place: place.clone() });
                } else {
                    let error = Diagnostic::new(Code::BadValue, format!("this is not the name of {what}"));
                    self.report.push(error.at(&place, "here").help(help));
                }
            }
        }
    }

    /// A duration or a size.
    pub(in crate::resolve) fn limit_amount(&mut self, amount: &Str, place: &Place, kind: LimitKind) {
        let Some(texts) = self.values.expand(amount, place, self.report) else { return };
        let Some(text) = texts.iter().find(|text| text.is_trusted()) else {
            return self.note(place, "this limit drops out: its variable is not set".into());
        };
        let text = String::from_utf8(text.bytes()).unwrap_or_default();
        let (value, what, help) = if kind == LimitKind::Time {
            let help = "write whole numbers with `ms`, `s`, `m`, `h` or `d`, like `\"30s\"` or `\"1h30m\"`";
            (milliseconds(&text), "a duration between a millisecond and 49 days", help)
        } else {
            let help = "write a whole number with `K`, `M`, `G` or `T`, like `\"512M\"` or `\"2G\"`";
            (bytes(&text), "a size between 4M and 1024T", help)
        };
        match value {
            Some(value) => self.tighten(kind, value, place),
            None => self.report.push(
                Diagnostic::new(Code::BadValue, format!("this is not {what}"))
                    .at(&place.at(amount.span), "here")
                    .help(help),
            ),
        }
    }

    pub(in crate::resolve) fn limit_count(&mut self, number: &Number, place: &Place, kind: LimitKind) {
        if (1..=MAX).contains(&number.value) {
            return self.tighten(kind, number.value, place);
        }
        let error = Diagnostic::new(Code::BadValue, "this limit is out of range").at(&place.at(number.span), "here");
        self.report.push(error.help(format!("write a number from 1 to {MAX}")));
    }

    fn tighten(&mut self, kind: LimitKind, value: u64, place: &Place) {
        let limits = &mut self.policy.process.limits;
        if limits.get(&kind).is_none_or(|limit| value < limit.value) {
            limits.insert(kind, Limit { value, place: place.clone() });
        }
    }
}

fn milliseconds(mut text: &str) -> Option<u64> {
    let mut total = 0u64;
    while !text.is_empty() {
        let (digits, rest) = text.split_at_checked(text.find(|c: char| !c.is_ascii_digit())?)?;
        let (rest, scale) = UNITS.iter().find_map(|(unit, scale)| Some((rest.strip_prefix(unit)?, scale)))?;
        total = total.checked_add(digits.parse::<u64>().ok()?.checked_mul(*scale)?)?;
        text = rest;
    }
    (1..=MAX).contains(&total).then_some(total)
}

/// With less than the least, no program could even be executed.
fn bytes(text: &str) -> Option<u64> {
    let (digits, unit) = text.split_at_checked(text.find(|c: char| !c.is_ascii_digit())?)?;
    let power = ["K", "M", "G", "T"].iter().position(|it| *it == unit.strip_suffix("iB").unwrap_or(unit))?;
    digits.parse::<u64>().ok()?.checked_mul(1024 << (10 * power)).filter(|size| (4 << 20..=1 << 50).contains(size))
}
