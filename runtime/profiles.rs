//! The built-in profiles.

macro_rules! embed {
    ($($name:literal),* $(,)?) => {
        /// Names and texts, in the order that `sbxc list` shows them.
        pub(crate) const BUILT_IN: &[(&str, &str)] = &[$(($name, include_str!(concat!("../profiles/", $name, ".sbx")))),*];

        /// Their syntax trees, which `build.rs` makes.
        pub(crate) const TREES: &[&[u8]] = &[$(include_bytes!(concat!(env!("OUT_DIR"), "/", $name, ".tree"))),*];
    };
}

embed![
    "shell",
    "interactive",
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
    "maven",
    "gradle",
    "bundler",
    "make",
    "pre-commit",
    "git",
    "gh",
    "kaibo",
    "kirocrew-standard",
    "kirocrew-cc",
    "kirocrew-strict",
    "zero",
    "std/system",
    "std/etc",
    "std/credentials",
    "std/logins",
    "std/project",
    "std/tool",
    "std/toolchains",
    "std/programs",
    "std/certificates",
    "std/autorun",
    "std/registries",
    "std/models",
    "std/node",
    "std/node-packages",
    "std/python",
    "std/java",
    "std/ruby",
    "std/rust",
    "std/fonts",
    "std/browser",
    "std/git-ssh",
    "std/git-signing",
    "std/keychain",
    "std/anthropic-key",
    "std/openai-key",
    "std/gemini-key",
    "std/model-keys",
    "std/github-token",
    "std/npm-token",
    "std/pip-token",
    "std/cargo-token",
    "std/no-push",
    "std/no-publish",
];

#[cfg(test)]
mod tests {
    #[test]
    fn each_tree_is_what_its_text_parses_to() {
        for ((name, text), tree) in super::BUILT_IN.iter().zip(super::TREES) {
            assert_eq!(sbxc_grammar::unpack(tree), Some(sbxc_grammar::parse(text).0), "{name}");
        }
    }
}
