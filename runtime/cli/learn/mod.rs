//! `sbxc learn`.

use super::arguments::Shared;
use super::console::Console;

#[derive(clap::Args)]
pub(super) struct Learn {}

pub(super) fn learn(console: &Console, _: &Shared, _: &Learn) -> u8 {
    console.error("`learn` is not in this build");
    super::TROUBLE
}
