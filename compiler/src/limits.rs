//! Bounds on what a profile or a host can make the compiler do. All are far above real use.

/// The size of one profile or host file, and of all the profiles in use together.
pub const SOURCE_BYTES: usize = 4 << 20;
pub const FILES: usize = 256;
pub const USE_DEPTH: usize = 32;
pub const RULES: usize = 100_000;
pub const RULES_ON_ONE_PATH: usize = 1000;
/// Quoted strings in one file. They are counted before it is parsed, which bounds the tree.
pub const STRINGS: usize = 120_000;
pub const GLOBS: usize = 1000;
pub const VARIABLE_RULES: usize = 4096;
pub const NAME_PATTERNS: usize = 256;
/// Hosts, ports, requests and Mach services, with the expectations on them.
pub const NETWORK_RULES: usize = 2048;
pub const METHODS: usize = 64;
pub const REQUEST_PATTERN_BYTES: usize = 1024;
/// The work of checking all expectations on requests, or of comparing the requests of two policies.
pub const REQUEST_SEARCH_STEPS: usize = 100_000_000;
pub const SECRETS: usize = 64;
pub const SECRET_BYTES: usize = 8192;

pub const PATH_BYTES: usize = 4096;
pub const PATH_DEPTH: usize = 256;
/// As in Linux.
pub const SYMLINK_HOPS: usize = 40;

/// The length of one value.
pub const VALUE_BYTES: usize = 64 << 10;
/// The length of all values together, as they are built.
pub const EXPANSION_BYTES: usize = 64 << 20;
/// How many items and aliases one string may stand for.
pub const ALTERNATIVES: usize = 1024;
/// How long a chain of names may be.
pub const VALUE_DEPTH: usize = 64;

/// Directory entries that the search for globs reads.
pub const GLOB_ENTRIES: usize = 5_000_000;
/// How deep into a denied directory, and at how many entries, the search for hard links looks.
pub const LINKED_DEPTH: usize = 4;
pub const LINKED_ENTRIES: usize = 1000;
/// Entries of one granted tree that the search for the other names of a secret reads.
pub const ALIAS_ENTRIES: usize = 200_000;

/// Entries that one shadowed directory may have, and all of them together.
pub const SHADOW_ENTRIES: usize = 1000;
pub const SHADOW_TOTAL: usize = 2000;
/// The same under bubblewrap, unless a cap is written `sealed`.
pub const BUBBLEWRAP_SHADOW_TOTAL: usize = 256;
/// Directories of one protected tree that the search for FIFOs lists, and the entries of each.
pub const FIFO_DIRECTORIES: usize = 16;
pub const FIFO_ENTRIES: usize = 1000;
/// Entries of one directory of `std/etc` that the search for private files reads.
pub const SETTINGS_ENTRIES: usize = 10_000;
pub const EXPOSURE_BYTES: usize = 4 << 20;

pub const GIT_POINTER_BYTES: usize = 4096;
pub const GIT_CONFIG_BYTES: usize = 1 << 20;
pub const GIT_INDEX_BYTES: usize = 512 << 20;
/// Worktrees of one repository, and git directories under one `git` statement.
pub const GIT_DIRECTORIES: usize = 2048;
/// The paths of all `ask` and `journal` statements.
pub const ASKS_AND_JOURNALS: usize = 1000;
