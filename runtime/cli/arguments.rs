//! The command line.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt as _;
use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Args, ColorChoice, Parser, Subcommand, ValueEnum};
use sbxc_compiler::target::Target;
use sbxc_compiler::text::Bytes;

const AFTER_HELP: &str = "\
PROFILE is a file if it ends in .sbx or starts with . or /, and - is standard input.
Otherwise it is a name: see `sbxc list`.

Examples:
  sbxc run shell -- make test          Run a command under the built-in shell profile
  sbxc explain shell --read ~/.ssh     Ask whether a path can be read, and why
  sbxc compile shell -o ~/sandbox.sh   Write a script that needs only bubblewrap";

/// Compiles a short sandbox profile for bubblewrap, Seatbelt or its own runtime, and runs commands under it
#[derive(Parser)]
#[command(name = "sbxc", version, after_help = AFTER_HELP)]
pub(super) struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten, next_help_heading = "Shared options")]
    pub shared: Shared,
}

#[derive(Args)]
pub(super) struct Shared {
    /// What relative paths are relative to [default: the working directory]
    #[arg(long, global = true, value_name = "DIR")]
    pub project: Option<OsString>,
    /// Set a parameter of the profile
    #[arg(long, global = true, value_name = "NAME=VALUE", value_parser = assignment())]
    pub set: Vec<(Bytes, Bytes)>,
    /// Give the command a variable (untrusted: it can only take access away)
    #[arg(long, global = true, value_name = "NAME=VALUE", value_parser = assignment())]
    pub env: Vec<(Bytes, Bytes)>,
    /// Start the command there (untrusted: it can only take access away)
    #[arg(long, global = true, value_name = "DIR")]
    pub chdir: Option<OsString>,
    /// List the rules that the target cannot enforce, instead of refusing
    #[arg(long, global = true)]
    pub allow_unenforced: bool,
    /// Compile for the machine that this file describes
    #[arg(long, global = true, value_name = "FILE.toml")]
    pub host: Option<PathBuf>,
    /// Print for people or for programs
    #[arg(long, global = true, default_value = "text")]
    pub format: Format,
    /// When to use colour
    #[arg(long, global = true, default_value = "auto", value_name = "WHEN")]
    pub color: ColorChoice,
    /// Those of the subcommand's [`With`].
    #[arg(skip)]
    pub statements: Vec<Bytes>,
}

/// For the commands that compile one profile at a time.
#[derive(Args)]
pub(super) struct With {
    /// Add a statement, as if in a file that uses the profile; may be repeated
    #[arg(long = "with", value_name = "STATEMENT", value_parser = statement())]
    statements: Vec<Bytes>,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Report every error and warning in profiles
    Check {
        #[arg(required = true, value_name = "PROFILE")]
        profiles: Vec<OsString>,
        /// Also report what this target cannot hold
        #[arg(long)]
        target: Option<Product>,
        #[command(flatten)]
        with: With,
    },
    /// Print a profile as a script, SBPL, a plan or the IR
    Compile {
        profile: OsString,
        /// [default: bwrap on Linux, seatbelt on macOS]
        #[arg(long)]
        target: Option<Product>,
        /// Write to this file instead of standard output
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        #[command(flatten)]
        with: With,
    },
    /// Run a command under a profile
    Run(Run),
    /// Show what a profile allows, or answer one question about it
    Explain(Explain),
    /// Show what became reachable or unreachable; exit 1 if anything widened
    Diff {
        old: OsString,
        new: OsString,
        /// Compare the profiles as they apply on this target's system
        #[arg(long)]
        target: Option<Sandbox>,
    },
    /// Try each expectation in the real sandbox
    Test {
        profile: OsString,
        /// [default: the first that works here]
        #[arg(long)]
        target: Option<Sandbox>,
        #[command(flatten)]
        with: With,
    },
    /// Try each target on this host, and say what stops it
    Doctor,
    /// List the user's and the built-in profiles
    List,
    /// Print a profile's text
    Show { name: OsString },
    /// Rewrite profiles in the one canonical style
    Fmt(super::fmt::Fmt),
    /// Run a command in a generous sandbox, and write the profile that it needs
    Learn(super::learn::Learn),
    /// Serve an editor over the Language Server Protocol, on the standard streams
    Lsp(super::lsp::Lsp),
}

#[derive(Args)]
pub(super) struct Run {
    pub profile: OsString,
    /// [default: the first that works here]
    #[arg(long)]
    pub target: Option<Sandbox>,
    #[command(flatten)]
    with: With,
    /// Also write each event to this descriptor, as a line of JSON
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(3..))]
    pub status_fd: Option<i32>,
    /// Report what the profile refused, and the lines that would allow it
    #[arg(long)]
    pub trace: bool,
    #[arg(last = true, required = true, value_name = "COMMAND")]
    pub argv: Vec<OsString>,
}

#[derive(Args)]
pub(super) struct Explain {
    pub profile: OsString,
    /// Whose grades to show [default: native on Linux, seatbelt on macOS]
    #[arg(long)]
    pub target: Option<Sandbox>,
    #[command(flatten)]
    with: With,
    /// Can the command read this path?
    #[arg(long, value_name = "PATH", group = "question")]
    pub read: Option<OsString>,
    /// Can the command write this path?
    #[arg(long, value_name = "PATH", group = "question")]
    pub write: Option<OsString>,
    /// Can the command connect there?
    #[arg(long, value_name = "HOST:PORT", group = "question")]
    pub connect: Option<String>,
    /// Can the command connect to this Unix socket?
    #[arg(long, value_name = "PATH", group = "question")]
    pub socket: Option<OsString>,
    /// Does the command get this variable?
    #[arg(long, value_name = "NAME", group = "question")]
    pub variable: Option<OsString>,
    /// Fold nothing away
    #[arg(long, conflicts_with = "question")]
    pub all: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Format {
    Text,
    Json,
}

/// A target that can run a command.
#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Sandbox {
    Native,
    Bwrap,
    Landlock,
    Seatbelt,
}

/// What `compile` can print.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Product {
    Native,
    Bwrap,
    Landlock,
    Seatbelt,
    Ir,
}

impl Arguments {
    pub fn read() -> Result<Self, clap::Error> {
        let mut arguments = Self::try_parse()?;
        if let Command::Check { with, .. }
        | Command::Compile { with, .. }
        | Command::Test { with, .. }
        | Command::Run(Run { with, .. })
        | Command::Explain(Explain { with, .. }) = &mut arguments.command
        {
            arguments.shared.statements = std::mem::take(&mut with.statements);
        }
        Ok(arguments)
    }
}

impl Sandbox {
    pub fn target(self) -> Target {
        match self {
            Self::Native => Target::Native,
            Self::Bwrap => Target::Bwrap,
            Self::Landlock => Target::Landlock,
            Self::Seatbelt => Target::Seatbelt,
        }
    }
}

impl Product {
    pub fn target(self) -> Option<Target> {
        match self {
            Self::Native => Some(Target::Native),
            Self::Bwrap => Some(Target::Bwrap),
            Self::Landlock => Some(Target::Landlock),
            Self::Seatbelt => Some(Target::Seatbelt),
            Self::Ir => None,
        }
    }
}

fn assignment() -> impl TypedValueParser<Value = (Bytes, Bytes)> {
    OsStringValueParser::new().try_map(|text| {
        let mut halves = text.as_bytes().splitn(2, |byte| *byte == b'=');
        match (halves.next(), halves.next()) {
            (Some(name), Some(value)) if !name.is_empty() => Ok((name.into(), value.into())),
            _ => Err("write it as NAME=VALUE"),
        }
    })
}

/// An empty one is most likely a shell variable that was not set, and it may have been a `deny`.
fn statement() -> impl TypedValueParser<Value = Bytes> {
    OsStringValueParser::new().try_map(|text| match text.as_bytes().trim_ascii() {
        [] => Err("it is empty"),
        _ => Ok(Bytes::from(text.as_bytes())),
    })
}
