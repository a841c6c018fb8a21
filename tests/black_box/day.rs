//! A working day in a realistic home. Each job runs outside and then inside, from the same state,
//! under a built-in profile or the one that `init` writes, and must give the same result.

mod agent;
mod git;
mod languages;
mod shells;
mod system;

use std::process::{Child, Stdio};

use rustix::mount::{UnmountFlags, mount_bind, unmount};

use crate::support::Requirement::{self, Program, Root, Tool};
use crate::support::{Fixture, GIT, Launcher, PATH, Ran, TOOLS, User, eventually, have_all, is_picked, lab};

/// Dotfiles behind symlinks, a git identity that depends on the directory, an ssh key, nvm, and a monorepo.
const HOME: &str = r#"
cd ~; mkdir -p .ssh .aws .config .cache .nvm/versions/node Documents bin dotfiles/git/hooks dotfiles/git/template/info
echo SECRET | tee .aws/credentials > Documents/taxes
ssh-keygen -qt ed25519 -N '' -f .ssh/id_ed25519; ssh-add -q .ssh/id_ed25519
echo "dev@work.example $(cat .ssh/id_ed25519.pub)" > dotfiles/git/signers
cat > dotfiles/git/config <<END
[user]
name = Dev
email = dev@home.example
signingKey = ~/.ssh/id_ed25519.pub
[gpg]
format = ssh
[gpg "ssh"]
allowedSignersFile = ~/dotfiles/git/signers
[init]
defaultBranch = main
templateDir = ~/dotfiles/git/template
[core]
excludesFile = ~/.ignored
attributesFile = ~/dotfiles/git/attributes
hooksPath = ~/dotfiles/git/hooks
[commit]
template = ~/dotfiles/git/message
[diff "upper"]
textconv = ~/dotfiles/git/upper
[include]
path = ~/dotfiles/git/aliases
[includeIf "gitdir:~/project/"]
path = ~/dotfiles/git/work
END
cd dotfiles/git
printf '[user]\nemail = dev@work.example\n' > work; printf '[alias]\nlast = log -1 --format=%%s\n' > aliases
echo '*.key' > ignore; echo '*.txt diff=upper' > attributes; echo 'why: ' > message; echo '*.tmp' > template/info/exclude
printf '#!/bin/sh\ntr a-z A-Z < "$1"\n' > upper
printf '#!/bin/sh\nprintf "\\nChecked: yes\\n" >> "$1"\n' > trailer; chmod +x upper trailer; ln -s ../trailer hooks/commit-msg
cd ~; ln -s dotfiles/git/config .gitconfig; ln -s dotfiles/git/ignore .ignored
printf 'alias greet="echo hello from bash"\n. "$HOME/.nvm/nvm.sh"\n' > dotfiles/bashrc; ln -s dotfiles/bashrc .bashrc
echo 'alias greet="echo hello from zsh"' > dotfiles/zshrc; ln -s dotfiles/zshrc .zshrc
mkdir dotfiles/fish; echo 'alias greet="echo hello from fish"' > dotfiles/fish/config.fish; ln -s ../dotfiles/fish .config/fish
echo 'set shiftwidth=3' > dotfiles/vimrc; ln -s dotfiles/vimrc .vimrc
echo 'nvm() { ls "$HOME/.nvm/versions/node"; }' > .nvm/nvm.sh
cd project; git init -q; mkdir -p apps/web packages/util
echo one | tee notes.txt apps/web/index.txt > packages/util/index.txt; git add -A; git commit -qm first
"#;

/// A job, with what it needs.
#[derive(Clone, Copy)]
struct Job<'a> {
    /// `None` for the one that `init` writes, which `run` then finds by itself.
    profile: Option<&'a str>,
    flags: &'a [&'a str],
    needs: &'a [Requirement<'a>],
    /// Runs outside, in the project.
    setup: &'a str,
    /// Relative to the project.
    directory: &'a str,
    /// For the job and its setup. A leading `~` is the home.
    variables: &'a [(&'a str, &'a str)],
    /// Only as an ordinary user and not on `bwrap`, for a job that takes seconds.
    is_slow: bool,
    needs_namespaces: bool,
}

const INIT: Job = Job {
    profile: None,
    flags: &[],
    needs: &[],
    setup: "",
    directory: ".",
    variables: &[],
    is_slow: false,
    needs_namespaces: false,
};

const fn under(profile: &str) -> Job<'_> {
    Job { profile: Some(profile), ..INIT }
}

/// The account and the ssh agent that go with the home.
struct Login(Child);

impl Login {
    fn start(f: &mut Fixture) -> Self {
        // ssh and the JVM find the home there, in the first entry with this id.
        f.host("{ echo \"dev:x:$(id -u):$(id -g)::$HOME:/bin/bash\"; cat /etc/passwd; } > $ROOT/passwd");
        mount_bind(f.root.join("passwd"), "/etc/passwd").unwrap();
        let socket = f.root.join("agent");
        let login = Self(f.program("ssh-agent").arg("-Da").arg(&socket).stdout(Stdio::null()).spawn().unwrap());
        eventually("the agent listens", || std::os::unix::net::UnixStream::connect(&socket).is_ok());
        f.env("SSH_AUTH_SOCK", socket);
        login
    }
}

impl Drop for Login {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
        unmount("/etc/passwd", UnmountFlags::DETACH).unwrap();
    }
}

/// A JVM announces the options that sbxc gives it, for its proxy.
fn result(ran: &Ran) -> (Option<i32>, &str, Vec<&str>) {
    let errors = ran.stderr.lines().filter(|line| !line.starts_with("Picked up JAVA_TOOL_OPTIONS"));
    (ran.status.code(), &ran.stdout, errors.collect())
}

impl Job<'_> {
    /// `script` must succeed with `output`, and say the same on standard error, outside and inside.
    fn gives(self, script: &str, output: &str) {
        self.with(|_| {}, script, output);
    }

    /// `serve` runs after the setup.
    fn with(self, serve: impl Fn(&mut Fixture) + Sync, script: &str, output: &str) {
        self.in_home(|f| {
            serve(f);
            self.compare(f, script, output);
        });
    }

    /// Runs a test in the home, after the setup.
    fn in_home(self, test: impl Fn(&mut Fixture) + Sync) {
        if !have_all(&[&[GIT, Program("ssh-agent")], self.needs].concat()) {
            return;
        }
        let has_root = !self.is_slow && have_all(&[Root]);
        for user in [User::Ordinary].into_iter().chain(has_root.then_some(User::Root)) {
            lab::in_lab(&[&format!("{} forge.test", lab::PUBLIC)], || {
                let f = &mut Fixture::new(Launcher::Native, user);
                let _login = Login::start(f);
                self.prepare(f);
                test(f);
            });
        }
    }

    fn prepare(self, f: &mut Fixture) {
        let home = f.home.display().to_string();
        f.env(
            "PATH",
            format!("{home}/.nvm/versions/node/v24/bin:{home}/.cargo/bin:{home}/sdk/go/bin:{home}/bin:{PATH}"),
        );
        f.env("GIT_AUTHOR_DATE", "@1700000000 +0000").env("GIT_COMMITTER_DATE", "@1700000000 +0000");
        f.env("GITHUB_TOKEN", "SECRET").env("LANG", "C.UTF-8").env("TERM", "dumb");
        for (name, value) in self.variables {
            f.env(name, value.strip_prefix('~').map_or(value.to_string(), |rest| format!("{home}{rest}")));
        }
        f.env("TOOLS", TOOLS).host(HOME);
        if self.needs.iter().any(|need| matches!(need, Tool("node"))) {
            f.host("mkdir ~/.nvm/versions/node/v24; ln -s $TOOLS/node/bin ~/.nvm/versions/node/v24/bin");
        }
        f.host(self.setup);
    }

    fn compare(self, f: &mut Fixture, script: &str, output: &str) {
        if self.profile.is_none() {
            f.sbxc(["init"]).succeeds();
            f.host("git add sandbox.sbx; git commit -qm sandbox");
        }
        // A worktree is a project of its own.
        if self.directory.starts_with("../") {
            f.host(&format!("git worktree add -q {}", self.directory));
            if self.profile.is_none() {
                f.host(&format!("cd {}; $ROOT/sbxc trust", self.directory));
            }
        }
        f.host("cp -a ~ $ROOT/pristine");
        let run = |f: &Fixture, launcher: &[&str]| {
            let restore = "chmod -R u+w ~; find ~ -mindepth 1 -delete; cp -a $ROOT/pristine/. ~";
            f.host(restore);
            let mut command = f.program("env");
            Ran::of(command.current_dir(f.project.join(self.directory)).args(launcher).args(["sh", "-ec", script]))
        };
        let outside = run(f, &[]).prints(output);
        for launcher in
            [Launcher::Native, Launcher::Landlock, Launcher::Bwrap].into_iter().take(if self.is_slow { 2 } else { 3 })
        {
            let is_bare = launcher == Launcher::Landlock;
            if !(is_bare && (self.needs_namespaces || f.user == User::Root))
                && is_picked(launcher)
                && have_all(launcher.requirements())
            {
                (f.launcher, f.in_container) = (launcher, is_bare);
                let start = [f.binary.to_str().unwrap(), "run", "--target", f.target()];
                let inside = run(f, &[&start, self.profile.as_slice(), self.flags, &["--"]].concat());
                assert!(
                    result(&inside) == result(&outside),
                    "{launcher:?}, {:?}: {inside}\n=== outside: {outside}",
                    f.user
                );
            }
        }
    }
}

/// Defines a test for each job.
macro_rules! jobs {
    ($($name:ident: $job:expr, $script:expr => $output:expr;)*) => {
        $(
            #[test]
            fn $name() {
                $job.gives($script, $output);
            }
        )*
    };
}
use jobs;
