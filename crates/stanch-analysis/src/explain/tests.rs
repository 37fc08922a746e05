use stanch_heap::graph::{Adjacency, Edge, Graph, Kind, Mark, Node, NodeId, Root, Strength};
use stanch_heap::names::{Bound, Frame, Hop, Label, Names, NodeName, Role};

use super::dominators::Dominators;
use super::{Suspect, cycles, growth, release, why};
use crate::report::HeldBy;

/// A heap that is drawn link by link.
#[derive(Default)]
struct Sketch {
    nodes: Vec<(Node, &'static str)>,
    marks: Vec<u8>,
    links: Vec<Vec<(Edge, Option<Label>)>>,
    roots: Vec<(NodeId, Root)>,
    classes: Vec<&'static str>,
}

impl Sketch {
    fn add(&mut self, kind: Kind, name: &'static str, size: u64, birth: u16) -> NodeId {
        if !self.classes.contains(&name) {
            self.classes.push(name);
        }
        let position = self.classes.iter().position(|&class| class == name).unwrap() as u32;
        let class = if name == "native block" { 0 } else { position + 1 };
        self.nodes.push((Node { size, class, birth, kind }, name));
        self.marks.push(if kind == Kind::Native && class != 0 { Mark::Typed as u8 } else { 0 });
        self.links.push(Vec::new());
        self.nodes.len() as NodeId - 1
    }

    fn object(&mut self, name: &'static str, birth: u16) -> NodeId {
        self.add(Kind::Object, name, 64, birth)
    }

    fn storage(&mut self, birth: u16) -> NodeId {
        self.add(Kind::Tensor, "float32[256]", 1024, birth)
    }

    fn root(&mut self, name: &'static str, root: Root) -> NodeId {
        let node = self.add(Kind::Place, name, 0, 0);
        self.marks[node as usize] |= Mark::Namespace as u8;
        self.roots.push((node, root));
        node
    }

    fn attribute(&mut self, from: NodeId, name: &str, to: NodeId) {
        self.links[from as usize].push((Edge::new(to, Strength::Exact), Some(Label::Attribute(name.into()))));
    }

    fn item(&mut self, from: NodeId, to: NodeId) {
        let label = Label::Item(self.links[from as usize].len().to_string());
        self.links[from as usize].push((Edge::new(to, Strength::Exact), Some(label)));
    }

    fn pointer(&mut self, from: NodeId, to: NodeId, strength: Strength) {
        self.links[from as usize].push((Edge::new(to, strength), None));
    }

    fn graph(&self) -> Graph {
        let mut edges = Adjacency::default();
        for links in &self.links {
            links.iter().for_each(|(edge, _)| edges.push(*edge));
            edges.end_node();
        }
        let mut nodes = stanch_heap::graph::Nodes::default();
        self.nodes.iter().for_each(|&(node, _)| nodes.push(node));
        Graph {
            nodes,
            marks: self.marks.clone(),
            edges,
            roots: self.roots.clone(),
            complete: true,
            ..Graph::default()
        }
    }

    fn survivor(&self, payload: NodeId) -> Suspect {
        let graph = self.graph();
        release(&graph, self, &[payload], |node| graph.node(node).birth > 0).remove(0)
    }
}

impl Names for Sketch {
    fn node(&self, node: NodeId) -> NodeName {
        let (own, text) = self.nodes[node as usize];
        let role = match text {
            "native block" => Role::Plumbing,
            "list" | "Tensor" | "float32[256]" => Role::Generic,
            _ if own.kind == Kind::Native => Role::Library,
            _ => Role::Own,
        };
        let node = crate::report::Node::from(text.to_owned());
        NodeName::new(node.kind, &node.name, role)
    }

    fn hop(&self, path: &[NodeId]) -> Hop {
        let link = self.links[path[0] as usize].iter().find(|(edge, _)| edge.node() == path[1]);
        Hop::new(link.and_then(|(_, label)| label.clone()), 1)
    }

    fn stack_id(&self, _: NodeId) -> Option<u32> {
        None
    }

    fn stack(&self, _: NodeId) -> Vec<Frame> {
        Vec::new()
    }

    fn bound(&self, _: NodeId, _: &[NodeId]) -> Option<Bound> {
        None
    }

    fn device(&self, index: u8) -> String {
        format!("cuda:{index}")
    }

    fn distribution(&self, _: &str) -> Option<String> {
        None
    }
}

/// Each path on one line, with a mark on the link to cut.
fn paths(suspect: &Suspect) -> Vec<String> {
    let link = |link: &crate::report::Link| {
        let edge = link.edge.clone().map(String::from);
        let edge = edge.unwrap_or_else(|| if link.exact.is_some() { "~" } else { "" }.into());
        format!("{}{edge} {}", if link.cut { "CUT" } else { "" }, link.node)
    };
    let line = |path: &Vec<_>| path.iter().map(link).collect::<Vec<_>>().join(" ").trim().to_owned();
    suspect.finding.paths.iter().map(line).collect()
}

#[test]
fn each_growing_variable_is_one_cause_and_a_replaced_value_is_not_steady() {
    let mut heap = Sketch::default();
    let module = heap.root("module train", Root::OwnCode);
    let (outputs, records, latest) = (heap.object("list", 0), heap.object("list", 0), heap.storage(40));
    [("outputs", outputs), ("records", records), ("latest", latest)]
        .into_iter()
        .for_each(|(name, value)| heap.attribute(module, name, value));
    for birth in 1..=40 {
        let (tensor, storage) = (heap.object("Tensor", birth), heap.storage(birth));
        let record = heap.object("Record", birth);
        heap.item(outputs, tensor);
        heap.pointer(tensor, storage, Strength::Scanned);
        heap.item(records, record);
    }
    let found = growth(&heap.graph(), &heap, 10).list;
    let sizes =
        found.iter().map(|each| (each.finding.cause.as_str(), each.gains.by_epoch.len(), each.gains.bytes()));
    assert_eq!(
        sizes.collect::<Vec<_>>(),
        [("train > outputs", 30, 32_640), ("train > records", 30, 1920), ("train > latest", 1, 1024)]
    );
    assert_eq!(found[0].gains.older, 10_880);
    assert_eq!(paths(&found[0]), ["module train CUT.outputs list [*] Tensor ~ float32[256]"]);
}

#[test]
fn independent_holders_are_all_shown_and_all_cut() {
    let mut heap = Sketch::default();
    let (first, second) = (heap.root("module a", Root::OwnCode), heap.root("module b", Root::OwnCode));
    let (tensor, storage) = (heap.object("Tensor", 1), heap.storage(1));
    heap.attribute(first, "kept", tensor);
    heap.attribute(second, "also", tensor);
    heap.pointer(tensor, storage, Strength::Scanned);
    assert_eq!(
        paths(&heap.survivor(storage)),
        ["module a CUT.kept Tensor ~ float32[256]", "module b CUT.also Tensor ~ float32[256]"]
    );
}

#[test]
fn paths_that_meet_are_cut_once_below_the_meeting() {
    let mut heap = Sketch::default();
    let (first, second) = (heap.root("module a", Root::OwnCode), heap.root("module b", Root::OwnCode));
    let (cache, storage) = (heap.object("Cache", 0), heap.storage(1));
    heap.attribute(first, "cache", cache);
    heap.attribute(second, "cache", cache);
    heap.attribute(cache, "last", storage);
    let found = heap.survivor(storage);
    assert_eq!(paths(&found), ["module a .cache Cache CUT.last float32[256]"]);
    assert_eq!(found.finding.cause, "Cache > last");
}

#[test]
fn a_stale_pointer_neither_beats_a_real_holder_nor_proves_one() {
    let mut heap = Sketch::default();
    let (stack, module) = (heap.root("a stack", Root::NativeStack), heap.root("module a", Root::OwnCode));
    let (held, stray) = (heap.storage(1), heap.storage(1));
    heap.pointer(stack, held, Strength::Doubtful);
    heap.pointer(stack, stray, Strength::Doubtful);
    heap.attribute(module, "held", held);
    assert_eq!(paths(&heap.survivor(held)), ["module a CUT.held float32[256]"]);
    assert_eq!(heap.survivor(stray).finding.held_by, HeldBy::Unknown);
}

#[test]
fn what_no_root_reaches_is_lost_only_if_all_memory_was_seen() {
    let mut heap = Sketch::default();
    heap.root("module a", Root::OwnCode);
    let lost = heap.add(Kind::Native, "native block", 1 << 20, 1);
    assert_eq!(heap.survivor(lost).finding.held_by, HeldBy::Nothing);
    let partial = Graph { complete: false, ..heap.graph() };
    assert_eq!(release(&partial, &heap, &[lost], |_| true)[0].finding.held_by, HeldBy::Unknown);
}

#[test]
fn the_causes_of_cycles_do_not_depend_on_addresses() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..50 {
        let mut heap = Sketch::default();
        let mut names = ["Frame", "Error", "Callee", "Model", "Hook", "cell", "Walk", "cell", "Visit"];
        random.shuffle(&mut names);
        let nodes = names.map(|name| (name, heap.object(name, 1)));
        let all = |wanted| nodes.iter().filter(move |(name, _)| *name == wanted).map(|&(_, node)| node);
        let one = |name| all(name).next().unwrap();
        let storages = [(); 4].map(|()| heap.storage(1));
        // One component with two rounds, two cycles that share their payload, and two that begin alike.
        for (from, to) in [("Frame", "Error"), ("Error", "Callee"), ("Callee", "Frame"), ("Error", "Frame")] {
            heap.attribute(one(from), "next", one(to));
        }
        heap.attribute(one("Callee"), "batch", storages[0]);
        for name in ["Model", "Hook"] {
            heap.attribute(one(name), "owner", one(name));
            heap.attribute(one(name), "batch", storages[1]);
        }
        for ((cell, name), storage) in all("cell").zip(["Walk", "Visit"]).zip(&storages[2..]) {
            heap.attribute(one(name), "cell", cell);
            heap.item(cell, one(name));
            heap.attribute(one(name), "batch", *storage);
        }
        let mut causes: Vec<_> =
            cycles(&heap.graph(), &heap, &storages).into_iter().map(|found| found.finding.cause).collect();
        causes.sort();
        let expected = ["Error.next, Frame.next", "Hook.owner", "Visit.cell, cell", "Walk.cell, cell"];
        assert_eq!(causes, expected.map(|links| format!("ring of {links}")));
    }
}

#[test]
fn a_cycle_is_shown_apart_from_what_hangs_off_it() {
    let mut heap = Sketch::default();
    heap.root("module a", Root::OwnCode);
    let (model, trainer, storage) = (heap.object("Model", 1), heap.object("Trainer", 1), heap.storage(1));
    heap.attribute(model, "trainer", trainer);
    heap.attribute(trainer, "model", model);
    heap.attribute(model, "weight", storage);
    let found = cycles(&heap.graph(), &heap, &[storage]).remove(0);
    assert_eq!(paths(&found), ["Model CUT.trainer Trainer .model Model", "Model .weight float32[256]"]);
    assert_eq!(
        (found.finding.cause.as_str(), found.finding.bytes),
        ("ring of Model.trainer, Trainer.model", 1024)
    );
}

#[test]
fn a_cycle_is_garbage_only_if_the_collector_can_see_it() {
    let is_garbage = |strength| {
        let mut heap = Sketch::default();
        heap.root("module a", Root::OwnCode);
        for birth in 1..=4 {
            let (model, validator) = (heap.object("Model", birth), heap.object("Validator", birth));
            heap.attribute(model, "validator", validator);
            heap.pointer(validator, model, strength);
        }
        let found = growth(&heap.graph(), &heap, 0).list.remove(0);
        assert_eq!(found.finding.held_by, HeldBy::Cycle);
        found.gains.is_garbage
    };
    assert_eq!((is_garbage(Strength::Exact), is_garbage(Strength::Scanned)), (true, false));
}

#[test]
fn payload_that_each_item_replaces_in_every_step_is_dated_by_its_item() {
    let mut heap = Sketch::default();
    let (module, hooks) = (heap.root("module train", Root::OwnCode), heap.object("list", 0));
    heap.attribute(module, "hooks", hooks);
    for birth in 1..=40 {
        let (probe, output) = (heap.object("Probe", birth), heap.storage(40));
        heap.item(hooks, probe);
        heap.attribute(probe, "output", output);
    }
    assert_eq!(growth(&heap.graph(), &heap, 0).list[0].gains.between(0, 20), 20 * (64 + 1024));
}

#[test]
fn a_pass_that_gives_each_old_item_one_value_is_bounded_by_their_number() {
    let bound = |passes: u16| {
        let mut heap = Sketch::default();
        let (module, rows) = (heap.root("module train", Root::OwnCode), heap.object("list", 0));
        heap.attribute(module, "rows", rows);
        for index in 0..50 {
            let row = heap.object("Row", 0);
            heap.item(rows, row);
            for pass in (0..passes).filter(|_| index < 40) {
                let tokens = heap.object("Tokens", 1 + 40 * pass + index);
                heap.attribute(row, "tokens", tokens);
            }
        }
        growth(&heap.graph(), &heap, 0).list[0].bound
    };
    assert_eq!((bound(1), bound(2)), (Some(Bound { length: 40, limit: 50 }), None));
}

#[test]
fn a_hidden_cycle_among_visible_ones_is_cut_where_the_collector_can_take_over() {
    let mut heap = Sketch::default();
    heap.root("module a", Root::OwnCode);
    let [model, validator, order] = ["Model", "Validator", "Order"].map(|name| heap.object(name, 1));
    let storage = heap.storage(1);
    heap.attribute(model, "order", order);
    heap.attribute(order, "model", model);
    heap.attribute(model, "validator", validator);
    // What is left of a pointer into an arena.
    heap.pointer(validator, validator, Strength::Doubtful);
    heap.pointer(validator, model, Strength::Scanned);
    heap.attribute(model, "weight", storage);
    assert_eq!(
        paths(&heap.survivor(storage)),
        ["Model CUT.validator Validator ~ Model", "Model .weight float32[256]"]
    );
}

#[test]
fn young_items_of_an_old_cycle_of_garbage_are_garbage() {
    let mut heap = Sketch::default();
    heap.root("module a", Root::OwnCode);
    let (batch, list) = (heap.object("Batch", 0), heap.object("list", 0));
    heap.attribute(batch, "jobs", list);
    for birth in 1..=4 {
        let job = heap.object("Job", birth);
        heap.item(list, job);
        heap.attribute(job, "batch", batch);
    }
    assert!(growth(&heap.graph(), &heap, 0).list[0].gains.is_garbage);
}

#[test]
fn a_lost_object_is_no_cycle_for_an_edge_that_was_taken_out() {
    let mut heap = Sketch::default();
    let (table, storage) = (heap.object("Table", 1), heap.storage(1));
    heap.pointer(table, table, Strength::Doubtful);
    heap.attribute(table, "data", storage);
    assert_eq!(heap.survivor(storage).finding.held_by, HeldBy::Nothing);
}

#[test]
fn the_way_round_a_doubtful_cycle_is_not_an_edge_that_was_taken_out() {
    let mut heap = Sketch::default();
    let (table, column) = (heap.object("Table", 1), heap.object("Column", 1));
    heap.pointer(table, table, Strength::Doubtful);
    heap.attribute(table, "column", column);
    heap.pointer(column, table, Strength::Doubtful);
    let cycle = super::orphans::Component { members: vec![table, column] };
    assert_eq!(cycle.shortest_path(&heap.graph(), table, table), Some(vec![table, column, table]));
}

#[test]
fn a_chain_of_a_million_links_is_folded() {
    let mut heap = Sketch::default();
    let module = heap.root("module train", Root::OwnCode);
    let total = heap.object("Tensor", 1);
    heap.attribute(module, "total", total);
    let mut last = total;
    for _ in 0..1_000_000 {
        let node = heap.add(Kind::Native, "AddBackward0", 16, 1);
        heap.pointer(last, node, Strength::Scanned);
        last = node;
    }
    let storage = heap.storage(1);
    heap.pointer(last, storage, Strength::Scanned);
    assert_eq!(
        paths(&heap.survivor(storage)),
        ["module train CUT.total Tensor ~ AddBackward0 x 1000000 ~ float32[256]"]
    );
    assert_eq!(why(&heap.graph(), &heap, total).bytes, 64 + 16_000_000 + 1024);
}

#[test]
fn an_object_in_a_cycle_is_sized_without_what_a_root_also_holds() {
    let mut heap = Sketch::default();
    let module = heap.root("module train", Root::OwnCode);
    let [model, hook] = ["Model", "Hook"].map(|name| heap.object(name, 1));
    let [own, shared] = [heap.storage(1), heap.storage(1)];
    heap.attribute(model, "hook", hook);
    heap.attribute(hook, "model", model);
    heap.attribute(model, "own", own);
    heap.attribute(model, "shared", shared);
    heap.attribute(module, "shared", shared);
    assert_eq!(why(&heap.graph(), &heap, model).bytes, 2 * 64 + 1024);
}

/// The oracle: what the roots still reach without one node or one link.
fn reached(graph: &Graph, is_allowed: impl Fn(Option<NodeId>, NodeId) -> bool) -> Vec<bool> {
    let mut seen = vec![false; graph.nodes.len()];
    let mut pending: Vec<_> = graph.roots.iter().map(|&(root, _)| (None, root)).collect();
    while let Some((from, node)) = pending.pop() {
        if is_allowed(from, node) && !std::mem::replace(&mut seen[node as usize], true) {
            pending.extend(graph.edges.of(node).iter().map(|edge| (Some(node), edge.node())));
        }
    }
    seen
}

#[test]
fn dominators_agree_with_removing_each_node_and_each_link() {
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..400 {
        let (mut heap, count) = (Sketch::default(), random.u32(2..32));
        for _ in 0..count {
            heap.add(Kind::Object, "Node", random.u64(1..1000), 0);
        }
        heap.roots = (0..random.u32(1..3)).map(|root| (root, Root::OwnCode)).collect();
        for _ in 0..random.u32(0..3 * count) {
            heap.pointer(random.u32(0..count), random.u32(0..count), Strength::Exact);
        }
        let graph = heap.graph();
        let holders = graph.edges.reversed();
        let (dominators, all) =
            (Dominators::new(&graph, &holders, graph.ids()), reached(&graph, |_, _| true));
        let live = || graph.ids().filter(|&node| all[node as usize]);
        for above in live() {
            let left = reached(&graph, |_, node| node != above);
            let gone = live().filter(|&node| !left[node as usize]).map(|node| graph.node(node).size);
            assert_eq!(dominators.retained(above), Some(gone.sum()));
            let partial = Dominators::new(&graph, &holders, [above].into_iter());
            live().for_each(|node| {
                assert_eq!(partial.dominates(node, above), dominators.dominates(node, above))
            });
            live().for_each(|below| assert_eq!(dominators.dominates(above, below), !left[below as usize]));
            for to in graph.edges.of(above).iter().map(|edge| edge.node()) {
                let left = reached(&graph, |from, node| (from, node) != (Some(above), to));
                for target in live() {
                    assert_eq!(dominators.is_only_link(&holders, above, to, target), !left[target as usize]);
                }
            }
        }
    }
}
