//! Replays one device's trace, to find what grows from step to step.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::Error;
use crate::records::{Action, Event};
use crate::stacks::{Stack, StackId, Stacks};
use crate::steps::Steps;
use crate::summary::{device_name, largest_only};

const MOST_POINTS: usize = 300;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Growth {
    pub device: String,
    /// What counted as a step.
    pub step: String,
    pub steps: u64,
    /// Bytes a step, from the second step to the last. Negative when memory fell.
    pub bytes: i64,
    /// Pairs of step and live bytes, a few hundred at most.
    pub points: Vec<(u64, u64)>,
    /// Those that rose in both halves of the steps, fastest first.
    #[serde(serialize_with = "largest_only")]
    pub stacks: Vec<StackGrowth>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct StackGrowth {
    /// Bytes a step.
    pub bytes: u64,
    pub allocated_at: Stack,
}

impl Growth {
    /// `final_level` is what was live when the snapshot was taken, which anchors the replay.
    pub(crate) fn measure(
        device: u64,
        events: &[Event],
        steps: Steps,
        final_level: u64,
        stacks: &mut Stacks,
    ) -> Result<Self, Error> {
        let last = steps.ends.len() - 1;
        let compared = [1, last.div_ceil(2), last];
        let mut replay = Replay::default();
        let mut levels = Vec::new();
        let mut by_stack: BTreeMap<StackId, [i128; 3]> = BTreeMap::new();
        for (step, end) in steps.ends.iter().enumerate() {
            replay.advance(&events[..*end]);
            levels.push(replay.level);
            if let Some(column) = compared.iter().position(|wanted| *wanted == step) {
                // What was freed but allocated before the trace began has no stack.
                let mut unexplained = replay.level;
                for event in replay.live.values() {
                    by_stack.entry(stacks.identify(event.frames)?).or_default()[column] +=
                        i128::from(event.size);
                    unexplained -= i128::from(event.size);
                }
                by_stack.entry(StackId::UNKNOWN).or_default()[column] += unexplained;
            }
        }
        replay.advance(events);

        let per_step = |rise: i128| rise / (last - 1) as i128;
        let mut rising: Vec<StackGrowth> = by_stack
            .into_iter()
            .filter(|(_, [early, middle, late])| early < middle && middle < late)
            .map(|(stack, [early, _, late])| StackGrowth {
                bytes: clamped(per_step(late - early).max(1)),
                allocated_at: stacks.stack(stack),
            })
            .collect();
        rising.sort_by(|a, b| b.bytes.cmp(&a.bytes).then_with(|| a.allocated_at.cmp(&b.allocated_at)));

        // When recording stopped before the snapshot, the anchor can be too low.
        let lowest = levels.iter().copied().min().unwrap_or(0);
        let offset = (i128::from(final_level) - replay.level).max(-lowest);
        let stride = levels.len().div_ceil(MOST_POINTS);
        let shown = (0..last).step_by(stride).chain([last]);
        Ok(Self {
            device: device_name(device),
            step: steps.description,
            steps: levels.len() as u64,
            bytes: per_step(levels[last] - levels[1]).clamp(i64::MIN.into(), i64::MAX.into()) as i64,
            points: shown.map(|step| (step as u64 + 1, clamped(levels[step] + offset))).collect(),
            stacks: rising,
        })
    }
}

#[derive(Default)]
struct Replay<'a> {
    done: usize,
    /// Live bytes, counted from the start of the trace.
    level: i128,
    live: FxHashMap<u64, &'a Event>,
}

impl<'a> Replay<'a> {
    fn advance(&mut self, events: &'a [Event]) {
        for event in &events[self.done..] {
            let freed = match event.action {
                Action::Allocate => {
                    self.level += i128::from(event.size);
                    // An address in use twice means that a pause in the recording hid a free.
                    self.live.insert(event.address, event).map_or(0, |earlier| earlier.size)
                }
                Action::Free => self.live.remove(&event.address).unwrap_or(event).size,
                Action::OutOfMemory => 0,
            };
            self.level -= i128::from(freed);
        }
        self.done = events.len();
    }
}

fn clamped(size: i128) -> u64 {
    size.clamp(0, u64::MAX.into()) as u64
}
