//! Each need, against the SBPL of its profile, through the model of Seatbelt.

use std::collections::BTreeSet;

use sbxc_compiler::backend::{self, Artifact, LaunchFacts, Options, Target};
use sbxc_compiler::diagnostic::Report;
use sbxc_compiler::host::{DescribedHost, Host as _};
use sbxc_compiler::load::{Entry, Library};
use sbxc_compiler::locate::Locator;
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::resolve::Inputs;
use sbxc_compiler::validate::sbpl_allows;

use super::{Need, all};
use crate::profiles::BUILT_IN;

const USER_TEMP: &str = "/var/folders/ab/cd/T/";
const SCRATCH: &str = "/private/var/folders/ab/cd/T/sbxc-scratch-1";

const MAC: &str = r#"
os = "macos"
home = "/Users/dev"
dirs = ["/private/tmp", "/private/var/tmp", "/private/var/folders/ab/cd/T", "/Library/Ruby/Gems", "/Library/Developer/CommandLineTools",
        "/Applications/Xcode-beta.app/Contents/Developer", "/Applications/Other.app/Contents", "/opt/X.app/Contents/Developer", DIRECTORY]
files = ["/usr/bin/env", "/private/etc/gitconfig", "/private/etc/paths", "/private/etc/ssl/cert.pem",
         "/Library/Preferences/com.apple.dt.Xcode.plist", "/private/var/folders/ab/cd/C/mds/mds.lock", FILE]
links = { "/etc" = "private/etc", "/tmp" = "private/tmp", "/var" = "private/var", "/private/var/db/xcode_select_link" = "XCODE" }
env = { TMPDIR = "/var/folders/ab/cd/T/", DEVELOPER_DIR = "/opt/X.app/Contents/Developer" }
"#;

fn mac(in_home: Option<&str>, xcode: &str) -> DescribedHost {
    let extra = |is_directory| in_home.filter(|path| path.ends_with('/') == is_directory);
    let quote = |path: Option<&str>| path.map(|path| format!("\"/Users/dev/{}\"", path.trim_end_matches('/')));
    let [directory, file] = [true, false].map(|is_directory| quote(extra(is_directory)).unwrap_or_default());
    let text = MAC.replace("DIRECTORY", &directory).replace("FILE", &file).replace("XCODE", xcode);
    DescribedHost::parse("mac", text.as_bytes()).unwrap()
}

/// The SBPL of a launch, and the command's variables.
fn launch(host: &DescribedHost, rules: &str) -> (String, Vec<(String, String)>) {
    let (entry, mut report) = (Entry::Text { name: "test".into(), bytes: rules.into() }, Report::for_launch());
    let library = Library { machine: host, built_in: BUILT_IN, trees: &[] };
    let policy = sbxc_compiler::compile(&entry, library, host, &Inputs::default(), &mut report).unwrap();
    let launch = LaunchFacts { scratch: Some(AbsPath::new(SCRATCH)), ..LaunchFacts::default() };
    let lowered =
        backend::lower(&policy, host, &Options { target: Target::Seatbelt, standalone: false, launch }, &mut report);
    let lowered = lowered.unwrap_or_else(|| panic!("{rules}: {:?}", std::mem::take(&mut report).finish()));
    lowered.grades.check(&policy, "seatbelt", false, &mut report);
    assert!(!report.has_errors(), "{rules}: {:?}", report.finish());
    let Artifact::Seatbelt(plan) = lowered.artifact else { panic!("not for Seatbelt") };
    let own = policy.environment.apply_at_launch(
        &host.facts().variables,
        sbxc_compiler::ir::LaunchValues { scratch: SCRATCH.as_bytes(), dummies: &[] },
    );
    // The launcher's own tests show that it sets these.
    let launcher = [("TMPDIR", ""), ("TMPPREFIX", "/zsh"), ("xcrun_db", "/xcrun_db")];
    let variables = (launcher.iter().map(|(name, rest)| (name.to_string(), format!("{SCRATCH}{rest}"))))
        .chain([("USER_TEMP".into(), USER_TEMP.into())])
        .chain(own.iter().map(|(name, value)| (name.to_string(), value.to_string())));
    (plan.profile, variables.collect())
}

fn is_allowed(need: &Need) -> bool {
    let host = mac(need.in_home(), "/Library/Developer/CommandLineTools");
    let (profile, variables) = launch(&host, &need.rules());
    let expand = |text: String, (name, value): &(String, String)| {
        text.replace(&format!("${{{name}}}"), value).replace(&format!("${name}"), value)
    };
    let target = variables.iter().fold(need.target.replacen('~', "/Users/dev", 1), expand);
    assert!(!target.contains('$'), "{} does not set {target}", need.profile);
    let path = || Locator::new(&host).locate(target.as_bytes()).unwrap().route.path.to_string();
    let ask = |operation, filter, argument: &str| sbpl_allows(&profile, operation, filter, argument).unwrap();
    match need.operation {
        "read" => ask("file-read-data", "literal", &path()),
        "write" => ask("file-write-data", "literal", &path()),
        "create" | "mkdir" => ask("file-write-create", "literal", &path()),
        "remove" => ask("file-write-unlink", "literal", &path()),
        "mach-lookup" | "mach-register" => ask(need.operation, "global-name", &target),
        "sysctl-read" | "sysctl-write" => ask(need.operation, "sysctl-name", &target),
        "shm-read" => ask("ipc-posix-shm-read*", "ipc-posix-name", &target),
        "shm-write" => ask("ipc-posix-shm*", "ipc-posix-name", &target),
        "loopback" => {
            ask("network-bind", "local", "ip localhost:*") && ask("network-outbound", "remote", "ip localhost:*")
        }
        other => panic!("`{other}` is no operation"),
    }
}

#[test]
fn the_sbpl_of_each_profile_gives_what_its_tool_needs_and_refuses_the_rest() {
    let wrong: Vec<_> = all().filter(|need| is_allowed(need) != need.is_allowed).map(|need| need.name()).collect();
    assert_eq!(wrong, [""; 0]);
}

#[test]
fn every_tool_has_its_needs_written_down() {
    let listed: BTreeSet<_> = all().map(|need| need.profile).collect();
    let is_launcher = |name: &str| ["kaibo", "zero"].contains(&name) || name.starts_with("kirocrew");
    for (name, _) in BUILT_IN.iter().filter(|(name, _)| !name.starts_with("std/") && !is_launcher(name)) {
        assert!(listed.contains(name), "{name}");
    }
}

#[test]
fn a_renamed_xcode_is_readable_as_a_whole_and_nothing_beside_it() {
    let reads = |xcode, path| {
        let (profile, _) = launch(&mac(None, xcode), "use \"std/system\"\nread \".\"");
        sbpl_allows(&profile, "file-read-data", "literal", path).unwrap()
    };
    let (beta, tools) = ("/Applications/Xcode-beta.app/Contents/Developer", "/Library/Developer/CommandLineTools");
    assert!(
        reads(beta, "/Applications/Xcode-beta.app/Contents/Info.plist")
            && reads(tools, "/opt/X.app/Contents/Info.plist")
    );
    assert!(!reads(tools, "/Applications/Xcode-beta.app/Contents/Info.plist"));
    assert!(!reads(beta, "/Applications/Other.app/Contents/Info.plist") && !reads(tools, "/Library/Ruby/Gems"));
}

#[test]
fn claude_code_keeps_the_name_of_its_keychain_item() {
    let (_, variables) = launch(&mac(None, "/nowhere"), "use \"claude-code\"");
    let has = |wanted| variables.iter().any(|(name, _)| name == wanted);
    assert!(has("CLAUDE_CODE_TMPDIR") && !has("CLAUDE_CONFIG_DIR"));
}
