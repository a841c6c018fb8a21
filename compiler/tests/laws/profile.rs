//! Generated profiles of three files: the first uses the other two.

use proptest::prelude::*;
use proptest::sample::select;
use sbxc_compiler::diagnostic::Report;
use sbxc_compiler::host::DescribedHost;
use sbxc_compiler::load::{Entry, Library};
use sbxc_compiler::resolve::Inputs;
use sbxc_compiler::verify::Verified;

use crate::reference::syntax::Source;
use crate::world::LINUX;

const VALUES: &str = "let config = env CONFIG or \"~/d\"\nlet unset = env UNSET or \"b\"\n";

/// Each statement with the file that it stands in.
#[derive(Clone, Debug)]
pub struct Profile(pub Vec<(usize, String)>);

impl Profile {
    /// With every line in the first file.
    pub fn of_lines(lines: &[&str]) -> Self {
        Self(lines.iter().map(|line| (0, (*line).into())).collect())
    }

    pub fn with(&self, statement: (usize, String)) -> Self {
        Self([self.0.as_slice(), &[statement]].concat())
    }

    pub fn compile(&self) -> Option<Verified> {
        self.compile_for(&LINUX, &Inputs::default())
    }

    pub fn texts(&self) -> [String; 3] {
        let mut texts = [VALUES; 3].map(String::from);
        for (file, statement) in &self.0 {
            texts[*file] += &format!("{statement}\n");
        }
        texts
    }

    /// As the second evaluator reads it.
    pub fn source(&self) -> Source {
        let [main, one, two] = self.texts();
        Source::parse(&[("main", &main), ("std/one", &one), ("std/two", &two)])
    }

    pub fn compile_for(&self, host: &DescribedHost, inputs: &Inputs) -> Option<Verified> {
        let [main, one, two] = self.texts();
        let library = Library { machine: host, built_in: &[("std/one", &one), ("std/two", &two)], trees: &[] };
        let entry = Entry::Text { name: "main".into(), bytes: main.into() };
        let mut report = Report::default();
        let policy = sbxc_compiler::compile(&entry, library, host, inputs, &mut report);
        // A profile may be rejected for what it says, but never for a bug in the compiler.
        let bug = report.finish().into_iter().find(|error| error.message.contains("internal error"));
        assert_eq!(bug, None, "{self:?}");
        policy
    }

    /// Adds those of the statements that leave it valid.
    pub fn grown(self, statements: Vec<(usize, String)>) -> Self {
        statements.into_iter().fold(self, |profile, statement| {
            let grown = profile.with(statement);
            if grown.compile().is_some() { grown } else { profile }
        })
    }
}

fn inner() -> impl Strategy<Value = &'static str> {
    select(&["a", "b", "f", "l", "x", "k.env", "a/b", "a/f", "a/k.env", "b/f", "b/a"][..])
}

pub fn path() -> impl Strategy<Value = String> {
    let start = select(&[".", ".", ".", "~", "~/c", "~/d", "/t", "${config}", "${unset}"][..]);
    (start, prop::option::weighted(0.7, inner()))
        .prop_map(|(start, rest)| rest.map_or(start.into(), |rest| format!("{start}/{rest}")))
}

pub fn mode() -> impl Strategy<Value = &'static str> {
    select(&["read", "write"][..])
}

pub fn grant() -> impl Strategy<Value = String> {
    (mode(), path(), prop::option::weighted(0.3, inner())).prop_map(|(mode, path, hole)| match hole {
        Some(hole) => format!("{mode} \"{path}\" except \"{path}/{hole}\""),
        None => format!("{mode} \"{path}\""),
    })
}

/// A cap that opens and creates nothing.
pub fn plain_cap() -> impl Strategy<Value = String> {
    let keyword = || select(&["deny", "protect"][..]);
    let pattern = select(
        &["**/*.env", "**/k.env", "*.env", "a/*", "~/**/*.env", "~/*/f", "${config}/**/[ab]", "*/?", "~/[cd]"][..],
    );
    let except = select(&["", "", " except \"**/b\"", " except \"a\"", " except \"~/**/k.*\""][..]);
    prop_oneof![
        4 => (keyword(), path(), select(&["", " existing"][..])).prop_map(|(cap, path, end)| format!("{cap} \"{path}\"{end}")),
        3 => (keyword(), pattern, except).prop_map(|(cap, pattern, except)| format!("{cap} glob \"{pattern}\"{except}")),
        1 => variable().prop_map(|name| format!("env drop \"{name}\"")),
    ]
}

fn variable() -> impl Strategy<Value = &'static str> {
    select(&["A", "AB", "a*", "A*", "*B", "A*B", "*_KEY", "B_KEY", "*"][..])
}

fn opening(path: impl Strategy<Value = impl std::fmt::Display + std::fmt::Debug>) -> impl Strategy<Value = String> {
    (select(&[("read", ""), ("write", ""), ("expose", " or warn")][..]), path)
        .prop_map(|((verb, end), path)| format!("{verb} \"{path}\"{end}"))
}

pub fn in_any_file(statement: impl Strategy<Value = String>) -> impl Strategy<Value = (usize, String)> {
    (0..3usize, statement)
}

pub fn statement() -> impl Strategy<Value = (usize, String)> {
    let block = (path(), select(&["", " materialise"][..]), prop::collection::vec(opening(inner()), 1..3));
    let loosened = prop_oneof![4 => opening(path()), 1 => variable().prop_map(|name| format!("env keep \"{name}\""))];
    let elsewhere = prop_oneof![
        6 => grant(),
        5 => plain_cap(),
        2 => block.prop_map(|(path, end, body)| format!("deny \"{path}\"{end} {{\n{}\n}}", body.join("\n"))),
        1 => path().prop_map(|path| format!("scratch \"{path}\"")),
        1 => path().prop_map(|path| format!("write \"{path}\" materialise")),
        2 => variable().prop_map(|name| format!("env keep \"{name}\"")),
        1 => (select(&["set", "default"][..]), select(&["A", "X"][..]), 0..2)
            .prop_map(|(verb, name, value)| format!("env {verb} {name} = \"{value}\"")),
    ];
    prop_oneof![
        6 => in_any_file(elsewhere),
        1 => (0..2usize, loosened.prop_map(|grant| format!("override {grant} because \"a test\""))),
    ]
}

pub fn variable_statement() -> impl Strategy<Value = (usize, String)> {
    let assignment = (select(&["set", "default"][..]), select(&["A", "AB", "X"][..]), 0..2);
    in_any_file(prop_oneof![
        variable().prop_map(|name| format!("env keep \"{name}\"")),
        variable().prop_map(|name| format!("env drop \"{name}\"")),
        variable().prop_map(|name| format!("override env keep \"{name}\" because \"a test\"")),
        assignment.prop_map(|(verb, name, value)| format!("env {verb} {name} = \"{value}\"")),
    ])
}

/// A profile that compiles.
pub fn profile() -> impl Strategy<Value = Profile> {
    profile_of(statement())
}

pub fn profile_of(statement: impl Strategy<Value = (usize, String)>) -> impl Strategy<Value = Profile> {
    (any::<bool>(), prop::collection::vec(statement, 0..14)).prop_map(|(chained, statements)| {
        let uses = [(0, "one"), (0, "two"), (1, "two")].map(|(file, name)| (file, format!("use \"std/{name}\"")));
        Profile(uses[..2 + usize::from(chained)].into()).grown(statements)
    })
}
