//! The host that every law is tried on, and the paths and names at which policies are compared.

use std::sync::LazyLock;

use sbxc_compiler::backend::{self, Options, Target};
use sbxc_compiler::diagnostic::Report;
use sbxc_compiler::eval::{Evaluator, Reading, View};
use sbxc_compiler::host::{DescribedHost, Host as _};
use sbxc_compiler::ir::Policy;
use sbxc_compiler::output;
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::verify::Verified;

use crate::reference::machine::{Machine, Node};

const HOME: &str = "/h";
const PROJECT: &str = "/h/p";
const DIRECTORIES: [&str; 5] = ["/h/p/a/b", "/h/p/b/a", "/h/c/a", "/h/d/b", "/t"];
const FILES: [&str; 8] =
    ["/h/p/a/f", "/h/p/a/k.env", "/h/p/a/b/f", "/h/p/k.env", "/h/p/b/f", "/h/c/f", "/h/c/a/k.env", "/h/d/f"];
const LINKS: [(&str, &str); 4] =
    [("/h/p/l", "a/b"), ("/h/c/l", "../d/f"), ("/h/d/k.env", "/h/p/b/f"), ("/h/p/b/l", "gone")];
const ENVIRONMENT: [(&str, &str); 4] = [("CONFIG", "/h/c"), ("A", "1"), ("AB", "2"), ("B_KEY", "3")];

pub static LINUX: LazyLock<DescribedHost> = LazyLock::new(|| describe("linux", &ENVIRONMENT));
pub static MACOS: LazyLock<DescribedHost> = LazyLock::new(|| describe("macos", &ENVIRONMENT));

pub const VARIABLES: [&str; 12] = ["A", "a", "AB", "Ab", "AX", "B", "XB", "AXB", "A_KEY", "B_KEY", "b_key", "X"];

/// Canonical paths, present and absent, with names that the patterns match and names that they miss.
pub static PATHS: LazyLock<Vec<AbsPath>> = LazyLock::new(|| {
    let mut level = Vec::from(["/h/p", "/h/c", "/h/d"].map(AbsPath::new));
    let mut paths = Vec::from(["/", "/x", "/h", "/h/x", "/h/k.env", "/t", "/t/a", "/t/k.env"].map(AbsPath::new));
    for _ in 0..4 {
        paths.extend(level.iter().cloned());
        level =
            level.iter().flat_map(|path| ["a", "b", "f", "x", "k.env", "z.env"].map(|name| path.join(name))).collect();
        level.retain(|path| LINUX.read_link(path).is_err());
    }
    paths
});

pub fn describe(os: &str, environment: &[(&str, &str)]) -> DescribedHost {
    let table = |pairs: &[(&str, &str)]| -> String {
        pairs.iter().map(|(key, value)| format!("{key:?} = {value:?}\n")).collect()
    };
    let (links, environment) = (table(&LINKS), table(environment));
    let toml = format!(
        "os = {os:?}\nhome = {HOME:?}\ncwd = {PROJECT:?}\ndirs = {DIRECTORIES:?}\nfiles = {FILES:?}\n\
         [links]\n{links}[env]\n{environment}"
    );
    DescribedHost::parse("host.toml", toml.as_bytes()).unwrap()
}

/// The same host, for the second evaluator.
pub fn machine() -> Machine {
    let variables = ENVIRONMENT.map(|(name, value)| (name.into(), value.into())).into();
    let mut machine = Machine { home: HOME.into(), project: PROJECT.into(), variables, ..Machine::default() };
    let directories = DIRECTORIES.map(|path| (path, Node::Directory));
    let files = FILES.map(|path| (path, Node::File(String::new())));
    let links = LINKS.map(|(path, target)| (path, Node::Link(target.into())));
    for (path, node) in directories.into_iter().chain(files).chain(links) {
        machine.add(path.as_ref(), node);
    }
    machine
}

/// The first path whose views under the two policies are `wrong`, with those views.
pub fn witness(before: &Policy, after: &Policy, reading: Reading, wrong: fn(View, View) -> bool) -> Option<String> {
    let (before, after) = (Evaluator::new(before, reading), Evaluator::new(after, reading));
    PATHS.iter().find_map(|path| {
        let (was, is) = (before.view(path), after.view(path));
        wrong(was, is).then(|| format!("{path} was {was:?} and is {is:?}, as {reading:?}"))
    })
}

pub fn wider(was: View, is: View) -> bool {
    is.on_host() > was.on_host()
}

/// The names that would reach the command if the launcher had them all.
pub fn passed_variables(policy: &Policy) -> Vec<&'static str> {
    VARIABLES.into_iter().filter(|name| policy.environment.verdict(name.as_bytes(), true).passes().is_some()).collect()
}

/// All that `sbxc compile` can print for a target, or why it cannot.
pub fn printed(policy: &Verified, host: &DescribedHost, target: Target) -> Result<String, String> {
    let (options, mut report) = (Options { target, standalone: true, launch: Default::default() }, Report::default());
    let lowered =
        backend::lower(policy, host, &options, &mut report).ok_or_else(|| format!("{:?}", report.finish()))?;
    let text = output::text(policy, &lowered, host).map_err(|error| format!("{error:?}"))?;
    let plan = output::Document::new(output::plan::Plan::new(policy, &lowered, host)).to_value();
    let ir = output::Document::new(output::ir::Ir::from(&**policy)).to_value();
    Ok(format!("{text}\n{plan}\n{ir}"))
}

pub fn targets() -> [(Target, &'static DescribedHost); 3] {
    [(Target::Native, &LINUX), (Target::Bwrap, &LINUX), (Target::Seatbelt, &MACOS)]
}
