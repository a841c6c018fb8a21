//! Directories of build output, dependencies and caches, which summaries fold and patches leave out.

/// Whether tools fill a directory of this name.
pub(super) fn is_generated(name: &[u8]) -> bool {
    const NAMES: &str = ".git node_modules target build dist out .venv venv __pycache__ .pytest_cache .mypy_cache .ruff_cache \
        .tox .gradle .next .nuxt .turbo .cache coverage";
    NAMES.split_whitespace().any(|known| known.as_bytes() == name) || name.ends_with(b".egg-info")
}
