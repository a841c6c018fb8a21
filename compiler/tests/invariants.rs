//! The verifier does not trust the resolver: each test damages a sound policy, and names the check
//! that must notice.

#![allow(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing, reason = "a test fails by panicking")]

use sbxc_compiler::diagnostic::{Diagnostic, Report};
use sbxc_compiler::host::{DescribedHost, Os};
use sbxc_compiler::ir::{Absence, Cap, CapKind, CapOrigin, Grant, GrantKind, GrantOrigin, Policy, Trust, Vouch};
use sbxc_compiler::load::{Entry, Library, load};
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::resolve::{Inputs, resolve};
use sbxc_compiler::verify::verify;

const HOST: &str = r#"
os = "linux"
home = "/h"
cwd = "/h/p"
dirs = ["/h/p/src", "/h/agent/plugins", "/h/vault/open", "/h/main/.git/objects", "/h/main/.git/modules/sub/objects"]
files = ["/h/agent/settings", "/h/agent/token", "/h/main/.git/HEAD", "/h/main/.git/modules/sub/HEAD"]
links = { "/h/p/link" = "src", "/h/agent/link" = "token", "/h/outside" = "vault" }
[contents]
"/h/tree/.git" = "gitdir: /h/main/.git/worktrees/tree"
"/h/main/.git/worktrees/tree/commondir" = "../.."
"/h/main/.git/worktrees/tree/gitdir" = "/h/tree/.git"
"/h/main/sub/.git" = "gitdir: ../.git/modules/sub"
"/h/main/.git/modules/sub/config" = "[core]\nworktree = ../../../sub\n"
"#;
const BASE: &str = "deny \"~/vault\"\nprotect \"~/main\"\nenv drop \"TOKEN\"";
const BLOCK: &str = r#"deny "~/agent" { read "plugins" }"#;
const EXPOSURE: &str = r#"deny "~/agent" { expose "settings" or refuse }"#;
const OVERRIDE: &str = r#"
    use "std/base"
    override write "~/vault/open" because "a test"
    override env keep "TOKEN" because "a test"
    protect "~/vault/open"
    env drop "OTHER"
"#;

fn errors(policy: Policy) -> Vec<Diagnostic> {
    let mut report = Report::default();
    let verified = verify(policy, &mut report);
    assert_eq!(verified.is_none(), report.has_errors());
    report.finish()
}

/// `profile` must verify as it is, and after `damage` give one error, with this code and these words.
#[track_caller]
fn assert_caught(profile: &str, code: &str, words: &str, damage: impl FnOnce(&mut Policy)) {
    let (host, mut report) = (DescribedHost::parse("host.toml", HOST.as_bytes()).unwrap(), Report::default());
    let entry = Entry::Named("/h/p/profile.sbx".into());
    let machine = format!("{HOST}\"/h/p/profile.sbx\" = '''{profile}'''");
    let machine = DescribedHost::parse("machine.toml", machine.as_bytes()).unwrap();
    let units = load(
        &entry,
        Library { machine: &machine, built_in: &[("std/base", BASE)], trees: &[] },
        Os::Linux,
        &mut report,
    );
    let mut policy = resolve(&units, &host, &Inputs::default(), &mut report).unwrap();
    assert!(!report.has_errors(), "{:?}", report.finish());
    assert_eq!(errors(policy.clone()), []);

    damage(&mut policy);
    let errors = errors(policy);
    let found: Vec<_> = errors.iter().map(|error| (error.code.as_str(), error.message.contains(words))).collect();
    assert_eq!(found, [(code, true)], "{errors:#?}");
}

fn grant<'a>(policy: &'a mut Policy, path: &str) -> &'a mut Grant {
    policy.grants.iter_mut().find(|grant| grant.route.path == AbsPath::new(path)).unwrap()
}

fn cap_id(policy: &Policy, path: &str) -> usize {
    policy.caps.iter().position(|cap| cap.route.path == AbsPath::new(path)).unwrap()
}

fn cap<'a>(policy: &'a mut Policy, path: &str) -> &'a mut Cap {
    let id = cap_id(policy, path);
    &mut policy.caps[id]
}

fn vouch(grant: &mut Grant) -> &mut Vouch {
    let GrantOrigin::Git { vouch } = &mut grant.origin else { panic!() };
    vouch
}

#[test]
fn an_untrusted_root_has_no_carve_out() {
    let profile = r#"deny "~/agent" existing { read "plugins" }"#;
    assert_caught(profile, "E0301", "an untrusted root", |policy| cap(policy, "/h/agent").trust = Trust::Untrusted);
}

#[test]
fn an_untrusted_root_is_never_created() {
    for profile in [r#"deny "~/new" materialise"#, r#"deny "~/new""#] {
        assert_caught(profile, "E0301", "an untrusted root", |policy| cap(policy, "/h/new").trust = Trust::Untrusted);
    }
}

#[test]
fn a_cap_lists_only_its_own_carve_outs() {
    assert_caught(BLOCK, "E0301", "not its own", |policy| cap(policy, "/h/agent").carve_outs.push(1));
}

#[test]
fn only_a_deny_has_carve_outs() {
    assert_caught(BLOCK, "E0301", "not its own", |policy| cap(policy, "/h/agent").kind = CapKind::Protect);
}

#[test]
fn a_carve_out_is_listed_by_its_root() {
    assert_caught(BLOCK, "E0301", "not listed", |policy| cap(policy, "/h/agent").carve_outs.clear());
}

#[test]
fn no_grant_is_untrusted() {
    assert_caught(r#"read "src""#, "E0302", "untrusted", |policy| grant(policy, "/h/p/src").trust = Trust::Untrusted);
}

#[test]
fn nothing_else_that_widens_is_untrusted() {
    type Field = fn(&mut Policy) -> &mut Trust;
    let damages: [(&str, Field); 6] = [
        (r#"env keep "A""#, |policy| &mut policy.environment.keep[0].trust),
        (r#"env set A = "b""#, |policy| &mut policy.environment.set.get_mut("A").unwrap().trust),
        (r#"env default A = "b""#, |policy| &mut policy.environment.default.get_mut("A").unwrap().trust),
        (r#"connect "a.test""#, |policy| &mut policy.network.connect[0].trust),
        (r#"allow mach "com.example""#, |policy| &mut policy.process.services[0].trust),
        (r#"deny glob "**/x" except "src""#, |policy| &mut policy.caps[0].search.as_mut().unwrap().except_trust),
    ];
    for (profile, trust) in damages {
        assert_caught(profile, "E0302", "untrusted", |policy| *trust(policy) = Trust::Untrusted);
    }
}

#[test]
fn a_carve_out_lies_strictly_beneath_its_root() {
    for path in ["/h/agent", "/h/p"] {
        assert_caught(BLOCK, "E0303", "strictly beneath", |policy| policy.grants[0].route.path = AbsPath::new(path));
    }
}

#[test]
fn a_carve_out_is_no_symlink() {
    assert_caught(&format!("{BLOCK}\nprotect \"~/agent/link\""), "E0303", "strictly beneath", |policy| {
        grant(policy, "/h/agent/plugins").route.path = AbsPath::new("/h/agent/link");
    });
}

#[test]
fn an_exposure_copies_no_other_denied_file() {
    assert_caught(EXPOSURE, "E0303", "copies a denied file", |policy| {
        let GrantKind::Expose(exposure) = &mut grant(policy, "/h/agent/settings").kind else { panic!() };
        exposure.from.path = AbsPath::new("/h/agent/token");
    });
}

#[test]
fn a_plain_grant_opens_no_cap() {
    assert_caught("read \"~\"\ndeny \"~/vault\"", "E0304", "no right", |policy| grant(policy, "/h").opens.push(0));
}

#[test]
fn a_carve_out_opens_only_its_root() {
    assert_caught(&format!("{BLOCK}\nprotect \"~/agent/plugins\""), "E0304", "no right", |policy| {
        let inner = cap_id(policy, "/h/agent/plugins");
        grant(policy, "/h/agent/plugins").opens.push(inner);
    });
}

#[test]
fn an_override_opens_no_cap_of_its_own_file_or_off_its_path() {
    for path in ["/h/vault/open", "/h/main"] {
        assert_caught(OVERRIDE, "E0304", "opens a cap", |policy| {
            let id = cap_id(policy, path);
            grant(policy, "/h/vault/open").opens.push(id);
        });
    }
}

#[test]
fn an_override_never_opens_what_governs_the_run() {
    assert_caught(OVERRIDE, "E0304", "opens a cap", |policy| cap(policy, "/h/vault").origin = CapOrigin::Own);
}

#[test]
fn a_grant_from_git_opens_no_cap() {
    assert_caught(r#"git read "~/tree""#, "E0304", "no right", |policy| grant(policy, "/h/main/.git").opens.push(0));
}

#[test]
fn only_an_override_opens_an_env_drop() {
    assert_caught(OVERRIDE, "E0304", "`env drop`", |policy| policy.environment.keep[0].because = None);
}

#[test]
fn an_override_opens_no_env_drop_of_its_own_file() {
    assert_caught(OVERRIDE, "E0304", "`env drop`", |policy| policy.environment.keep[0].opens = vec![0, 1]);
}

#[test]
fn a_cap_stands_where_its_path_leads() {
    assert_caught(r#"deny "link""#, "E0305", "way to a cap", |policy| {
        cap(policy, "/h/p/src").route = AbsPath::new("/h/p/link").into();
    });
}

#[test]
fn a_recorded_link_is_a_link() {
    assert_caught(r#"deny "link""#, "E0305", "way to a cap", |policy| {
        cap(policy, "/h/p/src").route.links[0].at = AbsPath::new("/h/p");
    });
}

#[test]
fn a_hole_stands_where_its_path_leads() {
    assert_caught(r#"write "." except "link""#, "E0305", "way to an exception", |policy| {
        grant(policy, "/h/p").holes[0] = AbsPath::new("/h/p/link").into();
    });
}

#[test]
fn a_materialised_cap_has_its_directory() {
    assert_caught(r#"deny "~/new""#, "E0306", "nothing creates", |policy| {
        cap(policy, "/h/new").absence = Absence::Materialise;
    });
}

#[test]
fn an_exposure_that_must_refuse_is_not_dropped() {
    assert_caught(EXPOSURE, "E0306", "no outcome", |policy| grant(policy, "/h/agent/settings").present = false);
}

#[test]
fn a_scratch_directory_is_not_dropped() {
    assert_caught(r#"scratch "/tmp""#, "E0306", "no outcome", |policy| grant(policy, "/tmp").present = false);
}

#[test]
fn a_grant_that_is_lowered_has_its_path() {
    assert_caught(r#"write "~/new""#, "E0306", "no outcome", |policy| grant(policy, "/h/new").present = true);
    assert_caught(r#"write "~/new""#, "E0306", "no outcome", |policy| grant(policy, "/h/new").materialise = true);
}

#[test]
fn a_worktree_needs_every_part_of_its_handshake() {
    for part in 0..6 {
        assert_caught(r#"git read "~/tree""#, "E0307", "handshake", |policy| {
            let Vouch::Worktree { named, worktree, common, registration, names_pointer, names_back } =
                vouch(grant(policy, "/h/main/.git"))
            else {
                panic!()
            };
            *[named, worktree, common, registration, names_pointer, names_back][part] = AbsPath::new("/h/other");
        });
    }
}

#[test]
fn a_handshake_vouches_for_no_other_path() {
    for (profile, path) in
        [("git read \"~/tree\"", "/h/main/.git"), ("git read \"~/main/sub\"", "/h/main/.git/modules/sub")]
    {
        assert_caught(profile, "E0307", "handshake", |policy| grant(policy, path).route.path = AbsPath::new("/h"));
    }
}

#[test]
fn a_submodule_is_named_back() {
    assert_caught(r#"git read "~/main/sub""#, "E0307", "handshake", |policy| {
        let Vouch::Submodule { names_back, .. } = vouch(grant(policy, "/h/main/.git/modules/sub")) else { panic!() };
        *names_back = AbsPath::new("/h/other");
    });
}

#[test]
fn the_profile_and_the_configuration_are_protected() {
    for path in ["/h/p/profile.sbx", "/h/.config/sbxc"] {
        assert_caught(r#"write ".""#, "E0308", path, |policy| drop(policy.caps.remove(cap_id(policy, path))));
    }
}

#[test]
fn a_scratch_home_keeps_the_configuration_out_of_reach() {
    assert_caught(r#"scratch "~""#, "E0308", "/h/.config/sbxc", |policy| {
        policy.caps.remove(cap_id(policy, "/h/.config/sbxc"));
        grant(policy, "/h").kind = GrantKind::Write;
    });
}

#[test]
fn no_grant_leads_through_a_link_that_a_run_could_plant() {
    assert_caught("write \"~/agent\"\nread \"~/outside\"", "E0308", "leads through the symlink", |policy| {
        grant(policy, "/h/vault").route.links[0].at = AbsPath::new("/h/agent/link");
    });
}

#[test]
fn what_is_expected_to_be_reachable_is() {
    assert_caught("write \".\"\nexpect can write \"src\"", "E0309", "cannot write", |policy| {
        grant(policy, "/h/p").kind = GrantKind::Read;
    });
}

#[test]
fn nothing_beneath_an_expected_secret_is_reachable() {
    assert_caught("read \"src\"\nexpect cannot read \"~/vault\"", "E0309", "can read", |policy| {
        let beneath = AbsPath::new("/h/vault/open");
        policy.nodes.insert(beneath.clone(), policy.nodes[&policy.project]);
        grant(policy, "/h/p/src").route.path = beneath;
    });
}

#[test]
fn a_variable_that_is_expected_to_pass_does() {
    assert_caught("env keep \"A*\"\nexpect can env \"AB\"", "E0309", "does not reach", |policy| {
        policy.environment.keep.clear();
    });
}

#[test]
fn a_variable_that_is_expected_to_be_dropped_is() {
    assert_caught("env keep \"A*\"\nenv drop \"AB\"\nexpect cannot env \"AB\"", "E0309", "can reach", |policy| {
        policy.environment.drop.clear();
    });
}
