//! A trace in words: one event for each refusal, and a few lines when the command has ended.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use sbxc_compiler::ir::{Access, Policy};
use sbxc_compiler::network::Destination;
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::text::{Bytes, count};

use super::advisor::{Advisor, Need, Objection};
use super::blocks::Blocks;
use super::record::{Finding, Record, Resource};
use super::suspects;
use crate::event::{Note, TracedRefusal};
use crate::host::Machine;
use crate::notify::Operation;

/// How many groups a summary shows, and how many of the paths that are only mentioned.
const MAX_GROUPS: usize = 20;
const MAX_MENTIONS: usize = 6;

/// What C libraries and runtimes try in every process, and do without.
const ROUTINE: &[&str] = &[
    "/dev/log",
    "/etc/gcrypt",
    "/etc/gnutls",
    "/etc/host.conf",
    "/etc/ld.so.preload",
    "/etc/locale.alias",
    "/etc/machine-id",
    "/etc/selinux",
    "/etc/timezone",
    "/run/nscd",
    "/run/systemd",
    "/sys",
];

/// Refusals that have one remedy, or one reason to have none.
pub(crate) struct FindingGroup<'a> {
    first: &'a Finding,
    resources: BTreeSet<String>,
    times: u64,
    pub statement: Option<String>,
    objection: Option<Objection>,
    /// Whether programs commonly try such a thing and go on without it.
    pub is_probe: bool,
}

fn shown(resource: &Resource, policy: &Policy) -> String {
    match resource {
        Resource::Path(need) => policy.show(&need.path),
        Resource::Host(destination) => destination.to_string(),
    }
}

fn connect(destination: &Destination) -> String {
    format!("connect \"{destination}\"")
}

impl<'a> FindingGroup<'a> {
    fn new(first: &'a Finding, remedy: Option<Result<String, Objection>>, is_probe: bool) -> Self {
        let (objection, statement) = (remedy.clone().and_then(Result::err), remedy.and_then(Result::ok));
        Self { first, resources: BTreeSet::new(), times: 0, statement, objection, is_probe }
    }

    /// As in "read `~/a` and 2 more".
    fn action(&self, policy: &Policy) -> String {
        let operation = self.first.resource.operation();
        let to = if operation == Operation::Connect { " to" } else { "" };
        let more = (self.resources.len() > 1).then(|| format!(" and {} more", self.resources.len() - 1));
        format!("{}{to} `{}`{}", operation.verb(), shown(&self.first.resource, policy), more.unwrap_or_default())
    }

    pub fn sentence(&self, policy: &Policy) -> String {
        let Finding { program, why, source, is_closed, .. } = self.first;
        let who = program.as_ref().map_or("the command".into(), |program| format!("`{program}`"));
        let outcome = if *is_closed && source.is_some() { "tried to" } else { "could not" };
        let times = (self.times > self.resources.len().max(1) as u64).then(|| format!(" ({} times)", self.times));
        let objection = self.objection.map(|objection| format!("; no line is suggested, as {}", objection.describe()));
        format!(
            "{who} {outcome} {}{}: {why}{}",
            self.action(policy),
            times.unwrap_or_default(),
            objection.unwrap_or_default()
        )
    }
}

/// What would allow each finding; `None` for one that is closed.
fn remedies(findings: &[&Finding], advisor: &Advisor<'_>) -> Vec<Option<Result<String, Objection>>> {
    let open = findings.iter().filter(|finding| !finding.is_closed);
    let needs: Vec<_> =
        open.filter_map(|it| if let Resource::Path(need) = &it.resource { Some(need) } else { None }).collect();
    let mut lines = advisor.fold(&needs).into_iter();
    let remedy = |finding: &&Finding| match &finding.resource {
        _ if finding.is_closed => None,
        Resource::Host(destination) => Some(Ok(connect(destination))),
        Resource::Path(_) => lines.next().map(|line| line.map(|line| advisor.statement(&line))),
    };
    findings.iter().map(remedy).collect()
}

pub(super) fn note(finding: &Finding, advisor: &Advisor<'_>) -> Note {
    let group = FindingGroup::new(finding, remedies(&[finding], advisor).pop().flatten(), false);
    let (path, host, port) = match &finding.resource {
        Resource::Path(need) => (Some(need.path.clone()), None, None),
        Resource::Host(destination) => (None, Some(destination.host.bare()), Some(destination.port)),
    };
    let refusal = TracedRefusal {
        summary: group.sentence(advisor.policy),
        operation: finding.resource.operation().verb(),
        path,
        host,
        port,
        program: finding.program.as_deref().cloned(),
        source: finding.source.clone(),
        statement: group.statement.clone(),
    };
    Note::Traced(Box::new(refusal))
}

pub(crate) fn is_routine(path: &AbsPath) -> bool {
    path.bytes().starts_with(b"/etc/python") || ROUTINE.iter().any(|routine| path.is_within(&AbsPath::new(routine)))
}

fn is_probe(finding: &Finding, record: &Record, advisor: &Advisor<'_>) -> bool {
    let Resource::Path(Need { path, operation, .. }) = &finding.resource else { return false };
    let is_read = operation.access() == Access::Read;
    let parent = path.parent().unwrap_or_else(AbsPath::root);
    let was_found_elsewhere = advisor.search_path.contains(&parent) && record.executed.contains(&path.name().into());
    let is_lookup = *operation == Operation::Stat
        && (finding.is_closed || advisor.policy.project.is_beneath(&parent) || advisor.search_path.contains(path));
    *operation == Operation::TestWrite
        || (is_routine(path) && (is_read || *operation == Operation::Connect))
        || (is_read && (is_lookup || was_found_elsewhere || advisor.is_shared(path)))
}

/// The likeliest causes of a failure first.
pub(crate) fn groups<'a>(record: &'a Record, advisor: &Advisor<'_>) -> Vec<FindingGroup<'a>> {
    let mut all: Vec<FindingGroup<'a>> = Vec::new();
    for probes in [false, true] {
        let mut counted: Vec<_> =
            record.findings.values().filter(|(it, _)| is_probe(it, record, advisor) == probes).collect();
        counted.sort_by_key(|(finding, _)| std::cmp::Reverse(finding.resource.operation()));
        let findings: Vec<_> = counted.iter().map(|(finding, _)| finding).collect();
        let mut known = BTreeMap::new();
        for ((finding, times), remedy) in counted.into_iter().zip(remedies(&findings, advisor)) {
            let why = (!matches!(remedy, Some(Ok(_)))).then_some(&finding.why);
            let index = *known.entry((remedy.clone(), why)).or_insert(all.len());
            if index == all.len() {
                all.push(FindingGroup::new(finding, remedy, probes));
            }
            if let Some(group) = all.get_mut(index) {
                group.resources.insert(shown(&finding.resource, advisor.policy));
                group.times += times;
            }
        }
    }
    let suggested: BTreeSet<_> = all.iter().filter(|it| !it.is_probe).filter_map(|it| it.statement.clone()).collect();
    all.retain(|group| !group.is_probe || group.statement.as_ref().is_none_or(|line| !suggested.contains(line)));
    all
}

/// Puts a block in place of a line for a path that the block covers.
fn prefer_blocks(groups: &mut [FindingGroup<'_>], machine: &Machine) {
    let blocks = LazyCell::new(|| Blocks::new(machine));
    for group in groups.iter_mut().filter(|group| group.statement.is_some()) {
        if let Resource::Path(need) = &group.first.resource
            && need.operation.access() == Access::Read
        {
            group.statement = blocks.statement(&need.path).or(group.statement.take());
        }
    }
}

/// `failed` is the command line, if the command did not succeed. `compiles` says whether the profile
/// would still compile with these lines.
pub(crate) fn notes(
    record: &Record,
    advisor: &Advisor<'_>,
    machine: &Machine,
    failed: Option<&[Bytes]>,
    compiles: impl Fn(&[&str]) -> bool,
) -> Vec<Note> {
    let (policy, mut groups) = (advisor.policy, groups(record, advisor));
    prefer_blocks(&mut groups, machine);
    let suspects = failed.map(|argv| suspects::find(record, policy, machine, argv)).unwrap_or_default();
    // When nothing else explains a failure, a probe may, unless every process makes it.
    let is_explained = failed.is_none()
        || !suspects.is_empty()
        || groups.iter().any(|group| !group.is_probe && group.statement.is_some());
    let is_noise =
        |group: &FindingGroup<'_>| matches!(&group.first.resource, Resource::Path(need) if is_routine(&need.path));
    let (causes, probes): (Vec<_>, Vec<_>) =
        groups.iter().partition(|group| !group.is_probe || !(is_explained || is_noise(group)));
    let listed = || causes.iter().take(MAX_GROUPS);

    let mut texts: Vec<_> = listed().map(|group| group.sentence(policy)).collect();
    let unlisted = causes.len().saturating_sub(MAX_GROUPS);
    if unlisted > 0 {
        texts.push(format!("and {} of the kind", count(unlisted, "more refusal")));
    }
    texts.extend(suspects.iter().map(|(sentence, _)| sentence.clone()));
    if !probes.is_empty() {
        let paths: BTreeSet<_> =
            probes.iter().map(|group| format!("`{}`", shown(&group.first.resource, policy))).collect();
        let mut named: Vec<_> = paths.iter().take(MAX_MENTIONS).cloned().collect();
        if paths.len() > MAX_MENTIONS {
            named.push(format!("and {} more", paths.len() - MAX_MENTIONS));
        }
        texts.push(format!("refused, but programs usually do without: {}", named.join(", ")));
    }
    texts.extend(record.gaps.iter().map(|gap| gap.to_string()));
    if texts.is_empty() {
        texts.push("the trace saw nothing that the profile refused".into());
    }

    let mut notes: Vec<_> = texts.into_iter().map(Note::Report).collect();
    if record.was_interrupted {
        notes.push(Note::TraceInterrupted);
    }

    let granted = listed().filter_map(|group| group.statement.as_deref());
    let mut seen = BTreeSet::new();
    let mut lines: Vec<_> =
        granted.chain(suspects.iter().map(|(_, line)| line.as_str())).filter(|line| seen.insert(*line)).collect();
    if !lines.is_empty() && !compiles(&lines) {
        lines.retain(|line| compiles(&[line]));
    }
    if !lines.is_empty() {
        notes.push(Note::Report("to allow what the command needs, add to the profile:".into()));
    }
    notes.extend(lines.into_iter().map(|line| Note::Suggestion(line.into())));
    notes
}
