//! Dates for the payload of a `with` block or a test, which has no steps and no supervisor.

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use stanch_abi::{Domain, LARGE_BUFFER};
use stanch_capture::ledger;

use crate::gauge;

/// Runs of epochs, each with its first and its last.
#[derive(Clone, Default, FromPyObject)]
pub struct Spans(pub Vec<(u16, u16)>);

impl Spans {
    pub fn contains(&self, birth: u16) -> bool {
        self.0.iter().any(|&(first, last)| (first..=last).contains(&birth))
    }

    pub fn start(&self) -> u16 {
        self.0.first().map_or(0, |span| span.0)
    }
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(epoch, module)?)?;
    module.add_function(wrap_pyfunction!(next_epoch, module)?)?;
    module.add_function(wrap_pyfunction!(forget_births, module)?)?;
    module.add_function(wrap_pyfunction!(record_stacks, module)?)?;
    module.add_function(wrap_pyfunction!(has_fresh_payload, module)?)?;
    module.add_function(wrap_pyfunction!(has_fresh_mapping, module)?)?;
    module.add_function(wrap_pyfunction!(has_payload_from, module)?)?;
    module.add_function(wrap_pyfunction!(is_ledger_complete, module)?)
}

#[pyfunction]
fn epoch() -> u16 {
    gauge::latest_epoch()
}

#[pyfunction]
fn next_epoch() -> PyResult<u16> {
    let next = gauge::latest_epoch().checked_add(1);
    let next =
        next.ok_or_else(|| PyRuntimeError::new_err("too many of stanch's checks inside one another"))?;
    gauge::enter_epoch(next);
    Ok(next)
}

#[pyfunction]
fn forget_births() {
    ledger::get().inspect(|ledger| (ledger.forget_births)());
    gauge::enter_epoch(0);
}

#[pyfunction]
fn record_stacks(threshold: Option<usize>) {
    gauge::record_stacks(threshold);
}

/// Whether a large block or a tensor from the current epoch is alive. It costs nothing.
#[pyfunction]
fn has_fresh_payload() -> bool {
    gauge::totals().fresh_payload != 0
}

#[pyfunction]
fn has_fresh_mapping() -> bool {
    ledger::get().is_some_and(|ledger| (ledger.youngest_mapping)() >= gauge::latest_epoch())
}

/// Both of those for any epochs, by a visit to every block.
#[pyfunction]
fn has_payload_from(spans: Spans) -> bool {
    let mut is_found = false;
    ledger::for_each_block(|block| {
        let may_be_payload =
            block.size >= LARGE_BUFFER || matches!(block.domain, Domain::Tensor | Domain::Mapping);
        is_found |= may_be_payload && spans.contains(block.birth);
    });
    is_found
}

#[pyfunction]
fn is_ledger_complete() -> bool {
    !gauge::totals().incomplete
}
