//! `deny` and `protect`.

use sbxc_grammar::ast::{self, Modifier, Statement, Str};

use crate::diagnostic::{Code, Diagnostic};
use crate::glob::{self, Glob};
use crate::ir::{Absence, Cap, CapKind, CapOrigin, Link, Route, Search, Trust};
use crate::locate::{End, Located};
use crate::resolve::Resolver;
use crate::resolve::values::Provenance;
use crate::source::Place;

/// What a cap must cover. A directory that cannot be looked through is covered whole: the sandbox
/// may own it, and could open it up again.
pub(in crate::resolve) fn cover(found: Located) -> Route {
    match found.end {
        End::Blocked { at, .. } => Route { path: at, ..found.route },
        // Where it leads is the sandbox's own, but the link must stay as it is.
        End::System => Route {
            path: found.route.links.last().map_or(found.route.path.clone(), |link| link.at.clone()),
            ..found.route
        },
        End::Present(_) | End::Absent => found.route,
    }
}

fn template(kind: ast::CapKind, route: Route, trust: Trust, statement: &Statement, place: &Place) -> Cap {
    let kind = match kind {
        ast::CapKind::Deny => CapKind::Deny,
        ast::CapKind::Protect => CapKind::Protect,
    };
    let sealed = statement.has(Modifier::Sealed);
    Cap { trust, sealed, ..Cap::new(kind, route, CapOrigin::Written, place.clone()) }
}

impl Resolver<'_> {
    pub(in crate::resolve) fn caps(&mut self, kind: ast::CapKind, paths: &[Str], statement: &Statement, place: &Place) {
        for string in paths {
            let first = self.policy.caps.len();
            for named in self.paths(std::slice::from_ref(string), place) {
                if named.found.is_system() {
                    self.cap_on_system_path(&named.found, named.written, &named.place);
                    continue;
                }
                // INVARIANT: this one decision settles `materialise`, placeholders, carve-outs
                // and exposures together. An untrusted root gets none of them.
                let owned = named.trust.may_widen() && matches!(named.found.end, End::Present(_) | End::Absent);
                let absence = if !owned || statement.has(Modifier::Existing) {
                    Absence::Existing
                } else if statement.has(Modifier::Materialise) {
                    Absence::Materialise
                } else {
                    Absence::Placeholder
                };
                if named.trust.may_widen() && statement.has(Modifier::Materialise) {
                    self.materialise(&named.found, &named.place);
                }
                let route = cover(named.found);
                let cap = Cap { absence, ..template(kind, route.clone(), named.trust, statement, &named.place) };
                let id = self.policy.caps.len();
                if self.add_cap(cap, first) && owned {
                    for inner in statement.body.iter().flatten() {
                        self.grant(inner, Some((id, &route)), &place.at(inner.span));
                        if self.is_too_large() {
                            return;
                        }
                    }
                }
            }
            if self.report.is_full() || self.is_too_large() {
                return;
            }
        }
    }

    /// Adds a cap unless the same string, whose caps start at `first`, already gave it.
    fn add_cap(&mut self, cap: Cap, first: usize) -> bool {
        let pattern = |cap: &Cap| cap.search.as_ref().map(|search| search.pattern.clone());
        let same = |other: &&mut Cap| other.route.path == cap.route.path && pattern(other) == pattern(&cap);
        if let Some(twin) = self.policy.caps.get_mut(first..).into_iter().flatten().find(same) {
            // A second cap would close the first one's carve-outs.
            let links: Vec<_> = cap.route.links.into_iter().filter(|l| !twin.route.links.contains(l)).collect();
            twin.route.links.extend(links);
            return false;
        }
        if cap.trust == Trust::Untrusted && cap.covers(&self.policy.project) {
            self.drop_alias(&cap);
            return false;
        }
        self.policy.caps.push(cap);
        true
    }

    pub(in crate::resolve) fn drop_alias(&mut self, cap: &Cap) {
        let message = format!("`{}` is not capped: it is an alias that would cover the whole project", cap.route.path);
        self.note(&cap.place, message.clone());
        self.report.push(
            Diagnostic::new(Code::AliasDropped, message)
                .at(&cap.place, "an alias of this")
                .help("aliases come from `--env`, `--chdir`, an overridden default or a second mount"),
        );
    }

    fn cap_on_system_path(&mut self, found: &Located, written: bool, place: &Place) {
        let message = format!("`{}` is the sandbox's own, so no cap applies to it", found.route.path);
        // `NETRC=/dev/null` is common, and hides nothing.
        if !written || found.route.path.bytes() == b"/dev/null" {
            return self.note(place, message);
        }
        let help = "every sandbox has a minimal `/dev` and, on Linux, a fresh `/proc`; remove this";
        self.report.push(Diagnostic::new(Code::AlwaysPresent, message).at(place, "here").help(help));
    }

    pub(in crate::resolve) fn materialise(&mut self, found: &Located, place: &Place) -> Option<()> {
        let cause = match found.obstacle() {
            Some(obstacle) => obstacle,
            None if found.end == End::System => "the sandbox has its own".into(),
            None => match self.locator.materialise(&found.route.path) {
                Ok(()) => return Some(()),
                Err((path, kind)) => format!("`{}` is {kind}", self.policy.show(&path)),
            },
        };
        let message = format!("`{}` cannot be materialised: {cause}", self.policy.show(&found.route.path));
        let help = "`materialise` makes a directory; clear the way, or remove the modifier";
        self.report.push(Diagnostic::new(Code::WrongKind, message).at(place, "here").help(help));
        None
    }

    pub(in crate::resolve) fn globs(
        &mut self,
        kind: ast::CapKind,
        patterns: &[Str],
        except: &[Str],
        statement: &Statement,
        place: &Place,
    ) {
        self.globs += patterns.len() + except.len();
        if self.is_too_large() {
            return;
        }
        // An exception widens, so only its primary value counts.
        let except = except.iter().flat_map(|string| self.patterns(string, &place.at(string.span)));
        let except: Vec<_> = except.filter(|(.., trust)| trust.may_widen()).collect();
        let except_trust = except.iter().map(|(.., trust)| *trust).max().unwrap_or(Trust::Trusted);
        let home = self.host.facts().home.as_ref().and_then(|home| self.locator.locate(home).ok());
        let home_links = home.map(|home| home.route.links).unwrap_or_default();
        for string in patterns {
            let (place, first) = (place.at(string.span), self.policy.caps.len());
            for (pattern, found, trust) in self.patterns(string, &place) {
                if found.end == End::System {
                    self.cap_on_system_path(&found, false, &place);
                    continue;
                }
                let plain = pattern.segments.is_empty() || found.obstacle().is_some();
                // Nor does it follow a symlink that the pattern does not: anyone could have planted one.
                let rooted = |(glob, own, _): &(Glob, Located, Trust)| {
                    let shared =
                        |link: &&Link| found.route.links.iter().chain(&home_links).any(|other| other.at == link.at);
                    let stop = own.route.links.iter().find(|link| !shared(link));
                    Glob {
                        base: stop.map_or_else(|| glob.base.clone(), |link| link.at.join(&*link.rest)),
                        ..glob.clone()
                    }
                };
                let search = Search {
                    pattern,
                    except: except.iter().map(rooted).collect(),
                    except_trust,
                    matches: Vec::new(),
                    complete: true,
                };
                if search.excepted_from(&found.route.path).is_none() {
                    let cap = template(kind, cover(found), trust, statement, &place);
                    self.add_cap(Cap { search: (!plain).then(|| Box::new(search)), ..cap }, first);
                }
            }
            self.globs += (self.policy.caps.len() - first).saturating_sub(1);
            if self.is_too_large() {
                return;
            }
        }
    }

    fn patterns(&mut self, string: &Str, place: &Place) -> Vec<(Glob, Located, Trust)> {
        let mut patterns = Vec::new();
        for text in self.path_texts(string, place) {
            let pieces = text.pieces.iter().map(|piece| (&*piece.bytes, piece.from == Provenance::Written));
            let parsed = glob::parse(pieces).unwrap_or_else(|cause| {
                let error = Diagnostic::new(Code::BadPattern, format!("this pattern is not valid: {cause}"));
                self.report.push(error.at(place, "here").help("the wildcards are `*`, `**`, `?` and `[a-z]`"));
                Vec::new()
            });
            for glob::Unrooted { directory, segments } in parsed {
                if let Some(found) = self.locate(&self.spell(&text, &directory), text.trust, place) {
                    patterns.push((Glob { base: found.route.path.clone(), segments }, found, text.trust));
                }
            }
        }
        patterns.sort_by_key(|(.., trust)| *trust);
        patterns
    }
}
