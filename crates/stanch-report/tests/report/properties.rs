//! Whatever a parser accepts can be written in every form and read back. Nothing panics.

use fastrand::Rng;
use serde_json::Value;
use stanch_analysis::report::{HeldBy, Link, Report};
use stanch_report::baseline::Baseline;
use stanch_report::compare::Comparison;
use stanch_report::{html, markdown, saved, terminal};

use crate::mutation::{for_each_seed, mutated};
use crate::samples::{BASELINE, GROWTH_JSON, GROWTH_SAVED, PYTEST_JSON, growth, run};

const PIECES: [&str; 20] = [
    "", " ", "\t", "\n", "\r", "#", " #", "'", "''", "\"", "\\", "é", "\u{202e}", "\u{85}", "\u{a0}", "`",
    ".a", "[0]", "local ", "module ",
];

fn awkward_text(random: &mut Rng) -> String {
    (0..random.usize(..5)).map(|_| random.choice(PIECES).unwrap()).collect()
}

fn write_every_form(report: &Report) {
    let document = Comparison::between(&Report { checks: Vec::new(), ..run(&[]) }, report).document();
    for text in [terminal::report(report, false), markdown::report(report), document.terminal()] {
        assert!(!text.contains(|character: char| character.is_control() && character != '\n'));
    }
    assert!(!html::report(report).contains("NaN"));
    assert_eq!(&saved::from_json(saved::to_json(report).as_bytes()).unwrap(), report);
}

#[test]
fn a_damaged_saved_run_is_refused_or_unharmed() {
    let original = growth();
    for_each_seed(1000, |random| {
        let file = mutated(random, GROWTH_SAVED, &[b"\0", b"\xff\xff\xff\xff", b"\x1f\x8b\x08"]);
        assert!(saved::decode(&file).ok().is_none_or(|report| report == original));
    });
}

#[test]
fn damaged_json_is_refused_or_can_be_shown() {
    for_each_seed(500, |random| {
        let json = random.choice([GROWTH_JSON, PYTEST_JSON]).unwrap();
        let tokens: [&[u8]; 7] = [b"null", b"[", b"{}", b"\"", b"\\u001b", b"\\ud800", b"e999"];
        if let Ok(report) = saved::from_json(&mutated(random, json.as_bytes(), &tokens)) {
            write_every_form(&report);
        }
    });
}

#[test]
fn a_report_of_extreme_values_can_be_shown() {
    fn distort(random: &mut Rng, value: &mut Value) {
        let is_chosen = random.u8(..8) == 0;
        match value {
            Value::Number(number) if is_chosen && number.is_f64() => {
                *value = random.choice([0.0, -1.0, 1e-300, 1e308]).unwrap().into();
            }
            Value::Number(_) if is_chosen => {
                *value = random.choice([0, 1, u64::MAX - 1, u64::MAX]).unwrap().into()
            }
            Value::String(text) if is_chosen => *text = awkward_text(random),
            Value::Array(items) => {
                // A pair of step and bytes has a fixed length.
                if is_chosen && !items.first().is_some_and(Value::is_number) {
                    random.shuffle(items);
                    items.truncate(random.usize(..=items.len()));
                }
                items.iter_mut().for_each(|item| distort(random, item));
            }
            Value::Object(fields) => {
                let fixed = ["schema", "verdict", "check", "checks", "memory", "held_by", "pid", "line"];
                let free = fields.iter_mut().filter(|(key, _)| !fixed.contains(&key.as_str()));
                free.for_each(|(_, field)| distort(random, field));
            }
            _ => {}
        }
    }
    for_each_seed(200, |random| {
        let mut value = serde_json::from_str(random.choice([GROWTH_JSON, PYTEST_JSON]).unwrap()).unwrap();
        distort(random, &mut value);
        write_every_form(&saved::from_json(value.to_string().as_bytes()).unwrap());
    });
}

#[test]
fn routes_of_any_shape_can_be_drawn() {
    for_each_seed(300, |random| {
        let mut report = run(&[("cause", 1)]);
        report.findings[0].held_by = random.choice([HeldBy::Root, HeldBy::Cycle]).unwrap();
        for _ in 0..random.usize(..8) {
            let path = (0..random.usize(..6)).map(|_| Link {
                joins: random.bool(),
                edge: random
                    .choice([None, Some(".a"), Some("local b"), Some("key")])
                    .unwrap()
                    .map(Into::into),
                node: random.char('A'..='C').into(),
                exact: Some(random.bool()),
                cut: random.u8(..4) == 0,
                file: None,
            });
            report.findings[0].paths.push(path.collect());
        }
        write_every_form(&report);
    });
}

#[test]
fn a_damaged_baseline_is_refused_or_reads_back() {
    for_each_seed(3000, |random| {
        let file = mutated(random, BASELINE.as_bytes(), &PIECES.map(str::as_bytes));
        if let Ok(baseline) = String::from_utf8_lossy(&file).parse::<Baseline>() {
            assert_eq!(baseline.to_string().parse::<Baseline>().unwrap(), baseline);
        }
    });
}

#[test]
fn any_cause_survives_a_baseline() {
    for_each_seed(3000, |random| {
        let baseline = Baseline::from_findings(&run(&[(&awkward_text(random), random.u64(..))]).findings);
        assert_eq!(baseline.to_string().parse::<Baseline>().unwrap(), baseline);
    });
}
