//! Every public item of the crate `sbxc`, with its signature and its traits.

use std::ffi::{OsStr, OsString};
use std::fmt::{Debug, Display};
use std::io::{self, Read as _, Write as _};
use std::os::unix::process::ExitStatusExt as _;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};
use std::process::{ExitCode, ExitStatus};

use sbxc::{
    Access, Child, Command, Decision, Diagnostic, Error, Location, Outcome, Output, Plan, Policy, Profile, Rule, Target,
};

/// Compiles only if each type has the bounds.
macro_rules! implement {
    ([$($type:ty),+]: $($bounds:tt)+) => {
        const _: () = {
            const fn check<T: $($bounds)+>() {}
            $(check::<$type>();)+
        };
    };
}

implement!([Access, Target]: Copy + Eq);
implement!([Diagnostic, Location]: Eq);
implement!([Diagnostic]: Display);
implement!([Error]: std::error::Error + From<io::Error>);
implement!([Access, Decision, Diagnostic, Location, Outcome, Output, Plan, Policy, Profile, Rule, Target]: Clone);
implement!(
    [Access, Child, Command, Decision, Diagnostic, Error, Location, Outcome, Output, Plan, Policy, Profile, Rule, Target]:
    Debug + Send + Sync + Unpin + 'static
);
implement!(
    [Access, Command, Decision, Diagnostic, Location, Outcome, Output, Plan, Policy, Profile, Rule, Target]:
    UnwindSafe + RefUnwindSafe
);

const _: fn() = sbxc::init;
const _: fn() -> ExitCode = sbxc::command_line;

const _: fn(&str) -> Profile = Profile::named;
const _: fn(PathBuf) -> Profile = Profile::file;
const _: fn(&str, Vec<u8>) -> Profile = Profile::text;
const _: fn(Profile, &str) -> Profile = Profile::with;
const _: [fn(Profile, PathBuf) -> Profile; 2] = [Profile::project, Profile::chdir];
const _: fn(Profile, &str, OsString) -> Profile = Profile::set;
const _: fn(Profile, OsString, OsString) -> Profile = Profile::env;
const _: fn(Profile, bool) -> Profile = Profile::allow_unenforced;
const _: fn(&Profile) -> Result<Policy, Error> = Profile::compile;

const _: fn(&Policy) -> &[Diagnostic] = Policy::warnings;
const _: fn(&Policy, Access, PathBuf) -> Result<Decision, Error> = Policy::query;
const _: fn(&Policy, Target) -> Result<Plan, Error> = Policy::plan;
const _: fn(&Policy, OsString) -> Command = Policy::command;

const _: fn(Command, OsString) -> Command = Command::arg;
const _: fn(Command, Vec<OsString>) -> Command = Command::args;
const _: [fn(Command, std::fs::File) -> Command; 3] = [Command::stdin, Command::stdout, Command::stderr];
const _: fn(Command, Target) -> Command = Command::target;
const _: fn(Command) -> Result<Child, Error> = Command::spawn;
const _: fn(Command) -> Result<Output, Error> = Command::output;

const _: fn(&Child, i32) -> Result<(), Error> = Child::signal;
const _: fn(&Child) -> Result<(), Error> = Child::kill;
const _: fn(&Child) -> bool = Child::is_finished;
const _: fn(Child) -> Result<Outcome, Error> = Child::wait;

const _: [Access; 2] = [Access::Read, Access::Write];
const _: [Target; 4] = [Target::Native, Target::Bwrap, Target::Landlock, Target::Seatbelt];
const _: fn(Vec<Diagnostic>) -> Error = Error::Rejected;
const _: [fn(String) -> Error; 3] = [Error::Refused, Error::NotExecuted, Error::BadPath];
const _: fn(io::Error) -> Error = Error::Io;

const _: fn(Decision) -> (bool, PathBuf, String) = |it| (it.allowed, it.path, it.summary);
const _: fn(Decision) -> (Vec<Rule>, Option<String>) = |it| (it.rules, it.change);
const _: fn(Rule) -> (String, Option<Location>) = |it| (it.text, it.location);
const _: fn(Location) -> (String, usize, usize) = |it| (it.file, it.line, it.column);
const _: fn(Diagnostic) -> (&'static str, String) = |it| (it.code, it.message);
const _: fn(Diagnostic) -> (Option<String>, Vec<Location>) = |it| (it.help, it.locations);
const _: fn(Plan) -> (serde_json::Value, Vec<Diagnostic>) = |it| (it.data, it.warnings);
const _: fn(Outcome) -> (ExitStatus, Vec<String>) = |it| (it.status, it.warnings);
const _: fn(Output) -> (ExitStatus, Vec<String>) = |it| (it.status, it.warnings);
const _: fn(Output) -> (Vec<u8>, Vec<u8>) = |it| (it.stdout, it.stderr);

const TEXT: &str = "use \"std/system\"\nparam secret\nwrite \".\"\ndeny \"${secret}\"\nread \"$HOME\"";

/// Its arguments are generic, so that the library's bounds cannot become narrower.
fn compile(project: impl AsRef<Path> + Copy, secret: impl AsRef<OsStr>, text: impl Into<Vec<u8>>) -> Policy {
    let profile = Profile::text("example", text).project(project).chdir(project).set("secret", secret);
    profile.env("GIVEN", "value").with("protect \"kept\" existing").allow_unenforced(false).compile().unwrap()
}

#[test]
fn a_policy_answers_questions_and_gives_plans() {
    let project = tempfile::tempdir().unwrap();
    let policy = compile(project.path(), "key", TEXT);
    assert!(policy.warnings().iter().any(|warning| warning.code == "W0001"));
    assert!(policy.query(Access::Write, "notes").unwrap().allowed);
    assert!(policy.query(Access::Read, "kept").unwrap().allowed);
    assert!(!policy.query(Access::Write, "kept").unwrap().allowed);

    let decision = policy.query(Access::Read, "key").unwrap();
    assert_eq!((decision.allowed, decision.path), (false, project.path().canonicalize().unwrap().join("key")));
    let location = decision.rules[0].location.as_ref().unwrap();
    assert_eq!((location.file.as_str(), location.line, location.column), ("example", 4, 6));
    assert!(matches!(policy.query(Access::Read, "a".repeat(5000)), Err(Error::BadPath(_))));
    assert_eq!(policy.plan(Target::Bwrap).unwrap().data["target"], "bwrap");
}

#[test]
fn a_profile_comes_from_a_name_or_a_file() {
    let project = tempfile::tempdir().unwrap();
    assert!(Profile::named("std/system").project(&project).compile().is_ok());
    let file = project.path().join("profile");
    std::fs::write(&file, "raed").unwrap();
    let Err(Error::Rejected(errors)) = Profile::file(&file).compile() else { panic!("it was not rejected") };
    assert_eq!((errors[0].code, errors[0].locations[0].line), ("E0003", 1));
}

#[test]
fn a_command_runs_under_a_policy() {
    let project = tempfile::tempdir().unwrap();
    std::fs::write(project.path().join("key"), "SECRET").unwrap();
    let policy = compile(project.path(), "key", TEXT);
    let shell = |script| policy.command("/bin/sh").arg("-c").args([script]).target(Target::Native);
    if !crate::transcript::works("native") {
        return;
    }

    let output = shell("echo $GIVEN; cat key 2>/dev/null || echo denied >&2; exit 7").output().unwrap();
    assert_eq!(
        (output.status.code(), &output.stdout[..], &output.stderr[..]),
        (Some(7), &b"value\n"[..], &b"denied\n"[..])
    );
    assert!(matches!(policy.command("/no/such/program").spawn(), Err(Error::NotExecuted(_))));

    for signal in [libc::SIGTERM, libc::SIGKILL] {
        let ((stdin, mut input), (mut output, stdout)) = (io::pipe().unwrap(), io::pipe().unwrap());
        let command = shell("exec cat").stdin(stdin).stderr(stdout.try_clone().unwrap()).stdout(stdout);
        let child = command.spawn().unwrap();
        input.write_all(b"x").unwrap();
        output.read_exact(&mut [0]).unwrap();
        assert!(!child.is_finished());
        if signal == libc::SIGKILL { child.kill() } else { child.signal(signal) }.unwrap();
        assert_eq!(child.wait().unwrap().status.signal(), Some(signal));
    }
}
