//! The log of tests that could not run, and its summary.
//!
//! Each run of cargo has its own log, named after the cargo process, so neither an earlier nor a
//! concurrent run adds to the summary. A line holds what is missing, how to get it, and the test.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, Write as _};
use std::path::{Path, PathBuf};

/// The log of the cargo process that this process descends from. There is none without cargo or `/proc`.
pub fn log_path(directory: &Path) -> Option<PathBuf> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let mut pid = std::os::unix::process::parent_id().to_string();
    loop {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let (name, fields) = stat.split_once('(')?.1.rsplit_once(") ")?;
        let fields: Vec<_> = fields.split(' ').collect();
        let (parent, start_time) = (fields.get(1)?, fields.get(19)?);
        if name == "cargo" {
            return Some(directory.join(format!("not-run-{}-{pid}-{start_time}", boot.trim())));
        }
        pid = (*parent).to_owned();
    }
}

/// Adds a line to the log, in one write because tests run concurrently.
pub fn append(log: &Path, missing: &str, fix: &str, test: &str) -> io::Result<()> {
    log.parent().map_or(Ok(()), fs::create_dir_all)?;
    let line = [missing, fix, test].map(|field| field.replace(['\t', '\n'], " ")).join("\t") + "\n";
    fs::File::options().create(true).append(true).open(log)?.write_all(line.as_bytes())
}

/// A table of what is missing, with what affects the most tests first.
pub fn summarize(log: &str) -> String {
    let mut causes = BTreeMap::<_, BTreeSet<_>>::new();
    for line in log.lines() {
        if let [missing, fix, test] = line.split('\t').collect::<Vec<_>>()[..] {
            causes.entry((missing, fix)).or_default().insert(test);
        }
    }
    let total = causes.values().flatten().collect::<BTreeSet<_>>().len();
    let mut causes = Vec::from_iter(causes);
    causes.sort_by_key(|(_, tests)| std::cmp::Reverse(tests.len()));
    let width = causes.iter().map(|((missing, _), _)| missing.len()).fold("missing".len(), usize::max);
    let row = |tests: &str, missing: &str, fix: &str| format!("{tests:>7}  {missing:width$}  {fix}\n");

    let tests = if total == 1 { "test" } else { "tests" };
    let mut text = format!("NOT RUN, in whole or in part: {total} {tests}, counted as passed above\n\n");
    text += &row("tests", "missing", "to get it");
    text.extend(causes.iter().map(|((missing, fix), tests)| row(&tests.len().to_string(), missing, fix)));
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_cause_is_listed_once_and_each_test_is_counted_once() {
        let log = "git\tinstall git\ta\nroot\tuse sudo\ta\nroot\tuse sudo\tb\nroot\tuse sudo\ta\n";
        let expected = "NOT RUN, in whole or in part: 2 tests, counted as passed above

  tests  missing  to get it
      2  root     use sudo
      1  git      install git
";
        assert_eq!(super::summarize(log), expected);
    }
}
