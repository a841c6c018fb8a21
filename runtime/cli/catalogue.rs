//! `sbxc list` and `sbxc show`.

use std::ffi::OsStr;

use sbxc_compiler::diagnostic::Diagnostic;
use sbxc_compiler::load;
use sbxc_compiler::output::Document;
use sbxc_compiler::text::visible;
use serde::Serialize;

use super::REJECTED;
use super::console::{Console, visible_line};
use super::style::Style;
use crate::host::{Machine, OS, bytes};
use crate::profiles::BUILT_IN;
use crate::request::library;

#[derive(Serialize)]
struct Listing {
    profiles: Vec<Listed>,
}

#[derive(Serialize)]
struct Listed {
    name: String,
    origin: Origin,
    description: String,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
enum Origin {
    User,
    System,
    BuiltIn,
}

#[derive(Serialize)]
struct Shown<'a> {
    name: &'a str,
    text: &'a str,
}

fn or_rejected(console: &Console, work: impl FnOnce(&Machine) -> Result<(), Diagnostic>) -> u8 {
    let Err(error) = Machine::new(OS).and_then(|machine| work(&machine)) else { return 0 };
    console.report(&[error]);
    REJECTED
}

/// The comment that a profile opens with.
fn description(bytes: &[u8]) -> String {
    let (text, _) = sbxc_compiler::decode(bytes);
    let first = text.lines().map(str::trim).find(|line| !line.is_empty());
    visible(
        first.and_then(|line| line.strip_prefix('#')).unwrap_or_default().trim().chars().take(200).collect::<String>(),
    )
}

pub(super) fn list(console: &Console) -> u8 {
    or_rejected(console, |machine| {
        let library = library(machine);
        let installed = library.installed();
        let own = installed.iter().map(|(name, origin)| {
            let about =
                library.find(name.as_bytes()).map_or_else(|error| error.message, |found| description(&found.bytes));
            Listed {
                name: visible(name),
                origin: if *origin == load::Origin::User { Origin::User } else { Origin::System },
                description: about,
            }
        });
        let built_in = BUILT_IN.iter().filter(|(name, _)| !installed.contains_key(*name));
        let rows: Vec<_> = own
            .chain(built_in.map(|(name, text)| Listed {
                name: (*name).into(),
                origin: Origin::BuiltIn,
                description: description(text.as_bytes()),
            }))
            .collect();
        if console.json {
            console.print_json(&Document::new(Listing { profiles: rows }));
            return Ok(());
        }
        let width = rows.iter().map(|row| row.name.chars().count()).max().unwrap_or_default();
        let line = |Listed { name, origin, description }: &Listed| {
            let mark = match origin {
                Origin::User => "(yours) ",
                Origin::System => "(this machine's) ",
                Origin::BuiltIn => "",
            };
            format!("{}  {mark}{description}", console.paint(Style::Bold, &format!("{name:width$}")))
        };
        console.print_lines(&rows.iter().map(line).collect::<Vec<_>>());
        Ok(())
    })
}

pub(super) fn show(console: &Console, name: &OsStr) -> u8 {
    or_rejected(console, |machine| {
        let found = library(machine).find(&bytes(name))?;
        let (text, _) = sbxc_compiler::decode(&found.bytes);
        if console.json {
            console.print_json(&Document::new(Shown { name: &found.name, text: &text }));
        } else {
            console.print(text.lines().map(visible_line).collect::<String>());
        }
        Ok(())
    })
}
