//! What the command does through the index, in every format that git writes.

use super::{COMMIT, WRITE, assert_only_writes};
use crate::support::{Fixture, Launcher, everywhere, on, under_mounts, under_run};

const FORMATS: &[&str] = &[
    "git update-index --index-version 2",
    "touch intended; git add -N intended",
    "git update-index --index-version 4",
    "git config index.threads 4; git config index.version 4; rm .git/index; git reset -q",
    "git config splitIndex.maxPercentChange 100; git update-index --split-index",
    "git sparse-checkout set --sparse-index .githooks deep; git ls-files --sparse | grep -qx many/",
];

/// A repository with a tracked hook, in each format and with each hash.
fn in_each_format(test: impl Fn(&mut Fixture)) {
    for (hash, format) in
        FORMATS.iter().map(|format| ("sha1", *format)).chain([("sha256", FORMATS[2]), ("sha256", FORMATS[4])])
    {
        println!("=== {hash}: {format}");
        on(&[Launcher::Native], |f| {
            f.env("GIT_DEFAULT_HASH", hash).repository().policy(WRITE).host(&format!(
                "mkdir -p .githooks many deep/er; (cd many; touch $(seq 200)); touch deep/er/module; echo : > .githooks/post-checkout
                 git add .; git commit -qm hooks; git config core.hooksPath .githooks; {format}"
            ));
            test(f);
        });
    }
}

#[test]
fn a_file_that_becomes_a_gitlink_is_reported_and_then_protected() {
    in_each_format(|f| {
        f.without_broker();
        f.run(COMMIT).prints("two").lacks("warning");
        f.run("rm deep/er/module; git clone -q . deep/er/module; git update-index --cacheinfo 160000,$(git rev-parse HEAD),deep/er/module")
            .succeeds()
            .warns("the index gained");
        f.host("git ls-files --stage | grep ^160000 | cut -f2").prints("deep/er/module");
        assert_only_writes(f, "deep/er/module/new", &["deep/er/module/.git/config"]).lacks("warning");
    });
}

#[test]
fn a_protected_hook_that_changes_in_the_index_is_reported() {
    in_each_format(|f| {
        let stage = |path| {
            format!("git update-index --add --cacheinfo 100755,$(echo changed | git hash-object -w --stdin),{path}")
        };
        f.run(&stage("tracked")).succeeds().lacks("warning");
        f.run(&format!("{}; git commit -qm tidy", stage(".githooks/post-checkout")))
            .succeeds()
            .warns(".githooks/post-checkout` changed");
        f.run(&stage(".githooks/pre-push")).succeeds().warns("index entry").warns(".githooks/pre-push` changed");
        f.host("git checkout -q -- .githooks/pre-push; cat .githooks/pre-push").prints("changed");
    });
}

#[test]
fn an_include_a_written_cap_and_a_directory_above_one_are_checked_too() {
    under_run(|f| {
        f.repository().host("mkdir -p a/b; touch team.config a/b/c open; git add .; git commit -qm more; git config include.path ../team.config");
        f.policy(&format!("{WRITE}\nprotect \"a/b\""));
        let stage = |mode, path| {
            format!("git update-index --add --replace --cacheinfo {mode},$(echo x | git hash-object -w --stdin),{path}")
        };
        f.run(&stage(100644, "open")).succeeds().lacks("warning");
        f.run(&stage(100644, "team.config")).succeeds().warns("team.config` changed");
        f.run(&format!("{}; {}", stage(100644, "a/b/d"), stage(100644, "a/b/e"))).succeeds().warns("2 entries in all");
        f.run(&stage(120000, "a")).succeeds().warns("/a` changed");
    });
}

#[test]
fn an_index_that_is_too_large_to_keep_is_compared_all_the_same() {
    on(&[Launcher::Native], |f| {
        let add = "sed \"s/^/100644 $(git hash-object -w /dev/null)\t/\" | git update-index --add --index-info";
        f.repository().policy(&format!("{WRITE}\nprotect \"zz\", \"src/z\", \".z\" existing"));
        for prefix in ["src/", ".many/"] {
            f.host(&format!("(seq -f {prefix}%0200g 6000; printf '%s\\n' zz src/z/old .z/old) | {add}"));
            f.run(&format!("echo {prefix}open | {add}")).succeeds().lacks("warning");
            let ran = f.run("git update-index --force-remove zz src/z/old .z/old");
            ran.succeeds().warns("/zz` changed").warns("src/z/old` changed").warns(".z/old` changed");
        }
    });
}

#[test]
fn the_old_entries_of_a_repository_beneath_a_cap_are_not_reported() {
    under_run(|f| {
        f.repository().host("git clone -q . vendor/inner; git add vendor 2>/dev/null");
        let run = f.policy(&format!("{WRITE}\nprotect \"vendor\"")).start("true");
        f.host("cd vendor/inner; mkdir new; touch new/file; git add new");
        run.finish().succeeds().lacks("index entry");
    });
}

/// Changes the first entry's mode. Git does not check the checksum when it reads.
fn set_first_mode(f: &Fixture, file: &str, mode: u32) {
    let mut bytes = std::fs::read(f.project.join(file)).unwrap();
    bytes[36..40].copy_from_slice(&mode.to_be_bytes());
    std::fs::write(f.project.join(file), bytes).unwrap();
}

#[test]
fn a_gitlink_with_permission_bits_is_protected() {
    everywhere(|f| {
        f.repository().host("git clone -q . a/b/inner; git add a 2>/dev/null");
        set_first_mode(f, ".git/index", 0o160_644);
        f.host("git -C a/b/inner config core.fsmonitor 'touch ~/ran; false'; git status >/dev/null; rm ~/ran");
        set_first_mode(f, ".git/index", 0o160_644);
        assert_only_writes(f.policy(WRITE), "a/b/inner/new", &["a/b/inner/.git/config"]);
    });
}

#[test]
fn a_change_to_the_shared_part_of_a_split_index_alone_is_reported() {
    under_mounts(|f| {
        f.without_broker();
        f.repository().host("touch -d yesterday a; git add a; git update-index --split-index");
        let shared = f.host("git rev-parse --shared-index-path").stdout;
        let paused = f.policy(WRITE).start("true");
        set_first_mode(f, shared.trim(), 0o160_000);
        let ran = paused.finish();
        f.host("git ls-files --stage a").shows("160000");
        ran.succeeds().warns("the index gained");
    });
}

#[test]
fn an_index_whose_table_of_offsets_disagrees_with_its_entries_is_refused() {
    under_run(|f| {
        f.repository().host("touch $(seq 20); git -c index.threads=4 add .");
        f.policy(WRITE).run("echo ran").prints("ran");
        let mut bytes = std::fs::read(f.project.join(".git/index")).unwrap();
        let table = bytes.windows(4).position(|name| name == b"IEOT").unwrap();
        bytes[table + 15] += 8;
        f.write(".git/index", bytes);
        f.run("echo ran").is_refused("damaged");
    });
}

/// An index of version 4 whose paths all start with `prefix`.
fn packed_index(prefix: &str, count: u32) -> Vec<u8> {
    let mut bytes = [b"DIRC".as_slice(), &4u32.to_be_bytes(), &count.to_be_bytes()].concat();
    let length = u16::try_from((prefix.len() + 6).min(0xfff)).unwrap();
    for number in 0..count {
        bytes.extend(
            [[0; 24].as_slice(), &0o100_644u32.to_be_bytes(), &[0; 12], &[1; 20], &length.to_be_bytes()].concat(),
        );
        let (dropped, start) = if number == 0 { (0, prefix) } else { (6, "") };
        bytes.push(dropped);
        bytes.extend(format!("{start}{number:06}\0").bytes());
    }
    [bytes, vec![0; 20]].concat()
}

#[test]
fn an_index_that_packs_long_paths_is_reported_and_hides_no_other_report() {
    for (rest, count, reason) in [
        (String::new(), 10, "10 entries in all"),
        ("a".repeat(60_000), 5000, "damaged"),
        ("a/".repeat(300), 10, "damaged"),
        ("a".repeat(4000), 10_000, "too many entries"),
    ] {
        on(&[Launcher::Native], |f| {
            f.repository().policy(WRITE).host("mkdir .githooks; git config core.hooksPath .githooks");
            f.write("packed", packed_index(&format!(".githooks/{rest}"), count));
            let ran = f.run("cp packed .git/index; git init -q --bare .git/modules/new");
            ran.succeeds().warns(reason).warns("modules/new` appeared");
        });
    }
}
