//! What holds the memory: the questions that can be put to one heap graph.

mod allocation_sites;
mod arenas;
mod bounds;
mod cause;
mod chains;
mod cycles;
mod describe;
mod dominators;
mod garbage;
mod groups;
mod growth;
mod holders;
mod lost;
mod named_path;
mod old_items;
mod orphans;
mod paths;
mod recompiles;
mod stacks;
mod storing;
mod survey;
mod tally;
#[cfg(test)]
mod tests;
mod tree;
mod why;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use stanch_heap::graph::{Graph, Kind, NodeId, Strength};
use stanch_heap::names::{Bound, Names};
use stanch_heap::stores::Lookout;

pub use self::arenas::PrivateMemory;
pub use self::cause::fingerprint;
use self::describe::{Purpose, Subject, describe};
pub use self::growth::{Gains, growth};
pub use self::holders::holders;
pub use self::lost::{FEWEST_LOSING_RUNS, keeps_owners_of_descriptors, lost, unowned};
use self::survey::Survey;
pub use self::tally::tally;
use self::tree::Tree;
pub use self::why::{Holding, lost_references, shared_data, why};
use crate::advice;
use crate::report::{Check, Contents, Finding, Frame, HeldBy, HolderTable};

/// The answer to one question about a heap.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Suspects {
    pub list: Vec<Suspect>,
    /// The bytes of the largest that was left out. The absence of a smaller one means nothing.
    pub largest_omitted: u64,
    /// Empty unless the question was about growth.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub private: Vec<PrivateMemory>,
    /// For that question alone, with the calls whose request was refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holders: Option<Box<(HolderTable, Vec<Frame>)>>,
}

impl From<Vec<Suspect>> for Suspects {
    fn from(list: Vec<Suspect>) -> Self {
        Self { list, ..Self::default() }
    }
}

/// Memory with one cause. Whether it is a leak depends on the levels too.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Suspect {
    /// Its `bytes` are all that was found, not yet a rate.
    pub finding: Finding,
    /// Empty unless the question was about growth.
    pub gains: Gains,
    pub largest_item: u64,
    pub bound: Option<Bound>,
    /// A test of its holder's size leads to a removal, but the limit could not be read.
    pub has_unread_bound: bool,
    /// Its cause is spelled from the code that allocated it, for want of a holder with a name.
    pub is_known_by_stack: bool,
    /// The workload keeps it in a variable of its own, and so most likely on purpose.
    pub in_own_variable: bool,
    /// What to watch in order to see the code that stores it.
    pub lookout: Option<Lookout>,
}

/// What holds this payload, which should have gone. `is_young` tells what was made along with it.
pub fn release(
    graph: &Graph,
    names: &dyn Names,
    payload: &[NodeId],
    is_young: impl Fn(NodeId) -> bool,
) -> Vec<Suspect> {
    let wanted: FxHashSet<_> = payload.iter().copied().collect();
    let mut survey = Survey::new(graph, |node| is_young(node) || wanted.contains(&node));
    survey.count_reused_blocks_as_young();
    by_cause(&survey, names, Check::Release, &wanted)
}

/// The cycles that held this payload, which a collection has since freed.
pub fn cycles(graph: &Graph, names: &dyn Names, freed: &[NodeId]) -> Vec<Suspect> {
    let survey = Survey::of_garbage(graph, names, freed);
    merge(garbage::by_cause(&survey, names, freed).into_iter().map(|(cause, nodes)| {
        let subject = Subject {
            check: Check::Cycles,
            counted: &nodes,
            members: &nodes,
            is_many: false,
            purpose: Purpose::Finding,
        };
        let mut suspect = describe(&survey, names, &subject);
        if let Some(cause) = cause {
            (suspect.finding.fingerprint, suspect.finding.cause) = (fingerprint(&cause), cause);
        }
        suspect
    }))
}

fn by_cause(survey: &Survey, names: &dyn Names, check: Check, wanted: &FxHashSet<NodeId>) -> Vec<Suspect> {
    let mut sets: Vec<(Vec<NodeId>, bool)> = Vec::new();
    let mut unplaced = wanted.clone();
    for mut group in survey.groups(names, check) {
        group.members.retain(|node| unplaced.remove(node));
        // Cutting the group's link does not free what has other holders too.
        let mut parts: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for &node in &group.members {
            parts.entry(paths::other_anchors(survey, node)).or_default().push(node);
        }
        sets.extend(parts.into_values().map(|nodes| (nodes, group.entries > 1 && group.members.len() > 1)));
    }
    let mut rest: Vec<_> = unplaced.into_iter().collect();
    rest.sort_unstable();
    sets.push((rest, false));
    sets.retain(|(nodes, _)| !nodes.is_empty());
    merge(sets.iter().map(|(nodes, is_many)| {
        describe(
            survey,
            names,
            &Subject { check, counted: nodes, members: nodes, is_many: *is_many, purpose: Purpose::Finding },
        )
    }))
}

/// The collection that holds most of these objects, which lie on pages that a fork has copied.
pub fn copied(graph: &Graph, names: &dyn Names, objects: &[NodeId]) -> Option<Suspect> {
    let tree = Tree::unbounded(graph).grown(graph, &graph.edges.reversed(), |_| false, Strength::Doubtful);
    let mut by_holder: FxHashMap<NodeId, Vec<NodeId>> = FxHashMap::default();
    // Records in a list each hold their own fields, so look for the widest holder nearby.
    let width = |&node: &NodeId| graph.edges.of(node).len();
    for &object in objects.iter().filter(|&&object| graph.node(object).kind == Kind::Object) {
        let above = std::iter::successors(tree.parent(object), |&node| tree.parent(node));
        by_holder.entry(above.take(3).max_by_key(width).unwrap_or(object)).or_default().push(object);
    }
    let size = |nodes: &Vec<NodeId>| nodes.iter().map(|&node| graph.node(node).size).sum::<u64>();
    let (holder, nodes) = by_holder.into_iter().max_by_key(|(_, nodes)| size(nodes))?;
    let is_below = |&node: &NodeId| {
        std::iter::successors(tree.parent(node), |&node| tree.parent(node))
            .take(3)
            .any(|above| above == holder)
    };
    let all_below = size(&tree.order.iter().copied().filter(is_below).collect());
    let wanted: FxHashSet<_> = nodes.iter().copied().collect();
    let survey = Survey::new(graph, |node| wanted.contains(&node));
    let mut suspect = describe(
        &survey,
        names,
        &Subject {
            check: Check::Growth,
            counted: &nodes,
            members: &[],
            is_many: true,
            purpose: Purpose::NameOnly,
        },
    );
    suspect.bound = Some(Bound { length: size(&nodes), limit: all_below });
    let finding = &mut suspect.finding;
    finding.held_by = HeldBy::CopyOnWrite;
    finding.memory = crate::report::Memory::Native;
    finding.what =
        Contents::CopiedPages { holder: finding.cause.clone(), items: finding.what.clone().into() };
    finding.cause = format!("copy-on-write of {}", finding.cause);
    finding.fingerprint = fingerprint(&finding.cause);
    advice::annotate(finding, &[]);
    Some(suspect)
}

/// One suspect for each cause, largest first. The largest part speaks for the whole.
fn merge(parts: impl Iterator<Item = Suspect>) -> Vec<Suspect> {
    let mut parts: Vec<_> = parts.collect();
    parts.sort_by_key(|part| Reverse((part.gains.is_repeated(), part.finding.bytes)));
    let mut merged: Vec<Suspect> = Vec::new();
    for part in parts {
        match merged.iter_mut().find(|whole| whole.finding.can_merge_with(&part.finding)) {
            Some(whole) => {
                // A bound on one part says nothing of another that gains a good share as much.
                if part.gains.is_repeated()
                    && part.bound.is_none()
                    && part.finding.bytes >= whole.finding.bytes / 4
                {
                    whole.has_unread_bound =
                        part.has_unread_bound && (whole.has_unread_bound || whole.bound.is_some());
                    whole.bound = None;
                }
                whole.finding.add_former_causes(&part.finding);
                whole.finding.bytes += part.finding.bytes;
                whole.finding.total_bytes += part.finding.total_bytes;
                // A stray item of a holder that keeps gaining is no second link to cut.
                if whole.finding.held_by == HeldBy::Root
                    && part.gains.is_repeated() == whole.gains.is_repeated()
                {
                    paths::add_other_cuts(&mut whole.finding.paths, part.finding.paths);
                }
                whole.largest_item = whole.largest_item.max(part.largest_item);
                whole.gains.add(part.gains);
            }
            None => merged.push(part),
        }
    }
    merged.sort_by_key(|suspect| Reverse(suspect.finding.bytes));
    merged
}
