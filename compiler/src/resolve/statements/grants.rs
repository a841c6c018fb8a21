//! `read`, `write`, `expose` and `scratch`.

use sbxc_grammar::ast::{Kind, Mode, Modifier, Statement, Str};

use crate::diagnostic::{Code, Diagnostic};
use crate::host::FileKind;
use crate::ir::{CapId, Exposure, Grant, GrantKind, GrantOrigin, OnFailure, Route};
use crate::limits;
use crate::locate::End;
use crate::path::AbsPath;
use crate::resolve::Resolver;
use crate::resolve::paths::Named;
use crate::source::Place;

pub(in crate::resolve) fn live(mode: Mode) -> GrantKind {
    match mode {
        Mode::Read => GrantKind::Read,
        Mode::Write => GrantKind::Write,
    }
}

impl Resolver<'_> {
    /// A `read`, `write` or `expose`; with `block`, one inside that `deny`.
    pub(in crate::resolve) fn grant(&mut self, statement: &Statement, block: Option<(CapId, &Route)>, place: &Place) {
        let origin = match (block, &statement.overriding) {
            (Some((of, _)), _) => GrantOrigin::CarveOut { of },
            (None, Some(reason)) => GrantOrigin::Override { because: self.display_text(reason, place) },
            (None, None) => GrantOrigin::Written,
        };
        let find = |this: &mut Self, strings: &[Str]| match block {
            Some((_, root)) => this.paths_beneath(&root.path, strings, place),
            None => this.paths(strings, place),
        };
        let primary = |named: &Named| named.trust.may_widen();
        let grants: Vec<_> = match &statement.kind {
            Kind::Grant { mode, paths, except } => {
                let named: Vec<_> = find(self, paths).into_iter().filter(primary).collect();
                let holes = find(self, except);
                if named.len().saturating_mul(holes.len()) > limits::RULES {
                    let many = Diagnostic::new(Code::Limit, "this statement has too many paths and exceptions");
                    return self.report.push(many.at(place, "here").help("split it up"));
                }
                self.check_holes(&named, &holes, paths.len());
                let grant = |named| self.live_grant(*mode, named, &holes, block.is_some(), statement);
                named.into_iter().filter_map(grant).collect()
            }
            Kind::Expose { path, refuse, because } => {
                let on_failure = if *refuse { OnFailure::Refuse } else { OnFailure::Warn };
                let because = because.as_ref().map(|reason| self.display_text(reason, place));
                let named = find(self, std::slice::from_ref(path)).into_iter().filter(primary);
                let exposure = |named: Named| {
                    if statement.has(Modifier::Required) {
                        self.required.push((named.found.route.path.clone(), named.place.clone()));
                    }
                    // What cannot be looked at is not known to be absent: the launch will tell.
                    let present = named.found.end != End::Absent;
                    let from = named.found.route;
                    // An override's copy is placed once the caps are known.
                    let at = if block.is_some() { AbsPath::new(&named.spelled).into() } else { from.clone() };
                    let kind = GrantKind::Expose(Exposure {
                        from,
                        on_failure,
                        because: because.clone(),
                        appended: Default::default(),
                    });
                    Grant { present, ..Grant::new(kind, at, named.trust, named.place) }
                };
                named.map(exposure).collect()
            }
            _ => Vec::new(),
        };
        for mut grant in grants {
            grant.origin = origin.clone();
            if let Some((of, root)) = block {
                grant.route.links.clone_from(&root.links);
                grant.route.detours.clone_from(&root.detours);
                grant.opens.push(of);
                let id = self.policy.grants.len();
                if let Some(cap) = self.policy.caps.get_mut(of) {
                    cap.carve_outs.push(id);
                }
            }
            self.policy.grants.push(grant);
        }
    }

    fn live_grant(
        &mut self,
        mode: Mode,
        named: Named,
        holes: &[Named],
        carved: bool,
        statement: &Statement,
    ) -> Option<Grant> {
        if carved && let Some(link) = named.found.route.links.first() {
            let message = format!("this carve-out is dropped: `{}` is a symlink", self.policy.show(&link.at));
            self.note(&named.place, message.clone());
            self.report.push(
                Diagnostic::new(Code::OpeningDropped, message)
                    .at(&named.place, "it could lead to what the `deny` hides")
                    .help("replace the link with a real directory, or grant its target on its own"),
            );
            return None;
        }
        self.check_grant(mode, &named, statement)?;
        let Named { found, place, spelled, trust, .. } = named;
        let materialise = statement.has(Modifier::Materialise);
        if materialise {
            self.materialise(&found, &place)?;
        }
        let holes = holes.iter().filter(|hole| is_inside(hole, &found.route.path, &spelled));
        let holes = holes.map(|hole| super::caps::cover(hole.found.clone())).collect();
        Some(Grant { holes, materialise, ..Grant::new(live(mode), found.route, trust, place) })
    }

    /// `None` if the path is not one that `read`, `write` or `git` can grant.
    pub(in crate::resolve) fn check_grant(&mut self, mode: Mode, named: &Named, statement: &Statement) -> Option<()> {
        let (path, place) = (&named.found.route.path, &named.place);
        let shown = self.policy.show(path);
        let above_home =
            |path: &AbsPath| path.is_root() || self.policy.home.as_ref().is_some_and(|home| home.is_within(path));
        if mode == Mode::Write
            && named.via_project
            && above_home(&self.policy.project)
            && self.policy.project.is_within(path)
        {
            let message = format!(
                "the project is `{}`, so this would make the whole home directory writable",
                self.policy.project
            );
            self.report.push(
                Diagnostic::new(Code::HomeProject, message)
                    .at(place, "relative to the project")
                    .help("run from the project's directory or pass `--project DIR`; if you mean it, write `\"~\"`"),
            );
            return None;
        }
        if statement.has(Modifier::Required) && named.found.end != End::System {
            self.required.push((path.clone(), place.clone()));
        }
        if let Some(obstacle) = named.found.obstacle() {
            self.note(place, format!("`{shown}` is skipped: {obstacle}"));
        }
        let help = match named.found.end {
            End::Present(FileKind::Device) => format!("write `device {}`", self.policy.quote(path)),
            End::Present(FileKind::Socket) => format!("write `socket {}`", self.policy.quote(path)),
            _ if path.bytes() == b"/dev" => "the sandbox has its own `/dev`; add to it with `device`".into(),
            _ => return Some(()),
        };
        let message =
            format!("granting `{shown}` has no effect: devices and sockets do not follow from `read` or `write`");
        self.note(place, message.clone());
        self.report.push(Diagnostic::new(Code::NoEffect, message).at(place, "here").help(help));
        None
    }

    /// An exception that lies in none of the paths is a mistake that would leave a secret open.
    fn check_holes(&mut self, named: &[Named], holes: &[Named], written: usize) {
        // With a variable among the paths, an exception may only apply on another day.
        if named.len() != written || !named.iter().all(|named| named.written) {
            return;
        }
        for hole in holes.iter().filter(|hole| hole.written) {
            if named.iter().any(|named| is_inside(hole, &named.found.route.path, &named.spelled)) {
                continue;
            }
            let (path, first) = (&hole.found.route.path, named.first());
            let example = first.map(|named| self.policy.quote(&named.found.route.path.join(path.name())));
            let message = format!("`{}` is not beneath any path of this grant", self.policy.show(path));
            self.report.push(
                Diagnostic::new(Code::StrayException, message)
                    .at(&hole.place, "this excepts nothing")
                    .help(format!("an exception is a whole path, like `{}`", example.unwrap_or_default())),
            );
        }
    }

    pub(in crate::resolve) fn scratch(&mut self, paths: &[Str], place: &Place) {
        for Named { found, place, trust, .. } in self.primary_paths(paths, place) {
            let path = &found.route.path;
            let file_above = path.ancestors().find_map(|up| self.locator.nodes.get(&up));
            let cause = match &found.end {
                _ if path.is_root() || path.bytes() == b"/dev" => "the sandbox builds its own".into(),
                End::System => "the sandbox has its own".into(),
                End::Blocked { .. } => found.obstacle().unwrap_or_default(),
                End::Absent if file_above.is_some_and(|node| node.kind != FileKind::Directory) => {
                    "a file stands on the way".into()
                }
                End::Absent | End::Present(FileKind::Directory) => {
                    self.policy.grants.push(Grant::new(GrantKind::Scratch, found.route, trust, place));
                    continue;
                }
                End::Present(kind) => format!("it is {kind}"),
            };
            let message = format!("`{}` cannot be a scratch directory: {cause}", self.policy.show(path));
            self.report.push(
                Diagnostic::new(Code::WrongKind, message)
                    .at(&place, "here")
                    .help("name a directory, such as `\"/tmp\"`"),
            );
        }
    }

    /// Decides which grants are skipped, now that all that `materialise` will create is known.
    pub(in crate::resolve) fn mark_present_grants(&mut self) {
        let (os, nodes) = (self.policy.os, &self.locator.nodes);
        for grant in &mut self.policy.grants {
            if matches!(grant.kind, GrantKind::Read | GrantKind::Write | GrantKind::Device | GrantKind::Socket) {
                let path = &grant.route.path;
                let kind = nodes.get(path).map(|node| node.kind);
                let fits = |kind| match grant.kind {
                    GrantKind::Device => kind == FileKind::Device,
                    GrantKind::Socket => kind == FileKind::Socket,
                    _ => kind != FileKind::Symlink,
                };
                grant.present = kind.is_some_and(fits) || crate::ir::is_always_present(os, path);
            }
        }
        for (path, place) in self.required.iter().filter(|(path, _)| !nodes.contains_key(path)) {
            let message = format!("`{}` is required, but does not exist", self.policy.show(path));
            self.report.push(
                Diagnostic::new(Code::RequiredAbsent, message)
                    .at(place, "required here")
                    .help("create it, or remove `required` to skip the grant when it is absent"),
            );
        }
    }
}

/// Whether a hole concerns a grant: by where it leads, or by how it is spelled.
fn is_inside(hole: &Named, grant: &AbsPath, spelled: &[u8]) -> bool {
    let route = &hole.found.route;
    route.path.is_within(grant)
        || (!route.links.is_empty() && AbsPath::new(&hole.spelled).is_within(&AbsPath::new(spelled)))
}
