//! Memory that no root reaches: cycles, and blocks that were simply lost.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};
use stanch_heap::graph::{Graph, Kind, Mark, NodeId, Strength};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fate {
    Lost,
    /// A cycle that the collector cannot see the whole of.
    Trapped,
    /// A cycle that the next collection frees.
    Garbage,
}

/// Nodes that all reach each other. Often just one.
pub struct Component {
    pub members: Vec<NodeId>,
}

/// Tarjan's method without recursion, over the nodes that `include` accepts. Holders come before
/// what they hold.
pub fn components(graph: &Graph, include: impl Fn(NodeId) -> bool) -> Vec<Component> {
    const DONE: u32 = u32::MAX;
    let mut lowest: FxHashMap<NodeId, u32> = FxHashMap::default();
    let (mut open, mut calls, mut found) = (Vec::new(), Vec::new(), Vec::new());
    for start in graph.ids().filter(|&node| include(node)) {
        let mut entering = Some(start).filter(|start| !lowest.contains_key(start));
        loop {
            if let Some(node) = entering.take() {
                lowest.insert(node, open.len() as u32);
                calls.push((node, open.len(), 0));
                open.push(node);
            }
            let Some((node, position, next)) = calls.last_mut() else { break };
            let (node, position) = (*node, *position);
            if let Some(to) = graph.edges.of(node).get(*next).map(|edge| edge.node()) {
                match lowest.get(&to).copied() {
                    None if include(to) => entering = Some(to),
                    reached => {
                        *next += 1;
                        lowest.entry(node).and_modify(|own| *own = reached.unwrap_or(DONE).min(*own));
                    }
                }
            } else {
                calls.pop();
                if lowest[&node] as usize == position {
                    let members = open.split_off(position);
                    lowest.extend(members.iter().map(|&member| (member, DONE)));
                    found.push(Component { members });
                }
            }
        }
    }
    found.reverse();
    found
}

impl Component {
    /// Why it is still alive, and the member that stands for it.
    pub fn fate(&self, graph: &Graph) -> (Fate, NodeId) {
        let members = || self.members.iter().copied();
        let objects = || members().filter(|&node| graph.node(node).kind == Kind::Object);
        if let Some(overcounted) = objects().find(|&node| graph.has(node, Mark::Overcounted)) {
            return (Fate::Lost, overcounted);
        }
        let typed = || members().filter(|&node| graph.has(node, Mark::Typed));
        // Like cycles must have like heads, whatever their addresses.
        let first_typed = || typed().min_by_key(|&node| (graph.node(node).class, graph.node(node).size));
        let head = objects().next().or_else(first_typed).unwrap_or(self.members[0]);
        let has_objects = objects().next().is_some();
        let is_cycle = self.members.len() > 1 || graph.edges.remaining(head).any(|edge| edge.node() == head);
        // Untyped blocks that point at each other are a linked list, not a cycle of owners.
        let fate = match (is_cycle, has_objects) {
            (true, true) if self.hidden_links(graph).next().is_none() => Fate::Garbage,
            (true, true) => Fate::Trapped,
            (true, false) if typed().nth(1).is_some() => Fate::Trapped,
            _ => Fate::Lost,
        };
        (fate, head)
    }

    /// For each member that has one, a reference to one of its objects that the collector does not know of.
    pub fn hidden_links(&self, graph: &Graph) -> impl Iterator<Item = (NodeId, NodeId)> {
        let members: FxHashSet<_> = self.members.iter().copied().collect();
        self.members.iter().filter_map(move |&from| {
            let hidden = graph.edges.remaining(from).filter(|edge| edge.strength() != Strength::Exact);
            let mut targets = hidden.map(|edge| edge.node()).filter(|to| members.contains(to));
            targets.find(|&to| graph.node(to).kind == Kind::Object).map(|to| (from, to))
        })
    }

    /// The shortest path from `start` to `end` that has at least one edge and stays inside.
    pub fn shortest_path(&self, graph: &Graph, start: NodeId, end: NodeId) -> Option<Vec<NodeId>> {
        let search = |weakest| {
            let mut parents: FxHashMap<_, _> = self.members.iter().map(|&member| (member, None)).collect();
            let mut queue = VecDeque::from([start]);
            while let Some(from) = queue.pop_front() {
                for edge in graph.edges.remaining(from).filter(|edge| edge.strength() <= weakest) {
                    if edge.node() == end {
                        let back = std::iter::successors(Some(from), |&node| {
                            parents[&node].filter(|_| node != start)
                        });
                        let mut way: Vec<_> = std::iter::once(end).chain(back).collect();
                        way.reverse();
                        return Some(way);
                    }
                    if let Some(parent @ None) = parents.get_mut(&edge.node()) {
                        *parent = Some(from);
                        queue.push_back(edge.node());
                    }
                }
            }
            None
        };
        search(Strength::Scanned).or_else(|| search(Strength::Doubtful))
    }

    /// Whether reference counting alone frees `wanted` once this link is gone.
    pub fn falls_apart(&self, graph: &Graph, link: (NodeId, NodeId), wanted: NodeId) -> bool {
        let mut counts: FxHashMap<_, usize> = self.members.iter().map(|&member| (member, 0)).collect();
        let held = |from: NodeId| {
            let trusted = graph.edges.of(from).iter().filter(|edge| edge.strength() != Strength::Doubtful);
            // A small block that points back at its owner, as a shared pointer's does, owns nothing.
            let owns = move |to: NodeId| {
                [from, to].iter().any(|&node| graph.node(node).kind == Kind::Object)
                    || graph.node(from).size >= graph.node(to).size
                    || graph.strength(to, from).is_none()
            };
            trusted.map(|edge| edge.node()).filter(move |&to| (from, to) != link && owns(to))
        };
        for to in self.members.iter().flat_map(|&from| held(from)) {
            counts.entry(to).and_modify(|count| *count += 1);
        }
        let mut freed: Vec<_> =
            counts.iter().filter(|(_, count)| **count == 0).map(|(&node, _)| node).collect();
        while let Some(node) = freed.pop() {
            for to in held(node) {
                if let Some(count) = counts.get_mut(&to) {
                    *count -= 1;
                    freed.extend((*count == 0).then_some(to));
                }
            }
        }
        counts[&wanted] == 0
    }
}
