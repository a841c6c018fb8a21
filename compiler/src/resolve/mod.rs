//! From parsed files and a host to a [`Policy`].

mod agreement;
mod derive;
mod paths;
mod statements;
mod values;

use std::collections::BTreeMap;

pub use self::derive::git::{Audit, Baseline, ConfigEdit, Finding, Redirection, Run, git_directory_of, named_files};
pub use self::derive::globs::{NewMatch, new_matches};
pub use self::derive::hard_links::has_hard_links;
pub(crate) use self::derive::openings::may_open;
use self::statements::environment::Assignments;
pub(crate) use self::statements::requests::lists_hosts;
pub(crate) use self::values::split_string;
use crate::diagnostic::{Code, Diagnostic, Report};
use crate::eval::{Evaluator, Reading};
use crate::host::{FileKind, Host, HostError, Os};
use crate::ir::{
    Access, Environment, Grant, GrantKind, GrantOrigin, Network, Note, Policy, Process, ProfileFile, Route, Trust,
};
use crate::load::Units;
use crate::locate::{End, Locator};
use crate::path::{AbsPath, PathMap};
use crate::source::Place;
use crate::text::Bytes;
use crate::{limits, lint};

/// What the launcher says besides the profile.
#[derive(Clone, Debug, Default)]
pub struct Inputs {
    /// Trusted.
    pub project: Option<Bytes>,
    /// Trusted.
    pub set: BTreeMap<String, Bytes>,
    /// Untrusted.
    pub env: BTreeMap<Bytes, Bytes>,
    /// Untrusted.
    pub chdir: Option<Bytes>,
    /// Absolute paths of files that no command may change: ceilings, and the log. Trusted.
    pub protected: Vec<Bytes>,
    /// Whether the host is a described one, which the profile files are not on.
    pub foreign: bool,
    /// Skips the look for hard links. The caller must ask [`has_hard_links`] before anything runs.
    pub assume_no_hard_links: bool,
}

struct Resolver<'a> {
    host: &'a dyn Host,
    units: &'a Units,
    report: &'a mut Report,
    locator: Locator<'a>,
    values: values::Values<'a>,
    policy: Policy,
    /// The project's path as it was given, symlinks and all.
    project: Vec<u8>,
    /// Grants that must turn out to exist.
    required: Vec<(AbsPath, Place)>,
    /// Those of `scratch default`, until every other grant is known.
    default_scratch: Vec<Grant>,
    assignments: Assignments,
    git: derive::git::State,
    globs: usize,
    name_patterns: usize,
    expected_hosts: usize,
    /// As in [`Inputs::foreign`].
    is_foreign: bool,
}

/// Reports every independent error. The policy is whole only if there was none.
pub fn resolve(units: &Units, host: &dyn Host, inputs: &Inputs, report: &mut Report) -> Option<Policy> {
    let (mut resolver, chdir) = Resolver::new(units, host, inputs, report)?;
    resolver.statements()?;
    resolver.finish(inputs, chdir);
    Some(resolver.policy)
}

fn directory(locator: &mut Locator<'_>, what: &str, path: &[u8]) -> Result<AbsPath, Diagnostic> {
    let cause = match locator.locate(path) {
        Ok(found) => match found.end {
            End::Present(FileKind::Directory) => return Ok(found.route.path),
            End::Present(kind) => format!("it is {kind}"),
            End::Absent => "it does not exist".into(),
            End::System => "the sandbox has its own".into(),
            End::Blocked { .. } => found.obstacle().unwrap_or_default(),
        },
        Err(cause) => cause.to_string(),
    };
    let message = format!("{what} cannot be `{}`: {cause}", Bytes::from(path));
    Err(Diagnostic::new(Code::BadDirectory, message).help("name a directory that exists"))
}

impl<'a> Resolver<'a> {
    /// With where `--chdir` leads.
    fn new(
        units: &'a Units,
        host: &'a dyn Host,
        inputs: &'a Inputs,
        report: &'a mut Report,
    ) -> Option<(Self, Option<AbsPath>)> {
        let facts = host.facts();
        let mut locator = Locator::new(host);
        let spell = |path: &Option<Bytes>| path.as_ref().map(|path| facts.cwd.spell(path));
        let project = spell(&inputs.project).unwrap_or_else(|| facts.cwd.bytes().into());
        let mut directory =
            |what: &str, path: &[u8]| directory(&mut locator, what, path).map_err(|error| report.push(error)).ok();
        let root = directory("the project", &project)?;
        let chdir = match spell(&inputs.chdir) {
            Some(path) => Some(directory("`--chdir`", &path)?),
            None => None,
        };
        let home = facts.home.as_ref().and_then(|home| locator.locate(home).ok());
        let file = |unit: &crate::load::Unit| ProfileFile {
            name: unit.source.name.clone(),
            path: None,
            is_built_in: unit.is_built_in,
            uses: unit.uses.clone(),
        };
        let policy = Policy {
            os: facts.os,
            home: home.map(|home| home.route.path),
            workdir: root.clone(),
            project: root.clone(),
            files: units.list.iter().map(file).collect(),
            configuration: Vec::new(),
            state: Vec::new(),
            sources: None,
            grants: Vec::new(),
            caps: Vec::new(),
            asks: Vec::new(),
            journals: Vec::new(),
            environment: Environment { given: inputs.env.clone(), ..Environment::default() },
            network: Network::default(),
            process: Process::default(),
            repositories: Vec::new(),
            expectations: Vec::new(),
            notes: Vec::new(),
            hidden_includes: Vec::new(),
            nodes: PathMap::default(),
            indexes: Default::default(),
        };
        let start = chdir.clone().unwrap_or(root);
        let values = values::Values::new(facts, inputs, units, project.clone(), start, report);
        let resolver = Resolver {
            host,
            units,
            report,
            locator,
            values,
            policy,
            project,
            required: Vec::new(),
            default_scratch: Vec::new(),
            assignments: Assignments::default(),
            git: derive::git::State::default(),
            globs: 0,
            name_patterns: 0,
            expected_hosts: 0,
            is_foreign: inputs.foreign,
        };
        Some((resolver, chdir))
    }

    /// `None` once a limit is passed, or the report is full.
    fn statements(&mut self) -> Option<()> {
        for unit in &self.units.list {
            for statement in &unit.statements {
                self.statement(statement, &Place::new(&unit.source, statement.span));
                if self.report.is_full() || self.is_too_large() {
                    return None;
                }
            }
        }
        // Every question about a path goes through all the rules on it.
        let mut counts = PathMap::<usize>::default();
        let grants = self.policy.grants.iter().map(|grant| (&grant.route.path, &grant.place));
        for (path, place) in grants.chain(self.policy.caps.iter().map(|cap| (&cap.route.path, &cap.place))) {
            let count = counts.entry(path.clone()).or_default();
            *count += 1;
            if *count > limits::RULES_ON_ONE_PATH {
                let message = format!("more than {} rules stand on `{path}`", limits::RULES_ON_ONE_PATH);
                self.report.push(
                    Diagnostic::new(Code::Limit, message).at(place, "this among them").help("remove the repeats"),
                );
                return None;
            }
        }
        Some(())
    }

    fn is_too_large(&mut self) -> bool {
        let Policy { grants, caps, asks, journals, environment, expectations, network, process, .. } = &self.policy;
        let requests = network.requests.len() + network.deny_requests.len();
        let secret_hosts: usize = network.secrets.iter().map(|secret| secret.hosts.len()).sum();
        let hosts = network.connect.len()
            + network.asks.len()
            + network.deny.len()
            + network.listen.len()
            + process.services.len();
        let variables = environment.keep.len() + environment.drop.len() + self.assignments.len();
        let counts = [
            (grants.len() + caps.len() + expectations.len() + self.policy.notes.len(), limits::RULES, "rules"),
            (hosts + requests + secret_hosts + self.expected_hosts, limits::NETWORK_RULES, "hosts, ports and services"),
            (network.secrets.len(), limits::SECRETS, "secrets"),
            (asks.len() + journals.len(), limits::ASKS_AND_JOURNALS, "paths after `ask` and `journal`"),
            (self.globs, limits::GLOBS, "glob patterns"),
            (variables, limits::VARIABLE_RULES, "rules on variables"),
            (self.name_patterns, limits::NAME_PATTERNS, "variable names with `*`"),
        ];
        let excess = counts.iter().find(|(count, limit, _)| count > limit);
        self.report.extend(excess.map(|(_, limit, what)| {
            Diagnostic::new(Code::Limit, format!("the profile has more than {limit} {what}"))
                .help("one rule can cover many: name directories instead of files, and domains instead of hosts")
        }));
        excess.is_some()
    }

    fn report_dead_mounts(&mut self) {
        for point in std::mem::take(&mut self.locator.unresponsive) {
            let message = format!("{}, and a rule leads there", HostError::Unresponsive(point));
            self.report.push(Diagnostic::new(Code::BadPath, message).help("reconnect it, or unmount it"));
        }
    }

    /// The passes that need every statement. Each relies on those before it.
    fn finish(&mut self, inputs: &Inputs, chdir: Option<AbsPath>) {
        if self.policy.os == Os::Linux {
            let shared_memory = Route::from(AbsPath::new("/dev/shm"));
            let grant = Grant::new(GrantKind::Scratch, shared_memory, Trust::Trusted, Place::built_in().clone());
            self.policy.grants.push(Grant { origin: GrantOrigin::BuiltIn, ..grant });
        }
        self.finish_environment();
        self.deny_secret_files();
        self.protect_own_files(inputs);
        self.add_default_scratch();
        self.mark_present_grants();
        self.except_private_settings();
        self.name_the_account();
        self.finish_git();
        self.grant_git_settings();
        self.hide_own_state();
        self.finish_control();
        self.mirror_globs();
        self.search_globs();
        self.report_dead_mounts();
        self.open_caps();
        self.note_project_repository();
        self.cap_second_mounts();
        if !inputs.assume_no_hard_links {
            self.cap_hard_links();
        }
        self.skip_needless_placeholders();
        self.skip_failing_exposures();
        self.choose_workdir(chdir);
        self.policy.nodes = std::mem::take(&mut self.locator.nodes);
        lint::check(&self.policy, self.host, inputs, self.report);
        derive::git::warn_of_tracked_secrets(&self.policy, self.host, self.report);
        self.warn_of_signing();
        self.find_hidden_includes();
    }

    /// `--chdir`; else the launcher's directory if the sandbox has it; else the project.
    fn choose_workdir(&mut self, chdir: Option<AbsPath>) {
        let cwd = directory(&mut self.locator, "", self.host.facts().cwd.bytes()).ok();
        if chdir.is_none() && cwd.as_ref() == Some(&self.policy.project) {
            return;
        }
        let evaluator = Evaluator::new(&self.policy, Reading::Effective);
        let shown = |path: &AbsPath| evaluator.view(path).on_host() > Access::None;
        if let Some(path) = &chdir {
            let cap = evaluator.verdict(path).cap_below(Access::Read);
            if let Some(cap) = cap.and_then(|id| self.policy.caps.get(id)) {
                let message = format!("`--chdir` names `{}`, which is denied", self.policy.show(path));
                let denied = Diagnostic::new(Code::BadDirectory, message).at(&cap.place, "denied here");
                self.report.push(denied.help("start the command in a directory that it can read"));
            }
        }
        if let Some(workdir) = chdir.or(cwd.filter(shown)) {
            self.policy.workdir = workdir;
        }
    }

    fn note(&mut self, place: &Place, text: String) {
        self.policy.notes.push(Note { text: crate::text::visible(text), place: place.clone() });
    }
}
