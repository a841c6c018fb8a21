//! Git, with the user's identity, lists, hooks and key.

use std::io::{BufReader, Read as _, Write as _};
use std::process::Stdio;

use super::{INIT, Job, jobs, under};
use crate::servers::{head, serve};
use crate::support::{Fixture, lab};

const SIGNING: Job = Job { setup: "git config --global commit.gpgsign true", ..INIT };
const BRANCH: &str = "git switch -qc topic; echo two > topic; git add -A; git commit -qm topic
                      git switch -q main; echo three > main; git add -A; git commit -qm main; git switch -q topic";

jobs! {
    commit_as_the_identity_for_this_directory: under("shell"),
        "echo two >> notes.txt; git commit -qam two; git log -1 --format='%an %ae'" => "Dev dev@work.example";
    commit_under_a_package_manager_s_profile: under("npm"),
        "git commit -q --allow-empty -m two; git log -1 --format=%ae" => "dev@work.example";
    commit_under_an_agent_s_profile: under("claude-code"),
        "git commit -q --allow-empty -m two; git log -1 --format=%ae" => "dev@work.example";
    stage_everything_but_what_is_ignored_globally: under("shell"),
        "touch new private.key; git add -A; git status -s" => "A  new";
    stage_everything_beside_a_denied_secret: Job { setup: "echo SECRET > apps/web/.env; echo .env > .gitignore; git add -A", ..INIT },
        "touch new private.key; git add -A; git status -s" => "A  new";
    run_a_global_hook_that_is_a_symlink: under("shell"),
        "git commit -q --allow-empty -m two; git log -1 --format=%b" => "Checked: yes";
    diff_through_a_global_driver: under("shell"), "echo two >> notes.txt; git diff | tail -n1" => "+TWO";
    start_a_message_from_the_template: under("shell"),
        "GIT_EDITOR='sed -i 1s/$/because/' git commit -q --allow-empty; git last" => "why: because";
    make_a_repository_from_the_template: under("shell"),
        "cd $(mktemp -d); git init -q; cat .git/info/exclude; rm -r $PWD" => "*.tmp";
    rebase: Job { setup: BRANCH, ..under("shell") }, "git rebase -q main; git log --format=%s" => "topic\nmain\nfirst";
    merge: Job { setup: BRANCH, ..under("git") }, "git merge -q --no-edit main; cat main topic" => "three\ntwo";
    stash_and_collect_garbage: under("shell"),
        "echo two > notes.txt; git stash -q; git gc -q; git stash pop -q; cat notes.txt" => "two";
    sign_and_verify: SIGNING, "git commit -q --allow-empty -m two; git log -1 --format='%G? %GS'" => "G dev@work.example";
    sign_a_tag: SIGNING, "git tag -sm one v1; git tag -v v1 2>&1 | grep -o '^Good'" => "Good";
    commit_from_a_subdirectory: Job { directory: "apps/web", ..INIT },
        "echo two | tee index.txt > ../../notes.txt; git commit -qam two; git show --format=%ae --name-only"
        => "dev@work.example\n\napps/web/index.txt\nnotes.txt";
    sign_from_a_subdirectory: Job { directory: "apps/web", ..SIGNING },
        "git commit -q --allow-empty -m two; git log -1 --format=%G?" => "G";
    commit_from_a_worktree: Job { directory: "../feature", ..under("shell") },
        "echo two > new; git add -A; git commit -qm two; git log -1 --format='%ae %D'" => "dev@work.example HEAD -> feature";
    sign_and_rebase_from_a_worktree: Job { directory: "../feature", ..SIGNING },
        "echo two > new; git add -A; git commit -qm two; git rebase -qf main; git log -1 --format='%s %G?'" => "two G";
}

/// Serves `~/forge` at `http://forge.test:8080`, through git's own CGI program.
fn forge(f: &mut Fixture) {
    f.host(
        "git clone -q --bare . ~/forge/app.git; git -C ~/forge/app.git config http.receivePack true
         git -C ~/forge/app.git branch theirs main; git remote add origin http://forge.test:8080/app.git",
    );
    let mut backend = f.program("git");
    backend.arg("http-backend").env("GIT_PROJECT_ROOT", f.home.join("forge")).env("GIT_HTTP_EXPORT_ALL", "1");
    backend.current_dir(&f.root).stdin(Stdio::piped()).stdout(Stdio::piped());
    let backend = std::sync::Mutex::new(backend);
    serve(&format!("{}:8080", lab::PUBLIC), move |client| {
        let mut client = BufReader::new(client);
        let Some(request) = head(&mut client) else { return };
        let field = |name| request.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
        let words: Vec<_> = request.split([' ', '?']).collect();
        let variables = [
            ("REQUEST_METHOD", words[0]),
            ("PATH_INFO", words[1]),
            ("QUERY_STRING", words[2]),
            ("CONTENT_TYPE", field("Content-Type: ")),
        ];
        let mut program = backend.lock().unwrap().envs(variables).spawn().unwrap();
        let mut body = (&mut client).take(field("Content-Length: ").parse().unwrap_or(0));
        std::io::copy(&mut body, &mut program.stdin.take().unwrap()).unwrap();
        let answer = program.wait_with_output().unwrap().stdout;
        client.get_mut().write_all(&[b"HTTP/1.0 200 OK\r\n".as_slice(), &answer].concat()).unwrap();
    });
}

const FORGE: Job = Job { flags: &["--set", "forges=forge.test:8080"], ..under("git") };
const PUSH: &str =
    "git commit -q --allow-empty -m two; git push -q origin HEAD:new; git ls-remote origin new | cut -f2";

#[test]
fn fetch() {
    FORGE.with(forge, "git fetch -q; git log -1 --format=%s origin/theirs", "first");
}

#[test]
fn push() {
    FORGE.with(forge, PUSH, "refs/heads/new");
}

#[test]
fn push_from_a_worktree() {
    Job { directory: "../feature", ..FORGE }.with(forge, PUSH, "refs/heads/new");
}
