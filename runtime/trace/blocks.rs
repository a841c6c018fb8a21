//! The built-in blocks that a trace can suggest in place of single paths.

use sbxc_compiler::diagnostic::Report;
use sbxc_compiler::eval::{Evaluator, Reading, View};
use sbxc_compiler::load::Entry;
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::resolve::Inputs;
use sbxc_compiler::verify::Verified;

use crate::host::Machine;
use crate::request::library;

/// They only grant reading, and none uses one that comes after it.
const BLOCKS: &[&str] = &[
    "std/etc",
    "std/system",
    "std/certificates",
    "std/fonts",
    "std/node",
    "std/python",
    "std/java",
    "std/ruby",
    "std/rust",
    "std/programs",
];

/// Compiles a block by itself, apart from any project.
pub(super) fn compile_block(name: &str, machine: &Machine) -> Option<Verified> {
    let inputs = Inputs { project: Some("/".into()), assume_no_hard_links: true, ..Inputs::default() };
    sbxc_compiler::compile(&Entry::Named(name.into()), library(machine), machine, &inputs, &mut Report::for_launch())
}

pub(super) struct Blocks(Vec<(&'static str, Verified)>);

impl Blocks {
    pub fn new(machine: &Machine) -> Self {
        Self(BLOCKS.iter().filter_map(|name| Some((*name, compile_block(name, machine)?))).collect())
    }

    /// The `use` of the first that lets `path` be read.
    pub fn statement(&self, path: &AbsPath) -> Option<String> {
        let covers = |policy| Evaluator::new(policy, Reading::Effective).view(path) == View::READ;
        self.0.iter().find(|(_, policy)| covers(policy)).map(|(name, _)| format!("use \"{name}\""))
    }
}
