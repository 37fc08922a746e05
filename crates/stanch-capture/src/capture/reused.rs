//! Corrects the births that free lists falsify, as far as they can be.

use crate::heap::{ByClass, Class, Heap};
use crate::python::Shape;

/// A tuple from a free list has the birth of an earlier one. But it cannot be older than its items.
pub fn date_tuples(heap: &mut Heap) {
    // Outside a run there are no epochs, and so no births to correct.
    if heap.graph.ids().all(|node| heap.graph.node(node).birth == heap.graph.node(0).birth) {
        return;
    }
    let is_tuple = |class: &Class| matches!(class, Class::Python(info) if info.shape == Shape::Tuple);
    let mut pending = ByClass::new(heap, is_tuple).nodes(heap, |is_tuple| is_tuple);
    // A tuple may come before one that it holds, so those are dated in a second round.
    for _ in 0..2 {
        pending.retain(|&tuple| {
            let items = || heap.graph.edges.of(tuple).iter().map(|edge| edge.node());
            let has_tuple = items().any(|item| heap.shape(item) == Some(Shape::Tuple));
            let latest = items().map(|item| heap.graph.node(item).birth).max().unwrap_or(0);
            if latest > heap.graph.node(tuple).birth
                && heap.object(tuple).is_some_and(|own| own.free_list().is_some())
            {
                heap.graph.nodes.edit(tuple, |node| node.birth = latest);
            }
            has_tuple
        });
    }
}
