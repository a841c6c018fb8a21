//! What `--help` and the man page end with. A test runs every command here.

/// Each example is a comment and a command, so that both can be pasted into a shell.
macro_rules! examples {
    ($($about:literal => $command:literal),+ $(,)?) => {
        concat!("Examples:", $("\n  # ", $about, "\n  ", $command),+)
    };
}

pub(super) const SBXC: &str = concat!(
    "PROFILE is a file if it ends in .sbx or starts with . or /, and - is standard input.\n",
    "Otherwise it is a name: see `sbxc list`.\n\n",
    examples![
        "Run a command under a built-in profile" => "sbxc run shell -- make test",
        "Write a profile for this project" => "sbxc init",
        "Ask whether a path can be read, and why" => "sbxc explain shell --read ~/.ssh",
    ],
);

pub(super) const TRUST: &str = examples![
    "Accept the profile of this project, or what it has gained" => "sbxc trust",
];

pub(super) const CHECK: &str = examples![
    "Report every error and warning" => "sbxc check sandbox.sbx",
    "Require it to stay within a ceiling" => "sbxc check sandbox.sbx --within ceiling.sbx",
    "Also report what macOS cannot hold, as data" => "sbxc check sandbox.sbx --target seatbelt --format json",
];

pub(super) const COMPILE: &str = examples![
    "Write a script that needs only bubblewrap" => "sbxc compile shell -o ~/sandbox.sh",
    "Print the SBPL for macOS" => "sbxc compile shell --target seatbelt",
    "Print the plan, for a launcher of your own" => "sbxc compile shell --format json",
];

pub(super) const RUN: &str = examples![
    "Use the project's sandbox.sbx, from any of its directories" => "sbxc run -- make test",
    "Build with no credentials and no network" => "sbxc run shell -- make test",
    "Install packages, with the home directory hidden from their scripts" => "sbxc run npm -- npm install",
    "Add a rule for this run alone" => "sbxc run shell --with 'read \"~/data\"' -- make test",
    "Record the changes, so that they can be undone" => "sbxc run shell --journal -- make test",
    "Find out what the profile refused" => "sbxc run sandbox.sbx --trace -- make test",
];

pub(super) const ALLOW: &str = examples![
    "Let the run in this project reach one more host" => "sbxc allow 'connect \"docs.example.com\"'",
    "Let it read one more directory" => "sbxc allow 'read \"~/src/lib\"'",
];

pub(super) const QUERY: &str = examples![
    "Ask whether a file may be written" => "echo '{\"access\":\"write\",\"path\":\".git/config\"}' | sbxc query shell",
];

pub(super) const CHANGES: &str = examples![
    "Show what the last run changed" => "sbxc changes",
    "Show that line by line" => "sbxc changes --patch",
    "List this project's runs" => "sbxc changes --list",
];

pub(super) const UNDO: &str = examples![
    "Say what would be put back" => "sbxc undo --dry-run",
    "Put one file back" => "sbxc undo -- notes",
    "Put back what the last run changed, even if it was an undo" => "sbxc undo",
];

pub(super) const EXPLAIN: &str = examples![
    "Show all that is reachable" => "sbxc explain shell",
    "Ask about one path" => "sbxc explain shell --write .git/hooks",
    "Ask about one variable, as data" => "sbxc explain shell --variable GH_TOKEN --format json",
];

pub(super) const DIFF: &str = examples![
    "Show what an edit changed" => "git show HEAD:sandbox.sbx | sbxc diff - sandbox.sbx",
    "Succeed only if a profile stays within a ceiling" => "sbxc diff ceiling.sbx sandbox.sbx",
];

pub(super) const TEST: &str = examples![
    "Try a profile's expectations" => "sbxc test sandbox.sbx",
    "Try one more" => "sbxc test shell --with 'expect cannot read \"~/.ssh\"'",
];

pub(super) const DOCTOR: &str = examples![
    "Find out which targets work here" => "sbxc doctor",
    "Also try each kind of rule, for a bug report" => "sbxc doctor --rules",
];

pub(super) const LIST: &str = examples!["List the names that can stand for PROFILE" => "sbxc list"];

pub(super) const SHOW: &str = examples![
    "Read a built-in profile" => "sbxc show std/credentials",
    "Start a profile from a copy of one" => "sbxc show shell > mine.sbx",
];

pub(super) const INIT: &str = examples![
    "Write sandbox.sbx in the project" => "sbxc init",
    "Only show what it would write" => "sbxc init -o -",
];

pub(super) const FMT: &str = examples![
    "Rewrite a profile in place" => "sbxc fmt sandbox.sbx",
    "Fail if that would change it" => "sbxc fmt --check sandbox.sbx",
];

pub(super) const LEARN: &str = examples!["Write the profile that a build needs" => "sbxc learn -o build.sbx -- make"];

pub(super) const LSP: &str = examples!["The command to give your editor" => "sbxc lsp"];

pub(super) const COMPLETIONS: &str = examples![
    "For bash" => "echo 'eval \"$(sbxc completions bash)\"' >> ~/.bashrc",
    "For zsh, after compinit" => "echo 'source <(sbxc completions zsh)' >> ~/.zshrc",
    "For fish" => "echo 'sbxc completions fish | source' >> ~/.config/fish/config.fish",
];

pub(super) const MAN: &str = examples![
    "Install the page, for `man sbxc`" => "mkdir -p ~/.cargo/share/man/man1 && sbxc man > ~/.cargo/share/man/man1/sbxc.1",
];

pub(super) const SCHEMA: &str = examples![
    "Describe what `compile --target ir` prints" => "sbxc schema ir",
    "Describe what `compile --format json` prints" => "sbxc schema plan > plan.schema.json",
];
