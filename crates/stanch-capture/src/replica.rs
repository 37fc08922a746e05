//! A frozen copy of the process, in which the heap is walked.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::native::libraries::Libraries;
use crate::native::threads;
use crate::{ledger, memory, python};

/// A copy that is stuck on a lock which a lost thread held is killed after this long.
const PATIENCE_SECONDS: u32 = 60;
/// And one more second for each this many bytes of heap.
const BYTES_A_SECOND: u64 = 10 << 20;

/// Proof of being in the copy, with the facts that could only be learnt outside it.
pub struct Frozen {
    pub(crate) libraries: Libraries,
    pub(crate) stack_pointers: Vec<usize>,
}

pub struct Replica {
    pid: libc::pid_t,
}

impl Replica {
    /// Runs `work` in a copy that keeps only `files` open. A polite copy yields to the workload.
    pub fn start(files: &[BorrowedFd], is_polite: bool, work: impl FnOnce(Frozen)) -> io::Result<Self> {
        let frozen = Frozen { libraries: Libraries::loaded(), stack_pointers: threads::stack_pointers() };
        let seconds = PATIENCE_SECONDS + (crate::pages::rss().unwrap_or(0) / BYTES_A_SECOND) as u32;
        // SAFETY: signal sets are plain data. Signals stay blocked across the fork, so that none of
        // the workload's handlers can run in the copy. The copy never returns from this function.
        let (pid, error) = unsafe {
            let (mut blocked, mut before) = (std::mem::zeroed(), std::mem::zeroed());
            libc::sigfillset(&raw mut blocked);
            libc::pthread_sigmask(libc::SIG_SETMASK, &raw const blocked, &raw mut before);
            let pid = ledger::get().map_or_else(|| libc::fork(), |ledger| (ledger.fork_frozen)());
            let error = io::Error::last_os_error();
            if pid == 0 {
                isolate(files, is_polite, if is_polite { 4 * seconds } else { seconds });
                libc::_exit(catch_unwind(AssertUnwindSafe(|| work(frozen))).is_err().into());
            }
            libc::pthread_sigmask(libc::SIG_SETMASK, &raw const before, std::ptr::null_mut());
            (pid, error)
        };
        if pid < 0 { Err(error) } else { Ok(Self { pid }) }
    }

    fn reap(&self, flags: i32) -> bool {
        loop {
            // SAFETY: this only waits for our own child.
            match unsafe { libc::waitpid(self.pid, std::ptr::null_mut(), flags | libc::__WALL) } {
                -1 if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => {}
                reaped => return reaped != 0,
            }
        }
    }

    pub fn has_ended(&self) -> bool {
        self.reap(libc::WNOHANG)
    }

    pub fn wait(self) {
        self.reap(0);
    }
}

/// Cuts the copy off from everything by which the workload or its peers could notice it.
fn isolate(files: &[BorrowedFd], is_polite: bool, seconds: u32) {
    let open = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<i32> = open.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    // SAFETY: nothing in the copy uses the files that are closed, and the rest are plain system calls.
    unsafe {
        for number in open.into_iter().filter(|&number| files.iter().all(|file| file.as_raw_fd() != number)) {
            libc::close(number);
        }
        let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        let mut space: libc::rlimit = std::mem::zeroed();
        libc::getrlimit(libc::RLIMIT_AS, &raw mut space);
        libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur: space.rlim_max, ..space });
        if is_polite {
            libc::nice(5);
        }
        memory::survive_faults();
        let mut expected = std::mem::zeroed();
        for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGALRM] {
            libc::sigaddset(&raw mut expected, signal);
        }
        libc::signal(libc::SIGALRM, libc::SIG_DFL);
        libc::signal(libc::SIGABRT, libc::SIG_DFL);
        libc::sigprocmask(libc::SIG_UNBLOCK, &raw const expected, std::ptr::null_mut());
        libc::alarm(seconds);
    }
    python::quiesce();
}
