//! The preloaded ledger, when there is one.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::c_void;
use std::sync::OnceLock;

use stanch_abi::{Block, LEDGER_SYMBOL, Ledger, StackFrame};

static LEDGER: OnceLock<Option<&'static Ledger>> = OnceLock::new();

pub fn get() -> Option<&'static Ledger> {
    *LEDGER.get_or_init(|| {
        // SAFETY: a symbol of this name is a `Ledger` in a library that is never unloaded. A failed
        // look-up leaves an error behind, which the program must not find.
        let ledger = unsafe {
            let ledger = libc::dlsym(libc::RTLD_DEFAULT, LEDGER_SYMBOL.as_ptr()).cast::<Ledger>().as_ref();
            libc::dlerror();
            ledger
        };
        ledger.filter(|ledger| (ledger.activate)())
    })
}

pub fn for_each_block<F: FnMut(Block)>(mut each: F) {
    unsafe extern "C" fn forward<F: FnMut(Block)>(context: *mut c_void, blocks: *const Block, count: usize) {
        // SAFETY: the context is the closure below, and the ledger passes `count` blocks.
        unsafe {
            std::slice::from_raw_parts(blocks, count).iter().copied().for_each(&mut *context.cast::<F>())
        }
    }
    if let Some(ledger) = get() {
        // SAFETY: the context outlives the call.
        unsafe { (ledger.visit)(forward::<F>, (&raw mut each).cast()) }
    }
}

pub fn block_at(address: usize) -> Option<Block> {
    let mut block = std::mem::MaybeUninit::uninit();
    // SAFETY: the ledger has filled it in when it returns true.
    (get()?.block_at)(address, &mut block).then(|| unsafe { block.assume_init() })
}

pub(crate) fn stack(id: u32) -> &'static [StackFrame] {
    let mut length = 0;
    // SAFETY: the ledger returns `length` frames, which are never changed or freed.
    get().map_or(&[], |ledger| unsafe { std::slice::from_raw_parts((ledger.stack)(id, &mut length), length) })
}

/// Keeps stanch's own memory out of what it measures.
pub struct Unrecorded;

fn unrecorded<T>(work: impl FnOnce() -> T) -> T {
    let Some(Some(ledger)) = LEDGER.get() else { return work() };
    let before = (ledger.set_unrecorded)(true);
    let result = work();
    (ledger.set_unrecorded)(before);
    result
}

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Unrecorded {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: passed on from the caller.
        unrecorded(|| unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: passed on from the caller.
        unrecorded(|| unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: passed on from the caller.
        unrecorded(|| unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: passed on from the caller.
        unsafe { System.dealloc(block, layout) }
    }
}
