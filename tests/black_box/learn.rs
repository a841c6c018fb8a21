//! `sbxc learn`.

use std::io::{BufReader, Write as _};

use crate::servers::{head, serve};
use crate::support::Requirement::{Tool, UserNamespaces};
use crate::support::{BWRAP, Fixture, GIT, Launcher, PATH, Ran, User, fixture, have, have_all, lab, under_run};
use crate::trace::rust_project;

fn learn(f: &Fixture, flags: &[&str], script: &str) -> Ran {
    f.sbxc([&["learn", "--target", f.target()], flags, &["--", "sh", "-c", script]].concat())
}

/// Learns a script, undoes its work, and runs it under the result. Returns the result's statements.
#[track_caller]
fn round_trip(f: &mut Fixture, flags: &[&str], script: &str, undo: &str) -> Vec<String> {
    f.env("ROOT", "").host("rm -f ../learned.sbx; mkdir -p ~/Documents; echo SECRET > ~/Documents/taxes");
    learn(f, &[&["-o", "../learned.sbx"], flags].concat(), script).succeeds().lacks("sbxc: warning");
    let text = f.host(&format!("{undo}\ncat ../learned.sbx")).stdout;
    println!("{text}");
    assert!(text.lines().count() < 30);
    f.sbxc(["fmt", "--check", "../learned.sbx"]).succeeds();
    f.profile("../learned.sbx").ask("check", &[]).succeeds().lacks("W0017");
    f.run(script).succeeds();
    f.run("cat ~/Documents/taxes").is_denied();
    text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).map(String::from).collect()
}

#[test]
fn a_cargo_build() {
    let mut f = Fixture::new(Launcher::Native, User::Ordinary);
    if rust_project(&mut f) {
        let learned = round_trip(&mut f, &[], "cargo build --offline", "rm -r target Cargo.lock");
        assert_eq!(
            learned,
            [r#"use "std/project""#, r#"use "std/rust""#, r#"use "std/autorun""#, r#"read "~/greeter""#]
        );
        f.run("target/debug/app").prints("hello");
        f.run("cat ~/.cargo/credentials.toml").is_denied();
    }
}

#[test]
fn an_npm_install() {
    if !have_all(&[Tool("node"), BWRAP, GIT]) {
        return;
    }
    lab::in_lab(&[&format!("{} packages.test", lab::PUBLIC)], || {
        let mut f = Fixture::new(Launcher::Bwrap, User::Ordinary);
        f.repository().env("PATH", format!("/opt/sbxc-ci/node/bin:{PATH}"));
        f.env("npm_config_registry", "http://packages.test/").host(
            r#"mkdir $ROOT/package; echo '{"name": "greeter", "version": "1.0.0"}' > $ROOT/package/package.json
               echo 'console.log("hello")' > $ROOT/package/index.js; tar -C $ROOT -czf $ROOT/greeter.tgz package
               echo '{"dependencies": {"greeter": "http://packages.test/greeter.tgz"}}' > package.json
               printf 'audit=false\nupdate-notifier=false\n' > .npmrc; echo '# SECRET' > ~/.npmrc"#,
        );
        let archive = std::fs::read(f.root.join("greeter.tgz")).unwrap();
        serve(&format!("{}:80", lab::PUBLIC), move |mut client| {
            head(&mut BufReader::new(&client));
            let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", archive.len());
            client.write_all(&[head.as_bytes(), &archive].concat()).unwrap();
        });
        let learned = round_trip(&mut f, &[], "npm install", "rm -r node_modules package-lock.json ~/.npm");
        for line in
            [r#"connect "packages.test:80""#, r#"write "~/.npm" materialise"#, r#"env keep "npm_config_registry""#]
        {
            assert!(learned.contains(&line.into()), "{line}");
        }
        f.run("node -e 'require(\"greeter\")'").prints("hello");
        f.run("mkdir ~/.npm/_npx/planted").succeeds();
        f.host("test ! -e ~/.npm/_npx/planted; grep -q 'tried to read `~/.npmrc`' ../learned.sbx");
    });
}

#[test]
fn a_python_test_run() {
    if !have("python3") {
        return;
    }
    under_run(|f| {
        f.repository().host(
            r#"mkdir -p ~/fixtures/small; echo 42 > ~/fixtures/small/answer
               site=$(python3 -m site --user-site || true); mkdir -p $site; echo 'ANSWER = 42' > $site/helper.py
               python3 -c 'import helper'"#,
        );
        f.write(
            "test_answer.py",
            "import helper, pathlib, tempfile, unittest\nclass Answer(unittest.TestCase):\n  def test(self):\n    \
             with tempfile.NamedTemporaryFile(dir='/tmp'):\n      \
             self.assertEqual(int((pathlib.Path.home() / 'fixtures/small/answer').read_text()), helper.ANSWER)\n",
        );
        let learned = round_trip(f, &[], "python3 -m unittest", "rm -r __pycache__");
        let expected =
            [r#"use "std/project""#, r#"use "std/python""#, r#"use "std/autorun""#, r#"read "~/fixtures/small""#];
        assert_eq!(learned, expected);
    });
}

#[test]
fn the_learning_policy_announces_what_it_allows_and_denies_the_rest() {
    under_run(|f| {
        f.repository().env("GITHUB_TOKEN", "SECRET").env("DATABASE_URL", "SECRET").host(
            "cd ~; mkdir -p .ssh .cache/hooks .local/bin .local/state/sbxc project/.husky; echo SECRET > .ssh/id; echo open > notes
             touch .bashrc .cache/hooks/run",
        );
        let before = f.host("find ~ | sort").stdout;
        let script = "echo begun >&2; cat ~/notes ~/.ssh/id; env; mkdir -p ~/.cache/hooks
             for file in ~/.bashrc ~/.local/bin/x ~/.cache/hooks/run .git/hooks/x .git/config .husky/x; do echo planted >> $file; done
             exit 3";
        let ran = learn(f, &[], script).exits(3).lacks("SECRET").says("\nopen\n").warns("did not succeed");
        let (announced, _) = ran.stderr.split_once("begun").unwrap();
        assert!(
            announced.contains("read every file") && announced.contains("write `.`") && announced.contains("`*:443`")
        );
        assert_eq!(f.host("! grep -r planted ~; find ~ | sort").stdout, before);
        assert!(
            ran.stdout
                .lines()
                .filter(|line| line.contains(".ssh") || line.contains(".bashrc"))
                .all(|line| line.starts_with('#'))
        );
        f.bare_policy(&ran.shows("tried to read `~/.ssh/id`").stdout).ask("check", &[]).succeeds();
    });
}

#[test]
fn it_grants_what_was_used_and_no_more() {
    if !have_all(&[UserNamespaces]) {
        return;
    }
    let mut f = fixture();
    f.host("mkdir -p ~/sdk/lib ~/unused ~/flag ~/other; touch ~/sdk/lib/a ~/loose; ln -s sdk ~/current; echo hi > own");
    f.env("SDK", f.home.join("current"));
    f.env("UNUSED", f.home.join("unused"));
    let script = "cat own $SDK/lib/a && test -d ~/flag && mkdir -p ~/.cache/tool/a && echo > ~/.cache/tool/a/b";
    let expected = [
        r#"use "std/system""#,
        r#"use "std/credentials""#,
        r#"read ".", "~/current", "~/flag""#,
        r#"write "~/.cache/tool" materialise"#,
        r#"env keep "SDK""#,
    ];
    assert_eq!(round_trip(&mut f, &[], script, "test ! -e ~/.cache"), expected);
    learn(&f, &[], "ls -l ~ > /dev/null")
        .succeeds()
        .shows("allowed to list `~`, which this profile leaves out")
        .lacks("~/other");
}

#[test]
fn from_and_with_are_carried_into_the_result() {
    if !have_all(&[UserNamespaces]) {
        return;
    }
    let mut f = fixture();
    f.host("mkdir ~/old ~/new ~/out ~/vault; touch ~/old/a ~/new/a; echo SECRET > ~/vault/a");
    f.write("../base.sbx", "use \"std/project\"\nread \"~/old\"\ndeny \"~/vault\"\n");
    let flags = ["--from", "../base.sbx", "--with", "write  \"~/out\""];
    let learned = round_trip(&mut f, &flags, "! cat ~/vault/a && cat ~/old/a ~/new/a > ~/out/a", "");
    assert_eq!(learned, [r#"use "./base.sbx""#, r#"use "std/autorun""#, r#"read "~/new""#, r#"write "~/out""#]);
    learn(&f, &["--from", "nothing"], "true").is_refused("no profile named `nothing`");
    learn(&f, &["--from", "-"], "true").is_refused("cannot be `-`");
}

#[test]
fn no_file_of_the_user_s_is_lost() {
    if !have_all(&[UserNamespaces]) {
        return;
    }
    let f = fixture();
    f.host("echo mine > old.sbx; ln -s ~/planted dangling.sbx; mkdir sub ~/elsewhere");
    for (output, why) in
        [("old.sbx", "it exists"), ("dangling.sbx", "it exists"), ("absent/x", "No such"), ("sub/", "directory")]
    {
        learn(&f, &["-o", output], "touch ran").is_refused(why);
    }
    f.sbxc(["learn", "-o", "new.sbx", "--", "no-such-program"]).exits(127);
    f.host("test ! -e ran; test ! -e new.sbx; cat old.sbx").prints("mine");

    learn(&f, &["-o", "new.sbx"], "echo made > new.sbx").exits(2).warns("File exists").says(r#"use "std/project""#);
    learn(&f, &["-o", "sub/x.sbx"], "mv sub moved; ln -s ~/elsewhere sub").succeeds();
    f.host("test -s moved/x.sbx; ls ~/elsewhere; cat new.sbx").prints("made");
}
