//! Fills the private directory of a run that has the broker and no mounts, and points programs at it.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;

use rustix::fs::Mode;
use rustix::io::Errno;
use sbxc_compiler::backend::broker::Bare;
use sbxc_compiler::backend::mounts::Input;
use sbxc_compiler::eval::{Evaluator, Reading, View};
use sbxc_compiler::ir::TMP;
use sbxc_compiler::locate::Locator;
use sbxc_compiler::path::AbsPath;

use crate::host::{open_parent, os_path};
use crate::launch::attempt::Attempt;
use crate::launch::variables::{Variables, append};

/// `contents` are those of `inputs`.
pub(super) fn create(bare: &Bare, inputs: &[Input], contents: &[Option<OwnedFd>]) -> io::Result<()> {
    let Some(directory) = &bare.directory else { return Ok(()) };
    let inside = |path: &AbsPath| directory.join(path.bytes());
    let above_links = bare.linked.iter().filter_map(AbsPath::parent);
    // All directories come first, so that none is made by way of a link.
    for path in bare.replaced.iter().cloned().chain([AbsPath::new(TMP)]).chain(above_links) {
        std::fs::create_dir_all(os_path(&inside(&path)))?;
    }
    for path in &bare.linked {
        match symlink(os_path(path), os_path(&inside(path))) {
            // It has a scratch directory beneath it.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            other => other?,
        }
    }
    for (input, content) in inputs.iter().zip(contents).filter(|(input, _)| input.grant.is_none()) {
        let mut file = File::create_new(os_path(&input.path))?;
        content.as_ref().map_or(Ok(0), |content| io::copy(&mut File::from(content.try_clone()?), &mut file))?;
    }
    Ok(())
}

/// The copies of the exposed files, each with the path of the host's.
pub(super) fn copies(inputs: &[Input], contents: Vec<Option<OwnedFd>>) -> Vec<(AbsPath, OwnedFd)> {
    let exposures = inputs.iter().zip(contents).filter(|(input, _)| input.grant.is_some());
    exposures.filter_map(|(input, content)| input.from.clone().zip(content)).collect()
}

/// A program that is given a stand-in's own path can do there all that it could in the scratch directory.
pub(super) fn add_variables(variables: &mut Variables, attempt: &Attempt<'_>, bare: &Bare) -> io::Result<()> {
    let (policy, evaluator) = (attempt.policy, Evaluator::new(attempt.policy, Reading::Effective));
    let locate = |path: &[u8]| Some(Locator::new(attempt.machine).locate(&policy.workdir.spell(path)).ok()?.route.path);
    let stand_in = |spelled: &[u8]| bare.stand_in(&evaluator, &locate(spelled)?);
    let value = |name: &str| variables.get(&name.into()).map(|value| value.to_vec());
    let in_home = |name: &str| Some([&*value("HOME")?, name.as_bytes()].concat());
    let cache = value("XDG_CACHE_HOME").or_else(|| in_home("/.cache"));
    let npm = value("npm_config_cache").or_else(|| value("NPM_CONFIG_CACHE")).or_else(|| in_home("/.npm"));
    // npx executes what it installs, and its directory moves only with the whole cache.
    if let (Some(npm), Some(directory)) = (npm.and_then(|npm| locate(&npm)), &bare.directory)
        && bare.stand_in(&evaluator, &npm.join("_npx")).is_some()
    {
        let own = directory.join(TMP).join(".npm");
        link_npm_cache(&own, &npm, &evaluator)?;
        variables.remove(&"NPM_CONFIG_CACHE".into());
        variables.insert("npm_config_cache".into(), own.bytes().into());
    }
    if let Some(cache) = cache.and_then(|cache| stand_in(&cache))
        && policy.environment.dropped_by(b"XDG_CACHE_HOME").is_none()
    {
        variables.insert("XDG_CACHE_HOME".into(), cache.bytes().into());
    }
    // The JVM ignores `TMPDIR`, and splits its options at spaces and quotes.
    if let Some(temporary) = stand_in(TMP.as_bytes())
        && !temporary.bytes().iter().any(|byte| byte.is_ascii_whitespace() || b"'\"".contains(byte))
    {
        append(variables, policy, "JAVA_TOOL_OPTIONS", &[b"-Djava.io.tmpdir=", temporary.bytes()].concat());
    }
    Ok(())
}

/// Makes a cache that shares its packages and logs with the host's, as far as the command may write those.
fn link_npm_cache(own: &AbsPath, hosts: &AbsPath, evaluator: &Evaluator<'_>) -> io::Result<()> {
    std::fs::create_dir(os_path(own))?;
    let make = |path: &AbsPath| rustix::fs::mkdirat(open_parent(path)?, path.name(), Mode::RWXU);
    for shared in ["_cacache", "_logs"].map(|name| hosts.join(name)) {
        // One that cannot be made, as before the host has a cache, is private for this run.
        if evaluator.view(&shared) == View::WRITE && matches!(make(&shared), Ok(()) | Err(Errno::EXIST)) {
            symlink(os_path(&shared), os_path(&own.join(shared.name())))?;
        }
    }
    Ok(())
}
