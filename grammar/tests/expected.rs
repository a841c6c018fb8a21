//! The keywords that may follow the start of a statement.

use sbxc_grammar::next_keywords;

#[test]
fn the_grammar_says_what_may_come_next() {
    let cases = [
        (
            "",
            "allow ask connect deny device env expect expose git journal let limit listen override param protect read \
             request sbx scratch secret socket use when write",
        ),
        ("env", "default drop keep set"),
        ("deny", "connect glob request"),
        ("override", "env expose read socket write"),
        ("override env", "keep"),
        ("expect cannot", "connect env read request socket write"),
        ("secret A", "for from"),
        ("read \"a\", # b\n \"c\"", "except existing materialise required sealed"),
        ("let a = env B", "or split"),
        ("expose \"a\" or", "refuse warn"),
        ("let", ""),
        ("let a = env", ""),
        ("read", ""),
        ("read \"a\",", ""),
        ("connect any", ""),
        ("raed \"a\"", ""),
    ];
    for (start, expected) in cases {
        assert_eq!(next_keywords(start).join(" "), expected, "after {start:?}");
    }
}
