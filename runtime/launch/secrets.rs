//! Reads a run's secrets, and keeps their values out of all that the command is given.

use sbxc_compiler::host::Host;
#[cfg(target_os = "linux")]
use sbxc_compiler::ir::SecretSource;
use sbxc_compiler::ir::{Policy, Secret};
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::secret;
use sbxc_compiler::text::Bytes;

use super::error::LaunchError;
use super::job::Job;
use crate::event::Refusal;
use crate::gateway::Secrets;

/// A setting whose name ends in one of these holds a credential.
#[cfg(target_os = "linux")]
const CREDENTIAL_SETTINGS: [&str; 7] = ["token", "_auth", "authident", "password", "secret", "secret-key", "_key"];

/// `sbxc test` tries a profile as if each secret were there.
const STAND_IN: &[u8] = b"a missing secret's value";

pub(super) fn load(policy: &Policy, host: &dyn Host, job: &Job) -> Result<Secrets, LaunchError> {
    let mut secrets = Secrets::default();
    for rule in policy.network.secrets.iter().filter(|rule| rule.present || job.probes.is_some()) {
        let (name, place) = (rule.name.clone(), rule.place.clone());
        match secret::value(rule, host) {
            Ok(Some(value)) => secrets.add(policy, rule, &value),
            Ok(None) if job.probes.is_some() => secrets.add(policy, rule, STAND_IN),
            Ok(None) => return Err(LaunchError::Changed(Refusal::SecretGone { name, place })),
            Err(cause) => return Err(Refusal::Secret { name, place, cause }.into()),
        }
    }
    Ok(secrets)
}

/// A variable's value, or an argument.
pub(super) fn redact(secrets: &Secrets, text: &Bytes) -> Bytes {
    secrets.redact(text).map_or_else(|| text.clone(), Bytes)
}

fn read_from<'a>(policy: &'a Policy, path: &'a AbsPath) -> impl Iterator<Item = &'a Secret> {
    policy.network.secrets.iter().filter(move |secret| secret.file().is_some_and(|route| route.path == *path))
}

/// Whether a target that makes no copies must keep the file from the command.
pub(super) fn is_in(secrets: &Secrets, policy: &Policy, path: &AbsPath, contents: &[u8]) -> bool {
    read_from(policy, path).next().is_some() || secrets.redact(contents).is_some()
}

/// The copy of the file at `path`. That of a secret's own file also lacks the other credentials in it.
#[cfg(target_os = "linux")]
pub(super) fn redact_copy(secrets: &Secrets, policy: &Policy, path: &AbsPath, contents: Vec<u8>) -> Vec<u8> {
    if read_from(policy, path).next().is_none() {
        return secrets.redact(&contents).unwrap_or(contents);
    }
    let (text, _) = sbxc_compiler::decode(&contents);
    let text = secrets.redact(text.as_bytes()).map_or(text, |redacted| String::from_utf8_lossy(&redacted).into());
    let holds_dummy = |text: &str| secrets.dummies().any(|(_, dummy)| text.contains(&dummy.to_string()));
    // The file may have got a new value since the secret was read.
    let pick = |rule: &Secret| match &rule.source {
        SecretSource::File { after, .. } => secret::pick(&text, after.as_deref()),
        SecretSource::Variable | SecretSource::Unnamed => None,
    };
    let newer: Vec<_> =
        read_from(policy, path).filter_map(pick).filter(|it| !it.is_empty() && !holds_dummy(it)).collect();
    let is_safe =
        |line: &&str| !newer.iter().any(|value| line.contains(value)) && (holds_dummy(line) || !sets_credential(line));
    text.split_inclusive('\n').filter(is_safe).collect::<String>().into()
}

#[cfg(target_os = "linux")]
fn sets_credential(line: &str) -> bool {
    let name = line
        .split_once('=')
        .into_iter()
        .chain(line.split_once(": "))
        .map(|(name, _)| name.trim().trim_end_matches('"'));
    let mut names = name.map(str::to_ascii_lowercase);
    let authority = line.split_once("://").and_then(|(_, rest)| rest.split('/').next());
    names.any(|name| CREDENTIAL_SETTINGS.iter().any(|end| name.ends_with(end)))
        || authority.is_some_and(|authority| authority.contains('@'))
}
