//! Probing with TorchBench's `run_benchmark.py --run-bisect`.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::config::{Config, Target};
use super::rule::Digest;
use crate::build::{Built, Environment, Interpreter, prepended};
use crate::git::Repository;
use crate::job::{Job, Launcher};
use crate::measurement::{Failure, Measurement, Reading};
use crate::probe::Prober;
use crate::work_folder::{WorkFolder, copy_tree, fresh_folder, tail};

/// Where the benchmark comes from.
#[derive(Debug)]
pub enum Setup {
    /// It is run where it is, since its models and data are already there.
    Ready(PathBuf),
    /// Its `install.py` is run once, in a private copy and a private environment.
    Install(PathBuf),
    /// It is the repository that is being bisected.
    UnderTest,
}

/// Which metrics are measured.
pub enum Benchmark {
    /// Those of a config, which has this text.
    Configured(String),
    /// Those that a dry run with these arguments lists.
    Arguments(Vec<String>),
}

pub struct BenchmarkProber<'a> {
    config: Config,
    benchmark: Benchmark,
    setup: Setup,
    interpreter: Interpreter,
    repository: Repository,
    folder: &'a WorkFolder,
    prepared: Mutex<Option<Prepared>>,
}

/// What needs a working build, and so waits for the first one.
#[derive(Clone)]
struct Prepared {
    /// The private copy and its packages, after `install.py`.
    installed: Option<(PathBuf, Environment)>,
    config_file: PathBuf,
    keys: Vec<String>,
}

impl<'a> BenchmarkProber<'a> {
    pub fn new(
        config: Config,
        benchmark: Benchmark,
        setup: Setup,
        interpreter: Interpreter,
        repository: Repository,
        folder: &'a WorkFolder,
    ) -> Self {
        Self { config, benchmark, setup, interpreter, repository, folder, prepared: Mutex::new(None) }
    }

    fn job(&self, built: &Built, installed: Option<&(PathBuf, Environment)>) -> Job {
        let folder = match (installed, &self.setup) {
            (Some((copy, _)), _) => copy,
            (None, Setup::Ready(folder) | Setup::Install(folder)) => folder,
            (None, Setup::UnderTest) => &built.import_path[0],
        };
        let job = Job::new(built.environment.python(), folder).args(["run_benchmark.py", &self.config.name]);
        let site = installed.map(|(_, environment)| environment.site.clone());
        built
            .activate(job)
            .variable("PYTHONPATH", prepended(built.import_path.iter().cloned().chain(site), "PYTHONPATH"))
    }

    fn prepare(&self, built: &Built, launcher: &Launcher) -> Result<Prepared> {
        let mut prepared = self.prepared.lock().expect("a panic ends the process");
        if let Some(prepared) = &*prepared {
            return Ok(prepared.clone());
        }
        let installed = match &self.setup {
            Setup::Install(source) => Some(self.install(source, built, launcher)?),
            Setup::Ready(_) | Setup::UnderTest => None,
        };
        let (text, keys) = match &self.benchmark {
            Benchmark::Configured(text) => (text.clone(), self.config.keys.clone()),
            Benchmark::Arguments(arguments) => {
                let log = self.folder.new_log(&built.point, "dry-run")?;
                let output = log.with_extension("json");
                let job = self.job(built, installed.as_ref()).args(arguments).args(["--dryrun", "--output"]);
                launcher.run(&job.arg(&output), &log)?;
                let digest = read_digest(&output).ok().filter(|digest| !digest.metrics.is_empty());
                let digest = digest.with_context(|| {
                    format!(
                        "the benchmark's dry run listed no metric; {} ends:\n{}",
                        log.display(),
                        tail(&log, 12)
                    )
                })?;
                let config = Config { keys: digest.metrics.keys().cloned().collect(), ..self.config.clone() };
                (config.to_yaml(&[]), config.keys)
            }
        };
        let config_file = self.folder.root().join("stanch-run-bisect.yaml");
        fs_err::write(&config_file, text)?;
        Ok(prepared.insert(Prepared { installed, config_file, keys }).clone())
    }

    fn install(&self, source: &Path, built: &Built, launcher: &Launcher) -> Result<(PathBuf, Environment)> {
        let key = crate::key::of([source.display().to_string(), self.interpreter.key()]);
        let home = self.folder.scratch().join(format!("torchbench-{key:.8}"));
        let (copy, root, done) = (home.join("benchmark"), home.join("env"), home.join("installed"));
        if done.exists() {
            return Ok((copy, Environment::open(&root)?));
        }
        fresh_folder(&home)?;
        copy_tree(source, &copy)?;
        let environment = self.interpreter.layer(&root, &home.join("bytecode"))?;
        let log = self.folder.new_log(&built.point, "install")?;
        // It imports torch, and pins the version that it finds.
        let job = environment
            .activate(Job::new(environment.python(), &copy).arg("install.py"))
            .variable("PYTHONPATH", prepended(built.import_path.clone(), "PYTHONPATH"));
        let ending = launcher.run(&job, &log)?;
        ensure!(
            ending.is_success(),
            "TorchBench's install.py {ending}; if it is installed already, use --skip-install-torchbench. {} ends:\n{}",
            log.display(),
            tail(&log, 12)
        );
        fs_err::write(done, "")?;
        Ok((copy, environment))
    }

    /// The commit of the torch that the benchmark ran with, when that is not the one under test.
    fn other_torch<'d>(&self, built: &Built, digest: &'d Digest) -> Option<&'d str> {
        let reported = digest.environ.get("pytorch_git_version")?.as_str()?;
        let is_other = self.config.target == Target::PyTorch
            && reported.len() == built.point.id().len()
            && self.repository.resolve(reported).is_ok_and(|hash| hash != built.point.id());
        is_other.then_some(reported)
    }
}

impl Prober for BenchmarkProber<'_> {
    fn key(&self) -> String {
        let asked = match &self.benchmark {
            Benchmark::Configured(_) => &self.config.keys,
            Benchmark::Arguments(arguments) => arguments,
        };
        let place = match &self.setup {
            Setup::Ready(folder) | Setup::Install(folder) => folder.display().to_string(),
            Setup::UnderTest => String::new(),
        };
        crate::key::of([&self.config.name, &place].into_iter().chain(asked))
    }

    fn probe(&self, built: &Built, launcher: &Launcher, log: &Path) -> Result<Measurement> {
        let prepared = self.prepare(built, launcher)?;
        let output =
            new_output(&self.folder.root().join(self.repository.commit(built.point.id())?.abbreviated))?;
        let job = self.job(built, prepared.installed.as_ref()).arg("--run-bisect").arg(&prepared.config_file);
        let ending = launcher.run(&job.arg("--output").arg(&output), log)?;

        let inconclusive = |reason: String| Ok(Measurement::Inconclusive(Failure::new(reason)));
        if !ending.is_success() {
            return inconclusive(format!("the benchmark {ending}"));
        }
        let mut digest = match read_digest(&output) {
            Ok(digest) if prepared.keys.iter().any(|key| digest.metrics.contains_key(key)) => digest,
            Ok(_) => {
                return inconclusive(
                    "the benchmark wrote none of the metrics that the config names".to_owned(),
                );
            }
            Err(error) => return inconclusive(format!("the benchmark wrote no usable metrics: {error:#}")),
        };
        if let Some(other) = self.other_torch(built, &digest) {
            let reason =
                format!("the benchmark imported a torch built from {other:.10}, not the code under test");
            return Ok(Measurement::Unbuildable(Failure::new(reason)));
        }
        let hash = digest.environ.get("pytorch_git_version").cloned();
        digest
            .environ
            .insert("git_commit_hash".to_owned(), hash.unwrap_or_else(|| Value::from(built.point.id())));
        Ok(Measurement::Read(Reading::Metrics { digest, watched: prepared.keys }))
    }
}

fn read_digest(path: &Path) -> Result<Digest> {
    Ok(serde_json::from_slice(&fs_err::read(path)?)?)
}

/// `metrics-<time>.json`. A name that is taken moves on a second, so that each run keeps its file.
fn new_output(folder: &Path) -> Result<PathBuf> {
    fs_err::create_dir_all(folder)?;
    let mut time = SystemTime::now();
    loop {
        let digits =
            humantime::format_rfc3339_seconds(time).to_string().replace(|c: char| !c.is_ascii_digit(), "");
        let path = folder.join(format!("metrics-{digits}.json"));
        if !path.exists() {
            return Ok(path);
        }
        time += std::time::Duration::from_secs(1);
    }
}
