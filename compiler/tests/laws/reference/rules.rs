//! From statements to grants and caps on real paths.

use std::path::{Path, PathBuf};

use super::machine::{Machine, Node, Resolved};
use super::pattern::path_matches;
use super::syntax::{Source, Statement};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    None,
    Read,
    Write,
}

#[derive(Debug, PartialEq)]
pub enum GrantKind {
    /// `read` or `write`.
    Live,
    Scratch,
    /// With the file that is copied.
    Exposure(PathBuf),
}

#[derive(Debug)]
pub struct Grant {
    pub kind: GrantKind,
    pub access: Access,
    /// Absolute, but with its symlinks.
    written: PathBuf,
    pub at: Resolved,
    pub holes: Vec<Resolved>,
    pub file: usize,
    pub is_override: bool,
    /// The position in [`Rules::caps`] of the `deny` whose block it stands in.
    pub block_of: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct Cap {
    /// The most that it leaves.
    pub limit: Access,
    /// For a glob, the directory before the first wildcard.
    pub at: Resolved,
    /// The components of a glob after that directory.
    pub glob: Option<String>,
    /// Absolute globs.
    pub except: Vec<PathBuf>,
    pub existing: bool,
    pub has_block: bool,
    pub file: usize,
}

pub struct Rules {
    pub source: Source,
    /// With the directories that `materialise` creates.
    pub machine: Machine,
    pub grants: Vec<Grant>,
    pub caps: Vec<Cap>,
}

impl Rules {
    pub fn new(source: Source, machine: Machine) -> Self {
        let statements = source.statements.clone();
        let mut rules = Self { source, machine, grants: Vec::new(), caps: Vec::new() };
        for statement in &statements {
            match statement.verb.as_str() {
                "read" | "write" | "scratch" | "expose" => rules.add_grants(statement),
                "deny" | "protect" => rules.add_caps(statement),
                "deny glob" | "protect glob" => rules.add_globs(statement),
                verb => assert!(["use", "let ", "env "].iter().any(|other| verb.starts_with(other)), "{statement:?}"),
            }
        }
        rules.cap_targets_of_matched_links();
        rules.stop_overrides_at_denied_links();
        rules
    }

    /// The absolute paths that a string stands for: its primary value, and then any alias.
    fn expand(&self, text: &str) -> Vec<PathBuf> {
        if let Some((name, rest)) = text.strip_prefix("${").and_then(|text| text.split_once('}')) {
            let prefix = format!("let {name} = env ");
            let binding = self.source.statements.iter().find(|statement| statement.verb.starts_with(&prefix)).unwrap();
            let variable = binding.verb[prefix.len()..].split(' ').next().unwrap();
            let values = self.machine.variables.get(variable).into_iter().chain(&binding.items);
            return values.flat_map(|value| self.expand(&format!("{value}{rest}"))).collect();
        }
        match text.strip_prefix('~') {
            Some(rest) => vec![self.machine.home.join(rest.trim_start_matches('/'))],
            None => vec![self.machine.project.join(text)],
        }
    }

    fn primary(&self, text: &str) -> PathBuf {
        self.expand(text).swap_remove(0)
    }

    fn add_grants(&mut self, statement: &Statement) {
        for item in &statement.items {
            self.add_grant(statement, &self.primary(item), None);
        }
    }

    fn add_grant(&mut self, statement: &Statement, written: &Path, block_of: Option<usize>) {
        let mut at = self.machine.resolve(written);
        let (kind, access) = match statement.verb.as_str() {
            "read" => (GrantKind::Live, Access::Read),
            "write" => (GrantKind::Live, Access::Write),
            "scratch" => (GrantKind::Scratch, Access::Write),
            _ => (GrantKind::Exposure(at.path.clone()), Access::Read),
        };
        if let Some(deny) = block_of {
            // "A carve-out that is or passes through a symlink is dropped." A copy stays where it is written.
            if kind == GrantKind::Live && !at.links.is_empty() {
                return;
            }
            at = Resolved { path: written.into(), links: self.caps[deny].at.links.clone() };
        }
        if statement.has("materialise") {
            self.machine.add(&at.path, Node::Directory);
        }
        let holes = statement.except.iter().flat_map(|hole| self.expand(hole));
        let holes = holes.map(|hole| self.machine.resolve(&hole)).collect();
        let Statement { file, is_override, .. } = *statement;
        self.grants.push(Grant { kind, access, written: written.into(), at, holes, file, is_override, block_of });
    }

    fn add_caps(&mut self, statement: &Statement) {
        for item in &statement.items {
            for (position, written) in self.expand(item).iter().enumerate() {
                let at = self.machine.resolve(written);
                let (root, is_alias) = (at.path.clone(), position > 0);
                // "An alias that would cover the whole project is dropped."
                if is_alias && self.machine.project.starts_with(&root) {
                    continue;
                }
                // "Its carve-outs, exposures, `materialise` and placeholders attach to the primary only."
                let existing = is_alias || statement.has("existing");
                let has_block = !is_alias && !statement.block.is_empty();
                self.caps.push(Cap { existing, has_block, ..Cap::new(statement, at) });
                if is_alias {
                    continue;
                }
                if statement.has("materialise") {
                    self.machine.add(&root, Node::Directory);
                }
                for inner in &statement.block {
                    self.add_grant(inner, &root.join(&inner.items[0]), Some(self.caps.len() - 1));
                }
            }
        }
    }

    fn add_globs(&mut self, statement: &Statement) {
        let except: Vec<_> = statement.except.iter().flat_map(|pattern| self.expand(pattern)).collect();
        let patterns: Vec<_> = statement.items.iter().flat_map(|pattern| self.expand(pattern)).collect();
        for pattern in patterns {
            let directory = pattern.ancestors().find(|path| !path.to_str().unwrap().contains(['*', '?', '['])).unwrap();
            let glob = Some(pattern.strip_prefix(directory).unwrap().to_str().unwrap().into());
            let at = self.machine.resolve(directory);
            self.caps.push(Cap { glob, except: except.clone(), existing: true, ..Cap::new(statement, at) });
        }
    }

    /// "A symlink that matches has its target capped too, unless that would cover the whole project."
    fn cap_targets_of_matched_links(&mut self) {
        let mut targets = Vec::new();
        for cap in self.caps.iter().filter(|cap| cap.glob.is_some()) {
            for path in self.roots(cap) {
                let at = self.machine.resolve(path);
                if !at.links.is_empty() && !self.machine.project.starts_with(&at.path) {
                    targets.push(Cap { at, glob: None, except: Vec::new(), ..cap.clone() });
                }
            }
        }
        self.caps.extend(targets);
    }

    /// For a link inside a denied directory, "`override expose` puts its copy in place of the link, and
    /// any other override is dropped with a warning if the link leads to a denied path".
    fn stop_overrides_at_denied_links(&mut self) {
        let is_denied = |path: &Path| {
            self.caps.iter().any(|cap| cap.limit == Access::None && path.ancestors().any(|root| cap.names(root)))
        };
        let is_inside = |link: &Path| is_denied(link.parent().unwrap());
        self.grants.retain_mut(|grant| match grant.kind {
            _ if !grant.is_override || !grant.at.links.iter().any(|link| is_inside(link)) => true,
            GrantKind::Exposure(_) => {
                grant.at = self.machine.resolve_until(&grant.written, &is_inside);
                true
            }
            GrantKind::Live | GrantKind::Scratch => !is_denied(&grant.at.path),
        });
    }

    /// A cap's own path, or the matches of its glob that the search finds.
    pub fn roots<'a>(&'a self, cap: &'a Cap) -> Vec<&'a PathBuf> {
        match cap.glob {
            None => vec![&cap.at.path],
            Some(_) => self.machine.nodes.keys().filter(|path| cap.names(path) && self.finds(cap, path)).collect(),
        }
    }

    /// Whether the search for a glob comes across `path`. "Only granted trees and the directories above
    /// them are searched, and a match is entered only if an override lies in it. A `scratch` and the
    /// directories above it can match too."
    pub fn finds(&self, cap: &Cap, path: &Path) -> bool {
        let directory = path.parent().unwrap();
        let granted = self.grants.iter().filter(|grant| self.exists(grant) && grant.kind != GrantKind::Scratch);
        let is_overridden = |root| granted.clone().any(|grant| grant.is_override && grant.at.path.starts_with(root));
        let is_above_scratch = |grant: &Grant| grant.kind == GrantKind::Scratch && grant.at.path.starts_with(path);
        let is_searched =
            granted.clone().any(|grant| directory.starts_with(&grant.at.path) || grant.at.path.starts_with(directory))
                || self.grants.iter().any(is_above_scratch);
        self.machine.has(path)
            && is_searched
            && directory.ancestors().all(|above| !cap.names(above) || is_overridden(above))
    }

    /// Whether the host has what the grant names.
    pub fn exists(&self, grant: &Grant) -> bool {
        match &grant.kind {
            GrantKind::Live => matches!(self.machine.nodes.get(&grant.at.path), Some(Node::Directory | Node::File(_))),
            GrantKind::Scratch => true,
            GrantKind::Exposure(source) => self.machine.has(source),
        }
    }
}

impl Cap {
    fn new(statement: &Statement, at: Resolved) -> Self {
        let limit = if statement.verb.starts_with("deny") { Access::None } else { Access::Read };
        Self { limit, at, glob: None, except: Vec::new(), existing: false, has_block: false, file: statement.file }
    }

    /// Whether `path` is the cap's own path, or a match of its glob.
    pub fn names(&self, path: &Path) -> bool {
        let Some(glob) = &self.glob else { return path == self.at.path };
        // "`except` prunes the search."
        let is_pruned = || path.ancestors().any(|above| self.except.iter().any(|except| matches(except, above)));
        path.strip_prefix(&self.at.path).is_ok_and(|rest| matches(glob.as_ref(), rest)) && !is_pruned()
    }
}

fn matches(glob: &Path, path: &Path) -> bool {
    let [glob, path] = [glob, path].map(|path| path.iter().map(|name| name.to_str().unwrap()).collect::<Vec<_>>());
    path_matches(&glob, &path)
}
