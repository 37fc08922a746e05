//! Finds where the steps of a trace end.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::Error;
use crate::records::{Action, Annotation, Event};
use crate::stacks::{StackId, Stacks};

/// The first step is warm-up, and three more levels tell steady growth from a single rise.
pub(crate) const FEWEST: usize = 4;

pub(crate) struct Steps {
    /// What counted as a step.
    pub description: String,
    /// How many events had happened at the end of each step.
    pub ends: Vec<usize>,
}

impl Steps {
    /// By the optimizer's steps, which torch records unasked, or else by the profiler's.
    pub fn annotated(events: &[Event], annotations: &[&Annotation]) -> Option<Self> {
        // The trace is a ring buffer, so annotations can be older than all of it.
        let start = events.first().map(|event| event.time_us).filter(|time| *time > 0)?;
        let mut times: BTreeMap<&[u8], Vec<u64>> = BTreeMap::new();
        for annotation in annotations.iter().filter(|annotation| annotation.time_us >= start) {
            let name = match annotation.name {
                name if name.starts_with(b"Optimizer.step#") => name,
                name if name.starts_with(b"ProfilerStep#") => b"ProfilerStep",
                _ => continue,
            };
            times.entry(name).or_default().push(annotation.time_us);
        }
        // Of several optimizers, the one that steps least marks the whole cycle.
        let (name, mut times) = times
            .into_iter()
            .filter(|(_, times)| times.len() >= FEWEST)
            .min_by_key(|(_, times)| times.len())?;
        times.sort_unstable();
        // Threads can record slightly out of order, so this walks rather than bisects.
        let mut passed = 0;
        let end = |time: u64| {
            passed += events[passed..].iter().take_while(|event| event.time_us <= time).count();
            passed
        };
        Some(Self {
            description: format!("a call of {}", String::from_utf8_lossy(name)),
            ends: times.into_iter().map(end).collect(),
        })
    }

    /// By the rarest allocation that recurs at even intervals through most of the trace.
    pub fn inferred(events: &[Event], stacks: &mut Stacks) -> Result<Option<Self>, Error> {
        let mut sites: FxHashMap<StackId, Vec<usize>> = FxHashMap::default();
        for (index, event) in events.iter().enumerate() {
            if event.action == Action::Allocate {
                sites.entry(stacks.identify(event.frames)?).or_default().push(index);
            }
        }
        let regular = sites
            .into_iter()
            .filter(|(stack, visits)| *stack != StackId::UNKNOWN && is_regular(visits, events.len()));
        Ok(regular.min_by_key(|(_, visits)| (visits.len(), visits[0])).map(|(stack, ends)| {
            let frames = stacks.stack(stack).frames();
            let frame = frames.iter().find(|frame| frame.own).unwrap_or(&frames[0]);
            let place = match frame.line {
                Some(line) => format!("at {}:{line}", frame.file),
                None => format!("in {}", frame.function),
            };
            Self { description: format!("each return to the allocation {place}"), ends }
        }))
    }
}

/// A layer inside a model recurs too, but in bursts, or in only part of the trace.
fn is_regular(visits: &[usize], events: usize) -> bool {
    if visits.len() < FEWEST {
        return false;
    }
    let gaps = || visits[1..].windows(2).map(|pair| pair[1] - pair[0]);
    let (shortest, longest) = (gaps().min().unwrap_or(0), gaps().max().unwrap_or(0));
    let covered = visits[visits.len() - 1] - visits[0] + longest;
    4 * longest <= 5 * shortest && 3 * covered >= 2 * events
}
