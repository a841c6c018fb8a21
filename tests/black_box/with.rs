//! `--with`: statements on the command line, as one file that uses the profile.

use sbxc::{Access, Profile};

use crate::support::{everywhere, fixture};

fn with<'a>(statements: &[&'a str]) -> Vec<&'a str> {
    statements.iter().flat_map(|statement| ["--with", statement]).collect()
}

#[test]
fn statements_add_grants_and_caps_to_the_profile() {
    everywhere(|f| {
        f.host("mkdir ~/data; echo figures > ~/data/a; echo SECRET > private");
        f.run("cat private").prints("SECRET");
        f.run("cat ~/data/a").is_denied();
        f.flags(with(&["let data = \"~/data\" # a comment ends here", "read \"${data}\"", "deny \"private\""]));
        f.run("cat ~/data/a").prints("figures");
        f.run("cat private").is_denied();
    });
}

#[test]
fn an_override_opens_the_caps_of_the_profile_and_of_what_it_uses() {
    everywhere(|f| {
        f.host("mkdir ~/.ssh vault; echo hosts > ~/.ssh/known_hosts; echo open > vault/a");
        f.host("echo SECRET | tee ~/.ssh/id vault/b");
        f.policy("use \"shell\"\ndeny \"vault\"");
        f.flags(with(&["read \"vault/a\""])).run("true").is_refused("E0201");
        f.flags(with(&["override read \"vault/a\", \"~/.ssh/known_hosts\" because \"a test\""]));
        f.run("cat vault/a ~/.ssh/known_hosts").prints("open\nhosts");
        f.run("cat vault/b ~/.ssh/id").is_denied();
    });
}

#[test]
fn the_profile_stays_protected_and_its_expectations_still_bind() {
    everywhere(|f| {
        let text = "use \"shell\"\nexpect cannot read \"~/notes\"\n";
        f.write("own.sbx", text);
        f.profile("own.sbx").flags(with(&["override write \"own.sbx\" because \"a test\""]));
        f.run("echo fine > other; cat other").prints("fine");
        f.run("echo 'read \"~\"' >> own.sbx").is_denied();
        f.host("mkdir ~/notes; cat own.sbx").prints(text.trim_end());
        f.flags(with(&["read \"~/notes\""])).run("true").is_refused("own.sbx:2");
    });
}

#[test]
fn every_command_that_compiles_one_profile_takes_it() {
    let mut f = fixture();
    f.host("mkdir ~/data; echo figures > ~/data/a");
    f.ask("explain", &["--read", "~/data/a"]).exits(1);
    f.flags(with(&["read \"~/data\"", "expect can read \"~/data/a\""]));
    f.ask("explain", &["--read", "~/data/a"]).succeeds().shows("<--with>:1");
    f.ask("test", &[]).succeeds().shows("ok     can read ~/data/a  <--with>:2");
    f.ask("compile", &[]).succeeds().shows("/home/data");
    f.ask("check", &["zero"]).prints("");
    f.ask("diff", &["shell"]).exits(2).says("--with");
    f.host("echo 'deny \"a\"' | $ROOT/sbxc explain - --with 'read \".\"' --read b").shows("<--with>:1");
}

#[test]
fn use_finds_a_file_from_the_working_directory_and_counts_the_profile_once() {
    let mut f = fixture();
    f.write("more.sbx", "use \"shell\"\ndeny \"vault\"");
    f.flags(with(&["use \"./more.sbx\"", "use \"shell\""]));
    f.ask("explain", &["--read", "vault"]).exits(1).shows("more.sbx:2");
    let files = f.ask("compile", &["--target", "ir"]).json()["files"].clone();
    assert_eq!(files.as_array().unwrap().iter().filter(|file| file["name"] == "shell").count(), 1);
}

#[test]
fn an_error_points_at_the_statement_that_holds_it() {
    let mut f = fixture();
    f.flags(with(&["read \".\"", "raed \"x\""]));
    f.ask("check", &[]).exits(1).says("<--with>:2:1").says("raed \"x\"");
    f.run("true").is_refused("<--with>:2");
    f.flags(with(&[" "])).run("true").is_refused("it is empty");
    let ran = f.profile("shel").flags(with(&["read \"${x}\""])).ask("check", &["--format", "json"]).exits(1);
    assert_eq!(ran.shows("did you mean `shell`").json()["diagnostics"].as_array().unwrap().len(), 1);
}

#[test]
fn the_library_takes_statements_too() {
    let f = fixture();
    f.host("mkdir vault; touch vault/a vault/b");
    let profile = Profile::text("base", "read \".\"\ndeny \"vault\"").project(&f.project);
    let opened = profile.clone().with("param file").with("override read \"vault/${file}\" because \"a test\"");
    let reads = |profile: &Profile, path| profile.compile().unwrap().query(Access::Read, path).unwrap().allowed;
    let opened = opened.set("file", "a");
    assert!(!reads(&profile, "vault/a"));
    assert!(reads(&opened, "vault/a") && !reads(&opened, "vault/b"));
}
