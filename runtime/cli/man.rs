//! `sbxc man`: one page for every subcommand, made from what `--help` says.

use std::io;

use clap::{Arg, Command, CommandFactory as _};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

use super::arguments::Arguments;
use super::console::Console;

const EXIT_STATUS: &[(&str, &str)] = &[
    ("0", "Success. For `explain`, allowed; for `diff`, nothing widened."),
    ("1", "The profile is rejected, or the answer is no: denied, widened, or an expectation did not hold."),
    ("2", "Wrong usage, output that could not be written, or an error where 1 would be an answer."),
    (
        "124",
        "From `run` or `learn`: the command ran out of time. But for these cases, it gives the command's own status.",
    ),
    ("125", "From `run` or `learn`: refused, and the command never started."),
    ("126, 127", "From `run` or `learn`: the command could not be executed, or was not found."),
];

const FILES: &[(&str, &str)] = &[(
    "$XDG_CONFIG_HOME/sbxc/profiles/NAME.sbx",
    "Your own profiles, by default under ~/.config. One takes the place of a built-in one of its name, except under std/.",
)];

pub(super) fn man(console: &Console) -> u8 {
    match page(&Arguments::command()) {
        Ok(text) => console.print(text),
        Err(error) => {
            console.error(&format!("cannot make the man page: {error}"));
            return super::TROUBLE;
        }
    }
    0
}

fn page(command: &Command) -> io::Result<String> {
    let mut out = Vec::new();
    let whole = Man::new(command.clone().mut_args(values_in_line)).title("SBXC").date("\"\"").manual("User Commands");
    whole.render_title(&mut out)?;
    whole.render_name_section(&mut out)?;
    Roff::new().control("SH", ["SYNOPSIS"]).text([bold(usage(command))]).to_writer(&mut out)?;
    whole.render_description_section(&mut out)?;
    closing_text(command).to_writer(&mut out)?;
    whole.render_options_section(&mut out)?;
    Roff::new().control("SH", ["COMMANDS"]).to_writer(&mut out)?;
    for subcommand in command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()) {
        let name = format!("sbxc {}", subcommand.get_name());
        let subcommand = subcommand.clone().bin_name(&name).disable_help_flag(true).mut_args(values_in_line);
        let mut heading = Roff::new();
        heading.control("SS", [name.as_str()]).text([bold(usage(&subcommand))]).control("PP", []);
        heading.to_writer(&mut out)?;
        let (own, mut sections) = (Man::new(subcommand.clone()), Vec::new());
        own.render_description_section(&mut sections)?;
        own.render_options_section(&mut sections)?;
        out.extend(sections.split_inclusive(|byte| *byte == b'\n').filter(|line| !line.starts_with(b".SH ")).flatten());
        closing_text(&subcommand).to_writer(&mut out)?;
    }
    for (title, rows) in [("EXIT STATUS", EXIT_STATUS), ("FILES", FILES)] {
        let mut section = Roff::new();
        section.control("SH", [title]);
        for (term, meaning) in rows {
            section.control("TP", []).text([bold(*term)]).text([roman(*meaning)]);
        }
        section.to_writer(&mut out)?;
    }
    // Every piece opens with the same definitions.
    let definitions = Roff::new().render();
    Ok(definitions.clone() + &String::from_utf8_lossy(&out).replace(&definitions, ""))
}

/// As a list, each value would take two lines.
fn values_in_line(argument: Arg) -> Arg {
    let values = argument.get_possible_values();
    let names: Vec<_> = values.iter().map(|value| value.get_name()).collect();
    match argument.get_help() {
        Some(help) if argument.get_action().takes_values() && !names.is_empty() => {
            argument.clone().help(format!("{help} [one of: {}]", names.join(", "))).hide_possible_values(true)
        }
        _ => argument,
    }
}

fn usage(command: &Command) -> String {
    command.clone().render_usage().to_string().trim_start_matches("Usage: ").into()
}

/// What follows the options in `--help`, with its lines kept as they are.
fn closing_text(command: &Command) -> Roff {
    let mut roff = Roff::new();
    for paragraph in command.get_after_help().map(ToString::to_string).iter().flat_map(|text| text.split("\n\n")) {
        roff.control("PP", []).control("nf", []).text([roman(paragraph)]).control("fi", []);
    }
    roff
}
