//! Compares what the mount table shows at each witness with the evaluator's view.

use super::Mismatch;
use super::table::{CreateTarget, Found, Lookup, OnHost, Table};
use super::witness::{Id, stops};
use crate::backend::grade::{Grade, Grades};
use crate::backend::mounts::Input;
use crate::eval::{Backing, Evaluator, Reading, Verdict, View};
use crate::host::{FileKind, Host};
use crate::ir::{Absence, Access, PathRule, Policy, is_always_present};
use crate::path::{AbsPath, PathMap};

pub(super) struct Comparison<'a> {
    pub effective: &'a Evaluator<'a>,
    pub host: &'a dyn Host,
    pub table: &'a Table<'a>,
    pub lookups: &'a [Lookup<'a>],
    pub inputs: &'a [Input],
    /// The host's sockets that must be masked, in order.
    pub sockets: &'a [AbsPath],
    pub grades: &'a Grades,
    pub connector: Option<&'a AbsPath>,
    pub supplied: &'a [AbsPath],
    /// Whether Landlock refuses every write to the host, so that a writable mount gives only reading.
    pub is_brokered: bool,
}

fn words(view: View) -> &'static str {
    match (view.backing, view.access) {
        (Backing::None, _) => "no access",
        (Backing::Host, access) => access.keyword(),
        (Backing::Copy, _) => "a copy",
        (Backing::Device, _) => "a device",
        (Backing::Scratch, Access::Write) => "scratch",
        (Backing::Scratch, _) => "read-only scratch",
        (Backing::System, _) => "the sandbox's own",
    }
}

fn differs(path: &AbsPath, wanted: &str, lookup: &Lookup<'_>) -> Mismatch {
    let barred = if lookup.reachable { "" } else { ", in a directory that cannot be entered" };
    Mismatch::at(format!("`{path}`"), wanted, format!("{}{barred}", lookup.found))
}

impl Comparison<'_> {
    fn policy(&self) -> &Policy {
        self.effective.policy()
    }

    fn lookup(&self, path: &AbsPath) -> Option<&Lookup<'_>> {
        self.lookups.get(self.table.witnesses.id(path)?)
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
        for ((id, path), lookup) in witnesses.iter().zip(self.lookups) {
            let verdict = launch.verdict(path);
            let (agrees, wanted) = if verdict.view == View::SYSTEM || path.bytes() == b"/dev" {
                (self.is_own(path, lookup), words(View::SYSTEM))
            } else if verdict.socket.is_some() {
                (lookup.found == Found::Host(Access::Read) && lookup.reachable, "the host's socket")
            } else if self.sockets.binary_search(path).is_ok() {
                (
                    matches!(lookup.found, Found::Null | Found::Absent(CreateTarget::Nowhere)),
                    "no use of the host's socket",
                )
            } else if let Found::Link(target) = lookup.found {
                let listed = || !witnesses.is_named(id) || self.table.on_host(id) == OnHost::Is(FileKind::Symlink);
                let agrees = match targets.get(path) {
                    Some(known) => *known == target,
                    None => listed() && self.is_in_shadow(launch, path),
                };
                (agrees, "no symlink but the host's")
            } else {
                (self.agrees(id, path, &verdict, lookup), words(verdict.view))
            };
            if !agrees {
                return Err(differs(path, wanted, lookup));
            }
            // Only a rule could open something beneath a hidden path, and then it is a witness.
            let closed = verdict.view == View::HIDDEN && lookup.other_child() == Found::Absent(CreateTarget::Nowhere);
            if lookup.is_directory && verdict.view != View::SYSTEM && !closed {
                self.other_children(launch, path, lookup)?;
            }
        }
        self.ways()
    }

    fn is_in_shadow(&self, launch: &Evaluator<'_>, path: &AbsPath) -> bool {
        path.parent().is_some_and(|parent| launch.view(&parent) == View::READ)
    }

    /// The minimal `/dev` and the fresh `/proc`, with nothing mounted into them.
    fn is_own(&self, path: &AbsPath, lookup: &Lookup<'_>) -> bool {
        match (path.bytes(), lookup.found) {
            (b"/dev", found) => {
                self.table.is_minimal_dev(lookup) && matches!(found, Found::Directory { writable: false, .. })
            }
            // Root needs no capability to write to `/proc/sys`.
            (b"/proc", found) => found == Found::Proc { writable: !self.host.facts().is_root },
            // Git's list of what to ignore starts with a file of the user's.
            (b"/dev/.sbxc", Found::Copy { input, .. }) => self
                .inputs
                .get(input)
                .is_some_and(|input| input.from.iter().all(|from| self.effective.view(from).on_host() > Access::None)),
            (b"/dev/.sbxc-connect", Found::Connector(source)) => self.connector.map(AbsPath::bytes) == Some(source),
            (_, Found::Copy { input, .. }) => self.is_supplied(path, input),
            (_, found) => !lookup.is_mount_point && matches!(found, Found::Absent(_) | Found::Proc { .. }),
        }
    }

    /// Whether the copy at a path holds only what the launcher makes up.
    fn is_supplied(&self, path: &AbsPath, input: usize) -> bool {
        self.supplied.contains(path) && self.inputs.get(input).is_some_and(|input| input.from.is_none())
    }

    fn is_beneath_a_file(&self, id: Id) -> bool {
        let mut above = self.table.witnesses.lineage(Some(id)).filter_map(|id| self.lookups.get(id));
        above.any(|lookup| {
            matches!(lookup.found, Found::Copy { .. } | Found::Device | Found::Host(_)) && !lookup.is_directory
        })
    }

    fn is_narrower(&self, verdict: &Verdict) -> bool {
        verdict.grant.is_some_and(|id| self.grades.of(PathRule::Grant(id)) == Grade::Narrower)
    }

    fn agrees(&self, id: Id, path: &AbsPath, verdict: &Verdict, lookup: &Lookup<'_>) -> bool {
        let on_host = self.table.on_host(id);
        let is_link = on_host == OnHost::Is(FileKind::Symlink);
        let grant = verdict.grant.and_then(|id| self.policy().grants.get(id));
        let is_writable = verdict.view.access == Access::Write;
        match (verdict.view.backing, lookup.found) {
            (Backing::Copy, Found::Copy { input, bare }) => {
                let both = self.inputs.get(input).zip(grant.and_then(|grant| grant.exposure()));
                let faithful = both.is_some_and(|(input, exposure)| {
                    input.from.as_ref() == Some(&exposure.from.path)
                        && input.on_failure == exposure.on_failure
                        && input.appended == exposure.appended
                });
                faithful && !bare && lookup.reachable
            }
            (Backing::Host, Found::Copy { input, .. }) => !is_writable && self.is_supplied(path, input),
            (Backing::Device, Found::Device) => lookup.reachable,
            (Backing::Copy | Backing::Device | Backing::System, _) => false,

            // Nothing lies beneath a file that a grant puts into a scratch directory.
            (Backing::Scratch, Found::Absent(CreateTarget::Nowhere)) if self.is_beneath_a_file(id) => true,

            // Access is judged where a symlink leads, and its pin is checked apart.
            (_, Found::Host(_)) if is_link => true,
            (Backing::None | Backing::Scratch, Found::Absent(CreateTarget::Private)) if is_link => true,

            (Backing::Host, Found::Host(Access::Write)) if self.is_brokered => lookup.reachable,
            (Backing::None | Backing::Host, Found::Absent(CreateTarget::Host)) if self.is_brokered => true,
            (Backing::Scratch, Found::Absent(CreateTarget::Host)) if self.is_brokered => self.is_narrower(verdict),

            (Backing::None, Found::Null | Found::Absent(CreateTarget::Nowhere)) => true,
            (Backing::None, Found::Directory { mode, writable: false }) => {
                // An empty listing would pass for the truth, where the policy promises an error.
                // The root always lists the way to the grants.
                let must_fail = (verdict.limit == Access::None || lookup.is_mount_point) && !path.is_root();
                self.table.witnesses.is_named(id) && !(must_fail && mode & 0o444 != 0)
            }

            (Backing::Host, Found::Host(access)) => access == verdict.view.on_host() && lookup.reachable,
            // A shadow, or the way to a scratch directory that the host lacks.
            (Backing::Host, Found::Directory { mode, writable: false }) if !is_writable => {
                let fits = matches!(on_host, OnHost::Is(FileKind::Directory) | OnHost::Absent);
                fits && mode & 0o500 == 0o500 && lookup.reachable
            }
            (Backing::Host, Found::Absent(CreateTarget::Host)) => is_writable,
            (Backing::Host, Found::Null) => on_host == OnHost::Is(FileKind::Socket),
            (Backing::Host, Found::Absent(CreateTarget::Nowhere)) => {
                let kind = match on_host {
                    OnHost::Absent => None,
                    OnHost::Is(kind) => Some(kind),
                    OnHost::Unknown => self.host.stat(path).ok().flatten().map(|meta| meta.kind),
                };
                // A shadow leaves these out, unless a grant names them.
                let special = |kind| matches!(kind, FileKind::Device | FileKind::Socket | FileKind::Fifo);
                kind.is_none_or(|kind| special(kind) && grant.is_some_and(|grant| grant.route.path != *path))
            }

            (Backing::Scratch, Found::Directory { mode, writable }) => {
                writable == is_writable && mode & 0o700 == 0o700 && lookup.reachable
            }
            (Backing::Scratch, Found::Absent(CreateTarget::Nowhere)) if self.is_narrower(verdict) => true,
            (Backing::Scratch, Found::Absent(target)) => {
                target == if is_writable { CreateTarget::Private } else { CreateTarget::Nowhere }
                    && grant.is_some_and(|grant| grant.route.path != *path)
            }
            (Backing::None | Backing::Host | Backing::Scratch, _) => false,
        }
    }

    fn other_children(&self, launch: &Evaluator<'_>, path: &AbsPath, lookup: &Lookup<'_>) -> Result<(), Mismatch> {
        let child = self.table.witnesses.fresh_child(path);
        let (view, found) = (launch.view(&child), lookup.other_child());
        let agrees = match (view.backing, found) {
            (Backing::Host, Found::Host(Access::Write)) if self.is_brokered => true,
            (Backing::Host, Found::Host(access)) => access == view.access,
            (Backing::Scratch, Found::Absent(CreateTarget::Private)) => view.access == Access::Write,
            // For `read` this is a shadow, which shows no new names.
            (Backing::None | Backing::Scratch | Backing::Host, Found::Absent(CreateTarget::Nowhere)) => {
                view.access < Access::Write
            }
            _ => false,
        };
        if agrees { Ok(()) } else { Err(Mismatch::at(format!("`{child}`"), words(view), found)) }
    }

    /// A grant can be reached as it was spelled, a mask with carve-outs entered, and the command started.
    fn ways(&self) -> Result<(), Mismatch> {
        let policy = self.policy();
        let spelled = policy.grants.iter().filter(|grant| grant.present && stops(&grant.route).next().is_some());
        let shown = spelled.filter(|grant| {
            let verdict = self.effective.verdict(&grant.route.path);
            verdict.view != View::HIDDEN || verdict.socket.is_some()
        });
        let blocks =
            policy.caps.iter().enumerate().filter(|(id, cap)| {
                !cap.carve_outs.is_empty() && self.effective.verdict(&cap.route.path).cap == Some(*id)
            });
        let directories = blocks.map(|(_, cap)| &cap.route.path).chain([&policy.workdir]);
        let directories = directories.filter(|path| policy.kind(path) == Some(FileKind::Directory));
        for path in shown.flat_map(|grant| stops(&grant.route)).chain(directories) {
            if is_always_present(policy.os, path) {
                continue;
            }
            let Some(lookup) = self.lookup(path) else { continue };
            // An exposure of a symlink stands in its place.
            let leads_on =
                lookup.is_directory || matches!(lookup.found, Found::Link(_) | Found::Host(_) | Found::Copy { .. });
            if !(leads_on && lookup.is_passable()) {
                return Err(differs(path, "a way through", lookup));
            }
        }
        Ok(())
    }
}
