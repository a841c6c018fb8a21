//! Each route to a capped name.

use super::{CAPS, capped, listing, python};
use crate::support::{Requirement::Program, require, under_broker, under_mounts_with_broker};

#[test]
fn no_call_creates_a_capped_name() {
    under_broker(|f| {
        capped(f).host("mkdir .claude sub; echo x > file");
        let routes = [
            "echo x > $n",
            ": >> $n",
            "mkdir $n",
            "mkfifo $n",
            "ln -s file $n",
            "ln file $n",
            "cp file other; mv other $n",
            "t=$(mktemp); mv $t $n",
            "ln -sf $n link; echo x > link",
            "ln -sfn $PWD /tmp/link; echo x > /tmp/link/$n",
            "echo x > sub/../$n",
            "echo x > /proc/self/cwd/$n",
            "exec 5< .; echo x > /dev/fd/5/$n",
        ];
        for route in routes {
            f.run(&format!("n=free; {route}; rm -r free")).succeeds().lacks("sbxc: warning");
            let attempts = format!(
                "for n in .mcp.json .claude/settings.json .vscode sub/a.pem; do ({route}) && exit 0; done; exit 1"
            );
            f.run(&attempts).is_denied().warns("a.pem`");
        }
        f.host("rm -f link other");
        assert_eq!(listing(f), ".claude file kept sub");
    });
}

#[test]
fn nor_does_a_socket_or_a_file_that_had_no_name() {
    under_broker(|f| {
        let bind = |name: &str| format!("import socket; socket.socket(socket.AF_UNIX).bind('{name}')");
        let link = |name: &str| {
            format!(
                "import os; f = os.open('.', os.O_TMPFILE | os.O_WRONLY); os.link(str(f), '{name}', src_dir_fd=os.open('/proc/self/fd', 0))"
            )
        };
        for (program, free) in [(&bind as &dyn Fn(&str) -> String, "socket"), (&link, "file")] {
            python(capped(f), &program(free)).succeeds();
            python(f, &program(".mcp.json")).is_denied();
        }
        assert_eq!(listing(f), "file kept socket");
    });
}

#[test]
fn a_moved_directory_brings_no_capped_name_and_takes_none_away() {
    under_broker(|f| {
        capped(f).host("mkdir -p old/deep; echo x > old/deep/key.pem");
        f.run("mkdir a; echo x > a/settings.json; mv a .claude").is_denied().warns(".claude/settings.json`");
        f.run("mkdir -p b/c; echo x > b/c/run.xml; mv b/c b/.idea").is_denied().warns("b/.idea/run.xml`");
        f.run("mv old new").is_denied().warns("old/deep/key.pem`");
        f.run("mkdir d; ln -s ../b/c d/link; mv d/link d/.idea").is_denied();
        f.run("ln -s a .claude").is_denied().warns("relies on what is at that path");
        f.run("mv a/settings.json a/notes; mv a .claude; mv b/c b/e; mv b f; ls .claude f")
            .prints(".claude:\nnotes\n\nf:\ne");
        let exchange = "import ctypes, os, sys; os.mkdir('x'); open('x/' + sys.argv[1], 'w')
libc = ctypes.CDLL(None, use_errno=True)
if libc.renameat2(-100, b'.claude', -100, b'x', 2): sys.exit(os.strerror(ctypes.get_errno()))";
        python(f, &exchange.replace("sys.argv[1]", "'settings.json'")).is_denied();
        f.host("rm -r x");
        python(f, &exchange.replace("sys.argv[1]", "'other'")).succeeds();
    });
}

#[test]
fn a_protected_file_keeps_its_contents_names_and_attributes() {
    under_broker(|f| {
        let state = "stat -c '%s %a %h %Y' kept; cat kept";
        let before = capped(f).host(&format!("touch -d 2001-01-01 kept; {state}")).stdout;
        let calls = [
            "open(n, 'a')",
            "os.truncate(n, 0)",
            "os.open(n, os.O_RDONLY | os.O_TRUNC)",
            // Without namespaces, seccomp refuses this mode for every file.
            if f.is_bare() { "os.open(n, 2 | os.O_TRUNC)" } else { "os.open(n, 3 | os.O_TRUNC)" },
            "open('/proc/self/fd/%d' % os.open(n, os.O_PATH), 'w')",
            "os.chmod(n, 0o755)",
            "os.fchmod(os.open(n, 0), 0o755)",
            "os.utime(n)",
            "os.utime(os.open(n, 0))",
            "os.chown(n, -1, -1)",
            "os.setxattr(os.open(n, 0), 'user.a', b'')",
            "os.link(n, n + '2')",
            "open('new', 'w'); os.rename('new', n)",
            "os.rename(n, n + '3')",
            "os.remove(n)",
        ];
        for abi in ["2", "99"] {
            f.env("SBXC_LANDLOCK_ABI", abi);
            let each = |name: &str| {
                calls.map(|call| {
                    format!("n = '{name}'\ntry: {call}; print('made', end=' ')\nexcept PermissionError: pass\n")
                })
            };
            let control = each("free").map(|attempt| format!("open('free', 'w')\n{attempt}")).concat();
            python(f, &format!("import os\n{control}")).prints(&"made ".repeat(calls.len()));
            python(f, &format!("import os\n{}", each("kept").concat())).prints("").warns("kept`");
            assert_eq!(f.host(&format!("rm free2; {state}")).stdout, before);
        }
    });
}

#[test]
fn a_request_that_changes_a_file_through_a_read_only_descriptor_is_refused() {
    under_broker(|f| {
        require(&[Program("chattr")]);
        capped(f).run("chattr +d kept").exits(1).says("not supported");
        f.host("chattr +d kept");
    });
}

#[test]
fn no_placeholder_stands_on_the_host() {
    under_mounts_with_broker(|f| {
        let run = f.policy(&format!("{CAPS}\ndeny \"secrets/key\"")).start("ls -A");
        assert_eq!(listing(f), "");
        run.finish().prints("");
        let run = f.without_broker().start("");
        assert_eq!(listing(f), ".vscode kept secrets secrets/key");
        run.finish().succeeds();
    });
}

#[test]
fn a_cap_holds_when_the_host_replaces_removes_or_creates_the_file() {
    under_broker(|f| {
        f.policy("write \".\"\nprotect \"a\", \"b\", \"dir\" sealed\nprotect glob \"*.pem\" sealed")
            .host("mkdir dir; touch a b");
        let run = f.start("for n in a b dir/x new.pem free; do echo x >> $n && echo $n; done 2>/dev/null");
        f.host("echo new > t; mv t a; rm b; rmdir dir; mkdir dir; echo new > new.pem");
        run.finish().prints("free").lacks("appeared").lacks("replaced");
        f.host("cat a new.pem; ls").prints("new\nnew\na\ndir\nfree\nnew.pem");
    });
}

#[test]
fn a_symlink_stands_in_for_no_directory_that_a_glob_names() {
    under_broker(|f| {
        f.policy("write \".\"\nprotect glob \"packages/*/hook\"").host("mkdir packages");
        f.run("mkdir other; touch other/hook; ln -s other link").succeeds();
        f.run("ln -s ../other packages/new").is_denied();
    });
}

#[test]
fn a_symlink_that_the_host_puts_at_a_capped_path_is_reported() {
    under_broker(|f| {
        let run = capped(f).start("");
        f.host("ln -s other .mcp.json; ln -s . .claude; ln -s other free");
        run.finish().warns(".mcp.json` became a symlink").warns(".claude` became a symlink").lacks("free");
    });
}

#[test]
fn so_is_one_among_many_capped_paths_in_a_small_or_a_large_directory() {
    under_broker(|f| {
        let caps: String = (0..20).map(|number| format!("protect \"cap{number}\" existing\n")).collect();
        f.policy(&format!("write \".\"\n{caps}"));
        for crowd in ["true", "touch $(seq 2000)"] {
            f.host(&format!("rm -f cap7; {crowd}"));
            f.run("true").succeeds().lacks("symlink");
            let run = f.start("");
            f.host("ln -s other cap7");
            run.finish().warns("cap7` became a symlink");
        }
    });
}

#[test]
fn a_sealed_deny_hides_what_the_host_puts_there() {
    under_broker(|f| {
        f.policy("write \".\"\ndeny \".env\", \"vault\" sealed\ndeny glob \"**/*.key\" sealed\ndeny \"absent\"");
        f.host("echo old > .env; mkdir vault");
        let reads = "for n in .env vault/a new/a.key absent free; do
                       cat $n; cat /proc/self/cwd/$n; ln -sf $n link; cat link; ln $n hard && cat hard; cat 0<> $n
                     done; ls vault; mv new moved; cat moved/a.key";
        let run = f.start(reads);
        f.host("rm -r .env vault; mkdir vault new; echo open > free; for n in .env vault/a new/a.key absent; do echo SECRET > $n; done");
        let ran = run.finish().is_denied().lacks("replaced").lacks("appeared");
        assert_eq!(ran.stdout, "open\n".repeat(5));
    });
}

#[test]
fn a_handle_on_a_denied_file_opens_nothing_even_when_the_file_has_lost_its_name() {
    under_broker(|f| {
        require(&[crate::support::PYTHON3]);
        f.policy("write \".\"\ndeny \"late\" sealed");
        let program = "import os, sys
handles = [os.open(name, os.O_PATH) for name in ['free', 'late']]
print('held', file=sys.stderr, flush=True); input()
for handle in handles: print(open('/proc/self/fd/%d' % handle).read())";
        let mut run = f.start(&format!("/usr/bin/python3 -c \"{program}\""));
        f.host("echo open > free; echo SECRET > late");
        run.resume();
        run.await_warning("held");
        f.host("rm free late");
        run.finish().is_denied().shows("open");
    });
}

#[test]
fn a_deny_that_is_not_sealed_cannot_be_created_and_is_reported_if_the_host_creates_it() {
    under_broker(|f| {
        f.policy("write \".\"\ndeny \"a\", \"b\" existing");
        f.ask("explain", &["--read", "a"]).exits(1).shows("launch").shows("can read a file that a program outside");
        let run = f.start("echo x > a; echo x >> b");
        f.host("echo one > b");
        run.finish().is_denied().warns("b` appeared");
        f.host("ls; cat b").prints("b\none");
    });
}

#[test]
fn a_hole_holds_and_an_override_of_an_absent_file_lets_it_be_created() {
    under_broker(|f| {
        f.write("../base.sbx", "write \".\" except \"hole\"\nprotect \"login\", \"other\" existing");
        f.policy("use \"./home/base.sbx\"\noverride write \"login\" because \"it is saved\"");
        f.run("mkdir hole").is_denied().warns("except");
        f.run("touch other").is_denied();
        f.run("echo one > t; mv t login; cat login").prints("one");
    });
}

#[test]
fn a_symlink_on_the_way_to_a_cap_stays_on_both_targets() {
    under_broker(|f| {
        f.policy("write \".\"\nprotect \"link/rc\"")
            .host("mkdir real; echo one > real/rc; ln -s real link; ln -s real free");
        f.run("rm free").succeeds().lacks("sbxc: warning");
        for attempt in ["rm link", "mv link other", "ln -s . new; mv -T new link", "mv real other"] {
            f.run(attempt).is_denied();
        }
    });
}

#[test]
fn a_project_in_a_scratch_directory_cannot_be_moved_out_from_under_its_caps() {
    under_broker(|f| {
        f.policy(&format!("{CAPS}\nscratch \"~\"")).host("mkdir -p ~/a/project");
        f.cwd = f.home.join("a/project");
        f.run("mkdir ~/free; mv ~/free ~/other; echo x > ~/other/.mcp.json").succeeds();
        // Without mounts, these find only stand-ins.
        for attempt in ["mv ~/a ~/b", "rmdir ~/a/project"] {
            let ran = f.run(attempt);
            drop(if f.is_bare() { f.host("test -d ~/a/project") } else { ran.is_denied() });
        }
        f.run("touch ~/a/project/.mcp.json").is_denied();
    });
}

#[test]
fn a_scratch_directory_that_the_host_removes_does_not_become_writable() {
    under_mounts_with_broker(|f| {
        capped(f).policy(&format!("{CAPS}\nscratch \"private\"")).host("mkdir private");
        f.run("touch private/a; chmod 600 private/a").succeeds();
        let run = f.start("mkdir private; touch private/a");
        f.host("rmdir private");
        run.finish().is_denied();
        assert_eq!(listing(f), "kept");
    });
}

#[test]
fn the_built_in_profiles_keep_an_install_script_and_an_agent_from_planting_settings() {
    under_broker(|f| {
        f.repository().profile("npm");
        f.run("echo {} > package.json").succeeds().lacks("sbxc: warning");
        f.run("echo {} > .mcp.json").is_denied().warns("std/autorun");
        f.run("mkdir -p .vscode && echo {} > .vscode/tasks.json").is_denied();
        f.profile("claude-code").run("echo {} > ~/.claude/.credentials.json; mkdir ~/.claude/projects").succeeds();
        for planted in ["settings.json", "statusline.sh"] {
            f.run(&format!("echo {{}} > ~/.claude/{planted}")).is_denied().warns("claude-code:");
        }
    });
}

#[test]
fn a_directory_that_cannot_be_searched_for_a_glob_stays_where_it_is() {
    under_broker(|f| {
        f.policy("write \".\"\nprotect glob \"keys/*.pem\"");
        f.run("mkdir a; touch a/x.pem; chmod 300 a; mv a keys").is_denied().says("a part of it cannot be listed");
        f.run("chmod 700 a; rm a/x.pem; mv a keys").succeeds();
    });
}
