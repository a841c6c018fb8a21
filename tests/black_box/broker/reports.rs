//! What the user is told: of a refused change, and of a run that has no broker.

use super::{CAPS, capped};
use crate::support::{under_broker, under_mounts_with_broker};

#[test]
fn a_refusal_is_reported_once_with_its_program_path_and_line() {
    under_broker(|f| {
        capped(f).flags(["--status-fd", "7"]);
        let ran = f.run_through("exec 7> ~/status", ["sh", "-c", "touch .mcp.json; touch .mcp.json; mkdir .mcp.json"]);
        let path = f.project.join(".mcp.json").display().to_string();
        ran.is_denied()
            .warns(&format!("`touch` may not write `{path}`: `protect \"./.mcp.json\"`"))
            .warns("profile.sbx:5")
            .warns("sbxc");
        let events = f.host("grep warning ~/status").json();
        let fields = ["program", "operation", "path", "expected"].map(|name| events[name].to_string());
        assert_eq!(fields, ["\"touch\"", "\"write\"", &format!("{path:?}"), "false"]);
        assert_eq!(events["source"]["line"], 5);
    });
}

#[test]
fn a_call_that_would_have_failed_anyway_is_not_reported() {
    under_broker(|f| {
        capped(f).host("mkdir .vscode");
        f.run("mkdir -p .vscode; rm -f .mcp.json; cat kept; test -w .; test -w kept && exit 1; ! touch /usr/a 2>/dev/null; ! (set -C; : > kept)")
            .prints("one")
            .lacks("sbxc: warning");
    });
}

#[test]
fn a_flood_of_refusals_is_cut_short_and_a_name_stays_text() {
    under_broker(|f| {
        let ran = capped(f).run("touch \"$(printf 'a\\033[2J\\nb').pem\" $(seq -f %g.pem 300) 2>/dev/null");
        let ran = ran.warns("over 100 paths").lacks("\x1b");
        assert_eq!(ran.stderr.matches("sbxc: warning").count(), 101);
    });
}

#[test]
fn removing_a_repository_is_reported_once_and_hides_no_other_refusal() {
    under_broker(|f| {
        f.repository().profile("shell").host("git init -q sub; mkdir -p .git/hooks sub/.git/hooks");
        f.host("for hook in pre-commit pre-push; do echo own | tee .git/hooks/$hook sub/.git/hooks/$hook; done");
        let ran = f.run("rm -rf .git sub/.git 2>/dev/null; touch .git/hooks/pre-push").is_denied();
        let ran = ran.warns("`touch` may not write");
        assert_eq!(ran.stderr.matches("`rm` may not").count(), 2, "{ran}");
    });
}

#[test]
fn a_refusal_that_the_profile_expects_is_only_an_event() {
    under_broker(|f| {
        f.policy(&format!("{CAPS}\nexpect cannot write \".mcp.json\"")).flags(["--status-fd", "7"]);
        f.run_through("exec 7>&1", ["touch", ".mcp.json"])
            .is_denied()
            .shows("\"expected\":true")
            .lacks("sbxc: warning");
    });
}

#[test]
fn a_switch_that_leaves_a_protected_file_stale_says_so() {
    under_broker(|f| {
        f.repository().profile("npm");
        f.host("echo one > .mcp.json; git add .; git commit -qm a; git switch -qc other; echo two > .mcp.json; git commit -qam b");
        f.run("git switch -q main").warns("so it is stale").warns(".mcp.json`: `protect");
        f.host("cat .mcp.json; git restore .mcp.json; cat .mcp.json").prints("two\none");
    });
}

#[test]
fn a_trace_works_beside_the_broker() {
    under_broker(|f| {
        capped(f).flags(["--trace"]).host("echo x > ~/other");
        let ran = f.run("echo made > free; cat free; cat ~/other; touch .mcp.json").is_denied().shows("made");
        let ran = ran.warns("may not write").says("read \"~/other\"");
        assert_eq!(
            ran.stderr.lines().filter(|line| line.contains("note") && line.contains(".mcp.json")).count(),
            1,
            "{ran}"
        );
        f.repository().profile("shell").run("git config user.name A").succeeds().says("saw nothing");
    });
}

#[test]
fn explain_and_expect_speak_of_the_run_that_there_would_be() {
    under_broker(|f| {
        f.policy(&format!("{CAPS}\nexpect cannot write \".mcp.json\", \"a.pem\""));
        f.ask("explain", &["--write", ".mcp.json"]).exits(1).shows("sealed").shows("the broker refuses changes");
        f.ask("check", &[]).succeeds().lacks("W0021");
        f.ask("compile", &[]).succeeds().says("W0021");
        f.without_broker().ask("explain", &["--write", ".mcp.json"]).succeeds().shows("launch");
        f.ask("check", &[]).succeeds().says("W0021");
    });
}

#[test]
fn without_a_broker_the_run_goes_on_and_says_so_if_it_matters() {
    under_mounts_with_broker(|f| {
        f.env("SBXC_LANDLOCK_ABI", "1");
        capped(f).run("touch .mcp.json").succeeds().warns("W0026").warns("needs Landlock").warns(".mcp.json` appeared");
        f.policy("write \".\"").run("true").succeeds().lacks("sbxc: warning");
        f.policy("write \".\"\nprotect \"kept\" sealed").run("true").is_refused("E0402");
        f.env("SBXC_LANDLOCK_ABI", "99").run("true").succeeds();
        f.without_broker().run("true").is_refused("E0402");
        f.env("SBXC_LANDLOCK_ABI", "1");
        capped(f).run("true").succeeds().lacks("sbxc: warning");
    });
}
