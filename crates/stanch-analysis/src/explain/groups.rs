//! Sorts the young nodes of a [survey](super::survey) by where they are attached.
//!
//! A young node whose parent is old is an *entry*. Entries whose paths have the same shape form a group, with
//! all the young nodes below them, so that a list's ten thousand items are one group.

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};
use stanch_heap::graph::{Kind, Mark, NodeId};
use stanch_heap::names::{Names, NodeKind, NodeName};

use super::allocation_sites::AllocationSites;
use super::survey::{CROWDED, Survey};
use crate::report::Check;

/// A dictionary with no more edges than this is a record, whose entries differ in kind.
const SMALL: usize = 32;

#[derive(Default)]
pub struct Group {
    /// Holders before what they hold.
    pub members: Vec<NodeId>,
    /// How many of them hang directly on old memory, or on nothing.
    pub entries: usize,
}

impl Survey<'_> {
    /// Puts each young node in one group. Nodes share a group when their paths have one shape.
    pub fn groups(&self, names: &dyn Names, check: Check) -> Vec<Group> {
        const NO_GROUP: u32 = u32::MAX;
        let sites = AllocationSites::new(self, names, check);
        let mut keys = Keys {
            survey: self,
            names,
            sites,
            check,
            shapes: FxHashMap::default(),
            slots: FxHashMap::default(),
        };
        let mut group_of = vec![NO_GROUP; self.graph.nodes.len()];
        let mut by_key = FxHashMap::default();
        let mut groups: Vec<Group> = Vec::new();
        for &node in self.tree.order.iter().filter(|&&node| self.is_young(node)) {
            let group = match self.tree.parent(node).filter(|&parent| self.is_young(parent)) {
                Some(parent) => group_of[parent as usize],
                None => {
                    let group = *by_key.entry(keys.of_entry(node)).or_insert(groups.len() as u32);
                    groups.resize_with(by_key.len(), Group::default);
                    groups[group as usize].entries += 1;
                    group
                }
            };
            group_of[node as usize] = group;
            groups[group as usize].members.push(node);
        }
        groups
    }
}

struct Keys<'s, 'g> {
    survey: &'s Survey<'g>,
    names: &'s dyn Names,
    sites: AllocationSites,
    check: Check,
    shapes: FxHashMap<NodeId, u64>,
    /// For each namespace, which variable holds each value; none for values in a crowd.
    slots: FxHashMap<NodeId, FxHashMap<NodeId, usize>>,
}

impl Keys<'_, '_> {
    fn of_entry(&mut self, entry: NodeId) -> u64 {
        let Some(anchor) = self.survey.tree.parent(entry) else { return self.shape(entry) };
        let slot = self.survey.graph.has(anchor, Mark::Namespace).then(|| self.slot(anchor, entry));
        FxBuildHasher.hash_one((self.shape(anchor), slot.flatten()))
    }

    fn slot(&mut self, namespace: NodeId, value: NodeId) -> Option<usize> {
        let (survey, graph) = (self.survey, self.survey.graph);
        let least = if self.check == Check::Growth { CROWDED } else { usize::MAX };
        let slots = self.slots.entry(namespace).or_insert_with(|| {
            let values = || graph.edges.of(namespace).iter().map(|edge| edge.node());
            let mut crowds: FxHashMap<u32, usize> = FxHashMap::default();
            for value in values().filter(|&value| survey.is_young(value)) {
                *crowds.entry(graph.node(value).class).or_default() += 1;
            }
            let is_crowded = |value| survey.is_young(value) && crowds[&graph.node(value).class] >= least;
            values()
                .enumerate()
                .filter(|&(_, value)| !is_crowded(value))
                .map(|(slot, value)| (value, slot))
                .collect()
        });
        slots.get(&value).copied()
    }

    /// A hash of the path to a node, in which the items of a collection and the links of a chain
    /// look alike.
    fn shape(&mut self, node: NodeId) -> u64 {
        let Survey { graph, tree, orphans, .. } = self.survey;
        let up = std::iter::successors(Some(node), |&node| tree.parent(node));
        let unknown: Vec<_> = up.take_while(|node| !self.shapes.contains_key(node)).collect();
        for &node in unknown.iter().rev() {
            let own = graph.node(node);
            let shape = match (tree.parent(node), orphans.get(&node)) {
                (None, None) => match (self.check == Check::Growth).then(|| self.names.node(node)) {
                    // Any number of threads may run one function, and only so many groups are described.
                    Some(NodeName { kind: NodeKind::Frame, name, file, .. }) => {
                        FxBuildHasher.hash_one((name, file))
                    }
                    _ => FxBuildHasher.hash_one(node),
                },
                (None, Some((fate, cycle))) => {
                    // A class that is made anew in each step must not set the cycles of a growing leak apart.
                    let members = cycle.members.iter().filter(|_| self.check != Check::Growth);
                    let classes: BTreeSet<_> = members.map(|&member| graph.node(member).class).collect();
                    let site = self.sites.of(node, &own);
                    FxBuildHasher.hash_one((
                        fate,
                        own.kind,
                        own.class,
                        classes,
                        site,
                        self.survey.is_young(node),
                    ))
                }
                (Some(parent), _)
                    if graph.node(parent).kind == Kind::Native
                        && own.kind == Kind::Native
                        && own.class == 0 =>
                {
                    self.shapes[&parent]
                }
                (Some(parent), _) => {
                    let is_record =
                        graph.has(parent, Mark::Namespace) || graph.edges.of(parent).len() <= SMALL;
                    let slot = if is_record { self.slot(parent, node) } else { None };
                    FxBuildHasher.hash_one((self.shapes[&parent], own.class, slot))
                }
            };
            self.shapes.insert(node, shape);
        }
        self.shapes[&node]
    }
}
