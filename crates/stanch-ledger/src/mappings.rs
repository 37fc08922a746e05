//! Anonymous mappings and shared memory. They count by their resident pages, and are never touched.

use std::ffi::{c_int, c_void};

use stanch_abi::{Block, Domain};

use crate::address_space::insisting;
use crate::system::{self, INCOMPLETE, PAGE, SpinLock};
use crate::{record, recording, stacks, thread};

const CAPACITY: usize = 1 << 18;
const TABLE_BYTES: usize = CAPACITY * size_of::<Block>();

pub static LOCK: SpinLock = SpinLock::new();
static mut TABLE: Table = Table { blocks: std::ptr::null_mut(), length: 0 };

/// Sorted from the highest address down, which is the order in which the kernel hands them out.
struct Table {
    blocks: *mut Block,
    length: usize,
}

impl Table {
    fn blocks(&mut self) -> &mut [Block] {
        if self.blocks.is_null() {
            return &mut [];
        }
        // SAFETY: the first `length` entries have been written.
        unsafe { std::slice::from_raw_parts_mut(self.blocks, self.length) }
    }

    fn insert(&mut self, block: Block) {
        if self.blocks.is_null() {
            self.blocks = system::map_table(TABLE_BYTES).cast();
        }
        if self.blocks.is_null() || self.length == CAPACITY {
            INCOMPLETE.store(true, std::sync::atomic::Ordering::Relaxed);
            return;
        }
        let position = self.blocks().partition_point(|other| other.address > block.address);
        // SAFETY: there is room for one more entry.
        unsafe { self.blocks.add(self.length).write(block) };
        self.length += 1;
        self.blocks()[position..].rotate_right(1);
    }

    /// Forgets a range, which may cover parts of several mappings. Returns one of them.
    fn remove(&mut self, start: usize, length: usize) -> Option<Block> {
        let end = start.saturating_add(length).saturating_add(PAGE - 1) / PAGE * PAGE;
        let mut removed = None;
        loop {
            let position = self.blocks().partition_point(|block| block.address >= end);
            let overlapping = self.blocks().get(position).filter(|block| block.address + block.size > start);
            let Some(&block) = overlapping else { return removed };
            self.blocks()[position..].rotate_left(1);
            self.length -= 1;
            if block.address < start {
                self.insert(Block { size: start - block.address, ..block });
            }
            if block.address + block.size > end {
                self.insert(Block { address: end, size: block.address + block.size - end, ..block });
            }
            removed = Some(block);
        }
    }
}

fn with_table<T>(work: impl FnOnce(&mut Table) -> T) -> T {
    let table = &raw mut TABLE;
    // SAFETY: the lock makes this the only reference.
    thread::unrecorded_during(|| LOCK.holding(|| work(unsafe { &mut *table })))
}

/// The caller must hold [`LOCK`].
pub unsafe fn release() {
    // SAFETY: the lock makes this the only use of the table.
    unsafe {
        system::unmap_table(TABLE.blocks.cast(), TABLE_BYTES);
        TABLE = Table { blocks: std::ptr::null_mut(), length: 0 };
    }
}

fn is_out_of_room(result: &libc::c_long) -> bool {
    *result == -1 && std::io::Error::last_os_error().raw_os_error() == Some(libc::ENOMEM)
}

fn new_block(address: usize, length: usize) -> Block {
    let stack = if stacks::threshold() == usize::MAX { 0 } else { stacks::current(false) };
    Block {
        address,
        size: length.next_multiple_of(PAGE),
        stack,
        birth: record::epoch(),
        domain: Domain::Mapping,
    }
}

pub fn visit(each: &mut impl FnMut(Block)) {
    // The visitor may allocate, and so must not run under the lock.
    let mut position = 0;
    while let Some(block) = with_table(|table| table.blocks().get(position).copied()) {
        each(block);
        position += 1;
    }
}

pub fn forget_births() {
    with_table(|table| table.blocks().iter_mut().for_each(|block| (block.birth, block.stack) = (0, 0)));
}

pub fn starting_at(address: usize) -> Option<Block> {
    let find = |table: &mut Table| {
        let position = table.blocks().binary_search_by(|block| address.cmp(&block.address)).ok()?;
        table.blocks().get(position).copied()
    };
    address.is_multiple_of(PAGE).then(|| with_table(find)).flatten()
}

pub extern "C" fn youngest() -> u16 {
    with_table(|table| table.blocks().iter().map(|block| block.birth).max().unwrap_or(0))
}

pub extern "C" fn resident_bytes() -> usize {
    let mut pages = [0u8; 4096];
    let mut resident = 0;
    visit(&mut |block| {
        for start in (block.address..block.address + block.size).step_by(pages.len() * PAGE) {
            let count = pages.len().min((block.address + block.size - start) / PAGE);
            // SAFETY: `pages` has a byte for each page asked about; a range that has gone only fails.
            if unsafe { libc::mincore(start as *mut c_void, count * PAGE, pages.as_mut_ptr()) } == 0 {
                resident += pages[..count].iter().filter(|&&page| page & 1 == 1).count() * PAGE;
            }
        }
    });
    resident
}

/// Shared memory counts too, since that is where the batches of a DataLoader's workers arrive.
fn is_memory(flags: c_int, file: c_int) -> bool {
    // SAFETY: a zeroed `statfs` is valid, and the call only fills it in.
    let is_shared_memory = || unsafe {
        let mut system: libc::statfs = std::mem::zeroed();
        libc::fstatfs(file, &raw mut system) == 0 && system.f_type == libc::TMPFS_MAGIC
    };
    flags & libc::MAP_ANONYMOUS != 0 || (flags & libc::MAP_SHARED != 0 && is_shared_memory())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mmap(
    hint: *mut c_void,
    length: usize,
    protection: c_int,
    flags: c_int,
    file: c_int,
    offset: libc::off_t,
) -> *mut c_void {
    // SAFETY: the caller's own request, unchanged.
    let map = || unsafe { libc::syscall(libc::SYS_mmap, hint, length, protection, flags, file, offset) };
    let address = insisting(|| length..=length, map, is_out_of_room);
    if address != -1 && recording() {
        let block = is_memory(flags, file).then(|| new_block(address as usize, length));
        with_table(|table| {
            table.remove(address as usize, length);
            block.into_iter().for_each(|block| table.insert(block));
        });
    }
    address as *mut c_void
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mmap64(
    hint: *mut c_void,
    length: usize,
    protection: c_int,
    flags: c_int,
    file: c_int,
    offset: libc::off_t,
) -> *mut c_void {
    // SAFETY: the two are one function on a 64-bit machine.
    unsafe { mmap(hint, length, protection, flags, file, offset) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn munmap(address: *mut c_void, length: usize) -> c_int {
    if recording() && (address as usize).is_multiple_of(PAGE) {
        with_table(|table| table.remove(address as usize, length));
    }
    // SAFETY: the caller's own request, unchanged.
    unsafe { libc::syscall(libc::SYS_munmap, address, length) as c_int }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mremap(
    old: *mut c_void,
    old_length: usize,
    length: usize,
    flags: c_int,
    target: *mut c_void,
) -> *mut c_void {
    // The fifth argument is variadic, and is garbage unless a flag asks for it.
    let target = if flags & (libc::MREMAP_FIXED | libc::MREMAP_DONTUNMAP) != 0 { target as usize } else { 0 };

    let before = recording().then(|| with_table(|table| table.remove(old as usize, old_length))).flatten();
    // SAFETY: the caller's own request, unchanged.
    let remap = || unsafe { libc::syscall(libc::SYS_mremap, old, old_length, length, flags, target) };
    let new = insisting(|| length.saturating_sub(old_length)..=length, remap, is_out_of_room);
    if let Some(before) = before {
        let block = match new {
            -1 => Block { address: old as usize, size: old_length.next_multiple_of(PAGE), ..before },
            _ => new_block(new as usize, length),
        };
        with_table(|table| table.insert(block));
    }
    new as *mut c_void
}
