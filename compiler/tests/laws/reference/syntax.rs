//! The statements of generated profiles: one on each line, with no escapes or comments.

/// The files of a profile, as their names in `use` and their texts.
pub struct Source {
    pub statements: Vec<Statement>,
    names: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Statement {
    /// The position of its file.
    pub file: usize,
    /// The keywords before the first string, without `override`.
    pub verb: String,
    pub is_override: bool,
    /// The list after the verb.
    pub items: Vec<String>,
    pub except: Vec<String>,
    /// The keywords after the first string.
    pub modifiers: Vec<String>,
    pub block: Vec<Statement>,
}

impl Source {
    pub fn parse(files: &[(&str, &str)]) -> Self {
        let mut statements = Vec::new();
        for (file, (_, text)) in files.iter().enumerate() {
            let text = text.replace(" {", "\n{\n").replace(" }", "\n}");
            let mut in_block = false;
            for line in text.lines().map(str::trim) {
                match line {
                    "" => {}
                    "{" | "}" => in_block = line == "{",
                    _ if in_block => statements
                        .last_mut()
                        .map(|deny: &mut Statement| &mut deny.block)
                        .unwrap()
                        .push(Statement::parse(file, line)),
                    _ => statements.push(Statement::parse(file, line)),
                }
            }
        }
        Self { statements, names: files.iter().map(|(name, _)| (*name).into()).collect() }
    }

    pub fn with_verb<'a>(&'a self, verb: &'a str) -> impl Iterator<Item = &'a Statement> {
        self.statements.iter().filter(move |statement| statement.verb == verb)
    }

    /// Whether `file` uses `other`, directly or through other files.
    pub fn uses(&self, file: usize, other: usize) -> bool {
        self.with_verb("use").filter(|statement| statement.file == file).any(|statement| {
            let used = self.names.iter().position(|name| *name == statement.items[0]).unwrap();
            used == other || self.uses(used, other)
        })
    }
}

impl Statement {
    fn parse(file: usize, line: &str) -> Self {
        let line = line.split(" because ").next().unwrap();
        let (is_override, line) = line.strip_prefix("override ").map_or((false, line), |rest| (true, rest));
        // Keywords and strings alternate between the quotes.
        let mut pieces = line.split('"');
        let verb = pieces.next().unwrap().trim().into();
        let (mut items, mut except, mut modifiers) = (Vec::new(), Vec::new(), Vec::new());
        while let (Some(string), Some(keywords)) = (pieces.next(), pieces.next()) {
            if modifiers.contains(&"except".into()) { &mut except } else { &mut items }.push(string.into());
            modifiers.extend(keywords.split_whitespace().map(String::from));
        }
        Self { file, verb, is_override, items, except, modifiers, block: Vec::new() }
    }

    pub fn has(&self, modifier: &str) -> bool {
        self.modifiers.iter().any(|word| word == modifier)
    }
}
