//! `sbxc lsp`, driven over its standard streams as an editor would.

mod client;
mod protocol;

use std::os::unix::ffi::OsStrExt as _;

use serde_json::{Value, json};

use self::client::{Client, covered, edited, uri};
use crate::support::{Ran, fixture, have};

#[track_caller]
fn assert_holds(text: &Value, parts: &[&str]) {
    for part in parts {
        assert!(text.as_str().is_some_and(|text| text.contains(part)), "no {part:?} in {text}");
    }
}

fn hover(client: &mut Client, marked: &str) -> Value {
    client.ask("hover", marked)["contents"]["value"].clone()
}

fn labels(client: &mut Client, marked: &str) -> String {
    let items = client.ask("completion", marked);
    items.as_array().unwrap().iter().map(|item| item["label"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

#[test]
fn diagnostics_follow_the_buffer_and_not_the_file() {
    let f = fixture();
    f.write("a.sbx", "read \"/usr\"\n");
    let mut client = Client::start(&f, &[]);
    let text = "read \"/usr\"\nraed \"a\"\nread \"$HOME\"\n";
    client.open("a.sbx", text);
    // They come unasked.
    let published = client.receive()["params"].clone();
    let [error, warning] = &published["diagnostics"].as_array().unwrap()[..] else { panic!("{published}") };
    assert_eq!((covered(text, &error["range"]).as_str(), &error["severity"]), ("raed", &json!(1)));
    assert_holds(&error["message"], &["unknown statement `raed`\nhelp: did you mean `read`?"]);
    assert_eq!(
        (&warning["code"], &warning["severity"], &published["version"]),
        (&json!("W0001"), &json!(2), &json!(1))
    );

    client.change("a.sbx", "write \".\"\n");
    assert!(client.codes("a.sbx").is_empty());
    client.change("a.sbx", "write \".\"\nexpect cannot read \"src\"");
    assert_eq!(client.codes("a.sbx"), ["E0309"]);
    client.notify("textDocument/didClose", client.about("a.sbx"));
    assert!(client.codes("a.sbx").is_empty());
    client.finish();
}

#[test]
fn positions_count_utf16_units_whatever_the_line_ends() {
    let f = fixture();
    let mut client = Client::start(&f, &[]);
    for lead in ["", "\u{feff}", "\u{feff}# 😀\r\n\r\n\t"] {
        let marked = format!("{lead}read \"é😀😀😀\", \"${{nope}}\",‸\"/usr\",\"/etc\"\r\n");
        let (found, text) = (client.ask("hover", &marked), marked.replace('‸', ""));
        assert_eq!(covered(&text, &found["range"]), "\"/usr\"");
        assert_eq!(covered(&text, &client.diagnostics("main.sbx")[0]["range"]), "${nope}");
        assert_eq!(covered(&text, &client.ask("hover", &text.replace("usr\"", "usr‸\""))["range"]), "\"/usr\"");
    }
}

#[test]
fn a_problem_in_a_used_file_stands_on_the_use_that_leads_to_it() {
    let f = fixture();
    let directory = std::ffi::OsStr::from_bytes(b"a b%41#\xc3\xa9\xff");
    Ran::of(f.program("mkdir").arg(directory)).succeeds();
    let beside = |name: &str| f.project.join(directory).join(name);
    f.write(beside("team.sbx"), "use \"./base.sbx\"\n");
    f.write(beside("base.sbx"), "\nraed \"a\"\n");
    let (main, base) = (uri(&beside("never-saved.sbx")), uri(&beside("base.sbx")));
    let mut client = Client::start(&f, &[]);
    let text = "use \"std/system\"\nuse \"./team.sbx\"\nuse \"./base.sbx\"\n";
    client.open(&main, text);
    let [error] = &client.diagnostics(&main)[..] else { panic!() };
    assert_eq!(covered(text, &error["range"]), "\"./team.sbx\"");
    assert_holds(&error["message"], &["base.sbx:2: unknown statement"]);
    let location = &error["relatedInformation"][0]["location"];
    assert_eq!((&location["uri"], &location["range"]["start"]["line"]), (&json!(base), &json!(1)));

    // The used file's own buffer counts while it is open.
    client.open(&base, "read \"a\"");
    assert!(client.codes(&main).is_empty());
    client.change(&base, "use \"./never-saved.sbx\"");
    assert_eq!(client.codes(&main), ["E0009"]);
    client.notify("textDocument/didClose", client.about(&base));
    assert_eq!(client.codes(&main), ["E0003"]);
    f.write(beside("base.sbx"), "");
    client.notify("textDocument/didSave", client.about(&main));
    assert!(client.codes(&main).is_empty());
}

#[test]
fn a_conflict_with_a_built_in_profile_cites_its_line() {
    let f = fixture();
    let mut client = Client::start(&f, &[]);
    let text = "use \"std/credentials\"\nread \"~/.ssh\"\n";
    client.open("a.sbx", text);
    let [error] = &client.diagnostics("a.sbx")[..] else { panic!() };
    assert_eq!(covered(text, &error["range"]), "\"~/.ssh\"");
    assert_holds(&error["message"], &["\nstd/credentials:", "override"]);
}

#[test]
fn the_flags_and_the_editor_s_folders_say_what_a_launch_would() {
    let f = fixture();
    f.host("mkdir inner");
    let mut client = Client::start(&f, &[]);
    client.open("a.sbx", "param tree\nread \"${tree}\"");
    assert_eq!(client.diagnostics("a.sbx")[0]["severity"], 3);
    let folders = json!({ "added": [{ "uri": uri(&f.home) }], "removed": [{ "uri": uri(&f.project) }] });
    client.notify("workspace/didChangeWorkspaceFolders", json!({ "event": folders }));
    assert_holds(&hover(&mut client, "read ‸\"x\""), &["/home/x (absent)"]);

    let inner = f.project.join("inner");
    let mut client = Client::start(&f, &["--set", "tree=x", "--project", inner.to_str().unwrap()]);
    assert_holds(&hover(&mut client, "param tree\nread ‸\"${tree}\""), &["/project/inner/x (absent)"]);
    client.open("without.sbx", "");
    assert!(client.codes("main.sbx").is_empty() && client.codes("without.sbx").is_empty());

    let host = f.write("mac.toml", "os = \"macos\"\nhome = \"/Users/dev\"\n");
    let mut client = Client::start(&f, &["--host", host.to_str().unwrap()]);
    assert_holds(&hover(&mut client, "when macos { read ‸\"~\" }"), &["/Users/dev\nread `~`: allowed"]);
}

#[test]
fn hover_gives_the_resolved_path_and_the_verdicts() {
    let f = fixture();
    f.host("mkdir -p ~/real/private ~/real/open; ln -s real ~/link; touch .env");
    let mut client = Client::start(&f, &[]);
    let real = format!("{}/real", f.home.display());
    assert_eq!(
        hover(&mut client, "write \"~/li‸nk\"\nprotect \"~/real\""),
        format!("{real}\nread `~/real`: allowed; granted by line 1\nwrite `~/real`: denied; capped by line 2")
    );
    let cases: [(&str, &[&str]); 10] = [
        ("read \"~/link\" except ‸\"~/link/private\"", &[&format!("{real}/private\n"), "denied; excepted from line 1"]),
        ("deny \"~/link\" {\n  read ‸\"open\"\n}", &[&format!("{real}/open\n"), "allowed; opened by line 2"]),
        ("use \"std/credentials\"\nexpect cannot read ‸\"~/.ssh\"", &["/.ssh (absent)", "capped by std/credentials:"]),
        ("write \".\"\ndeny glob ‸\"**/.env\"", &["/project/.env (matches deny glob", "read `./.env`: denied"]),
        ("deny glob ‸\"~/*.none\"", &["deny glob \"~/*.none\""]),
        ("let a = env UNSET\nread ‸\"${a}\"", &["drops out"]),
        ("env keep ‸\"TOKEN\"\nenv drop \"T*\"", &["variable `TOKEN`: denied; dropped by line 2"]),
        ("raed\nread ‸\"/usr\"", &["allowed", "the profile has errors"]),
        ("use ‸\"std/system\"", &["std/system (built in)\nThe system's"]),
        (
            "let a = \"~/real\"\nread \"${‸a}/open\"",
            &[&format!("a = {real}\nlet a = \"~/real\" (line 1)\n\n{real}/open\n")],
        ),
    ];
    for (marked, parts) in cases {
        assert_holds(&hover(&mut client, marked), parts);
    }
    assert_eq!(client.ask("hover", "read \"/usr\" # ‸\"/usr\""), Value::Null);
}

#[test]
fn hover_keeps_an_inherited_value_off_the_screen() {
    let mut f = fixture();
    let mut client = Client::start(f.env("TOKEN", "SECRET"), &[]);
    assert_eq!(hover(&mut client, "let ‸token = env TOKEN"), "token = $TOKEN\nlet token = env TOKEN (line 1)");
}

#[test]
fn definition_leads_to_used_files_and_to_names() {
    let f = fixture();
    f.host("mkdir -p ~/.config/sbxc/profiles; touch ~/.config/sbxc/profiles/shell.sbx");
    let team = "let private = \"a\"\nparam shared = \"b\"\n";
    let path = f.write("team.sbx", team);
    let mut client = Client::start(&f, &[]);
    assert_eq!(client.ask("definition", "when macos { use \"./te‸am.sbx\" }")[0]["uri"], uri(&path));
    assert_eq!(
        client.ask("definition", "use ‸\"shell\"")[0]["uri"],
        uri(&f.home.join(".config/sbxc/profiles/shell.sbx"))
    );

    let found = client.ask("definition", "use \"./team.sbx\"\nread \"${sha‸red}\"");
    assert_eq!((&found[0]["uri"], covered(team, &found[0]["range"]).as_str()), (&json!(uri(&path)), "shared"));
    let own = "use \"./team.sbx\"\nread \"${other}/${sha‸red}\nlet shared = \"c\"";
    let range = json!({ "start": { "line": 2, "character": 4 }, "end": { "line": 2, "character": 10 } });
    assert_eq!(client.ask("definition", own), json!([{ "uri": client.uri("main.sbx"), "range": range }]));
    for nowhere in ["use \"./team.sbx\"\nread \"${pri‸vate}\"", "let a = \"\\${‸a}\"", "use ‸\"absent\"", "‸"] {
        assert_eq!(client.ask("definition", nowhere), json!([]), "{nowhere}");
    }
}

#[test]
fn a_built_in_profile_is_shown_as_a_private_copy_that_goes_with_the_server() {
    let mut f = fixture();
    let temporary = f.project.clone();
    let mut client = Client::start(f.env("TMPDIR", temporary), &[]);
    let found = client.ask("definition", "use ‸\"std/system\"");
    let copy = found[0]["uri"].as_str().unwrap().strip_prefix("file://").unwrap();
    assert_eq!(std::fs::read_to_string(copy).unwrap(), f.sbxc(["show", "std/system"]).stdout);
    f.host("stat -c %a sbxc-* sbxc-*/std/system.sbx").prints("700\n400");
    assert_eq!(client.ask("definition", "use ‸\"std/system\""), found);
    client.finish();
    f.host("ls -A").prints("");
}

#[test]
fn completion_offers_the_keywords_that_may_come_next() {
    let f = fixture();
    let mut client = Client::start(&f, &[]);
    let cases = [
        ("env ‸", "default drop keep set"),
        ("read \"a\"\nexpect ca‸", "can cannot"),
        ("read \"a\", # b\n  \"c\" ‸", "except required"),
        ("deny \"a\" ‸", "existing materialise sealed"),
        ("deny \"a\" existing ‸", "existing sealed"),
        ("deny \"a\" {\n  ‸\n}", "expose read when write"),
        ("deny \"a\" { expose \"b\" or ‸", "refuse warn"),
        ("let ‸", ""),
        ("# env ‸", ""),
        ("read \"a‸\"", ""),
        ("read \"a\"‸", ""),
    ];
    for (marked, expected) in cases {
        assert_eq!(labels(&mut client, marked), expected, "{marked}");
    }
    let (first, later) = (labels(&mut client, "# a\n‸"), labels(&mut client, "deny \"a\" {}\nwhen linux { ‸"));
    assert!(later.contains("scratch") && !later.contains("expose"), "{later}");
    assert_eq!(first.replace("sbx ", ""), later);
    assert_ne!(first, later);
}

#[test]
fn completion_writes_profiles_and_names_in_place() {
    let f = fixture();
    f.host("mkdir -p ~/.config/sbxc/profiles; touch ~/.config/sbxc/profiles/mine.sbx main.sbx 'a\"$.sbx' notes.txt");
    f.write("team.sbx", "let private = \"a\"\nparam shared = \"b\"\n");
    let mut client = Client::start(&f, &[]);
    let offered = labels(&mut client, "use \"‸");
    assert!(offered.starts_with("./a\\\"\\$.sbx ./team.sbx ") && offered.contains(" mine "), "{offered}");
    assert_eq!(labels(&mut client, "use \"./team.sbx\"\nread \"${‸\nlet own = \"a\""), "home own project shared");
    let cases = [
        ("use ‸", "std/system", "use \"std/system\""),
        ("use \"std/‸", "std/system", "use \"std/system\""),
        ("use \"s‸hell\" # a", "std/system", "use \"std/system\" # a"),
        ("read \"😀${h‸/a\"", "home", "read \"😀${home}/a\""),
        ("read \"${‸pro}\"", "home", "read \"${home}\""),
        ("env ke‸ \"A\"", "keep", "env keep \"A\""),
    ];
    for (marked, label, expected) in cases {
        let items = client.ask("completion", marked);
        let edit = &items.as_array().unwrap().iter().find(|item| item["label"] == label).unwrap()["textEdit"];
        assert_eq!(edited(&marked.replace('‸', ""), edit), expected);
    }
}

#[test]
fn formatting_replaces_the_buffer_unless_it_is_formatted_or_has_errors() {
    let f = fixture();
    let mut client = Client::start(&f, &[]);
    let text = "\u{feff}when linux{\r\n\tread\"a\"}#😀";
    let edits = client.ask("formatting", &format!("{text}‸"));
    assert_eq!(edited(text, &edits[0]), "\u{feff}when linux {\n  read \"a\"\n} #😀\n");
    assert_eq!(client.ask("formatting", "read \"a\"\r\n‸"), json!([]));
    assert_eq!(client.ask("formatting", "read   \"a\",‸"), Value::Null);
}

#[test]
fn a_large_tree_is_searched_for_globs_only_so_far() {
    let f = fixture();
    f.host("mkdir many; touch .env many/.env");
    let mut client = Client::start(&f, &[]);
    let marked = "read \".\"\ndeny glob ‸\"**/.env\"\nexpect cannot read \"many/.env\"";
    assert_holds(&hover(&mut client, marked), &["many/.env"]);
    let many = f.project.join("many");
    (0..50_000).for_each(|name| std::fs::hard_link(many.join(".env"), many.join(name.to_string())).unwrap());
    assert!(!hover(&mut client, marked).as_str().unwrap().contains("many/.env"));
    assert!(client.codes("main.sbx").is_empty());
}

#[test]
fn opening_a_profile_creates_nothing_and_runs_nothing() {
    if !have("strace") {
        return;
    }
    let mut f = fixture();
    f.repository();
    let (mut traced, log) = (f.program("strace"), f.root.join("calls"));
    traced.args(["-f", "-e", "trace=%file,%process,%network", "-o"]).arg(&log).arg(&f.binary).arg("lsp");
    let mut client = Client::spawn(&f, &mut traced).initialized();
    let profile = "use \"shell\"\nwrite ‸\"~/made\" materialise\ndeny \"absent\"\nprotect \"kept\" materialise\n";
    assert_holds(&hover(&mut client, profile), &["write `~/made`: allowed"]);
    assert!(client.codes("main.sbx").is_empty());
    client.finish();
    let calls = std::fs::read_to_string(log).unwrap();
    assert!(calls.contains("/home/made") && calls.matches("execve(").count() == 1, "{calls}");
    let effects =
        ["O_CREAT", "O_WRONLY", "O_RDWR", " mkdir", " mknod", " symlink", " link", " rename", " unlink", " connect("];
    assert_eq!(calls.lines().find(|call| effects.iter().any(|effect| call.contains(effect))), None);
}
