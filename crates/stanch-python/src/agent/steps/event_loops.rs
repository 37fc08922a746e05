//! The calls inside which asyncio runs its event loop.
//!
//! When one ends, the tasks that still wait are cancelled. Their memory then goes only because the loop has.

use pyo3::prelude::*;

use super::sites::{file_of, name_of};

/// Each with its file. The second is there from 3.11 on, and also runs a loop that is written in C, such as uvloop.
const RUNNERS: [(&str, &str); 2] =
    [("run_forever", "/asyncio/base_events.py"), ("run", "/asyncio/runners.py")];

pub fn is_run_by(code: &Bound<PyAny>) -> PyResult<bool> {
    let name = name_of(code)?;
    let Some((_, file)) = RUNNERS.iter().find(|runner| name == runner.0) else { return Ok(false) };
    Ok(file_of(code)?.ends_with(file))
}
