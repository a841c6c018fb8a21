//! The list of what each built-in tool needs on macOS.

const LIST: &str = include_str!("needs.txt");

pub(super) struct Need {
    pub profile: &'static str,
    pub operation: &'static str,
    pub target: &'static str,
    pub is_allowed: bool,
}

pub(super) fn all() -> impl Iterator<Item = Need> {
    LIST.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).flat_map(|line| {
        let mut fields = line.split(" | ");
        let [profiles, operation, target] = [(); 3].map(|()| fields.next().unwrap_or_default());
        let (is_allowed, operation) = (!operation.starts_with('!'), operation.trim_start_matches(['!', ' ']));
        profiles.split(' ').map(move |profile| Need { profile, operation, target, is_allowed })
    })
}

impl Need {
    /// The profile to try it under. A `std/` block is not whole by itself, so it gets `shell` too.
    pub fn rules(&self) -> String {
        let base = if self.profile.starts_with("std/") { "use \"shell\"\n" } else { "" };
        format!("{base}use \"{}\"", self.profile)
    }

    /// What must be in the home beforehand. It ends in a slash if it is a directory.
    pub fn in_home(&self) -> Option<&'static str> {
        let path = self.target.strip_prefix("~/")?;
        if matches!(self.operation, "create" | "mkdir") { path.get(..=path.rfind('/')?) } else { Some(path) }
    }

    pub fn name(&self) -> String {
        let Self { profile, operation, target, is_allowed } = self;
        format!("{profile} {} {operation} {target}", if *is_allowed { "can" } else { "cannot" })
    }
}

#[cfg(test)]
mod tests;
