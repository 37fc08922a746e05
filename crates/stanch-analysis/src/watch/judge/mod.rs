//! The verdict on one holder, as a pure function of its history and its process's timeline.
//!
//! The questions, in order:
//!
//! 1. Was it emptied? Going with its frame or its process does not count.
//! 2. Does it replace its old items? Then only its size over several captures can show a leak.
//! 3. Otherwise the births of its items say when it gained. Did that go on to the end, or to the end
//!    of a stage that only shorter work followed?
//! 4. Was it really gaining, and not replacing? A second capture or the level must agree.
//! 5. Is it excused: by a bound, by the collector, or by the tolerance?

mod by_size;
mod confirm;
mod visit;
mod weigh;

use super::history::{Change, History, Sighting};
use super::pattern::{self, Gain, Pattern, Window};
use super::policy::{
    CLEARLY_LONGER, LONGER_THAN_BEFORE, MINOR_SHARE, PAUSES_WHILE_GAINING, STRAY_SHARE, WIND_DOWN_SECONDS,
};
use super::timeline::{Row, Timeline};
use crate::report::{Harmless, Unclear};

/// When another process of the run was taking steps, by the clock of the one that is judged.
pub type Stint = std::ops::Range<f64>;

pub struct Circumstances<'a> {
    pub timeline: &'a Timeline,
    /// The work by the end of each row.
    pub work: &'a [f64],
    pub stints: &'a [Stint],
    pub is_function: bool,
    /// The timeline is a stretch from the middle of a life, and has no set-up.
    pub is_visit: bool,
    /// Another holder of the process leaks, which explains a little book-keeping beside it.
    pub is_beside_leak: bool,
    pub is_collector_on: bool,
    /// The user's, if one was given.
    pub tolerance: Option<u64>,
    /// Bytes that are left where the holder's memory lies.
    pub available: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Judgement {
    Leak(Growth),
    /// With the bytes that it will have when it is full.
    Bounded(Growth, u64),
    Tolerated(Growth),
    Unclear(Growth, Unclear),
    Harmless(Harmless),
}

impl Judgement {
    pub fn growth(self) -> Option<Growth> {
        match self {
            Self::Leak(growth)
            | Self::Bounded(growth, _)
            | Self::Tolerated(growth)
            | Self::Unclear(growth, _) => Some(growth),
            Self::Harmless(_) => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Growth {
    /// Bytes a step of `stage`, or bytes a tick when that is None.
    pub rate: f64,
    pub stage: Option<usize>,
    pub total_bytes: u64,
    /// The rows of its first gain and its last.
    pub rows: (usize, usize),
}

/// A holder that may be leaking: its gains, which of them were judged, and any doubt so far.
struct Rising {
    gains: Vec<Gain>,
    window: Window,
    doubt: Option<Unclear>,
    /// The bytes of its tables, unless the gains count those.
    tables: u64,
}

pub fn judge(history: &History, circumstances: &Circumstances) -> Judgement {
    let judge = Judge { history, latest: history.latest(), with: circumstances };
    if judge.latest.gains().is_garbage && circumstances.is_collector_on {
        return Judgement::Harmless(Harmless::LateGarbage);
    }
    match judge.rising() {
        Ok(rising) => judge.weigh(&rising),
        Err(Harmless::Stopped) if circumstances.is_visit => judge.stopped_in_visit(),
        Err(harmless) => Judgement::Harmless(harmless),
    }
}

struct Judge<'a> {
    history: &'a History<'a>,
    latest: Sighting<'a>,
    with: &'a Circumstances<'a>,
}

impl Judge<'_> {
    fn row_of(&self, sighting: &Sighting) -> usize {
        self.with.timeline.row_of(sighting.look.epoch)
    }

    fn last_row(&self) -> usize {
        self.with.timeline.rows.len() - 1
    }

    fn work_between(&self, from: usize, to: usize) -> f64 {
        self.with.work[to] - self.with.work[from]
    }

    fn work_in_steps(&self, rows: std::ops::RangeInclusive<usize>) -> f64 {
        let stepped = rows.skip(1).filter(|&row| self.with.timeline.is_stepped(row));
        stepped.map(|row| self.work_between(row - 1, row)).sum()
    }

    /// The work from this row to the end, without the winding down.
    fn work_after(&self, row: usize) -> f64 {
        (self.work_until_exit(row) - WIND_DOWN_SECONDS).max(self.work_in_steps(row..=self.last_row()))
    }

    fn work_until_exit(&self, row: usize) -> f64 {
        self.work_between(row, self.with.timeline.last_working_row().max(row))
    }

    fn rising(&self) -> Result<Rising, Harmless> {
        let end = self.end_of_life()?;
        let births = self.births();
        if self.replaces(&births) {
            return self.by_size(end).ok_or(Harmless::Replaced);
        }
        match self.by_births(births, end) {
            Err(harmless) if harmless == Harmless::Replaced || self.latest.is_one_block() => {
                self.by_size(end).ok_or(harmless)
            }
            settled => settled,
        }
    }

    fn births(&self) -> Vec<Gain> {
        let mut gains: Vec<Gain> = Vec::new();
        for (epoch, bytes) in self.history.births().into_iter().filter(|&(_, bytes)| bytes > 0) {
            let row = self.with.timeline.row_of(epoch);
            match gains.last_mut().filter(|last| last.row == row) {
                Some(last) => last.bytes += bytes,
                None => gains.push(Gain { row, bytes }),
            }
        }
        gains
    }

    /// The last row in which it still had its items.
    fn end_of_life(&self) -> Result<usize, Harmless> {
        let (timeline, seen) = (self.with.timeline, self.row_of(&self.latest));
        let gone_by = self.history.gone_by().map(|look| timeline.row_of(look.epoch));
        let without_it = self.level_with_it().saturating_sub(self.latest.gains().bytes() / 2);
        let fall = (seen + 1..=gone_by.unwrap_or(self.last_row()))
            .find(|&row| timeline.rows[row].lowest_level() < without_it);
        // With no capture to say so, only a fall that is not mere noise shows that it went.
        let is_sure = gone_by.is_some() || self.dominates_level();
        let Some(gone) = fall.filter(|_| is_sure).or(gone_by) else { return Ok(self.last_row()) };
        let end = (gone - 1).max(seen);
        if gone_by.is_some() && !self.history.was_in_frame() {
            return Err(Harmless::Emptied);
        }
        let first = self.latest.gains().by_epoch.first().map_or(seen, |gain| timeline.row_of(gain.0));
        let stage_went_on = timeline.last_step_of(timeline.rows[seen].stage).filter(|&last| last > gone);
        match stage_went_on {
            Some(last) if self.work_between(gone, last) > MINOR_SHARE * self.work_between(first, end) => {
                Err(Harmless::Emptied)
            }
            _ => Ok(end),
        }
    }

    /// The level at its latest sighting. A look in the middle of a step sees temporaries too, whose going
    /// is no fall of this holder's, so this goes back to its latest gain.
    fn level_with_it(&self) -> u64 {
        let (timeline, gains, seen) = (self.with.timeline, self.latest.gains(), self.row_of(&self.latest));
        let newest = gains.by_epoch.last().filter(|_| !self.latest.is_one_block());
        let since = newest.map_or(&[][..], |gain| &timeline.rows[timeline.row_of(gain.0).min(seen)..=seen]);
        since.iter().map(Row::lowest_level).min().unwrap_or(timeline.rows[seen].level())
    }

    /// Whether it has most of the longest climb that the level made, in the stage of its latest gains and
    /// until its latest sighting. A list is often made during set-up, whose climb is others'.
    fn dominates_level(&self) -> bool {
        let (timeline, gains) = (self.with.timeline, self.latest.gains());
        let births = self.births();
        let newest = pattern::without_strays(&births).last().map_or(0, |gain| gain.row);
        let start =
            timeline.rows_of(timeline.rows[newest].stage).start.max(timeline.row_of(self.latest.look.after));
        let earlier = gains.between(0, timeline.rows[start].epoch.saturating_sub(1));
        2 * (gains.bytes() - earlier) >= timeline.longest_climb(start..=self.row_of(&self.latest))
    }

    /// Whether it has dropped its items before, and not gone on for much longer since.
    fn replaces(&self, births: &[Gain]) -> bool {
        let timeline = self.with.timeline;
        let first_birth =
            |sighting: &Sighting| sighting.gains().by_epoch.first().map(|gain| timeline.row_of(gain.0));
        let life = |sighting: &Sighting, gone_by: u16| {
            Some(self.work_between(first_birth(sighting)?, timeline.row_of(gone_by)))
        };
        let lives = self.history.sightings.windows(2).filter_map(|pair| {
            let mut between = self
                .history
                .absences
                .iter()
                .map(|look| look.epoch)
                .filter(|&epoch| pair[0].look.epoch < epoch && epoch < pair[1].look.epoch);
            let is_replaced = pair[0].change_until(&pair[1]) == Change::Replaced;
            life(&pair[0], between.next().or(is_replaced.then_some(pair[1].look.epoch))?)
        });
        let kept = pattern::without_strays(births);
        let age = kept
            .first()
            .zip(kept.last())
            .map_or(0.0, |(oldest, newest)| self.work_between(oldest.row, newest.row));
        lives.reduce(f64::max).is_some_and(|longest| age <= LONGER_THAN_BEFORE * longest)
    }

    fn by_births(&self, mut gains: Vec<Gain>, mut end: usize) -> Result<Rising, Harmless> {
        let (timeline, seen) = (self.with.timeline, self.row_of(&self.latest));
        let (seen_gains, mut is_cut_short) = (gains.clone(), false);
        let has_later_word = self.history.is_superseded && self.history.gone_by().is_none();
        if seen < end && !has_later_word {
            // Nothing but the level tells what it did after the last capture. What gains in steps has not
            // gained where none was taken, whatever other threads did.
            let gains_in_steps = gains.last().is_some_and(|last| timeline.is_stepped(last.row));
            let mut rises = pattern::rises(&timeline.floors(end), seen);
            rises.retain(|rise| !gains_in_steps || timeline.is_stepped(rise.row));
            match (self.outlived_look(&gains, &rises), self.dominates_level()) {
                (true, true) => gains.extend(rises),
                (true, false) => (end, is_cut_short) = (seen, !self.history.is_superseded),
                (false, _) => {}
            }
        }
        // Its latest items may still be with the holder that hands them on.
        if let Some(newest) = gains.last().map(|gain| gain.row).filter(|&row| row < end && !has_later_word)
            && self.work_between(newest, end) < PAUSES_WHILE_GAINING * self.longest_delay()
        {
            (end, is_cut_short) = (newest, true);
        }
        let (window, mut doubt) = self.lasting(&gains, end, is_cut_short)?;
        let seen_window =
            Window { last: window.last.min(seen), bytes: bytes_in(&seen_gains, window), ..window };
        let whole = Window { after: seen_gains[0].row, last: seen, bytes: pattern::total(&seen_gains[1..]) };
        let evidence = if seen_window.last > seen_window.after { seen_window } else { whole };
        doubt = doubt.or(self.confirm(evidence)?);
        Ok(Rising { gains, window, doubt, tables: self.latest.gains().tables })
    }

    /// The most work for which a look has shown it quiet, though a later one shows items from that very time. The
    /// tail of a chain is charged to a cursor on it, and a batch to the list that collects it.
    fn longest_delay(&self) -> f64 {
        let delay = |pair: &[Sighting]| {
            let (newest, seen) = (pair[0].gains().by_epoch.last()?.0, pair[0].look.epoch);
            let late = pair[1].gains().between(newest, seen.saturating_sub(1));
            (late as f64 > STRAY_SHARE * pair[0].gains().bytes() as f64)
                .then(|| self.work_between(self.with.timeline.row_of(newest), self.row_of(&pair[0])))
        };
        self.history.sightings.windows(2).filter_map(delay).fold(0.0, f64::max)
    }

    /// Whether it had not stopped by its latest sighting. `rises` are the level's from then on.
    fn outlived_look(&self, gains: &[Gain], rises: &[Gain]) -> bool {
        let (rows, seen) = (&self.with.timeline.rows, self.row_of(&self.latest));
        let Some(last) = gains.last().filter(|last| rows[last.row].stage == rows[seen].stage) else {
            return false;
        };
        // What gains in steps gains nothing while the process is between two of them.
        let timeline = self.with.timeline;
        let latest_step = (last.row..=seen).rfind(|&row| timeline.is_stepped(row));
        let until = latest_step.filter(|_| timeline.is_stepped(last.row)).unwrap_or(seen);
        pattern::classify(gains, self.with.work, until) != Pattern::Stopped
            || (last.row == seen && pattern::is_start_of(gains, rises, self.with.work))
    }

    /// The floors of the level, without what the other holders in its latest look had gained by each row.
    fn own_floors(&self, end: usize) -> Vec<u64> {
        let mut taken = vec![0; self.last_row() + 1];
        for &(epoch, bytes) in self.history.rivals.iter().flat_map(|rival| &rival.by_epoch) {
            taken[self.with.timeline.row_of(epoch)] += bytes;
        }
        (1..taken.len()).for_each(|row| taken[row] += taken[row - 1]);
        self.with.timeline.floors_without(end, |row| taken[row])
    }

    /// The gains that lasted to the end of its life or of their stage, unless longer work followed.
    fn lasting(
        &self,
        gains: &[Gain],
        end: usize,
        is_cut_short: bool,
    ) -> Result<(Window, Option<Unclear>), Harmless> {
        let (timeline, work) = (self.with.timeline, self.with.work);
        let main = pattern::without_strays(gains);
        let (first, last) = main.first().zip(main.last()).ok_or(Harmless::Stopped)?;
        let is_stepped =
            timeline.is_stepped(last.row) || timeline.rows[last.row].steps > timeline.rows[first.row].steps;
        let end_of_stage = timeline.last_step_of(timeline.rows[last.row].stage).filter(|_| is_stepped);
        let end_of_stage = end_of_stage.unwrap_or(0).max(last.row).min(end);
        // The gains of the last few steps are strays, so a stall before those steps would pass for a stop. The stall
        // is weighed below, as work that followed the stage is.
        let has_only_strays_left = is_stepped
            && self.work_in_steps(last.row..=end_of_stage)
                <= 2.0 * STRAY_SHARE * self.work_in_steps(first.row..=last.row);
        let mut ends = vec![end, end_of_stage];
        ends.extend(has_only_strays_left.then_some(last.row.min(end)));
        ends.dedup();
        let (mut pattern, mut until) = (Pattern::Stopped, end);
        for end in ends {
            (pattern, until) = (pattern::classify(gains, work, end), end);
            if matches!(pattern, Pattern::Gaining(_)) {
                break;
            }
        }
        let (window, doubt) = match pattern {
            Pattern::Gaining(window) => (window, None),
            Pattern::Unclear(window, doubt) => (window, Some(doubt)),
            Pattern::Stopped => return Err(Harmless::Stopped),
        };
        // A holder whose later life is unknown is judged as of its last sighting.
        let later_from = if is_cut_short {
            until.max(timeline.last_step_of(timeline.rows[end].stage).unwrap_or(0))
        } else {
            until
        };
        // It is the stages that are compared, however late in its own the holder began.
        let start = if timeline.is_stepped(first.row) {
            timeline.rows_of(timeline.rows[first.row].stage).start
        } else {
            first.row
        };
        let (span, later) = (
            self.work_between(start.min(later_from), later_from),
            if is_stepped { self.work_after(later_from) } else { self.work_until_exit(later_from) },
        );
        let handed_over = self.work_handed_over(first.row, last.row);
        let (later, have_steps_followed) = (
            later.max(handed_over),
            handed_over > 0.0 || timeline.now().steps > timeline.rows[later_from].steps,
        );
        // Without steps there is no telling where its own stage ended, so any real work after it raises the question.
        let (shorter, longer) = match (is_stepped, have_steps_followed) {
            (true, _) => (1.0 / CLEARLY_LONGER, CLEARLY_LONGER),
            (false, true) => (MINOR_SHARE / 4.0, MINOR_SHARE),
            (false, false) => (MINOR_SHARE, 1.0),
        };
        match later {
            _ if later > longer * span => Err(Harmless::Loaded),
            _ if later > shorter * span => Ok((window, Some(Unclear::LoadingOrLeaking))),
            _ => Ok((window, doubt)),
        }
    }

    /// A parent that loads data and then waits for its workers is not idle: they are its next stage.
    fn work_handed_over(&self, first: usize, last: usize) -> f64 {
        let (from, to) = (self.with.timeline.rows[first].seconds, self.with.timeline.rows[last].seconds);
        // The clocks of two processes agree only roughly.
        let later = || self.with.stints.iter().filter(|stint| stint.start >= to - MINOR_SHARE * (to - from));
        let start = later().map(|stint| stint.start).fold(f64::MAX, f64::min).max(to);
        later().map(|stint| stint.end - start).fold(0.0, f64::max)
    }
}

fn bytes_in(gains: &[Gain], window: Window) -> u64 {
    gains
        .iter()
        .filter(|gain| window.after < gain.row && gain.row <= window.last)
        .map(|gain| gain.bytes)
        .sum()
}
