//! Words for the nodes and links that end up in a report.

mod distributions;
mod hops;
mod nodes;
mod stacks;
mod symbols;
mod tensors;

use std::cell::{OnceCell, RefCell};

use rustc_hash::FxHashMap;
use stanch_heap::graph::NodeId;
use stanch_heap::names::{Bound, Frame, Hop, Names, NodeName};

use crate::heap::Heap;
use crate::memory::word;
use crate::python::types::Shape;
use crate::python::{self, flag};

const DEQUE_LIMIT: usize = 64;
const LRU_TABLE: usize = 72;
const LRU_FUNCTION: usize = 88;
const LRU_LIMIT: usize = 96;

pub struct Namer<'a> {
    heap: &'a Heap,
    classes: RefCell<FxHashMap<u32, NodeName>>,
    symbols: symbols::Symbols,
    distributions: distributions::Distributions,
    tensors: OnceCell<tensors::Tensors>,
}

impl<'a> Namer<'a> {
    pub fn new(heap: &'a Heap) -> Self {
        let (classes, symbols, distributions, tensors) = Default::default();
        Self { heap, classes, symbols, distributions, tensors }
    }

    fn tensors(&self) -> &tensors::Tensors {
        self.tensors.get_or_init(|| tensors::Tensors::new(self.heap))
    }
}

impl Names for Namer<'_> {
    fn node(&self, node: NodeId) -> NodeName {
        self.name(node)
    }

    fn hop(&self, path: &[NodeId]) -> Hop {
        self.name_hop(path)
    }

    fn stack_id(&self, node: NodeId) -> Option<u32> {
        self.heap.stacks.get(&node).copied()
    }

    fn stack(&self, node: NodeId) -> Vec<Frame> {
        self.frames(node)
    }

    fn bound(&self, node: NodeId) -> Option<Bound> {
        let object = self.heap.object(node)?;
        let (container, limit) = match self.heap.shape(node)? {
            Shape::Deque => (object, word(object + DEQUE_LIMIT)),
            Shape::LruCache if python::is(word(object + LRU_TABLE), flag::DICT) => {
                (word(object + LRU_TABLE), word(object + LRU_LIMIT))
            }
            _ => return None,
        };
        Some(Bound { length: python::length(container) as u64, limit: u64::try_from(limit as isize).ok()? })
    }

    fn device(&self, index: u8) -> String {
        self.heap.context.devices.get(usize::from(index)).cloned().unwrap_or_default()
    }

    fn distribution(&self, file: &str) -> Option<String> {
        self.distributions.of(file)
    }
}
