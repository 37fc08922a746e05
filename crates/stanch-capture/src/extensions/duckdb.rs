//! DuckDB's blocks of data, and its queue of those to evict.
//!
//! A block is too large to be zeroed and is seldom full, so the rest of it has the pointers of earlier queries.
//! It is closed to the scan.
//!
//! Each block that a query has finished with gets a weak pointer in the queue. So the queue points at every
//! table's data and holds none of it. Its entries stay when their blocks go, until there are some tens of
//! thousands and DuckDB purges the dead ones. Until then it would look like a leak, so it counts as old.

use stanch_abi::LARGE_BUFFER;
use stanch_heap::graph::NodeId;

use super::extension::{Extension, KnownNames};
use super::parts::native_parts;
use crate::heap::{ByClass, Class, Contents, Heap};

pub const NAMES: KnownNames = KnownNames {
    data_classes: &[],
    undotted_classes: &[],
    allocators: &["duckdb_je_", "duckdb::JemallocExtension::", "duckdb::Allocator::"],
};

/// It is in the name of the class that has one thread's part of the queue.
const QUEUE: &str = "ConcurrentQueueIN6duckdb18BufferEvictionNodeE";
/// It is in the names of `BlockHandle` and `BlockMemory`, one of which each release puts in the queue.
const ENTRY: &str = "_Sp_counted_ptr_inplaceIN6duckdb11Block";

#[derive(Clone, Copy, PartialEq, Eq)]
enum DuckClass {
    /// It has a block of data.
    Buffer,
    /// It has the queues.
    Pool,
    Queue,
    Entry,
}

pub struct DuckDb {
    classes: ByClass<Option<DuckClass>>,
}

fn class_of(class: &Class) -> Option<DuckClass> {
    let Class::Cxx(class) = class else { return None };
    match class.mangled.as_str() {
        // One short search spares the classes of other libraries the long ones.
        name if !name.contains("N6duckdb") => None,
        "N6duckdb10FileBufferE" => Some(DuckClass::Buffer),
        name if name.contains("N6duckdb10BufferPoolE") => Some(DuckClass::Pool),
        name if name.contains(QUEUE) => Some(DuckClass::Queue),
        name => name.contains(ENTRY).then_some(DuckClass::Entry),
    }
}

impl DuckDb {
    pub fn new(heap: &Heap) -> Self {
        Self { classes: ByClass::new(heap, class_of) }
    }

    /// The queues, and the blocks without a class that they and their pool have.
    fn parts_of_queues(&self, heap: &Heap) -> Vec<NodeId> {
        let owners =
            self.classes.nodes(heap, |class| matches!(class, Some(DuckClass::Pool | DuckClass::Queue)));
        let is_plain = |node| heap.graph.node(node).class == 0;
        let queues =
            owners.iter().copied().filter(|&node| self.classes.of(heap, node) == Some(DuckClass::Queue));
        native_parts(heap, &owners, is_plain).filter(|&part| is_plain(part)).chain(queues).collect()
    }
}

impl Extension for DuckDb {
    fn before_scan(&self, heap: &mut Heap) {
        for buffer in self.classes.nodes(heap, |class| class == Some(DuckClass::Buffer)) {
            let held =
                heap.memory.words(heap.blocks.range(buffer)).filter_map(|(_, it)| heap.blocks.on_heap(it));
            for data in
                held.filter(|&block| heap.blocks.range(block).len() >= LARGE_BUFFER).collect::<Vec<_>>()
            {
                heap.contents[data as usize] = Contents::Opaque;
            }
        }
    }

    fn after_scan(&self, heap: &mut Heap) {
        for part in self.parts_of_queues(heap) {
            heap.graph.nodes.edit(part, |node| node.birth = 0);
            let is_entry = |&node: &NodeId| self.classes.of(heap, node) == Some(DuckClass::Entry);
            for entry in heap.scanned_targets(part).filter(is_entry).collect::<Vec<_>>() {
                let block = heap.blocks.start(entry);
                if heap.cxx_class(entry).is_some_and(|class| class.is_expired(heap.memory, block)) {
                    heap.graph.nodes.edit(entry, |node| node.birth = 0);
                } else {
                    heap.graph.edges.doubt(part, entry);
                }
            }
        }
    }
}
