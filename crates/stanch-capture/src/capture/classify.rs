//! Finds the Python or C++ type of each block.
//!
//! A block from Python's object allocator may hold an object at one of three offsets, by the headers
//! that its type puts before it, or no object at all. Each offset is tried in turn, and is right when
//! the word in the place of the type points at a real type whose header has just that size. A real type
//! lies in a block or a library, and its chain of metaclasses comes to `type`. A block where none fits
//! is a plain buffer.
//!
//! A native block has a class if it starts with a pointer to a vtable.

use rustc_hash::FxHashMap;
use stanch_abi::Domain;
use stanch_abi::arch::WORD;
use stanch_abi::cpython::{HEADER_SIZES, Refcount, offset, size};
use stanch_abi::pymalloc::LARGEST_BLOCK;
use stanch_heap::graph::{Kind, Mark, Node, NodeId};

use super::leftovers;
use crate::heap::{Class, Contents, Heap};
use crate::python::{Shape, TypeInfo, TypeRef};
use crate::sources::Walk;
use crate::{arch, extensions, ledger};

/// Returns the refcount of each node, since reading every object a second time is slow.
/// It is zero for what is immortal or no object.
pub fn all(heap: &mut Heap) -> Vec<i32> {
    let mut classifier = Classifier {
        types: FxHashMap::default(),
        vtables: FxHashMap::default(),
        latest: [None; 2],
        has_old_blocks: ledger::is_partial(),
        class_statement_traversal: heap.memory.class_statement_traversal(),
    };
    let nodes = heap.graph.ids();
    // A walk cannot tell who asked `malloc` for a block, and Python does for those that no pool can take.
    let walk = Walk::of_copy(heap.memory, &heap.libraries);
    let smallest_old_object =
        walk.map_or(u64::MAX, |walk| if walk.has_pools() { LARGEST_BLOCK as u64 } else { 0 });
    let classify = |node| {
        match heap.graph.node(node).kind {
            Kind::Native
                if heap.graph.node(node).size > smallest_old_object
                    && classifier.is_old_object(heap, node) =>
            {
                heap.graph.nodes.edit(node, |node| node.kind = Kind::Object);
                return classifier.classify_object(heap, node);
            }
            Kind::Object => return classifier.classify_object(heap, node),
            Kind::Native if heap.graph.node(node).size >= WORD as u64 && heap.graph.complete => {
                classifier.classify_native(heap, node)
            }
            _ => {}
        }
        0
    };
    nodes.map(classify).collect()
}

/// What the instances of a Python type have in common.
#[derive(Clone, Copy)]
struct KnownType {
    class: TypeRef<'static>,
    header: usize,
    /// Its position in the heap's classes.
    number: u32,
    marks: u8,
    exports_buffer: bool,
}

struct Classifier {
    types: FxHashMap<TypeRef<'static>, KnownType>,
    /// The number of each vtable's class, and zero for addresses that proved to be no vtable.
    vtables: FxHashMap<usize, u32>,
    /// A pool of pymalloc's has blocks of one size, so most objects are of one of the last two types that were met.
    latest: [Option<KnownType>; 2],
    class_statement_traversal: usize,
    has_old_blocks: bool,
}

impl Classifier {
    /// Returns its refcount.
    #[inline(always)]
    fn classify_object(&mut self, heap: &mut Heap, node: NodeId) -> i32 {
        let memory = heap.memory;
        let block = heap.blocks.range(node);
        arch::prefetch_next_page(block.start);
        let fits = |known: &KnownType| {
            known.header + size::OBJECT_HEADER <= block.len()
                && memory.object(block.start + known.header).class() == known.class
                // If the block starts with a refcount, an object starts there, and the type is only the
                // value of one of its fields.
                && (known.header == 0 || memory.object(block.start).refcount() == Refcount::Dead)
        };
        let recent = self.latest[0].filter(fits).or_else(|| self.latest[1].filter(fits));
        let Some(known) = recent.or_else(|| self.type_of_block(heap, node)) else {
            heap.graph.nodes.edit(node, |node| node.kind = Kind::Buffer);
            return 0;
        };
        let object = memory.object(block.start + known.header);
        let refcount = object.refcount();
        let is_leftover = || refcount != Refcount::Dead && !leftovers::is_whole(memory, object, &block);
        if self.has_old_blocks && is_leftover() && heap.is_old(node) {
            heap.graph.nodes.edit(node, |node| node.kind = Kind::Buffer);
            return 0;
        }
        if refcount == Refcount::Dead {
            heap.graph
                .nodes
                .edit(node, |node| *node = Node { size: 0, class: 0, birth: 0, kind: Kind::Buffer });
            heap.contents[node as usize] = Contents::Dead;
            return 0;
        }
        heap.graph.nodes.set_class(node, known.number);
        heap.graph.marks[node as usize] |= known.marks;
        if known.exports_buffer && Domain::PyObject.may_be_payload(block.len()) {
            heap.mark(node, Mark::Payload);
        }
        if let Refcount::Counted(count) = refcount { count as i32 } else { 0 }
    }

    fn is_old_object(&mut self, heap: &mut Heap, node: NodeId) -> bool {
        let (memory, block) = (heap.memory, heap.blocks.range(node));
        let is_live = |known: KnownType| {
            let object = memory.object(block.start + known.header);
            object.refcount() != Refcount::Dead && leftovers::is_whole(memory, object, &block)
        };
        heap.is_old(node) && self.type_of_block(heap, node).is_some_and(is_live)
    }

    #[inline(never)]
    fn type_of_block(&mut self, heap: &mut Heap, node: NodeId) -> Option<KnownType> {
        let memory = heap.memory;
        let block = heap.blocks.range(node);
        let class_after = |header: usize| memory.object(block.start + header).class();
        // A wrong guess is slow to refute, so the first is skipped where the second is plainly right.
        let has_gc_header = memory.object(block.start).refcount() == Refcount::Dead
            && block.len() >= size::GC_HEADER + size::OBJECT_HEADER
            && !self.types.contains_key(&class_after(0))
            && self.types.contains_key(&class_after(size::GC_HEADER));
        let known = HEADER_SIZES
            .into_iter()
            .take_while(|header| header + size::OBJECT_HEADER <= block.len())
            .skip(has_gc_header.into())
            .find_map(|header| self.know(heap, class_after(header)).filter(|known| known.header == header))?;
        // The longest header leaves room for a whole object before it, which `fits` would not notice.
        if known.header <= size::GC_HEADER {
            self.latest = [Some(known), self.latest[0]];
        }
        Some(known)
    }

    /// None if this is not really a type.
    #[inline(always)]
    fn know(&mut self, heap: &mut Heap, class: TypeRef<'static>) -> Option<KnownType> {
        if class.address() == 0 {
            return None;
        }
        if let Some(&known) = self.types.get(&class) {
            return Some(known);
        }
        if !is_real_type(heap, class) {
            return None;
        }
        let info = TypeInfo::new(class, self.class_statement_traversal);
        let known = KnownType {
            class,
            header: info.header,
            number: heap.classes.len() as u32,
            marks: marks_of(&info),
            exports_buffer: info.exports_buffer,
        };
        heap.classes.push(Class::Python(info));
        self.types.insert(class, known);
        Some(known)
    }

    fn classify_native(&mut self, heap: &mut Heap, node: NodeId) {
        let start = heap.blocks.start(node);
        arch::prefetch_next_page(start);
        let vtable = heap.memory.word(start);
        if !vtable.is_multiple_of(WORD) || heap.libraries.containing(vtable).is_none() {
            return;
        }
        let number = *self.vtables.entry(vtable).or_insert_with(|| {
            let Some(class) = heap.cxx_types().class_of_vtable(vtable) else { return 0 };
            heap.classes.push(Class::Cxx(class));
            heap.classes.len() as u32 - 1
        });
        if let Class::Cxx(class) = &heap.classes[number as usize] {
            if class.is_expired(heap.memory, start) {
                heap.contents[node as usize] = Contents::Opaque;
            }
            heap.graph.nodes.set_class(node, number);
            heap.mark(node, Mark::Typed);
        }
    }
}

#[inline(always)]
fn is_real_type(heap: &Heap, class: TypeRef) -> bool {
    // Most wrong guesses point at another object's header for the collector, in a block that is far too
    // small for a type.
    let has_room = |address: usize| match heap.blocks.on_heap(address) {
        Some(node) => heap.blocks.range(node).end >= address + offset::TYPE_DICT,
        None => heap.libraries.containing(address).is_some(),
    };
    class.is_real(|class| {
        class.address().is_multiple_of(WORD) && (has_room(class.address()) || !heap.graph.complete)
    })
}

fn marks_of(info: &TypeInfo) -> u8 {
    match info.shape {
        Shape::Method => Mark::Detour as u8,
        Shape::Function => Mark::Detour as u8 | Mark::Namespace as u8,
        Shape::Frame | Shape::Generator | Shape::Type => Mark::Namespace as u8,
        Shape::Other if !extensions::is_data_class(info.class) => Mark::Namespace as u8,
        _ => 0,
    }
}
