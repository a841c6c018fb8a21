//! Standard output and standard error. A closed pipe is not a panic.

use std::cell::Cell;
use std::io::{self, IsTerminal, Write as _};

use clap::ColorChoice;
use sbxc_compiler::diagnostic::Diagnostic;
use sbxc_compiler::output::Document;
use sbxc_compiler::text::visible;
use serde::Serialize;

use super::arguments::Format;
use super::render;
use super::style::{Style, paint};

#[derive(Serialize)]
struct Status {
    ok: bool,
}

pub(super) struct Console {
    pub json: bool,
    choice: ColorChoice,
    write_failed: Cell<bool>,
}

pub(super) fn to_stderr(text: &str) {
    // There is nowhere left to report this failing.
    let _ = io::stderr().write_all(text.as_bytes());
}

impl Console {
    pub fn new(choice: ColorChoice, format: Format) -> Self {
        Self { json: format == Format::Json, choice, write_failed: Cell::new(false) }
    }

    fn colours(&self, stream: &impl IsTerminal) -> bool {
        let variable = |name| std::env::var_os(name).unwrap_or_default();
        match self.choice {
            ColorChoice::Always => true,
            ColorChoice::Never => false,
            ColorChoice::Auto => variable("NO_COLOR").is_empty() && variable("TERM") != "dumb" && stream.is_terminal(),
        }
    }

    /// Styles text that is bound for standard output.
    pub fn paint(&self, style: Style, text: &str) -> String {
        paint(self.colours(&io::stdout()), style, text)
    }

    pub fn print(&self, bytes: impl AsRef<[u8]>) {
        let mut stdout = io::stdout().lock();
        self.wrote(stdout.write_all(bytes.as_ref()).and_then(|()| stdout.flush()));
    }

    /// Reports the first write to standard output that fails, unless the reader has only closed the pipe.
    pub fn wrote(&self, result: io::Result<()>) {
        match result {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe && !self.write_failed.replace(true) => {
                self.error(&format!("cannot write the output: {}", crate::host::cause(error)));
            }
            _ => {}
        }
    }

    pub fn print_lines(&self, lines: &[String]) {
        self.print(lines.iter().map(|line| format!("{}\n", line.trim_end())).collect::<String>());
    }

    pub fn print_json(&self, value: &impl Serialize) {
        self.print(json_text(value));
    }

    /// An error that is not about a profile.
    pub fn error(&self, message: &str) {
        let lead = paint(self.colours(&io::stderr()), Style::Bad, "error");
        to_stderr(&format!("{lead}: {}\n", visible(message)));
    }

    /// The same, where it is the command's whole result.
    pub fn fail(&self, message: &str) {
        if self.json {
            self.print_json(&Document::new(serde_json::json!({ "ok": false, "message": visible(message) })));
        } else {
            self.error(message);
        }
    }

    /// Shows diagnostics to a person, on standard error.
    pub fn show(&self, diagnostics: &[Diagnostic]) {
        if !diagnostics.is_empty() {
            to_stderr(&render::diagnostics(diagnostics, self.colours(&io::stderr())));
        }
    }

    /// Diagnostics that are a command's whole result.
    pub fn report(&self, diagnostics: &[Diagnostic]) {
        if !self.json {
            return self.show(diagnostics);
        }
        let ok = !diagnostics.iter().any(Diagnostic::is_error);
        self.print_json(&Document::new(Status { ok }).with_diagnostics(diagnostics));
    }

    /// Output that was cut short is never a success.
    pub fn conclude(&self, status: u8) -> u8 {
        if self.write_failed.get() { super::TROUBLE } else { status }
    }
}

/// One line of a file with its line feed, safe to print on a terminal. Tabs are kept.
pub(super) fn visible_line(line: &str) -> String {
    line.split('\t').map(visible).collect::<Vec<_>>().join("\t") + "\n"
}

pub(super) fn json_text(value: &impl Serialize) -> String {
    // JSON leaves some characters raw that a terminal would obey.
    let escape = |c: char| {
        if c > '~' && sbxc_compiler::is_invisible(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() }
    };
    let text = format!("{:#}\n", serde_json::json!(value));
    if text.bytes().all(|byte| byte <= b'~') { text } else { text.chars().map(escape).collect() }
}
