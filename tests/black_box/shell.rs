//! The `shell` profile, in a git checkout inside a home with credentials.

use crate::support::{Fixture, everywhere, have};

fn checkout(f: &mut Fixture) {
    f.repository().host(
        "mkdir -p ~/.ssh ~/.aws ~/.config/gh ~/other; echo notes > ~/other/file
         for store in .ssh/id_ed25519 .aws/credentials .config/gh/hosts.yml .netrc; do echo SECRET > ~/$store; done",
    );
}

#[test]
fn a_c_program_builds_and_runs() {
    if !have("cc") {
        return;
    }
    everywhere(|f| {
        checkout(f);
        f.write("hello.c", "#include <stdio.h>\nint main(void) { return puts(\"hello\") < 0; }\n");
        f.run("cc hello.c && ./a.out").prints("hello");
        f.host("./a.out").prints("hello");
    });
}

#[test]
fn credential_stores_are_unreadable_even_when_the_home_is_granted() {
    everywhere(|f| {
        checkout(f);
        f.run("cat tracked").prints("one");
        f.run("cat ~/.ssh/id_ed25519 ~/.aws/credentials ~/.config/gh/hosts.yml ~/.netrc").is_denied();
        f.bare_policy("use \"shell\"\nread \"~\"");
        f.run("cat ~/other/file").prints("notes");
        f.run("cat ~/.ssh/id_ed25519 ~/.aws/credentials ~/.config/gh/hosts.yml ~/.netrc").is_denied();
    });
}

#[test]
fn nothing_outside_the_project_is_writable() {
    everywhere(|f| {
        checkout(f);
        f.run("echo new > file && cat file").prints("new");
        for path in ["~/.bashrc", "~/.gitconfig", "~/other/file", "../new", "/usr/new", "/etc/new", "/new", "/dev/new"]
        {
            f.run(&format!("echo changed >> {path}")).is_denied();
        }
        let name = f.root.file_name().unwrap().display().to_string();
        f.run(&format!("ls -A /tmp; echo private > /tmp/{name}; cat /tmp/{name}")).prints("private");
        f.host(&format!("test ! -e /tmp/{name}"));
    });
}

#[test]
fn unlisted_variables_are_gone_from_every_process() {
    everywhere(|f| {
        f.env("DEPLOY_KEY", "SECRET").env("GITHUB_TOKEN", "SECRET").env("LC_TIME", "C");
        f.run("env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; true").shows("LC_TIME=C").lacks("SECRET").succeeds();
    });
}
