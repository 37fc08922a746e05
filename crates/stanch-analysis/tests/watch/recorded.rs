//! Shapes that real runs had, and that the simulation does not draw.

use std::ops::RangeInclusive;

use stanch_analysis::explain::{Gains, Suspect};
use stanch_analysis::protocol::{
    Answer, Capture, Message, Occasion, Progress, Question, Sample, Stage, Stepping,
};
use stanch_analysis::report::{Doubt, Ending, Process, Report, Verdict};
use stanch_analysis::watch::Event;
use stanch_heap::names::Bound;
use stanch_heap::resources::Counts;

use crate::MIB;
use crate::simulation::process::{suspect, watch};

/// The epochs before this are set-up.
const FIRST_STEP: u16 = 3;

/// The report on a training loop with one step in each epoch. Each look has its epoch, and its holders.
fn report_on(
    epochs: RangeInclusive<u16>,
    level: impl Fn(u16) -> u64,
    looks: Vec<(u16, Vec<Suspect>)>,
) -> Report {
    report_on_samples(samples_at(epochs, level), looks)
}

fn samples_at(epochs: RangeInclusive<u16>, level: impl Fn(u16) -> u64) -> Vec<Sample> {
    let sample = |epoch: u16| {
        let (stage, steps) =
            (usize::from(epoch >= FIRST_STEP), (epoch + 1).saturating_sub(FIRST_STEP).into());
        let (seconds, level) = (0.01 * f64::from(epoch), level(epoch));
        Sample {
            epoch,
            stage,
            steps,
            seconds,
            cpu_seconds: seconds,
            lowest: level,
            closing: level,
            ..Sample::default()
        }
    };
    epochs.map(sample).collect()
}

fn report_on_samples(samples: Vec<Sample>, looks: Vec<(u16, Vec<Suspect>)>) -> Report {
    report_on_steps(Stepping::Optimizer, samples, looks)
}

fn report_on_steps(stepping: Stepping, samples: Vec<Sample>, looks: Vec<(u16, Vec<Suspect>)>) -> Report {
    let progress = Progress {
        role: Process::MAIN.into(),
        occasion: Occasion::Last,
        stages: vec![Stage::default(), Stage { stepping, ..Stage::default() }],
        samples,
        is_collector_on: true,
        ..Progress::default()
    };
    let answer = |(epoch, list): (u16, Vec<Suspect>)| {
        let capture = Capture { question: Question::Growth { after: 1 }, epoch };
        Message::Answer(Answer { capture, outcome: Ok(list.into()), is_from_background: true })
    };
    let mut watch = watch();
    for message in
        [Message::Hello, Message::Progress(progress)].into_iter().chain(looks.into_iter().map(answer))
    {
        watch.on_event(Event { pid: 1, seconds: 0.0, available: None, message });
    }
    watch.conclude(Some(Ending::RanToEnd))
}

/// What happens in one epoch of a loop, after set-up.
#[derive(Clone, Copy, Default)]
struct Epoch {
    steps: u64,
    seconds: f64,
    cpu_seconds: f64,
    queued_seconds: f64,
    gained: u64,
    opened: u32,
}

/// A step of a millisecond that keeps a mebibyte.
const LEAKING_STEP: Epoch =
    Epoch { steps: 1, seconds: 0.001, cpu_seconds: 0.001, queued_seconds: 0.0, gained: MIB, opened: 0 };

fn samples_of(epochs: impl IntoIterator<Item = Epoch>) -> Vec<Sample> {
    let mut samples = vec![Sample { epoch: FIRST_STEP - 1, ..Sample::default() }];
    for epoch in epochs {
        let before = &samples[samples.len() - 1];
        samples.push(Sample {
            epoch: before.epoch + 1,
            stage: 1,
            steps: before.steps + epoch.steps,
            seconds: before.seconds + epoch.seconds,
            cpu_seconds: before.cpu_seconds + epoch.cpu_seconds,
            queued_seconds: before.queued_seconds + epoch.queued_seconds,
            lowest: before.closing + epoch.gained,
            closing: before.closing + epoch.gained,
            counts: Counts { descriptors: before.counts.descriptors + epoch.opened, threads: 0 },
            ..Sample::default()
        });
    }
    samples
}

/// A look at the end of this epoch, which finds one list with all that has been gained.
fn look_at_list(samples: &[Sample], epoch: u16) -> (u16, Vec<Suspect>) {
    let gains = samples.windows(2).map(|pair| (pair[1].epoch, pair[1].closing - pair[0].closing));
    let gains: Vec<_> = gains.filter(|&(birth, bytes)| birth <= epoch && bytes > 0).collect();
    (epoch, vec![local("list", &gains)])
}

fn totals(report: &Report) -> Vec<u64> {
    report.findings.iter().map(|finding| finding.total_bytes / MIB).collect()
}

fn local(name: &str, by_epoch: &[(u16, u64)]) -> Suspect {
    suspect(name, Gains { by_epoch: by_epoch.into(), is_in_frame: true, ..Gains::default() })
}

/// A rank of FSDP replaces `output` in each step, and a few of that tensor's parts come from free lists.
#[test]
fn strays_beside_the_latest_value_of_a_variable_are_no_gains() {
    let level = |epoch: u16| {
        // Twice the level was read in the middle of a step. Later, garbage builds up.
        let temporaries = if [40, 110].contains(&epoch) { 2 * MIB } else { 0 };
        250 * MIB + temporaries + 2000 * u64::from(epoch.saturating_sub(111))
    };
    let output = local("train > output", &[(111, 248), (113, 64), (114, MIB)]);
    let report = report_on(1..=200, level, vec![(114, vec![output])]);
    assert_eq!(report.verdict(), Verdict::Clean, "{report:#?}");
}

/// Rank 0 of DDP empties a list every 20 steps, and its steps end at the top of a tooth. The reducer has a
/// bucket from the start, and a part that is made anew in each step.
#[test]
fn the_last_tooth_of_a_sawtooth_is_not_put_on_a_holder_of_constant_size() {
    const ITEM: u64 = 27_000;
    // Set-up leaves garbage, so the level starts near the top of a tooth.
    let level = |epoch: u16| 200 * MIB + ITEM * if epoch < 4 { 16 } else { u64::from((epoch - 1) % 20) };
    for (bucket, renewed) in [(87_600, 2496), (300_000, 8000), (87_600, 87_600), (200_000, 200_000)] {
        for epochs in [&[382][..], &[212, 382], &[212, 385]] {
            let look = |&epoch: &u16| (epoch, vec![local("reducer", &[(3, bucket), (epoch, renewed)])]);
            let report = report_on(1..=400, level, epochs.iter().map(look).collect());
            assert_eq!(report.findings, [], "{bucket} and {renewed} bytes at {epochs:?}");
        }
    }
}

/// A rank of DDP gets a look while its function's variables are being freed, since a tensor's destructor lets
/// other threads run. A list frees its newest items first, and a dictionary its oldest.
#[test]
fn what_is_left_of_a_half_freed_variable_does_not_clear_it() {
    const LAST: u16 = 200;
    let births = |epochs: RangeInclusive<u16>| Vec::from_iter(epochs.map(|epoch| (epoch, MIB)));
    for left in [FIRST_STEP..=120, FIRST_STEP..=190, FIRST_STEP..=LAST, 20..=LAST, 80..=LAST] {
        let level = |epoch: u16| match epoch.checked_sub(LAST) {
            None | Some(0) => (400 + u64::from(epoch)) * MIB,
            Some(1) => (100 + left.len() as u64) * MIB,
            Some(_) => 100 * MIB,
        };
        let remains = suspect(
            "raw block",
            Gains { by_epoch: births(left.clone()), is_loose: true, ..Gains::default() },
        );
        let whole = local("outputs", &births(FIRST_STEP..=LAST));
        let looks = vec![(LAST, vec![whole]), (LAST + 1, vec![remains]), (LAST + 2, Vec::new())];
        let report = report_on(1..=LAST + 2, level, looks);
        assert_eq!((crate::causes(&report), totals(&report)), (vec!["outputs"], vec![198]), "{left:?}");
    }
}

/// A rank of FSDP imports much just before its first step, and its only good look comes early in the loop.
#[test]
fn what_set_up_took_does_not_make_a_leak_pass_for_loading() {
    let level = |epoch: u16| match epoch {
        1 => 100 * MIB,
        201.. => 200 * MIB,
        _ => (200 + u64::from(epoch) - 2) * MIB,
    };
    let outputs = local("outputs", &Vec::from_iter((FIRST_STEP..=56).map(|epoch| (epoch, MIB))));
    let report = report_on(1..=201, level, vec![(56, vec![outputs]), (201, Vec::new())]);
    assert_eq!(totals(&report), [198]);
}

/// The same, where the list itself was made before the model was.
#[test]
fn a_list_from_before_the_loop_is_not_weighed_against_set_up() {
    let level = |epoch: u16| match epoch {
        1 => 100 * MIB,
        201.. => 300 * MIB,
        _ => (300 + u64::from(epoch) - 2) * MIB,
    };
    let births = [(2, 56)].into_iter().chain((FIRST_STEP..=56).map(|epoch| (epoch, MIB)));
    let looks = vec![(56, vec![local("outputs", &Vec::from_iter(births))]), (201, Vec::new())];
    assert_eq!(totals(&report_on(1..=201, level, looks)), [198]);
}

/// A worker of a DataLoader makes a batch and then waits for its busy parent, just before its only look.
#[test]
fn a_wait_between_two_steps_is_no_work_in_which_a_holder_has_stopped() {
    let wait = Epoch { steps: 0, seconds: 0.2, ..LEAKING_STEP };
    let samples = samples_of([vec![LEAKING_STEP; 200], vec![wait], vec![LEAKING_STEP; 102]].concat());
    let look = look_at_list(&samples, FIRST_STEP + 202);
    assert_eq!(totals(&report_on_samples(samples, vec![look])), [303]);
}

/// Other threads keep the processor from a loop, or it saves a checkpoint, just before its last steps.
#[test]
fn a_stall_before_the_last_few_steps_is_no_stop() {
    let stall = Epoch { steps: 0, seconds: 0.1, cpu_seconds: 0.1, ..Epoch::default() };
    let totals_if_followed_by = |steps: Vec<Epoch>| {
        let samples = samples_of([vec![LEAKING_STEP; 300], vec![stall], steps].concat());
        let look = look_at_list(&samples, samples[samples.len() - 1].epoch);
        totals(&report_on_samples(samples, vec![look]))
    };
    for steps in 0..8 {
        assert_eq!(totals_if_followed_by(vec![LEAKING_STEP; steps]), [300 + steps as u64]);
    }
    assert_eq!(totals_if_followed_by(vec![Epoch { gained: 0, ..LEAKING_STEP }; 100]), []);
}

#[test]
fn a_last_stage_is_no_longer_for_having_queued_for_a_processor() {
    let totals_if_queued_for = |queued_seconds| {
        let step = Epoch { seconds: 0.01, cpu_seconds: 0.01, ..LEAKING_STEP };
        let tick = Epoch { seconds: 0.1, cpu_seconds: 0.025, queued_seconds, ..Epoch::default() };
        let samples = samples_of([vec![step; 100], vec![tick; 40]].concat());
        let look = look_at_list(&samples, FIRST_STEP + 139);
        totals(&report_on_samples(samples, vec![look]))
    };
    assert_eq!([totals_if_queued_for(0.075), totals_if_queued_for(0.0)], [vec![100], vec![]]);
}

#[test]
fn a_holder_that_had_stopped_does_not_explain_a_large_rise_after_the_last_look() {
    let quiet = Epoch { gained: 0, ..LEAKING_STEP };
    let samples = samples_of([vec![LEAKING_STEP; 200], vec![quiet; 20], vec![LEAKING_STEP; 100]].concat());
    let look = look_at_list(&samples, FIRST_STEP + 219);
    let report = report_on_samples(samples, vec![look]);
    assert!(matches!(report.doubts[..], [Doubt::UnexplainedRise { .. }]), "{report:#?}");
}

/// Its entries expire after a time, and the machine's load eases during the run.
#[test]
fn a_cache_that_expires_is_no_leak_for_holding_a_little_more() {
    const ITEM: u64 = 100_000;
    let length = |epoch: u16| (epoch.saturating_sub(2)).min(40 + epoch / 16);
    let look = |epoch: u16| {
        let items = Vec::from_iter((epoch + 1 - length(epoch)..=epoch).map(|birth| (birth, ITEM)));
        (epoch, vec![local("cache", &items)])
    };
    let report = report_on(
        1..=400,
        |epoch| 100 * MIB + ITEM * u64::from(length(epoch)),
        [20, 120, 400].map(look).into(),
    );
    assert_eq!(report.findings, []);
}

/// A worker of a DataLoader has a small block from its start, and ends with its last batches in flight.
#[test]
fn a_rise_far_beyond_a_blocks_size_is_not_put_on_that_block() {
    let level = |epoch: u16| {
        100 * MIB + if epoch > 4 { 20_000 } else { 0 } + 2 * MIB * u64::from(epoch.saturating_sub(147))
    };
    let report = report_on(1..=150, level, vec![(150, vec![local("block", &[(5, 20_000)])])]);
    assert_eq!(report.doubts.iter().find(|doubt| format!("{doubt:?}").contains("block")), None);
}

/// A worker of a DataLoader is ended with no last look, and its last few batches happen to be ever larger.
#[test]
fn a_last_swing_of_the_level_is_no_unexplained_rise() {
    let doubts_if_each_step_adds = |bytes: u64| {
        let swing = |epoch: u16| if epoch.is_multiple_of(5) { 2 * MIB } else { 0 };
        let level = |epoch: u16| match epoch.checked_sub(145) {
            Some(late) => 100 * MIB + bytes * u64::from(late),
            None => 100 * MIB + swing(epoch),
        };
        report_on(1..=150, level, Vec::new()).doubts.len()
    };
    assert_eq!([MIB, 8 * MIB].map(doubts_if_each_step_adds), [0, 1]);
}

/// Each worker that a parent starts takes two descriptors, and crowds the parent off the processors.
#[test]
fn starting_workers_is_set_up_however_long_the_parent_queues() {
    let findings_if_queued_for = |queued_seconds| {
        let start = Epoch { seconds: 0.05, queued_seconds, gained: 0, opened: 2, ..LEAKING_STEP };
        let wait = Epoch { seconds: 0.1, ..Epoch::default() };
        report_on_samples(samples_of([vec![start; 64], vec![wait; 50]].concat()), Vec::new()).findings.len()
    };
    assert_eq!([0.045, 0.0].map(findings_if_queued_for), [0, 1]);
}

/// A worker of gunicorn is interrupted, and its traceback has a few tuples from free lists.
#[test]
fn a_lump_beside_a_few_strays_is_no_part_of_their_rate() {
    let births = [47, 91, 93, 129, 304, 321, 323].map(|epoch| (epoch, 56));
    let births = [&births[..], &[(325, 11_589), (326, 1384)]].concat();
    let traceback = Suspect { largest_item: 424, ..local("traceback", &births) };
    let report =
        report_on(1..=326, |epoch| 100 * MIB + 1000 * u64::from(epoch), vec![(326, vec![traceback])]);
    assert_eq!(report.findings, []);
}

/// A rank of DDP has a look when its function returns and one at its exit, of which only the first reads the
/// flight recorder's limit.
#[test]
fn a_bound_that_one_look_has_read_holds_for_the_same_items_in_the_next() {
    let verdict_if_read_at = |read_at: u16| {
        let samples = samples_of([vec![LEAKING_STEP; 300], vec![Epoch::default(); 2]].concat());
        let (epoch, mut first) = look_at_list(&samples, read_at);
        first[0].bound = Some(Bound { length: read_at.into(), limit: 2000 });
        let last = look_at_list(&samples, FIRST_STEP + 301);
        report_on_samples(samples, vec![(epoch, first), last]).verdict()
    };
    assert_eq!([FIRST_STEP + 299, 100].map(verdict_if_read_at), [Verdict::Clean, Verdict::Leak]);
}

/// Autograd's queue of ready tasks gets a new small block now and then, in a level that jitters by more than that.
#[test]
fn a_rise_is_not_put_on_a_lone_block_that_is_smaller_than_the_jitter() {
    let doubts_if_it_has = |bytes: u64| {
        let level = |epoch: u16| 100 * MIB + 2 * bytes * u64::from(epoch) / 64;
        let looks = vec![(64, vec![local("block", &[(46, bytes)])])];
        let report = report_on_steps(Stepping::Driven, samples_at(1..=64, level), looks);
        report.doubts.iter().filter(|doubt| matches!(doubt, Doubt::UnclearHolder { .. })).count()
    };
    assert_eq!([2560, 25_600].map(doubts_if_it_has), [0, 1]);
}
