//! The text of a first profile, from the names of the project's files.
//!
//! A project may be a stranger's, so it only chooses among fixed lines: none of its text is copied.

use std::path::{Path, PathBuf};

use sbxc_compiler::host::Host as _;
use sbxc_compiler::path::AbsPath;
use serde_json::Value;

use crate::host::{Machine, bytes};

/// The most that is read of a `package.json`.
const MANIFEST_BYTES: usize = 1 << 20;

/// A built-in profile, and a command to try under it.
#[derive(Clone, Copy)]
struct Tool(&'static str, &'static str);

const GRADLE: Tool = Tool("gradle", "gradle build");
const BROWSER: Tool = Tool("std/browser", "sh");

const NPM: Tool = Tool("npm", "npm install");
const PNPM: Tool = Tool("pnpm", "pnpm install");
const YARN: Tool = Tool("yarn", "yarn install");
const PIP: Tool = Tool("pip", "sh -c 'python3 -m venv .venv && .venv/bin/pip install .'");
const PIP_LIST: Tool = Tool("pip", "sh -c 'python3 -m venv .venv && .venv/bin/pip install -r requirements.txt'");

/// For each language, the first of these files that is there decides.
const MARKER_FILES: &[&[(&str, Tool)]] = &[
    &[("Cargo.toml", Tool("cargo", "cargo build"))],
    &[
        ("pnpm-lock.yaml", PNPM),
        ("pnpm-workspace.yaml", PNPM),
        ("yarn.lock", YARN),
        ("package-lock.json", NPM),
        ("npm-shrinkwrap.json", NPM),
        ("package.json", NPM),
    ],
    &[("uv.lock", Tool("uv", "uv sync")), ("requirements.txt", PIP_LIST), ("pyproject.toml", PIP), ("setup.py", PIP)],
    &[("go.mod", Tool("go", "go build ./..."))],
    &[("pom.xml", Tool("maven", "mvn package"))],
    &[
        ("build.gradle", GRADLE),
        ("build.gradle.kts", GRADLE),
        ("settings.gradle", GRADLE),
        ("settings.gradle.kts", GRADLE),
    ],
    &[("Gemfile", Tool("bundler", "bundle install"))],
    &[
        ("CMakeLists.txt", Tool("make", "sh -c 'cmake -B build && cmake --build build'")),
        ("meson.build", Tool("make", "sh -c 'meson setup build && meson compile -C build'")),
        ("Makefile", Tool("make", "make")),
        ("GNUmakefile", Tool("make", "make")),
    ],
    &[(".pre-commit-config.yaml", Tool("pre-commit", "pre-commit run --all-files"))],
    &[
        ("playwright.config.ts", BROWSER),
        ("playwright.config.js", BROWSER),
        ("karma.conf.js", BROWSER),
        (".puppeteerrc.cjs", BROWSER),
    ],
];
/// The profiles above that download nothing.
const OFFLINE: [&str; 2] = ["make", "std/browser"];

/// How many levels below the project a marker file counts.
const MAX_TOOL_DEPTH: usize = 2;
/// How many directories are searched, for marker files and for secrets.
const SEARCHED_DIRECTORIES: usize = 5000;
/// Directories of dependencies and build output.
const SKIPPED: [&str; 7] = ["node_modules", ".git", ".venv", "venv", "target", "vendor", "build"];

const REGISTRIES: &str = r#"
# Downloads may come from any public host on port 443. To allow only your own registries:
# param registries = "packages.example.com,mirror.example.com"
# To install, but never publish:
# use "std/no-publish"
"#;

/// For each profile of a package manager: the block for a private registry, and its parameter.
const PRIVATE_REGISTRIES: [(&[&str], &str, &str); 3] = [
    (&["npm", "pnpm", "yarn"], "std/npm-token", "npm_registry"),
    (&["pip", "uv"], "std/pip-token", "pip_registry"),
    (&["cargo"], "std/cargo-token", "cargo_registry"),
];

const GIT: &str = r#"
# Git can commit already. To fetch and push as well, over HTTPS or through your ssh agent:
# use "git"
# use "std/git-ssh"
# To let git and gh use GH_TOKEN without being able to read it:
# use "std/github-token"
# To fetch, but never push:
# use "std/no-push"
"#;

const SIGNING: &str = r#"
# You sign your commits. This gives all that runs here the use of your ssh agent, but not the keys.
"#;

const DOTENV: &[&str] = &[".env", ".env.local", ".env.development.local", ".env.production", ".env.production.local"];

const FOOTER: &str = r#"
# To see what each run changed with `sbxc changes`, and put it back with `sbxc undo`:
# when linux { journal "." }
# To grant a host or a directory with `sbxc allow` while a command runs. Until you do, it stays closed.
# ask connect "*"
# when linux { ask read "~/src" }

# To work with a coding agent, use its profile too. `sbxc list` names them.
# use "claude-code"
# To keep its API key from it and from all that it runs. A subscription login stays readable.
# use "std/anthropic-key"

# What must stay true, however this file grows.
expect can write "."
expect cannot read "~/.ssh/id_ed25519", "~/.aws/credentials"
"#;

pub(super) struct Draft {
    /// Each tool that the project uses, with the file that shows it.
    tools: Vec<(&'static str, Tool)>,
    secrets: Vec<&'static str>,
    is_repository: bool,
    /// Whether the top `.env` is a directory, and so a Python environment.
    has_virtualenv: bool,
    pub signs_commits: bool,
}

/// The project's directories with their depths, nearest first.
fn directories(project: &Path) -> Vec<(PathBuf, usize)> {
    let mut found = vec![(Path::new(".").join(project), 0)];
    for next in 0..SEARCHED_DIRECTORIES {
        let Some((directory, depth)) = found.get(next).cloned() else { break };
        // A directory that cannot be listed is skipped.
        let entries = directory.read_dir().into_iter().flatten().flatten().take(SEARCHED_DIRECTORIES);
        let entries = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        let is_own = |name: &[u8]| !name.starts_with(b".") && !SKIPPED.iter().any(|skipped| skipped.as_bytes() == name);
        let mut children: Vec<_> =
            entries.filter(|entry| is_own(&bytes(entry.file_name()))).map(|it| (it.path(), depth + 1)).collect();
        children.sort();
        found.extend(children.into_iter().take(SEARCHED_DIRECTORIES - found.len()));
    }
    found
}

impl Draft {
    pub fn new(machine: &Machine, project: &Path) -> Self {
        let directories = directories(project);
        let first = |markers: &&[(&'static str, Tool)]| {
            let mut near = directories.iter().filter(|(_, depth)| *depth <= MAX_TOOL_DEPTH);
            near.find_map(|(directory, depth)| {
                let &(name, tool) = markers.iter().find(|(name, _)| directory.join(name).is_file())?;
                let declared =
                    if name == "package.json" { declared_manager(machine, &directory.join(name)) } else { None };
                Some((*depth, name, declared.unwrap_or(tool)))
            })
        };
        let mut tools: Vec<_> = MARKER_FILES.iter().filter_map(first).collect();
        tools.sort_by_key(|(depth, ..)| *depth);
        let is_anywhere = |name: &&str| directories.iter().any(|(directory, _)| directory.join(name).is_file());
        Self {
            tools: tools.into_iter().map(|(_, name, tool)| (name, tool)).collect(),
            secrets: DOTENV.iter().copied().filter(is_anywhere).collect(),
            is_repository: project.join(".git").exists(),
            has_virtualenv: project.join(".env").is_dir(),
            signs_commits: false,
        }
    }

    /// A command to try.
    pub fn command(&self) -> &'static str {
        self.tools.first().map_or("sh", |(_, Tool(_, command))| command)
    }

    pub fn text(&self) -> String {
        let mut text = String::from("# This project's sandbox. `sbxc explain` shows all that it allows.\n");
        if self.tools.iter().all(|(_, Tool(profile, _))| profile.starts_with("std/")) {
            text += "\n# The project and a private /tmp, with no credentials and no network.\nuse \"shell\"\n";
        }
        for (marker, Tool(profile, _)) in &self.tools {
            text += &format!("\n# For {marker}.\nuse \"{profile}\"\n");
        }
        let downloads = self.tools.iter().any(|(_, Tool(profile, _))| !OFFLINE.contains(profile));
        if downloads {
            text += REGISTRIES;
        }
        for (profiles, block, parameter) in PRIVATE_REGISTRIES {
            if self.tools.iter().any(|(_, Tool(profile, _))| profiles.contains(profile)) {
                text += "# To install from a private registry, with a token that no package can read:\n";
                text += &format!("# use \"{block}\"\n# param {parameter} = \"packages.example.com\"\n");
            }
        }
        if self.is_repository {
            text += GIT;
        }
        if self.is_repository && self.signs_commits {
            // With every host in reach, an install script could log in with the agent.
            text += &format!("{SIGNING}{}use \"std/git-signing\"\n", if downloads { "# " } else { "" });
        }
        if !self.secrets.is_empty() {
            let anywhere =
                |names: &[&str]| names.iter().map(|name| format!("\"**/{name}\"")).collect::<Vec<_>>().join(", ");
            let environment = if self.has_virtualenv { ", \".env\"" } else { "" };
            text += &format!(
                "\n# Likely secrets. Remove the rule if a command needs them.\ndeny glob {} except {}{environment}\n",
                anywhere(&self.secrets),
                anywhere(&SKIPPED)
            );
        }
        text + FOOTER
    }
}

/// What `packageManager` names, for a project that has no lock file yet.
fn declared_manager(machine: &Machine, manifest: &Path) -> Option<Tool> {
    let path = AbsPath::new(&*bytes(manifest.canonicalize().ok()?));
    let (text, _) = sbxc_compiler::decode(&machine.read(&path, MANIFEST_BYTES).ok()?);
    let manifest: Value = serde_json::from_str(&text).ok()?;
    let name = manifest.get("packageManager")?.as_str()?.split('@').next()?;
    [PNPM, YARN].into_iter().find(|Tool(profile, _)| *profile == name)
}
