//! Building wheels and installing them, through uv.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, bail};

use super::python::{Environment, Interpreter, normal_name};
use super::steps::Steps;
use crate::job::Job;
use crate::measurement::Failure;
use crate::work_folder::{fresh_folder, tail};

pub fn find_uv() -> Result<PathBuf> {
    let beside_us = std::env::current_exe().ok().and_then(|path| Some(path.parent()?.to_owned()));
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found =
        std::env::split_paths(&path).chain(beside_us).map(|folder| folder.join("uv")).find(|uv| uv.is_file());
    let uv = found.context(
        "stanch bisect installs each version with uv, which is not on PATH. \
         Install it (pip install uv), or build commits with a command of your own (--build)",
    )?;
    Ok(std::path::absolute(uv)?)
}

pub struct Uv {
    interpreter: Interpreter,
    index_url: Option<String>,
    /// Where uv finds the user's configuration.
    start: PathBuf,
    folder: PathBuf,
    outline: Mutex<Option<Environment>>,
}

impl Uv {
    pub fn new(interpreter: Interpreter, index_url: Option<String>, start: PathBuf, folder: PathBuf) -> Self {
        Self { interpreter, index_url, start, folder, outline: Mutex::new(None) }
    }

    fn job(&self, command: &[&str], environment: &Environment) -> Result<Job> {
        let job = Job::new(find_uv()?, &self.start).args(command).args([
            "--color=never",
            "--no-progress",
            "--python",
        ]);
        Ok(job.arg(environment.python()))
    }

    fn with_index(&self, job: Job) -> Job {
        self.index_url.iter().fold(job, |job, url| job.variable("UV_DEFAULT_INDEX", url))
    }

    /// The job that builds the project into the empty folder `wheels`.
    pub fn wheel_job(&self, project: &Path, wheels: &Path, environment: &Environment) -> Result<Job> {
        fresh_folder(wheels)?;
        let job = self.job(&["build", "--wheel"], environment)?.arg("--out-dir").arg(wheels).arg(project);
        // An index of nightlies may lack the tools of a build, so the usual ones stay in reach.
        Ok(self.index_url.iter().fold(job, |job, url| job.variable("UV_EXTRA_INDEX_URL", url)))
    }

    pub fn install_alone(&self, steps: &Steps, environment: &Environment, wheel: &Path) -> Result<()> {
        let job = self.job(&["pip", "install", "--no-deps", "--reinstall"], environment)?.arg(wheel);
        steps.run_here("the installation", job)
    }

    /// Installs a release or a wheel, with those of its dependencies that the user's environment lacks.
    pub fn install(
        &self,
        steps: &Steps,
        environment: &Environment,
        name: &str,
        wanted: &OsStr,
    ) -> Result<()> {
        let others =
            self.resolve(steps, name, wanted).map_err(|error| self.explain(error, steps.log, name))?;
        let job = self.job(&["pip", "install", "--no-deps", "--only-binary", name], environment)?;
        let job = job.args(["--reinstall-package", name]).arg(wanted).args(others);
        steps
            .run_here("the installation", self.with_index(job))
            .map_err(|error| self.explain(error, steps.log, name))
    }

    /// The other requirements that must be added or changed. One that the user's environment does
    /// not have keeps the version that it first got, unless the resolver cannot have it so.
    fn resolve(&self, steps: &Steps, name: &str, wanted: &OsStr) -> Result<Vec<String>> {
        let mut guard = self.outline.lock().expect("a panic ends the process");
        let outline = match guard.take() {
            Some(outline) => outline,
            None => self.interpreter.outline(&self.folder.join("outline"))?,
        };
        let job = self.job(&["pip", "install", "--dry-run", "--only-binary", name], guard.insert(outline))?;
        let job = self.with_index(job.args(["--reinstall-package", name]).arg(wanted));

        let held_file = self.folder.join("held.txt");
        let held_text = std::fs::read_to_string(&held_file).unwrap_or_default();
        let mut held: BTreeMap<String, &str> = held_text.lines().map(|pin| (name_of(pin), pin)).collect();
        let mut active = held.clone();
        let printed = loop {
            let constraints = self.folder.join("constraints.txt");
            fs_err::write(&constraints, active.values().map(|pin| format!("{pin}\n")).collect::<String>())?;
            // uv splits the value of this flag at spaces, but reads a file's URL whole.
            let url = format!("file://{}", constraints.display()).replace('%', "%25").replace(' ', "%20");
            let job = if active.is_empty() { job.clone() } else { job.clone().args(["--constraints", &url]) };
            let start = fs_err::metadata(steps.log)?.len() as usize;
            let resolved = steps.run_here("the resolution of its dependencies", job);
            let printed = String::from_utf8_lossy(&fs_err::read(steps.log)?[start..]).into_owned();
            match resolved {
                Ok(()) => break printed,
                Err(error) if active.is_empty() || !error.is::<Failure>() => return Err(error),
                // Let go of the pins that uv blames, or of all when it blames none.
                Err(_) if active.values().any(|pin| printed.contains(pin)) => {
                    active.retain(|_, pin| !printed.contains(*pin));
                }
                Err(_) => active.clear(),
            }
        };
        let others: Vec<String> = additions(&printed).filter(|other| name_of(other) != name).collect();
        let installed = self.interpreter.packages();
        for pin in others.iter().filter(|pin| pin.contains("==") && !installed.contains_key(&name_of(pin))) {
            held.entry(name_of(pin)).or_insert(pin);
        }
        let pins: String = held.values().map(|pin| format!("{pin}\n")).collect();
        stanch_report::file::write_atomically(&held_file, pins.as_bytes())?;
        Ok(others)
    }

    /// Words the usual failures, and keeps those of the network from counting against a version.
    fn explain(&self, mut error: anyhow::Error, log: &Path, name: &str) -> anyhow::Error {
        let Some(failure) = error.downcast_mut::<Failure>() else { return error };
        let ending = tail(log, 12);
        let said = ending.split_whitespace().collect::<Vec<_>>().join(" ");
        if ["error sending request", "Request failed after"].iter().any(|sign| said.contains(sign)) {
            return anyhow::anyhow!(
                "uv cannot reach the index; the same command goes on from here.\n{ending}"
            );
        }
        let no_wheel =
            ["has no wheels", "has no usable wheels", "does not satisfy Python", "is incompatible with the"];
        if no_wheel.iter().any(|sign| said.contains(sign)) {
            failure.reason = format!(
                "{name} or a dependency has no wheel for Python {} on this platform",
                self.interpreter.version
            );
        }
        error
    }
}

/// The one wheel in a folder, and the normal name of its package.
pub fn only_wheel(folder: &Path) -> Result<(PathBuf, String)> {
    for entry in fs_err::read_dir(folder)? {
        let path = entry?.path();
        if path.extension() == Some(OsStr::new("whl")) {
            let file = path.file_name().unwrap_or_default().to_string_lossy();
            let name = normal_name(file.split('-').next().unwrap_or_default());
            return Ok((path, name));
        }
    }
    bail!("the build left no wheel in {}; does the launcher's machine share that folder?", folder.display())
}

/// The requirements that a dry run says it would install.
fn additions(printed: &str) -> impl Iterator<Item = String> {
    printed.lines().filter_map(|line| line.strip_prefix(" + ")).map(|added| {
        match added.split_once(" (from ") {
            Some((pin, url)) => format!("{} @ {}", name_of(pin), url.trim_end_matches(')')),
            None => added.to_owned(),
        }
    })
}

fn name_of(requirement: &str) -> String {
    normal_name(requirement.split(['=', ' ']).next().unwrap_or_default())
}
