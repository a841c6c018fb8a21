//! Compares what an SBPL profile allows on each witness with the evaluator's view.

use super::model::{Kinds, SbplModel, SbplOperation};
use crate::backend::LaunchFacts;
use crate::backend::grade::{Grade, Grades};
use crate::eval::{Backing, Evaluator, Reading, View};
use crate::host::FileKind;
use crate::ir::{Access, GrantKind, PathRule, Policy, Search};
use crate::path::AbsPath;
use crate::validate::witness::{Id, Witnesses, stops};
use crate::validate::{Mismatch, pins};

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
    /// A standard stream is open on it, so its metadata is no secret.
    stream: bool,
    /// Git would obey it.
    redirect: bool,
}

struct Comparison<'a> {
    effective: &'a Evaluator<'a>,
    launch: &'a LaunchFacts,
    profile: &'a SbplModel<'a>,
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
        if let Some(marks) = self.marks.get_mut(id) {
            set(marks);
        }
        id
    }

    fn mark_above(&mut self, path: &AbsPath, set: fn(&mut Marks)) {
        let id = self.mark(path, |_| {});
        for above in self.witnesses.lineage(Some(id)).skip(1) {
            if let Some(marks) = self.marks.get_mut(above) {
                set(marks);
            }
        }
    }

    fn mark_through(&mut self, path: &AbsPath, set: fn(&mut Marks)) {
        self.mark(path, set);
        self.mark_above(path, set);
    }

    fn grants(&mut self, effective: &Evaluator<'_>, launch: &LaunchFacts) {
        let policy = effective.policy();
        for grant in policy.grants.iter().filter(|grant| grant.present) {
            let (path, view) = (&grant.route.path, effective.view(&grant.route.path));
            let source = grant.exposure().map(|exposure| &exposure.from);
            if effective.shows(path) {
                for route in source.into_iter().chain([&grant.route]) {
                    self.mark_above(&route.path, |marks| marks.way = true);
                    stops(route).for_each(|stop| self.mark_through(stop, |marks| marks.way = true));
                }
            }
            if effective.verdict(path).socket.is_some() {
                self.mark(path, |marks| marks.way = true);
            }
            let is_copied = view == View::COPY && !launch.withheld.contains(path);
            if is_copied && let Some(from) = source.filter(|from| policy.kind(&from.path) == Some(FileKind::File)) {
                self.mark(&from.path, |marks| marks.exposed = true);
            }
            // The path is closed, so it is held like a cap.
            if matches!(grant.kind, GrantKind::Scratch) {
                self.mark_above(path, |marks| marks.pinned = true);
            }
            // A writable root could be swapped for a symlink.
            if view == View::WRITE && path.parent().is_some_and(|parent| effective.view(&parent) != View::WRITE) {
                self.mark(path, |marks| marks.pinned = true);
            }
        }
    }

    fn caps(&mut self, effective: &Evaluator<'_>) {
        let policy = effective.policy();
        for restriction in pins::all(effective) {
            restriction.roots.iter().for_each(|root| self.mark_above(root, |marks| marks.pinned = true));
            let base = restriction.is_glob.then_some(&restriction.route.path);
            stops(restriction.route).chain(base).for_each(|stop| self.mark_through(stop, |marks| marks.pinned = true));
            let PathRule::Cap(id) = restriction.rule else { continue };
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
    launch: &LaunchFacts,
    profile: &SbplModel<'_>,
    grades: &Grades,
) -> Result<(), Mismatch> {
    let effective = Evaluator::new(policy, Reading::Effective);
    let mut marker = Marker { witnesses: Witnesses::of(policy), marks: Vec::new() };
    marker.grants(&effective, launch);
    marker.caps(&effective);
    // On macOS nearly every path may be spelled through the last three, which are links.
    let usual = ["/dev", "/etc", "/tmp", "/var"].map(AbsPath::new);
    for path in usual.iter().chain([&policy.workdir]).chain(&launch.scratch) {
        marker.mark_through(path, |marks| marks.way = true);
    }
    if let Some(scratch) = &launch.scratch {
        marker.mark(scratch, |marks| marks.pinned = true);
    }
    for file in &launch.stream_files {
        marker.mark(file, |marks| marks.stream = true);
    }
    let mut mention = |path: &AbsPath| _ = marker.mark(path, |_| {});
    // Another terminal of the user's, which a regex must leave closed.
    launch.terminal.iter().chain(&["/dev/null", "/dev/ttys999"].map(AbsPath::new)).for_each(&mut mention);
    profile.rules.iter().flat_map(|rule| &rule.filters).for_each(|filter| filter.paths(&mut mention));

    let globs = policy.caps.iter().filter_map(|cap| cap.search.as_deref()).collect();
    let unsealed = policy.caps.iter().enumerate().filter(|(id, _)| grades.of(PathRule::Cap(*id)) >= Grade::Launch);
    let unsealed = unsealed.filter_map(|(_, cap)| cap.search.as_deref()).collect();
    let comparison = Comparison { effective: &effective, launch, profile, globs, unsealed };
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
        if view == View::SYSTEM && path.bytes() != b"/dev/null" {
            return Ok(());
        }
        let in_scratch = self.launch.scratch.as_ref().is_some_and(|scratch| path.is_within(scratch));
        let own = if self.effective.policy().has_scratch() { Access::Write } else { Access::Read };
        let access = if in_scratch { own.max(view.on_host_tree()) } else { view.on_host_tree() };
        let device = matches!(view.backing, Backing::Device | Backing::System);
        let stream = device || self.launch.terminal.as_ref() == Some(path);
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
            (SbplOperation::ReadData, exactly(opened || path.is_root() || path.bytes() == b"/dev")),
            (SbplOperation::ReadMetadata, between(opened || marks.way, opened || marks.way || marks.stream)),
            (SbplOperation::ReadXattr, exactly(opened)),
            (SbplOperation::Exec, between(read, read || device)),
            (SbplOperation::Map, between(read, read || device)),
            (SbplOperation::Clone, (cloned, cloned)),
            (SbplOperation::WriteData, exactly(write || stream)),
            (SbplOperation::WriteMode, exactly(write)),
            (SbplOperation::Ioctl, between(device, device || is_terminal(path))),
            (SbplOperation::Create, (movable, creatable)),
            (SbplOperation::Unlink, (unlinked.without(directory_if(may_be_named)), unlinked)),
            (SbplOperation::Link, (movable, movable)),
        ] {
            let allowed = matches.allowed(operation);
            // The root cannot be created, moved or linked, whatever the rules say.
            let moot = path.is_root()
                && matches!(operation, SbplOperation::Create | SbplOperation::Unlink | SbplOperation::Link);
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
            || path.ancestors().any(|above| self.effective.view(&above) == View::DEVICE)
            || self.globs.iter().any(|glob| glob.deepest_hit(path).is_some())
    }
}
