//! `sbxc trust`, and the check that `run` makes of a profile that came with a repository.
//!
//! What is compared, recorded and run is one reading of the files, so an edit in between changes nothing.

mod record;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::sync::Arc;

use sbxc_compiler::backend::{self, Target};
use sbxc_compiler::diagnostic::{Code, Diagnostic, Report};
use sbxc_compiler::diff::{Change, Direction};
use sbxc_compiler::host::Host as _;
use sbxc_compiler::load::{self, Entry, Snapshot, is_file};
use sbxc_compiler::locate::Locator;
use sbxc_compiler::output::Document;
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::source::Place;
use sbxc_compiler::text::{shell_word, visible};
use sbxc_compiler::verify::Verified;
use sbxc_grammar::ast::Kind;
use serde::Serialize;

use self::record::Record;
use super::arguments::Shared;
use super::console::Console;
use super::context::{Context, PROJECT_PROFILE, or_report};
use super::{REJECTED, TROUBLE, diff, explain};
use crate::host::{OS, bytes, cause};
use crate::request::{CompileRequest, library, project_links, reporting};

/// A profile and the files that it uses, as they are now.
struct LoadedProfile<'a> {
    context: &'a Context<'a>,
    file: AbsPath,
    files: Arc<Snapshot>,
    /// Their statements as written, file by file.
    statements: Vec<Place>,
    /// The parameters that have a default.
    defaulted: BTreeSet<String>,
}

/// What a profile has gained since its record.
enum Gain {
    /// Each has widened, or may have. There may be none.
    Changes(Vec<Change>),
    /// There is no record to compare it with, or the recorded profile does not compile.
    Unknown,
}

#[derive(Serialize)]
struct Trusted<'a> {
    ok: bool,
    file: &'a AbsPath,
    /// Null if there was nothing to compare it with.
    gained: Option<&'a [Change]>,
}

/// The name of a file's record: its real directory, and its own name even if it is a symlink.
fn canonical(context: &Context<'_>, file: &[u8]) -> Option<AbsPath> {
    let spelled = context.machine.facts().cwd.spell(file);
    let (directory, name) = spelled.split_at(spelled.iter().rposition(|byte| *byte == b'/')? + 1);
    Some(Locator::new(&context.machine).locate(directory).ok()?.route.path.join(name))
}

fn find_record(context: &Context<'_>, file: &AbsPath) -> Result<Option<Record>, String> {
    let Some(path) = record::path(&context.machine, file) else { return Ok(None) };
    Record::read(&context.machine, &path).map_err(|cause| format!("its record `{path}` cannot be read: {cause}"))
}

impl<'a> LoadedProfile<'a> {
    fn new(context: &'a Context<'a>, file: AbsPath, report: &mut Report) -> Option<Self> {
        let mut own = Report::default();
        let units = load::load(&Entry::Named(file.bytes().into()), library(&context.machine), OS, &mut own);
        if own.has_errors() {
            report.extend(own.finish());
            return None;
        }
        let own = units.list.iter().filter(|unit| !unit.is_built_in);
        let statements =
            own.flat_map(|unit| unit.statements.iter().map(|it| Place::new(&unit.source, it.span))).collect();
        let defaulted =
            units.list.iter().flat_map(|unit| &unit.statements).filter_map(|statement| match &statement.kind {
                Kind::Param { name, default: Some(_) } => Some(name.value.clone()),
                _ => None,
            });
        Some(Self { context, file, statements, defaulted: defaulted.collect(), files: units.files.into() })
    }

    /// The request for these files alone. It leaves out `--with`, which the user typed and need not trust.
    fn request(&self, files: &Arc<Snapshot>) -> CompileRequest {
        let entry = Entry::Pinned { file: self.file.clone(), files: Arc::clone(files) };
        CompileRequest { entry: entry.clone(), ..self.context.request_for(entry) }
    }

    fn gain(&self, record: &Record) -> Gain {
        if record.files == self.files {
            return Gain::Changes(Vec::new());
        }
        // A symlink that came with the change must not widen the old side too.
        let old = CompileRequest { trusted_links: Some(record.links.clone()), ..self.request(&record.files) };
        let new = self.request(&self.files);
        crate::request::compare(&self.context.machine, self.context.host(), old, new, true, &mut Report::default())
            .map_or(Gain::Unknown, |difference| {
                Gain::Changes(difference.changes.into_iter().filter(|it| it.direction == Direction::Widened).collect())
            })
    }

    /// Says in a few words how it has widened. `None` if it has gained nothing.
    fn widening(&self, record: &Record) -> Option<String> {
        let Gain::Changes(changes) = self.gain(record) else {
            return Some("has changed, and cannot be compared with what was trusted".into());
        };
        let (first, rest) = changes.split_first()?;
        let more = if rest.is_empty() { String::new() } else { format!(", and {} more", rest.len()) };
        Some(format!("has widened since it was trusted ({} {}{more})", first.kind, first.witness))
    }

    /// What is trusted must be what was shown, and a later run may have no `--set`.
    fn check_shows_defaults(&self) -> Result<(), Diagnostic> {
        let given = self.request(&self.files).inputs.set;
        given.keys().find(|name| self.defaulted.contains(*name)).map_or(Ok(()), |name| {
            Err(Diagnostic::new(
                Code::Untrusted,
                format!("`--set {name}` would hide the default that you are to trust"),
            )
            .help("leave it out here, and give it to `run`"))
        })
    }

    /// The profile's own statements. They are printed last, so that the many built-in rules do not bury them.
    fn own_lines(&self) -> impl Iterator<Item = String> {
        let line = |place: &Place| {
            let words: Vec<_> = place.text().lines().map(|line| visible(line.trim())).collect();
            format!("  {}  ({place})", words.join(" "))
        };
        [String::new(), "Its own statements:".into()].into_iter().chain(self.statements.iter().map(line))
    }

    fn compile(&self, report: &mut Report) -> Option<Verified> {
        self.request(&self.files).compile(&self.context.machine, self.context.host(), report)
    }

    fn save(&self, policy: &Verified) -> Result<(), Diagnostic> {
        let failed = |cause: String| {
            Diagnostic::new(Code::Untrusted, format!("cannot record that `{}` is trusted: {cause}", self.file))
                .help("point `HOME` or `XDG_CONFIG_HOME` at a directory that you can write")
        };
        let path = record::path(&self.context.machine, &self.file).ok_or_else(|| failed("there is no home".into()))?;
        let record = Record { files: Arc::clone(&self.files), links: project_links(policy) };
        record.write(&path).map_err(|error| failed(format!("`{path}`: {}", cause(error))))
    }
}

/// For a profile that `run` found by itself: what to compile, if it is within what the user trusted.
pub(super) fn admit(context: &Context<'_>, file: &AbsPath, report: &mut Report) -> Option<CompileRequest> {
    let refuse = |problem: String, report: &mut Report| {
        report.push(
            Diagnostic::new(Code::Untrusted, format!("`{file}` {problem}"))
                .help("run `sbxc trust` to see what it allows, and to accept that"),
        );
        None
    };
    let record = match find_record(context, file) {
        Ok(Some(record)) => record,
        Ok(None) => return refuse("is not trusted yet, and a repository's profile can allow anything".into(), report),
        Err(cause) => return refuse(format!("is not trusted, as {cause}"), report),
    };
    let loaded = LoadedProfile::new(context, file.clone(), report)?;
    if let Some(problem) = loaded.widening(&record) {
        // Its own errors say more, if it has any.
        loaded.compile(report)?;
        return refuse(problem, report);
    }
    let request = context.request_for(Entry::Pinned { file: loaded.file, files: loaded.files });
    Some(CompileRequest { trusted_links: Some(record.links), ..request })
}

/// For a profile that the user named, which runs whatever its record says.
pub(super) fn warn_if_widened(context: &Context<'_>, profile: &OsStr) -> Option<Diagnostic> {
    let file = canonical(context, &Some(bytes(profile)).filter(|name| is_file(name))?)?;
    let record = find_record(context, &file).ok()??;
    // The launch reports its errors.
    let loaded = LoadedProfile::new(context, file, &mut Report::default())?;
    let problem = loaded.widening(&record)?;
    loaded.compile(&mut Report::default())?;
    let help = format!("run `sbxc trust {}` to see how, and to accept that", shell_word(&bytes(profile)));
    Some(Diagnostic::new(Code::WidenedSinceTrusted, format!("`{}` {problem}", bytes(profile))).help(help))
}

/// Records a profile that the user has just had written.
pub(super) fn accept(context: &Context<'_>, file: &[u8], report: &mut Report) -> Option<()> {
    let loaded = LoadedProfile::new(context, canonical(context, file)?, report)?;
    let policy = loaded.compile(report)?;
    or_report(loaded.save(&policy), report)
}

pub(super) fn trust(console: &Console, shared: &Shared, named: Option<&OsStr>) -> u8 {
    if shared.host.is_some() {
        console.error("`--host` describes another machine, so it is not for `trust`");
        return TROUBLE;
    }
    let (trusted, diagnostics) = reporting(|report| {
        let mut context = or_report(Context::new(shared, None), report)?;
        let file = match named.map(bytes) {
            None => or_report(context.find_profile(), report)?,
            Some(name) => {
                let error = Diagnostic::new(Code::ProfileUnreadable, format!("`{name}` is not a profile's file"));
                let file = canonical(&context, &name).filter(|_| is_file(&name));
                or_report(
                    file.ok_or(error.help("a file ends in `.sbx`; a profile that you run by name needs no trust")),
                    report,
                )?
            }
        };
        if file.name() == PROJECT_PROFILE.as_bytes() {
            context.found_project = file.parent();
        }
        // One that cannot be read is replaced.
        let record = find_record(&context, &file).ok().flatten();
        let loaded = LoadedProfile::new(&context, file, report)?;
        or_report(loaded.check_shows_defaults(), report)?;
        let policy = loaded.compile(report)?;
        let known = record.filter(|record| project_links(&policy).is_subset(&record.links));
        let gain = known.map_or(Gain::Unknown, |record| loaded.gain(&record));
        let lines = match &gain {
            Gain::Changes(changes) if changes.is_empty() => {
                vec!["It allows no more than when it was last trusted.".into()]
            }
            Gain::Changes(changes) => changes.iter().flat_map(|change| diff::describe(console, change)).collect(),
            Gain::Unknown => {
                let target = Target::preferred(policy.os);
                let options = loaded.request(&loaded.files).as_run(target);
                let lowered = backend::lower(&policy, context.host(), &options, report)?;
                explain::overview(console, &policy, &lowered).into_iter().chain(loaded.own_lines()).collect()
            }
        };
        or_report(loaded.save(&policy), report)?;
        Some((loaded.file, gain, lines))
    });
    let Some((file, gain, mut lines)) = trusted else {
        console.report(&diagnostics);
        return REJECTED;
    };
    if console.json {
        let gained = if let Gain::Changes(changes) = &gain { Some(changes.as_slice()) } else { None };
        console.print_json(&Document::new(Trusted { ok: true, file: &file, gained }).with_diagnostics(&diagnostics));
    } else {
        console.show(&diagnostics);
        lines.extend([String::new(), format!("Trusted {file}. If it should not be, narrow it and trust it again.")]);
        console.print_lines(&lines);
    }
    0
}
