//! Finds the files that a shell command in a setting runs, as far as its text tells.

use std::iter::Peekable;

use crate::host::Host;
use crate::path::AbsPath;

/// How deep `$(…)` and `sh -c` are followed.
const NESTING: usize = 8;
/// Past this many paths, or words of one command, the rest of a command is not read.
const TARGETS: usize = 256;

/// Words that another command follows.
const PREFIXES: &[&str] = &[
    "!", "{", "command", "do", "elif", "else", "env", "exec", "if", "nice", "nohup", "sudo", "then", "time", "timeout",
    "until", "while", "xargs",
];
const SHELLS: &[&str] = &["sh", "bash", "dash", "fish", "ksh", "zsh"];
const INTERPRETERS: &[&str] = &[".", "source", "lua", "node", "perl", "php", "pwsh", "python", "ruby"];
/// Programs that take what to run from the project in the working directory.
const PROJECT_RUNNERS: &[&str] =
    &["bun", "bundle", "bunx", "cargo", "deno", "go", "just", "make", "npm", "npx", "pnpm", "poetry", "uv", "yarn"];

/// Paths are absolute, with symlinks and `..` as written.
#[derive(Debug, PartialEq)]
pub(super) enum Target {
    /// A program, or an interpreter's script.
    Program(Vec<u8>),
    /// An argument that may be a file.
    Argument(Vec<u8>),
    /// A program whose path is worked out when the command runs.
    Computed,
    /// A program that loads code from the working directory.
    ProjectRunner(String),
}

#[derive(Default)]
struct Word {
    text: Vec<u8>,
    /// Whether a part of it is missing from `text`.
    computed: bool,
}

struct Reader<'a> {
    host: &'a dyn Host,
    tree: &'a AbsPath,
    /// `None` after a `cd` to a computed path.
    directory: Option<Vec<u8>>,
    targets: Vec<Target>,
}

/// Git starts the command at the top of `tree`.
pub(super) fn targets(command: &[u8], tree: &AbsPath, host: &dyn Host) -> Vec<Target> {
    let mut reader = Reader { host, tree, directory: Some(tree.bytes().into()), targets: Vec::new() };
    reader.script(command, 0);
    reader.targets
}

fn is_among(names: &[&str], word: &[u8]) -> bool {
    names.iter().any(|name| name.as_bytes() == word)
}

fn take_while(input: &mut Peekable<impl Iterator<Item = u8>>, mut keep: impl FnMut(u8) -> bool) -> Vec<u8> {
    std::iter::from_fn(|| input.next_if(|byte| keep(*byte))).collect()
}

/// The text up to the `close` that matches an `open` which has been read.
fn take_enclosed(input: &mut Peekable<impl Iterator<Item = u8>>, open: u8, close: u8) -> Vec<u8> {
    let mut depth = 1usize;
    let text = take_while(input, |byte| {
        depth = if byte == close { depth - 1 } else { depth + usize::from(byte == open) };
        depth > 0
    });
    input.next();
    text
}

impl Reader<'_> {
    fn script(&mut self, text: &[u8], depth: usize) {
        if depth > NESTING {
            return self.targets.push(Target::Computed);
        }
        let mut input = text.iter().copied().peekable();
        let mut words = Vec::new();
        while let Some(&byte) = input.peek() {
            if self.targets.len() + words.len() > TARGETS {
                return self.targets.push(Target::Computed);
            }
            match byte {
                b' ' | b'\t' | b'<' => drop(input.next()),
                b'#' => drop(take_while(&mut input, |byte| byte != b'\n')),
                b'\n' | b';' | b'&' | b'|' | b'(' | b')' => {
                    input.next();
                    self.command(&std::mem::take(&mut words), depth);
                }
                // Where output goes is not run.
                b'>' => {
                    take_while(&mut input, |byte| b">&| \t".contains(&byte));
                    self.word(&mut input, depth);
                }
                _ => words.push(self.word(&mut input, depth)),
            }
        }
        self.command(&words, depth);
    }

    fn word(&mut self, input: &mut Peekable<impl Iterator<Item = u8>>, depth: usize) -> Word {
        let (mut word, mut quoted) = (Word::default(), false);
        let append = |word: &mut Word, part: Option<Vec<u8>>| {
            // No path is longer, and a variable could be repeated to fill the memory.
            let part = part.filter(|part| word.text.len() + part.len() < crate::limits::PATH_BYTES);
            word.computed |= part.is_none();
            word.text.extend(part.unwrap_or_default());
        };
        if input.next_if_eq(&b'~').is_some() {
            let user = take_while(input, |byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
            append(&mut word, super::spelling::home(self.host, &user));
        }
        while let Some(byte) = input.next_if(|byte| quoted || !b" \t\n;&|()<>".contains(byte)) {
            match byte {
                b'"' => quoted = !quoted,
                b'\'' if !quoted => word.text.extend(take_enclosed(input, b'\'', b'\'')),
                b'\\' if quoted => word.text.push(input.next_if(|byte| b"\"$\\`".contains(byte)).unwrap_or(byte)),
                b'\\' => word.text.extend(input.next().filter(|byte| *byte != b'\n')),
                b'`' => append(&mut word, self.output(&take_enclosed(input, b'`', b'`'), depth)),
                b'$' if input.next_if_eq(&b'(').is_some() => {
                    append(&mut word, self.output(&take_enclosed(input, b'(', b')'), depth));
                }
                b'$' if input.next_if_eq(&b'{').is_some() => {
                    append(&mut word, self.variable(&take_enclosed(input, b'{', b'}')));
                }
                b'$' => {
                    let name = take_while(input, |byte| byte.is_ascii_alphanumeric() || byte == b'_');
                    append(&mut word, self.variable(&name));
                }
                b'*' | b'?' if !quoted => word.computed = true,
                _ => word.text.push(byte),
            }
        }
        word
    }

    /// Only variables that hold a directory are expanded, so no other value reaches a message.
    fn variable(&self, name: &[u8]) -> Option<Vec<u8>> {
        if name == b"PWD" {
            return self.directory.clone();
        }
        let value = self.host.facts().variable(std::str::from_utf8(name).ok()?)?;
        value.starts_with(b"/").then(|| value.to_vec())
    }

    fn output(&mut self, command: &[u8], depth: usize) -> Option<Vec<u8>> {
        match command.trim_ascii() {
            b"pwd" => self.directory.clone(),
            b"git rev-parse --show-toplevel" => Some(self.tree.bytes().into()),
            _ => {
                let directory = self.directory.clone();
                self.script(command, depth + 1);
                self.directory = directory;
                None
            }
        }
    }

    fn path(&self, text: &[u8]) -> Option<Vec<u8>> {
        let path = if text.starts_with(b"/") { text.into() } else { [self.directory.as_deref()?, b"/", text].concat() };
        (path.len() < crate::limits::PATH_BYTES).then_some(path)
    }

    fn program(&mut self, word: &Word) {
        if !word.computed {
            self.targets.push(self.path(&word.text).map_or(Target::Computed, Target::Program));
        } else if word.text.contains(&b'/') {
            self.targets.push(Target::Computed);
        }
    }

    fn command(&mut self, words: &[Word], depth: usize) {
        let comes_before = |word: &&Word| {
            let text = word.text.as_slice();
            let is_assignment = text.iter().take_while(|byte| **byte != b'/').any(|byte| *byte == b'=');
            let is_option = text.starts_with(b"-") || (!word.computed && text.iter().all(u8::is_ascii_digit));
            is_assignment || is_option || is_among(PREFIXES, text.strip_prefix(b"/usr/bin/").unwrap_or(text))
        };
        let mut words = words.iter().skip_while(comes_before);
        let Some(program) = words.next() else { return };
        let arguments: Vec<_> = words.collect();
        if program.text.contains(&b'/') {
            self.program(program);
        }
        let name = program.text.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        let name = if name.starts_with(b"python") { b"python" } else { name };
        let mut operands = arguments.iter().filter(|word| !word.text.starts_with(b"-"));
        let has_option = |letters: &[u8]| {
            let options = arguments.iter().map_while(|word| word.text.strip_prefix(b"-"));
            options.filter(|option| !option.starts_with(b"-")).flatten().any(|letter| letters.contains(letter))
        };
        if name == b"cd" {
            self.directory = operands.next().filter(|word| !word.computed).and_then(|word| self.path(&word.text));
        } else if is_among(SHELLS, name) && has_option(b"c") {
            if let Some(script) = operands.next() {
                // A part that is missing must not turn what follows it into a path of its own.
                let text =
                    if script.computed { [b"${}", script.text.as_slice()].concat() } else { script.text.clone() };
                self.script(&text, depth + 1);
            }
        } else if is_among(PROJECT_RUNNERS, name) || (name == b"python" && has_option(b"cm") && !has_option(b"IP")) {
            self.targets.push(Target::ProjectRunner(crate::text::visible(name)));
        } else if (is_among(SHELLS, name) || (is_among(INTERPRETERS, name) && !has_option(b"cemr")))
            && let Some(script) = operands.next()
        {
            self.program(script);
        }
        for word in arguments.iter().filter(|word| !word.computed) {
            let value = word.text.rsplit(|byte| *byte == b'=').next().unwrap_or_default();
            if !value.starts_with(b"-") && value.iter().any(|byte| b"./".contains(byte)) {
                self.targets.extend(self.path(value).map(Target::Argument));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::host::DescribedHost;

    fn read(command: &str) -> Vec<Target> {
        let host = DescribedHost::parse("host", b"os = 'linux'\nhome = '/h'").unwrap();
        let mut found = targets(command.as_bytes(), &AbsPath::new("/t"), &host);
        found.retain(|target| !matches!(target, Target::Argument(_)));
        found
    }

    #[test]
    fn everyday_commands_name_no_program_by_its_path() {
        for command in [
            "less -FRX",
            "git-lfs clean -- %f",
            "f() { cd \"${GIT_PREFIX:-.}\" && git log origin/main.. \"$@\" 2>/dev/null | sed 's/a/b/'; }; f",
            "git branch --merged | grep -v '\\*' | xargs -n 1 git branch -d",
            "perl -pe 's/a/b/'",
        ] {
            assert_eq!(read(command), [], "{command}");
        }
    }

    #[test]
    fn a_path_that_depends_on_the_run_is_not_guessed() {
        for command in ["$TOOLS/x", "cd $(dirname $0) && ./x", "sh hooks/*.sh"] {
            assert_eq!(read(command), [Target::Computed], "{command}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn every_program_has_an_absolute_path(text in r#"([(){}"'`\\$;&|<>#~=/ \n]|sh -c |cd |x|.){0,60}"#) {
            for target in read(&text) {
                prop_assert!(!matches!(target, Target::Program(path) if !path.starts_with(b"/")));
            }
        }
    }
}
