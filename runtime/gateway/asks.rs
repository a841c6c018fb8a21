//! The hosts that a person has granted during the run.

use std::sync::Mutex;

use sbxc_compiler::ir::Network;
use sbxc_compiler::network::{Destination, Pattern};

use crate::sys::lock;

/// Waits for a person to allow or refuse a destination. The second argument says whether it has been granted meanwhile.
pub(crate) type Question = Box<dyn Fn(&Destination, &dyn Fn() -> bool) -> bool + Send + Sync>;

pub(crate) struct Asks {
    /// The rules with every `ask` granted. They judge a granted destination, so its `ask` sets its scope of addresses.
    pub(super) widest: Network,
    granted: Mutex<Vec<Pattern>>,
    pub(super) run: String,
    pub(super) question: Option<Question>,
}

impl Asks {
    pub fn new(network: &Network, run: &str, question: Option<Question>) -> Self {
        Self { widest: network.granting_asks(), granted: Mutex::default(), run: run.into(), question }
    }

    pub fn grant(&self, pattern: Pattern) {
        let mut granted = lock(&self.granted);
        if !granted.contains(&pattern) {
            granted.push(pattern);
        }
    }

    /// Whether one earlier grant covers all of `pattern`.
    pub fn includes(&self, pattern: &Pattern) -> bool {
        lock(&self.granted).iter().any(|granted| granted.intersect(pattern).as_ref() == Some(pattern))
    }

    pub(super) fn is_granted(&self, destination: &Destination) -> bool {
        lock(&self.granted).iter().any(|pattern| pattern.covers(destination))
    }
}
