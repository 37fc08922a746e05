//! The few blocks that some garbage may hold. Their graph takes milliseconds, where the whole heap of
//! a process with a large framework in it takes a second.
//!
//! The walk starts at the garbage, and asks the ledger about each pointer that it meets. A Python
//! object is entered only once as many pointers to it have been met as its refcount, since only then
//! does it die with the garbage. A native block has no such count, so it is entered if it is young.
//! Classes, code objects and the like are added without being entered, so that nodes can be named.

use rustc_hash::{FxHashMap, FxHashSet};
use stanch_abi::arch::GRANULE;
use stanch_abi::cpython::{Refcount, size};
use stanch_abi::{Block, Call, Domain, LARGE_BUFFER};

use super::from_ledger::FromLedger;
use super::source::{BlockSource, Coverage};
use crate::forked_copy::InCopy;
use crate::memory::CopyMemory;
use crate::object::Object;
use crate::pages::PageMap;
use crate::python::{ObjectRef, Shape};
use crate::{cuda, ledger};

/// How far into its block a pointer that owns it can be: past a header, or aligned to a cache line.
const DEEPEST: usize = 64;
/// A pointer to a Python object may have a flag in its lowest bit.
const TAG: usize = 1;

/// What this garbage may hold. It needs the ledger.
pub struct GarbageSubgraph {
    pub garbage: Vec<Object>,
    /// Native blocks from before this epoch are left out, with all that lies behind them.
    pub since: u16,
}

struct Walk {
    memory: CopyMemory,
    since: u16,
    pages: PageMap,
    blocks: FxHashMap<usize, Block>,
    /// The objects that die with the garbage.
    doomed: FxHashSet<ObjectRef<'static>>,
    /// How many pointers to each object have been met.
    pointers: FxHashMap<ObjectRef<'static>, u32>,
    objects_to_enter: Vec<ObjectRef<'static>>,
    blocks_to_enter: Vec<Block>,
}

impl BlockSource for GarbageSubgraph {
    fn coverage(&self) -> Coverage {
        Coverage { scans_native_roots: false, ..FromLedger.coverage() }
    }

    fn for_each_batch(&self, in_copy: &InCopy, each: &mut dyn FnMut(&[Block])) {
        let garbage = self.garbage.iter().map(|object| in_copy.memory.object(object.address()));
        let mut walk = Walk {
            memory: in_copy.memory,
            since: self.since,
            pages: PageMap::open(),
            blocks: FxHashMap::default(),
            doomed: garbage.clone().collect(),
            pointers: FxHashMap::default(),
            objects_to_enter: garbage.collect(),
            blocks_to_enter: Vec::new(),
        };
        while !walk.objects_to_enter.is_empty() || !walk.blocks_to_enter.is_empty() {
            if let Some(object) = walk.objects_to_enter.pop() {
                walk.enter_object(object);
            }
            if let Some(block) = walk.blocks_to_enter.pop() {
                walk.enter_block(block);
            }
        }
        // CUDA's blocks are in every graph, whatever its source.
        let stacks: FxHashSet<_> = cuda::blocks().iter().map(|block| block.stack).collect();
        stacks.into_iter().for_each(|stack| walk.add_code_of(stack));
        let mut blocks: Vec<_> = walk.blocks.into_values().collect();
        // Mappings go from the highest down.
        blocks.sort_unstable_by_key(|block| match block.domain {
            Domain::Mapping => !block.address,
            _ => block.address,
        });
        each(&blocks);
    }
}

/// The block that a pointer is at the start of, or near it.
fn block_around(pointer: usize) -> Option<Block> {
    let granule = pointer / GRANULE * GRANULE;
    let nearest =
        (0..=DEEPEST).step_by(GRANULE).find_map(|back| ledger::block_at(granule.wrapping_sub(back)));
    nearest.filter(|block| pointer < block.address + block.size.max(1))
}

fn is_live_object(candidate: ObjectRef) -> bool {
    candidate.class().is_real(|_| true) && candidate.refcount() != Refcount::Dead
}

impl Walk {
    /// Also adds the code objects of its stack. False when it was there already.
    fn add(&mut self, block: Block) -> bool {
        let is_new = self.blocks.insert(block.address, block).is_none();
        if is_new && block.stack != 0 {
            self.add_code_of(block.stack);
        }
        is_new
    }

    fn add_code_of(&mut self, stack: u32) {
        for call in ledger::stack(self.memory, stack) {
            if let Call::Python { code, .. } = call {
                self.blocks.extend(ledger::block_at(code).map(|block| (code, block)));
            }
        }
    }

    /// Also adds what is needed to name it. None when it is not on the heap.
    fn add_object(&mut self, object: ObjectRef) -> Option<Block> {
        let block = block_around(object.address())?;
        if self.add(block) {
            self.add_object(object.class().as_object());
            // A generator's frame is recognised by its function's code and globals.
            if let Some(function) = object.as_function() {
                function.code().and_then(|code| self.add_object(code.as_object()));
                self.add_object(function.globals());
            }
        }
        Some(block)
    }

    fn count_pointer_to(&mut self, object: ObjectRef<'static>) {
        if self.add_object(object).is_none() {
            return;
        }
        let pointers = self.pointers.entry(object).or_default();
        *pointers += 1;
        if object.refcount() == Refcount::Counted(*pointers) && self.doomed.insert(object) {
            self.objects_to_enter.push(object);
        }
    }

    fn enter_object(&mut self, object: ObjectRef<'static>) {
        let Some(block) = self.add_object(object) else { return };
        let mut reported = FxHashSet::default();
        object.for_each_referent(|referent| {
            reported.insert(referent.address());
            self.count_pointer_to(referent);
        });
        let shape = Shape::of(object.class());
        if matches!(shape, Shape::Atom | Shape::Text | Shape::Tuple | Shape::Borrower | Shape::Frame) {
            return;
        }
        for (_, value) in
            self.memory.words(object.address() + size::OBJECT_HEADER..block.address + block.size)
        {
            if !reported.contains(&value) {
                self.follow(value);
            }
        }
    }

    fn enter_block(&mut self, block: Block) {
        let range = block.address..block.address + block.size;
        let parts = if block.size >= LARGE_BUFFER { self.pages.written(range) } else { vec![range] };
        for part in parts {
            self.memory.words(part).for_each(|(_, value)| self.follow(value));
        }
    }

    fn follow(&mut self, pointer: usize) {
        let Some(block) = block_around(pointer) else { return };
        let object = self.memory.object(pointer & !TAG);
        if block.domain == Domain::PyObject && is_live_object(object) {
            return self.count_pointer_to(object);
        }
        // Python's own small blocks come from free lists, so their births mean nothing.
        let is_young =
            block.birth >= self.since || matches!(block.domain, Domain::PyObject | Domain::PyMemory);
        // Payload has no pointers in it. A large block from malloc may be a C++ container's array.
        let is_data =
            block.domain == Domain::Tensor || (block.domain != Domain::Native && block.size >= LARGE_BUFFER);
        if is_young && self.add(block) && !is_data {
            self.blocks_to_enter.push(block);
        }
    }
}
