//! Libraries, threads and the C++ and C objects whose layout is known.

pub mod cxx;
pub mod libraries;
pub mod numpy;
pub mod threads;
pub mod torch;
