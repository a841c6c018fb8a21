//! Where in the cgroup v2 tree a run can have a cgroup of its own.
//!
//! The kernel lets a cgroup either hold processes or hand controllers down, unless it is the root.

use rustix::fs::{Access, AtFlags, CWD};
use sbxc_compiler::host::CgroupObstacle;
use sbxc_compiler::path::AbsPath;

use super::{os_path, tables};

pub(crate) struct Delegation {
    pub mounts: Vec<AbsPath>,
    /// The directory of this process's cgroup.
    pub own: AbsPath,
    pub place: Place,
}

pub(crate) enum Place {
    /// In this process's cgroup, which hands the controllers down.
    Beneath,
    /// The same, once this process and its descendants, which are alone there, have moved into a cgroup beneath it.
    BeneathOnceLeft,
    /// In this one, which is the parent.
    Beside(AbsPath),
}

impl Delegation {
    pub fn find(controllers: &[&'static str]) -> Result<Self, CgroupObstacle> {
        let lacking = |directory: &AbsPath, file| {
            let listed = read(directory, file);
            controllers.iter().copied().find(|name| !listed.split_whitespace().any(|it| it == *name))
        };
        let first = controllers.first().copied().unwrap_or_default();
        let (mounts, name) = tables::cgroups().ok_or(CgroupObstacle::NoController(first))?;
        let reached =
            mounts.iter().rev().find_map(|mount| Some((&mount.point, mount.point.join(name.strip(&mount.root)?))));
        let (top, own) = reached.ok_or(CgroupObstacle::NoController(first))?;
        if let Some(controller) = lacking(top, "cgroup.controllers") {
            return Err(CgroupObstacle::NoController(controller));
        }
        let has = |directory: &AbsPath, file| lacking(directory, file).is_none() && is_ours(directory, top);
        let is_alone = || read(&own, "cgroup.procs").lines().all(is_own_process);
        let place = match own.parent().filter(|parent| parent.is_within(top)) {
            _ if has(&own, "cgroup.subtree_control") => Place::Beneath,
            _ if has(&own, "cgroup.controllers") && is_alone() => Place::BeneathOnceLeft,
            Some(parent) if has(&parent, "cgroup.subtree_control") => Place::Beside(parent),
            _ => return Err(CgroupObstacle::NotDelegated(name, lacking(&own, "cgroup.controllers").unwrap_or(first))),
        };
        Ok(Self { mounts: mounts.into_iter().map(|mount| mount.point).collect(), own, place })
    }
}

/// Empty if it cannot be read.
pub(crate) fn read(directory: &AbsPath, file: &str) -> String {
    std::fs::read_to_string(os_path(directory).join(file)).unwrap_or_default()
}

/// Whether it is this process or a descendant, such as the init. One that has gone is no obstacle either.
fn is_own_process(id: &str) -> bool {
    let parent = |id: &String| {
        let status = read(&AbsPath::new("/proc").join(id), "status");
        status.lines().find_map(|line| Some(line.strip_prefix("PPid:")?.trim().to_owned()))
    };
    // 0 stands for one in another PID namespace, and for the parent of the first process.
    let (own, mut lineage) =
        (std::process::id().to_string(), std::iter::successors(Some(id.to_owned()), parent).take(64));
    lineage.find(|id| *id == own || id == "0").is_none_or(|id| id == own)
}

/// Root may write anywhere, but under systemd only what is marked as delegated is not systemd's to manage.
fn is_ours(directory: &AbsPath, top: &AbsPath) -> bool {
    let is_writable =
        |path: &AbsPath| rustix::fs::accessat(CWD, os_path(path), Access::WRITE_OK, AtFlags::EACCESS).is_ok();
    let is_marked = |path: AbsPath| {
        let has = |name| rustix::fs::getxattr(os_path(&path), name, &mut [0; 1]).is_ok();
        path.is_within(top) && (has("trusted.delegate") || has("user.delegate"))
    };
    is_writable(directory)
        && is_writable(&directory.join("cgroup.procs"))
        && (!rustix::process::geteuid().is_root()
            || !std::path::Path::new("/run/systemd/system").exists()
            || directory.ancestors().chain([directory.clone()]).any(is_marked))
}
