//! Recognising a finding in another version of the code, where names and sizes may differ.

use std::collections::BTreeSet;

use stanch_analysis::report::Finding;

/// Size and contents alone score under this: two leaks of one size are not yet the same leak.
const ALIKE: f64 = 0.5;
/// Above any score of a renamed cause, so that equal causes pair off first.
const SAME_CAUSE: f64 = 2.0;

/// For each of `known`, the finding among `seen` that is the same leak. None is used twice.
pub fn pair_off<'a>(known: &[Finding], seen: &'a [Finding]) -> Vec<Option<&'a Finding>> {
    let mut scored: Vec<(f64, usize, usize)> = Vec::new();
    for (row, a) in known.iter().enumerate() {
        scored.extend(seen.iter().enumerate().map(|(column, b)| (likeness(a, b), row, column)));
    }
    scored.retain(|&(score, ..)| score >= ALIKE);
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut partners = vec![None; known.len()];
    let mut taken = vec![false; seen.len()];
    for (_, row, column) in scored {
        if partners[row].is_none() && !taken[column] {
            partners[row] = Some(&seen[column]);
            taken[column] = true;
        }
    }
    partners
}

fn likeness(a: &Finding, b: &Finding) -> f64 {
    if a.check != b.check {
        return 0.0;
    }
    let size = a.bytes.min(b.bytes).max(1) as f64 / a.bytes.max(b.bytes).max(1) as f64;
    if a.cause == b.cause {
        return SAME_CAUSE + size;
    }
    let score = 0.3 * overlap(&words(&a.cause), &words(&b.cause))
        + 0.1 * overlap(&words(&a.what), &words(&b.what))
        + 0.25 * same_origin(a, b)
        + 0.35 * size * size;
    if a.held_by == b.held_by && a.memory == b.memory { score } else { 0.75 * score }
}

/// How many of the innermost frames agree, in name or in the text of their line.
fn same_origin(a: &Finding, b: &Finding) -> f64 {
    let [ours, theirs] = [a, b].map(|finding| &finding.allocated_at[..finding.allocated_at.len().min(4)]);
    let shared = ours.iter().filter(|frame| {
        theirs.iter().any(|other| {
            frame.function == other.function || (frame.source.is_some() && frame.source == other.source)
        })
    });
    shared.count() as f64 / ours.len().max(theirs.len()).max(1) as f64
}

fn words(text: &str) -> BTreeSet<String> {
    text.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
}

fn overlap(a: &BTreeSet<String>, b: &BTreeSet<String>) -> f64 {
    2.0 * a.intersection(b).count() as f64 / (a.len() + b.len()).max(1) as f64
}
