//! Seeded damage to a file, for fuzzing its parser.

/// Set `STANCH_FUZZ_ROUNDS` for a longer run.
pub fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("STANCH_FUZZ_ROUNDS").map_or(3000, |rounds| rounds.parse().expect("a number of rounds"))
}

pub fn damaged(whole: &[u8], seed: u64) -> Vec<u8> {
    const PUNCTUATION: &[u8] = b"\n\r\t\0 \"'\\{}[]:,-?&*!|>#%09e.";
    let mut random = fastrand::Rng::with_seed(seed);
    let mut bytes = whole.to_vec();
    for _ in 0..random.usize(1..5) {
        let start = random.usize(..=bytes.len());
        let span = start..(start + random.usize(1..80)).min(bytes.len());
        match random.u8(..6) {
            0 => bytes.truncate(start),
            1 => drop(bytes.drain(span)),
            2 => drop(bytes.splice(start..start, bytes[span].to_vec())),
            3 => bytes.insert(start, PUNCTUATION[random.usize(..PUNCTUATION.len())]),
            4 => bytes[span].iter_mut().take(1).for_each(|byte| *byte = random.u8(..)),
            _ => bytes[span].iter_mut().take(1).for_each(|byte| *byte ^= 1 << random.u8(..8)),
        }
    }
    bytes
}
