//! The macOS launch path, with a script in place of `sandbox-exec`. Nothing is confined here.

use std::os::unix::fs::PermissionsExt as _;
use std::path::Path;
use std::process::ExitStatus;

use sbxc_compiler::backend::Target;
use sbxc_compiler::diagnostic::Report;
use sbxc_compiler::host::Os;
use sbxc_compiler::load::Entry;
use sbxc_compiler::resolve::Inputs;

use crate::event::{Event, ExecError, Note, Warning, message};
use crate::host::{Machine, bytes};
use crate::launch::attempt::Attempt;
use crate::launch::stages::Planned;
use crate::launch::{Ending, Job, LaunchError, Observer, Running};
use crate::request::CompileRequest;

/// Records its arguments and then, like the real one, executes the command in place.
const STAND_IN: &str =
    "#!/bin/sh\nprintf '%s\\n' \"$1\" \"$3\" > flags; printf %s \"$2\" > profile; shift 3; exec \"$@\"\n";

struct Fixture {
    project: tempfile::TempDir,
    output: tempfile::NamedTempFile,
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
        Self { project, output: tempfile::NamedTempFile::new().unwrap(), events: Vec::new(), observer: None }
    }

    fn run(&mut self, rules: &str, argv: &[&str]) -> Result<ExitStatus, LaunchError> {
        let running = self.start(rules, argv)?;
        let Ending::Status(status) = running.wait(&mut |event| self.events.push(event)) else { panic!("out of time") };
        Ok(status)
    }

    /// Runs a script, which must succeed, and gives its output. That goes to a file outside the project.
    fn output(&mut self, rules: &str, script: &str) -> String {
        assert!(self.run(rules, &["sh", "-ec", script]).unwrap().success());
        std::fs::read_to_string(&self.output).unwrap().trim_end().into()
    }

    fn start(&mut self, rules: &str, argv: &[&str]) -> Result<Running, LaunchError> {
        let entry =
            Entry::Text { name: "test".into(), bytes: format!("use \"std/system\"\nwrite \".\"\n{rules}").into() };
        let inputs = Inputs { project: Some(bytes(self.project.path())), ..Inputs::default() };
        let (request, machine) = (CompileRequest::new(entry, inputs), Machine::new(Os::Macos).unwrap());
        let argv = argv.iter().map(|word| (*word).into()).collect();
        let job = Job {
            observer: self.observer.clone(),
            ..Job::new(argv, [None, Some(std::fs::File::create(&self.output).unwrap().into()), None])
        };
        let (mut report, stand_in) = (Report::default(), self.project.path().join("stand-in"));
        let policy = request.compile(&machine, &machine, &mut report).unwrap();
        let mut attempt = Attempt::new(&request, &machine, &policy, &job, report);
        attempt.sandbox_exec = &stand_in;
        let mut sink = |event| self.events.push(event);
        Planned::new(&mut attempt, Target::Seatbelt)?.stage(&mut sink)?.build()?.start(&mut sink)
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

#[test]
fn ssh_goes_through_the_proxy_by_socks_with_the_answer_that_apple_s_nc_reads() {
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    let greeter = std::thread::spawn(move || std::io::Write::write_all(&mut server.accept().unwrap().0, b"SSH-2.0"));
    // It reads two bytes and then exactly ten, and takes all that follows for the server's.
    let [high, low] = port.to_be_bytes();
    let script = format!(
        r#"set -- $SBXC_PROXY_COMMAND; echo $1 $2 $3; exec 3<>/dev/tcp/${{5/://}}
           printf '\5\1\0' >&3; dd bs=1 count=2 <&3 >/dev/null 2>&1
           printf '\5\1\0\3\11localhost\x{high:02x}\x{low:02x}' >&3; dd bs=1 count=10 <&3 >/dev/null 2>&1; cat <&3"#
    );
    let mut fixture = Fixture::new();
    fixture.run(&format!("connect \"a.test\", \"localhost:{port}\""), &["bash", "-c", &script]).unwrap();
    assert_eq!(std::fs::read_to_string(&fixture.output).unwrap(), "/usr/bin/nc -X 5\nSSH-2.0");
    greeter.join().unwrap().unwrap();
}

#[test]
fn programs_that_ignore_tmpdir_are_led_to_the_private_directory() {
    let mut fixture = Fixture::new();
    let rules = "scratch \"/nowhere\"\nenv set PATH = \"/usr/bin:/bin\"\nenv set OWN = scratch \"own\"";
    let script = r#"for it in "$OWN" "$TMPPREFIX" "$xcrun_db" "$(mktemp)" "$(mktemp -d -t name)"; do echo "${it#"$TMPDIR"}"; done | cut -d. -f1
        test -d "$TMPDIR"/name.*; mktemp here.XXXXXX | cut -d. -f1; echo "$JAVA_TOOL_OPTIONS" | sed "s|$TMPDIR||""#;
    assert_eq!(fixture.output(rules, script), "/own\n/zsh\n/xcrun_db\n/tmp\n/name\nhere\n\"-Djava.io.tmpdir=\"");
}

#[test]
fn a_jvm_is_told_to_use_ipv4_wherever_it_needs_the_loopback() {
    for (rules, is_told) in
        [("connect \"a.test\"", true), ("allow loopback", true), ("connect any", false), ("", false)]
    {
        assert_eq!(Fixture::new().output(rules, "echo $JAVA_TOOL_OPTIONS").contains("preferIPv4Stack=true"), is_told);
    }
}

#[test]
fn a_closed_directory_is_left_out_of_the_search_path() {
    let rules = |cap| format!("env set PATH = \"aws:/absent:/usr/bin\"\n{cap} \"aws\"");
    assert_eq!(Fixture::new().output(&rules("deny"), "echo $PATH"), "/absent:/usr/bin");
    assert_eq!(Fixture::new().output(&rules("protect"), "echo $PATH"), "aws:/absent:/usr/bin");
}

#[test]
fn a_file_that_a_stream_is_open_on_can_be_looked_at_but_not_read() {
    let mut fixture = Fixture::new();
    fixture.output("", "true");
    let (profile, file) = (fixture.read("profile"), fixture.output.path().canonicalize().unwrap());
    let allows =
        |operation| sbxc_compiler::validate::sbpl_allows(&profile, operation, "literal", file.to_str().unwrap());
    assert_eq!([allows("file-read-metadata"), allows("file-read-data")], [Some(true), Some(false)]);
}

#[test]
fn codex_is_told_how_to_turn_its_own_sandbox_off() {
    let notes = |argv: &[&str]| {
        let mut fixture = Fixture::new();
        std::os::unix::fs::symlink("/usr/bin/true", fixture.project.path().join("codex")).unwrap();
        fixture.run("", argv).unwrap();
        fixture.events.iter().filter(|event| matches!(event, Event::Note(Note::CodexCannotNest))).count()
    };
    assert_eq!([notes(&["./codex"]), notes(&["./codex", "-c", "sandbox_mode=danger-full-access"])], [1, 0]);
}

#[test]
fn signals_are_still_passed_on_after_the_command_has_stopped() {
    let mut fixture = Fixture::new();
    let script = "trap 'exit 7' TERM; kill -STOP $$; touch resumed; for _ in $(seq 600); do sleep 0.1; done";
    let running = fixture.start("", &["sh", "-c", script]).unwrap();
    let (send, resumed) = (running.signal_sender(), fixture.project.path().join("resumed"));
    let sender = std::thread::spawn(move || {
        for _ in 0..600 {
            std::thread::sleep(std::time::Duration::from_millis(100));
            if resumed.exists() {
                return send(libc::SIGTERM).unwrap();
            }
            send(libc::SIGCONT).unwrap();
        }
    });
    assert!(matches!(running.wait(&mut |_| {}), Ending::Status(status) if status.code() == Some(7)));
    sender.join().unwrap();
}

#[test]
fn the_launcher_keeps_the_limits_on_files_and_time() {
    let mut fixture = Fixture::new();
    assert_eq!(
        fixture.output("limit files 64\nlimit time \"1h\"", "ulimit -n; ulimit -n 65 2>/dev/null || echo kept"),
        "64\nkept"
    );
    assert!(matches!(&fixture.events[..], [Event::Warning(warning)] if message(warning).contains("process group")));

    // The FIFO ends once the command and its child are both gone, though both ignore the first signal.
    let fifo = fixture.project.path().join("aws/broken");
    let reader = std::thread::spawn(move || std::fs::read_to_string(fifo).unwrap());
    let script = "trap '' TERM; exec >aws/broken; echo up; (sleep 30; echo survived) & kill -STOP $$; sleep 30";
    let running = fixture.start("limit time \"1s\"", &["sh", "-c", script]).unwrap();
    assert!(matches!(running.wait(&mut |_| {}), Ending::OutOfTime));
    assert_eq!(reader.join().unwrap(), "up\n");
}

#[test]
fn xcrun_gets_a_copy_of_the_host_s_cache() {
    let fixture = Fixture::new();
    std::fs::write(fixture.project.path().join("xcrun_db"), "known").unwrap();
    let scratch =
        sbxc_compiler::path::AbsPath::new(&*bytes(fixture.project.path().canonicalize().unwrap().join("aws")));
    super::stand_ins::xcrun_cache(&scratch, &Machine::new(Os::Macos).unwrap()).unwrap();
    assert_eq!(fixture.read("aws/xcrun_db"), "known");
}
