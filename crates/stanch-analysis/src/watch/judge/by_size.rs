//! Growth that shows only in a holder's size from look to look.

use super::{Judge, Rising};
use crate::report::Unclear;
use crate::watch::history::{Change, Sighting};
use crate::watch::pattern::{self};
use crate::watch::policy::{FARTHEST_BEYOND_LOOK, FEWEST_GAINS, FEWEST_STEPS, JITTER, LONGER_THAN_BEFORE};

impl Judge<'_> {
    /// For a holder whose items do not show its age: one block that is made anew as it grows, or a
    /// queue that falls behind. Its size must rise from capture to capture, and the level says when.
    pub(super) fn by_size(&self, end: usize) -> Option<Rising> {
        let timeline = self.with.timeline;
        let (floors, sightings) = (self.own_floors(end), &self.history.sightings);
        let start = timeline.row_of(self.latest.look.after).min(end);
        let floor_at = |sighting: &Sighting| floors[self.row_of(sighting)];
        let has_grown = |earlier: &Sighting, later: &Sighting| {
            let gain = later.size().saturating_sub(earlier.size());
            let was_kept = floor_at(earlier) - floors[start] >= earlier.gains().bytes() / 2;
            gain >= JITTER.max(earlier.size() / 8)
                && (gain / 2..=2 * gain).contains(&(floor_at(later) - floor_at(earlier)))
                && was_kept
        };
        // What has shrunk before must since have become far larger than it ever was.
        if self
            .history
            .peak_before_shrinking()
            .is_some_and(|peak| self.latest.size() as f64 <= LONGER_THAN_BEFORE * peak as f64)
        {
            return None;
        }
        let mut chain = vec![self.latest];
        for earlier in sightings.iter().rev().skip(1).take_while(|earlier| self.row_of(earlier) >= start) {
            let later = chain[chain.len() - 1];
            let is_close = self.work_between(self.row_of(earlier), self.row_of(&later))
                < self.with.work[self.row_of(&later)] / 8.0;
            // A buffer that doubles keeps its size for ever longer.
            let is_between_doublings = earlier.size() == later.size() && later.is_one_block();
            if has_grown(earlier, &later) {
                chain.push(*earlier);
            } else if !is_close && !is_between_doublings {
                break;
            }
        }
        let is_alone = sightings.len() == 1
            && self.latest.size() >= JITTER
            && floors[end] - floors[start] <= FARTHEST_BEYOND_LOOK * self.latest.size()
            && self.latest.is_one_block()
            && self.explains(
                floors[self.row_of(&self.latest).saturating_sub(FEWEST_GAINS).max(start)] - floors[start],
            );
        if chain.len() < 2 && !is_alone {
            return None;
        }
        let gains = pattern::rises(&floors, start);
        let (window, doubt) = self.lasting(&gains, end, false).ok()?;
        if chain.len() < 2 && timeline.may_be_last_swing(window.after, window.bytes, self.with.work) {
            return None;
        }
        // A cache whose entries expire holds more when the machine happens to run faster, but not twice as much.
        let has_replaced = |pair: &&[Sighting]| {
            // After such a fall it may have been emptied, and be smaller than it was in between.
            let mut falls = timeline.falls(self.row_of(&pair[1])..=self.row_of(&pair[0]));
            pair[1].change_until(&pair[0]) == Change::Replaced && falls.all(|fall| fall < pair[0].size())
        };
        let has_doubled_while_replacing = chain
            .windows(2)
            .rfind(has_replaced)
            .is_some_and(|first| self.latest.size() >= 2 * first[0].size());
        let doubt = doubt.or(match () {
            // A buffer of random size is larger in the second of two looks half of the time.
            _ if self.latest.is_one_block()
                && (chain.len() < 3 || self.is_last_swing(&chain[1], &floors)) =>
            {
                Some(Unclear::SeenOnce)
            }
            _ if self.latest.is_one_block() || has_doubled_while_replacing => None,
            _ => Some(Unclear::StillReplacing),
        });
        Some(Rising { gains, window, doubt, tables: 0 })
    }

    /// Whether most of its gain since an earlier sighting shows only in the last few floors, of a level that swings.
    fn is_last_swing(&self, earlier: &Sighting, floors: &[u64]) -> bool {
        let after = floors.len().saturating_sub(FEWEST_STEPS as usize);
        let late = floors[floors.len() - 1] - floors[after];
        2 * late >= self.latest.size() - earlier.size()
            && self.with.timeline.may_be_last_swing(after, late, self.with.work)
    }

    /// Whether it is the likeliest reason for such a rise, among all that its look found.
    fn explains(&self, risen: u64) -> bool {
        let others = self.latest.look.suspects.list.iter().filter(|other| other.gains.is_repeated());
        let by_others: u64 = others
            .filter(|other| !std::ptr::eq(*other, self.latest.suspect))
            .map(|other| other.gains.bytes())
            .sum();
        (risen / 2..=4 * risen).contains(&self.latest.gains().bytes()) && by_others < risen / 2
    }
}
