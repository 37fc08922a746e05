//! The search for one boundary in a line of points: a pure function of the answers so far.
//!
//! Each point is labelled by the majority of its answers, and the line is halved as usual. A wrong
//! answer drives the search up against the point that gave it, so that point ends up in the final
//! pair. Measuring that pair again overturns it, and the search carries on beyond it. Noise thus
//! costs nothing until it occurs, and clean answers build no more points than plain halving does.

/// How often a point may fail to give an answer before the search steps around it.
pub const ATTEMPTS: usize = 3;
/// A point that is still undecided after this many answers is too flaky to use.
const MOST_ANSWERS: usize = 11;
/// With this many untestable points in a row, only the edges of that stretch are still sought.
const LONG_STRETCH: usize = 24;

/// What one probe said about a point.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// Like the first point of the line.
    Old,
    /// Like the last point.
    New,
    /// No answer this time. Another try may give one.
    Inconclusive,
    /// The point cannot be built.
    Untestable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// How many points to ask for at once.
    pub jobs: usize,
    /// By how many answers the majority must lead at each point of the final pair.
    pub lead: usize,
    /// How many answers to take from a point before moving on.
    pub burst: usize,
}

impl Policy {
    /// For builds that are kept: one answer a point, and three at the final pair.
    pub fn kept_builds(jobs: usize) -> Self {
        Self { jobs, lead: 3, burst: 1 }
    }

    /// For builds that overwrite each other: any point may turn out to be in the final pair, and
    /// coming back would cost a build, so each is confirmed while it is there.
    pub fn overwritten_builds(jobs: usize) -> Self {
        Self { jobs, lead: 2, burst: 2 }
    }

    /// The probes that a search of this many intervals takes after its ends, if no answer is wrong.
    pub fn probes_for(self, width: usize) -> usize {
        let halvings = width.next_power_of_two().ilog2() as usize;
        halvings * self.burst + 2 * (self.lead - self.burst)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Probe each of these once more. `left` estimates the probes that the search still needs.
    Probe { points: Vec<usize>, left: usize },
    /// The change lies in `before + 1..=after`. Every point between the two that was tried is untestable.
    Boundary { before: usize, after: usize },
    /// The ends are not old and new: they agree, or are swapped.
    NoBoundary,
    /// This end gives no usable answer.
    UntestableEnd(usize),
}

#[derive(Clone, Copy, Default)]
struct Tally {
    old: usize,
    new: usize,
    inconclusive: usize,
    unbuildable: bool,
}

impl Tally {
    fn of(answers: &[Answer]) -> Self {
        let count = |wanted| answers.iter().filter(|&&answer| answer == wanted).count();
        Self {
            old: count(Answer::Old),
            new: count(Answer::New),
            inconclusive: count(Answer::Inconclusive),
            unbuildable: answers.contains(&Answer::Untestable),
        }
    }

    fn answers(self) -> usize {
        self.old + self.new
    }

    fn lead(self) -> usize {
        self.old.abs_diff(self.new)
    }

    fn is_untried(self) -> bool {
        self.answers() + self.inconclusive == 0 && !self.unbuildable
    }

    fn is_exhausted(self) -> bool {
        self.unbuildable
            || self.answers() >= MOST_ANSWERS
            || self.inconclusive >= ATTEMPTS * (self.answers() + 1)
    }

    fn is_untestable(self, policy: Policy) -> bool {
        let flaky = self.old > 0 && self.new > 0 && self.lead() < policy.lead;
        self.is_exhausted() && (self.lead() == 0 || flaky)
    }

    /// Whether the point has been started on, but cannot be labelled yet.
    fn is_unfinished(self, policy: Policy) -> bool {
        !self.is_untried() && !self.is_exhausted() && self.lead() < policy.burst
    }

    fn missing_lead(self, policy: Policy) -> usize {
        if self.is_exhausted() { 0 } else { policy.lead.saturating_sub(self.lead()) }
    }
}

/// What to do next, given every answer so far for each of two or more points, oldest first.
pub fn next(answers: &[Vec<Answer>], policy: Policy) -> Step {
    let tallies: Vec<Tally> = answers.iter().map(|answers| Tally::of(answers)).collect();
    let last = tallies.len() - 1;
    let probe =
        |points: Vec<usize>, width| Step::Probe { left: policy.probes_for(width).max(points.len()), points };
    let unconfirmed = |pair: [usize; 2]| -> Vec<usize> {
        pair.into_iter().filter(|&point| tallies[point].missing_lead(policy) > 0).collect()
    };

    if let Some(end) = [0, last].into_iter().find(|&end| tallies[end].is_untestable(policy)) {
        return Step::UntestableEnd(end);
    }
    let unmeasured: Vec<usize> = [0, last]
        .into_iter()
        .filter(|&end| tallies[end].is_untried() || tallies[end].is_unfinished(policy))
        .collect();
    if !unmeasured.is_empty() {
        return probe(unmeasured, last);
    }
    if tallies[0].old < tallies[0].new || tallies[last].new < tallies[last].old {
        let points = unconfirmed([0, last]);
        return if points.is_empty() { Step::NoBoundary } else { probe(points, 1) };
    }

    let (before, after) = likeliest_interval(&tallies, policy);
    let unfinished: Vec<usize> = (1..last).filter(|&point| tallies[point].is_unfinished(policy)).collect();
    if !unfinished.is_empty() {
        return probe(unfinished, after - before);
    }
    let fresh = spread(&tallies, before, after, policy.jobs);
    if !fresh.is_empty() {
        return probe(fresh, after - before);
    }
    let points = unconfirmed([before, after]);
    if points.is_empty() {
        return Step::Boundary { before, after };
    }
    Step::Probe { left: points.iter().map(|&point| tallies[point].missing_lead(policy)).sum(), points }
}

/// The two neighbours among the labelled points whose boundary contradicts the fewest answers.
fn likeliest_interval(tallies: &[Tally], policy: Policy) -> (usize, usize) {
    let labelled: Vec<usize> = (0..tallies.len())
        .filter(|&point| tallies[point].lead() > 0 && !tallies[point].is_untestable(policy))
        .collect();
    let mut support = 0;
    let mut best = (isize::MIN, (0, tallies.len() - 1));
    for pair in labelled.windows(2) {
        support += tallies[pair[0]].old as isize - tallies[pair[0]].new as isize;
        if support > best.0 {
            best = (support, (pair[0], pair[1]));
        }
    }
    best.1
}

/// Up to `count` untried points, spaced evenly and away from untestable ones, which come in runs.
fn spread(tallies: &[Tally], before: usize, after: usize, count: usize) -> Vec<usize> {
    struct Gap {
        start: usize,
        width: usize,
        probes: usize,
    }
    let tried: Vec<usize> = (before..=after).filter(|&point| !tallies[point].is_untried()).collect();
    let edges_only = tried.len() - 2 >= LONG_STRETCH;
    let mut gaps: Vec<Gap> = tried
        .windows(2)
        .filter(|pair| !edges_only || pair[0] == before || pair[1] == after)
        .map(|pair| Gap { start: pair[0], width: pair[1] - pair[0], probes: 0 })
        .collect();
    for _ in 0..count {
        let widest = gaps
            .iter_mut()
            .filter(|gap| gap.probes + 1 < gap.width)
            .max_by(|a, b| (a.width * (b.probes + 1)).cmp(&(b.width * (a.probes + 1))));
        let Some(gap) = widest else { break };
        gap.probes += 1;
    }
    gaps.iter()
        .flat_map(|gap| (1..=gap.probes).map(|nth| gap.start + gap.width * nth / (gap.probes + 1)))
        .collect()
}
