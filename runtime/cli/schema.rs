//! `sbxc schema`.

use sbxc_compiler::output::ir::Ir;
use sbxc_compiler::output::plan::Plan;
use sbxc_compiler::output::schema as schema_of;

use super::arguments::SchemaName;
use super::console::Console;

pub(super) fn schema(console: &Console, name: SchemaName) -> u8 {
    console.print_json(&match name {
        SchemaName::Ir => schema_of::<Ir<'_>>(
            "The IR of sbxc",
            "What `sbxc compile --target ir` of this release prints: a profile resolved against one host. Paths are canonical.",
        ),
        SchemaName::Plan => schema_of::<Plan<'_>>(
            "A plan of sbxc",
            "What `sbxc compile --format json` of this release prints: how one target launches a command on one host.",
        ),
    });
    0
}
