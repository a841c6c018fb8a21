//! A secret's value is in no variable, file, argument, process or event inside.

use std::io::{Read as _, Seek as _, SeekFrom};

use super::{TOKEN, dummy};
use crate::support::{Fixture, Launcher, Requirement, fixture, on, require, under_broker, under_mounts, under_run};

const HOST: &str = "connect \"api.test\"";

fn with_variable<'a>(f: &'a mut Fixture, more: &str) -> &'a mut Fixture {
    f.env("TOKEN", TOKEN).policy(&format!("{HOST}\nsecret TOKEN for \"api.test\"\n{more}"))
}

#[test]
fn a_dummy_has_the_shape_of_the_value_and_tells_nothing_else() {
    on(&[Launcher::Native], |f| {
        let first = dummy(with_variable(f, ""));
        assert!(first.starts_with("ghp_") && first.len() == TOKEN.len() && !first.contains("SECRET"), "{first}");
        assert_eq!(dummy(f.env("TOKEN", format!("ghp_{}", "z".repeat(TOKEN.len() - 4)))), first);
        let uuid = dummy(f.env("TOKEN", "123e4567-e89b-12d3-a456-426614174000"));
        assert_eq!(uuid.split('-').map(str::len).collect::<Vec<_>>(), [8, 4, 4, 4, 12]);
        assert!(!dummy(f.env("TOKEN", "correct-horse-battery-staple")).contains('-'));
    });
}

#[test]
fn it_beats_keep_and_drop_and_is_replaced_in_other_variables_and_arguments() {
    under_run(|f| {
        with_variable(f, "env keep \"*\"\nenv drop \"TOK*\"\nenv set NAMED = \"a:${TOKEN}\"");
        f.env("TWIN", format!("https://me:{TOKEN}@api.test")).flags(["--env", &format!("GIVEN={TOKEN}")]);
        let dummy = dummy(f);
        f.run(&format!("echo $TOKEN $NAMED $TWIN $GIVEN {TOKEN}"))
            .prints(&format!("{dummy} a:{dummy} https://me:{dummy}@api.test {dummy} {dummy}"));
        f.run("env; cat /proc/*/environ /proc/*/cmdline").shows("TWIN").lacks("SECRET");
    });
}

#[test]
fn its_file_is_denied_and_a_copy_has_the_dummy_and_no_other_credential() {
    under_broker(|f| {
        let secret =
            format!("{HOST}\nwrite \".\"\nsecret TOKEN from file \"keys/rc\" after \"token=\" for \"api.test\"");
        f.host("mkdir keys; echo open > keys/other");
        f.write(
            "keys/rc",
            format!("\u{feff}name=me\r\ntoken=\"{TOKEN}\" \r\n//b/:_authToken=SECRET2\r\nurl=https://a:SECRET3@b/\r\n"),
        );
        f.host("ln keys/rc link").succeeds();
        f.policy(&secret).run("cat keys/other keys/rc link").is_denied().shows("open");
        f.run("rm keys/rc || mv keys moved").is_denied();
        f.host("rm link");
        f.write("keys/other", format!("also {TOKEN}\n"));
        f.policy(&format!("{secret}\ndeny \"keys\" {{\nexpose \"rc\" or refuse\nexpose \"other\" or refuse\n}}"));
        let dummy = dummy(f);
        f.run("cat keys/rc keys/other").prints(&format!("name=me\ntoken=\"{dummy}\" \nalso {dummy}"));
    });
}

#[test]
fn a_target_that_makes_no_copies_withholds_a_file_with_the_value() {
    on(&[Launcher::Landlock], |f| {
        require(&[Requirement::Landlock(4)]);
        f.host(&format!("mkdir ~/keys; echo {TOKEN} > ~/keys/rc; echo open > ~/keys/other"));
        with_variable(f, "deny \"~/keys\" {\nexpose \"rc\" or warn\nexpose \"other\" or warn\n}");
        f.without_broker().flags(["--allow-unenforced"]);
        f.run("cat ~/keys/other ~/keys/rc").is_denied().shows("open").warns("makes no copies");
    });
}

/// All of a process's memory that can be read.
fn memory(process: &str) -> Vec<u8> {
    let (mut file, mut all) = (std::fs::File::open(format!("/proc/{process}/mem")).unwrap(), Vec::new());
    for line in
        std::fs::read_to_string(format!("/proc/{process}/maps")).unwrap().lines().filter(|it| it.contains(" rw"))
    {
        let [start, end] = [0, 1].map(|at| u64::from_str_radix(line.split(['-', ' ']).nth(at).unwrap(), 16).unwrap());
        file.seek(SeekFrom::Start(start)).unwrap();
        drop((&mut file).take(end - start).read_to_end(&mut all));
    }
    all
}

fn descendants(process: &str) -> Vec<String> {
    let tasks = std::fs::read_dir(format!("/proc/{process}/task")).unwrap();
    let children: String =
        tasks.flat_map(|task| std::fs::read_to_string(task.unwrap().path().join("children"))).collect();
    children.split_whitespace().flat_map(|child| [vec![child.into()], descendants(child)].concat()).collect()
}

#[test]
fn no_process_inside_has_the_value_or_the_authority_s_key_in_its_memory() {
    // How a P-256 key starts in PKCS #8, after the name of its curve.
    const KEY: &[u8] = b"\x03\x01\x07\x04\x6d\x30\x6b\x02\x01\x01\x04\x20";
    under_mounts(|f| {
        require(&[Requirement::Root]);
        f.write("../token", "another-SECRET-value");
        with_variable(f, "secret OTHER from file \"~/token\" for \"api.test\"");
        let holds = |process: &str| {
            let memory = memory(process);
            [&TOKEN.as_bytes()[4..], b"another-SECRET", KEY].map(|text| memchr::memmem::find(&memory, text).is_some())
        };
        // With a flag before `run`, the init is forked only once the secrets have been read, as in the library.
        f.host(r#"printf '#!/bin/sh\nexec $ROOT/sbxc --color=never "$@"' > late; chmod +x late"#);
        for binary in [f.binary.clone(), f.project.join("late")] {
            f.binary = binary;
            let run = f.start(&format!("true {TOKEN}"));
            let launcher = run.0.id().to_string();
            assert_eq!(holds(&launcher), [true; 3]);
            let inside = descendants(&launcher);
            assert!(inside.len() >= 2 && inside.iter().all(|process| holds(process) == [false; 3]), "{inside:?}");
            run.finish().succeeds();
        }
    });
}

#[test]
fn nothing_that_sbxc_prints_holds_the_value() {
    let mut f = fixture();
    f.write("../token", "another-SECRET-value");
    with_variable(&mut f, "env keep \"*\"\nsecret OTHER from file \"~/token\" for \"api.test\"");
    f.ask("explain", &["--all"])
        .succeeds()
        .shows("secret OTHER from file \"~/token\" for \"api.test:443\"")
        .lacks("SECRET");
    f.ask("explain", &["--variable", "TOKEN"]).exits(1).shows("gets a dummy").lacks("SECRET");
    for more in [["--target", "ir"].as_slice(), &["--target", "native"], &["--format", "json", "--allow-unenforced"]] {
        f.ask("compile", more).succeeds().lacks("SECRET");
    }
}

#[test]
fn a_compiled_script_says_that_it_cannot_and_passes_no_value() {
    on(&[Launcher::Script], |f| {
        with_variable(f, "env keep \"*\"\nenv set NAMED = \"${TOKEN}\"").env("KEPT", "kept");
        f.run("true").is_refused("E0401").says("use `sbxc run`");
        f.flags(["--allow-unenforced"]).run("echo $KEPT ${TOKEN-unset} ${NAMED-unset}").prints("kept unset unset");
        f.policy("request GET \"api.test/a\"").flags([""; 0]).run("true").succeeds().says("has no proxy");
    });
}
