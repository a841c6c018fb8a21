//! Files and mounts that get round a mask, or hang a search: FIFOs, other spellings, and dead servers.

use std::os::unix::fs::MetadataExt as _;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal};

use crate::support::Requirement::{Program, Root};
use crate::support::lab::in_lab;
use crate::support::{Fixture, Launcher, Ran, User, eventually, have_all, on, skip, under_run, with_namespaces};

fn has_fuse() -> bool {
    let has_device = std::path::Path::new("/dev/fuse").exists();
    if !has_device {
        skip("/dev/fuse", "modprobe fuse, or start the container with --device /dev/fuse");
    }
    have_all(&[Root]) && has_device
}

/// A FUSE file system at `~/disk`.
struct Disk {
    server: Child,
    point: PathBuf,
}

impl Disk {
    fn mount(f: &Fixture, options: &str) -> Self {
        let (point, owner) = (f.home.join("disk"), f.home.metadata().unwrap());
        f.host("mkdir ~/disk; truncate -s 4M $ROOT/image; mkntfs -Ffq $ROOT/image");
        let options = format!("no_detach,allow_other,uid={0},gid={0}{options}", owner.uid());
        let mut server = Command::new("lowntfs-3g");
        server.args(["-o", &options]).arg(f.root.join("image")).arg(&point).stdout(Stdio::null()).stderr(Stdio::null());
        let disk = Self { server: server.spawn().unwrap(), point };
        eventually("it is mounted", || disk.point.metadata().unwrap().dev() != owner.dev());
        disk
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        self.server.kill().unwrap();
        self.server.wait().unwrap();
        rustix::mount::unmount(&self.point, rustix::mount::UnmountFlags::DETACH).unwrap();
    }
}

/// The lab's mount namespace keeps the disks from the rest of the machine.
fn with_disks(test: impl FnOnce() + Send) {
    if has_fuse() && have_all(&[Program("lowntfs-3g")]) {
        in_lab(&[], test);
    }
}

#[test]
fn a_cap_on_a_file_system_that_ignores_case_is_unenforced() {
    with_disks(|| {
        under_run(|f| {
            let _disk = Disk::mount(f, ",ignore_case");
            f.host("mkdir ~/disk/project; echo one | tee ~/disk/project/.env > ~/disk/file");
            for rules in [
                "read \"~/disk\"\ndeny \"~/disk/project/.env\"",
                "read \"~/disk/project\"\ndeny \"~/disk/PROJECT/.env\"",
                "read \"~/disk/project\"\ndeny \"~/disk/PROJECT\"",
                "read \"~/disk\" except \"~/disk/project/.env\"",
                "read \"~/disk\"\ndeny glob \"~/disk/**/.ENV\"",
            ] {
                f.policy(rules).run("echo ran").is_refused("ignores the case of names");
            }
            f.policy("read \"~/disk/project\"\ndeny \"~/disk/file\"");
            f.run("cat ~/disk/project/.env ~/disk/FILE").is_denied().shows("one\n");

            // What the refusal warns of is real. A directory that is rebuilt from its entries holds all the same.
            f.flags(["--allow-unenforced"]).policy("write \"~/disk\"\ndeny \"~/disk/project/.env\"");
            f.run("cat ~/disk/project/.ENV").prints("one").warns("unenforced");
            if f.is_bare() {
                return;
            }
            f.policy("read \"~/disk\"\ndeny \"~/disk/project/.ENV\"");
            f.run("cat ~/disk/file; cd ~/disk/project; cat .env").is_denied().shows("one\n").lacks("one\none");
        });
    });
}

#[test]
fn a_fuse_file_system_that_tells_case_apart_holds_its_caps() {
    with_disks(|| {
        under_run(|f| {
            let _disk = Disk::mount(f, "");
            f.host("echo SECRET > ~/disk/.env; echo one > ~/disk/.ENV; touch ~/disk/file");
            f.policy("write \"~/disk\"\ndeny \"~/disk/.env\"");
            f.run("cat ~/disk/.ENV ~/disk/.env").is_denied().shows("one");
        });
    });
}

#[test]
fn a_mount_that_does_not_answer_is_named_and_hangs_nothing() {
    with_disks(|| {
        let mut f = Fixture::new(Launcher::Native, User::Ordinary);
        let disk = Disk::mount(&f, "");
        f.host("echo one > file; echo SECRET > ~/disk/.env");
        f.policy("read \"~\"\ndeny glob \"~/**/.env\"").run("cat file ~/disk/.env").is_denied().shows("one");
        rustix::process::kill_process(Pid::from_child(&disk.server), Signal::STOP).unwrap();
        f.run("echo ran").is_refused("disk` does not answer");
        f.policy("read \"~/disk/file\"").run("echo ran").is_refused("disk` does not answer");
        f.policy("read \"~\"\ndeny glob \"**/.env\"").run("cat file").prints("one");
    });
}

#[test]
fn an_unrelated_dead_mount_is_left_alone() {
    if !has_fuse() {
        return;
    }
    on(&[Launcher::Native], |f| {
        f.host("mkdir ~/dead; echo one > ~/file; echo SECRET > ~/key");
        f.policy("read \"~\"\ndeny \"~/key\"");
        // Its descriptor is closed at once, so every request to it fails.
        let setup = "mount -i -t fuse -o fd=3,rootmode=40000,user_id=1,group_id=1 dead ~/dead 3<>/dev/fuse; ! ls ~/dead 2>/dev/null";
        let (user, words) =
            (std::os::unix::fs::MetadataExt::uid(&f.home.metadata().unwrap()), f.launch_words().ok().unwrap().0);
        let script =
            format!("{setup}; exec setpriv --reuid {user} --regid {user} --clear-groups \"$@\" cat ../file ../key");
        let mut command = std::process::Command::new("unshare");
        command.env("HOME", &f.home).current_dir(&f.project).args(["-m", "sh", "-ec", &script, "sh"]).args(words);
        Ran::of(&mut command).is_denied().shows("one");
    });
}

#[test]
fn a_fifo_that_a_read_only_mount_would_leave_writable_is_unenforced() {
    with_namespaces(|f| {
        f.without_broker();
        f.host("mkdir -p hooks/deep; mkfifo hooks/deep/pipe");
        let write = "echo x 1<> hooks/deep/pipe";
        for cap in ["hooks", "hooks/deep/pipe"] {
            f.policy(&format!("write \".\"\nprotect \"{cap}\"")).run(write).is_refused("is a FIFO");
        }
        f.flags(["--allow-unenforced"]).run(write).succeeds().warns("unenforced");
        f.flags([""; 0]).policy("write \".\"\nprotect \"hooks\"\ndeny \"hooks/deep/pipe\"").run(write).is_denied();
    });
}

#[test]
fn a_denied_directory_that_cannot_be_searched_for_hard_links_is_warned_of() {
    under_run(|f| {
        f.host("mkdir ~/vault; touch ~/vault/key");
        f.policy("read \".\"\ndeny \"~/vault\"").run("true").succeeds().lacks("hard links");
        f.host("chmod 300 ~/vault");
        let ran = f.run("true").succeeds();
        drop(if f.user == User::Root { ran.lacks("hard links") } else { ran.warns("cannot look for hard links") });
    });
}
