//! Knows every live block of the process that it is preloaded into: size, birth and stack.
//!
//! This code runs inside `malloc`, so it never allocates, never panics, and takes no lock on the
//! common path. It passes every request on to the next allocator, which may be the user's own
//! jemalloc or tcmalloc. In a program that is not a supported CPython it only passes them on.

#![allow(clippy::missing_safety_doc, reason = "the exported functions have libc's contracts")]

#[cfg(not(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu")))]
compile_error!("stanch supports Linux on x86-64 with glibc");

mod address_space;
mod allocators;
mod cxx;
mod frozen;
mod introspection;
mod libraries;
mod malloc;
mod mappings;
mod next;
mod python;
mod record;
mod shadow;
mod stacks;
mod system;
mod thread;
mod unwind;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use stanch_abi::{Block, Domain, Ledger, Visitor};

static ACTIVE: AtomicBool = AtomicBool::new(false);

/// Whether a native allocation made now, by this thread, belongs in the ledger.
#[inline(always)]
fn recording() -> bool {
    ACTIVE.load(Relaxed) && !thread::unrecorded()
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: unsafe extern "C" fn(c_int, *const *const c_char) = start;

unsafe extern "C" fn start(count: c_int, arguments: *const *const c_char) {
    if python::find_interpreter() {
        // SAFETY: the handlers live as long as the process, and touch only the ledger.
        unsafe { libc::pthread_atfork(Some(lock_tables), Some(unlock_tables), Some(start_child)) };
        thread::recycle_counters();
        ACTIVE.store(true, Relaxed);
        allocators::hook();
        // SAFETY: glibc passes constructors the arguments of `main`, and the names are C strings.
        let chooses_allocator = unsafe {
            let mut arguments = (0..count as usize).map(|index| CStr::from_ptr(*arguments.add(index)));
            arguments.any(|argument| matches!(argument.to_bytes(), b"dev" | b"-Xdev"))
                || [c"PYTHONMALLOC", c"PYTHONDEVMODE"]
                    .iter()
                    .any(|name| !libc::getenv(name.as_ptr()).is_null())
        };
        allocators::MAY_BE_UNHOOKED.store(chooses_allocator, Relaxed);
    }
}

extern "C" fn lock_tables() {
    // Other fork handlers may allocate while the locks are held.
    thread::begin_fork();
    mappings::LOCK.acquire();
    stacks::LOCK.acquire();
}

extern "C" fn unlock_tables() {
    stacks::LOCK.release();
    mappings::LOCK.release();
    thread::end_fork();
}

extern "C" fn start_child() {
    shadow::forget_holds();
    unlock_tables();
}

extern "C" fn activate() -> bool {
    if ACTIVE.load(Relaxed) {
        allocators::hook_again();
    }
    ACTIVE.load(Relaxed)
}

unsafe extern "C" fn visit(visitor: Visitor, context: *mut c_void) {
    // SAFETY: the caller vouches for the visitor and its context.
    let hand_over = |blocks: &[Block]| unsafe { visitor(context, blocks.as_ptr(), blocks.len()) };
    let mut batch = [Block { address: 0, size: 0, stack: 0, birth: 0, domain: Domain::Native }; 128];
    let mut count = 0;
    thread::unrecorded_during(|| {
        shadow::visit(|block| {
            batch[count] = block;
            count += 1;
            if count == batch.len() {
                hand_over(&batch[..std::mem::take(&mut count)]);
            }
        });
        hand_over(&batch[..count]);
        mappings::visit(&mut |block| hand_over(&[block]));
    });
}

extern "C" fn block_at(address: usize, found: &mut MaybeUninit<Block>) -> bool {
    let on_heap = shadow::entry(address).block(address).filter(|_| address.is_multiple_of(shadow::GRANULE));
    on_heap.or_else(|| mappings::starting_at(address)).map(|block| found.write(block)).is_some()
}

unsafe extern "C" fn fork_frozen() -> i32 {
    lock_tables();
    // SAFETY: a bare clone runs no fork handlers and raises no SIGCHLD, so the workload cannot
    // notice it. The copy never enters the real allocator, whose locks other threads may hold.
    let pid = unsafe { libc::syscall(libc::SYS_clone, 0usize, 0usize, 0usize, 0usize, 0usize) } as i32;
    if pid == 0 {
        ACTIVE.store(false, Relaxed);
        frozen::begin();
    }
    unlock_tables();
    pid
}

#[unsafe(export_name = "stanch_ledger_2")]
pub static LEDGER: Ledger = Ledger {
    activate,
    set_epoch: record::set_epoch,
    forget_births: record::forget_births,
    totals: record::totals,
    mapped_bytes: mappings::resident_bytes,
    set_stack_threshold: stacks::set_threshold,
    stack: stacks::frames_of,
    visit,
    block_at,
    youngest_mapping: mappings::youngest,
    set_unrecorded: thread::set_unrecorded,
    fork_frozen,
};
