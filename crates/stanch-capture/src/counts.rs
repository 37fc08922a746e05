//! Checks the pointers to each tensor and storage against its reference count.
//!
//! C++ copies padding from the stack into new blocks, so zeroing them does not stop every stale
//! pointer. When there are more pointers than references, the least likely become doubtful.

use rustc_hash::FxHashMap;
use stanch_heap::graph::{Kind, NodeId, Strength};

use crate::heap::{Class, Heap};
use crate::native::cxx::Family;
use crate::native::torch;

/// How likely a block of no known type is to own what it points at, in thousandths.
const UNTYPED: usize = 400;

pub fn doubt_surplus_pointers(heap: &mut Heap) {
    let graph = &heap.graph;
    let is_counted = |family: &Family| matches!(family, Family::TensorImpl | Family::StorageImpl);
    let counted = |node| heap.family(node).filter(is_counted);
    if !heap.classes.iter().filter_map(Class::family).any(|family| is_counted(&family)) {
        return;
    }
    let mut pointers: Vec<(NodeId, NodeId)> = Vec::new();
    let mut instances = vec![0usize; heap.classes.len()];
    // A real field is set in most instances of its class, and a stale one in few.
    let mut holding: FxHashMap<(u32, Option<Family>), usize> = FxHashMap::default();
    for from in graph.ids() {
        let class = graph.node(from).class;
        instances[class as usize] += 1;
        let scanned = graph.edges.of(from).iter().filter(|edge| edge.strength() == Strength::Scanned);
        for to in scanned.map(|edge| edge.node()).filter(|&to| counted(to).is_some()) {
            *holding.entry((class, counted(to))).or_default() += 1;
            pointers.push((to, from));
        }
    }
    let likelihood = |&(to, from): &(NodeId, NodeId)| match graph.node(from) {
        node if node.kind == Kind::Place => 0,
        node if node.class == 0 => UNTYPED,
        node if node.kind == Kind::Object => 1000,
        node => (1000 * holding[&(node.class, counted(to))] / instances[node.class as usize]).min(1000),
    };
    pointers.sort_by_cached_key(|pointer| (pointer.0, std::cmp::Reverse(likelihood(pointer))));
    let mut stale = Vec::new();
    for rivals in pointers.chunk_by(|a, b| a.0 == b.0) {
        let references = torch::reference_count(heap.blocks.start(rivals[0].0));
        let least = rivals.get(references.wrapping_sub(1)).map_or(0, likelihood);
        stale.extend(rivals.iter().filter(|pointer| likelihood(pointer) < least));
    }
    stale.into_iter().for_each(|(to, from)| heap.graph.edges.doubt(from, to));
}
