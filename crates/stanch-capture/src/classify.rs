//! Finds the Python or C++ type of each block.

use rustc_hash::FxHashMap;
use stanch_abi::LARGE_BUFFER;
use stanch_abi::cpython::offset;
use stanch_heap::graph::{Kind, Mark, Node, NodeId};

use crate::heap::{Class, Contents, Heap};
use crate::memory::{WORD, prefetch_after, word};
use crate::native::cxx::CxxClass;
use crate::python::types::{Shape, TypeInfo};
use crate::python::{self, Object, References, flag};

/// Returns the reference count of each node, since reading every object a second time is slow.
pub fn all(heap: &mut Heap, python_traverse: usize) -> Vec<i32> {
    let mut classifier = Classifier { known: FxHashMap::default(), latest: None, python_traverse };
    let nodes = heap.graph.ids();
    let classify = |node| {
        match heap.graph.node(node).kind {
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
struct Sort {
    address: Object,
    header: usize,
    class: u32,
    marks: u8,
    exports_buffer: bool,
}

struct Classifier {
    /// The class of each type object and vtable, and zero for addresses that proved to be neither.
    known: FxHashMap<usize, u32>,
    /// A pool of pymalloc's has blocks of one size, so most objects are of the sort of the one before.
    latest: Option<Sort>,
    python_traverse: usize,
}

impl Classifier {
    #[inline(always)]
    fn classify_object(&mut self, heap: &mut Heap, node: NodeId) -> i32 {
        let block = heap.blocks.range(node);
        prefetch_after(block.start);
        let is_alike = |sort: &Sort| {
            sort.header + 2 * WORD <= block.len() && python::type_of(block.start + sort.header) == sort.address
                // Past the fields of an object with no header, a type may be just a value.
                && (sort.header == 0 || python::references(block.start) == References::Dead)
        };
        let Some(sort) = self.latest.filter(is_alike).or_else(|| self.sort_of(heap, node)) else {
            heap.graph.nodes.edit(node, |node| node.kind = Kind::Buffer);
            return 0;
        };
        let references = python::references(block.start + sort.header);
        if references == References::Dead {
            heap.graph
                .nodes
                .edit(node, |node| *node = Node { size: 0, class: 0, birth: 0, kind: Kind::Buffer });
            heap.contents[node as usize] = Contents::Dead;
            return 0;
        }
        heap.graph.nodes.set_class(node, sort.class);
        heap.graph.marks[node as usize] |= sort.marks;
        if sort.exports_buffer && block.len() >= LARGE_BUFFER {
            heap.mark(node, Mark::Payload);
        }
        if let References::Counted(count) = references { count as i32 } else { 0 }
    }

    #[inline(never)]
    fn sort_of(&mut self, heap: &mut Heap, node: NodeId) -> Option<Sort> {
        let block = heap.blocks.range(node);
        let headers = [0, 16, 32].into_iter().take_while(|header| header + 2 * WORD <= block.len());
        // What starts with no reference count most likely starts with the collector's header.
        let is_headed = python::references(block.start) == References::Dead
            && block.len() >= 4 * WORD
            && !self.known.contains_key(&python::type_of(block.start))
            && self.known.contains_key(&python::type_of(block.start + offset::GC_HEADER));
        let found = headers.skip(is_headed.into()).find_map(|header| {
            let class = self.python_class(heap, python::type_of(block.start + header))?;
            let Class::Python(info) = heap.classes[class as usize] else { return None };
            (info.header == header).then_some((class, info))
        });
        let (class, info) = found?;
        let is_detour = matches!(info.shape, Shape::Method | Shape::Function);
        let is_namespace = matches!(
            info.shape,
            Shape::Other | Shape::Frame | Shape::Generator | Shape::Function | Shape::Type
        );
        let marks =
            (u8::from(is_detour) * Mark::Detour as u8) | (u8::from(is_namespace) * Mark::Namespace as u8);
        let sort = Sort {
            address: info.address,
            header: info.header,
            class,
            marks,
            exports_buffer: info.exports_buffer,
        };
        // The longest header leaves too much room for another reading of the block.
        self.latest = Some(sort).filter(|_| info.header <= offset::GC_HEADER).or(self.latest);
        Some(sort)
    }

    #[inline(always)]
    fn python_class(&mut self, heap: &mut Heap, class: Object) -> Option<u32> {
        if class == 0 {
            return None;
        }
        if let Some(&known) = self.known.get(&class) {
            return Some(known);
        }
        // Most wrong guesses are another object's collector header, at the very start of its block.
        let is_mapped = |address: usize| match heap.blocks.on_heap(address) {
            Some(node) => heap.blocks.range(node).end >= address + offset::TYPE_DICT,
            None => heap.libraries.containing(address).is_some(),
        };
        let metatypes = std::iter::successors(Some(class), |&class| Some(python::type_of(class))).take(8);
        let mut metatypes = metatypes
            .take_while(|&class| class.is_multiple_of(WORD) && (is_mapped(class) || !heap.graph.complete));
        if !metatypes.any(|class| class == python::metatype()) || !python::is(class, flag::TYPE) {
            return None;
        }
        heap.classes.push(Class::Python(TypeInfo::new(class, self.python_traverse)));
        Some(*self.known.entry(class).or_insert(heap.classes.len() as u32 - 1))
    }

    fn classify_native(&mut self, heap: &mut Heap, node: NodeId) {
        let start = heap.blocks.start(node);
        let vtable = word(start);
        if !vtable.is_multiple_of(WORD) || heap.libraries.containing(vtable).is_none() {
            return;
        }
        // The low bit keeps these keys apart from type objects.
        let class = *self.known.entry(vtable | 1).or_insert_with(|| {
            CxxClass::of_vtable(vtable, &heap.libraries).map_or(0, |class| {
                heap.classes.push(Class::Cxx(class));
                heap.classes.len() as u32 - 1
            })
        });
        if let Class::Cxx(known) = &heap.classes[class as usize] {
            if known.is_expired(start) {
                heap.contents[node as usize] = Contents::Opaque;
            }
            heap.graph.nodes.set_class(node, class);
            heap.mark(node, Mark::Typed);
        }
    }
}
