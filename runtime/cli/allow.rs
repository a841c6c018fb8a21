//! `sbxc allow`.

use sbxc_compiler::host::{Facts, Host as _};
use sbxc_compiler::output::Document;
use sbxc_compiler::text::visible;

use super::REJECTED;
use super::arguments::Shared;
use super::console::{Console, to_stderr};
use super::context::Context;
use crate::control::{Connection, GrantOutcome, Hello};
use crate::host::cause;

pub(super) fn allow(console: &Console, shared: &Shared, statement: &str, run: Option<&str>) -> u8 {
    let granted = Context::new(shared, None).map_err(|error| error.summary()).and_then(|context| {
        let id = choose(&context, run)?;
        let unreachable = |error| format!("cannot reach run {id}: {}", cause(error));
        let connection = Connection::open(context.machine.facts(), &id).map_err(unreachable)?;
        let outcome =
            connection.ok_or_else(|| format!("run {id} has ended"))?.allow(statement).map_err(unreachable)??;
        Ok((id, outcome))
    });
    let shown = visible(statement.trim());
    match &granted {
        Ok((run, _)) if console.json => {
            console.print_json(&Document::new(serde_json::json!({ "ok": true, "run": run })))
        }
        Ok((run, GrantOutcome::Granted)) => console.print_lines(&[format!("granted `{shown}` to run {run}")]),
        Ok((run, GrantOutcome::AlreadyAllowed)) => {
            console.print_lines(&[format!("`{shown}` was allowed already in run {run}")])
        }
        Err(message) => console.fail(message),
    }
    if granted.is_ok() { 0 } else { REJECTED }
}

/// The id of the one run that is meant.
fn choose(context: &Context<'_>, wanted: Option<&str>) -> Result<String, String> {
    let (facts, start) = (context.machine.facts(), context.start());
    let mut ids = Connection::runs(facts).map_err(|error| format!("cannot list the runs: {}", cause(error)))?;
    ids.retain(|id| wanted.is_none_or(|wanted| !wanted.is_empty() && id.starts_with(wanted)));
    ids.sort();
    let (mut runs, silent) = greet(facts, ids);
    if wanted.is_none() {
        let nearest = runs.iter().map(|run| run.project.clone()).filter(|project| start.is_within(project)).max();
        runs.retain(|run| Some(&run.project) == nearest.as_ref());
    }
    match (runs.as_slice(), wanted) {
        ([run], _) => Ok(run.run.clone()),
        ([], _) if !silent.is_empty() => Err(silent.join("; ")),
        ([], Some(wanted)) => Err(format!("no run with the id `{wanted}` is going on")),
        ([], None) => Err(format!("no run whose profile has an `ask` is going on in `{start}` or above it")),
        (several, _) => {
            to_stderr(&several.iter().map(|run| format!("{}  {}\n", run.run, run.command)).collect::<String>());
            let ids: Vec<_> = several.iter().map(|run| run.run.as_str()).collect();
            Err(format!("several runs are going on; choose one of {} with `--run`", ids.join(", ")))
        }
    }
}

/// Connects to each run. Gives the first line of those that answer, and why the others do not.
fn greet(facts: &Facts, ids: Vec<String>) -> (Vec<Hello>, Vec<String>) {
    let (mut runs, mut silent) = (Vec::new(), Vec::new());
    for id in ids {
        match Connection::open(facts, &id) {
            Ok(connection) => runs.extend(connection.map(|connection| connection.hello)),
            Err(error) => silent.push(format!("cannot reach run {id}: {}", cause(error))),
        }
    }
    (runs, silent)
}
