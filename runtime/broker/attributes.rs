//! Changing a file's length, mode, owner, times or extended attributes.
//!
//! Landlock does not govern these, so the broker makes every one of them, wherever the file lies.

use std::os::fd::AsFd as _;

use rustix::fs::{AtFlags, Gid, OFlags, Uid};
use rustix::io::Errno;
use rustix::path::DecInt;
use sbxc_compiler::path::AbsPath;

use super::call::Call;
use super::files::{Files, Object, is_for_writing};
use super::outcome::{Made, Stop};
use super::request::{Attribute, Subject};
use crate::journal::Aspect;
use crate::sys;

impl Call<'_> {
    pub fn set(&self, subject: &Subject, attribute: &Attribute) -> Result<Made, Stop> {
        let object = self.lookup().subject(subject)?;
        let is_open = matches!(subject, Subject::Open(_)) && self.process.has_duplicates();
        if let Subject::Open(number) = *subject
            && !is_open
            && self.process.is_handle(number)?
        {
            return Err(Errno::BADF.into());
        }
        let claim = if self.needs_admission(&object, is_open, attribute)? {
            let (claim, path) = self.claim_object(&object)?;
            self.admit_attribute(&object, &path, attribute)?;
            Some(claim)
        } else {
            self.confirm()?;
            None
        };
        let (file, alias) = (&object.fd, || Files::alias(object.fd.as_fd()));
        let (descriptors, number) = (&self.shared.files.descriptors, DecInt::from_fd(file));
        let call = || match *attribute {
            Attribute::Length(length) => nix::unistd::truncate(alias().as_str(), length).map_err(sys::errno),
            Attribute::Mode(mode) if is_open => rustix::fs::fchmod(file, mode),
            Attribute::Mode(mode) => rustix::fs::chmodat(descriptors, number, mode, AtFlags::empty()),
            Attribute::Owner { .. } if is_open && rustix::fs::fcntl_getfl(file)?.contains(OFlags::PATH) => {
                Err(Errno::BADF)
            }
            Attribute::Owner { user, group } => {
                let [user, group] = [user, group].map(|id| Some(id).filter(|id| *id != u32::MAX));
                let (user, group) = (user.map(Uid::from_raw), group.map(Gid::from_raw));
                match rustix::fs::chownat(file, c"", user, group, AtFlags::EMPTY_PATH) {
                    // As on the mount targets, so that archives unpack.
                    Err(Errno::PERM) if self.shared.bare.is_some() && rustix::process::geteuid().is_root() => Ok(()),
                    other => other,
                }
            }
            Attribute::Times(ref times) if is_open => rustix::fs::futimens(file, times),
            Attribute::Times(ref times) => rustix::fs::utimensat(descriptors, number, times, AtFlags::empty()),
            Attribute::SetExtended { ref name, ref value, .. }
                if self.shared.bare.is_none() && has_unmapped_id(name, value) =>
            {
                Err(Errno::INVAL)
            }
            Attribute::SetExtended { ref name, ref value, flags } if is_open => {
                rustix::fs::fsetxattr(file, &**name, value, flags)
            }
            Attribute::SetExtended { ref name, ref value, flags } => {
                rustix::fs::setxattr(alias(), &**name, value, flags)
            }
            Attribute::RemoveExtended(ref name) if is_open => rustix::fs::fremovexattr(file, &**name),
            Attribute::RemoveExtended(ref name) => rustix::fs::removexattr(alias(), &**name),
        };
        let aspect = match attribute {
            Attribute::Length(_) => Aspect::Contents,
            Attribute::SetExtended { .. } | Attribute::RemoveExtended(_) => Aspect::ExtendedAttributes,
            Attribute::Mode(_) | Attribute::Owner { .. } | Attribute::Times(_) => Aspect::Status,
        };
        if claim.is_some() { self.shared.recording.modify(&object, aspect, call) } else { call() }?;
        Ok(Made::Change)
    }

    fn needs_admission(&self, object: &Object, is_open: bool, attribute: &Attribute) -> Result<bool, Errno> {
        Ok(match attribute {
            Attribute::Length(_) => true,
            // Nothing else can see the mode or the times of a file that has no name.
            _ if self.shared.files.is_nameless(object)? => false,
            // Whoever can write to a file sets its times anyway.
            Attribute::Times(_) if is_open && object.kind().is_file() => {
                !is_for_writing(rustix::fs::fcntl_getfl(&object.fd)?)
            }
            _ => true,
        })
    }

    fn admit_attribute(&self, object: &Object, path: &AbsPath, attribute: &Attribute) -> Result<(), Stop> {
        let access = self.shared.access;
        // `git init` sets this bit on the configuration and takes it off again, to see whether modes are kept.
        if let (Attribute::Mode(mode), Some(git)) = (attribute, &self.shared.git)
            && (mode.bits() ^ object.stat.st_mode) & 0o7677 == 0
            && !object.kind().is_dir()
            && git.is_configuration(path)?
            && access.judge(path).is_capped_only_by_git(path)
        {
            return Ok(());
        }
        match (access.changeable_object(path, object).map(|place| self.git(place)), attribute) {
            (Ok(Some(git)), Attribute::Length(_)) => git.admit_contents(path),
            (Ok(Some(git)), _) => git.admit_attributes(path),
            (Ok(None), _) => Ok(()),
            (Err(Stop::NotOurs | Stop::Refused(_)), _) if access.has_own_attributes(path, object, attribute) => Ok(()),
            (Err(stop), _) => Err(stop),
        }
    }
}

/// Whether an ACL names a user or a group that does not exist in the sandbox, and so could not be set from there.
fn has_unmapped_id(name: &[u8], value: &[u8]) -> bool {
    const USER: u16 = 2;
    const GROUP: u16 = 8;
    let (entries, _) = value.get(4..).unwrap_or_default().as_chunks::<8>();
    name.starts_with(b"system.posix_acl_")
        && entries.iter().any(|&[low, high, _, _, id @ ..]| match u16::from_le_bytes([low, high]) {
            USER => u32::from_le_bytes(id) != rustix::process::geteuid().as_raw(),
            GROUP => u32::from_le_bytes(id) != rustix::process::getegid().as_raw(),
            _ => false,
        })
}
