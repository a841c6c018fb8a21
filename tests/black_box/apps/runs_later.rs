//! W0017: a profile makes writable what later runs outside the sandbox.

use crate::support::Requirement::UserNamespaces;
use crate::support::{Fixture, PATH, fixture, have_all};

/// The messages of the W0017 warnings on these rules.
fn warnings(f: &mut Fixture, rules: &str) -> Vec<String> {
    let report = f.policy(rules).ask("check", &["--format", "json"]).succeeds().json();
    let found = report["diagnostics"].as_array().unwrap().iter().filter(|found| found["code"] == "W0017");
    found.map(|found| found["message"].as_str().unwrap().to_owned()).collect()
}

#[track_caller]
fn assert_warns(f: &mut Fixture, rules: &str, text: &str) {
    let found = warnings(f, rules);
    assert!(matches!(&found[..], [message] if message.contains(text)), "{rules}: {found:?}");
}

#[track_caller]
fn assert_no_warning(f: &mut Fixture, rules: &str) {
    assert_eq!(warnings(f, rules), [""; 0], "{rules}");
}

#[test]
fn start_up_files_autostart_entries_and_settings_are_named_whether_they_exist_or_not() {
    let f = &mut fixture();
    f.host("touch ~/.bashrc; mkdir -p ~/.config/systemd");
    assert_warns(
        f,
        "write \"~/.bashrc\"",
        "`~/.bashrc` can later run outside the sandbox: a shell runs it at start-up",
    );
    assert_warns(f, "write \"~/.config/systemd\"", "`~/.config/systemd/user`");
    assert_warns(f, "write \"~/.config/autostart/one.desktop\"", "it is run at login");
    assert_warns(f, "write \"~/.local/bin\"", "a login shell puts it on `PATH`");
    for file in [".codex/environments.toml", ".claude/hooks", ".gemini/extensions", ".config/pnpm/config.yaml"] {
        assert_warns(f, &format!("write \"~/{file}\""), "it can name commands to run");
    }
    assert_no_warning(f, "read \"~\"\nwrite \".\", \"~/.config/tool\", \"~/.cache\"");
}

#[test]
fn a_wide_grant_gets_one_warning_whose_help_works() {
    let f = &mut fixture();
    f.policy("write \"~\"").ask("check", &[]).warns("W0017").says("more").says("protect \"~/.bashrc\" existing");
    assert_warns(f, "write \"~\"\nprotect \"~/.bashrc\" existing", "`~/.bash_profile`");
    assert_no_warning(f, "write \"~/.cargo\"\nprotect \"~/.cargo/env\", \"~/.cargo/config.toml\" existing");
    assert_no_warning(f, "write \"~/.config/systemd\" except \"~/.config/systemd/user\"");
    assert_no_warning(f, "scratch \"~/.config\"");
}

#[test]
fn a_directory_on_path_counts_and_so_does_a_program_in_it_but_not_a_directory_in_it() {
    let f = &mut fixture();
    f.host("mkdir -p ~/tools/bin/store; touch ~/tools/bin/program");
    assert_no_warning(f, "write \"~/tools\"");
    f.env("PATH", format!("{}/tools/bin:{PATH}", f.home.display()));
    assert_warns(f, "write \"~/tools\"", "`~/tools/bin` can later run outside the sandbox: it is on `PATH`");
    assert_warns(f, "write \"~/tools/bin/program\"", "`~/tools/bin/program`");
    assert_no_warning(f, "write \"~/tools/bin/store\"");
    // An empty entry is the working directory.
    assert_warns(f.env("PATH", format!("{PATH}:")), "write \".\"", "it is on `PATH`");
}

#[test]
fn what_the_project_installs_for_itself_does_not_count() {
    let f = &mut fixture();
    f.host("mkdir -p env/bin scripts/bin; touch env/pyvenv.cfg");
    let project = f.project.display().to_string();
    f.env("PATH", format!("{project}/.venv/bin:{project}/env/bin:{project}/node_modules/.bin:{PATH}"));
    assert_no_warning(f, "write \".\"");
    assert_warns(f.env("PATH", format!("{project}/scripts/bin:{PATH}")), "write \".\"", "scripts/bin");
}

#[test]
fn an_active_virtual_environment_outside_the_project_counts() {
    let f = &mut fixture();
    f.host("mkdir -p ~/environment/bin");
    let environment = f.home.join("environment");
    f.env("PATH", format!("{}/bin:{PATH}", environment.display())).env("VIRTUAL_ENV", environment);
    assert_no_warning(f, "use \"aider\"");
    for name in ["pip", "uv"] {
        assert_warns(f, &format!("use \"{name}\""), "`~/environment/bin` can later run");
    }
}

#[test]
fn symlinks_and_variables_are_followed() {
    let f = &mut fixture();
    f.host("touch zshrc; ln -s project/zshrc ~/.zshrc; mkdir ~/tools ~/real; ln -s ../real ~/tools/bin");
    assert_warns(f, "write \".\"", "zshrc` can later run");
    f.env("XDG_CONFIG_HOME", f.home.join("settings"));
    assert_warns(f, "write \"~/settings\"", "`~/settings/fish/config.fish`");
    // The link can be replaced, though where it leads cannot be written.
    assert_warns(f.env("PATH", format!("{}/tools/bin:{PATH}", f.home.display())), "write \"~/tools\"", "`~/tools/bin`");
}

#[test]
fn macos_has_its_own_start_up_paths() {
    let f = &mut fixture();
    let rules = "write \"~/Library/LaunchAgents\"";
    assert_no_warning(f, rules);
    f.write("mac.toml", include_str!("../../hosts/mac.toml"));
    assert_warns(f.flags(["--host", "mac.toml"]), rules, "it is run at login");
}

#[test]
fn run_does_not_repeat_it() {
    if !have_all(&[UserNamespaces]) {
        return;
    }
    let mut f = fixture();
    assert_warns(&mut f, "write \"~\"", ".bashrc");
    assert_eq!(f.run("echo ran").prints("ran").stderr, "");
}

#[test]
fn a_single_writable_file_gets_no_advice_that_its_author_has_ruled_out() {
    let mut f = fixture();
    f.host("mkdir ~/tool; touch ~/tool/lock");
    f.policy("write \"~/tool/lock\"").ask("check", &[]).warns("W0005");
    f.policy("write \"~/tool/lock\"\nexpect cannot write \"~/tool/settings\"")
        .ask("check", &[])
        .prints("")
        .lacks("W0005");
}
