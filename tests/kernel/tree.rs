//! A small file tree, as data and on disk.

use std::collections::BTreeMap;
use std::fmt;
use std::os::unix::fs::{MetadataExt as _, lchown, symlink};
use std::path::Path;

use crate::dice::Dice;
use crate::support::Fixture;

pub const NAMES: [&str; 4] = ["a", "b", "c", "k.env"];
const DEPTH: usize = 4;

#[derive(Clone, Debug, PartialEq)]
pub enum Node {
    Directory,
    File(String),
    Link(String),
}

/// By path from the project, which is not itself listed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tree(pub BTreeMap<String, Node>);

pub fn join(directory: &str, name: &str) -> String {
    if directory.is_empty() { name.into() } else { format!("{directory}/{name}") }
}

impl Tree {
    /// Links never lead out of the project. A target that starts with `/` starts at the project.
    pub fn generate(dice: &mut Dice) -> Self {
        let mut tree = Self::default();
        let mut directories = vec![String::new()];
        for turn in 0..6 + dice.below(12) {
            let path = join(&dice.pick(&directories), dice.pick(&NAMES));
            if tree.0.contains_key(&path) {
                continue;
            }
            let node = if turn < 2 || (path.split('/').count() < DEPTH && dice.one_in(2)) {
                directories.push(path.clone());
                Node::Directory
            } else {
                Node::File(format!("contents of {path}"))
            };
            tree.0.insert(path, node);
        }
        for _ in 0..dice.below(4) {
            let directory = dice.pick(&directories);
            let up = "../".repeat(directory.split_terminator('/').count());
            let target = match dice.below(8) {
                0 if !directory.is_empty() => "..".into(),
                1 => dice.pick(&NAMES).into(),
                2 => format!("{up}gone"),
                3 | 4 => format!("/{}", tree.any(dice)),
                _ => up + &tree.any(dice),
            };
            tree.0.entry(join(&directory, dice.pick(&["a", "k.env", "l", "m"]))).or_insert(Node::Link(target));
        }
        tree
    }

    pub fn any(&self, dice: &mut Dice) -> String {
        dice.pick(&self.0.keys().collect::<Vec<_>>()).clone()
    }

    /// The same tree, with its absolute links leading into `project`.
    pub fn placed(&self, project: &str) -> Self {
        let place = |node: &Node| match node {
            Node::Link(target) if target.starts_with('/') => Node::Link(format!("{project}{target}")),
            other => other.clone(),
        };
        Self(self.0.iter().map(|(path, node)| (path.clone(), place(node))).collect())
    }

    pub fn create(&self, fixture: &Fixture) {
        let owner = fixture.project.metadata().unwrap();
        for (path, node) in self.placed(fixture.project.to_str().unwrap()).0 {
            let path = fixture.project.join(path);
            match node {
                Node::Directory => std::fs::create_dir(&path).unwrap(),
                Node::File(contents) => std::fs::write(&path, contents).unwrap(),
                Node::Link(target) => symlink(target, &path).unwrap(),
            }
            lchown(&path, Some(owner.uid()), Some(owner.gid())).unwrap();
        }
    }

    pub fn read(project: &Path) -> Self {
        let (mut tree, mut pending) = (Self::default(), vec![String::new()]);
        while let Some(directory) = pending.pop() {
            for entry in project.join(&directory).read_dir().unwrap().map(Result::unwrap) {
                let (path, kind) = (join(&directory, entry.file_name().to_str().unwrap()), entry.file_type().unwrap());
                let node = if kind.is_dir() {
                    pending.push(path.clone());
                    Node::Directory
                } else if kind.is_symlink() {
                    Node::Link(entry.path().read_link().unwrap().to_str().unwrap().into())
                } else {
                    Node::File(std::fs::read_to_string(entry.path()).unwrap())
                };
                tree.0.insert(path, node);
            }
        }
        tree
    }
}

impl fmt::Display for Tree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(path, node)| match node {
            Node::Directory => write!(f, "{path}/  "),
            Node::File(_) => write!(f, "{path}  "),
            Node::Link(target) => write!(f, "{path} -> {target}  "),
        })
    }
}
