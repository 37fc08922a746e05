//! Finds the references that nobody reports, by looking for pointers.
//!
//! Every word of every block, and of the native roots, is taken for an address, as a conservative
//! collector would. That alone invents holders, so a word must pass these rules to become an edge:
//!
//! 1. Memory whose references are already known is not scanned, and neither is plain data.
//! 2. A pointer to a Python object must be exact, and the object must have a surplus: more references
//!    than the interpreter reported.
//! 3. A pointer into another block is sure only near the block's start. Further in, it is doubtful.
//! 4. A pointer from memory that keeps stale data, such as a stack, is doubtful.
//! 5. The data of the interpreter and of the C runtime is full of free lists and caches. A pointer from
//!    there is sure only if no block before it has explained the same reference. Nodes are scanned in
//!    order and places come last, so by then that is known.
//! 6. What an [extension](crate::extensions) knows of a pointer overrules rule 3.
//! 7. An [old](stanch_abi::partial) native block was never zeroed. A pointer from one is doubtful if Python's
//!    objects account for its target, so where there are old blocks, objects are scanned first.
//!
//! An object that still has a surplus at the end is marked as overcounted: something lost a reference.

use std::ops::Range;

use rustc_hash::FxHashSet;
use stanch_abi::LARGE_BUFFER;
use stanch_abi::arch::WORD;
use stanch_abi::cpython::{flag, offset, size};
use stanch_heap::graph::{Edge, Kind, Mark, NodeId, Strength};

use super::arena_owners::Bookkeeping;
use super::arenas::Arenas;
use super::exact::Exact;
use crate::extensions::{Extensions, KnownReference, Pointer, Weight};
use crate::heap::{ByClass, Class, Contents, Heap, Place};
use crate::native::libraries::Purpose;
use crate::pages::PageMap;
use crate::python::{self, Frame, Shape, TypeInfo, layout};
use crate::{arch, ledger};

/// `make_shared` and `new[]` hand out pointers this far into their blocks.
const PREFIX: usize = 2 * WORD;
/// A library that aligns an array for SIMD by hand asks for a little more, and skips up to a cache line.
const SIMD_ALIGNMENT: usize = 32;
const MOST_SKIPPED: usize = 64;
/// In a block no larger than this, an aligned pointer is as likely to be one to a field.
const LARGEST_STRUCT: usize = 1024;

struct Scanner<'a> {
    heap: &'a Heap,
    extensions: &'a Extensions,
    exact: &'a Exact,
    pages: PageMap,
    /// The edges of the node that is being scanned.
    found: Vec<Edge>,
    arenas: Arenas,
    bookkeeping: Bookkeeping,
    /// For each node, how many references to it the scan has found. It stops counting at its maximum.
    explained: Vec<u8>,
    /// For each node, whether Python's objects account for it. Empty until rule 7 applies.
    is_settled: Vec<bool>,
}

/// Gives the graph its edges: the exact ones, and those that the scan adds.
pub fn complete(heap: &mut Heap, extensions: &Extensions, mut exact: Exact) {
    extensions.all().iter().for_each(|extension| extension.before_scan(heap));
    let known: Vec<KnownReference> =
        extensions.all().iter().flat_map(|extension| extension.known_references(heap)).collect();
    known.iter().for_each(|reference| exact.surplus[reference.held as usize] -= 1);

    let mut scanner = Scanner {
        heap,
        extensions,
        exact: &exact,
        pages: PageMap::open(),
        found: Vec::new(),
        arenas: Arenas::default(),
        bookkeeping: Bookkeeping::default(),
        explained: vec![0; heap.graph.nodes.len()],
        is_settled: Vec::new(),
    };
    let mut found = Vec::new();
    let is_scanned = ByClass::new(heap, may_hide_pointers);
    let mut scan = |scanner: &mut Scanner, node| {
        scanner.scan_node(node);
        scanner.settle_found(node);
        found.extend(scanner.found.drain(..).map(|edge| (node, edge)));
    };
    let nodes = || heap.graph.ids().filter(|&node| is_scanned.of(heap, node));
    if ledger::is_partial() {
        let (objects, rest): (Vec<_>, Vec<_>) = nodes().partition(|&node| heap.type_info(node).is_some());
        objects.into_iter().for_each(|node| scan(&mut scanner, node));
        scanner.is_settled = heap.graph.ids().map(|node| scanner.is_accounted_for(node)).collect();
        rest.into_iter().for_each(|node| scan(&mut scanner, node));
    } else {
        nodes().for_each(|node| scan(&mut scanner, node));
    }
    let Scanner { mut explained, arenas, bookkeeping, .. } = scanner;

    // What an arena holds is moved from the arena to the object that owns that part of it.
    let claims = arenas.claims(heap, |node| exact.surplus[node as usize] > explained[node as usize].into());
    if !claims.is_empty() {
        let claimed: FxHashSet<_> = claims.iter().map(|claim| (claim.arena, claim.held)).collect();
        found.retain(|(from, edge)| !claimed.contains(&(*from, edge.node())));
    }
    for claim in &claims {
        explained[claim.held as usize] = explained[claim.held as usize].saturating_add(1);
    }

    let known =
        known.iter().filter(|reference| reference.is_edge).map(|reference| (reference.owner, reference.held));
    let owned = known.chain(claims.iter().map(|claim| (claim.owner, claim.held)));
    found.extend(owned.map(|(owner, held)| (owner, Edge::new(held, Strength::Scanned))));
    found.sort_by_key(|&(from, _)| from);
    heap.graph.edges = exact.edges;
    heap.graph.edges.insert(&found);

    for ((node, surplus), explained) in heap.graph.ids().zip(exact.surplus).zip(explained) {
        if surplus > explained.into() && explained < u8::MAX {
            heap.mark(node, Mark::Overcounted);
            heap.unexplained.push((node, (surplus - i32::from(explained)) as u32));
        }
    }
    extensions.all().iter().for_each(|extension| extension.after_scan(heap));
    bookkeeping.disown_arenas(heap);
}

/// False when the collector has reported all that an instance can point at.
fn may_hide_pointers(class: &Class) -> bool {
    let Class::Python(info) = class else { return true };
    match info.shape {
        Shape::Atom | Shape::Tuple | Shape::Borrower | Shape::Generator => false,
        Shape::Function | Shape::Method | Shape::Cell | Shape::LruCache => false,
        // Only a subtype's own fields are left, and a plain string has its characters there.
        Shape::Text => info.class.has(flag::HEAP_TYPE) || info.class.basic_size() != info.base_size,
        _ => true,
    }
}

impl Scanner<'_> {
    fn scan_node(&mut self, node: NodeId) {
        let heap = self.heap;
        match (heap.type_info(node), heap.place(node)) {
            (Some(info), _) => self.scan_object(node, heap.blocks.start(node) + info.header, info),
            (_, Some(Place::Frame(frame))) => self.scan_frame(node, *frame),
            (_, Some(Place::Statics(library))) => {
                let library = &heap.libraries.0[*library];
                if library.purpose == Purpose::Other {
                    self.scan_written(node, &library.data, Strength::Scanned);
                } else {
                    // CPython is C, and keeps pointers to freed memory, such as that of its arguments.
                    let may_hold_cxx = !library.range.contains(&python::evaluator());
                    self.scan_as_last_resort(node, &library.data, may_hold_cxx);
                }
            }
            (_, Some(Place::ThreadLocals(ranges))) => self.scan_as_last_resort(node, ranges, true),
            (_, Some(Place::Stacks(ranges))) => self.scan_written(node, ranges, Strength::Doubtful),
            (None, None) => self.scan_block(node),
        }
    }

    /// Scans the fields that C code added to the object's built-in base.
    fn scan_object(&mut self, node: NodeId, object: usize, info: &TypeInfo) {
        let heap = self.heap;
        let end = heap.blocks.range(node).end.min(object + info.native_size);
        let base_end = object + info.base_size;
        let fields = match info.shape {
            Shape::Frame if heap.threads.contains_key(&node) => {
                return self.scan_frame(node, heap.memory.frame(object));
            }
            Shape::Frame => return,
            Shape::Text | Shape::List | Shape::Dict | Shape::Set => base_end..end,
            Shape::Deque | Shape::OrderedDict => {
                self.scan_links(node, object..base_end);
                base_end..end
            }
            // What a compiler attaches to a code object hangs off one of its own fields.
            Shape::Code => object + size::OBJECT_HEADER..base_end,
            _ => object + size::OBJECT_HEADER..end,
        };
        let weak_references = object.wrapping_add(info.class.weaklist_offset());
        let buffer = self.extensions.ask(|extension| extension.buffer(heap, node));
        let borrowed_data = buffer.filter(|buffer| buffer.is_view).map(|buffer| buffer.field);
        for (field, value) in heap.memory.words(fields) {
            if field != weak_references && Some(field) != borrowed_data {
                self.follow(node, value, Strength::Scanned);
            }
        }
    }

    /// Scans what a running frame has besides its variables.
    fn scan_frame(&mut self, node: NodeId, frame: Frame) {
        let heap = self.heap;
        for (_, value) in heap.memory.words(frame.header()) {
            let value = value & !layout().slot_tags;
            if heap.node_at(value).is_some() {
                self.follow(node, value, Strength::Scanned);
            }
        }
        for slot in frame.temporaries(heap.memory).filter(|slot| !slot.is_borrowed) {
            let Some(info) = heap.node_at(slot.value).and_then(|value| heap.type_info(value)) else {
                continue;
            };
            // Only the iterator of a `for` and the `__exit__` of a `with` stay long enough to matter.
            let lasts = info.shape == Shape::Method || heap.memory.is_iterator(info.class);
            self.follow(node, slot.value, if lasts { Strength::Scanned } else { Strength::Doubtful });
        }
    }

    fn scan_block(&mut self, node: NodeId) {
        let heap = self.heap;
        let range = heap.blocks.range(node);
        match (heap.contents[node as usize], heap.graph.node(node).kind) {
            (Contents::Opaque | Contents::Dead, _) => {}
            (Contents::Link, _) => self.scan_links(node, range),
            (_, Kind::Mapping) if heap.graph.node(node).size == 0 => {}
            (_, Kind::Mapping) => self.scan_mapping(node, range),
            _ if range.len() >= LARGE_BUFFER => self.scan_written(node, &[range], Strength::Scanned),
            _ => {
                arch::prefetch_next_page(range.start);
                let owning = self.extensions.ask(|extension| extension.owning_part(heap, range.clone()));
                self.scan(node, owning.unwrap_or(range), Strength::Scanned);
            }
        }
    }

    /// A mapping is most often a private allocator's, whose freed blocks keep their contents.
    fn scan_mapping(&mut self, node: NodeId, range: Range<usize>) {
        let written = self.pages.written(range.clone());
        let is_chunk_of_frames = range.len().is_multiple_of(size::FRAME_CHUNK)
            && written.first().is_some_and(|first| first.start == range.start)
            && self.heap.memory.word(range.start + offset::FRAME_CHUNK_SIZE) == range.len();
        if is_chunk_of_frames {
            // The frames in it are roots already.
            let previous = self.heap.memory.word(range.start + offset::FRAME_CHUNK_PREVIOUS);
            self.follow(node, previous, Strength::Doubtful);
        } else {
            written.into_iter().for_each(|part| self.scan(node, part, Strength::Doubtful));
        }
    }

    fn scan_links(&mut self, node: NodeId, range: Range<usize>) {
        let heap = self.heap;
        let is_link = |&block: &NodeId| block != node && heap.contents[block as usize] == Contents::Link;
        for (_, value) in heap.memory.words(range) {
            self.found.extend(
                heap.blocks.on_heap(value).filter(is_link).map(|link| Edge::new(link, Strength::Exact)),
            );
        }
    }

    /// Rule 5.
    fn scan_as_last_resort(&mut self, node: NodeId, ranges: &[Range<usize>], may_hold_cxx: bool) {
        let heap = self.heap;
        let parts: Vec<_> = ranges.iter().flat_map(|range| self.pages.written(range.clone())).collect();
        for (_, value) in parts.into_iter().flat_map(|part| heap.memory.words(part)) {
            let Some(to) = heap.blocks.containing(value) else { continue };
            let block = heap.blocks.range(to);
            let is_sure = match heap.object(to) {
                Some(_) => self.exact.surplus[to as usize] > self.explained[to as usize].into(),
                // malloc's own pointers are to headers, which overlap the end of the block before.
                None if value > block.start && value + WORD >= block.end => continue,
                // A free list has no objects with a vtable in it.
                None if may_hold_cxx && heap.graph.node(to).class != 0 => true,
                None => value == block.start && self.explained[to as usize] == 0,
            };
            self.follow(node, value, if is_sure { Strength::Scanned } else { Strength::Doubtful });
        }
    }

    /// Reading the pages that were never written would find nothing, and make them resident.
    fn scan_written(&mut self, node: NodeId, ranges: &[Range<usize>], at_best: Strength) {
        for range in ranges {
            self.pages.written(range.clone()).into_iter().for_each(|part| self.scan(node, part, at_best));
        }
    }

    fn scan(&mut self, node: NodeId, range: Range<usize>, at_best: Strength) {
        self.heap.memory.words(range).for_each(|(_, value)| self.follow(node, value, at_best));
    }

    #[inline(always)]
    fn follow(&mut self, from: NodeId, address: usize, at_best: Strength) {
        let Some(to) = self.heap.blocks.containing(address) else { return };
        let kind = |node| self.heap.graph.node(node).kind;
        if kind(to) == Kind::Mapping {
            self.bookkeeping.note_pointer(self.heap, from, to, address);
            if self.heap.contents[to as usize] == Contents::Unknown {
                self.arenas.note_pointer(self.heap, from, address);
            }
        }
        if to == from {
            return;
        }
        let strength = match self.weigh(Pointer { from, to, address }) {
            Weight::Owns if self.may_be_stale(from, to) => Strength::Doubtful,
            Weight::Owns => at_best,
            Weight::Doubtful => Strength::Doubtful,
            Weight::Borrows => return,
        };
        self.found.push(Edge::new(to, strength));
        if (kind(from), kind(to)) == (Kind::Mapping, Kind::Object) {
            self.arenas.note_object();
        }
    }

    /// An instance of a C++ class is often shared by a Python object and by native code, so it never is.
    fn is_accounted_for(&self, node: NodeId) -> bool {
        let (facts, explained) = (self.heap.graph.node(node), self.explained[node as usize]);
        match facts.kind {
            Kind::Object => self.exact.surplus[node as usize] <= explained.into(),
            Kind::Buffer | Kind::Native => {
                facts.class == 0
                    && self.heap.contents[node as usize] == Contents::Opaque
                    && (facts.kind == Kind::Buffer || explained > 0)
            }
            _ => false,
        }
    }

    /// Rule 7.
    fn may_be_stale(&self, from: NodeId, to: NodeId) -> bool {
        self.is_settled.get(to as usize) == Some(&true)
            && self.heap.place(from).is_none()
            && self.heap.is_old(from)
    }

    /// Rules 2, 3 and 6.
    fn weigh(&self, pointer: Pointer) -> Weight {
        let heap = self.heap;
        let Pointer { to, address, .. } = pointer;
        let known = || self.extensions.ask(|extension| extension.weigh(heap, pointer));
        if let Some(object) = heap.object(to) {
            let may_own = address == object.address() && self.exact.surplus[to as usize] > 0;
            return if may_own { known().unwrap_or(Weight::Owns) } else { Weight::Borrows };
        }
        // A container's links have their owner already, and an iterator's pointer to one adds nothing.
        if matches!(heap.contents[to as usize], Contents::Dead | Contents::Link) {
            return Weight::Borrows;
        }
        if let Some(weight) = known() {
            return weight;
        }
        let node = heap.graph.node(to);
        let offset = address - heap.blocks.start(to);
        let is_aligned_array = || {
            offset <= MOST_SKIPPED
                && address.is_multiple_of(SIMD_ALIGNMENT)
                && node.class == 0
                && heap.blocks.range(to).len() > LARGEST_STRUCT
        };
        match node.kind {
            // Kernels keep pointers to the data of their last call, so only an extension knows the owner.
            Kind::Tensor | Kind::Device(_) => Weight::Doubtful,
            _ if offset <= PREFIX || is_aligned_array() => Weight::Owns,
            _ => Weight::Doubtful,
        }
    }

    /// Drops the pointers of a node that repeat its exact edges, counts the rest as explaining their
    /// targets, and keeps the strongest edge to each target.
    fn settle_found(&mut self, node: NodeId) {
        if self.found.is_empty() {
            return;
        }
        self.found.sort_unstable_by_key(|edge| (edge.node(), edge.strength()));
        // A running frame's temporaries are references of their own, even to one of its variables.
        let is_frame = self.heap.shape(node) == Some(Shape::Frame)
            || matches!(self.heap.place(node), Some(Place::Frame(_)));
        if !is_frame {
            drop_repeats(&mut self.found, self.exact.edges.of(node));
        }
        for edge in self.found.iter().filter(|edge| is_frame || edge.strength() == Strength::Scanned) {
            self.explained[edge.node() as usize] = self.explained[edge.node() as usize].saturating_add(1);
        }
        self.found.dedup_by_key(|edge| edge.node());
    }
}

/// Has each exact edge cancel one pointer to the same node, since a type may hold one value in two
/// fields and report only one of them. `found` is in order of node.
fn drop_repeats(found: &mut Vec<Edge>, exact: &[Edge]) {
    let is_found = |node: &NodeId| found.binary_search_by_key(node, |edge| edge.node()).is_ok();
    let mut repeated: Vec<_> = exact.iter().map(|edge| edge.node()).filter(is_found).collect();
    repeated.sort_unstable();
    let mut repeated = repeated.into_iter().peekable();
    found.retain(|edge| {
        while repeated.next_if(|&other| other < edge.node()).is_some() {}
        repeated.next_if_eq(&edge.node()).is_none()
    });
}

#[cfg(test)]
mod tests {
    use super::{Edge, Strength, drop_repeats};

    #[test]
    fn each_exact_edge_cancels_one_pointer() {
        let scanned = |nodes: &[u32]| nodes.iter().map(|&node| Edge::new(node, Strength::Scanned)).collect();
        let mut found: Vec<_> = scanned(&[1, 2, 2, 3, 5]);
        drop_repeats(&mut found, &[3, 2, 4, 1, 1].map(|node| Edge::new(node, Strength::Exact)));
        assert_eq!(found, scanned(&[2, 5]));
    }
}
