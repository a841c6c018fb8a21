//! What an SBPL profile allows besides files. Every allow must be granted, or on a list of harmless ones.

use super::model::{Kinds, ModelFilter, SbplModel, SbplOperation};
use crate::backend::LaunchFacts;
use crate::eval::{Evaluator, Reading};
use crate::ir::{Policy, Service, ServiceKind};
use crate::network::{Destination, Hostname};
use crate::validate::Mismatch;

/// None of these launches or scripts an application, or holds secrets.
const SERVICES: [&str; 3] = [
    "com.apple.bsd.dirhelper",
    "com.apple.system.opendirectoryd.libinfo",
    "com.apple.system.opendirectoryd.membership",
];
/// These reach the network for their caller.
const NETWORK_SERVICES: [&str; 3] =
    ["com.apple.SystemConfiguration.configd", "com.apple.dnssd.service", "com.apple.trustd.agent"];
const LOOPBACK: &str = "ip localhost:*";
const TIOCSTI: &str = "2147578994";
const RESOLVER: &[u8] = b"/private/var/run/mDNSResponder";

pub(super) fn compare(policy: &Policy, launch: &LaunchFacts, profile: &SbplModel<'_>) -> Result<(), Mismatch> {
    let online = policy.network.any.is_some();
    let evaluator = Evaluator::new(policy, Reading::Effective);
    let fallbacks = profile.rules.iter().filter(|rule| !rule.allows && rule.filters.is_empty());
    let closed = fallbacks.flat_map(|rule| rule.operations()).any(|operation| operation == SbplOperation::Default);
    Mismatch::unless(closed, "`(deny default)` is missing")?;
    Mismatch::unless(profile.refuses_ioctl(TIOCSTI), "the command can type into a terminal")?;
    for rule in profile.rules.iter().filter(|rule| rule.allows) {
        for operation in rule.operations() {
            let mut filters = rule.filters.iter().map(Some).chain(rule.filters.is_empty().then_some(None));
            if let Some(filter) = filters.find(|filter| {
                !is_harmless(operation, *filter, online, launch)
                    && !filter.is_some_and(|filter| is_granted(operation, filter, &evaluator, launch))
            }) {
                let found = match filter {
                    Some(ModelFilter::Other(_, argument)) => format!("an allow of `{argument}`"),
                    Some(ModelFilter::Literal(path) | ModelFilter::Subpath(path)) => format!("an allow of `{path}`"),
                    Some(_) | None => "a broad allow".into(),
                };
                return Err(Mismatch::at(format!("`{}`", operation.name()), "deny", found));
            }
        }
    }
    if let Some((_, path)) =
        evaluator.sockets().find(|(_, path)| profile.at(path).allowed(SbplOperation::Outbound) != Kinds::ALL)
    {
        return Err(Mismatch::at(format!("the socket `{path}`"), "allow", "deny"));
    }
    let (network, at) = (&policy.network, |port| format!("tcp localhost:{port}"));
    let is_direct = |port: &u16| {
        let local = Destination { host: Hostname::Local, port: *port };
        network.verdict(&local).passes().is_some() && network.interceptor(&local).is_none()
    };
    let outbound = network.local_ports().map(|(port, _)| port).filter(is_direct).chain(launch.proxy);
    let granted: Vec<_> = (outbound.map(|port| (SbplOperation::Outbound, "remote", at(port))))
        .chain(network.published().map(|rule| (SbplOperation::Bind, "local", at(rule.port))))
        .chain(policy.process.services.iter().map(|service| {
            let (operation, name) = request(service.kind);
            (operation, name, service.name.clone())
        }))
        .chain(
            policy
                .process
                .keychain
                .iter()
                .map(|_| (SbplOperation::Mach, "global-name", "com.apple.SecurityServer".into())),
        )
        .collect();
    let granted = granted.iter().map(|(operation, name, argument)| (*operation, *name, argument.as_str(), true));
    for (operation, name, argument, wanted) in granted.chain([
        // These four are allowed until a rule names them.
        (SbplOperation::ProcessInfo, "target", "others", false),
        (SbplOperation::Snapshot, "", "", false),
        (SbplOperation::Nvram, "", "", false),
        (SbplOperation::Fcntl, "fcntl-command", "80", false),
        (SbplOperation::Fcntl, "fcntl-command", "110", false),
        (SbplOperation::Fork, "", "", true),
        (SbplOperation::Signal, "target", "same-sandbox", true),
        (SbplOperation::Outbound, "remote", "ip *:*", online),
        (SbplOperation::Bind, "local", "ip *:*", online),
        (SbplOperation::Outbound, "remote", LOOPBACK, policy.process.loopback.is_some()),
        (SbplOperation::Bind, "local", LOOPBACK, policy.process.loopback.is_some()),
    ]) {
        if profile.allows(operation, name, argument) != wanted {
            let words = |allowed| if allowed { "allow" } else { "deny" };
            let witness = format!("`{}`", [operation.name(), argument].join(" ").trim_end());
            return Err(Mismatch::at(witness, words(wanted), words(!wanted)));
        }
    }
    Ok(())
}

/// The operation that a statement is for, and the filter on its name.
fn request(kind: ServiceKind) -> (SbplOperation, &'static str) {
    match kind {
        ServiceKind::Mach => (SbplOperation::Mach, "global-name"),
        ServiceKind::MachRegister => (SbplOperation::Register, "global-name"),
        ServiceKind::Shm => (SbplOperation::Shm, "ipc-posix-name"),
        ServiceKind::ShmRead => (SbplOperation::ShmRead, "ipc-posix-name"),
    }
}

/// Whether a statement of the profile asks for this allow.
fn is_granted(
    operation: SbplOperation,
    filter: &ModelFilter<'_>,
    evaluator: &Evaluator<'_>,
    launch: &LaunchFacts,
) -> bool {
    let Policy { network, process, .. } = evaluator.policy();
    let port = |argument: &str| argument.strip_prefix("tcp localhost:")?.parse::<u16>().ok();
    match (operation, filter) {
        (SbplOperation::Outbound, ModelFilter::Other("remote", address))
        | (SbplOperation::Bind | SbplOperation::Inbound, ModelFilter::Other("local", address))
            if address == LOOPBACK =>
        {
            process.loopback.is_some()
        }
        (SbplOperation::Outbound, ModelFilter::Literal(path)) => evaluator.verdict(path).socket.is_some(),
        (SbplOperation::Outbound, ModelFilter::Other("remote", address)) => port(address).is_some_and(|port| {
            let local = Destination { host: Hostname::Local, port };
            (launch.proxy == Some(port) && network.offered().next().is_some())
                || (network.verdict(&local).passes().is_some() && network.interceptor(&local).is_none())
        }),
        (SbplOperation::Bind | SbplOperation::Inbound, ModelFilter::Other("local", address)) => {
            network.listen.iter().any(|rule| Some(rule.port) == port(address))
        }
        (_, ModelFilter::Other(filter, name)) => {
            let is_keychain = ["com.apple.SecurityServer", "com.apple.secd"].contains(&&**name)
                || name.starts_with("com.apple.security");
            let asks = |service: &Service| {
                let (own, by_name) = request(service.kind);
                let is_same = match service.prefix() {
                    Some(prefix) => filter.strip_suffix("-prefix") == Some(by_name) && prefix == name,
                    None => *filter == by_name && service.name == *name,
                };
                is_same && (operation == own || (own, operation) == (SbplOperation::Register, SbplOperation::Mach))
            };
            let is_lookup = (operation, *filter) == (SbplOperation::Mach, "global-name");
            process.services.iter().any(asks) || (is_lookup && is_keychain && process.keychain.is_some())
        }
        _ => false,
    }
}

fn is_harmless(operation: SbplOperation, filter: Option<&ModelFilter<'_>>, online: bool, launch: &LaunchFacts) -> bool {
    use SbplOperation as Op;
    let other = match filter {
        Some(ModelFilter::Other(name, argument)) => (*name, &**argument),
        _ => ("", ""),
    };
    let in_scratch = matches!(filter, Some(ModelFilter::Subpath(path)) if launch.scratch.as_ref() == Some(path));
    match operation {
        // These are compared on witnesses, which a filter that is not about paths would never meet.
        Op::Read | Op::ReadData | Op::ReadMetadata | Op::ReadXattr | Op::Map | Op::Clone | Op::Exec => {
            other.0.is_empty()
        }
        Op::Write | Op::WriteData | Op::WriteMode | Op::Create | Op::Unlink | Op::Link | Op::Ioctl => {
            other.0.is_empty()
        }
        Op::Register | Op::Shm | Op::ShmRead => false,
        Op::SysctlWrite => other == ("sysctl-name", "kern.grade_cputype"),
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
            let resolver = matches!(filter, Some(ModelFilter::Literal(path)) if path.bytes() == RESOLVER);
            in_scratch || (online && (resolver || other.0 == "remote"))
        }
        Op::Inbound | Op::Bind => in_scratch || (online && other.0 == "local"),
    }
}
