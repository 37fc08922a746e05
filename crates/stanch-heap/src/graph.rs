//! One graph of Python objects, native blocks and tensor storage.

pub type NodeId = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// A running frame, a library's static data or a stack. It has no size of its own.
    Place,
    Object,
    /// Memory from Python's allocators that is not an object, such as a list's array.
    Buffer,
    Native,
    Tensor,
    Mapping,
    /// A block on the device with this index.
    Device(u8),
}

#[derive(Clone, Copy, Debug)]
pub struct Node {
    pub size: u64,
    /// The same for nodes of one Python or C++ type. Zero when the type is not known.
    pub class: u32,
    pub birth: u16,
    pub kind: Kind,
}

/// Facts about a node that few nodes have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Mark {
    /// Its references are separate variables, not the items of one collection.
    Namespace = 1,
    Payload = 2,
    /// Its reference count is higher than the references that were found.
    Overcounted = 4,
    /// A block with C++ type information.
    Typed = 8,
    /// A bound method or a function: a way to an object that nobody would think of first.
    Detour = 16,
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

    pub fn new(node: NodeId, strength: Strength) -> Self {
        Self(node << 2 | strength as u32)
    }

    pub fn node(self) -> NodeId {
        self.0 >> 2
    }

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

impl Adjacency {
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

    fn replace(&mut self, from: NodeId, to: NodeId, new: Edge) {
        let range = self.starts[from as usize] as usize..self.starts[from as usize + 1] as usize;
        self.edges[range].iter_mut().filter(|edge| edge.node() == to).for_each(|edge| *edge = new);
    }

    /// Turns the edges between two nodes into loops, which hold nothing.
    pub fn remove(&mut self, from: NodeId, to: NodeId) {
        self.replace(from, to, Edge::new(from, Strength::Doubtful));
    }

    pub fn doubt(&mut self, from: NodeId, to: NodeId) {
        self.replace(from, to, Edge::new(to, Strength::Doubtful));
    }

    /// A copy with the edges that `keep` accepts, and those in `added`, which is in order of node.
    pub fn edited(
        &self,
        keep: impl Fn(NodeId, Edge) -> bool,
        added: impl Iterator<Item = (NodeId, Edge)>,
    ) -> Self {
        let (mut copy, mut added) = (Self::default(), added.peekable());
        for node in 0..self.node_count() as NodeId {
            copy.edges.extend(self.of(node).iter().filter(|&&edge| keep(node, edge)));
            while let Some((_, edge)) = added.next_if(|&(from, _)| from == node) {
                copy.push(edge);
            }
            copy.end_node();
        }
        copy
    }

    /// Does the same to every edge that leaves a node.
    pub fn remove_all(&mut self, from: NodeId) {
        self.edges[self.starts[from as usize] as usize..self.starts[from as usize + 1] as usize]
            .fill(Edge::new(from, Strength::Doubtful));
    }

    pub fn node_count(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn reversed(&self) -> Self {
        let mut starts = vec![0u32; self.starts.len()];
        for edge in &self.edges {
            starts[edge.node() as usize] += 1;
        }
        for node in 1..starts.len() {
            starts[node] += starts[node - 1];
        }
        let mut edges = vec![Edge(0); self.edges.len()];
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
    pub nodes: Vec<Node>,
    /// A set of [`Mark`]s for each node.
    pub marks: Vec<u8>,
    pub edges: Adjacency,
    pub roots: Vec<(NodeId, Root)>,
    /// Whether native memory was seen. If not, the lack of a path proves nothing.
    pub complete: bool,
}

impl Graph {
    #[inline]
    pub fn node(&self, node: NodeId) -> &Node {
        &self.nodes[node as usize]
    }

    #[inline]
    pub fn has(&self, node: NodeId, mark: Mark) -> bool {
        self.marks[node as usize] & mark as u8 != 0
    }

    pub fn ids(&self) -> std::ops::Range<NodeId> {
        0..self.nodes.len() as NodeId
    }

    /// The strongest edge between two nodes.
    pub fn strength(&self, from: NodeId, to: NodeId) -> Option<Strength> {
        self.edges.of(from).iter().filter(|edge| edge.node() == to).map(|edge| edge.strength()).min()
    }
}
