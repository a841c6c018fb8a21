//! What the shared flags make of a command: the machine, the host, and the request.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use sbxc_compiler::backend::Target;
use sbxc_compiler::diagnostic::{Code, Diagnostic, Report};
use sbxc_compiler::host::{DescribedHost, Host, HostError, Os};
use sbxc_compiler::limits::SOURCE_BYTES;
use sbxc_compiler::load::Entry;
use sbxc_compiler::locate::Locator;
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::resolve::Inputs;
use sbxc_compiler::verify::Verified;

use super::arguments::{BrokerChoice, Shared};
use crate::host::{Machine, OS, bytes, cause, os_path, read_bounded};
use crate::request::CompileRequest;

pub(super) struct Context<'a> {
    shared: &'a Shared,
    pub machine: Machine,
    described: Option<DescribedHost>,
    /// The directory of a profile that was found, which is then the project.
    pub found_project: Option<AbsPath>,
}

/// The profile that is looked for when none is named.
pub(super) const PROJECT_PROFILE: &str = "sandbox.sbx";

/// Reads a file that the user named, which may be a pipe.
fn read(path: &Path, code: Code) -> Result<Vec<u8>, Diagnostic> {
    use std::os::unix::fs::OpenOptionsExt as _;
    let contents = match path.to_str() {
        Some("-") => read_bounded(std::io::stdin().lock(), SOURCE_BYTES),
        // Opening a FIFO that has no writer would wait for ever.
        _ => (std::fs::File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path))
            .and_then(|file| Ok(rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::empty()).map(|()| file)?))
            .map_err(|error| HostError::Other(cause(error)))
            .and_then(|file| read_bounded(file, SOURCE_BYTES)),
    };
    contents.map_err(|error| {
        let code = if matches!(error, HostError::TooLarge(_)) { Code::Limit } else { code };
        Diagnostic::new(code, format!("cannot read `{}`: {error}", bytes(path))).help("is this the right file?")
    })
}

impl<'a> Context<'a> {
    /// Under `seatbelt` this machine's paths are used, but `when macos` applies.
    pub fn new(shared: &'a Shared, target: Option<Target>) -> Result<Self, Diagnostic> {
        let describe = |path: &Path| DescribedHost::parse(&bytes(path).to_string(), &read(path, Code::BadHost)?);
        let machine = Machine::new(if target == Some(Target::Seatbelt) { Os::Macos } else { OS })?;
        Ok(Self { shared, machine, described: shared.host.as_deref().map(describe).transpose()?, found_project: None })
    }

    /// Where the look for a project starts: at `--project`, or else in the working directory.
    pub fn start(&self) -> AbsPath {
        let cwd = &self.machine.facts().cwd;
        let given = self.shared.project.as_ref().map(|project| cwd.spell(&bytes(project)));
        let found = given.and_then(|project| Locator::new(&self.machine).locate(&project).ok());
        found.map_or_else(|| cwd.clone(), |found| found.route.path)
    }

    /// The nearest at or above [`Self::start`].
    pub fn find_profile(&mut self) -> Result<AbsPath, Diagnostic> {
        let start = self.start();
        // One that cannot be looked at is reported when it is read, and not passed over for one above.
        let holds_one = |directory: &AbsPath| !matches!(self.machine.stat(&directory.join(PROJECT_PROFILE)), Ok(None));
        let project = std::iter::once(start.clone()).chain(start.ancestors()).find(holds_one).ok_or_else(|| {
            Diagnostic::new(
                Code::ProfileUnreadable,
                format!("there is no `{PROJECT_PROFILE}` in `{start}` or above it"),
            )
            .help("write one with `sbxc init`, or name a profile from `sbxc list`")
        })?;
        Ok(self.found_project.insert(project).join(PROJECT_PROFILE))
    }

    /// The profile that was named, or else the one that is found.
    pub fn profile(&mut self, named: Option<&OsStr>) -> Result<OsString, Diagnostic> {
        named.map_or_else(|| self.find_profile().map(|file| os_path(&file).into()), |name| Ok(name.into()))
    }

    pub fn host(&self) -> &dyn Host {
        self.described.as_ref().map_or(&self.machine, |described| described)
    }

    pub fn request(&self, profile: &OsStr) -> Result<CompileRequest, Diagnostic> {
        let name = bytes(profile);
        // Standard input, or a shell's process substitution.
        let entry = if [b"-".as_slice(), b"/dev/stdin"].contains(&&*name)
            || name.starts_with(b"/dev/fd/")
            || name.starts_with(b"/proc/self/fd/")
        {
            let shown = if profile == "-" { "<stdin>".into() } else { name.to_string() };
            Entry::Text { name: shown, bytes: read(profile.as_ref(), Code::ProfileUnreadable)? }
        } else {
            Entry::Named(name)
        };
        Ok(self.request_for(entry))
    }

    pub fn request_for(&self, entry: Entry) -> CompileRequest {
        let shared = self.shared;
        let entry = shared.statements.iter().fold(entry, |entry, statement| entry.with(statement));
        let inputs = Inputs {
            project: self
                .found_project
                .as_ref()
                .map(|project| project.bytes().into())
                .or(shared.project.as_ref().map(bytes)),
            set: shared.set.iter().map(|(name, value)| (name.to_string(), value.clone())).collect(),
            env: shared.env.iter().cloned().collect(),
            chdir: shared.chdir.as_ref().map(bytes),
            protected: Vec::new(),
            foreign: self.described.is_some(),
            assume_no_hard_links: false,
        };
        let offers_broker = shared.broker == BrokerChoice::Auto;
        CompileRequest {
            allow_unenforced: shared.allow_unenforced,
            offers_broker,
            within: shared.ceilings.iter().map(|name| Entry::Named(bytes(name))).collect(),
            ..CompileRequest::new(entry, inputs)
        }
    }

    pub fn compile(&self, profile: &OsStr, report: &mut Report) -> Option<(CompileRequest, Verified)> {
        let request = or_report(self.request(profile), report)?;
        let policy = request.compile(&self.machine, self.host(), report)?;
        Some((request, policy))
    }

    /// The same, for a policy that something will act on.
    pub fn compile_under_ceilings(&self, profile: &OsStr, report: &mut Report) -> Option<(CompileRequest, Verified)> {
        let request = or_report(self.request(profile), report)?;
        let request = request.under_ceilings(&self.machine, self.host(), report)?.into_owned();
        let policy = request.compile(&self.machine, self.host(), report)?;
        Some((request, policy))
    }
}

pub(super) fn or_report<T>(result: Result<T, Diagnostic>, report: &mut Report) -> Option<T> {
    result.map_err(|error| report.push(error)).ok()
}
