//! Git's settings on a target without mounts. A hidden file there gives an error and not "no such
//! file", and git dies of that.

use std::collections::BTreeMap;

use sbxc_compiler::eval::{Evaluator, Reading, View};
use sbxc_compiler::host::FileKind;
use sbxc_compiler::ir::Policy;
use sbxc_compiler::locate::{End, Locator};
use sbxc_compiler::text::Bytes;

use crate::event::Note;
use crate::host::Machine;

/// Tells git to pass over the system's and the user's files that the policy hides.
pub(super) fn skip(variables: &mut BTreeMap<Bytes, Bytes>, policy: &Policy, machine: &Machine) {
    let (evaluator, mut locator) = (Evaluator::new(policy, Reading::Effective), Locator::new(machine));
    // `None` for one that is absent.
    let mut is_hidden = |spelled: &[u8]| {
        let found = locator.locate(&policy.workdir.spell(spelled)).ok()?;
        (found.end == End::Present(FileKind::File)).then(|| evaluator.view(&found.route.path) == View::HIDDEN)
    };
    let value = |name: &str| variables.get(&name.into()).map(|value| value.to_vec());
    let system = value("GIT_CONFIG_SYSTEM").unwrap_or_else(|| b"/etc/gitconfig".into());
    let in_home = |name: &[u8]| value("HOME").map(|home| [&home, name].concat());
    let xdg = value("XDG_CONFIG_HOME").or_else(|| in_home(b"/.config")).map(|up| [&*up, b"/git/config"].concat());
    let global = value("GIT_CONFIG_GLOBAL").map_or_else(|| [in_home(b"/.gitconfig"), xdg], |named| [Some(named), None]);

    let mut changes = Vec::new();
    if is_hidden(&system) == Some(true) {
        changes.push(("GIT_CONFIG_SYSTEM", b"/dev/null".to_vec()));
    }
    let global = global.into_iter().flatten().filter_map(|file| Some((is_hidden(&file)?, file)));
    let (hidden, mut shown): (Vec<_>, Vec<_>) = global.partition(|(is_hidden, _)| *is_hidden);
    if !hidden.is_empty() {
        changes.push(("GIT_CONFIG_GLOBAL", shown.pop().map_or_else(|| b"/dev/null".into(), |(_, file)| file)));
    }
    changes.retain(|(name, _)| policy.environment.dropped_by(name.as_bytes()).is_none());
    variables.extend(changes.into_iter().map(|(name, value)| (name.into(), Bytes(value))));
}

/// No variable makes git pass over an include.
pub(super) fn note(policy: &Policy) -> Option<Note> {
    policy
        .hidden_includes
        .first()
        .map(|path| Note::IncludeHidden { path: policy.show(path), quoted: policy.quote(path) })
}
