//! Compiles a profile for a described host, and validates damaged copies of the result.

use sbxc_compiler::backend::grade::Grades;
use sbxc_compiler::backend::linux::LinuxPlan;
use sbxc_compiler::backend::{self, Artifact, LaunchFacts, Lowered, Options, Target};
use sbxc_compiler::diagnostic::{Code, Diagnostic, Report};
use sbxc_compiler::host::DescribedHost;
use sbxc_compiler::load::{Entry, Library};
use sbxc_compiler::resolve::Inputs;
use sbxc_compiler::validate;
use sbxc_compiler::verify::Verified;

pub struct Compiled {
    policy: Verified,
    host: DescribedHost,
    launch: LaunchFacts,
    pub lowered: Lowered,
}

/// `host` is a host file without its `os`. The profile may `use "std/base"`, whose text is `base`.
pub fn try_compile(target: Target, host: &str, base: &str, profile: &str) -> Result<Compiled, Vec<Diagnostic>> {
    try_compile_for(target, false, host, base, profile)
}

/// The same, for a launcher that may offer the broker.
pub fn try_compile_for(
    target: Target,
    offers_broker: bool,
    host: &str,
    base: &str,
    profile: &str,
) -> Result<Compiled, Vec<Diagnostic>> {
    let os = if target == Target::Seatbelt { "macos" } else { "linux" };
    let abi = if target == Target::Landlock && !host.contains("landlock") { "landlock = 6" } else { "" };
    let host = DescribedHost::parse("host.toml", format!("os = '{os}'\n{abi}\n{host}").as_bytes()).unwrap();
    let entry = Entry::Text { name: "test.sbx".into(), bytes: profile.into() };
    let library = Library { machine: &host, built_in: &[("std/base", base)], trees: &[] };
    let scratch = Some(sbxc_compiler::path::AbsPath::new("/private/run"));
    let launch = LaunchFacts { scratch, offers_broker, ..LaunchFacts::default() };
    let options = Options { target, standalone: false, launch: launch.clone() };
    let mut report = Report::default();
    let compiled = sbxc_compiler::compile(&entry, library, &host, &Inputs::default(), &mut report)
        .and_then(|policy| Some((backend::lower(&policy, &host, &options, &mut report)?, policy)));
    let (lowered, policy) = compiled.ok_or_else(|| report.finish())?;
    Ok(Compiled { policy, host, launch, lowered })
}

/// Lowering validates, so this is also the control: the undamaged output passes.
pub fn compile(target: Target, host: &str, profile: &str) -> Compiled {
    try_compile(target, host, "", profile).unwrap_or_else(|errors| panic!("{errors:#?}"))
}

pub fn linux_plan(lowered: &mut Lowered) -> &mut LinuxPlan {
    match &mut lowered.artifact {
        Artifact::Native(plan) | Artifact::Bwrap(plan, _) | Artifact::Landlock(plan) => plan,
        Artifact::Seatbelt(_) => panic!("not for Linux"),
    }
}

impl Compiled {
    /// The same, for a launcher that listens to the command's calls.
    pub fn observed(mut self) -> Self {
        self.launch.observes_calls = true;
        let options = Options { target: self.lowered.target, standalone: false, launch: self.launch.clone() };
        self.lowered = backend::lower(&self.policy, &self.host, &options, &mut Report::default()).unwrap();
        self
    }

    /// The mismatch once every rule is graded `sealed`, if any.
    pub fn when_all_sealed(&self) -> Option<String> {
        self.after(|lowered| lowered.grades = Grades::assess(&self.policy, |_, _| None))
    }

    /// The mismatch that validation finds after `damage`, if any.
    pub fn after(&self, damage: impl FnOnce(&mut Lowered)) -> Option<String> {
        let mut lowered = self.lowered.clone();
        damage(&mut lowered);
        let error = validate::check(&self.policy, &self.host, &lowered, &self.launch).err()?;
        assert_eq!(error.code, Code::Mismatch);
        assert!(error.message.starts_with("internal error: ") && error.help.is_some());
        Some(error.message)
    }
}

#[track_caller]
pub fn assert_names(mismatch: Option<String>, part: &str) {
    assert!(mismatch.as_ref().is_some_and(|message| message.contains(part)), "wanted {part:?} in {mismatch:?}");
}

pub const HOST: &str = r#"
home = "/h"
cwd = "/p"
dirs = ["/usr/bin", "/h/.ssh", "/h/agent/plugins", "/h/notes", "/p/a/b/secret", "/p/hooks", "/p/real", "/private/tmp"]
files = ["/h/agent/config", "/h/token", "/p/.env", "/p/real/rc"]
devices = ["/dev/kvm"]
sockets = ["/usr/daemon"]
links = { "/bin" = "usr/bin", "/tmp" = "private/tmp", "/p/link" = "real" }
"#;

pub const PROFILE: &str = r#"
read "/usr", "/bin", "~"
write ".", "/tmp"
scratch "/scratch"
device "/dev/kvm"
deny "~/.ssh", "~/token", "a/b/secret", "absent", "/tmp/key"
deny "~/agent" {
  read "plugins"
  expose "config" or warn
}
protect "hooks", "link/rc"
write "~/state" materialise
deny glob "**/.env"
"#;
