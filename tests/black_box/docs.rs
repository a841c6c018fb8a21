//! The manual's examples work, and its lists are complete.

use std::path::Path;

use sbxc_compiler::diagnostic::Code;

use crate::servers::Web;
use crate::support::Requirement::{Program, UserNamespaces};
use crate::support::lab::{PUBLIC, in_lab};
use crate::support::{BROKER, BWRAP, Fixture, GIT, PATH, PYTHON3, Ran, fixture, have_all};

fn page(name: impl AsRef<Path>) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(name)).unwrap()
}

fn blocks<'a>(text: &'a str, language: &str) -> Vec<&'a str> {
    text.split(&format!("```{language}\n")).skip(1).map(|rest| rest.split("```").next().unwrap()).collect()
}

fn pages() -> Vec<String> {
    let docs = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docs")).unwrap();
    let names = docs.map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
    names.chain(["README.md".into()]).collect()
}

fn with_sbxc_on_path() -> Fixture {
    let mut f = fixture();
    let path = format!("{}:{PATH}", f.root.display());
    f.env("PATH", path);
    f
}

fn without_ids(line: &str) -> Vec<&str> {
    let is_id = |word: &&str| word.len() == 8 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    line.split_inclusive([' ', ':', '`']).filter(|word| !is_id(&word.trim_end_matches([' ', ':', '`']))).collect()
}

/// Whether the lines are the same, where `…` on its own stands for any number of them. Runs' ids may differ.
fn lines_match(shown: &[&str], real: &[&str]) -> bool {
    match shown.split_first() {
        None => real.is_empty(),
        Some((first, rest)) if first.trim() == "…" => {
            (0..=real.len()).any(|skipped| lines_match(rest, &real[skipped..]))
        }
        Some((first, rest)) => {
            real.first().is_some_and(|line| without_ids(line.trim_end()) == without_ids(first))
                && lines_match(rest, &real[1..])
        }
    }
}

/// Runs a page in one shell: saves each profile that opens with `# NAME.sbx`, types each command of a
/// `console` block, and compares what it prints with the page. The page's home is `/home/you`.
fn assert_page_output(f: &Fixture, name: &str) {
    let text = page(name);
    let (mut script, mut steps) = (String::from("exec 2>&1\n"), Vec::new());
    for (language, body) in text.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap()) {
        let file = body.strip_prefix("# ").and_then(|rest| rest.split([':', '\n']).next());
        match (language, file.filter(|file| file.ends_with(".sbx"))) {
            ("sbx", Some(file)) => script += &format!("cat > {file} <<'END'\n{body}END\n"),
            ("console", _) => {
                for step in body.strip_prefix("$ ").unwrap().split("\n$ ") {
                    let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
                    script += &format!("{command}\nprintf '\\0'\n");
                    steps.push((command, shown.trim_end()));
                }
            }
            _ => {}
        }
    }
    let printed = Ran::of(f.program("bash").args(["-c", &script])).succeeds().stdout;
    let printed = printed.replace(f.home.to_str().unwrap(), "/home/you");
    assert!(!steps.is_empty() && printed.matches('\0').count() == steps.len(), "{printed}");
    let differences: String = (steps.iter().zip(printed.split('\0')))
        .filter(|((_, shown), real)| {
            !lines_match(&Vec::from_iter(shown.lines()), &Vec::from_iter(real.trim_end().lines()))
        })
        .map(|((command, _), real)| format!("$ {command}\n{real}"))
        .collect();
    assert!(differences.is_empty(), "{name} does not show what these really print:\n{differences}");
}

#[test]
fn the_readme_shows_real_output() {
    if have_all(&[UserNamespaces, BROKER]) {
        let f = with_sbxc_on_path();
        f.host("mkdir secrets ~/.ssh; echo {} > package.json; echo SECRET | tee .env secrets/key ~/.ssh/id_ed25519");
        assert_page_output(&f, "README.md");
    }
}

#[test]
fn the_guides_show_real_output() {
    if !have_all(&[UserNamespaces, BROKER, GIT]) {
        return;
    }
    for name in ["agents", "packages", "git", "secrets", "containers", "journal"] {
        let mut f = with_sbxc_on_path();
        f.repository().host("mkdir ~/.ssh; echo SECRET > ~/.ssh/id_ed25519");
        assert_page_output(&f, &format!("docs/{name}.md"));
    }
}

#[test]
fn the_language_reference_shows_real_output() {
    assert_page_output(&with_sbxc_on_path(), "docs/language.md");
}

#[test]
fn the_tutorial_shows_real_output() {
    if have_all(&[UserNamespaces, BROKER, GIT, Program("curl")]) {
        in_lab(&[&format!("{PUBLIC} example.com")], || {
            let (_web, f) = (Web::at("0.0.0.0:80"), with_sbxc_on_path());
            f.host("git config --global user.name You; git config --global user.email you@example.com");
            assert_page_output(&f, "docs/tutorial.md");
        });
    }
}

#[test]
fn the_page_for_teams_shows_real_output_and_its_recipe_for_ci_holds_a_widened_ceiling() {
    if !have_all(&[UserNamespaces, GIT]) {
        return;
    }
    let mut f = with_sbxc_on_path();
    assert_page_output(&f, "docs/teams.md");
    f.repository().host(
        "cp ceiling.sbx sandbox.sbx; git add .; git commit -qm ceiling; git update-ref refs/remotes/origin/main HEAD",
    );
    let recipe = blocks(&page("docs/teams.md"), "sh")[0].to_owned();
    let ci = |change: &str| {
        f.host(&format!(
            "rm -rf ../base; git worktree prune; git checkout -q .; echo '{change}' | tee -a sandbox.sbx ceiling.sbx"
        ));
        Ran::of(f.program("sh").args(["-ec", &recipe]))
    };
    ci("deny \"secrets\"").succeeds();
    ci("connect \"other.test\"").exits(1).says("E0012");
    ci("when macos { connect \"other.test\" }").exits(1).shows("on macOS");
}

#[test]
fn the_page_on_tracing_shows_real_output() {
    if !have_all(&[UserNamespaces]) {
        return;
    }
    let mut f = with_sbxc_on_path();
    f.env("ROOT", "").host("mkdir ~/data ~/.ssh; echo 1,2 > ~/data/sales.csv; touch ~/.ssh/id_ed25519");
    assert_page_output(&f, "docs/tracing.md");
}

#[test]
fn the_launcher_in_python_holds_the_profile() {
    if !have_all(&[UserNamespaces, BWRAP, GIT, PYTHON3]) {
        return;
    }
    let mut f = with_sbxc_on_path();
    let launcher = f.write("../../launch.py", blocks(&page("docs/json.md"), "python")[0]);
    f.repository().host("cd ~; mkdir .aws; echo region > .aws/config");
    f.host("echo SECRET | tee .env ~/.aws/key ~/.aws/locked; chmod 0 ~/.aws/locked");
    f.env("KEPT", "kept").env("MODE", "SECRET").env("OTHER", "SECRET").policy(
        r#"git write "."
           read "~"
           write "~/cache" materialise
           deny ".env", "absent"
           deny "~/.aws" {
             expose "locked" or warn
             expose "config" or refuse
           }
           let kept = env KEPT
           env keep "KEPT"
           env set GREETING = "hello, ${kept}"
           env default MODE = "default""#,
    );
    let launch = |script: &str| {
        let mut command = f.program("sh");
        command.args(["-c", "exec 9< ~/.aws/key; exec \"$@\"", "sh", "/usr/bin/python3"]);
        Ran::of(command.arg(&launcher).arg(f.root.join("profile.sbx")).args(["sh", "-c", script]))
    };
    launch("cat ~/.aws/config; touch new ~/cache/new; git status --short").prints("region\n?? new").warns("locked");
    launch("echo $KEPT $GREETING $MODE $OTHER").prints("kept hello, kept default");
    for attempt in ["cat ~/.aws/key", "cat .env", "touch absent/x", "touch .git/hooks/x", "cat /proc/self/fd/9"] {
        launch(attempt).is_denied();
    }
    f.host("chmod 0 ~/.aws/config");
    launch("echo started").exits(1).says("config").lacks("started");
    f.host("echo oops > $ROOT/profile.sbx");
    launch("echo started").exits(1).says("unknown statement `oops`").lacks("started");
}

#[test]
fn every_link_leads_somewhere_and_the_readme_links_every_page() {
    let anchor = |heading: &str| {
        let kept = heading.trim_start_matches('#').trim().chars().filter(|c| c.is_alphanumeric() || " -_".contains(*c));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    let mut broken = Vec::new();
    for name in pages() {
        let text = page(&name);
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, part) = link.split_once('#').unwrap_or((link, ""));
            let own = Path::new(env!("CARGO_MANIFEST_DIR")).join(&name);
            let file = if file.is_empty() { own } else { own.with_file_name(file) };
            let has_part = || page(&file).lines().any(|line| line.starts_with('#') && anchor(line) == part);
            if !file.exists() || !(part.is_empty() || has_part()) {
                broken.push(format!("{name}: {link}"));
            }
        }
        if name != "README.md" && !page("README.md").contains(&format!("]({name})")) {
            broken.push(format!("README.md lacks {name}"));
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn every_example_profile_and_host_file_is_accepted() {
    let text: String = pages().iter().map(page).collect();
    let (profiles, hosts) = (blocks(&text, "sbx"), blocks(&text, "toml"));
    assert!(profiles.len() > 5 && !hosts.is_empty());
    let mut f = fixture();
    for profile in profiles {
        f.bare_policy(profile).ask("check", &["--target", "native"]).succeeds().lacks("warning");
        f.ask("check", &["--target", "seatbelt"]).succeeds();
    }
    for host in hosts {
        f.write("host.toml", host);
        f.sbxc(["check", "shell", "--host", "host.toml", "--target", "bwrap"]).succeeds();
    }
}

#[test]
fn every_diagnostic_code_is_listed() {
    let text = page("docs/diagnostics.md");
    let listed: Vec<_> = text
        .lines()
        .skip_while(|line| !line.starts_with("| ---"))
        .filter_map(|line| line.strip_prefix("| ")?.get(..5))
        .skip(1)
        .collect();
    assert_eq!(listed, Code::ALL.iter().map(|code| code.as_str()).collect::<Vec<_>>());
}
