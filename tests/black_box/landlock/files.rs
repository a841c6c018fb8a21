//! Files, where there are no mounts.

use super::{at_both_ends, python};
use crate::support::Requirement::Program;
use crate::support::lab::in_lab;
use crate::support::{Launcher, PYTHON3, Ran, User, on, require};

#[test]
fn every_built_in_profile_starts_unasked_with_one_line_and_no_unenforced_rule() {
    at_both_ends(|f| {
        f.in_container = true;
        f.repository().host("cd ~; mkdir .ssh .npm; echo SECRET | tee .ssh/id .npmrc project/.env");
        let profiles = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/profiles")).unwrap();
        let names =
            profiles.filter_map(|entry| Some(entry.unwrap().file_name().to_str()?.strip_suffix(".sbx")?.to_owned()));
        let names: Vec<_> = names.filter(|name| name != "codex").collect();
        assert!(names.len() > 20, "{names:?}");
        for name in names {
            let ran = f.sbxc(["run", &name, "--", "/bin/echo", "ran"]).prints("ran");
            assert!(ran.is_bare && ran.stderr.is_empty(), "{name}: {ran}");
            f.sbxc(["explain", &name, "--target", "landlock"]).succeeds().lacks("unenforced");
        }
    });
}

#[test]
fn modes_times_and_lengths_change_only_in_writable_trees() {
    at_both_ends(|f| {
        f.host(
            "mkdir ~/notes; for n in own ~/notes/file ~/hidden; do echo one > $n; touch -d @1 $n; chmod 644 $n; done",
        );
        f.policy("write \".\"\nread \"~/notes\"");
        let code = "for name in sys.argv[1:] or ['own', '../notes/file', '../hidden']:
    errors(lambda: os.chmod(name, 0o600), lambda: os.utime(name), lambda: os.setxattr(name, 'user.a', b'') if name != 'own' else 0,
           lambda: os.truncate(name, 1), lambda: os.open(name, os.O_RDONLY | os.O_TRUNC))
errors(lambda: os.fchmod(os.open('../notes/file', 0), 0o600), lambda: os.chmod('/dev/null', 0o666))";
        let refused = "EROFS EROFS EROFS EROFS EROFS\n";
        python(f, code).prints(&format!("ok ok ok ok ok\n{refused}{refused}EROFS EROFS"));
        f.host("stat -c '%a %Y %s' ~/notes/file ~/hidden").prints("644 1 4\n644 1 4");
    });
}

#[test]
fn a_program_that_is_built_in_the_project_runs_at_both_levels() {
    at_both_ends(|f| {
        require(&[Program("cc")]);
        f.write("hello.c", "int puts(const char *); int main(void) { return puts(\"hello\") < 0; }");
        f.host("echo SECRET > .env");
        for (rules, level) in [("protect \".env\"", "refuses changes"), ("deny \".env\"", "refuses opens")] {
            f.policy(&format!("write \".\"\nscratch \"/tmp\"\n{rules}"));
            f.ask("explain", &["--target", "landlock", "--write", ".env"]).shows(level);
            f.run("cc hello.c && ./a.out && cp a.out $TMPDIR && $TMPDIR/a.out").prints("hello\nhello");
        }
    });
}

#[test]
fn programs_that_insist_on_tmp_or_shared_memory_work_and_meet_no_file_of_the_host_s() {
    at_both_ends(|f| {
        for directory in ["/tmp", "/dev/shm"] {
            let theirs = tempfile::NamedTempFile::new_in(directory).unwrap();
            let name = theirs.path().display();
            Ran::of(std::process::Command::new("sh").args(["-c", &format!("echo SECRET > {name}; chmod 666 {name}")]))
                .succeeds();
            f.policy("scratch \"/tmp\"").run(&format!("ls -A {directory}; cat {name}")).is_denied().lacks(".tmp.");
            let script =
                format!("echo own > {name}; mkdir {name}.d; ln -s {name} {name}.d/l; cat {name}.d/../*.d/l {name}.d/l");
            f.run(&script).shows("own").lacks("SECRET");
            f.run(&format!("cd {directory}; echo own > {name}; stat -c %s {name}; ls -A | wc -l")).prints("4\n1");
            f.host(&format!("grep -c SECRET {name}; test ! -e {name}.d")).prints("1");
        }
        f.run("echo one > /tmp/a; cat $TMPDIR/a; TMPDIR= bash -c 'wc -c <<< $(seq 50000)'").prints("one\n288894");
        python(f.policy(""), "import multiprocessing as m; print(m.Pool(2).map(abs, [-1]))").prints("[1]");
    });
}

#[test]
fn a_scratch_directory_in_a_writable_tree_hides_the_host_s_and_stays_in_place() {
    at_both_ends(|f| {
        f.host("mkdir -p a/cache; echo SECRET > a/cache/key");
        f.policy("write \".\"\nscratch \"a/cache\"").run("echo own > a/cache/new; cd a/cache; cat new").prints("own");
        for attempt in ["cat a/cache/key", "cd a/cache; cat key", "ln a/cache/key b", "mv a b", "rmdir a/cache"] {
            f.run(attempt).is_denied();
        }
        f.host("find . -type f").prints("./a/cache/key");
    });
}

#[test]
fn a_project_beneath_tmp_is_the_host_s_and_its_private_directory_cannot_be_moved() {
    at_both_ends(|f| {
        f.host("mkdir tmp ~/other").succeeds();
        f.env("TMPDIR", f.project.join("tmp")).policy("write \".\"\nscratch \"~\", \"/tmp\"\nprotect glob \"**/rc\"");
        f.run("echo one > ~/project/a; echo two > ~/b; cat ~/project/../b ~/../home/project/a").prints("two\none");
        for attempt in
            ["touch $TMPDIR/rc; mv tmp moved", "touch ${TMPDIR%/tmp}/x", "touch $TMPDIR/rc; mv $TMPDIR moved"]
        {
            f.run(attempt).is_denied();
        }
        f.host("find ~ -name b -o -name rc; cat a").prints("one");
    });
}

#[test]
fn a_read_only_tree_with_a_deny_can_be_listed_and_shows_what_is_new() {
    at_both_ends(|f| {
        f.host("mkdir ~/c; echo SECRET > ~/c/token; cp /bin/true ~/c/tool; cp /bin/true ~/c/hidden");
        let run = f
            .policy("read \"~/c\"\ndeny \"~/c/token\", \"~/c/hidden\"")
            .start("cd ~/c; ls; cat new; ./tool && cat token || ./hidden");
        f.host("echo one > ~/c/new");
        run.finish().is_denied().shows("hidden\nnew\ntoken\ntool\none\n").exits(126);
        // A rule of Landlock's would go with the file.
        let run = f.policy("read \"~/c\"\ndeny \"~/c/token\" sealed").start("cat ~/c/token");
        f.host("echo SECRET > ~/c/new; mv ~/c/new ~/c/token");
        run.finish().is_denied();
    });
}

#[test]
fn new_files_get_the_command_s_umask_whatever_the_launcher_s() {
    at_both_ends(|f| {
        let script =
            "for u in 0 27 77; do umask $u; mkdir d$u; touch f$u; mkfifo p$u; stat -c %a d$u f$u p$u; done | xargs";
        f.policy("write \".\"")
            .run_through("umask 37", ["sh", "-c", script])
            .prints("777 666 666 750 640 640 700 600 600");
    });
}

#[test]
fn a_terminal_of_its_own_opens_and_one_of_the_host_s_does_not() {
    at_both_ends(|f| {
        let master = rustix::pty::openpt(rustix::pty::OpenptFlags::RDWR | rustix::pty::OpenptFlags::NOCTTY).unwrap();
        rustix::pty::unlockpt(&master).unwrap();
        let name = rustix::pty::ptsname(&master, Vec::new()).unwrap().into_string().unwrap();
        rustix::fs::chmod(&name, rustix::fs::Mode::from_raw_mode(0o666)).unwrap();
        let code = format!(
            "for name in os.ttyname(os.openpty()[1]), '{name}':
    errors(*(lambda flags=flags: os.open(name, flags | os.O_NOCTTY) for flags in (os.O_RDONLY, os.O_RDWR, 3)))
errors(lambda: libc.syscall(437, -100, b'{name}', struct.pack('4Q', 3 | os.O_NOCTTY, 0, 0, 0), 32))"
        );
        python(f.policy(""), &code).prints("ok ok EPERM\nEACCES EACCES EPERM\nENOSYS");
        super::python_on_host(f, &code).prints("ok ok ok\nok ok ok\nok");
    });
}

#[test]
fn root_unpacks_an_archive_of_another_user_s() {
    on(&[Launcher::Landlock], |f| {
        if f.user == User::Root {
            f.host("touch a; tar --owner 7 -cf a.tar a; rm a");
            f.policy("write \".\"").run("tar xf a.tar; stat -c %u a").prints("0");
        }
    });
}

#[test]
fn extended_attributes_show_only_where_the_file_does() {
    at_both_ends(|f| {
        f.host("touch own ~/hidden; ln -s ../hidden link");
        for name in ["own", "../hidden"] {
            rustix::fs::setxattr(f.project.join(name), "user.a", b"text", rustix::fs::XattrFlags::empty()).unwrap();
        }
        let code = "print(os.getxattr('own', 'user.a'), libc.getxattr(b'own', b'user.a', None, 0))
for name in 'own', '../hidden', 'link': print(os.listxattr(name), error(lambda: os.getxattr(name, 'user.a')))
errors(lambda: libc.getxattr(b'own', b'user.a', bytes(1), 1), lambda: os.listxattr('absent'), lambda: os.fchmod(-1, 0))";
        let (start, end) = ("b'text' 4\n['user.a'] ok\n", "ERANGE ENOENT EBADF");
        python(f.policy("read \".\""), code).prints(&format!("{start}{}{end}", "[] ENODATA\n".repeat(2)));
        super::python_on_host(f, code).prints(&format!("{start}{}{end}", "['user.a'] ok\n".repeat(2)));
    });
}

#[test]
fn an_extended_attribute_is_read_into_a_buffer_of_any_size() {
    at_both_ends(|f| {
        f.host("touch own");
        rustix::fs::setxattr(f.project.join("own"), "user.a", &[b'x'; 2000], rustix::fs::XattrFlags::empty()).unwrap();
        let code = "buffer = ctypes.create_string_buffer(1 << 20)
print(*(libc.getxattr(b'own', b'user.a', buffer, size) for size in (0, 1999, 2000, 1 << 20)), len(buffer.value))";
        python(f.policy("read \".\""), code).prints("2000 -1 2000 2000 2000");
    });
}

#[test]
fn a_scratch_directory_can_be_made_with_its_absent_parents() {
    at_both_ends(|f| {
        let code = "os.makedirs('../a/b/c'); open('../a/b/c/new', 'w').write('one'); print(open('../a/b/c/new').read())
errors(lambda: os.mkdir('../a/other'), lambda: os.mkdir('../a/b/other'))";
        python(f.policy("read \".\"\nscratch \"~/a/b/c\""), code).prints("one\nEROFS EROFS");
        assert!(!f.home.join("a").exists());
    });
}

#[test]
fn a_terminal_of_another_devpts_gives_none_of_the_host_s() {
    in_lab(&[], || {
        at_both_ends(|f| {
            require(&[PYTHON3]);
            let other = f.project.join("pts");
            f.host("mkdir pts");
            rustix::mount::mount("pts", &other, "devpts", rustix::mount::MountFlags::empty(), c"ptmxmode=666").unwrap();
            let code = "errors(lambda: os.open('pts/ptmx', os.O_RDWR), lambda: os.open('/dev/ptmx', os.O_RDWR))";
            let (inside, outside) = (python(f.policy(""), code), super::python_on_host(f, code));
            rustix::mount::unmount(&other, rustix::mount::UnmountFlags::DETACH).unwrap();
            inside.prints("EROFS ok");
            outside.prints("ok ok");
        });
    });
}

#[test]
fn the_private_directory_is_removed_whatever_modes_the_command_left() {
    at_both_ends(|f| {
        f.host("mkdir $ROOT/tmp ~/kept; chmod 500 ~/kept");
        let script = "cd $TMPDIR; mkdir -p a/b/c; touch a/b/c/d; ln -s ~/kept a/b; chmod 0 a/b/c; chmod 500 a/b a .";
        assert_eq!(f.env("TMPDIR", f.root.join("tmp")).policy("scratch \"/tmp\"").run(script).succeeds().stderr, "");
        f.host("ls -A $ROOT/tmp; stat -c %a ~/kept").prints("500");
    });
}
