//! Which of a run's files something outside the sandbox would run, or take commands from.

use sbxc_compiler::host::Host as _;
use sbxc_compiler::lint::places_that_run_later;
use sbxc_compiler::locate::Locator;
use sbxc_compiler::path::{AbsPath, components};
use sbxc_grammar::ast::{Kind, Part};

use super::Project;
use super::generated::is_generated;
use crate::journal::{Change, ChangeKind, Version};
use crate::profiles::BUILT_IN;

const UNASKED: &str = "a tool runs or obeys it without asking";

/// Each stands for that path in any directory, and for all beneath it.
const KNOWN: [(&str, &str); 4] = [
    (".git/hooks .git/config .git/config.worktree .gitmodules .gitattributes", "git runs or obeys it"),
    ("sandbox.sbx AGENTS.md CLAUDE.md GEMINI.md", "it governs a later run"),
    (".github/workflows .github/actions .gitlab-ci.yml .circleci Jenkinsfile", "CI runs it"),
    (
        "package.json Makefile GNUmakefile makefile justfile Justfile CMakeLists.txt meson.build configure Cargo.toml build.rs \
         setup.py pyproject.toml conftest.py tox.ini noxfile.py sitecustomize.py Gemfile Rakefile pom.xml build.gradle \
         build.gradle.kts settings.gradle settings.gradle.kts gradlew mvnw Dockerfile compose.yaml docker-compose.yml",
        "a build or an install runs it",
    ),
];

pub(super) struct RunsLater<'a> {
    project: &'a Project,
    /// With a slash at each end.
    names: Vec<(String, &'static str)>,
    places: Vec<AbsPath>,
}

impl<'a> RunsLater<'a> {
    pub fn new(project: &'a Project) -> Self {
        let known = KNOWN.iter().flat_map(|(names, why)| names.split_whitespace().map(move |name| (name.into(), *why)));
        let names = known
            .chain(autorun().into_iter().map(|name| (name, UNASKED)))
            .map(|(name, why)| (format!("/{name}/"), why));
        let mut locator = Locator::new(&project.machine);
        let places = places_that_run_later(project.machine.facts()).filter_map(|it| locator.locate(&it).ok());
        // With `.` on `PATH`, every file would count.
        let places = places.map(|found| found.route.path).filter(|place| !project.path.is_within(place)).collect();
        Self { project, names: names.collect(), places }
    }

    pub fn why(&self, change: &Change) -> Option<&'static str> {
        let after = change.after.as_ref().filter(|it| !it.kind().is_dir() || change.kind == ChangeKind::Moved)?;
        let spelled = self.project.spell(&change.path);
        // Names below `.git` or `.github` do not count as generated: a CI action can be called `build`.
        let above = components(&spelled).rev().skip(1).collect::<Vec<_>>();
        let is_in_generated =
            above.iter().rev().take_while(|name| !name.starts_with(b".git")).any(|name| is_generated(name));
        if self.places.iter().any(|place| change.path.is_within(place)) {
            return Some("your shell or session runs it");
        } else if is_in_generated
            || (spelled.ends_with(b".sample") && above.first().is_some_and(|name| *name == b"hooks"))
        {
            return None;
        }
        let enclosed = [b"/", &*spelled, b"/"].concat();
        // A moved directory or a symlink can bring what lies beneath it.
        let leads_to = |name: &str| {
            !after.kind().is_file() && name.as_bytes().starts_with(&[b"/", change.path.name(), b"/"].concat())
        };
        let named = self
            .names
            .iter()
            .find(|(name, _)| memchr::memmem::find(&enclosed, name.as_bytes()).is_some() || leads_to(name));
        let is_program = |file: &Version| file.kind().is_file() && file.permissions() & 0o111 != 0;
        named.map(|(_, why)| *why).or(is_program(after).then_some("it is executable"))
    }
}

/// The names that `std/autorun` protects.
fn autorun() -> Vec<String> {
    let text = BUILT_IN.iter().find(|(name, _)| *name == "std/autorun").map_or("", |(_, text)| text);
    let caps = sbxc_grammar::parse(text).0.into_iter().flat_map(|statement| match statement.kind {
        Kind::Cap { paths, .. } => paths,
        _ => Vec::new(),
    });
    caps.flat_map(|path| path.value)
        .filter_map(|part| if let Part::Plain(name) = part { Some(name) } else { None })
        .collect()
}
