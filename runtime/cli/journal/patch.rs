//! A run's changes to contents, as a diff that `git apply` takes.

use std::io::{self, Read as _};
use std::time::Duration;

use rustix::fs::FileType;
use sbxc_compiler::text::Bytes;
use similar::TextDiff;

use super::Project;
use crate::journal::{Change, Version};

const MAX_BYTES: u64 = 8 << 20;
/// Past this, a diff is right but not the shortest.
const DIFF_TIMEOUT: Duration = Duration::from_secs(1);

fn read(version: Option<&Version>) -> io::Result<String> {
    let Some(version) = version else { return Ok(String::new()) };
    let mut bytes = Vec::new();
    let file = version.open()?.ok_or_else(|| io::Error::other("it was changed since the run"))?;
    file.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    let is_text = |text: &String| text.len() as u64 <= MAX_BYTES && !text.contains('\0');
    String::from_utf8(bytes).ok().filter(is_text).ok_or_else(|| io::Error::other("it is not text, or has over 8 MiB"))
}

fn mode(version: &Version) -> &'static str {
    match version.kind() {
        FileType::Symlink => "120000",
        _ if version.permissions() & 0o100 != 0 => "100755",
        _ => "100644",
    }
}

/// As git quotes a path.
fn name(prefix: &str, path: &Bytes) -> String {
    let is_plain = |byte: &u8| (b' '..=b'~').contains(byte) && !b"\"\\".contains(byte);
    let escaped: String =
        path.iter().map(|it| if is_plain(it) { char::from(*it).into() } else { format!("\\{it:03o}") }).collect();
    if path.iter().all(is_plain) { format!("{prefix}{escaped}") } else { format!("\"{prefix}{escaped}\"") }
}

/// Empty for what a diff cannot say, such as a directory or a new time.
pub(super) fn of(project: &Project, change: &Change) -> io::Result<String> {
    let is_shown = |version: &&Version| matches!(version.kind(), FileType::RegularFile | FileType::Symlink);
    let (old, new) = (change.before.as_ref().filter(is_shown), change.after.as_ref().filter(is_shown));
    let (from, to) = (project.spell(&change.earlier_path), project.spell(&change.path));
    if old.zip(new).is_some_and(|(old, new)| old.kind() != new.kind()) {
        return Ok(between((&from, old), (&from, None), change)? + &between((&to, None), (&to, new), change)?);
    }
    between((&from, old), (&to, new), change)
}

fn between(
    (from, old): (&Bytes, Option<&Version>),
    (to, new): (&Bytes, Option<&Version>),
    change: &Change,
) -> io::Result<String> {
    let mut head = match (old.map(mode), new.map(mode)) {
        (None, None) => return Ok(String::new()),
        (None, Some(mode)) => format!("new file mode {mode}\n"),
        (Some(mode), None) => format!("deleted file mode {mode}\n"),
        (Some(old), Some(new)) if old != new => format!("old mode {old}\nnew mode {new}\n"),
        (Some(_), Some(_)) => String::new(),
    };
    if from != to {
        head += &format!("rename from {}\nrename to {}\n", name("", from), name("", to));
    }
    let label = |version: Option<&Version>, prefix, path| version.map_or("/dev/null".into(), |_| name(prefix, path));
    let (a, b) = (label(old, "a/", from), label(new, "b/", to));
    if change.has_new_contents {
        let (old, new) = (read(old)?, read(new)?);
        // Git ends a line only at a line feed.
        let [old, new] = [&old, &new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
        let diff = TextDiff::configure().timeout(DIFF_TIMEOUT).newline_terminated(true).diff_slices(&old, &new);
        head += &diff.unified_diff().header(&a, &b).to_string();
    }
    Ok(if head.is_empty() { head } else { format!("diff --git {} {}\n{head}", name("a/", from), name("b/", to)) })
}
