//! Words for the nodes and links that end up in a report, and the limits of its containers.

mod capacity;
mod definitions;
mod distributions;
mod hops;
mod lookouts;
mod nodes;
mod observed;
mod plain_words;
mod program;
mod quoting;
mod routes;
mod sources;
mod spelled;
mod stacks;
mod storing_code;
mod symbols;
mod taker;

use std::cell::OnceCell;

use stanch_heap::graph::NodeId;
use stanch_heap::names::{Arena, Bound, Frame, Hop, Limit, Names, NodeName, Recompiled, Store, Variable};
use stanch_heap::stores::Lookout;
use stanch_heap::structure::Structure;

use self::distributions::Distributions;
use self::hops::HopNamer;
use self::nodes::{ClassNames, NodeNamer};
pub use self::observed::storing_code;
use self::spelled::Spelled;
use self::storing_code::StoringCode;
use self::symbols::Symbols;
use crate::extensions::{self, Extensions};
use crate::heap::Heap;
use crate::object::Object;
use crate::python::Shape;

/// Each of its tables is filled only as it is needed, since most captures name a few nodes or none.
pub struct Namer<'a> {
    heap: &'a Heap,
    extensions: OnceCell<Extensions>,
    classes: ClassNames,
    symbols: Symbols,
    distributions: Distributions,
    source: StoringCode,
    spelled: Spelled,
}

impl<'a> Namer<'a> {
    pub fn new(heap: &'a Heap) -> Self {
        Self {
            heap,
            extensions: OnceCell::new(),
            classes: ClassNames::default(),
            symbols: Symbols::new(heap.memory),
            distributions: Distributions::default(),
            source: StoringCode::default(),
            spelled: Spelled::default(),
        }
    }

    /// Whether a module made this as it was imported, which no later call will do again.
    pub fn was_made_by_import(&self, node: NodeId) -> bool {
        stacks::was_made_by_import(self.heap, node)
    }

    /// Takes each call's code object, which must be alive, and its offset into that.
    pub fn frames(&self, calls: &[(Object, u32)]) -> Vec<Frame> {
        let call = |&(code, offset): &(Object, u32)| {
            let birth = crate::ledger::block_at(code.address()).map_or(0, |block| block.birth);
            stanch_abi::Call::Python { code: code.address(), offset, birth }
        };
        stacks::python_frames(self.heap, &calls.iter().map(call).collect::<Vec<_>>())
    }

    fn node_namer(&self) -> NodeNamer<'_> {
        NodeNamer {
            heap: self.heap,
            extensions: self.extensions(),
            classes: &self.classes,
            spelled: &self.spelled,
        }
    }

    fn extensions(&self) -> &Extensions {
        self.extensions.get_or_init(|| Extensions::new(self.heap))
    }
}

impl Names for Namer<'_> {
    fn node(&self, node: NodeId) -> NodeName {
        self.node_namer().name(node)
    }

    fn hop(&self, path: &[NodeId]) -> Hop {
        HopNamer {
            heap: self.heap,
            extensions: self.extensions(),
            symbols: &self.symbols,
            spelled: &self.spelled,
        }
        .name(path)
    }

    fn stack_id(&self, node: NodeId) -> Option<u32> {
        self.heap.stacks.get(&node).copied()
    }

    fn stack(&self, node: NodeId) -> Vec<Frame> {
        stacks::frames(self.heap, &self.symbols, node)
    }

    fn bound(&self, container: NodeId, holders: &[NodeId]) -> Option<Bound> {
        capacity::of(self.heap, self.extensions(), container, holders)
    }

    fn limit_in_code(&self, store: &Store) -> Limit {
        self.source.limit(&self.node_namer(), store)
    }

    fn added_at(&self, store: &Store) -> Vec<Frame> {
        self.source.added_at(&self.node_namer(), store)
    }

    fn assigned_at(
        &self,
        variable: Variable,
        file: Option<&str>,
        made: Option<NodeId>,
        is_repeated: bool,
    ) -> Vec<Frame> {
        let calls = made.map(|node| stacks::calls(self.heap, node)).unwrap_or_default();
        self.source.assigned_at(
            &self.node_namer(),
            variable,
            file,
            &stacks::lines(self.heap, &calls),
            is_repeated,
        )
    }

    fn lookout_on_holder(&self, collections: &[NodeId], link: (NodeId, NodeId)) -> Option<Lookout> {
        lookouts::on_holder(self.heap, collections, link)
    }

    fn lookout_on_lost(&self, lost: NodeId, made_like: Option<NodeId>) -> Option<Lookout> {
        lookouts::on_lost(self.heap, lost, made_like)
    }

    fn may_be_reused(&self, node: NodeId) -> bool {
        self.heap.object(node).is_some_and(|object| object.free_list().is_some())
    }

    /// One that has finished has let go of its frame, which from 3.11 on shows by the frame's function.
    fn is_waiting_coroutine(&self, node: NodeId) -> bool {
        let heap = self.heap;
        let mut held = heap.graph.edges.of(node).iter().map(|edge| heap.shape(edge.node()));
        heap.object(node).is_some_and(|object| object.class().name() == "coroutine")
            && held.any(|shape| matches!(shape, Some(Shape::Frame | Shape::Function)))
    }

    fn recompiled(&self) -> Vec<Recompiled> {
        extensions::recompiled(self.heap)
    }

    fn arenas(&self) -> &[Arena] {
        &self.heap.arenas
    }

    fn is_compilers(&self, file: &str) -> bool {
        extensions::COMPILER_FILES.iter().any(|part| file.contains(part))
    }

    fn structure(&self) -> Structure {
        let mut structure = Structure::default();
        self.extensions()
            .all()
            .iter()
            .for_each(|extension| extension.add_structure(self.heap, &mut structure));
        structure
    }

    fn device(&self, index: u8) -> String {
        self.heap.context.devices.get(usize::from(index)).cloned().unwrap_or_default()
    }

    fn distribution(&self, file: &str) -> Option<String> {
        self.distributions.of(file)
    }
}
