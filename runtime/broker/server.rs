//! Takes calls from the seccomp listener, and answers them.

use std::os::fd::{AsFd as _, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, OnceLock, RwLock};
use std::thread::Scope;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use sbxc_compiler::backend::seccomp::bare::BareCall;
use sbxc_compiler::backend::seccomp::notify::PathCall;

use super::call::{Call, Shared};
use super::outcome::{Made, Reason, Stop};
use super::process::{Process, Recent};
use super::report::Reporter;
use super::request::{self, Attribute, Request};
use super::shifts::{Shifts, Term};
use super::wakeups::Wakeups;
use crate::notify::{ARCH, Caller, Tap};
use crate::sys::{self, Answer, lock};

/// How often to look whether a staged file has been closed, while no call comes.
const CLOSE_CHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000 };

pub(super) struct Server<'a> {
    listener: &'a OwnedFd,
    /// Readable when the run is over.
    stop: &'a OwnedFd,
    shared: &'a Shared<'a>,
    reporter: &'a Reporter<'a>,
    tap: Option<Mutex<Tap>>,
    shifts: Shifts,
    /// Held for reading while a caller has a file of which the broker has yet to close its copy.
    handovers: RwLock<()>,
    failure: OnceLock<Errno>,
}

impl<'a> Server<'a> {
    pub fn new(
        listener: &'a OwnedFd,
        stop: &'a OwnedFd,
        shared: &'a Shared<'a>,
        reporter: &'a Reporter<'a>,
        tap: Option<Tap>,
    ) -> Self {
        Self {
            listener,
            stop,
            shared,
            reporter,
            tap: tap.map(Mutex::new),
            shifts: Shifts::default(),
            handovers: RwLock::default(),
            failure: OnceLock::new(),
        }
    }

    /// Returns when the command's processes are gone, or the run is over.
    pub fn run(self) -> Result<(), Errno> {
        // An older kernel is only slower.
        let _ = sys::set_sync_wakeup(self.listener.as_fd(), true);
        std::thread::scope(|scope| self.lead(scope, Term::default()));
        self.failure.into_inner().map_or(Ok(()), Err)
    }

    fn lead<'s>(&'s self, scope: &'s Scope<'s, '_>, mut term: Term) {
        let start_standby = || {
            let stand_by = move || self.stand_by().map(|term| self.lead(scope, term));
            std::thread::Builder::new().spawn_scoped(scope, stand_by).is_ok()
        };
        let mut serve = || {
            let recent = Recent::new(self.shared.files.proc.as_fd())?;
            let wakeups = Wakeups::default();
            while let Some(call) = self.next_call()? {
                if let Some(tap) = &self.tap {
                    lock(tap).observe(&call, || sys::is_waiting(self.listener.as_fd(), call.id));
                }
                let is_watched = self.shifts.begin_call(start_standby);
                let outcome = self.decide(&call, &recent);
                wakeups.answer(self.listener.as_fd(), call.pid, || self.answer(call.id, outcome));
                if !is_watched {
                    self.shared.claims.turns.end_lease();
                }
                if !self.shifts.end_call(term) {
                    self.shared.claims.turns.end_lease();
                    let Some(next) = self.shifts.volunteer().then(|| self.stand_by()).flatten() else {
                        return Ok(());
                    };
                    term = next;
                }
            }
            self.shifts.end();
            Ok(())
        };
        if let Err(errno) = serve() {
            self.failure.get_or_init(|| errno);
            self.shifts.end();
        }
    }

    fn stand_by(&self) -> Option<Term> {
        self.shifts.stand_by(|| self.shared.claims.turns.end_lease())
    }

    fn next_call(&self) -> Result<Option<libc::seccomp_notif>, Errno> {
        loop {
            let mut fds = [PollFd::new(self.listener, PollFlags::IN), PollFd::new(self.stop, PollFlags::IN)];
            let staging = self.shared.git.as_ref().filter(|git| git.awaits_close());
            if rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, staging.map(|_| &CLOSE_CHECK)))? == 0 {
                staging.inspect(|git| git.install_staged(false));
                self.shared.claims.turns.end_lease();
                continue;
            }
            let [calls, stop] = fds.map(|fd| fd.revents());
            if calls.contains(PollFlags::HUP) || !stop.is_empty() {
                return Ok(None);
            }
            match sys::receive_notification(self.listener.as_fd()) {
                // The caller was killed or interrupted meanwhile.
                Err(Errno::NOENT | Errno::INTR) => {}
                received => return received.map(Some),
            }
        }
    }

    fn decide(&self, notification: &libc::seccomp_notif, recent: &Recent) -> Result<Made, Answer> {
        if let Some(git) = &self.shared.git {
            git.install_staged(false);
        }
        // Where a panic unwinds, as in a program that embeds sbxc, the caller would otherwise wait for ever.
        catch_unwind(AssertUnwindSafe(|| self.work_on(notification, recent))).unwrap_or(Err(Answer::Fail(Errno::IO)))
    }

    /// All that the work had open is closed by now, so the caller finds no file busy or locked.
    fn answer(&self, id: u64, outcome: Result<Made, Answer>) {
        let listener = self.listener.as_fd();
        let answer = match outcome {
            Ok(Made::Change) => Answer::Succeed(0),
            Ok(Made::Number(number)) => Answer::Succeed(number),
            Ok(Made::ByKernel) => Answer::Continue,
            Ok(Made::Open { file, closes_on_exec, is_busy_program }) => {
                let handover = self.handovers.read();
                let given = sys::give_descriptor(listener, id, file.as_fd(), closes_on_exec, !is_busy_program);
                drop((file, handover));
                match given {
                    Ok(number) if is_busy_program => Answer::Succeed(number),
                    Ok(_) => return,
                    Err(errno) => Answer::Fail(errno),
                }
            }
            Err(answer) => answer,
        };
        // This fails only if the caller has been killed.
        let _ = sys::answer_call(listener, id, answer);
    }

    fn work_on(&self, notification: &libc::seccomp_notif, recent: &Recent) -> Result<Made, Answer> {
        let (shared, words) = (self.shared, &notification.data.args);
        let (number, caller) = (notification.data.nr as u32, Caller::new(notification.pid));
        let of_bare = shared.bare.and_then(|bare| Some((bare, BareCall::numbered(number, ARCH)?)));
        let on_path = PathCall::numbered(number, ARCH).filter(|_| of_bare.is_none());
        let is_safe_in_kernel = on_path.is_some_and(|kind| request::is_safe_in_kernel(kind, words, shared.level));
        let process = Process { proc: shared.files.proc.as_fd(), id: notification.pid, recent };
        let call = Call {
            shared,
            listener: self.listener.as_fd(),
            id: notification.id,
            caller: &caller,
            process,
            is_safe_in_kernel,
        };
        let mut verb = "create";
        // The kernel knows best which of several faults to name.
        let to_kernel = |stop| if is_safe_in_kernel { Stop::NotOurs } else { stop };
        let made = match (of_bare, on_path) {
            (Some((bare, kind)), _) => bare.serve(&call, kind, words),
            (None, Some(kind)) => request::read(kind, words, &caller).map_err(to_kernel).and_then(|request| {
                verb = request.verb();
                // The file may become a program, which cannot run while a thread that was relieved still holds it.
                if let Request::Set(_, Attribute::Mode(_)) = request {
                    drop(self.handovers.write());
                }
                make(&call, &request).inspect_err(|_| {
                    let offer = shared
                        .offers
                        .as_ref()
                        .and_then(|offers| offers.after(&request, &call.lookup(), shared.access, || caller.name()));
                    if let Some(offer) = offer {
                        self.reporter.offer(offer);
                    }
                })
            }),
            (None, None) => Err(Errno::NOSYS.into()),
        };
        made.map_err(|stop| match stop {
            _ if caller.is_unreadable() => {
                self.reporter.unreadable();
                if is_safe_in_kernel { Answer::Continue } else { Answer::Fail(Errno::ACCESS) }
            }
            Stop::NotOurs if is_safe_in_kernel => Answer::Continue,
            Stop::NotOurs => Answer::Fail(Errno::ROFS),
            Stop::Failed(errno) => Answer::Fail(errno),
            Stop::Refused(refusal) => {
                let errno = if matches!(refusal.reason, Reason::OnTheWay(None)) { Errno::BUSY } else { Errno::ACCESS };
                self.reporter.refused(|| caller.name(), verb, *refusal);
                Answer::Fail(errno)
            }
        })
    }
}

fn make(call: &Call<'_>, request: &Request) -> Result<Made, Stop> {
    match request {
        Request::Open(open) => call.open(open),
        Request::Make(at, new) => call.make(at, new),
        Request::Remove(at, flags) => call.remove(at, *flags),
        Request::Link(from, to) => call.link(from, to),
        Request::Rename(from, to, flags) => call.rename(from, to, *flags),
        Request::TestWrite(subject) => call.test_write(subject),
        Request::Look { at, follow, question } => {
            call.shared.bare.ok_or(Stop::NotOurs)?.look(call, at, *follow, question)
        }
        Request::Set(subject, attribute) => call.set(subject, attribute),
    }
}
