//! A file tree and an environment, as plain data.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

const MAX_SYMLINKS: usize = 40;

#[derive(Clone, Debug, PartialEq)]
pub enum Node {
    Directory,
    /// With its contents.
    File(String),
    /// With its target.
    Link(String),
}

#[derive(Clone, Debug, Default)]
pub struct Machine {
    pub home: PathBuf,
    pub project: PathBuf,
    /// By absolute path.
    pub nodes: BTreeMap<PathBuf, Node>,
    pub variables: BTreeMap<String, String>,
}

/// Where a path really leads.
#[derive(Clone, Debug, Default)]
pub struct Resolved {
    pub path: PathBuf,
    /// The symlinks that were followed.
    pub links: Vec<PathBuf>,
}

impl Machine {
    /// Adds a node and the directories above it. What is there already stays.
    pub fn add(&mut self, path: &Path, node: Node) {
        self.nodes.entry(path.into()).or_insert(node);
        for directory in path.ancestors() {
            self.nodes.entry(directory.into()).or_insert(Node::Directory);
        }
    }

    pub fn has(&self, path: &Path) -> bool {
        self.nodes.contains_key(path)
    }

    /// Follows every symlink in an absolute path. A loop ends at the link where it is noticed.
    pub fn resolve(&self, path: &Path) -> Resolved {
        self.resolve_until(path, &|_| false)
    }

    /// The same, but from the first symlink that `stops` accepts, the path is taken as it is written.
    pub fn resolve_until(&self, path: &Path, stops: &dyn Fn(&Path) -> bool) -> Resolved {
        let (mut resolved, mut rest, mut stopped) = (Resolved::default(), path.to_owned(), false);
        while let Some(component) = rest.clone().components().next() {
            rest = rest.components().skip(1).collect();
            match component {
                Component::CurDir => {}
                Component::ParentDir => drop(resolved.path.pop()),
                _ => resolved.path.push(component),
            }
            let Some(Node::Link(target)) = self.nodes.get(&resolved.path) else { continue };
            stopped |= stops(&resolved.path);
            if resolved.links.len() == MAX_SYMLINKS {
                break;
            } else if !stopped {
                resolved.links.push(resolved.path.clone());
                resolved.path.pop();
                rest = Path::new(target).join(rest);
            }
        }
        resolved
    }
}
