//! Times whole processes against each other. Only a ratio from one run means anything.

#![allow(dead_code, reason = "each benchmark uses a part of it")]

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

/// A throw-away home with a project in it.
pub struct Home {
    directory: tempfile::TempDir,
    pub project: PathBuf,
}

impl Home {
    pub fn new() -> Self {
        let directory = tempfile::tempdir_in("/var/tmp").unwrap();
        let project = directory.path().join("project");
        std::fs::create_dir(&project).unwrap();
        Self { directory, project }
    }

    /// With 100 entries, among them credentials and the tools' own directories, and a repository as the project.
    pub fn lived_in() -> Self {
        let home = Self::new();
        home.shell(
            "git config --global user.name You; git config --global user.email you@example.com
             git init -q; mkdir src; touch README.md package.json src/main.js; git add .; git commit -qm first
             cd ~; mkdir -p .ssh .aws .config/gh .config/git .local/bin .local/share .cache .npm .claude/projects
             touch .ssh/id .aws/credentials .netrc .npmrc .bash_history .claude.json .claude/settings.json
             mkdir $(seq -f dir%g 43); touch $(seq -f file%g 44)",
        );
        assert_eq!(home.path().read_dir().unwrap().count(), 100);
        home
    }

    pub fn shell(&self, script: &str) {
        assert!(self.command("sh").args(["-ec", script]).status().unwrap().success(), "{script} failed");
    }

    /// Puts 300,000 empty files into the project.
    pub fn fill_project(&self) {
        self.shell("for d in $(seq 300); do mkdir $d; (cd $d; seq 1000 | xargs touch); done");
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("HOME", self.path()).env("PATH", "/usr/bin:/bin").current_dir(&self.project);
        command.stdin(Stdio::null()).stdout(Stdio::null());
        command
    }

    pub fn sbxc(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(env!("CARGO_BIN_EXE_sbxc"));
        command.args(arguments);
        command
    }

    /// Saves a profile outside the project, and returns its path.
    pub fn profile(&self, name: &str, text: &str) -> String {
        let path = self.path().join(format!("{name}.sbx"));
        std::fs::write(&path, text).unwrap();
        path.display().to_string()
    }

    /// Makes that many directories in the project, and gives a profile's lines that deny them.
    pub fn denied_directories(&self, count: usize) -> String {
        let deny = |number| {
            std::fs::create_dir_all(self.project.join(format!("d{number}"))).unwrap();
            format!("deny \"d{number}\"\n")
        };
        (0..count).map(deny).collect()
    }
}

/// The median milliseconds of each command. They take turns, so that noise falls on all alike.
pub fn medians<const N: usize>(rounds: usize, mut commands: [Command; N]) -> [f64; N] {
    let mut samples = [(); N].map(|()| Vec::new());
    for round in 0..=rounds {
        for (command, samples) in commands.iter_mut().zip(&mut samples) {
            let start = Instant::now();
            assert!(command.status().unwrap().success(), "{command:?} failed");
            // The first round warms the caches.
            if round > 0 {
                samples.push(start.elapsed().as_secs_f64() * 1000.0);
            }
        }
    }
    samples.map(median)
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// Of a process that is still running.
pub fn peak_memory(child: &Child) -> String {
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
    status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap().trim().into()
}

pub fn report(what: &str, ours: f64, baseline: &str, theirs: f64) {
    println!("{what:44} {ours:9.2} ms  {:7.3}x {baseline} ({theirs:.2} ms)", ours / theirs);
}
