//! `secret`, `request` and `deny request`, against a TLS server in the lab.

mod clients;
mod hidden;
mod requests;
mod secrets;
mod statements;

use crate::site::Site;
use crate::support::Requirement::{Program, Tool};
use crate::support::{Fixture, Launcher, PYTHON3, have_all, lab, on};

/// Every secret in the tests holds `SECRET`.
const TOKEN: &str = "ghp_SECRET/0123+456789abcdefghijklmnopqrstu";
const WITH_SECRET: &str =
    "use \"std/certificates\"\nconnect \"api.test\", \"other.test\"\nsecret TOKEN for \"api.test\"";
const ALL: &[Launcher] = &[Launcher::Native, Launcher::Bwrap, Launcher::Landlock];

/// Runs a test as each user on each launcher, with `TOKEN` set. The server has no certificate for `wrong.test`.
fn with_api(launchers: &[Launcher], tools: &[&str], test: impl Fn(&mut Fixture, &Site) + Sync) {
    let mut requirements = vec![PYTHON3, Program("openssl"), Program("curl")];
    requirements.extend(tools.iter().map(|tool| Tool(tool)));
    if !have_all(&requirements) {
        return;
    }
    let hosts = Site::NAMES.iter().chain(&["wrong.test"]).map(|name| format!("{} {name}", lab::PUBLIC));
    lab::in_lab(&hosts.collect::<Vec<_>>().iter().map(String::as_str).collect::<Vec<_>>(), || {
        std::fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0").unwrap();
        on(launchers, |f| {
            let site = Site::serve(f, include_str!("intercept/api.py"));
            f.write(f.root.join("site/token"), TOKEN);
            test(f.env("TOKEN", TOKEN), &site);
        });
    });
}

/// For what the proxy does alike on every target.
fn with_proxy(test: impl Fn(&mut Fixture, &Site) + Sync) {
    with_api(&[Launcher::Native], &[], test);
}

/// The dummy that the command gets for `TOKEN`.
fn dummy(f: &Fixture) -> String {
    f.run("printf %s \"$TOKEN\"").succeeds().stdout
}
