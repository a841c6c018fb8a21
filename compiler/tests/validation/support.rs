//! Compiles a profile for a described host, and validates damaged copies of the result.

use sbxc_compiler::diagnostic::{Code, Diagnostic, Report};
use sbxc_compiler::host::DescribedHost;
use sbxc_compiler::load::{Entry, Library};
use sbxc_compiler::resolve::Inputs;
use sbxc_compiler::target::Session;
use sbxc_compiler::target::{self, Lowered, Options, Target, validate};
use sbxc_compiler::verify::Verified;

pub struct Compiled {
    policy: Verified,
    host: DescribedHost,
    session: Session,
    pub lowered: Lowered,
}

/// `host` is a host file without its `os`. The profile may `use "std/base"`, whose text is `base`.
pub fn try_compile(target: Target, host: &str, base: &str, profile: &str) -> Result<Compiled, Vec<Diagnostic>> {
    let os = if target == Target::Seatbelt { "macos" } else { "linux" };
    let abi = if target == Target::Landlock && !host.contains("landlock") { "landlock = 6" } else { "" };
    let host = DescribedHost::parse("host.toml", format!("os = '{os}'\n{abi}\n{host}").as_bytes()).unwrap();
    let entry = Entry::Text { name: "test.sbx".into(), bytes: profile.into() };
    let library = Library { machine: &host, built_in: &[("std/base", base)] };
    let session = Session { scratch: Some(sbxc_compiler::path::AbsPath::new("/private/run")), ..Session::default() };
    let options = Options { target, standalone: false, session: session.clone() };
    let mut report = Report::default();
    let compiled = sbxc_compiler::compile(&entry, library, &host, &Inputs::default(), &mut report)
        .and_then(|policy| Some((target::lower(&policy, &host, &options, &mut report)?, policy)));
    let (lowered, policy) = compiled.ok_or_else(|| report.finish())?;
    Ok(Compiled { policy, host, session, lowered })
}

/// Lowering validates, so this is also the control: the undamaged output passes.
pub fn compile(target: Target, host: &str, profile: &str) -> Compiled {
    try_compile(target, host, "", profile).unwrap_or_else(|errors| panic!("{errors:#?}"))
}

impl Compiled {
    /// The mismatch that validation finds after `damage`, if any.
    pub fn after(&self, damage: impl FnOnce(&mut Lowered)) -> Option<String> {
        let mut lowered = self.lowered.clone();
        damage(&mut lowered);
        let error = validate::check(&self.policy, &self.host, &lowered, &self.session).err()?;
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
