"""generated.py KIND FIRST COUNT SBXC-RUN-WORDS...: undoes seeded sequences of changes, in the working directory."""

import contextlib
import ctypes
import glob
import hashlib
import json
import os
import random
import shutil
import stat
import subprocess
import sys
from pathlib import Path

NAMES = [b"a", b"b", b"c", b"d", b"e f\n", b"\xff"]
TOP = b"tree"


def random_path(rng):
    return os.path.join(TOP, *rng.choices(NAMES, k=rng.choice([1, 1, 2, 2, 3])))


def existing(rng):
    found = [os.path.join(top, name) for top, *lists in os.walk(TOP) for names in lists for name in names]
    return rng.choice(sorted(found)) if found else TOP


def write(path, mode, rng):
    with open(path, mode) as file:
        file.write(rng.randbytes(rng.choice([0, 1, 10, 70000])))


def hide_a_write(path, rng):
    before = os.stat(path)
    with open(path, "r+b") as file:
        file.write(rng.randbytes(before.st_size))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def save_like_an_editor(path, rng):
    write(path + b"~", "wb", rng)
    os.rename(path + b"~", path)


def write_after_removal(path, rng):
    with open(path, "rb") as file:
        os.unlink(path)
        write(f"/proc/self/fd/{file.fileno()}", "wb", rng)


def link_unnamed(path, rng):
    file = os.open(TOP, os.O_TMPFILE | os.O_WRONLY, 0o640)
    os.write(file, rng.randbytes(5))
    ctypes.CDLL(None).linkat(-100, b"/proc/self/fd/%d" % file, -100, path, 0x400)
    os.write(file, rng.randbytes(5))
    os.close(file)


def change(rng, is_command):
    old, new, other = existing(rng), random_path(rng), existing(rng)
    inside = os.path.join(other, rng.choice(NAMES))
    making = [
        lambda: write(new, "xb", rng),
        lambda: write(inside, "xb", rng),
        lambda: os.makedirs(new),
        lambda: os.mkdir(inside),
        lambda: os.symlink(rng.choice(NAMES), new),
        lambda: os.link(old, rng.choice([new, inside]), follow_symlinks=False),
        lambda: os.utime(old, ns=(5, rng.randrange(10**18)), follow_symlinks=False),
        lambda: os.chmod(old, rng.choice([0o700, 0o755, 0o2775] if os.path.isdir(old) else [0o444, 0o600, 0o755])),
        lambda: os.setxattr(old, "user." + rng.choice("xy"), rng.randbytes(3)),
    ]
    changing = [
        lambda: write(old, rng.choice(["wb", "ab", "r+b"]), rng),
        lambda: os.truncate(old, rng.randrange(20)),
        lambda: hide_a_write(old, rng),
        lambda: save_like_an_editor(old, rng),
        lambda: write_after_removal(old, rng),
        lambda: link_unnamed(new, rng),
        lambda: os.unlink(old),
        lambda: shutil.rmtree(old) if rng.random() < 0.5 else os.rmdir(old),
        lambda: os.rename(old, new),
        lambda: os.rename(old, other),
        lambda: os.rename(old, inside),
        lambda: ctypes.CDLL(None).renameat2(-100, old, -100, other, 2),
        lambda: os.chmod(old, rng.choice([0, 0o200, 0o500, 0o777, 0o777, 0o777])),
        lambda: os.removexattr(old, "user.x"),
        lambda: os.mknod(new, stat.S_IFSOCK | 0o600),
    ]
    with contextlib.suppress(OSError):
        rng.choice(making + changing if is_command else making)()


def snapshot():
    """What is closed to its owner is described from outside, since to open it would be a change."""
    entries, inodes, pending = {}, {}, [TOP]
    while pending:
        path = pending.pop()
        with contextlib.suppress(FileNotFoundError, PermissionError):
            found = os.lstat(path)
            entry = entries[path] = [oct(found.st_mode), found.st_mtime_ns]
            entry.append(inodes.setdefault(found.st_ino, path))
            if stat.S_ISLNK(found.st_mode):
                entry.append(os.readlink(path))
            elif stat.S_ISREG(found.st_mode):
                with open(path, "rb") as file:
                    entry.append(hashlib.sha1(file.read()).hexdigest())
            if not stat.S_ISLNK(found.st_mode) and found.st_mode & stat.S_IRUSR:
                entry.append(sorted((name, os.getxattr(path, name)) for name in os.listxattr(path)))
            if stat.S_ISDIR(found.st_mode):
                pending.extend(os.path.join(path, name) for name in sorted(os.listdir(path)))
    return entries


def expect_same(wanted, what):
    found = snapshot()
    wrong = [(it, wanted.get(it), found.get(it)) for it in sorted({*wanted, *found}) if wanted.get(it) != found.get(it)]
    assert not wrong, what + "".join(f"\n{path}\n  wanted {a}\n  found  {b}" for path, a, b in wrong)


def link_counts():
    return {path: os.lstat(path).st_nlink for path, entry in snapshot().items() if entry[0].startswith("0o10")}


class Case:
    def __init__(self, seed, launcher):
        subprocess.run(["sh", "-c", 'chmod -R u+rwx tree 2>&-; rm -rf tree "$HOME/.local/state"'], check=True)
        self.seed, self.launcher, self.rng = seed, launcher, random.Random(seed)
        os.mkdir(TOP)
        for _ in range(self.rng.choice([5, 30, 60])):
            change(self.rng, False)
        self.before, self.links = snapshot(), link_counts()

    def start(self, steps, **options):
        words = [*self.launcher, "/usr/bin/python3", "-S", __file__, "command", str(self.rng.random()), str(steps)]
        return subprocess.Popen(words, stderr=subprocess.DEVNULL, **options)

    def run(self):
        assert self.start(self.rng.choice([3, 10, 40, 120])).wait() == 0

    def undo(self, *words, allowed=(0,)):
        ran = subprocess.run([self.launcher[0], "undo", *words], capture_output=True, text=True, check=False)
        assert ran.returncode in allowed, ran.stdout + ran.stderr
        return ran

    def logs(self):
        return sorted(glob.glob(os.path.expanduser("~/.local/state/sbxc/journal/*/*/log")))

    def last_id(self):
        return self.logs()[-1].split("/")[-2].split("-")[1]

    def kill_midway(self, start, most):
        count, size = len(self.logs()), self.rng.randrange(400, most)
        process = start()
        while process.poll() is None:
            with contextlib.suppress(IndexError, OSError):
                if os.path.getsize(self.logs()[count]) > size:
                    process.kill()

    def plain(self):
        self.run()
        first, after = self.last_id(), snapshot()
        self.undo("--dry-run")
        expect_same(after, "a dry run changed something")
        self.undo()
        expect_same(self.before, "after the undo")
        assert link_counts() == self.links, (link_counts(), self.links)
        assert "nothing of" in self.undo(first).stdout
        if after != self.before:
            self.undo()
            expect_same(after, "after undoing the undo")
            self.undo()
            expect_same(self.before, "after undoing that")

    def stacked(self):
        self.run()
        first, between, has_changes = self.last_id(), snapshot(), self.before != snapshot()
        self.run()
        self.undo()
        expect_same(between, "after undoing the second run")
        if has_changes:
            self.undo(first)
            expect_same(self.before, "after undoing the first run too")

    def in_parts(self):
        self.run()
        first = self.last_id()
        for name in self.rng.sample(NAMES, k=3):
            self.undo(first, "--", os.path.join(TOP, name), allowed=(0, 1, 2))
        self.undo(first)
        expect_same(self.before, "after undoing the rest")

    def killed(self):
        self.kill_midway(lambda: self.start(10**6), 60000)
        first = self.last_id()
        words = [self.launcher[0], "undo", first]
        for _ in range(3):
            self.kill_midway(lambda: subprocess.Popen(words, stdout=subprocess.DEVNULL), 20000)
        self.undo(first)
        expect_same(self.before, "after killed runs")

    def shared(self):
        """What the user wrote last to each path, during the run or after it, is still there."""
        process = self.start(60, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        marks = {}

        def edit():
            for _ in range(2):
                mark = f"the user's {self.rng.random()}".encode()
                path = self.rng.choice([existing(self.rng), os.path.join(existing(self.rng), self.rng.choice(NAMES))])
                with contextlib.suppress(OSError):
                    if not os.path.islink(path) and path != TOP:
                        with open(path, "ab") as file:
                            file.write(mark)
                        marks[path] = mark

        while process.stdout.readline():
            edit()
            process.stdin.write(b"\n")
        assert process.wait() == 0
        edit()
        kept = json.loads(self.undo("--format=json", allowed=(0, 1)).stdout)["kept"]
        held_up = [it for it in kept if "depends on a path" in it["reason"]]
        subprocess.run(["chmod", "-R", "u+rwX", TOP], check=True)
        files = [path for path, entry in snapshot().items() if entry[0].startswith("0o10")]
        contents = {path: Path(os.fsdecode(path)).read_bytes() for path in files}
        # What the command removed cannot come back to a place that holds other work of the user's.
        lost = [path for path, mark in marks.items() if not any(mark in text for text in contents.values())]
        lost = [path for path in lost if b"the user's" not in contents.get(path, b"")]
        assert not lost or held_up, (lost, kept)
        assert not [path for path in snapshot() if b".sbxc-undo" in path]


def main(kind, first, count, *launcher):
    if kind == "command":
        rng, pauses = random.Random(first), stat.S_ISFIFO(os.fstat(0).st_mode)
        for step in range(int(count)):
            change(rng, True)
            if pauses and step % 20 == 10:
                print(flush=True)
                input()
        return
    for seed in range(int(first), int(first) + int(count)):
        print("seed", seed, flush=True)
        getattr(Case(seed, launcher), kind)()


main(*sys.argv[1:])
