//! Completion: the keywords that may come next, profiles after `use`, and names in `${…}`.

use std::collections::BTreeMap;

use lsp_types::{CompletionItem, CompletionItemKind, Range, TextEdit};
use sbxc_compiler::diagnostic::Code;
use sbxc_compiler::host::{FileKind, Host as _};
use sbxc_compiler::load::{Entry, load};
use sbxc_compiler::locate::Locator;
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::text::quoted;
use sbxc_grammar::{TokenKind, next_keywords};

use super::cursor::Cursor;
use super::definition::in_scope;
use super::document::Document;
use super::workspace::{Snapshot, Workspace};
use crate::host::OS;
use crate::request::reporting;

const MAX_ITEMS: usize = 1000;
/// No statement is this long, once each list is cut to its first item.
const MAX_WORDS: usize = 32;

pub(super) fn at(workspace: &Workspace<'_>, document: &Document, offset: usize) -> Vec<CompletionItem> {
    let cursor = Cursor::after(document.text(), offset);
    let snapshot = workspace.snapshot(document, &document.contents);
    let span = cursor.token.map_or((offset..offset).into(), |token| token.span);
    match cursor.token.map(|token| token.kind) {
        Some(TokenKind::Comment) => Vec::new(),
        // Past the closing quote.
        Some(TokenKind::String) if offset == span.end && cursor.token.is_some_and(|t| is_closed(t.text)) => Vec::new(),
        _ if cursor.follows("use") => {
            // An editor filters by what is typed, so a quote that is there stays out of the edit.
            let (span, quotes) = match cursor.string() {
                Some(string) if is_closed(string.text) => ((span.start + 1..span.end - 1).into(), ["", ""]),
                Some(_) => ((span.start + 1..offset).into(), ["", "\""]),
                None => (span, ["\"", "\""]),
            };
            items(CompletionItemKind::MODULE, document.range(span), quotes, profiles(&snapshot, document))
        }
        Some(TokenKind::String) => {
            let Some((_, span)) = cursor.name(offset).filter(|(_, span)| span.start <= offset) else {
                return Vec::new();
            };
            let closing = if document.text().as_bytes().get(span.end) == Some(&b'}') { "" } else { "}" };
            let units = snapshot.load();
            let mut names = BTreeMap::from([("home", "built in"), ("project", "built in")]);
            for (_, keyword, name) in in_scope(&units) {
                names.entry(name.text).or_insert(keyword);
            }
            items(CompletionItemKind::VARIABLE, document.range(span), ["", closing], names)
        }
        _ => {
            let keywords = keywords(&snapshot, &cursor).into_iter().map(|word| (word, "keyword"));
            items(CompletionItemKind::KEYWORD, document.range(span), ["", ""], keywords)
        }
    }
}

/// Each candidate is a label and its detail. It replaces `range`, between `before` and `after`.
fn items<'a>(
    kind: CompletionItemKind,
    range: Range,
    [before, after]: [&str; 2],
    candidates: impl IntoIterator<Item = (impl AsRef<str>, &'a str)>,
) -> Vec<CompletionItem> {
    let item = |label: &str, detail: &str| {
        let text = format!("{before}{label}{after}");
        CompletionItem {
            label: label.into(),
            kind: Some(kind),
            detail: Some(detail.into()),
            filter_text: Some(text.clone()),
            text_edit: Some(TextEdit::new(range, text).into()),
            ..Default::default()
        }
    };
    candidates.into_iter().take(MAX_ITEMS).map(|(label, detail)| item(label.as_ref(), detail)).collect()
}

fn is_closed(string: &str) -> bool {
    string.len() > 1 && string.ends_with('"')
}

fn keywords(snapshot: &Snapshot<'_>, cursor: &Cursor<'_>) -> Vec<&'static str> {
    let mut words: Vec<&str> = Vec::new();
    for token in &cursor.before {
        if words.pop_if(|last| *last == ",").is_none() {
            words.push(if token.kind == TokenKind::String { "\"text\"" } else { token.text });
        }
    }
    if words.len() > MAX_WORDS {
        return Vec::new();
    }
    let start = words.join(" ");
    let in_deny = cursor.blocks.contains(&"deny");
    // The grammar takes any modifier anywhere, and leaves it to the loader to object.
    let is_misplaced = |keyword: &str| {
        let line = format!("{start} {keyword}");
        let text = if in_deny { format!("deny \"text\" {{ {line} }}") } else { line };
        let entry = Entry::Text { name: String::new(), bytes: text.into() };
        let (_, errors) = reporting(|report| Some(load(&entry, snapshot.library(), OS, report)));
        errors.iter().any(|error| error.code == Code::Misplaced)
    };
    let mut keywords = next_keywords(&start);
    keywords.retain(|keyword| match *keyword {
        _ if !start.is_empty() => !is_misplaced(keyword),
        "read" | "write" | "when" => true,
        "expose" => in_deny,
        "sbx" => cursor.is_first,
        _ => !in_deny,
    });
    keywords
}

/// What `use` can name, as it is written between quotes, and where each comes from.
fn profiles(snapshot: &Snapshot<'_>, document: &Document) -> BTreeMap<String, &'static str> {
    let library = snapshot.library();
    let built_in = library.built_in.iter().map(|(name, _)| (name.as_bytes().to_vec(), "built in"));
    let users = library.installed().into_keys().map(|name| (name.into_bytes(), "yours"));
    let files =
        sibling_profiles(snapshot, document).unwrap_or_default().into_iter().map(|name| (name, "beside this file"));
    let spell =
        |(name, origin): (Vec<u8>, _)| Some((quoted(&name).strip_prefix('"')?.strip_suffix('"')?.into(), origin));
    built_in.chain(users).chain(files).filter_map(spell).collect()
}

fn sibling_profiles(snapshot: &Snapshot<'_>, document: &Document) -> Option<Vec<Vec<u8>>> {
    let own = AbsPath::new(&**document.path.as_ref()?);
    let directory = Locator::new(&snapshot.overlay).locate(own.parent()?.bytes()).ok()?.route.path;
    let mut entries = snapshot.overlay.list(&directory, usize::MAX).ok()?;
    entries.retain(|entry| {
        entry.name.ends_with(b".sbx") && *entry.name != *own.name() && entry.kind != FileKind::Directory
    });
    Some(entries.iter().map(|entry| [b"./", &*entry.name].concat()).collect())
}
