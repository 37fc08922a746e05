//! How live memory changed between two snapshots.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::SCHEMA;
use crate::stacks::Stack;
use crate::summary::{CAVEAT, Summary, Totals, largest_only};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Comparison {
    pub schema: u32,
    /// Of the later snapshot.
    #[serde(flatten)]
    pub totals: Totals,
    pub before: Totals,
    /// Those whose live bytes differ, the largest change first.
    #[serde(serialize_with = "largest_only")]
    pub stacks: Vec<StackChange>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct StackChange {
    pub bytes_before: u64,
    pub bytes: u64,
    pub allocated_at: Stack,
}

impl Comparison {
    pub fn between(before: &Summary, after: &Summary) -> Self {
        let mut sizes: BTreeMap<&Stack, [u64; 2]> = BTreeMap::new();
        for (side, summary) in [before, after].into_iter().enumerate() {
            for live in &summary.stacks {
                let size = &mut sizes.entry(&live.allocated_at).or_default()[side];
                *size = size.saturating_add(live.bytes);
            }
        }
        let mut stacks: Vec<StackChange> = sizes
            .into_iter()
            .filter(|(_, [before, after])| before != after)
            .map(|(stack, [bytes_before, bytes])| StackChange {
                bytes_before,
                bytes,
                allocated_at: stack.clone(),
            })
            .collect();
        stacks.sort_by_key(|change| std::cmp::Reverse(change.bytes.abs_diff(change.bytes_before)));
        let notes = vec![CAVEAT.to_owned()];
        Self { schema: SCHEMA, totals: after.totals, before: before.totals, stacks, notes }
    }
}
