//! The extension module `stanch._native`: the part of stanch that runs inside the workload.

mod gauge;
mod host;
mod inquiry;
mod link;
mod meter;
mod sites;

use pyo3::exceptions::PyImportError;
use pyo3::prelude::*;
use stanch_capture::ledger;

#[global_allocator]
static ALLOCATOR: ledger::Unrecorded = ledger::Unrecorded;

#[pyfunction]
fn has_ledger() -> bool {
    ledger::get().is_some()
}

#[pymodule(gil_used = true)]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    if !stanch_capture::is_supported() {
        return Err(PyImportError::new_err("stanch supports CPython 3.10 to 3.15 with the GIL"));
    }
    ledger::get();
    module.add_function(wrap_pyfunction!(has_ledger, module)?)?;
    module.add_class::<meter::Meter>()?;
    module.add_class::<sites::Sites>()
}
