//! Arrow's buffers, and the slices that keep them.
//!
//! The ledger records the blocks of Arrow's pools, and the scan finds the way to them. This module says which
//! of those blocks are a column's data. Each field that it reads must lead to a block of the expected sort.

use std::cell::OnceCell;

use rustc_hash::FxHashSet;
use stanch_abi::Domain;
use stanch_abi::arch::WORD;
use stanch_heap::graph::{Kind, Mark, NodeId};
use stanch_heap::names::{NodeKind, NodeName, Role};

use super::extension::{Extension, KnownNames, NameClass};
use crate::heap::{ByClass, Class, Contents, Heap};
use crate::native::cxx::Form;

pub const NAMES: KnownNames = KnownNames {
    data_classes: &[],
    undotted_classes: &[],
    allocators: &["arrow::PoolBuffer::", "arrow::AllocateBuffer", "arrow::AllocateResizableBuffer"],
};

/// The fields of `arrow::Buffer`.
const DATA: usize = 2 * WORD;
const SIZE: usize = 3 * WORD;
/// The fields of `arrow::ArrayData`. The last is a vector of `shared_ptr`s, whose second has the values.
const TYPE: usize = 0;
const LENGTH: usize = 2 * WORD;
const BUFFERS: usize = 5 * WORD;
const VALUES: usize = 2 * WORD;
/// A value or an offset takes at most this, as a `decimal256` does, unless it is binary of a fixed size.
const WIDEST_VALUE: usize = 32;
/// A slice of a buffer no larger than this wastes too little to mention.
const SMALL_BUFFER: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
enum ArrowClass {
    /// A buffer that has its data from a pool.
    PoolBuffer,
    ArrayData,
    /// Any other, of which the arrays are those that point at an `ArrayData`.
    Other,
}

pub struct Arrow {
    classes: ByClass<Option<ArrowClass>>,
    data: OnceCell<FxHashSet<NodeId>>,
}

fn class_of(class: &Class) -> Option<ArrowClass> {
    let Class::Cxx(class) = class else { return None };
    match &class.mangled {
        name if class.form == Form::Counts || !name.contains("N5arrow") => None,
        name if name == "N5arrow10PoolBufferE" => Some(ArrowClass::PoolBuffer),
        name if name.contains("_Sp_counted_ptr_inplaceIN5arrow9ArrayDataE") => Some(ArrowClass::ArrayData),
        _ => Some(ArrowClass::Other),
    }
}

impl Arrow {
    pub fn new(heap: &Heap) -> Self {
        Self { classes: ByClass::new(heap, class_of), data: OnceCell::new() }
    }

    fn data(&self, heap: &Heap) -> &FxHashSet<NodeId> {
        let data_of = |buffer| {
            let address = heap.memory.word(heap.blocks.start(buffer) + DATA);
            let is_data = |&block: &NodeId| {
                heap.blocks.start(block) == address && heap.graph.node(block).kind == Kind::Native
            };
            heap.blocks.on_heap(address).filter(is_data)
        };
        let buffers = || self.classes.nodes(heap, |class| class == Some(ArrowClass::PoolBuffer));
        self.data.get_or_init(|| buffers().into_iter().filter_map(data_of).collect())
    }

    /// Whether an `ArrayData` uses less than half of the buffer that has its values.
    fn is_small_slice(&self, heap: &Heap, node: NodeId) -> Option<bool> {
        let start = heap.cxx_class(node)?.object_in(heap.blocks.start(node));
        let block_in = |field: usize| heap.blocks.on_heap(heap.memory.word(field));
        let has_wide_values = heap.cxx_class(block_in(start + TYPE)?)?.mangled.contains("FixedSizeBinary");
        let field = heap.memory.word(start + BUFFERS) + VALUES;
        let is_there = heap.blocks.covers(block_in(start + BUFFERS)?, field);
        let buffer = block_in(field).filter(|&buffer| is_there && self.classes.of(heap, buffer).is_some())?;
        let size = heap.memory.word(heap.cxx_class(buffer)?.object_in(heap.blocks.start(buffer)) + SIZE);
        let most_used = heap.memory.word(start + LENGTH).saturating_add(1).saturating_mul(WIDEST_VALUE);
        Some(!has_wide_values && size > SMALL_BUFFER && most_used < size / 2)
    }
}

impl Extension for Arrow {
    fn before_scan(&self, heap: &mut Heap) {
        for &data in self.data(heap) {
            heap.contents[data as usize] = Contents::Opaque;
            if Domain::Native.may_be_payload(heap.blocks.range(data).len()) {
                heap.mark(data, Mark::Payload);
            }
        }
    }

    fn rename(&self, heap: &Heap, node: NodeId, named: &NodeName, _: NameClass) -> Option<NodeName> {
        let is_array_data = |&node: &NodeId| self.classes.of(heap, node) == Some(ArrowClass::ArrayData);
        let array_data = match self.classes.of(heap, node) {
            None => {
                let is_data = self.data(heap).contains(&node);
                return is_data.then(|| NodeName::new(NodeKind::Other, "Arrow buffer", Role::Generic));
            }
            Some(ArrowClass::PoolBuffer) => return Some(NodeName { role: Role::Plumbing, ..named.clone() }),
            Some(ArrowClass::ArrayData) => node,
            Some(ArrowClass::Other) => heap.scanned_targets(node).find(is_array_data)?,
        };
        self.is_small_slice(heap, array_data)?.then(|| named.clone().into_small_view())
    }
}
