//! Whether the policy lets the host's own file be read or written, for a program that opens files itself.

use std::rc::Rc;

use super::answer::Answer;
use super::lookup::destination;
use super::paths::{backing_note, path_answer};
use crate::eval::{Evaluator, Reading, Verdict};
use crate::ir::{Access, Grant, Policy};
use crate::locate::Located;
use crate::path::{AbsPath, components};

/// A scratch directory and the sandbox's own `/dev` and `/proc` are not the host's, so the answer there is no.
pub fn host_file_query(policy: &Policy, access: Access, spelled: &[u8], found: &Located) -> Answer {
    let answer = path_answer(policy, None, access, spelled, found);
    if answer.allowed && answer.view.is_none_or(|view| view.on_host() < access) {
        let note = answer.view.and_then(backing_note).unwrap_or_default();
        return Answer { allowed: false, summary: format!("denied: {note}"), change: None, ..answer };
    }
    if answer.allowed && answer.path.as_ref().is_some_and(|path| is_guarded(policy, access, path)) {
        let summary = "denied: `git write` guards it, as git would run or obey it outside the sandbox".into();
        return Answer { allowed: false, summary, rules: Vec::new(), change: None, ..answer };
    }
    answer
}

/// The parts of a `.git` whose changes the broker looks at one by one. A program that writes files itself has no broker.
fn is_guarded(policy: &Policy, access: Access, path: &AbsPath) -> bool {
    let is_among = |name: &[u8], known: &str| known.split(' ').any(|it| name.eq_ignore_ascii_case(it.as_bytes()));
    if access != Access::Write || !policy.repositories.iter().any(|repository| repository.guarded) {
        return false;
    }
    let inside: Vec<_> = components(path.bytes()).skip_while(|name| !is_among(name, ".git")).collect();
    let is_part = |name: &&[u8]| {
        is_among(name, "hooks remotes branches commondir config config.lock config.worktree config.worktree.lock")
    };
    // A branch can have any name.
    let is_data = inside.get(1).is_some_and(|name| is_among(name, "refs logs objects"));
    let is_overridden =
        |grant: &Grant| grant.is_override() && grant.kind.access() == access && path.is_within(&grant.route.path);
    (is_among(path.name(), ".git") || (!is_data && inside.iter().any(is_part)))
        && !policy.grants.iter().any(is_overridden)
}

/// A cache for [`host_file_query`]. Paths that the same rules cover share one entry, a `T` made from their answer.
pub struct Rulings<'a, T> {
    evaluator: Evaluator<'a>,
    known: indexmap::IndexMap<(Access, Verdict), Rc<T>, foldhash::fast::RandomState>,
}

impl<'a, T> Rulings<'a, T> {
    pub fn new(policy: &'a Policy) -> Self {
        Self { evaluator: Evaluator::new(policy, Reading::Effective), known: Default::default() }
    }

    /// Gives the path that is judged, and its entry. Other paths share what `convert` makes, so that must not name the path.
    pub fn ask(&mut self, access: Access, found: &Located, convert: impl FnOnce(Answer) -> T) -> (AbsPath, Rc<T>) {
        let (policy, path) = (self.evaluator.policy(), destination(&self.evaluator, None, &found.route));
        let compute = || Rc::new(convert(host_file_query(policy, access, path.bytes(), found)));
        let ruling = if found.obstacle().is_some() || is_guarded(policy, access, &path) {
            compute()
        } else {
            Rc::clone(self.known.entry((access, self.evaluator.verdict(&path))).or_insert_with(compute))
        };
        (path, ruling)
    }
}
