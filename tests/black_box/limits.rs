//! `limit memory`, `limit cpu` and `limit scratch`.
//!
//! The ignored tests need root and cgroup v2 with its controllers. `.ci/old-kernel` runs them.

use std::fs::File;
use std::path::PathBuf;

use crate::support::{Fixture, Launcher, Ran, User, fixture, on, under_broker};

#[test]
fn the_scratch_directories_share_one_limit() {
    on(&[Launcher::Native, Launcher::Bwrap, Launcher::Script], |f| {
        let fill = |megabytes, path| format!("head -c {megabytes}M /dev/zero > {path}/{megabytes}");
        let rules = "scratch \"/tmp\", \"~/cache\"\nwrite \".\"\nprotect \"kept\"\n";
        let both = format!("{} && {} && {}", fill(7, "/tmp"), fill(7, "~/cache"), fill(7, "/dev/shm"));
        f.policy(rules).run(&both).succeeds();
        f.policy(&format!("{rules}limit scratch \"1G\"\nlimit scratch \"16MiB\""));
        assert!(!f.run(&both).says("No space left").status.success());
        f.run(&format!("{} && {} && ls ~/cache", fill(3, "/tmp"), fill(4, "~/cache"))).prints("4");
        if f.launcher == Launcher::Native {
            f.run(&fill(15, "/tmp")).succeeds().lacks("warning");
            f.run("cd /tmp; seq 20000 | xargs touch").says("No space left");
        } else {
            f.ask("check", &["--target", "bwrap"]).says("an equal part");
        }
    });
}

#[test]
fn a_size_is_checked_and_a_target_that_cannot_hold_a_limit_says_so() {
    let mut f = fixture();
    for size in ["2", "2 G", "2GB", "1.5G", "3M", "0G", "99999999999999T", ""] {
        f.policy(&format!("limit memory {size:?}")).ask("check", &[]).exits(1).says("not a size");
    }
    f.policy("limit cpu 0").ask("check", &[]).exits(1).says("out of range");
    for limit in ["memory \"2G\"", "cpu 2", "scratch \"1G\""] {
        f.policy(&format!("limit {limit}")).ask("check", &["--target", "seatbelt"]).exits(1).says("E0401");
    }
    f.write("old.sbx", "limit memory \"1G\"\nlimit cpu 1\nlimit scratch \"1G\"");
    f.write("new.sbx", "limit memory \"1025M\"\nlimit cpu 2");
    f.sbxc(["diff", "old.sbx", "new.sbx"]).exits(1).shows("limit memory").shows("limit cpu").shows("limit scratch");
    f.sbxc(["diff", "new.sbx", "old.sbx"]).succeeds();
    f.write("host.toml", "os = 'linux'\nhome = '/home/u'\nlandlock = 6\ndirs = ['/sys/fs/cgroup']");
    let mut check =
        |rules: &str, target| f.bare_policy(rules).ask("check", &["--host", "host.toml", "--target", target]);
    check("limit scratch \"1G\"", "landlock").exits(1).says("plain directory");
    check("limit cpu 1\nwrite \"/sys\"", "native").exits(1).says("could lift it");
    check("limit cpu 1\nwrite \"/sys\"\nprotect \"/sys/fs/cgroup\"", "native").succeeds();
    check("limit memory \"1G\"\nallow nesting", "native").exits(1).says("could leave its cgroup");
}

/// A cgroup of the test's own, which holds one called `leaf`.
struct Tree(PathBuf);

impl Tree {
    /// `setup` runs in it, as root, with the fixture's user in `$USER`.
    fn new(f: &Fixture, setup: &str) -> Self {
        let this = Self(PathBuf::from("/sys/fs/cgroup").join(f.root.file_name().unwrap()));
        let user = std::os::unix::fs::MetadataExt::uid(&f.home.metadata().unwrap()).to_string();
        let script = format!("echo +memory +cpu > $0/../cgroup.subtree_control; cd $0; mkdir leaf; {setup}");
        std::fs::create_dir(&this.0).unwrap();
        Ran::of(std::process::Command::new("sh").arg("-ec").arg(script).arg(&this.0).env("USER", user)).succeeds();
        this
    }

    /// Starts sbxc in one of its cgroups. The right to move a process goes with who opened the file.
    fn run(&self, f: &Fixture, cgroup: &str, script: &str) -> Ran {
        let mut command = f.program("sh");
        command.args(["-c", "echo 0 >&0; exec \"$@\" < /dev/null", "sh"]).args(f.launch_words().ok().unwrap().0);
        let processes = File::options().write(true).open(self.0.join(cgroup).join("cgroup.procs")).unwrap();
        Ran::of(command.args(["sh", "-c", script]).stdin(processes))
    }

    fn children(&self) -> Vec<PathBuf> {
        self.0.read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect()
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        self.children().iter().chain([&self.0]).for_each(|path| drop(std::fs::remove_dir(path)));
    }
}

const DELEGATED: &str = "echo +memory +cpu > cgroup.subtree_control; chown -R $USER .";

fn hog(megabytes: u32) -> String {
    format!("dd if=/dev/zero of=/dev/null bs={megabytes}M count=1 2> /dev/null")
}

#[test]
#[ignore = "it needs root and cgroup v2 with its controllers"]
fn cgroup_a_memory_hog_is_killed_with_its_children_and_the_supervisor_says_so() {
    under_broker(|f| {
        let tree = Tree::new(f, DELEGATED);
        f.policy("limit memory \"32M\"").flags(["--format", "json"]);
        let script = format!("{} && echo fits; (sleep 60; echo child) & {}; echo parent", hog(16), hog(64));
        let ran = tree.run(f, "leaf", &script).exits(137).says("went over `limit memory`");
        assert_eq!(ran.says(r#""outcome":"out_of_memory""#).stdout, "fits\n");
        assert_eq!(tree.children(), [tree.0.join("leaf")]);
    });
}

#[test]
#[ignore = "it needs root and cgroup v2 with its controllers"]
fn cgroup_limits_are_set_where_sbxc_is_alone_and_keep_those_that_it_had() {
    let mut f = Fixture::new(Launcher::Native, User::Ordinary);
    f.policy("read \"/sys/fs/cgroup\"\nlimit memory \"256M\"\nlimit cpu 1");
    let show =
        |tree: &Tree| format!("cd {}/sbxc-[0-9]*; echo max > memory.max; cat memory.max cpu.max", tree.0.display());
    let tree = Tree::new(&f, "rmdir leaf; chown -R $USER .");
    tree.run(&f, ".", &format!("{} && {}", hog(64), show(&tree))).prints("268435456\n100000 100000");
    drop(tree);

    let tree = Tree::new(&f, &format!("{DELEGATED}; mkdir sbxc-1-stale; echo 128M > leaf/memory.max; chown -R 0 leaf"));
    tree.run(&f, "leaf", &show(&tree)).prints("134217728\n100000 100000");
    assert_eq!(tree.children(), [tree.0.join("leaf")]);
    drop(tree);

    let tree = Tree::new(&f, "echo +memory +cpu > cgroup.subtree_control");
    tree.run(&f, "leaf", "true").is_refused("Delegate=yes").says("may not make one");
    tree.run(f.flags(["--allow-unenforced"]), "leaf", "echo ran").prints("ran").warns("unenforced `limit memory");
}
