//! Makes a node of every block, and finds the roots.

use rustc_hash::{FxHashMap, FxHashSet};
use stanch_abi::cpython::offset;
use stanch_abi::{Block, Domain};
use stanch_heap::graph::{Graph, Kind, Mark, Node, NodeId, Root};

use crate::heap::{Class, Contents, Context, Heap, Origin, Place};
use crate::memory::{WORD, word};
use crate::native::libraries::Purpose;
use crate::native::threads;
use crate::python::frames::{self, Frame};
use crate::python::types::{Shape, TypeInfo};
use crate::python::{self, Object, References, flag, layout, running};
use crate::replica::Frozen;
use crate::{classify, ledger, pages};

/// Also returns the reference count of each node.
pub fn take(frozen: Frozen, context: Context) -> (Heap, Vec<i32>) {
    let mut heap = Heap {
        graph: Graph {
            complete: ledger::get().is_some_and(|ledger| !(ledger.totals)().incomplete),
            ..Graph::default()
        },
        context,
        libraries: frozen.libraries,
        blocks: Default::default(),
        classes: vec![Class::Unknown],
        contents: Vec::new(),
        stacks: FxHashMap::default(),
        places: Vec::new(),
        modules: FxHashMap::default(),
        threads: FxHashMap::default(),
    };
    let python_class = python::global("_frozen_importlib", "ModuleSpec").unwrap_or(0);
    let python_traverse = word(python_class + offset::TYPE_TRAVERSE);
    add_blocks(&mut heap, python_traverse);
    let mut references = classify::all(&mut heap, python_traverse);
    add_python_roots(&mut heap);
    if ledger::get().is_some() && heap.context.surroundings.is_none() {
        add_native_roots(&mut heap, &frozen.stack_pointers);
    }
    references.resize(heap.graph.nodes.len(), 0);
    (heap, references)
}

#[inline(always)]
fn add_block(heap: &mut Heap, block: Block, kind: Kind) {
    let size = if kind == Kind::Mapping {
        pages::resident_bytes(block.address..block.address + block.size)
    } else {
        block.size
    };
    if block.stack != 0 {
        heap.stacks.insert(heap.graph.nodes.len() as NodeId, block.stack);
    }
    let is_storage = matches!(kind, Kind::Tensor | Kind::Device(_));
    heap.blocks.push(block.address, block.size);
    heap.graph.nodes.push(Node { size: size as u64, class: 0, birth: block.birth, kind });
    heap.graph.marks.push(if is_storage { Mark::Payload as u8 } else { 0 });
    heap.contents.push(if is_storage { Contents::Opaque } else { Contents::Unknown });
}

/// Mappings are set aside, since they come after the heap.
#[inline(always)]
fn add_by_domain(heap: &mut Heap, block: Block, mappings: &mut Vec<Block>) {
    let kind = match block.domain {
        Domain::Mapping => return mappings.push(block),
        Domain::Native => Kind::Native,
        Domain::Tensor => Kind::Tensor,
        Domain::PyMemory => Kind::Buffer,
        Domain::PyObject => Kind::Object,
    };
    add_block(heap, block, kind);
}

fn add_blocks(heap: &mut Heap, python_traverse: usize) {
    let mut mappings = Vec::new();
    let listed = match &heap.context.surroundings {
        Some(surroundings) => Some(surroundings.blocks()),
        None => ledger::get().is_none().then(|| reachable_objects(&heap.context.objects, python_traverse)),
    };
    match listed {
        Some(blocks) => blocks.into_iter().for_each(|block| add_by_domain(heap, block, &mut mappings)),
        None => ledger::for_each_block(|block| add_by_domain(heap, block, &mut mappings)),
    }
    heap.blocks.end_heap();
    let mut storages = heap.context.storages.clone();
    storages.sort_by_key(|storage| storage.address);
    storages.dedup_by_key(|storage| storage.address);
    for storage in storages {
        let block = Block {
            address: storage.address,
            size: storage.size,
            stack: 0,
            birth: storage.birth,
            domain: Domain::Tensor,
        };
        // A bytes object is its own storage.
        if let Some(node) = heap.blocks.on_heap(storage.owner).filter(|_| storage.owner == storage.address) {
            heap.graph.nodes.edit(node, |node| node.birth = storage.birth);
        } else {
            add_block(heap, block, storage.kind);
            heap.mark(heap.graph.nodes.len() as NodeId - 1, Mark::Payload);
        }
    }
    heap.blocks.end_layer();
    mappings.into_iter().rev().for_each(|block| add_block(heap, block, Kind::Mapping));
    heap.blocks.end_layer();
}

/// Stands in for the ledger: the objects that the collector or a running frame can reach.
fn reachable_objects(tracked: &[Object], python_traverse: usize) -> Vec<Block> {
    let mut pending = tracked.to_vec();
    for frame in running::threads().flat_map(running::frames) {
        pending.extend(Frame(frame).variables().map(|slot| slot.value));
        pending.extend(layout().frame_owner.is_none().then_some(frame));
    }
    let (mut seen, mut types, mut blocks) = (FxHashSet::default(), FxHashMap::default(), Vec::new());
    while let Some(object) = pending.pop() {
        let class = python::type_of(object);
        let is_static_type = python::is(object, flag::TYPE) && python::flags(object) & flag::HEAP_TYPE == 0;
        if python::references(object) == References::Dead || is_static_type || !seen.insert(object) {
            continue;
        }
        let info: &TypeInfo = types.entry(class).or_insert_with(|| TypeInfo::new(class, python_traverse));
        if info.has_gc {
            python::traverse(class, object, &mut |referent| pending.push(referent));
        }
        let is_sized = info.shape == Shape::Tuple || (info.shape == Shape::Atom && info.exports_buffer);
        let items = if is_sized { python::length(object) * word(class + offset::TYPE_ITEM_SIZE) } else { 0 };
        let size = info.header + word(class + offset::TYPE_BASIC_SIZE) + items;
        blocks.push(Block {
            address: object - info.header,
            size,
            stack: 0,
            birth: 0,
            domain: Domain::PyObject,
        });
    }
    blocks.sort_unstable_by_key(|block| block.address);
    blocks.dedup_by_key(|block| block.address / (2 * WORD));
    blocks
}

fn add_place(heap: &mut Heap, place: Place) -> NodeId {
    heap.places.push(place);
    heap.graph.nodes.push(Node { size: 0, class: 0, birth: 0, kind: Kind::Place });
    heap.graph.marks.push(Mark::Namespace as u8);
    heap.graph.nodes.len() as NodeId - 1
}

fn add_python_roots(heap: &mut Heap) {
    for (name, module) in python::modules() {
        let is_module = heap.node_of(module).is_some_and(|node| heap.shape(node) == Some(Shape::Module));
        let dict = python::module_dict(module);
        let Some(node) = heap.node_of(dict).filter(|node| is_module && !heap.modules.contains_key(node))
        else {
            continue;
        };
        let name = python::text(name).unwrap_or_default();
        let root = match python::lookup(dict, "__file__")
            .and_then(python::text)
            .map(|file| heap.context.origin(&file))
        {
            Some(Origin::Own) => Root::OwnCode,
            None if name == "__main__" => Root::OwnCode,
            Some(Origin::Stanch) => Root::Interpreter,
            _ => Root::LibraryModule,
        };
        heap.modules.insert(node, name);
        heap.mark(node, Mark::Namespace);
        heap.graph.roots.push((node, root));
    }
    for thread in running::threads() {
        // Outermost first, since of two variables with one value the outer one lives longer.
        for frame in running::frames(thread).map(Frame).collect::<Vec<_>>().into_iter().rev() {
            let root = match heap.context.origin(&frames::file_name(frame.code())) {
                Origin::Own => Root::OwnCode,
                Origin::Stanch => Root::Interpreter,
                Origin::Library | Origin::Standard => Root::LibraryFrame,
            };
            let as_object = heap.node_of(frame.0).filter(|_| layout().frame_owner.is_none());
            let node = as_object.unwrap_or_else(|| add_place(heap, Place::Frame(frame)));
            heap.threads.insert(node, word(thread + layout().thread_id));
            heap.graph.roots.push((node, root));
        }
    }
}

fn add_native_roots(heap: &mut Heap, stack_pointers: &[usize]) {
    let threads = threads::memory(stack_pointers, heap.context.inside_workload);
    let mut places = vec![
        (Place::ThreadLocals(threads.locals), Root::LibraryData),
        (Place::Stacks(threads.stacks), Root::NativeStack),
    ];
    for (index, library) in heap.libraries.0.iter().enumerate() {
        match library.purpose {
            Purpose::Interpreter | Purpose::Runtime => {
                places.push((Place::Statics(index), Root::Interpreter))
            }
            Purpose::Other => places.push((Place::Statics(index), Root::LibraryData)),
            Purpose::Stanch => {}
        }
    }
    for (place, root) in places {
        let node = add_place(heap, place);
        heap.graph.roots.push((node, root));
    }
}
