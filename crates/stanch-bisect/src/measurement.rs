//! The points of a history, and what a probe of one gives.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use stanch_analysis::report::Finding;

use crate::torchbench::Digest;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Point {
    /// A full hash.
    Commit(String),
    /// A version in its normal form.
    Release(String),
}

impl Point {
    pub fn id(&self) -> &str {
        match self {
            Self::Commit(id) | Self::Release(id) => id,
        }
    }

    pub fn noun(&self) -> &'static str {
        match self {
            Self::Commit(_) => "commit",
            Self::Release(_) => "release",
        }
    }
}

/// The short form, for people and for file names.
impl fmt::Display for Point {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Commit(hash) => hash.get(..10).unwrap_or(hash),
            Self::Release(version) => version,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Measurement {
    Read(Reading),
    /// The probe failed, or could not decide. Another try may do better.
    Inconclusive(Failure),
    Unbuildable(Failure),
}

impl Measurement {
    pub fn reading(&self) -> Option<&Reading> {
        match self {
            Self::Read(reading) => Some(reading),
            Self::Inconclusive(_) | Self::Unbuildable(_) => None,
        }
    }

    pub fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Read(_) => None,
            Self::Inconclusive(failure) | Self::Unbuildable(failure) => Some(failure),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reading {
    /// What `stanch run` found: nothing, when the run was clean.
    Leaks(Vec<Finding>),
    /// What a TorchBench benchmark wrote, and which of its metrics steer the search.
    Metrics { digest: Digest, watched: Vec<String> },
}

impl Reading {
    pub fn findings(&self) -> &[Finding] {
        match self {
            Self::Leaks(findings) => findings,
            Self::Metrics { .. } => &[],
        }
    }

    pub fn leaked_bytes(&self) -> u64 {
        self.findings().iter().fold(0, |sum, finding| sum.saturating_add(finding.bytes))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// A clause such as "the build exited with status 1".
    pub reason: String,
}

impl Failure {
    pub fn new(reason: impl Into<String>) -> Self {
        Self { reason: reason.into() }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.reason)
    }
}

impl std::error::Error for Failure {}

/// One probe, as the journal keeps it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Probe {
    pub point: Point,
    pub measurement: Measurement,
    pub log: Option<String>,
    /// The version of each package, or the commit of each companion, that the build brought along.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub brought: BTreeMap<String, String>,
    /// The version that the project under test gave itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
}
