//! What all the stages of one try at one target share.

use std::sync::Arc;
use std::thread::{Scope, ScopedJoinHandle};

use sbxc_compiler::backend::Target;
use sbxc_compiler::diagnostic::{Code, Diagnostic, Report};
use sbxc_compiler::host::FileKind;
use sbxc_compiler::ir::{Cap, CapKind};
use sbxc_compiler::output::ir::Ir;
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::resolve::has_hard_links;
use sbxc_compiler::text::{Bytes, hex};
use sbxc_compiler::verify::Verified;

use super::certificates::Certificates;
use super::error::LaunchError;
use super::granting::Granting;
use super::job::Job;
use super::sidecar::Sidecars;
use crate::event::{Event, EventSink, Note, Record, Refusal, Warning};
use crate::gateway::{Login, Secrets};
use crate::host::Machine;
use crate::request::CompileRequest;
use crate::sys::without_signals;

/// From this many denied directories on, a second thread searches them for hard links.
const DIRECTORIES_FOR_A_THREAD: usize = 8;

/// The stages borrow it, so a sandbox that fails to start is gone before its sidecars are dropped.
pub(super) struct Attempt<'a> {
    pub request: &'a CompileRequest,
    pub machine: &'a Machine,
    pub policy: &'a Verified,
    pub job: &'a Job,
    pub report: Report,
    /// Held back until the sandbox is ready, so that planning again does not repeat them.
    pub events: Vec<Event>,
    pub sidecars: Sidecars,
    pub secrets: Arc<Secrets>,
    /// `None` if no host is intercepted over TLS.
    pub certificates: Option<Certificates>,
    /// What the sandbox has in place of the host's settings for looking names up.
    pub name_settings: Vec<(AbsPath, Vec<u8>)>,
    /// What the command has to show the proxy, where other programs can reach that too.
    pub login: Option<Login>,
    pub granting: Granting,
    /// The program that applies a Seatbelt profile.
    pub sandbox_exec: &'a std::path::Path,
    /// Gives true if the plan was wrong to assume that no capped file has a hard link.
    hard_links: Option<ScopedJoinHandle<'a, bool>>,
}

impl<'a> Attempt<'a> {
    pub fn new(
        request: &'a CompileRequest,
        machine: &'a Machine,
        policy: &'a Verified,
        job: &'a Job,
        report: Report,
    ) -> Self {
        let ((events, hard_links), sidecars) = (Default::default(), Sidecars::new(job.log.clone()));
        let (secrets, certificates, name_settings, login, granting) = Default::default();
        let sandbox_exec = "/usr/bin/sandbox-exec".as_ref();
        Self {
            request,
            machine,
            policy,
            job,
            report,
            events,
            sidecars,
            secrets,
            certificates,
            name_settings,
            login,
            granting,
            sandbox_exec,
            hard_links,
        }
    }

    /// The files that the launcher makes up, each with the path that it has in the sandbox.
    pub fn supplied(&self) -> impl Iterator<Item = (AbsPath, &[u8])> {
        let settings = self.name_settings.iter().map(|(path, contents)| (path.clone(), contents.as_slice()));
        self.certificates.iter().flat_map(Certificates::files).chain(settings)
    }

    /// The command, with a dummy where an argument held a secret.
    pub fn argv(&self) -> Vec<Bytes> {
        self.job.argv.iter().map(|argument| super::secrets::redact(&self.secrets, argument)).collect()
    }

    pub fn look_for_hard_links(&mut self, scope: &'a Scope<'a, '_>) -> Result<(), LaunchError> {
        let (policy, machine) = (self.policy, self.machine);
        let search = move || has_hard_links(policy, machine);
        let is_directory =
            |cap: &&Cap| cap.kind == CapKind::Deny && policy.kind(&cap.route.path) == Some(FileKind::Directory);
        if policy.caps.iter().filter(is_directory).count() < DIRECTORIES_FOR_A_THREAD {
            return if search() { Err(LaunchError::Changed(Refusal::HardLink)) } else { Ok(()) };
        }
        let thread = without_signals(|| std::thread::Builder::new().spawn_scoped(scope, search));
        self.hard_links = Some(thread.map_err(LaunchError::cannot("start a thread"))?);
        Ok(())
    }

    /// Whether [`Self::confirm`] would do nothing.
    #[cfg(target_os = "linux")]
    pub fn is_confirmed(&self) -> bool {
        self.hard_links.is_none()
            && self.job.log.is_none()
            && self.job.consent.is_none()
            && self.events.is_empty()
            && self.report.iter().all(|warning| warning.code.is_advice())
    }

    /// The last step before the command starts: confirms the plan, and sends the events that were held back.
    pub fn confirm(&mut self, target: Target, sink: EventSink<'_>) -> Result<(), LaunchError> {
        if self.hard_links.take().is_some_and(|thread| thread.join().unwrap_or(true)) {
            return Err(LaunchError::Changed(Refusal::HardLink));
        }
        let warnings =
            std::mem::take(&mut self.report).finish().into_iter().filter(|warning| !warning.code.is_advice());
        // The library has no notes, and nothing is wrong with the profile.
        let event = |warning: Diagnostic| match warning.code {
            Code::OutOfReach | Code::NoNamespaces if self.job.wraps_command => Note::Diagnostic(warning).into(),
            _ => Warning::Diagnostic(warning).into(),
        };
        warnings.map(event).chain(self.events.drain(..)).for_each(sink);
        if self.job.consent.as_ref().is_some_and(|consent| !consent(target)) {
            return Err(Refusal::Declined.into());
        }
        let Some(log) = &self.job.log else { return Ok(()) };
        let ir = serde_json::json!(Ir::from(&**self.policy)).to_string();
        let policy = hex(ring::digest::digest(&ring::digest::SHA256, ir.as_bytes()).as_ref());
        log.record(&Record::Ready { target, policy, project: self.policy.project.clone(), command: self.argv() });
        log.take_failure().map_or(Ok(()), |error| Err(LaunchError::cannot("write to the log")(error)))
    }
}
