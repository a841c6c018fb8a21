//! What to compile, and the steps that every command and the library share.

use std::borrow::Cow;
use std::collections::BTreeSet;

use sbxc_compiler::backend::{self, LaunchFacts, Lowered, Options};
use sbxc_compiler::ceiling::{Ceiling, MACHINE_CEILING};
use sbxc_compiler::diagnostic::{Code, Diagnostic, Report};
use sbxc_compiler::diff::{Difference, Settings, diff_everywhere};
use sbxc_compiler::host::Host;
use sbxc_compiler::ir::Policy;
use sbxc_compiler::load::{Entry, Library};
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::resolve::Inputs;
use sbxc_compiler::verify::Verified;

use crate::host::{Machine, OS};
use crate::profiles::{BUILT_IN, TREES};

#[derive(Clone, Debug)]
pub(crate) struct CompileRequest {
    pub entry: Entry,
    pub inputs: Inputs,
    pub allow_unenforced: bool,
    /// Whether a run may have the broker, if its policy needs one.
    pub offers_broker: bool,
    /// For a profile that came with its project: the [`project_links`] that the user has seen.
    pub trusted_links: Option<ProjectLinks>,
    /// The ceilings that were named.
    pub within: Vec<Entry>,
    /// False only for a profile of sbxc's own, under which it runs nothing of the user's.
    pub heeds_machine_ceiling: bool,
    /// Empty until [`Self::under_ceilings`].
    pub ceilings: Vec<Ceiling>,
}

/// Each symlink, with the path that a grant reaches through it.
pub(crate) type ProjectLinks = BTreeSet<(AbsPath, AbsPath)>;

/// The symlinks in the project through which a grant leads. A commit can change them, and
/// so widen a profile without touching it.
pub(crate) fn project_links(policy: &Policy) -> ProjectLinks {
    let grants = policy.grants.iter().filter(|grant| grant.present);
    let routes = grants.map(|grant| grant.exposure().map_or(&grant.route, |exposure| &exposure.from));
    let routes = routes.chain(policy.network.secrets.iter().filter_map(|secret| secret.file()));
    let links = routes.flat_map(|route| route.links.iter().map(|link| (link.at.clone(), route.path.clone())));
    links.filter(|(link, _)| link.is_within(&policy.project)).collect()
}

pub(crate) fn library(machine: &Machine) -> Library<'_> {
    Library { machine, built_in: BUILT_IN, trees: TREES }
}

impl CompileRequest {
    pub fn new(entry: Entry, inputs: Inputs) -> Self {
        Self {
            entry,
            inputs,
            allow_unenforced: false,
            offers_broker: true,
            trusted_links: None,
            within: Vec::new(),
            heeds_machine_ceiling: true,
            ceilings: Vec::new(),
        }
    }

    /// The same request, held within its ceilings and the machine's as they are now.
    pub fn under_ceilings(&self, machine: &Machine, host: &dyn Host, report: &mut Report) -> Option<Cow<'_, Self>> {
        // One that cannot be looked at may be there.
        let has_own = self.heeds_machine_ceiling
            && !self.inputs.foreign
            && host.facts().os == OS
            && !matches!(machine.stat(&AbsPath::new(MACHINE_CEILING)), Ok(None));
        if !has_own && self.within.is_empty() {
            return Some(Cow::Borrowed(self));
        }
        let mut this = Self { allow_unenforced: false, ..self.clone() };
        this.inputs.assume_no_hard_links = false;
        let own = has_own.then(|| (Entry::Named(MACHINE_CEILING.into()), machine.without_user_profiles()));
        let named = self.within.iter().map(|entry| (entry, machine));
        for (entry, machine) in own.iter().map(|(entry, machine)| (entry, machine)).chain(named) {
            this.ceilings.push(Ceiling::compile(entry, library(machine), host, &this.inputs, report)?);
        }
        this.inputs.protected.extend(this.ceilings.iter().flat_map(Ceiling::files));
        Some(Cow::Owned(this))
    }

    /// What is known of a launch before it begins.
    pub fn launch_facts(&self) -> LaunchFacts {
        LaunchFacts { offers_broker: self.offers_broker, ..LaunchFacts::default() }
    }

    /// For saying what `run` would do on a target.
    pub fn as_run(&self, target: backend::Target) -> Options {
        Options { target, standalone: false, launch: self.launch_facts() }
    }

    /// Profiles are read from `machine`, and compiled for `host`.
    pub fn compile(&self, machine: &Machine, host: &dyn Host, report: &mut Report) -> Option<Verified> {
        let policy = sbxc_compiler::compile(&self.entry, library(machine), host, &self.inputs, report)?;
        self.ceilings.iter().for_each(|ceiling| ceiling.check(&policy, host, report));
        if report.has_errors() {
            return None;
        }
        let new =
            self.trusted_links.as_ref().and_then(|trusted| project_links(&policy).difference(trusted).next().cloned());
        let Some((link, target)) = new else { return Some(policy) };
        let message =
            format!("since the profile was trusted, the symlink `{}` has come to give `{target}`", policy.show(&link));
        report.push(Diagnostic::new(Code::Untrusted, message).help("if that is what you want, run `sbxc trust`"));
        None
    }

    /// Lowers, and refuses what the target cannot hold.
    pub fn lower(&self, policy: &Verified, host: &dyn Host, options: &Options, report: &mut Report) -> Option<Lowered> {
        let lowered = backend::lower(policy, host, options, report)?;
        lowered.grades.check(policy, options.target.name(), self.allow_unenforced, report);
        if !self.ceilings.is_empty() && report.iter().any(|error| error.code == Code::Unenforced) {
            let message = "under a ceiling no rule may go unenforced, even with `--allow-unenforced`";
            report.push(Diagnostic::new(Code::AboveCeiling, message).help("use a target that holds every rule"));
        }
        if report.has_errors() {
            return None;
        }
        backend::expectations::check(policy, &lowered, report);
        Some(lowered)
    }
}

/// Runs a step that reports, and gives its diagnostics with its result.
pub(crate) fn reporting<T>(step: impl FnOnce(&mut Report) -> Option<T>) -> (Option<T>, Vec<Diagnostic>) {
    let mut report = Report::default();
    (step(&mut report), report.finish())
}

/// `None` if either profile does not compile.
pub(crate) fn compare(
    machine: &Machine,
    host: &dyn Host,
    mut old: CompileRequest,
    mut new: CompileRequest,
    one_system: bool,
    report: &mut Report,
) -> Option<Difference> {
    let pinned = old.inputs.set.clone();
    // A `--set` may name a parameter that only one of the two has.
    let os = host.facts().os;
    let [in_old, in_new] = [&old, &new].map(|request| sbxc_compiler::parameters(&request.entry, library(machine), os));
    old.inputs.set.retain(|name, _| in_old.contains(name));
    new.inputs.set.retain(|name, _| in_new.contains(name) || !in_old.contains(name));
    let [before, after] = [&old, &new].map(|request| {
        let (policy, diagnostics) = reporting(|own| request.compile(machine, host, own));
        report.extend(diagnostics.into_iter().filter(|diagnostic| diagnostic.is_error()));
        policy
    });
    let settings =
        Settings { library: library(machine), host, project: new.inputs.project.as_ref(), pinned: &pinned, one_system };
    Some(diff_everywhere((&old.entry, &*before?), (&new.entry, &*after?), &settings))
}
