//! The broker: caps that hold in a writable tree, whatever appears there.

mod caps;
mod git;
mod processes;
mod races;
mod reports;
mod repositories;

use crate::support::{Fixture, PYTHON3, Ran, require};

/// `protect`s of absent names, a glob, and a file that is there.
const CAPS: &str = r#"write "."
scratch "/tmp"
protect ".mcp.json", ".claude/settings.json" existing
protect ".vscode", "kept"
protect glob "**/*.pem", "**/.idea/run.xml"
"#;

fn capped(f: &mut Fixture) -> &mut Fixture {
    f.policy(CAPS).host("echo one > kept");
    f
}

fn python(f: &Fixture, program: &str) -> Ran {
    require(&[PYTHON3]);
    f.run_through("", ["/usr/bin/python3", "-c", program])
}

/// Every path in the project, as the host sees it.
fn listing(f: &Fixture) -> String {
    f.host("find . -mindepth 1 -printf '%P\\n' | sort | xargs").stdout.trim().into()
}
