//! The answering thread against the real kernel, with a thread of the test's own as the command.

use std::os::unix::ffi::OsStrExt as _;
use std::path::Path;
use std::sync::mpsc;

use super::record::Gap;
use super::sighting::{Asked, Operation};
use super::{BACKLOG, Batches, Tracer, calls};

fn traced(judge: impl FnOnce(Batches) + Send + 'static, command: impl FnOnce() + Send) -> Tracer {
    let (tracer, (sender, listener)) = (Tracer::default(), mpsc::channel());
    let tracing = std::thread::scope(|scope| {
        scope.spawn(move || {
            rustix::thread::set_no_new_privs(true).unwrap();
            sender.send(crate::sys::install_listener(&calls::filter()).unwrap()).unwrap();
            command();
        });
        tracer.start_with(listener.recv().unwrap(), judge).unwrap()
    });
    drop(tracing);
    tracer
}

fn asked_by(command: impl FnOnce() + Send) -> Vec<Asked> {
    let (sender, seen) = mpsc::channel();
    traced(move |batches| batches.flatten().for_each(|sighting| sender.send(sighting.asked).unwrap()), command);
    seen.iter().collect()
}

fn path(operation: Operation, path: &Path, follow: bool) -> Asked {
    Asked::Path { operation, spelled: path.as_os_str().as_bytes().into(), follow }
}

#[test]
fn each_call_is_read_as_what_it_asks() {
    let directory = tempfile::tempdir().unwrap();
    let [a, b, c] = ["a", "b", "c"].map(|name| directory.path().canonicalize().unwrap().join(name));
    let (handle, long) = (std::fs::File::open(&directory).unwrap(), a.join("x/".repeat(1500)));
    let asked = asked_by(|| {
        std::fs::write(&a, "").unwrap();
        std::fs::File::open(&a).unwrap().metadata().unwrap();
        rustix::fs::renameat(&handle, "a", &handle, "b").unwrap();
        std::os::unix::fs::symlink("b", &c).unwrap();
        std::fs::remove_file(&c).unwrap();
        std::fs::metadata(&long).unwrap_err();
        std::fs::metadata(long.join("y/".repeat(1500))).unwrap_err();
        std::os::unix::net::UnixStream::connect(&b).unwrap_err();
    });
    let expected = [
        path(Operation::Save, &a, true),
        path(Operation::Read, &a, true),
        path(Operation::Remove, &a, false),
        path(Operation::Create, &b, false),
        path(Operation::Create, &c, false),
        path(Operation::Look, &b, true),
        path(Operation::Remove, &c, false),
        path(Operation::Look, &long, true),
        path(Operation::Connect, &b, true),
    ];
    assert_eq!(asked, expected);
}

#[test]
fn the_command_goes_on_when_the_judge_panics_hangs_or_leaves() {
    let hangs = |_held| std::thread::sleep(std::time::Duration::MAX);
    let judges: [fn(Batches); 3] = [|mut batches| panic!("at {:?}", batches.next().map(|it| it.len())), hangs, drop];
    for judge in judges {
        let tracer = traced(judge, || (0..2 * BACKLOG).for_each(|_| assert!(std::fs::metadata("/").unwrap().is_dir())));
        assert!(tracer.record().gaps.contains(&Gap::Stopped));
    }
}
