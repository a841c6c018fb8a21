//! Seatbelt's regular expressions: unanchored, with no counts, flags or `(?:`.
//!
//! Matching never visits an instruction twice at one position, so no pattern takes long.

use std::iter::Peekable;
use std::str::Chars;

const MAX_NESTING: usize = 16;

enum Instruction {
    Character(char),
    Class {
        negated: bool,
        ranges: Vec<(char, char)>,
    },
    Start,
    End,
    /// Go on here, and also this far away.
    Fork(isize),
    Jump(isize),
}

pub(in crate::validate) struct Regex {
    program: Vec<Instruction>,
    /// Text that every match holds, which rules most paths out at once.
    needles: Vec<String>,
}

struct Parser<'a> {
    input: Peekable<Chars<'a>>,
    needles: Vec<String>,
}

impl Parser<'_> {
    fn alternatives(&mut self, depth: usize) -> Option<Vec<Instruction>> {
        let mut program = self.sequence(depth)?;
        while self.input.next_if_eq(&'|').is_some() {
            let other = self.sequence(depth)?;
            program.insert(0, Instruction::Fork(program.len() as isize + 2));
            program.push(Instruction::Jump(other.len() as isize + 1));
            program.extend(other);
            if depth == 0 {
                self.needles.clear();
            }
        }
        Some(program)
    }

    fn sequence(&mut self, depth: usize) -> Option<Vec<Instruction>> {
        let (mut program, mut run) = (Vec::new(), String::new());
        while let Some(first) = self.input.next_if(|next| !"|)".contains(*next)) {
            let start = program.len();
            match first {
                '(' if depth < MAX_NESTING => {
                    program.extend(self.alternatives(depth + 1)?);
                    self.input.next_if_eq(&')')?;
                }
                '[' => program.push(self.class()?),
                '.' => program.push(Instruction::Class { negated: true, ranges: Vec::new() }),
                '^' => program.push(Instruction::Start),
                '$' => program.push(Instruction::End),
                '\\' => program.push(Instruction::Character(self.input.next_if(char::is_ascii_punctuation)?)),
                '(' | '*' | '+' | '?' | '{' => return None,
                _ => program.push(Instruction::Character(first)),
            }
            let length = (program.len() - start) as isize;
            let repeat = self.input.next_if(|next| "*+?".contains(*next));
            if matches!(repeat, Some('*' | '+')) {
                program.push(Instruction::Fork(-length));
            }
            if matches!(repeat, Some('*' | '?')) {
                program.insert(start, Instruction::Fork((program.len() - start) as isize + 1));
            }
            match program.get(start..) {
                _ if depth > 0 => {}
                Some([Instruction::Character(character)]) => run.push(*character),
                _ => self.needles.push(std::mem::take(&mut run)),
            }
        }
        self.needles.push(run);
        Some(program)
    }

    fn class(&mut self) -> Option<Instruction> {
        let negated = self.input.next_if_eq(&'^').is_some();
        let mut ranges: Vec<_> = self.input.next_if_eq(&'-').map(|dash| (dash, dash)).into_iter().collect();
        // Engines disagree about these inside brackets.
        let plain = |next: &char| !r"\[]-".contains(*next);
        while let Some(low) = self.input.next_if(plain) {
            let high = if self.input.next_if_eq(&'-').is_some() { self.input.next_if(plain)? } else { low };
            ranges.push((low, high));
        }
        self.input.next_if_eq(&']')?;
        if ranges.is_empty() {
            return None;
        }
        Some(Instruction::Class { negated, ranges })
    }
}

impl Regex {
    pub(super) fn new(text: &str) -> Option<Self> {
        let mut parser = Parser { input: text.chars().peekable(), needles: Vec::new() };
        let program = parser.alternatives(0)?;
        parser.needles.retain(|needle| needle.len() > 1);
        // Globs share their start, and differ in their last name.
        parser.needles.reverse();
        parser.input.next().is_none().then_some(Self { program, needles: parser.needles })
    }

    pub(super) fn matches(&self, text: &str) -> bool {
        if !self.needles.iter().all(|needle| text.contains(needle)) {
            return false;
        }
        let mut visited = vec![false; self.program.len() * (text.len() + 1)];
        let mut pending = match self.program.first() {
            Some(Instruction::Start) => vec![(0, 0)],
            _ => text.char_indices().map(|(at, _)| at).chain([text.len()]).map(|at| (0, at)).collect(),
        };
        while let Some((step, at)) = pending.pop() {
            let Some(instruction) = self.program.get(step) else { return true };
            if visited.get_mut(at * self.program.len() + step).is_none_or(|seen| std::mem::replace(seen, true)) {
                continue;
            }
            let next = text.get(at..).and_then(|rest| rest.chars().next());
            let take = |fits: &dyn Fn(char) -> bool| next.filter(|c| fits(*c)).map(|c| (step + 1, at + c.len_utf8()));
            let onward = match instruction {
                Instruction::Character(wanted) => take(&|c| c == *wanted),
                Instruction::Class { negated, ranges } => {
                    take(&|c| ranges.iter().any(|(low, high)| (*low..=*high).contains(&c)) != *negated)
                }
                Instruction::Start => (at == 0).then_some((step + 1, at)),
                Instruction::End => next.is_none().then_some((step + 1, at)),
                Instruction::Jump(offset) => Some((step.saturating_add_signed(*offset), at)),
                Instruction::Fork(offset) => {
                    pending.push((step.saturating_add_signed(*offset), at));
                    Some((step + 1, at))
                }
            };
            pending.extend(onward);
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_operator_has_its_usual_meaning() {
        for (pattern, matching, other) in [
            ("bc", "abcd", "acb"),
            ("^/a(/[^/]+)*/x$", "/a/b/c/x", "/ab/x"),
            (r"^a\.b?$", "a.", "ax"),
            ("^(ab|[-x-z])+$", "ab-y", "aw"),
            ("one|two|three", "a two", "tw"),
            ("^(a*)*b$", "aaab", "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"),
            ("^.$", "é", "ab"),
        ] {
            let compiled = Regex::new(pattern).unwrap();
            assert!(compiled.matches(matching) && !compiled.matches(other), "{pattern}");
        }
    }

    #[test]
    fn what_seatbelt_lacks_is_invalid() {
        for pattern in ["a{2}", "(?:a)", r"\d", "[a-]", "[]", "(a", "a)", "*a", &"(".repeat(100_000)] {
            assert!(Regex::new(pattern).is_none(), "{pattern}");
        }
    }
}
