//! The JSON Schemas against real output, as Python's `jsonschema` judges them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::support::Requirement::Landlock;
use crate::support::{Fixture, GIT, Ran, fixture, have_all, skip};

const TARGETS: [&str; 5] = ["ir", "native", "bwrap", "landlock", "seatbelt"];

/// Prints the first fault of each document, or null.
const VALIDATE: &str = "import json, sys
from jsonschema import Draft202012Validator as Validator
schemas, documents = json.load(open(sys.argv[1]))
for schema in schemas.values():
    Validator.check_schema(schema)
def fault(schema, document):
    error = next(Validator(schemas[schema]).iter_errors(document), None)
    return error and f'{list(error.absolute_path)}: {error.message[-300:]}'
json.dump([fault(*pair) for pair in documents], sys.stdout)";

const EVERY_STATEMENT: &str = r#"
let user = env USER
git write "." with worktrees
git read "../main/module"
git settings
scratch default "/var/empty/a"
read "/usr/bin", "~/notes/../link", "~/\xff", "~/absent" except "/usr/bin/env"
write "~/cache" materialise
deny "~/cache/warned-of"
scratch "/tmp"
device "/dev/fuse"
socket "~/agent.sock"
protect ".vscode", "~/notes/../link/x"
protect ".envrc" existing
deny glob "**/.env" except "**/node_modules"
deny "~/notes/private" {
  read "open"
  expose "config" or warn because "it is needed"
}
use "./base.sbx"
override read "~/keys/public" because "it is public"
override env keep "MY_TOKEN" because "it is the login"
env set GREETING = "hello ${user}"
env default MODE = "test"
connect "api.example.com", "*.example.org:8443", "localhost:5432"
deny connect "private.example.org"
request GET, HEAD "docs.example.com/**"
deny request POST "api.example.com/admin/**"
secret KEY from file "~/key" after "key=" for "api.example.com" only
env set HEADER = "Bearer ${KEY}"
ask connect "*.example.net"
ask read "~/main"
journal "."
listen 3000
allow nesting
allow debugging
allow mach "com.example.service"
allow keychain
allow loopback
allow mach register "com.example.*"
allow shm "/own"
allow shm read "shared.*"
env set OWN = scratch "own"
limit time "30s"
limit files 1024
limit processes 512
limit memory "2G"
limit cpu 2
limit scratch "1G"
expect can write "."
expect cannot env "OTHER_TOKEN"
expect can socket "~/agent.sock"
expect can connect "api.example.com:443"
"#;

fn can_validate(f: &Fixture) -> bool {
    let works = f.program("/usr/bin/python3").args(["-c", "from jsonschema import Draft202012Validator"]).output();
    let works = works.is_ok_and(|output| output.status.success());
    if !works {
        skip("Python's jsonschema 4", "apt-get install python3-jsonschema");
    }
    works
}

/// The name of a schema, and something that it should describe.
type Document = (&'static str, Value);

fn schemas(f: &Fixture) -> Value {
    json!({ "ir": f.sbxc(["schema", "ir"]).json(), "plan": f.sbxc(["schema", "plan"]).json() })
}

fn faults(f: &Fixture, documents: &[Document]) -> Vec<Option<String>> {
    let input = f.write("../../documents.json", json!([schemas(f), documents]).to_string());
    let ran = Ran::of(f.program("/usr/bin/python3").args(["-c", VALIDATE]).arg(input)).succeeds();
    let faults: Vec<_> = serde_json::from_value(ran.json()).unwrap();
    assert_eq!(faults.len(), documents.len());
    faults
}

#[track_caller]
fn assert_valid(f: &Fixture, documents: &[Document]) {
    assert_eq!(faults(f, documents).into_iter().flatten().collect::<BTreeSet<_>>(), BTreeSet::new());
}

fn compiled(f: &Fixture, target: &str) -> Document {
    let ran = f.ask("compile", &["--target", target, "--format", "json", "--allow-unenforced"]).succeeds();
    (if target == "ir" { "ir" } else { "plan" }, ran.json())
}

/// Every target's output for a profile with every statement, in a worktree.
fn rich_output(f: &mut Fixture) -> Vec<Document> {
    f.repository().host(
        "cd ~; mv project main; cd main; git submodule -q add ~/main module; git worktree add -q ../project
         cd ~; mkdir -p notes/private/open keys/public; ln -s notes link; touch notes/private/config project/.env
         echo key=0123456789 > key
         python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind(\"agent.sock\")'",
    );
    f.write("../../base.sbx", "deny \"~/keys\"\nenv drop \"*_TOKEN\"");
    f.env("USER", "me").flags(["--env", "GIVEN=1"]);
    let compile = |target| {
        // SBPL cannot spell a path that is not UTF-8.
        let unspellable = if target == "seatbelt" { r#", "~/\xff""# } else { "\0" };
        compiled(f.bare_policy(EVERY_STATEMENT.replace(unspellable, "")), target)
    };
    let mut documents = Vec::from(TARGETS.map(compile));
    documents.push(("ir", f.bare_policy("connect any").ask("compile", &["--target", "ir"]).succeeds().json()));
    documents
}

/// Calls `visit` with each object, its JSON pointer, and that pointer without positions.
fn objects(value: &Value, [pointer, shape]: [&str; 2], visit: &mut impl FnMut(&Value, &str, &str)) {
    if let Some(fields) = value.as_object() {
        visit(value, pointer, shape);
        for (name, inner) in fields {
            objects(inner, [&format!("{pointer}/{name}"), &format!("{shape}/{name}")], visit);
        }
    }
    for (index, inner) in value.as_array().into_iter().flatten().enumerate() {
        objects(inner, [&format!("{pointer}/{index}"), shape], visit);
    }
}

#[test]
fn every_built_in_profile_s_output_is_valid_for_every_target() {
    let mut f = fixture();
    if !can_validate(&f) || !have_all(&[GIT, Landlock(3)]) {
        return;
    }
    f.repository().host("mkdir ~/.ssh ~/.aws; touch ~/.ssh/known_hosts ~/.aws/config .env");
    let (mut documents, mut seen) = (Vec::new(), BTreeSet::new());
    for profile in f.sbxc(["list", "--format", "json"]).json()["profiles"].as_array().unwrap() {
        let name = profile["name"].as_str().unwrap();
        match name.strip_prefix("std/").and_then(|name| name.strip_suffix("-token")) {
            Some(tool @ ("npm" | "pip" | "cargo")) => {
                f.bare_policy(format!("use \"{name}\"\nparam {tool}_registry = \"packages.test\""))
            }
            _ => f.profile(name),
        };
        for (schema, mut document) in TARGETS.map(|target| compiled(&f, target)) {
            // Profiles share most of their rules, and Python is slow, so an entry is judged once.
            for (name, list) in document.as_object_mut().unwrap() {
                list.as_array_mut()
                    .into_iter()
                    .for_each(|list| list.retain(|item| seen.insert(format!("{name}{item}"))));
            }
            documents.push((schema, document));
        }
    }
    assert!(documents.len() > 100);
    assert_valid(&f, &documents);
}

#[test]
fn every_statement_s_output_is_valid_and_every_documented_field_occurs() {
    let mut f = fixture();
    if !can_validate(&f) || !have_all(&[GIT, Landlock(3)]) {
        return;
    }
    let documents = rich_output(&mut f);
    assert_valid(&f, &documents);
    let names =
        |object: &Value| object.as_object().into_iter().flatten().map(|(name, _)| name.clone()).collect::<Vec<_>>();
    for (name, schema) in schemas(&f).as_object().unwrap() {
        let mut unseen = BTreeSet::new();
        objects(schema, ["", ""], &mut |object, _, _| unseen.extend(names(&object["properties"])));
        for (_, document) in documents.iter().filter(|(schema, _)| schema == name) {
            objects(document, ["", ""], &mut |object, _, _| unseen.retain(|name| object.get(name).is_none()));
        }
        assert_eq!(unseen, BTreeSet::new(), "in the schema of the {name}");
    }
}

#[test]
fn an_undocumented_field_anywhere_is_invalid_and_so_is_a_wrong_or_missing_one() {
    let mut f = fixture();
    if !can_validate(&f) || !have_all(&[GIT, Landlock(3)]) {
        return;
    }
    let mut damaged = BTreeMap::new();
    for (schema, document) in rich_output(&mut f) {
        let mut damage = |what: String, pointer: &str, change: &dyn Fn(&mut Value)| {
            damaged.entry(format!("{schema} {what}")).or_insert_with(|| {
                let mut copy = document.clone();
                change(copy.pointer_mut(pointer).unwrap());
                (schema, copy)
            });
        };
        objects(&document, ["", ""], &mut |_, pointer, shape| {
            damage(format!("{shape}/undocumented"), pointer, &|object| object["undocumented"] = json!(1));
        });
        damage("version".into(), "/version", &|version| *version = json!(2));
        damage("workdir".into(), "/workdir", &|path| *path = json!(7));
        damage("environment".into(), "", &|whole| drop(whole.as_object_mut().unwrap().remove("environment")));
    }
    let (labels, documents): (Vec<_>, Vec<_>) = damaged.into_iter().unzip();
    assert!(labels.iter().any(|label| label == "plan /gateway/undocumented"), "{labels:?}");
    let accepted: Vec<_> = labels.iter().zip(faults(&f, &documents)).filter(|(_, fault)| fault.is_none()).collect();
    assert_eq!(accepted, []);
}
