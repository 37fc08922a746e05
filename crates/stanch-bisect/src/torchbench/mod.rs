//! Standing in for the bisector of PyTorch's TorchBench: its config, its rule and its results.

mod by_hand;
mod config;
mod recipe;
mod result;
mod rule;
mod runner;

pub use self::by_hand::bisect_by_hand;
pub use self::config::{Config, End, Target};
pub use self::recipe::Checkouts;
pub use self::result::TorchBenchResult;
pub use self::rule::{Digest, MetricShift, show_metric};
pub use self::runner::{Benchmark, BenchmarkProber, Setup};
