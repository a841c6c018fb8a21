//! The built-in profiles.

macro_rules! embed {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../profiles/", $name, ".sbx")))),*]
    };
}

/// Names and texts, in the order that `sbxc list` shows them.
pub(crate) const BUILT_IN: &[(&str, &str)] = embed![
    "shell",
    "kaibo",
    "kirocrew-standard",
    "kirocrew-cc",
    "kirocrew-strict",
    "zero",
    "std/system",
    "std/credentials",
];
