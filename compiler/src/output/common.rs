//! The JSON forms of the values that every document holds.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::diagnostic::{self, Diagnostic};
use crate::eval::{Backing, View};
use crate::ir::Access;
use crate::path::AbsPath;
use crate::source::Place;
use crate::text::{Bytes, hex};

/// Gives a type the JSON, and the schema, of the form that it is converted to. `binary` gives its bytes in any
/// other format.
macro_rules! printed_as {
    ($type:ty, $form:ty, $convert:expr $(, binary: $bytes:expr)?) => {
        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                $(if !serializer.is_human_readable() {
                    return serializer.serialize_bytes($bytes(self));
                })?
                $convert(self).serialize(serializer)
            }
        }

        impl JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                <$form>::schema_name()
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                generator.subschema_for::<$form>()
            }
        }
    };
}

printed_as!(Bytes, Text<'_>, Text::new, binary: std::ops::Deref::deref);
printed_as!(AbsPath, Text<'_>, Text::of_path, binary: AbsPath::bytes);
printed_as!(Place, Option<Source<'_>>, Source::new);
printed_as!(Diagnostic, Message<'_>, Message::new);
printed_as!(View, &str, view_name);

/// A path or value: a string, or its bytes if it is not UTF-8.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum Text<'a> {
    Utf8(&'a str),
    Raw { hex: Hex },
}

impl<'a> Text<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        str::from_utf8(bytes).map_or_else(|_| Self::Raw { hex: Hex::new(bytes) }, Self::Utf8)
    }

    fn of_path(path: &'a AbsPath) -> Self {
        Self::new(path.bytes())
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Stored {
            Utf8(String),
            Raw { hex: String },
        }
        if !deserializer.is_human_readable() {
            return <&[u8]>::deserialize(deserializer).map(Self::from);
        }
        match Stored::deserialize(deserializer)? {
            Stored::Utf8(text) => Ok(text.into()),
            Stored::Raw { hex } => {
                let byte = |at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok();
                let bytes: Option<_> = (0..hex.len()).step_by(2).map(byte).collect();
                bytes.map(Self).ok_or_else(|| serde::de::Error::custom("`hex` is not hexadecimal"))
            }
        }
    }
}

impl<'de> Deserialize<'de> for AbsPath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Bytes::deserialize(deserializer).map(|bytes| Self::new(&*bytes))
    }
}

/// Two hexadecimal digits for each byte.
#[derive(Serialize, JsonSchema)]
pub(super) struct Hex(#[schemars(regex(pattern = "^[0-9a-f]*$"))] String);

impl Hex {
    pub fn new(bytes: &[u8]) -> Self {
        Self(hex(bytes))
    }
}

/// Where a rule is written. A rule that sbxc adds has null instead.
#[derive(Serialize, JsonSchema)]
struct Source<'a> {
    file: &'a str,
    line: usize,
    /// Bytes of the decoded text: from the first number up to, but not including, the second.
    span: [usize; 2],
}

impl<'a> Source<'a> {
    fn new(place: &'a Place) -> Option<Self> {
        let Place { source, span } = place;
        (!place.is_built_in()).then(|| Self { file: &source.name, line: place.line(), span: [span.start, span.end] })
    }
}

/// An error or a warning about a profile.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Diagnostic")]
struct Message<'a> {
    severity: &'static str,
    #[schemars(regex(pattern = "^[A-Z][0-9]{4}$"))]
    code: &'static str,
    message: &'a str,
    labels: Vec<Label<'a>>,
    help: Option<&'a str>,
}

#[derive(Serialize, JsonSchema)]
struct Label<'a> {
    file: &'a str,
    line: usize,
    column: usize,
    end_line: usize,
    end_column: usize,
    /// What is underlined, up to 200 characters.
    text: String,
    message: &'a str,
}

impl<'a> Message<'a> {
    fn new(diagnostic: &'a Diagnostic) -> Self {
        let label = |diagnostic::Label { place, text }: &'a diagnostic::Label| {
            let Place { source, span } = place;
            Label {
                file: &source.name,
                line: source.line(span.start),
                column: source.column(span.start),
                end_line: source.line(span.end),
                end_column: source.column(span.end),
                text: place.text().chars().take(200).collect(),
                message: text,
            }
        };
        Self {
            severity: diagnostic.severity(),
            code: diagnostic.code.as_str(),
            message: &diagnostic.message,
            labels: diagnostic.labels.iter().map(label).collect(),
            help: diagnostic.help.as_deref(),
        }
    }
}

fn view_name(view: &View) -> &'static str {
    match view.backing {
        Backing::None => "hidden",
        Backing::Host => view.access.keyword(),
        Backing::Copy => "copy",
        Backing::Device => "device",
        Backing::Scratch if view.access == Access::Write => "scratch",
        Backing::Scratch => "frozen_scratch",
        Backing::System => "system",
    }
}
