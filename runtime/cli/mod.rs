//! The `sbxc` command: one module for each subcommand.

mod allow;
mod arguments;
mod atomic_file;
mod catalogue;
mod compile;
mod completions;
mod console;
mod context;
mod diff;
mod doctor;
mod events;
mod examples;
mod explain;
mod failure;
mod fmt;
mod init;
#[cfg(target_os = "linux")]
mod journal;
mod learn;
mod lsp;
mod man;
mod probe;
mod query;
mod render;
mod run;
mod schema;
mod style;
mod supervise;
mod test;
mod trust;

use std::process::ExitCode;

use clap::CommandFactory as _;
use clap::error::{ContextKind, ErrorKind};

use self::arguments::{Arguments, Command};
use self::console::Console;
use crate::launch::{Job, REFUSED};

const REJECTED: u8 = 1;
/// Wrong usage, or an error in a command whose 1 is an answer.
const TROUBLE: u8 = 2;

/// The whole of the `sbxc` binary. Not part of the library's API.
pub fn command_line() -> ExitCode {
    #[cfg(target_os = "linux")]
    let early_init = crate::launch::EarlyInit::fork_if_launching();
    crate::init();
    if let Some(status) = doctor::attempt::if_asked() {
        return status.into();
    }
    let Arguments { command, shared } = match Arguments::read() {
        Ok(arguments) => arguments,
        Err(error) => return usage(&error).into(),
    };
    let console = Console::new(shared.color, shared.format);
    let status = match &command {
        Command::Check { profiles, target, .. } => compile::check(&console, &shared, profiles, *target),
        Command::Compile { profile, target, output, .. } => {
            compile::compile(&console, &shared, profile, *target, output.as_deref())
        }
        Command::Run(run) => run::run(&shared, run, |job| Job {
            #[cfg(target_os = "linux")]
            early_init: early_init.into(),
            ..job
        }),
        Command::Allow { statement, run } => allow::allow(&console, &shared, statement, run.as_deref()),
        #[cfg(target_os = "linux")]
        Command::Changes(changes) => journal::changes(&console, &shared, changes),
        #[cfg(target_os = "linux")]
        Command::Undo(undo) => journal::undo(&console, &shared, undo),
        #[cfg(not(target_os = "linux"))]
        Command::Changes(_) | Command::Undo(_) => {
            console.error("only Linux has the journal");
            TROUBLE
        }
        Command::Explain(explain) => explain::explain(&console, &shared, explain),
        Command::Query { profile, .. } => query::query(&console, &shared, profile),
        Command::Diff { old, new, target } => diff::diff(&console, &shared, [old, new], *target),
        Command::Test { profile, target, .. } => test::test(&console, &shared, profile, *target),
        Command::Trust { file } => trust::trust(&console, &shared, file.as_deref()),
        Command::Doctor { rules } => doctor::doctor(&console, *rules),
        Command::Fmt(fmt) => fmt::fmt(&console, fmt),
        Command::Learn(learn) => learn::learn(&console, &shared, learn),
        Command::Lsp(lsp) => lsp::lsp(&console, &shared, lsp),
        Command::List => catalogue::list(&console),
        Command::Show { name } => catalogue::show(&console, name),
        Command::Completions { shell } => completions::completions(&console, *shell),
        Command::Man => man::man(&console),
        Command::Schema { document } => schema::schema(&console, *document),
        Command::Init { output } => init::init(&console, &shared, output.as_deref()),
    };
    console.conclude(status).into()
}

fn usage(error: &clap::Error) -> u8 {
    let parsed = Arguments::command().ignore_errors(true).try_get_matches();
    if error.use_stderr() && parsed.is_ok_and(|matches| matches!(matches.subcommand_name(), Some("run" | "learn"))) {
        let tip = if lacks_separator(error) { "; put `--` before the command\n" } else { "\n" };
        let text = error.to_string().replacen('\n', tip, 1);
        console::to_stderr(&format!("sbxc: refused: {}", text.trim_start_matches("error: ")));
        return REFUSED;
    }
    let printed = error.print();
    if error.use_stderr() {
        // If the terminal is gone, the status still tells.
        return TROUBLE;
    }
    let console = Console::new(clap::ColorChoice::Auto, arguments::Format::Text);
    console.wrote(printed);
    console.conclude(0)
}

/// Whether a plain word stands where only flags may, and no `--` follows.
fn lacks_separator(error: &clap::Error) -> bool {
    error.kind() == ErrorKind::UnknownArgument
        && error.get(ContextKind::InvalidArg).is_some_and(|word| !word.to_string().starts_with('-'))
        && !std::env::args_os().any(|word| word == "--")
}
