//! The trees that a person has granted during the run, each with the policy that was verified for it.

use std::sync::OnceLock;

use sbxc_compiler::backend::broker::{BrokerPlan, Judge};
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::verify::Verified;

self_cell::self_cell!(
    struct OwnedJudge {
        owner: (Verified, BrokerPlan),
        #[covariant]
        dependent: Judge,
    }
);

/// A list that only grows, so a call needs no lock to read it.
#[derive(Default)]
pub(crate) struct Layers(OnceLock<Box<Layer>>);

struct Layer {
    tree: AbsPath,
    judge: OwnedJudge,
    later: Layers,
}

impl Layers {
    fn iter(&self) -> impl Iterator<Item = &Layer> {
        std::iter::successors(self.0.get(), |layer| layer.later.0.get()).map(|layer| &**layer)
    }

    /// `policy` has every grant so far. Only one thread at a time may add.
    pub fn add(&self, tree: AbsPath, policy: Verified, plan: BrokerPlan) {
        let judge = OwnedJudge::new((policy, plan), |(policy, plan)| Judge::new(policy, plan));
        let end = self.iter().last().map_or(self, |last| &last.later);
        end.0.get_or_init(|| Layer { tree, judge, later: Self::default() }.into());
    }

    /// Outside its tree a later policy counts for nothing, as the command has had time to change what it rests on.
    pub(super) fn judge(&self, path: &AbsPath) -> Option<&Judge<'_>> {
        self.iter().filter(|layer| path.is_within(&layer.tree)).last().map(|layer| layer.judge.borrow_dependent())
    }
}
