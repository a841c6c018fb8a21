//! Whether the policy lets the host's own file be read or written, for a program that opens files itself.

use std::rc::Rc;

use super::answer::Answer;
use super::paths::{destination, judge, note};
use crate::eval::{Evaluator, Reading, Verdict};
use crate::ir::{Access, Policy};
use crate::locate::Located;
use crate::path::AbsPath;

/// A scratch directory and the sandbox's own `/dev` and `/proc` are not the host's, so the answer there is no.
pub fn host_file_query(policy: &Policy, access: Access, spelled: &[u8], found: &Located) -> Answer {
    let answer = judge(policy, None, access, spelled, found);
    if answer.allowed && answer.view.is_none_or(|view| view.on_host() < access) {
        let note = answer.view.and_then(note).unwrap_or_default();
        return Answer { allowed: false, summary: format!("denied: {note}"), change: None, ..answer };
    }
    answer
}

/// Answers many such questions. Paths that the same rules cover share one ruling, which is worked out once.
pub struct Rulings<'a, T> {
    evaluator: Evaluator<'a>,
    known: indexmap::IndexMap<(Access, Verdict), Rc<T>, foldhash::fast::RandomState>,
}

impl<'a, T> Rulings<'a, T> {
    pub fn new(policy: &'a Policy) -> Self {
        Self { evaluator: Evaluator::new(policy, Reading::Effective), known: Default::default() }
    }

    /// Gives the path that is judged. `rule` must keep nothing of an answer that names that path.
    pub fn ask(&mut self, access: Access, found: &Located, rule: impl FnOnce(Answer) -> T) -> (AbsPath, Rc<T>) {
        let (policy, path) = (self.evaluator.policy(), destination(&self.evaluator, found));
        let work_out = || Rc::new(rule(host_file_query(policy, access, path.bytes(), found)));
        let ruling = match found.obstacle() {
            Some(_) => work_out(),
            None => Rc::clone(self.known.entry((access, self.evaluator.verdict(&path))).or_insert_with(work_out)),
        };
        (path, ruling)
    }
}
