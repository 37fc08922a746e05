//! What is measured: the heap graph, the levels, and the messages that carry them.

pub mod blocks;
pub mod graph;
pub mod levels;
pub mod names;
mod nodes;
pub mod protocol;
