//! `ask` and `journal`.

use sbxc_grammar::ast::{Mode, Statement, Str};

use super::grants::live;
use crate::diagnostic::{Code, Diagnostic};
use crate::ir::{Grant, GrantKind, Journal};
use crate::resolve::Resolver;
use crate::source::Place;

impl Resolver<'_> {
    pub(super) fn ask_paths(&mut self, mode: Mode, paths: &[Str], statement: &Statement, place: &Place) {
        for named in self.primary_paths(paths, place) {
            if self.check_grant(mode, &named, statement).is_some() {
                self.policy.asks.push(Grant::new(live(mode), named.found.route, named.trust, named.place));
            }
        }
    }

    pub(super) fn ask_connect(&mut self, hosts: &[Str], place: &Place) {
        for rule in self.host_patterns(hosts, place, false) {
            let rule = self.granted_host(rule);
            self.policy.network.asks.extend(rule);
        }
    }

    pub(super) fn journal(&mut self, paths: &[Str], place: &Place) {
        for named in self.primary_paths(paths, place) {
            self.policy.journals.push(Journal { path: named.found.route.path, place: named.place });
        }
    }

    /// Call it once every grant is known.
    pub(in crate::resolve) fn finish_control(&mut self) {
        let policy = &mut self.policy;
        policy.sources = (!policy.asks.is_empty()).then(|| self.units.files.clone().into());
        for Journal { path, place } in &policy.journals {
            let writes = |grant: &Grant| matches!(grant.kind, GrantKind::Write) && grant.route.path.overlaps(path);
            if !policy.grants.iter().chain(&policy.asks).any(writes) {
                let message = format!("the journal of `{}` stays empty: nothing there is writable", policy.show(path));
                let help = format!("add `write {}`, or name a tree that is writable", policy.quote(path));
                self.report.push(Diagnostic::new(Code::NoEffect, message).at(place, "here").help(help));
            }
        }
    }
}
