//! Seeded damage for the property tests of every parser. `FUZZ_CASES` makes them run longer.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

/// Runs a property once for each seed, and names the seed that breaks it.
pub fn for_each_seed(quick_cases: u64, mut property: impl FnMut(&mut Rng)) {
    let cases = std::env::var("FUZZ_CASES").map_or(quick_cases, |cases| cases.parse().unwrap());
    for seed in 0..cases {
        let outcome = catch_unwind(AssertUnwindSafe(|| property(&mut Rng::with_seed(seed))));
        assert!(outcome.is_ok(), "the property fails with seed {seed}");
    }
}

/// A few edits: bytes changed, dropped or repeated, and tokens of the format put in.
pub fn mutated(random: &mut Rng, original: &[u8], tokens: &[&[u8]]) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..random.usize(1..4) {
        let start = random.usize(..=bytes.len());
        let span = start..bytes.len().min(start + random.usize(..24));
        match random.u8(..5) {
            0 if start < bytes.len() => bytes[start] = random.u8(..),
            1 if start < bytes.len() => bytes[start] ^= 1 << random.u8(..8),
            2 => drop(bytes.drain(span)),
            3 => {
                let (copy, place) = (bytes[span].to_vec(), random.usize(..=bytes.len()));
                bytes.splice(place..place, copy);
            }
            _ => drop(bytes.splice(start..start, random.choice(tokens).unwrap().iter().copied())),
        }
    }
    bytes
}
