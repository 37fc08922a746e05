//! `stanch bisect`.

mod arguments;
mod progress;
mod results;
mod torchbench;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use stanch_bisect::bisection::Bisection;
use stanch_bisect::build::{Companion, Interpreter, Recipe, find_uv};
use stanch_bisect::git::Repository;
use stanch_bisect::hunt::Goal;
use stanch_bisect::job::Launcher;
use stanch_bisect::outcome::{Kind, Outcome};
use stanch_bisect::probe::{LeakProber, Prober};
use stanch_bisect::releases::Releases;
use stanch_bisect::shift::Direction;
use stanch_bisect::timeline::Timeline;
use stanch_bisect::torchbench::TorchBenchResult;
use stanch_bisect::work_folder::{WorkFolder, remove_folder};
use stanch_bisect::workload::Workload;

pub use self::arguments::Arguments;
use self::progress::Progress;
use crate::status::{Status, UsageError};

/// How many points `--all` probes by default before it searches between them.
const SCANNED_POINTS: usize = 64;

pub fn main(arguments: Arguments) -> Result<Status> {
    check_usage(&arguments)?;
    arguments.outputs.check_writable()?;
    let context = Surroundings {
        start: std::env::current_dir().context("cannot find the current folder")?,
        interpreter: Interpreter::find(arguments.check.python.as_deref())?,
        arguments: &arguments,
    };
    let outcome = match arguments.torchbench.torch_repos_path {
        Some(_) => torchbench::bisect(&context)?,
        None => bisect_leak(&context)?,
    };
    Ok(if outcome.outcome == Kind::Found { Status::Success } else { Status::NoVerdict })
}

fn check_usage(arguments: &Arguments) -> Result<(), UsageError> {
    let source = &arguments.source;
    // All that follows a target is the target's, so a flag put there would be lost in silence.
    if let [function, extra, ..] = &arguments.target[..]
        && function.contains(':')
        && arguments.torchbench.userbenchmark.is_none()
    {
        return Err(UsageError(format!("a function takes no arguments; put `{extra}` before {function}")));
    }
    let needs_commits = [
        ("--build", source.build.is_some()),
        ("--companion", !source.companion.is_empty()),
        ("--no-build-isolation", source.no_build_isolation),
        ("--torchbench-json", arguments.outputs.torchbench_json.is_some()),
    ];
    match needs_commits.into_iter().find(|&(_, is_given)| is_given) {
        Some((flag, _)) if source.package.is_some() && source.repo.is_none() => {
            Err(UsageError(format!("{flag} is about commits, so with --package it needs --repo as well")))
        }
        _ => Ok(()),
    }
}

fn bisect_leak(context: &Surroundings) -> Result<Outcome> {
    let (arguments, source) = (context.arguments, &context.arguments.source);
    let [good, bad] = [&arguments.good, &arguments.bad].map(|end| end.as_deref().unwrap_or_default());
    let direction = if arguments.find_fix { Direction::Fixed } else { Direction::Introduced };
    let mut recipe = context.recipe()?;
    let timeline = match &source.package {
        Some(package) => {
            find_uv()?;
            recipe.repository = source.repo.as_deref().map(Repository::open).transpose()?;
            let releases =
                Releases::list(package, recipe.index_url.as_deref(), &context.interpreter, &context.start)?;
            Timeline::of_releases(&releases, package, [good, bad], source.pre, recipe.repository.clone())?
        }
        None => {
            let repository = Repository::open(source.repo.as_deref().unwrap_or(&context.start))?;
            Timeline::of_commits(recipe.repository.insert(repository), good, bad, direction)?
        }
    };
    let goal = context.scan(&timeline).unwrap_or(timeline.goal(direction));
    let target = arguments.target_words();
    let folder = context.claim_folder(&timeline)?;
    let sources = recipe.repository.as_ref().map(Repository::source_folders).unwrap_or_default();
    let workload = Workload::fix(&target, &context.start, &folder.scratch(), &sources)?;
    if let (Some(repository), Some(origin)) = (&recipe.repository, &workload.origin) {
        recipe.script_folder = repository.below_project(origin);
    }
    let prober = LeakProber { stanch: std::env::current_exe()?, flags: arguments.check.to_flags(), workload };
    let outcome = context.run(recipe, &prober, &folder, timeline, goal)?;
    arguments.outputs.write(&outcome, &TorchBenchResult::of_leaks(&outcome, &target[0]))?;
    Ok(outcome)
}

/// What every kind of bisection starts from.
struct Surroundings<'a> {
    arguments: &'a Arguments,
    start: PathBuf,
    interpreter: Interpreter,
}

impl Surroundings<'_> {
    /// All but the repository.
    fn recipe(&self) -> Result<Recipe> {
        let source = &self.arguments.source;
        let companion =
            |path: &PathBuf| Ok(Companion { repository: Repository::open(path)?, comes_first: true });
        let absolute = |index: &String| {
            if index.contains("://") { index.clone() } else { self.start.join(index).display().to_string() }
        };
        Ok(Recipe {
            package: source.package.clone(),
            index_url: source.index_url.as_ref().map(absolute),
            command: source.build.clone(),
            without_isolation: source.no_build_isolation,
            companions: source.companion.iter().map(companion).collect::<Result<_>>()?,
            ..Recipe::default()
        })
    }

    /// The goal of `--all`.
    fn scan(&self, timeline: &Timeline) -> Option<Goal> {
        let usual = timeline.line.len().div_ceil(SCANNED_POINTS);
        let stride = self.arguments.stride.map_or(usual, |stride| stride as usize);
        self.arguments.all.then_some(Goal::All { stride: Some(stride) })
    }

    /// By default the same command gets the same folder, outside the user's checkout.
    fn claim_folder(&self, timeline: &Timeline) -> Result<WorkFolder> {
        if let Some(folder) = &self.arguments.work.work_dir {
            return WorkFolder::claim(folder);
        }
        let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
        let cache = cache.context("there is no home folder for the journal; name one with --work-dir")?;
        let ends = [timeline.line.first(), timeline.line.last()]
            .into_iter()
            .flatten()
            .map(|end| end.id().to_owned());
        let key = stanch_bisect::key::of(
            ends.chain([self.start.display().to_string()]).chain(self.arguments.target_words()),
        );
        let name = timeline.subject().replace(|c: char| !c.is_alphanumeric(), "-");
        WorkFolder::claim(&cache.join(Path::new("stanch/bisect")).join(format!("{name}-{key:.8}")))
    }

    fn run(
        &self,
        recipe: Recipe,
        prober: &dyn Prober,
        folder: &WorkFolder,
        timeline: Timeline,
        goal: Goal,
    ) -> Result<Outcome> {
        let work = &self.arguments.work;
        let launcher = Launcher { prefix: work.launcher.clone(), ..Launcher::default() };
        for signal in [SIGINT, SIGTERM].into_iter().chain(hangup_unless_ignored()) {
            signal_hook::flag::register(signal, launcher.interrupted.clone())?;
        }
        let progress = Progress::new(folder.root());
        let bisection = Bisection {
            recipe,
            interpreter: self.interpreter.clone(),
            prober,
            start: &self.start,
            folder,
            launcher,
            build_timeout: work.build_timeout,
            jobs: work.jobs.into(),
            reuse: work.reuse(),
            progress: &|event| progress.show(event),
        };
        let outcome = bisection.run(timeline, goal)?;
        // Nobody looks in a cache, and builds can be large. The journal and the logs stay.
        if work.work_dir.is_none() && outcome.outcome != Kind::Range {
            remove_folder(&folder.scratch())?;
        }
        Ok(outcome)
    }
}

/// Under `nohup`, a bisection is meant to outlive its terminal.
fn hangup_unless_ignored() -> Option<i32> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"))?;
    (u64::from_str_radix(ignored.trim(), 16).ok()? & (1 << (SIGHUP - 1)) == 0).then_some(SIGHUP)
}
