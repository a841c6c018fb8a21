//! Whether the policy lets the host's own file be read or written, for a program that opens files itself.

use std::rc::Rc;

use super::answer::Answer;
use super::git::{GUARDED, is_closed_to_tools};
use super::lookup::destination;
use super::paths::{backing_note, path_answer};
use crate::eval::{Evaluator, Reading, Verdict};
use crate::ir::{Access, Policy};
use crate::locate::Located;
use crate::path::AbsPath;

/// A scratch directory and the sandbox's own `/dev` and `/proc` are not the host's, so the answer there is no.
pub fn host_file_query(policy: &Policy, access: Access, spelled: &[u8], found: &Located) -> Answer {
    let answer = path_answer(policy, None, access, spelled, found);
    if answer.allowed && answer.view.is_none_or(|view| view.on_host() < access) {
        let note = answer.view.and_then(backing_note).unwrap_or_default();
        return Answer { allowed: false, summary: format!("denied: {note}"), change: None, ..answer };
    }
    if answer.allowed && answer.path.as_ref().is_some_and(|path| is_closed_to_tools(policy, access, path)) {
        return Answer { allowed: false, summary: GUARDED.into(), rules: Vec::new(), change: None, ..answer };
    }
    answer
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
        let ruling = if found.obstacle().is_some() || is_closed_to_tools(policy, access, &path) {
            compute()
        } else {
            Rc::clone(self.known.entry((access, self.evaluator.verdict(&path))).or_insert_with(compute))
        };
        (path, ruling)
    }
}
