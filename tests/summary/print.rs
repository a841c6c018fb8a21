//! The last test binary of `cargo test`. It prints what the others could not run.

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, io};

use sbxc_test_summary::{log_path, summarize};

fn main() -> io::Result<()> {
    if std::env::args().any(|argument| argument == "--list") {
        return Ok(());
    }
    if !cfg!(target_os = "linux") {
        println!("NOT RUN: every test that launches a sandbox; they need Linux");
        return Ok(());
    }
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let path = log_path(directory).ok_or_else(|| io::Error::other("the summary needs to be started by cargo"))?;
    let details = directory.join("not-run.tsv");
    let log = if path.exists() { fs::read_to_string(&path)? } else { String::new() };
    let lines: BTreeSet<_> = log.split_inclusive('\n').collect();
    fs::create_dir_all(directory)?;
    fs::write(&details, String::from_iter(lines))?;
    if log.is_empty() {
        println!("No test lacked a program, a privilege or a kernel feature.");
        return Ok(());
    }
    println!("{}\nThe tests are named in {}", summarize(&log), details.display());
    fs::remove_file(path)
}
