//! The extension module `stanch._native`: the part of stanch that runs inside the workload.

mod births;
mod forms;
mod gauge;
mod host;
mod inquiry;
mod link;
mod meter;
mod release;
mod rings;
mod scene;
mod sites;
mod tally;
mod why;

use pyo3::exceptions::PyImportError;
use pyo3::prelude::*;
use stanch_capture::ledger;

#[global_allocator]
static ALLOCATOR: ledger::Unrecorded = ledger::Unrecorded;

#[pyfunction]
fn has_ledger() -> bool {
    ledger::get().is_some()
}

#[pyfunction]
fn address_space_limit() -> Option<u64> {
    stanch_room::address_space_limit(std::process::id())
}

#[pymodule(gil_used = true)]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    if !stanch_capture::is_supported() {
        return Err(PyImportError::new_err("stanch supports CPython 3.10 to 3.15 with the GIL"));
    }
    ledger::get();
    module.add_function(wrap_pyfunction!(has_ledger, module)?)?;
    module.add_function(wrap_pyfunction!(address_space_limit, module)?)?;
    births::register(module)?;
    forms::register(module)?;
    module.add_function(wrap_pyfunction!(release::explain_survivors, module)?)?;
    module.add_function(wrap_pyfunction!(scene::frame_variables, module)?)?;
    module.add_function(wrap_pyfunction!(tally::tally_growth, module)?)?;
    module.add_function(wrap_pyfunction!(why::explain_holders, module)?)?;
    module.add_class::<rings::Garbage>()?;
    module.add_class::<meter::Meter>()?;
    module.add_class::<sites::Sites>()
}
