//! What one snapshot shows. Its JSON is public: fields may be added, never changed.

use std::collections::BTreeMap;
use std::io::Read;

use serde::{Serialize, Serializer};
use stanch_report::{bytes, counted};

use crate::growth::Growth;
use crate::records::{Action, Event, Records, Segment, State};
use crate::stacks::{Stack, StackId, Stacks};
use crate::steps::{self, Steps};
use crate::{Error, SCHEMA, pickle};

pub(crate) const CAVEAT: &str = "A snapshot shows where memory was made, not who holds it. \
     To find the holder, run the program under `stanch run`.";
const MOST_STACKS_IN_JSON: usize = 200;
const MOST_DEVICES: usize = 256;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Summary {
    pub schema: u32,
    #[serde(flatten)]
    pub totals: Totals,
    pub devices: Vec<Device>,
    /// Live memory, largest first.
    #[serde(serialize_with = "largest_only")]
    pub stacks: Vec<LiveStack>,
    /// One for each device whose trace has enough steps.
    pub growth: Vec<Growth>,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Totals {
    pub reserved_bytes: u64,
    pub allocated_bytes: u64,
    /// Free, but in a segment that is partly in use, so `empty_cache()` cannot give it back.
    pub fragmented_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Device {
    pub device: String,
    #[serde(flatten)]
    pub totals: Totals,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LiveStack {
    pub bytes: u64,
    pub blocks: u64,
    pub allocated_at: Stack,
}

impl Summary {
    pub fn read(input: &mut dyn Read) -> Result<Self, Error> {
        let (store, root) = pickle::load(input)?;
        let records = Records::new(&store, root);
        let mut stacks = Stacks::new(&records);
        let segments = records.segments()?;
        let mut summary = Self {
            schema: SCHEMA,
            totals: Totals::of(segments.iter()),
            devices: devices(&segments)?,
            stacks: live_stacks(&segments, &mut stacks)?,
            growth: Vec::new(),
            notes: vec![CAVEAT.to_owned()],
        };
        if summary.stacks.iter().any(|live| live.allocated_at == Stack::default()) {
            summary.notes.push(
                "A block has no stack if it was made before `torch.cuda.memory._record_memory_history()` \
                 was called, or in a backward pass when only Python stacks were recorded."
                    .to_owned(),
            );
        }
        if let pending @ 1.. = size_of_blocks(segments.iter(), State::PendingFree) {
            summary.notes.push(format!("{} is freed, but still in use by another stream.", bytes(pending)));
        }
        summary.add_traces(&records, &segments, &mut stacks)?;
        Ok(summary)
    }

    fn add_traces(
        &mut self,
        records: &Records,
        segments: &[Segment],
        stacks: &mut Stacks,
    ) -> Result<(), Error> {
        let (traces, annotations) = (records.traces()?, records.annotations()?);
        check_devices(traces.len())?;
        for (device, trace) in (0..).zip(traces) {
            let events = records.events(*trace)?;
            if events.is_empty() {
                continue;
            }
            self.notes.extend(out_of_memory(device, &events));
            let marks: Vec<_> =
                annotations.iter().filter(|mark| mark.device.is_none_or(|own| own == device)).collect();
            if let Some(steps) = Steps::find(&events, &marks, stacks)? {
                let blocks = segments.iter().filter(|own| own.device == device).flat_map(|own| &own.blocks);
                let live = blocks.filter(|block| block.state == State::Allocated);
                let level = live.map(|block| block.requested).fold(0, u64::saturating_add);
                self.growth.push(Growth::measure(device, &events, steps, level, stacks)?);
            }
        }
        if self.growth.is_empty() {
            self.notes.push(format!(
                "Growth was not measured, since fewer than {} steps were found in the recorded events. \
                 Record more steps, or compare two snapshots.",
                steps::FEWEST,
            ));
        }
        Ok(())
    }
}

impl Totals {
    fn of<'a>(segments: impl Iterator<Item = &'a Segment> + Clone) -> Self {
        // An expandable segment gives back its free pages wherever they lie.
        let pinned = segments.clone().filter(|segment| {
            !segment.is_expandable && segment.blocks.iter().any(|block| block.state != State::Free)
        });
        Self {
            reserved_bytes: segments.clone().map(|segment| segment.size).fold(0, u64::saturating_add),
            allocated_bytes: size_of_blocks(segments, State::Allocated),
            fragmented_bytes: size_of_blocks(pinned, State::Free),
        }
    }
}

fn size_of_blocks<'a>(segments: impl Iterator<Item = &'a Segment>, state: State) -> u64 {
    let blocks = segments.flat_map(|segment| &segment.blocks).filter(|block| block.state == state);
    blocks.map(|block| block.size).fold(0, u64::saturating_add)
}

fn devices(segments: &[Segment]) -> Result<Vec<Device>, Error> {
    let mut by_device: BTreeMap<u64, Vec<&Segment>> = BTreeMap::new();
    for segment in segments {
        by_device.entry(segment.device).or_default().push(segment);
    }
    check_devices(by_device.len())?;
    let device = |(number, segments): (u64, Vec<&Segment>)| Device {
        device: device_name(number),
        totals: Totals::of(segments.into_iter()),
    };
    Ok(by_device.into_iter().map(device).collect())
}

fn check_devices(count: usize) -> Result<(), Error> {
    if count > MOST_DEVICES { Err(Error::OverLimit(format!("{MOST_DEVICES} devices"))) } else { Ok(()) }
}

fn live_stacks(segments: &[Segment], stacks: &mut Stacks) -> Result<Vec<LiveStack>, Error> {
    let mut by_stack: BTreeMap<StackId, (u64, u64)> = BTreeMap::new();
    let blocks = segments.iter().flat_map(|segment| &segment.blocks);
    for block in blocks.filter(|block| block.state == State::Allocated) {
        let (bytes, blocks) = by_stack.entry(stacks.identify(block.frames)?).or_default();
        *bytes = bytes.saturating_add(block.size);
        *blocks += 1;
    }
    let mut live: Vec<LiveStack> = by_stack
        .into_iter()
        .map(|(stack, (bytes, blocks))| LiveStack { bytes, blocks, allocated_at: stacks.stack(stack) })
        .collect();
    live.sort_by_key(|stack| std::cmp::Reverse(stack.bytes));
    Ok(live)
}

fn out_of_memory(device: u64, events: &[Event]) -> Option<String> {
    let mut failures = events.iter().filter(|event| event.action == Action::OutOfMemory);
    let last = failures.next_back()?;
    Some(format!(
        "{} ran out of memory {}, last when asked for {}.",
        device_name(device),
        counted(failures.count() as u64 + 1, "time"),
        bytes(last.size),
    ))
}

pub(crate) fn device_name(device: u64) -> String {
    format!("cuda:{device}")
}

/// JSON cannot share frames, so every stack of a large snapshot would make it larger than the pickle.
pub(crate) fn largest_only<S: Serializer>(
    stacks: &[impl Serialize],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(stacks.iter().take(MOST_STACKS_IN_JSON))
}
