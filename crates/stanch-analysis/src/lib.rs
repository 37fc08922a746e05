//! Verdicts, holder paths and advice, as pure functions of what was measured.

pub mod report;
