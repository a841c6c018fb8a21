//! A trace in words: one event for each refusal, and a few lines when the command has ended.

use std::collections::{BTreeMap, BTreeSet};

use sbxc_compiler::ir::{Access, Policy};
use sbxc_compiler::network::Destination;
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::text::count;

use super::fold::{Guide, Need, Objection};
use super::record::{Finding, INTERRUPTED, Record, Subject};
use super::sighting::Operation;
use crate::launch::event::{Event, Message, Refusal, Traced};

/// How many groups a summary shows, and how many of the paths that are only mentioned.
const MOST_GROUPS: usize = 20;
const MOST_MENTIONS: usize = 6;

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
pub(crate) struct Group<'a> {
    first: &'a Finding,
    subjects: BTreeSet<String>,
    times: u64,
    pub statement: Option<String>,
    objection: Option<Objection>,
    /// Whether programs commonly try such a thing and go on without it.
    pub is_probe: bool,
}

fn shown(subject: &Subject, policy: &Policy) -> String {
    match subject {
        Subject::Path(need) => policy.show(&need.path),
        Subject::Host(destination) => destination.to_string(),
    }
}

fn connect(destination: &Destination) -> String {
    format!("connect \"{destination}\"")
}

impl<'a> Group<'a> {
    fn new(first: &'a Finding, remedy: Option<Result<String, Objection>>, is_probe: bool) -> Self {
        let (objection, statement) = (remedy.clone().and_then(Result::err), remedy.and_then(Result::ok));
        Self { first, subjects: BTreeSet::new(), times: 0, statement, objection, is_probe }
    }

    /// As in "read `~/a` and 2 more".
    fn deed(&self, policy: &Policy) -> String {
        let operation = self.first.subject.operation();
        let to = if operation == Operation::Connect { " to" } else { "" };
        let more = (self.subjects.len() > 1).then(|| format!(" and {} more", self.subjects.len() - 1));
        format!("{}{to} `{}`{}", operation.verb(), shown(&self.first.subject, policy), more.unwrap_or_default())
    }

    pub fn sentence(&self, policy: &Policy) -> String {
        let Finding { program, why, source, is_closed, .. } = self.first;
        let who = program.as_ref().map_or("the command".into(), |program| format!("`{program}`"));
        let outcome = if *is_closed && source.is_some() { "tried to" } else { "could not" };
        let times = (self.times > self.subjects.len().max(1) as u64).then(|| format!(" ({} times)", self.times));
        let objection = self.objection.map(|objection| format!("; no line is suggested, as {}", objection.describe()));
        format!(
            "{who} {outcome} {}{}: {why}{}",
            self.deed(policy),
            times.unwrap_or_default(),
            objection.unwrap_or_default()
        )
    }
}

/// What would allow each finding; `None` for one that is closed.
fn remedies(findings: &[&Finding], guide: &Guide<'_>) -> Vec<Option<Result<String, Objection>>> {
    let open = findings.iter().filter(|finding| !finding.is_closed);
    let needs: Vec<_> =
        open.filter_map(|it| if let Subject::Path(need) = &it.subject { Some(need) } else { None }).collect();
    let mut lines = guide.fold(&needs).into_iter();
    let remedy = |finding: &&Finding| match &finding.subject {
        _ if finding.is_closed => None,
        Subject::Host(destination) => Some(Ok(connect(destination))),
        Subject::Path(_) => lines.next().map(|line| line.map(|line| guide.statement(&line))),
    };
    findings.iter().map(remedy).collect()
}

pub(super) fn event(finding: &Finding, guide: &Guide<'_>) -> Event {
    let group = Group::new(finding, remedies(&[finding], guide).pop().flatten(), false);
    let (path, host, port) = match &finding.subject {
        Subject::Path(need) => (Some(need.path.clone()), None, None),
        Subject::Host(destination) => (None, Some(destination.host.bare()), Some(destination.port)),
    };
    let refusal = Refusal {
        operation: finding.subject.operation().verb(),
        path,
        host,
        port,
        program: finding.program.as_deref().cloned(),
        source: finding.source.clone(),
        statement: group.statement.clone(),
    };
    Event::Note(Message { traced: Some(Traced::Refusal(Box::new(refusal))), ..group.sentence(guide.policy).into() })
}

pub(crate) fn is_routine(path: &AbsPath) -> bool {
    path.bytes().starts_with(b"/etc/python") || ROUTINE.iter().any(|routine| path.is_within(&AbsPath::new(routine)))
}

fn is_probe(finding: &Finding, record: &Record, guide: &Guide<'_>) -> bool {
    let Subject::Path(Need { path, operation, .. }) = &finding.subject else { return false };
    let is_read = operation.access() == Access::Read;
    let parent = path.parent().unwrap_or_else(AbsPath::root);
    let was_found_elsewhere = guide.search_path.contains(&parent) && record.executed.contains(&path.name().into());
    let is_glance = *operation == Operation::Look
        && (finding.is_closed || guide.policy.project.is_beneath(&parent) || guide.search_path.contains(path));
    *operation == Operation::TestWrite
        || (is_routine(path) && (is_read || *operation == Operation::Connect))
        || (is_read && (is_glance || was_found_elsewhere || guide.is_shared(path)))
}

/// The likeliest causes of a failure first.
pub(crate) fn groups<'a>(record: &'a Record, guide: &Guide<'_>) -> Vec<Group<'a>> {
    let mut all: Vec<Group<'a>> = Vec::new();
    for probes in [false, true] {
        let mut counted: Vec<_> =
            record.findings.values().filter(|(it, _)| is_probe(it, record, guide) == probes).collect();
        counted.sort_by_key(|(finding, _)| std::cmp::Reverse(finding.subject.operation()));
        let findings: Vec<_> = counted.iter().map(|(finding, _)| finding).collect();
        let mut known = BTreeMap::new();
        for ((finding, times), remedy) in counted.into_iter().zip(remedies(&findings, guide)) {
            let why = (!matches!(remedy, Some(Ok(_)))).then_some(&finding.why);
            let index = *known.entry((remedy.clone(), why)).or_insert(all.len());
            all.extend((index == all.len()).then(|| Group::new(finding, remedy, probes)));
            if let Some(group) = all.get_mut(index) {
                group.subjects.insert(shown(&finding.subject, guide.policy));
                group.times += times;
            }
        }
    }
    let suggested: BTreeSet<_> = all.iter().filter(|it| !it.is_probe).filter_map(|it| it.statement.clone()).collect();
    all.retain(|group| !group.is_probe || group.statement.as_ref().is_none_or(|line| !suggested.contains(line)));
    all
}

/// `compiles` says whether the profile would still compile with these lines.
pub(crate) fn notes(
    record: &Record,
    guide: &Guide<'_>,
    has_failed: bool,
    compiles: impl Fn(&[&str]) -> bool,
) -> Vec<Event> {
    let (policy, groups) = (guide.policy, groups(record, guide));
    // When nothing else explains a failure, a probe may.
    let is_explained = !has_failed || groups.iter().any(|group| !group.is_probe && group.statement.is_some());
    let (causes, probes): (Vec<_>, Vec<_>) = groups.iter().partition(|group| !group.is_probe || !is_explained);
    let listed = || causes.iter().take(MOST_GROUPS);

    let mut texts: Vec<_> = listed().map(|group| group.sentence(policy)).collect();
    let unlisted = causes.len().saturating_sub(MOST_GROUPS);
    texts.extend((unlisted > 0).then(|| format!("and {} of the kind", count(unlisted, "more refusal"))));
    if !probes.is_empty() {
        let paths: BTreeSet<_> =
            probes.iter().map(|group| format!("`{}`", shown(&group.first.subject, policy))).collect();
        let mut named: Vec<_> = paths.iter().take(MOST_MENTIONS).cloned().collect();
        named.extend((paths.len() > MOST_MENTIONS).then(|| format!("and {} more", paths.len() - MOST_MENTIONS)));
        texts.push(format!("refused, but programs usually do without: {}", named.join(", ")));
    }
    texts.extend(record.gaps.iter().map(|gap| gap.describe()));
    if texts.is_empty() {
        texts.push("the trace saw nothing that the profile refused".into());
    }

    texts.extend((record.was_interrupted && !is_explained).then(|| INTERRUPTED.into()));

    let mut lines: Vec<_> = listed().filter_map(|group| group.statement.as_deref()).collect();
    if !lines.is_empty() && !compiles(&lines) {
        lines.retain(|line| compiles(&[line]));
    }
    texts.extend((!lines.is_empty()).then(|| "to allow what the command needs, add to the profile:".into()));
    let suggest =
        |line: &&str| Message { traced: Some(Traced::Suggestion((*line).into())), ..format!("  {line}").into() };
    texts.into_iter().map(Message::from).chain(lines.iter().map(suggest)).map(Event::Note).collect()
}
