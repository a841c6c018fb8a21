//! The broker: it makes the command's changes to the host's files, where the policy allows them.
//!
//! ```text
//! server ─call─▶ request ─▶ lookup ─descriptor─▶ claims ─real path─▶ access, git ─▶ open | entries | attributes
//! ```
//!
//! Landlock refuses the command every such change. The broker copies a call's arguments once, opens what
//! they name through the sandbox's own mounts, asks the policy about the real path, and makes the call on that
//! descriptor. A call goes on to the kernel only where the kernel alone is within the policy, whatever the
//! arguments have become by then. So a race, or a dead broker, can make a call fail but never succeed.

mod access;
mod attributes;
mod bare;
mod bare_calls;
mod call;
mod claims;
mod entries;
mod fifo;
mod files;
mod git;
mod layers;
mod lookup;
mod moves;
mod offers;
mod open;
mod outcome;
mod process;
mod recording;
mod report;
mod request;
mod server;
mod shifts;
mod turns;
mod umask;
mod wakeups;

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use rustix::event::EventfdFlags;
use rustix::fs::OFlags;
use rustix::process::Pid;
use rustix::thread::{CapabilitySet, CapabilitySets};
use sbxc_compiler::backend::broker::BrokerPlan;
use sbxc_compiler::backend::gateway::GatewayPlan;
use sbxc_compiler::backend::landlock::Ruleset;
use sbxc_compiler::eval::{Evaluator, Reading, View};
use sbxc_compiler::path::AbsPath;
use sbxc_compiler::verify::Verified;

use self::access::{Access, Stream};
use self::bare::{Bare, Parts};
pub(crate) use self::call::Insider;
use self::call::Shared;
use self::claims::Claims;
use self::files::Files;
use self::git::Git;
pub(crate) use self::layers::Layers;
use self::offers::Offers;
use self::recording::Recording;
use self::report::Reporter;
use self::server::Server;
use self::turns::Turns;
use crate::event::{EventSender, Warning};
use crate::host::{Machine, open_canonical};
use crate::journal::Recorder;
use crate::notify::Tap;
use crate::sys;

/// How long the end of a run waits for a call that a file system does not answer.
const LAST_CALLS: Duration = Duration::from_secs(2);

/// The sandbox that a broker serves.
pub(crate) struct Sandbox {
    pub policy: Verified,
    pub plan: BrokerPlan,
    pub landlock: Ruleset,
    pub gateway: GatewayPlan,
    pub ports: Option<std::sync::Arc<crate::gateway::BrokeredPorts>>,
    /// Without mounts: each exposed file of the host's, with its copy.
    pub copies: Vec<(AbsPath, OwnedFd)>,
    /// The launcher's child, from which the init descends.
    pub first_process: Pid,
    /// The seccomp listener.
    pub listener: OwnedFd,
    /// Its mount namespace. While that lives, a descriptor's path is the one that the command would see.
    pub _namespace: OwnedFd,
    pub root: OwnedFd,
    pub machine: Machine,
    pub insider: Box<dyn Insider>,
    /// A trace, which shares the listener.
    pub tap: Option<Tap>,
    pub events: EventSender,
    /// The run's id.
    pub run: String,
    pub recorder: Option<Arc<Recorder>>,
    pub layers: Arc<Layers>,
}

/// Dropping it stops the broker. Each call that it would have answered then fails.
pub(crate) struct Broker {
    stop: Arc<OwnedFd>,
    /// Disconnected when its threads have ended.
    ended: Receiver<()>,
    turns: Arc<Turns>,
}

impl Broker {
    /// `streams` are the command's standard ones.
    pub fn start(sandbox: Sandbox, streams: [BorrowedFd<'_>; 3]) -> io::Result<Self> {
        let streams = streams.into_iter().map(Stream::of).collect::<Result<_, _>>()?;
        let stop = Arc::new(rustix::event::eventfd(0, EventfdFlags::CLOEXEC)?);
        let ((running, ended), stopped) = (mpsc::channel(), Arc::clone(&stop));
        // An earlier run can make the project unreadable, so that is no reason to go without.
        let project = match open_canonical(&sandbox.policy.project, OFlags::RDONLY | OFlags::DIRECTORY) {
            Err(_)
                if Evaluator::new(&sandbox.policy, Reading::Effective).view(&sandbox.policy.project) != View::WRITE =>
            {
                None
            }
            opened => Some(opened?),
        };
        let turns = Arc::new(Turns::new(project)?);
        let own_turns = Arc::clone(&turns);
        let run = move || {
            let (_running, events) = (running, sandbox.events.clone());
            if let Err(error) = serve(sandbox, streams, own_turns, &stopped) {
                events.send(Warning::BrokerStopped(error.into()));
            }
        };
        sys::without_signals(|| std::thread::Builder::new().name("broker".into()).spawn(run))?;
        Ok(Self { stop, ended, turns })
    }

    /// Call it before this process stops, and again when it goes on.
    pub fn set_paused(&self, is_paused: bool) {
        self.turns.set_paused(is_paused);
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        // Neither can fail in a way that matters: the broker also ends when the command's processes are gone.
        let _ = rustix::io::write(&self.stop, &1_u64.to_ne_bytes());
        let _ = self.ended.recv_timeout(LAST_CALLS);
    }
}

fn serve(sandbox: Sandbox, streams: Vec<Stream>, turns: Arc<Turns>, stop: &OwnedFd) -> io::Result<()> {
    let Sandbox {
        policy,
        plan,
        landlock,
        gateway,
        ports,
        copies,
        first_process,
        listener,
        root,
        machine,
        insider,
        tap,
        events,
        run,
        recorder,
        layers,
        ..
    } = sandbox;
    // For this thread and those that it starts. Root's broker has no more rights than root's command.
    let none = CapabilitySet::empty();
    rustix::thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    let (files, claims) = (Files::new(root)?, Claims::new(turns));
    let parts = plan.bare.as_ref().map(|plan| Parts {
        plan,
        landlock: &landlock,
        gateway: &gateway,
        ports: ports.as_deref(),
        copies: &copies,
        reaper: first_process,
        events: events.clone(),
    });
    let bare = parts.map(|parts| Bare::new(&policy, &files, parts)).transpose()?;
    let access = Access::new(&policy, &plan, &landlock, &files, bare.as_ref(), streams, &layers);
    let reporter = Reporter::new(&access, events);
    let recording = Recording { recorder, access: &access, reporter: &reporter };
    let git = Git::new(&recording, &claims, machine);
    let widest = (!policy.asks.is_empty() && bare.is_none()).then(|| policy.granting_asks());
    let offers = widest.as_ref().map(|it| Offers {
        asks: &policy.asks,
        widest: Evaluator::new(it, Reading::Effective),
        run: &run,
    });
    let shared = Shared {
        level: plan.level,
        landlock_abi: landlock.abi,
        bare: bare.as_ref(),
        files: &files,
        claims: &claims,
        access: &access,
        recording: &recording,
        offers,
        git,
        insider,
        waits: Default::default(),
    };
    let served = Server::new(&listener, stop, &shared, &reporter, tap).run();
    if let Some(git) = &shared.git {
        git.install_staged(true);
    }
    claims.turns.end_lease();
    Ok(served?)
}
