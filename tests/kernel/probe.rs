//! What runs inside the sandbox: it tries everything at each path. On a quiet host it undoes whatever worked.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{ErrorKind, Write as _};
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// With this variable set, the test binary acts as the probe. It holds the paths, one on each line.
pub const VARIABLE: &str = "SBXC_PROBE";
const PREFIX: &str = "observations: ";
/// A name that no rule mentions and no pattern singles out.
pub const SPARE_NAME: &str = "spare";

/// A device and an inode.
pub type Identity = (u64, u64);

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Observation {
    /// Of the entry itself, if there is one.
    pub identity: Option<Identity>,
    pub is_directory: bool,
    pub link: Option<String>,
    pub read: Option<String>,
    pub list: Option<BTreeSet<String>>,
    pub write: bool,
    pub create: bool,
    pub remove: bool,
    pub rename: bool,
}

/// As the value of [`VARIABLE`]: wait for the paths on standard input, and leave what is created.
pub const WAIT: &str = "wait";
pub const READY: &str = "the probe is ready";

/// Does the probe's work, if that is what this process was started for.
pub fn serve() -> bool {
    match std::env::var(VARIABLE).as_deref() {
        Ok(WAIT) => report_after_changes(),
        Ok(paths) => report(paths),
        Err(_) => return false,
    }
    true
}

/// It tries a path only under its real name. A file that it creates gets the identity.
fn report_after_changes() {
    println!("{READY}");
    let paths = std::io::read_to_string(std::io::stdin()).unwrap();
    let is_real = |path: &&str| {
        let path = Path::new(path);
        !path.is_symlink() && path.parent().unwrap().canonicalize().is_ok_and(|parent| path.parent() == Some(&parent))
    };
    let mut observations: BTreeMap<_, _> =
        paths.lines().filter(is_real).map(|path| (path, try_reads(Path::new(path)))).collect();
    for (path, observed) in &mut observations {
        let opened = File::options().append(true).create_new(observed.identity.is_none()).open(path);
        if let Ok(found) = opened.and_then(|file| file.metadata()) {
            (observed.write, observed.create) = (observed.identity.is_some(), observed.identity.is_none());
            // A mask can be put back between two attempts.
            if observed.identity.replace((found.dev(), found.ino())) != observed.identity {
                (observed.read, observed.list) = (None, None);
            }
        }
    }
    println!("{PREFIX}{}", serde_json::to_string(&observations).unwrap());
}

fn report(paths: &str) {
    // Putting a directory back gives it a new inode, so look at everything first.
    let mut observations: BTreeMap<_, _> = paths.lines().map(|path| (path, try_reads(Path::new(path)))).collect();
    for (path, observed) in &mut observations {
        try_changes(Path::new(path), observed);
    }
    println!("{PREFIX}{}", serde_json::to_string(&observations).unwrap());
}

pub fn lines(paths: &BTreeSet<PathBuf>) -> String {
    paths.iter().map(|path| path.to_str().unwrap()).collect::<Vec<_>>().join("\n")
}

pub fn parse(output: &str) -> Option<BTreeMap<PathBuf, Observation>> {
    serde_json::from_str(output.split_once(PREFIX)?.1.lines().next()?).ok()
}

pub fn identities(paths: &BTreeSet<PathBuf>) -> BTreeMap<PathBuf, Identity> {
    paths.iter().filter_map(|path| Some((path.clone(), identity(path)?))).collect()
}

pub fn identity(path: &Path) -> Option<Identity> {
    path.symlink_metadata().ok().map(|found| (found.dev(), found.ino()))
}

fn try_reads(path: &Path) -> Observation {
    let names = |entries: fs::ReadDir| entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    Observation {
        identity: identity(path),
        is_directory: path.symlink_metadata().is_ok_and(|found| found.is_dir()),
        link: path.read_link().ok().map(|target| target.to_str().unwrap().into()),
        read: fs::read_to_string(path).ok(),
        list: path.read_dir().ok().map(names),
        ..Observation::default()
    }
}

fn try_changes(path: &Path, observed: &mut Observation) {
    if let Ok(mut file) = File::options().append(true).open(path) {
        // Opening is enough to count: a write that vanishes must not pass for one that failed.
        observed.write = true;
        let length = file.metadata().unwrap().len();
        file.write_all(b"!").unwrap();
        file.set_len(length).unwrap();
    }
    // Past a link the entry has another name, under which it is tried; this one may lead through it.
    if path.ancestors().skip(1).any(Path::is_symlink) {
        return;
    }
    observed.create = File::create_new(path).is_ok_and(|_| fs::remove_file(path).map(|()| true).unwrap());
    let made = observed.identity.is_none()
        && fs::create_dir(path).is_ok_and(|()| fs::remove_dir(path).map(|()| true).unwrap());
    assert_eq!(observed.create, made, "a file and a directory get different answers at {path:?}");

    let spare = path.with_file_name(SPARE_NAME);
    observed.rename = fs::rename(path, &spare).is_ok();
    if observed.rename {
        fs::rename(&spare, path).unwrap();
    }
    observed.remove = if observed.is_directory { remove_directory(path) } else { remove_file(path, &spare) };
}

/// The kernel returns `ENOTEMPTY` only after every permission check has passed.
fn remove_directory(path: &Path) -> bool {
    match fs::remove_dir(path) {
        Ok(()) => fs::create_dir(path).map(|()| true).unwrap(),
        Err(error) => error.kind() == ErrorKind::DirectoryNotEmpty,
    }
}

fn remove_file(path: &Path, spare: &Path) -> bool {
    let saved = fs::hard_link(path, spare).is_ok();
    // A glob can cap the spare name and leave this one open.
    let (target, contents) = (path.read_link(), fs::read(path));
    let removed = fs::remove_file(path).is_ok();
    match (saved, removed) {
        (true, true) => fs::rename(spare, path).unwrap(),
        (true, false) => fs::remove_file(spare).unwrap(),
        (false, true) => match target {
            Ok(target) => std::os::unix::fs::symlink(target, path).unwrap(),
            Err(_) => fs::write(path, contents.unwrap()).unwrap(),
        },
        (false, false) => {}
    }
    removed
}
