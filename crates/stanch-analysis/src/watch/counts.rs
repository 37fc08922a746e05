//! Descriptors and threads that keep rising.
//!
//! Their count is judged as the bytes of one holder would be, on a timeline whose level is that count. So
//! the same rules excuse a pool that has filled, a sawtooth and a stage of loading. No capture is needed for
//! that. The looks only say which objects own the descriptors, and whether their holder has a bound.

use stanch_heap::names::Bound;
use stanch_heap::resources::Resource;
use stanch_heap::stores::Lookout;

use super::assessment::{Assessment, Leak};
use super::history::{self, Look};
use super::judge::{self, Circumstances, Growth, Judgement};
use super::policy::{BYTES_A_THREAD, FEWEST_COUNTED, FEWEST_GAINS, MANY_COUNTED, MATERIAL, MINOR_SHARE};
use super::timeline::Timeline;
use crate::explain::{Gains, Suspect, unowned};
use crate::report::{Count, Doubt, Finding, HeldBy, Note};

/// What one weighs on that timeline, so that the fewest that matter are as much as the bytes that do.
const WEIGHT: u64 = MATERIAL / FEWEST_COUNTED;

/// The threads that a process has gained. Their own memory stands or falls with them.
pub struct NewThreads {
    count: u64,
    last_row: usize,
}

impl NewThreads {
    pub fn of(timeline: &Timeline) -> Option<Self> {
        let (counted, end) =
            (timeline.with_levels(|row| row.counts.threads.into()), timeline.last_working_row());
        let floors = counted.floors(end);
        let (count, last_row) =
            (floors[end] - floors[0], floors.partition_point(|&floor| floor < floors[end]));
        (count >= FEWEST_COUNTED).then_some(Self { count, last_row })
    }

    /// Whether a holder gained no longer than they came, and no more than they need.
    pub fn explain(&self, suspect: &Suspect, growth: &Growth) -> bool {
        // A thread sets itself up a moment after it has been started.
        growth.rows.1 <= self.last_row + FEWEST_GAINS
            && growth.total_bytes <= self.count * BYTES_A_THREAD
            && !suspect.in_own_variable
    }
}

/// `with` is the process's own, and `limit` is the most that it may have.
pub fn assess(
    resource: Resource,
    limit: u64,
    looks: &[Look],
    with: &Circumstances,
    assessment: &mut Assessment,
) {
    let timeline = with.timeline.with_levels(|row| row.counts.of(resource) * WEIGHT);
    let end = last_row_with_them(resource, with.timeline);
    let floors = timeline.floors(end);
    let gained = (floors[end] - floors[0]) / WEIGHT;
    if gained < FEWEST_COUNTED {
        return;
    }
    let owner = owner(resource, looks, &timeline, &floors);
    let rises = (1..=end).map(|row| (timeline.rows[row].epoch, floors[row] - floors[row - 1]));
    let gains =
        Gains { by_epoch: rises.filter(|rise| rise.1 > 0).collect(), is_in_frame: true, ..Gains::default() };
    // The holder's length is that of its look, and has risen with the count since.
    let bound = owner.and_then(|owner| {
        let bound = owner.bound?;
        Some(Bound { length: (bound.length * gained / owner.gains.descriptors).max(1), ..bound })
    });
    let has_unread_bound = owner.is_some_and(|owner| owner.has_unread_bound);
    let suspect = Suspect { gains, largest_item: WEIGHT, bound, has_unread_bound, ..Suspect::default() };
    let look = [Look {
        after: timeline.rows[0].epoch,
        epoch: timeline.rows[end].epoch,
        event_loops_ended: 0,
        suspects: vec![suspect].into(),
    }];
    let available = limit.saturating_sub(floors[end] / WEIGHT).saturating_mul(WEIGHT);
    // A pool opens all of its connections at once at any time of a life, so a visit changes nothing here.
    let with = Circumstances { timeline: &timeline, available, is_visit: false, ..*with };
    match judge::judge(&history::histories(&look)[0], &with) {
        Judgement::Leak(growth) | Judgement::Unclear(growth, _) if is_set_up(&growth, &with) => {}
        Judgement::Leak(growth) => add_leak(resource, growth, owner, !looks.is_empty(), assessment),
        Judgement::Unclear(growth, reason) => assessment.doubts.push(Doubt::UnclearCount {
            resource,
            gained: growth.total_bytes / WEIGHT,
            reason,
        }),
        Judgement::Bounded(..) | Judgement::Tolerated(_) | Judgement::Harmless(_) => {}
    }
}

/// Files that close only because their frame ends were not released. A thread that ends has done so itself.
fn last_row_with_them(resource: Resource, timeline: &Timeline) -> usize {
    let frame_ends = timeline.frame_ends.iter().filter(|_| resource == Resource::Descriptors);
    let ends = frame_ends.map(|&(epoch, _)| timeline.row_of(epoch)).chain([timeline.last_working_row()]);
    ends.max_by_key(|&row| timeline.rows[row].counts.of(resource)).unwrap_or(0)
}

/// The holder that had most of the descriptors in the latest look in which any did.
fn owner<'a>(
    resource: Resource,
    looks: &'a [Look],
    timeline: &Timeline,
    floors: &[u64],
) -> Option<&'a Suspect> {
    looks.iter().rev().filter(|_| resource == Resource::Descriptors).find_map(|look| {
        let floor = |epoch| floors[timeline.row_of(epoch).min(floors.len() - 1)] / WEIGHT;
        let gained = (floor(look.epoch) - floor(look.after)).max(FEWEST_COUNTED / 2);
        let most = look.suspects.list.iter().max_by_key(|suspect| suspect.gains.descriptors)?;
        (2 * most.gains.descriptors > gained).then_some(most)
    })
}

/// A server starts its workers in a loop, and may then only wait. No work follows, but it is no leak.
fn is_set_up(growth: &Growth, with: &Circumstances) -> bool {
    let seconds = |row: usize| with.timeline.rows[row].idle_machine_seconds();
    let (first, last) = (seconds(growth.rows.0), seconds(growth.rows.1));
    !with.is_function
        && growth.total_bytes < MANY_COUNTED * WEIGHT
        && last - first < MINOR_SHARE * (with.timeline.now().idle_machine_seconds() - first)
}

fn add_leak(
    resource: Resource,
    growth: Growth,
    owner: Option<&Suspect>,
    has_looked: bool,
    to: &mut Assessment,
) {
    let count = Count { resource, per_step: growth.rate / WEIGHT as f64, total: growth.total_bytes / WEIGHT };
    let of_owner =
        to.leaks.iter().position(|it| owner.is_some_and(|owner| it.finding.can_merge_with(&owner.finding)));
    let of_owner = of_owner.map(|index| to.leaks.remove(index).finding);
    let (bytes, total_bytes) =
        of_owner.as_ref().map_or((0, 0), |finding| (finding.bytes, finding.total_bytes));
    let (finding, lookout) = match owner {
        Some(owner) => {
            let cause = owner.finding.cause.as_str();
            to.notes.retain(|note| !matches!(note, Note::WithinTolerance { cause: own, .. } if own == cause));
            to.doubts
                .retain(|doubt| !matches!(doubt, Doubt::UnclearHolder { cause: own, .. } if own == cause));
            (of_owner.unwrap_or_else(|| owner.finding.clone()), owner.lookout.clone())
        }
        None if has_looked || resource == Resource::Threads => (unowned(resource), None),
        None => (Finding { held_by: HeldBy::Unknown, ..unowned(resource) }, None),
    };
    to.leaks.push(Leak {
        finding: Finding { bytes, total_bytes, count: Some(count), ..finding },
        growth: Some(Growth { rate: bytes as f64, total_bytes, ..growth }),
        lookout: lookout.or(Some(Lookout::Resource(resource))),
    });
}
