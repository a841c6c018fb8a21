//! What the host does to the tree while a sandbox is up.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{MetadataExt as _, lchown, symlink};
use std::path::{Path, PathBuf};

use crate::rng::Rng;
use crate::tree::{NAMES, Tree};

#[derive(Debug, Default)]
pub struct Changes {
    /// For a failure's message.
    pub log: Vec<String>,
    /// The paths that were created, removed, replaced, or renamed from or to.
    pub touched: BTreeSet<PathBuf>,
    renames: Vec<[PathBuf; 2]>,
}

fn remove(path: &Path) {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path).unwrap(),
        Ok(_) => fs::remove_file(path).unwrap(),
        Err(_) => {}
    }
}

impl Changes {
    /// Makes up to four, most of them at or beside the paths that the rules name.
    pub fn make(rng: &mut Rng, project: &Path, named: &BTreeSet<PathBuf>) -> Self {
        let mut changes = Self::default();
        for _ in 0..=rng.below(4) {
            let tree = Tree::read(project).0.into_keys().map(|path| project.join(path));
            let all: Vec<_> = tree.chain(named.iter().cloned()).chain(NAMES.map(|name| project.join(name))).collect();
            let mut pick = || {
                let path = rng.pick(&all);
                let path = if rng.one_in(4) { path.join(rng.pick(&NAMES)) } else { path };
                // What stands in the way of a path is changed in its place.
                let is_directory = |path: &Path| path.symlink_metadata().is_ok_and(|found| found.is_dir());
                let beneath = path.ancestors().take_while(|above| *above != project);
                beneath.filter(|above| !is_directory(above)).last().unwrap_or(&path).to_owned()
            };
            let (path, other) = (pick(), pick());
            changes.change(rng, project, &path, &other);
        }
        let owner = project.metadata().unwrap();
        for path in Tree::read(project).0.keys() {
            lchown(project.join(path), Some(owner.uid()), Some(owner.gid())).unwrap();
        }
        changes
    }

    fn change(&mut self, rng: &mut Rng, project: &Path, path: &Path, other: &Path) {
        let (exists, contents) = (path.symlink_metadata().is_ok(), format!("change {}", self.log.len()));
        let what = match rng.below(8) {
            0 if exists => {
                remove(path);
                "remove".into()
            }
            1..=3 if exists && !path.starts_with(other) && !other.starts_with(path) => {
                if fs::rename(path, other).is_err() {
                    remove(other);
                    fs::rename(path, other).unwrap();
                }
                self.touched.insert(other.into());
                self.renames.push([path.into(), other.into()]);
                format!("rename to {other:?}")
            }
            4 => {
                remove(path);
                symlink(other, path).unwrap();
                format!("link to {other:?}")
            }
            0 | 1 | 5 => {
                remove(path);
                fs::create_dir_all(path.join("b")).unwrap();
                ["a", "b/c", "k.env"].iter().for_each(|name| fs::write(path.join(name), &contents).unwrap());
                "new directory".into()
            }
            _ => {
                // As an editor saves.
                let temporary = project.join("saving");
                fs::write(&temporary, contents).unwrap();
                if fs::rename(&temporary, path).is_err() {
                    remove(path);
                    fs::rename(&temporary, path).unwrap();
                }
                "new file".into()
            }
        };
        self.touched.insert(path.into());
        self.log.push(format!("{path:?}: {what}"));
    }

    /// Every name that the file at `path` had, or has got, through the renames.
    pub fn names(&self, path: &Path) -> BTreeSet<PathBuf> {
        let mut names = BTreeSet::from([path.to_owned()]);
        let back = self.renames.iter().rev().map(|[from, to]| (to, from));
        for (from, to) in back.chain(self.renames.iter().map(|[from, to]| (from, to))) {
            let moved: Vec<_> = names.iter().filter_map(|name| Some(to.join(name.strip_prefix(from).ok()?))).collect();
            names.extend(moved);
        }
        names
    }
}
