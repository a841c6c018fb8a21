//! What a program learns of a run: the outcome of its events, and `--log`.

use std::io::Read as _;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::servers::Web;
use crate::support::lab::in_lab;
use crate::support::{
    Fixture, Ran, Requirement, eventually, require, under_broker, under_mounts_with_broker, under_run,
};

fn lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn logged(f: &Fixture) -> Vec<Value> {
    lines(&std::fs::read_to_string(f.project.join("log")).unwrap_or_default())
}

#[test]
fn each_way_to_end_has_its_outcome_whatever_the_command_exits_with() {
    under_run(|f| {
        f.write("plain", "");
        let cases: [(_, &[_], _); 8] = [
            ("", &["sh", "-c", "exit 124"], "exited"),
            ("", &["sh", "-c", "exit 127"], "exited"),
            ("", &["sh", "-c", "kill -9 $$"], "signalled"),
            ("limit time \"50ms\"", &["sleep", "60"], "out_of_time"),
            ("", &["no-such-program"], "no_such_program"),
            ("", &["./plain"], "not_executable"),
            ("deny \".\"", &["true"], "refused_by_policy"),
            ("connect \"a.test\"", &["true"], "cannot_start"),
        ];
        for (rules, argv, outcome) in cases {
            f.env("https_proxy", "gopher://a.test").policy(&format!("read \".\"\n{rules}"));
            let ran = f.flags(["--status-fd", "3", "--quiet"]).run_through("exec 3>&1", argv);
            assert_eq!((&lines(&ran.stdout).pop().unwrap()["outcome"], ran.stderr.as_str()), (&outcome.into(), ""));
        }
    });
}

#[test]
fn the_log_has_every_connection_and_refusal_and_no_secret() {
    in_lab(&["api.test"], || {
        let _web = Web::at("0.0.0.0:80");
        under_broker(|f| {
            require(&[Requirement::Program("curl")]);
            f.env("KEY", "SECRET-0123").flags(["--log", "log"]).policy(
                "write \".\"\nprotect \"kept\"\nconnect \"api.test:80\", \"keys.test\"\ndeny request PUT \"api.test:80/**\"
                 secret KEY for \"keys.test\"",
            );
            let script = "for i in 1 2; do curl -s -H \"X-Key: $KEY\" api.test; curl -s other.test; touch kept; done
                curl -sX PUT \"api.test/up?$KEY\"; exit 3 # SECRET-0123";
            f.run(script).exits(3);
            f.policy("oops").run_through("", ["KEY=SECRET-0123", "true"]).is_refused("oops");
            f.host("stat -c %a log; cat log").shows("600").lacks("SECRET");

            let all = logged(f);
            let (run, refused): (Vec<_>, Vec<_>) = all.iter().partition(|line| line["run"] == all[0]["run"]);
            let count = |wanted: Value| {
                run.iter()
                    .filter(|line| wanted.as_object().unwrap().iter().all(|(name, value)| line[name] == *value))
                    .count()
            };
            assert!(all.iter().all(|line| line["version"] == 1 && line["time"].as_str().unwrap().ends_with('Z')));
            assert_eq!(count(json!({ "event": "connection", "host": "api.test", "port": 80, "allowed": true })), 2);
            assert_eq!(count(json!({ "event": "connection", "host": "other.test", "allowed": false })), 2);
            assert_eq!(count(json!({ "event": "refused_request", "method": "PUT", "path": "/up" })), 1);
            assert!(
                count(json!({ "event": "refused_change", "program": "touch", "path": f.project.join("kept") })) >= 2
            );
            let ready = run.iter().find(|line| line["event"] == "ready").unwrap();
            assert_eq!((&ready["command"][0], ready["policy"].as_str().unwrap().len()), (&"sh".into(), 64));
            assert_eq!(count(json!({ "event": "exited", "code": 3, "outcome": "exited" })), 1);
            assert_eq!((&refused[0]["event"], &refused[1]["outcome"]), (&"launch".into(), &"refused_by_policy".into()));
        });
    });
}

#[test]
fn the_digest_follows_the_policy_and_a_grant_is_logged() {
    under_broker(|f| {
        f.flags(["--log", "log"]);
        for rules in ["read \".\"", "read \".\"", "read \".\"\nask connect \"a.test\""] {
            let run = f.policy(rules).start("");
            f.sbxc(["allow", "connect \"a.test\""]);
            run.finish().succeeds();
        }
        let field = |name| logged(f).iter().filter_map(|line| line.get(name).cloned()).collect::<Vec<_>>();
        let digests = field("policy");
        assert!(digests[0] == digests[1] && digests[1] != digests[2], "{digests:?}");
        assert_eq!(field("statement"), ["connect \"a.test\""]);
    });
}

#[test]
fn the_command_cannot_change_the_log_or_lead_it_elsewhere() {
    under_broker(|f| {
        f.host("mkdir logs; touch ../victim; mkfifo pipe");
        let attempts = ["echo >> logs/a", "ln logs/a b && echo >> b", "chmod 644 logs/a", "rm logs/a", "mv logs other"];
        f.policy("write \".\"").flags(["--log", "logs/a"]);
        attempts.iter().for_each(|attempt| drop(f.run(attempt).is_denied()));
        f.flags([""; 0]).run(&format!("{} && ln b c && ln -s ../victim link", attempts.join(" && "))).succeeds();
        for (file, cause) in
            [("link", "symlink"), ("b", "hard link"), ("/dev/null", "regular"), ("pipe", "log"), ("no/log", "No such")]
        {
            f.flags(["--log", file]).run("true").is_refused(cause);
        }
        f.host("test ! -s ../victim");
    });
}

#[test]
fn a_reader_that_reads_nothing_holds_up_no_mask_no_log_and_no_clean_up() {
    under_mounts_with_broker(|f| {
        f.host("echo one > secret");
        f.policy("write \".\"\ndeny \"secret\"\nscratch \"absent\"").flags([
            "--status-fd",
            "3",
            "--quiet",
            "--log",
            "log",
        ]);
        let (mut reader, full) = std::io::pipe().unwrap();
        let size = rustix::pipe::fcntl_getpipe_size(&full).unwrap();
        rustix::io::write(&full, &vec![b'\n'; size]).unwrap();
        let script =
            "touch ready; until test -e go; do sleep 0.01; done; while test -f secret; do sleep 0.01; done; rm secret";
        let mut command = f.program("sh");
        command.args(["-c", "exec \"$@\" 3>&1 > /dev/null", "sh"]).args(f.launch_words().ok().unwrap().0);
        let child = command.args(["sh", "-c", script]).stdout(full).stderr(Stdio::piped()).spawn().unwrap();
        drop(command);
        eventually("the start", || f.project.join("ready").exists());
        f.host("test -d absent; echo two > new; mv new secret; touch go");
        eventually("the placeholder's removal", || !f.project.join("absent").exists());
        assert!(logged(f).iter().any(|line| line["event"] == "refused_change"));
        let mut events = String::new();
        reader.read_to_string(&mut events).unwrap();
        Ran::from(child.wait_with_output().unwrap()).exits(1);
        assert!(
            events.trim_start().starts_with(r#"{"event":"started""#) && events.contains("the mask is back"),
            "{events}"
        );
    });
}
