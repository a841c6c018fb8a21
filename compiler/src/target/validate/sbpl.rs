//! Compares what an SBPL profile allows on each witness with the evaluator's view.

use super::witness::{Id, Witnesses, stops};
use super::{Mismatch, holds};
use crate::eval::{Evaluator, Reading, View};
use crate::host::FileKind;
use crate::ir::{Access, GrantKind, Policy, Rule, Search};
use crate::path::AbsPath;
use crate::target::Session;
use crate::target::grade::{Grade, Grades};
use crate::target::seatbelt::model::{Kinds, Operation, Profile};

/// What sets a witness apart from others with the same view.
#[derive(Clone, Copy, Default)]
struct Marks {
    /// Its metadata is needed to get to something.
    way: bool,
    /// It is the source of an exposure: Seatbelt has nowhere to put a copy.
    exposed: bool,
    /// It must not be moved or replaced.
    pinned: bool,
    /// As a directory it must not be moved, since a glob names it.
    named: bool,
    /// Git would obey it.
    redirect: bool,
}

struct Comparison<'a> {
    effective: &'a Evaluator<'a>,
    session: &'a Session,
    profile: &'a Profile<'a>,
    globs: Vec<&'a Search>,
    /// The globs that are graded `launch`.
    unsealed: Vec<&'a Search>,
}

struct Marker {
    witnesses: Witnesses,
    marks: Vec<Marks>,
}

impl Marker {
    fn mark(&mut self, path: &AbsPath, set: fn(&mut Marks)) -> Id {
        let id = self.witnesses.add(path);
        self.marks.resize(self.witnesses.len(), Marks::default());
        self.marks.get_mut(id).into_iter().for_each(set);
        id
    }

    fn mark_above(&mut self, path: &AbsPath, set: fn(&mut Marks)) {
        let id = self.mark(path, |_| {});
        for above in self.witnesses.lineage(Some(id)).skip(1) {
            self.marks.get_mut(above).into_iter().for_each(set);
        }
    }

    fn mark_through(&mut self, path: &AbsPath, set: fn(&mut Marks)) {
        self.mark(path, set);
        self.mark_above(path, set);
    }

    fn grants(&mut self, effective: &Evaluator<'_>, session: &Session) {
        let policy = effective.policy();
        for grant in policy.grants.iter().filter(|grant| grant.present) {
            let (path, view) = (&grant.route.path, effective.view(&grant.route.path));
            let source = grant.exposure().map(|exposure| &exposure.from);
            for route in source.into_iter().chain([&grant.route]).filter(|_| effective.shows(path)) {
                self.mark_above(&route.path, |marks| marks.way = true);
                stops(route).for_each(|stop| self.mark_through(stop, |marks| marks.way = true));
            }
            if effective.verdict(path).socket.is_some() {
                self.mark(path, |marks| marks.way = true);
            }
            let copied = source.filter(|_| view == View::Copy && !session.withheld.contains(path));
            if let Some(from) = copied.filter(|from| policy.kind(&from.path) == Some(FileKind::File)) {
                self.mark(&from.path, |marks| marks.exposed = true);
            }
            // The path is closed, so it is held like a cap.
            if matches!(grant.kind, GrantKind::Scratch) {
                self.mark_above(path, |marks| marks.pinned = true);
            }
            // A writable root could be swapped for a symlink.
            if view == View::Write && path.parent().is_some_and(|parent| effective.view(&parent) != View::Write) {
                self.mark(path, |marks| marks.pinned = true);
            }
        }
    }

    fn caps(&mut self, effective: &Evaluator<'_>) {
        let policy = effective.policy();
        for hold in holds::all(effective) {
            hold.roots.iter().for_each(|root| self.mark_above(root, |marks| marks.pinned = true));
            let base = hold.is_glob.then_some(&hold.route.path);
            stops(hold.route).chain(base).for_each(|stop| self.mark_through(stop, |marks| marks.pinned = true));
            let Rule::Cap(id) = hold.rule else { continue };
            let Some(search) = policy.caps.get(id).and_then(|cap| cap.search.as_ref()) else { continue };
            for glob in search.except.iter().chain([&search.pattern]) {
                for deep in ["", "some/depth"] {
                    self.mark(&glob.example(deep), |_| {});
                }
            }
            // With nothing in place of `**`, the pattern names each directory above its example.
            let example = search.pattern.example("");
            if search.deepest_hit(&example) == Some(example.bytes().len())
                && !policy.grants.iter().any(|grant| grant.opens.contains(&id))
            {
                self.mark_above(&example, |marks| marks.named = true);
            }
        }
        for redirect in policy.repositories.iter().flat_map(|repository| &repository.redirects) {
            self.mark(redirect, |marks| marks.redirect = true);
        }
    }
}

pub(super) fn compare(
    policy: &Policy,
    session: &Session,
    profile: &Profile<'_>,
    grades: &Grades,
) -> Result<(), Mismatch> {
    let effective = Evaluator::new(policy, Reading::Effective);
    let mut marker = Marker { witnesses: Witnesses::of(policy), marks: Vec::new() };
    marker.grants(&effective, session);
    marker.caps(&effective);
    // On macOS nearly every path may be spelled through the last three, which are links.
    let usual = ["/dev", "/etc", "/tmp", "/var"].map(AbsPath::new);
    for path in usual.iter().chain([&policy.workdir]).chain(&session.scratch) {
        marker.mark_through(path, |marks| marks.way = true);
    }
    if let Some(scratch) = &session.scratch {
        marker.mark(scratch, |marks| marks.pinned = true);
    }
    let mut mention = |path: &AbsPath| _ = marker.mark(path, |_| {});
    // Another terminal of the user's, which a regex must leave closed.
    session.terminal.iter().chain(&["/dev/null", "/dev/ttys999"].map(AbsPath::new)).for_each(&mut mention);
    profile.rules.iter().flat_map(|rule| &rule.filters).for_each(|filter| filter.paths(&mut mention));

    let globs = policy.caps.iter().filter_map(|cap| cap.search.as_deref()).collect();
    let unsealed = policy.caps.iter().enumerate().filter(|(id, _)| grades.of(Rule::Cap(*id)) >= Grade::Launch);
    let unsealed = unsealed.filter_map(|(_, cap)| cap.search.as_deref()).collect();
    let comparison = Comparison { effective: &effective, session, profile, globs, unsealed };
    for ((_, path), marks) in marker.witnesses.iter().zip(&marker.marks) {
        comparison.witness(path, *marks)?;
        comparison.witness(&marker.witnesses.fresh_child(path), Marks::default())?;
    }
    Ok(())
}

fn is_terminal(path: &AbsPath) -> bool {
    path.bytes().strip_prefix(b"/dev/ttys").is_some_and(|number| number.iter().all(u8::is_ascii_digit))
}

impl Comparison<'_> {
    fn witness(&self, path: &AbsPath, marks: Marks) -> Result<(), Mismatch> {
        let view = self.effective.view(path);
        if view == View::System && path.bytes() != b"/dev/null" {
            return Ok(());
        }
        let access = match view {
            _ if self.session.scratch.as_ref().is_some_and(|scratch| path.is_within(scratch)) => Access::Write,
            View::Read | View::Write => view.on_host(),
            View::Hidden | View::Copy | View::Device | View::Scratch | View::FrozenScratch | View::System => {
                Access::None
            }
        };
        let device = matches!(view, View::Device | View::System);
        let stream = device || self.session.terminal.as_ref() == Some(path);
        let (read, write) = (access >= Access::Read, access == Access::Write && !marks.redirect);
        let opened = read || stream || marks.exposed;
        let exactly = |allowed| (Kinds::all_if(allowed), Kinds::all_if(allowed));
        let between = |least, most| (Kinds::all_if(least), Kinds::all_if(most));
        let movable = Kinds::all_if(write && !marks.pinned);
        // Only a symlink could lead a rule astray, where the host has nothing yet.
        let creatable = match write && marks.pinned && !self.effective.policy().exists(path) {
            true => Kinds::ALL.without(Kinds::SYMLINK),
            false => movable,
        };
        let directory_if = |condition| if condition { Kinds::DIRECTORY } else { Kinds::NONE };
        let may_be_named =
            self.globs.iter().any(|glob| glob.pattern.segments.len() > 1 && path.is_beneath(&glob.pattern.base));
        let unlinked = movable.without(directory_if(marks.named));
        // Cloning a directory copies what is denied beneath it.
        let cloned = Kinds::all_if(read).without(Kinds::DIRECTORY);
        let matches = self.profile.at(path);
        for (operation, (least, most)) in [
            (Operation::ReadData, exactly(opened || path.is_root())),
            (Operation::ReadMetadata, exactly(opened || marks.way)),
            (Operation::ReadXattr, exactly(opened)),
            (Operation::Exec, between(read, read || device)),
            (Operation::Map, between(read, read || device)),
            (Operation::Clone, (cloned, cloned)),
            (Operation::WriteData, exactly(write || stream)),
            (Operation::WriteMode, exactly(write)),
            (Operation::Ioctl, between(device, device || is_terminal(path))),
            (Operation::Create, (movable, creatable)),
            (Operation::Unlink, (unlinked.without(directory_if(may_be_named)), unlinked)),
            (Operation::Link, (movable, movable)),
        ] {
            let allowed = matches.allowed(operation);
            // The root cannot be created, moved or linked, whatever the rules say.
            let moot = path.is_root() && matches!(operation, Operation::Create | Operation::Unlink | Operation::Link);
            let (wanted, found) =
                if allowed.without(most) != Kinds::NONE && !(moot && write) && !self.may_allow_more(path) {
                    ("deny", "allow")
                } else if least.without(allowed) != Kinds::NONE && !moot && !self.may_deny_more(path) {
                    ("allow", "deny")
                } else {
                    continue;
                };
            return Err(Mismatch::at(format!("`{}` on `{path}`", operation.name()), wanted, found));
        }
        Ok(())
    }

    /// A regex cannot tell an exception above a match from one beneath it, so the second opens a
    /// match that was not there at launch. The grade has to say so.
    fn may_allow_more(&self, path: &AbsPath) -> bool {
        self.unsealed.iter().any(|glob| {
            glob.deepest_hit(path).is_some()
                && glob.excepted_from(path).is_some()
                && !glob.matches.iter().any(|found| {
                    path.is_within(found) && self.effective.policy().kind(found) == Some(FileKind::Directory)
                })
        })
    }

    /// A deny is spelled in each Unicode form, and a regex errs towards denying: on characters
    /// outside ASCII, and in what an override leaves of a match. Beneath a device nothing exists.
    fn may_deny_more(&self, path: &AbsPath) -> bool {
        !path.bytes().is_ascii()
            || path.ancestors().any(|above| self.effective.view(&above) == View::Device)
            || self.globs.iter().any(|glob| glob.deepest_hit(path).is_some())
    }
}
