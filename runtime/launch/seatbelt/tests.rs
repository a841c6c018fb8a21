//! The macOS launch path, with a script in place of `sandbox-exec`. Nothing is confined here.

use std::os::unix::fs::PermissionsExt as _;

use nix::sys::signal::SigSet;

use sbxc_compiler::host::Os;
use sbxc_compiler::load::Entry;
use sbxc_compiler::resolve::Inputs;

use super::*;
use crate::host::{Machine, bytes};
use crate::launch::Job;
use crate::launch::event::Event;
use crate::request::Request;

/// Records its arguments and then, like the real one, executes the command in place.
const STAND_IN: &str =
    "#!/bin/sh\nprintf '%s\\n' \"$1\" \"$3\" > flags; printf %s \"$2\" > profile; shift 3; exec \"$@\"\n";

struct Bench {
    project: tempfile::TempDir,
    events: Vec<Event>,
    tracer: Option<crate::trace::Tracer>,
}

impl Bench {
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
        Self { project, events: Vec::new(), tracer: None }
    }

    fn run(&mut self, rules: &str, argv: &[&str]) -> Result<ExitStatus, Failure> {
        let entry =
            Entry::Text { name: "test".into(), bytes: format!("use \"std/system\"\nwrite \".\"\n{rules}").into() };
        let inputs = Inputs { project: Some(bytes(self.project.path())), ..Inputs::default() };
        let (request, machine) = (Request { entry, inputs, allow_unenforced: false }, Machine::new(Os::Macos).unwrap());
        let argv = argv.iter().map(|word| (*word).into()).collect();
        let job = Job {
            argv,
            stdio: [None, None, None],
            mask: SigSet::empty(),
            transparent: false,
            rehearsal: None,
            tracer: self.tracer.clone(),
        };
        let mut attempt = Attempt::new(&request, &machine, &job);
        let policy = request.compile(&machine, &machine, &mut attempt.report).unwrap();
        let mut listener = |event| self.events.push(event);
        let running = launch(&mut attempt, &policy, &self.project.path().join("stand-in"), &mut listener)?;
        let Ending::Status(status) = running.wait(&mut listener).unwrap() else { panic!("there is no time limit") };
        Ok(status)
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.project.path().join(name)).unwrap()
    }
}

#[test]
fn the_profile_is_one_argument_and_the_command_keeps_its_status_and_gets_only_its_variables() {
    let mut bench = Bench::new();
    let status = bench.run("env set MODE = \"test\"", &["sh", "-c", "env > seen; exit 9"]).unwrap();
    assert_eq!((status.code(), bench.read("flags").as_str()), (Some(9), "-p\n--\n"));
    assert!(bench.read("profile").starts_with("(version 1)") && bench.read("profile").contains("(deny default)"));
    assert!(std::env::var("CARGO_MANIFEST_DIR").is_ok() && !bench.read("seen").contains("CARGO"));
    assert!(bench.read("seen").contains("MODE=test"));
}

#[test]
fn scratch_is_a_private_tmpdir_that_goes_and_materialise_stays() {
    let mut bench = Bench::new();
    let rules = "scratch \"/nowhere\"\ndeny \"vault\" materialise\nprotect \"absent\"";
    assert!(bench.run(rules, &["sh", "-c", "touch $TMPDIR/x && printf %s $TMPDIR > seen"]).unwrap().success());
    let scratch = bench.read("seen");
    assert!(bench.read("profile").contains(&format!("(subpath \"{scratch}\")")) && !Path::new(&scratch).exists());
    assert_eq!(bench.project.path().join("vault").metadata().unwrap().permissions().mode() & 0o7777, 0o700);
    assert!(!bench.project.path().join("absent").exists() && bench.events.is_empty());
}

#[test]
fn a_trace_names_the_command_that_shows_the_log() {
    let mut bench = Bench { tracer: Some(Default::default()), ..Bench::new() };
    assert!(bench.run("", &["true"]).unwrap().success());
    assert!(matches!(&bench.events[..], [Event::Note(note)] if note.message.contains("log stream --style")));
}

#[test]
fn an_unreadable_exposure_has_the_outcome_that_the_profile_chose() {
    let mut bench = Bench::new();
    let rules = |outcome| format!("deny \"aws\" {{\nexpose \"config\" or refuse\nexpose \"broken\" or {outcome}\n}}");
    assert!(bench.run(&rules("warn"), &["true"]).unwrap().success());
    assert!(bench.read("profile").contains("aws/config\")") && !bench.read("profile").contains("aws/broken"));
    assert!(matches!(&bench.events[..], [Event::Warning(warning)] if warning.message.contains("a FIFO")));
    assert!(matches!(bench.run(&rules("refuse"), &["true"]), Err(Failure::Refused(_))));
}

#[test]
fn a_missing_or_ungranted_program_is_told_apart_before_the_launch() {
    let mut bench = Bench::new();
    assert!(matches!(bench.run("", &["no-such-program"]), Err(Failure::NotExecuted(127, _))));
    assert!(matches!(bench.run("deny \"stand-in\"", &["./stand-in"]), Err(Failure::NotExecuted(126, _))));
}

#[test]
fn the_proxy_s_port_is_the_only_one_that_is_open_and_it_answers() {
    let mut bench = Bench::new();
    let script = r#"p=${HTTPS_PROXY##*:}; echo $p > port; exec 3<>/dev/tcp/127.0.0.1/$p
        printf 'CONNECT b.test:443 HTTP/1.1\r\n\r\n' >&3; cat <&3 > answer"#;
    assert!(bench.run("connect \"a.test\"", &["bash", "-c", script]).unwrap().success());
    let (profile, port) = (bench.read("profile"), bench.read("port"));
    assert!(profile.contains(&format!("(remote tcp \"localhost:{}\")", port.trim())));
    assert!(profile.matches("(remote ").count() == 1 && bench.read("answer").starts_with("HTTP/1.1 403"));
    assert!(matches!(&bench.events[..], [Event::Warning(warning)] if warning.message.contains("b.test")));
}
