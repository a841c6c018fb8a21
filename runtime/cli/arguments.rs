//! The command line.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt as _;
use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Args, ColorChoice, FromArgMatches as _, Parser, Subcommand, ValueEnum, ValueHint};
use sbxc_compiler::backend::Target;
use sbxc_compiler::text::Bytes;

use super::examples;

/// Compiles a short sandbox profile for bubblewrap, Seatbelt or its own runtime, and runs commands under it
#[derive(Parser)]
#[command(name = "sbxc", version, after_help = examples::SBXC)]
pub(super) struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten, next_help_heading = "Shared options")]
    pub shared: Shared,
}

#[derive(Args)]
pub(super) struct Shared {
    /// What relative paths are relative to [default: the working directory]
    #[arg(long, global = true, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub project: Option<OsString>,
    /// Set a parameter of the profile
    #[arg(long, global = true, value_name = "NAME=VALUE", value_parser = assignment())]
    pub set: Vec<(Bytes, Bytes)>,
    /// Give the command a variable (untrusted: it can only take access away)
    #[arg(long, global = true, value_name = "NAME=VALUE", value_parser = assignment())]
    pub env: Vec<(Bytes, Bytes)>,
    /// Start the command there (untrusted: it can only take access away)
    #[arg(long, global = true, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub chdir: Option<OsString>,
    /// List the rules that the target cannot enforce, instead of refusing
    #[arg(long, global = true)]
    pub allow_unenforced: bool,
    /// Whether to start the broker, which holds caps in writable trees on Linux
    #[arg(long, global = true, value_name = "WHEN", default_value = "auto")]
    pub broker: BrokerChoice,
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
    /// Those of the subcommand's [`Within`].
    #[arg(skip)]
    pub ceilings: Vec<OsString>,
}

/// For the commands that compile one profile at a time.
#[derive(Args)]
pub(super) struct With {
    /// Add a statement, as if in a file that uses the profile; may be repeated
    #[arg(long = "with", value_name = "STATEMENT", value_parser = statement())]
    statements: Vec<Bytes>,
}

/// For the commands that lead to a run.
#[derive(Args)]
pub(super) struct Within {
    /// Refuse a profile that allows more than this one, here and now; may be repeated
    #[arg(long = "within", value_name = "CEILING", value_hint = ValueHint::FilePath)]
    ceilings: Vec<OsString>,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Write a first profile for the project, and never over another
    #[command(after_help = examples::INIT)]
    Init {
        /// Write this file, or - for standard output [default: sandbox.sbx in the project]
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Show what a project's profile allows, and let `sbxc run` use it unasked
    #[command(after_help = examples::TRUST)]
    Trust {
        /// The profile's file [default: the nearest sandbox.sbx]
        #[arg(value_hint = ValueHint::FilePath)]
        file: Option<OsString>,
    },
    /// Report every error and warning in profiles
    #[command(after_help = examples::CHECK)]
    Check {
        /// Names from `sbxc list`, files, or - for standard input [default: the nearest sandbox.sbx]
        #[arg(value_name = "PROFILE")]
        profiles: Vec<OsString>,
        /// Also report what this target cannot hold
        #[arg(long)]
        target: Option<Product>,
        #[command(flatten)]
        with: With,
        #[command(flatten)]
        within: Within,
    },
    /// Print a profile as a script, SBPL, a plan or the IR
    #[command(after_help = examples::COMPILE)]
    Compile {
        /// A name from `sbxc list`, a file, or - for standard input
        profile: OsString,
        /// What to print [default: bwrap on Linux, seatbelt on macOS]
        #[arg(long)]
        target: Option<Product>,
        /// Write to this file instead of standard output
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        #[command(flatten)]
        with: With,
        #[command(flatten)]
        within: Within,
    },
    /// Run a command under a profile
    #[command(after_help = examples::RUN)]
    Run(Run),
    /// Grant a running command something that its profile names with `ask`
    #[command(after_help = examples::ALLOW)]
    Allow {
        /// One `read`, `write` or `connect`
        statement: String,
        /// The run to grant it to [default: the one in this project]
        #[arg(long, value_name = "ID")]
        run: Option<String>,
    },
    /// Show what a journalled run created, changed, moved and removed
    #[command(after_help = examples::CHANGES)]
    Changes(Changes),
    /// Put back what a journalled run changed; exit 1 if a path was left alone
    #[command(after_help = examples::UNDO)]
    Undo(Undo),
    /// Show what a profile allows, or answer one question about it
    #[command(after_help = examples::EXPLAIN)]
    Explain(Explain),
    /// Answer many questions about the host's files, as lines of JSON
    #[command(after_help = examples::QUERY)]
    Query {
        /// A name from `sbxc list`, or a file
        profile: OsString,
        #[command(flatten)]
        with: With,
        #[command(flatten)]
        within: Within,
    },
    /// Show what became reachable or unreachable; exit 1 if anything widened
    #[command(after_help = examples::DIFF)]
    Diff {
        /// The earlier profile, or a ceiling
        old: OsString,
        /// The proposed profile
        new: OsString,
        /// Compare the profiles as they apply on this target's system
        #[arg(long)]
        target: Option<TargetName>,
    },
    /// Try each expectation in the real sandbox
    #[command(after_help = examples::TEST)]
    Test {
        /// A name from `sbxc list`, a file, or - for standard input
        profile: OsString,
        /// What carries out the profile [default: the first that works here]
        #[arg(long)]
        target: Option<TargetName>,
        #[command(flatten)]
        with: With,
    },
    /// Try each target on this host, and say what stops it
    #[command(after_help = examples::DOCTOR)]
    Doctor {
        /// Also try each kind of rule, as it always does on macOS
        #[arg(long)]
        rules: bool,
    },
    /// List the user's and the built-in profiles
    #[command(after_help = examples::LIST)]
    List,
    /// Print a profile's text
    #[command(after_help = examples::SHOW)]
    Show {
        /// A name from `sbxc list`, or a file
        name: OsString,
    },
    /// Rewrite profiles in the one canonical style
    #[command(after_help = examples::FMT)]
    Fmt(Fmt),
    /// Run a command in a permissive sandbox, and write the profile that it needs
    #[command(after_help = examples::LEARN)]
    Learn(Learn),
    /// Serve an editor over the Language Server Protocol, on the standard streams
    #[command(after_help = examples::LSP)]
    Lsp(Lsp),
    /// Print a shell's completion script, which also knows the profiles' names
    #[command(after_help = examples::COMPLETIONS)]
    Completions {
        /// The shell to print it for
        shell: clap_complete::Shell,
    },
    /// Print the man page
    #[command(after_help = examples::MAN)]
    Man,
    /// Print the JSON Schema of the IR or of a plan
    #[command(after_help = examples::SCHEMA)]
    Schema {
        /// What to describe
        document: SchemaName,
    },
}

#[derive(Args)]
pub(super) struct Run {
    /// A name from `sbxc list`, a file, or - for standard input [default: the nearest sandbox.sbx, once it is trusted]
    pub profile: Option<OsString>,
    /// What carries out the profile [default: the first that works here]
    #[arg(long)]
    pub target: Option<TargetName>,
    #[command(flatten)]
    with: With,
    #[command(flatten)]
    within: Within,
    /// Append every event to this file, as a line of JSON with the time
    #[arg(long, value_name = "FILE")]
    pub log: Option<PathBuf>,
    /// Leave standard error to the command
    #[arg(long, requires = "status_fd")]
    pub quiet: bool,
    /// Also write each event to this descriptor, as a line of JSON
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(3..))]
    pub status_fd: Option<i32>,
    /// Ask about hosts, and take grants, on this socket of JSON lines
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(3..))]
    pub control_fd: Option<i32>,
    /// Record what the command changes in the project, for `sbxc changes` and `sbxc undo`
    #[arg(long)]
    journal: bool,
    /// Report what the profile refused, and the lines that would allow it
    #[arg(long)]
    pub trace: bool,
    /// The program and its arguments
    #[arg(last = true, required = true, value_name = "COMMAND", value_hint = ValueHint::CommandWithArguments)]
    pub argv: Vec<OsString>,
}

#[derive(Args)]
pub(super) struct Changes {
    /// The id of a run, or its start [default: the last in this project]
    pub run: Option<String>,
    /// Print the changes to files' contents as a unified diff
    #[arg(long)]
    pub patch: bool,
    /// Fold nothing away
    #[arg(long)]
    pub all: bool,
    /// List this project's runs
    #[arg(long, conflicts_with_all = ["run", "patch", "all"])]
    pub list: bool,
}

#[derive(Args)]
pub(super) struct Undo {
    /// The id of a run, or its start [default: the last in this project, or the last that changed PATH]
    pub run: Option<String>,
    /// Change nothing, and say what would be put back
    #[arg(long)]
    pub dry_run: bool,
    /// Put back only these, with all that lies beneath them
    #[arg(last = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,
}

#[derive(Args)]
pub(super) struct Fmt {
    /// Write nothing: name the files that would change, and exit 1 if there are any
    #[arg(long)]
    pub check: bool,
    /// A profile's file; - formats standard input to standard output
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
}

#[derive(Args)]
pub(super) struct Learn {
    /// Write to this new file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Start from this profile, and write only what it lacks
    #[arg(long, value_name = "PROFILE")]
    pub from: Option<OsString>,
    /// What carries out the sandbox [default: the first that works here]
    #[arg(long)]
    pub target: Option<TargetName>,
    #[command(flatten)]
    pub with: With,
    /// The program to run, and its arguments
    #[arg(last = true, required = true, value_name = "COMMAND", value_hint = ValueHint::CommandWithArguments)]
    pub argv: Vec<OsString>,
}

#[derive(Args)]
pub(super) struct Lsp {
    /// Accepted because editors pass it; there is no other transport
    #[arg(long)]
    stdio: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum SchemaName {
    Ir,
    Plan,
}

#[derive(Args)]
pub(super) struct Explain {
    /// A name from `sbxc list`, a file, or - for standard input [default: the nearest sandbox.sbx]
    pub profile: Option<OsString>,
    /// Whose grades to show [default: native on Linux, seatbelt on macOS]
    #[arg(long)]
    pub target: Option<TargetName>,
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
    /// Can the command send this HTTP request?
    #[arg(long, value_name = "METHOD HOST/PATH", group = "question")]
    pub request: Option<String>,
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
pub(super) enum TargetName {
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

/// `sbxc run …` by itself. Building every other command's flags would slow each launch.
#[derive(Parser)]
struct Launch {
    #[command(flatten)]
    run: Run,
    #[command(flatten)]
    shared: Shared,
}

impl Arguments {
    pub fn read() -> Result<Self, clap::Error> {
        let words = || std::env::args_os().skip(1);
        // Help and errors come from the whole definition.
        let mut arguments = match words().next().filter(|first| first == "run").map(|_| Launch::try_parse_from(words()))
        {
            Some(Ok(Launch { run, shared })) => Self { command: Command::Run(run), shared },
            _ => Self::try_parse()?,
        };
        if let Command::Check { with, .. }
        | Command::Compile { with, .. }
        | Command::Test { with, .. }
        | Command::Query { with, .. }
        | Command::Run(Run { with, .. })
        | Command::Learn(Learn { with, .. })
        | Command::Explain(Explain { with, .. }) = &mut arguments.command
        {
            arguments.shared.statements = std::mem::take(&mut with.statements);
        }
        if let Command::Check { within, .. }
        | Command::Compile { within, .. }
        | Command::Query { within, .. }
        | Command::Run(Run { within, .. }) = &mut arguments.command
        {
            arguments.shared.ceilings = std::mem::take(&mut within.ceilings);
        }
        if matches!(arguments.command, Command::Run(Run { journal: true, .. })) {
            arguments.shared.statements.push(r#"journal ".""#.into());
        }
        // Given both before and after the subcommand, a repeatable flag would keep only the later values.
        if words().next().is_some_and(|first| first.as_bytes().starts_with(b"-")) {
            let leading = Shared::augment_args(clap::Command::new("sbxc")).allow_external_subcommands(true);
            let earlier = Shared::from_arg_matches(&leading.try_get_matches()?)?;
            arguments.shared.set.splice(..0, earlier.set);
            arguments.shared.env.splice(..0, earlier.env);
        }
        Ok(arguments)
    }
}

impl TargetName {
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

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum BrokerChoice {
    /// Where the profile needs it
    Auto,
    /// Mounts alone, which cover what is there at launch
    Never,
}
