//! A generated tree and profile, and what the compiler makes of them.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;

use sbxc_compiler::backend::grade::Grade;
use sbxc_compiler::backend::{self, LaunchFacts, Lowered, Options, Target};
use sbxc_compiler::diagnostic::Report;
use sbxc_compiler::host::DescribedHost;
use sbxc_compiler::ir::PathRule;
use sbxc_compiler::load::{Entry, Library};
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::resolve::Inputs;
use sbxc_compiler::verify::Verified;

use crate::probe;
use crate::reference::machine::Node;
use crate::reference::syntax::Source;
use crate::rng::Rng;
use crate::tree::{NAMES, Tree, join};

/// What the probe needs to start.
const SYSTEM: &str = r#"read "/usr", "/lib", "/lib64", "/etc/ld.so.cache", "/nix/store", "../../probe""#;

pub struct Case {
    pub tree: Tree,
    /// The statements of the profile, and of the file that it uses.
    pub files: [Vec<String>; 2],
}

/// What the compiler says of a case.
pub struct Compiled {
    pub host: DescribedHost,
    pub policy: Verified,
    pub lowered: Lowered,
}

impl Compiled {
    pub fn has_broker(&self) -> bool {
        self.lowered.artifact.broker().is_some()
    }

    /// The paths of the grants that are graded `narrower`.
    pub fn narrower(&self) -> BTreeSet<PathBuf> {
        let grants = self.policy.grants.iter().enumerate();
        let narrower = grants.filter(|(id, _)| self.lowered.grades.of(PathRule::Grant(*id)) == Grade::Narrower);
        narrower.map(|(_, grant)| grant.route.path.to_string().into()).collect()
    }
}

impl Case {
    /// Only the broker can seal a cap in a writable tree, so with it most cases have both.
    pub fn generate(seed: u64, for_broker: bool) -> Self {
        let mut rng = Rng(seed);
        let mut case = Self { tree: Tree::generate(&mut rng), files: Default::default() };
        let (read, write) = (Some("read \".\""), Some("write \".\""));
        case.files[0]
            .extend(rng.pick(&if for_broker { [read, write, write] } else { [None, read, write] }).map(String::from));
        // Most random profiles contradict themselves, so only a few keep a statement that does.
        let keeps_errors = rng.one_in(12);
        let root = AbsPath::new("/var/tmp/case");
        let host = case.host(&root);
        let mut generator = StatementGenerator { rng, tree: case.tree.clone(), capped: Vec::new(), seals: for_broker };
        for _ in 0..2 + generator.rng.below(8) {
            let (file, statement) = generator.statement();
            case.files[file].push(statement);
            if !keeps_errors && case.verify(&host).is_none() {
                case.files[file].pop();
            }
        }
        case
    }

    pub fn profile(&self) -> String {
        let base = "use \"./base.sbx\"";
        format!("{base}\n{SYSTEM}\nenv keep \"{}\"\n{}\n", probe::VARIABLE, self.files[0].join("\n"))
    }

    pub fn base(&self) -> String {
        self.files[1].join("\n") + "\n"
    }

    /// As the second evaluator reads it.
    pub fn source(&self) -> Source {
        Source::parse(&[("./profile.sbx", &self.profile()), ("./base.sbx", &self.base())])
    }

    /// `None` if the profile is rejected. Landlock alone can hold few of them in full, so there the
    /// rules that are unenforced are let through.
    pub fn compile(&self, root: &AbsPath, target: Target, offers_broker: bool) -> Option<Compiled> {
        let (host, mut report) = (self.host(root), Report::default());
        let policy = self.verify(&host)?;
        let options =
            Options { target, standalone: false, launch: LaunchFacts { offers_broker, ..LaunchFacts::default() } };
        let Some(lowered) = backend::lower(&policy, &host, &options, &mut report) else {
            panic!("{self}cannot be lowered: {:?}", report.finish());
        };
        lowered.grades.check(&policy, target.name(), target == Target::Landlock && !offers_broker, &mut report);
        (!report.has_errors()).then_some(Compiled { host, policy, lowered })
    }

    fn verify(&self, host: &DescribedHost) -> Option<Verified> {
        let files = format!("os = 'linux'\nhome = '/'\n[contents]\n'/base.sbx' = '''{}'''", self.base());
        let files = format!("{files}\n'/profile.sbx' = '''{}'''", self.profile());
        let library = Library { machine: &describe(&files), built_in: &[], trees: &[] };
        let inputs = Inputs { foreign: true, ..Inputs::default() };
        sbxc_compiler::compile(&Entry::Named("/profile.sbx".into()), library, host, &inputs, &mut Report::default())
    }

    /// A host that has the tree where a fixture at `root` would.
    fn host(&self, root: &AbsPath) -> DescribedHost {
        let project = format!("{root}/home/project");
        let (mut directories, mut files, mut links) = (Vec::new(), Vec::new(), String::new());
        for (path, node) in self.tree.placed(&project).0 {
            let path = join(&project, &path);
            match node {
                Node::Directory => directories.push(path),
                Node::File(_) => files.push(path),
                Node::Link(target) => links += &format!("{path:?} = {target:?}\n"),
            }
        }
        describe(&format!(
            "os = 'linux'\nhome = '{root}/home'\nlandlock = 6\ndirs = {directories:?}\nfiles = {files:?}\n[links]\n{links}"
        ))
    }
}

fn describe(toml: &str) -> DescribedHost {
    DescribedHost::parse("host.toml", toml.as_bytes()).unwrap()
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n--- profile\n{}\n--- base\n{}---\n", self.tree, self.files[0].join("\n"), self.base())
    }
}

struct StatementGenerator {
    rng: Rng,
    tree: Tree,
    /// What the used file caps, for overrides to aim at.
    capped: Vec<String>,
    seals: bool,
}

impl StatementGenerator {
    /// A path of the tree; now and then one that is absent, or that lies past a link or a file.
    fn path(&mut self) -> String {
        let mut path = self.tree.any(&mut self.rng);
        while self.rng.one_in(4) {
            path = join(&path, self.rng.pick(&NAMES));
        }
        path
    }

    fn directory(&mut self) -> String {
        let mut tries = [self.path(), self.path(), self.path()].into_iter();
        tries.find(|path| !matches!(self.tree.0.get(path), Some(Node::File(_)))).unwrap_or_else(|| "new".into())
    }

    /// A path relative to `directory`.
    fn beneath(&mut self, directory: &str) -> String {
        let prefix = if directory == "." { String::new() } else { format!("{directory}/") };
        let inside: Vec<_> = self.tree.0.keys().filter_map(|path| path.strip_prefix(&prefix)).collect();
        match self.rng.below(8) {
            _ if inside.is_empty() => self.rng.pick(&NAMES).into(),
            0 => self.rng.pick(&NAMES).into(),
            1 => join(self.rng.pick(&inside), self.rng.pick(&NAMES)),
            _ => self.rng.pick(&inside).into(),
        }
    }

    fn mode(&mut self) -> &'static str {
        self.rng.pick(&["read", "write"])
    }

    /// What a `deny` block or an override says of `written`, which stands for `path`.
    fn opening(&mut self, written: &str, path: &str) -> String {
        let is_file = matches!(self.tree.0.get(path), Some(Node::File(_)));
        match self.rng.below(6) {
            0 if is_file => format!("expose {written:?} or refuse"),
            0 | 1 => format!("expose {written:?} or warn"),
            _ => format!("{} {written:?}", self.mode()),
        }
    }

    fn cap(&mut self, file: usize, keyword: &str, path: &str) -> String {
        if file == 1 {
            self.capped.push(path.into());
        }
        format!(
            "{keyword} {path:?}{}{}",
            self.rng.pick(&["", "", "", " existing", " existing", " materialise"]),
            self.seal()
        )
    }

    fn seal(&mut self) -> &'static str {
        if self.seals && self.rng.one_in(6) { " sealed" } else { "" }
    }

    /// A statement, and the file that it goes in.
    fn statement(&mut self) -> (usize, String) {
        let file = self.rng.below(2);
        let statement = match self.rng.below(18) {
            0..=2 => format!("{} {:?}", self.mode(), self.path()),
            3 | 4 => {
                let path = if self.rng.one_in(3) { ".".into() } else { self.directory() };
                format!("{} {path:?} except {:?}", self.mode(), join(&path, &self.beneath(&path)))
            }
            5 => format!("write {:?} materialise", self.directory()),
            6 => format!("scratch {:?}", self.directory()),
            7..=10 => {
                let (keyword, path) = (self.rng.pick(&["deny", "protect"]), self.path());
                self.cap(file, keyword, &path)
            }
            11..=13 => {
                let path = self.directory();
                let mut block = String::new();
                for _ in 0..=self.rng.below(2) {
                    let inside = self.beneath(&path);
                    block += &format!("  {}\n", self.opening(&inside, &join(&path, &inside)));
                }
                format!("{} {{\n{block}}}", self.cap(file, "deny", &path))
            }
            14 => {
                let pattern = self.rng.pick(&["**/*.env", "*/[ab]", "**/c", "a/*", "?/**/b"]);
                let except = self.rng.pick(&["", "", " except \"**/b\"", " except \"a\""]);
                format!("{} glob {pattern:?}{except}{}", self.rng.pick(&["deny", "protect"]), self.seal())
            }
            _ => {
                let root = if self.capped.is_empty() { ".".into() } else { self.rng.pick(&self.capped) };
                let path = if self.rng.one_in(4) { root } else { join(&root, &self.beneath(&root)) };
                return (0, format!("override {} because \"a test\"", self.opening(&path, &path)));
            }
        };
        (file, statement)
    }
}
