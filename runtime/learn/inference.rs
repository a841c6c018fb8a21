//! From what a command did to the profile that allows it.
//!
//! Each step compiles the draft, and asks it what it would still refuse. So a block is chosen by what
//! it grants on this host, and what no line covers in the end is said.

use std::collections::BTreeSet;

use sbxc_compiler::eval::{Evaluator, Reading, View};
use sbxc_compiler::ir::{Access, Grant, GrantKind, GrantOrigin, Policy};
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::text::{count, quoted};

use super::draft::{DRAFT, Draft, DraftCompiler, Item};
use super::policy::{LearningPolicy, writing};
use crate::launch::LaunchError;
use crate::notify::Operation;
use crate::profiles::BUILT_IN;
use crate::trace::access::{AccessCheck, PathUse, RefusalCause};
use crate::trace::advisor::{Advisor, GrantLine, GrantVerb, Need, PathKind};
use crate::trace::record::{Record, Resource};
use crate::trace::summary::{self, is_routine};

/// Of each kind: what was refused while learning, and what is left out of the result.
const MAX_REMARKS: usize = 5;

struct Inference<'a> {
    compiler: &'a DraftCompiler<'a>,
    learning: &'a LearningPolicy,
    record: &'a Record,
    advisor: Advisor<'a>,
    draft: Draft,
    /// What the draft would still refuse.
    wanted: Vec<&'a PathUse>,
}

/// The profile, and what its reader has to know.
pub(crate) fn infer(
    compiler: &DraftCompiler<'_>,
    learning: &LearningPolicy,
    record: &Record,
) -> Result<(Draft, Vec<String>), LaunchError> {
    let system = (!compiler.has_base()).then_some("std/system");
    let draft = Draft { blocks: system.into_iter().chain(["std/credentials"]).collect(), ..Draft::default() };
    let advisor = Advisor::new(&learning.policy, compiler.machine());
    let wanted = worth_granting(record, &advisor);
    let mut inference = Inference { compiler, learning, record, advisor, draft, wanted };
    while inference.add_block()? {}
    inference.add_writes()?;
    // Most of what is only looked at lies on the way to what is read, and a link is only seen
    // through once its directory is granted.
    for with_lookups in [false, true, true] {
        inference.add_reads(with_lookups)?;
    }
    inference.add_the_rest()?;
    let remarks = inference.remarks()?;
    Ok((inference.draft, remarks))
}

/// Leaves out what a program asks in passing.
fn worth_granting<'a>(record: &'a Record, advisor: &Advisor<'_>) -> Vec<&'a PathUse> {
    let listings = record.path_uses.iter().filter(|path_use| path_use.need.operation == Operation::List);
    let listed: BTreeSet<_> =
        listings.map(|path_use| &path_use.need.path).filter(|path| advisor.is_shared(path)).collect();
    let is_idle = |Need { path, operation, .. }: &Need| match operation {
        Operation::TestWrite => true,
        Operation::Stat if *path == advisor.policy.workdir => false,
        Operation::Stat
            if advisor.search_path.contains(path) || path.parent().is_some_and(|up| listed.contains(&up)) =>
        {
            true
        }
        _ => operation.access() == Access::Read && is_routine(path),
    };
    record.path_uses.iter().filter(|path_use| !is_idle(&path_use.need)).collect()
}

fn is_write(path_use: &PathUse) -> bool {
    path_use.need.operation.access() == Access::Write
}

impl<'a> Inference<'a> {
    fn refused_by(&self, policy: &Policy) -> Vec<&'a PathUse> {
        let access = AccessCheck::new(policy);
        self.wanted.iter().copied().filter(|path_use| !access.refusals(path_use, &self.advisor).is_empty()).collect()
    }

    fn recompile(&mut self) -> Result<Policy, LaunchError> {
        let policy = self.compiler.compile(&self.draft)?;
        self.wanted = self.refused_by(&policy);
        Ok((*policy).clone())
    }

    /// Adds the block that settles most, and of those the smallest. Says whether there was one.
    fn add_block(&mut self) -> Result<bool, LaunchError> {
        let present = self.recompile()?;
        let weight = |path_uses: &[&PathUse]| {
            path_uses.iter().filter(|path_use| path_use.need.operation != Operation::Stat).count()
        };
        let score = |name: &'static str| {
            let mut larger = self.draft.clone();
            larger.blocks.push(name);
            let policy =
                self.compiler.compile(&larger).ok().filter(|policy| self.adds_only_what_is_used(&present, policy))?;
            Some((weight(&self.refused_by(&policy)), policy.grants.len(), name))
        };
        // Two blocks only gather others, so they would win with much that was not used.
        let is_block = |name: &&str| name.starts_with("std/") && !["std/tool", "std/toolchains"].contains(name);
        let blocks = BUILT_IN.iter().map(|(name, _)| *name).filter(is_block);
        let best = blocks.filter_map(score).min().filter(|(left, ..)| *left < weight(&self.wanted));
        self.draft.blocks.extend(best.map(|(.., name)| name));
        Ok(best.is_some())
    }

    /// A block may bring more to read, but no host, no override, and no write that was not wanted.
    fn adds_only_what_is_used(&self, before: &Policy, after: &Policy) -> bool {
        let privileges = |policy: &Policy| {
            let network = &policy.network;
            let overrides = policy.grants.iter().filter(|grant| grant.is_override()).count();
            let secrets = policy.environment.keep.iter().filter(|keep| keep.because.is_some()).count();
            (
                overrides,
                secrets,
                network.any.iter().count()
                    + network.host_rules().count()
                    + network.secrets.len()
                    + network.listen.len(),
            )
        };
        let had = Evaluator::new(before, Reading::Written);
        let is_justified = |Grant { kind, origin, route, .. }: &Grant| {
            !matches!((kind, origin), (GrantKind::Write, GrantOrigin::Written))
                || had.view(&route.path) == View::WRITE
                || self.wanted.iter().any(|path_use| is_write(path_use) && path_use.need.path.is_within(&route.path))
        };
        privileges(before) == privileges(after) && after.grants.iter().all(is_justified)
    }

    fn item(&self, line: &GrantLine) -> Item {
        let (policy, (keyword, _)) = (self.advisor.policy, self.advisor.words(line));
        match line.verb {
            // It may become a repository yet.
            GrantVerb::Write if line.path == policy.project => Item::new("git write", policy.quote(&line.path)),
            GrantVerb::Write if keyword == "write" => writing(&line.path, policy),
            _ => Item::new(keyword, policy.quote(&line.path)),
        }
    }

    /// Nothing is made writable that was not so while learning, but for a program's own cache.
    fn add_writes(&mut self) -> Result<(), LaunchError> {
        let (learning, evaluator) = (self.learning, Evaluator::new(&self.learning.policy, Reading::Effective));
        let (mut lines, mut cached) = (BTreeSet::new(), Vec::new());
        for PathUse { need, .. } in self.wanted.iter().filter(|path_use| is_write(path_use)) {
            let Some(grant) = evaluator.verdict(&need.path).grant.and_then(|id| learning.policy.grants.get(id)) else {
                continue;
            };
            let path = grant.route.path.clone();
            match (&grant.kind, &grant.origin) {
                (GrantKind::Scratch, _) if Some(&path) == learning.cache.as_ref() => cached.push(need),
                (GrantKind::Scratch, _) => drop(lines.insert(GrantLine { verb: GrantVerb::Scratch, path })),
                (GrantKind::Write, GrantOrigin::Git { .. }) => {
                    lines.insert(GrantLine { verb: GrantVerb::Write, path: learning.policy.project.clone() });
                }
                (GrantKind::Write, _) => drop(lines.insert(GrantLine { verb: GrantVerb::Write, path })),
                _ => {}
            }
        }
        if let Some(cache) = &learning.cache {
            // `mkdir -p` names the cache itself, and a directory that was removed again had a made-up name.
            cached.retain(|need| need.path != *cache);
            let removed: BTreeSet<_> =
                cached.iter().filter(|need| need.operation == Operation::Remove).map(|it| &it.path).collect();
            let own = |line: &GrantLine| {
                line.verb == GrantVerb::Write && line.path.is_beneath(cache) && !removed.contains(&line.path)
            };
            let scratch = GrantLine { verb: GrantVerb::Scratch, path: cache.clone() };
            lines.extend(
                self.advisor
                    .fold(&cached)
                    .into_iter()
                    .map(|line| line.ok().filter(own).unwrap_or_else(|| scratch.clone())),
            );
        }
        let is_inside =
            |path: &AbsPath| lines.iter().any(|line| line.verb == GrantVerb::Write && path.is_beneath(&line.path));
        let protections = learning.protections.iter().filter(|(path, _)| is_inside(path)).map(|(_, item)| item.clone());
        let items: Vec<_> = lines.iter().map(|line| self.item(line)).chain(protections).collect();
        self.compiler.extend(&mut self.draft, &items);
        Ok(())
    }

    /// What the draft lacks for each use of a path that it refuses, where the base does not say no on purpose.
    fn lacks(&self, policy: &Policy) -> Vec<Need> {
        let access = AccessCheck::new(policy);
        let refusals = self.wanted.iter().flat_map(|path_use| access.refusals(path_use, &self.advisor));
        refusals.filter(|(_, cause)| !matches!(cause, RefusalCause::Closed(_))).map(|(need, _)| need).collect()
    }

    fn add_reads(&mut self, with_lookups: bool) -> Result<(), LaunchError> {
        let policy = self.recompile()?;
        let needs = self.lacks(&policy);
        let is_due = |need: &&Need| {
            need.operation.access() == Access::Read && (with_lookups || need.operation != Operation::Stat)
        };
        let lines: BTreeSet<_> =
            self.advisor.fold(&needs.iter().filter(is_due).collect::<Vec<_>>()).into_iter().flatten().collect();
        let items: Vec<_> = lines.iter().map(|line| self.item(line)).collect();
        self.compiler.extend(&mut self.draft, &items);
        Ok(())
    }

    /// Hosts and variables, and no `use` that another implies.
    fn add_the_rest(&mut self) -> Result<(), LaunchError> {
        let policy = self.recompile()?;
        let unlisted = self.record.hosts.iter().filter(|host| policy.network.verdict(host).passes().is_none());
        let mut items: Vec<_> = unlisted.map(|host| Item::new("connect", format!("\"{host}\""))).collect();
        let is_visited =
            |place: &AbsPath| self.record.path_uses.iter().any(|path_use| path_use.need.path.is_within(place));
        for name in self.learning.variables.iter().filter(|name| policy.environment.kept_by(name).is_none()) {
            let pointer = self.learning.pointers.iter().find(|(pointer, _)| pointer == name);
            if pointer.is_none_or(|(_, places)| places.iter().any(is_visited)) {
                items.push(Item::new("env keep", quoted(name)));
            }
        }
        self.compiler.extend(&mut self.draft, &items);

        if Evaluator::new(&policy, Reading::Effective).view(&policy.project) == View::WRITE {
            self.draft.blocks.push("std/autorun");
        }
        let policy = self.compiler.compile(&self.draft)?;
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

    fn remarks(&mut self) -> Result<Vec<String>, LaunchError> {
        let policy = self.recompile()?;
        let access = AccessCheck::new(&policy);
        // What the scratch cache hid is no loss where the result grants it.
        let mut record = Record {
            findings: self.record.findings.clone(),
            executed: self.record.executed.clone(),
            ..Record::default()
        };
        record.findings.retain(|resource, (finding, _)| match resource {
            Resource::Path(need) => {
                finding.is_closed
                    || !access.refusals(&PathUse { need: need.clone(), links: Vec::new() }, &self.advisor).is_empty()
            }
            Resource::Host(_) => true,
        });
        // The result has no such line to point at.
        let findings = record.findings.values_mut().map(|(finding, _)| finding);
        for finding in findings.filter(|finding| finding.source.as_ref().is_some_and(|at| at.source.name == DRAFT)) {
            finding.why = "it was not allowed while learning".into();
        }
        let refused =
            summary::groups(&record, &self.advisor).into_iter().filter(|group| !group.is_probe).map(|group| {
                let line = group.statement.as_ref().map(|line| format!("; it would take `{line}`")).unwrap_or_default();
                group.sentence(self.advisor.policy) + &line
            });
        let is_loss = |need: &&Need| match need.operation {
            Operation::Stat => false,
            Operation::MakeDirectory => {
                need.kind == PathKind::Absent && Some(&need.path) != self.learning.cache.as_ref()
            }
            _ => true,
        };
        let left: BTreeSet<_> = self.wanted.iter().map(|path_use| &path_use.need).filter(is_loss).collect();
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
    let rest = remarks.drain(MAX_REMARKS.min(remarks.len())..).count();
    if rest > 0 {
        remarks.push(format!("and {} of the kind", count(rest, "more remark")));
    }
    remarks
}
