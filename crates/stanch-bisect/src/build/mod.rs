//! Making a commit or a release importable, in a private environment.
//!
//! A *slot* is one worker's set of worktrees, reused from commit to commit. By default each point
//! is installed into an environment of its own, which is kept. With a build command the slot's
//! worktree is itself the build, and the next one overwrites it.

mod python;
mod steps;
mod uv;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use self::python::modules_in;
pub use self::python::{Environment, IMPORTS, Interpreter, LAST_PATH, is_importable, normal_name, prepended};
pub use self::steps::Steps;
pub use self::uv::find_uv;
use self::uv::{Uv, only_wheel};
use crate::git::{Repository, Worktree};
use crate::job::{Job, Launcher};
use crate::measurement::{Failure, Point};
use crate::work_folder::{copy_tree, remove_folder};

/// setuptools compiles an extension again only when a source is newer than what it finds in these.
const SETUPTOOLS_PRODUCTS: [&str; 2] = ["build/lib.*", "build/temp.*"];
/// It does not notice a change in any of these.
const HEADERS: [&str; 7] = ["*.h", "*.hh", "*.hpp", "*.cuh", "*.inc", "*.pxd", "*.pxi"];

/// How points are built.
#[derive(Clone, Debug, Default)]
pub struct Recipe {
    pub repository: Option<Repository>,
    /// The normal name of the package whose releases are searched.
    pub package: Option<String>,
    pub index_url: Option<String>,
    /// Runs in the worktree, in place of an installation.
    pub command: Option<String>,
    /// Runs in a worktree before its wheel is built.
    pub preparation: Option<String>,
    /// Whether wheels are built with the packages of the user's environment, not with their own.
    pub without_isolation: bool,
    /// Whether a wheel that fails is built once more without the leftovers of earlier builds.
    pub retry_clean: bool,
    /// The folder of the project that the workload lies in, from which a script imports its modules.
    pub script_folder: Option<PathBuf>,
    pub companions: Vec<Companion>,
    pub variables: Vec<(String, String)>,
}

/// A repository that is kept at whatever its main branch held when the commit under test was made.
#[derive(Clone, Debug)]
pub struct Companion {
    pub repository: Repository,
    /// Whether the project needs it to build. Otherwise it is built afterwards, against the project.
    pub comes_first: bool,
}

/// A point that is ready to be probed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Built {
    pub point: Point,
    pub environment: Environment,
    /// The folders that hold the code under test, and then its companions.
    pub import_path: Vec<PathBuf>,
    /// The outermost modules under test.
    pub modules: BTreeSet<String>,
    pub brought: BTreeMap<String, String>,
    pub version: Option<String>,
}

impl Built {
    fn new(point: &Point, environment: Environment) -> Self {
        let (modules, brought) = Default::default();
        Self { point: point.clone(), environment, import_path: Vec::new(), modules, brought, version: None }
    }

    /// Makes the job see this build before anything else, whichever interpreter it starts.
    pub fn activate(&self, job: Job) -> Job {
        self.environment
            .activate(job)
            .variable("PYTHONPATH", prepended(self.import_path.clone(), "PYTHONPATH"))
    }

    /// Records a source tree as holding the code under test, with those of its folders that hold
    /// top-level modules: `src`, and the workload's own.
    fn import_from(&mut self, tree: &Path, script_folder: Option<&Path>) {
        let inner = [Path::new("src")].into_iter().chain(script_folder).map(|folder| tree.join(folder));
        let inner = inner.filter(|folder| folder.is_dir() && !is_importable(folder));
        let mut folders: Vec<PathBuf> = [tree.to_owned()].into_iter().chain(inner).collect();
        folders.dedup();
        self.modules.extend(folders.iter().flat_map(|folder| modules_in(folder)));
        self.import_path.splice(..0, folders);
    }

    fn take_package(&mut self, name: &str) {
        self.modules = self.environment.modules_of(name);
        let mut packages = self.environment.packages();
        self.version = packages.remove(name);
        for (name, version) in packages {
            self.brought.entry(name).or_insert(version);
        }
    }
}

pub struct Builder {
    recipe: Recipe,
    interpreter: Interpreter,
    uv: Uv,
    folder: PathBuf,
    launcher: Launcher,
    timeout: Option<Duration>,
}

impl Recipe {
    /// Changes with anything that could change a build, apart from the point.
    pub fn key(&self, interpreter: &Interpreter) -> String {
        let place =
            |repository: &Repository| repository.root().join(repository.project()).display().to_string();
        let texts = [&self.package, &self.index_url, &self.command, &self.preparation];
        let parts =
            texts.into_iter().map(|text| text.as_ref().map_or_else(String::new, |text| format!("={text}")));
        crate::key::of(
            parts
                .chain([interpreter.key(), self.without_isolation.to_string()])
                .chain(self.repository.iter().map(place))
                .chain(self.script_folder.iter().map(|folder| folder.display().to_string()))
                .chain(self.companions.iter().map(|companion| place(&companion.repository))),
        )
    }
}

impl Builder {
    /// `start` is the folder in which the user gave the command.
    pub fn new(
        recipe: Recipe,
        interpreter: Interpreter,
        start: &Path,
        scratch: &Path,
        launcher: Launcher,
        timeout: Option<Duration>,
    ) -> Self {
        let folder = scratch.join(&recipe.key(&interpreter)[..8]);
        let uv = Uv::new(interpreter.clone(), recipe.index_url.clone(), start.to_owned(), folder.clone());
        Self { recipe, interpreter, uv, folder, launcher, timeout }
    }

    pub fn discard_builds(&self) -> Result<()> {
        remove_folder(&self.folder)
    }

    fn overwrites(&self, point: &Point) -> bool {
        self.recipe.command.is_some() && matches!(point, Point::Commit(_))
    }

    fn slot(&self, slot: usize) -> PathBuf {
        self.folder.join(format!("slot-{slot}"))
    }

    /// Shared by all builds, so that the user's packages are compiled once.
    fn bytecode(&self) -> PathBuf {
        self.folder.join("bytecode")
    }

    fn home(&self, slot: usize, point: &Point) -> PathBuf {
        if self.overwrites(point) { self.slot(slot) } else { self.folder.join(point.to_string()) }
    }

    /// The finished build of this point, if the slot can use one.
    pub fn ready(&self, slot: usize, point: &Point) -> Option<Built> {
        let stamp = std::fs::read(self.home(slot, point).join("built.json")).ok()?;
        serde_json::from_slice(&stamp).ok().filter(|built: &Built| built.point == *point)
    }

    /// An error that is the point's own fault is a [`Failure`].
    pub fn build(&self, slot: usize, point: &Point, log: &Path) -> Result<Built> {
        let home = self.home(slot, point);
        let stamp = home.join("built.json");
        if stamp.exists() {
            fs_err::remove_file(&stamp)?;
        }
        // Python trusts bytecode whose source has the same size and was written in the same second.
        remove_folder(&self.bytecode().join(self.slot(slot).strip_prefix("/")?))?;
        let steps =
            Steps { launcher: &self.launcher, log, timeout: self.timeout, variables: &self.recipe.variables };
        let mut built = Built::new(point, self.environment(&home, self.overwrites(point))?);
        match point {
            Point::Release(version) => {
                let name = self.recipe.package.as_deref().context("a release needs a package")?;
                self.uv.install(&steps, &built.environment, name, format!("{name}=={version}").as_ref())?;
                built.take_package(name);
            }
            Point::Commit(hash) => self.build_commit(&steps, slot, hash, &mut built)?,
        }
        built.import_path.push(built.environment.site.clone());
        stanch_report::file::write_atomically(&stamp, &serde_json::to_vec(&built)?)?;
        Ok(built)
    }

    fn environment(&self, home: &Path, reuse: bool) -> Result<Environment> {
        let (root, whole) = (home.join("env"), home.join("env/.whole"));
        if reuse && whole.exists() {
            return Environment::open(&root);
        }
        let environment = self.interpreter.layer(&root, &self.bytecode())?;
        fs_err::write(whole, "")?;
        Ok(environment)
    }

    fn build_commit(&self, steps: &Steps, slot: usize, hash: &str, built: &mut Built) -> Result<()> {
        let repository = self.recipe.repository.as_ref().context("a commit needs a repository")?;
        let worktree = Worktree::open(repository, self.slot(slot).join("worktree"))?;
        if worktree.would_change(hash, &HEADERS) {
            SETUPTOOLS_PRODUCTS.into_iter().try_for_each(|stale| worktree.remove_untracked(stale))?;
        }
        worktree.check_out(hash)?;
        let time = repository.commit_time(hash)?;
        self.add_companions(steps, slot, &time, true, built)?;

        let project = worktree.project();
        if !project.is_dir() {
            return Err(Failure::new(format!("it has no folder {}", repository.project().display())).into());
        }
        if let Some(command) = &self.recipe.command {
            steps.run("the build", built.environment.activate(Job::shell(command, &project)))?;
            built.import_from(&project, self.recipe.script_folder.as_deref());
            let brought = &built.brought;
            let ours = built.environment.packages().into_keys().filter(|name| !brought.contains_key(name));
            let installed: Vec<String> = ours.flat_map(|name| built.environment.modules_of(&name)).collect();
            built.modules.extend(installed);
        } else if is_packaged(&project) {
            let (wheel, name) = self.make_wheel(steps, slot, &worktree, &built.environment)?;
            if self.recipe.companions.iter().any(|companion| companion.comes_first) {
                // A resolver would replace the companions with releases.
                self.uv.install_alone(steps, &built.environment, &wheel)?;
            } else {
                self.uv.install(steps, &built.environment, &name, wheel.as_os_str())?;
            }
            built.take_package(&name);
        } else {
            let copy = copy_into(&built.environment, "project", &project)?;
            built.import_from(&copy, self.recipe.script_folder.as_deref());
        }
        self.add_companions(steps, slot, &time, false, built)
    }

    fn add_companions(
        &self,
        steps: &Steps,
        slot: usize,
        time: &str,
        first: bool,
        built: &mut Built,
    ) -> Result<()> {
        let chosen = self.recipe.companions.iter().enumerate().filter(|(_, each)| each.comes_first == first);
        for (number, Companion { repository, .. }) in chosen {
            let name = repository.name();
            let hash = repository.commit_at(&repository.main_tip()?, time)?.ok_or_else(|| {
                Failure::new(format!("the companion {name} has no commit as old as this one"))
            })?;
            let label = format!("companion-{number}");
            let worktree = Worktree::open(repository, self.slot(slot).join(&label))?;
            worktree.check_out(&hash)?;
            let known_as = if is_packaged(&worktree.project()) {
                let (wheel, package) = self
                    .make_wheel(steps, slot, &worktree, &built.environment)
                    .map_err(|error| blame(error, &format!("the companion {name} at {hash:.10}")))?;
                self.uv.install_alone(steps, &built.environment, &wheel)?;
                package
            } else {
                built.import_path.push(copy_into(&built.environment, &label, &worktree.project())?);
                name
            };
            built.brought.insert(known_as, format!("{hash:.10}"));
        }
        Ok(())
    }

    fn make_wheel(
        &self,
        steps: &Steps,
        slot: usize,
        worktree: &Worktree,
        environment: &Environment,
    ) -> Result<(PathBuf, String)> {
        let (project, wheels) = (worktree.project(), self.slot(slot).join("wheel"));
        // setuptools keeps deleted modules in these, and would pack them.
        // CMake has a `build/lib` of its own, which it keeps right.
        for stale in SETUPTOOLS_PRODUCTS.into_iter().chain(["build/bdist.*", "*.egg-info/*"]) {
            worktree.remove_untracked(stale)?;
        }
        if !project.join("build/CMakeCache.txt").exists() {
            worktree.remove_untracked("build/lib")?;
        }
        if let Some(command) = &self.recipe.preparation {
            steps.run("the preparation of the build", environment.activate(Job::shell(command, &project)))?;
        }
        let attempt = || {
            let job = self.uv.wheel_job(&project, &wheels, environment)?;
            let job = job.args(self.recipe.without_isolation.then_some("--no-build-isolation"));
            steps.run("the build", environment.activate(job))
        };
        let had_leftovers = project.join("build").exists();
        match attempt() {
            Err(error) if error.is::<Failure>() && self.recipe.retry_clean && had_leftovers => {
                worktree.remove_untracked("build")?;
                attempt()?;
            }
            outcome => outcome?,
        }
        only_wheel(&wheels)
    }
}

fn copy_into(environment: &Environment, name: &str, tree: &Path) -> Result<PathBuf> {
    let copy = environment.root.join(name);
    remove_folder(&copy)?;
    copy_tree(tree, &copy)?;
    Ok(copy)
}

fn blame(mut error: anyhow::Error, culprit: &str) -> anyhow::Error {
    if let Some(failure) = error.downcast_mut::<Failure>() {
        failure.reason = format!("for {culprit}, {}", failure.reason);
    }
    error
}

/// Whether a wheel can be built from the folder. A `pyproject.toml` may only configure tools.
pub fn is_packaged(folder: &Path) -> bool {
    let settings = std::fs::read_to_string(folder.join("pyproject.toml")).unwrap_or_default();
    folder.join("setup.py").exists()
        || ["[project]", "[build-system]", "[tool.poetry]"].iter().any(|table| settings.contains(table))
}
