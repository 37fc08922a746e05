//! Reads PyTorch's CUDA memory snapshots: what is reserved, what is live, and what grows.
//!
//! A snapshot is a pickle and may come from anyone. Nothing in it is ever run, and both time and
//! memory stay in proportion to the size of the file, however it shares or nests its values.

mod compare;
mod document;
mod error;
mod growth;
mod pickle;
mod records;
mod stacks;
mod steps;
mod summary;

pub use compare::{Comparison, StackChange};
pub use error::Error;
pub use growth::{Growth, StackGrowth};
pub use pickle::{LARGEST, MAGIC};
pub use stacks::Stack;
pub use summary::{Device, LiveStack, Summary, Totals};

/// The version of the JSON of a [`Summary`] and of a [`Comparison`].
pub const SCHEMA: u32 = 1;
