//! The parts of an editor's messages that the server reads.
//!
//! `lsp_types` rejects a whole message for one missing field, one URI with an unescaped character, or
//! one position past 32 bits. Here a field that is absent or malformed is `None`, and the others
//! still count.

use sbxc_compiler::text::Bytes;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::uri;

/// The parameters of any message. No two methods give one name different meanings.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Params {
    pub text_document: Lenient<TextDocument>,
    pub position: Lenient<Position>,
    content_changes: Lenient<Vec<Lenient<ContentChange>>>,
    pub event: Lenient<FoldersChange>,
    pub workspace_folders: Folders,
    pub root_uri: Lenient<String>,
}

#[derive(Deserialize)]
pub(super) struct TextDocument {
    pub uri: String,
    #[serde(default)]
    pub version: Lenient<i64>,
    #[serde(default)]
    pub text: Lenient<String>,
}

#[derive(Clone, Copy, Deserialize)]
pub(super) struct Position {
    pub line: usize,
    pub character: usize,
}

#[derive(Deserialize)]
struct ContentChange {
    range: Option<IgnoredAny>,
    text: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct FoldersChange {
    pub added: Folders,
    pub removed: Folders,
}

#[derive(Default, Deserialize)]
#[serde(transparent)]
pub(super) struct Folders(Lenient<Vec<Lenient<Folder>>>);

#[derive(Deserialize)]
struct Folder {
    uri: String,
}

/// `None` where the value is absent, or is not a `T`.
pub(super) struct Lenient<T>(pub Option<T>);

impl<T> Default for Lenient<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Lenient<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Value::deserialize(from).map(|value| Self(serde_json::from_value(value).ok()))
    }
}

impl Params {
    /// The document's whole text after a `didChange`. `None` if the last change is to a range.
    pub fn changed_text(&self) -> Option<&str> {
        let change = self.content_changes.0.as_ref()?.last()?.0.as_ref()?;
        change.range.is_none().then_some(&change.text)
    }
}

impl Folders {
    /// The paths of those that are on this machine.
    pub fn paths(&self) -> Vec<Bytes> {
        self.0.0.iter().flatten().filter_map(|folder| uri::to_path(&folder.0.as_ref()?.uri)).collect()
    }
}
