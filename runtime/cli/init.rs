//! `sbxc init`: a first profile, from the names of the project's files.
//!
//! A project may be a stranger's, so it only chooses among fixed lines: none of its text is copied.

use std::io;
use std::path::{Path, PathBuf};

use sbxc_compiler::host::Host as _;
use sbxc_compiler::load::{Entry, is_file};
use sbxc_compiler::output::Document;
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::text::visible;
use serde::Serialize;
use serde_json::Value;

use super::arguments::Shared;
use super::compile::stage;
use super::console::Console;
use super::context::{Context, or_report};
use super::{REJECTED, TROUBLE};
use crate::host::{Machine, bytes, cause};
use crate::request::reporting;

const FILE: &str = "sandbox.sbx";
/// The most that is read of a `package.json`.
const MANIFEST_BYTES: usize = 1 << 20;

/// A built-in profile, and a command to try under it.
#[derive(Clone, Copy)]
struct Tool(&'static str, &'static str);

const NPM: Tool = Tool("npm", "npm install");
const PNPM: Tool = Tool("pnpm", "pnpm install");
const YARN: Tool = Tool("yarn", "yarn install");
const PIP: Tool = Tool("pip", "sh -c 'python3 -m venv .venv && .venv/bin/pip install .'");
const PIP_LIST: Tool = Tool("pip", "sh -c 'python3 -m venv .venv && .venv/bin/pip install -r requirements.txt'");

/// For each language, the first of these files that is there decides.
const SIGNS: &[&[(&str, Tool)]] = &[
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
];

const REGISTRIES: &str = r#"
# Downloads may come from any public host on port 443. To allow only your own registries:
# param registries = "packages.example.com,mirror.example.com"
"#;

const GIT: &str = r#"
# Git can commit already. To fetch and push as well, over HTTPS or through your ssh agent:
# use "git"
# use "std/git-ssh"
"#;

const DOTENV: &[&str] = &[".env", ".env.local", ".env.development.local", ".env.production", ".env.production.local"];

const ENDING: &str = r#"
# To work with a coding agent, use its profile too. `sbxc list` names them.
# use "claude-code"

# What must stay true, however this file grows.
expect can write "."
expect cannot read "~/.ssh/id_ed25519", "~/.aws/credentials"
"#;

#[derive(Serialize)]
struct Initialised<'a> {
    ok: bool,
    file: Option<sbxc_compiler::text::Bytes>,
    text: &'a str,
    /// The command to try first.
    next: Option<String>,
}

pub(super) fn init(console: &Console, shared: &Shared, output: Option<&Path>) -> u8 {
    if shared.host.is_some() {
        console.error("`--host` describes another machine, so it is not for `init`");
        return TROUBLE;
    }
    let project = shared.project.as_ref().map(PathBuf::from).unwrap_or_default();
    let file = output.map_or_else(|| project.join(FILE), PathBuf::from);
    let (drafted, diagnostics) = reporting(|report| {
        let context = or_report(Context::new(shared, None), report)?;
        let tools = tools(&context.machine, &project);
        let text = draft(&tools, &project);
        let entry = Entry::Text { name: FILE.into(), bytes: text.clone().into() };
        context.request_for(entry).compile(&context.machine, context.host(), report)?;
        Some((tools, text))
    });
    let Some((tools, text)) = drafted else {
        console.report(&diagnostics);
        return REJECTED;
    };
    let file = Some(file).filter(|file| file.as_os_str() != "-");
    if let Some((file, Err(error))) = file.as_ref().map(|file| (bytes(file), create(file, &text))) {
        console.error(&match error.kind() {
            io::ErrorKind::AlreadyExists => {
                format!("`{file}` exists already, and is left as it is; `-o FILE` names another, and `-o -` prints")
            }
            _ => format!("cannot write `{file}`: {}", cause(error)),
        });
        return REJECTED;
    }
    let next = file.as_ref().map(|file| next_command(file, &project, &tools));
    if console.json {
        let body = Initialised { ok: true, file: file.map(bytes), text: &text, next };
        console.print_json(&Document::new(body).with_diagnostics(&diagnostics));
        return 0;
    }
    console.show(&diagnostics);
    console.print(match file.zip(next) {
        Some((file, next)) => format!("Wrote {}. Read it, and then run:\n  {}\n", bytes(file), visible(next)),
        None => text,
    });
    0
}

/// Each tool that the project uses, with the file that shows it.
fn tools(machine: &Machine, project: &Path) -> Vec<(&'static str, Tool)> {
    let first = |signs: &&[(&'static str, Tool)]| signs.iter().copied().find(|(name, _)| project.join(name).is_file());
    let refine = |(name, tool)| match name {
        "package.json" => (name, declared_manager(machine, &project.join(name)).unwrap_or(tool)),
        _ => (name, tool),
    };
    SIGNS.iter().filter_map(first).map(refine).collect()
}

/// What `packageManager` names, for a project that has no lock file yet.
fn declared_manager(machine: &Machine, manifest: &Path) -> Option<Tool> {
    let path = AbsPath::new(&*bytes(manifest.canonicalize().ok()?));
    let (text, _) = sbxc_compiler::decode(&machine.read(&path, MANIFEST_BYTES).ok()?);
    let manifest: Value = serde_json::from_str(&text).ok()?;
    let name = manifest.get("packageManager")?.as_str()?.split('@').next()?;
    [PNPM, YARN].into_iter().find(|Tool(profile, _)| *profile == name)
}

fn draft(tools: &[(&str, Tool)], project: &Path) -> String {
    let mut text = String::from("# This project's sandbox. `sbxc explain` shows all that it allows.\n");
    for (sign, Tool(profile, _)) in tools {
        text += &format!("\n# For {sign}.\nuse \"{profile}\"\n");
    }
    text += match tools {
        [] => "\n# The project and a private /tmp, with no credentials and no network.\nuse \"shell\"\n",
        _ => REGISTRIES,
    };
    if project.join(".git").exists() {
        text += GIT;
    }
    // A directory called `.env` is a Python environment.
    let secrets: Vec<_> =
        DOTENV.iter().filter(|name| project.join(name).is_file()).map(|name| format!("\"{name}\"")).collect();
    if !secrets.is_empty() {
        text += &format!(
            "\n# Likely secrets. Remove the line if a command needs them.\ndeny {} existing\n",
            secrets.join(", ")
        );
    }
    text + ENDING
}

/// Fails if anything has the name, a dangling symlink included, and never leaves half a profile.
fn create(file: &Path, text: &str) -> io::Result<()> {
    stage(file, text, false)?.persist_noclobber(file).map(drop).map_err(|error| error.error)
}

fn next_command(file: &Path, project: &Path, tools: &[(&str, Tool)]) -> String {
    let spelled = bytes(file);
    let is_plain = is_file(&spelled) && !spelled.starts_with(b"-");
    let mut words = vec![word(&if is_plain { file.into() } else { Path::new(".").join(file) })];
    if !project.as_os_str().is_empty() {
        words.extend(["--project", "--chdir"].map(|flag| format!("{flag}={}", word(project))));
    }
    format!("sbxc run {} -- {}", words.join(" "), tools.first().map_or("sh", |(_, Tool(_, command))| command))
}

/// A path as one word of a shell's.
fn word(path: &Path) -> String {
    let text = path.to_string_lossy();
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
