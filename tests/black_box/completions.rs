//! The built-in documentation: `--help`, the man page and the shells' completions.

use crate::support::Requirement::{Program, UserNamespaces};
use crate::support::{BROKER, BWRAP, Fixture, GIT, PATH, Ran, fixture, have, have_all};

fn subcommands(f: &Fixture) -> Vec<String> {
    let help = f.sbxc(["--help"]).succeeds().stdout;
    let rows = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names: Vec<String> = rows.map(|row| row.split_whitespace().next().unwrap().into()).collect();
    assert!(names.iter().any(|name| name == "run"), "{help}");
    names.into_iter().filter(|name| name != "help").collect()
}

/// The commands that `sbxc WORDS… --help` ends with.
fn examples(f: &Fixture, words: &[&str]) -> Vec<String> {
    let help = f.sbxc([words, &["--help"]].concat()).succeeds().shows("\nExamples:\n").stdout;
    let lines = help.split_once("\nExamples:\n").unwrap().1.lines().map(str::trim);
    lines.filter(|line| !line.starts_with('#')).map(Into::into).collect()
}

/// A home with sbxc on `PATH`.
fn installed() -> Fixture {
    let mut f = fixture();
    f.host("mkdir -p ~/.config/sbxc/profiles ~/.config/fish; cd ~/.config/sbxc/profiles; touch shed.sbx 'sh$(touch ran).sbx'");
    f.write("shared.sbx", "");
    let path = format!("{}:{PATH}", f.root.display());
    f.env("PATH", path);
    f
}

#[test]
fn every_command_has_examples_and_they_work() {
    if !have_all(&[UserNamespaces, BROKER, BWRAP, GIT, Program("make")]) {
        return;
    }
    let names = subcommands(&fixture());
    for words in names.iter().map(|name| vec![name.as_str()]).chain([vec![]]) {
        let mut f = installed();
        // The real npm would ask a registry for its latest version.
        f.repository().host("mkdir bin; printf '#!/bin/sh\\n' > bin/npm; chmod +x bin/npm");
        let path = format!("{}/bin:{}:{PATH}", f.project.display(), f.root.display());
        f.env("PATH", path).write("Makefile", "all test:\n\t@touch built\n");
        if !["init", ""].contains(words.first().unwrap_or(&"")) {
            f.host("sbxc init; cp sandbox.sbx ceiling.sbx; git add sandbox.sbx; git commit -qm sandbox");
        }
        if let ["changes" | "undo"] = words[..] {
            f.host("sbxc run shell --journal -- touch notes built");
        }
        let run = (words == ["allow"]).then(|| {
            f.host("mkdir -p ~/src/lib");
            f.policy("ask connect \"*\"\nask read \"~/src\"").start("")
        });
        for example in examples(&f, &words) {
            println!("$ {example}");
            let ran = Ran::of(f.program("bash").args(["-eo", "pipefail", "-c", &example]));
            match words.first() {
                Some(&"lsp") => assert_eq!(ran.exits(1).stderr, "", "no editor said `shutdown`"),
                _ if ran.stdout.contains("denied") && example.contains(" explain ") && example.contains(" --") => {
                    ran.exits(1);
                }
                _ => drop(ran.succeeds()),
            }
        }
        run.into_iter().for_each(|run| drop(run.finish().succeeds()));
    }
}

#[test]
fn a_closed_pipe_changes_no_command_s_exit_status() {
    if !have_all(&[UserNamespaces]) {
        return;
    }
    let f = fixture();
    f.write("untidy.sbx", "read   \".\"");
    f.write("request", "Content-Length: 30\r\n\r\n{\"id\":1,\"method\":\"initialize\"}");
    let cases = [
        ("--help", 0),
        ("--version", 0),
        ("run --help", 0),
        ("nonsense", 2),
        ("init -o -", 0),
        ("trust untidy.sbx", 0),
        ("check shell --with oops", 1),
        ("compile shell", 0),
        ("run shell -- true", 0),
        ("run shell --with oops -- true", 125),
        ("allow oops", 1),
        ("query shell", 0),
        ("changes", 2),
        ("undo", 2),
        ("explain shell", 0),
        ("explain shell --read /root", 1),
        ("diff shell cargo", 1),
        ("test shell", 0),
        ("doctor", 0),
        ("list", 0),
        ("show shell", 0),
        ("fmt --check untidy.sbx", 1),
        ("learn -- true", 0),
        ("lsp", 2),
        ("completions bash", 0),
        ("completions fish", 0),
        ("man", 0),
        ("schema plan", 0),
    ];
    for name in subcommands(&f) {
        assert!(cases.iter().any(|(words, _)| words.split(' ').next() == Some(&name)), "no case for `{name}`");
    }
    for ((words, status), format) in cases.iter().flat_map(|case| [(case, "text"), (case, "json")]) {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = f.program(&f.binary);
        command.args(["--format", format]).args(words.split(' '));
        command.stdin(std::fs::File::open(f.project.join("request")).unwrap());
        let ended = command.stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap();
        assert_eq!(ended.code(), Some(*status), "`sbxc {words}` as {format}");
    }
    for words in ["--help", "man", "completions zsh", "schema ir", "init -o -"] {
        f.host(&format!("$ROOT/sbxc {words} > /dev/full || echo $?")).prints("2").says("No space");
    }
}

#[test]
fn the_man_page_is_well_formed_and_has_every_command_flag_and_example() {
    if !have("mandoc") {
        return;
    }
    let f = fixture();
    f.write("sbxc.1", f.sbxc(["man"]).succeeds().stdout);
    f.host("mandoc -T lint -W error sbxc.1").prints("");
    let page = f.host("mandoc -T ascii -O width=300 sbxc.1 | sed 's/.\x08//g'").stdout;
    for name in subcommands(&f) {
        let help = f.sbxc([&name, "--help"]).stdout;
        let flags = help.split_whitespace().filter(|word| word.starts_with("--")).map(Into::into);
        for text in flags.chain(examples(&f, &[&name])).chain([format!("\n   sbxc {name}\n")]) {
            assert!(page.contains(&text), "no {text:?} in\n{page}");
        }
    }
}

#[test]
fn the_manual_has_every_command_and_flag() {
    let (f, manual) = (fixture(), include_str!("../../docs/commands.md"));
    for name in subcommands(&f) {
        assert!(manual.contains(&format!("| `{name}")), "no row for `{name}`");
        let help = f.sbxc([&name, "--help"]).stdout;
        let flags =
            help.lines().filter_map(|line| line.split_whitespace().next()).filter(|word| word.starts_with("--"));
        for flag in flags {
            assert!(manual.contains(flag), "`{name} {flag}` is not in the manual");
        }
    }
}

/// What is typed, and some of what Tab must offer.
const COMPLETIONS: &[(&str, &[&str])] = &[
    ("sbxc co", &["compile", "completions"]),
    ("sbxc run she", &["shell", "shed"]),
    ("sbxc diff shell she", &["shell", "shed"]),
    ("sbxc compile shell --target ", &["seatbelt", "ir"]),
    ("sbxc explain shell --w", &["--with", "--write"]),
    ("sbxc check sha", &["shared.sbx"]),
];

/// Sets a shell up as `--help` says, and asks `script` what is offered for the line in `$LINE`.
fn assert_completes(shell: &str, script: &str) {
    if !have(shell) || !have("python3") {
        return;
    }
    let f = installed();
    f.host("echo 'autoload -U compinit; compinit -u' > ~/.zshrc; echo 'set page-completions off' > ~/.inputrc");
    f.host(examples(&f, &["completions"]).iter().find(|example| example.contains(shell)).unwrap());
    f.write("../press_tab.py", PRESS_TAB);
    for (line, offers) in COMPLETIONS {
        let ran = Ran::of(f.program("sh").args(["-c", script]).env("LINE", line)).succeeds();
        offers.iter().fold(ran, |ran, offer| ran.shows(offer));
    }
    f.host("find ~ -name ran").prints("");
}

/// Types the line and two tabs at an interactive shell, and prints what the terminal showed.
const PRESS_TAB: &str = r#"import os, pty, signal, sys
pid, terminal = pty.fork()
if pid == 0:
    os.execvpe(sys.argv[1], [sys.argv[1], "-i"], {**os.environ, "TERM": "vt100"})
signal.alarm(120)
def until(text):
    shown = b""
    while text not in shown:
        shown += os.read(terminal, 4096)
    return shown
os.write(terminal, b"PS1=$((6 * 7))'> '\n")
until(b"42> ")
os.write(terminal, os.environ["LINE"].encode() + b"\t\t\t\x15echo $((11 * 11))\n")
sys.stdout.buffer.write(until(b"121\r\n"))
os.write(terminal, b"exit\n")
os.wait()"#;

#[test]
fn bash_completes_commands_profiles_flags_and_files() {
    assert_completes("bash", "python3 ~/press_tab.py bash");
}

#[test]
fn zsh_completes_commands_profiles_flags_and_files() {
    assert_completes("zsh", "python3 ~/press_tab.py zsh");
}

#[test]
fn fish_completes_commands_profiles_flags_and_files() {
    assert_completes("fish", "fish -c 'complete -C $LINE'");
}
