//! Where `diff` finds no widening, no system and no value of a variable or parameter shows one.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{TestError, TestRunner};
use sbxc_compiler::diff::{Difference, Settings, diff, diff_everywhere};
use sbxc_compiler::load::{Entry, Library};

use crate::profile::{Profile, in_any_file, mode};
use crate::reference::paths::{Absent, Evaluator};
use crate::reference::rules::{Access, Rules};
use crate::reference::variables::Variables;
use crate::reference::{hosts, variables};
use crate::setting::{Setting, setting};
use crate::world::{LINUX, PATHS, machine};

const SETTINGS: usize = 24;
const NAMES: [&str; 4] =
    ["let one = env ONE", "let list = env LIST split \":\" or \"~/d\"", "let name = env NAME", "let host = env HOST"];

/// The paths that the generated rules can tell apart.
static NEAR: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let all = PATHS.iter().map(ToString::to_string);
    all.filter(|path| ![".env", "/f/", "/x/"].iter().any(|part| path.contains(part))).map(PathBuf::from).collect()
});

/// Small edits of one line, each tried in both directions.
const REWRITES: [(&str, &str); 16] = [
    ("read ", "write "),
    ("deny \"", "protect \""),
    ("env set", "env default"),
    ("${one}", "${list}"),
    ("${one}", "${p}"),
    ("${list}", "~/d"),
    ("${p}", "~/c"),
    ("${name}", "A"),
    ("${host}", "a.test"),
    ("/a\"", "\""),
    ("/l\"", "\""),
    ("/a/b\"", "/a\""),
    ("\"~/d\"", "\"~/c\""),
    ("\"./", "\"${project}/"),
    ("linux", "macos"),
    ("\" existing", "\""),
];

fn path() -> impl Strategy<Value = String> {
    let start = select(&[".", ".", "~", "~/c", "~/d", "${one}", "${one}", "${list}", "${p}"][..]);
    (start, select(&["", "", "", "/a", "/a", "/b", "/a/b", "/l"][..]))
        .prop_map(|(start, rest)| format!("{start}{rest}"))
}

/// No pattern matches a symlink: what a search finds is compared only as it is here.
fn line() -> impl Strategy<Value = String> {
    let cap = || select(&["deny", "deny", "protect"][..]);
    let name = || select(&["A", "AB", "A*", "*B", "*", "${name}", "${name}"][..]);
    let host = || select(&["a.test", "*.test", "*.a.test", "${host}", "${host}"][..]);
    let pattern = select(&["**/f", "~/**/f", "${one}/**/f", "${list}/*/f"][..]);
    let except = select(&["", "", " except \"**/b\"", " except \"${one}\""][..]);
    let value = select(&["0", "1", "${name}"][..]);
    prop_oneof![
        8 => (mode(), path()).prop_map(|(mode, path)| format!("{mode} \"{path}\"")),
        2 => (mode(), path(), path()).prop_map(|(mode, path, hole)| format!("{mode} \"{path}\" except \"{hole}\"")),
        6 => (cap(), path(), select(&["", " existing"][..])).prop_map(|(cap, path, end)| format!("{cap} \"{path}\"{end}")),
        2 => (cap(), pattern, except).prop_map(|(cap, pattern, except)| format!("{cap} glob \"{pattern}\"{except}")),
        2 => path().prop_map(|path| format!("scratch \"{path}\"")),
        3 => (mode(), path()).prop_map(|(mode, path)| format!("override {mode} \"{path}\" because \"a test\"")),
        2 => (select(&["keep", "drop"][..]), name()).prop_map(|(verb, name)| format!("env {verb} \"{name}\"")),
        1 => name().prop_map(|name| format!("override env keep \"{name}\" because \"a test\"")),
        2 => (select(&["set", "default"][..]), value).prop_map(|(verb, value)| format!("env {verb} A = \"{value}\"")),
        2 => (select(&["connect", "deny connect"][..]), host()).prop_map(|(verb, host)| format!("{verb} \"{host}\"")),
    ]
}

fn statement() -> impl Strategy<Value = (usize, String)> {
    let inner = select(&["read \"a\"", "write \"a\"", "read \"a/b\"", "expose \"f\" or warn", "read \"${one}\""][..]);
    in_any_file(prop_oneof![
        10 => line(),
        2 => (select(&["linux", "macos"][..]), line()).prop_map(|(os, line)| format!("when {os} {{ {line} }}")),
        1 => (path(), inner).prop_map(|(path, inner)| format!("deny \"{path}\" {{ {inner} }}")),
    ])
}

#[derive(Clone, Debug)]
enum Edit {
    Add((usize, String)),
    Remove(Index),
    Move(Index, usize),
    Rewrite(Index),
}

impl Edit {
    /// The first `header` lines declare the files and the names.
    fn apply(self, Profile(lines): &mut Profile, header: usize) {
        let rule = |index: Index| (lines.len() > header).then(|| header + index.index(lines.len() - header));
        match self {
            Self::Add(line) => lines.push(line),
            Self::Remove(index) => drop(rule(index).map(|at| lines.remove(at))),
            Self::Move(index, file) => rule(index).into_iter().for_each(|at| lines[at].0 = file),
            Self::Rewrite(index) => {
                let mut choices = Vec::new();
                // The defaults in the header count too.
                for (at, (_, line)) in
                    lines.iter().enumerate().filter(|(at, (_, line))| *at >= header || line.contains('~'))
                {
                    let both_ways = REWRITES.into_iter().flat_map(|(a, b)| [(a, b), (b, a)]);
                    let fitting = both_ways.filter(|(from, _)| line.contains(from) && *from != "\"");
                    let rewritten = fitting.map(|(from, to)| (at, line.replacen(from, to, 1)));
                    choices.extend(rewritten.filter(|(_, line)| at >= header || !line.contains('$')));
                }
                let (at, line) = index.get(&choices).clone();
                lines[at].1 = line;
            }
        }
    }
}

/// Two profiles that compile here, and are an edit or two apart.
fn pair() -> impl Strategy<Value = [Profile; 2]> {
    let edit = prop_oneof![
        3 => statement().prop_map(Edit::Add),
        3 => any::<Index>().prop_map(Edit::Remove),
        1 => (any::<Index>(), 0..3usize).prop_map(|(index, file)| Edit::Move(index, file)),
        3 => any::<Index>().prop_map(Edit::Rewrite),
    ];
    (prop::collection::vec(statement(), 2..11), prop::collection::vec(edit, 1..3)).prop_map(|(statements, edits)| {
        let first = [(0, "use \"std/one\""), (1, "use \"std/two\""), (0, "param p = \"~/c\"")];
        let names = (0..3).flat_map(|file| NAMES.map(|line| (file, line)));
        let header = Profile(first.into_iter().chain(names).map(|(file, line)| (file, line.into())).collect());
        let (length, old) = (header.0.len(), header.grown(statements));
        let mut new = old.clone();
        for edit in edits {
            let mut edited = new.clone();
            edit.apply(&mut edited, length);
            if edited.compile().is_some() {
                new = edited;
            }
        }
        [old, new]
    })
}

fn compare(old: &Profile, new: &Profile) -> Difference {
    // Each side has files of its own in one library.
    let texts = [("old", old), ("new", new)].map(|(side, profile)| {
        let files = ["main", "one", "two"].into_iter().zip(profile.texts());
        files.map(move |(name, text)| (format!("std/{side}-{name}"), text.replace("std/", &format!("std/{side}-"))))
    });
    let texts: Vec<_> = texts.into_iter().flatten().collect();
    let built_in: Vec<_> = texts.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect();
    let library = Library { machine: &*LINUX, built_in: &built_in, trees: &[] };
    let settings = Settings { library, host: &*LINUX, project: None, pinned: &BTreeMap::new(), one_system: false };
    let [old_entry, new_entry] = ["std/old-main", "std/new-main"].map(|name| Entry::Named(name.into()));
    diff_everywhere((&old_entry, &old.compile().unwrap()), (&new_entry, &new.compile().unwrap()), &settings)
}

/// What the second evaluator finds that `new` gives in a setting and `old` does not.
fn gain(old: &Profile, new: &Profile, setting: &Setting) -> Option<String> {
    let [before, after] = [old, new].map(|profile| setting.apply(profile));
    let host = ["a.test", "x.a.test", "b.test"]
        .into_iter()
        .find(|host| hosts::allows(&after, host, 443) && !hosts::allows(&before, host, 443));
    let variable = ["A", "AB", "B"].into_iter().find(|name| {
        let [had, has] = [&before, &after].map(|side| variables::value(side, name, &setting.launcher, &setting.given));
        // To give a variable always the value that was its default is to narrow.
        has.is_some() && has != had && has != variables::value(&before, name, &Variables::new(), &Variables::new())
    });
    let [before, after] = [before, after].map(|mut source| {
        source.statements.retain(|statement| !statement.verb.ends_with("connect"));
        Rules::new(source, machine())
    });
    let path = NEAR.iter().find(|path| {
        let access = |rules| Evaluator { rules, absent: Absent::Counts }.find(path).on_host();
        let has = access(&after);
        has > Access::None && has > access(&before)
    });
    let path = path.map(|path| path.display().to_string());
    let found = path.or(host.or(variable).map(String::from))?;
    (setting.accepts(old) && setting.accepts(new)).then(|| format!("{found} in {setting:?}"))
}

#[test]
fn no_setting_shows_a_widening_that_diff_did_not_find() {
    let config = crate::seeded();
    let (pairs, [passed, hidden]) = (config.cases, [Cell::new(0), Cell::new(0)]);
    let cases = (pair(), prop::collection::vec(setting(), SETTINGS));
    let outcome = TestRunner::new(config).run(&cases, |([old, new], settings)| {
        let shown = || settings.iter().find_map(|setting| gain(&old, &new, setting));
        let difference = compare(&old, &new);
        if !difference.widened {
            prop_assert_eq!(shown(), None);
            passed.set(passed.get() + u32::from(!difference.changes.is_empty()));
        } else if !diff(&old.compile().unwrap(), &new.compile().unwrap()).widened && shown().is_some() {
            hidden.set(hidden.get() + 1);
        }
        Ok(())
    });
    if let Err(TestError::Fail(cause, (pair, _))) = &outcome {
        panic!("{cause}\n{pair:?}");
    }
    outcome.unwrap();
    let (passed, hidden) = (passed.get(), hidden.get());
    println!("of {pairs} pairs, {passed} differ without widening, and {hidden} widen only in another setting");
    // The law is tried on many real changes, and the settings do find what one comparison misses.
    assert!(passed >= pairs / 6 && hidden >= pairs / 10);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn reordering_and_renaming_change_nothing([old, _] in pair()) {
        let renamed = |line: &str| line.replace("let one ", "let other ").replace("${one}", "${other}");
        let new = Profile(old.0.iter().rev().map(|(file, line)| (*file, renamed(line))).collect());
        // A profile that is in error on the other system cannot be compared there.
        prop_assume!(old.compile_for(&crate::world::MACOS, &Default::default()).is_some());
        let difference = compare(&old, &new);
        prop_assert!(difference.changes.is_empty(), "{:?}", difference);
    }

    #[test]
    fn a_new_cap_is_no_widening([old, _] in pair(), cap in select(&["deny", "protect"][..]), path in path()) {
        let new = old.with((0, format!("{cap} \"{path}\"")));
        prop_assume!([&*LINUX, &crate::world::MACOS].iter().all(|host| new.compile_for(host, &Default::default()).is_some()));
        let difference = compare(&old, &new);
        prop_assert!(!difference.widened, "{:?}", difference);
    }
}
