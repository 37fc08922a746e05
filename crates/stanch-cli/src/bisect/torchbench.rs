//! `stanch bisect --torchbench` and `--userbenchmark`.

use std::io::Write;

use anyhow::{Context, Result};
use stanch_bisect::hunt::Goal;
use stanch_bisect::outcome::Outcome;
use stanch_bisect::shift::Direction;
use stanch_bisect::timeline::Timeline;
use stanch_bisect::torchbench::{
    Benchmark, BenchmarkProber, Checkouts, Config, End, Target, TorchBenchResult, bisect_by_hand,
};

use super::{Arguments, Surroundings, results};

pub fn bisect(context: &Surroundings) -> Result<Outcome> {
    let (arguments, flags) = (context.arguments, &context.arguments.torchbench);
    let (mut config, benchmark) = read_request(arguments)?;
    results::check_writable(&flags.gh_issue_path)?;
    let checkouts = Checkouts {
        repositories: flags.torch_repos_path.clone().unwrap_or_default(),
        benchmark: flags.torchbench_repo_path.clone(),
    };
    let install = !flags.skip_install_torchbench;
    let recipe = checkouts.recipe(config.target, install, &context.interpreter, context.recipe()?)?;
    let repository = recipe.repository.clone().context("the recipe has no repository")?;
    let timeline = Timeline::of_commits(
        &repository,
        &config.control.hash,
        &config.treatment.hash,
        Direction::Introduced,
    )?;
    if !timeline.starts_good {
        std::mem::swap(&mut config.control, &mut config.treatment);
    }
    for (end, point) in
        [(&mut config.control, timeline.line.first()), (&mut config.treatment, timeline.line.last())]
    {
        end.hash = point.map(|point| point.id().to_owned()).unwrap_or_default();
    }

    let outcome = if flags.interactive {
        bisect_by_hand(timeline, &mut std::io::stdin().lock(), &mut std::io::stderr())?
    } else {
        let setup = checkouts.setup(config.target, install)?;
        let folder = context.claim_folder(&timeline)?;
        let interpreter = context.interpreter.clone();
        let prober = BenchmarkProber::new(config.clone(), benchmark, setup, interpreter, repository, &folder);
        // TorchBench follows every metric that differs, whichever way it went.
        let goal = context.scan(&timeline).unwrap_or(Goal::All { stride: None });
        let outcome = context.run(recipe, &prober, &folder, timeline, goal)?;
        TorchBenchResult::write_regressions(&outcome, &config, folder.root())?;
        outcome
    };

    let result = TorchBenchResult::of_benchmark(&outcome, &config);
    arguments.outputs.write(&outcome, &result)?;
    if !result.is_empty() {
        results::write(&flags.gh_issue_path, &result.issue(&flags.owner)?)?;
        tell_github_actions(&result)?;
    }
    Ok(outcome)
}

fn read_request(arguments: &Arguments) -> Result<(Config, Benchmark)> {
    if let Some(path) = &arguments.torchbench.torchbench {
        let (config, text) = Config::read(path)?;
        return Ok((config, Benchmark::Configured(text)));
    }
    let end = |hash: &Option<String>| End { hash: hash.clone().unwrap_or_default(), version: None };
    let config = Config {
        name: arguments.torchbench.userbenchmark.clone().unwrap_or_default(),
        control: end(&arguments.good),
        treatment: end(&arguments.bad),
        keys: Vec::new(),
        target: Target::PyTorch,
    };
    Ok((config, Benchmark::Arguments(arguments.target.clone())))
}

/// TorchBench's workflows file an issue when this variable is set.
fn tell_github_actions(result: &TorchBenchResult) -> Result<()> {
    if let Some(path) = std::env::var_os("GITHUB_ENV").filter(|path| !path.is_empty()) {
        let mut file = fs_err::OpenOptions::new().append(true).create(true).open(path)?;
        let version = result.end_version.replace(|c: char| c.is_control() || c == '\'', "");
        writeln!(file, "TORCHBENCH_BISECTION_COMMIT_FOUND_OR_FAILED='{version}'")?;
    }
    Ok(())
}
