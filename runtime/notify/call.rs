//! What a program asked of the kernel, before anything is known of the answer.

use std::net::SocketAddr;
use std::sync::Arc;

use sbxc_compiler::ir::Access;
use sbxc_compiler::text::Bytes;

pub(crate) struct ObservedCall {
    /// The name of the caller's executable.
    pub program: Arc<Bytes>,
    pub intent: Intent,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Intent {
    /// `spelled` is absolute. `follow` says whether a symlink at its end is followed.
    Path {
        operation: Operation,
        spelled: Vec<u8>,
        follow: bool,
    },
    Connect(SocketAddr),
    Bind {
        port: u16,
    },
    /// The path that was just created is a socket, which it may not be yet when that is judged.
    OwnSocket(Vec<u8>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Operation {
    /// Asks whether it is there, and what it is.
    Stat,
    List,
    Read,
    Execute,
    /// Asks whether it could be written.
    TestWrite,
    /// Changes what is there.
    Write,
    /// Writes it, after creating it if need be.
    Save,
    /// Puts an entry in a directory.
    Create,
    MakeDirectory,
    Remove,
    Connect,
}

impl Operation {
    pub fn access(self) -> Access {
        match self {
            Self::Stat | Self::List | Self::Read | Self::Execute => Access::Read,
            Self::TestWrite | Self::Write | Self::Save | Self::Create | Self::MakeDirectory | Self::Remove => {
                Access::Write
            }
            Self::Connect => Access::Write,
        }
    }

    pub fn makes_something(self) -> bool {
        matches!(self, Self::Save | Self::Create | Self::MakeDirectory)
    }

    /// As messages and events name it.
    pub fn verb(self) -> &'static str {
        match self {
            Self::Stat => "find",
            Self::List => "list",
            Self::Read => "read",
            Self::Execute => "execute",
            Self::TestWrite | Self::Write | Self::Save => "write",
            Self::Create | Self::MakeDirectory => "create",
            Self::Remove => "remove",
            Self::Connect => "connect",
        }
    }
}
