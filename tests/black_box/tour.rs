//! Each kind of rule in a single launch, for a kernel that is emulated and so too slow for the other modules.

use crate::servers::{Web, serve};
use crate::support::lab::{PRIVATE, in_lab};
use crate::support::{Fixture, Paused, under_broker};

/// Starts a run that makes each attempt in a subshell of bash, and prints those whose outcome is wrong.
fn start(f: &Fixture, allowed: &[&str], refused: &[&str]) -> Paused {
    let line = |attempt: &&str, if_wrong: &str| format!("({attempt}) > /dev/null {if_wrong} echo {attempt:?}\n");
    let lines = refused.iter().map(|it| line(it, "&&")).chain(allowed.iter().map(|it| line(it, "||")));
    f.write("tour", lines.chain(["echo end".into()]).collect::<String>());
    f.start("exec bash tour")
}

#[test]
fn files_and_git() {
    under_broker(|f| {
        f.repository().host("mkdir ~/notes; echo one | tee kept ~/notes/file; echo SECRET | tee .env ~/key");
        f.policy(
            "use \"shell\"\nread \"~/notes\"\nprotect \"kept\", \".mcp.json\"\ndeny glob \"**/.env\", \"**/late\" sealed",
        );
        let allowed = [
            "read < kept && read < ~/notes/file",
            "mkdir new; echo > new/a && chmod 600 new/a && mv new/a b",
            "cp /bin/true tool && ./tool",
            "echo one > /tmp/a && read < /tmp/a && echo > /dev/shm/a",
            "git commit -q --allow-empty -m two && git remote add origin https://forge.test/a",
        ];
        let refused = [
            "read < ~/key || read < .env || read < late",
            "echo >> kept || truncate -s0 kept || mv kept moved || ln kept linked",
            "echo > .mcp.json || echo > .git/hooks/pre-commit",
            "chmod 600 ~/notes/file || touch ~/notes/file || echo > ~/notes/file",
            "git config core.pager planted",
        ];
        let run = start(f, &allowed, &refused);
        f.host("echo SECRET > late");
        run.finish().prints("end").lacks("SECRET");
    });
}

#[test]
fn network_and_processes() {
    in_lab(&["api.test", "other.test"], || {
        let (_web, [listed, other]) = (Web::at("[::]:443"), [(); 2].map(|()| serve("127.0.0.1:0", drop)));
        under_broker(|f| {
            let mut sleeper = f.program("sleep").arg("600").spawn().unwrap();
            f.policy(&format!("write \".\"\nprotect \"kept\"\nconnect \"api.test\", \"localhost:{listed}\""));
            let tunnel = |host| {
                format!(
                    "exec 3<> /dev/tcp/127.0.0.1/${{HTTP_PROXY##*:}}; printf 'CONNECT {host}:443 HTTP/1.1\\r\\n\\r\\n' >&3
                     read _ status _ <&3; test $status = 200"
                )
            };
            let [to_listed, to_other] = [listed, other].map(|port| format!(": < /dev/tcp/127.0.0.1/{port}"));
            let [signal, read] = [format!("kill -0 {}", sleeper.id()), format!("read < /proc/{}/stat", sleeper.id())];
            let allowed = [&tunnel("api.test"), &to_listed, "kill -0 $$ && read < /proc/$$/stat"];
            let direct = &format!(": < /dev/tcp/{PRIVATE}/443 || echo > /dev/udp/{PRIVATE}/53");
            let ran = start(f, &allowed, &[&tunnel("other.test"), &to_other, direct, &signal, &read]).finish();
            let control =
                f.program("bash").args(["-ec", &[to_other.as_str(), direct, &signal, &read].join("\n")]).status();
            sleeper.kill().and_then(|()| sleeper.wait()).unwrap();
            ran.prints("end");
            assert!(control.unwrap().success());
        });
    });
}
