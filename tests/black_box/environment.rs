//! The `env` statements and `--env`.

use crate::support::{everywhere, fixture};

#[test]
fn keep_passes_and_drop_beats_everything_in_any_case() {
    everywhere(|f| {
        f.env("APP_MODE", "kept").env("APP_token", "SECRET").env("OTHER", "SECRET");
        f.policy("env keep \"APP_*\"\nenv drop \"*_TOKEN\"\nenv set SET_TOKEN = \"SECRET\"");
        f.flags(["--env", "GIVEN=yes", "--env", "given_token=SECRET"]);
        let mut ran = f.run("env");
        ran.stderr.clear();
        ran.shows("APP_MODE=kept").shows("GIVEN=yes").lacks("SECRET");
    });
}

#[test]
fn set_beats_env_and_default_yields_to_both() {
    everywhere(|f| {
        f.env("KEPT", "launcher").env("UNKEPT", "launcher").flags(["--env", "SET=given", "--env", "GIVEN=given"]);
        f.policy(
            r#"env keep "KEPT"
               env set SET = "~/set"
               env default KEPT = "default"
               env default UNKEPT = "default"
               env default GIVEN = "default""#,
        );
        f.run("echo ${SET#$HOME} $KEPT $UNKEPT $GIVEN").prints("/set launcher default given");
    });
}

#[test]
fn an_override_passes_one_dropped_name() {
    everywhere(|f| {
        f.env("GH_TOKEN", "one").env("NPM_TOKEN", "SECRET");
        f.policy("use \"std/credentials\"\nenv keep \"*\"\noverride env keep \"GH_TOKEN\" because \"gh needs it\"");
        f.run("env").shows("GH_TOKEN=one").lacks("SECRET");
    });
}

#[test]
fn a_value_stays_text() {
    let value = "a'b\"c $(touch pwned) `x` \\n %s\n*\n";
    everywhere(|f| {
        f.env("KEPT", value).flags(["--env".into(), format!("GIVEN={value}")]);
        f.policy("let kept = env KEPT\nwrite \".\"\nenv keep \"KEPT\"\nenv set COPIED = \"<${kept}>\"");
        f.run("printf '%s|' \"$KEPT\" \"$GIVEN\" \"$COPIED\"; ls").prints(&format!("{value}|{value}|<{value}>|"));
    });
}

#[test]
fn no_inherited_value_is_in_compiled_output() {
    let mut f = fixture();
    f.env("API", "SECRET").policy("let api = env API\nenv keep \"API\"\nenv set HEADER = \"Bearer ${api}\"");
    for target in ["bwrap", "native", "seatbelt", "ir"] {
        f.ask("compile", &["--target", target]).succeeds().lacks("SECRET");
        f.ask("compile", &["--target", target, "--format", "json"]).shows("HEADER").lacks("SECRET");
    }
}

#[test]
fn an_unset_variable_drops_its_item_and_a_list_is_split() {
    everywhere(|f| {
        f.host("echo one > file; echo SECRET | tee a b").succeeds();
        f.env("LIST", "a::b").env("EMPTY", "");
        f.policy(
            r#"let list = env LIST split ":"
               let empty = env EMPTY
               read ".", "${empty}/"
               deny "${list}", "${empty}""#,
        );
        f.run("cat file a b $ROOT/sbxc").is_denied().shows("one").lacks("ELF");
    });
}

#[test]
fn a_loader_variable_for_the_command_never_reaches_a_helper() {
    everywhere(|f| {
        f.policy("").flags(["--env", "LD_DEBUG=files"]);
        f.run("true").succeeds().says("needed by sh").lacks("bwrap").lacks("libcap").lacks("libgcc_s");
    });
}
