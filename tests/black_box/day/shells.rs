//! The user's own shells and editors.

use super::{Job, jobs, under};
use crate::support::Requirement::{Program, Tool};

const fn with(needs: &'static [crate::support::Requirement<'static>]) -> Job<'static> {
    Job { needs, ..under("interactive") }
}

jobs! {
    bash_has_its_aliases_and_nvm: with(&[Tool("node")]), "bash -ic 'greet; nvm' 2>/dev/null" => "hello from bash\nv24";
    zsh_has_its_aliases_and_here_documents: with(&[Program("zsh")]), "zsh -ic 'greet; cat <<< document' 2>/dev/null" => "hello from zsh\ndocument";
    fish_has_its_aliases: with(&[Program("fish")]), "fish -c greet" => "hello from fish";
    vim_has_its_settings: with(&[Program("vim")]), "vim --not-a-term -c 'normal >>' -c wq notes.txt > log; cat notes.txt" => "   one";
    neovim_edits_a_file: with(&[Program("nvim")]), "nvim --headless -c 'normal Atwo' -c 'silent wq' notes.txt; cat notes.txt" => "onetwo";
}
