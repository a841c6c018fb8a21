//! Fills the private directory of a run that has the broker and no mounts, and points programs at it.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use sbxc_compiler::backend::broker::Bare;
use sbxc_compiler::backend::mounts::Input;
use sbxc_compiler::eval::{Evaluator, Reading};
use sbxc_compiler::ir::TMP;
use sbxc_compiler::locate::Locator;
use sbxc_compiler::path::AbsPath;

use crate::host::os_path;
use crate::launch::attempt::Attempt;
use crate::launch::environment::{self, Variables};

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
        match std::os::unix::fs::symlink(os_path(path), os_path(&inside(path))) {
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
pub(super) fn add_variables(variables: &mut Variables, attempt: &Attempt<'_>, bare: &Bare) {
    let (policy, evaluator) = (attempt.policy, Evaluator::new(attempt.policy, Reading::Effective));
    let stand_in = |spelled: &[u8]| {
        let found = Locator::new(attempt.machine).locate(&policy.workdir.spell(spelled)).ok()?;
        bare.stand_in(&evaluator, &found.route.path)
    };
    let value = |name: &str| variables.get(&name.into()).map(|value| value.to_vec());
    let cache = value("XDG_CACHE_HOME").or_else(|| Some([&*value("HOME")?, b"/.cache"].concat()));
    if let Some(cache) = cache.and_then(|cache| stand_in(&cache))
        && policy.environment.dropped_by(b"XDG_CACHE_HOME").is_none()
    {
        variables.insert("XDG_CACHE_HOME".into(), cache.bytes().into());
    }
    // The JVM ignores `TMPDIR`, and splits its options at spaces and quotes.
    if let Some(temporary) = stand_in(TMP.as_bytes())
        && !temporary.bytes().iter().any(|byte| byte.is_ascii_whitespace() || b"'\"".contains(byte))
    {
        environment::append(
            variables,
            policy,
            "JAVA_TOOL_OPTIONS",
            &[b"-Djava.io.tmpdir=", temporary.bytes()].concat(),
        );
    }
}
