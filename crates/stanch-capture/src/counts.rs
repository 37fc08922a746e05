//! Checks the pointers to each tensor, storage and autograd node against its reference count.
//!
//! C++ copies padding from the stack into new blocks, so zeroing them does not stop every stale
//! pointer. When there are more pointers than references, the least likely become doubtful.

use rustc_hash::{FxHashMap, FxHashSet};
use stanch_heap::graph::{Kind, NodeId, Strength};

use crate::heap::{Class, Heap};
use crate::native::cxx::{self, Family};
use crate::native::torch;

/// How likely a block of no known type is to own what it points at, in thousandths.
const UNTYPED: usize = 400;

pub fn doubt_surplus_pointers(heap: &mut Heap) {
    if heap.classes.iter().filter_map(Class::family).any(|family| is_counted(&family)) {
        for (to, from) in [stale_to_tensors(heap), stale_to_autograd(heap)].concat() {
            heap.graph.edges.doubt(from, to);
        }
    }
}

fn is_counted(family: &Family) -> bool {
    matches!(family, Family::TensorImpl | Family::StorageImpl)
}

fn scanned_from(heap: &Heap, from: NodeId) -> impl Iterator<Item = NodeId> {
    heap.graph
        .edges
        .of(from)
        .iter()
        .filter(|edge| edge.strength() == Strength::Scanned)
        .map(|edge| edge.node())
}

/// When tensors, later nodes and wrappers have all of a node's references, a pointer in nameless memory has none.
fn stale_to_autograd(heap: &Heap) -> Vec<(NodeId, NodeId)> {
    let graph = &heap.graph;
    let object = |node| Some(heap.cxx_class(node)?.object_in(heap.blocks.start(node)));
    let mut is_autograd = FxHashMap::default();
    let mut nodes = heap.instances(|class| matches!(class.family(), Some(Family::Other | Family::PyNode)));
    nodes.retain(|&node| {
        *is_autograd.entry(graph.nodes.class(node)).or_insert_with(|| {
            object(node).is_some_and(|object| cxx::is_instance(object, torch::AUTOGRAD_NODE, &heap.libraries))
        })
    });
    if nodes.is_empty() {
        return Vec::new();
    }
    let is_nameless = |&node: &NodeId| {
        graph.node(node).kind == Kind::Place
            || (graph.node(node).kind == Kind::Native && graph.nodes.class(node) == 0)
    };
    let nodes: FxHashSet<_> = nodes.into_iter().collect();
    let leads_to_node = |&from: &NodeId| scanned_from(heap, from).any(|to| nodes.contains(&to));
    let held = nodes.iter().flat_map(|&node| scanned_from(heap, node));
    let edge_lists: FxHashSet<_> = held.filter(is_nameless).filter(leads_to_node).collect();
    let tensors = heap.instances(|class| class.family() == Some(Family::AutogradMeta));
    let wrappers = graph.ids().filter(|&node| graph.node(node).kind == Kind::Object);
    let mut references: FxHashMap<NodeId, usize> = FxHashMap::default();
    for owner in edge_lists.iter().chain(&tensors).copied().chain(wrappers) {
        scanned_from(heap, owner).for_each(|to| *references.entry(to).or_default() += 1);
    }
    // Each of these has one owner, which has a name.
    let mut settled: FxHashSet<_> = edge_lists.iter().copied().chain(tensors).collect();
    for &node in &nodes {
        let Some(counts) = object(node).map(torch::counts_of_node) else { continue };
        if references.get(&node) == Some(&torch::reference_count(counts)) {
            // A stale shared pointer leads to the node through its counts too.
            settled.extend(heap.blocks.on_heap(counts).into_iter().chain([node]));
        }
    }
    let others = graph.ids().filter(|node| is_nameless(node) && !edge_lists.contains(node));
    let pointers = others.flat_map(|from| scanned_from(heap, from).map(move |to| (to, from)));
    pointers.filter(|(to, _)| settled.contains(to)).collect()
}

fn stale_to_tensors(heap: &Heap) -> Vec<(NodeId, NodeId)> {
    let graph = &heap.graph;
    let counted = |node| heap.family(node).filter(is_counted);
    let mut pointers: Vec<(NodeId, NodeId)> = Vec::new();
    let mut instances = vec![0usize; heap.classes.len()];
    // A real field is set in most instances of its class, and a stale one in few.
    let mut holding: FxHashMap<(u32, Option<Family>), usize> = FxHashMap::default();
    for from in graph.ids() {
        let class = graph.node(from).class;
        instances[class as usize] += 1;
        for to in scanned_from(heap, from).filter(|&to| counted(to).is_some()) {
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
    stale
}
