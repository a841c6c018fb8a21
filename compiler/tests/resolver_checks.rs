//! Profiles that one check of the resolver keeps from widening a policy.
//!
//! `.ci/mutations` removes those checks, and requires each test here to fail on the verifier's error.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use sbxc_compiler::diagnostic::Report;
use sbxc_compiler::eval::{Evaluator, Reading, View};
use sbxc_compiler::host::DescribedHost;
use sbxc_compiler::load::{Entry, Library};
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::resolve::Inputs;

const HOST: &str = r#"
os = "linux"
home = "/h"
cwd = "/p"
dirs = ["/p", "/h/named", "/h/other", "/h/vault/open"]
files = ["/h/agent/token"]
links = { "/h/agent/link" = "token" }
env = { DIR = "/h/named" }
"#;

/// What the command finds at `path`, when it is started with `DIR=/h/other`.
#[track_caller]
fn view(profile: &str, path: &str) -> View {
    let (host, mut report) = (DescribedHost::parse("host.toml", HOST.as_bytes()).unwrap(), Report::default());
    let entry = Entry::Text { name: "test.sbx".into(), bytes: profile.into() };
    let library = Library { machine: &host, built_in: &[("std/base", "deny \"~/vault\"")], trees: &[] };
    let inputs = Inputs { env: [("DIR".into(), "/h/other".into())].into(), ..Inputs::default() };
    let policy = sbxc_compiler::compile(&entry, library, &host, &inputs, &mut report);
    let codes: Vec<_> = report.finish().iter().map(|diagnostic| diagnostic.code.as_str()).collect();
    assert!(policy.is_some(), "rejected with {codes:?}");
    Evaluator::new(&policy.unwrap(), Reading::Effective).view(&AbsPath::new(path))
}

#[test]
fn an_untrusted_value_grants_nothing() {
    let profile = "let dir = env DIR\nread \"${dir}\"";
    assert_eq!([view(profile, "/h/named"), view(profile, "/h/other")], [View::READ, View::HIDDEN]);
}

#[test]
fn an_override_opens_only_the_caps_of_the_files_that_it_uses() {
    let profile = "use \"std/base\"\noverride write \"~/vault/open\" because \"a test\"\n";
    assert_eq!(view(profile, "/h/vault/open"), View::WRITE);
    assert_eq!(view(&format!("{profile}protect \"~/vault/open\""), "/h/vault/open"), View::READ);
}

#[test]
fn an_exposure_does_not_copy_a_denied_file_through_a_link() {
    let exposing =
        |name| view(&format!("deny \"~/agent\" {{ expose \"{name}\" or warn }}"), &format!("/h/agent/{name}"));
    assert_eq!([exposing("token"), exposing("link")], [View::COPY, View::HIDDEN]);
}
