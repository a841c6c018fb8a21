//! Whether a new text of a repository's configuration is safe for git to obey outside the sandbox.

use super::config::{self, Setting};
use super::keys;

/// What a change to a configuration file comes to.
#[derive(Debug, PartialEq)]
pub enum ConfigEdit {
    /// It touches only harmless settings, and two that the caller must judge: they decide where a relative path starts.
    Harmless {
        /// The new values of `core.worktree`.
        work_trees: Vec<Vec<u8>>,
        /// Whether it switches `core.bare` on.
        makes_bare: bool,
    },
    /// It adds, changes, removes or reorders the setting of this name.
    Touches(String),
}

impl ConfigEdit {
    pub fn between(old: &[u8], new: &[u8]) -> Self {
        // Git ends a name at a NUL, and compares what is left without folding its case.
        if new.contains(&0) && new != old {
            return Self::Touches("(a NUL byte)".into());
        }
        let both = [old, new].map(config::parse);
        let [had_worktree_config, has_worktree_config] =
            both.each_ref().map(|all| all.iter().any(|it| it.is("extensions.worktreeconfig")));
        let [was_bare, is_bare] =
            both.each_ref().map(|all| all.iter().rfind(|it| it.is("core.bare")).is_some_and(Setting::is_true));
        let [(old_trees, old), (new_trees, new)] = both.map(|all| {
            let others = all.into_iter().filter(|setting| !keys::is_harmless(setting));
            others.partition::<Vec<_>, _>(|setting| setting.is("core.worktree"))
        });
        let same = old.iter().zip(&new).take_while(|(old, new)| old == new).count();
        let (removed, inserted) = (old.get(same), new.get(same));
        // Of the first two that differ, the one that is new or else the one that is missing.
        let changed = inserted.filter(|setting| !old.contains(setting)).or(removed).or(inserted);
        if let Some(setting) = changed {
            return Self::Touches(setting.name());
        }
        // Git would then take a relative work tree from each worktree's git directory, which can lie anywhere.
        if has_worktree_config && !new_trees.is_empty() && !(had_worktree_config && old_trees == new_trees) {
            return Self::Touches(
                if had_worktree_config { "core.worktree" } else { "extensions.worktreeconfig" }.into(),
            );
        }
        let added = new_trees.into_iter().filter(|setting| !old_trees.contains(setting));
        Self::Harmless {
            work_trees: added.map(|Setting { value, .. }| value).collect(),
            makes_bare: is_bare && !was_bare,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OWN: &str = "[core]\nbare = false\npager = less\n[alias]\nst = status\n";

    fn refused(new: &str) -> Option<String> {
        match ConfigEdit::between(OWN.as_bytes(), new.as_bytes()) {
            ConfigEdit::Touches(name) => Some(name),
            ConfigEdit::Harmless { .. } => None,
        }
    }

    #[test]
    fn harmless_settings_come_and_go_around_the_users_own() {
        let new = "[branch \"x\"]\nremote = origin\n[core]\npager = less\n[alias]\nst = status\n[user]\nname = A";
        assert_eq!(refused(new), None);
    }

    #[test]
    fn any_other_difference_is_named() {
        assert_eq!(refused(&format!("[core]\nfsmonitor = x\n{OWN}")).unwrap(), "core.fsmonitor");
        assert_eq!(refused(&OWN.replace("less", "evil")).unwrap(), "core.pager");
        assert!(refused("[core \"PAGER\0\"]\nx = less\n[alias]\nst = status").unwrap().contains("NUL"));
        assert_eq!(refused("[alias]\nst = status").unwrap(), "core.pager");
        assert_eq!(refused(&format!("{OWN}[core]\npager = less")).unwrap(), "core.pager");
    }

    #[test]
    fn a_work_tree_is_left_to_the_caller_unless_other_git_directories_would_share_it() {
        let (tree, shared) = ("[core]\nworktree = ../a\n", "[extensions]\nworktreeConfig = true\n");
        let between = |old: &str, new: &str| ConfigEdit::between(old.as_bytes(), new.as_bytes());
        let both = format!("{tree}{shared}");
        assert_eq!(between("", tree), ConfigEdit::Harmless { work_trees: vec![b"../a".into()], makes_bare: false });
        assert_eq!(between(&both, &both), ConfigEdit::Harmless { work_trees: Vec::new(), makes_bare: false });
        assert_eq!(between(tree, &both), ConfigEdit::Touches("extensions.worktreeconfig".into()));
        assert_eq!(between(shared, &both), ConfigEdit::Touches("core.worktree".into()));
    }

    #[test]
    fn an_address_must_not_name_a_helper() {
        let with = |url: &str| refused(&format!("{OWN}[remote \"o\"]\nurl = {url}"));
        for url in ["https://example.org/a", "git@example.org:a", "../a", "ssh://[::1]/a"] {
            assert_eq!(with(url), None, "{url}");
        }
        for url in ["ext::sh -c x", "evil://a", "-oProxyCommand=x", "a\\nb", "HTTPS://a"] {
            assert_eq!(with(url).unwrap(), "remote.*.url", "{url}");
        }
    }
}
