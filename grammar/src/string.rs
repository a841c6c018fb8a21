//! The inside of a quoted string: escapes and `${name}`.

use crate::ast::{Part, Spanned, Str};
use crate::error::{ErrorKind, SyntaxError};

const ESCAPES: &str = r#"the escapes are `\\`, `\"`, `\$`, `\n`, `\t`, `\u{…}` and `\xNN`; a backslash is `\\`"#;

/// Whether a character would be invisible, or would rearrange its line, on a terminal.
pub fn is_invisible(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{200b}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        || character == '\u{feff}'
}

/// Decodes `quoted`, quotes included, which starts at `offset` in the source.
pub(crate) fn unquote(quoted: &str, offset: usize) -> Result<Str, SyntaxError> {
    let span = (offset..offset + quoted.len()).into();
    let inner = quoted.get(1..quoted.len().saturating_sub(1)).unwrap_or_default();
    let mut parts = Vec::new();
    let mut rest = inner;
    while let Some(first) = rest.chars().next() {
        let at = offset + 1 + inner.len() - rest.len();
        let (part, length) = match first {
            '\\' => escape(rest, at)?,
            '$' if rest.starts_with("${") => variable(rest, at)?,
            _ => plain(rest, at)?,
        };
        parts.push(part);
        rest = rest.get(length..).unwrap_or_default();
    }
    Ok(Spanned { value: parts, span })
}

fn plain(text: &str, at: usize) -> Result<(Part, usize), SyntaxError> {
    let mut run = String::new();
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        if character == '\\' || (character == '$' && characters.peek() == Some(&'{')) {
            break;
        }
        if is_invisible(character) && character != '\t' {
            let (start, code) = (at + run.len(), u32::from(character));
            return Err(SyntaxError::new(
                ErrorKind::String,
                start..start + character.len_utf8(),
                format!("this string holds the invisible character U+{code:04X}"),
                format!("remove it, or write `\\u{{{code:x}}}` if it is meant"),
            ));
        }
        run.push(character);
    }
    let length = run.len();
    Ok((Part::Plain(run), length))
}

fn escape(text: &str, at: usize) -> Result<(Part, usize), SyntaxError> {
    let letter = text.chars().nth(1).unwrap_or('\\');
    let decoded = match letter {
        '\\' | '"' | '$' => Some((letter.to_string().into_bytes(), 2)),
        'n' => Some((vec![b'\n'], 2)),
        't' => Some((vec![b'\t'], 2)),
        'x' => text.get(2..4).and_then(hex).and_then(|n| Some((vec![n.try_into().ok()?], 4))),
        'u' => text.strip_prefix("\\u{").and_then(|rest| {
            let (digits, _) = rest.split_once('}')?;
            let character = char::from_u32(hex(digits)?)?;
            Some((character.to_string().into_bytes(), digits.len() + 4))
        }),
        _ => None,
    };
    let invalid = |length, message| SyntaxError::new(ErrorKind::String, at..at + length, message, ESCAPES);
    match decoded {
        Some((bytes, length)) if bytes == [0] => Err(SyntaxError {
            help: "remove it".into(),
            ..invalid(length, "no path or variable can hold a NUL byte".into())
        }),
        Some((bytes, length)) => Ok((Part::Escaped(bytes), length)),
        None => Err(invalid(
            1 + letter.len_utf8(),
            match letter {
                'x' => "`\\x` takes exactly two hexadecimal digits".into(),
                'u' => "`\\u` takes a Unicode code point in braces, as in `\\u{e9}`".into(),
                _ => format!("unknown escape `\\{letter}`"),
            },
        )),
    }
}

fn hex(digits: &str) -> Option<u32> {
    let valid = digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    if valid { u32::from_str_radix(digits, 16).ok() } else { None }
}

fn variable(text: &str, at: usize) -> Result<(Part, usize), SyntaxError> {
    let inside = text.get(2..).and_then(|rest| rest.split_once('}')).map(|(name, _)| name);
    let length = inside.map_or(2, |name| name.len() + 3);
    let is_name = |name: &&str| {
        name.starts_with(|first: char| !first.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    let span = (at..at + length).into();
    match inside.filter(is_name) {
        Some(name) => Ok((Part::Variable(Spanned { value: name.into(), span }), length)),
        None => Err(SyntaxError::new(
            ErrorKind::String,
            span,
            "`${` must be followed by a name and `}`",
            "write `${name}` for a `let` or `param`, or `\\$` for a dollar sign",
        )),
    }
}
