//! Gathers the command's variables.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt as _;
use std::os::unix::fs::OpenOptionsExt as _;

use sbxc_compiler::backend::LaunchFacts;
use sbxc_compiler::backend::gateway::GatewayPlan;
use sbxc_compiler::backend::proxy_variables::{self, ProxyAccess};
use sbxc_compiler::host::Host as _;
use sbxc_compiler::ir::{LaunchValues, TMP};
use sbxc_compiler::text::Bytes;

use super::attempt::Attempt;
use super::job::{PLANTED, PLANTED_SECRET};
use super::secrets;
use super::variables::{Variables, append, candidates};
use crate::host::read_regular;

/// What every target gives the command.
pub(super) fn variables(attempt: &Attempt<'_>, facts: &LaunchFacts) -> Variables {
    let (policy, host) = (attempt.policy, attempt.machine.facts());
    let mut inherited = Cow::Borrowed(&host.variables);
    for name in attempt.job.probes.iter().flat_map(|probes| &probes.variables) {
        let value = inherited.to_mut().entry(name.clone()).or_insert_with(|| PLANTED.into());
        // The probe cannot be told a real value to look for.
        if policy.environment.secrets.contains_key(&name.to_string()) {
            *value = PLANTED_SECRET.into();
        }
    }
    let private = facts.scratch.as_ref().filter(|_| policy.has_scratch());
    let scratch = private.map_or(TMP.as_bytes(), |scratch| scratch.bytes());
    let dummies: Vec<_> = attempt.secrets.dummies().map(|(rule, dummy)| (rule.name.clone(), dummy.clone())).collect();
    let mut variables = policy.environment.apply_at_launch(&inherited, LaunchValues { scratch, dummies: &dummies });
    if !attempt.secrets.is_empty() {
        variables.values_mut().for_each(|value| *value = secrets::redact(&attempt.secrets, value));
    }
    if let Some(certificates) = &attempt.certificates {
        certificates.add_variables(&mut variables, policy);
    }
    // Only the mount targets have an owner.
    if facts.owner.is_none() {
        super::hidden_settings::skip(&mut variables, policy, attempt.machine);
    }
    if let Some(scratch) = private {
        variables.insert("TMPDIR".into(), scratch.bytes().into());
        // For zsh's here-documents.
        variables.insert("TMPPREFIX".into(), scratch.join("zsh").bytes().into());
    }
    let has_moved = policy.workdir != host.cwd && !policy.environment.set.contains_key("PWD");
    if has_moved && let Some(pwd) = variables.get_mut(&"PWD".into()) {
        *pwd = policy.workdir.bytes().into();
    }
    variables
}

/// Points programs at the proxy.
pub(super) fn add_proxy(
    variables: &mut Variables,
    attempt: &Attempt<'_>,
    ports: &GatewayPlan,
    command: Option<String>,
) {
    let (policy, login) = (attempt.policy, attempt.login.clone().map(|login| login.0));
    let Some(port) = ports.proxy else { return };
    let serves_localhost = policy.network.local_ports().any(|(port, _)| !ports.forwarded.contains(&port));
    proxy_variables::add_variables(
        variables,
        &policy.environment,
        ProxyAccess { port, login, command, serves_localhost },
    );
    if node_warns_of_proxy(variables.get(&"PATH".into())) {
        append(variables, policy, "NODE_OPTIONS", b"--disable-warning=UNDICI-EHPA");
    }
}

/// Node.js 22 calls its use of a proxy experimental, in every process. Versions before 20.11 die of
/// the option that stops it, so the version is read from the header beside the program.
fn node_warns_of_proxy(search_path: Option<&Bytes>) -> bool {
    let found = candidates(b"node", search_path)
        .into_iter()
        .find_map(|path| std::fs::canonicalize(OsStr::from_bytes(&path)).ok());
    let header = found.and_then(|node| Some(node.parent()?.parent()?.join("include/node/node_version.h")));
    let header = header.and_then(|path| File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok());
    let text = header.and_then(|file| read_regular(file, 1 << 16).ok());
    text.is_some_and(|text| text.split(|byte| *byte == b'\n').any(|line| line == b"#define NODE_MAJOR_VERSION 22"))
}
