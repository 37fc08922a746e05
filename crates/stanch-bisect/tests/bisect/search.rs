//! Properties of the search, on seeded random lines.

use stanch_bisect::search::{Answer, Policy, Step, next};
use stanch_bisect::simulation::{Conditions, compare};

/// Runs a search to its end, and returns that with the answers it took.
fn search(length: usize, policy: Policy, mut probe: impl FnMut(usize) -> Answer) -> (Step, Vec<Vec<Answer>>) {
    let mut answers = vec![Vec::new(); length];
    for _ in 0..50 * length {
        match next(&answers, policy) {
            Step::Probe { points, .. } => {
                assert!(!points.is_empty());
                points.into_iter().for_each(|point| answers[point].push(probe(point)));
            }
            end => return (end, answers),
        }
    }
    panic!("the search does not end: {answers:?}");
}

fn side(point: usize, culprit: usize) -> Answer {
    if point < culprit { Answer::Old } else { Answer::New }
}

fn any_policy(random: &mut fastrand::Rng) -> Policy {
    let jobs = random.usize(1..5);
    if random.bool() { Policy::kept_builds(jobs) } else { Policy::overwritten_builds(jobs) }
}

#[test]
fn clean_answers_build_no_more_points_than_halving_and_confirm_the_pair() {
    for policy in [Policy::kept_builds(1), Policy::overwritten_builds(1)] {
        for length in 2..70_usize {
            for culprit in 1..length {
                let (end, answers) = search(length, policy, |point| side(point, culprit));
                assert_eq!(end, Step::Boundary { before: culprit - 1, after: culprit });
                let built = answers.iter().filter(|answers| !answers.is_empty()).count();
                assert!(built <= length.next_power_of_two().ilog2() as usize + 2);
                assert!(answers[culprit - 1].len() > 1 && answers[culprit].len() > 1);
            }
        }
    }
}

#[test]
fn untestable_points_give_a_range_that_holds_the_culprit_and_nothing_testable() {
    for seed in 0..2000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (length, share) = (random.usize(2..26), random.f64());
        let culprit = random.usize(1..length);
        let failures: Vec<Option<Answer>> = (0..length)
            .map(|point| {
                let failure = if random.bool() { Answer::Untestable } else { Answer::Inconclusive };
                (point > 0 && point < length - 1 && random.f64() < share).then_some(failure)
            })
            .collect();
        let (end, _) =
            search(length, any_policy(&mut random), |point| failures[point].unwrap_or(side(point, culprit)));
        let before = (0..culprit).rfind(|&point| failures[point].is_none()).unwrap();
        let after = (culprit..length).find(|&point| failures[point].is_none()).unwrap();
        assert_eq!(end, Step::Boundary { before, after }, "seed {seed}");
    }
}

#[test]
fn a_long_broken_stretch_is_bounded_without_building_all_of_it() {
    let probe = |point| if (300..700).contains(&point) { Answer::Untestable } else { side(point, 500) };
    let (end, answers) = search(1000, Policy::kept_builds(1), probe);
    assert_eq!(end, Step::Boundary { before: 299, after: 700 });
    assert!(answers.iter().filter(|answers| !answers.is_empty()).count() < 50);
}

#[test]
fn any_one_wrong_or_missing_answer_is_outvoted() {
    for seed in 0..2000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let length = random.usize(2..100);
        let (culprit, stray, is_missing) = (random.usize(1..length), random.usize(1..12), random.bool());
        let mut count = 0;
        let (end, _) = search(length, any_policy(&mut random), |point| {
            count += 1;
            match side(point, culprit) {
                right if count != stray => right,
                _ if is_missing => Answer::Inconclusive,
                Answer::Old => Answer::New,
                _ => Answer::Old,
            }
        });
        assert_eq!(end, Step::Boundary { before: culprit - 1, after: culprit }, "seed {seed}");
    }
}

#[test]
fn the_search_ends_whatever_the_answers() {
    let kinds =
        [Answer::Old, Answer::New, Answer::Old, Answer::New, Answer::Inconclusive, Answer::Untestable];
    for seed in 0..1000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (length, policy, kinds) =
            (random.usize(2..30), any_policy(&mut random), &kinds[..random.usize(2..=6)]);
        if let (Step::Boundary { before, after }, _) =
            search(length, policy, |_| kinds[random.usize(..kinds.len())])
        {
            assert!(before < after, "seed {seed}");
        }
    }
}

#[test]
fn ends_that_agree_or_are_swapped_stop_the_search_at_once() {
    for ends in [[Answer::Old; 2], [Answer::New; 2], [Answer::New, Answer::Old]] {
        let (end, answers) = search(9, Policy::kept_builds(1), |point| ends[point / 8]);
        assert_eq!(end, Step::NoBoundary);
        assert!(answers[1..8].iter().all(Vec::is_empty));
    }
}

#[test]
fn several_jobs_split_the_line_evenly() {
    let mut answers = vec![Vec::new(); 101];
    (answers[0], answers[100]) = (vec![Answer::Old], vec![Answer::New]);
    let Step::Probe { points, .. } = next(&answers, Policy::kept_builds(3)) else { panic!("no probe") };
    assert_eq!(points, [25, 50, 75]);
}

#[test]
fn noise_costs_at_most_three_times_the_probes_of_halving() {
    let conditions = Conditions { commits: 1000, unbuildable: 0.1, wrong: 0.05 };
    for policy in [Policy::kept_builds(1), Policy::overwritten_builds(1)] {
        let (ours, plain) = compare(conditions, policy, 400).unwrap();
        assert!(ours.exact * 100 >= ours.runs * 95, "{ours:?}");
        assert!(ours.probes <= 3 * plain.probes, "{ours:?} against {plain:?}");
    }
}
