//! When a process is captured. [`levels`] has a program's reasons, and [`calls`] a function's.
//!
//! Levels only decide *when to look*. A program is looked at when its level has made new highs by a
//! material amount, when it has fallen again, when a stage ends, and before frames unwind or exit
//! handlers run. Each look waits for several times the rise of the one before, so a process has a few
//! dozen in its whole life.
//!
//! A look is prepared by recording stacks for a few steps, unless there is no time for that.

mod calls;
mod levels;

use stanch_heap::levels::MemoryKind;

pub use self::calls::Evidence;
use self::calls::{EarlyLook, has_floor_risen};
pub use self::levels::first_look;
use self::levels::{Census, Mark};
use super::policy::{
    CHEAP_STACKS, CLEARLY_LONGER, ENOUGH_CALLS, FEWEST_COUNTED, FEWEST_STEPS, FIRST_LOOK, LARGE, MINOR_SHARE,
    MOST_CAPTURES_AT_ONCE, MUCH_COPIED, SMALL_HEAP,
};
use super::timeline::{Row, Timeline};
use crate::protocol::{Occasion, Order, Progress, Question, Stepping};

/// What the scheduler of one process needs to know about the run.
pub struct Situation {
    pub wants_growth: bool,
    pub wants_cycles: bool,
    /// The steps of this stage after which the process is to stop, if it is.
    pub last_step: Option<u64>,
    pub has_time_limit: bool,
    pub is_time_up: bool,
    /// Whether the process can be told to stop at a step.
    pub can_stop: bool,
    /// Some process of the run is a function, so a pause costs only stanch's own time.
    pub is_driven: bool,
    /// Growth has taken a quarter of what there was.
    pub is_in_danger: bool,
    /// Descriptors or threads have risen so far towards their limit that a function must stop soon.
    pub is_short_of_counts: bool,
    /// If the processes that have copies changed all their pages meanwhile, memory would run out.
    pub is_short_of_memory: bool,
    /// How far any process of the run has grown.
    pub grown: u64,
    pub captures_under_way: usize,
    pub own_captures_under_way: usize,
    /// What the process's looks have shown so far.
    pub has_finding: bool,
    pub lacks_stack: bool,
}

impl Situation {
    /// Whether the user has said when to stop.
    fn is_limited(&self) -> bool {
        self.last_step.is_some() || self.has_time_limit
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Watching,
    /// Stacks are being recorded, for a look after this many steps of the process.
    Preparing {
        until: u64,
        is_last: bool,
    },
    /// A function has had its look, and waits to hear whether that settled it.
    AwaitingVerdict,
    Stopped,
}

#[derive(Default)]
pub struct Scheduler {
    state: State,
    /// The rows that have been taken into account.
    seen_rows: usize,
    stage: usize,
    /// The level at the start of the stage, and the row that it is from.
    base: Option<(usize, u64)>,
    mark: Mark,
    high: (usize, u64),
    /// How many times the high has risen since the mark, and by how much more than was expected.
    new_highs: usize,
    unexpected: f64,
    /// The lowest level since the high, and the latest row that was about that low.
    trough: (usize, u64),
    /// The longest that the level has risen for before it fell again, in seconds.
    longest_tooth: f64,
    has_looked_at_fall: bool,
    has_looked: bool,
    is_exiting: bool,
    /// At a fast rate, the steps with stacks could take more than the look was waiting for.
    blocks_when_due: u64,
    census: Census,
    early_look: EarlyLook,
    copied_at_look: u64,
    /// How far descriptors or threads had risen by the latest look.
    counted_at_look: u64,
    extensions: u32,
    /// A function is called at least this many times.
    least_calls: u64,
}

/// 1, 2, 3, 4, 6, 8, 12, 16 and so on.
pub fn checkpoint_after(steps: u64) -> u64 {
    let power = 1 << steps.max(1).ilog2();
    [1, power + power / 2, 2 * power].into_iter().find(|&checkpoint| checkpoint > steps).unwrap_or(u64::MAX)
}

/// Stacks slow every allocation down, so they are recorded for a small share of the steps.
fn steps_with_stacks(steps: u64) -> u64 {
    (steps / 32).clamp(1, 64)
}

impl Scheduler {
    pub fn on_progress(&mut self, timeline: &Timeline, progress: &Progress, situation: &Situation) -> Order {
        // Whatever a program has said, it is stopped only if the user asked for that.
        let may_stop = situation.is_limited() || timeline.stepping() == Stepping::Driven;
        let stop = progress.occasion == Occasion::Step && situation.can_stop && may_stop;
        if self.state == State::Stopped {
            return Order { stop, ..Order::carry_on() };
        }
        let has_stage_ended = self.follow_levels(timeline);
        let is_hidden_rise = self.note_census(timeline, progress);
        let (now, steps) = (timeline.now(), timeline.steps_in(timeline.stages.len() - 1));
        let is_function = timeline.stepping() == Stepping::Driven;
        let is_closing = situation.is_time_up
            || situation.last_step.is_some_and(|last| steps + steps_with_stacks(last) >= last);
        let soon =
            |wanted: u64| now.steps + situation.last_step.map_or(wanted, |last| last.saturating_sub(steps));

        let mut looks = false;
        match (self.state, progress.occasion) {
            // A later look would take what the exit handlers have freed for released, so only a rise earns one.
            (_, occasion) if self.is_exiting => {
                looks = occasion == Occasion::Last && self.has_risen(timeline, FIRST_LOOK);
                self.state = if occasion == Occasion::Last { State::Stopped } else { State::Watching };
            }
            (_, Occasion::Exiting) => {
                looks = self.is_worth_a_last_look(timeline) && self.has_changed(timeline);
                (self.state, self.is_exiting) = (State::Watching, true);
            }
            (_, Occasion::EventLoopEnding) => {
                looks = self.is_worth_a_last_look(timeline) && self.has_changed(timeline)
            }
            (_, Occasion::Last) => {
                looks = self.is_worth_a_last_look(timeline) && self.has_changed(timeline);
                self.state = State::Stopped;
            }
            (_, occasion @ (Occasion::FrameEnding | Occasion::LongFrameEnding)) => {
                looks = self.has_risen(timeline, FIRST_LOOK.max(self.mark.rise / 8))
                    || counted_rise(timeline) >= FEWEST_COUNTED.max(2 * self.counted_at_look)
                    || (occasion == Occasion::LongFrameEnding
                        && self.has_stepped_since_look(timeline)
                        && self.is_worth_a_last_look(timeline))
            }
            (State::Preparing { until, is_last }, occasion)
                if now.steps >= until
                    || (!is_last && now.blocks > self.blocks_when_due + LARGE)
                    || (occasion == Occasion::Tick && (!is_last || situation.is_time_up)) =>
            {
                looks = !is_last || self.is_worth_a_last_look(timeline);
                self.state = match (is_last, is_function) {
                    (false, _) => State::Watching,
                    (true, true) => State::AwaitingVerdict,
                    (true, false) => State::Stopped,
                };
            }
            (State::Watching, _) if is_closing => {
                let until = if situation.is_time_up { now.steps + 1 } else { soon(1) };
                self.state = State::Preparing { until, is_last: true };
                if until <= now.steps {
                    return self.on_progress(timeline, progress, situation);
                }
            }
            (State::Watching, _) if is_function => {
                let has_called_enough = self.has_called_enough(timeline, situation);
                if has_called_enough || self.is_early_look_due(timeline, situation) {
                    self.early_look = if has_called_enough { EarlyLook::Done } else { EarlyLook::UnderWay };
                    let until = now.steps + if situation.is_in_danger { 1 } else { steps_with_stacks(steps) };
                    self.state = State::Preparing { until, is_last: true };
                } else if is_hidden_rise {
                    looks = true;
                }
            }
            (State::Watching, _) if has_stage_ended || self.has_fallen(timeline) => looks = true,
            // They can run out in a few hundred steps, so there is no time to record stacks.
            (State::Watching, _)
                if counted_rise(timeline) >= FEWEST_COUNTED.max(4 * self.counted_at_look) =>
            {
                looks = true
            }
            // A hidden rise shows only when the steps double, so its look cannot wait for room.
            (State::Watching, _)
                if is_hidden_rise
                    || (self.is_due(timeline, situation) && self.has_room(timeline, situation)) =>
            {
                self.blocks_when_due = now.blocks;
                self.state = State::Preparing { until: now.steps + steps_with_stacks(steps), is_last: false };
            }
            _ => {}
        }
        let ask = if looks && situation.wants_growth {
            Some(self.look(timeline))
        } else {
            self.question_on_copies(timeline, situation)
        };
        let stop = stop && self.state == State::Stopped;
        let wait = situation.is_driven
            || situation.is_in_danger
            || situation.is_short_of_memory
            || (situation.captures_under_way >= MOST_CAPTURES_AT_ONCE && now.level() < SMALL_HEAP);
        Order { ask, wait, stop, ..self.plan(timeline, situation) }
    }

    /// One that takes the next row for the start of a life, in which no block has a birth yet.
    pub fn afresh(timeline: &Timeline) -> Self {
        let (counted_at_look, copied_at_look) = (counted_rise(timeline), timeline.copied() / 4);
        Self { seen_rows: timeline.rows.len() + 1, counted_at_look, copied_at_look, ..Self::default() }
    }

    pub fn look(&mut self, timeline: &Timeline) -> Question {
        self.note_look(timeline);
        Question::Growth { after: old_until(timeline) }
    }

    pub fn is_only_watching(&self) -> bool {
        self.state == State::Watching && !self.is_exiting
    }

    pub fn has_stopped(&self) -> bool {
        self.state == State::Stopped
    }

    /// What the process is to do until its next report.
    pub fn plan(&self, timeline: &Timeline, situation: &Situation) -> Order {
        let (now, stage) = (timeline.now(), timeline.stages.len().saturating_sub(1));
        let (steps, is_function) = (timeline.steps_in(stage), timeline.stepping() == Stepping::Driven);
        let mut next = checkpoint_after(steps);
        let fewest_calls = ENOUGH_CALLS.map(|(calls, _)| calls).into_iter().chain([self.least_calls]);
        let closing = situation.last_step.map(|last| last - steps_with_stacks(last).min(last - 1));
        next = closing
            .into_iter()
            .chain(situation.last_step)
            .chain(fewest_calls.filter(|_| is_function))
            .filter(|&step| step > steps)
            .fold(next, u64::min);
        let order = Order {
            next: now.steps - steps + next,
            // With torch loaded, a collection takes as long as a hundred small steps.
            collect: is_function
                && (next >= 8
                    || situation.last_step.is_some_and(|last| last < 32)
                    || situation.grown >= LARGE),
            old_until: (situation.wants_growth && !timeline.rows.is_empty()).then(|| old_until(timeline)),
            check_cycles: situation.wants_cycles && !is_function,
            stacks: situation.lacks_stack.then_some(CHEAP_STACKS),
            expected: if situation.wants_growth {
                self.expected_blocks(timeline, situation)
            } else {
                (0, u64::MAX)
            },
            ..Order::default()
        };
        match self.state {
            State::Preparing { until, is_last } => Order {
                next: until,
                collect: is_function,
                stacks: Some(0),
                expected: (0, if is_last { u64::MAX } else { self.blocks_when_due + LARGE }),
                ..order
            },
            State::Stopped => Order::carry_on(),
            State::Watching | State::AwaitingVerdict => order,
        }
    }

    pub fn is_worth_a_last_look(&self, timeline: &Timeline) -> bool {
        let has_risen = if timeline.stepping() == Stepping::Driven {
            has_floor_risen(timeline)
        } else {
            self.has_risen(timeline, FIRST_LOOK) || is_unsettled(timeline)
        };
        has_risen
            || self.has_looked
            || counted_rise(timeline) >= FEWEST_COUNTED
            || has_rss_kept_rising(timeline)
    }

    fn question_on_copies(&mut self, timeline: &Timeline, situation: &Situation) -> Option<Question> {
        let copied = timeline.copied();
        (situation.wants_growth
            && copied >= MUCH_COPIED.max(4 * self.copied_at_look)
            && situation.captures_under_way < MOST_CAPTURES_AT_ONCE)
            .then(|| {
                self.copied_at_look = copied;
                Question::Copied
            })
    }
}

/// How far descriptors or threads are above their fewest.
fn counted_rise(timeline: &Timeline) -> u64 {
    timeline.now().counts.rise_since(timeline.fewest())
}

/// Whether an earlier stage may have leaked, or the level swings so far that it could hide a leak.
fn is_unsettled(timeline: &Timeline) -> bool {
    let (rows, stage) = (&timeline.rows, timeline.now().stage);
    let warm_steps = timeline.now().steps - timeline.steps_in(stage) * 2 / 3;
    let warm = (0..rows.len()).filter(|&row| rows[row].steps > warm_steps && timeline.is_stepped(row));
    let (lowest, highest) = warm.fold((u64::MAX, 0), |(lowest, highest), row| {
        (rows[row].lowest_level().min(lowest), rows[row].level().max(highest))
    });
    rows[first_open_row(timeline)].stage < stage || highest.saturating_sub(lowest) >= FIRST_LOOK
}

/// Mapped files raise nothing else.
fn has_rss_kept_rising(timeline: &Timeline) -> bool {
    let stage = timeline.now().stage;
    let rate =
        timeline.steady_rate(&MemoryKind::Rss, timeline.rows_of(stage).start..=timeline.rows.len() - 1);
    rate.is_some_and(|rate| rate * timeline.steps_in(stage) as f64 >= LARGE as f64)
}

/// The last epoch whose blocks a look takes as old.
fn old_until(timeline: &Timeline) -> u16 {
    timeline.rows[first_open_row(timeline)].epoch
}

/// The row after which a look must date blocks: the first of the earliest stage whose gains could
/// still be a leak. What filled in a stage that longer work has followed is loading, whatever it is.
fn first_open_row(timeline: &Timeline) -> usize {
    let work = timeline.work();
    let (last_stage, all_work) = (timeline.now().stage, work[work.len() - 1]);
    let is_open = |&stage: &usize| {
        let rows = timeline.rows_of(stage);
        let Some(end) = rows.clone().next_back().filter(|_| rows.len() >= FEWEST_STEPS as usize / 2) else {
            return false;
        };
        let highest = timeline.rows[rows.clone()].iter().map(Row::level).max().unwrap_or(0);
        let allowance =
            if timeline.stages[stage].stepping == Stepping::Time { MINOR_SHARE } else { CLEARLY_LONGER };
        highest >= timeline.rows[rows.start].level() + FIRST_LOOK
            && all_work - work[end] <= allowance * (work[end] - work[rows.start])
    };
    timeline.rows_of((0..last_stage).find(is_open).unwrap_or(last_stage)).start
}
