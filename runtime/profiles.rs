//! The built-in profiles.

macro_rules! embed {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../profiles/", $name, ".sbx")))),*]
    };
}

/// Names and texts, in the order that `sbxc list` shows them.
pub(crate) const BUILT_IN: &[(&str, &str)] = embed![
    "shell",
    "claude-code",
    "codex",
    "gemini-cli",
    "opencode",
    "aider",
    "npm",
    "pnpm",
    "yarn",
    "pip",
    "uv",
    "cargo",
    "go",
    "git",
    "gh",
    "kaibo",
    "kirocrew-standard",
    "kirocrew-cc",
    "kirocrew-strict",
    "zero",
    "std/system",
    "std/credentials",
    "std/logins",
    "std/project",
    "std/tool",
    "std/programs",
    "std/certificates",
    "std/autorun",
    "std/registries",
    "std/models",
    "std/node",
    "std/node-packages",
    "std/python",
    "std/git-ssh",
    "std/keychain",
];
