//! The runtime's modules depend one way.

#![allow(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing, reason = "a test fails by panicking")]

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// A module imports only from the layers before its own.
const LAYERS: &[&[&str]] = &[
    &["profiles", "sys"],
    &["event", "host"],
    &["control", "gateway", "journal", "notify", "request"],
    &["broker"],
    &["launch"],
    &["api", "trace"],
    &["learn"],
    &["cli"],
];

/// The names on the way from the crate's root.
type ModulePath = Vec<String>;
/// For each module, the siblings that it or a module inside it imports from.
type Graph = BTreeMap<ModulePath, BTreeSet<ModulePath>>;

/// Each module's code, without comments and unit tests.
fn read_modules(directory: &Path, parent: &[String], modules: &mut BTreeMap<ModulePath, String>) {
    for path in directory.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let child = [parent, &[name.into()]].concat();
        match name {
            "examples" | "main" | "tests" => {}
            _ if path.is_dir() => read_modules(&path, &child, modules),
            _ if path.extension().is_some_and(|extension| extension == "rs") => {
                let text = std::fs::read_to_string(&path).unwrap();
                let lines = text.lines().take_while(|line| *line != "mod tests {");
                let code = lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n");
                modules.insert(if matches!(name, "mod" | "lib") { parent.into() } else { child }, code);
            }
            _ => {}
        }
    }
}

/// Reads `a::b` or `a::{b, c::d}` from the start of `text`, and gives what follows it.
fn read_tree<'a>(text: &'a str, mut prefix: ModulePath, paths: &mut Vec<ModulePath>) -> &'a str {
    if let Some(mut rest) = text.trim_start().strip_prefix('{') {
        loop {
            rest = read_tree(rest, prefix.clone(), paths);
            let (before, after) = rest.split_at(rest.find([',', '}']).unwrap() + 1);
            rest = after;
            if before.ends_with('}') {
                return rest;
            }
        }
    }
    let text = text.trim_start();
    let (name, rest) = text.split_at(text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len()));
    match name {
        "" => return rest,
        "crate" => prefix.clear(),
        "super" => drop(prefix.pop()),
        "self" => {}
        _ => prefix.push(name.into()),
    }
    match rest.strip_prefix("::") {
        Some(rest) => read_tree(rest, prefix, paths),
        None => {
            paths.push(prefix);
            rest
        }
    }
}

/// Every path that starts with `crate`, `super` or `self`, made absolute.
fn paths_in(module: &ModulePath, mut code: &str) -> Vec<ModulePath> {
    let mut paths = Vec::new();
    while let Some(start) = ["crate::", "super::", "self::"].iter().filter_map(|word| code.find(word)).min() {
        code = read_tree(&code[start..], module.clone(), &mut paths);
    }
    paths
}

fn graph(modules: &BTreeMap<ModulePath, String>) -> Graph {
    let paths: BTreeMap<_, _> = modules.iter().map(|(module, code)| (module, paths_in(module, code))).collect();
    let mut graph = Graph::new();
    for (from, path) in paths.iter().flat_map(|(from, paths)| paths.iter().map(move |path| (*from, path))) {
        // A name that a parent imports stands for where the parent has it from.
        let owner = (0..=path.len()).rfind(|length| modules.contains_key(&path[..*length])).unwrap();
        let imports = &paths[&path[..owner].to_vec()];
        let origin = imports.iter().find(|import| from.starts_with(&path[..owner]) && import.last() == path.get(owner));
        let to = origin.unwrap_or(path);
        let depth = from.iter().zip(to).take_while(|(a, b)| a == b).count();
        if depth < from.len().min(to.len()) && modules.contains_key(&to[..=depth]) {
            graph.entry(from[..=depth].into()).or_default().insert(to[..=depth].into());
        }
    }
    graph
}

/// The modules that lie on a cycle or depend on one.
fn in_cycles(mut graph: Graph) -> Vec<String> {
    while let Some(leaf) = graph.keys().find(|from| graph[*from].iter().all(|to| !graph.contains_key(to))).cloned() {
        graph.remove(&leaf);
    }
    graph.keys().map(|module| module.join("::")).collect()
}

fn runtime() -> BTreeMap<ModulePath, String> {
    let mut modules = BTreeMap::new();
    read_modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join("runtime"), &[], &mut modules);
    modules
}

fn module(path: &str) -> ModulePath {
    path.split("::").map(String::from).collect()
}

#[test]
fn no_modules_import_each_other_at_any_depth() {
    assert_eq!(in_cycles(graph(&runtime())), [""; 0]);
}

#[test]
fn each_module_imports_only_from_earlier_layers() {
    let layer = |module: &ModulePath| {
        let found = LAYERS.iter().position(|layer| layer.contains(&module[0].as_str()));
        found.unwrap_or_else(|| panic!("`{}` is in no layer", module[0]))
    };
    let graph = graph(&runtime());
    assert!(graph[&module("launch")].contains(&module("gateway")));
    for (from, all) in graph.iter().filter(|(from, _)| from.len() == 1) {
        for to in all {
            assert!(layer(to) < layer(from), "`{}` imports from `{}`", from[0], to[0]);
        }
    }
}

#[test]
fn a_cycle_is_found_however_the_import_is_spelled() {
    for (file, import, on_cycle) in [
        ("sys::fork", "use crate::{host as _, launch::Job};", "sys"),
        ("launch::job", "fn f() { super::attempt::Attempt::new(); }", "launch::job"),
        ("launch::error", "use super::Running;", "launch::error"),
    ] {
        let mut modules = runtime();
        modules.get_mut(&module(file)).unwrap().push_str(import);
        assert!(in_cycles(graph(&modules)).contains(&on_cycle.into()), "{import}");
    }
}

#[test]
fn only_the_child_module_has_code_to_run_after_a_fork() {
    let modules = runtime();
    let with =
        |text: &str| -> Vec<_> { modules.iter().filter(|(_, code)| code.contains(text)).map(|(it, _)| it).collect() };
    let entry_points = with("impl ForkSafe for");
    assert!(!entry_points.is_empty() && entry_points.iter().all(|it| it.starts_with(&module("launch::child"))));
    assert!(with("unsafe {").iter().all(|it| it[0] == "sys"));
}
