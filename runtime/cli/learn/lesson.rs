//! From what a command did to the profile that allows it.
//!
//! Each step compiles the draft, and asks it what it would still refuse. So a block is chosen by what
//! it grants on this host, and what no line covers in the end is said.

use std::collections::BTreeSet;

use sbxc_compiler::eval::{Evaluator, Reading, View};
use sbxc_compiler::ir::{Access, Grant, GrantKind, GrantOrigin, Policy};
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::text::{count, quoted};

use super::draft::{DRAFT, Draft, Item, Workshop};
use super::generous::{Generous, writing};
use crate::launch::Failure;
use crate::profiles::BUILT_IN;
use crate::trace::fold::{Guide, Kind, Line, Need, Verb};
use crate::trace::gate::{Cause, Gate, Touch};
use crate::trace::record::{Record, Subject};
use crate::trace::sighting::Operation;
use crate::trace::summary::{self, is_routine};

/// Of each kind: what was refused while learning, and what is left out of the result.
const MOST_REMARKS: usize = 5;

struct Lesson<'a> {
    workshop: &'a Workshop<'a>,
    generous: &'a Generous,
    record: &'a Record,
    guide: Guide<'a>,
    draft: Draft,
    /// What the draft would still refuse.
    wanted: Vec<&'a Touch>,
}

/// The profile, and what its reader has to know.
pub(super) fn draw(
    workshop: &Workshop<'_>,
    generous: &Generous,
    record: &Record,
) -> Result<(Draft, Vec<String>), Failure> {
    let system = (!workshop.has_base()).then_some("std/system");
    let draft = Draft { blocks: system.into_iter().chain(["std/credentials"]).collect(), ..Draft::default() };
    let guide = Guide::new(&generous.policy, workshop.machine());
    let wanted = worth_granting(record, &guide);
    let mut lesson = Lesson { workshop, generous, record, guide, draft, wanted };
    while lesson.add_block()? {}
    lesson.add_writes()?;
    // Most of what is only looked at lies on the way to what is read, and a link is only seen
    // through once its directory is granted.
    for glances in [false, true, true] {
        lesson.add_reads(glances)?;
    }
    lesson.add_the_rest()?;
    let remarks = lesson.remarks()?;
    Ok((lesson.draft, remarks))
}

/// Leaves out what a program asks in passing.
fn worth_granting<'a>(record: &'a Record, guide: &Guide<'_>) -> Vec<&'a Touch> {
    let listings = record.touches.iter().filter(|touch| touch.need.operation == Operation::List);
    let listed: BTreeSet<_> = listings.map(|touch| &touch.need.path).filter(|path| guide.is_shared(path)).collect();
    let is_idle = |Need { path, operation, .. }: &Need| match operation {
        Operation::TestWrite => true,
        Operation::Look if *path == guide.policy.workdir => false,
        Operation::Look if guide.search_path.contains(path) || path.parent().is_some_and(|up| listed.contains(&up)) => {
            true
        }
        _ => operation.access() == Access::Read && is_routine(path),
    };
    record.touches.iter().filter(|touch| !is_idle(&touch.need)).collect()
}

fn is_write(touch: &Touch) -> bool {
    touch.need.operation.access() == Access::Write
}

impl<'a> Lesson<'a> {
    fn refused_by(&self, policy: &Policy) -> Vec<&'a Touch> {
        let gate = Gate::new(policy);
        self.wanted.iter().copied().filter(|touch| !gate.refusals(touch, &self.guide).is_empty()).collect()
    }

    fn take_stock(&mut self) -> Result<Policy, Failure> {
        let policy = self.workshop.compile(&self.draft)?;
        self.wanted = self.refused_by(&policy);
        Ok((*policy).clone())
    }

    /// Adds the block that settles most, and of those the smallest. Says whether there was one.
    fn add_block(&mut self) -> Result<bool, Failure> {
        let present = self.take_stock()?;
        let weight =
            |touches: &[&Touch]| touches.iter().filter(|touch| touch.need.operation != Operation::Look).count();
        let score = |name: &'static str| {
            let mut larger = self.draft.clone();
            larger.blocks.push(name);
            let policy =
                self.workshop.compile(&larger).ok().filter(|policy| self.adds_only_what_is_used(&present, policy))?;
            Some((weight(&self.refused_by(&policy)), policy.grants.len(), name))
        };
        let blocks = BUILT_IN.iter().map(|(name, _)| *name).filter(|name| name.starts_with("std/"));
        let best = blocks.filter_map(score).min().filter(|(left, ..)| *left < weight(&self.wanted));
        self.draft.blocks.extend(best.map(|(.., name)| name));
        Ok(best.is_some())
    }

    /// A block may bring more to read, but no host, no override, and no write that was not wanted.
    fn adds_only_what_is_used(&self, before: &Policy, after: &Policy) -> bool {
        let privileges = |policy: &Policy| {
            let overrides = policy.grants.iter().filter(|grant| grant.is_override()).count();
            let secrets = policy.environment.keep.iter().filter(|keep| keep.because.is_some()).count();
            (overrides, secrets, policy.network.rules().count())
        };
        let had = Evaluator::new(before, Reading::Written);
        let is_justified = |Grant { kind, origin, route, .. }: &Grant| {
            !matches!((kind, origin), (GrantKind::Write, GrantOrigin::Written))
                || had.view(&route.path) == View::Write
                || self.wanted.iter().any(|touch| is_write(touch) && touch.need.path.is_within(&route.path))
        };
        privileges(before) == privileges(after) && after.grants.iter().all(is_justified)
    }

    fn item(&self, line: &Line) -> Item {
        let (policy, (keyword, _)) = (self.guide.policy, self.guide.words(line));
        match line.verb {
            // It may become a repository yet.
            Verb::Write if line.path == policy.project => Item::new("git write", policy.quote(&line.path)),
            Verb::Write if keyword == "write" => writing(&line.path, policy),
            _ => Item::new(keyword, policy.quote(&line.path)),
        }
    }

    /// Nothing is made writable that was not so while learning, but for a program's own cache.
    fn add_writes(&mut self) -> Result<(), Failure> {
        let (generous, evaluator) = (self.generous, Evaluator::new(&self.generous.policy, Reading::Effective));
        let (mut lines, mut cached) = (BTreeSet::new(), Vec::new());
        for Touch { need, .. } in self.wanted.iter().filter(|touch| is_write(touch)) {
            let Some(grant) = evaluator.verdict(&need.path).grant.and_then(|id| generous.policy.grants.get(id)) else {
                continue;
            };
            let path = grant.route.path.clone();
            match (&grant.kind, &grant.origin) {
                (GrantKind::Scratch, _) if Some(&path) == generous.cache.as_ref() => cached.push(need),
                (GrantKind::Scratch, _) => drop(lines.insert(Line { verb: Verb::Scratch, path })),
                (GrantKind::Write, GrantOrigin::Git { .. }) => {
                    lines.insert(Line { verb: Verb::Write, path: generous.policy.project.clone() });
                }
                (GrantKind::Write, _) => drop(lines.insert(Line { verb: Verb::Write, path })),
                _ => {}
            }
        }
        if let Some(cache) = &generous.cache {
            // `mkdir -p` names the cache itself, and a directory that was removed again had a made-up name.
            cached.retain(|need| need.path != *cache);
            let removed: BTreeSet<_> =
                cached.iter().filter(|need| need.operation == Operation::Remove).map(|it| &it.path).collect();
            let own =
                |line: &Line| line.verb == Verb::Write && line.path.is_beneath(cache) && !removed.contains(&line.path);
            let scratch = Line { verb: Verb::Scratch, path: cache.clone() };
            lines.extend(
                self.guide
                    .fold(&cached)
                    .into_iter()
                    .map(|line| line.ok().filter(own).unwrap_or_else(|| scratch.clone())),
            );
        }
        let is_inside =
            |path: &AbsPath| lines.iter().any(|line| line.verb == Verb::Write && path.is_beneath(&line.path));
        let guards = generous.guards.iter().filter(|(path, _)| is_inside(path)).map(|(_, item)| item.clone());
        let items: Vec<_> = lines.iter().map(|line| self.item(line)).chain(guards).collect();
        self.workshop.extend(&mut self.draft, &items);
        Ok(())
    }

    /// What the draft lacks for each touch that it refuses, where the base does not say no on purpose.
    fn lacks(&self, policy: &Policy) -> Vec<Need> {
        let gate = Gate::new(policy);
        let refusals = self.wanted.iter().flat_map(|touch| gate.refusals(touch, &self.guide));
        refusals.filter(|(_, cause)| !matches!(cause, Cause::Closed(_))).map(|(need, _)| need).collect()
    }

    fn add_reads(&mut self, glances: bool) -> Result<(), Failure> {
        let policy = self.take_stock()?;
        let needs = self.lacks(&policy);
        let is_due =
            |need: &&Need| need.operation.access() == Access::Read && (glances || need.operation != Operation::Look);
        let lines: BTreeSet<_> =
            self.guide.fold(&needs.iter().filter(is_due).collect::<Vec<_>>()).into_iter().flatten().collect();
        let items: Vec<_> = lines.iter().map(|line| self.item(line)).collect();
        self.workshop.extend(&mut self.draft, &items);
        Ok(())
    }

    /// Hosts and variables, and no `use` that another implies.
    fn add_the_rest(&mut self) -> Result<(), Failure> {
        let policy = self.take_stock()?;
        let unlisted = self.record.hosts.iter().filter(|host| policy.network.verdict(host).passes().is_none());
        let mut items: Vec<_> = unlisted.map(|host| Item::new("connect", format!("\"{host}\""))).collect();
        let is_visited = |place: &AbsPath| self.record.touches.iter().any(|touch| touch.need.path.is_within(place));
        for name in self.generous.variables.iter().filter(|name| policy.environment.kept_by(name).is_none()) {
            let pointer = self.generous.pointers.iter().find(|(pointer, _)| pointer == name);
            if pointer.is_none_or(|(_, places)| places.iter().any(is_visited)) {
                items.push(Item::new("env keep", quoted(name)));
            }
        }
        self.workshop.extend(&mut self.draft, &items);

        if Evaluator::new(&policy, Reading::Effective).view(&policy.project) == View::Write {
            self.draft.blocks.push("std/autorun");
        }
        let policy = self.workshop.compile(&self.draft)?;
        let own = policy.files.iter().position(|file| file.name == DRAFT);
        let is_implied = |name: &str| {
            let block = policy.files.iter().position(|file| file.name == name);
            let others = (0..policy.files.len()).filter(|file| Some(*file) > own);
            block.is_some_and(|block| others.into_iter().any(|file| policy.uses(file, block)))
        };
        self.draft.blocks.retain(|name| !is_implied(name));
        self.draft.blocks.dedup();
        Ok(())
    }

    fn remarks(&mut self) -> Result<Vec<String>, Failure> {
        let policy = self.take_stock()?;
        let gate = Gate::new(&policy);
        // What the scratch cache hid is no loss where the result grants it.
        let mut record = Record {
            findings: self.record.findings.clone(),
            executed: self.record.executed.clone(),
            ..Record::default()
        };
        record.findings.retain(|subject, (finding, _)| match subject {
            Subject::Path(need) => {
                finding.is_closed
                    || !gate.refusals(&Touch { need: need.clone(), links: Vec::new() }, &self.guide).is_empty()
            }
            Subject::Host(_) => true,
        });
        // The result has no such line to point at.
        let findings = record.findings.values_mut().map(|(finding, _)| finding);
        for finding in findings.filter(|finding| finding.source.as_ref().is_some_and(|at| at.source.name == DRAFT)) {
            finding.why = "it was not allowed while learning".into();
        }
        let refused = summary::groups(&record, &self.guide).into_iter().filter(|group| !group.is_probe).map(|group| {
            let line = group.statement.as_ref().map(|line| format!("; it would take `{line}`")).unwrap_or_default();
            group.sentence(self.guide.policy) + &line
        });
        let is_loss = |need: &&Need| match need.operation {
            Operation::Look => false,
            Operation::MakeDirectory => need.kind == Kind::Absent && Some(&need.path) != self.generous.cache.as_ref(),
            _ => true,
        };
        let left: BTreeSet<_> = self.wanted.iter().map(|touch| &touch.need).filter(is_loss).collect();
        let left = left.into_iter().map(|need| {
            format!(
                "it was allowed to {} `{}`, which this profile leaves out",
                need.operation.verb(),
                policy.show(&need.path)
            )
        });
        Ok([shorten(refused.collect()), shorten(left.collect())].concat())
    }
}

fn shorten(mut remarks: Vec<String>) -> Vec<String> {
    let rest = remarks.drain(MOST_REMARKS.min(remarks.len())..).count();
    remarks.extend((rest > 0).then(|| format!("and {} of the kind", count(rest, "more remark"))));
    remarks
}
