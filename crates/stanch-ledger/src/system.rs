//! Memory and locks for the ledger's own use, straight from the kernel.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

pub const PAGE: usize = 4096;

/// Set when one of the ledger's tables could not grow, or was given back.
pub static INCOMPLETE: AtomicBool = AtomicBool::new(false);
static TABLE_BYTES: AtomicUsize = AtomicUsize::new(0);

/// The address space that the tables take.
pub fn mapped() -> usize {
    TABLE_BYTES.load(Ordering::Relaxed)
}

/// A table that the ledger can do without. Null when there is no room, or the ledger has gaps already.
pub fn map_spare_table(length: usize) -> *mut u8 {
    let table = if INCOMPLETE.load(Ordering::Relaxed) { std::ptr::null_mut() } else { map(length) };
    TABLE_BYTES.fetch_add(if table.is_null() { 0 } else { length }, Ordering::Relaxed);
    table
}

/// A table without which blocks are missed.
pub fn map_table(length: usize) -> *mut u8 {
    let table = map_spare_table(length);
    if table.is_null() {
        INCOMPLETE.store(true, Ordering::Relaxed);
    }
    table
}

/// The table must be null, or come from [`map_table`] and be out of use.
pub unsafe fn unmap_table(table: *mut u8, length: usize) {
    if !table.is_null() {
        // SAFETY: passed on from the caller.
        unsafe { unmap(table, length) };
        TABLE_BYTES.fetch_sub(length, Ordering::Relaxed);
    }
}

/// Zeroed pages, or null.
pub fn map(length: usize) -> *mut u8 {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    let protection = libc::PROT_READ | libc::PROT_WRITE;
    keeping_errno(|| {
        // SAFETY: a new anonymous mapping aliases nothing, and the advice changes no contents.
        unsafe {
            let address = libc::syscall(libc::SYS_mmap, 0usize, length, protection, flags, -1, 0usize);
            if address == -1 {
                return std::ptr::null_mut();
            }
            // The tables are sparse, and a huge page would make 2 MiB resident for one entry.
            libc::madvise(address as *mut _, length, libc::MADV_NOHUGEPAGE);
            address as *mut u8
        }
    })
}

/// The range must come from [`map`] and be out of use.
pub unsafe fn unmap(address: *mut u8, length: usize) {
    // SAFETY: passed on from the caller.
    unsafe { libc::syscall(libc::SYS_munmap, address, length) };
}

/// Makes the plain stores of other threads visible. Where the kernel refuses, a [`pause`] outlasts them.
pub fn flush_other_threads() {
    // SAFETY: a barrier changes no memory.
    unsafe { libc::syscall(libc::SYS_membarrier, libc::MEMBARRIER_CMD_GLOBAL, 0, 0) };
}

pub fn pause() {
    let time = libc::timespec { tv_sec: 0, tv_nsec: 100_000 };
    // SAFETY: this only reads the local. A bare system call is no point of cancellation.
    unsafe { libc::syscall(libc::SYS_nanosleep, &raw const time, 0usize) };
}

pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: errno's location is valid for the life of the thread.
    unsafe {
        let errno = *libc::__errno_location();
        let result = work();
        *libc::__errno_location() = errno;
        result
    }
}

pub struct SpinLock(AtomicBool);

impl SpinLock {
    pub const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    pub fn acquire(&self) {
        while self.0.swap(true, Ordering::Acquire) {
            std::thread::yield_now();
        }
    }

    pub fn release(&self) {
        self.0.store(false, Ordering::Release);
    }

    pub fn holding<T>(&self, work: impl FnOnce() -> T) -> T {
        if crate::thread::is_forking() {
            return work();
        }
        self.acquire();
        let result = work();
        self.release();
        result
    }
}
