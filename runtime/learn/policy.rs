//! The sandbox that a command is learned in.
//!
//! It reads widely, and writes little: the project, and the stores that the built-in profiles of
//! the package managers write. The cache directory is a scratch one, as much in it runs later.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt as _;
use std::os::unix::fs::DirBuilderExt as _;
use std::path::Path;

use sbxc_compiler::diagnostic::Report;
use sbxc_compiler::eval::{Evaluator, Reading, View};
use sbxc_compiler::host::Host as _;
use sbxc_compiler::ir::{Access, CapKind, CapOrigin, Grant, GrantKind, GrantOrigin, HostRule, Policy};
use sbxc_compiler::load::Entry;
use sbxc_compiler::locate::Locator;
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::resolve::Inputs;
use sbxc_compiler::text::{Bytes, quoted};
use sbxc_compiler::verify::Verified;

use super::draft::{DRAFT, Draft, DraftCompiler, Item};
use crate::host::{Machine, os_path};
use crate::launch::LaunchError;
use crate::profiles::BUILT_IN;
use crate::request::{CompileRequest, library};
use crate::trace::advisor::{Advisor, GrantVerb};

/// The built-in profiles, each named for its program, that know where stores lie and which variables matter.
const MANAGERS: &[&str] = &["cargo", "go", "npm", "pip", "pnpm", "uv", "yarn"];
/// These name directories, but ones that mean nothing in a sandbox.
const SESSION_VARIABLES: &[&str] = &["PWD", "OLDPWD", "TMPDIR", "TMP", "TEMP", "XDG_RUNTIME_DIR"];

pub(crate) struct LearningPolicy {
    pub request: CompileRequest,
    pub policy: Verified,
    pub cache: Option<AbsPath>,
    /// What the managers' profiles keep a command from changing inside their stores.
    pub protections: BTreeSet<(AbsPath, Item)>,
    /// The variables that pass only because they name these directories.
    pub pointers: Vec<(Bytes, Vec<AbsPath>)>,
    pub variables: Vec<Bytes>,
}

impl LearningPolicy {
    pub fn new(compiler: &DraftCompiler<'_>) -> Result<Self, LaunchError> {
        let (machine, facts) = (compiler.machine(), compiler.machine().facts());
        let mut draft = Draft { blocks: vec!["std/project", "std/autorun"], ..Draft::default() };
        let plain = compiler.compile(&draft)?;
        let advisor = Advisor::new(&plain, machine);
        let managers: Vec<_> =
            MANAGERS.iter().filter_map(|name| Some((*name, manager(name, &plain, machine)?))).collect();

        let named = facts
            .variable("XDG_CACHE_HOME")
            .filter(|value| value.starts_with(b"/"))
            .map(|value| AbsPath::new(&**value));
        let cache = named.or_else(|| plain.home.as_ref().map(|home| home.join(".cache")));
        let cache =
            cache.and_then(|cache| Locator::new(machine).locate(cache.bytes()).ok()).map(|found| found.route.path);
        let holds_home = |path: &AbsPath| plain.home.as_ref().is_some_and(|home| home.is_within(path));
        let cache = cache.filter(|cache| !cache.is_within(&plain.project) && !holds_home(cache) && can_exist(cache));
        let is_elsewhere =
            |path: &AbsPath| !path.is_within(&plain.project) && cache.as_ref().is_none_or(|it| !path.is_within(it));

        let mut stores = BTreeSet::new();
        for (name, policy) in &managers {
            let is_installed = advisor.search_path.iter().any(|directory| os_path(&directory.join(name)).exists());
            let is_store = |grant: &&Grant| {
                let path = &grant.route.path;
                matches!((&grant.kind, &grant.origin), (GrantKind::Write, GrantOrigin::Written))
                    && (os_path(path).exists() || (is_installed && grant.materialise && can_exist(path)))
                    && is_elsewhere(path)
                    && advisor.fits(path, GrantVerb::Write)
            };
            stores.extend(policy.grants.iter().filter(is_store).map(|grant| grant.route.path.clone()));
        }
        let protections: BTreeSet<_> = managers.iter().flat_map(|(_, policy)| protections(policy)).collect();
        let is_known =
            |name: &Bytes| managers.iter().any(|(_, it)| it.environment.verdict(name, true).passes().is_some());
        let is_name = |name: &&Bytes| name.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_');
        let candidates =
            facts.variables.keys().filter(is_name).filter(|name| plain.environment.dropped_by(name).is_none());
        let (known, others): (Vec<_>, Vec<_>) = candidates.cloned().partition(is_known);
        let pointers: Vec<_> = (others.into_iter())
            .filter(|name| !SESSION_VARIABLES.iter().any(|session| session.as_bytes() == &**name))
            .filter_map(|name| Some((directories(facts.variables.get(&name)?, machine)?, name)))
            .map(|(directories, name)| (name, directories))
            .collect();
        let variables: Vec<_> = known.into_iter().chain(pointers.iter().map(|(name, _)| name.clone())).collect();

        let mut items = vec![Item::new("read", quoted(b"/"))];
        items.extend(cache.iter().map(|cache| Item::new("scratch", plain.quote(cache))));
        items.extend(stores.iter().map(|store| writing(store, &plain)));
        let inside = protections.iter().filter(|(path, _)| stores.iter().any(|store| path.is_beneath(store)));
        items.extend(inside.map(|(_, item)| item.clone()));
        items.extend([b"*:443".as_slice(), b"*:80"].map(|hosts| Item::new("connect", quoted(hosts))));
        items.extend(variables.iter().map(|name| Item::new("env keep", quoted(name))));
        compiler.extend(&mut draft, &items);
        let (request, policy) = (compiler.request(&draft), compiler.compile(&draft)?);
        Ok(Self { request, policy, cache, protections, pointers, variables })
    }

    /// What it allows, read from the compiled policy.
    pub fn announcement(&self, machine: &Machine) -> Vec<String> {
        let (policy, evaluator) = (&*self.policy, Evaluator::new(&self.policy, Reading::Effective));
        let list = |names: BTreeSet<String>| match names.is_empty() {
            true => "nothing".into(),
            false => names.into_iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", "),
        };
        let paths = |view| {
            let written = policy.grants.iter().filter(|grant| grant.present && !grant.place.is_built_in());
            let granted = written.filter(|grant| grant.kind.access() == Access::Write).map(|grant| &grant.route.path);
            list(granted.filter(|path| evaluator.view(path) == view).map(|path| policy.show(path)).collect())
        };
        let is_granted = |rule: &&HostRule| policy.network.verdict(&rule.pattern.witness()).grant.is_some();
        let hosts = list(policy.network.proxied().filter(is_granted).map(|rule| rule.pattern.to_string()).collect());
        let variables = policy.environment.apply(&machine.facts().variables).keys().map(Bytes::to_string).collect();
        vec![
            "learning in a permissive sandbox, so run only what you trust this far; the command can".into(),
            "  read every file of yours, except what `std/credentials` or another `deny` hides".into(),
            format!("  write {}, except git's hooks and settings and what `std/autorun` protects", paths(View::WRITE)),
            format!("  use empty, private directories in the place of {}", paths(View::SCRATCH)),
            match policy.network.any {
                Some(_) => "  use the host's network, unfiltered".into(),
                None => format!("  connect to {hosts}, where `*` is every public host"),
            },
            format!("  see the variables {}", list(variables)),
        ]
    }

    /// Makes the cache directory if there is none to mount on, and notes what the launch will make.
    pub fn create_directories(&self) -> Result<CreatedDirectories, LaunchError> {
        let stores = self.policy.grants.iter().filter(|grant| grant.materialise && grant.place.source.name == DRAFT);
        let wanted =
            stores.map(|grant| &grant.route.path).chain(&self.cache).flat_map(AbsPath::prefixes).map(AbsPath::new);
        let created = CreatedDirectories(wanted.filter(|path| !os_path(path).exists()).collect());
        let make = |cache| std::fs::DirBuilder::new().recursive(true).mode(0o700).create(os_path(cache));
        self.cache.iter().try_for_each(make).map_err(LaunchError::cannot("make the cache directory"))?;
        Ok(created)
    }
}

/// Directories that were made in case the command wanted them. Those still empty go when this does.
pub(crate) struct CreatedDirectories(BTreeSet<AbsPath>);

impl Drop for CreatedDirectories {
    fn drop(&mut self) {
        // One that is in use stays.
        self.0.iter().rev().for_each(|directory| drop(std::fs::remove_dir(os_path(directory))));
    }
}

/// `write` on a file, or on a directory that is made if it is absent.
pub(super) fn writing(path: &AbsPath, policy: &Policy) -> Item {
    let modifier = if os_path(path).exists() && !os_path(path).is_dir() { "" } else { " materialise" };
    Item { modifier, ..Item::new("write", policy.quote(path)) }
}

/// The built-in one, even if the user has a profile of that name.
fn manager(name: &str, like: &Policy, machine: &Machine) -> Option<Verified> {
    let (_, text) = BUILT_IN.iter().find(|(known, _)| *known == name)?;
    let entry = Entry::Text { name: name.into(), bytes: text.as_bytes().into() };
    let inputs = Inputs { project: Some(like.project.bytes().into()), assume_no_hard_links: true, ..Inputs::default() };
    sbxc_compiler::compile(&entry, library(machine), machine, &inputs, &mut Report::for_launch())
}

fn protections(policy: &Policy) -> Vec<(AbsPath, Item)> {
    let item =
        |keyword, modifier, path: &AbsPath| (path.clone(), Item { keyword, modifier, quoted: policy.quote(path) });
    let scratch =
        policy.grants.iter().filter(|grant| grant.place.file() == 0 && matches!(grant.kind, GrantKind::Scratch));
    let caps = policy
        .caps
        .iter()
        .filter(|cap| cap.place.file() == 0 && (cap.kind, &cap.origin) == (CapKind::Protect, &CapOrigin::Written));
    let caps = caps.map(|cap| item("protect", " existing", &cap.route.path));
    scratch.map(|grant| item("scratch", "", &grant.route.path)).chain(caps).collect()
}

/// Whether a directory is there or could be made. A wrong "yes" refuses the run.
fn can_exist(path: &AbsPath) -> bool {
    let is_open =
        |up: AbsPath| os_path(&up).is_dir() && rustix::fs::access(os_path(&up), rustix::fs::Access::WRITE_OK).is_ok();
    let is_there = |path: &AbsPath| os_path(path).symlink_metadata().is_ok();
    if is_there(path) { os_path(path).is_dir() } else { path.ancestors().find(is_there).is_some_and(is_open) }
}

/// The directories that a value names, if it is nothing but a list of them.
fn directories(value: &[u8], machine: &Machine) -> Option<Vec<AbsPath>> {
    let real = |part: &[u8]| {
        if !part.starts_with(b"/") || !Path::new(OsStr::from_bytes(part)).is_dir() {
            return None;
        }
        Locator::new(machine).locate(part).ok().map(|found| found.route.path)
    };
    value.split(|byte| *byte == b':').map(real).collect()
}
