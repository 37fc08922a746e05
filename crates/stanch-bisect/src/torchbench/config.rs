//! TorchBench's bisection config: the YAML that its regression detector writes.

use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::{Yaml, YamlLoader};

use super::rule::MetricShift;

const SIZE_LIMIT: usize = 8 << 20;
const DEPTH_LIMIT: usize = 32;
/// An alias copies what it names, so a few of them can make a small file enormous.
const ALIAS_LIMIT: usize = 8;

/// A repository that TorchBench can bisect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    PyTorch,
    TorchVision,
    TorchAudio,
    TorchBench,
}

impl Target {
    pub const ALL: [Self; 4] = [Self::PyTorch, Self::TorchVision, Self::TorchAudio, Self::TorchBench];

    pub fn name(self) -> &'static str {
        match self {
            Self::PyTorch => "pytorch",
            Self::TorchVision => "torchvision",
            Self::TorchAudio => "torchaudio",
            Self::TorchBench => "torchbench",
        }
    }

    pub fn folder(self) -> &'static str {
        match self {
            Self::PyTorch => "pytorch",
            Self::TorchVision => "vision",
            Self::TorchAudio => "audio",
            Self::TorchBench => "benchmark",
        }
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::ALL.into_iter().find(|target| target.name() == name.trim()).ok_or_else(|| {
            format!("`{}` is not pytorch, torchvision, torchaudio or torchbench", stanch_report::plain(name))
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct End {
    pub hash: String,
    pub version: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    /// The userbenchmark.
    pub name: String,
    pub control: End,
    pub treatment: End,
    /// The metrics that steer the search.
    pub keys: Vec<String>,
    pub target: Target,
}

impl Config {
    /// The config, and the text of the file that the benchmark is to be given.
    pub fn read(path: &Path) -> Result<(Self, String)> {
        let read = |path: &Path| {
            stanch_report::file::read_text(path).with_context(|| format!("cannot read {}", path.display()))
        };
        let text = read(path)?;
        let parsed = load(&text).and_then(|root| Ok((Self::from_yaml(&root)?, root)));
        let (config, root) =
            parsed.with_context(|| format!("{} is not a usable TorchBench config", path.display()))?;
        // The path is that of the machine that wrote the config, so it often leads nowhere.
        match root["bisection_config_file_path"].as_str().map(Path::new).filter(|other| other.is_file()) {
            Some(other) => Ok((config, read(other)?)),
            None => Ok((config, text)),
        }
    }

    pub fn parse(text: &str) -> Result<Self> {
        Self::from_yaml(&load(text)?)
    }

    fn from_yaml(root: &Yaml) -> Result<Self> {
        ensure!(
            root.is_hash(),
            "it must be a map with the keys name, control_env, treatment_env and details"
        );
        let has = |key: &str| !root[key].is_badvalue();
        if !has("control_env") && has("start") && has("end") {
            bail!(
                "it has the obsolete format (start, end, threshold, tests), which TorchBench no longer reads. \
                 Use the file from its regression_detector.py, or --good, --bad and --userbenchmark"
            );
        }
        let name = scalar(&root["name"]).context("`name` must name a userbenchmark, such as test_bench")?;
        let (control, treatment) = (end(root, "control_env")?, end(root, "treatment_env")?);
        let details = root["details"].as_hash().filter(|details| !details.is_empty());
        let keys = details.context("`details` must list at least one metric")?.keys().map(scalar);
        let keys =
            keys.collect::<Option<_>>().context("each key of `details` must be the name of a metric")?;
        if let Some(mode) = scalar(&root["bisection_mode"]).filter(|mode| mode != "bisect") {
            bail!("`bisection_mode` is `{}`, and only `bisect` is supported", stanch_report::plain(&mode));
        }
        let target = scalar(&root["bisection"]).map_or(Ok(Target::PyTorch), |name| name.parse());
        let target = target.map_err(|problem| anyhow::anyhow!("under `bisection`, {problem}"))?;
        Ok(Self { name, control, treatment, keys, target })
    }

    /// The file that TorchBench's detector would write. A metric without a shift is as after a dry run.
    pub fn to_yaml(&self, shifts: &[MetricShift]) -> String {
        let mut lines = vec![format!("name: {}", text(&self.name))];
        for (label, end) in [("control_env", &self.control), ("treatment_env", &self.treatment)] {
            lines.push(format!("{label}:\n  git_commit_hash: '{0}'\n  pytorch_git_version: '{0}'", end.hash));
            lines.extend(
                end.version.iter().map(|version| format!("  pytorch_version: {}", Value::from(&**version))),
            );
        }
        lines.push("details:".to_owned());
        for key in &self.keys {
            let [control, treatment, delta] = match shifts.iter().find(|shift| shift.key == *key) {
                Some(shift) => [shift.before.clone(), shift.after.clone(), shift.delta()],
                None => {
                    ["skip_by_dryrun", "skip_by_dryrun", "skip_by_dryrun -> skip_by_dryrun"].map(Value::from)
                }
            };
            lines.push(format!(
                "  {}:\n    control: {control}\n    treatment: {treatment}\n    delta: {delta}",
                text(key)
            ));
        }
        lines.push(format!(
            "control_only_metrics: {{}}\ntreatment_only_metrics: {{}}\nbisection: {}",
            self.target.name()
        ));
        lines.push("bisection_mode: bisect\nbisection_config_file_path: null\n".to_owned());
        lines.join("\n")
    }
}

fn load(text: &str) -> Result<Yaml> {
    ensure!(text.len() <= SIZE_LIMIT, "it is over the limit of {} MiB", SIZE_LIMIT >> 20);
    let (mut parser, mut depth, mut aliases) = (Parser::new_from_str(text), 0, 0);
    loop {
        match parser.next_token().context("it is not YAML")?.0 {
            Event::MappingStart(..) | Event::SequenceStart(..) => depth += 1,
            Event::MappingEnd | Event::SequenceEnd => depth -= 1,
            Event::Alias(_) => aliases += 1,
            Event::StreamEnd => break,
            _ => {}
        }
        ensure!(depth <= DEPTH_LIMIT, "it is nested more than {DEPTH_LIMIT} deep");
        ensure!(aliases <= ALIAS_LIMIT, "it has more than {ALIAS_LIMIT} aliases");
    }
    let documents = YamlLoader::load_from_str(text).context("it is not YAML")?;
    documents
        .into_iter()
        .find(|document| !document.is_null() && !document.is_badvalue())
        .context("it is empty")
}

fn end(root: &Yaml, key: &str) -> Result<End> {
    let hash = &root[key]["git_commit_hash"];
    // The leading zeros are already lost.
    ensure!(
        hash.as_i64().is_none_or(|number| number >= 1_000_000),
        "`{key}.git_commit_hash` reads as a number; put it in quotes"
    );
    let hash = scalar(hash).with_context(|| format!("`{key}.git_commit_hash` is missing"))?;
    Ok(End { hash, version: scalar(&root[key]["pytorch_version"]) })
}

/// Text that is not empty. Unquoted, a version such as 2.10 or a hash such as 12e45 reads as a number.
fn scalar(value: &Yaml) -> Option<String> {
    match value {
        Yaml::String(text) | Yaml::Real(text) => Some(text.clone()).filter(|text| !text.is_empty()),
        Yaml::Integer(number) => Some(number.to_string()),
        _ => None,
    }
}

/// Unquoted where TorchBench would leave it so. A JSON string is a YAML string too.
fn text(value: &str) -> String {
    let is_plain = value.starts_with(|c: char| c.is_ascii_alphabetic())
        && value.contains(['_', '='])
        && !value.ends_with(' ')
        && value.chars().all(|c| c.is_ascii_alphanumeric() || " _=,.-[]'/".contains(c));
    if is_plain { value.to_owned() } else { Value::from(value).to_string() }
}
