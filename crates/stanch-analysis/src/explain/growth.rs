//! What holds the blocks that were born after one epoch, and when each holder gained them.
//!
//! Groups hang on old memory, so a holder that is itself young would be lumped together with all else
//! under its owner. So a first survey finds the young nodes that went on gaining after their birth,
//! and a second takes those as old. One early epoch then serves for a process's whole life.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use stanch_heap::graph::{Graph, Kind, Mark, NodeId};
use stanch_heap::names::{Names, NodeKind};

use super::describe::{Purpose, Subject, describe};
use super::groups::Group;
use super::orphans::Fate;
use super::survey::{CROWDED, Survey, commonest, is_crowded};
use super::{PrivateMemory, Suspect, Suspects, merge, old_items, recompiles};
use crate::report::{Check, HeldBy};
use crate::watch::policy::{FEWEST_GAINS, MATERIAL};

/// Naming a group costs far more than finding it, and nobody reads past this many that gain.
const MOST_REPEATED: usize = 48;
/// Of the others only the largest matter: a later capture may show that they have grown.
const MOST_OTHERS: usize = 24;
/// Young owners are opened this many links deep. Further down, it is a chain.
const DEEPEST_OWNER: u8 = 8;
/// A block that is this many times the size of any other in its group is their array.
const TABLE_FACTOR: u64 = 8;
const NUMBERS: [&str; 8] = ["int", "float", "complex", "bool", "int32", "int64", "float32", "float64"];

/// When a holder gained what it has.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Gains {
    /// Bytes by the epoch of their birth, earliest first.
    pub by_epoch: Vec<(u16, u64)>,
    /// The bytes of its own arrays and tables. These are made anew as they grow, so their births say nothing.
    pub tables: u64,
    /// About how many bytes of the same sort of items it has from before.
    pub older: u64,
    /// The bytes of mappings among its items. No level counts those of files.
    pub mapped: u64,
    /// How many of its items keep a descriptor open.
    pub descriptors: u64,
    pub are_numbers: bool,
    /// Nothing holds it but a cycle that a collection would free.
    pub is_garbage: bool,
    /// Its root is a running frame, so it goes when that returns.
    pub is_in_frame: bool,
    /// No root holds it, or only a native function that is running, such as a container's destructor.
    pub is_loose: bool,
    /// Its items are, or lead to, coroutines that have yet to finish.
    pub has_coroutines: bool,
}

impl Gains {
    pub fn is_repeated(&self) -> bool {
        self.by_epoch.len() >= FEWEST_GAINS
    }

    pub fn bytes(&self) -> u64 {
        self.tables + self.between(0, u16::MAX)
    }

    /// The bytes that were born after the one epoch, up to and including the other.
    pub fn between(&self, after: u16, up_to: u16) -> u64 {
        let wanted = self.by_epoch.iter().filter(|(epoch, _)| after < *epoch && *epoch <= up_to);
        wanted.map(|(_, bytes)| bytes).sum()
    }

    pub(super) fn add(&mut self, other: Self) {
        let mut by_epoch: BTreeMap<_, _> = self.by_epoch.drain(..).collect();
        other.by_epoch.iter().for_each(|&(epoch, bytes)| *by_epoch.entry(epoch).or_default() += bytes);
        self.by_epoch = by_epoch.into_iter().collect();
        self.tables += other.tables;
        self.older += other.older;
        self.mapped += other.mapped;
        self.descriptors += other.descriptors;
        self.are_numbers &= other.are_numbers;
        self.is_garbage &= other.is_garbage;
        self.has_coroutines |= other.has_coroutines;
    }
}

pub fn growth(graph: &Graph, names: &dyn Names, after: u16) -> Suspects {
    let mut survey = Survey::new(graph, |node| graph.node(node).birth > after);
    survey.redate_reused_containers(names);
    let owners = young_owners(&survey);
    let survey = survey.revised(&owners);
    let groups = survey.groups(names, Check::Growth).into_iter();
    let mut groups: Vec<_> = groups.map(|group| (gains(&survey, &group), group)).collect();

    groups.sort_by_cached_key(|(gains, _)| Reverse((gains.is_repeated(), gains.bytes())));
    let repeated = groups.iter().take(MOST_REPEATED).take_while(|(gains, _)| gains.is_repeated()).count();
    groups[repeated..].sort_by_cached_key(|(gains, _)| Reverse(gains.bytes()));
    let largest_omitted = groups.get(repeated + MOST_OTHERS).map_or(0, |(gains, _)| gains.bytes());
    groups.truncate(repeated + MOST_OTHERS);
    let list = merge(groups.into_iter().map(|(gains, group)| suspect(&survey, names, gains, &group)));
    let private = names.arenas().iter().map(|arena| PrivateMemory::of(&survey, names, arena)).collect();
    Suspects { list: recompiles::fold(&survey, names, list), largest_omitted, private, holders: None }
}

/// The young nodes under which something was born well after they were, apart from a collection's items.
fn young_owners(survey: &Survey) -> FxHashSet<NodeId> {
    let (graph, tree) = (survey.graph, &survey.tree);
    let young = || tree.order.iter().copied().filter(|&node| survey.is_young(node));
    let mut latest_below = vec![0_u16; graph.nodes.len()];
    for (node, parent) in young().rev().filter_map(|node| Some((node, tree.parent(node)?))) {
        let latest = latest_below[node as usize].max(survey.birth(node));
        latest_below[parent as usize] = latest_below[parent as usize].max(latest);
    }
    // A tree or a list in C++ has no one block that points at many items. They show by their class, which
    // gains one after another. What is younger below such an item is often there by a stale pointer.
    let typed = young().filter(|&node| graph.has(node, Mark::Typed));
    let births: FxHashSet<_> = typed.map(|node| (graph.node(node).class, survey.birth(node))).collect();
    let mut epochs_of_class: FxHashMap<u32, usize> = FxHashMap::default();
    births.into_iter().for_each(|(class, _)| *epochs_of_class.entry(class).or_default() += 1);
    let is_item = |node| epochs_of_class.get(&graph.node(node).class).is_some_and(|&count| count >= CROWDED);
    let mut is_collection: FxHashMap<NodeId, bool> = FxHashMap::default();
    let mut depths: FxHashMap<NodeId, u8> = FxHashMap::default();
    for node in young() {
        let has_gained =
            latest_below[node as usize].saturating_sub(survey.birth(node)) as usize >= FEWEST_GAINS;
        let Some(parent) = tree.parent(node).filter(|_| has_gained && !is_item(node)) else { continue };
        let Some(depth) = (if survey.is_young(parent) { depths.get(&parent).copied() } else { Some(0) })
        else {
            continue;
        };
        if depth < DEEPEST_OWNER && !*is_collection.entry(parent).or_insert_with(|| is_crowded(graph, parent))
        {
            depths.insert(node, depth + 1);
        }
    }
    depths.into_keys().collect()
}

/// When each member was gained, in order. Items that replace their payload in every step, as hooks
/// that record an output do, would have all of it in the latest epoch. So it is dated by its item.
fn dates(survey: &Survey, group: &Group) -> Vec<u16> {
    let (graph, members) = (survey.graph, &group.members);
    let births: Vec<_> = members.iter().map(|&node| survey.birth(node)).collect();
    // A step may span the end of an epoch.
    let fresh = births.iter().max().map_or(0, |latest| latest.saturating_sub(1));
    let sizes = || members.iter().map(|&node| graph.node(node));
    let fresh_bytes: u64 = sizes().filter(|node| node.birth >= fresh).map(|node| node.size).sum();
    if group.entries < CROWDED || 2 * fresh_bytes < sizes().map(|node| node.size).sum() {
        return births;
    }
    let mut item_of = FxHashMap::default();
    for &node in members {
        let item = survey.tree.parent(node).and_then(|parent| item_of.get(&parent).copied());
        item_of.insert(node, item.unwrap_or(node));
    }
    let is_refreshed = |node: &NodeId| survey.birth(*node) >= fresh && survey.birth(item_of[node]) < fresh;
    let items: FxHashSet<_> =
        members.iter().filter(|node| is_refreshed(node)).map(|node| item_of[node]).collect();
    if items.len() < group.entries / 2 {
        return births;
    }
    members.iter().map(|node| survey.birth(if is_refreshed(node) { item_of[node] } else { *node })).collect()
}

fn gains(survey: &Survey, group: &Group) -> Gains {
    let (graph, tree) = (survey.graph, &survey.tree);
    let anchor_of = |node| tree.parent(node).filter(|&parent| !survey.is_young(parent));
    let mut sizes: Vec<_> = group.members.iter().map(|&node| graph.size_of_each(node)).collect();
    let second_largest = if sizes.len() > 1 {
        *sizes.select_nth_unstable_by_key(1, |&size| Reverse(size)).1
    } else {
        u64::MAX
    };
    let is_table = |node| {
        let (own, anchor) = (graph.node(node), anchor_of(node));
        let is_containers =
            own.kind == Kind::Buffer && anchor.is_some_and(|anchor| graph.node(anchor).kind == Kind::Object);
        is_containers
            || (own.kind == Kind::Native && anchor.is_some() && own.size / TABLE_FACTOR >= second_largest)
    };
    let (mut by_epoch, mut tables) = (BTreeMap::<u16, u64>::new(), 0);
    for (&member, date) in group.members.iter().zip(dates(survey, group)) {
        let node = graph.node(member);
        *(if is_table(member) { &mut tables } else { by_epoch.entry(date).or_default() }) += node.size;
    }

    let entries =
        || group.members.iter().copied().filter(|&node| anchor_of(node).is_some() && !is_table(node));
    let (class, _) = commonest(entries().map(|node| graph.node(node).class));
    let count_alike = |nodes: &mut dyn Iterator<Item = NodeId>| -> u64 {
        nodes.filter(|&node| graph.node(node).class == class).map(|node| graph.count(node)).sum()
    };
    let anchors: FxHashSet<_> =
        entries().filter_map(anchor_of).filter(|&node| !graph.has(node, Mark::Namespace)).collect();
    let siblings = anchors.iter().flat_map(|&anchor| graph.edges.of(anchor)).map(|edge| edge.node());
    let older_items = count_alike(&mut siblings.filter(|&node| !survey.is_young(node)));
    let count = count_alike(&mut entries());
    // The entries of a native tree hang on several of its old nodes, and are whole branches, not items.
    let is_bare = |node: &&NodeId| graph.node(**node).kind == Kind::Native && graph.node(**node).class == 0;
    let is_native_tree = class == 0 && anchors.iter().filter(is_bare).count() > 1;
    let bytes_an_item = if count > 1 && !is_native_tree { by_epoch.values().sum::<u64>() / count } else { 0 };
    // Young items may hang on an old part of a cycle.
    let orphan = survey.orphans.get(&tree.path(group.members[0])[0]);
    Gains {
        by_epoch: by_epoch.into_iter().collect(),
        tables,
        mapped: group
            .members
            .iter()
            .map(|&node| graph.node(node))
            .filter(|node| node.kind == Kind::Mapping)
            .map(|node| node.size)
            .sum(),
        descriptors: group.members.iter().filter(|&&node| graph.has(node, Mark::OwnsDescriptor)).count()
            as u64,
        older: older_items * bytes_an_item,
        is_garbage: orphan.is_some_and(|(fate, _)| *fate == Fate::Garbage),
        ..Gains::default()
    }
}

fn suspect(survey: &Survey, names: &dyn Names, mut gains: Gains, group: &Group) -> Suspect {
    let graph = survey.graph;
    // What it gains lately is what matters. The earliest may be warm-up, and the very latest in flight.
    let epochs = &gains.by_epoch;
    let lately = if gains.is_repeated() {
        epochs[epochs.len() / 3].0..=epochs[epochs.len() - 2].0
    } else {
        0..=u16::MAX
    };
    let dated = group.members.iter().zip(dates(survey, group));
    let counted: Vec<_> = dated.filter(|(_, date)| lately.contains(date)).map(|(&node, _)| node).collect();
    let subject = Subject {
        check: Check::Growth,
        counted: &counted,
        members: &group.members,
        is_many: group.entries > 1,
        // One block that grows is dated by its last move.
        purpose: if gains.is_repeated() || gains.bytes() >= MATERIAL / 4 {
            Purpose::Finding
        } else {
            Purpose::NameOnly
        },
    };
    let mut suspect = describe(survey, names, &subject);

    let items = counted.iter().copied().filter(|&node| graph.node(node).kind != Kind::Buffer);
    let one_of_each: FxHashMap<_, _> = items.map(|node| (graph.node(node).class, node)).collect();
    gains.are_numbers = one_of_each.len() <= NUMBERS.len()
        && one_of_each.values().all(|&node| NUMBERS.contains(&names.node(node).name.as_str()));
    gains.has_coroutines = one_of_each.values().any(|&node| names.is_waiting_coroutine(node));
    gains.is_in_frame = suspect.finding.starts_in(NodeKind::Frame);
    gains.is_loose =
        suspect.finding.held_by != HeldBy::Root || suspect.finding.starts_in(NodeKind::NativeStack);
    suspect.bound = suspect.bound.or_else(|| old_items::bound(survey, names, group));
    suspect.finding.bytes = gains.bytes();
    Suspect { gains, ..suspect }
}
