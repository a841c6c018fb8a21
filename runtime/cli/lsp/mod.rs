//! `sbxc lsp`.

use super::arguments::Shared;
use super::console::Console;

#[derive(clap::Args)]
pub(super) struct Lsp {}

pub(super) fn lsp(console: &Console, _: &Shared, _: &Lsp) -> u8 {
    console.error("`lsp` is not in this build");
    super::TROUBLE
}
