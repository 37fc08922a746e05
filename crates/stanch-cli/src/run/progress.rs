//! One line of progress, on a terminal only.

use std::io::{IsTerminal, stderr};
use std::time::{Duration, Instant};

use stanch_report::{bytes, counted};

use stanch_room::field;

/// The line gives way to a workload that prints, since the two share the terminal.
const QUIET: Duration = Duration::from_secs(1);

pub struct Progress {
    pid: u32,
    is_wanted: bool,
    is_shown: bool,
    written: Option<u64>,
    quiet_since: Instant,
}

impl Progress {
    pub fn new(pid: u32) -> Self {
        let is_wanted = stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        Self { pid, is_wanted, is_shown: false, written: None, quiet_since: Instant::now() }
    }

    pub fn show(&mut self, progress: Option<(u64, u64)>, elapsed: Duration) {
        if !self.is_wanted {
            return;
        }
        let written = field(format!("/proc/{}/io", self.pid), "wchar:");
        if std::mem::replace(&mut self.written, written) != written {
            (self.quiet_since, self.is_shown) = (Instant::now(), false);
        }
        if self.quiet_since.elapsed() >= QUIET {
            let state = match progress {
                Some((steps @ 1.., level)) => format!("{}, {} live", counted(steps, "step"), bytes(level)),
                _ => "waiting for the first step".into(),
            };
            // At the right margin, and with the cursor put back, it spares a prompt or a progress bar.
            let text = format!("   stanch: {state}, {} s", elapsed.as_secs());
            eprint!("\x1b7\x1b[999C\x1b[{}D\x1b[2m{text:>48}\x1b[0m\x1b8", text.len().max(48));
            self.is_shown = true;
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_shown {
            eprint!("\x1b[K");
        }
    }
}
