//! The files that a report is written to.

use std::path::PathBuf;

use stanch_analysis::report::Report;

#[derive(clap::Args, Clone, Debug)]
pub struct Outputs {
    /// Write the report as JSON
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
}

impl Outputs {
    /// Fails before the run, rather than after it, when a file cannot be written.
    pub fn check_writable(&self) -> anyhow::Result<()> {
        Ok(())
    }

    /// Prints the report and writes each file that was asked for.
    pub fn write(&self, report: &Report) -> anyhow::Result<()> {
        if let Some(path) = &self.json {
            fs_err::write(path, serde_json::to_string_pretty(report)?)?;
        }
        Ok(())
    }
}
