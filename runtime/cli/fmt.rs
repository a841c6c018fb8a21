//! `sbxc fmt`.

use std::fs;
use std::io::{self, Write as _};
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};

use sbxc_compiler::diagnostic::{Code, Diagnostic};
use sbxc_compiler::host::{Host as _, HostError};
use sbxc_compiler::limits::SOURCE_BYTES;
use sbxc_compiler::load::{Entry, load};
use sbxc_compiler::output::Document;
use sbxc_compiler::path::AbsPath;
use serde::Serialize;

use super::REJECTED;
use super::arguments::Fmt;
use super::console::Console;
use crate::host::{Machine, OS, bytes, cause, read_bounded};
use crate::request::{library, reporting};

struct Formatted {
    /// Where the file really is; `None` for standard input.
    path: Option<PathBuf>,
    text: String,
    differs: bool,
}

#[derive(Serialize)]
struct FmtResult {
    ok: bool,
    changed: Vec<String>,
    /// Of a profile on standard input.
    text: Option<String>,
}

pub(super) fn fmt(console: &Console, arguments: &Fmt) -> u8 {
    let machine = match Machine::new(OS) {
        Ok(machine) => machine,
        Err(error) => {
            console.report(&[error]);
            return REJECTED;
        }
    };
    let (mut changed, mut diagnostics, mut piped, mut all_written) = (Vec::new(), Vec::new(), None, true);
    for file in &arguments.files {
        let name = if is_stdin(file) { "<stdin>".into() } else { bytes(file).to_string() };
        let Formatted { path, text, differs } = match format_file(&machine, file, &name) {
            Ok(formatted) => formatted,
            Err(errors) => {
                diagnostics.extend(errors);
                continue;
            }
        };
        match path {
            _ if arguments.check => {}
            None => piped.get_or_insert_with(String::new).push_str(&text),
            Some(_) if !differs => {}
            Some(path) => {
                if let Err(error) = replace(&path, &text) {
                    console.error(&format!("cannot write `{name}`: {}", cause(error)));
                    all_written = false;
                    continue;
                }
            }
        }
        if differs {
            changed.push(name);
        }
    }
    let ok = all_written && diagnostics.is_empty() && (changed.is_empty() || !arguments.check);
    if console.json {
        console.print_json(&Document::new(FmtResult { ok, changed, text: piped }).with_diagnostics(&diagnostics));
    } else {
        console.show(&diagnostics);
        if arguments.check {
            console.print_lines(&changed);
        } else {
            console.print(piped.unwrap_or_default());
        }
    }
    if ok { 0 } else { REJECTED }
}

fn is_stdin(file: &Path) -> bool {
    file.as_os_str() == "-" || file.as_os_str() == "/dev/stdin"
}

fn format_file(machine: &Machine, file: &Path, name: &str) -> Result<Formatted, Vec<Diagnostic>> {
    let (path, contents) = read(machine, file).map_err(|error| {
        let code = if matches!(error, HostError::TooLarge(_)) { Code::Limit } else { Code::ProfileUnreadable };
        let help = "`fmt` takes the files of profiles, or `-` for standard input";
        vec![Diagnostic::new(code, format!("cannot read `{name}`: {error}")).help(help)]
    })?;
    let text = canonical(machine, name, &contents)?;
    Ok(Formatted { path, differs: text.as_bytes() != contents, text })
}

fn read(machine: &Machine, file: &Path) -> Result<(Option<PathBuf>, Vec<u8>), HostError> {
    if is_stdin(file) {
        return Ok((None, read_bounded(io::stdin().lock(), SOURCE_BYTES)?));
    }
    // A shell's process substitution is there, but leads to no path.
    let reason = |error| if file.exists() { "it is not a regular file".into() } else { cause(error) };
    let path = file.canonicalize().map_err(|error| HostError::Other(reason(error)))?;
    let contents = machine.read(&AbsPath::new(&*bytes(&path)), SOURCE_BYTES)?;
    Ok((Some(path), contents))
}

/// A profile in the canonical style, or the reasons to leave it as it is.
pub(super) fn canonical(machine: &Machine, name: &str, contents: &[u8]) -> Result<String, Vec<Diagnostic>> {
    let (text, decode_error) = sbxc_grammar::decode(contents);
    let formatted = decode_error.is_none().then(|| sbxc_grammar::format(&text).ok()).flatten();
    let formatted = formatted.ok_or_else(|| syntax_errors(machine, name, contents))?;
    let (code, outcome, help) = if formatted.len() > SOURCE_BYTES {
        (Code::Limit, format!("be larger than {SOURCE_BYTES} bytes"), "use fewer or smaller files")
    } else if sbxc_grammar::decode(formatted.as_bytes()).0 != formatted {
        (Code::Encoding, "pass for UTF-16".into(), "remove the NUL character from its first comment")
    } else {
        return Ok(formatted);
    };
    Err(vec![Diagnostic::new(code, format!("once formatted, `{name}` would {outcome}")).help(help)])
}

/// What the loader says of this file's own syntax, so that `fmt` and `check` say the same.
fn syntax_errors(machine: &Machine, name: &str, contents: &[u8]) -> Vec<Diagnostic> {
    let entry = Entry::Text { name: name.into(), bytes: contents.into() };
    let (_, mut errors) = reporting(|report| Some(load(&entry, library(machine), OS, report)));
    errors.retain(|error| {
        matches!(error.code, Code::Encoding | Code::Syntax | Code::BadString | Code::Limit | Code::NewerVersion)
            && error.labels.iter().all(|label| label.place.file() == 0)
    });
    errors
}

/// Whatever happens, `path` holds the whole of the old text or of the new, with its owner and mode.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let old = fs::metadata(path)?;
    // A rename would ignore that the file is read-only.
    rustix::fs::access(path, rustix::fs::Access::WRITE_OK)?;
    if old.nlink() > 1 {
        return Err(io::Error::other("it has other hard links, and replacing it would part it from them"));
    }
    let failed = |step: &'static str| move |error: io::Error| io::Error::other(format!("{step}: {}", error.kind()));
    let directory = path.parent().unwrap_or(Path::new("/"));
    let mut temporary = tempfile::NamedTempFile::new_in(directory).map_err(failed("no file can be made beside it"))?;
    let file = temporary.as_file_mut();
    file.write_all(text.as_bytes())?;
    let new = file.metadata()?;
    if (new.uid(), new.gid()) != (old.uid(), old.gid()) {
        std::os::unix::fs::fchown(&*file, Some(old.uid()), Some(old.gid()))
            .map_err(failed("its owner cannot be kept"))?;
    }
    file.set_permissions(old.permissions())?;
    file.sync_all()?;
    temporary.persist(path).map(drop).map_err(|error| error.error)
}
