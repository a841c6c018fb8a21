//! `sbxc query`: one answer for each line of standard input, about the host as it is then.

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, BufWriter, Read as _, Write};

use sbxc_compiler::explain::{Answer, Rulings};
use sbxc_compiler::ir::{Access, Policy};
use sbxc_compiler::text::{Bytes, visible};
use serde::Deserialize;
use serde_json::json;

use super::arguments::Shared;
use super::console::Console;
use super::context::{Context, or_report};
use super::{REJECTED, TROUBLE};
use crate::host::{Machine, cause};
use crate::request::reporting;

/// Room for the longest path, with every byte escaped.
const MAX_LINE_BYTES: usize = 64 << 10;

#[derive(Deserialize)]
struct Question {
    access: Wanted,
    path: Bytes,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Wanted {
    Read,
    Write,
}

struct Server<'a> {
    policy: &'a Policy,
    machine: &'a Machine,
    /// Each is an answer's line, up to the value of its last field, which is the path.
    rulings: Rulings<'a, String>,
}

pub(super) fn query(console: &Console, shared: &Shared, profile: &OsStr) -> u8 {
    if shared.host.is_some() || profile == "-" {
        console.error(
            "`query` reads questions about this machine from standard input, so it takes neither `--host` nor `-`",
        );
        return TROUBLE;
    }
    let (compiled, diagnostics) = reporting(|report| {
        let context = or_report(Context::new(shared, None), report)?;
        let (_, policy) = context.compile_under_ceilings(profile, report)?;
        Some((context.machine, policy))
    });
    let Some((machine, policy)) = &compiled else {
        console.report(&diagnostics);
        return REJECTED;
    };
    let mut server = Server { policy, machine, rulings: Rulings::new(policy) };
    let mut input = BufReader::with_capacity(MAX_LINE_BYTES, io::stdin().lock());
    match server.serve(&mut input, &mut BufWriter::with_capacity(MAX_LINE_BYTES, io::stdout().lock())) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            console.error(&format!("cannot go on answering: {}", cause(error)));
            TROUBLE
        }
        _ => 0,
    }
}

impl Server<'_> {
    fn serve(&mut self, input: &mut BufReader<impl io::Read>, output: &mut impl Write) -> io::Result<()> {
        let mut line = Vec::new();
        loop {
            // The other side may be waiting for an answer before it goes on.
            if !input.buffer().contains(&b'\n') {
                output.flush()?;
            }
            line.clear();
            let length = input.take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line)?;
            let text = line.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&line).trim_ascii();
            if length == 0 {
                return output.flush();
            } else if length == MAX_LINE_BYTES && !line.ends_with(b"\n") {
                input.skip_until(b'\n')?;
                refuse(output, &format!("the line is longer than {MAX_LINE_BYTES} bytes"))?;
            } else if !text.is_empty() {
                self.answer(text, output)?;
            }
        }
    }

    fn answer(&mut self, line: &[u8], output: &mut impl Write) -> io::Result<()> {
        let (access, path) = match serde_json::from_slice(line) {
            Ok(Question { path, .. }) if path.is_empty() => return refuse(output, "the path is empty"),
            Ok(Question { access: Wanted::Read, path }) => (Access::Read, path),
            Ok(Question { access: Wanted::Write, path }) => (Access::Write, path),
            Err(error) => return refuse(output, &format!(r#"a line is `{{"access":"read","path":"…"}}`: {error}"#)),
        };
        let found = match self.machine.locate(&self.policy.project.spell(&path)) {
            Ok(found) => found,
            Err(error) => return refuse(output, &format!("no file can have this path: {error}")),
        };
        let (path, start) = self.rulings.ask(access, &found, start_of_line);
        output.write_all(start.as_bytes())?;
        serde_json::to_writer(&mut *output, &path)?;
        output.write_all(b"}\n")
    }
}

fn start_of_line(Answer { allowed, summary, rules, .. }: Answer) -> String {
    // What comes before names the path.
    let reason = summary.rsplit("`: ").next().unwrap_or_default();
    let (rule, source) = rules.first().filter(|it| it.role != "skipped").map(|it| (&it.rule, &it.source)).unzip();
    format!(
        r#"{{"allowed":{allowed},"reason":{},"rule":{},"source":{},"path":"#,
        json!(reason),
        json!(rule),
        json!(source)
    )
}

fn refuse(output: &mut impl Write, error: &str) -> io::Result<()> {
    writeln!(output, "{}", json!({ "allowed": false, "error": visible(error) }))
}
