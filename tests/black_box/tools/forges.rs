//! git in a worktree and over ssh, and the GitHub CLI.

use std::os::unix::fs::MetadataExt as _;
use std::process::{Child, Stdio};

use rustix::mount::{UnmountFlags, mount_bind, unmount};

use super::{TOOLS, on_path, start_index, with_tools};
use crate::site::Site;
use crate::support::Requirement::Program;
use crate::support::{Fixture, eventually, have_all};

#[test]
fn git_commits_in_a_worktree_and_cannot_plant_a_hook() {
    with_tools(&[], |f| {
        f.host(
            "git worktree add -q ~/feature; echo '*.log' > ~/.gitignore_global
             git config --global core.excludesFile '~/.gitignore_global'",
        );
        f.cwd = f.home.join("feature");
        f.profile("git").run("echo two > new; touch build.log; git add -A && git commit -qm two").prints("");
        f.host("git -C ~/project show --name-only --format='%an %s' feature").prints("Test two\n\nnew");
        f.run("touch ~/project/.git/hooks/post-commit").is_denied();
        f.run("git config --global alias.st '!planted'").is_denied();
        f.run("cat ~/project/tracked").is_denied();
    });
}

#[test]
fn gh_calls_the_api_with_its_stored_login_and_cannot_change_its_settings() {
    with_tools(&["gh"], |f| {
        f.host(&format!("ln -s {TOOLS}/gh/bin/gh ~/.local/bin; mkdir ~/.config/gh"));
        on_path(f, &[".local/bin"]);
        f.write("../.config/gh/config.yml", "version: '1'\n");
        f.write("../.config/gh/hosts.yml", "packages.test:\n  user: tester\n  oauth_token: made-up\n");
        f.env("GH_HOST", "packages.test").env("GH_NO_UPDATE_NOTIFIER", "1").env("GH_TELEMETRY", "false");
        let site = start_index(f);
        let call = "gh api user --jq .login";
        f.profile("gh").flags(["--set", "github=other.test"]).run(call).exits(1).warns("packages.test");
        assert_eq!(site.log(), "");
        f.flags(["--set", "github=packages.test"]).run(call).prints("tester");
        assert!(site.log().contains("GET /api/v3/user token made-up"), "{}", site.log());
        f.run("gh config set pager planted").exits(1).says("read-only file system");
        f.profile("git").flags([""; 0]).run("cat ~/.config/gh/hosts.yml").is_denied();
    });
}

struct Agent(Child);

impl Drop for Agent {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// A forge that accepts one key, which is in `~/.ssh` and in an agent. Settings in an included file name it `forge`.
fn forge(f: &mut Fixture) -> (Site, Agent, tempfile::TempDir) {
    // ssh finds the home directory there, in the first entry with this id.
    f.host("{ echo \"tester:x:$(id -u):$(id -g)::$HOME:/bin/sh\"; cat /etc/passwd; } > $ROOT/passwd");
    mount_bind(f.root.join("passwd"), "/etc/passwd").unwrap();
    let site = start_index(f);

    // Where ssh-agent puts its socket, which is beneath the sandbox's private `/tmp`.
    let directory = tempfile::tempdir_in("/tmp").unwrap();
    std::os::unix::fs::chown(&directory, Some(f.home.metadata().unwrap().uid()), None).unwrap();
    let socket = directory.path().join("agent");
    let agent = Agent(f.program("ssh-agent").arg("-Da").arg(&socket).stdout(Stdio::null()).spawn().unwrap());
    eventually("the agent listens", || std::os::unix::net::UnixStream::connect(&socket).is_ok());
    f.env("SSH_AUTH_SOCK", socket);

    let setup = "git clone -q --bare . $ROOT/site/app.git; cd $ROOT/site; rm ~/.ssh/id_ed25519
        for key in host ~/.ssh/id_ed25519; do ssh-keygen -qt ed25519 -N '' -f $key; done
        ssh-add -q ~/.ssh/id_ed25519; cp ~/.ssh/id_ed25519.pub authorized
        printf 'HostKey %s\nAuthorizedKeysFile %s\nStrictModes no\n' $PWD/host $PWD/authorized > sshd_config
        cd ~/.ssh; mkdir config.d; echo \"forge.test $(cat $ROOT/site/host.pub)\" > known_hosts
        printf 'Include config.d/*\nControlMaster auto\nControlPath ~/.ssh/%%C\nBatchMode yes\n' > config
        printf 'Host forge\nHostName forge.test\nIdentitiesOnly yes\nIdentityFile ~/.ssh/id_ed25519\n' > config.d/forge
        git -C ~/project remote add origin forge:$ROOT/site/app.git";
    f.host(setup);
    (site, agent, directory)
}

#[test]
fn git_pushes_over_ssh_with_the_agent_and_without_the_keys() {
    if !have_all(&[Program("ssh"), Program("sshd")]) {
        return;
    }
    with_tools(&[], |f| {
        let (site, _agent, _directory) = forge(f);
        f.bare_policy("use \"git\"\nuse \"std/git-ssh\"");
        f.run("git fetch").exits(128).warns("forge.test:22");
        assert_eq!(site.log(), "");

        f.flags(["--set", "ssh_hosts=forge.test:22"]);
        let pushed = f.run("git commit -q --allow-empty -m two && git push -q origin main && git fetch -q").prints("");
        assert_eq!(pushed.stderr, "");
        f.host("git -C $ROOT/site/app.git log --format=%s").prints("two\none");
        f.run("cat ~/.ssh/id_ed25519").is_denied().lacks("PRIVATE");
        f.run("echo >> ~/.ssh/known_hosts").is_denied();
        f.run("SSH_AUTH_SOCK= git fetch").exits(128).says("Permission denied (publickey");

        // The system's settings belong to root, and so seem to belong to `nobody`.
        f.host(
            "mkdir -p $ROOT/ssh/ssh_config.d; cd $ROOT/ssh; touch ssh_config.d/site.conf
             echo 'Include /etc/ssh/ssh_config.d/*.conf' > ssh_config",
        );
        mount_bind(f.root.join("ssh"), "/etc/ssh").unwrap();
        // Any file of root's will do, since ssh checks the owner before it reads.
        mount_bind("/etc/group", "/etc/ssh/ssh_config.d/site.conf").unwrap();
        f.bare_policy("use \"git\"\nuse \"std/git-ssh\"\nread \"/etc/ssh\"");
        if !f.is_bare() {
            f.run("ssh -G forge").exits(255).says("Bad owner");
        }
        f.run("git fetch").prints("");
        unmount("/etc/ssh/ssh_config.d/site.conf", UnmountFlags::empty()).unwrap();

        f.host("echo \"forge.test $(cat ~/.ssh/id_ed25519.pub)\" > ~/.ssh/known_hosts");
        f.run("git fetch").exits(128).says("Host key verification failed");
        f.host("rm ~/.ssh/known_hosts; mkdir ~/.ssh/known_hosts");
        f.run("git fetch").is_refused("known_hosts");
    });
}
