//! Compares what the mount table shows at each witness with the evaluator's view.

use super::Mismatch;
use super::table::{Found, OnHost, Room, Sight, Table};
use super::witness::{Id, stops};
use crate::eval::{Evaluator, Reading, Verdict, View};
use crate::host::{FileKind, Host};
use crate::ir::{Absence, Access, Policy, Rule, is_always_present};
use crate::path::{AbsPath, PathMap};
use crate::target::grade::{Grade, Grades};
use crate::target::mounts::Input;

pub(super) struct Comparison<'a> {
    pub effective: &'a Evaluator<'a>,
    pub host: &'a dyn Host,
    pub table: &'a Table<'a>,
    pub sights: &'a [Sight<'a>],
    pub inputs: &'a [Input],
    /// The host's sockets that must be masked, in order.
    pub sockets: &'a [AbsPath],
    pub grades: &'a Grades,
    pub connector: Option<&'a AbsPath>,
}

fn words(view: View) -> &'static str {
    match view {
        View::Hidden => "no access",
        View::Read => "read",
        View::Write => "write",
        View::Copy => "a copy",
        View::Device => "a device",
        View::Scratch => "scratch",
        View::FrozenScratch => "read-only scratch",
        View::System => "the sandbox's own",
    }
}

fn differs(path: &AbsPath, wanted: &str, sight: &Sight<'_>) -> Mismatch {
    let barred = if sight.reachable { "" } else { ", in a directory that cannot be entered" };
    Mismatch::at(format!("`{path}`"), wanted, format!("{}{barred}", sight.found))
}

impl Comparison<'_> {
    fn policy(&self) -> &Policy {
        self.effective.policy()
    }

    fn sight(&self, path: &AbsPath) -> Option<&Sight<'_>> {
        self.sights.get(self.table.witnesses.id(path)?)
    }

    pub fn run(&self) -> Result<(), Mismatch> {
        let (policy, witnesses) = (self.policy(), self.table.witnesses);
        let absent = |path| !policy.exists(path);
        let mut holes = policy.grants.iter().flat_map(|grant| &grant.holes);
        let readings_differ = holes.any(|hole| absent(&hole.path))
            || policy
                .caps
                .iter()
                .any(|cap| cap.search.is_some() || (cap.absence == Absence::Existing && absent(&cap.route.path)));
        let launch = readings_differ.then(|| Evaluator::new(policy, Reading::Launch));
        let launch = launch.as_ref().unwrap_or(self.effective);
        let routes = policy.grants.iter().flat_map(|grant| grant.holes.iter().chain([&grant.route]));
        let links = routes.chain(policy.caps.iter().map(|cap| &cap.route)).flat_map(|route| &route.links);
        let targets: PathMap<&[u8]> = links.map(|link| (link.at.clone(), &*link.target)).collect();
        for ((id, path), sight) in witnesses.iter().zip(self.sights) {
            let verdict = launch.verdict(path);
            let (agrees, wanted) = if verdict.view == View::System || path.bytes() == b"/dev" {
                (self.is_own(path, sight), words(View::System))
            } else if verdict.socket.is_some() {
                (sight.found == Found::Host(Access::Read) && sight.reachable, "the host's socket")
            } else if self.sockets.binary_search(path).is_ok() {
                (matches!(sight.found, Found::Null | Found::Absent(Room::Nowhere)), "no use of the host's socket")
            } else if let Found::Link(target) = sight.found {
                let listed = || !witnesses.is_named(id) || self.table.on_host(id) == OnHost::Is(FileKind::Symlink);
                let agrees = match targets.get(path) {
                    Some(known) => *known == target,
                    None => listed() && self.is_in_shadow(launch, path),
                };
                (agrees, "no symlink but the host's")
            } else {
                (self.agrees(id, path, &verdict, sight), words(verdict.view))
            };
            if !agrees {
                return Err(differs(path, wanted, sight));
            }
            // Only a rule could open something beneath a hidden path, and then it is a witness.
            let closed = verdict.view == View::Hidden && sight.other_child() == Found::Absent(Room::Nowhere);
            if sight.is_directory && verdict.view != View::System && !closed {
                self.other_children(launch, path, sight)?;
            }
        }
        self.ways()
    }

    fn is_in_shadow(&self, launch: &Evaluator<'_>, path: &AbsPath) -> bool {
        path.parent().is_some_and(|parent| launch.view(&parent) == View::Read)
    }

    /// The minimal `/dev` and the fresh `/proc`, with nothing mounted into them.
    fn is_own(&self, path: &AbsPath, sight: &Sight<'_>) -> bool {
        match (path.bytes(), sight.found) {
            (b"/dev", found) => {
                self.table.is_minimal_dev(sight) && matches!(found, Found::Directory { writable: false, .. })
            }
            // Root needs no capability to write to `/proc/sys`.
            (b"/proc", found) => found == Found::Proc { writable: !self.host.facts().is_root },
            // Git's list of what to ignore starts with a file of the user's.
            (b"/dev/.sbxc", Found::Copy { input, .. }) => self
                .inputs
                .get(input)
                .is_some_and(|input| input.from.iter().all(|from| self.effective.view(from).on_host() > Access::None)),
            (b"/dev/.sbxc-connect", Found::Connector(source)) => self.connector.map(AbsPath::bytes) == Some(source),
            (_, found) => !sight.is_mount_point && matches!(found, Found::Absent(_) | Found::Proc { .. }),
        }
    }

    fn is_beneath_a_file(&self, id: Id) -> bool {
        let mut above = self.table.witnesses.lineage(Some(id)).filter_map(|id| self.sights.get(id));
        above.any(|sight| {
            matches!(sight.found, Found::Copy { .. } | Found::Device | Found::Host(_)) && !sight.is_directory
        })
    }

    fn is_narrower(&self, verdict: &Verdict) -> bool {
        verdict.grant.is_some_and(|id| self.grades.of(Rule::Grant(id)) == Grade::Narrower)
    }

    fn agrees(&self, id: Id, path: &AbsPath, verdict: &Verdict, sight: &Sight<'_>) -> bool {
        let on_host = self.table.on_host(id);
        let is_link = on_host == OnHost::Is(FileKind::Symlink);
        let grant = verdict.grant.and_then(|id| self.policy().grants.get(id));
        match (verdict.view, sight.found) {
            (View::Copy, Found::Copy { input, bare }) => {
                let both = self.inputs.get(input).zip(grant.and_then(|grant| grant.exposure()));
                let faithful = both.is_some_and(|(input, exposure)| {
                    input.from.as_ref() == Some(&exposure.from.path)
                        && input.on_failure == exposure.on_failure
                        && input.appended.is_empty()
                });
                faithful && !bare && sight.reachable
            }
            (View::Device, Found::Device) => sight.reachable,
            (View::Copy | View::Device | View::System, _) => false,

            // Nothing lies beneath a file that a grant puts into a scratch directory.
            (View::Scratch | View::FrozenScratch, Found::Absent(Room::Nowhere)) if self.is_beneath_a_file(id) => true,

            // Access is judged where a symlink leads, and its pin is checked apart.
            (_, Found::Host(_)) if is_link => true,
            (View::Hidden | View::Scratch | View::FrozenScratch, Found::Absent(Room::Private)) if is_link => true,

            (View::Hidden, Found::Null | Found::Absent(Room::Nowhere)) => true,
            (View::Hidden, Found::Directory { mode, writable: false }) => {
                // An empty listing would pass for the truth, where the policy promises an error.
                // The root always lists the way to the grants.
                let must_fail = (verdict.limit == Access::None || sight.is_mount_point) && !path.is_root();
                self.table.witnesses.is_named(id) && !(must_fail && mode & 0o444 != 0)
            }

            (View::Read | View::Write, Found::Host(access)) => access == verdict.view.on_host() && sight.reachable,
            // A shadow, or the way to a scratch directory that the host lacks.
            (View::Read, Found::Directory { mode, writable: false }) => {
                let fits = matches!(on_host, OnHost::Is(FileKind::Directory) | OnHost::Absent);
                fits && mode & 0o500 == 0o500 && sight.reachable
            }
            (View::Write, Found::Absent(Room::Host)) => true,
            (View::Read | View::Write, Found::Null) => on_host == OnHost::Is(FileKind::Socket),
            (View::Read | View::Write, Found::Absent(Room::Nowhere)) => {
                let kind = match on_host {
                    OnHost::Absent => None,
                    OnHost::Is(kind) => Some(kind),
                    OnHost::Unknown => self.host.stat(path).ok().flatten().map(|meta| meta.kind),
                };
                // A shadow leaves these out, unless a grant names them.
                let special = |kind| matches!(kind, FileKind::Device | FileKind::Socket | FileKind::Fifo);
                kind.is_none_or(|kind| special(kind) && grant.is_some_and(|grant| grant.route.path != *path))
            }

            (View::Scratch | View::FrozenScratch, Found::Directory { mode, writable }) => {
                writable == (verdict.view == View::Scratch) && mode & 0o700 == 0o700 && sight.reachable
            }
            (View::Scratch | View::FrozenScratch, Found::Absent(Room::Nowhere)) if self.is_narrower(verdict) => true,
            (View::Scratch, Found::Absent(Room::Private)) | (View::FrozenScratch, Found::Absent(Room::Nowhere)) => {
                grant.is_some_and(|grant| grant.route.path != *path)
            }
            (View::Hidden | View::Read | View::Write | View::Scratch | View::FrozenScratch, _) => false,
        }
    }

    fn other_children(&self, launch: &Evaluator<'_>, path: &AbsPath, sight: &Sight<'_>) -> Result<(), Mismatch> {
        let child = self.table.witnesses.fresh_child(path);
        let (view, found) = (launch.view(&child), sight.other_child());
        match (view, found) {
            (View::Read, Found::Host(Access::Read))
            | (View::Write, Found::Host(Access::Write))
            | (View::Scratch, Found::Absent(Room::Private))
            // For `read` this is a shadow, which shows no new names.
            | (View::Hidden | View::FrozenScratch | View::Read, Found::Absent(Room::Nowhere)) => Ok(()),
            _ => Err(Mismatch::at(format!("`{child}`"), words(view), found)),
        }
    }

    /// A grant can be reached as it was spelled, a mask with carve-outs entered, and the command started.
    fn ways(&self) -> Result<(), Mismatch> {
        let policy = self.policy();
        let spelled = policy.grants.iter().filter(|grant| grant.present && stops(&grant.route).next().is_some());
        let shown = spelled.filter(|grant| {
            let verdict = self.effective.verdict(&grant.route.path);
            verdict.view != View::Hidden || verdict.socket.is_some()
        });
        let blocks =
            policy.caps.iter().enumerate().filter(|(id, cap)| {
                !cap.carve_outs.is_empty() && self.effective.verdict(&cap.route.path).cap == Some(*id)
            });
        let directories = blocks.map(|(_, cap)| &cap.route.path).chain([&policy.workdir]);
        let directories = directories.filter(|path| policy.kind(path) == Some(FileKind::Directory));
        for path in shown.flat_map(|grant| stops(&grant.route)).chain(directories) {
            let Some(sight) = self.sight(path).filter(|_| !is_always_present(policy.os, path)) else { continue };
            // An exposure of a symlink stands in its place.
            let leads_on =
                sight.is_directory || matches!(sight.found, Found::Link(_) | Found::Host(_) | Found::Copy { .. });
            if !(leads_on && sight.is_passable()) {
                return Err(differs(path, "a way through", sight));
            }
        }
        Ok(())
    }
}
