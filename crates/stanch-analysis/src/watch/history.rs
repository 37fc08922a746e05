//! Follows each holder from one capture to the next.

use stanch_heap::names::Bound;

use super::policy::FEWEST_GAINS;
use crate::explain::{Gains, Suspect, Suspects};
use crate::report::HeldBy;

/// A capture that was asked about growth, and answered.
pub struct Look {
    /// It covers what was born after the one epoch, and was taken at the end of the other.
    pub after: u16,
    pub epoch: u16,
    /// How many event loops had stopped by then, and so may have had their tasks cancelled.
    pub event_loops_ended: usize,
    pub suspects: Suspects,
}

#[derive(Clone, Copy)]
pub struct Sighting<'a> {
    pub look: &'a Look,
    pub suspect: &'a Suspect,
}

/// What became of a holder's items between two sightings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// The old ones stayed, and new ones joined them.
    Accumulated,
    /// Most went, or the oldest did.
    Replaced,
    Neither,
}

pub struct History<'a> {
    /// Oldest first, and never empty.
    pub sightings: Vec<Sighting<'a>>,
    /// The looks that did not find it, though it had been there and would have been listed.
    pub absences: Vec<&'a Look>,
    /// It may have had its older items from another holder, whose history tells of them.
    pub inherited_until: u16,
    /// The epoch of the look before its first sighting.
    pub unseen_at: Option<u16>,
    /// A later look found no gains of its.
    pub is_superseded: bool,
    /// The other holders in its latest look whose gains raised the level, as a full queue's do not.
    pub rivals: Vec<&'a Gains>,
}

impl<'a> Sighting<'a> {
    pub fn gains(&self) -> &'a Gains {
        &self.suspect.gains
    }

    /// With the items that are too old to be dated.
    pub fn size(&self) -> u64 {
        self.gains().bytes() + self.gains().older
    }

    pub fn is_one_block(&self) -> bool {
        !self.gains().is_repeated() || self.gains().tables > self.size() / 2
    }

    /// What it had that was born after this epoch. Its last epoch's items may have been only in flight.
    fn settled_after(&self, epoch: u16) -> u64 {
        self.gains().between(epoch, self.look.epoch.saturating_sub(1))
    }

    pub fn change_until(&self, later: &Sighting) -> Change {
        let (after, settled) = (later.look.after.max(self.look.after), self.look.epoch.saturating_sub(1));
        let older = |sighting: &Sighting| {
            if self.look.after == later.look.after { sighting.gains().older } else { 0 }
        };
        // The size of older items is an estimate from the young ones, so only a large fall counts.
        let lost_older = older(self).saturating_sub(older(later) + older(later) / 16);
        let had = self.settled_after(after);
        let lost = had.saturating_sub(later.gains().between(after, settled)) + lost_older;
        // An item that is replaced in every step is in flight at both looks, and is no gain.
        let in_flight =
            |sighting: &Sighting, epoch: u16| sighting.gains().between(epoch.saturating_sub(1), epoch);
        let gone = in_flight(self, self.look.epoch).saturating_sub(in_flight(later, self.look.epoch));
        let replaced = gone.min(in_flight(later, later.look.epoch));
        let new = later.gains().between(self.look.epoch, u16::MAX).saturating_sub(replaced);
        let has_lost_all = self.size() >= FEWEST_GAINS as u64 * self.suspect.largest_item
            && self.gains().between(after, u16::MAX) > 0
            && later.gains().older + later.gains().between(after, self.look.epoch) == 0;
        if has_lost_all || (had > 0 && (lost > had / 2 || self.has_lost_oldest(later, after))) {
            Change::Replaced
        } else if had > 0 && new > 2 * lost {
            Change::Accumulated
        } else {
            Change::Neither
        }
    }

    /// A queue or a cache drops its oldest items first, which shows long before most have gone.
    fn has_lost_oldest(&self, later: &Sighting, after: u16) -> bool {
        const SHARE: u64 = 16;
        let oldest = self.gains().by_epoch.iter().filter(|(epoch, _)| *epoch > after);
        let (enough, mut bytes) = (self.settled_after(after) / SHARE, 0);
        let end = oldest.enumerate().find(|(index, gain)| {
            bytes += gain.1;
            *index >= 2 && bytes >= enough
        });
        end.is_some_and(|(_, &(end, _))| {
            end < self.look.epoch && later.gains().between(after, end) < bytes / 8
        })
    }

    /// Whether its items are tasks that were still waiting when their event loop stopped, before this later look.
    fn outlasted_event_loop(&self, later: &Look) -> bool {
        self.gains().has_coroutines && self.look.event_loops_ended < later.event_loops_ended
    }

    /// What cancelled tasks leave behind is the start of another history, and no sign that the holder drops items.
    fn was_cancelled_by(&self, later: &Sighting) -> bool {
        self.outlasted_event_loop(later.look) && self.change_until(later) == Change::Replaced
    }

    /// Whether the items that it has from an earlier holder are merely on their way out. A cycle keeps them until
    /// the next collection. And a destructor may let other threads run, so a look can come when a frame's variables
    /// are half freed. What is left then would pass for a holder that had stopped gaining, or dropped its items.
    fn is_remains_of(&self, earlier: &Sighting) -> bool {
        let is_cycle = |sighting: &Sighting| sighting.suspect.finding.held_by == HeldBy::Cycle;
        (is_cycle(self) && !is_cycle(earlier)) || (earlier.gains().is_in_frame && self.gains().is_loose)
    }

    /// Whether a holder with another name has the same bytes from the same epochs.
    fn has_items_of(&self, earlier: &Sighting) -> bool {
        let after = self.look.after.max(earlier.look.after);
        let own = |epoch: u16| {
            self.gains()
                .by_epoch
                .binary_search_by_key(&epoch, |gain| gain.0)
                .map_or(0, |index| self.gains().by_epoch[index].1)
        };
        let theirs = earlier.gains().by_epoch.iter().filter(|(epoch, _)| *epoch > after);
        let shared: u64 = theirs.map(|&(epoch, bytes)| bytes.min(own(epoch))).sum();
        let larger =
            self.gains().between(after, earlier.look.epoch).max(earlier.gains().between(after, u16::MAX));
        earlier.gains().is_repeated() && 2 * shared > larger
    }
}

impl<'a> History<'a> {
    pub fn latest(&self) -> Sighting<'a> {
        self.sightings[self.sightings.len() - 1]
    }

    /// A frame's variable says where it was gained, and is not improved by what took it over at the
    /// end. A look that had no time to record stacks may lack what an earlier one had.
    pub fn best_described(&self) -> &'a Suspect {
        let rank = |sighting: &&Sighting| {
            (
                sighting.gains().is_repeated(),
                sighting.gains().is_in_frame,
                !sighting.suspect.finding.allocated_at.is_empty(),
            )
        };
        let large = self
            .sightings
            .iter()
            .filter(|sighting| sighting.gains().bytes() >= self.latest().gains().bytes() / 8);
        large.max_by_key(rank).map_or(self.latest().suspect, |sighting| sighting.suspect)
    }

    /// A stale pointer may hide from one look the container that has the limit. An earlier look at about the
    /// same items then speaks for it.
    pub fn bound(&self) -> Option<Bound> {
        let size = self.latest().size();
        let alike = self.sightings.iter().rev().take_while(|it| it.size() >= size - size / 8);
        alike.filter_map(|sighting| sighting.suspect.bound).next()
    }

    /// Whether it has the items that `earlier` had when that was last seen, and did not have them then.
    pub fn is_heir_of(&self, earlier: &History) -> bool {
        let (own, theirs) = (self.latest(), earlier.latest());
        let had_them =
            |sighting: &Sighting| sighting.look.epoch == theirs.look.epoch && sighting.has_items_of(&theirs);
        own.look.epoch > theirs.look.epoch
            && own.has_items_of(&theirs)
            && !self.sightings.iter().any(had_them)
    }

    /// Whether it goes with a frame, as tasks do with that of their event loop. After that frame, a stale pointer may
    /// be the best path for a moment.
    pub fn was_in_frame(&self) -> bool {
        self.sightings.iter().any(|sighting| sighting.gains().is_in_frame)
            || self.gone_by().is_some_and(|look| self.latest().outlasted_event_loop(look))
    }

    /// The first look that missed it after its latest sighting.
    pub fn gone_by(&self) -> Option<&'a Look> {
        self.absences.iter().copied().find(|look| look.epoch > self.latest().look.epoch)
    }

    /// The largest size from which it has been seen to fall.
    pub fn peak_before_shrinking(&self) -> Option<u64> {
        let sizes = self.sightings.windows(2).map(|pair| (pair[0].size(), pair[1].size()));
        sizes.filter(|&(earlier, later)| later < earlier - earlier / 8).map(|(earlier, _)| earlier).max()
    }

    /// Whether its new items take the place of old ones, so that they leave the level as it is.
    fn is_full_queue(&self) -> bool {
        let is_at_bound = self.bound().is_some_and(|bound| bound.length >= bound.limit);
        // One that has gone with its frame was no less steady until then.
        let is_steady = !self.has_been_absent() && self.peak_before_shrinking().is_none();
        self.latest().gains().is_repeated() && (is_at_bound || (self.has_dropped_items() && is_steady))
    }

    /// A stale pointer may lead one look to charge its items to another. The next then shows that it has them still.
    fn drop_false_absences(&mut self) {
        let kept =
            self.sightings.windows(2).filter(|pair| pair[0].change_until(&pair[1]) == Change::Accumulated);
        for pair in kept {
            self.absences.retain(|look| !(pair[0].look.epoch..pair[1].look.epoch).contains(&look.epoch));
        }
    }

    fn has_been_absent(&self) -> bool {
        self.absences.iter().any(|look| look.epoch < self.latest().look.epoch)
    }

    fn has_dropped_items(&self) -> bool {
        self.has_been_absent()
            || self.sightings.windows(2).any(|pair| pair[0].change_until(&pair[1]) == Change::Replaced)
    }

    /// Its bytes by birth. What a look no longer covers is taken from the last that did.
    pub fn births(&self) -> Vec<(u16, u64)> {
        let (mut births, mut covered_from) = (Vec::new(), u16::MAX);
        let has_accumulated = |pair: &[Sighting]| pair[0].change_until(&pair[1]) == Change::Accumulated;
        let has_kept_older = !self.has_dropped_items()
            && (self.latest().gains().older > 0
                || self.sightings.rchunks_exact(2).next().is_some_and(has_accumulated));
        let reach = if has_kept_older { self.sightings.len() } else { 1 };
        for sighting in self.sightings.iter().rev().take(reach) {
            let own = sighting.gains().by_epoch.iter().copied().filter(|&(epoch, _)| epoch <= covered_from);
            births.splice(..0, own);
            covered_from = covered_from.min(sighting.look.after);
        }
        births.retain(|&(epoch, _)| epoch > self.inherited_until);
        births
    }
}

/// `looks` are in order of time.
pub fn histories(looks: &[Look]) -> Vec<History<'_>> {
    let mut histories: Vec<History> = Vec::new();
    for (index, look) in looks.iter().enumerate() {
        let mut strangers = Vec::new();
        for suspect in &look.suspects.list {
            let is_same = |history: &&mut History| {
                history.latest().look.epoch < look.epoch
                    && history
                        .sightings
                        .iter()
                        .any(|seen| seen.suspect.finding.can_merge_with(&suspect.finding))
                    && !history.latest().was_cancelled_by(&Sighting { look, suspect })
            };
            match histories.iter_mut().find(is_same) {
                Some(history) => history.sightings.push(Sighting { look, suspect }),
                None => strangers.push(Sighting { look, suspect }),
            }
        }
        let previous = index.checked_sub(1).map(|index| looks[index].epoch);
        for stranger in strangers {
            let was_its = |history: &&mut History| {
                Some(history.latest().look.epoch) == previous && stranger.has_items_of(&history.latest())
            };
            let inherited_until = match histories.iter_mut().find(was_its) {
                // The best path to the same items may change.
                Some(history) if !stranger.is_remains_of(&history.latest()) => {
                    history.sightings.push(stranger);
                    continue;
                }
                Some(history) => history.latest().look.epoch,
                None => 0,
            };
            histories.push(History {
                sightings: vec![stranger],
                absences: Vec::new(),
                inherited_until,
                unseen_at: previous,
                is_superseded: false,
                rivals: Vec::new(),
            });
        }
        for history in &mut histories {
            history.is_superseded = history.latest().look.epoch < look.epoch;
            let gains = history.latest().gains();
            if history.is_superseded
                && gains.tables + gains.between(look.after, u16::MAX)
                    > 2 * look.suspects.largest_omitted + gains.bytes() / 2
            {
                history.absences.push(look);
            }
        }
    }
    histories.iter_mut().for_each(History::drop_false_absences);
    add_rivals(&mut histories);
    histories
}

fn add_rivals(histories: &mut [History]) {
    let raisers = histories.iter().filter(|history| !history.is_full_queue());
    let raisers: Vec<_> = raisers.flat_map(|history| history.sightings.iter().copied()).collect();
    for history in histories {
        let own = history.latest();
        let is_rival = |other: &&Sighting| {
            other.look.epoch == own.look.epoch && !std::ptr::eq(other.suspect, own.suspect)
        };
        history.rivals = raisers.iter().filter(is_rival).map(Sighting::gains).collect();
    }
}
