//! Sends each change in a journalled tree through the recorder. Every change to a file of the host's is made here.

use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::fs::{AtFlags, RenameFlags};
use rustix::io::Errno;
use sbxc_compiler::eval::Backing;
use sbxc_compiler::ir;
use sbxc_compiler::path::AbsPath;

use super::access::Access;
use super::files::{Object, without_deleted_suffix};
use super::report::Reporter;
use crate::journal::{Aspect, Edit, Name, RecordError, Recorder, Subject};

pub(super) struct Recording<'a> {
    pub recorder: Option<Arc<Recorder>>,
    pub access: &'a Access<'a>,
    pub reporter: &'a Reporter<'a>,
}

impl Recording<'_> {
    fn trees(&self) -> impl Iterator<Item = &AbsPath> {
        self.access.policy().journals.iter().map(|journal| &journal.path)
    }

    /// A directory above a journalled tree counts too, since the tree cannot come back without it.
    fn covers(&self, path: &AbsPath) -> bool {
        self.trees().any(|tree| tree.overlaps(path))
            && self.access.judge(path).view(path, ir::Access::Write).backing == Backing::Host
            && self.access.bare.is_none_or(|bare| bare.view.original(path).is_none())
    }

    /// A file that crossed the edge of the journal could be changed unseen. At `EXDEV`, programs copy it instead.
    pub fn check_same_side(&self, from: &AbsPath, to: &AbsPath) -> Result<(), Errno> {
        let holds_a_tree = |path: &AbsPath| {
            self.trees().any(|tree| tree.is_beneath(path)) && !self.trees().any(|tree| path.is_within(tree))
        };
        if self.covers(from) != self.covers(to) || holds_a_tree(from) || holds_a_tree(to) {
            Err(Errno::XDEV)
        } else {
            Ok(())
        }
    }

    /// `None` if nothing there is recorded.
    fn path_of(&self, file: BorrowedFd<'_>, name: &[u8]) -> Result<Option<AbsPath>, Errno> {
        if self.recorder.is_none() {
            return Ok(None);
        }
        Ok(self.access.files.path_of(file)?.map(|path| path.join(name)).filter(|path| self.covers(path)))
    }

    fn name<'f>(&self, directory: &'f OwnedFd, name: &[u8]) -> Result<Option<Name<'f>>, Errno> {
        Ok(self.path_of(directory.as_fd(), name)?.map(|path| Name { directory: directory.as_fd(), path }))
    }

    fn subject<'f>(&self, file: &'f Object, path: AbsPath) -> Subject<'f> {
        let is_there = |found: Object| found.identity() == file.identity();
        let has_path = without_deleted_suffix(&path).is_none()
            || self.access.files.open(&path, super::files::HANDLE).and_then(Object::new).is_ok_and(is_there);
        Subject { file: file.fd.as_fd(), path: has_path.then_some(path) }
    }

    fn record<T, F: FnOnce() -> Result<T, Errno>>(
        &self,
        edit: Option<(AbsPath, Edit<'_>)>,
        record: fn(&Recorder, Edit<'_>, F) -> Result<T, RecordError>,
        call: F,
    ) -> Result<T, Errno> {
        let Some((recorder, (path, edit))) = self.recorder.as_ref().zip(edit) else { return call() };
        record(recorder, edit, call).map_err(|error| match error {
            RecordError::Failed(errno) => errno,
            RecordError::Unrecorded(gap) => {
                let errno = gap.errno();
                self.reporter.unrecorded(path, gap);
                errno
            }
        })
    }

    fn creation<'f>(&self, directory: &'f OwnedFd, name: &[u8]) -> Result<Option<(AbsPath, Edit<'f>)>, Errno> {
        Ok(self.name(directory, name)?.map(|name| (name.path.clone(), Edit::Create(name))))
    }

    fn modification<'f>(&self, file: &'f Object, aspect: Aspect) -> Result<Option<(AbsPath, Edit<'f>)>, Errno> {
        Ok(self
            .path_of(file.fd.as_fd(), b"")?
            .map(|path| (path.clone(), Edit::Modify(self.subject(file, path), aspect))))
    }

    pub fn create<T>(
        &self,
        directory: &OwnedFd,
        name: &[u8],
        call: impl FnOnce() -> Result<T, Errno>,
    ) -> Result<T, Errno> {
        self.record(self.creation(directory, name)?, Recorder::record, call)
    }

    /// For a call that gives a descriptor to write through.
    pub fn create_open(
        &self,
        directory: &OwnedFd,
        name: &[u8],
        call: impl FnOnce() -> Result<OwnedFd, Errno>,
    ) -> Result<OwnedFd, Errno> {
        self.record(self.creation(directory, name)?, Recorder::record_open, call)
    }

    pub fn create_unnamed(
        &self,
        directory: &Object,
        call: impl FnOnce() -> Result<OwnedFd, Errno>,
    ) -> Result<OwnedFd, Errno> {
        let edit = self.path_of(directory.fd.as_fd(), b"")?.map(|path| (path, Edit::CreateUnnamed));
        self.record(edit, Recorder::record_open, call)
    }

    pub fn modify<T>(
        &self,
        file: &Object,
        aspect: Aspect,
        call: impl FnOnce() -> Result<T, Errno>,
    ) -> Result<T, Errno> {
        self.record(self.modification(file, aspect)?, Recorder::record, call)
    }

    /// For a call that gives a descriptor to write through.
    pub fn rewrite(&self, file: &Object, call: impl FnOnce() -> Result<OwnedFd, Errno>) -> Result<OwnedFd, Errno> {
        self.record(self.modification(file, Aspect::Contents)?, Recorder::record_open, call)
    }

    pub fn link(
        &self,
        file: &Object,
        directory: &OwnedFd,
        name: &[u8],
        call: impl FnOnce() -> Result<(), Errno>,
    ) -> Result<(), Errno> {
        let ends = self.path_of(file.fd.as_fd(), b"")?.zip(self.name(directory, name)?);
        let edit = ends.map(|(from, to)| (to.path.clone(), Edit::Link(self.subject(file, from), to)));
        self.record(edit, Recorder::record, call)
    }

    /// A name may end in a slash.
    pub fn remove(&self, directory: &OwnedFd, name: &[u8], flags: AtFlags) -> Result<(), Errno> {
        let edit = self.name(directory, name)?.map(|name| (name.path.clone(), Edit::Remove(name, None)));
        self.record(edit, Recorder::record, || rustix::fs::unlinkat(directory, name, flags))
    }

    pub fn rename(&self, from: (&OwnedFd, &[u8]), to: (&OwnedFd, &[u8]), flags: RenameFlags) -> Result<(), Errno> {
        let replaces = !flags.contains(RenameFlags::EXCHANGE);
        let ends = self.name(from.0, from.1)?.zip(self.name(to.0, to.1)?);
        let edit = ends.map(|(from, to)| (to.path.clone(), Edit::Rename(from, to, replaces)));
        self.record(edit, Recorder::record, || rustix::fs::renameat_with(from.0, from.1, to.0, to.1, flags))
    }
}
