//! A small file tree, as data and on disk.

use std::collections::BTreeMap;
use std::fmt;
use std::os::unix::fs::{MetadataExt as _, lchown, symlink};
use std::path::Path;

use crate::reference::machine::{Machine, Node};
use crate::rng::Rng;
use crate::support::Fixture;

pub const NAMES: [&str; 4] = ["a", "b", "c", "k.env"];
const DEPTH: usize = 4;

/// By path from the project, which is not itself listed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tree(pub BTreeMap<String, Node>);

pub fn join(directory: &str, name: &str) -> String {
    if directory.is_empty() { name.into() } else { format!("{directory}/{name}") }
}

impl Tree {
    /// Links never lead out of the project. A target that starts with `/` starts at the project.
    pub fn generate(rng: &mut Rng) -> Self {
        let mut tree = Self::default();
        let mut directories = vec![String::new()];
        for turn in 0..6 + rng.below(12) {
            let path = join(&rng.pick(&directories), rng.pick(&NAMES));
            if tree.0.contains_key(&path) {
                continue;
            }
            let node = if turn < 2 || (path.split('/').count() < DEPTH && rng.one_in(2)) {
                directories.push(path.clone());
                Node::Directory
            } else {
                Node::File(format!("contents of {path}"))
            };
            tree.0.insert(path, node);
        }
        for _ in 0..rng.below(4) {
            let directory = rng.pick(&directories);
            let up = "../".repeat(directory.split_terminator('/').count());
            let target = match rng.below(8) {
                0 if !directory.is_empty() => "..".into(),
                1 => rng.pick(&NAMES).into(),
                2 => format!("{up}gone"),
                3 | 4 => format!("/{}", tree.any(rng)),
                _ => up + &tree.any(rng),
            };
            tree.0.entry(join(&directory, rng.pick(&["a", "k.env", "l", "m"]))).or_insert(Node::Link(target));
        }
        tree
    }

    pub fn any(&self, rng: &mut Rng) -> String {
        rng.pick(&self.0.keys().collect::<Vec<_>>()).clone()
    }

    /// The same tree, with its absolute links leading into `project`.
    pub fn placed(&self, project: &str) -> Self {
        let place = |node: &Node| match node {
            Node::Link(target) if target.starts_with('/') => Node::Link(format!("{project}{target}")),
            other => other.clone(),
        };
        Self(self.0.iter().map(|(path, node)| (path.clone(), place(node))).collect())
    }

    /// A machine that has this tree in the fixture's project, and nothing else.
    pub fn machine(&self, fixture: &Fixture) -> Machine {
        let mut machine =
            Machine { home: fixture.home.clone(), project: fixture.project.clone(), ..Machine::default() };
        for (path, node) in &self.0 {
            machine.add(&fixture.project.join(path), node.clone());
        }
        machine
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
