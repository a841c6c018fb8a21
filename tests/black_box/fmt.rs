//! `sbxc fmt` on real files. The style itself is tested in the grammar crate.

use std::fs;
use std::os::unix::fs::MetadataExt as _;

use serde_json::json;

use crate::support::Requirement::Root;
use crate::support::{Fixture, Launcher, Ran, fixture, have_all, on};

const UNTIDY: &str = "# é\nwhen linux{\n\t\tread   \"/usr\",\"/bin\"\n}";
const TIDY: &str = "# é\nwhen linux {\n  read \"/usr\", \"/bin\"\n}\n";

fn text(f: &Fixture, name: &str) -> String {
    fs::read_to_string(f.project.join(name)).unwrap()
}

fn piped(f: &Fixture, arguments: &[&str], input: &str) -> Ran {
    let input = fs::File::open(f.write("../input", input)).unwrap();
    Ran::of(f.program(&f.binary).arg("fmt").args(arguments).stdin(input))
}

#[test]
fn the_built_in_profiles_are_formatted() {
    let f = fixture();
    let profiles = concat!(env!("CARGO_MANIFEST_DIR"), "/profiles");
    Ran::of(std::process::Command::new("cp").args(["-R", profiles]).arg(&f.project)).succeeds();
    let found = f.host("find profiles -name '*.sbx'").shows("profiles/std/system.sbx").stdout;
    f.sbxc(["fmt", "--check"].into_iter().chain(found.lines())).prints("");
}

#[test]
fn a_file_is_replaced_whole_and_keeps_its_mode() {
    on(&[Launcher::Native], |f| {
        let path = f.write("a.sbx", UNTIDY);
        f.host("chmod 640 a.sbx");
        let reader = fs::File::open(&path).unwrap();
        f.sbxc(["fmt", "a.sbx"]).prints("");
        assert_eq!(text(f, "a.sbx"), TIDY);
        assert_eq!(std::io::read_to_string(reader).unwrap(), UNTIDY, "it was rewritten in place");
        f.host("stat -c %a a.sbx; ls -A").prints("640\na.sbx");
    });
}

#[test]
fn a_stream_under_another_name_is_never_taken_for_a_file() {
    let f = fixture();
    f.write("a.sbx", UNTIDY);
    f.host("$ROOT/sbxc fmt /dev/stdin < a.sbx").prints(TIDY.trim_end());
    assert_eq!(text(&f, "a.sbx"), UNTIDY);
    f.host("cat a.sbx | $ROOT/sbxc fmt /dev/fd/3 3<&0 || echo $?").prints("1").says("it is not a regular file");
}

#[test]
fn root_leaves_a_file_to_its_owner_and_nobody_else_takes_one_over() {
    if !have_all(&[Root]) {
        return;
    }
    let f = fixture();
    let path = f.write("a.sbx", UNTIDY);
    let owner = || fs::metadata(&path).map(|found| (found.uid(), found.gid())).unwrap();
    let before = owner();
    Ran::of(std::process::Command::new(&f.binary).arg("fmt").arg(&path)).succeeds();
    assert_eq!((owner(), text(&f, "a.sbx").as_str()), (before, TIDY));

    f.write("a.sbx", UNTIDY);
    f.host("chmod 666 a.sbx");
    std::os::unix::fs::chown(&path, Some(0), Some(0)).unwrap();
    f.sbxc(["fmt", "a.sbx"]).exits(1).says("its owner cannot be kept");
    assert_eq!((owner(), text(&f, "a.sbx").as_str()), ((0, 0), UNTIDY));
    f.host("ls -A").prints("a.sbx");
}

#[test]
fn a_symlink_is_written_through() {
    let f = fixture();
    f.write("../real.sbx", UNTIDY);
    f.host("ln -s ../real.sbx link.sbx");
    f.sbxc(["fmt", "link.sbx"]).succeeds();
    f.host("readlink link.sbx").prints("../real.sbx");
    assert_eq!(text(&f, "../real.sbx"), TIDY);
}

#[test]
fn a_formatted_file_is_not_touched() {
    let f = fixture();
    f.write("a.sbx", TIDY);
    let state = || f.host("stat -c '%i %y %z' a.sbx .").stdout;
    let before = state();
    f.sbxc(["fmt", "a.sbx"]).succeeds();
    assert_eq!(state(), before);
}

#[test]
fn check_names_the_files_that_would_change_and_writes_nothing() {
    let f = fixture();
    for (name, contents) in [("a.sbx", UNTIDY), ("b.sbx", TIDY), ("c\x1b.sbx", UNTIDY)] {
        f.write(name, contents);
    }
    f.sbxc(["fmt", "--check", "b.sbx"]).prints("");
    assert_eq!(f.sbxc(["fmt", "--check", "a.sbx", "b.sbx", "c\x1b.sbx"]).exits(1).stdout, "a.sbx\nc\\u{1b}.sbx\n");
    let report = f.sbxc(["fmt", "--check", "--format", "json", "a.sbx", "b.sbx"]).exits(1).json();
    assert_eq!((&report["ok"], &report["changed"]), (&json!(false), &json!(["a.sbx"])));
    assert_eq!(text(&f, "a.sbx"), UNTIDY);
}

#[test]
fn standard_input_goes_to_standard_output() {
    let f = fixture();
    assert_eq!(piped(&f, &["-"], UNTIDY).succeeds().stdout, TIDY);
    assert_eq!(piped(&f, &["-"], TIDY).succeeds().stdout, TIDY);
    assert_eq!(piped(&f, &["-", "--format", "json"], UNTIDY).succeeds().json()["text"], TIDY);
    assert_eq!(piped(&f, &["--check", "-"], UNTIDY).exits(1).stdout, "<stdin>\n");
    assert_eq!(piped(&f, &["-"], "raed \"a\"").exits(1).says("<stdin>:1").stdout, "");
}

#[test]
fn a_file_with_errors_stays_as_it_is_and_the_others_are_formatted() {
    let f = fixture();
    let broken = "use   \"shell\"\nraed \"a\"\nread \"\\q\"\n";
    f.write("bad.sbx", broken);
    f.write("good.sbx", format!("use \"./absent.sbx\"\n{UNTIDY}"));
    let said = f.sbxc(["fmt", "bad.sbx", "good.sbx"]).exits(1).says("did you mean `read`?").says("E0004").stderr;
    assert_eq!(said, f.sbxc(["check", "bad.sbx"]).stderr);
    assert_eq!((text(&f, "bad.sbx").as_str(), text(&f, "good.sbx").ends_with(TIDY)), (broken, true));
}

#[test]
fn every_way_to_save_a_file_gives_the_same_text() {
    let f = fixture();
    let windows = format!("\u{feff}{}", TIDY.replace('\n', "\r\n"));
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect::<Vec<_>>();
    let saved = [
        TIDY.replace('\n', "\r").into_bytes(),
        utf16(&windows, u16::to_le_bytes),
        utf16(&windows, u16::to_be_bytes),
        utf16(UNTIDY, u16::to_le_bytes),
        windows.into_bytes(),
    ];
    for contents in saved {
        f.write("a.sbx", contents);
        f.sbxc(["fmt", "a.sbx"]).succeeds();
        assert_eq!(text(&f, "a.sbx"), TIDY);
    }
}

#[test]
fn text_that_would_be_lost_or_unreadable_afterwards_is_left_alone() {
    let f = fixture();
    let grows = format!("when linux {{\n{}}}\n", "#\n".repeat(1 << 20));
    let cases = [(b"  # caf\xe9\n".as_slice(), "Latin-1"), (b"  #\0\n", "UTF-16"), (grows.as_bytes(), "larger than")];
    for (contents, reason) in cases {
        let path = f.write("a.sbx", contents);
        f.sbxc(["fmt", "a.sbx"]).exits(1).says(reason);
        assert!(fs::read(path).unwrap() == contents, "{reason}");
    }
}

#[test]
fn what_cannot_be_read_or_replaced_is_an_error_that_names_the_cause() {
    let f = fixture();
    f.write("a.sbx", UNTIDY);
    f.host(
        "mkdir shut; for copy in shut/a.sbx read-only.sbx linked.sbx; do cp a.sbx $copy; done
         chmod a-w shut read-only.sbx; ln linked.sbx other.sbx; mkfifo pipe.sbx; truncate -s 5M large.sbx",
    );
    let unreadable =
        [("absent.sbx", "No such file"), ("shut", "a directory"), ("pipe.sbx", "FIFO"), ("large.sbx", "limit")];
    for (name, cause) in unreadable {
        f.sbxc(["fmt", name]).exits(1).says(&format!("cannot read `{name}`")).says(cause);
    }
    for (name, cause) in [("shut/a.sbx", "beside it"), ("read-only.sbx", "Permission"), ("linked.sbx", "hard links")] {
        f.sbxc(["fmt", name]).exits(1).says(&format!("cannot write `{name}`")).says(cause);
        assert_eq!(text(&f, name), UNTIDY);
    }
    f.sbxc(["fmt", "a.sbx"]).succeeds();
}
