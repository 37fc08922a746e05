//! The journal's file, whole and damaged.

use stanch_bisect::journal::{Journal, SIZE_LIMIT, parse};
use stanch_bisect::key;
use stanch_bisect::measurement::{Measurement, Point, Probe, Reading};

use crate::damage::{damaged, seeds};

/// Every later version must read this file.
const SAMPLE: &[u8] = include_bytes!("samples/journal-format-1");
const QUESTION: &str = "5b0c1e7d9a3f4c26";

fn sample_probes() -> Vec<Probe> {
    parse(SAMPLE, QUESTION).unwrap().0
}

fn refusal(bytes: &[u8]) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let error = Journal::open(file.path(), QUESTION).err().expect("it is refused");
    assert_eq!(std::fs::read(&file).unwrap(), bytes, "a refused journal is left as it is");
    format!("{error:#}")
}

#[test]
fn the_sample_of_format_1_is_read() {
    let [clean, leaky, benchmark, broken, undecided] = &sample_probes()[..] else {
        panic!("not five probes")
    };
    assert_eq!(clean.point, Point::Release("1.0".to_owned()));
    assert_eq!(clean.measurement, Measurement::Read(Reading::Leaks(Vec::new())));
    assert_eq!(clean.brought["idna"], "3.7");
    let finding = &leaky.measurement.reading().unwrap().findings()[0];
    assert_eq!((finding.cause.as_str(), finding.bytes), ("lib > cache", 4129));
    assert!(
        matches!(&benchmark.measurement, Measurement::Read(Reading::Metrics { digest, .. }) if digest.metrics["m"] == "True")
    );
    assert!(matches!(broken.measurement, Measurement::Unbuildable(_)));
    assert!(matches!(undecided.measurement, Measurement::Inconclusive(_)));
}

#[test]
fn a_journal_cut_off_anywhere_keeps_its_whole_lines_and_can_be_added_to() {
    let (file, probes) = (tempfile::NamedTempFile::new().unwrap(), sample_probes());
    let last_line = SAMPLE[..SAMPLE.len() - 1].iter().rposition(|&byte| byte == b'\n').unwrap() + 1;
    for length in 0..SAMPLE.len() {
        let (_, whole) = parse(&SAMPLE[..length], QUESTION).unwrap();
        assert_eq!(whole, SAMPLE[..length].iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1));
    }
    for (length, kept) in [(0, 0), (9, 0), (last_line, 4), (SAMPLE.len() - 1, 4)] {
        std::fs::write(&file, &SAMPLE[..length]).unwrap();
        Journal::open(file.path(), QUESTION).unwrap().record(probes[kept].clone()).unwrap();
        assert_eq!(Journal::open(file.path(), QUESTION).unwrap().probes(), &probes[..=kept]);
    }
}

#[test]
fn a_damaged_foreign_or_newer_file_is_refused() {
    let text = std::str::from_utf8(SAMPLE).unwrap();
    assert!(refusal(text.replacen("4129", "4128", 1).as_bytes()).contains("line 3 is damaged"));
    assert!(refusal(text.replacen("journal 1", "journal 2", 1).as_bytes()).contains("it has format 2"));
    assert!(refusal(b"Dear diary\n").contains("not a journal"));
}

#[test]
fn a_file_past_the_limits_of_size_or_nesting_is_refused() {
    let deep = format!(r#"{{"probe":{{"extra":{}"#, "[".repeat(1_000_000));
    let journal = format!("stanch bisect journal 1\n{} {deep}\n", key::of([&deep]));
    assert!(refusal(journal.as_bytes()).contains("line 2 is damaged"));

    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(SIZE_LIMIT + 1).unwrap();
    assert!(format!("{:#}", Journal::open(file.path(), QUESTION).err().unwrap()).contains("over the limit"));
}

#[test]
fn fuzzing_never_makes_up_a_probe() {
    let lines = || SAMPLE.split_inclusive(|&byte| byte == b'\n');
    let alone = |line| parse(&[lines().next().unwrap(), line].concat(), QUESTION).unwrap().0;
    let written: Vec<Probe> = lines().skip(1).flat_map(alone).collect();
    for seed in seeds() {
        if let Ok((probes, _)) = parse(&damaged(SAMPLE, seed), QUESTION) {
            assert!(probes.iter().all(|probe| written.contains(probe)), "seed {seed}");
        }
    }
}

#[test]
fn fuzzing_behind_the_checksum_gives_a_probe_or_a_refusal() {
    let entries: Vec<&str> =
        std::str::from_utf8(SAMPLE).unwrap().lines().skip(1).map(|line| &line[17..]).collect();
    let mut read = 0;
    for seed in seeds() {
        let entry = damaged(entries[seed as usize % entries.len()].as_bytes(), seed);
        let journal =
            [b"stanch bisect journal 1\n", key::of([&entry]).as_bytes(), b" ", &entry, b"\n"].concat();
        match parse(&journal, QUESTION) {
            Ok((probes, _)) => read += probes.len(),
            Err(error) => assert!(error.to_string().contains("is damaged"), "seed {seed}"),
        }
    }
    assert!(read > 0, "no entry got past the checksum");
}
