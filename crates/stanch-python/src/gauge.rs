//! Reads the ledger's totals after each step, and gives each step its epoch.

use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use stanch_abi::Totals;
use stanch_capture::ledger;
use stanch_heap::levels::{Point, epoch_of, kind, steps_in_point};

/// Leaves room for the epochs of any run that could ever end.
const LATEST_BASE: u16 = 1 << 15;
static LATEST_EPOCH: AtomicU16 = AtomicU16::new(0);

pub fn totals() -> Totals {
    ledger::get().map_or(Totals { incomplete: true, ..Totals::default() }, |ledger| (ledger.totals)())
}

pub fn mapped_bytes() -> u64 {
    ledger::get().map_or(0, |ledger| (ledger.mapped_bytes)() as u64)
}

pub fn record_stacks(threshold: Option<usize>) {
    if let Some(ledger) = ledger::get() {
        (ledger.set_stack_threshold)(threshold.unwrap_or(usize::MAX));
    }
}

/// The epochs of one phase, which follow those of all earlier phases.
#[derive(Clone, Copy, Default)]
pub struct Epochs {
    base: u16,
}

impl Epochs {
    pub fn fresh() -> Self {
        if LATEST_EPOCH.load(Relaxed) > LATEST_BASE {
            ledger::get().inspect(|ledger| (ledger.forget_births)());
            LATEST_EPOCH.store(0, Relaxed);
        }
        Self { base: LATEST_EPOCH.load(Relaxed) }
    }

    pub fn of(self, step: u64) -> u16 {
        self.base.saturating_add(epoch_of(step))
    }

    pub fn enter(self, step: u64) {
        // A check that the workload makes through the API may have moved on already.
        enter_epoch(self.of(step).max(latest_epoch()));
    }
}

pub fn latest_epoch() -> u16 {
    LATEST_EPOCH.load(Relaxed)
}

pub fn enter_epoch(epoch: u16) {
    LATEST_EPOCH.store(epoch, Relaxed);
    ledger::get().inspect(|ledger| (ledger.set_epoch)(epoch));
}

/// The lowest levels of a run of steps.
struct Bucket {
    step: u64,
    host: [u64; 3],
    devices: Vec<(String, u64)>,
}

#[derive(Default)]
pub struct Gauge {
    buckets: Vec<Bucket>,
}

impl Gauge {
    /// Returns all the live bytes that it read.
    pub fn read(&mut self, step: u64, devices: Vec<(String, u64)>, is_alone: bool) -> u64 {
        let totals = totals();
        let host = [totals.python, totals.native, totals.tensor].map(|level| level.max(0) as u64);
        let level = host.iter().chain(devices.iter().map(|(_, level)| level)).sum();
        match self.buckets.last_mut() {
            Some(last)
                if !is_alone
                    && step - last.step < steps_in_point(step)
                    && last.devices.len() == devices.len() =>
            {
                last.host = std::array::from_fn(|index| last.host[index].min(host[index]));
                last.devices
                    .iter_mut()
                    .zip(devices)
                    .for_each(|(lowest, (_, level))| lowest.1 = lowest.1.min(level));
            }
            _ => self.buckets.push(Bucket { step, host, devices }),
        }
        level
    }

    pub fn take_points(&mut self) -> Vec<Point> {
        let point = |bucket: Bucket| {
            let host =
                [kind::PYTHON, kind::NATIVE, kind::TENSOR].map(String::from).into_iter().zip(bucket.host);
            Point { step: bucket.step, levels: host.chain(bucket.devices).collect() }
        };
        self.buckets.drain(..).map(point).collect()
    }
}
