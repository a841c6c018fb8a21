//! Reads a profile into its [`Outline`], and into the *fixed part*: the statements that hold no variable.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use sbxc_grammar::ast::{CapKind, Kind, Mode, Modifier, Part, Requests, Secret, Statement, Str, Subject};

use super::Undecided;
use super::outline::{
    Assignment, Cap, Condition, Grant, GrantKind, Item, ItemKind, Location, Name, Opening, Outline, Site, access,
};
use super::scope::Scope;
use super::term::{Term, Terms};
use crate::ir::{Access, NamePattern};
use crate::load::{Unit, Units};
use crate::locate::{End, Locator};
use crate::resolve::lists_hosts;
use crate::source::Place;

const IN_SOME_REPOSITORY: &str = "in some repository";

type Result<T> = std::result::Result<T, Undecided>;

/// Each `ask` is taken for a grant, or is left out.
pub(super) fn split(
    units: &Units,
    grants_asks: bool,
    scope: Scope<'_>,
    terms: &mut Terms,
    locator: Locator<'_>,
) -> Result<(Outline, Units)> {
    let mut splitter = Splitter { grants_asks, scope, terms, locator, outline: Outline::default() };
    splitter.assignments(units)?;
    let mut list = Vec::new();
    for unit in &units.list {
        let mut statements = Vec::new();
        for statement in &unit.statements {
            statements.extend(splitter.statement(statement, None, &Place::new(&unit.source, statement.span))?);
        }
        let (source, uses) = (unit.source.clone(), unit.uses.clone());
        list.push(Unit { source, spelled: None, is_built_in: unit.is_built_in, statements, uses, broken: unit.broken });
    }
    Ok((splitter.outline, Units { list, complete: units.complete, files: Default::default() }))
}

struct Splitter<'a, 'b> {
    grants_asks: bool,
    scope: Scope<'a>,
    terms: &'b mut Terms,
    locator: Locator<'b>,
    outline: Outline,
}

/// One string of a statement.
struct Written {
    term: Term,
    condition: Condition,
    place: Place,
}

/// The `deny` whose block a statement stands in.
struct Block<'a> {
    cap: usize,
    root: &'a Site,
    condition: &'a Condition,
}

impl Splitter<'_, '_> {
    fn read(&mut self, string: &Str, statement: &Place) -> Result<Written> {
        let term = self.scope.term(string, statement.file(), self.terms)?;
        let condition: Condition = self.terms.condition([term]).map(Rc::from);
        self.outline.open.extend(condition.as_ref().map(|_| term));
        self.terms.spend(size_of::<Grant>())?;
        Ok(Written { term, condition, place: statement.at(string.span) })
    }

    /// Passes each string to `add`. Returns the fixed ones, if there are any and `shared` is fixed too.
    fn each(
        &mut self,
        strings: &[Str],
        shared: &Condition,
        statement: &Place,
        mut add: impl FnMut(&mut Self, Written, &Str) -> Result<()>,
    ) -> Result<Option<Vec<Str>>> {
        let mut fixed = Vec::new();
        for string in strings {
            let mut written = self.read(string, statement)?;
            written.condition = written.condition.or_else(|| shared.clone());
            fixed.extend(written.condition.is_none().then(|| string.clone()));
            add(self, written, string)?;
        }
        Ok((!fixed.is_empty()).then_some(fixed))
    }

    fn site(&mut self, term: Term, block: Option<&Block<'_>>) -> Site {
        let (value, term) = (self.terms.value(term), self.terms.as_path(term));
        if let Some(Block { root, .. }) = block {
            // A carve-out follows no symlink.
            let beneath = root.path().zip(value).map(|(root, rest)| root.join(rest));
            let location =
                beneath.map_or_else(|| Location::Beneath(root.location.clone().into(), term), Location::Path);
            return Site { location, links: root.links.clone() };
        }
        let found = self.terms.absolute(term).and_then(|spelled| self.locator.locate(&spelled).ok());
        match found.filter(|found| matches!(found.end, End::Present(_) | End::Absent)) {
            Some(found) => Site {
                location: Location::Path(found.route.path),
                links: found.route.links.into_iter().map(|link| link.at).collect(),
            },
            None => Location::Term(term).into(),
        }
    }

    /// Adds the statement's rules to the outline, and returns its fixed part.
    fn statement(&mut self, statement: &Statement, block: Option<&Block<'_>>, at: &Place) -> Result<Option<Statement>> {
        let one = std::slice::from_ref;
        let mut body = None;
        let kind = match &statement.kind {
            Kind::Grant { mode, paths, except } => self
                .grants(GrantKind::Live(access(*mode)), paths, except, statement, block, at)?
                .map(|paths| Kind::Grant { mode: *mode, paths, except: except.clone() }),
            Kind::Expose { path, refuse, because: _ } => {
                let kind = GrantKind::Expose { refuses: *refuse, required: statement.has(Modifier::Required) };
                self.grants(kind, one(path), &[], statement, block, at)?.map(|_| statement.kind.clone())
            }
            Kind::Scratch(paths) => {
                self.grants(GrantKind::Scratch, paths, &[], statement, None, at)?.map(Kind::Scratch)
            }
            Kind::DefaultScratch(paths) => {
                self.grants(GrantKind::DefaultScratch, paths, &[], statement, None, at)?.map(Kind::DefaultScratch)
            }
            Kind::GitSettings => {
                self.git_settings(at);
                None
            }
            Kind::Device(paths) => self.grants(GrantKind::Device, paths, &[], statement, None, at)?.map(Kind::Device),
            Kind::Socket(paths) => self.grants(GrantKind::Socket, paths, &[], statement, None, at)?.map(Kind::Socket),
            Kind::Git { mode, path, worktrees } => {
                self.git(*mode, path, *worktrees, statement, at)?;
                self.grants(GrantKind::Live(access(*mode)), one(path), &[], statement, None, at)?
                    .map(|paths| Kind::Grant { mode: *mode, paths, except: Vec::new() })
            }
            Kind::Cap { kind, paths } => {
                self.caps(*kind, paths, statement, &mut body, at)?.map(|paths| Kind::Cap { kind: *kind, paths })
            }
            Kind::Glob { kind, patterns, except } => self
                .globs(*kind, patterns, except, statement, at)?
                .map(|patterns| Kind::Glob { kind: *kind, patterns, except: except.clone() }),
            Kind::EnvKeep(names) => self.names(names, |all| &mut all.keeps, statement, at)?.map(Kind::EnvKeep),
            Kind::EnvDrop(names) => self.names(names, |all| &mut all.drops, statement, at)?.map(Kind::EnvDrop),
            Kind::EnvSet { name, value, only_default, .. } => {
                let all = self.outline.assignments.get(&(name.value.clone(), *only_default));
                let is_fixed = all.is_some_and(|all| all.condition.is_none());
                (is_fixed && self.read(value, at)?.condition.is_none()).then(|| statement.kind.clone())
            }
            Kind::AskPaths { .. } | Kind::AskConnect(_) if !self.grants_asks => None,
            Kind::AskPaths { mode, paths } => self
                .grants(GrantKind::Live(access(*mode)), paths, &[], statement, None, at)?
                .map(|paths| Kind::Grant { mode: *mode, paths, except: Vec::new() }),
            Kind::Journal(paths) => self.items(paths, |_| ItemKind::Journal, at)?.map(Kind::Journal),
            Kind::Connect(hosts) | Kind::AskConnect(hosts) => {
                self.items(hosts, |is_list| ItemKind::Connect { is_list }, at)?.map(Kind::Connect)
            }
            Kind::DenyConnect(hosts) => {
                self.items(hosts, |is_list| ItemKind::DenyConnect { is_list }, at)?.map(Kind::DenyConnect)
            }
            Kind::Request(requests) => {
                self.requests(requests, |is_list| ItemKind::Request { is_list }, at)?.map(Kind::Request)
            }
            Kind::DenyRequest(requests) => {
                self.requests(requests, |is_list| ItemKind::DenyRequest { is_list }, at)?.map(Kind::DenyRequest)
            }
            Kind::ExpectRequest { can: false, requests } => {
                self.requests(requests, |_| ItemKind::Cannot("request"), at)?;
                None
            }
            Kind::Secret(secret) => Some(Kind::Secret(self.secret(secret, statement, at)?.into())),
            Kind::AllowService(kind, names) => {
                self.items(names, |_| ItemKind::Service(*kind), at)?.map(|names| Kind::AllowService(*kind, names))
            }
            Kind::LimitTime(time) => {
                self.items(one(time), |_| ItemKind::Limit("a time limit"), at)?.map(|_| statement.kind.clone())
            }
            Kind::LimitMemory(size) => {
                self.items(one(size), |_| ItemKind::Limit("a limit on memory"), at)?.map(|_| statement.kind.clone())
            }
            Kind::LimitScratch(size) => {
                self.items(one(size), |_| ItemKind::Limit("a limit on scratch"), at)?.map(|_| statement.kind.clone())
            }
            Kind::Expect { can: false, subject, items } => {
                self.expectations(*subject, items, at)?;
                None
            }
            Kind::Expect { can: true, .. }
            | Kind::ExpectRequest { can: true, .. }
            | Kind::Version(_)
            | Kind::Use(_)
            | Kind::When(_) => None,
            Kind::Param { .. }
            | Kind::Let { .. }
            | Kind::ConnectAny
            | Kind::Listen(_)
            | Kind::AllowNesting
            | Kind::AllowDebugging
            | Kind::AllowKeychain
            | Kind::AllowLoopback
            | Kind::LimitCpu(_)
            | Kind::LimitFiles(_)
            | Kind::LimitProcesses(_) => Some(statement.kind.clone()),
        };
        let (modifiers, overriding) = (statement.modifiers.clone(), statement.overriding.clone());
        Ok(kind.map(|kind| Statement { kind, modifiers, overriding, body, span: statement.span }))
    }

    fn grants(
        &mut self,
        kind: GrantKind,
        paths: &[Str],
        except: &[Str],
        statement: &Statement,
        block: Option<&Block<'_>>,
        at: &Place,
    ) -> Result<Option<Vec<Str>>> {
        let (mut holes, mut shared) = (BTreeSet::new(), block.and_then(|block| block.condition.clone()));
        for string in except {
            let hole = self.read(string, at)?;
            holes.insert(self.site(hole.term, block));
            shared = shared.or(hole.condition);
        }
        let opening = match (block, &statement.overriding) {
            (Some(block), _) => Opening::CarveOut(block.cap),
            (None, Some(_)) => Opening::Override,
            (None, None) => Opening::None,
        };
        let (holes, materialise) = (Rc::new(holes), statement.has(Modifier::Materialise));
        self.each(paths, &shared, at, |this, Written { term, condition, place }, _| {
            let (site, holes) = (this.site(term, block), holes.clone());
            this.outline.grants.push(Grant { kind, site, holes, opening, materialise, condition, place });
            Ok(())
        })
    }

    /// What `git` adds to the grant of its tree. It depends on the repository, so it is never fixed.
    fn git(&mut self, mode: Mode, path: &Str, worktrees: bool, statement: &Statement, at: &Place) -> Result<()> {
        let Written { term, place, .. } = self.read(path, at)?;
        let (site, condition) = (self.site(term, None), Some(Rc::from(IN_SOME_REPOSITORY)));
        if mode == Mode::Write {
            let guards = Location::Guards(site.location.clone().into()).into();
            let written = Written { term, condition: condition.clone(), place: place.clone() };
            self.outline.caps.push(Cap { worktrees, ..cap(CapKind::Protect, guards, written, statement) });
        }
        let (kind, holes) = (GrantKind::Git { access: access(mode), worktrees }, Rc::default());
        let grant = Grant { kind, site, holes, opening: Opening::None, materialise: false, condition, place };
        self.outline.grants.push(grant);
        Ok(())
    }

    fn git_settings(&mut self, at: &Place) {
        let (kind, site, place) = (GrantKind::Live(Access::Read), Location::GitSettings.into(), at.clone());
        let (holes, condition) = (Rc::default(), Some(Rc::from("with some git configuration")));
        self.outline.grants.push(Grant {
            kind,
            site,
            holes,
            opening: Opening::None,
            materialise: false,
            condition,
            place,
        });
    }

    /// Leaves the fixed part of the block in `body`.
    fn caps(
        &mut self,
        kind: CapKind,
        paths: &[Str],
        statement: &Statement,
        body: &mut Option<Vec<Statement>>,
        at: &Place,
    ) -> Result<Option<Vec<Str>>> {
        self.each(paths, &None, at, |this, written, _| {
            let (site, first) = (this.site(written.term, None), this.outline.grants.len());
            let block = Block { cap: this.outline.caps.len(), root: &site, condition: &written.condition };
            let mut fixed = Vec::new();
            for inner in statement.body.iter().flatten() {
                fixed.extend(this.statement(inner, Some(&block), &at.at(inner.span))?);
            }
            if written.condition.is_none() {
                *body = Some(fixed);
            }
            let carve_outs = first..this.outline.grants.len();
            let from_home = this.terms.starts_at_home(written.term);
            this.outline.caps.push(Cap { carve_outs, from_home, ..cap(kind, site, written, statement) });
            Ok(())
        })
    }

    fn globs(
        &mut self,
        kind: CapKind,
        patterns: &[Str],
        exceptions: &[Str],
        statement: &Statement,
        at: &Place,
    ) -> Result<Option<Vec<Str>>> {
        let (mut except, mut shared) = (BTreeSet::new(), None);
        for string in exceptions {
            let exception = self.read(string, at)?;
            except.insert(self.terms.as_path(exception.term));
            shared = shared.or(exception.condition);
        }
        let except = Rc::new(except);
        self.each(patterns, &shared, at, |this, written, _| {
            let site = Location::Glob(this.terms.as_path(written.term)).into();
            this.outline.caps.push(Cap {
                except: except.clone(),
                existing: true,
                ..cap(kind, site, written, statement)
            });
            Ok(())
        })
    }

    fn names(
        &mut self,
        names: &[Str],
        list: fn(&mut Outline) -> &mut Vec<Name>,
        statement: &Statement,
        at: &Place,
    ) -> Result<Option<Vec<Str>>> {
        let is_override = statement.overriding.is_some();
        self.each(names, &None, at, |this, Written { term, condition, place }, _| {
            let pattern = this.terms.value(term).map(|name| NamePattern(String::from_utf8_lossy(&name).into()));
            list(&mut this.outline).push(Name { term, pattern, is_override, condition, place });
            Ok(())
        })
    }

    fn items(&mut self, items: &[Str], kind: impl Fn(bool) -> ItemKind, at: &Place) -> Result<Option<Vec<Str>>> {
        self.each(items, &None, at, |this, Written { term, condition, place }, string| {
            let kind = kind(matches!(string.value.as_slice(), [Part::Variable(_)]));
            this.outline.items.push(Item { kind, location: Location::Term(term), condition, place });
            Ok(())
        })
    }

    /// Adds an item whose term is that of `string` and then of `more`. Says whether it is fixed.
    fn compound_item(&mut self, kind: ItemKind, string: &Str, more: &[Part], at: &Place) -> Result<bool> {
        let whole = Str { value: [&string.value, more].concat(), span: string.span };
        let Written { term, condition, place } = self.read(&whole, at)?;
        let is_fixed = condition.is_none();
        self.outline.items.push(Item { kind, location: Location::Term(term), condition, place });
        Ok(is_fixed)
    }

    fn requests(&mut self, all: &Requests, kind: impl Fn(bool) -> ItemKind, at: &Place) -> Result<Option<Requests>> {
        let methods: BTreeSet<_> = all.methods.iter().flatten().map(|name| name.value.as_str()).collect();
        let methods = [field(&Vec::from_iter(methods).join(" "))];
        let mut patterns = Vec::new();
        for string in &all.patterns {
            if self.compound_item(kind(lists_hosts(string)), string, &methods, at)? {
                patterns.push(string.clone());
            }
        }
        Ok((!patterns.is_empty()).then(|| Requests { methods: all.methods.clone(), patterns }))
    }

    /// Gives its fixed part, which takes the launcher's variable away even if it has no host left.
    fn secret(&mut self, secret: &Secret, statement: &Statement, at: &Place) -> Result<Secret> {
        let (mut source, mut is_fixed) = (vec![field(&secret.name.value)], true);
        for string in secret.file.iter().chain(&secret.after) {
            source.extend([field("")].into_iter().chain(string.value.iter().cloned()));
            is_fixed &= self.read(string, at)?.condition.is_none();
        }
        if let Some(file) = &secret.file {
            let written = self.read(file, at)?;
            let (site, from_home) = (self.site(written.term, None), self.terms.starts_at_home(written.term));
            self.outline.caps.push(Cap { existing: true, from_home, ..cap(CapKind::Deny, site, written, statement) });
        }
        let mut hosts = Vec::new();
        for string in &secret.hosts {
            let is_list = matches!(string.value.as_slice(), [Part::Variable(_)]);
            if self.compound_item(ItemKind::Secret { is_list }, string, &source, at)? {
                hosts.push(string.clone());
            }
            if statement.has(Modifier::Only) {
                self.compound_item(ItemKind::Only { is_list }, string, &[], at)?;
            }
        }
        let (file, after) = if is_fixed { (secret.file.clone(), secret.after.clone()) } else { (None, None) };
        Ok(Secret { name: secret.name.clone(), file, after, hosts })
    }

    fn expectations(&mut self, subject: Subject, items: &[Str], at: &Place) -> Result<()> {
        for string in items {
            let Written { term, condition, place } = self.read(string, at)?;
            let location = match subject {
                Subject::Path(_) | Subject::Socket => self.site(term, None).location,
                Subject::Connect | Subject::Env => Location::Term(term),
            };
            self.outline.items.push(Item { kind: ItemKind::cannot(subject), location, condition, place });
        }
        Ok(())
    }

    /// A file's value beats that of the files it uses, unless it names an unset variable.
    fn assignments(&mut self, units: &Units) -> Result<()> {
        let mut offers = BTreeMap::<_, Vec<(Written, bool)>>::new();
        for unit in &units.list {
            for statement in &unit.statements {
                let Kind::EnvSet { name, value, only_default, in_scratch } = &statement.kind else { continue };
                let written = self.read(value, &Place::new(&unit.source, statement.span))?;
                offers.entry((name.value.clone(), *only_default)).or_default().push((written, *in_scratch));
            }
        }
        for (key, offers) in offers {
            self.terms.spend(offers.len().saturating_mul(offers.len()))?;
            let mut assignment = None;
            for (offer, in_scratch) in &offers {
                let stronger = || {
                    offers
                        .iter()
                        .map(|(other, _)| other)
                        .filter(|other| units.uses(other.place.file(), offer.place.file()))
                };
                if stronger().all(|other| other.condition.is_some()) {
                    let place = offer.place.clone();
                    let all = assignment.get_or_insert(Assignment { values: BTreeSet::new(), condition: None, place });
                    all.values.insert((offer.term, *in_scratch, stronger().map(|other| other.term).collect()));
                    all.condition = all.condition.take().or_else(|| offer.condition.clone());
                }
            }
            self.outline.assignments.extend(assignment.map(|assignment| (key, assignment)));
        }
        Ok(())
    }
}

/// Text that follows a string in a term, and that no host or path could be taken for.
fn field(text: &str) -> Part {
    Part::Plain(format!("\0{text}"))
}

fn cap(kind: CapKind, site: Site, written: Written, statement: &Statement) -> Cap {
    Cap {
        limit: if kind == CapKind::Deny { Access::None } else { Access::Read },
        site,
        except: Rc::default(),
        worktrees: false,
        from_home: false,
        existing: statement.has(Modifier::Existing),
        sealed: statement.has(Modifier::Sealed),
        materialise: statement.has(Modifier::Materialise),
        carve_outs: 0..0,
        condition: written.condition,
        place: written.place,
    }
}
