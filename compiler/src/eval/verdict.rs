//! The answer about one path, with the rules that decide it.

use super::{Backing, View};
use crate::ir::{Access, CapId, GrantId, PathRule};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Verdict {
    pub view: View,
    /// What the grants alone give on the host.
    pub granted: Access,
    /// The grant that decides: the deepest of the widest.
    pub grant: Option<GrantId>,
    /// What the caps alone leave of the host's file, also where a scratch directory hides it.
    pub limit: Access,
    /// The tightest cap, if it leaves less than `write`.
    pub cap: Option<CapId>,
    /// A wider grant that would cover the path but for its `except`.
    pub hole: Option<GrantId>,
    /// The grant that lets the command connect to a socket here, whatever the view of the file.
    pub socket: Option<GrantId>,
}

impl Verdict {
    /// The tightest cap, if it leaves less than `access`.
    pub fn cap_below(&self, access: Access) -> Option<CapId> {
        if self.limit < access { self.cap } else { None }
    }

    /// The rule that a reader would point at: the cap if it takes anything away, else the grant.
    pub fn rule(&self) -> Option<PathRule> {
        let is_capped = match self.view.backing {
            Backing::None => true,
            Backing::Host => self.limit < self.granted,
            Backing::Scratch => self.view.access < Access::Write,
            Backing::Copy | Backing::Device | Backing::System => false,
        };
        match self.cap {
            Some(cap) if is_capped => Some(PathRule::Cap(cap)),
            _ => self.hole.or(self.grant).map(PathRule::Grant),
        }
    }
}
