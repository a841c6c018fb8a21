//! Grants what a person allows while the command runs. Each statement is verified like a line of the profile first.

mod error;
#[cfg(target_os = "linux")]
mod paths;

use std::io::{self, PipeWriter, Write as _};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use sbxc_compiler::diagnostic::Report;
use sbxc_compiler::host::Host as _;
use sbxc_compiler::ir::{HostRule, Policy};
use sbxc_compiler::load::Entry;
use sbxc_compiler::network::{Destination, Pattern};
use sbxc_compiler::text::Bytes;
use sbxc_compiler::verify::{Verified, verify};
use sbxc_grammar::ast::Kind;

use self::error::GrantError;
#[cfg(target_os = "linux")]
pub(super) use self::paths::Mounted;
use super::ending::Ending;
use super::job::Job;
use super::sidecar::{Sidecar, Sidecars};
use crate::control::{Channel, GrantOutcome, Harness, Hello};
use crate::event::{EventSender, EventSink, Note, Record, Warning};
use crate::gateway::{Asks, Question};
use crate::host::{Machine, OS};
use crate::request::CompileRequest;
use crate::sys::{lock, without_signals};

/// How many statements one run takes.
const MAX_GRANTS: usize = 1000;

/// Grants a statement from any thread, or says why not.
pub(crate) type GrantFunction = dyn Fn(&str) -> Result<GrantOutcome, String> + Send + Sync;

/// What the stages of a launch collect, so that the run can take grants once the command has started.
#[derive(Default)]
pub(super) struct Granting {
    hosts: Option<Arc<Asks>>,
    channel: Option<Channel>,
    #[cfg(target_os = "linux")]
    pub mounted: Option<Mounted>,
}

struct Granter {
    /// As at launch.
    policy: Verified,
    machine: Machine,
    hosts: Option<Arc<Asks>>,
    #[cfg(target_os = "linux")]
    paths: Option<paths::PathGranter>,
    harness: Option<Arc<Harness>>,
    events: EventSender,
    grant_count: usize,
}

/// The threads that wait for grants.
struct Listeners {
    threads: Vec<JoinHandle<()>>,
    stop: Option<PipeWriter>,
    harness: Option<Arc<Harness>>,
}

impl Granting {
    pub fn offer_hosts(&mut self, policy: &Policy, job: &Job, events: EventSender) -> Arc<Asks> {
        let question = job.harness.clone().map(|harness| -> Question {
            let reported = Mutex::new(std::collections::HashSet::new());
            Box::new(move |destination: &Destination, is_granted| {
                let is_allowed = harness.ask(destination, is_granted);
                if is_allowed && lock(&reported).insert(destination.clone()) {
                    let statement = format!("connect \"{destination}\"");
                    events.record(|| Record::Grant { statement: statement.clone() });
                    events.send(Note::Granted(statement));
                }
                is_allowed
            })
        });
        Arc::clone(self.hosts.insert(Asks::new(&policy.network, &job.id, question).into()))
    }

    /// Opens the socket for `sbxc allow`. A failure is only a warning, since it cannot give the command more access.
    pub fn open_channel(&mut self, policy: &Policy, machine: &Machine, job: &Job, argv: &[Bytes]) -> Option<Warning> {
        if !policy.has_asks() || job.probes.is_some() {
            return None;
        }
        let opened = Channel::open(machine.facts(), Hello::new(&job.id, &policy.project, argv));
        opened.map(|channel| self.channel = Some(channel)).err().map(|error| Warning::NoChannel(error.into()))
    }

    #[cfg_attr(not(target_os = "linux"), expect(unused_variables, reason = "only Linux grants paths"))]
    pub fn serve(
        self,
        request: &CompileRequest,
        policy: &Verified,
        machine: &Machine,
        job: &Job,
        sidecars: &mut Sidecars,
    ) -> Option<Arc<GrantFunction>> {
        if !policy.has_asks() && job.harness.is_none() {
            return None;
        }
        let events = sidecars.sender();
        let granter = Arc::new(Mutex::new(Granter {
            #[cfg(target_os = "linux")]
            paths: self.mounted.map(|mounted| paths::PathGranter::new(mounted, request, policy)),
            policy: policy.clone(),
            machine: machine.refreshed(OS),
            hosts: self.hosts,
            harness: job.harness.clone(),
            events: events.clone(),
            grant_count: 0,
        }));
        let grant =
            move |statement: &str| lock(&granter).grant(statement).map_err(|error| crate::event::message(&error));
        let shared = Arc::new(grant.clone());
        let mut listeners = Listeners { threads: Vec::new(), stop: None, harness: job.harness.clone() };
        let start = || {
            if let Some(harness) = job.harness.clone() {
                let grant = grant.clone();
                listeners.threads.push(std::thread::Builder::new().spawn(move || harness.serve(&grant))?);
            }
            if let Some(channel) = self.channel {
                let events = events.clone();
                let (stopped, stop) = io::pipe()?;
                listeners.stop = Some(stop);
                let serve = move || {
                    channel
                        .serve(&stopped, &grant)
                        .unwrap_or_else(|error| events.send(Warning::NoChannel(error.into())))
                };
                listeners.threads.push(std::thread::Builder::new().spawn(serve)?);
            }
            Ok(())
        };
        if let Err(error) = without_signals(start) {
            events.send(Warning::NoChannel(error.into()));
        }
        sidecars.add(Box::new(listeners));
        Some(shared)
    }
}

impl Granter {
    fn grant(&mut self, statement: &str) -> Result<GrantOutcome, GrantError> {
        let statement = statement.trim();
        let (parsed, errors) = sbxc_grammar::parse(statement);
        if let Some(error) = errors.into_iter().next() {
            return Err(GrantError::Syntax { message: error.message, help: error.help });
        } else if self.grant_count >= MAX_GRANTS {
            return Err(GrantError::TooMany(MAX_GRANTS));
        }
        let [only] = parsed.as_slice() else { return Err(GrantError::NotPlain) };
        let outcome = match &only.kind {
            _ if only.overriding.is_some() || !only.modifiers.is_empty() || statement.contains('\n') => {
                Err(GrantError::NotPlain)
            }
            Kind::Connect(_) => self.grant_hosts(statement),
            Kind::Grant { except, .. } if except.is_empty() => self.grant_paths(statement),
            _ => Err(GrantError::NotPlain),
        }?;
        self.grant_count += 1;
        self.events.record(|| Record::Grant { statement: statement.into() });
        self.events.send(Note::Granted(statement.into()));
        if let Some(harness) = &self.harness {
            harness.reconsider();
        }
        Ok(outcome)
    }

    /// Nothing is lowered again: the gateway's plan was validated at launch as if every `ask` were granted.
    fn grant_hosts(&self, statement: &str) -> Result<GrantOutcome, GrantError> {
        let (entry, mut report) =
            (Entry::Text { name: "<allow>".into(), bytes: statement.into() }, Report::for_launch());
        let mut alone = CompileRequest::new(entry, Default::default());
        alone.inputs.project = Some(b"/".as_slice().into());
        let Some(alone) = alone.compile(&self.machine, &self.machine, &mut report) else { return Err(report.into()) };
        let (mut policy, network) = ((*self.policy).clone(), &self.policy.network);
        for HostRule { pattern, trust, .. } in &alone.network.connect {
            let is_within = |rule: &&HostRule| rule.pattern.intersect(pattern).as_ref() == Some(pattern);
            let (witness, shown) = (pattern.witness(), format!("connect \"{pattern}\""));
            let verdict = network.verdict(&witness);
            if let Some(cap) = verdict.denied_by {
                return Err(GrantError::Capped {
                    grant: shown,
                    cap: format!("`deny connect \"{}\"` ({})", cap.pattern, cap.place),
                });
            }
            let is_reached = network.ask_for(&witness).or(verdict.whole).is_some();
            let rule = network.asks.iter().chain(&network.connect).find(is_within).filter(|_| is_reached);
            let place = rule
                .map(|rule| &rule.place)
                .or(network.any.as_ref())
                .ok_or_else(|| GrantError::not_asked(shown, &self.policy))?;
            policy.network.connect.push(HostRule { pattern: pattern.clone(), trust: *trust, place: place.clone() });
        }
        if verify(policy, &mut report).is_none() {
            return Err(report.into());
        }
        let was_allowed = alone.network.connect.iter().all(|rule| self.allows_hosts(&rule.pattern));
        if let Some(hosts) = &self.hosts {
            alone.network.connect.iter().for_each(|rule| hosts.grant(rule.pattern.clone()));
        }
        Ok(if was_allowed { GrantOutcome::AlreadyAllowed } else { GrantOutcome::Granted })
    }

    /// Whether granting `pattern` would change nothing. It only chooses the wording of the reply.
    fn allows_hosts(&self, pattern: &Pattern) -> bool {
        let network = &self.policy.network;
        let mut asked = network.asks.iter().filter_map(|ask| ask.pattern.intersect(pattern));
        asked.all(|part| {
            network.ask_for(&part.witness()).is_none() || self.hosts.as_ref().is_some_and(|hosts| hosts.includes(&part))
        })
    }

    fn grant_paths(&mut self, statement: &str) -> Result<GrantOutcome, GrantError> {
        #[cfg(target_os = "linux")]
        if let Some(paths) = &mut self.paths {
            return paths.grant(statement, &self.machine.refreshed(OS));
        }
        Err(if self.policy.asks.is_empty() {
            GrantError::not_asked(statement.into(), &self.policy)
        } else {
            GrantError::NoMounts
        })
    }
}

impl Sidecar for Listeners {
    fn command_ended(&mut self) {
        if let Some(harness) = &self.harness {
            harness.close();
        }
        // The thread has gone already if this fails.
        let _ = self.stop.take().map(|mut stop| stop.write_all(b"."));
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }

    fn finish(self: Box<Self>, _: Option<Ending>, _: EventSink<'_>) {}
}

impl Drop for Listeners {
    fn drop(&mut self) {
        self.command_ended();
    }
}
