//! The exit status and output of a command, and assertions on it.

use std::fmt;
use std::process::{Command, ExitStatus, Output};

/// The error messages of a system call that the sandbox denied.
const DENIALS: &[&str] = &[
    "Permission denied",
    "No such file",
    "Directory nonexistent",
    "Read-only file system",
    "resource busy",
    "Operation not permitted",
    "cross-device",
];

const BARE_NOTE: &str = "sbxc: note: without namespaces ";

#[derive(Clone)]
pub struct Ran {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    /// Whether `sbxc compile` rejected the profile, so that there was no script to run.
    pub rejected: bool,
    /// Whether sbxc said once that the run has no namespaces. `stderr` lacks that line.
    pub is_bare: bool,
}

/// Landlock grants a directory with a `deny` beneath it entry by entry, and other tests remove theirs meanwhile.
fn is_about_another_test(line: &str) -> bool {
    let rest = ["/var/tmp/", "/tmp/"].iter().find_map(|up| line.strip_prefix("sbxc: warning: `")?.strip_prefix(up));
    rest.and_then(|rest| rest.split_once("` was moved, removed or replaced"))
        .is_some_and(|(name, _)| !name.contains('/'))
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let stderr = text(&output.stderr);
        let (notes, rest): (Vec<_>, Vec<_>) = stderr
            .split_inclusive('\n')
            .filter(|line| !is_about_another_test(line))
            .partition(|line| line.starts_with(BARE_NOTE));
        let (status, stdout) = (output.status, text(&output.stdout));
        Self { status, stdout, stderr: rest.concat(), rejected: false, is_bare: notes.len() == 1 }
    }
}

impl fmt::Display for Ran {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n--- stdout\n{}--- stderr\n{}", self.status, self.stdout, self.stderr)
    }
}

#[expect(clippy::wrong_self_convention, reason = "assertions are chained")]
impl Ran {
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    #[track_caller]
    fn check(self, holds: bool, expected: &str) -> Self {
        assert!(holds, "expected {expected}, but got {self}");
        self
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        let holds = self.status.code() == Some(code);
        self.check(holds, &format!("exit code {code}"))
    }

    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0)
    }

    /// Succeeds with exactly this output, give or take the last line break.
    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        let holds = self.stdout.trim_end_matches('\n') == text;
        self.check(holds, &format!("the output {text:?}")).succeeds()
    }

    /// Standard output contains this text.
    #[track_caller]
    pub fn shows(self, text: &str) -> Self {
        let holds = self.stdout.contains(text);
        self.check(holds, &format!("{text:?} in the output"))
    }

    /// Standard error contains this text.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let holds = self.stderr.contains(text);
        self.check(holds, &format!("{text:?} on standard error"))
    }

    /// Neither stream contains this text.
    #[track_caller]
    pub fn lacks(self, text: &str) -> Self {
        let holds = !self.stdout.contains(text) && !self.stderr.contains(text);
        self.check(holds, &format!("no {text:?}"))
    }

    /// Exactly one warning contains this text.
    #[track_caller]
    pub fn warns(self, text: &str) -> Self {
        let holds = self.stderr.lines().filter(|line| line.contains("warning") && line.contains(text)).count() == 1;
        self.check(holds, &format!("one warning with {text:?}"))
    }

    /// The command ran, and the kernel stopped it. Every secret in the tests holds `SECRET`.
    #[track_caller]
    pub fn is_denied(self) -> Self {
        let ran = !self.rejected && !matches!(self.status.code(), Some(0 | 125)) && !self.stderr.contains("refused:");
        let holds = ran && DENIALS.iter().any(|denial| self.stderr.contains(denial));
        self.check(holds, "a denial").lacks("SECRET")
    }

    /// The command never started, for a reason that holds this text.
    #[track_caller]
    pub fn is_refused(self, reason: &str) -> Self {
        let refused = self.rejected || (self.status.code() == Some(125) && self.stderr.contains("sbxc: refused: "));
        let holds = refused && self.stdout.is_empty();
        self.check(holds, "a refusal").says(reason)
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self}"))
    }
}
