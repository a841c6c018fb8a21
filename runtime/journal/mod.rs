//! The journal: what a command changed, and all that is needed to put it back.
//!
//! ```text
//! broker ─▶ Recorder ─▶ log and saved files ─▶ History ─▶ changes | undo ─▶ Recorder
//! ```
//!
//! Save first, change second. The log says what was there before each change and after it, so a later look can tell the
//! command's changes from anyone else's. An undo goes through a recorder too, so it can be resumed, and undone.

mod changes;
mod error;
mod files;
mod history;
mod log;
mod pruning;
mod recorder;
mod replay;
mod run;
mod saving;
mod state;
mod store;
#[cfg(feature = "cli")]
mod undo;
mod writers;

#[cfg(feature = "cli")]
pub(crate) use self::changes::{Change, ChangeKind, Version, count};
pub(crate) use self::error::JournalError;
pub(crate) use self::log::Head;
pub(crate) use self::recorder::{Aspect, Edit, Name, RecordError, Recorder, Subject};
#[cfg(feature = "cli")]
pub(crate) use self::run::Progress;
pub(crate) use self::run::Run;
pub(crate) use self::store::Store;
#[cfg(feature = "cli")]
pub(crate) use self::undo::{Undone, undo};
