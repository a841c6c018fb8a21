//! Finds the files that a shell command in a setting runs, as far as its text tells.
//!
//! It reads only part of the shell language. A word that it does not take for a program still counts if it names a file.

use std::collections::BTreeSet;
use std::iter::Peekable;

use crate::host::Host;
use crate::path::AbsPath;

/// How deep `$(…)` and `sh -c` are followed.
const MAX_NESTING: usize = 8;
/// Past this many paths, or words of one command, the rest of a command is not read.
const MAX_TARGETS: usize = 256;
/// How many directories of the tree are kept from a `PATH=` assignment.
const MAX_PATH_ENTRIES: usize = 8;
/// Stands in a word for a part that is not known until the command runs. No setting holds it.
const MISSING: u8 = 0;

/// Words that another command follows.
const PREFIXES: &[&str] = &[
    "!", "{", "command", "do", "elif", "else", "env", "exec", "if", "nice", "nohup", "sudo", "then", "time", "timeout",
    "until", "while", "xargs",
];
const SHELLS: &[&str] = &["sh", "bash", "dash", "fish", "ksh", "zsh"];
const SHELL_OPTIONS: Options = Options { code: "c", valued: "oO", attached: "" };
const INTERPRETERS: &[(&str, Options)] = &[
    (".", Options { code: "", valued: "", attached: "" }),
    ("source", Options { code: "", valued: "", attached: "" }),
    ("lua", Options { code: "e", valued: "l", attached: "" }),
    ("node", Options { code: "ep", valued: "r", attached: "" }),
    ("perl", Options { code: "eE", valued: "I", attached: "CDFMdimx" }),
    ("php", Options { code: "r", valued: "cd", attached: "" }),
    ("pwsh", Options { code: "cC", valued: "", attached: "fFnN" }),
    ("python", Options { code: "cm", valued: "WX", attached: "" }),
    ("ruby", Options { code: "e", valued: "CEIr", attached: "FWix" }),
];
/// Programs that take what to run from the project in the working directory.
const PROJECT_RUNNERS: &[&str] =
    &["bun", "bundle", "bunx", "cargo", "deno", "go", "just", "make", "npm", "npx", "pnpm", "poetry", "uv", "yarn"];

/// Paths are absolute, with symlinks and `..` as written.
#[derive(Debug, PartialEq)]
pub(super) enum Target {
    /// A program, or an interpreter's script.
    Program(Vec<u8>),
    /// Any other word, or part of one, that may be a file.
    Argument(Vec<u8>),
    /// A program whose path is worked out when the command runs.
    Computed,
    /// A program that a wildcard picks from the tree.
    Pattern,
    /// A program that loads code from the working directory.
    ProjectRunner(String),
}

/// The letters of an interpreter's short options.
struct Options {
    /// With one of these, the first operand is not a script's path.
    code: &'static str,
    /// These take the rest of the word, or else the next word.
    valued: &'static str,
    /// These take the rest of the word.
    attached: &'static str,
}

impl Options {
    /// The letters that are given, and the first operand.
    fn read<'w>(&self, arguments: &'w [Word]) -> (Vec<u8>, Option<&'w Word>) {
        let (mut given, mut words) = (Vec::new(), arguments.iter());
        while let Some(word) = words.next() {
            let mut letters = match word.text.as_slice() {
                [b'-', b'-', ..] => continue,
                [b'-' | b'+', letters @ ..] => letters.iter(),
                _ => return (given, Some(word)),
            };
            while let Some(&letter) = letters.next() {
                given.push(letter);
                let is_valued = self.valued.as_bytes().contains(&letter);
                if is_valued && letters.len() == 0 {
                    words.next();
                }
                if is_valued || self.attached.as_bytes().contains(&letter) {
                    break;
                }
            }
        }
        (given, None)
    }

    fn gives_code(&self, given: &[u8]) -> bool {
        self.code.bytes().any(|letter| given.contains(&letter))
    }
}

#[derive(Default)]
struct Word {
    text: Vec<u8>,
    has_wildcard: bool,
}

impl Word {
    fn is_computed(&self) -> bool {
        self.has_wildcard || self.text.contains(&MISSING)
    }

    /// Whether the program is still to come: this is an assignment, a wrapper, or an option or a number of one.
    fn is_prefix(&self) -> bool {
        let text = self.text.as_slice();
        let is_assignment = text.iter().take_while(|byte| **byte != b'/').any(|byte| *byte == b'=');
        let number = match text {
            [number @ .., b's' | b'm' | b'h' | b'd'] => number,
            _ => text,
        };
        let is_number = number.first().is_some_and(u8::is_ascii_digit)
            && number.iter().all(|byte| byte.is_ascii_digit() || *byte == b'.');
        let is_wrapper = is_among(PREFIXES, text.strip_prefix(b"/usr/bin/").unwrap_or(text));
        is_assignment || is_number || is_wrapper || text.starts_with(b"-")
    }
}

/// What a subshell changes for itself alone.
#[derive(Clone)]
struct Shell {
    /// `None` after a `cd` to a computed path.
    directory: Option<Vec<u8>>,
    /// The directories of the tree that the command has put on `PATH`.
    search: Vec<Vec<u8>>,
}

struct Reader<'a> {
    host: &'a dyn Host,
    tree: &'a AbsPath,
    shell: Shell,
    targets: Vec<Target>,
    mentioned: BTreeSet<Vec<u8>>,
}

/// Git starts the command at the top of `tree`.
pub(super) fn targets(command: &[u8], tree: &AbsPath, host: &dyn Host) -> Vec<Target> {
    let shell = Shell { directory: Some(tree.bytes().into()), search: Vec::new() };
    let mut reader = Reader { host, tree, shell, targets: Vec::new(), mentioned: BTreeSet::new() };
    reader.script(command, 0);
    let Reader { mut targets, mut mentioned, .. } = reader;
    mentioned.retain(|path| !targets.iter().any(|target| matches!(target, Target::Program(it) if it == path)));
    targets.extend(mentioned.into_iter().map(Target::Argument));
    targets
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
        if depth > MAX_NESTING {
            return self.targets.push(Target::Computed);
        }
        let mut input = text.iter().copied().peekable();
        let (mut words, mut outer) = (Vec::<Word>::new(), Vec::new());
        // Whether the patterns of a `case` come next.
        let mut in_patterns = false;
        while let Some(&byte) = input.peek() {
            if self.targets.len() + words.len() + outer.len() > MAX_TARGETS {
                return self.targets.push(Target::Computed);
            }
            match byte {
                b' ' | b'\t' | b'<' => drop(input.next()),
                b'#' => drop(take_while(&mut input, |byte| byte != b'\n')),
                b'\n' | b';' | b'&' | b'|' | b'(' | b')' => {
                    input.next();
                    self.command(&std::mem::take(&mut words), depth);
                    match byte {
                        _ if in_patterns => in_patterns = byte != b')',
                        b';' => in_patterns = input.next_if_eq(&b';').is_some(),
                        b'(' => outer.push(self.shell.clone()),
                        b')' => self.shell = outer.pop().unwrap_or_else(|| self.shell.clone()),
                        _ => {}
                    }
                }
                // Where output goes is not run.
                b'>' => {
                    take_while(&mut input, |byte| b">&| \t".contains(&byte));
                    self.word(&mut input, depth);
                }
                _ if in_patterns => in_patterns = self.word(&mut input, depth).text != b"esac",
                _ => {
                    words.push(self.word(&mut input, depth));
                    in_patterns =
                        matches!(words.as_slice(), [.., first, _, last] if first.text == b"case" && last.text == b"in");
                }
            }
        }
        self.command(&words, depth);
    }

    fn subshell(&mut self, text: &[u8], depth: usize) {
        let shell = self.shell.clone();
        self.script(text, depth + 1);
        self.shell = shell;
    }

    fn word(&mut self, input: &mut Peekable<impl Iterator<Item = u8>>, depth: usize) -> Word {
        let (mut word, mut quoted) = (Word::default(), false);
        let append = |word: &mut Word, part: Option<Vec<u8>>| {
            // No path is longer, and a variable could be repeated to fill the memory.
            let part = part.filter(|part| word.text.len() + part.len() < crate::limits::PATH_BYTES);
            word.text.extend(part.unwrap_or_else(|| vec![MISSING]));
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
                b'*' | b'?' | b'[' if !quoted => {
                    word.has_wildcard = true;
                    word.text.push(byte);
                }
                _ => word.text.push(byte),
            }
        }
        word
    }

    /// Only variables that hold a directory are expanded, so no other value reaches a message.
    fn variable(&self, name: &[u8]) -> Option<Vec<u8>> {
        if name == b"PWD" {
            return self.shell.directory.clone();
        }
        let value = self.host.facts().variable(std::str::from_utf8(name).ok()?)?;
        value.starts_with(b"/").then(|| value.to_vec())
    }

    fn output(&mut self, command: &[u8], depth: usize) -> Option<Vec<u8>> {
        match command.trim_ascii() {
            b"pwd" => self.shell.directory.clone(),
            b"git rev-parse --show-toplevel" => Some(self.tree.bytes().into()),
            // Arithmetic.
            _ if command.starts_with(b"(") && command.ends_with(b")") => None,
            _ => {
                self.subshell(command, depth);
                None
            }
        }
    }

    fn path(&self, text: &[u8]) -> Option<Vec<u8>> {
        let path =
            if text.starts_with(b"/") { text.into() } else { [self.shell.directory.as_deref()?, b"/", text].concat() };
        (path.len() < crate::limits::PATH_BYTES && !path.contains(&MISSING)).then_some(path)
    }

    fn is_in_tree(&self, path: &[u8]) -> bool {
        AbsPath::new(path).is_within(self.tree)
    }

    fn program(&mut self, word: &Word) {
        self.targets.push(match self.path(&word.text) {
            Some(path) if !word.has_wildcard => Target::Program(path),
            Some(path) if self.is_in_tree(&path) => Target::Pattern,
            None if word.is_computed() && !word.text.contains(&b'/') => return,
            _ => Target::Computed,
        });
    }

    /// Notes each file that a word may name: as a whole, as an option's value, or as a word of a command in it.
    fn mention(&mut self, word: &[u8]) {
        let value = word.rsplit(|byte| *byte == b'=').take(1);
        let parts = word.split(|byte| b" \t\n=,;&|()<>'\"`".contains(byte));
        for part in [word].into_iter().chain(value).chain(parts).take(MAX_TARGETS) {
            let part = match part {
                [b'-', b'-', ..] => continue,
                [b'-', _, attached @ ..] => attached,
                _ => part,
            };
            if part.is_empty() || part.len() >= crate::limits::PATH_BYTES || part.contains(&MISSING) {
                continue;
            }
            // A `cd` may have failed, or have held for less of the command than it seems to.
            let is_at_top = part.contains(&b'/') || matches!(self.host.stat(&self.tree.join(part)), Ok(Some(_)));
            let from_top = self.tree.spell(part);
            let from_here = self.path(part).filter(|path| *path != from_top);
            if self.mentioned.len() < MAX_TARGETS {
                self.mentioned.extend(from_here.into_iter().chain(is_at_top.then_some(from_top)));
            }
        }
    }

    fn command(&mut self, words: &[Word], depth: usize) {
        let (before, rest) = words.split_at(words.iter().take_while(|word| word.is_prefix()).count());
        for (index, word) in words.iter().enumerate() {
            if let Some(list) = word.text.strip_prefix(b"PATH=") {
                let entries = list.split(|byte| *byte == b':').filter_map(|entry| self.path(entry));
                self.shell.search = entries.filter(|path| self.is_in_tree(path)).take(MAX_PATH_ENTRIES).collect();
            } else if index != before.len() || word.text.contains(&b'/') {
                self.mention(&word.text);
            }
        }
        let Some((program, arguments)) = rest.split_first() else { return };
        let name = program.text.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        if program.text.contains(&b'/') {
            self.program(program);
        } else if !program.is_computed() && name != b"export" && name != b"." {
            let places = self.shell.search.iter().map(|directory| [directory.as_slice(), b"/", name].concat());
            self.targets.extend(places.map(Target::Program));
        }
        let name = if name.starts_with(b"python") { b"python" } else { name };
        if name == b"cd" {
            let operand = arguments.iter().find(|word| !word.text.starts_with(b"-"));
            self.shell.directory = operand.filter(|word| !word.is_computed()).and_then(|word| self.path(&word.text));
        } else if name == b"eval" {
            let texts: Vec<_> = arguments.iter().map(|word| word.text.as_slice()).collect();
            self.script(&texts.join(&b' '), depth + 1);
        } else if is_among(PROJECT_RUNNERS, name) {
            self.targets.push(Target::ProjectRunner(crate::text::visible(name)));
        } else if is_among(SHELLS, name) {
            match SHELL_OPTIONS.read(arguments) {
                (given, Some(code)) if SHELL_OPTIONS.gives_code(&given) => self.subshell(&code.text, depth),
                (_, Some(script)) => self.program(script),
                (_, None) => {}
            }
        } else if let Some((_, options)) = INTERPRETERS.iter().find(|(known, _)| known.as_bytes() == name) {
            let (given, operand) = options.read(arguments);
            if !options.gives_code(&given) {
                if let Some(script) = operand {
                    self.program(script);
                }
            } else if name == b"python" && !given.iter().any(|letter| b"IP".contains(letter)) {
                self.targets.push(Target::ProjectRunner(crate::text::visible(name)));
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
        for command in ["$TOOLS/x", "cd $(dirname $0) && ./x", "sh /hooks/*.sh"] {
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
