//! Reads the value of a secret. No part of the compiler keeps one: the resolver only asks whether it is there.

use crate::host::{Host, HostError};
use crate::ir::{Secret, SecretSource};
use crate::limits;

/// A shorter value could not be told from other text in an answer.
const SHORTEST: usize = 8;

/// No message holds any of the value.
#[derive(Debug, thiserror::Error)]
pub enum SecretError {
    #[error("its file cannot be read: {0}")]
    Unreadable(HostError),
    #[error("its file is not text")]
    NotText,
    #[error("its value has fewer than {SHORTEST} characters, or more than {}", limits::SECRET_BYTES)]
    Length,
    #[error("its value holds a character that is not printable ASCII, so no header field can carry it")]
    NotPrintable,
}

/// `None` if the source is missing or empty.
pub fn value(secret: &Secret, host: &dyn Host) -> Result<Option<Vec<u8>>, SecretError> {
    let value = match &secret.source {
        SecretSource::Variable => host.facts().variable(&secret.name).map(|value| value.trim_ascii().to_vec()),
        SecretSource::Unnamed => None,
        SecretSource::File { route, after } => match host.stat(&route.path).map_err(SecretError::Unreadable)? {
            None => None,
            Some(found) if found.placeholder => None,
            Some(_) => {
                let bytes = host.read(&route.path, limits::EXPOSURE_BYTES).map_err(SecretError::Unreadable)?;
                let (text, None) = crate::decode(&bytes) else { return Err(SecretError::NotText) };
                pick(&text, after.as_deref()).map(Into::into)
            }
        },
    };
    match value {
        Some(value) if value.is_empty() => Ok(None),
        Some(value) if !(SHORTEST..=limits::SECRET_BYTES).contains(&value.len()) => Err(SecretError::Length),
        Some(value) if !value.iter().all(|byte| matches!(byte, b' '..=b'~')) => Err(SecretError::NotPrintable),
        value => Ok(value),
    }
}

/// The value in the text of a file.
pub fn pick<'a>(text: &'a str, after: Option<&str>) -> Option<&'a str> {
    let Some(after) = after else { return text.lines().next().map(str::trim) };
    let (_, rest) = text.split_once(after).or_else(|| text.split_once(&after.replace('\n', "\r\n")))?;
    let rest = rest.lines().next()?.trim();
    let unquoted = ['"', '\''].into_iter().find_map(|quote| Some(rest.strip_prefix(quote)?.split_once(quote)?.0));
    Some(unquoted.unwrap_or(rest))
}
