//! One 32-bit slot for each 16 bytes of address space, mapped on demand.
//!
//! The slot at a block's start holds its domain, size and birth. A size that does not fit goes in
//! the next two slots, which lie inside the block. Stack ids have a second plane of the same shape,
//! whose pages are touched only while stacks are recorded.

use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
use std::os::unix::fs::FileExt;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU32, compiler_fence};

use stanch_abi::{Block, Domain};

use crate::system::{self, PAGE};
use crate::thread::{self, BRIEF_HOLDS, Counters, HOLDS};

pub const GRANULE: usize = 16;
const CHUNK_BITS: usize = 26;
const SLOTS: usize = (1 << CHUNK_BITS) / GRANULE;
const CHUNK_BYTES: usize = 2 * SLOTS * size_of::<u32>();
const REGION_BITS: usize = 36;
const CHUNKS_IN_REGION: usize = 1 << (REGION_BITS - CHUNK_BITS);
const REGIONS: usize = 1 << (47 - REGION_BITS);

/// The top table is flat, for speed. `USED` says which stretches of it are worth walking.
static CHUNKS: [AtomicPtr<AtomicU32>; REGIONS * CHUNKS_IN_REGION] =
    [const { AtomicPtr::new(null_mut()) }; REGIONS * CHUNKS_IN_REGION];
static USED: [AtomicU32; REGIONS] = [const { AtomicU32::new(0) }; REGIONS];

/// From the low end: 3 bits of domain, a has-stack bit, 12 bits of size and 16 of birth.
#[derive(Clone, Copy)]
pub struct Entry(pub u32);

impl Entry {
    pub const HAS_STACK: u32 = 1 << 3;
    /// The size field of a block whose size is in the following slots.
    pub const OVERSIZE: usize = 0xfff;

    #[inline(always)]
    pub fn new(domain: Domain, size: usize, birth: u32) -> Self {
        Self(domain as u32 | (size.min(Self::OVERSIZE) as u32) << 4 | birth << 16)
    }

    /// Zero when no block starts here.
    #[inline(always)]
    pub fn domain_bits(self) -> u32 {
        self.0 & 7
    }

    /// Whether its slot and its domain's counter are all that know of the block.
    #[inline(always)]
    pub fn is_plain(self) -> bool {
        self.inline_size() < Self::OVERSIZE && self.domain_bits() != Domain::Tensor as u32
    }

    #[inline(always)]
    pub fn inline_size(self) -> usize {
        (self.0 >> 4) as usize & Self::OVERSIZE
    }

    pub fn birth(self) -> u16 {
        (self.0 >> 16) as u16
    }

    #[inline(always)]
    pub fn size(self, address: usize) -> usize {
        if self.inline_size() < Self::OVERSIZE { self.inline_size() } else { load_oversize(address) }
    }

    #[inline(always)]
    pub fn block(self, address: usize) -> Option<Block> {
        let domain = match self.domain_bits() {
            1 => Domain::Native,
            2 => Domain::Tensor,
            3 => Domain::PyObject,
            4 => Domain::PyMemory,
            _ => return None,
        };
        let has_stack = self.0 & Self::HAS_STACK != 0;
        let stack = if has_stack { holding(|hold| Some(hold.slot(address, 1)?.load(Relaxed)))? } else { 0 };
        Some(Block { address, size: self.size(address), stack, birth: self.birth(), domain })
    }
}

/// Keeps [`release`] from unmapping the slots that were found through it.
pub struct Hold(());

#[inline(always)]
pub fn holding<T>(work: impl FnOnce(&Hold) -> T) -> T {
    thread::count(HOLDS, 1);
    compiler_fence(SeqCst);
    let result = work(&Hold(()));
    compiler_fence(SeqCst);
    thread::count(HOLDS, -1);
    result
}

/// The hold of the hot path, which costs two plain stores and cannot be nested in another of its kind.
/// It gives `None` on a thread that has no counters of its own.
#[inline(always)]
pub fn holding_briefly<T>(work: impl FnOnce(&Hold, &Counters) -> Option<T>) -> Option<T> {
    let own = thread::own_counters()?;
    own.set(BRIEF_HOLDS, 1);
    compiler_fence(SeqCst);
    let result = work(&Hold(()), own);
    compiler_fence(SeqCst);
    own.set(BRIEF_HOLDS, 0);
    result
}

impl Hold {
    #[inline(always)]
    fn chunk(&self, index: usize) -> Option<&[AtomicU32; 2 * SLOTS]> {
        let chunk = CHUNKS.get(index)?.load(Acquire);
        // SAFETY: a chunk has two planes of `SLOTS` slots, and stays mapped while this hold lasts.
        (chunk as isize > 0).then(|| unsafe { &*chunk.cast() })
    }

    #[inline(always)]
    fn slot(&self, address: usize, plane: usize) -> Option<&AtomicU32> {
        self.chunk(address >> CHUNK_BITS)?.get(plane * SLOTS + address / GRANULE % SLOTS)
    }

    #[inline(always)]
    pub fn find(&self, address: usize) -> Option<&AtomicU32> {
        self.slot(address, 0)
    }

    #[inline(always)]
    pub fn find_or_make(&self, address: usize) -> Option<&AtomicU32> {
        self.find(address).or_else(|| self.make_chunk(address))
    }

    #[cold]
    fn make_chunk(&self, address: usize) -> Option<&AtomicU32> {
        let home = CHUNKS.get(address >> CHUNK_BITS)?;
        let chunk = system::map_table(CHUNK_BYTES);
        if chunk.is_null() {
            return None;
        }
        USED[address >> REGION_BITS].store(1, Relaxed);
        if home.compare_exchange(null_mut(), chunk.cast(), AcqRel, Acquire).is_err() {
            // SAFETY: another thread won, and nobody has seen this mapping.
            unsafe { system::unmap_table(chunk, CHUNK_BYTES) };
        }
        self.find(address)
    }
}

/// An empty entry when no block starts there.
pub fn entry(address: usize) -> Entry {
    holding(|hold| Entry(hold.find(address).map_or(0, |slot| slot.load(Relaxed))))
}

pub fn store_stack(address: usize, stack: u32) {
    holding(|hold| hold.slot(address, 1).map(|slot| slot.store(stack, Relaxed)));
}

fn homes() -> impl Iterator<Item = (usize, &'static AtomicPtr<AtomicU32>)> {
    let used = (0..REGIONS).filter(|&region| USED[region].load(Relaxed) != 0);
    let indices = used.flat_map(|region| region * CHUNKS_IN_REGION..(region + 1) * CHUNKS_IN_REGION);
    indices.map(|index| (index, &CHUNKS[index]))
}

/// Unmaps every chunk. One thread at a time may call it.
pub fn release() {
    // A chunk is retired by negating its address, which hides it from new holds.
    for (_, home) in homes().filter(|(_, home)| home.load(Acquire) as isize > 0) {
        home.store((home.load(Acquire) as isize).wrapping_neg() as *mut _, SeqCst);
    }
    let retired = || homes().filter(|(_, home)| (home.load(Acquire) as isize) < 0);
    if retired().next().is_none() || !holds_end() {
        return;
    }
    for (_, home) in retired() {
        let chunk = (home.swap(null_mut(), AcqRel) as isize).wrapping_neg();
        // SAFETY: every hold that could have found this chunk has ended.
        unsafe { system::unmap_table(chunk as *mut u8, CHUNK_BYTES) };
    }
}

/// Waits for each thread to be seen without a hold. False when one lasts, as the caller's own would.
fn holds_end() -> bool {
    system::flush_other_threads();
    system::pause();
    let mut patience = 0..10_000;
    thread::all_counters().all(|counters| {
        let is_free = || counters.get(HOLDS) == 0 && counters.get(BRIEF_HOLDS) == 0;
        while !is_free() {
            if patience.next().is_none() {
                return false;
            }
            system::pause();
        }
        true
    })
}

/// For the child of a fork, where the threads that had them are gone.
pub fn forget_holds() {
    for counters in thread::all_counters() {
        counters.set(HOLDS, 0);
        counters.set(BRIEF_HOLDS, 0);
    }
}

#[cold]
fn load_oversize(address: usize) -> usize {
    let part = |index| entry(address + index * GRANULE).0 as usize >> 3;
    part(1) | part(2) << 29
}

/// The three low bits stay clear, so that these slots never read as the start of a block.
pub fn store_oversize(address: usize, size: usize) {
    for (index, part) in [(1, size & ((1 << 29) - 1)), (2, size >> 29)] {
        holding(|hold| {
            hold.find_or_make(address + index * GRANULE).map(|slot| slot.store((part as u32) << 3, Relaxed))
        });
    }
}

/// Calls `each` with the address and slot of every block, in order of address.
pub fn for_each_slot(mut each: impl FnMut(usize, &AtomicU32)) {
    const SLOTS_IN_PAGE: usize = PAGE / size_of::<u32>();
    const PRESENT_OR_SWAPPED: u8 = 0xc0;
    let pagemap = std::fs::File::open("/proc/self/pagemap").ok();
    let mut pages = [[0u8; 8]; SLOTS / SLOTS_IN_PAGE];
    let mut visit_chunk = |base: usize, slots: &[AtomicU32]| {
        let position = (slots.as_ptr() as usize / PAGE * 8) as u64;
        if pagemap.as_ref().is_none_or(|file| file.read_exact_at(pages.as_flattened_mut(), position).is_err())
        {
            pages.fill([PRESENT_OR_SWAPPED; 8]);
        }
        for (page, _) in pages.iter().enumerate().filter(|(_, flags)| flags[7] & PRESENT_OR_SWAPPED != 0) {
            for first in (page * SLOTS_IN_PAGE..(page + 1) * SLOTS_IN_PAGE).step_by(64) {
                // SAFETY: a prefetch cannot fault, and every x86-64 processor has SSE.
                (0..4).for_each(|line| unsafe {
                    _mm_prefetch(
                        slots.as_ptr().wrapping_add(first + SLOTS_IN_PAGE + 16 * line).cast(),
                        _MM_HINT_T0,
                    )
                });
                let mut starts = block_starts(&slots[first..first + 64]);
                while starts != 0 {
                    let position = first + starts.trailing_zeros() as usize;
                    each(base + position * GRANULE, &slots[position]);
                    starts &= starts - 1;
                }
            }
        }
    };
    for (index, _) in homes() {
        holding(|hold| hold.chunk(index).map(|slots| visit_chunk(index << CHUNK_BITS, &slots[..SLOTS])));
    }
}

/// A bit for each of 64 slots. A branch on each would be mispredicted for most blocks.
#[inline(always)]
fn block_starts(slots: &[AtomicU32]) -> u64 {
    slots
        .iter()
        .rev()
        .fold(0, |starts, slot| starts << 1 | u64::from(Entry(slot.load(Relaxed)).domain_bits() != 0))
}

pub fn visit(mut each: impl FnMut(Block)) {
    for_each_slot(|address, slot| {
        if let Some(block) = Entry(slot.load(Relaxed)).block(address) {
            each(block);
        }
    });
}
