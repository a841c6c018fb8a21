//! `sbxc schema`. The files beside this one are written by hand, and a test holds them to the real output.

use serde_json::{Map, Value};

use super::console::Console;

/// The definitions that both documents refer to.
const SHARED: &str = include_str!("shared.json");

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Document {
    Ir,
    Plan,
}

pub(super) fn schema(console: &Console, document: Document) -> u8 {
    let own = match document {
        Document::Ir => include_str!("ir.json"),
        Document::Plan => include_str!("plan.json"),
    };
    match self_contained(own) {
        Ok(schema) => console.print_json(&schema),
        Err(error) => {
            console.error(&format!("the schema in this build is damaged: {error}"));
            return super::TROUBLE;
        }
    }
    0
}

fn self_contained(own: &str) -> serde_json::Result<Value> {
    let mut schema: Value = serde_json::from_str(own)?;
    let shared: Map<String, Value> = serde_json::from_str(SHARED)?;
    if let Some(Value::Object(definitions)) = schema.get_mut("$defs") {
        definitions.extend(shared);
    }
    Ok(schema)
}
