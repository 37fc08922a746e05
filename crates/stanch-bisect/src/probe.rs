//! Measuring a point that has been built.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use stanch_analysis::report::{Finding, Report, Verdict};

use crate::build::{Built, IMPORTS, LAST_PATH};
use crate::job::{Job, Launcher};
use crate::measurement::{Failure, Measurement, Point, Reading};
use crate::workload::Workload;

pub trait Prober: Sync {
    /// Changes with anything that could change an answer, apart from the build.
    fn key(&self) -> String;
    /// An error stops the bisection. A probe that merely fails is [`Measurement::Inconclusive`].
    fn probe(&self, built: &Built, launcher: &Launcher, log: &Path) -> Result<Measurement>;
}

/// Probes with `stanch run`.
pub struct LeakProber {
    pub stanch: PathBuf,
    pub flags: Vec<String>,
    pub workload: Workload,
}

impl Prober for LeakProber {
    fn key(&self) -> String {
        crate::key::of(self.flags.iter().chain([&self.workload.key]))
    }

    fn probe(&self, built: &Built, launcher: &Launcher, log: &Path) -> Result<Measurement> {
        let (report_file, imports_file) = (log.with_extension("json"), log.with_extension("imports"));
        let job = Job::new(&self.stanch, &self.workload.folder)
            .args(["run", "--python"])
            .arg(built.environment.python())
            .arg("--json")
            .arg(&report_file)
            .args(&self.flags)
            .args(&self.workload.words)
            .variable(IMPORTS, &imports_file)
            .variable(LAST_PATH, &self.workload.siblings);
        let ending = launcher.run(&built.activate(job), log)?;

        let imported = read_imports(&imports_file);
        let _ = std::fs::remove_file(imports_file);
        let Some(mut report) = read_report(&report_file) else {
            return Ok(Measurement::Inconclusive(Failure::new(format!(
                "stanch run {ending}, with no report"
            ))));
        };
        if report.verdict == Verdict::Inconclusive {
            let reason = report.notes.first().map_or("stanch run reached no verdict", String::as_str);
            return Ok(Measurement::Inconclusive(Failure::new(reason.trim_end_matches('.'))));
        }
        if let Some(reason) = self.wrong_import(built, &imported) {
            return Ok(Measurement::Unbuildable(Failure::new(reason)));
        }
        for finding in &mut report.findings {
            self.shorten_paths(built, finding);
            name_owner_by_commit(built, finding);
        }
        Ok(Measurement::Read(Reading::Leaks(report.findings)))
    }
}

impl LeakProber {
    /// Why the probe says nothing about the code under test, if it does not.
    fn wrong_import(&self, built: &Built, imported: &[(String, PathBuf)]) -> Option<String> {
        let mut any_tested = false;
        for (name, file) in imported {
            // An editable install leads back to the worktree, which is on the import path too.
            let is_ours = built.import_path.iter().any(|folder| file.starts_with(folder));
            if built.modules.contains(name) && !is_ours && !file.starts_with(&self.workload.folder) {
                return Some(format!(
                    "the workload imported {name} from {}, not from the code under test",
                    file.display()
                ));
            }
            // Folders that are not packages hold code too, under names that were not foreseen.
            any_tested |=
                is_ours && (built.modules.contains(name) || !file.starts_with(&built.environment.site));
        }
        // A process that was killed lists nothing.
        (self.workload.is_direct && !any_tested && !imported.is_empty()).then(|| {
            let names: Vec<&str> = built.modules.iter().map(String::as_str).take(8).collect();
            let names = if names.is_empty() { "no module".to_owned() } else { names.join(", ") };
            format!("the workload imported nothing from the code under test, which offers {names}")
        })
    }

    /// Our folders are gone by the time anyone reads the result, and differ for each point.
    fn shorten_paths(&self, built: &Built, finding: &mut Finding) {
        let files = finding.paths.iter_mut().flatten().filter_map(|link| link.file.as_mut());
        for file in files.chain(finding.allocated_at.iter_mut().map(|frame| &mut frame.file)) {
            let path = Path::new(file.as_str());
            let tested = built.import_path.iter().find_map(|root| path.strip_prefix(root).ok());
            if let Some(short) = tested.or_else(|| self.workload.short_path(path)) {
                *file = short.display().to_string();
            }
        }
    }
}

/// A commit still carries the version of the release before it, which may well be clean.
fn name_owner_by_commit(built: &Built, finding: &mut Finding) {
    if let (Point::Commit(_), Some(owner)) = (&built.point, &mut finding.owner)
        && let Some((name, version)) = owner.rsplit_once(' ')
        && built.version.as_deref() == Some(version)
    {
        *owner = format!("{name} at {}", built.point);
    }
}

fn read_report(path: &Path) -> Option<Report> {
    serde_json::from_slice(&std::fs::read(path).ok()?).ok()
}

/// The modules that any process imported, with their files.
fn read_imports(path: &Path) -> Vec<(String, PathBuf)> {
    let text = std::fs::read_to_string(path).unwrap_or_default();
    let of_process = |line| serde_json::from_str::<BTreeMap<String, PathBuf>>(line).ok();
    text.lines().filter_map(of_process).flatten().collect()
}
