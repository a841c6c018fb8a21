//! Every spelling of the language, and the tree that it parses to.

use sbxc_grammar::ast::{Binding, Kind, Part, Requests, Statement, Str};
use sbxc_grammar::parse;

/// Each source, and its outline.
const SPELLINGS: &[(&str, &str)] = &[
    ("sbx 1", "Version 1"),
    (r#"use "std/system""#, "Use [std/system]"),
    (r#"when linux { use "./a.sbx" }"#, "When Linux {Use [./a.sbx]}"),
    ("when macos {\n  allow keychain\n  allow nesting\n}", "When Macos {AllowKeychain; AllowNesting}"),
    ("param a", "Param a []"),
    (r#"param a = "b""#, "Param a [b]"),
    (r#"let a = "b""#, "Let a [b]"),
    ("let a = env B", "Let a env B split [] or []"),
    (r#"let a = env B or "c""#, "Let a env B split [] or [c]"),
    (r#"let a = env B split ":" or "c""#, "Let a env B split [:] or [c]"),
    (r#"read "a", "b" except "c", "d""#, "Read [a, b] except [c, d]"),
    (r#"read "a" required"#, "Read [a] except [] Required"),
    (r#"write "a" materialise"#, "Write [a] except [] Materialise"),
    (r#"write "a" materialize"#, "Write [a] except [] Materialise"),
    (r#"scratch "a", "b""#, "Scratch [a, b]"),
    ("git settings", "GitSettings"),
    (r#"scratch default "a""#, "DefaultScratch [a]"),
    (r#"git read "a""#, "Git Read [a] worktrees false"),
    (r#"git write "a" with worktrees"#, "Git Write [a] worktrees true"),
    (r#"device "a""#, "Device [a]"),
    (r#"socket "a" required"#, "Socket [a] Required"),
    (r#"protect "a" existing sealed"#, "Protect [a] Existing Sealed"),
    (r#"deny "a", "b""#, "Deny [a, b]"),
    (r#"deny "a" materialise { write "b" }"#, "Deny [a] Materialise {Write [b] except []}"),
    (r#"deny "a" { expose "b" or warn }"#, "Deny [a] {Expose [b] refuse false because []}"),
    (r#"deny "a" { expose "b" or refuse because "c" }"#, "Deny [a] {Expose [b] refuse true because [c]}"),
    (r#"deny glob "**/a" except "b""#, "Deny glob [**/a] except [b]"),
    (r#"protect glob "[a-z]?""#, "Protect glob [[a-z]?] except []"),
    (r#"override read "a" because "b""#, "Read [a] except [] overriding [b]"),
    (r#"override write "a" because "b""#, "Write [a] except [] overriding [b]"),
    (r#"override expose "a" or warn because "b""#, "Expose [a] refuse false because [b] overriding [b]"),
    (r#"override socket "a" because "b""#, "Socket [a] overriding [b]"),
    (r#"override env keep "A" because "b""#, "EnvKeep [A] overriding [b]"),
    (r#"env keep "A", "B*""#, "EnvKeep [A, B*]"),
    (r#"env drop "A""#, "EnvDrop [A]"),
    (r#"env set A = "b""#, "EnvSet A [b] default false"),
    (r#"env default A = "b""#, "EnvSet A [b] default true"),
    (r#"connect "a:443", "*.b""#, "Connect [a:443, *.b]"),
    ("connect any", "ConnectAny"),
    (r#"deny connect "a""#, "DenyConnect [a]"),
    (r#"request GET, HEAD "a/**", "b""#, "Request GET HEAD [a/**, b]"),
    (r#"deny request any "*/a""#, "DenyRequest any [*/a]"),
    (r#"expect cannot request POST "a/b""#, "Expect false POST [a/b]"),
    (r#"secret A for "a", "b""#, "Secret A file [] after [] for [a, b]"),
    (r#"secret A from file "f" for "a" only"#, "Secret A file [f] after [] for [a] Only"),
    (
        r#"secret A from file "f" after "t=" for "a" required only"#,
        "Secret A file [f] after [t=] for [a] Required Only",
    ),
    ("listen 3000, 4000", "Listen [3000, 4000]"),
    (r#"ask connect "*", "b""#, "AskConnect [*, b]"),
    (r#"ask read "a""#, "Ask Read [a]"),
    (r#"ask write "a", "b""#, "Ask Write [a, b]"),
    (r#"journal ".", "b""#, "Journal [., b]"),
    ("allow debugging", "AllowDebugging"),
    (r#"allow mach "a", "b""#, "Allow Mach [a, b]"),
    (r#"allow mach register "a.*""#, "Allow MachRegister [a.*]"),
    (r#"allow shm "a""#, "Allow Shm [a]"),
    (r#"allow shm read "a""#, "Allow ShmRead [a]"),
    ("allow loopback", "AllowLoopback"),
    ("env set A = scratch", "EnvSet A scratch []"),
    (r#"env default A = scratch "a""#, "EnvSet A scratch [a]"),
    (r#"limit time "30s""#, "LimitTime [30s]"),
    ("limit files 1024", "LimitFiles 1024"),
    (r#"limit memory "2G""#, "LimitMemory [2G]"),
    (r#"limit scratch "1G""#, "LimitScratch [1G]"),
    ("limit cpu 2", "LimitCpu 2"),
    ("limit processes 512", "LimitProcesses 512"),
    (r#"expect can read "a""#, "Expect true Path(Read) [a]"),
    (r#"expect cannot write "a", "b""#, "Expect false Path(Write) [a, b]"),
    (r#"expect can socket "a""#, "Expect true Socket [a]"),
    (r#"expect cannot connect "a:1""#, "Expect false Connect [a:1]"),
    (r#"expect cannot env "A""#, "Expect false Env [A]"),
    ("# a\nscratch \"b\", # c\n  \"#d\" # e\n\nconnect any", "Scratch [b, #d]; ConnectAny"),
    (r#"scratch "~/${a}/b""#, "Scratch [~/<a>/b]"),
    (r#"scratch "\\\"\$\n\t\u{e9}\xff""#, "Scratch [%5c%22%24%0a%09%c3%a9%ff]"),
];

fn list<'a>(strings: impl IntoIterator<Item = &'a Str>) -> String {
    let part = |part: &Part| match part {
        Part::Plain(text) => text.clone(),
        Part::Escaped(bytes) => bytes.iter().map(|byte| format!("%{byte:02x}")).collect(),
        Part::Variable(name) => format!("<{}>", name.value),
    };
    let strings: Vec<String> = strings.into_iter().map(|string| string.value.iter().map(part).collect()).collect();
    format!("[{}]", strings.join(", "))
}

fn requests(Requests { methods, patterns }: &Requests) -> String {
    let names = methods.as_ref().map_or(vec!["any"], |names| names.iter().map(|name| name.value.as_str()).collect());
    format!("{} {}", names.join(" "), list(patterns))
}

fn head(kind: &Kind) -> String {
    match kind {
        Kind::Version(number) => format!("Version {}", number.value),
        Kind::Use(name) => format!("Use {}", list([name])),
        Kind::When(system) => format!("When {system:?}"),
        Kind::Param { name, default } => format!("Param {} {}", name.value, list(default)),
        Kind::Let { name, value: Binding::Text(text) } => format!("Let {} {}", name.value, list([text])),
        Kind::Let { name, value: Binding::Env { variable, split, default } } => {
            format!("Let {} env {} split {} or {}", name.value, variable.value, list(split), list(default))
        }
        Kind::Grant { mode, paths, except } => format!("{mode:?} {} except {}", list(paths), list(except)),
        Kind::GitSettings => "GitSettings".into(),
        Kind::DefaultScratch(paths) => format!("DefaultScratch {}", list(paths)),
        Kind::Scratch(paths) => format!("Scratch {}", list(paths)),
        Kind::Git { mode, path, worktrees } => format!("Git {mode:?} {} worktrees {worktrees}", list([path])),
        Kind::Device(paths) => format!("Device {}", list(paths)),
        Kind::Socket(paths) => format!("Socket {}", list(paths)),
        Kind::Expose { path, refuse, because } => {
            format!("Expose {} refuse {refuse} because {}", list([path]), list(because))
        }
        Kind::Cap { kind, paths } => format!("{kind:?} {}", list(paths)),
        Kind::Glob { kind, patterns, except } => format!("{kind:?} glob {} except {}", list(patterns), list(except)),
        Kind::EnvKeep(names) => format!("EnvKeep {}", list(names)),
        Kind::EnvDrop(names) => format!("EnvDrop {}", list(names)),
        Kind::EnvSet { name, value, in_scratch: true, .. } => {
            format!("EnvSet {} scratch {}", name.value, list([value]))
        }
        Kind::EnvSet { name, value, only_default, .. } => {
            format!("EnvSet {} {} default {only_default}", name.value, list([value]))
        }
        Kind::Connect(hosts) => format!("Connect {}", list(hosts)),
        Kind::DenyConnect(hosts) => format!("DenyConnect {}", list(hosts)),
        Kind::Request(written) => format!("Request {}", requests(written)),
        Kind::DenyRequest(written) => format!("DenyRequest {}", requests(written)),
        Kind::ExpectRequest { can, requests: written } => format!("Expect {can} {}", requests(written)),
        Kind::Secret(it) => {
            format!(
                "Secret {} file {} after {} for {}",
                it.name.value,
                list(&it.file),
                list(&it.after),
                list(&it.hosts)
            )
        }
        Kind::Listen(ports) => format!("Listen {:?}", ports.iter().map(|port| port.value).collect::<Vec<_>>()),
        Kind::AskPaths { mode, paths } => format!("Ask {mode:?} {}", list(paths)),
        Kind::AskConnect(hosts) => format!("AskConnect {}", list(hosts)),
        Kind::Journal(paths) => format!("Journal {}", list(paths)),
        Kind::AllowService(kind, names) => format!("Allow {kind:?} {}", list(names)),
        Kind::LimitTime(duration) => format!("LimitTime {}", list([duration])),
        Kind::LimitFiles(number) => format!("LimitFiles {}", number.value),
        Kind::LimitMemory(size) => format!("LimitMemory {}", list([size])),
        Kind::LimitScratch(size) => format!("LimitScratch {}", list([size])),
        Kind::LimitCpu(number) => format!("LimitCpu {}", number.value),
        Kind::LimitProcesses(number) => format!("LimitProcesses {}", number.value),
        Kind::Expect { can, subject, items } => format!("Expect {can} {subject:?} {}", list(items)),
        Kind::ConnectAny | Kind::AllowNesting | Kind::AllowDebugging | Kind::AllowKeychain | Kind::AllowLoopback => {
            format!("{kind:?}")
        }
    }
}

/// The tree without its spans.
fn outline(statements: &[Statement]) -> String {
    let one = |statement: &Statement| {
        let mut words = vec![head(&statement.kind)];
        words.extend(statement.modifiers.iter().map(|modifier| format!("{:?}", modifier.value)));
        words.extend(statement.overriding.iter().map(|reason| format!("overriding {}", list([reason]))));
        words.extend(statement.body.iter().map(|body| format!("{{{}}}", outline(body))));
        words.join(" ")
    };
    statements.iter().map(one).collect::<Vec<_>>().join("; ")
}

#[test]
fn every_spelling_parses_to_its_tree() {
    for (source, expected) in SPELLINGS {
        let (statements, errors) = parse(source);
        assert_eq!((outline(&statements).as_str(), errors), (*expected, Vec::new()), "{source}");
    }
}
