//! `sbxc fmt`.

use super::arguments::Shared;
use super::console::Console;

#[derive(clap::Args)]
pub(super) struct Fmt {}

pub(super) fn fmt(console: &Console, _: &Shared, _: &Fmt) -> u8 {
    console.error("`fmt` is not in this build");
    super::TROUBLE
}
