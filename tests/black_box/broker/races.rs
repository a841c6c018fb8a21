//! Threads that change a call's arguments, or the tree, while the broker works on it.

use super::{capped, listing, python};
use crate::support::{PYTHON3, require, under_broker};

/// Runs each of `racers` again and again on a thread, until the first has run `rounds` times.
const RACE: &str = "
import ctypes, os, threading
libc, is_over, made = ctypes.CDLL(None), False, []
def attempt(racer):
    try: racer()
    except OSError: pass
def repeat(racer):
    while not is_over: attempt(racer)
def race(rounds, first, *racers):
    global is_over
    threads = [threading.Thread(target=repeat, args=[racer]) for racer in racers]
    for thread in threads: thread.start()
    for _ in range(rounds): attempt(first)
    is_over = True
    for thread in threads: thread.join()
";

/// The buffer holds each name in turn. `libc` calls let go of Python's lock, so the threads really race.
const FLIP: &str = "
name = ctypes.create_string_buffer(64)
def flip(*names):
    for one in names: libc.strcpy(name, one)
";

#[test]
fn a_path_that_changes_during_the_call_never_creates_a_capped_name() {
    under_broker(|f| {
        let program = "
def create():
    file = libc.open(name, os.O_WRONLY | os.O_CREAT, 0o600)
    if file >= 0: made.append(1); os.close(file)
race(5000, create, lambda: flip(b'/tmp/free', b'.mcp.json', b'/dev/null', b'.mcp.json'))
print(0 < len(made) < 5000, os.path.exists('.mcp.json'))";
        python(capped(f), &[RACE, FLIP, program].concat()).prints("True False");
    });
}

#[test]
fn nor_does_it_change_a_mode_or_read_a_denied_file() {
    under_broker(|f| {
        f.policy("write \".\"\nscratch \"/tmp\"\nprotect \"kept\"\ndeny \"late\" sealed")
            .host("touch kept; chmod 644 kept");
        let program = "
open('/tmp/a', 'w').write('open')
def use():
    libc.chmod(name, 0o600)
    file = libc.open(name, os.O_RDONLY)
    if file >= 0: made.append(os.read(file, 9)); os.close(file)
race(3000, use, lambda: flip(b'/tmp/a', b'late', b'/tmp/a', b'kept'))
print(b'open' in made, b'SECRET' in made)";
        require(&[PYTHON3]);
        f.write("race.py", [RACE, FLIP, program].concat());
        let run = f.start("/usr/bin/python3 race.py");
        f.host("printf SECRET > late");
        run.finish().prints("True False");
        f.host("stat -c %a kept").prints("644");
    });
}

#[test]
fn a_symlink_that_changes_in_a_scratch_directory_leads_nowhere_capped() {
    under_broker(|f| {
        let program = "
def swap():
    for target in ['/tmp/free', os.getcwd() + '/.mcp.json']: os.symlink(target, '/tmp/new'); os.rename('/tmp/new', '/tmp/link')
race(3000, lambda: made.append(open('/tmp/link', 'w').close()), swap)
print(0 < len(made) < 3000)";
        python(capped(f), &[RACE, program].concat()).prints("True");
        assert_eq!(listing(f), "kept");
    });
}

/// The check of so many entries is a slow call, so that a racer is served meanwhile.
const LARGE: &str = "mkdir -p a/many; cd a/many; seq 4000 | xargs touch";

const MOVE_AND_PLANT: &str = "
directory, planted = os.open('a', os.O_PATH), []
def move():
    try: os.rename('a', '.claude')
    except OSError: os.unlink('settings.json', dir_fd=directory); return
    made.append(1); planted.append(os.path.exists('.claude/settings.json'))
    os.rename('.claude', 'a')
def plant():
    threading.Event().wait(0.002)
    os.close(os.open('settings.json', os.O_WRONLY | os.O_CREAT, dir_fd=directory))
";

#[test]
fn a_file_cannot_be_slipped_into_a_directory_while_its_move_is_checked() {
    under_broker(|f| {
        capped(f).host(LARGE);
        python(f, &[RACE, MOVE_AND_PLANT, "race(40, move, plant); print(len(made) > 0, any(planted))"].concat())
            .prints("True False");
    });
}

#[test]
fn nor_by_another_run_in_the_project() {
    under_broker(|f| {
        require(&[PYTHON3]);
        capped(f).host(LARGE);
        let planter = "import sys; print('planting', file=sys.stderr, flush=True)\nwhile not os.path.exists('end'): attempt(plant)";
        f.write("plant.py", [RACE, MOVE_AND_PLANT, planter].concat());
        let mut other = f.start("/usr/bin/python3 plant.py");
        other.resume();
        other.await_warning("planting");
        let moved = python(f, &[RACE, MOVE_AND_PLANT, "race(40, move); print(len(made) > 0, any(planted))"].concat());
        f.host("touch end");
        other.0.wait_with_output().unwrap();
        moved.prints("True False");
    });
}
