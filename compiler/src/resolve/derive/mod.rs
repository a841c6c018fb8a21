//! The rules that no statement spells out: they follow from the written ones and from the host.

mod default_scratch;
pub(super) mod git;
pub(super) mod globs;
pub(super) mod hard_links;
pub(super) mod openings;
mod own_files;
mod own_state;
mod placeholders;
mod second_mounts;
mod system_files;
