//! The variables that point programs at the proxy.

use std::collections::BTreeMap;

use crate::ir::{Environment, Network};
use crate::text::Bytes;

/// The variable that holds the command line of the program through which ssh reaches the proxy.
pub const PROXY_COMMAND: &str = "SBXC_PROXY_COMMAND";

const URL_VARIABLES: [&str; 8] = [
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "http_proxy",
    "https_proxy",
    "all_proxy",
    "YARN_HTTP_PROXY",
    "YARN_HTTPS_PROXY",
];

const JAVA: &str = "JAVA_TOOL_OPTIONS";

/// How programs reach the proxy.
#[derive(Default)]
pub struct ProxyAccess {
    pub port: u16,
    /// `user:password`.
    pub login: Option<String>,
    /// For ssh.
    pub command: Option<String>,
    /// Whether some port of `localhost` can be reached only through it.
    pub serves_localhost: bool,
}

/// Points programs at the proxy. This beats what is kept or given, but not `env drop`, nor
/// `env set` of any but the JVM's options.
pub fn add_variables(variables: &mut BTreeMap<Bytes, Bytes>, rules: &Environment, access: ProxyAccess) {
    let ProxyAccess { port, login, command, serves_localhost } = access;
    let url = format!("http://{}127.0.0.1:{port}", login.map(|login| login + "@").unwrap_or_default());
    // Such as `ftp_proxy`, with the login of the launcher's own.
    for (name, value) in variables.iter_mut().filter(|(_, value)| value.contains(&b'@')) {
        if name.to_ascii_lowercase().ends_with(b"_proxy") && !rules.set.contains_key(&name.to_string()) {
            *value = url.as_str().into();
        }
    }
    let mut java = variables.get(&JAVA.into()).map(|own| [own, b" ".as_slice()].concat()).unwrap_or_default();
    let properties =
        ["http", "https"].map(|scheme| format!("-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={port}"));
    java.extend(properties.join(" ").into_bytes());
    let local = if serves_localhost { "" } else { "localhost,127.0.0.1,::1" };
    let direct = ["NO_PROXY", "no_proxy"].map(|name| (name, local.into()));
    let all = (URL_VARIABLES.into_iter().map(|name| (name, url.as_str().into())))
        .chain(direct)
        .chain([("NODE_USE_ENV_PROXY", "1".into()), (JAVA, Bytes(java))])
        .chain(command.map(|command| (PROXY_COMMAND, command.into())));
    for (name, value) in all {
        // The JVM's options are added to, so a profile's own do not take the network away.
        if rules.dropped_by(name.as_bytes()).is_none() && (name == JAVA || !rules.set.contains_key(name)) {
            variables.insert(name.into(), value);
        }
    }
}

/// Whether `sbxc run` sets this variable under these rules.
pub fn sets_variable(network: &Network, rules: &Environment, name: &[u8]) -> bool {
    let mut variables = BTreeMap::new();
    add_variables(&mut variables, rules, ProxyAccess { command: Some(String::new()), ..ProxyAccess::default() });
    variables.contains_key(&name.into()) && network.proxied().next().is_some()
}
