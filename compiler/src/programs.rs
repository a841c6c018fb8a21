//! Finds helper programs. They run outside the sandbox, so the command must not be able to supply one.

use crate::eval::{Evaluator, View};
use crate::host::{FileKind, Host};
use crate::locate::{End, Locator};
use crate::path::AbsPath;

const USUAL: &[&str] = &["/usr/bin", "/bin", "/usr/local/bin", "/run/current-system/sw/bin"];

/// Where to look: the absolute entries of the launcher's `PATH`, then the usual places.
fn directories(host: &dyn Host) -> impl Iterator<Item = &[u8]> {
    let listed = host.facts().variable("PATH").into_iter().flat_map(|path| path.split(|byte| *byte == b':'));
    listed.filter(|directory| directory.starts_with(b"/")).chain(USUAL.iter().map(|usual| usual.as_bytes()))
}

/// The canonical path of a file, if the policy lets the command change neither it nor the way to it.
fn safe(evaluator: &Evaluator<'_>, locator: &mut Locator<'_>, spelled: &[u8]) -> Option<(AbsPath, FileKind)> {
    let found = locator.locate(spelled).ok()?;
    let End::Present(kind) = found.end else { return None };
    let route = found.route;
    let mut way = route.links.iter().map(|link| link.at.clone()).chain([route.path.clone()]);
    // A grant does not give an ordinary user these. One that gives them to root also gives it the
    // shell and the loader, so there is nothing safer to turn to.
    let system =
        |path: &AbsPath| ["/usr/bin", "/bin", "/nix/store"].iter().any(|own| path.is_within(&AbsPath::new(own)));
    way.all(|path| system(&path) || evaluator.view(&path) != View::WRITE).then_some((route.path, kind))
}

/// Each program called `name` that is safe to run, best first, with its directory as spelled.
pub fn find<'a>(
    evaluator: &'a Evaluator<'_>,
    host: &'a dyn Host,
    name: &'a str,
) -> impl Iterator<Item = (&'a [u8], AbsPath)> {
    let mut locator = Locator::new(host);
    directories(host).filter_map(move |directory| {
        let (path, kind) = safe(evaluator, &mut locator, &[directory, b"/", name.as_bytes()].concat())?;
        safe(evaluator, &mut locator, directory)?;
        (kind == FileKind::File).then_some((directory, path))
    })
}

pub struct ScriptTools {
    /// A value for `PATH`.
    pub search_path: Vec<u8>,
    /// By a path that ends in its own name, which a multi-call binary needs.
    pub env: Option<AbsPath>,
}

pub fn script_tools(evaluator: &Evaluator<'_>, host: &dyn Host) -> ScriptTools {
    let mut locator = Locator::new(host);
    let found = ["bwrap", "mktemp"].into_iter().filter_map(|name| Some(find(evaluator, host, name).next()?.0));
    let mut search = Vec::new();
    for directory in found.chain(USUAL.iter().map(|usual| usual.as_bytes())) {
        if !search.contains(&directory) && safe(evaluator, &mut locator, directory).is_some() {
            search.push(directory);
        }
    }
    let env = find(evaluator, host, "env").filter(|(_, path)| evaluator.view(path) != View::HIDDEN);
    let env = env.filter_map(|(directory, _)| Some(locator.locate(directory).ok()?.route.path.join("env"))).next();
    // An empty `PATH` would mean the working directory.
    ScriptTools { search_path: if search.is_empty() { b"/nonexistent".to_vec() } else { search.join(&b':') }, env }
}
