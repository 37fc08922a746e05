//! Live bytes over steps, and the 16-bit epochs that stand for steps in the ledger.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The kinds of memory that every process reports. Devices add their own names, such as "cuda:0".
pub mod kind {
    pub const PYTHON: &str = "python";
    pub const NATIVE: &str = "native";
    pub const TENSOR: &str = "tensor";
    pub const MAPPED: &str = "mapped";
    /// What a forked process has made its own of the pages that it shared with its parent.
    pub const COPIED: &str = "copied";
    pub const RSS: &str = "rss";
    /// Follows a device's name: what its caching allocator has taken, in use or not.
    pub const RESERVED: &str = " reserved";
    /// Follows a device's name: what the driver counts beyond that, for all processes.
    pub const OUTSIDE: &str = " outside the allocator";

    /// Whether the kind counts live blocks, rather than pages that also hold other things.
    pub fn is_live(kind: &str) -> bool {
        kind != COPIED && kind != RSS && !kind.contains(' ')
    }

    pub fn is_device(kind: &str) -> bool {
        kind.contains(':') && is_live(kind)
    }
}

/// The lowest levels from this step to the next point.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Point {
    pub step: u64,
    pub levels: BTreeMap<String, u64>,
}

const EXACT_STEPS: u64 = 2048;

/// Steps have an epoch each at first. Later ones share, a thousandth of the run to an epoch.
pub fn epoch_of(step: u64) -> u16 {
    if step < EXACT_STEPS {
        return step as u16;
    }
    let shift = step.ilog2() - (EXACT_STEPS.ilog2() - 1);
    (u64::from(shift) * (EXACT_STEPS / 2) + (step >> shift)) as u16
}

/// How many steps share a point, so that the series grows only with the logarithm of the run.
pub fn steps_in_point(step: u64) -> u64 {
    (step / 128).max(1)
}

#[cfg(test)]
mod tests {
    use super::epoch_of;

    #[test]
    fn epochs_never_fall_or_skip() {
        for step in 0..100_000 {
            assert!(matches!(epoch_of(step + 1) - epoch_of(step), 0 | 1), "{step}");
        }
        assert!(epoch_of(u64::MAX) > epoch_of(u64::MAX / 2));
    }
}
