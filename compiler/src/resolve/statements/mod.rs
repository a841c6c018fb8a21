//! From each statement of the syntax tree to the rules that it spells out.

pub(super) mod caps;
mod control;
pub(super) mod environment;
pub(super) mod grants;
mod network;
mod nodes;
mod process;
pub(super) mod requests;
mod secrets;

use sbxc_grammar::ast::{Binding, Kind, Statement, Subject};

use super::Resolver;
use crate::ir::{GrantKind, LimitKind};
use crate::source::Place;

impl Resolver<'_> {
    pub(super) fn statement(&mut self, statement: &Statement, place: &Place) {
        match &statement.kind {
            Kind::Grant { .. } | Kind::Expose { .. } => self.grant(statement, None, place),
            Kind::Scratch(paths) => self.scratch(paths, place),
            Kind::DefaultScratch(paths) => self.default_scratch(paths, place),
            Kind::GitSettings => self.git_settings(place),
            Kind::Device(paths) => self.nodes(GrantKind::Device, paths, statement, place),
            Kind::Socket(paths) => self.nodes(GrantKind::Socket, paths, statement, place),
            Kind::Git { mode, path, worktrees } => self.git(*mode, path, *worktrees, statement, place),
            Kind::Cap { kind, paths } => self.caps(*kind, paths, statement, place),
            Kind::Glob { kind, patterns, except } => self.globs(*kind, patterns, except, statement, place),
            Kind::EnvKeep(names) => self.keep(names, statement, place),
            Kind::EnvDrop(names) => self.drop_variables(names, place),
            Kind::EnvSet { name, value, only_default, in_scratch } => {
                self.assign(name, value, *only_default, *in_scratch, place)
            }
            Kind::ConnectAny => self.policy.network.any = Some(place.clone()),
            Kind::Connect(hosts) => self.connect(hosts, place),
            Kind::DenyConnect(hosts) => self.deny_connect(hosts, place),
            Kind::Request(requests) => self.request(requests, place),
            Kind::DenyRequest(requests) => self.deny_request(requests, place),
            Kind::Secret(secret) => self.secret(secret, statement, place),
            Kind::Listen(ports) => self.listen(ports, place),
            Kind::AskPaths { mode, paths } => self.ask_paths(*mode, paths, statement, place),
            Kind::AskConnect(hosts) => self.ask_connect(hosts, place),
            Kind::Journal(paths) => self.journal(paths, place),
            Kind::AllowService(kind, names) => self.allow_services(*kind, names, place),
            Kind::AllowLoopback => self.policy.process.loopback = Some(place.clone()),
            Kind::AllowKeychain => self.policy.process.keychain = Some(place.clone()),
            Kind::AllowNesting => self.policy.process.nesting = Some(place.clone()),
            Kind::AllowDebugging => self.policy.process.debugging = Some(place.clone()),
            Kind::LimitTime(duration) => self.limit_amount(duration, place, LimitKind::Time),
            Kind::LimitMemory(size) => self.limit_amount(size, place, LimitKind::Memory),
            Kind::LimitScratch(size) => self.limit_amount(size, place, LimitKind::Scratch),
            Kind::LimitCpu(number) => self.limit_count(number, place, LimitKind::Cpu),
            Kind::LimitFiles(number) => self.limit_count(number, place, LimitKind::Files),
            Kind::LimitProcesses(number) => self.limit_count(number, place, LimitKind::Processes),
            Kind::Expect { can, subject: Subject::Path(mode), items } => self.expect_paths(*can, *mode, items, place),
            Kind::Expect { can, subject: Subject::Env, items } => self.expect_variables(*can, items, place),
            Kind::Expect { can, subject: Subject::Socket, items } => self.expect_sockets(*can, items, place),
            Kind::Expect { can, subject: Subject::Connect, items } => self.expect_connect(*can, items, place),
            Kind::ExpectRequest { can, requests } => self.expect_requests(*can, requests, place),
            Kind::Let { value: Binding::Env { variable, .. }, .. } => {
                let is_built_in = self.policy.files.get(place.file()).is_some_and(|file| file.is_built_in);
                let known =
                    self.policy.environment.bound.entry(variable.value.clone()).or_insert_with(|| place.clone());
                if !is_built_in {
                    known.clone_from(place);
                }
            }
            // Already dealt with by `load` and `values`.
            Kind::Version(_) | Kind::Use(_) | Kind::When(_) | Kind::Param { .. } | Kind::Let { .. } => {}
        }
    }
}
