//! Ends a test binary in which a test hangs, and names the test.

use std::io::Write as _;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

/// Several times what the slowest fixture lives.
const PATIENCE: Duration = Duration::from_secs(300);

/// Dropping it calls the watch off.
pub struct Watchdog(Sender<()>);

impl Watchdog {
    /// Elsewhere a test may be under a debugger.
    pub fn in_ci(root: &Path) -> Option<Self> {
        std::env::var("CI").ok().filter(|value| value == "true")?;
        let test = std::thread::current().name().unwrap_or("unnamed").to_owned();
        let message = format!("\nHUNG: {test} has not ended in {PATIENCE:?}; its files are in {}\n", root.display());
        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || {
            if receiver.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
                // The harness would capture `eprintln!`.
                std::io::stderr().write_all(message.as_bytes()).unwrap();
                std::process::exit(101);
            }
        });
        Some(Self(sender))
    }
}
