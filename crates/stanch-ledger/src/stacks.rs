//! Interned allocation stacks: the native frames down to the interpreter, then the Python ones.

use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::Relaxed};

use stanch_abi::StackFrame;

use crate::system::{self, SpinLock};
use crate::{python, thread, unwind};

const NATIVE_DEPTH: usize = 28;
const PYTHON_DEPTH: usize = 36;
const BUCKETS: usize = 1 << 16;
const CAPACITY: usize = 1 << 22;

pub static LOCK: SpinLock = SpinLock::new();
static THRESHOLD: AtomicUsize = AtomicUsize::new(usize::MAX);
static TABLE: AtomicPtr<Table> = AtomicPtr::new(std::ptr::null_mut());

/// A stack's id is the position of its first frame. The entry before that is its header, with the
/// hash in `address`, the length in `offset` and the next stack of the bucket in `birth`.
struct Table {
    buckets: [u32; BUCKETS],
    used: usize,
    frames: [StackFrame; CAPACITY],
}

#[inline(always)]
pub fn threshold() -> usize {
    THRESHOLD.load(Relaxed)
}

pub extern "C" fn set_threshold(size: usize) {
    LOCK.holding(|| {
        if size != usize::MAX && TABLE.load(Relaxed).is_null() {
            TABLE.store(system::map_spare_table(size_of::<Table>()).cast(), Relaxed);
        }
        if !TABLE.load(Relaxed).is_null() {
            THRESHOLD.store(size, Relaxed);
        }
    });
}

pub fn release() {
    LOCK.holding(|| {
        THRESHOLD.store(usize::MAX, Relaxed);
        // SAFETY: outside a frozen copy, the table is used only under the lock.
        unsafe { system::unmap_table(TABLE.swap(std::ptr::null_mut(), Relaxed).cast(), size_of::<Table>()) };
    });
}

/// The id of this thread's stack, or zero when the table is full.
#[inline(never)]
pub fn current(is_tensor: bool) -> u32 {
    thread::unrecorded_during(|| {
        let mut frames = [StackFrame::default(); NATIVE_DEPTH + PYTHON_DEPTH];
        // Between a line of Python and its tensor there is only torch's dispatcher, which is slow to unwind.
        let skips_native = is_tensor && python::walk_frames(&mut frames[..1]) > 0;
        let native = if skips_native { 0 } else { unwind::walk(&mut frames[..NATIVE_DEPTH]) };
        let length = native + python::walk_frames(&mut frames[native..native + PYTHON_DEPTH]);
        LOCK.holding(|| {
            // SAFETY: the table is null or mapped, and the lock makes this the only writer.
            unsafe { TABLE.load(Relaxed).as_mut() }.map_or(0, |table| table.intern(&frames[..length]))
        })
    })
}

/// Empties the table, which a long test suite would fill.
pub fn forget() {
    LOCK.holding(|| {
        // SAFETY: the table is null or mapped, and the lock makes this the only writer.
        if let Some(table) = unsafe { TABLE.load(Relaxed).as_mut() } {
            table.buckets.fill(0);
            table.used = 0;
        }
    });
}

impl Table {
    fn intern(&mut self, stack: &[StackFrame]) -> u32 {
        let hash = stack.iter().fold(0usize, |hash, frame| {
            (hash.rotate_left(23) ^ frame.address ^ (frame.offset as usize) << 32)
                .wrapping_mul(0x9e37_79b9_7f4a_7c15)
        });
        let bucket = &mut self.buckets[hash >> 48];
        let mut id = *bucket as usize;
        while id != 0 {
            let header = self.frames[id - 1];
            if header.address == hash && self.frames[id..id + header.offset as usize] == *stack {
                return id as u32;
            }
            id = header.birth as usize;
        }
        let id = self.used + 1;
        let Some(room) = self.frames.get_mut(id..id + stack.len()) else { return 0 };
        room.copy_from_slice(stack);
        self.frames[id - 1] = StackFrame { address: hash, offset: stack.len() as u32, birth: *bucket };
        self.used = id + stack.len();
        *bucket = id as u32;
        *bucket
    }
}

pub extern "C" fn frames_of(id: u32, length: &mut usize) -> *const StackFrame {
    // SAFETY: the table is null or mapped, and stacks are read only in a frozen copy.
    let table =
        unsafe { TABLE.load(Relaxed).as_ref() }.filter(|table| (1..=table.used).contains(&(id as usize)));
    let frames = table.map_or(&[][..], |table| {
        &table.frames[id as usize..][..table.frames[id as usize - 1].offset as usize]
    });
    *length = frames.len();
    frames.as_ptr()
}
