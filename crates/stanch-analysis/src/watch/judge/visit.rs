//! What a short visit cannot tell, and a whole life can.

use super::{Growth, Judge, Judgement};
use crate::report::{Harmless, Unclear};
use crate::watch::pattern;
use crate::watch::policy::{FEWEST_GAINS, LARGE};

impl Judge<'_> {
    /// In a whole life, a holder that gains once and then no more was being set up. A visit has no set-up, so
    /// there it may as well be a leak whose gains are further apart than the visit is long.
    pub(super) fn stopped_in_visit(&self) -> Judgement {
        self.lone_gain().map_or(Judgement::Harmless(Harmless::Stopped), |growth| {
            Judgement::Unclear(growth, Unclear::FewGains)
        })
    }

    /// Gains that are too few to show a pace, and that left the level much higher for good.
    fn lone_gain(&self) -> Option<Growth> {
        let (timeline, births, end) = (self.with.timeline, self.births(), self.last_row());
        let main = pattern::without_strays(&births);
        let (first, last) = (main.first()?.row, main.last()?.row);
        // A buffer that is made anew has only the difference to show for its birth.
        let floors = timeline.floors(end);
        let risen = (floors[last] - floors[first.saturating_sub(1)]).min(pattern::total(main));
        // A batch in flight at the end raises the last floors too, but others have come and gone before it.
        let swings = timeline.falls(0..=end).filter(|&fall| fall >= risen / 2).count();
        (main.len() < FEWEST_GAINS && risen >= LARGE && swings < FEWEST_GAINS).then_some(Growth {
            rate: risen as f64 / timeline.ticks().max(1) as f64,
            stage: None,
            total_bytes: risen,
            rows: (first, last),
        })
    }
}
