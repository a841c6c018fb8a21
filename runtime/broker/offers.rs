//! Tells the user how to grant a path that a call could not reach, if an `ask` covers it.

use rustix::fs::OFlags;
use sbxc_compiler::eval::Evaluator;
use sbxc_compiler::ir::{Access, Grant};
use sbxc_compiler::path::{AbsPath, components};
use sbxc_compiler::text::Bytes;

use super::access::Access as Rules;
use super::files::is_for_writing;
use super::lookup::Lookup;
use super::request::{At, Request, Subject};
use crate::event::{Offer, Warning};
use crate::host::os_path;

pub(super) struct Offers<'a> {
    pub asks: &'a [Grant],
    /// With every `ask` granted.
    pub widest: Evaluator<'a>,
    pub run: &'a str,
}

impl Offers<'_> {
    /// For a call that has failed, or that the broker does not make.
    pub fn after(
        &self,
        request: &Request,
        lookup: &Lookup<'_>,
        rules: &Rules<'_>,
        program: impl FnOnce() -> Bytes,
    ) -> Option<Warning> {
        let (at, access) = wanted(request)?;
        let spelled = lookup.spelled(at.directory, &at.path).ok()??;
        let covers = |ask: &Grant| {
            let by_link = ask.route.links.first().map(|link| link.at.join(&*link.rest));
            let rest = spelled.strip(&ask.route.path).or_else(|| spelled.strip(by_link.as_ref()?))?;
            (ask.kind.access() >= access).then(|| (ask.route.path.clone(), rest))
        };
        let (root, rest) = self.asks.iter().find_map(covers)?;
        let path = root.join(rest);
        let is_offered = |path: &AbsPath| self.widest.view(path).on_host_tree() >= access;
        let there = if access == Access::Write { path.parent()? } else { path.clone() };
        if rules.judge(&path).view(&path, access).on_host() >= access
            || (rules.was_granted(&path) && rules.judge(&path).restriction(&path).is_some())
            || !is_offered(&path)
            || !os_path(&there).exists()
        {
            return None;
        }
        // One directory of those that may be granted, and not all of them.
        let tree =
            components(rest).next().map(|name| root.join(name)).filter(|it| os_path(it).is_dir() && is_offered(it));
        let statement = format!("{} {}", access.keyword(), self.widest.policy().quote(&tree.unwrap_or(root)));
        let offer = Offer { statement, run: self.run.into() };
        Some(Warning::PathNotGranted { program: program(), verb: access.keyword(), path, offer })
    }
}

fn wanted(request: &Request) -> Option<(&At, Access)> {
    Some(match request {
        Request::Open(open) if is_for_writing(open.flags) || open.flags.contains(OFlags::CREATE) => {
            (&open.at, Access::Write)
        }
        Request::Open(open) => (&open.at, Access::Read),
        Request::Make(at, _)
        | Request::Remove(at, _)
        | Request::Link(_, at)
        | Request::Rename(_, at, _)
        | Request::Set(Subject::Path { at, .. }, _) => (at, Access::Write),
        Request::Set(..) | Request::TestWrite(_) | Request::Look { .. } => return None,
    })
}
