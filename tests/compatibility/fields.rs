//! The paths and types of the fields in JSON output.
//!
//! A line such as `.grants[] kind:string source:place|null` lists fields of the objects at one path.
//! The path of an event starts with its name, as in `.started`. A `place` is `{file, line, span}`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde_json::Value;

/// For the path of each object, the types that each of its fields had.
#[derive(Default)]
pub struct Fields(BTreeMap<String, BTreeMap<String, BTreeSet<String>>>);

impl Fields {
    pub fn of(documents: &[Value]) -> Self {
        let mut fields = Self::default();
        for document in documents {
            fields.add(&document["event"].as_str().map_or(String::new(), |event| format!(".{event}")), document);
        }
        fields
    }

    fn add(&mut self, path: &str, value: &Value) {
        match value {
            Value::Array(items) => {
                for item in items {
                    self.add(&format!("{path}[]"), item);
                }
            }
            Value::Object(object) => {
                for (name, inner) in object {
                    if is_place(value) && ["file", "line", "span"].contains(&name.as_str()) {
                        continue;
                    }
                    let object = self.0.entry(if path.is_empty() { "." } else { path }.into()).or_default();
                    object.entry(name.clone()).or_default().extend(types(inner));
                    self.add(&format!("{path}.{name}"), inner);
                }
            }
            _ => {}
        }
    }

    /// The fields of a recorded line that are gone, or have lost one of their types. A field that was
    /// `null` or an empty array may have a value now.
    pub fn missing(&self, line: &str) -> Vec<String> {
        let mut words = line.split(' ');
        let path = words.next().unwrap();
        let is_kept = |field: &str| {
            let (name, recorded) = field.split_once(':').unwrap();
            self.0.get(path).and_then(|object| object.get(name)).is_some_and(|now| {
                recorded.split('|').all(|old| match old {
                    "null" => true,
                    "[]" => now.iter().any(|new| new.starts_with('[')),
                    _ => now.contains(old),
                })
            })
        };
        words.filter(|field| !is_kept(field)).map(|field| format!("no field `{field}` in `{path}`")).collect()
    }
}

fn is_place(value: &Value) -> bool {
    let is_span = value["span"].as_array().is_some_and(|span| span.len() == 2 && span.iter().all(Value::is_u64));
    value["file"].is_string() && value["line"].is_u64() && is_span
}

/// An array has a type for each type of its items.
fn types(value: &Value) -> Vec<String> {
    let name = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(items) if items.is_empty() => "[]",
        Value::Array(items) => return items.iter().flat_map(types).map(|item| format!("[{item}]")).collect(),
        Value::Object(_) if is_place(value) => "place",
        Value::Object(_) => "object",
    };
    vec![name.into()]
}

impl fmt::Display for Fields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (path, object) in &self.0 {
            write!(f, "  {path}")?;
            for (name, types) in object {
                write!(f, " {name}:{}", Vec::from_iter(types.iter().map(String::as_str)).join("|"))?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
