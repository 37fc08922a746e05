//! Finds the commit or release that brought in a leak, or removed one.
//!
//! [`search`] and [`hunt`] decide what to probe, and do no I/O. [`git`] and [`releases`] give them
//! lines of points. The workshop builds each point, has a [`probe::Prober`] measure it, and writes
//! the [`journal`]. [`bisection`] ties these together and gives an [`outcome::Outcome`].

pub mod bisection;
pub mod build;
pub mod git;
pub mod hunt;
pub mod job;
pub mod journal;
pub mod key;
mod likeness;
pub mod measurement;
pub mod outcome;
pub mod probe;
pub mod releases;
pub mod render;
pub mod search;
pub mod shift;
pub mod simulation;
mod suspects;
pub mod timeline;
pub mod torchbench;
pub mod work_folder;
pub mod workload;
pub mod workshop;
