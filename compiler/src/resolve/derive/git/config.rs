//! Reads the few settings of git's that name files, without running git.

/// One assignment. Section and key are lower-cased; a subsection is left out.
#[derive(Debug, PartialEq)]
pub(super) struct Setting {
    pub name: String,
    pub value: Vec<u8>,
}

/// Reads as far as the text makes sense, as git refuses to work beyond that.
pub(super) fn parse(text: &[u8]) -> Vec<Setting> {
    let mut input = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text).iter().copied().peekable();
    let (mut settings, mut section) = (Vec::new(), String::new());
    while let Some(byte) = input.next() {
        match byte {
            b'#' | b';' => drop(input.find(|byte| *byte == b'\n')),
            b'[' => {
                section = word(None, &mut input);
                let mut quoted = false;
                while let Some(byte) = input.next() {
                    match byte {
                        b'\\' => drop(input.next()),
                        b'"' => quoted = !quoted,
                        b']' if !quoted => break,
                        // `[core "x"]` is not `[core]`.
                        _ if quoted && section == "core" => section.push('.'),
                        _ => {}
                    }
                }
            }
            _ if byte.is_ascii_alphabetic() => {
                let key = word(Some(byte), &mut input);
                while input.next_if(|byte| matches!(byte, b' ' | b'\t')).is_some() {}
                if input.next_if_eq(&b'=').is_some() {
                    settings.push(Setting { name: format!("{section}.{key}"), value: value(&mut input) });
                }
            }
            _ => {}
        }
    }
    settings
}

type ConfigText<'a> = std::iter::Peekable<std::iter::Copied<std::slice::Iter<'a, u8>>>;

fn word(first: Option<u8>, input: &mut ConfigText<'_>) -> String {
    let rest = std::iter::from_fn(|| input.next_if(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(byte)));
    first.into_iter().chain(rest).take(100).map(|byte| char::from(byte.to_ascii_lowercase())).collect()
}

fn value(input: &mut ConfigText<'_>) -> Vec<u8> {
    let (mut value, mut blanks, mut quoted) = (Vec::new(), Vec::new(), false);
    while let Some(byte) = input.next().filter(|byte| *byte != b'\n') {
        if !quoted && byte.is_ascii_whitespace() {
            if !value.is_empty() {
                blanks.push(byte);
            }
            continue;
        }
        if !quoted && matches!(byte, b'#' | b';') {
            input.find(|byte| *byte == b'\n');
            break;
        }
        value.append(&mut blanks);
        match byte {
            b'"' => quoted = !quoted,
            b'\\' => {
                input.next_if_eq(&b'\r');
                value.extend(match input.next() {
                    Some(b'\n') | None => None,
                    Some(b'n') => Some(b'\n'),
                    Some(b't') => Some(b'\t'),
                    Some(b'b') => Some(8),
                    other => other,
                });
            }
            _ => value.push(byte),
        }
    }
    value
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn pairs(text: &str) -> Vec<(String, String)> {
        parse(text.as_bytes()).into_iter().map(|s| (s.name, String::from_utf8(s.value).unwrap())).collect()
    }

    #[test]
    fn reads_quotes_comments_continuations_and_any_case() {
        let text = "[Core] HooksPath = \"a b\"/c ; no\r\n[includeIf \"gitdir:]\"]\n\tpath = x\\\n y # z\n";
        let expected = [("core.hookspath", "a b/c"), ("includeif.path", "x y")];
        assert_eq!(pairs(text), expected.map(|(name, value)| (name.into(), value.into())));
    }

    #[test]
    fn a_subsection_of_core_is_not_core() {
        assert_ne!(pairs("[core \"x\"]\nworktree = /a")[0].0, "core.worktree");
    }

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn no_text_gives_more_than_it_holds(text in r#"([\[\]"\\=#;\n \r]|core|path|[a-z]|.){0,80}"#) {
            let size: usize = parse(text.as_bytes()).iter().map(|setting| setting.value.len()).sum();
            prop_assert!(size <= text.len());
        }
    }
}
