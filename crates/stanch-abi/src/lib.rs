//! What the ledger and the capture agree on. They are separate libraries in one process.

#![no_std]

pub mod cpython;

use core::ffi::{CStr, c_void};

/// The ledger exports its [`Ledger`] under this name. The number changes with the layout.
pub const LEDGER_SYMBOL: &CStr = c"stanch_ledger_2";

/// A buffer of this size or more can be payload.
pub const LARGE_BUFFER: usize = 128 << 10;

#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Domain {
    Native = 1,
    Tensor,
    /// From `PyObject_Malloc`: usually an object, though not always.
    PyObject,
    PyMemory,
    Mapping,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Block {
    pub address: usize,
    pub size: usize,
    /// Zero when no stack was recorded.
    pub stack: u32,
    pub birth: u16,
    pub domain: Domain,
}

/// Live bytes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub python: i64,
    pub native: i64,
    pub tensor: i64,
    /// Tensor storage and large buffers, which the fields above also count.
    pub payload: i64,
    /// The part of `payload` that was born in the current epoch.
    pub fresh_payload: i64,
    /// The ledger could not get memory for its own tables, so it has missed blocks.
    pub incomplete: bool,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StackFrame {
    /// A return address, or a code object.
    pub address: usize,
    /// The offset into the bytecode, or [`StackFrame::NATIVE`].
    pub offset: u32,
    /// The birth of the code object, which tells it from a later one at the same address.
    pub birth: u32,
}

impl StackFrame {
    pub const NATIVE: u32 = u32::MAX;
}

pub type Visitor = unsafe extern "C" fn(context: *mut c_void, blocks: *const Block, count: usize);

#[repr(C)]
pub struct Ledger {
    /// Hooks Python's allocators if they are not hooked. False when the ledger is inert.
    pub activate: extern "C" fn() -> bool,
    /// Sets the birth that new blocks get.
    pub set_epoch: extern "C" fn(u16),
    /// Makes every live block's birth zero and drops its stack, so that both can be used again.
    pub forget_births: extern "C" fn(),
    pub totals: extern "C" fn() -> Totals,
    /// The resident bytes of anonymous mappings.
    pub mapped_bytes: extern "C" fn() -> usize,
    /// Records stacks for tensors and for blocks of at least this size; `usize::MAX` for none.
    pub set_stack_threshold: extern "C" fn(usize),
    pub stack: extern "C" fn(id: u32, length: &mut usize) -> *const StackFrame,
    /// Visits heap blocks in order of address, and then mappings, a batch at a time.
    pub visit: unsafe extern "C" fn(Visitor, context: *mut c_void),
    /// Fills in the block or mapping that starts at exactly this address, if there is one.
    pub block_at: extern "C" fn(address: usize, &mut core::mem::MaybeUninit<Block>) -> bool,
    /// The latest birth of any live mapping.
    pub youngest_mapping: extern "C" fn() -> u16,
    /// Whether this thread's native allocations go unrecorded. Returns the earlier setting.
    pub set_unrecorded: extern "C" fn(bool) -> bool,
    /// Forks a copy of the process in which no block is freed or recorded. Returns as `fork` does.
    pub fork_frozen: unsafe extern "C" fn() -> i32,
}
