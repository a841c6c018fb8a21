//! What the command finds at a path.

use crate::ir::Access;

/// Whose file stands at a path in the sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Backing {
    /// The path is hidden.
    None,
    /// The host's own file.
    Host,
    /// A copy of the host's file, taken at launch.
    Copy,
    /// The host's device node.
    Device,
    /// A private directory in place of the host's.
    Scratch,
    /// The sandbox's own `/dev` or `/proc`.
    System,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct View {
    pub backing: Backing,
    /// What the command can do with it. It is `None` exactly when the backing is.
    pub access: Access,
}

impl View {
    pub const HIDDEN: Self = Self { backing: Backing::None, access: Access::None };
    pub const READ: Self = Self { backing: Backing::Host, access: Access::Read };
    pub const WRITE: Self = Self { backing: Backing::Host, access: Access::Write };
    pub const COPY: Self = Self { backing: Backing::Copy, access: Access::Read };
    pub const DEVICE: Self = Self { backing: Backing::Device, access: Access::Write };
    pub const SCRATCH: Self = Self { backing: Backing::Scratch, access: Access::Write };
    pub const SYSTEM: Self = Self { backing: Backing::System, access: Access::Write };

    pub fn new(backing: Backing, access: Access) -> Self {
        if access == Access::None { Self::HIDDEN } else { Self { backing, access } }
    }

    /// What the command can do to the host's file at the path.
    pub fn on_host(self) -> Access {
        match self.backing {
            Backing::Host | Backing::Copy | Backing::Device => self.access,
            Backing::None | Backing::Scratch | Backing::System => Access::None,
        }
    }

    /// What the command can do to the host's tree at the path. A copy or a device has nothing beneath it.
    pub fn on_host_tree(self) -> Access {
        if self.backing == Backing::Host { self.access } else { Access::None }
    }
}
