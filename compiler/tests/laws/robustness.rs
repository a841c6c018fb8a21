//! Whatever the text, a compile ends in a policy or in errors that a user can act on.

use proptest::prelude::*;
use proptest::sample::select;
use sbxc_compiler::diagnostic::Report;
use sbxc_compiler::diff::diff;
use sbxc_compiler::load::{Entry, Library};
use sbxc_compiler::resolve::Inputs;
use sbxc_compiler::{compile, is_invisible};

use crate::world::{printed, targets};

const WORDS: &str = "read write except deny protect glob scratch device git with worktrees override because expose or \
    warn refuse env keep drop set default split let param use when linux macos expect can cannot connect any limit time \
    files materialise existing sealed required sbx v w HOME = , { } # 0 1 99999999999999999999";
const PIECES: &str = r"/ / . .. ~ a b l f k.env * ** ? [ ] [a-z] [z-a] [! ${v} ${w} ${home} ${project} ${ $ \$ \x00 \xff \n \t
    \u{202e} \\ \q é 日 ' : - 30s /dev /proc /dev/null /dev/shm std/ .git";
/// Statements with a gap for each string.
const SHAPES: &[&str] = &[
    "read _",
    "write _ except _",
    "write _ materialise",
    "scratch _",
    "device _",
    "git write _ with worktrees",
    "deny _ { read _ }",
    "deny _ { expose _ or warn }",
    "protect _ sealed",
    "deny glob _ except _",
    "protect glob _",
    "override write _ because _",
    "override expose _ or warn because _",
    "let w = _",
    "let w = env CONFIG split _ or _",
    "use _",
    "env keep _",
    "env drop _",
    "env set A = _",
    "limit time _",
    "expect cannot read _",
    "expect can env _",
];

fn text() -> impl Strategy<Value = String> {
    let pieces: Vec<_> = PIECES.split_whitespace().collect();
    prop::collection::vec(select(pieces), 0..4).prop_map(|pieces| pieces.concat())
}

fn soup() -> impl Strategy<Value = String> {
    let word = select(WORDS.split_whitespace().collect::<Vec<_>>()).prop_map(String::from);
    let token = prop_oneof![4 => word, 2 => text().prop_map(|text| format!("\"{text}\"")), 2 => Just("\n".into())];
    prop::collection::vec(token, 0..30).prop_map(|tokens| tokens.join(" "))
}

fn odd_statements() -> impl Strategy<Value = String> {
    let line = (select(SHAPES), text(), text()).prop_map(|(shape, first, second)| {
        shape.replacen('_', &format!("\"{first}\""), 1).replacen('_', &format!("\"{second}\""), 1)
    });
    prop::collection::vec(line, 1..4).prop_map(|lines| lines.join("\n"))
}

fn compiles_or_explains(source: &str, value: &str) -> Result<(), TestCaseError> {
    let entry = Entry::Text { name: "fuzz".into(), bytes: format!("param v\n{source}").into() };
    let inputs = Inputs {
        set: [("v".into(), value.into())].into(),
        env: [("CONFIG".into(), value.into())].into(),
        ..Inputs::default()
    };
    for (target, host) in targets() {
        let mut report = Report::default();
        let policy = compile(&entry, Library { machine: host, built_in: &[], trees: &[] }, host, &inputs, &mut report);
        prop_assert_eq!(policy.is_none(), report.has_errors());
        for diagnostic in report.finish() {
            let message = &diagnostic.message;
            prop_assert!(!message.contains("internal error") && !message.contains(is_invisible), "{}", message);
        }
        if let Some(policy) = policy {
            prop_assert!(!diff(&policy, &policy).widened);
            let refusal = printed(&policy, host, target).err().unwrap_or_default();
            prop_assert!(!refusal.contains("internal error"), "{}", refusal);
        }
    }
    Ok(())
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn token_soup_compiles_or_is_explained(source in soup(), value in text()) {
        compiles_or_explains(&source, &value)?;
    }

    #[test]
    fn odd_strings_compile_or_are_explained(source in odd_statements(), value in text()) {
        compiles_or_explains(&source, &value)?;
    }
}
