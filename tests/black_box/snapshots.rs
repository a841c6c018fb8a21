//! What the compiler prints for described hosts. Read every snapshot that changes.

use crate::support::{Fixture, Ran, fixture};

const AGENT: &str = include_str!("agent.sbx");

/// Runs sbxc on `profile.sbx` for one of the hosts in `tests/hosts`.
pub fn described(host: &str, profile: impl AsRef<[u8]>, arguments: &[&str]) -> Ran {
    let f = with_host(host);
    f.write("profile.sbx", profile);
    f.sbxc(arguments.iter().chain(&["--host", "host.toml"]))
}

pub fn with_host(host: &str) -> Fixture {
    let f = fixture();
    f.write("host.toml", std::fs::read(format!("{}/tests/hosts/{host}.toml", env!("CARGO_MANIFEST_DIR"))).unwrap());
    f
}

#[test]
fn the_shell_profile_on_each_kind_of_linux() {
    for host in ["debian", "split-usr", "nixos"] {
        let plan = described(host, "", &["compile", "shell", "--target", "native"]).succeeds();
        insta::assert_snapshot!(format!("shell_on_{host}"), plan.stdout);
    }
}

#[test]
fn an_agent_as_a_script() {
    let script = described("debian", AGENT, &["compile", "profile.sbx"]).succeeds().lacks("never printed").stdout;
    // The fixed prelude and the seccomp bytes are tested by running them.
    let (head, rest) = script.split_once("sbxc_newline=").unwrap();
    let lines = rest[rest.find("# What the mounts").unwrap()..].lines();
    let lines = lines.filter(|line| !line.starts_with("  printf '\\") && !line.starts_with("sbxc_no_link /home/dev/."));
    insta::assert_snapshot!(format!("{head}…\n{}", lines.collect::<Vec<_>>().join("\n")));
}

#[test]
fn an_agent_as_sbpl() {
    insta::assert_snapshot!(described("mac", AGENT, &["compile", "profile.sbx"]).succeeds().stdout);
}

#[test]
fn an_agent_explained() {
    insta::assert_snapshot!(described("debian", AGENT, &["explain", "profile.sbx"]).succeeds().stdout);
}

#[test]
fn questions_about_an_agent() {
    let questions = [
        ("debian", "bwrap", "--read", "./.env", 1),
        ("debian", "native", "--read", "~/.aws/config", 0),
        ("debian", "native", "--write", "~/.config/agent/plugins/x", 1),
        ("debian", "native", "--read", "~/notes/private/diary", 1),
        ("debian", "native", "--write", ".git/hooks/pre-commit", 1),
        ("debian", "native", "--read", "/opt/tool", 1),
        ("debian", "native", "--variable", "GITHUB_TOKEN", 1),
        ("debian", "native", "--variable", "LC_ALL", 0),
        ("debian", "native", "--connect", "example.com:443", 1),
        ("mac", "seatbelt", "--write", ".vscode/tasks.json", 1),
        ("mac", "seatbelt", "--read", "/etc/hosts", 0),
    ];
    let answer = |(host, target, flag, subject, code)| {
        let arguments = ["explain", "profile.sbx", "--target", target, flag, subject, "--format", "json"];
        assert_eq!(described(host, AGENT, &arguments).exits(code).json()["allowed"], code == 0);
        format!("$ {}\n{}", arguments[..6].join(" "), described(host, AGENT, &arguments[..6]).exits(code).stdout)
    };
    insta::assert_snapshot!(questions.map(answer).join("\n"));
}

#[test]
fn the_ir_and_the_plan_for_a_harness() {
    let profile = "read \"/bin\"\ndeny \"~/.aws\" materialise { expose \"config\" or warn }\nenv keep \"PATH\"\n";
    insta::assert_snapshot!(
        "ir",
        described("debian", profile, &["compile", "profile.sbx", "--target", "ir"]).succeeds().stdout
    );
    let mut plan = described("debian", profile, &["compile", "profile.sbx", "--format", "json"]).succeeds().json();
    plan["descriptors"][0]["hex"] = "…".into();
    let words = plan["argv"].as_array().unwrap().iter().map(|word| word.as_str().unwrap());
    plan["argv"] = words.collect::<Vec<_>>().join(" ").into();
    insta::assert_snapshot!("plan", format!("{plan:#}"));
}

#[test]
fn equal_inputs_give_identical_bytes_however_the_profile_was_saved() {
    let utf16 = |unit: fn(u16) -> [u8; 2], text: &str| text.encode_utf16().flat_map(unit).collect::<Vec<_>>();
    let variants = [
        AGENT.into(),
        format!("\u{feff}{AGENT}").into_bytes(),
        AGENT.replace('\n', "\r\n").into(),
        AGENT.replace('\n', "\r").into(),
        AGENT.replace("  read", "\tread").replace("use ", "use\t").replace("\n\n", " \t\n\n").into(),
        AGENT.replace("notes\"", "notes/\"").replace("/tmp\"", "/tmp//\"").replace(".vscode", "./.vscode/").into(),
        AGENT
            .replace("plugins\"", "plugins/\"")
            .replace("modules\"", "modules/\"")
            .replace("materialise", "materialize")
            .into(),
        AGENT.trim_end().into(),
        utf16(u16::to_le_bytes, &format!("\u{feff}{}", AGENT.replace('\n', "\r\n"))),
        utf16(u16::to_be_bytes, &format!("\u{feff}{AGENT}")),
        utf16(u16::to_le_bytes, AGENT),
    ];
    for host in ["debian", "mac"] {
        let clean = described(host, AGENT, &["compile", "profile.sbx"]).succeeds().stdout;
        for variant in &variants {
            described(host, variant, &["compile", "profile.sbx"]).prints(clean.trim_end());
        }
    }
}

#[test]
fn sbpl_keeps_names_as_text_and_refuses_what_it_cannot_spell() {
    let compile = |rules: &str| described("mac", format!("write \".\"\n{rules}"), &["compile", "profile.sbx"]);
    compile(r#"deny "a\") (allow default) \\""#).shows(r#"(subpath "/Users/dev/app/a\") (allow default) \\")"#);
    compile(r#"deny glob "a+(b)/*.k""#).shows(r#"(regex "^/Users/dev/app/a\\+\\(b\\)/[^/]*\\.k(/.*)?$")"#);
    compile("deny \"caf\u{e9}\"").shows("caf\u{e9}\")").shows("cafe\u{301}\")");
    compile("read \"/System/Volumes/Data/Users/dev/notes\"").shows("(subpath \"/Users/dev/notes\")").lacks("Volumes");
    compile(r#"deny "a\nb""#).exits(1).says("control character");
    compile(r#"deny "a\xff""#).exits(1).says("not UTF-8");
    compile(&format!("deny \"{}\"", "long/".repeat(200))).exits(1).says("longer than 1000 bytes");
    compile(r#"deny "Keys", "keys""#).exits(1).says("differ only by case");
    let many = |count| (0..count).map(|number| format!("deny \"secret-{number}\"\n")).collect::<String>();
    let split = compile(&many(2000)).succeeds().stdout;
    assert!(split.split("\n(").all(|rule| rule.len() < 32_000) && split.contains("secret-1999"));
    compile(&many(20_000)).exits(1).says("`sandbox-exec` can be given");
}

#[test]
fn a_host_file_with_a_mistake_is_named_and_underlined() {
    let f = fixture();
    let check = |text: &str| {
        f.write("host.toml", text);
        f.sbxc(["check", "shell", "--host", "host.toml"])
    };
    check("\u{feff}os = \"linux\"\r\nhome = \"/home/dev/\"").succeeds();
    check("os = \"linux\"\nhome = \"home\"").exits(1).says("E0010").says("host.toml:2:8");
    check("os = \"linux\"\nhome = \"/h\"\nfile = []").exits(1).says("unknown field `file`");
    check("os = \"linux\"\nhome = \"/h\"\nfiles = [\"/a\", \"/a/b\"]").exits(1).says("`/a` is both");
    check(&format!("x = {}", "[".repeat(100_000))).exits(1).says("E0010");
    described("mac", "", &["compile", "shell", "--target", "bwrap"]).exits(1).says("E0404");
}
