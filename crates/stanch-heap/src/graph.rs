//! One graph of Python objects, native blocks and tensor storage.

use rustc_hash::FxHashMap;

pub use crate::nodes::{Kind, Node, NodeId, Nodes};

/// Facts about a node that few nodes have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Mark {
    /// Its references are separate variables, not the items of one collection.
    Namespace = 1,
    /// A storage, or a large buffer that an object exports. `stanch_abi::Block::may_be_payload` defines it.
    Payload = 2,
    /// Its refcount is higher than the references that were found.
    Overcounted = 4,
    /// A block with C++ type information.
    Typed = 8,
    /// A bound method or a function: a way to an object that nobody would think of first.
    Detour = 16,
    /// A file or a socket that is open.
    OwnsDescriptor = 32,
    /// A mapping that an allocator deals out to many owners, so that no path through it shows a holder.
    Arena = 64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strength {
    /// The interpreter reported it.
    Exact,
    /// A pointer to the start of a block, found by scanning.
    Scanned,
    /// A pointer into the middle of a block, or from memory that keeps stale data.
    Doubtful,
}

/// A node and a strength, in four bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge(u32);

impl Edge {
    pub const MAX_NODES: usize = 1 << 30;

    #[inline]
    pub fn new(node: NodeId, strength: Strength) -> Self {
        Self(node << 2 | strength as u32)
    }

    #[inline]
    pub fn node(self) -> NodeId {
        self.0 >> 2
    }

    #[inline]
    pub fn strength(self) -> Strength {
        match self.0 & 3 {
            0 => Strength::Exact,
            1 => Strength::Scanned,
            _ => Strength::Doubtful,
        }
    }
}

/// The kinds of root, from the one that a reader would most like a path to start at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Root {
    OwnCode,
    LibraryModule,
    LibraryFrame,
    LibraryData,
    Interpreter,
    NativeStack,
}

/// The edges of every node, in one array.
#[derive(Debug)]
pub struct Adjacency {
    starts: Vec<u32>,
    edges: Vec<Edge>,
}

impl Default for Adjacency {
    fn default() -> Self {
        Self { starts: vec![0], edges: Vec::new() }
    }
}

/// The nodes that a walk came to.
pub struct Reached {
    pub nodes: Vec<NodeId>,
    states: Vec<u8>,
}

impl Reached {
    const STOP: u8 = 1;
    const FOUND: u8 = 2;

    #[inline]
    pub fn has(&self, node: NodeId) -> bool {
        self.states[node as usize] & Self::FOUND != 0
    }

    fn add(&mut self, node: NodeId) {
        if !self.has(node) {
            self.states[node as usize] |= Self::FOUND;
            self.nodes.push(node);
        }
    }
}

impl Adjacency {
    /// What the starts lead to by edges no weaker than `weakest`, without going on from any of `stops`.
    pub fn walk(
        &self,
        starts: impl IntoIterator<Item = NodeId>,
        stops: impl IntoIterator<Item = NodeId>,
        weakest: Strength,
    ) -> Reached {
        let mut reached = Reached { nodes: Vec::new(), states: vec![0; self.node_count()] };
        stops.into_iter().for_each(|node| reached.states[node as usize] = Reached::STOP);
        starts.into_iter().for_each(|node| reached.add(node));
        let mut next = 0;
        while let Some(&node) = reached.nodes.get(next) {
            next += 1;
            if reached.states[node as usize] & Reached::STOP == 0 {
                let edges = self.of(node).iter().filter(|edge| edge.strength() <= weakest);
                edges.for_each(|edge| reached.add(edge.node()));
            }
        }
        reached
    }

    /// Adds an edge to the node that is being written.
    #[inline]
    pub fn push(&mut self, edge: Edge) {
        self.edges.push(edge);
    }

    #[inline]
    pub fn end_node(&mut self) {
        self.starts.push(self.edges.len() as u32);
    }

    #[inline]
    pub fn of(&self, node: NodeId) -> &[Edge] {
        &self.edges[self.starts[node as usize] as usize..self.starts[node as usize + 1] as usize]
    }

    /// Those that have not been [removed](Self::remove), for a reader to whom a loop means something.
    pub fn remaining(&self, node: NodeId) -> impl Iterator<Item = &Edge> {
        self.of(node).iter().filter(move |&&edge| edge != Self::removed(node))
    }

    /// Closing a gap would move every later edge, so a removed one stays as a doubtful loop, which holds nothing.
    fn removed(from: NodeId) -> Edge {
        Edge::new(from, Strength::Doubtful)
    }

    fn replace(&mut self, from: NodeId, to: NodeId, new: Edge) {
        let range = self.starts[from as usize] as usize..self.starts[from as usize + 1] as usize;
        self.edges[range].iter_mut().filter(|edge| edge.node() == to).for_each(|edge| *edge = new);
    }

    pub fn remove(&mut self, from: NodeId, to: NodeId) {
        self.replace(from, to, Self::removed(from));
    }

    pub fn doubt(&mut self, from: NodeId, to: NodeId) {
        self.replace(from, to, Edge::new(to, Strength::Doubtful));
    }

    /// Puts the edges of `added`, which is in order of node, after those that each node has.
    pub fn insert(&mut self, added: &[(NodeId, Edge)]) {
        let (mut end, mut last, mut shift) = (self.edges.len(), self.starts.len(), added.len());
        self.edges.resize(end + shift, Edge(0));
        for own in added.chunk_by(|a, b| a.0 == b.0).rev() {
            let next = own[0].0 as usize + 1;
            let start = self.starts[next] as usize;
            self.edges.copy_within(start..end, start + shift);
            self.starts[next..last].iter_mut().for_each(|start| *start += shift as u32);
            (end, last, shift) = (start, next, shift - own.len());
            self.edges[start + shift..].iter_mut().zip(own).for_each(|(place, &(_, edge))| *place = edge);
        }
    }

    /// Removes every edge that leaves a node.
    pub fn remove_all(&mut self, from: NodeId) {
        self.edges[self.starts[from as usize] as usize..self.starts[from as usize + 1] as usize]
            .fill(Self::removed(from));
    }

    pub fn node_count(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn reversed(&self) -> Self {
        // Copies, since zeroed arrays are expected to stay mostly untouched.
        let (mut starts, mut edges) = (self.starts.clone(), self.edges.clone());
        starts.fill(0);
        for edge in &self.edges {
            starts[edge.node() as usize] += 1;
        }
        for node in 1..starts.len() {
            starts[node] += starts[node - 1];
        }
        for from in (0..self.node_count() as NodeId).rev() {
            for edge in self.of(from) {
                let start = &mut starts[edge.node() as usize];
                *start -= 1;
                edges[*start as usize] = Edge::new(from, edge.strength());
            }
        }
        Self { starts, edges }
    }
}

#[derive(Debug, Default)]
pub struct Graph {
    pub nodes: Nodes,
    /// A set of [`Mark`]s for each node.
    pub marks: Vec<u8>,
    pub edges: Adjacency,
    pub roots: Vec<(NodeId, Root)>,
    /// The nodes that stand for several blocks of one sort, with how many. Their sizes are those of them all.
    pub bundles: FxHashMap<NodeId, u32>,
    /// Whether native memory was seen. If not, the lack of a path proves nothing.
    pub complete: bool,
}

impl Graph {
    #[inline(always)]
    pub fn node(&self, node: NodeId) -> Node {
        self.nodes.get(node)
    }

    #[inline]
    pub fn has(&self, node: NodeId, mark: Mark) -> bool {
        self.marks[node as usize] & mark as u8 != 0
    }

    /// How many blocks a node stands for.
    pub fn count(&self, node: NodeId) -> u64 {
        self.bundles.get(&node).map_or(1, |&count| count.into())
    }

    /// The size of one of the blocks that a node stands for.
    pub fn size_of_each(&self, node: NodeId) -> u64 {
        self.node(node).size / self.count(node)
    }

    pub fn ids(&self) -> std::ops::Range<NodeId> {
        0..self.nodes.len() as NodeId
    }

    pub fn root_ids(&self) -> impl Iterator<Item = NodeId> {
        self.roots.iter().map(|&(root, _)| root)
    }

    /// What the starts keep alive by believable edges, if `stops` held nothing.
    pub fn held_by(&self, starts: impl IntoIterator<Item = NodeId>, stops: &[NodeId]) -> Reached {
        self.edges.walk(starts, stops.iter().copied(), Strength::Scanned)
    }

    /// The strongest edge between two nodes.
    pub fn strength(&self, from: NodeId, to: NodeId) -> Option<Strength> {
        self.edges.of(from).iter().filter(|edge| edge.node() == to).map(|edge| edge.strength()).min()
    }
}

#[cfg(test)]
mod tests {
    use super::{Adjacency, Edge, NodeId, Strength};

    #[test]
    fn inserted_edges_follow_those_that_each_node_had() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (mut adjacency, mut added, mut expected) = (Adjacency::default(), Vec::new(), Vec::new());
            for node in 0..random.u32(0..9) {
                let edges: Vec<_> =
                    (0..random.u32(0..4)).map(|_| Edge::new(random.u32(0..9), Strength::Exact)).collect();
                let (old, new) = edges.split_at(random.usize(0..=edges.len()));
                old.iter().for_each(|&edge| adjacency.push(edge));
                adjacency.end_node();
                added.extend(new.iter().map(|&edge| (node, edge)));
                expected.push(edges);
            }
            adjacency.insert(&added);
            assert!((0..adjacency.node_count() as NodeId).map(|node| adjacency.of(node)).eq(&expected));
        }
    }
}
