//! Gives each reachable node its most believable holder.
//!
//! This is a shortest-path search with one change: once it enters the memory that is under
//! suspicion, it takes all of it that is connected. Otherwise a stale pointer into the middle of a
//! long chain would be shorter than the chain's real holder.

use rustc_hash::FxHashSet;
use stanch_heap::graph::{Graph, Mark, NodeId, Root, Strength};

const UNREACHED: NodeId = NodeId::MAX;
const DETOUR_COST: usize = 8;

#[derive(Clone)]
pub struct Tree {
    /// A root is its own parent.
    parents: Vec<NodeId>,
    /// Every node comes after its parent.
    pub order: Vec<NodeId>,
}

fn root_cost(root: Root) -> usize {
    match root {
        Root::OwnCode => 0,
        Root::LibraryModule => 12,
        Root::LibraryFrame => 18,
        Root::LibraryData => 100,
        Root::Interpreter => 200,
        Root::NativeStack => 1000,
    }
}

fn edge_cost(strength: Strength) -> usize {
    match strength {
        Strength::Exact => 2,
        Strength::Scanned => 3,
        Strength::Doubtful => 400,
    }
}

/// Kernels and allocators keep stale pointers into data, so those count only where it has no owner.
fn owned_payload(graph: &Graph) -> FxHashSet<NodeId> {
    let sure =
        graph.ids().flat_map(|node| graph.edges.of(node)).filter(|edge| edge.strength() == Strength::Scanned);
    sure.map(|edge| edge.node()).filter(|&node| graph.has(node, Mark::Payload)).collect()
}

impl Tree {
    /// Follows edges no weaker than `weakest`.
    pub fn grow(graph: &Graph, is_young: impl Fn(NodeId) -> bool, weakest: Strength) -> Self {
        const RING: usize = 1024;
        let mut tree = Self { parents: vec![UNREACHED; graph.nodes.len()], order: Vec::new() };
        let mut queue: Vec<Vec<(NodeId, NodeId)>> = vec![Vec::new(); RING];
        let mut waiting = graph.roots.len();
        for &(node, root) in &graph.roots {
            tree.claim(node, node);
            queue[root_cost(root)].push((node, node));
        }
        let mut flood = Vec::new();
        let owned = owned_payload(graph);
        for cost in 0.. {
            if waiting == 0 {
                break;
            }
            for (node, parent) in std::mem::take(&mut queue[cost % RING]) {
                waiting -= 1;
                if node != parent && !tree.claim(node, parent) {
                    continue;
                }
                flood.clear();
                flood.push(node);
                let mut next = 0;
                while let Some(&from) = flood.get(next) {
                    next += 1;
                    let floods = is_young(from);
                    let cost = cost + if graph.has(from, Mark::Detour) { DETOUR_COST } else { 0 };
                    for edge in graph.edges.of(from) {
                        let (to, strength) = (edge.node(), edge.strength());
                        if strength > weakest
                            || tree.has(to)
                            || (strength == Strength::Doubtful && owned.contains(&to))
                        {
                            continue;
                        }
                        if floods && strength != Strength::Doubtful && is_young(to) {
                            tree.claim(to, from);
                            flood.push(to);
                        } else if strength == Strength::Exact
                            && graph.edges.of(to).is_empty()
                            && !is_young(to)
                        {
                            // Most nodes are old leaves, whose best holder nobody will ask for.
                            tree.claim(to, from);
                        } else {
                            queue[(cost + edge_cost(strength)) % RING].push((to, from));
                            waiting += 1;
                        }
                    }
                }
            }
        }
        tree
    }

    fn claim(&mut self, node: NodeId, parent: NodeId) -> bool {
        let is_new = !self.has(node);
        if is_new {
            self.parents[node as usize] = parent;
            self.order.push(node);
        }
        is_new
    }

    /// Makes `head` a root, with all that it reaches and nothing else has.
    pub fn adopt(&mut self, graph: &Graph, head: NodeId) {
        let mut next = self.order.len();
        self.claim(head, head);
        while let Some(&from) = self.order.get(next) {
            next += 1;
            for edge in graph.edges.of(from) {
                self.claim(edge.node(), from);
            }
        }
    }

    pub fn has(&self, node: NodeId) -> bool {
        self.parents[node as usize] != UNREACHED
    }

    pub fn parent(&self, node: NodeId) -> Option<NodeId> {
        Some(self.parents[node as usize]).filter(|&parent| parent != node && parent != UNREACHED)
    }

    /// From the root to `node`.
    pub fn path(&self, node: NodeId) -> Vec<NodeId> {
        let mut path: Vec<_> = std::iter::successors(Some(node), |&node| self.parent(node)).collect();
        path.reverse();
        path
    }
}
