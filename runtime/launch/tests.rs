//! The macOS launch path, with a script in place of `sandbox-exec`. Nothing is confined here.

use std::os::unix::fs::PermissionsExt as _;
use std::path::Path;
use std::process::ExitStatus;

use sbxc_compiler::host::Os;
use sbxc_compiler::load::Entry;
use sbxc_compiler::resolve::Inputs;

use super::*;
use crate::event::{ExecError, Note, Warning, message};
use crate::host::bytes;

/// Records its arguments and then, like the real one, executes the command in place.
const STAND_IN: &str =
    "#!/bin/sh\nprintf '%s\\n' \"$1\" \"$3\" > flags; printf %s \"$2\" > profile; shift 3; exec \"$@\"\n";

struct Fixture {
    project: tempfile::TempDir,
    events: Vec<Event>,
    observer: Option<std::sync::Arc<dyn Observer>>,
}

impl Fixture {
    fn new() -> Self {
        let project = tempfile::tempdir().unwrap();
        // Written by a child, so that no descriptor of this process keeps it from being executed.
        let mut write = std::process::Command::new("sh");
        write.args([
            "-c",
            "printf %s \"$0\" > stand-in; chmod +x stand-in; mkdir aws; mkfifo aws/broken; echo x > aws/config",
            STAND_IN,
        ]);
        assert!(write.current_dir(&project).status().unwrap().success());
        Self { project, events: Vec::new(), observer: None }
    }

    fn run(&mut self, rules: &str, argv: &[&str]) -> Result<ExitStatus, LaunchError> {
        let entry =
            Entry::Text { name: "test".into(), bytes: format!("use \"std/system\"\nwrite \".\"\n{rules}").into() };
        let inputs = Inputs { project: Some(bytes(self.project.path())), ..Inputs::default() };
        let (request, machine) = (
            CompileRequest { entry, inputs, allow_unenforced: false, trusted_links: None },
            Machine::new(Os::Macos).unwrap(),
        );
        let argv = argv.iter().map(|word| (*word).into()).collect();
        let job = Job { observer: self.observer.clone(), ..Job::new(argv, [None, None, None]) };
        let (mut report, stand_in) = (Report::default(), self.project.path().join("stand-in"));
        let policy = request.compile(&machine, &machine, &mut report).unwrap();
        let mut attempt = Attempt::new(&request, &machine, &policy, &job, report);
        attempt.sandbox_exec = &stand_in;
        let mut sink = |event| self.events.push(event);
        let running = Planned::new(&mut attempt, Target::Seatbelt)?.stage(&mut sink)?.build()?.start(&mut sink)?;
        let Ending::Status(status) = running.wait(&mut sink) else { panic!("there is no time limit") };
        Ok(status)
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.project.path().join(name)).unwrap()
    }
}

#[test]
fn the_profile_is_one_argument_and_the_command_keeps_its_status_and_gets_only_its_variables() {
    let mut fixture = Fixture::new();
    let status = fixture.run("env set MODE = \"test\"", &["sh", "-c", "env > seen; exit 9"]).unwrap();
    assert_eq!((status.code(), fixture.read("flags").as_str()), (Some(9), "-p\n--\n"));
    assert!(fixture.read("profile").starts_with("(version 1)") && fixture.read("profile").contains("(deny default)"));
    assert!(std::env::var("CARGO_MANIFEST_DIR").is_ok() && !fixture.read("seen").contains("CARGO"));
    assert!(fixture.read("seen").contains("MODE=test"));
}

#[test]
fn scratch_is_a_private_tmpdir_that_goes_and_materialise_stays() {
    let mut fixture = Fixture::new();
    let rules = "scratch \"/nowhere\"\ndeny \"vault\" materialise\nprotect \"absent\"";
    assert!(fixture.run(rules, &["sh", "-c", "touch $TMPDIR/x && printf %s $TMPDIR > seen"]).unwrap().success());
    let scratch = fixture.read("seen");
    assert!(fixture.read("profile").contains(&format!("(subpath \"{scratch}\")")) && !Path::new(&scratch).exists());
    assert_eq!(fixture.project.path().join("vault").metadata().unwrap().permissions().mode() & 0o7777, 0o700);
    assert!(!fixture.project.path().join("absent").exists() && fixture.events.is_empty());
}

#[test]
#[cfg(feature = "cli")]
fn a_trace_names_the_command_that_shows_the_log() {
    let mut fixture =
        Fixture { observer: Some(std::sync::Arc::new(crate::trace::Tracer::default())), ..Fixture::new() };
    assert!(fixture.run("", &["true"]).unwrap().success());
    assert!(
        matches!(&fixture.events[..], [Event::Note(note @ Note::TraceOnSeatbelt)] if message(note).contains("log stream --style"))
    );
}

#[test]
fn an_unreadable_exposure_has_the_outcome_that_the_profile_chose() {
    let mut fixture = Fixture::new();
    let rules = |outcome| format!("deny \"aws\" {{\nexpose \"config\" or refuse\nexpose \"broken\" or {outcome}\n}}");
    assert!(fixture.run(&rules("warn"), &["true"]).unwrap().success());
    assert!(fixture.read("profile").contains("aws/config\")") && !fixture.read("profile").contains("aws/broken"));
    assert!(
        matches!(&fixture.events[..], [Event::Warning(Warning::ExposureSkipped(error))] if error.cause.contains("a FIFO"))
    );
    assert!(matches!(fixture.run(&rules("refuse"), &["true"]), Err(LaunchError::Refused(_))));
}

#[test]
fn a_missing_or_ungranted_program_is_told_apart_before_the_launch() {
    let mut fixture = Fixture::new();
    assert!(matches!(fixture.run("", &["no-such-program"]), Err(LaunchError::NotExecuted(ExecError::NotFound(_)))));
    assert!(matches!(
        fixture.run("deny \"stand-in\"", &["./stand-in"]),
        Err(LaunchError::NotExecuted(ExecError::NotGranted(_)))
    ));
}

#[test]
fn the_proxy_s_port_is_the_only_one_that_is_open_and_it_answers() {
    let mut fixture = Fixture::new();
    let script = r#"p=${HTTPS_PROXY##*:}; echo $p > port; exec 3<>/dev/tcp/127.0.0.1/$p
        printf 'CONNECT b.test:443 HTTP/1.1\r\n\r\n' >&3; cat <&3 > answer"#;
    assert!(fixture.run("connect \"a.test\"", &["bash", "-c", script]).unwrap().success());
    let (profile, port) = (fixture.read("profile"), fixture.read("port"));
    assert!(profile.contains(&format!("(remote tcp \"localhost:{}\")", port.trim())));
    assert!(profile.matches("(remote ").count() == 1 && fixture.read("answer").starts_with("HTTP/1.1 403"));
    assert!(matches!(&fixture.events[..], [Event::Warning(warning)] if message(warning).contains("b.test")));
}
