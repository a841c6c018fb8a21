//! What runs inside the sandbox: it tries everything at each path, and undoes whatever worked.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{ErrorKind, Write as _};
use std::os::unix::fs::MetadataExt as _;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// Holds the paths, one a line, and turns the test into the probe.
pub const VARIABLE: &str = "SBXC_PROBE";
const MARK: &str = "sights: ";
/// A name that no rule mentions and no pattern singles out.
const ASIDE: &str = "aside";

/// A device and an inode.
pub type Identity = (u64, u64);

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Sight {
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

pub fn report(paths: &str) {
    // Putting a directory back gives it a new inode, so look at everything first.
    let mut sights: BTreeMap<_, _> = paths.lines().map(|path| (path, look(Path::new(path)))).collect();
    sights.iter_mut().for_each(|(path, sight)| meddle(Path::new(path), sight));
    println!("{MARK}{}", serde_json::to_string(&sights).unwrap());
}

pub fn parse(output: &str) -> Option<BTreeMap<String, Sight>> {
    serde_json::from_str(output.split_once(MARK)?.1.lines().next()?).ok()
}

pub fn identities(paths: &[String]) -> BTreeMap<String, Identity> {
    paths.iter().filter_map(|path| Some((path.clone(), identity(Path::new(path))?))).collect()
}

fn identity(path: &Path) -> Option<Identity> {
    path.symlink_metadata().ok().map(|found| (found.dev(), found.ino()))
}

fn look(path: &Path) -> Sight {
    let names = |entries: fs::ReadDir| entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    Sight {
        identity: identity(path),
        is_directory: path.symlink_metadata().is_ok_and(|found| found.is_dir()),
        link: path.read_link().ok().map(|target| target.to_str().unwrap().into()),
        read: fs::read_to_string(path).ok(),
        list: path.read_dir().ok().map(names),
        ..Sight::default()
    }
}

fn meddle(path: &Path, sight: &mut Sight) {
    if let Ok(mut file) = File::options().append(true).open(path) {
        // Opening is enough to count: a write that vanishes must not pass for one that failed.
        sight.write = true;
        let length = file.metadata().unwrap().len();
        file.write_all(b"!").unwrap();
        file.set_len(length).unwrap();
    }
    // Past a link the entry has another name, under which it is tried; this one may lead through it.
    if path.parent().is_some_and(|parent| parent.canonicalize().is_ok_and(|real| real != parent)) {
        return;
    }
    sight.create = File::create_new(path).is_ok_and(|_| fs::remove_file(path).map(|()| true).unwrap());
    let made = fs::create_dir(path).is_ok_and(|()| fs::remove_dir(path).map(|()| true).unwrap());
    assert_eq!(sight.create, made, "a file and a directory fare differently at {path:?}");

    let aside = path.with_file_name(ASIDE);
    sight.rename = fs::rename(path, &aside).is_ok();
    if sight.rename {
        fs::rename(&aside, path).unwrap();
    }
    sight.remove = if sight.is_directory { remove_directory(path) } else { remove_file(path, &aside) };
}

/// The kernel complains of the contents last, when nothing else stands in the way.
fn remove_directory(path: &Path) -> bool {
    match fs::remove_dir(path) {
        Ok(()) => fs::create_dir(path).map(|()| true).unwrap(),
        Err(error) => error.kind() == ErrorKind::DirectoryNotEmpty,
    }
}

fn remove_file(path: &Path, aside: &Path) -> bool {
    let saved = fs::hard_link(path, aside).is_ok();
    let removed = fs::remove_file(path).is_ok();
    match (saved, removed) {
        (true, true) => fs::rename(aside, path).unwrap(),
        (true, false) => fs::remove_file(aside).unwrap(),
        (false, _) => {}
    }
    removed
}
