//! Diagnostics for rules that are valid, but are unlikely to do what their author meant.

mod out_of_reach;
mod project;
mod runs_later;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

pub use self::runs_later::places_that_run_later;
use crate::diagnostic::{Code, Diagnostic, Report};
use crate::eval::{Evaluator, Reading, View};
use crate::host::{FileKind, Host, Os};
use crate::ir::{
    Absence, Access, Cap, CapId, CapKind, CapOrigin, Grant, GrantKind, GrantOrigin, Policy, Subject, Trust,
};
use crate::path::AbsPath;
use crate::resolve::{Inputs, may_open};
use crate::source::FileId;

pub(crate) fn check(policy: &Policy, host: &dyn Host, inputs: &Inputs, report: &mut Report) {
    let evaluator = Evaluator::new(policy, Reading::Written);
    let mut openings = BTreeMap::<_, Vec<_>>::new();
    for grant in policy.grants.iter().filter(|grant| !grant.opens.is_empty()) {
        openings.entry(&grant.route.path).or_default().push(grant);
    }
    let unwritable = policy.expectations.iter().filter_map(|expected| match &expected.subject {
        Subject::Path { access: Access::Write, path } if !expected.can => Some((expected.place.file(), path)),
        _ => None,
    });
    let lints = Lints { policy, evaluator, openings, unwritable: unwritable.collect() };
    report.extend(lints.denied_project());
    if inputs.project.is_none() {
        report.extend(
            project::beneath_profile(policy, host).or_else(|| out_of_reach::repository(&lints.evaluator, host)),
        );
    }
    report.extend(out_of_reach::borrowed_objects(&lints.evaluator, host));
    report.extend(out_of_reach::linked_settings(&lints.evaluator));
    for grant in &policy.grants {
        if report.is_full() {
            return;
        }
        report.extend(lints.swallowed(grant).or_else(|| lints.single_file(grant)));
    }
    report.extend(policy.caps.iter().filter_map(|cap| lints.far_placeholder(cap)));
    lints.dropped_variables(report);
    runs_later::check(policy, host, report);
}

struct Lints<'a> {
    policy: &'a Policy,
    evaluator: Evaluator<'a>,
    openings: BTreeMap<&'a AbsPath, Vec<&'a Grant>>,
    /// What each file says `expect cannot write` of.
    unwritable: BTreeSet<(FileId, &'a AbsPath)>,
}

impl Lints<'_> {
    fn denied_project(&self) -> Option<Diagnostic> {
        let verdict = self.evaluator.verdict(&self.policy.project);
        let cap = self.policy.caps.get(verdict.cap_below(Access::Read)?)?;
        Some(
            Diagnostic::new(Code::DeniedProject, format!("the project, `{}`, is denied", self.policy.project))
                .at(&cap.place, "this covers it")
                .help("work in another directory, pass `--project DIR`, or carve the project out of the `deny`"),
        )
    }

    /// Whether anything opens `cap` at, above or beneath `path`.
    fn is_opened(&self, cap: CapId, path: &AbsPath) -> bool {
        let above = path.ancestors().filter_map(|above| self.openings.get(&above));
        let beneath = self.openings.range::<&AbsPath, _>(path..).take_while(|(at, _)| at.is_within(path));
        above.chain(beneath.map(|(_, grants)| grants)).flatten().any(|grant| grant.opens.contains(&cap))
    }

    /// A grant that a `deny` covers whole, so that it has no effect.
    fn swallowed(&self, grant: &Grant) -> Option<Diagnostic> {
        let (policy, path) = (self.policy, &grant.route.path);
        let dropped = grant.is_override() && !grant.present && grant.opens.is_empty() && policy.exists(path);
        if dropped
            || matches!(
                grant.origin,
                GrantOrigin::Git { .. } | GrantOrigin::GitSetting { .. } | GrantOrigin::Default | GrantOrigin::BuiltIn
            )
        {
            return None;
        }
        let own = |cap: &Cap| cap.place.file() == grant.place.file();
        let swallowing = self.evaluator.caps_over(path).into_iter().filter(|(id, cap)| {
            (cap.kind, &cap.origin, cap.trust) == (CapKind::Deny, &CapOrigin::Written, Trust::Trusted)
                && (own(cap) || may_open(policy, grant, cap))
                && !self.is_opened(*id, path)
        });
        let (_, cap) = swallowing.min_by_key(|(_, cap)| cap.place.is_later_cap())?;
        let (verb, tail) = match &grant.kind {
            GrantKind::Expose(_) => ("expose", " or warn"),
            GrantKind::Read => ("read", ""),
            GrantKind::Socket => ("socket", ""),
            GrantKind::Write | GrantKind::Scratch | GrantKind::Device => ("write", ""),
        };
        let inner = path.strip(&cap.route.path).filter(|inner| !inner.is_empty() && cap.search.is_none());
        let help = match inner {
            _ if !own(cap) => {
                format!("to open it on purpose, write `override {verb} {}{tail} because \"…\"`", policy.quote(path))
            }
            _ if verb == "socket" => "put the `deny` in a file that this one uses, and write `override socket`".into(),
            Some(inner) => format!(
                "to open it on purpose, carve it out: `deny {} {{ {verb} {}{tail} }}`",
                policy.quote(&cap.route.path),
                crate::text::quoted(inner)
            ),
            None if cap.search.is_some() => {
                format!("to open it on purpose, add `except {}` to the glob", policy.quote(path))
            }
            None => "remove the grant or the `deny`".into(),
        };
        let message = format!("`{}` is denied, so this grant has no effect", policy.show(path));
        Some(
            Diagnostic::new(if cap.place.is_later_cap() { Code::NoEffect } else { Code::Swallowed }, message)
                .at(&grant.place, "granted here")
                .at(&cap.place, "denied here")
                .help(help),
        )
    }

    fn single_file(&self, grant: &Grant) -> Option<Diagnostic> {
        let path = &grant.route.path;
        let is_file = matches!(grant.kind, GrantKind::Write) && self.policy.kind(path) == Some(FileKind::File);
        let parent = path.parent().filter(|parent| is_file && self.evaluator.view(parent) != View::WRITE)?;
        // An `expect cannot write` in the directory, from the same author, rules out the advice below.
        let file = grant.place.file();
        let next = self.unwritable.range((Bound::Excluded((file, &parent)), Bound::Unbounded)).next();
        if next.is_some_and(|(of, path)| *of == file && path.is_beneath(&parent)) {
            return None;
        }
        let message = format!("`{}` can be rewritten in place, but not replaced", self.policy.show(path));
        Some(Diagnostic::new(Code::FileWrite, message).at(&grant.place, "a single file").help(format!(
            "a program that saves by rename needs the directory: `write {}`",
            self.policy.quote(&parent)
        )))
    }

    /// A cap whose placeholder would stand outside the project, where other programs may trip over it.
    fn far_placeholder(&self, cap: &Cap) -> Option<Diagnostic> {
        let (policy, path) = (self.policy, &cap.route.path);
        let candidate = policy.os == Os::Linux
            && (&cap.origin, cap.absence) == (&CapOrigin::Written, Absence::Placeholder)
            && !policy.exists(path)
            && !path.is_within(&policy.project);
        if !candidate {
            return None;
        }
        let holder = path.ancestors().find(|above| policy.exists(above))?;
        (self.evaluator.view(&holder) == View::WRITE).then(|| {
            let message = format!(
                "`{}` is absent, so an empty directory stands there during each run that has no broker",
                policy.show(path)
            );
            Diagnostic::new(Code::FarPlaceholder, message)
                .at(&cap.place, "a placeholder outside the project")
                .help("add `existing` if programs expect a file there, or `materialise` if the profile owns it")
        })
    }

    fn dropped_variables(&self, report: &mut Report) {
        let environment = &self.policy.environment;
        let kept = environment.keep.iter().filter(|keep| keep.name.is_literal()).map(|k| (&k.name.0, &k.place));
        let set = environment.set.iter().chain(&environment.default).map(|(name, a)| (name, &a.place));
        for ((name, place), secret) in set.clone().filter_map(|it| Some((it, environment.secrets.get(it.0)?))) {
            report.push(
                Diagnostic::new(Code::NoEffect, format!("`{name}` holds a secret's dummy, so this has no effect"))
                    .at(place, "set here")
                    .at(secret, "a secret here")
                    .help("remove one of the two"),
            );
        }
        for (name, place) in kept.chain(set).filter(|(name, _)| !environment.secrets.contains_key(*name)) {
            let Some(drop) = environment.dropped_by(name.as_bytes()) else { continue };
            let help = match self.policy.uses(place.file(), drop.place.file()) {
                true => format!("to pass it on purpose, write `override env keep \"{name}\" because \"…\"`"),
                false if place.file() == drop.place.file() => "remove one of the two".into(),
                false => continue,
            };
            report.push(
                Diagnostic::new(Code::NoEffect, format!("`{name}` is dropped, so this has no effect"))
                    .at(place, "passed here")
                    .at(&drop.place, "dropped here")
                    .help(help),
            );
        }
    }
}
