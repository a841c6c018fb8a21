//! One system and one value for each variable, written into a profile for the second evaluator.
//!
//! Like that evaluator, this follows `docs/language.md` and shares no code with the compiler.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::select;
use sbxc_compiler::resolve::Inputs;

use crate::profile::Profile;
use crate::reference::machine::Machine;
use crate::reference::syntax::{Source, Statement};
use crate::reference::variables::Variables;
use crate::world::{describe, machine};

#[derive(Clone, Debug)]
pub struct Setting {
    pub os: &'static str,
    pub launcher: Variables,
    /// From `--env`.
    pub given: Variables,
    /// From `--set p=…`.
    pub parameter: Option<&'static str>,
}

fn path() -> impl Strategy<Value = &'static str> + Clone {
    select(
        &["/", "/h", "/h/p", "/h/p/a", "/h/p/a/b", "/h/p/b", "/h/c", "/h/c/a", "/h/d", "/t", "a", "a/b", "l", "/h/x"][..],
    )
}

fn variables(often: f64, mark: &'static str) -> impl Strategy<Value = Variables> {
    let one = prop_oneof![9 => path().prop_map(String::from), 1 => Just(String::new())];
    let list = prop::collection::vec(one.clone(), 1..3).prop_map(|items| items.join(":"));
    let word = |words: &'static [&'static str]| select(words).prop_map(String::from);
    let values = (
        prop::option::weighted(often, one),
        prop::option::weighted(often, list),
        prop::option::weighted(often, word(&["A", "AB", "B"])),
        prop::option::weighted(often, word(&["a.test", "x.a.test", "b.test"])),
        any::<[bool; 3]>(),
    );
    values.prop_map(move |(one, list, name, host, plain)| {
        let plain = ["A", "AB", "B"].into_iter().zip(plain).map(|(name, is_set)| (name, is_set.then(|| mark.into())));
        let all = [("ONE", one), ("LIST", list), ("NAME", name), ("HOST", host)].into_iter().chain(plain);
        all.filter_map(|(name, value)| Some((name.into(), value?))).collect()
    })
}

pub fn setting() -> impl Strategy<Value = Setting> {
    (select(&["linux", "macos"][..]), variables(0.75, "launcher"), variables(0.25, "given"), prop::option::of(path()))
        .prop_map(|(os, launcher, given, parameter)| Setting { os, launcher, given, parameter })
}

/// What a string stands for.
#[derive(Default)]
struct Values {
    primary: Vec<String>,
    aliases: Vec<String>,
}

impl Setting {
    /// Whether a launch would start. The second evaluator cannot tell.
    pub fn accepts(&self, profile: &Profile) -> bool {
        let launcher: Vec<_> = self.launcher.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        let env = self.given.iter().map(|(name, value)| (name.as_str().into(), value.as_str().into())).collect();
        let set = self.parameter.iter().map(|value| ("p".into(), (*value).into())).collect();
        profile.compile_for(&describe(self.os, &launcher), &Inputs { env, set, ..Inputs::default() }).is_some()
    }

    /// The profile with no `when` and no `${…}` left.
    pub fn apply(&self, profile: &Profile) -> Source {
        let mut source = profile.source();
        let selected = source.statements.iter().flat_map(|statement| match statement.verb.strip_prefix("when ") {
            Some(os) => statement.block.iter().filter(|_| os == self.os).cloned().collect(),
            None => vec![statement.clone()],
        });
        let (names, rules): (Vec<_>, Vec<_>) =
            selected.partition(|statement| statement.verb.starts_with("let ") || statement.verb.starts_with("param "));
        let machine = machine();
        source.statements = rules.iter().flat_map(|statement| self.write_out(statement, &names, &machine)).collect();
        source
    }

    fn values(&self, text: &str, file: usize, names: &[Statement]) -> Values {
        let text = &text.replace("${project}", ".");
        let Some((start, name, end)) =
            text.split_once("${").and_then(|(start, rest)| rest.split_once('}').map(|(name, end)| (start, name, end)))
        else {
            return Values { primary: vec![text.into()], aliases: Vec::new() };
        };
        let values = match names.iter().find(|it| it.file == file && it.verb.starts_with(&format!("let {name} = env ")))
        {
            Some(binding) => self.variable(binding),
            None => {
                let default = &names.iter().find(|it| it.verb == format!("param {name} =")).unwrap().items[0];
                Values { primary: vec![self.parameter.unwrap_or(default).into()], ..Values::default() }
            }
        };
        let whole = |values: Vec<String>| values.iter().map(|value| format!("{start}{value}{end}")).collect();
        Values { primary: whole(values.primary), aliases: whole(values.aliases) }
    }

    /// "A variable has one primary value: the launcher's, else the default. It may have aliases: the
    /// default when it was overridden, the `--env` value."
    fn variable(&self, binding: &Statement) -> Values {
        let (name, is_list) = (binding.verb.split(' ').nth(4).unwrap(), binding.verb.ends_with(" split"));
        let items = |value: Option<&String>| -> Vec<String> {
            let items = value.into_iter().flat_map(|value| value.split(|c| is_list && c == ':'));
            items.filter(|item| !item.is_empty()).map(String::from).collect()
        };
        let (inherited, given) = (items(self.launcher.get(name)), items(self.given.get(name)));
        let default = items(binding.items.get(usize::from(is_list)));
        match inherited.is_empty() {
            true => Values { primary: default, aliases: given },
            false => Values { primary: inherited, aliases: [default, given].concat() },
        }
    }

    /// One statement for each value of each item.
    fn write_out(&self, statement: &Statement, names: &[Statement], machine: &Machine) -> Vec<Statement> {
        let values = |text: &String| self.values(text, statement.file, names);
        let verb = statement.verb.as_str();
        // A hole takes away, so it covers the aliases. The exception of a glob gives back.
        let holes = statement.except.iter().map(values);
        let except: Vec<_> = holes
            .flat_map(|it| if verb.ends_with("glob") { it.primary } else { [it.primary, it.aliases].concat() })
            .collect();
        let block: Vec<_> = statement.block.iter().flat_map(|inner| self.write_out(inner, names, machine)).collect();
        let with =
            |item| Statement { items: vec![item], except: except.clone(), block: block.clone(), ..statement.clone() };
        let resolve = |text: &str| {
            let home = text.strip_prefix('~').map(|rest| machine.home.join(rest.trim_start_matches('/')));
            machine.resolve(&home.unwrap_or_else(|| machine.project.join(text))).path
        };
        let mut written = Vec::new();
        for Values { mut primary, mut aliases } in statement.items.iter().map(values) {
            match verb {
                "deny" | "protect" => {
                    // One string caps a path once. "An alias that would cover the whole project is dropped."
                    let mut seen = BTreeSet::new();
                    primary.retain(|text| seen.insert(resolve(text)));
                    aliases.retain(|text| seen.insert(resolve(text)) && !machine.project.starts_with(resolve(text)));
                    let bare = |item| Statement { modifiers: vec!["existing".into()], block: Vec::new(), ..with(item) };
                    written.extend(aliases.into_iter().map(bare));
                }
                "deny glob" | "protect glob" | "deny connect" => primary.extend(aliases),
                _ => {}
            }
            written.extend(primary.into_iter().map(with));
        }
        written
    }
}
