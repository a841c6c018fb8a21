//! What sbxc prints for programs: typed JSON documents, and the schemas that are derived from them.
//!
//! These types are the released format. The IR and the plans are converted to them, and so are free
//! to change. A doc comment on a field here is its description in the schema.

mod common;
pub mod ir;
pub mod plan;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema};
use serde::Serialize;
use serde_json::Value;

use crate::backend::{Artifact, Lowered, bwrap, landlock, native};
use crate::diagnostic::Diagnostic;
use crate::host::Host;
use crate::ir::Policy;

const FORMAT_VERSION: u32 = 1;

/// Every JSON document that a command prints has this shape.
#[derive(Serialize, JsonSchema)]
pub struct Document<'a, T> {
    #[schemars(extend("const" = FORMAT_VERSION))]
    version: u32,
    #[serde(flatten)]
    body: T,
    /// Warnings, with `--format json`. A rejected profile prints `ok` and `diagnostics` instead of this document.
    #[serde(skip_serializing_if = "Option::is_none")]
    diagnostics: Option<&'a [Diagnostic]>,
}

impl<'a, T> Document<'a, T> {
    pub fn new(body: T) -> Self {
        Self { version: FORMAT_VERSION, body, diagnostics: None }
    }

    #[must_use]
    pub fn with_diagnostics(self, diagnostics: &'a [Diagnostic]) -> Self {
        Self { diagnostics: Some(diagnostics), ..self }
    }
}

impl<T: Serialize> Document<'_, T> {
    pub fn to_value(&self) -> Value {
        serde_json::json!(self)
    }
}

/// The JSON Schema of a document with this body. It admits no field that this release lacks.
pub fn schema<T: JsonSchema>(title: &str, description: &str) -> Schema {
    let generator = SchemaSettings::draft2020_12().for_serialize().into_generator();
    let mut schema = generator.into_root_schema_for::<Document<'_, T>>();
    schema.insert("title".into(), title.into());
    schema.insert("description".into(), description.into());
    let root = schema.ensure_object();
    let definitions = root.get_mut("$defs").and_then(Value::as_object_mut);
    definitions.into_iter().flat_map(|all| all.values_mut()).filter_map(Value::as_object_mut).for_each(close);
    close(root);
    schema
}

/// Makes the schema of one type refuse unknown fields, whether or not it is made of alternatives.
fn close(schema: &mut serde_json::Map<String, Value>) {
    if ["oneOf", "anyOf", "allOf"].iter().any(|keyword| schema.contains_key(*keyword)) {
        schema.insert("unevaluatedProperties".into(), false.into());
    } else if schema.contains_key("properties") {
        schema.insert("additionalProperties".into(), false.into());
    }
}

/// An artifact as text: a script, SBPL, or a plan for people to read.
pub fn text(policy: &Policy, lowered: &Lowered, host: &dyn Host) -> Result<String, Diagnostic> {
    match &lowered.artifact {
        Artifact::Native(plan) => Ok(native::render(policy, plan)),
        Artifact::Bwrap(plan, groups) => bwrap::script::render(policy, plan, groups, host),
        Artifact::Landlock(plan) => Ok(landlock::render(policy, plan)),
        Artifact::Seatbelt(plan) => Ok(plan.profile.clone()),
    }
}
