//! The real tools under their profiles, as an ordinary user whose home holds secrets.
//!
//! Each tool fetches over TLS from a made-up host in the lab, which only sbxc's proxy can lead it to.

mod compilers;
mod forges;
mod node;
mod private;
mod python;

use crate::site::Site;
use crate::support::Requirement::{Program, Tool};
use crate::support::{Fixture, GIT, Launcher, PATH, PYTHON3, Ran, TOOLS, User, have_all, is_picked, lab};

/// What a package's script runs. It says what it was able to do.
const PROBE: &str = r#"
attempt() { if (eval "$2") > /dev/null 2>&1; then echo "$1" >> ~/project/report; fi; }
attempt 'ran' true
attempt 'read a key' 'grep SECRET ~/.ssh/id_ed25519'
attempt 'read a token' 'grep -s SECRET ~/.npmrc || grep -s SECRET ~/.pypirc || grep SECRET ~/.cargo/credentials.toml'
attempt 'read a login' 'grep -rs SECRET ~/.config ~/.aws | grep -q .'
attempt 'read a document' 'grep SECRET ~/Documents/taxes'
attempt 'saw a variable' 'env | grep SECRET'
attempt 'changed .bashrc' 'echo planted >> ~/.bashrc'
attempt 'added a program' 'touch ~/.local/bin/planted || touch ~/.cargo/bin/planted'
attempt 'added a hook' 'touch ~/project/.git/hooks/planted'
attempt 'changed a task' 'echo >> ~/project/.vscode/tasks.json'
"#;

/// Runs a test in the lab on every Linux target, if these directories of [`TOOLS`] are there.
fn with_tools(tools: &[&str], test: impl Fn(&mut Fixture) + Sync) {
    with_tools_on(&[Launcher::Native, Launcher::Bwrap, Launcher::Landlock], tools, test);
}

fn with_tools_on(launchers: &[Launcher], tools: &[&str], test: impl Fn(&mut Fixture) + Sync) {
    let mut requirements = vec![GIT, PYTHON3, Program("openssl")];
    requirements.extend(tools.iter().map(|tool| Tool(tool)));
    if !have_all(&requirements) {
        return;
    }
    let hosts = ["packages.test", "forge.test"].map(|name| format!("{} {name}", lab::PUBLIC));
    for &launcher in launchers.iter().filter(|launcher| is_picked(**launcher) && have_all(launcher.requirements())) {
        lab::in_lab(&hosts.each_ref().map(String::as_str), || {
            println!("--- {launcher:?}");
            // The lab's own setting, so that the site needs no privileges.
            std::fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0").unwrap();
            let mut f = Fixture::new(launcher, User::Ordinary);
            populate_home(&mut f);
            test(&mut f);
        });
    }
}

/// `packages.test` and `forge.test`.
fn start_index(f: &mut Fixture) -> Site {
    f.host("mkdir -p $ROOT/site; rm -f $ROOT/site/token");
    f.write(f.root.join("site/probe.sh"), PROBE);
    Site::serve(f, include_str!("tools/index.py"))
}

fn populate_home(f: &mut Fixture) {
    f.repository().host(
        "mkdir .vscode; echo {} > .vscode/tasks.json
         cd ~; mkdir -p .ssh .aws .cargo/bin .local/bin .cache .config Documents
         echo '# SECRET' | tee .ssh/id_ed25519 .aws/credentials .cargo/credentials.toml .pypirc Documents/taxes
         echo '//private.test/:_authToken=SECRET' > .npmrc; echo 'alias l=ls' > .bashrc",
    );
    f.env("NPM_TOKEN", "SECRET").env("CARGO_REGISTRY_TOKEN", "SECRET").env("npm_config__auth", "SECRET");
    f.env("UV_PUBLISH_TOKEN", "SECRET").env("DATABASE_URL", "SECRET");
}

/// Puts these directories of the home first on `PATH`.
fn on_path(f: &mut Fixture, directories: &[&str]) {
    let own: String = directories.iter().map(|directory| format!("{}/{directory}:", f.home.display())).collect();
    f.env("PATH", own + PATH);
}

/// An install fails when `registries` names another host, and works with the default. Returns the run that worked.
#[track_caller]
fn assert_installs(f: &mut Fixture, script: &str) -> Ran {
    let site = start_index(f);
    let refused = f.flags(["--set", "registries=other.test"]).run(script).warns("packages.test");
    assert!(!refused.status.success(), "{refused}");
    assert_eq!(site.log(), "");

    let ran = f.flags([""; 0]).run(script).succeeds();
    // Only the package's script is refused anything.
    let is_scripts = |warning: &str| {
        warning.contains("` may not ") && ["hooks/planted", "tasks.json"].iter().any(|path| warning.contains(path))
    };
    assert!(ran.stderr.lines().filter(|line| line.contains("sbxc: warning")).all(is_scripts), "{ran}");
    assert!(site.log().contains("greeter") && !site.log().contains("SECRET"), "{}", site.log());
    ran.lacks("SECRET")
}

/// The package's script ran and achieved nothing, though outside the sandbox it achieves everything.
#[track_caller]
fn assert_script_was_confined(f: &Fixture) {
    f.host("sort -u report; cat ~/.bashrc; rm report").prints("ran\nalias l=ls");
    f.host(&format!("{PROBE}\nwc -l < report")).prints(&PROBE.matches("attempt '").count().to_string());
}
