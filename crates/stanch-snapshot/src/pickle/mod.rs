//! A reader for pickles of plain data. It has no way to import, construct or call anything.

mod machine;
mod store;

pub(crate) use machine::load;
pub use machine::{LARGEST, MAGIC};
pub(crate) use store::{Store, Value};
