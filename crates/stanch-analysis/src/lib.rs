//! Verdicts, holder paths and advice, as pure functions of what was measured.
//!
//! [`explain`] reads one heap graph. [`watch`] reads the levels of a run, decides when a graph is
//! worth taking, and turns both into a [`report::Report`].

pub mod advice;
pub mod explain;
pub mod report;
pub mod size;
pub mod watch;
