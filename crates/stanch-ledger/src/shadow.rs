//! One 32-bit slot for each 16 bytes of address space, mapped on demand.
//!
//! The slot at a block's start holds its domain, size and birth. A size that does not fit goes in
//! the next two slots, which lie inside the block. Stack ids have a second plane of the same shape,
//! whose pages are touched only while stacks are recorded.

use std::os::unix::fs::FileExt;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU32};

use stanch_abi::{Block, Domain};

use crate::system::{self, INCOMPLETE, PAGE};

pub const GRANULE: usize = 16;
const CHUNK_BITS: usize = 26;
const SLOTS: usize = (1 << CHUNK_BITS) / GRANULE;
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

    #[inline(always)]
    pub fn inline_size(self) -> usize {
        (self.0 >> 4) as usize & Self::OVERSIZE
    }

    pub fn birth(self) -> u16 {
        (self.0 >> 16) as u16
    }

    pub fn size(self, address: usize) -> usize {
        if self.inline_size() < Self::OVERSIZE {
            return self.inline_size();
        }
        let part = |index| find(address + index * GRANULE).map_or(0, |slot| slot.load(Relaxed) as usize >> 3);
        part(1) | part(2) << 29
    }

    pub fn block(self, address: usize) -> Option<Block> {
        let domain = match self.domain_bits() {
            1 => Domain::Native,
            2 => Domain::Tensor,
            3 => Domain::PyObject,
            4 => Domain::PyMemory,
            _ => return None,
        };
        let has_stack = self.0 & Self::HAS_STACK != 0;
        let stack = if has_stack { stack_slot(find(address)?).load(Relaxed) } else { 0 };
        Some(Block { address, size: self.size(address), stack, birth: self.birth(), domain })
    }
}

#[inline(always)]
pub fn find(address: usize) -> Option<&'static AtomicU32> {
    let chunk = CHUNKS.get(address >> CHUNK_BITS)?.load(Acquire);
    // SAFETY: a chunk has `SLOTS` slots and is never unmapped.
    (!chunk.is_null()).then(|| unsafe { &*chunk.add(address / GRANULE % SLOTS) })
}

#[inline(always)]
pub fn find_or_make(address: usize) -> Option<&'static AtomicU32> {
    find(address).or_else(|| make_chunk(address))
}

#[cold]
fn make_chunk(address: usize) -> Option<&'static AtomicU32> {
    let length = 2 * SLOTS * size_of::<u32>();
    let home = CHUNKS.get(address >> CHUNK_BITS)?;
    let chunk = if INCOMPLETE.load(Relaxed) { null_mut() } else { system::map(length) };
    if chunk.is_null() {
        INCOMPLETE.store(true, Relaxed);
        return None;
    }
    USED[address >> REGION_BITS].store(1, Relaxed);
    if home.compare_exchange(null_mut(), chunk.cast(), AcqRel, Acquire).is_err() {
        // SAFETY: another thread won, and nobody has seen this mapping.
        unsafe { system::unmap(chunk, length) };
    }
    find(address)
}

pub fn stack_slot(slot: &'static AtomicU32) -> &'static AtomicU32 {
    // SAFETY: every slot comes from a chunk, whose second plane follows the first.
    unsafe { &*std::ptr::from_ref(slot).add(SLOTS) }
}

/// The three low bits stay clear, so that these slots never read as the start of a block.
pub fn store_oversize(address: usize, size: usize) {
    for (index, part) in [(1, size & ((1 << 29) - 1)), (2, size >> 29)] {
        if let Some(slot) = find_or_make(address + index * GRANULE) {
            slot.store((part as u32) << 3, Relaxed);
        }
    }
}

/// Calls `each` with the address and slot of every block, in order of address.
pub fn for_each_slot(mut each: impl FnMut(usize, &'static AtomicU32)) {
    const SLOTS_IN_PAGE: usize = PAGE / size_of::<u32>();
    const PRESENT_OR_SWAPPED: u8 = 0xc0;
    let pagemap = std::fs::File::open("/proc/self/pagemap").ok();
    let mut pages = [[0u8; 8]; SLOTS / SLOTS_IN_PAGE];
    let used = (0..REGIONS).filter(|&region| USED[region].load(Relaxed) != 0);
    for index in used.flat_map(|region| region * CHUNKS_IN_REGION..(region + 1) * CHUNKS_IN_REGION) {
        let chunk = CHUNKS[index].load(Acquire);
        if chunk.is_null() {
            continue;
        }
        let position = (chunk as usize / PAGE * 8) as u64;
        if pagemap.as_ref().is_none_or(|file| file.read_exact_at(pages.as_flattened_mut(), position).is_err())
        {
            pages.fill([PRESENT_OR_SWAPPED; 8]);
        }
        for (page, _) in pages.iter().enumerate().filter(|(_, flags)| flags[7] & PRESENT_OR_SWAPPED != 0) {
            for position in page * SLOTS_IN_PAGE..(page + 1) * SLOTS_IN_PAGE {
                // SAFETY: the position is below `SLOTS`.
                let slot = unsafe { &*chunk.add(position) };
                if Entry(slot.load(Relaxed)).domain_bits() != 0 {
                    each((index << CHUNK_BITS) + position * GRANULE, slot);
                }
            }
        }
    }
}

pub fn visit(each: &mut impl FnMut(Block)) {
    for_each_slot(|address, slot| {
        if let Some(block) = Entry(slot.load(Relaxed)).block(address) {
            each(block);
        }
    });
}
