//! `sbxc completions`.

use clap::builder::PossibleValuesParser;
use clap::{Arg, Command, CommandFactory as _};
use clap_complete::Shell;

use super::arguments::Arguments;
use super::console::Console;
use crate::host::{Machine, OS};
use crate::profiles::BUILT_IN;
use crate::request::library;

pub(super) fn completions(console: &Console, shell: Shell) -> u8 {
    let names = profile_names();
    let offer = |argument: Arg| match is_profile(&argument) {
        true => argument.value_parser(PossibleValuesParser::new(&names)),
        false => argument,
    };
    let mut command = Arguments::command().mut_subcommands(|subcommand| subcommand.mut_args(offer));
    // The generators panic when a write fails, so they write to memory.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "sbxc", &mut script);
    let (script, names) = (String::from_utf8_lossy(&script), names.join(" "));
    console.print(match shell {
        // A list of values would be all that zsh offers, but a profile may also be a file.
        Shell::Zsh => script.replace(&format!(":({names})'"), &format!(":{{compadd {names}; _files}}'")),
        // The generator for fish leaves out positional arguments.
        Shell::Fish => format!(
            "{script}complete -c sbxc -n '__fish_seen_subcommand_from {}; and not contains -- -- (commandline -opc)' -a '{names}'\n",
            taking_profiles(&command).join(" ")
        ),
        _ => script.into_owned(),
    });
    0
}

fn is_profile(argument: &Arg) -> bool {
    ["profile", "profiles", "old", "new", "name", "from"].contains(&argument.get_id().as_str())
}

fn taking_profiles(command: &Command) -> Vec<&str> {
    let takes = |subcommand: &&Command| subcommand.get_positionals().any(is_profile);
    command.get_subcommands().filter(takes).map(Command::get_name).collect()
}

/// The built-in names, and those of the user's that no shell could take for syntax.
fn profile_names() -> Vec<&'static str> {
    let is_plain = |name: &String| {
        name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    let own = Machine::new(OS)
        .map(|machine| library(&machine).installed().into_keys().collect::<Vec<_>>())
        .unwrap_or_default();
    let own = own.into_iter().filter(is_plain).map(|name| &*name.leak());
    let mut names: Vec<_> = BUILT_IN.iter().map(|(name, _)| *name).chain(own).collect();
    names.sort_unstable();
    names.dedup();
    names
}
