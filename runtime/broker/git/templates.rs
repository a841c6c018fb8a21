//! The hooks in the user's own `init.templateDir`, which `git init` and `git clone` copy.

use std::os::unix::ffi::OsStrExt as _;

use sbxc_compiler::eval::View;
use sbxc_compiler::ir::Access;
use sbxc_compiler::limits::GIT_CONFIG_BYTES;
use sbxc_compiler::path::AbsPath;

use crate::broker::access;

use crate::host::{open_canonical, os_path, read_regular};

pub(super) struct Templates<'a> {
    pub directories: &'a [AbsPath],
    pub access: &'a access::Access<'a>,
}

impl Templates<'_> {
    /// Where a hook may be. What the command can write there is not the user's own.
    fn paths(&self, hook: &[u8]) -> impl Iterator<Item = AbsPath> {
        let paths = self.directories.iter().map(move |directory| directory.join("hooks").join(hook));
        paths.filter(|path| self.access.judge(path).view(path, Access::Write) == View::READ)
    }

    pub fn file(&self, hook: &[u8]) -> Option<Vec<u8>> {
        let flags = rustix::fs::OFlags::RDONLY | rustix::fs::OFlags::NONBLOCK;
        self.paths(hook).find_map(|path| read_regular(open_canonical(&path, flags).ok()?.into(), GIT_CONFIG_BYTES).ok())
    }

    pub fn has_directory(&self, hook: &[u8]) -> bool {
        self.paths(hook).any(|path| os_path(&path).symlink_metadata().is_ok_and(|found| found.is_dir()))
    }

    /// A relative link would lead to another file in each repository.
    pub fn has_link(&self, hook: &[u8], target: &[u8]) -> bool {
        let is_same = |path: AbsPath| os_path(&path).read_link().is_ok_and(|own| own.as_os_str().as_bytes() == target);
        target.starts_with(b"/") && self.paths(hook).any(is_same)
    }
}
