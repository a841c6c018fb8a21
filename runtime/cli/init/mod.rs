//! `sbxc init`: writes a first profile, and trusts it.

mod draft;

use std::io;
use std::path::{Path, PathBuf};

use sbxc_compiler::diagnostic::{Code, Diagnostic, Report};
use sbxc_compiler::load::{Entry, is_file};
use sbxc_compiler::output::Document;
use sbxc_compiler::text::{shell_word, visible};
use serde::Serialize;

use self::draft::Draft;
use super::arguments::Shared;
use super::console::Console;
use super::context::{Context, PROJECT_PROFILE, or_report};
use super::{REJECTED, TROUBLE, atomic_file, trust};
use crate::host::{bytes, cause};
use crate::request::reporting;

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
    let file = output.map_or_else(|| project.join(PROJECT_PROFILE), PathBuf::from);
    let (drafted, mut diagnostics) = reporting(|report| {
        let context = or_report(Context::new(shared, None), report)?;
        let mut draft = Draft::new(&context.machine, &project);
        let compile = |draft: &Draft, report: &mut Report| {
            let entry = Entry::Text { name: PROJECT_PROFILE.into(), bytes: draft.text().into() };
            context.request_for(entry).compile(&context.machine, context.host(), report)
        };
        let (_, first) = reporting(|report| compile(&draft, report));
        let has_remedy = |help: &String| help.contains("std/git-signing");
        draft.signs_commits =
            first.iter().any(|it| it.code == Code::CannotSign && it.help.as_ref().is_some_and(has_remedy));
        compile(&draft, report)?;
        Some((context, draft))
    });
    let Some((context, draft)) = drafted else {
        console.report(&diagnostics);
        return REJECTED;
    };
    let text = draft.text();
    let file = Some(file).filter(|file| file.as_os_str() != "-");
    if let Some((file, Err(error))) = file.as_ref().map(|file| (bytes(file), atomic_file::create_new(file, &text))) {
        console.error(&match error.kind() {
            io::ErrorKind::AlreadyExists => {
                format!("`{file}` exists already, and is left as it is; `-o FILE` names another, and `-o -` prints")
            }
            _ => format!("cannot write `{file}`: {}", cause(error)),
        });
        return REJECTED;
    }
    let is_found = output.is_none() && shared.project.is_none();
    let (trusted, errors) = reporting(|report| trust::accept(&context, &bytes(file.as_ref()?), report));
    // The profile is written, and runs by its name all the same.
    diagnostics.extend(
        errors
            .into_iter()
            .filter(Diagnostic::is_error)
            .map(|error| Diagnostic { code: Code::WidenedSinceTrusted, ..error }),
    );
    let next = file.as_ref().map(|file| match is_found && trusted.is_some() {
        true => format!("sbxc run -- {}", draft.command()),
        false => format!("sbxc run {} -- {}", run_arguments(file, &project), draft.command()),
    });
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

/// The arguments with which `run` takes this profile and project.
fn run_arguments(file: &Path, project: &Path) -> String {
    let spelled = bytes(file);
    let is_plain = is_file(&spelled) && !spelled.starts_with(b"-");
    let mut words = vec![shell_word(&if is_plain { spelled } else { bytes(Path::new(".").join(file)) })];
    if !project.as_os_str().is_empty() {
        words.extend(["--project", "--chdir"].map(|flag| format!("{flag}={}", shell_word(&bytes(project)))));
    }
    words.join(" ")
}
