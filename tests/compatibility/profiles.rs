//! A release's profiles and host files open whole, however an editor saved them.

use serde_json::Value;

use crate::release::Release;
use crate::support::{Fixture, Ran};

#[derive(Clone, Copy, Debug)]
enum Encoding {
    Utf8,
    Utf16Le,
    Utf16Be,
}

#[derive(Clone, Copy, Debug)]
struct Format {
    encoding: Encoding,
    byte_order_mark: bool,
    line_end: &'static str,
}

impl Format {
    const PLAIN: Self = Self { encoding: Encoding::Utf8, byte_order_mark: false, line_end: "\n" };

    fn all() -> Vec<Self> {
        let mut formats = Vec::new();
        for encoding in [Encoding::Utf8, Encoding::Utf16Le, Encoding::Utf16Be] {
            for byte_order_mark in [false, true] {
                formats.extend(["\n", "\r\n", "\r"].map(|line_end| Self { encoding, byte_order_mark, line_end }));
            }
        }
        formats
    }

    fn encode(self, text: &str) -> Vec<u8> {
        let text =
            format!("{}{}", if self.byte_order_mark { "\u{feff}" } else { "" }, text.replace('\n', self.line_end));
        match self.encoding {
            Encoding::Utf8 => text.into(),
            Encoding::Utf16Le => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            Encoding::Utf16Be => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        }
    }
}

#[track_caller]
fn ir(fixture: &Fixture, profile: &str, host: &str) -> Value {
    fixture.sbxc(["compile", profile, "--target", "ir", "--host", host]).succeeds().json()
}

/// `verdicts.txt` says what the plain files mean.
#[test]
fn profiles_and_host_files_mean_the_same_in_every_format() {
    for release in Release::all() {
        let compile_all = |format: Format| {
            println!("--- {format:?}");
            let fixture = release.project(|text| format.encode(text));
            let mut policies = Vec::new();
            for profile in release.files("profiles") {
                policies.extend(release.files("hosts").iter().map(|host| ir(&fixture, &profile.name, &host.name)));
            }
            policies
        };
        let plain = compile_all(Format::PLAIN);
        assert!(!plain.is_empty());
        for format in Format::all() {
            assert!(compile_all(format) == plain, "{format:?} changes a policy");
        }
    }
}

/// Users copy a built-in profile in order to edit it. Each one is tried in a different format.
#[test]
fn a_copy_of_a_built_in_profile_opens_to_its_last_line() {
    for release in Release::all() {
        let fixture = release.project(|text| text.into());
        let mut profiles = release.files("built-in");
        profiles.sort_by(|one, other| one.name.cmp(&other.name));
        for (profile, format) in profiles.iter().zip(Format::all().into_iter().cycle()) {
            println!("--- {}, {format:?}", profile.name);
            fixture.write("copy.sbx", format.encode(&format!("{}env set LAST = \"line\"", profile.text)));
            for host in release.files("hosts") {
                let last = &ir(&fixture, "copy.sbx", &host.name)["environment"]["set"]["LAST"];
                assert_eq!(last["source"]["line"], profile.text.lines().count() + 1);
            }
        }
    }
}

/// What a built-in profile grants may change.
#[test]
fn built_in_profiles_keep_their_names_and_parameters() {
    for release in Release::all() {
        let (fixture, profiles) = (release.project(|text| text.into()), release.files("built-in"));
        for profile in &profiles {
            let name = profile.name.strip_suffix(".sbx").unwrap();
            let mut command = fixture.program(&fixture.binary);
            command.args(["check", name, "--host", "linux.toml"]);
            // The parameters of the profiles that it uses are its own too. Each one names hosts.
            let mut pending = vec![profile];
            while let Some(file) = pending.pop() {
                for line in file.text.lines() {
                    if let Some(declaration) = line.trim().strip_prefix("param ") {
                        command.args(["--set", &format!("{}=host.test", declaration.split(' ').next().unwrap())]);
                    } else if let Some((_, used)) =
                        format!(" {}", line.split('#').next().unwrap()).split_once(" use \"")
                    {
                        let used = format!("{}.sbx", used.split('"').next().unwrap());
                        pending.push(profiles.iter().find(|other| other.name == used).unwrap());
                    }
                }
            }
            println!("--- {command:?}");
            Ran::of(&mut command).succeeds();
        }
    }
}
