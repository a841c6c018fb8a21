//! Opening a FIFO, which waits for its other end.
//!
//! A thread that slept in the kernel's own open could not be woken when the caller is killed or gets a
//! signal. So the broker looks again and again instead.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::pipe::{PipeFlags, SpliceFlags};

use super::call::Call;

const FIRST_PAUSE: Duration = Duration::from_micros(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);
/// Pipes that have no name are opened at once.
const PIPEFS_MAGIC: rustix::fs::FsWord = 0x5049_5045;

impl Call<'_> {
    pub fn open_fifo(&self, fifo: BorrowedFd<'_>, flags: OFlags) -> Result<OwnedFd, Errno> {
        let (files, mode) = (self.shared.files, flags & OFlags::ACCMODE);
        let waits = [OFlags::RDONLY, OFlags::WRONLY].contains(&mode) && !flags.contains(OFlags::NONBLOCK);
        if !waits || rustix::fs::fstatfs(fifo)?.f_type == PIPEFS_MAGIC {
            return files.reopen(fifo, flags);
        }
        let open = || files.reopen(fifo, flags | OFlags::NONBLOCK);
        let file = if mode == OFlags::WRONLY {
            self.wait_for(|| match open() {
                Err(Errno::NXIO) => Ok(None),
                opened => opened.map(Some),
            })?
        } else {
            let file = open()?;
            self.wait_for(|| Ok(has_had_writer(&file)?.then_some(())))?;
            file
        };
        rustix::fs::fcntl_setfl(&file, flags)?;
        Ok(file)
    }

    fn wait_for<T>(&self, attempt: impl Fn() -> Result<Option<T>, Errno>) -> Result<T, Errno> {
        let mut pause = FIRST_PAUSE;
        self.waiting(|| {
            loop {
                if let Some(result) = attempt()? {
                    return Ok(result);
                }
                std::thread::sleep(pause);
                pause = LONGEST_PAUSE.min(2 * pause);
                self.check_interrupted()?;
            }
        })
    }
}

fn has_had_writer(fifo: &OwnedFd) -> Result<bool, Errno> {
    // Without taking any data, this tells an empty FIFO that has a writer from one that has none.
    let (_read, write) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
    match rustix::pipe::tee(fifo, &write, 1, SpliceFlags::NONBLOCK) {
        Ok(0) => Ok(rustix::event::poll(&mut [PollFd::new(fifo, PollFlags::IN)], Some(&Timespec::default()))? > 0),
        Ok(_) | Err(Errno::AGAIN) => Ok(true),
        Err(errno) => Err(errno),
    }
}
