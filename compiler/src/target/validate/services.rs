//! What an SBPL profile allows besides files. Every allow must be on a list of harmless ones.

use super::Mismatch;
use crate::ir::{Network, Policy};
use crate::target::Session;
use crate::target::seatbelt::model::{Filter, Operation, Profile};

/// None of these launches or scripts an application, or holds secrets.
const SERVICES: [&str; 3] = [
    "com.apple.bsd.dirhelper",
    "com.apple.system.opendirectoryd.libinfo",
    "com.apple.system.opendirectoryd.membership",
];
/// These reach the network for their caller.
const NETWORK_SERVICES: [&str; 3] =
    ["com.apple.SystemConfiguration.configd", "com.apple.dnssd.service", "com.apple.trustd.agent"];
const RESOLVER: &[u8] = b"/private/var/run/mDNSResponder";

pub(super) fn compare(policy: &Policy, session: &Session, profile: &Profile<'_>) -> Result<(), Mismatch> {
    let online = match policy.network {
        Network::None => false,
        Network::Any { .. } => true,
    };
    let fallbacks = profile.rules.iter().filter(|rule| !rule.allows && rule.filters.is_empty());
    let closed = fallbacks.flat_map(|rule| rule.operations()).any(|operation| operation == Operation::Default);
    Mismatch::unless(closed, "`(deny default)` is missing")?;
    for rule in profile.rules.iter().filter(|rule| rule.allows) {
        for operation in rule.operations() {
            let mut filters = rule.filters.iter().map(Some).chain(rule.filters.is_empty().then_some(None));
            if let Some(filter) = filters.find(|filter| !is_harmless(operation, *filter, online, session)) {
                let found = match filter {
                    Some(Filter::Other(_, argument)) => format!("an allow of `{argument}`"),
                    Some(Filter::Literal(path) | Filter::Subpath(path)) => format!("an allow of `{path}`"),
                    Some(_) | None => "a broad allow".into(),
                };
                return Err(Mismatch::at(format!("`{}`", operation.name()), "deny", found));
            }
        }
    }
    for (operation, name, argument, wanted) in [
        // These four are allowed until a rule names them.
        (Operation::ProcessInfo, "target", "others", false),
        (Operation::Snapshot, "", "", false),
        (Operation::Nvram, "", "", false),
        (Operation::Fcntl, "fcntl-command", "80", false),
        (Operation::Fcntl, "fcntl-command", "110", false),
        (Operation::Fork, "", "", true),
        (Operation::Signal, "target", "same-sandbox", true),
        (Operation::Outbound, "remote", "ip *:*", online),
        (Operation::Bind, "local", "ip *:*", online),
    ] {
        if profile.allows(operation, name, argument) != wanted {
            let words = |allowed| if allowed { "allow" } else { "deny" };
            let witness = format!("`{}`", [operation.name(), argument].join(" ").trim_end());
            return Err(Mismatch::at(witness, words(wanted), words(!wanted)));
        }
    }
    Ok(())
}

fn is_harmless(operation: Operation, filter: Option<&Filter<'_>>, online: bool, session: &Session) -> bool {
    use Operation as Op;
    let other = match filter {
        Some(Filter::Other(name, argument)) => (*name, &**argument),
        _ => ("", ""),
    };
    let in_scratch = matches!(filter, Some(Filter::Subpath(path)) if session.scratch.as_ref() == Some(path));
    match operation {
        // These are compared on witnesses, which a filter that is not about paths would never meet.
        Op::Read | Op::ReadData | Op::ReadMetadata | Op::ReadXattr | Op::Map | Op::Clone | Op::Exec => {
            other.0.is_empty()
        }
        Op::Write | Op::WriteData | Op::WriteMode | Op::Create | Op::Unlink | Op::Link | Op::Ioctl => {
            other.0.is_empty()
        }
        Op::Default | Op::File | Op::Process | Op::Network | Op::Fcntl | Op::Snapshot | Op::Nvram => false,
        Op::Fork | Op::Semaphore | Op::Terminal => true,
        Op::Signal | Op::ProcessInfo => matches!(other, ("target", "self" | "same-sandbox")),
        Op::Iokit => other == ("iokit-registry-entry-class", "RootDomainUserClient"),
        Op::Socket => other == ("socket-domain", "AF_UNIX"),
        // `kern.procargs2` holds other processes' environments.
        Op::Sysctl => other.0.starts_with("sysctl-name") && !"kern.procargs2".starts_with(other.1),
        Op::Mach => {
            other.0 == "global-name" && (SERVICES.contains(&other.1) || (online && NETWORK_SERVICES.contains(&other.1)))
        }
        Op::Outbound => {
            let resolver = matches!(filter, Some(Filter::Literal(path)) if path.bytes() == RESOLVER);
            in_scratch || (online && (resolver || other.0 == "remote"))
        }
        Op::Inbound | Op::Bind => in_scratch || (online && other.0 == "local"),
    }
}
