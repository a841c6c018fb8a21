//! The file rules.

use std::collections::{BTreeMap, BTreeSet};

use super::LaunchFacts;
use super::regex::{self, Bias, RegexError};
use super::writer::{SbplFilter, Writer};
use crate::eval::{Evaluator, Reading, View};
use crate::glob::{Glob, Segment};
use crate::host::FileKind;
use crate::ir::{Absence, Access, CapId, CapKind, GrantKind, PathRule, Policy, Route, Search, is_always_present};
use crate::path::AbsPath;

const READ: &str = "file-read* file-map-executable file-clone process-exec*";
const WRITE: &str = "file-write* file-write-create file-write-unlink file-link";
const MOVE: &str = "file-write-create file-write-unlink file-link";

struct Lowering<'a, 'w> {
    policy: &'a Policy,
    launch: &'a LaunchFacts,
    writer: &'a mut Writer<'w>,
    /// The whole policy.
    effective: Evaluator<'a>,
    /// Without the globs, which get rules of their own.
    plain: Evaluator<'a>,
}

pub(super) fn rules<'a>(policy: &'a Policy, launch: &'a LaunchFacts, writer: &'a mut Writer<'_>) {
    let effective = Evaluator::new(policy, Reading::Effective);
    let plain = Evaluator::new(policy, Reading::Effective).without_globs();
    let mut lowering = Lowering { policy, launch, writer, effective, plain };
    lowering.trees();
    lowering.globs();
    lowering.single_files();
    lowering.ways();
    lowering.pins();
    lowering.writer.fixed(
        "; Cloning a directory copies what is denied beneath it, unchecked.\n(deny file-clone (vnode-type DIRECTORY))",
    );
}

impl Lowering<'_, '_> {
    /// One rule wherever access differs from that of the parent.
    fn trees(&mut self) {
        let policy = self.policy;
        let grants = policy.grants.iter().filter(|grant| grant.present);
        let granted = grants.flat_map(|grant| std::iter::once(&grant.route).chain(&grant.holes));
        let capped = policy.caps.iter().filter(|cap| cap.search.is_none()).map(|cap| &cap.route);
        let mut points: BTreeSet<_> = granted.chain(capped).map(|route| route.path.clone()).collect();
        points.insert(AbsPath::new("/dev"));
        points.retain(|path| !is_always_present(policy.os, path));
        self.check_case(&points);

        // Rules that are equally deep among the changes never overlap, so they can share a list.
        let mut layers = BTreeMap::<(usize, &str, &str), Vec<SbplFilter>>::new();
        let mut open: Vec<(&AbsPath, Access)> = Vec::new();
        for path in &points {
            while open.pop_if(|(above, _)| !path.is_within(above)).is_some() {}
            let verdict = self.plain.verdict(path);
            let (before, after) =
                (open.last().map_or(Access::None, |(_, access)| *access), verdict.view.on_host_tree());
            for (operations, needs) in [(READ, Access::Read), (WRITE, Access::Write)] {
                let (action, filters) = match (before >= needs, after >= needs) {
                    (false, true) => ("allow", vec![self.writer.filter("subpath", path.bytes(), verdict.rule())]),
                    (true, false) => ("deny", self.writer.denying("subpath", path.bytes(), verdict.rule())),
                    _ => continue,
                };
                layers.entry((open.len(), action, operations)).or_default().extend(filters);
            }
            if before != after {
                open.push((path, after));
            }
        }
        self.writer.fixed("\n; Files. Programs abort before `main` if they cannot list the root.\n(allow file-read-data (literal \"/\"))");
        for ((_, action, operations), filters) in layers {
            self.writer.rule(action, operations, &filters);
        }
        if let Some(scratch) = &self.launch.scratch {
            let filter = [self.writer.subpath(scratch)];
            self.writer.rule("allow", READ, &filter);
            if self.policy.has_scratch() {
                self.writer.rule("allow", WRITE, &filter);
            }
        }
    }

    /// Seatbelt ignores case on most volumes, so such paths would be one path with two meanings.
    fn check_case(&mut self, points: &BTreeSet<AbsPath>) {
        let mut seen = std::collections::HashMap::new();
        for (path, prefix) in points.iter().flat_map(|path| path.prefixes().map(move |prefix| (path, prefix))) {
            let first = *seen.entry(String::from_utf8_lossy(prefix).to_lowercase()).or_insert(prefix);
            if first != prefix {
                let message = format!(
                    "`{}` and `{}` differ only by case, which Seatbelt ignores",
                    AbsPath::new(first),
                    AbsPath::new(prefix)
                );
                let verdict = self.plain.verdict(path);
                self.writer.refuse(verdict.rule(), message, "spell both the same way");
            }
        }
    }

    fn regex(&mut self, regex: Result<Vec<u8>, RegexError>, id: CapId) -> Vec<u8> {
        regex.unwrap_or_else(|cause| {
            let message = format!("this pattern cannot be written in SBPL: {cause}");
            self.writer.refuse(Some(PathRule::Cap(id)), message, "use `?`, or list the names");
            Vec::new()
        })
    }

    /// `filters`, less `exceptions` and the overrides that give `access` or more.
    fn unless_opened(
        &mut self,
        filters: Vec<SbplFilter>,
        id: CapId,
        search: &Search,
        access: Access,
        exceptions: &[Glob],
    ) -> Vec<SbplFilter> {
        let rule = Some(PathRule::Cap(id));
        let mut open = Vec::new();
        for except in exceptions {
            let regex = self.regex(regex::covering(except, Bias::MatchLess), id);
            open.push(self.writer.filter("regex", &regex, rule).0);
        }
        let overrides = self.policy.grants.iter().filter(|grant| grant.present && grant.opens.contains(&id));
        for grant in overrides.filter(|grant| grant.is_live() && grant.kind.access() >= access) {
            // A further match beneath the override, and its own exceptions, stay capped.
            let mut parts = vec![self.writer.filter("subpath", grant.route.path.bytes(), rule).0];
            let mut closed: Vec<_> =
                grant.holes.iter().map(|hole| self.writer.filter("subpath", hole.path.bytes(), rule).0).collect();
            for deeper in search.pattern.beneath(&grant.route.path) {
                let regex = self.regex(regex::covering(&deeper, Bias::MatchMore), id);
                closed.push(self.writer.filter("regex", &regex, rule).0);
            }
            parts.extend(closed.iter().map(|filter| format!("(require-not {filter})")));
            open.push(format!("(require-all {})", parts.join(" ")));
        }
        let nots: String = open.iter().map(|filter| format!(" (require-not {filter})")).collect();
        let narrow = |(filter, rule): SbplFilter| {
            if nots.is_empty() { (filter, rule) } else { (format!("(require-all {filter}{nots})"), rule) }
        };
        filters.into_iter().map(narrow).collect()
    }

    fn globs(&mut self) {
        for (id, cap) in self.policy.caps.iter().enumerate() {
            let Some(search) = &cap.search else { continue };
            let (glob, rule) = (&search.pattern, Some(PathRule::Cap(id)));
            let regex = self.regex(regex::covering(glob, Bias::MatchMore), id);
            let matching = self.writer.denying("regex", &regex, rule);
            // An exception prunes the search; it opens nothing beneath a match.
            let matches = if search.except.is_empty() { &[] } else { search.matches.as_slice() };
            let directories = matches.iter().filter(|path| self.policy.kind(path) == Some(FileKind::Directory));
            let whole: Vec<_> =
                directories.flat_map(|path| self.writer.denying("subpath", path.bytes(), rule)).collect();
            for (operations, needs) in [(READ, Access::Read), (WRITE, Access::Write)] {
                if cap.kind == CapKind::Deny || needs == Access::Write {
                    let mut filters = self.unless_opened(matching.clone(), id, search, needs, &search.except);
                    filters.extend(self.unless_opened(whole.clone(), id, search, needs, &[]));
                    self.writer.rule("deny", operations, &filters);
                }
            }
            // Renaming a directory that the pattern names would take its contents out of reach.
            let mut named = Vec::new();
            for (index, _) in glob.segments.iter().enumerate().rev().skip(1).filter(|(_, s)| **s != Segment::Deep) {
                let regex = self.regex(regex::open_ended(glob, index + 1, Bias::MatchMore), id);
                let (filter, _) = self.writer.filter("regex", &[regex.as_slice(), b"$"].concat(), rule);
                named.push((format!("(require-all {filter} (vnode-type DIRECTORY))"), rule));
            }
            let named = self.unless_opened(named, id, search, Access::Write, &search.except);
            self.writer.rule("deny", "file-write-unlink", &named);
        }
    }

    /// An exposure is a live exception for one name: Seatbelt has nowhere to put a copy.
    fn single_files(&mut self) {
        let (mut exposed, mut devices) = (Vec::new(), Vec::new());
        for (id, grant) in self.policy.grants.iter().enumerate().filter(|(_, grant)| grant.present) {
            let (path, rule) = (&grant.route.path, Some(PathRule::Grant(id)));
            match (&grant.kind, self.effective.view(path)) {
                (GrantKind::Expose(exposure), View::COPY) if !self.launch.withheld.contains(path) => {
                    // A directory would be listed, and a FIFO drained.
                    let regular = self.policy.kind(&exposure.from.path) == Some(FileKind::File);
                    exposed.extend(regular.then(|| self.writer.filter("literal", exposure.from.path.bytes(), rule)));
                }
                (GrantKind::Device, View::DEVICE) => devices.push(self.writer.filter("literal", path.bytes(), rule)),
                _ => {}
            }
        }
        self.writer.rule("allow", "file-read*", &exposed);
        self.writer.rule("allow", "file-read* file-write-data file-ioctl", &devices);
    }

    /// `cd` and `realpath` need the metadata of every ancestor, and of every link on the way.
    fn ways(&mut self) {
        let mut ways: BTreeSet<_> = ["/", "/dev"].map(AbsPath::new).into();
        let mut add = |route: &Route| {
            ways.extend(
                route.stops().flat_map(|stop| stop.ancestors().chain([stop.clone()])).chain(route.path.ancestors()),
            );
        };
        for grant in self.policy.grants.iter().filter(|grant| grant.present) {
            if self.effective.shows(&grant.route.path) {
                add(&grant.route);
                if let Some(exposure) = grant.exposure() {
                    add(&exposure.from);
                }
            }
        }
        for directory in self.launch.scratch.iter().chain([&self.policy.workdir]) {
            add(&directory.join("x").into());
        }
        ways.extend(self.effective.sockets().map(|(_, path)| path.clone()));
        // Nearly every path on macOS may be spelled through one of these links.
        ways.extend(["/etc", "/tmp", "/var"].map(AbsPath::new));
        ways.retain(|path| self.effective.view(path).on_host_tree() == Access::None);
        let filters: Vec<_> = ways.iter().map(|path| self.writer.filter("literal", path.bytes(), None)).collect();
        self.writer.fixed("; The way to each grant can be passed through, but not listed.");
        self.writer.rule("allow", "file-read-metadata", &filters);
    }

    /// A rename is checked on the two names alone, never on what lies beneath them.
    fn pins(&mut self) {
        let policy = self.policy;
        let mut pins = BTreeMap::<AbsPath, (PathRule, bool)>::new();
        let mut pin = |rule, route: &Route, roots: &[AbsPath], may_appear: bool| {
            let above = route.stops().chain(roots).chain([&route.path]).flat_map(AbsPath::ancestors);
            for path in above.chain(route.stops().cloned()) {
                pins.entry(path).or_insert((rule, true)).1 &= may_appear;
            }
        };
        for (id, cap) in policy.caps.iter().enumerate() {
            if cap.search.is_some() || self.effective.verdict(&cap.route.path).limit < Access::Write {
                let base = cap.search.iter().map(|search| search.pattern.base.join("x"));
                let roots: Vec<_> = cap.roots().iter().cloned().chain(base).collect();
                pin(PathRule::Cap(id), &cap.route, &roots, cap.absence == Absence::Existing);
            }
        }
        for (id, grant) in policy.grants.iter().enumerate().filter(|(_, grant)| grant.present) {
            let (rule, path) = (PathRule::Grant(id), &grant.route.path);
            for hole in
                grant.holes.iter().filter(|hole| self.effective.view(&hole.path).on_host() < grant.kind.access())
            {
                pin(rule, hole, &[], true);
            }
            if matches!(grant.kind, GrantKind::Scratch) {
                pin(rule, &path.clone().into(), &[], true);
            }
        }
        // A writable root could be swapped for a symlink, and a single file is only rewritten.
        for (id, grant) in policy.grants.iter().enumerate().filter(|(_, grant)| grant.present) {
            let path = &grant.route.path;
            if path.parent().is_some_and(|parent| self.effective.view(&parent) != View::WRITE) {
                pins.entry(path.clone()).or_insert((PathRule::Grant(id), false));
            }
        }
        let (mut fixed, mut absent) = (Vec::new(), Vec::new());
        for (path, (rule, may_appear)) in pins {
            if self.effective.view(&path) == View::WRITE && !path.is_root() {
                let list = if may_appear && !policy.exists(&path) { &mut absent } else { &mut fixed };
                list.extend(self.writer.denying("literal", path.bytes(), Some(rule)));
            }
        }
        let redirects = policy.repositories.iter().flat_map(|repository| &repository.redirects);
        let redirects: Vec<_> = redirects.flat_map(|file| self.writer.denying("literal", file.bytes(), None)).collect();
        fixed.extend(self.launch.scratch.iter().map(|scratch| self.writer.filter("literal", scratch.bytes(), None)));
        let links: Vec<_> = absent
            .iter()
            .map(|(filter, rule)| (format!("(require-all {filter} (vnode-type SYMLINK))"), *rule))
            .collect();
        self.writer.fixed("; Nothing on the way to a cap, and no writable root, can be moved or replaced.");
        self.writer.rule("deny", MOVE, &fixed);
        self.writer.rule("deny", "file-write-unlink file-link", &absent);
        self.writer.rule("deny", "file-write-create", &links);
        self.writer.rule("deny", WRITE, &redirects);
    }
}
