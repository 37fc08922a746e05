//! Finds the block that an address lies in.

use std::ops::Range;

use stanch_heap::graph::NodeId;

const CHUNK_BITS: usize = 26;
const SPAN_BITS: usize = 9;
const SPANS: usize = 1 << (CHUNK_BITS - SPAN_BITS);

#[derive(Default)]
pub struct Blocks {
    /// Heap blocks in order of address, and then the outliers in any order.
    starts: Vec<usize>,
    lengths: Vec<u32>,
    /// The few lengths that do not fit in 32 bits.
    huge: Vec<(NodeId, usize)>,
    /// For each 64 MiB of address space: zero, or one more than the number of its table.
    chunks: Vec<u32>,
    /// For each span of a chunk, and for its end: how many heap blocks start before it.
    tables: Vec<u32>,
    /// Mappings and device blocks, each layer in order of address. They can overlap other layers.
    layers: Vec<Range<usize>>,
}

impl Blocks {
    pub fn push(&mut self, start: usize, length: usize) {
        if length >= u32::MAX as usize {
            self.huge.push((self.starts.len() as NodeId, length));
        }
        self.starts.push(start);
        self.lengths.push(length.min(u32::MAX as usize) as u32);
    }

    /// Indexes all that was pushed so far as the heap.
    pub fn end_heap(&mut self) {
        self.chunks = vec![0; 1 << (47 - CHUNK_BITS)];
        let mut before = 0;
        for node in 0..self.starts.len() as NodeId {
            let range = self.range(node);
            for chunk in range.start >> CHUNK_BITS..=range.end >> CHUNK_BITS {
                if self.chunks[chunk] != 0 {
                    continue;
                }
                self.chunks[chunk] = (self.tables.len() / (SPANS + 1) + 1) as u32;
                let (table, base) = (self.tables.len(), chunk << CHUNK_BITS);
                while let Some(&start) =
                    self.starts.get(before).filter(|&&start| start >> CHUNK_BITS <= chunk)
                {
                    if start >= base {
                        self.tables.resize(table + ((start - base) >> SPAN_BITS) + 1, before as u32);
                    }
                    before += 1;
                }
                self.tables.resize(table + SPANS + 1, before as u32);
            }
        }
        self.layers.push(self.starts.len()..self.starts.len());
    }

    /// Makes what was pushed since the last end a layer, which hides the later ones.
    pub fn end_layer(&mut self) {
        self.layers.push(self.layers.last().map_or(0, |layer| layer.end)..self.starts.len());
    }

    pub fn start(&self, node: NodeId) -> usize {
        self.starts[node as usize]
    }

    #[inline(always)]
    pub fn range(&self, node: NodeId) -> Range<usize> {
        let length = match self.lengths[node as usize] {
            u32::MAX => self.huge.iter().find(|(huge, _)| *huge == node).map_or(0, |&(_, length)| length),
            length => length as usize,
        };
        self.start(node)..self.start(node) + length
    }

    #[inline(always)]
    fn last_up_to(&self, among: Range<usize>, address: usize) -> Option<NodeId> {
        let after = among.start + self.starts[among].partition_point(|&start| start <= address);
        let node = after.checked_sub(1)? as NodeId;
        (self.start(node) == address || self.range(node).contains(&address)).then_some(node)
    }

    #[inline(always)]
    pub fn on_heap(&self, address: usize) -> Option<NodeId> {
        let table = (*self.chunks.get(address >> CHUNK_BITS)? as usize).checked_sub(1)?;
        let span = table * (SPANS + 1) + (address >> SPAN_BITS) % SPANS;
        self.last_up_to(self.tables[span] as usize..self.tables[span + 1] as usize, address)
    }

    #[inline(always)]
    pub fn containing(&self, address: usize) -> Option<NodeId> {
        if !crate::memory::USER_SPACE.contains(&address) {
            return None;
        }
        self.on_heap(address).or_else(|| self.outlier(address))
    }

    #[inline(always)]
    pub fn outlier(&self, address: usize) -> Option<NodeId> {
        let mut layers =
            self.layers.iter().filter(|layer| layer.start < layer.end && self.starts[layer.start] <= address);
        layers.find_map(|layer| self.last_up_to(layer.clone(), address))
    }
}
