//! `sbxc init`.

use std::process::Stdio;

use crate::support::Requirement::UserNamespaces;
use crate::support::{Fixture, GIT, Ran, fixture, have, have_all};

/// The profiles that `init` chooses, after checking that the result is clean and formatted.
#[track_caller]
fn chosen(f: &Fixture) -> Vec<String> {
    assert_eq!(f.sbxc(["init"]).succeeds().shows("sbxc run -- ").stderr, "");
    assert_eq!(f.sbxc(["check", "sandbox.sbx", "--target", "native"]).prints("").stderr, "");
    f.sbxc(["check", "sandbox.sbx", "--target", "seatbelt"]).succeeds();
    f.sbxc(["fmt", "--check", "sandbox.sbx"]).prints("");
    let text = f.host("cat sandbox.sbx").stdout;
    text.lines().filter_map(|line| Some(line.strip_prefix("use ")?.trim_matches('"').into())).collect()
}

#[test]
fn the_project_s_files_choose_the_profiles() {
    for (files, profiles) in [
        ("README", &["shell"][..]),
        ("Cargo.toml", &["cargo"]),
        ("package.json", &["npm"]),
        ("package.json package-lock.json", &["npm"]),
        ("package.json pnpm-lock.yaml", &["pnpm"]),
        ("package.json yarn.lock", &["yarn"]),
        ("pyproject.toml", &["pip"]),
        ("requirements.txt", &["pip"]),
        ("pyproject.toml uv.lock", &["uv"]),
        ("go.mod", &["go"]),
        ("pom.xml", &["maven"]),
        ("settings.gradle.kts", &["gradle"]),
        ("Gemfile", &["bundler"]),
        ("CMakeLists.txt Makefile .pre-commit-config.yaml", &["make", "pre-commit"]),
        ("playwright.config.ts", &["shell", "std/browser"]),
        ("go.mod uv.lock yarn.lock Cargo.toml", &["cargo", "yarn", "uv", "go"]),
    ] {
        let f = fixture();
        f.host(&format!("touch {files}"));
        assert_eq!(chosen(&f), profiles, "for {files}");
    }
}

#[test]
fn a_manifest_may_name_its_package_manager_and_nothing_else() {
    for (manifest, profile) in [
        (r#"{"packageManager": "pnpm@9.1.0"}"#, "pnpm"),
        ("\u{feff}{\"packageManager\": \"yarn@4.0.0\"}\r\n", "yarn"),
        (r#"{"packageManager": "npm\"\nwrite \"~@1"}"#, "npm"),
        (r#"{"packageManager": 3}"#, "npm"),
        ("{", "npm"),
    ] {
        let f = fixture();
        f.write("package.json", manifest);
        assert_eq!(chosen(&f), [profile], "for {manifest}");
    }
    let f = fixture();
    f.host("mkfifo package.json; mkdir Cargo.toml");
    assert_eq!(chosen(&f), ["shell"]);
}

#[test]
fn the_profile_lets_git_commit_and_hides_secrets() {
    if !have_all(&[UserNamespaces, GIT]) {
        return;
    }
    let mut f = fixture();
    f.repository().host("touch Cargo.toml; mkdir ~/.ssh; echo SECRET | tee .env ~/.ssh/id_ed25519");
    assert_eq!(chosen(&f), ["cargo"]);
    f.profile("sandbox.sbx").run("echo two > tracked && git commit -qam two && git log -1 --format=%s").prints("two");
    f.run("cat .env").is_denied();
    f.run("cat ~/.ssh/id_ed25519").is_denied();
    f.run("echo 'read \"~\"' >> sandbox.sbx").is_denied();
    f.ask("test", &[]).succeeds();
}

#[test]
fn every_line_that_it_suggests_works_once_uncommented() {
    if !have("git") {
        return;
    }
    let mut f = fixture();
    f.repository().host("touch package.json");
    f.sbxc(["init"]).succeeds();
    let ask = |host| f.sbxc(["explain", "sandbox.sbx", "--connect", host]);
    ask("other.example.com:443").succeeds();
    f.host("sed -i -E 's/^# (use|param) /\\1 /' sandbox.sbx; cat sandbox.sbx").shows("\nuse \"std/git-ssh\"");
    f.sbxc(["check", "sandbox.sbx"]).succeeds();
    ask("packages.example.com:443").succeeds();
    ask("other.example.com:443").exits(1);
}

#[test]
fn nothing_is_overwritten_or_written_through() {
    for make in ["echo mine >", "ln -s ../kept", "ln -s ../absent", "ln -s /dev/null", "mkdir", "mkfifo"] {
        let f = fixture();
        f.host(&format!("echo kept > ../kept; {make} sandbox.sbx"));
        let listing = "ls -liA --full-time . ../kept; ls -A ..; cat ../kept";
        let before = f.host(listing).stdout;
        f.sbxc(["init"]).exits(1).says("`sandbox.sbx` exists already");
        f.host(listing).prints(before.trim_end());
        f.sbxc(["init", "-o", "other.sbx"]).succeeds();
    }
}

#[test]
fn of_many_at_once_exactly_one_writes() {
    let f = fixture();
    let start = |_| f.program(&f.binary).arg("init").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let children: Vec<_> = (0..12).map(start).collect();
    let (won, lost): (Vec<_>, Vec<_>) = (children.into_iter())
        .map(|child| Ran::from(child.wait_with_output().unwrap()))
        .partition(|ran| ran.status.success());
    assert_eq!(won.len(), 1);
    for ran in lost {
        ran.exits(1).says("exists already");
    }
    f.host("ls -A").prints("sandbox.sbx");
    assert_eq!(f.host("cat sandbox.sbx").stdout, f.sbxc(["init", "-o", "-"]).stdout);
}

#[test]
fn the_command_that_it_prints_runs_in_the_project() {
    if !have_all(&[UserNamespaces, GIT]) {
        return;
    }
    let f = fixture();
    f.host("mkdir \"it's \\$here\"");
    let made = f.sbxc(["init", "--project", "it's $here", "--format", "json"]).succeeds().json();
    assert_eq!(made["file"], "it's $here/sandbox.sbx");
    f.host(&format!("$ROOT/{} -c 'basename \"$PWD\"'", made["next"].as_str().unwrap())).prints("it's $here");
}

#[test]
fn where_no_profile_could_work_it_says_why_and_writes_nothing() {
    let mut f = fixture();
    f.sbxc(["init", "--project", "absent"]).exits(1).says("absent");
    f.sbxc(["init", "-o", "absent/x.sbx"]).exits(1).says("cannot write `absent/x.sbx`");
    f.sbxc(["init", "--host", "x.toml"]).exits(2).says("not for `init`");
    f.cwd = f.home.clone();
    f.sbxc(["init"]).exits(1).says("--project");
    f.host("find . -mindepth 1").prints("./project");
}
