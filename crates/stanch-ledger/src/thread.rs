//! Each thread's re-entry guard and byte counters.

use std::arch::{asm, global_asm};
use std::cell::Cell;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed};

use stanch_abi::Domain;

#[repr(C)]
struct State {
    counters: Cell<Option<&'static Counters>>,
    unrecorded: Cell<bool>,
    forking: Cell<bool>,
}

// Rust's own thread-locals go through `__tls_get_addr`, which is slow and may call malloc.
global_asm!(
    ".section .tbss,\"awT\",@nobits",
    ".p2align 4",
    ".globl stanch_thread_state",
    ".hidden stanch_thread_state",
    "stanch_thread_state:",
    ".zero 16",
    ".text",
);

#[inline(always)]
fn state() -> &'static State {
    let address: *const State;
    // SAFETY: this is the initial-exec sequence for the sixteen zeroed bytes declared above, which
    // are a valid `State`. It is not `Sync`, so the reference cannot leave the thread.
    unsafe {
        asm!(
            "mov {0}, qword ptr fs:[0]",
            "add {0}, qword ptr [rip + stanch_thread_state@GOTTPOFF]",
            out(reg) address,
            options(pure, nomem, nostack),
        );
        &*address
    }
}

#[inline(always)]
pub fn unrecorded() -> bool {
    state().unrecorded.get()
}

pub extern "C" fn set_unrecorded(unrecorded: bool) -> bool {
    state().unrecorded.replace(unrecorded)
}

/// Keeps what an allocator takes from the one beneath it from being counted twice.
#[inline(always)]
pub fn unrecorded_during<T>(work: impl FnOnce() -> T) -> T {
    let state = state();
    let before = state.unrecorded.replace(true);
    let result = work();
    state.unrecorded.set(before);
    result
}

pub fn begin_fork() {
    state().forking.set(true);
}

pub fn end_fork() {
    state().forking.set(false);
}

/// Whether this thread already holds every lock.
pub fn is_forking() -> bool {
    state().forking.get()
}

#[repr(align(64))]
pub struct Counters([AtomicI64; 8]);

/// Only the thread that owns the counters may call these.
impl Counters {
    #[inline(always)]
    pub fn set(&self, counter: u32, value: i64) {
        self.0[counter as usize & 7].store(value, Relaxed);
    }

    #[inline(always)]
    pub fn add(&self, counter: u32, change: i64) {
        self.set(counter, self.0[counter as usize & 7].load(Relaxed) + change);
    }
}

const OWN_COUNTERS: usize = 1024;
static OWN: [Counters; OWN_COUNTERS] = [const { Counters([const { AtomicI64::new(0) }; 8]) }; OWN_COUNTERS];
static CLAIMED: AtomicUsize = AtomicUsize::new(0);
/// For threads that came too late for counters of their own.
static SHARED: Counters = Counters([const { AtomicI64::new(0) }; 8]);

/// The counters of holds on the shadow map. The others are those of the domains.
pub const HOLDS: u32 = 7;
pub const BRIEF_HOLDS: u32 = 6;

#[inline(always)]
pub fn own_counters() -> Option<&'static Counters> {
    state().counters.get()
}

#[inline(always)]
pub fn count(counter: u32, bytes: i64) {
    match own_counters() {
        Some(own) => own.add(counter, bytes),
        None => count_slowly(counter as usize & 7, bytes),
    }
}

#[cold]
fn count_slowly(index: usize, bytes: i64) {
    if CLAIMED.load(Relaxed) < OWN_COUNTERS {
        state().counters.set(OWN.get(CLAIMED.fetch_add(1, Relaxed)));
    }
    SHARED.0[index].fetch_add(bytes, Relaxed);
}

pub fn total(domain: Domain) -> i64 {
    sum(domain as u32)
}

/// The shared counters are read last, since a thread may count up there and down in its own.
pub fn sum(counter: u32) -> i64 {
    let claimed = OWN.iter().take(CLAIMED.load(Relaxed));
    claimed.chain([&SHARED]).map(|counters| counters.0[counter as usize].load(Relaxed)).sum()
}
