//! Snapshots in words, for the terminal, Markdown and HTML.

use stanch_analysis::report::Series;
use stanch_report::document::{Block, Document};
use stanch_report::{bytes, counted, signed_bytes};

use crate::{Comparison, Growth, Stack, Summary, Totals};

const MOST_STACKS: usize = 8;

impl Summary {
    pub fn document(&self) -> Document {
        let [reserved, allocated, fragmented] = self.totals.sizes().map(bytes);
        let mut blocks = Vec::new();
        if self.devices.len() > 1 {
            let rows = self.devices.iter().map(|device| {
                device.totals.sizes().map(bytes).into_iter().chain([device.device.clone()]).collect()
            });
            blocks.push(Block::Table { header: [&SIZES[..], &["device"]].concat(), rows: rows.collect() });
        }
        blocks.extend(self.growth.iter().flat_map(growth));
        let live = self.stacks.iter().map(|live| {
            (format!("{} in {}", bytes(live.bytes), counted(live.blocks, "block")), &live.allocated_at)
        });
        blocks.extend(section("Live memory by stack", live));
        blocks.extend(notes(&self.notes));
        let title =
            format!("CUDA snapshot: {reserved} reserved, {allocated} allocated, {fragmented} fragmented.");
        Document { title, blocks }
    }
}

impl Comparison {
    pub fn document(&self) -> Document {
        let (before, after) = (self.before.sizes(), self.totals.sizes());
        let changes = [0, 1, 2].map(|index| signed_bytes(before[index], after[index]));
        let rows = (0..SIZES.len()).map(|index| {
            vec![bytes(before[index]), bytes(after[index]), changes[index].clone(), SIZES[index].to_owned()]
        });
        let mut blocks =
            vec![Block::Table { header: vec!["before", "after", "change", "memory"], rows: rows.collect() }];
        for (heading, grew) in [("Stacks that grew", true), ("Stacks that shrank", false)] {
            let changed = self.stacks.iter().filter(|stack| (stack.bytes > stack.bytes_before) == grew);
            let titled = changed.map(|stack| {
                let (before, after) = (stack.bytes_before, stack.bytes);
                let title =
                    format!("{}, from {} to {}", signed_bytes(before, after), bytes(before), bytes(after));
                (title, &stack.allocated_at)
            });
            blocks.extend(section(heading, titled));
        }
        blocks.extend(notes(&self.notes));
        Document {
            title: format!("CUDA snapshots: {} allocated, {} reserved.", changes[1], changes[0]),
            blocks,
        }
    }
}

const SIZES: [&str; 3] = ["reserved", "allocated", "fragmented"];

impl Totals {
    /// In the order of [`SIZES`].
    fn sizes(&self) -> [u64; 3] {
        [self.reserved_bytes, self.allocated_bytes, self.fragmented_bytes]
    }
}

fn growth(growth: &Growth) -> Vec<Block> {
    let rate = bytes(growth.bytes.unsigned_abs());
    let is_steady = growth.bytes > 0 && !growth.stacks.is_empty();
    let change = match growth.bytes {
        1.. if is_steady => format!("grows by {rate} a step"),
        1.. => format!("rose by {rate} a step on average, but no stack rose steadily"),
        0 => "is level".to_owned(),
        _ => format!("fell by {rate} a step on average"),
    };
    let series = Series {
        kind: growth.device.clone(),
        points: growth.points.clone(),
        trend: is_steady.then_some(growth.bytes as f64),
        ..Series::default()
    };
    let mut blocks = vec![
        Block::Heading(format!("{} over {}", growth.device, counted(growth.steps, "step"))),
        Block::Paragraph(format!("Live memory {change}. A step is {}.", growth.step)),
        Block::Chart { title: "Live memory at each step".to_owned(), unit: "step", series: vec![series] },
    ];
    let rising =
        growth.stacks.iter().map(|stack| (format!("+{} a step", bytes(stack.bytes)), &stack.allocated_at));
    blocks.extend(stacks(rising));
    blocks
}

fn section<'a>(heading: &str, titled: impl Iterator<Item = (String, &'a Stack)>) -> Vec<Block> {
    let mut blocks = stacks(titled);
    if !blocks.is_empty() {
        blocks.insert(0, Block::Heading(heading.to_owned()));
    }
    blocks
}

fn stacks<'a>(mut titled: impl Iterator<Item = (String, &'a Stack)>) -> Vec<Block> {
    let largest = titled.by_ref().take(MOST_STACKS);
    let mut blocks: Vec<Block> =
        largest.map(|(title, stack)| Block::Stack { title, frames: stack.frames() }).collect();
    if let rest @ 1.. = titled.count() {
        blocks.push(Block::Paragraph(format!("And {}; see --json.", counted(rest as u64, "smaller stack"))));
    }
    blocks
}

fn notes(notes: &[String]) -> impl Iterator<Item = Block> {
    [Block::Heading("Notes".to_owned())].into_iter().chain(notes.iter().cloned().map(Block::Paragraph))
}
