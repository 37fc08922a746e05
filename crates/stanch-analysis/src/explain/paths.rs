//! The paths to one node, and the links to cut.
//!
//! The first path is the node's own in the tree of most believable holders. Its link to cut is the
//! first candidate, in order of how easily a person could change it, that the dominators show to be
//! the only way to the node. When no link above the young memory is, there are several independent
//! holders, and a backward search finds a path for each.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};
use stanch_heap::graph::{Kind, Mark, NodeId, Strength};
use stanch_heap::names::{Label, Names, NodeKind, Role};

use super::cycles;
use super::named_path::{NamedPath, PathStep};
use super::orphans::{Component, Fate};
use super::survey::Survey;
use crate::report::{Link, Node};

/// Nobody cuts more links than this for one finding.
const MOST_PATHS: usize = 8;
/// How many nodes above a payload are searched for further holders.
const NEAR: usize = 64;

/// The position at which a path enters young memory for the last time.
pub fn entry(survey: &Survey, path: &[NodeId]) -> usize {
    path.iter().rposition(|&node| !survey.is_young(node)).map_or(0, |anchor| anchor + 1).min(path.len() - 1)
}

/// The path first, then the other paths to its end. `is_many` says that its entry is one of many.
pub fn from_root(survey: &Survey, names: &dyn Names, path: &[NodeId], is_many: bool) -> Vec<NamedPath> {
    let (target, entry) = (path[path.len() - 1], entry(survey, path));
    let mut first = NamedPath::new(survey.graph, names, path);
    if is_many {
        first.generalise(entry, survey.is_in_crowd(path[entry.saturating_sub(1)], path[entry]));
    }
    let is_only = |(from, to)| survey.dominators().is_only_link(&survey.holders, from, to, target);
    let cut = choose_cut(&first, entry, |index| is_only(first.steps[index].edge));
    let mut named_paths = vec![first];
    let mut entries = vec![entry];
    if cut.is_none_or(|cut| named_paths[0].steps[cut].position > entry) {
        for other in other_paths(survey, path) {
            let (entry, mut named) =
                (self::entry(survey, &other), NamedPath::new(survey.graph, names, &other));
            // A fixed key may hold this item alone, but an index is where it happens to lie among the rest.
            let is_indexed = |step: &PathStep| step.position == entry && step.variable().is_none();
            if is_many && named.steps.iter().any(is_indexed) {
                named.generalise(entry, false);
            }
            entries.push(entry);
            named_paths.push(named);
        }
    }
    let shared = cut.map(|cut| named_paths[0].steps[cut].edge);
    let mut passed = FxHashSet::default();
    for (named, entry) in named_paths.iter_mut().zip(entries) {
        let common = named.steps.iter().rev().take_while(|step| passed.contains(&step.edge.1)).count();
        if let Some(step) = named.steps.iter_mut().rev().take(common).last() {
            step.joins = true;
        }
        passed.extend(named.steps.iter().map(|step| step.edge.1));
        let index = match shared {
            Some(edge) => {
                named.steps.iter().skip(1).position(|step| step.edge == edge).map(|index| index + 1)
            }
            None => named.steps.iter().skip(1).position(|step| step.position >= entry).map(|index| index + 1),
        };
        if let Some(index) = index {
            named.steps[index].cut = true;
        }
    }
    named_paths
}

/// Prefers the variable that the young memory hangs on, since that is where the code adds to it.
fn choose_cut(named: &NamedPath, entry: usize, frees: impl Fn(usize) -> bool) -> Option<usize> {
    let steps = &named.steps;
    let boundary = (steps.partition_point(|step| step.position < entry) + 1).min(steps.len());
    let (above, below) = (1..boundary, boundary..steps.len());
    let is_named = |&index: &usize| steps[index].variable().is_some();
    // A private attribute of, say, a WeakKeyDictionary is nobody's to change.
    let is_reachable = |&index: &usize| {
        steps[index - 1].name.role != Role::Generic || matches!(steps[index].label, Some(Label::Key(_)))
    };
    let nearest_above = above.clone().rev().filter(is_named).find(is_reachable);
    // A compiled class's fields have no names, yet the last such class is closer to the fault.
    let leaves_class = |&index: &usize| steps[index].exact && steps[index - 1].name.role != Role::Generic;
    let nearest_above = nearest_above.max(above.clone().rev().find(leaves_class));
    let at_entry = above.clone().last().filter(|&index| steps[index].label.is_some());
    let named_below = below.clone().filter(is_named).filter(is_reachable);
    let private_above = above.clone().rev().filter(is_named);
    let exact_below = below.filter(|&index| steps[index].exact);
    // From the link that a person could most easily change to any link at all.
    let candidates = nearest_above.into_iter().chain(at_entry).chain(named_below);
    let mut candidates = candidates.chain(private_above).chain(exact_below).chain(above.rev());
    // A tuple's items cannot be assigned.
    candidates.find(|&index| steps[index - 1].name.kind != NodeKind::Tuple && frees(index))
}

/// Where several collections gain the same items, one attribute inside each item may be the only link to
/// its memory. But it is the collections that grow, so this marks them instead.
pub fn cut_at_collections(survey: &Survey, named_paths: &mut [NamedPath]) {
    let entry = |named: &NamedPath| {
        named
            .steps
            .iter()
            .rposition(|step| !survey.is_young(step.edge.1))
            .map(|old| old + 1)
            .filter(|&entry| entry < named.steps.len())
    };
    let is_inside_item =
        |named: &NamedPath| named.cut().zip(entry(named)).is_some_and(|(cut, entry)| cut > entry);
    if named_paths.len() > 1 && named_paths.iter().all(is_inside_item) {
        for named in named_paths {
            let Some(entry) = entry(named) else { continue };
            named.steps.iter_mut().enumerate().for_each(|(index, step)| step.cut = index == entry);
            named.generalise(named.steps[entry].position, false);
        }
    }
}

/// Moves the mark from inside a library's object to the user's own variable, if that frees the target too.
pub fn cut_at_own_variable(survey: &Survey, named_paths: &mut [NamedPath], target: NodeId) {
    let [named] = named_paths else { return };
    let Some(cut) = named.cut().filter(|&cut| named.steps[named.owner(cut)].name.role == Role::Library)
    else {
        return;
    };
    let is_own = |&index: &usize| {
        let (step, (from, to)) = (&named.steps[index], named.steps[index].edge);
        named.steps[index - 1].name.role == Role::Own
            && step.variable().is_some_and(|name| !name.starts_with("__"))
            && survey.dominators().is_only_link(&survey.holders, from, to, target)
    };
    if let Some(own) = (1..cut).rev().find(is_own) {
        (named.steps[cut].cut, named.steps[own].cut) = (false, true);
    }
}

/// A variable is a link of its own, but the items of one collection go together.
fn anchor(survey: &Survey, holder: NodeId, held: NodeId) -> (NodeId, NodeId) {
    (holder, if survey.graph.has(holder, Mark::Namespace) { held } else { holder })
}

/// Where the old heap holds a node, if it does so in more than one place.
pub fn other_anchors(survey: &Survey, node: NodeId) -> Vec<(NodeId, NodeId)> {
    let (mut seen, mut anchors) = (vec![node], Vec::new());
    for next in 0..NEAR {
        let Some(&held) = seen.get(next) else { break };
        let holders = survey.holders.of(held).iter().filter(|edge| edge.strength() != Strength::Doubtful);
        for holder in holders.map(|edge| edge.node()).filter(|&holder| survey.tree.has(holder)).take(NEAR) {
            if !survey.is_young(holder) {
                anchors.push(anchor(survey, holder, held));
            } else if !seen.contains(&holder) {
                seen.push(holder);
            }
        }
    }
    anchors.sort_unstable();
    anchors.dedup();
    if anchors.len() > 1 { anchors } else { Vec::new() }
}

/// Adds the paths of another part of one cause that have a link to cut of their own.
pub fn add_other_cuts(paths: &mut Vec<Vec<Link>>, others: Vec<Vec<Link>>) {
    // Indices and the threads of frames differ between the parts of one cause, and names do not.
    let up_to_cut = |path: &[Link]| -> Option<(Option<Node>, Vec<Label>)> {
        let links = &path[..=path.iter().position(|link| link.cut)?];
        let names = links.iter().filter_map(Link::label).filter(|label| !matches!(label, Label::Item(_)));
        let root = Some(links[0].node.clone()).filter(|root| root.kind != NodeKind::Frame);
        Some((root, names.cloned().collect()))
    };
    for other in others {
        let Some((root, names)) = up_to_cut(&other) else { continue };
        // A link below one that is cut goes with it. A dictionary from a free list makes such a part.
        let mut cuts = paths.iter().filter_map(|path| up_to_cut(path));
        let is_covered = cuts.any(|(known_root, known)| known_root == root && names.starts_with(&known));
        if !is_covered && paths.len() < MOST_PATHS {
            paths.push(other);
        }
    }
}

/// Routes that enter the young memory somewhere else, found by walking back from the target.
fn other_paths(survey: &Survey, path: &[NodeId]) -> Vec<Vec<NodeId>> {
    let (target, entry) = (path[path.len() - 1], entry(survey, path));
    let mut anchors = vec![anchor(survey, path[entry.saturating_sub(1)], path[entry])];
    let mut towards: FxHashMap<NodeId, NodeId> = FxHashMap::from_iter([(target, target)]);
    let mut queue = VecDeque::from([target]);
    let is_in_python = survey.graph.node(path[entry]).kind == Kind::Object;
    let mut found = Vec::new();
    while let Some(node) = queue.pop_front().filter(|_| found.len() + 1 < MOST_PATHS) {
        for edge in survey.holders.of(node).iter().filter(|edge| edge.strength() != Strength::Doubtful) {
            let holder = edge.node();
            // Native code keeps weak and stale pointers too. Only a count of references shows that one owns.
            let may_borrow = edge.strength() != Strength::Exact
                && survey.graph.node(node).kind != Kind::Object
                && !survey.is_young(holder)
                && is_in_python
                && survey.graph.node(holder).class == 0;
            if may_borrow {
                continue;
            }
            if towards.contains_key(&holder) || !survey.dominators().reaches(holder) {
                continue;
            }
            if survey.is_young(holder) {
                towards.insert(holder, node);
                queue.push_back(holder);
            } else if !anchors.contains(&anchor(survey, holder, node)) && found.len() + 1 < MOST_PATHS {
                let mut way = survey.tree.path(holder);
                if way.iter().all(|node| !towards.contains_key(node)) {
                    way.extend(std::iter::successors(Some(node), |&node| {
                        Some(towards[&node]).filter(|_| node != target)
                    }));
                    anchors.push(anchor(survey, holder, node));
                    found.push(way);
                }
            }
        }
    }
    found
}

/// The shortest cycle that traps the end of the path, then the way from the cycle to it.
pub fn from_cycle(
    survey: &Survey,
    names: &dyn Names,
    path: &[NodeId],
    fate: Fate,
    cycle: &Component,
) -> Vec<NamedPath> {
    let graph = survey.graph;
    let exit = path.iter().rposition(|node| cycle.members.contains(node)).unwrap_or(0);
    let hidden: Vec<_> =
        cycle.hidden_links(graph).take(if fate == Fate::Trapped { NEAR } else { 0 }).collect();
    let round = match hidden.first().copied() {
        Some((from, to)) if from != to => {
            cycle.shortest_path(graph, to, from).map(|way| [way, vec![to]].concat())
        }
        _ => cycle.shortest_path(graph, path[exit], path[exit]),
    };
    // A node and its own `ctx`, or its own counts, point at each other too. The loop of owners has a tensor in it.
    let is_tensor = |node: &NodeId| names.node(*node).kind == NodeKind::NativeTensor;
    let through_tensor = || {
        let tensors = cycle.members.iter().copied().take(NEAR * NEAR).filter(is_tensor).take(NEAR);
        let rounds = tensors.filter_map(|tensor| cycle.shortest_path(graph, tensor, tensor));
        let is_sure = |round: &Vec<NodeId>| {
            round.windows(2).all(|edge| graph.strength(edge[0], edge[1]) != Some(Strength::Doubtful))
        };
        rounds
            .filter(is_sure)
            .filter(|round| round.iter().any(|&node| names.node(node).kind == NodeKind::AutogradNode))
            .min_by_key(Vec::len)
    };
    let lacks_tensor = fate == Fate::Trapped && !round.iter().flatten().any(is_tensor);
    let round = lacks_tensor.then(through_tensor).flatten().or(round);
    let with_cut = |mut named: NamedPath| {
        let mut candidates: Vec<_> = (1..named.steps.len()).collect();
        candidates.sort_by_key(|&index| {
            let step = &named.steps[index];
            let is_assignable = step.variable().is_some() && !step.is_autograds();
            let is_definition = named.steps[index - 1].name.kind == NodeKind::Class
                || matches!(step.label, Some(Label::Closure(_)))
                || step.variable() == Some("__class__");
            let is_in_graph = named.steps.iter().any(|step| step.name.kind == NodeKind::AutogradContext);
            (
                !is_assignable,
                is_in_graph && is_definition,
                step.label != Some(Label::Saved),
                named.steps[index - 1].name.role as u8,
            )
        });
        let frees = |&index: &usize| cycle.falls_apart(graph, named.steps[index].edge, path[exit]);
        // Once the hidden references have gone, the collector takes the other cycles, such as a class's own.
        let uncovers = |&index: &usize| {
            (1..NEAR).contains(&hidden.len())
                && hidden.iter().all(|&(from, _)| cycle.falls_apart(graph, named.steps[index].edge, from))
        };
        let likely = || candidates.iter().copied().take(16);
        if let Some(index) = likely().find(frees).or_else(|| likely().find(uncovers)) {
            named.steps[index].cut = true;
        }
        named
    };
    let shortest =
        (fate == Fate::Garbage).then(|| cycles::shortest(graph, names, cycle)).flatten().map(with_cut);
    let nearest = || round.map(|round| with_cut(cycles::named(graph, names, round)));
    let mut named_paths: Vec<_> =
        shortest.filter(|named| named.cut().is_some()).or_else(nearest).into_iter().collect();
    let last = |least| path[..=exit].iter().rposition(|&node| names.node(node).role as u8 <= least as u8);
    let named = last(Role::Library).filter(|index| exit - index <= 2).or(last(Role::Generic)).unwrap_or(exit);
    if named + 1 < path.len() {
        let mut named = NamedPath::new(graph, names, &path[named..]);
        if named_paths.iter().all(|cycle| cycle.cut().is_none()) {
            let is_only = |to| {
                survey.holders.of(to).iter().filter(|edge| edge.strength() != Strength::Doubtful).count() == 1
            };
            let sole = named.steps.iter_mut().skip(1).rev().take_while(|step| is_only(step.edge.1));
            if let Some(step) = sole.filter(|step| step.variable().is_some()).last() {
                step.cut = true;
            }
        }
        named_paths.push(named);
    }
    named_paths
}
