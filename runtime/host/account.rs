//! The user's account, where only a directory service such as LDAP knows it.

use nix::unistd::{Group, User, getegid, geteuid};
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::text::Bytes;

use super::bytes;

/// Each file that lacks the user's entry, with the line to add.
pub(super) fn unlisted() -> Vec<(AbsPath, Bytes)> {
    let (user, group) = (geteuid(), getegid());
    let passwd = || {
        let User { name, dir, shell, .. } = User::from_uid(user).ok()??;
        line(&[
            name.as_bytes(),
            b"x",
            user.to_string().as_bytes(),
            group.to_string().as_bytes(),
            b"",
            &bytes(dir),
            &bytes(shell),
        ])
    };
    let groups = || line(&[Group::from_gid(group).ok()??.name.as_bytes(), b"x", group.to_string().as_bytes(), b""]);
    [missing("/etc/passwd", user.as_raw(), passwd), missing("/etc/group", group.as_raw(), groups)]
        .into_iter()
        .flatten()
        .collect()
}

fn missing(file: &str, id: u32, entry: impl FnOnce() -> Option<Vec<u8>>) -> Option<(AbsPath, Bytes)> {
    let (text, id) = (std::fs::read(file).ok()?, id.to_string());
    let has_id = |line: &[u8]| line.split(|byte| *byte == b':').nth(2) == Some(id.as_bytes());
    if text.split(|byte| *byte == b'\n').any(has_id) {
        return None;
    }
    let start: &[u8] = if text.is_empty() || text.ends_with(b"\n") { b"" } else { b"\n" };
    Some((AbsPath::new(file), Bytes([start, &entry()?, b"\n"].concat())))
}

/// `None` if a field could not stay one.
fn line(fields: &[&[u8]]) -> Option<Vec<u8>> {
    fields.iter().all(|field| !field.contains(&b':') && !field.contains(&b'\n')).then(|| fields.join(&b':'))
}
