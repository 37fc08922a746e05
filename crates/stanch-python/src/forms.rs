//! Reports as text and as files, and baselines, for the Python side. Reports cross over as JSON.

use std::io::ErrorKind;
use std::path::PathBuf;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use stanch_analysis::report::{Finding, Report};
use stanch_report::baseline::Baseline;
use stanch_report::{file, html, markdown, saved, terminal};

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(render, module)?)?;
    module.add_function(wrap_pyfunction!(render_finding, module)?)?;
    module.add_function(wrap_pyfunction!(size_in_words, module)?)?;
    module.add_function(wrap_pyfunction!(write_report, module)?)?;
    module.add_function(wrap_pyfunction!(check_writable, module)?)?;
    module.add_function(wrap_pyfunction!(read_baseline, module)?)?;
    module.add_function(wrap_pyfunction!(update_baseline, module)?)
}

fn parse(report: &str) -> PyResult<Report> {
    serde_json::from_str(report).map_err(|error| PyValueError::new_err(error.to_string()))
}

#[pyfunction]
fn render(report: &str, form: &str) -> PyResult<String> {
    let report = parse(report)?;
    match form {
        "text" | "colour" => Ok(terminal::report(&report, form == "colour")),
        "json" => Ok(saved::to_json(&report)),
        "html" => Ok(html::report(&report)),
        "markdown" => Ok(markdown::report(&report)),
        _ => Err(PyValueError::new_err(format!("{form} is no form of a report"))),
    }
}

#[pyfunction]
fn render_finding(finding: &str) -> PyResult<String> {
    let finding: Finding =
        serde_json::from_str(finding).map_err(|error| PyValueError::new_err(error.to_string()))?;
    Ok(terminal::finding(&finding))
}

#[pyfunction]
fn size_in_words(size: u64) -> String {
    stanch_report::bytes(size)
}

#[pyfunction]
fn write_report(report: &str, form: &str, path: PathBuf) -> PyResult<()> {
    let contents =
        if form == "save" { saved::encode(&parse(report)?) } else { render(report, form)?.into_bytes() };
    Ok(file::write_atomically(&path, &contents)?)
}

#[pyfunction]
fn check_writable(path: PathBuf) -> PyResult<()> {
    Ok(file::check_writable(&path)?)
}

fn read(path: &std::path::Path, may_be_new: bool) -> PyResult<Baseline> {
    let is_blank = || path.metadata().is_ok_and(|file| file.len() == 0);
    match Baseline::read(path) {
        Err(error) if may_be_new && (error.kind() == ErrorKind::NotFound || is_blank()) => {
            Ok(Baseline::default())
        }
        outcome => Ok(outcome?),
    }
}

/// The check and the cause of each entry.
#[pyfunction]
fn read_baseline(path: PathBuf, may_be_new: bool) -> PyResult<Vec<(String, String)>> {
    Ok(read(&path, may_be_new)?
        .entries()
        .map(|(check, cause, _)| (check.to_string(), cause.into()))
        .collect())
}

/// Adds the report's causes, and drops the other entries of the report's checks.
#[pyfunction]
fn update_baseline(path: PathBuf, report: &str) -> PyResult<usize> {
    let mut baseline = read(&path, true)?;
    baseline.update(&parse(report)?);
    baseline.write(&path)?;
    Ok(baseline.entries().len())
}
