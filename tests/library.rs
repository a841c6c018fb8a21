//! The library, used as a program with many threads would.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing, reason = "a test fails by panicking")]

mod support;

use std::os::unix::process::ExitStatusExt as _;
use std::sync::atomic::{AtomicBool, Ordering};

use sbxc::{Access, Ending, Error, EventKind, Policy, Profile, Question, Target};
use tempfile::TempDir;

use crate::support::Requirement::{Program, UserNamespaces};
use crate::support::have_all;

fn compiled(rules: &str) -> (TempDir, Policy) {
    let project = tempfile::tempdir_in("/var/tmp").unwrap();
    std::fs::write(project.path().join("file"), "one").unwrap();
    std::fs::write(project.path().join(".env"), "SECRET").unwrap();
    let policy =
        Profile::text("test", format!("use \"std/system\"\n{rules}")).project(project.path()).compile().unwrap();
    (project, policy)
}

#[test]
fn a_query_is_judged_where_the_path_leads_and_says_why() {
    let (project, policy) = compiled("read \".\"\ndeny \".env\"\nscratch \"/tmp\"");
    std::os::unix::fs::symlink(".env", project.path().join("link")).unwrap();
    assert!(policy.query(Access::Read, "file").unwrap().allowed);
    assert!(!policy.query(Access::Write, "file").unwrap().allowed);
    let decision = policy.query(Access::Read, "link").unwrap();
    assert!(!decision.allowed && decision.path.ends_with(".env"));
    assert_eq!(
        (decision.rules[0].text.as_str(), decision.rules[0].location.as_ref().unwrap().line),
        ("deny \"./.env\"", 3)
    );
    for not_the_hosts in ["/tmp/file", "/proc/self/environ", "/dev/stdin", "../x"] {
        assert!(!policy.query(Access::Read, not_the_hosts).unwrap().allowed, "{not_the_hosts}");
    }
    assert!(matches!(policy.query(Access::Read, "a\0b"), Err(Error::BadPath(_))));
}

#[test]
fn a_rejection_carries_every_error_as_data() {
    let error = Profile::text("test", "reed \"a\"\nread \"${b}\"").compile().unwrap_err();
    assert!(error.to_string().starts_with("test:1:1: unknown statement `reed`"));
    assert!(matches!(error, Error::Rejected(errors) if errors.iter().map(|error| error.code).eq(["E0003", "E0101"])));
}

#[test]
fn each_target_s_plan_is_data() {
    let (_project, policy) = compiled("write \".\"\ndeny \".env\"");
    assert_eq!(policy.plan(Target::Bwrap).unwrap().data["argv"][0], "bwrap");
    assert!(
        policy.plan(Target::Native).unwrap().data["steps"]
            .as_array()
            .unwrap()
            .iter()
            .any(|step| step["action"] == "mask_file")
    );
    assert!(policy.plan(Target::Seatbelt).unwrap().data["argv"][2].as_str().unwrap().contains("(deny default)"));
    let (_project, policy) = compiled("write \".\"\ndeny \".env\" sealed");
    assert!(matches!(policy.plan(Target::Native), Err(Error::Rejected(errors)) if errors[0].code == "E0402"));
}

#[test]
fn many_threads_spawn_at_once_while_others_allocate() {
    if !have_all(&[UserNamespaces]) {
        return;
    }
    let (project, policy) = compiled("write \".\"\ndeny \".env\", \"absent\"");
    let stop = AtomicBool::new(false);
    let outputs = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !stop.load(Ordering::Relaxed) {
                std::hint::black_box((vec![0u8; 100_000], std::env::vars().count()));
            }
        });
        let run = || (0..10).map(|_| policy.command("cat").args(["file", ".env"]).output()).collect::<Vec<_>>();
        let outputs: Vec<_> =
            (0..8).map(|_| scope.spawn(run)).collect::<Vec<_>>().into_iter().map(|thread| thread.join()).collect();
        stop.store(true, Ordering::Relaxed);
        outputs
    });
    for output in outputs.into_iter().flat_map(Result::unwrap).map(Result::unwrap) {
        assert_eq!((output.stdout.as_slice(), output.status.code()), (&b"one"[..], Some(1)));
        assert!(String::from_utf8_lossy(&output.stderr).contains("Permission denied"));
    }
    assert!(!project.path().join("absent").exists());
}

#[test]
fn a_child_outlives_its_thread_and_can_be_signalled() {
    if !have_all(&[UserNamespaces]) {
        return;
    }
    let (_project, policy) = compiled("");
    let child = std::thread::spawn(move || policy.command("sleep").arg("1000").spawn().unwrap()).join().unwrap();
    assert!(!child.is_finished());
    child.signal(libc::SIGTERM).unwrap();
    assert_eq!(child.wait().unwrap().status.signal(), Some(libc::SIGTERM));
}

#[test]
fn a_launch_covers_a_secret_that_appeared_after_the_compile_and_reports_its_warnings() {
    if !have_all(&[UserNamespaces]) {
        return;
    }
    let (project, policy) = compiled("write \".\"\ndeny glob \"*.key\"\nprotect \"late\" existing");
    std::fs::write(project.path().join("new.key"), "SECRET").unwrap();
    let output = policy.command("sh").args(["-c", "touch late; cat file new.key"]).output().unwrap();
    assert!(output.stdout == b"one" && output.warnings[0].contains("late`"), "{output:?}");
}

#[test]
fn a_launch_that_cannot_work_says_why() {
    if !have_all(&[UserNamespaces]) {
        return;
    }
    let (_project, policy) = compiled("");
    assert!(matches!(policy.command("no-such-program").spawn(), Err(Error::NotExecuted(_))));
    // A test harness has its own `main`.
    assert!(
        matches!(policy.command("true").target(Target::Bwrap).spawn(), Err(Error::Refused(why)) if why.contains("sbxc::init"))
    );
}

#[test]
fn a_run_has_its_own_proxy_whose_ports_close_with_it() {
    if !have_all(&[UserNamespaces, Program("curl")]) {
        return;
    }
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let free = taken.local_addr().unwrap();
    rustix::net::shutdown(taken, rustix::net::Shutdown::Both).unwrap();
    let (_project, policy) = compiled(&format!("connect \"a.test\"\nlisten {}", free.port()));
    for _ in 0..10 {
        let output = policy.command("curl").args(["-s", "http://b.test/"]).output().unwrap();
        assert!(output.stdout.starts_with(b"sbxc: a connection to `b.test:80` was refused"));
        assert!(matches!(&output.warnings[..], [warning] if warning.contains("connect \"b.test:80\"")));
    }
}

#[test]
fn warnings_come_before_the_command_starts_and_the_target_is_known() {
    if !have_all(&[UserNamespaces]) {
        return;
    }
    let project = tempfile::tempdir_in("/var/tmp").unwrap();
    let rules = "use \"std/system\"\nwrite \".\"\ndeny \"*.pem\"\nprotect \"late\" existing";
    // Without the broker the file is created, and reported afterwards.
    let policy = Profile::text("test", rules).project(project.path()).broker(false).compile().unwrap();
    let (seen, late) = (std::sync::Arc::new(std::sync::Mutex::new(Vec::new())), project.path().join("late"));
    let (record, path) = (seen.clone(), late.clone());
    let command = policy.command("touch").arg(late);
    let child =
        command.on_warning(move |text| record.lock().unwrap().push((text.to_owned(), path.exists()))).spawn().unwrap();
    assert_eq!(child.target(), Target::Native);
    let outcome = child.wait().unwrap();
    let (texts, had_run): (Vec<_>, Vec<_>) = seen.lock().unwrap().iter().cloned().unzip();
    assert_eq!((had_run, outcome.target), (vec![false, true], Target::Native), "{texts:?}");
    assert_eq!(texts, outcome.warnings);
}

#[test]
fn explain_and_diff_give_values() {
    let (_project, policy) = compiled("write \".\"\ndeny \".env\"\nconnect \"a.test\"");
    let denied = policy.explain(Target::Native, &Question::Read(".env".into())).unwrap();
    assert!(!denied.allowed && denied.change.is_some() && denied.data["rules"][0]["grade"].is_string(), "{denied:?}");
    assert!(policy.explain(Target::Seatbelt, &Question::Connect("a.test:443".into())).unwrap().allowed);
    assert!(matches!(policy.explain(Target::Native, &Question::Request("?".into())), Err(Error::Rejected(_))));
    assert!(policy.overview(Target::Native).unwrap().to_string().contains(".env"));

    let (old, new) = (Profile::text("old", ""), Profile::text("new", "when macos { read \"/opt\" }"));
    let wider = old.diff(&new).unwrap();
    assert!(wider.widened && wider.changes[0].widens && wider.changes[0].condition.as_deref() == Some("on macOS"));
    assert!(!new.diff(&old).unwrap().widened);
}

#[test]
fn a_ceiling_holds_at_the_compile_and_again_at_each_launch() {
    if !have_all(&[UserNamespaces]) {
        return;
    }
    let (project, _) = compiled("");
    let ceiling = project.path().join("ceiling.sbx");
    std::fs::write(&ceiling, "use \"std/system\"\nread \".\"").unwrap();
    let profile =
        Profile::text("test", "use \"std/system\"\nread \".\"").project(project.path()).within(Profile::file(&ceiling));
    assert!(
        matches!(profile.clone().with("write \".\"").compile(), Err(Error::Rejected(errors)) if errors[0].code == "E0012")
    );
    let policy = profile.compile().unwrap();
    assert!(policy.command("true").output().unwrap().status.success());
    std::fs::write(&ceiling, "use \"std/system\"").unwrap();
    assert!(matches!(policy.command("true").output(), Err(Error::Refused(why)) if why.contains("E0012")));
}

#[test]
fn the_caller_sees_the_target_and_the_warnings_first_and_can_decline() {
    if !have_all(&[UserNamespaces]) {
        return;
    }
    let (project, policy) = compiled("write \".\"\nread \"no*such\"");
    for consents in [false, true] {
        let (seen, launches) = std::sync::mpsc::channel();
        let command = policy
            .command("touch")
            .arg("ran")
            .before_start(move |launch| seen.send(launch.clone()).is_ok() && consents);
        assert_eq!(command.output().is_ok(), consents);
        let launch = launches.recv().unwrap();
        assert!(launch.target == Target::Native && launch.warnings[0].contains("W0018"), "{launch:?}");
        assert_eq!(project.path().join("ran").exists(), consents);
    }
}

#[test]
fn events_come_as_they_happen_and_a_question_is_answered_by_a_function() {
    if !have_all(&[UserNamespaces, Program("curl")]) {
        return;
    }
    let servers = [(); 3].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let [refused, asked, granted] = servers.each_ref().map(|server| server.local_addr().unwrap().port());
    let (project, policy) =
        compiled(&format!("ask connect \"localhost:{refused}\", \"localhost:{asked}\", \"localhost:{granted}\""));
    let ((input, go), (sender, events)) = (std::io::pipe().unwrap(), std::sync::mpsc::channel());
    let script = format!("for port in {refused} {asked} {granted}; do curl -s localhost:$port; read go; done");
    let command = policy.command("sh").args(["-c", &script]).stdin(input).log(project.path().join("log"));
    let child = command
        .on_event(move |event| sender.send(event.clone()).unwrap())
        .on_question(move |_, port| port == asked)
        .spawn()
        .unwrap();
    assert_eq!(events.recv().unwrap().data["run"], child.id());
    let warning = events.recv().unwrap();
    assert!(warning.kind == EventKind::Warning && warning.data["port"] == refused, "{warning:?}");
    child.allow(&format!("connect \"localhost:{granted}\"")).unwrap();
    assert!(matches!(child.allow("connect \"a.test\""), Err(Error::NotGranted(_))));
    drop(go);
    servers[1..].iter().for_each(|server| drop(server.accept().unwrap()));
    assert_eq!(child.wait().unwrap().ending, Ending::Exited);
    assert_eq!(events.iter().last().unwrap().kind, EventKind::Exited);
    assert_eq!(std::fs::read_to_string(project.path().join("log")).unwrap().matches(r#""event":"grant""#).count(), 2);

    let (_project, policy) = compiled("limit time \"50ms\"");
    assert_eq!(policy.command("sleep").arg("60").output().unwrap().ending, Ending::OutOfTime);
}
